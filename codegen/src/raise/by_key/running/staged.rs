//! Stores that follow a count are scattered, but those of one key lie together. So a block collects a
//! chunk's stores in shared memory, by key and rank, and makes them in that order.
//!
//! ```text
//! for i in chunk {                           for i in chunk { (at[slot(i)], v[slot(i)]) = (place(i), x[i]); }
//!     out[place(i)] = x[i];           =>     for slot in chunk { out[at[slot]] = v[slot]; }
//! }
//! ```
//!
//! The stores must be apart, nothing may read them, and each event must make each once, so that every
//! slot is filled.

use super::super::elements::for_point;
use super::super::ranks::type_for;
use super::*;

/// Fewer events or keys than these are scattered as fast directly.
const MIN_EVENTS: f64 = 262_144.0;
const MIN_BINS: f64 = 16.0;
const SHARED_BYTES: i128 = 48 << 10;
/// A chunk should have so many events for each key.
const MIN_RUN: i128 = 2;
/// The events whose loads a thread starts before it waits for any.
const IN_FLIGHT: i128 = 8;

impl Events {
    /// The most events in a chunk whose stores to `others` are staged, if that is possible and pays.
    pub(super) fn staged_size(
        &self,
        others: &[ArrayId],
        program: &Program,
        facts: &Facts,
    ) -> Option<i128> {
        let (loops, ..) = self.keyed.points(facts);
        let (body, bins) = (&loops.last()?.body, facts.range(&self.bins).max);
        let is_stored = |array| {
            let mut accesses = 0;
            walk(body, &mut |stmt| {
                accesses += usize::from(access_of(stmt).is_some_and(|it| it.0.array == array))
            });
            accesses == 1
                && body
                    .iter()
                    .any(|it| matches!(&it.kind, StmtKind::Store { to, .. } if to.array == array))
        };
        let stripped = self.keyed.rewrite(body, &mut program.clone(), &mut |_, _| {});
        let folds =
            Effects::without_variables(&stripped).writes.iter().any(|&it| program[it].rank() == 0);
        let pays =
            facts.estimate(&self.count) >= MIN_EVENTS && facts.estimate(&self.bins) >= MIN_BINS;
        let is_plain = self.is_each(facts) && !folds && !contains(body, &is_loop);
        (pays && is_plain && !others.is_empty() && others.iter().all(|&it| is_stored(it)))
            .then_some(())?;
        let bytes = others.iter().map(|&it| {
            let subscripts = program[it].shape.iter().map(|extent| type_for(extent, facts).bytes());
            program[it].ty.bytes() + subscripts.sum::<usize>()
        });
        let size =
            1 << ((SHARED_BYTES - 12 * bins) / bytes.sum::<usize>() as i128).checked_ilog2()?;
        (size >= (MIN_RUN * bins).max(256)).then_some(size)
    }

    /// Appends the loop. It does nothing if `doubt` is raised.
    pub(super) fn staged(
        &self,
        ranks: &Ranks,
        others: &[ArrayId],
        doubt: Option<&Access>,
        facts: &Facts,
        out: &mut Writer<'_>,
    ) {
        let (loops, ..) = self.keyed.points(facts);
        let (size, room) = (ranks.size, facts.range(&self.bins).max);
        out.repeat("chunk", self.count.ceil_div(&size.into()), Mapping::Parallel, |out, chunk| {
            let doubt = doubt.map(|it| -Index::from(out.load(it.clone())));
            let tables = ranks.of_chunk(&chunk, room, out);
            let stages = Vec::from_iter(others.iter().map(|&array| {
                let Array { name, ty, shape, .. } = out.program[array].clone();
                let mut stage = |ty| vector(&name, ty, size.into(), Space::Shared, out);
                Stage {
                    array,
                    values: stage(ty),
                    subscripts: Vec::from_iter(shape.iter().map(|it| stage(type_for(it, facts)))),
                }
            }));
            let exists = |place: &Index, out: &mut Writer<'_>| {
                out.all_non_negative(
                    [&self.count - 1 - &chunk * size - place].into_iter().chain(doubt.clone()),
                )
            };
            let each = |name, out: &mut Writer<'_>, work: &dyn Fn(&[Index], &mut Writer<'_>)| {
                let turn = size / IN_FLIGHT;
                out.repeat(name, turn.into(), Mapping::Parallel, |out, first| {
                    work(&Vec::from_iter((0..IN_FLIGHT).map(|it| &first + it * turn)), out)
                });
                out.ask(Hints { mapping: Some(Mapping::Threads), ..Hints::default() });
            };

            let (element, mut body) = (&self.keyed.elements[0], Block::new());
            let find = |out: &mut Writer<'_>| {
                ranks.in_chunk(tables, &self.numbers[&element.scalar], self.bin_of(element), out)
            };
            let given =
                self.given(&loops[loops.len() - 1].body, out.program, &|_, out| find(out).0);
            for stmt in given {
                let mut out = Writer::new(out.program, &mut body, stmt.at);
                if let StmtKind::Store { to, value } = &stmt.kind
                    && let Some(stage) = stages.iter().find(|it| it.array == to.array)
                {
                    stage.fill(&find(&mut out).1, to, *value, &mut out);
                } else {
                    out.block.push(stmt);
                }
            }
            let is_harmless = |stmt: &&Stmt| match &stmt.kind {
                StmtKind::Store { to, .. } => to.index.is_empty(),
                kind => matches!(
                    kind,
                    StmtKind::Let { .. } | StmtKind::Load { .. } | StmtKind::Alloc(_)
                ),
            };
            let (early, late) = body.split_at(body.iter().take_while(is_harmless).count());
            each("event", out, &|places, out| {
                let turns = Vec::from_iter(places.iter().map(|place| {
                    let mut turn =
                        for_point(&loops, (&chunk * size + place).minimum(&(&self.count - 1)), out);
                    turn.copy(early, out.program, out.block);
                    turn
                }));
                for (place, mut turn) in places.iter().zip(turns) {
                    let (exists, late) = (
                        exists(place, out),
                        out.nested(|out| turn.copy(late, out.program, out.block)),
                    );
                    out.guard(exists, late);
                }
            });
            each("slot", out, &|slots, out| {
                for slot in slots {
                    let stores = out.nested(|out| stages.iter().for_each(|it| it.empty(slot, out)));
                    let exists = exists(slot, out);
                    out.guard(exists, stores);
                }
            });
        });
        out.ask(Hints { mapping: Some(Mapping::Blocks), ..Hints::default() });
    }
}

/// The stores to one array, by slot.
struct Stage {
    array: ArrayId,
    values: ArrayId,
    subscripts: Vec<ArrayId>,
}

impl Stage {
    fn fill(&self, slot: &Index, to: &Access, value: Value, out: &mut Writer<'_>) {
        out.store(at(self.values, slot.clone()), value);
        for (&stage, index) in self.subscripts.iter().zip(&to.index) {
            let index = out.index(out.program[stage].ty, index.clone());
            out.store(at(stage, slot.clone()), index);
        }
    }

    /// After a fault, a subscript can be anything.
    fn empty(&self, slot: &Index, out: &mut Writer<'_>) {
        let index = Vec::from_iter(
            self.subscripts.iter().map(|&it| Index::from(out.load(at(it, slot.clone())))),
        );
        let slack = Vec::from_iter(
            out.program[self.array].shape.iter().zip(&index).map(|(extent, at)| extent - 1 - at),
        );
        let (fits, value) = (out.all_non_negative(slack), out.load(at(self.values, slot.clone())));
        let store = out.nested(|out| out.store(Access { array: self.array, index }, value));
        out.guard(fits, store);
    }
}
