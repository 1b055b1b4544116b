//! The loop over the depth in which every thread both copies and multiplies. The stages form a
//! ring: while one is multiplied, copies into the next ones are under way.

use nestrel_dsl::ir::*;

use super::kernel::{Corner, Kernel};
use crate::edit::Writer;
use crate::lower::tiles::tile_op;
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
        out.repeat("step", self.steps(), Mapping::Serial, |out, step| {
            tile_op(TileOp::AwaitCopies { pending: ahead as u32 - 1 }, out);
            out.push(StmtKind::Barrier);
            let (stage, room) =
                (stage_of(&step, out), &self.product.extents()[2] - self.depth(corner, &step));
            self.multiply(&sums, &stage, &room, &|out| fetch(&step + ahead, out), out);
        });
        tile_op(TileOp::AwaitCopies { pending: 0 }, out);
        let sums = sums.map(|cell| out.load(cell.clone()));
        self.epilogue(sums, corner, None, out);
    }
}
