//! Gives each event the number of earlier ones that have its key, where the keys are few. Each chunk
//! of events ranks its own in order, and a scan gives it its start for each key.
//!
//! On a GPU a warp takes a chunk, 32 events at a time. `lower/launch/turns.rs` keeps them in order.

use nestrel_dsl::ir::*;

use crate::analysis::facts::Facts;
use crate::edit::Writer;
use crate::machine::{TURNS, WARP};

pub const MAX_BINS: i128 = 2048;
/// About how many chunks fill a card, and a CPU, and the most events in one.
const CHUNKS: [f64; 2] = [64.0, 4096.0];
const MAX_CHUNK: i128 = 1 << 16;

/// Writes the code that finds an event's key, and whether the event counts.
pub type Key<'a> = &'a dyn Fn(&Index, &mut Writer<'_>) -> (Index, Value);

pub struct Ranks {
    bins: Index,
    /// The events in a chunk.
    pub size: i128,
    /// Each event's rank in its chunk, and each chunk's first value for each key.
    within: ArrayId,
    starts: ArrayId,
    /// For stores that are staged, how many of each chunk's events have a lesser key.
    lesser: Option<ArrayId>,
    step: Scalar,
    /// How many events have each key.
    pub totals: ArrayId,
}

pub fn vector(name: &str, ty: Type, length: Index, space: Space, out: &mut Writer<'_>) -> ArrayId {
    out.alloc(Array::temporary(name, ty, vec![length], space))
}

pub fn at(array: ArrayId, position: impl Into<Index>) -> Access {
    Access { array, index: vec![position.into()] }
}

/// The narrowest type for the numbers up to `most`.
pub fn type_for(most: &Index, facts: &Facts) -> Type {
    if facts.range(most).max <= u32::MAX.into() { Type::U32 } else { Type::U64 }
}

/// Appends a loop that gives `visit` the sum of `from` before each place, and gives the whole sum.
pub fn sums_before(
    count: Index,
    ty: Type,
    from: &dyn Fn(Index) -> Access,
    out: &mut Writer<'_>,
    visit: &dyn Fn(Index, Value, &mut Writer<'_>),
) -> Access {
    let sum = out.scalar("rank", ty, Space::Unplaced);
    out.store(sum.clone(), Scalar::zero(ty).into());
    out.repeat("chunk", count, Mapping::Folding, |out, place| {
        let (before, own) = (out.load(sum.clone()), out.load(from(place.clone())));
        let own = out.op(ty, Op::Cast, &[own]);
        visit(place, before, out);
        out.fold(Monoid::Op(Op::Add), &[sum.array], &[own], Value::TRUE);
    });
    sum
}

/// Stores the sum of the `counts` before each bin. It is no fold, which could ask for more than one warp.
fn sums_in_a_warp(
    counts: ArrayId,
    bins: &Index,
    to: &dyn Fn(Index) -> Access,
    out: &mut Writer<'_>,
) {
    let lanes = Index::from(i128::from(WARP));
    let (width, totals) =
        (bins.ceil_div(&lanes), vector("ranks", Type::U32, lanes.clone(), Space::Shared, out));
    let mapped = |mapping| Hints { mapping: Some(mapping), ..Hints::default() };
    for is_last in [false, true] {
        out.repeat("lane", lanes.clone(), Mapping::Parallel, |out, lane| {
            let (sum, first) = (out.scalar("rank", Type::U32, Space::Unplaced), &lane * &width);
            let add = |from, out: &mut Writer<'_>| {
                let terms = [out.load(sum.clone()), out.load(from)];
                let new = out.op(Type::U32, Op::Add, &terms);
                out.store(sum.clone(), new);
                terms[0]
            };
            out.store(sum.clone(), Scalar::zero(Type::U32).into());
            if is_last {
                out.repeat("lane", lane.clone(), Mapping::Serial, |out, other| {
                    _ = add(at(totals, other), out)
                });
                out.ask(mapped(Mapping::Serial));
            }
            out.repeat("bin", width.minimum(&(bins - &first)), Mapping::Serial, |out, step| {
                let before = add(at(counts, &first + &step), out);
                if is_last {
                    out.store(to(&first + step), before);
                }
            });
            out.ask(mapped(Mapping::Serial));
            if !is_last {
                let sum = out.load(sum);
                out.store(at(totals, lane), sum);
            }
        });
        out.ask(mapped(Mapping::Threads));
    }
}

/// What a count comes to `from` a value, after so many `steps`.
pub fn advance(from: Value, steps: Value, step: Scalar, out: &mut Writer<'_>) -> Value {
    let steps = out.op(step.ty, Op::Cast, &[steps]);
    let way = out.op(step.ty, Op::Mul, &[steps, step.into()]);
    out.op(step.ty, Op::Add, &[from, way])
}

/// After a fault, a key can be anything.
fn bounded(key: Index, bins: &Index) -> Index {
    key.minimum(&(bins - 1)).maximum(&Index::ZERO)
}

/// What is counted: how many events, in at most [`MAX_BINS`] bins.
pub struct Counting<'a> {
    pub events: &'a Index,
    pub bins: &'a Index,
    pub key: Key<'a>,
    /// Gives the value of a bin's count at the start, and what each event adds to it.
    pub first: &'a dyn Fn(Index, &mut Writer<'_>) -> Value,
    pub step: Scalar,
    pub on_gpu: bool,
    /// The most events in a chunk, if their stores are to be staged.
    pub staged: Option<i128>,
}

impl Counting<'_> {
    /// Appends what ranks the events.
    pub fn write(&self, facts: &Facts, out: &mut Writer<'_>) -> Ranks {
        let Self { events, bins, step, .. } = *self;
        let (room, ty) = (facts.range(bins).max.max(1), type_for(events, facts));
        let wanted = (facts.estimate(events) / CHUNKS[usize::from(self.on_gpu)])
            .max(2.0 * room as f64)
            .max(256.0);
        let size = facts
            .in_true_scale(
                i128::from((wanted as u64).next_power_of_two())
                    .min(self.staged.unwrap_or(MAX_CHUNK)),
            )
            .max(i128::from(WARP) * TURNS);
        let chunks = events.ceil_div(&size.into());
        let mut table =
            |ty, shape| out.alloc(Array::temporary("ranks", ty, shape, Space::Unplaced));
        let (within, counts) = (
            table(Type::U16, vec![events.clone()]),
            table(Type::U32, vec![bins.clone(), chunks.clone()]),
        );
        let (starts, totals) = (
            table(step.ty, self.place(chunks.clone(), bins.clone())),
            table(ty, vec![bins.clone()]),
        );
        let lesser = self.staged.map(|_| table(Type::U32, vec![chunks.clone(), bins.clone()]));

        out.repeat("chunk", chunks.clone(), Mapping::Parallel, |out, chunk| {
            // A warp needs a second word for each key.
            let room = if self.on_gpu { 2 * room } else { room };
            let own = vector(
                "counts",
                Type::U32,
                room.into(),
                if self.on_gpu { Space::Shared } else { Space::Unplaced },
                out,
            );
            out.repeat("bin", room.into(), Mapping::Parallel, |out, bin| {
                out.store(at(own, bin), Scalar::zero(Type::U32).into())
            });
            let mapping = if self.on_gpu { Mapping::Parallel } else { Mapping::Serial };
            out.repeat("event", size.into(), mapping, |out, step| {
                self.rank(&chunk * size + step, own, within, out)
            });
            out.ask(Hints {
                mapping: Some(if self.on_gpu { Mapping::Threads } else { mapping }),
                in_turns: true,
                ..Hints::default()
            });
            out.repeat("bin", bins.clone(), Mapping::Parallel, |out, bin| {
                let count = out.load(at(own, bin.clone()));
                out.store(Access { array: counts, index: vec![bin, chunk.clone()] }, count);
            });
            if let Some(array) = lesser {
                sums_in_a_warp(
                    own,
                    bins,
                    &|bin| Access { array, index: vec![chunk.clone(), bin] },
                    out,
                );
            }
        });
        out.ask(Hints { mapping: Some(Mapping::Blocks), ..Hints::default() });
        out.repeat("bin", bins.clone(), Mapping::Parallel, |out, bin| {
            let (first, from) = ((self.first)(bin.clone(), out), |chunk| Access {
                array: counts,
                index: vec![bin.clone(), chunk],
            });
            let sum = sums_before(chunks, ty, &from, out, &|chunk, before, out| {
                let start = advance(first, before, step, out);
                out.store(Access { array: starts, index: self.place(chunk, bin.clone()) }, start);
            });
            let sum = out.load(sum);
            out.store(at(totals, bin.clone()), sum);
        });
        Ranks { bins: bins.clone(), size, within, starts, lesser, step, totals }
    }

    /// The subscripts of the starts. Events that look theirs up one by one need a chunk's together.
    fn place(&self, chunk: Index, bin: Index) -> Vec<Index> {
        if self.staged.is_some() { vec![bin, chunk] } else { vec![chunk, bin] }
    }

    /// Counts one event in `own`, if it exists. All the lanes of a warp have to get to the count.
    fn rank(&self, event: Index, own: ArrayId, within: ArrayId, out: &mut Writer<'_>) {
        let exists = out.non_negative(self.events - 1 - &event);
        let (key, counts) = (self.key)(&event.minimum(&(self.events - 1)), out);
        let (bin, counts) =
            (out.index(Type::U32, bounded(key, self.bins)), out.and(exists, counts));
        let (to, value, old) =
            (at(own, bin), out.op(Type::U32, Op::Cast, &[counts]), out.program.new_var(Type::U32));
        if self.on_gpu {
            out.push(StmtKind::Atomic { old, op: AtomicOp::Apply(Op::Add), to, value });
        } else {
            out.push(StmtKind::Load { var: old, from: to.clone(), mask: Value::TRUE });
            let new = out.op(Type::U32, Op::Add, &[old.into(), value]);
            out.store(to, new);
        }
        let keep = out.nested(|out| {
            let rank = out.op(Type::U16, Op::Cast, &[old.into()]);
            out.store(at(within, event), rank);
        });
        out.guard(exists, keep);
    }
}

impl Ranks {
    /// Appends copies in shared memory of what a staged chunk has for each of at most `room` keys.
    pub fn of_chunk(&self, chunk: &Index, room: i128, out: &mut Writer<'_>) -> [ArrayId; 2] {
        let tables = [self.starts, self.lesser.expect("the stores are staged")];
        let copies =
            tables.map(|it| vector("ranks", out.program[it].ty, room.into(), Space::Shared, out));
        out.repeat("bin", self.bins.clone(), Mapping::Parallel, |out, bin| {
            let places = [vec![bin.clone(), chunk.clone()], vec![chunk.clone(), bin.clone()]];
            for ((array, index), copy) in tables.into_iter().zip(places).zip(copies) {
                let value = out.load(Access { array, index });
                out.store(at(copy, bin.clone()), value);
            }
        });
        copies
    }

    /// The count that an event finds, and its place when its chunk is sorted by key.
    pub fn in_chunk(
        &self,
        copies: [ArrayId; 2],
        event: &Index,
        key: Index,
        out: &mut Writer<'_>,
    ) -> (Value, Index) {
        let [start, lesser] = copies.map(|it| out.load(at(it, bounded(key.clone(), &self.bins))));
        let rank = out.load(at(self.within, event.clone()));
        let slot = (Index::from(lesser) + Index::from(rank)).minimum(&(self.size - 1).into());
        (advance(start, rank, self.step, out), slot)
    }

    /// The count that an event with this key finds, where stores are not staged.
    pub fn of(&self, event: &Index, key: Index, out: &mut Writer<'_>) -> Value {
        let index = vec![event.floor_div(&self.size.into()), bounded(key, &self.bins)];
        let (start, rank) = (
            out.load(Access { array: self.starts, index }),
            out.load(at(self.within, event.clone())),
        );
        advance(start, rank, self.step, out)
    }
}
