//! Which sums each thread holds, and adding one stage's product to them.

use nestrel_dsl::ir::*;

use super::kernel::Kernel;
use crate::edit::Writer;
use crate::lower::tiles::sums::{Pattern, Sums, quads, update};
use crate::lower::tiles::{load_matrices, tile_op};
use crate::machine::VECTOR_BYTES;
use crate::plan::product::factor::{DEPTH, OUTER};
use crate::plan::product::tiling::Unit;
use crate::raise::contraction::piece::divide;

/// Work that is best started once a stage's first multiplies have been.
type Meanwhile<'a> = &'a dyn Fn(&mut Writer<'_>);

impl Kernel<'_> {
    /// The first row and column of the warp, or of its group.
    fn warp_start(&self, out: &mut Writer<'_>) -> [Index; 2] {
        let [down, across] = [0, 1].map(|side| self.plan.tile[side] / self.plan.warps[side]);
        if self.plan.in_groups() {
            return [self.warp.floor_div(&4.into()) * 4 * down, Index::ZERO];
        }
        let [row, column] = self.digits(&self.warp, self.plan.warps[1], out);
        [row * down, column * across]
    }

    pub fn digits(&self, number: &Index, base: i128, out: &mut Writer<'_>) -> [Index; 2] {
        divide(number.clone(), base.into(), Type::U32, out)
    }

    fn patterns(&self, out: &mut Writer<'_>) -> [Pattern; 2] {
        let (start, share) =
            (self.warp_start(out), [0, 1].map(|side| self.plan.tile[side] / self.plan.warps[side]));
        if self.plan.unit == Unit::Thread {
            // Neighbouring lanes share a row or a column, so that their reads merge.
            let [rest, low] = self.digits(&self.lane, 2, out);
            let [high, column] = self.digits(&rest, 8, out);
            let lanes = [(high * 2 + low, 4), (column, 8)];
            return [0, 1].map(|side| {
                let (lane, lanes) = &lanes[side];
                let run = if self.buffers[side].along == OUTER {
                    self.vector().min(share[side] / lanes)
                } else {
                    1
                };
                Pattern {
                    start: &start[side] + lane * run,
                    digits: [(share[side] / lanes / run, lanes * run), (run, 1)],
                }
            });
        }
        let ([row, _], pair) =
            (self.digits(&self.lane, 4, out), &self.lane_bits[1] * 2 + &self.lane_bits[0]);
        let (own, slabs) = match self.plan.in_groups() {
            true => (&self.digits(&self.warp, 4, out)[1] * 16, 64),
            false => (Index::ZERO, 16),
        };
        [
            Pattern { start: &start[0] + own + row, digits: [(share[0] / 16, slabs), (2, 8)] },
            Pattern { start: &start[1] + pair * 2, digits: [(share[1] / 8, 8), (2, 1)] },
        ]
    }

    fn vector(&self) -> i128 {
        (VECTOR_BYTES / self.product.ty.bytes()) as i128
    }

    pub fn zero_sums(&self, out: &mut Writer<'_>) -> Sums<Access> {
        let (patterns, ty) = (self.patterns(out), self.product.sum.ty);
        let cells = vec![vec![(); patterns[1].len() as usize]; patterns[0].len() as usize];
        Sums { patterns, cells }.map(|()| {
            let cell = out.scalar("sum", ty, Space::Private);
            out.store(cell.clone(), Scalar::zero(ty).into());
            cell
        })
    }

    /// The sums, once every multiply has ended.
    pub fn finished(&self, sums: &Sums<Access>, out: &mut Writer<'_>) -> Sums<Value> {
        let mut values = sums.map(|cell| out.load(cell.clone()));
        if self.plan.in_groups() {
            let all = values.cells.iter_mut().flatten().collect();
            update(TileStmt::new(TileOp::AwaitMultiplies { pending: 0 }), all, out);
        }
        values
    }

    pub fn multiply(
        &self,
        sums: &Sums<Access>,
        stage: &Index,
        meanwhile: Meanwhile<'_>,
        out: &mut Writer<'_>,
    ) {
        let mut values = sums.map(|cell| out.load(cell.clone()));
        match self.plan.unit {
            Unit::Thread => self.by_threads(&mut values, stage, meanwhile, out),
            Unit::Warp => self.by_warps(&mut values, stage, meanwhile, out),
            Unit::Group | Unit::Bulk => {
                self.by_groups(&mut values, stage, out);
                meanwhile(out);
            }
        }
        for (cell, &value) in sums.cells.iter().flatten().zip(values.cells.iter().flatten()) {
            out.store(cell.clone(), value);
        }
    }

    fn read(
        &self,
        side: usize,
        stage: &Index,
        position: [&Index; 2],
        out: &mut Writer<'_>,
    ) -> Value {
        let element = self.buffers[side].at(stage, position, out);
        out.load(element)
    }

    fn by_threads(
        &self,
        sums: &mut Sums<Value>,
        stage: &Index,
        meanwhile: Meanwhile<'_>,
        out: &mut Writer<'_>,
    ) {
        let ty = self.product.ty;
        meanwhile(out);
        for k in (0..self.plan.tile[2]).map(Index::from) {
            let [left, right] = [0, 1].map(|side| -> Vec<_> {
                sums.patterns[side]
                    .all()
                    .iter()
                    .map(|at| self.read(side, stage, [at, &k], out))
                    .collect()
            });
            for (row, &a) in sums.cells.iter_mut().zip(&left) {
                for (sum, &b) in row.iter_mut().zip(&right) {
                    *sum = if ty.is_float() {
                        out.op(ty, Op::Fma, &[a, b, *sum])
                    } else {
                        let term = out.op(ty, Op::Mul, &[a, b]);
                        out.op(ty, Op::Add, &[*sum, term])
                    };
                }
            }
        }
    }

    fn by_warps(
        &self,
        sums: &mut Sums<Value>,
        stage: &Index,
        meanwhile: Meanwhile<'_>,
        out: &mut Writer<'_>,
    ) {
        let (factors, start) = (self.product.ty, self.warp_start(out));
        let fragments = |k: i128, out: &mut Writer<'_>| {
            [0, 1].map(|side| -> Vec<_> {
                let offsets = (0..self.plan.tile[side] / self.plan.warps[side]).step_by(16);
                offsets
                    .map(|offset| self.fragment(side, stage, &start[side] + offset, k, out))
                    .collect()
            })
        };
        let slice = if factors.is_half() { 16 } else { 8 };
        let mut next = fragments(0, out);
        meanwhile(out);
        for k in (slice..=self.plan.tile[2]).step_by(slice as usize) {
            let later = if k < self.plan.tile[2] { fragments(k, out) } else { Default::default() };
            let [left, right] = std::mem::replace(&mut next, later);
            for (rows, a) in sums.cells.chunks_mut(2).zip(left) {
                for (column, quad) in quads(rows).enumerate() {
                    let b = [0, 2].map(|part| right[column / 2][column % 2 + part]);
                    let values = [&a[..], &b].concat();
                    update(
                        TileStmt { values, ..TileStmt::new(TileOp::WarpMultiply { factors }) },
                        quad,
                        out,
                    );
                }
            }
        }
    }

    /// A lane's four parts of 16 rows or columns of a factor, from the depth `k` on.
    fn fragment(
        &self,
        side: usize,
        stage: &Index,
        outer: Index,
        k: i128,
        out: &mut Writer<'_>,
    ) -> Vec<Value> {
        if !self.product.ty.is_half() {
            let [line, part] = self.digits(&self.lane, 4, out);
            let position = |at: i128| [&outer + &line + at % 2 * 8, &part + k + at / 2 * 4];
            return (0..4).map(|at| self.read(side, stage, position(at).each_ref(), out)).collect();
        }
        let (buffer, [matrix, line]) = (&self.buffers[side], self.digits(&self.lane, 8, out));
        let [far, lower] = self.digits(&matrix, 2, out);
        let mut position = [outer + lower * 8, far * 8 + k];
        position[1 - buffer.along] = &position[1 - buffer.along] + line;
        load_matrices(buffer.at(stage, position.each_ref(), out), buffer.along != DEPTH, out)
    }

    fn by_groups(&self, sums: &mut Sums<Value>, stage: &Index, out: &mut Writer<'_>) {
        let ([first, _], [left, right]) = (self.warp_start(out), &self.buffers);
        let transposed = [left, right].map(|buffer| buffer.along != DEPTH);
        tile_op(TileOp::BeginMultiplies, out);
        for k in (0..self.plan.tile[2]).step_by(16) {
            for (slab, rows) in (0..).zip(sums.cells.chunks_mut(2)) {
                let reads = vec![
                    left.corner(stage, &(&first + slab * LINE), k),
                    right.corner(stage, &Index::ZERO, k),
                ];
                let tile =
                    TileStmt { reads, ..TileStmt::new(TileOp::GroupMultiply { transposed }) };
                update(tile, quads(rows).flatten().collect(), out);
            }
        }
        tile_op(TileOp::CommitMultiplies, out);
    }
}
