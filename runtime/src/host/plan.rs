//! A host program, prepared once to be run many times.

use nestrel_dsl::ir::{
    ArrayId, Fault, Launch, LaunchArg, Origin, ParamKind, Part, Program, SiteId, Space, Stmt,
    StmtKind, TensorMap, Type, walk,
};
use nestrel_dsl::{Error, ErrorKind, Result};
use rustc_hash::{FxHashMap, FxHashSet};

use super::print::Print;
use crate::vm::{Assembler, Dialect, Names, Poly, Register, Routine};

pub struct Plan {
    pub routine: Routine<Effect>,
    pub names: Names,
    /// The registers of `Signature::sizes`.
    pub sizes: Vec<Register>,
    pub params: Vec<Binding>,
    /// The slot and the shape of each result, and whether the host loads or stores its elements.
    pub results: Vec<(usize, Box<[Poly]>, bool)>,
    /// The slot of each table, and whether it has a twin.
    pub tables: Vec<(usize, bool)>,
    /// The slots of the fault records.
    pub records: Vec<usize>,
    pub launches: Vec<LaunchPlan>,
}

/// Where a parameter goes.
pub enum Binding {
    Scalar(Register),
    Array {
        slot: usize,
        writable: bool,
        /// Whether the host loads or stores its elements, as an unscheduled program does.
        touched: bool,
        /// The axis that each stride variable stands for.
        strides: Vec<(usize, Register)>,
    },
}

pub struct LaunchPlan {
    pub launch: Launch,
    pub site: SiteId,
    pub blocks: Poly,
    pub shared_bytes: Poly,
    pub args: Vec<Operand>,
    pub maps: Vec<MapPlan>,
    /// Whether its blocks wait for each other, and so must all be on the card at once.
    pub is_cooperative: bool,
    pub overlaps: bool,
    pub overlaps_calls: bool,
}

/// A [`TensorMap`] in terms of one routine's slots and registers.
pub struct MapPlan {
    pub slot: usize,
    pub offset: Poly,
    pub axes: Vec<(Poly, Poly)>,
    pub lines: Poly,
    pub element: Type,
    pub rounds: bool,
}

impl MapPlan {
    pub fn new<E>(map: &TensorMap, with: &mut Assembler<'_, E>) -> Self {
        let axes = map.axes.iter().map(|(extent, stride)| (with.poly(extent), with.poly(stride)));
        let axes = axes.collect();
        let (lines, rounds, element) =
            (with.poly(&map.lines), map.rounds, with.program[map.array].ty);
        Self {
            slot: with.slot(map.array),
            offset: with.poly(&map.offset),
            axes,
            lines,
            element,
            rounds,
        }
    }
}

pub enum Operand {
    Address(usize),
    Register(Register),
}

/// What the register machine leaves to the host interpreter. Arrays are named by their slots.
pub enum Effect {
    Alloc { slot: usize, shape: Box<[Poly]>, on_device: bool, twin_of: Option<usize>, site: SiteId },
    Free(usize),
    Copy { from: usize, to: usize, site: SiteId },
    Zero(usize),
    Launch(usize),
    Raise { slot: usize, is_last: bool },
    Print(Print),
    Clock(Register),
    Fail { fault: Fault, values: Box<[Poly]>, site: SiteId },
}

impl Plan {
    pub fn new(program: &Program) -> Result<Self> {
        let mut to = Assembler::new(program, &program.body);
        let mut host = Host {
            program,
            touched: FxHashSet::default(),
            launches: Vec::new(),
            records: Vec::new(),
        };
        host.find_touched(&program.body);
        host.block(&mut to, &program.body)?;

        let signature = &program.signature;
        let twins = |of| program.arrays.iter().filter(move |twin| twin.origin == Origin::Twin(of));
        let sizes = signature.sizes.iter().map(|size| to.register(size.var)).collect();
        let params = (signature.params.iter())
            .map(|param| match param.kind {
                ParamKind::Scalar(var) => Binding::Scalar(to.register(var)),
                ParamKind::Array { array, writable, .. } => {
                    let arrays = twins(array).chain([&program[array]]);
                    let strides = arrays.flat_map(|array| array.strides.iter().enumerate());
                    let strides = strides.map(|(axis, &var)| (axis, to.register(var))).collect();
                    let touched = host.touched.contains(&array);
                    Binding::Array { slot: to.slot(array), writable, touched, strides }
                }
            })
            .collect();
        let results = (signature.results.iter())
            .map(|&id| (to.slot(id), to.shape(id), host.touched.contains(&id)))
            .collect();
        let (routine, names) = to.finish();
        let tables = (names.arrays.iter().enumerate())
            .filter(|&(_, &id)| matches!(program[id].origin, Origin::Table(_)))
            .map(|(slot, &id)| (slot, twins(id).next().is_some()))
            .collect();
        let Host { launches, records, .. } = host;
        Ok(Self { routine, names, sizes, params, results, tables, records, launches })
    }
}

struct Host<'p> {
    program: &'p Program,
    /// The arrays whose elements the host loads or stores.
    touched: FxHashSet<ArrayId>,
    launches: Vec<LaunchPlan>,
    records: Vec<usize>,
}

impl<'p> Dialect<'p> for Host<'p> {
    type Effect = Effect;

    /// Holds device memory only from an array's first use to its last, so that others can reuse it.
    fn block(&mut self, to: &mut Assembler<'p, Effect>, block: &'p [Stmt]) -> Result<()> {
        let mut made = FxHashMap::default();
        let mut last_uses = FxHashMap::default();
        let mut first_uses = vec![Vec::new(); block.len()];
        for (position, stmt) in block.iter().enumerate() {
            match stmt.kind {
                StmtKind::Alloc(array) if self.on_device(array) => drop(made.insert(array, stmt)),
                _ if made.is_empty() => {}
                _ => mentions(stmt, &mut |array| {
                    if let Some(&alloc) = made.get(&array)
                        && last_uses.insert(array, position).is_none()
                    {
                        first_uses[position].push(alloc);
                    }
                }),
            }
        }
        let mut frees = vec![Vec::new(); block.len()];
        last_uses.into_iter().for_each(|(array, position)| frees[position].push(array));

        for ((stmt, allocs), frees) in block.iter().zip(first_uses).zip(frees) {
            if matches!(stmt.kind, StmtKind::Alloc(array) if self.on_device(array)) {
                continue;
            }
            for stmt in allocs.into_iter().chain([stmt]) {
                if !to.common(stmt, self)? {
                    self.effect(to, stmt).map_err(|error| error.at(&self.program[stmt.at]))?;
                }
            }
            for array in frees {
                let slot = to.slot(array);
                to.pause(Effect::Free(slot));
            }
        }
        Ok(())
    }
}

impl<'p> Host<'p> {
    fn find_touched(&mut self, block: &[Stmt]) {
        for stmt in block {
            match &stmt.kind {
                StmtKind::Load { from: at, .. } | StmtKind::Store { to: at, .. } => {
                    self.touched.insert(at.array);
                }
                StmtKind::Repeat(repeat) => drop(self.touched.insert(repeat.stop)),
                StmtKind::Launch(_) => continue,
                _ => {}
            }
            stmt.blocks().for_each(|inner| self.find_touched(inner));
        }
    }

    /// An unscheduled program may ask for global memory, but runs wholly on the host.
    fn on_device(&self, array: ArrayId) -> bool {
        self.program[array].space == Space::Global && !self.touched.contains(&array)
    }

    fn device_slot(&self, to: &mut Assembler<'p, Effect>, array: ArrayId) -> Result<usize> {
        match self.on_device(array) {
            true => Ok(to.slot(array)),
            false => Err(host_memory(self.program, array)),
        }
    }

    fn effect(&mut self, to: &mut Assembler<'p, Effect>, stmt: &Stmt) -> Result<()> {
        let site = stmt.at;
        let effect = match &stmt.kind {
            &StmtKind::Alloc(array) => {
                let twin_of = match self.program[array].origin {
                    Origin::Twin(original) => Some(to.slot(original)),
                    _ => None,
                };
                let (slot, shape) = (to.slot(array), to.shape(array));
                Effect::Alloc { slot, shape, on_device: self.on_device(array), twin_of, site }
            }
            StmtKind::Check(check) => {
                let values = check.values.iter().map(|value| to.poly(value)).collect();
                let fail = Effect::Fail { fault: check.fault.clone(), values, site };
                to.pause_unless(check.holds, fail);
                return Ok(());
            }
            &StmtKind::Copy { from, to: into } => {
                if self.on_device(from) == self.on_device(into) {
                    let message = "a copy must be between the host and the device";
                    return Err(Error::new(ErrorKind::Driver, message));
                }
                Effect::Copy { from: to.slot(from), to: to.slot(into), site }
            }
            StmtKind::Print { format, values, to_stderr } => {
                let values = values.iter().map(|&value| (to.register(value), value.ty())).collect();
                Effect::Print(Print::new(format, values, *to_stderr)?)
            }
            &StmtKind::Clock(var) => Effect::Clock(to.register(var)),
            &StmtKind::Zero(array) => Effect::Zero(self.device_slot(to, array)?),
            &StmtKind::Raise(record) => {
                let slot = self.device_slot(to, record)?;
                if !self.records.contains(&slot) {
                    self.records.push(slot);
                }
                // The copies to the arguments use nothing that a fault could have spoilt as an index.
                let is_ending = |it: &&Stmt| matches!(it.kind, StmtKind::Copy { .. });
                let last = self.program.body.iter().rev().find(|it| !is_ending(it));
                Effect::Raise { slot, is_last: last.is_some_and(|it| std::ptr::eq(it, stmt)) }
            }
            StmtKind::Launch(launch) => {
                let args = launch.args.iter().map(|&arg| match arg {
                    LaunchArg::Array(array) => self.device_slot(to, array).map(Operand::Address),
                    LaunchArg::Scalar(var) => Ok(Operand::Register(to.register(var))),
                });
                let args = args.collect::<Result<_>>()?;
                let (blocks, shared_bytes) =
                    (to.poly(&launch.blocks), to.poly(&launch.shared_bytes));
                let maps = launch.maps.iter().map(|map| MapPlan::new(map, to)).collect();
                let (launch, mut is_cooperative) = (launch.clone(), false);
                walk(&launch.body, &mut |stmt| {
                    is_cooperative |= matches!(stmt.kind, StmtKind::GridBarrier(_))
                });
                self.launches.push(LaunchPlan {
                    overlaps: launch.overlaps(),
                    overlaps_calls: launch.overlaps_calls(),
                    launch,
                    site,
                    blocks,
                    shared_bytes,
                    args,
                    maps,
                    is_cooperative,
                });
                Effect::Launch(self.launches.len() - 1)
            }
            _ => {
                let message = "a per-thread statement stands outside any launch";
                return Err(Error::new(ErrorKind::Driver, message));
            }
        };
        to.pause(effect);
        Ok(())
    }
}

pub fn host_memory(program: &Program, array: ArrayId) -> Error {
    let message = format!("the device touches `{}`, which is in host memory", program[array].name);
    Error::new(ErrorKind::Driver, message)
}

/// Visits each array that a statement uses, at any depth.
fn mentions(stmt: &Stmt, visit: &mut impl FnMut(ArrayId)) {
    walk(std::slice::from_ref(stmt), &mut |stmt| {
        if let StmtKind::Launch(launch) = &stmt.kind {
            for arg in &launch.args {
                if let LaunchArg::Array(array) = arg {
                    visit(*array);
                }
            }
        }
        stmt.parts(|part| {
            if let Part::Reads(array) | Part::Writes(array) = part {
                visit(*array);
            }
        });
    });
}
