//! Stages that a producer and its consumers hand to and fro, by two mbarriers each.

use nestrel_dsl::ir::*;

use super::tile_op;
use crate::edit::Writer;
use crate::raise::contraction::piece::divide;

/// The two signals of a stage.
pub const FULL: i128 = 0;
pub const EMPTY: i128 = 1;

/// A warp's way round the stages.
pub struct Cursor {
    pub signals: ArrayId,
    stages: i128,
    /// The present stage, and the parity of the round.
    place: [Access; 2],
    /// Whether a stage is empty only once it is so in both blocks of a pair.
    in_pair: bool,
}

impl Cursor {
    /// Makes the signals of so many `stages`, which so many arrivals fill and so many warps of a block
    /// empty. The block has to wait at a barrier before it uses them.
    pub fn new(
        stages: i128,
        [fillers, consumers]: [i128; 2],
        in_pair: bool,
        is_first: Value,
        out: &mut Writer<'_>,
    ) -> Self {
        let arrivals =
            [fillers, if in_pair { 2 * consumers } else { consumers }].repeat(stages as usize);
        Self {
            signals: signals(&arrivals, is_first, out),
            stages,
            place: ["stage", "round"].map(|name| counter(name, out)),
            in_pair,
        }
    }

    pub fn signal(&self, stage: &Index, which: i128) -> Access {
        Access { array: self.signals, index: vec![stage * 2 + which] }
    }

    /// The mask changes no value, but tells the emitter how wide it is.
    fn stage(&self, out: &mut Writer<'_>) -> Value {
        let stage = out.load(self.place[0].clone());
        out.op(
            Type::U32,
            Op::And,
            &[stage, word((self.stages as u32).next_power_of_two() as i128 - 1)],
        )
    }

    pub fn advance(&self, out: &mut Writer<'_>) {
        let [stage, round] = self.place.clone().map(|it| out.load(it));
        let [next, other] = [(Op::Add, stage), (Op::Xor, round)]
            .map(|(op, it)| out.op(Type::U32, op, &[it, word(1)]));
        let wraps = out.op(Type::Bool, Op::Eq, &[next, word(self.stages)]);
        for (to, choices) in self.place.iter().zip([[wraps, word(0), next], [wraps, other, round]])
        {
            let value = out.op(Type::U32, Op::Select, &choices);
            out.store(to.clone(), value);
        }
    }

    /// Passes over steps that other warps take.
    pub fn skip(&self, steps: Index, out: &mut Writer<'_>) {
        let [stage, round] = self.place.clone().map(|it| Index::from(out.load(it)));
        let count = (stage + steps.floor_mod(&(2 * self.stages).into())).maximum(&Index::ZERO);
        let [rounds, stage] = divide(count, self.stages.into(), Type::U32, out);
        for (to, value) in self.place.iter().zip([stage, (round + rounds).floor_mod(&2.into())]) {
            let value = out.index(Type::U32, value);
            out.store(to.clone(), value);
        }
    }

    /// Waits until the present stage is full or empty, and gives it.
    pub fn wait(&self, which: i128, out: &mut Writer<'_>) -> Index {
        let (stage, round) = (Index::from(self.stage(out)), out.load(self.place[1].clone()));
        let parity = out.op(Type::U32, Op::Xor, &[round, word((which == EMPTY).into())]);
        wait(self.signal(&stage, which), parity.into(), out);
        stage
    }

    pub fn touch(&self, op: TileOp, stage: &Index, which: i128, out: &mut Writer<'_>) {
        touch(op, self.signal(stage, which), out)
    }

    /// Arrives at a stage's first signal, and says how many bytes will fill it.
    pub fn announce(&self, bytes: Index, stage: &Index, out: &mut Writer<'_>) {
        let (values, writes) = (vec![out.index(Type::U32, bytes)], vec![self.signal(stage, FULL)]);
        out.push(StmtKind::Tile(
            TileStmt { values, writes, ..TileStmt::new(TileOp::Arrive { bytes: 0 }) }.into(),
        ));
    }

    /// Hands back the stage of the step before, if `speaks`.
    pub fn release(&self, speaks: Value, out: &mut Writer<'_>) {
        let present = Index::from(self.stage(out));
        let is_first = out.non_negative(-&present);
        let choices = [is_first, word(self.stages - 1), out.index(Type::U32, present - 1)];
        let stage = Index::from(out.op(Type::U32, Op::Select, &choices));
        let op = if self.in_pair { TileOp::ArriveInPair } else { TileOp::Arrive { bytes: 0 } };
        let arrive = out.nested(|out| self.touch(op, &stage, EMPTY, out));
        out.guard(speaks, arrive);
    }
}

/// Two groups that take every other tile, and of which only one multiplies at a time (ping-pong).
pub struct Turns {
    pub signals: ArrayId,
    group: Index,
    tiles: Access,
}

impl Turns {
    pub fn new(group: Index, is_first: Value, out: &mut Writer<'_>) -> Self {
        Self { signals: signals(&[4, 4], is_first, out), group, tiles: counter("tiles", out) }
    }

    /// Counts a tile. Gives whether it is this group's, and the parity of that group's round.
    pub fn next(&self, out: &mut Writer<'_>) -> (Value, Index) {
        let count = Index::from(out.load(self.tiles.clone())).minimum(&3.into());
        let next = out.index(Type::U32, (&count + 1).floor_mod(&4.into()));
        out.store(self.tiles.clone(), next);
        let [round, owner] = divide(count, 2.into(), Type::U32, out);
        (out.bind(Type::Bool, Rvalue::IsZero(owner - &self.group)).into(), round)
    }

    /// The first group starts unasked.
    pub fn wait(&self, round: Index, out: &mut Writer<'_>) {
        let own = Access { array: self.signals, index: vec![self.group.clone()] };
        wait(own, (round + 1 + &self.group).floor_mod(&2.into()), out);
    }

    pub fn pass(&self, speaks: Value, out: &mut Writer<'_>) {
        let other = Access { array: self.signals, index: vec![-&self.group + 1] };
        let arrive = out.nested(|out| touch(TileOp::Arrive { bytes: 0 }, other, out));
        out.guard(speaks, arrive);
    }
}

fn word(value: i128) -> Value {
    Scalar::int(Type::U32, value).into()
}

fn counter(name: &str, out: &mut Writer<'_>) -> Access {
    let count = out.scalar(name, Type::U32, Space::Private);
    out.store(count.clone(), word(0));
    count
}

/// Makes a signal for each of these numbers of arrivals.
fn signals(arrivals: &[i128], is_first: Value, out: &mut Writer<'_>) -> ArrayId {
    let shape = vec![(arrivals.len() as i128).into()];
    let array = out.program.new_array(Array::temporary("signals", Type::U64, shape, Space::Shared));
    let set_up = out.nested(|out| {
        for (at, &arrivals) in (0..).zip(arrivals) {
            touch(
                TileOp::InitSignal { arrivals: arrivals as u32 },
                Access { array, index: vec![Index::from(at)] },
                out,
            );
        }
        tile_op(TileOp::Publish, out);
    });
    out.guard(is_first, set_up);
    array
}

fn touch(op: TileOp, signal: Access, out: &mut Writer<'_>) {
    out.push(StmtKind::Tile(TileStmt { writes: vec![signal], ..TileStmt::new(op) }.into()));
}

fn wait(signal: Access, parity: Index, out: &mut Writer<'_>) {
    let (values, reads) = (vec![out.index(Type::U32, parity)], vec![signal]);
    out.push(StmtKind::Tile(
        TileStmt { values, reads, ..TileStmt::new(TileOp::AwaitSignal) }.into(),
    ));
}

/// Runs the `producer` on so many warps after the consumers, and their code on those. With `registers`,
/// each kind first changes to its own number.
pub fn specialise(
    warp: &Index,
    [producers, consumers]: [i128; 2],
    [producer, mut otherwise]: [Block; 2],
    registers: Option<[i128; 2]>,
    out: &mut Writer<'_>,
) {
    let is_producer = out.non_negative(-warp + consumers + producers - 1);
    let mut then = out.nested(|out| out.guard(is_producer, producer));
    for ((branch, more), count) in [(&mut then, false), (&mut otherwise, true)]
        .into_iter()
        .zip(registers.into_iter().flatten())
    {
        branch.splice(
            0..0,
            out.nested(|out| tile_op(TileOp::SetRegisters { count: count as u32, more }, out)),
        );
    }
    let condition = out.non_negative(warp - consumers);
    out.push(StmtKind::If { condition, then, otherwise });
}
