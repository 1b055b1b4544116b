//! Stages that a producer and its consumers hand to and fro, by two mbarriers each.

use nestrel_dsl::ir::*;

use super::tile_op;
use crate::edit::Writer;
use crate::raise::contraction::piece::divide;

/// The two signals of a stage.
pub const FULL: i128 = 0;
pub const EMPTY: i128 = 1;

/// A warp's way round the stages. It counts over two rounds, which gives the signals' parity.
pub struct Cursor {
    pub signals: ArrayId,
    stages: i128,
    count: Access,
}

impl Cursor {
    /// Makes the signals of so many `stages`, which one warp fills and so many `consumers` empty. The
    /// block has to wait at a barrier before it uses them.
    pub fn new(stages: i128, consumers: i128, is_first: Value, out: &mut Writer<'_>) -> Self {
        let signals =
            Array::temporary("signals", Type::U64, vec![(2 * stages).into()], Space::Shared);
        let (signals, count) =
            (out.program.new_array(signals), out.scalar("step", Type::U32, Space::Private));
        let cursor = Self { signals, stages, count };
        out.store(cursor.count.clone(), word(0));
        let set_up = out.nested(|out| {
            for stage in 0..stages {
                for (which, arrivals) in [(FULL, 1), (EMPTY, consumers as u32)] {
                    cursor.touch(TileOp::InitSignal { arrivals }, &stage.into(), which, out);
                }
            }
            tile_op(TileOp::Publish, out);
        });
        out.guard(is_first, set_up);
        cursor
    }

    pub fn signal(&self, stage: &Index, which: i128) -> Access {
        Access { array: self.signals, index: vec![stage * 2 + which] }
    }

    /// The round and the stage of the step so many back.
    fn position(&self, back: i128, out: &mut Writer<'_>) -> [Index; 2] {
        let count =
            Index::from(out.load(self.count.clone())).minimum(&(2 * self.stages - 1).into());
        divide(count + back * (self.stages - 1), self.stages.into(), Type::U32, out)
    }

    pub fn advance(&self, out: &mut Writer<'_>) {
        let [count, one, end] = [out.load(self.count.clone()), word(1), word(2 * self.stages)];
        let next = out.op(Type::U32, Op::Add, &[count, one]);
        let wraps = out.op(Type::Bool, Op::Eq, &[next, end]);
        let next = out.op(Type::U32, Op::Select, &[wraps, word(0), next]);
        out.store(self.count.clone(), next);
    }

    /// Waits until the present stage is full or empty, and gives it.
    pub fn wait(&self, which: i128, out: &mut Writer<'_>) -> Index {
        let [round, stage] = self.position(0, out);
        let parity = out.index(Type::U32, if which == FULL { round } else { -round + 1 });
        let (values, reads) = (vec![parity], vec![self.signal(&stage, which)]);
        out.push(StmtKind::Tile(
            TileStmt { values, reads, ..TileStmt::new(TileOp::AwaitSignal) }.into(),
        ));
        stage
    }

    pub fn touch(&self, op: TileOp, stage: &Index, which: i128, out: &mut Writer<'_>) {
        out.push(StmtKind::Tile(
            TileStmt { writes: vec![self.signal(stage, which)], ..TileStmt::new(op) }.into(),
        ));
    }

    /// Hands back the stage of the step before, if `speaks`.
    pub fn release(&self, speaks: Value, out: &mut Writer<'_>) {
        let [_, stage] = self.position(1, out);
        let arrive = out.nested(|out| self.touch(TileOp::Arrive { bytes: 0 }, &stage, EMPTY, out));
        out.guard(speaks, arrive);
    }
}

fn word(value: i128) -> Value {
    Scalar::int(Type::U32, value).into()
}

/// Runs the `producer` on the warp after so many `consumers`, and their code on those. If they are to
/// have so many `registers` each, the producer's group gives up its own, of which there are `all`.
pub fn specialise(
    warp: &Index,
    consumers: i128,
    [producer, mut otherwise]: [Block; 2],
    registers: Option<[i128; 2]>,
    out: &mut Writer<'_>,
) {
    let is_producer = out.non_negative(-warp + consumers);
    let mut then = out.nested(|out| out.guard(is_producer, producer));
    if let Some([each, all]) = registers {
        let groups = consumers / 4;
        let spare = all / (groups + 1) / 8 * 8 * (groups + 1) - each * groups;
        for (branch, count, more) in [(&mut then, spare, false), (&mut otherwise, each, true)] {
            let change = TileOp::SetRegisters { count: count as u32, more };
            branch.splice(0..0, out.nested(|out| tile_op(change, out)));
        }
    }
    let condition = out.non_negative(warp - consumers);
    out.push(StmtKind::If { condition, then, otherwise });
}
