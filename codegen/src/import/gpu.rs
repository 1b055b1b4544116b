//! The `gpu` dialect. A launch becomes loops over its blocks and threads, which the passes map to
//! the card afresh. All kinds of memory become temporaries, which the passes place.

use nestrel_dsl::Result;
use nestrel_dsl::ir::*;
use rustc_hash::{FxHashMap, FxHashSet};

use super::barriers::{self, Axis};
use super::importer::{Function, Importer};
use super::refusal;
use super::tree::{Operation, Region, Ty};
use super::value::Val;
use super::varying::Varying;
use super::view::{View, flatten, mixed, product};
use crate::analysis::effects::contains;
use crate::edit::for_loop;

const WARP: i128 = 32;
const AXES: [&str; 3] = ["x", "y", "z"];
/// The key in [`Kernel::shared`] of the dynamic shared memory.
const DYNAMIC: usize = 0;

/// The launch whose body is being imported, as one thread runs it.
pub struct Kernel<'m> {
    op: &'m Operation,
    /// The ids and then the extents of blocks and threads, each for x, y and z, as the body of a
    /// `gpu.launch` takes them.
    numbers: Vec<Index>,
    dynamic_bytes: Index,
    /// The statements that make the block's arrays.
    prologue: Block,
    pub shared: FxHashMap<usize, View>,
    /// The barriers that wait only for a warp, and so may stand where threads diverge.
    warp_barriers: FxHashSet<SiteId>,
    pub has_atomics: bool,
}

impl Kernel<'_> {
    /// The thread's position in its block, and the number of threads there.
    fn thread(&self) -> (Index, Index) {
        let [ids, extents] = [3, 9]
            .map(|start| self.numbers[start..start + 3].iter().rev().cloned().collect::<Vec<_>>());
        (flatten(&ids, &extents), product(&extents))
    }
}

impl<'m> Importer<'m> {
    pub fn gpu(&mut self, op: &'m Operation, args: &[Val]) -> Result<Vec<Val>> {
        let operands: Vec<_> =
            args.iter().filter(|arg| !matches!(arg, Val::Token)).cloned().collect();
        let mut results = Vec::new();
        match (op.mnemonic(), &operands[..]) {
            ("alloc", _) => {
                results.push(self.allocation(op, op.segments::<_, 3>(args)?[1])?.into())
            }
            ("memcpy", [to, from]) => self.copy(from, to)?,
            ("memset", [to, value]) => {
                let (sizes, value) = (self.sizes(to)?, self.machine(value)?);
                self.over(&sizes, |this, at| this.store(to, at, value))?;
            }
            (
                "dealloc" | "wait" | "host_register" | "host_unregister" | "set_default_device",
                _,
            ) => {}
            ("printf", _) => self.printf(op.text("format").unwrap_or_default(), args)?,
            ("launch", _) => {
                let [_, _, _, _, _, _, _, [], _, _, bytes] = op.segments(args)? else {
                    return Err(op.unsupported_with("clusters"));
                };
                self.launch(op, &operands[..6], bytes, |this, numbers| {
                    this.kernel_body(&op.regions[0], numbers)
                })?;
            }
            ("launch_func", _) => {
                let [_, _, _, _, _, _, _, [], _, _, bytes, passed, _] = op.segments(args)? else {
                    return Err(op.unsupported_with("clusters"));
                };
                let (callee, scope) = self
                    .lookup(op.symbol("kernel")?)
                    .map_err(|_| op.unsupported_with("a compiled kernel"))?;
                if callee.name != "gpu.func" {
                    return Err(
                        op.unsupported_with(format!("a kernel that is a `{}`", callee.name))
                    );
                }
                let function = Function {
                    name: callee.text("sym_name").unwrap_or_default(),
                    op: callee,
                    scope,
                };
                self.launch(callee, &operands[..6], bytes, |this, _| {
                    this.inside(function, |this| {
                        this.kernel_body(&callee.regions[0], passed.to_vec())
                    })
                })?;
            }
            _ => return self.in_kernel(op, args),
        }
        results.resize(op.results.len(), Val::Token);
        Ok(results)
    }

    /// Imports a kernel's region, whose arguments after `given` are its workgroup and private memory.
    fn kernel_body(&mut self, region: &'m Region, mut given: Vec<Val>) -> Result<()> {
        let in_workgroup = self
            .kernel
            .as_ref()
            .and_then(|kernel| kernel.op.int("workgroup_attributions"))
            .unwrap_or(0);
        for (position, &id) in (0..).zip(region.arguments.iter().skip(given.len())) {
            let Ty::Memref(ty) = self.ty(id) else {
                return Err(refusal("this type of workgroup or private memory is not supported"));
            };
            let make = |this: &mut Self, name: &str| {
                this.laid_out(name.into(), ty, mixed(&ty.shape, Vec::new()))
            };
            let view = if position < in_workgroup {
                self.for_block(|this| make(this, "workgroup"))?
            } else {
                make(self, "private")?
            };
            given.push(view.into());
        }
        self.region(region, given).map(drop)
    }

    fn launch(
        &mut self,
        op: &'m Operation,
        extents: &[Val],
        bytes: &[Val],
        body: impl FnOnce(&mut Self, Vec<Val>) -> Result<()>,
    ) -> Result<()> {
        if self.kernel.is_some() {
            return Err(refusal("a launch inside a launch is not supported"));
        }
        let (extents, dynamic_bytes) =
            (self.exacts(extents)?, self.exacts(bytes)?.pop().unwrap_or_default());
        let first_array = self.program.arrays.len();
        let vars: Vec<_> = extents
            .iter()
            .map(|extent| (*extent != Index::ONE).then(|| self.counter(extent)))
            .collect();
        let numbers: Vec<_> = vars
            .iter()
            .map(|var| var.map_or(Index::ZERO, Index::from))
            .chain(extents.clone())
            .collect();
        let (prologue, shared, warp_barriers) = Default::default();
        self.kernel = Some(Kernel {
            op,
            numbers: numbers.clone(),
            dynamic_bytes,
            prologue,
            shared,
            warp_barriers,
            has_atomics: false,
        });
        let body = self.nested(|this| {
            let numbers =
                numbers.into_iter().map(|number| this.index(number)).collect::<Result<_>>()?;
            body(this, numbers)
        })?;
        let Some(kernel) = self.kernel.take() else { return Ok(()) };

        // Where two threads plainly store to one element, the passes decide whether they may race.
        let in_order = kernel.has_atomics
            || contains(&body, &|kind| matches!(kind, StmtKind::Print { .. } | StmtKind::Clock(_)));
        let globals: FxHashSet<_> = self.globals.values().map(|view| view.array).collect();
        let in_block =
            |array: ArrayId| array.0 as usize >= first_array && !globals.contains(&array);
        let in_thread = barriers::allocated(&body);
        let axis = |position: usize| {
            let (var, is_block) = (vars[position]?, position < 3);
            let is_own =
                |array| if is_block { in_block(array) } else { in_thread.contains(&array) };
            let is_independent = !in_order && Varying::new(&body, [var], &is_own).separates_stores;
            let name =
                format!("{}.{}", if is_block { "block" } else { "thread" }, AXES[position % 3]);
            Some(Axis {
                var,
                name,
                count: extents[position].clone(),
                mapping: if is_independent { Mapping::Parallel } else { Mapping::Serial },
            })
        };
        let [blocks, threads] =
            [0..3, 3..6].map(|positions| positions.filter_map(axis).collect::<Vec<_>>());

        let split = barriers::split(
            &mut self.program,
            body,
            &threads,
            kernel.thread(),
            &kernel.warp_barriers,
            self.at,
        )?;
        let wrap = |body, axis: Axis| {
            vec![for_loop(axis.var, &axis.name, axis.count, axis.mapping, body).at(self.at)]
        };
        let nest = blocks.into_iter().fold([kernel.prologue, split].concat(), wrap);
        let has_threads = extents[3..].iter().fold(Value::TRUE, |all, extent| {
            let is_positive = self.non_negative(extent - 1);
            self.logic(Op::And, &[all, is_positive])
        });
        self.out().guard(has_threads, nest);
        Ok(())
    }

    /// Makes an array at the start of each block.
    fn for_block(&mut self, make: impl FnOnce(&mut Self) -> Result<View>) -> Result<View> {
        let mut view = None;
        let block = self.nested(|this| make(this).map(|made| view = Some(made)))?;
        self.kernel.iter_mut().for_each(|kernel| kernel.prologue.extend(block.clone()));
        view.ok_or_else(|| refusal("workgroup memory outside a launch"))
    }

    /// As [`Importer::for_block`], unless the launch has the array of this `key` already.
    pub fn once_for_block(
        &mut self,
        key: usize,
        make: impl FnOnce(&mut Self) -> Result<View>,
    ) -> Result<View> {
        if let Some(view) = self.kernel.as_ref().and_then(|kernel| kernel.shared.get(&key)) {
            return Ok(view.clone());
        }
        let view = self.for_block(make)?;
        self.kernel.iter_mut().for_each(|kernel| drop(kernel.shared.insert(key, view.clone())));
        Ok(view)
    }

    fn in_kernel(&mut self, op: &'m Operation, args: &[Val]) -> Result<Vec<Val>> {
        let Some(kernel) = &self.kernel else {
            return Err(refusal(format!("`{}` is not supported outside a launch", op.name)));
        };
        let axis = AXES.iter().position(|&axis| op.keyword("dimension") == Some(axis)).unwrap_or(0);
        let (number, (thread, threads), warp) =
            (|group: usize| kernel.numbers[group * 3 + axis].clone(), kernel.thread(), WARP.into());
        let index = match (op.mnemonic(), args) {
            ("block_id", _) => number(0),
            ("thread_id", _) => number(1),
            ("grid_dim", _) => number(2),
            ("block_dim", _) => number(3),
            ("global_id", _) => number(0) * number(3) + number(1),
            ("lane_id", _) => thread.floor_mod(&warp),
            ("subgroup_id", _) => thread.floor_div(&warp),
            ("num_subgroups", _) => threads.ceil_div(&warp),
            ("subgroup_size", _) => warp,
            ("barrier", _) => {
                self.out().push(StmtKind::Barrier);
                return Ok(Vec::new());
            }
            ("dynamic_shared_memory", _) => {
                let (mut buffers, bytes) = (Vec::new(), kernel.dynamic_bytes.clone());
                kernel.op.walk(&mut |other| {
                    buffers.extend(other.results.iter().filter(|_| other.name == op.name))
                });
                let unit = self
                    .viewed_as(&buffers)
                    .filter(|_| buffers.contains(&op.results[0]))
                    .unwrap_or(Type::I8);
                let view = self.once_for_block(DYNAMIC, |this| {
                    this.byte_buffer("dynamic shared memory".into(), &bytes, unit)
                })?;
                return Ok(vec![view.into()]);
            }
            ("shuffle", [value, offset, width]) => {
                return self.shuffle(op, value, offset, width, (thread, threads));
            }
            ("all_reduce" | "subgroup_reduce", [value]) => {
                let lanes = value
                    .lanes()
                    .iter()
                    .map(|lane| self.reduce(op, lane, (thread.clone(), threads.clone())));
                let lanes = lanes.collect::<Result<_>>()?;
                return Ok(vec![self.packed(op, lanes)]);
            }
            _ => return Err(op.unsupported()),
        };
        Ok(vec![self.index(index)?])
    }

    /// Waits for the threads that `op` exchanges values with.
    fn wait(&mut self, op: &Operation) {
        if let Some(kernel) = self.kernel.as_mut().filter(|_| op.mnemonic() != "all_reduce") {
            kernel.warp_barriers.insert(self.at);
        }
        self.out().push(StmtKind::Barrier);
    }

    /// Gives an array that holds the `value` of each thread.
    fn publish(
        &mut self,
        op: &Operation,
        value: &Val,
        (thread, threads): &(Index, Index),
    ) -> Result<ArrayId> {
        let value = self.machine(value)?;
        let array = self
            .for_block(|this| this.zeroed(op.mnemonic().into(), value.ty(), vec![threads.clone()]))?
            .array;
        self.out().store(Access { array, index: vec![thread.clone()] }, value);
        self.wait(op);
        Ok(array)
    }

    fn shuffle(
        &mut self,
        op: &Operation,
        value: &Val,
        offset: &Val,
        width: &Val,
        place: (Index, Index),
    ) -> Result<Vec<Val>> {
        let arrays = value
            .lanes()
            .iter()
            .map(|lane| self.publish(op, lane, &place))
            .collect::<Result<Vec<_>>>()?;
        let (thread, threads) = place;
        let (lane, offset) =
            (thread.floor_mod(&WARP.into()), self.exact(offset)?.floor_mod(&WARP.into()));
        let source = match op.keyword("mode") {
            Some("up") => &lane - offset,
            Some("down") => &lane + offset,
            Some("idx") => offset,
            _ => {
                let operands =
                    [lane.clone(), offset].map(|index| self.out().index(Type::U8, index));
                self.op(Type::U8, Op::Xor, &operands).into()
            }
        };
        let other = &thread - lane + &source;
        let margins = [source.clone(), self.exact(width)?.minimum(&WARP.into()) - 1 - source];
        let is_valid = self.out().all_non_negative(margins);
        let other = other.maximum(&Index::ZERO).minimum(&(threads - 1));
        let mut lanes = Vec::new();
        for (array, own) in arrays.into_iter().zip(value.lanes()) {
            let received = self.out().load(Access { array, index: vec![other.clone()] });
            lanes.push(self.select(&is_valid.into(), &received.into(), own)?);
        }
        self.wait(op);
        Ok(vec![self.packed(op, lanes), is_valid.into()])
    }

    /// The first thread of each group combines the values of all in it.
    fn reduce(&mut self, op: &'m Operation, value: &Val, place: (Index, Index)) -> Result<Val> {
        let terms = self.publish(op, value, &place)?;
        let ((thread, threads), ty) = (place, self.program[terms].ty);
        let (first, stride, count) = if op.mnemonic() == "all_reduce" {
            (Index::ZERO, Index::ONE, threads.clone())
        } else {
            let [size, stride] = [("cluster_size", WARP), ("cluster_stride", 1)]
                .map(|(name, usual)| Index::from(op.int(name).unwrap_or(usual)));
            let first = &thread - thread.floor_div(&stride).floor_mod(&size) * &stride;
            let count = (&threads - &first).ceil_div(&stride).minimum(&size);
            (first, stride, count)
        };
        let totals = self.for_block(|this| this.zeroed("total".into(), ty, vec![threads]))?.array;
        let is_first = self.is_zero(&thread - &first);
        self.guarded(is_first, |this| {
            let own = this.out().load(Access { array: terms, index: vec![thread.clone()] });
            let total = this.variable("total", own);
            this.nest(vec![("member".into(), count - 1)], |this, trip| {
                let term = Access { array: terms, index: vec![&first + (&trip[0] + 1) * stride] };
                let operands = [total.clone(), term].map(|from| Val::from(this.out().load(from)));
                let next = match op.keyword("op") {
                    Some(kind) => this.combine_as(kind, &operands[0], &operands[1])?,
                    None => this.region(&op.regions[0], operands.into())?.remove(0),
                };
                this.machine(&next).map(|next| this.out().store(total.clone(), next))
            })?;
            let total = this.out().load(total);
            this.out().store(Access { array: totals, index: vec![thread] }, total);
            Ok(())
        })?;
        self.wait(op);
        Ok(self.out().load(Access { array: totals, index: vec![first] }).into())
    }
}
