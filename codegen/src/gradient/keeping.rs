//! Keeps the loaded values that the way back needs, in *tapes* with an axis for each loop around them.
//!
//! A value needs none if its array lasts and nothing writes it later. Where a nest only reads an array,
//! the tape takes a copy of it before that nest, if that is the smaller. Loops whose counts the sizes do
//! not give are counted first, in a run that changes nothing.

use std::collections::BTreeMap;
use std::slice::from_ref;

use nestrel_dsl::ErrorKind;
use nestrel_dsl::ir::*;
use rustc_hash::{FxHashMap, FxHashSet};

use super::fill;
use crate::analysis::effects::{Effects, is_loop};
use crate::edit::{Renaming, Writer};

/// Puts unordered loops in order, and has a load of its number of steps follow each loop that can end early.
pub fn prepare(block: &mut Block, program: &mut Program) {
    for mut stmt in std::mem::take(block) {
        stmt.blocks_mut().for_each(|inner| prepare(inner, program));
        let mut out = Writer::new(program, block, stmt.at);
        match &mut stmt.kind {
            StmtKind::Repeat(each) => {
                let steps = out.scalar("steps", Type::U64, Space::Unplaced);
                out.store(steps.clone(), Scalar::zero(Type::U64).into());
                let count = out.nested(|out| {
                    let so_far = out.index(Type::U64, Index::from(each.var) + 1);
                    out.store(steps.clone(), so_far);
                });
                each.body.splice(0..0, count);
                out.block.push(stmt);
                out.load(steps);
                continue;
            }
            StmtKind::For(each) => _ = each.hints.mapping.take_if(|it| *it == Mapping::Unordered),
            _ => {}
        }
        out.block.push(stmt);
    }
}

struct Tape<'p> {
    /// The load that it follows, or the statement before which it copies all of `source`.
    at: &'p Stmt,
    source: ArrayId,
    /// The counter and the extent of each loop around.
    axes: Vec<(Var, Index)>,
    /// Whether the way back could find an element that was never written, and take it for a count.
    needs_zeros: bool,
}

pub struct Keeper<'p> {
    /// The loops and branches around the statement at hand.
    pub around: Vec<&'p Stmt>,
    /// The place of each statement at the top, and of the last that writes each array that lasts.
    places: FxHashMap<*const Stmt, usize>,
    last_writes: FxHashMap<ArrayId, usize>,
    /// The integers that follow from the sizes.
    fixed: FxHashMap<Var, Index>,
    /// For the counter of each other loop, a variable that is more than its count.
    bounds: BTreeMap<Var, Var>,
    tapes: BTreeMap<ArrayId, Tape<'p>>,
}

fn counter(stmt: &Stmt) -> Option<(Var, Option<&Index>)> {
    match &stmt.kind {
        StmtKind::For(each) => Some((each.var, Some(&each.count))),
        StmtKind::Repeat(each) => Some((each.var, None)),
        _ => None,
    }
}

impl<'p> Keeper<'p> {
    pub fn new(body: &'p [Stmt], program: &Program) -> Self {
        let (around, places, last_writes, bounds, tapes) = Default::default();
        let fixed = program.signature.integers().map(|(_, var)| (var, var.into())).collect();
        let mut keeper = Self { around, places, last_writes, fixed, bounds, tapes };
        for (place, stmt) in body.iter().enumerate() {
            let effects = Effects::without_variables(from_ref(stmt));
            let inner =
                effects.allocates.into_iter().filter(|_| !matches!(stmt.kind, StmtKind::Alloc(_)));
            keeper.places.insert(stmt, place);
            keeper.last_writes.extend(
                effects
                    .writes
                    .into_iter()
                    .map(|it| (it, place))
                    .chain(inner.map(|it| (it, usize::MAX))),
            );
        }
        walk(body, &mut |stmt| {
            if let StmtKind::Let { var, value: Rvalue::Index(index) } = &stmt.kind {
                keeper.fixed.extend(keeper.by_sizes(index).map(|it| (*var, it)));
            }
        });
        keeper
    }

    fn by_sizes(&self, index: &Index) -> Option<Index> {
        (!index.any_var(&|var| !self.fixed.contains_key(&var)))
            .then(|| index.substitute(&|var| self.fixed.get(&var).cloned()))
    }

    /// Where the way back finds what `load` read at `from`.
    pub fn place(&mut self, load: &'p Stmt, from: &Access, program: &mut Program) -> Access {
        let (source, top) = (from.array, *self.around.first().unwrap_or(&load));
        if self
            .last_writes
            .get(&source)
            .is_none_or(|&last| last < self.places[&std::ptr::from_ref(top)])
        {
            return from.clone();
        }
        let only_reads = |stmt: &&Stmt| {
            let effects = Effects::without_variables(from_ref(stmt));
            !effects.writes.contains(&source) && !effects.allocates.contains(&source)
        };
        let Array { name, ty, shape, .. } = program[source].clone();
        let is_smaller = |&depth: &usize| {
            self.around[depth..].iter().filter(|it| is_loop(&it.kind)).count() > shape.len()
        };
        let shape: Option<Vec<_>> = shape.iter().map(|it| self.by_sizes(it)).collect();
        let (at, depth, shape, index) =
            match self.around.iter().position(only_reads).filter(is_smaller).zip(shape) {
                Some((depth, shape)) => (self.around[depth], depth, shape, &from.index[..]),
                None => (load, self.around.len(), Vec::new(), &[][..]),
            };

        let (mut axes, mut subscripts) = (Vec::new(), Vec::new());
        for (var, count) in self.around[..depth].iter().filter_map(|it| counter(it)) {
            let (extent, subscript) = match count.and_then(|it| self.by_sizes(it)) {
                Some(count) => (count.maximum(&Index::ZERO), var.into()),
                None => {
                    let bound = Index::from(
                        *self.bounds.entry(var).or_insert_with(|| program.new_var(Type::U32)),
                    );
                    (&bound + 1, bound.minimum(&var.into()))
                }
            };
            axes.push((var, extent));
            subscripts.push(subscript);
        }
        let known = self
            .tapes
            .iter()
            .find(|(_, it)| std::ptr::eq(it.at, at) && it.source == source)
            .map(|it| *it.0);
        let array = known.unwrap_or_else(|| {
            let shape = axes.iter().map(|it| it.1.clone()).chain(shape).collect();
            program.new_array(Array::temporary(
                format!("what is kept of {name}"),
                ty,
                shape,
                Space::Unplaced,
            ))
        });
        let needs_zeros =
            !ty.is_float() || self.around[..depth].iter().any(|it| !is_loop(&it.kind));
        self.tapes.insert(array, Tape { at, source, axes, needs_zeros });
        Access { array, index: [&subscripts[..], index].concat() }
    }

    /// `body`, with all that fills the tapes that `back` reads.
    pub fn forward(mut self, body: &[Stmt], back: &[Stmt], program: &mut Program) -> Block {
        let read = Effects::without_variables(back).reads;
        self.tapes.retain(|array, _| read.contains(array));
        let used = FxHashSet::from_iter(self.tapes.values().flat_map(|it| &it.axes).map(|it| it.0));
        self.bounds.retain(|counter, _| used.contains(counter));

        let mut forward = Block::new();
        let out = &mut Writer::new(program, &mut forward, SiteId::default());
        if !self.bounds.is_empty() {
            self.count(body, out);
        }
        for (&array, tape) in &self.tapes {
            out.at = tape.at.at;
            let room = -out.program[array].element_count() + MAX_COUNT;
            require(
                room,
                ErrorKind::OutOfMemory,
                "no memory can hold what the gradient has to keep",
                out,
            );
            out.push(StmtKind::Alloc(array));
            if tape.needs_zeros {
                fill(array, 0.0, out);
            }
        }
        self.keep(body, out);
        forward
    }

    fn keep(&self, block: &[Stmt], out: &mut Writer<'_>) {
        for stmt in block {
            out.at = stmt.at;
            let mut copy = stmt.clone();
            for (own, source) in copy.blocks_mut().zip(stmt.blocks()) {
                *own = out.nested(|out| self.keep(source, out));
            }
            let mut pending = Some(copy);
            for (&array, tape) in self.tapes.iter().filter(|it| std::ptr::eq(it.1.at, stmt)) {
                for (var, extent) in tape.axes.iter().filter(|it| self.bounds.contains_key(&it.0)) {
                    let why = "this loop takes more steps than the gradient has room for; make the kernel `#[deterministic]`";
                    require(extent - 1 - Index::from(*var), ErrorKind::OutOfMemory, why, out);
                }
                let outer = Vec::from_iter(tape.axes.iter().map(|it| Index::from(it.0)));
                if let StmtKind::Load { var, .. } = stmt.kind {
                    out.block.extend(pending.take());
                    out.store(Access { array, index: outer }, var.into());
                } else {
                    out.sweep(
                        &out.program[tape.source].shape.clone(),
                        Vec::new(),
                        &|out, index| {
                            let value =
                                out.load(Access { array: tape.source, index: index.clone() });
                            out.store(
                                Access { array, index: [&outer[..], &index].concat() },
                                value,
                            );
                        },
                    );
                }
            }
            out.block.extend(pending);
        }
    }

    /// Appends a run of `body` on copies of its outputs, which defines the bounds.
    fn count(&self, body: &[Stmt], out: &mut Writer<'_>) {
        let (mut renaming, mut counted) = (Renaming::default(), body.to_vec());
        for array in Effects::without_variables(body).writes {
            renaming.set_array(array, out.copy_of(array));
        }
        let most = BTreeMap::from_iter(self.bounds.keys().map(|&counter| {
            let most = out.scalar("steps", Type::U32, Space::Unplaced);
            out.store(most.clone(), Scalar::zero(Type::U32).into());
            (counter, most)
        }));
        let is_silent = |stmt: &Stmt| !matches!(stmt.kind, StmtKind::Print { .. });
        counted.retain(is_silent);
        walk_mut(&mut counted, &mut |stmt| {
            stmt.blocks_mut().for_each(|inner| inner.retain(is_silent));
            if let StmtKind::For(each) = &mut stmt.kind {
                each.hints = Hints::default();
            }
            let Some((var, most)) = counter(stmt).and_then(|it| most.get_key_value(&it.0)) else {
                return;
            };
            let note = out.nested(|out| {
                // Sums in another order can change when a loop ends, so there is room to spare.
                let spare = Index::from(*var) + Index::from(*var).floor_div(&8.into()) + 1;
                let (old, own) = (
                    out.load(most.clone()),
                    out.index(Type::U32, spare.minimum(&i128::from(u32::MAX).into())),
                );
                let new = out.op(Type::U32, Op::Max, &[old, own]);
                out.store(most.clone(), new);
            });
            stmt.blocks_mut().for_each(|body| drop(body.splice(0..0, note.clone())));
        });
        renaming.copy(&counted, out.program, out.block);
        for (counter, from) in most {
            out.push(StmtKind::Load { var: self.bounds[&counter], from, mask: Value::TRUE });
        }
    }
}

fn require(slack: Index, kind: ErrorKind, why: &str, out: &mut Writer<'_>) {
    let (holds, fault) = (out.non_negative(slack), Fault { kind, text: [why.to_owned()].into() });
    out.push(StmtKind::Check(Check {
        holds,
        fault,
        values: Vec::new(),
        guards_later_launches: false,
    }));
}
