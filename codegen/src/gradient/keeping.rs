//! Keeps the loaded values that the way back needs, in *tapes* with an axis for each loop around them.
//!
//! A value needs none if its array lasts and nothing writes it later. Where a nest only reads an array,
//! the tape takes a copy of it before that nest, if that is the smaller. Loops whose counts the sizes do
//! not give are counted first, in a run that changes nothing.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::slice::from_ref;

use nestrel_dsl::ErrorKind;
use nestrel_dsl::ir::*;
use rustc_hash::{FxHashMap, FxHashSet};

use super::sizes::Sizes;
use super::{fill, strip};
use crate::analysis::effects::{Effects, access_of, is_loop};
use crate::analysis::facts::Facts;
use crate::edit::{Renaming, Writer};

/// A tape that the way back reads.
pub struct Kept {
    pub source: ArrayId,
    /// The loops that its first axes follow.
    pub counters: Vec<Var>,
    pub shape: Vec<Index>,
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

impl Tape<'_> {
    /// The first axes are one, where there would be too many.
    fn element(&self, array: ArrayId, mut index: Vec<Index>) -> Access {
        for (_, extent) in self.axes.iter().skip(1).take(index.len().saturating_sub(MAX_RANK)) {
            index[0] = index.remove(0) * extent + &index[0];
        }
        Access { array, index }
    }
}

pub struct Keeper<'p> {
    /// The loops and branches around the statement at hand.
    pub around: Vec<&'p Stmt>,
    /// Statements that the run is to leave out.
    pub dropped: Vec<&'p Stmt>,
    /// The place of each statement at the top, and of the last that writes each array that lasts.
    places: FxHashMap<*const Stmt, usize>,
    last_writes: FxHashMap<ArrayId, usize>,
    /// Of the whole region, and then of each segment down to this one.
    sizes: Vec<Rc<Sizes>>,
    /// A loop that can end early, but mostly does not.
    segment: Option<Var>,
    /// For the counter of each loop whose count the sizes do not bound, a variable that is more than its count.
    bounds: BTreeMap<Var, Var>,
    tapes: BTreeMap<ArrayId, Tape<'p>>,
}

/// The counter of a loop, its most steps, and whether it can end early.
fn counter(stmt: &Stmt) -> Option<(Var, &Index, bool)> {
    match &stmt.kind {
        StmtKind::For(each) => Some((each.var, &each.count, false)),
        StmtKind::Repeat(each) => Some((each.var, &each.limit, true)),
        _ => None,
    }
}

impl<'p> Keeper<'p> {
    pub fn new(body: &'p [Stmt], program: &Program) -> Self {
        let (around, dropped, places, last_writes, bounds, tapes) = Default::default();
        let sizes = vec![Rc::new(Sizes::of(body, program))];
        let mut keeper =
            Self { around, dropped, places, last_writes, sizes, segment: None, bounds, tapes };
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
        keeper
    }

    pub fn of_segment(&self, body: &'p [Stmt], program: &Program) -> Self {
        let segment = body.iter().find_map(|stmt| match &stmt.kind {
            StmtKind::Repeat(each) if each.limit.as_constant().is_none() => Some(each.var),
            _ => None,
        });
        let own = Self::new(body, program);
        Self { segment, sizes: [&self.sizes[..], &own.sizes].concat(), ..own }
    }

    /// A bound that is the same for as many iterations as can be.
    fn at_most(&self, count: &Index) -> Option<Index> {
        self.sizes.iter().find_map(|it| it.at_most(count))
    }

    /// Appends what gives the variable of `stmt` its value once more. The checks stay, since on a GPU
    /// the way back also runs after a fault.
    pub fn compute_again(&mut self, stmt: &'p Stmt, again: &mut Renaming, out: &mut Writer<'_>) {
        let kind = match &stmt.kind {
            StmtKind::Let { .. } | StmtKind::Check(_) => stmt.kind.clone(),
            &StmtKind::Load { var, ref from, mask } => {
                StmtKind::Load { var, from: self.place(stmt, from, out.program), mask }
            }
            _ => return,
        };
        again.copy(&[kind.at(stmt.at)], out.program, out.block);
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
            let (facts, mut loads) = (Facts::default(), 0.0);
            walk(from_ref(self.around[depth]), &mut |stmt| {
                loads += f64::from(access_of(stmt).is_some_and(|it| it.0.array == source))
            });
            let counts = self.around[depth..]
                .iter()
                .filter_map(|it| self.at_most(counter(it).filter(|it| !it.2)?.1));
            let [steps, elements] = [counts.collect(), shape.clone()]
                .map(|it: Vec<_>| it.iter().map(|it| facts.estimate(it)).product::<f64>());
            loads * steps > 1.5 * elements && shape.len() < MAX_RANK
        };
        let shape: Option<Vec<_>> = shape.iter().map(|it| self.sizes.last()?.exactly(it)).collect();
        let (at, depth, shape, index) =
            match self.around.iter().position(only_reads).filter(is_smaller).zip(shape) {
                Some((depth, shape)) => (self.around[depth], depth, shape, &from.index[..]),
                None => (load, self.around.len(), Vec::new(), &[][..]),
            };

        let (mut axes, mut subscripts) = (Vec::new(), Vec::new());
        for (var, count, may_stop) in self.around[..depth].iter().filter_map(|it| counter(it)) {
            let count = self.at_most(count).filter(|_| !may_stop || self.segment == Some(var));
            let (extent, subscript) = match count {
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
            let mut shape = Vec::from_iter(axes.iter().map(|it| it.1.clone()).chain(shape));
            while shape.len() > MAX_RANK {
                shape[0] = shape.remove(0) * &shape[0];
            }
            program.new_array(Array::temporary(
                format!("what is kept of {name}"),
                ty,
                shape,
                Space::Unplaced,
            ))
        });
        let needs_zeros =
            !ty.is_float() || self.around[..depth].iter().any(|it| !is_loop(&it.kind));
        let tape = Tape { at, source, axes, needs_zeros };
        let element = tape.element(array, [&subscripts[..], index].concat());
        self.tapes.insert(array, tape);
        element
    }

    /// `body`, with all that fills the tapes that `back` reads.
    pub fn forward(
        mut self,
        body: &[Stmt],
        back: &[Stmt],
        out: &mut Writer<'_>,
    ) -> (Block, Vec<Kept>) {
        let read = Effects::without_variables(back).reads;
        self.tapes.retain(|array, _| read.contains(array));
        let used = FxHashSet::from_iter(self.tapes.values().flat_map(|it| &it.axes).map(|it| it.0));
        self.bounds.retain(|counter, _| used.contains(counter));

        let mut forward = Block::new();
        let out = &mut Writer::new(out.program, &mut forward, out.at);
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
        let kept = self.tapes.iter().map(|(&array, tape)| Kept {
            source: tape.source,
            counters: tape.axes.iter().map(|it| it.0).collect(),
            shape: out.program[array].shape.clone(),
        });
        let kept = kept.collect();
        (forward, kept)
    }

    fn keep(&self, block: &[Stmt], out: &mut Writer<'_>) {
        for stmt in
            block.iter().filter(|&it| !self.dropped.iter().any(|&own| std::ptr::eq(own, it)))
        {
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
                    out.store(tape.element(array, outer), var.into());
                } else {
                    out.sweep(
                        &out.program[tape.source].shape.clone(),
                        Vec::new(),
                        &|out, index| {
                            let value =
                                out.load(Access { array: tape.source, index: index.clone() });
                            out.store(tape.element(array, [&outer[..], &index].concat()), value);
                        },
                    );
                }
            }
            out.block.extend(pending);
            // A copy would otherwise read what the region itself leaves unwritten and unread.
            if let StmtKind::Alloc(array) = stmt.kind
                && self.tapes.values().any(|it| it.source == array)
            {
                fill(array, 0.0, out);
            }
        }
    }

    /// Appends a run of `body` on copies of its outputs, which defines the bounds.
    fn count(&self, body: &[Stmt], out: &mut Writer<'_>) {
        let (mut renaming, mut counted) = (Renaming::default(), body.to_vec());
        strip(&mut counted);
        for array in Effects::without_variables(&counted).writes {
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
                (each.mapping, each.hints) = (Mapping::Serial, Hints::default());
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
