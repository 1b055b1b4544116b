//! The loop over the depth on Hopper. One warp keeps the copy engine filling the stages, the others
//! multiply, and each stage has two signals by which they hand it to and fro. A block stays for
//! many tiles, so the next one's copies overlap this one's epilogue.

use nestrel_dsl::ir::*;

use super::kernel::{Corner, Kernel, tile_op};
use crate::edit::Writer;
use crate::plan::product::factor::{DEPTH, tensor_map};
use crate::raise::contraction::piece::divide;

/// The two signals of a stage.
const FULL: i128 = 0;
const EMPTY: i128 = 1;
/// The registers of a thread that holds 128 sums.
const SUMMING: i128 = 232;

/// A warp's way round the stages. It counts over two rounds, which gives the signals' parity.
struct Cursor {
    signals: ArrayId,
    stages: i128,
    count: Access,
}

impl Cursor {
    fn signal(&self, stage: &Index, which: i128) -> Access {
        Access { array: self.signals, index: vec![stage * 2 + which] }
    }

    /// The round and the stage of the step so many back.
    fn position(&self, back: i128, out: &mut Writer<'_>) -> [Index; 2] {
        let count =
            Index::from(out.load(self.count.clone())).minimum(&(2 * self.stages - 1).into());
        divide(count + back * (self.stages - 1), self.stages.into(), Type::U32, out)
    }

    fn advance(&self, out: &mut Writer<'_>) {
        let [count, one, end] = [out.load(self.count.clone()), word(1), word(2 * self.stages)];
        let next = out.op(Type::U32, Op::Add, &[count, one]);
        let wraps = out.op(Type::Bool, Op::Eq, &[next, end]);
        let next = out.op(Type::U32, Op::Select, &[wraps, word(0), next]);
        out.store(self.count.clone(), next);
    }

    /// Waits until the present stage is full or empty, and gives it.
    fn wait(&self, which: i128, out: &mut Writer<'_>) -> Index {
        let [round, stage] = self.position(0, out);
        let parity = out.index(Type::U32, if which == FULL { round } else { -round + 1 });
        let (values, reads) = (vec![parity], vec![self.signal(&stage, which)]);
        out.push(StmtKind::Tile(
            TileStmt { values, reads, ..TileStmt::new(TileOp::AwaitSignal) }.into(),
        ));
        stage
    }

    fn touch(&self, op: TileOp, stage: &Index, which: i128, out: &mut Writer<'_>) {
        out.push(StmtKind::Tile(
            TileStmt { writes: vec![self.signal(stage, which)], ..TileStmt::new(op) }.into(),
        ));
    }

    /// Hands back the stage of the step before, if `speaks`.
    fn release(&self, speaks: Value, out: &mut Writer<'_>) {
        let [_, stage] = self.position(1, out);
        let arrive = out.nested(|out| self.touch(TileOp::Arrive { bytes: 0 }, &stage, EMPTY, out));
        out.guard(speaks, arrive);
    }
}

fn word(value: i128) -> Value {
    Scalar::int(Type::U32, value).into()
}

impl Kernel<'_> {
    pub fn bulk(
        &self,
        signals: ArrayId,
        block: &Index,
        blocks: &Index,
        out: &mut Writer<'_>,
    ) -> Vec<TensorMap> {
        let (stages, consumers) = (self.plan.stages, self.plan.warps[0]);
        let cursor =
            Cursor { signals, stages, count: out.scalar("step", Type::U32, Space::Private) };
        out.store(cursor.count.clone(), word(0));
        let [is_first, leads] = [&self.thread, &self.lane].map(|id| out.non_negative(-id));
        let set_up = out.nested(|out| {
            for (stage, (which, arrivals)) in (0..stages)
                .flat_map(|stage| [(FULL, 1), (EMPTY, consumers as u32)].map(|kind| (stage, kind)))
            {
                cursor.touch(TileOp::InitSignal { arrivals }, &stage.into(), which, out);
            }
            tile_op(TileOp::Publish, out);
        });
        out.guard(is_first, set_up);
        out.push(StmtKind::Barrier);

        let maps = [0, 1].map(|side| {
            let Some((map, batch)) = tensor_map(self.product, side, out.program, self.facts) else {
                unreachable!("the plan is offered only for factors that the copy engine can fetch")
            };
            let lines = if self.buffers[side].along == DEPTH { self.plan.tile[side] } else { LINE };
            (TensorMap { lines: lines as u32, ..map }, batch)
        });
        let for_each_tile = |out: &mut Writer<'_>, work: &dyn Fn(&Corner, &mut Writer<'_>)| {
            out.nested(|out| {
                out.repeat(
                    "turn",
                    (self.tiles() - block).ceil_div(blocks),
                    Mapping::Serial,
                    |out, turn| {
                        let number = (turn * blocks + block).minimum(&self.tiles());
                        work(&self.corner(number, out), out)
                    },
                )
            })
        };
        let then = for_each_tile(out, &|corner, out| {
            out.repeat("step", self.steps(), Mapping::Serial, |out, step| {
                let stage = cursor.wait(EMPTY, out);
                let fetch =
                    out.nested(|out| self.fetch(&maps, &cursor, corner, &stage, &step, out));
                out.guard(leads, fetch);
                cursor.advance(out);
            })
        });
        let mut otherwise = for_each_tile(out, &|corner, out| {
            let sums = self.zero_sums(out);
            out.repeat("step", self.steps(), Mapping::Serial, |out, step| {
                let stage = cursor.wait(FULL, out);
                self.multiply(&sums, &stage, &|_| {}, out);
                tile_op(TileOp::AwaitMultiplies { pending: 1 }, out);
                let is_later = out.non_negative(step - 1);
                cursor.release(out.and(leads, is_later), out);
                cursor.advance(out);
            });
            let sums = self.finished(&sums, out);
            cursor.release(leads, out);
            self.epilogue(sums, corner, out);
        });
        let is_producer = out.non_negative(-&self.warp + consumers);
        let mut then = out.nested(|out| out.guard(is_producer, then));
        if self.plan.moves_registers() {
            // A multiprocessor has 512 registers for each thread of one group.
            let spare =
                512 / self.plan.resident / (consumers / 4 + 1) / 8 * 8 * (consumers / 4 + 1)
                    - SUMMING * consumers / 4;
            for (branch, count, more) in
                [(&mut then, spare, false), (&mut otherwise, SUMMING, true)]
            {
                branch.splice(
                    0..0,
                    out.nested(|out| {
                        tile_op(TileOp::SetRegisters { count: count as u32, more }, out)
                    }),
                );
            }
        }
        let condition = out.non_negative(&self.warp - consumers);
        out.push(StmtKind::If { condition, then, otherwise });
        maps.into_iter().map(|(map, _)| map).collect()
    }

    fn fetch(
        &self,
        maps: &[(TensorMap, Vec<Var>); 2],
        cursor: &Cursor,
        corner: &Corner,
        stage: &Index,
        step: &Index,
        out: &mut Writer<'_>,
    ) {
        let bytes = self.buffers.iter().map(|buffer| 2 * buffer.stage_length as u32).sum();
        cursor.touch(TileOp::Arrive { bytes }, stage, FULL, out);
        for (side, ((map, batch), buffer)) in maps.iter().zip(&self.buffers).enumerate() {
            for outer in (0..self.plan.tile[side]).step_by(map.lines as usize) {
                let mut position =
                    vec![&corner.start[side] + outer, &corner.start[2] + step * self.plan.tile[2]];
                position.rotate_left(buffer.along);
                position.extend(
                    corner
                        .batch
                        .iter()
                        .filter(|(var, _)| batch.contains(var))
                        .map(|(_, at)| at.clone()),
                );
                let whole = Access {
                    array: map.array,
                    index: vec![Index::ZERO; out.program[map.array].rank()],
                };
                let copy = TileStmt {
                    values: position.into_iter().map(|at| out.index(Type::U32, at)).collect(),
                    reads: vec![whole],
                    writes: vec![
                        buffer.corner(stage, &outer.into(), 0),
                        cursor.signal(stage, FULL),
                    ],
                    ..TileStmt::new(TileOp::CopyBox { map: side as u32 })
                };
                out.push(StmtKind::Tile(copy.into()));
            }
        }
    }
}
