//! The loop over the depth on Hopper. One warp keeps the copy engine filling the stages, the others
//! multiply, and each stage has two signals by which they hand it to and fro. A block stays for
//! many tiles, so the next one's copies overlap this one's epilogue.

use nestrel_dsl::ir::*;

use super::kernel::{Corner, Kernel};
use crate::edit::Writer;
use crate::lower::tiles::signals::{Cursor, EMPTY, FULL, specialise};
use crate::lower::tiles::tile_op;
use crate::plan::product::factor::{DEPTH, tensor_map};

/// The registers of a thread that holds 128 sums.
const SUMMING: i128 = 232;

impl Kernel<'_> {
    pub fn bulk(
        &self,
        block: &Index,
        blocks: &Index,
        out: &mut Writer<'_>,
    ) -> (ArrayId, Vec<TensorMap>) {
        let (stages, consumers) = (self.plan.stages, self.plan.warps[0]);
        let [is_first, leads] = [&self.thread, &self.lane].map(|id| out.non_negative(-id));
        let cursor = Cursor::new(stages, consumers, is_first, out);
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
        let otherwise = for_each_tile(out, &|corner, out| {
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
        // A multiprocessor has 512 registers for each thread of one group.
        let registers = self.plan.moves_registers().then_some([SUMMING, 512 / self.plan.resident]);
        specialise(&self.warp, consumers, [then, otherwise], registers, out);
        (cursor.signals, maps.into_iter().map(|(map, _)| map).collect())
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
