//! The loop over the depth in which every thread both copies and multiplies. The stages form a
//! ring: while one is multiplied, copies into the next ones are under way.

use nestrel_dsl::ir::*;

use super::kernel::{Corner, Kernel};
use crate::edit::Writer;
use crate::lower::tiles::tile_op;
use crate::plan::product::tiling::Unit;
use crate::raise::contraction::piece::{counter_type, divide};

impl Kernel<'_> {
    pub fn ring(&self, corner: &Corner, out: &mut Writer<'_>) {
        let copiers = [0, 1].map(|side| self.copier(side, &self.thread, corner, out));
        let stage_of = |step: &Index, out: &mut Writer<'_>| {
            let ty = counter_type(&self.steps(), self.facts);
            divide(step.clone(), self.plan.stages.into(), ty, out)[1].clone()
        };
        let fetch = |step: Index, out: &mut Writer<'_>| {
            let stage = stage_of(&step, out);
            for copier in &copiers {
                let elements = self.take(copier, corner, &step, out);
                self.put(copier, elements, &stage, out);
            }
            tile_op(TileOp::CommitCopies, out);
        };
        let ahead = self.plan.stages - 1;
        out.repeat("stage", ahead.into(), Mapping::Serial, |out, step| fetch(step, out));
        let sums = self.zero_sums(out);
        let meet = |out: &mut Writer<'_>| {
            tile_op(TileOp::AwaitCopies { pending: ahead as u32 - 1 }, out);
            out.push(StmtKind::Barrier);
        };
        if self.plan.unit == Unit::Thread {
            out.repeat("step", self.steps(), Mapping::Serial, |out, step| {
                meet(out);
                let (stage, room) =
                    (stage_of(&step, out), &self.product.extents()[2] - self.depth(corner, &step));
                fetch(&step + ahead, out);
                self.by_threads(&sums, &stage, &room, out);
            });
        } else {
            // A warp reads each slice's fragments while it multiplies the last one's, across steps too.
            meet(out);
            let first = self.fragments(&Index::ZERO, 0, out);
            let cells: Vec<_> =
                first.iter().map(|it| out.scalar("fragment", it.ty(), Space::Private)).collect();
            let keep = |values: Vec<Value>, out: &mut Writer<'_>| {
                cells.iter().zip(values).for_each(|(to, it)| out.store(to.clone(), it))
            };
            keep(first, out);
            out.repeat("step", self.steps(), Mapping::Serial, |out, step| {
                let (stage, slice) =
                    (stage_of(&step, out), 8 * (4 / self.plan.ty.bytes()).max(1) as i128);
                let mut next: Vec<_> = cells.iter().map(|cell| out.load(cell.clone())).collect();
                sums.change(out, |sums, out| {
                    for k in (slice..=self.plan.tile[2]).step_by(slice as usize) {
                        let later = if k < self.plan.tile[2] {
                            self.fragments(&stage, k, out)
                        } else {
                            meet(out);
                            self.fragments(&stage_of(&(&step + 1), out), 0, out)
                        };
                        self.by_warps(sums, &std::mem::replace(&mut next, later), out);
                        if k == slice {
                            fetch(&step + ahead, out);
                        }
                    }
                });
                keep(next, out);
            });
        }
        tile_op(TileOp::AwaitCopies { pending: 0 }, out);
        let sums = sums.map(|cell| out.load(cell.clone()));
        self.epilogue(sums, corner, None, out);
    }
}
