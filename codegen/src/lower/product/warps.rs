//! One slice of the depth on the tensor cores by a warp (`mma.sync`), from fragments in its registers.

use nestrel_dsl::ir::*;

use super::kernel::Kernel;
use crate::edit::Writer;
use crate::lower::tiles::load_matrices;
use crate::lower::tiles::sums::{Sums, quads, update};
use crate::plan::product::factor::DEPTH;

impl Kernel<'_> {
    /// A lane's parts of the left factor from the depth `k` on, and then those of the right one.
    pub fn fragments(&self, stage: &Index, k: i128, out: &mut Writer<'_>) -> Vec<Value> {
        let start = self.warp_start(out);
        let offsets = |side: usize| {
            (0..self.plan.tile[side] / self.plan.warps[side]).step_by(16).map(move |it| (side, it))
        };
        (0..2)
            .flat_map(offsets)
            .flat_map(|(side, offset)| self.fragment(side, stage, &start[side] + offset, k, out))
            .collect()
    }

    /// Four parts of 16 rows or columns, in the order in which a multiply needs them in its registers.
    fn fragment(
        &self,
        side: usize,
        stage: &Index,
        outer: Index,
        k: i128,
        out: &mut Writer<'_>,
    ) -> Vec<Value> {
        if !self.plan.is_swizzled() {
            let [line, part] = self.digits(&self.lane, 4, out);
            let position = |at: i128| {
                [&outer + &line + (at >> side) % 2 * 8, &part + k + (at >> (1 - side)) % 2 * 4]
            };
            return (0..4).map(|at| self.read(side, stage, position(at).each_ref(), out)).collect();
        }
        let (buffer, [matrix, line]) = (&self.buffers[side], self.digits(&self.lane, 8, out));
        let bits = self.digits(&matrix, 2, out);
        let mut position = [outer + &bits[1 - side] * 8, &bits[side] * self.vector() + k];
        position[1 - buffer.along] = &position[1 - buffer.along] + line;
        load_matrices(buffer.at(stage, position.each_ref(), out), buffer.along != DEPTH, out)
    }

    pub fn by_warps(&self, sums: &mut Sums<Value>, fragments: &[Value], out: &mut Writer<'_>) {
        let (left, right) = fragments.split_at(2 * sums.cells.len());
        for (rows, a) in sums.cells.chunks_mut(2).zip(left.chunks(4)) {
            for (quad, b) in quads(rows).zip(right.chunks(2)) {
                let multiply = TileStmt::new(TileOp::WarpMultiply { factors: self.plan.ty });
                update(TileStmt { values: [a, b].concat(), ..multiply }, quad, out);
            }
        }
    }
}
