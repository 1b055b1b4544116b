//! How the blocks of one launch learn one another's totals, as in CUB's decoupled look-back.
//!
//! In a [chain](super::chain), each block publishes its chunk's totals, and the last block of a
//! group also those of the group. A block reads the chunks before it in its group, and the groups
//! before that. So no block waits for a long line of others, and the sums are grouped alike on
//! every run. In a [crew](super::crew), each reads those of all.
//!
//! A word holds 32 bits of a total under a flag, and is written and read indivisibly.

use nestrel_dsl::ir::*;

use super::part::{Part, State, load, map};
use super::team::Team;
use crate::analysis::facts::Facts;
use crate::edit::Writer;

const FLAG: i128 = 1 << 32;

/// The words of a launch, all zero at its start. The first counts the blocks that have started.
pub(super) struct Words {
    array: ArrayId,
    length: Index,
}

/// The words for one loop.
pub(super) struct Links<'a> {
    part: &'a Part,
    words: ArrayId,
    first: Index,
    /// The threads of a block, and so the chunks in a group.
    group: i128,
    chunks: Index,
    /// The chunks and groups of one point.
    slots: Index,
    /// The words of one chunk or group.
    width: i128,
}

fn word(value: i128) -> Value {
    Scalar::int(Type::U64, value).into()
}

fn halves(ty: Type) -> usize {
    ty.bytes().div_ceil(4)
}

fn encode(value: Value, out: &mut Writer<'_>) -> Vec<Value> {
    let bits = match value.ty() {
        ty if ty.is_float() => out.op(Type::unsigned(ty.bytes()), Op::Bitcast, &[value]),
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
        Type::F64 => out.op(ty, Op::Bitcast, &[bits]),
        _ if ty.is_float() => {
            let bits = out.op(Type::unsigned(ty.bytes()), Op::Cast, &[bits]);
            out.op(ty, Op::Bitcast, &[bits])
        }
        _ => out.op(ty, Op::Cast, &[bits]),
    }
}

fn update(to: Access, op: Op, value: Value, out: &mut Writer<'_>) -> Value {
    let old = out.program.new_var(Type::U64);
    out.push(StmtKind::Atomic { old, op: AtomicOp::Apply(op), to, value });
    old.into()
}

impl Words {
    pub fn new(program: &mut Program) -> Self {
        let array = program.new_array(Array::temporary(
            "links",
            Type::U64,
            vec![Index::ONE],
            Space::Unplaced,
        ));
        Self { array, length: Index::ONE }
    }

    /// Sets words aside for a loop of so many `chunks`, at each of so many `points`.
    pub fn links<'a>(
        &mut self,
        part: &'a Part,
        group: i128,
        [chunks, points]: [&Index; 2],
        program: &Program,
    ) -> Links<'a> {
        let width = part.types(program).into_iter().flatten().map(|ty| halves(ty) as i128).sum();
        let (slots, first) = (chunks + chunks.floor_div(&group.into()), self.length.clone());
        self.length = &first + &slots * points * width;
        Links { part, words: self.array, first, group, chunks: chunks.clone(), slots, width }
    }

    /// Appends what makes the words and clears them.
    pub fn clear(&self, out: &mut Writer<'_>) {
        let (array, shape) = (self.array, [self.length.clone()]);
        out.program[array].shape = shape.to_vec();
        out.push(StmtKind::Alloc(array));
        out.sweep(&shape, Vec::new(), &|out, index| out.store(Access { array, index }, word(0)));
    }

    /// Numbers the blocks as they start, so that one waits only for those that are running or come
    /// next. Defines the counters of `outer` from that, and gives the number of the block's chunk.
    pub fn take_chunk(
        &self,
        outer: &[&Loop],
        [chunks, points]: [&Index; 2],
        facts: &Facts,
        out: &mut Writer<'_>,
    ) -> Index {
        let array =
            out.alloc(Array::temporary("ticket", Type::U64, vec![Index::ONE], Space::Shared));
        let cell = Access { array, index: vec![Index::ZERO] };
        out.repeat("leader", Index::ONE, Mapping::Threads, |out, _| {
            let ticket = update(
                Access { array: self.array, index: vec![Index::ZERO] },
                Op::Add,
                word(1),
                out,
            );
            out.store(cell.clone(), ticket);
        });
        let last = (facts.range(&(chunks * points)).max - 1).clamp(0, MAX_COUNT);
        let ticket = Index::from(out.load(cell));
        let mut rest = Index::from(out.index(Type::U64, ticket.minimum(&last.into())));
        let chunk = out.program.new_var(Type::U64);
        let digits: Vec<_> =
            outer.iter().map(|each| (each.var, &each.count)).chain([(chunk, chunks)]).collect();
        for (position, &(var, count)) in digits.iter().enumerate().rev() {
            let count = count.maximum(&Index::ONE);
            let digit = if position > 0 { rest.floor_mod(&count) } else { rest.clone() };
            let digit =
                digit.maximum(&Index::ZERO).minimum(&facts.counter_range(&count).max.into());
            out.push(StmtKind::Let { var, value: Rvalue::Index(digit) });
            if position > 0 {
                rest = out.index(Type::U64, rest.floor_div(&count)).into();
            }
        }
        chunk.into()
    }
}

impl Links<'_> {
    fn update(&self, position: Index, op: Op, value: Value, out: &mut Writer<'_>) -> Value {
        update(Access { array: self.words, index: vec![&self.first + position] }, op, value, out)
    }

    /// Publishes a chunk's `own` totals, and gives those of all the chunks of its point.
    pub fn exchange(
        &self,
        point: &Index,
        chunk: &Index,
        own: &State<Value>,
        facts: &Facts,
        out: &mut Writer<'_>,
    ) -> Option<State<Value>> {
        let first = point * &self.slots;
        self.publish(&(&first + chunk), own, Value::TRUE, out);
        self.add_up(&first, self.chunks.clone(), facts, out)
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
        let (totals, _) = self.part.accumulators(out);
        let gather = out.nested(|out| {
            out.repeat("chunk", count, Mapping::Folding, |out, number| {
                let next = self.wait_for(&(first + number), out);
                self.part.append(&totals, &next, out);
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
        map(&self.part.types(out.program), |&ty| {
            let words: Vec<_> =
                cells.by_ref().take(halves(ty)).map(|cell| out.load(cell)).collect();
            decode(&words, ty, out)
        })
    }
}
