//! How the blocks of a [chain](super::chain) learn the totals of the chunks before theirs.
//!
//! Each block publishes its chunk's totals, and the last block of a group also those of the group.
//! A block reads the chunks before it in its group, and the groups before that. So no block waits
//! for a long line of others, and the sums are grouped alike on every run.
//!
//! A word holds 32 bits of a total under a flag, and is written and read indivisibly.

use nestrel_dsl::ir::*;

use super::team::Team;
use super::{Part, State, load, store};
use crate::analysis::facts::Facts;
use crate::edit::Writer;

const FLAG: i128 = 1 << 32;

pub(super) struct Links<'a> {
    part: &'a Part,
    /// The words of each point's chunks and groups, and then the count of tickets.
    words: ArrayId,
    /// The threads of a block, and so the chunks in a group.
    group: i128,
    chunks: Index,
    /// The chunks and groups of one point.
    slots: Index,
    /// The words of one chunk or group.
    width: i128,
    tickets: Index,
}

fn word(value: i128) -> Value {
    Scalar::int(Type::U64, value).into()
}

fn halves(ty: Type) -> usize {
    ty.bytes().div_ceil(4)
}

fn encode(value: Value, out: &mut Writer<'_>) -> Vec<Value> {
    let bits = match value.ty() {
        Type::F32 => out.op(Type::U32, Op::Bitcast, &[value]),
        Type::F64 => out.op(Type::U64, Op::Bitcast, &[value]),
        _ => value,
    };
    let bits = out.op(Type::U64, Op::Cast, &[bits]);
    let half = |number: usize| {
        let shifted = out.op(Type::U64, Op::Shr, &[bits, word(32 * number as i128)]);
        let half = out.op(Type::U64, Op::And, &[shifted, word(FLAG - 1)]);
        out.op(Type::U64, Op::Or, &[half, word(FLAG)])
    };
    (0..halves(value.ty())).map(half).collect()
}

fn decode(words: &[Value], ty: Type, out: &mut Writer<'_>) -> Value {
    let mut bits = out.op(Type::U64, Op::And, &[words[0], word(FLAG - 1)]);
    if let Some(&upper) = words.get(1) {
        let upper = out.op(Type::U64, Op::Shl, &[upper, word(32)]);
        bits = out.op(Type::U64, Op::Or, &[bits, upper]);
    }
    match ty {
        Type::Bool => out.op(ty, Op::Ne, &[bits, word(0)]),
        Type::F32 => {
            let bits = out.op(Type::U32, Op::Cast, &[bits]);
            out.op(ty, Op::Bitcast, &[bits])
        }
        Type::F64 => out.op(ty, Op::Bitcast, &[bits]),
        _ => out.op(ty, Op::Cast, &[bits]),
    }
}

impl<'a> Links<'a> {
    /// Appends what makes the words and clears them.
    pub fn new(
        part: &'a Part,
        group: i128,
        chunks: &Index,
        points: &Index,
        out: &mut Writer<'_>,
    ) -> Self {
        let scalars = part.state.iter().flatten();
        let width = scalars.map(|&scalar| halves(out.program[scalar].ty) as i128).sum();
        let slots = chunks + chunks.floor_div(&group.into());
        let tickets = &slots * points * width;
        let shape = vec![&tickets + 1];
        let words = out.alloc(Array::temporary("links", Type::U64, shape.clone(), Space::Unplaced));
        out.sweep(&shape, Vec::new(), &|out, index| {
            out.store(Access { array: words, index }, word(0))
        });
        Self { part, words, group, chunks: chunks.clone(), slots, width, tickets }
    }

    fn update(&self, position: Index, op: Op, value: Value, out: &mut Writer<'_>) -> Value {
        let (old, to) =
            (out.program.new_var(Type::U64), Access { array: self.words, index: vec![position] });
        out.push(StmtKind::Atomic { old, op: AtomicOp::Apply(op), to, value });
        old.into()
    }

    /// Numbers the blocks as they start, so that one waits only for those that are running.
    pub fn ticket(&self, out: &mut Writer<'_>) -> Index {
        let array =
            out.alloc(Array::temporary("ticket", Type::U64, vec![Index::ONE], Space::Shared));
        let cell = Access { array, index: vec![Index::ZERO] };
        out.repeat("leader", Index::ONE, Mapping::Threads, |out, _| {
            let ticket = self.update(self.tickets.clone(), Op::Add, word(1), out);
            out.store(cell.clone(), ticket);
        });
        out.load(cell).into()
    }

    /// Publishes a chunk's `own` totals, and gives those of all the chunks before it.
    pub fn join(
        &self,
        point: &Index,
        chunk: &Index,
        own: &State<Value>,
        facts: &Facts,
        out: &mut Writer<'_>,
    ) -> Option<State<Value>> {
        let (first, group) = (point * &self.slots, Index::from(self.group));
        let groups = chunk.floor_div(&group);
        let place = out.index(Type::U64, chunk.floor_mod(&group));
        let place = Index::from(place).minimum(&(self.group - 1).into());
        self.publish(&(&first + chunk), own, Value::TRUE, out);
        let near = self.add_up(&(&first + &groups * self.group), place.clone(), facts, out)?;
        let (whole, is_last) =
            (self.part.merge(&near, own, out), out.non_negative(place + 1 - group));
        let first_group = first + &self.chunks;
        self.publish(&(&first_group + &groups), &whole, is_last, out);
        let most = facts.range(&self.chunks).max.min(MAX_COUNT) / self.group;
        let far = self.add_up(&first_group, groups.minimum(&most.max(1).into()), facts, out)?;
        Some(self.part.merge(&far, &near, out))
    }

    fn publish(&self, slot: &Index, totals: &State<Value>, wanted: Value, out: &mut Writer<'_>) {
        out.repeat("leader", Index::ONE, Mapping::Threads, |out, _| {
            let stores = out.nested(|out| {
                let words: Vec<_> =
                    totals.iter().flatten().flat_map(|&total| encode(total, out)).collect();
                for (number, value) in (0..).zip(words) {
                    self.update(slot * self.width + number, Op::Or, value, out);
                }
            });
            out.guard(wanted, stores);
        });
    }

    /// The totals of `count` slots from `first` on, for which the threads wait side by side.
    fn add_up(
        &self,
        first: &Index,
        count: Index,
        facts: &Facts,
        out: &mut Writer<'_>,
    ) -> Option<State<Value>> {
        let (totals, _) = self.part.registers(&self.part.starts(out), out);
        let gather = out.nested(|out| {
            out.repeat("chunk", count, Mapping::Folding, |out, number| {
                let next = self.wait_for(&(first + number), out);
                let sum = self.part.merge(&load(&totals, out), &next, out);
                store(&totals, &sum, out);
            })
        });
        let StmtKind::For(each) = &gather[0].kind else { return None };
        Team { threads: self.group, lanes: 1 }.share(each, facts, out)?;
        Some(load(&totals, out))
    }

    fn wait_for(&self, slot: &Index, out: &mut Writer<'_>) -> State<Value> {
        let cells: Vec<_> =
            (0..self.width).map(|_| out.scalar("word", Type::U64, Space::Unplaced)).collect();
        cells.iter().for_each(|cell| out.store(cell.clone(), word(0)));
        let stop = out.scalar("ready", Type::Bool, Space::Unplaced);
        out.store(stop.clone(), Value::FALSE);
        let body = out.nested(|out| {
            let mut flags = word(FLAG);
            for (number, cell) in (0..).zip(&cells) {
                let value = self.update(slot * self.width + number, Op::Or, word(0), out);
                out.store(cell.clone(), value);
                flags = out.op(Type::U64, Op::And, &[flags, value]);
            }
            let ready = out.op(Type::Bool, Op::Ne, &[flags, word(0)]);
            out.store(stop.clone(), ready);
        });
        let var = out.program.new_var(Type::U64);
        out.push(StmtKind::Repeat(Repeat { var, limit: MAX_COUNT.into(), stop: stop.array, body }));
        let mut cells = cells.into_iter();
        self.part.map(|_, _, scalar| {
            let ty = out.program[scalar].ty;
            let words: Vec<_> =
                cells.by_ref().take(halves(ty)).map(|cell| out.load(cell)).collect();
            decode(&words, ty, out)
        })
    }
}
