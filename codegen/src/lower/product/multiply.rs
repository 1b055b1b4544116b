//! Which sums each thread holds, and adding one stage's product to them.

use nestrel_dsl::ir::*;

use super::kernel::Kernel;
use crate::edit::{Renaming, Writer};
use crate::lower::tiles::sums::{Pattern, Sums, quads, update};
use crate::lower::tiles::tile_op;
use crate::machine::VECTOR_BYTES;
use crate::plan::product::factor::{DEPTH, OUTER};
use crate::plan::product::tiling::{SLAB, Unit};
use crate::raise::contraction::piece::divide;

impl Kernel<'_> {
    /// The first row and column of the warp, or of its group.
    pub fn warp_start(&self, out: &mut Writer<'_>) -> [Index; 2] {
        let [down, across] = [0, 1].map(|side| self.plan.tile[side] / self.plan.warps[side]);
        if self.plan.unit == Unit::Group {
            let group =
                if self.plan.teams > 1 { Index::ZERO } else { self.warp.floor_div(&4.into()) };
            return [group * 4 * down, Index::ZERO];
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
                    gcd(self.vector(), share[side] / lanes)
                } else {
                    1
                };
                Pattern {
                    start: &start[side] + lane * run,
                    digits: [(share[side] / lanes / run, lanes * run), (run, 1)],
                }
            });
        }
        let [row, column] = self.place_in_sums(out);
        let (own, slabs) = match self.plan.unit {
            Unit::Group => (&self.digits(&self.warp, 4, out)[1] * 16, SLAB),
            _ => (Index::ZERO, 16),
        };
        [
            Pattern { start: &start[0] + own + row, digits: [(share[0] / 16, slabs), (2, 8)] },
            Pattern {
                start: &start[1] + column,
                digits: [(share[1] * self.plan.rights / 8, 8), (2, 1)],
            },
        ]
    }

    /// The row and the column of a lane's first sum among those of its warp, on the tensor cores.
    pub fn place_in_sums(&self, out: &mut Writer<'_>) -> [Index; 2] {
        let [row, _] = self.digits(&self.lane, 4, out);
        [row, &self.lane_bits[1] * 4 + &self.lane_bits[0] * 2]
    }

    pub fn vector(&self) -> i128 {
        (VECTOR_BYTES / self.plan.ty.bytes()) as i128
    }

    pub fn zero_sums(&self, out: &mut Writer<'_>) -> Sums<Access> {
        let (patterns, ty) = (self.patterns(out), self.product.sum_type());
        let start = if self.product.fold() == Op::Add {
            Scalar::zero(ty)
        } else {
            Monoid::neutral(self.product.fold(), ty)
        };
        let cells = vec![vec![(); patterns[1].len() as usize]; patterns[0].len() as usize];
        Sums { patterns, cells }.map(|()| {
            let cell = out.scalar("sum", ty, Space::Private);
            out.store(cell.clone(), start.into());
            cell
        })
    }

    /// Adds the terms of a stage by threads. So much `room` is left of the depth from its start.
    pub fn by_threads(
        &self,
        sums: &Sums<Access>,
        stage: &Index,
        room: &Index,
        out: &mut Writer<'_>,
    ) {
        let depth = self.plan.tile[2];
        let then = out.nested(|out| {
            sums.change(out, |sums, out| {
                (0..depth).for_each(|k| self.one_depth(sums, stage, &k.into(), out))
            })
        });
        if self.product.pairing.is_none() {
            return out.block.extend(then);
        }
        // The zeros beyond the depth leave only a sum of products as it is.
        let otherwise = out.nested(|out| {
            out.repeat("k", room.minimum(&depth.into()), Mapping::Serial, |out, k| {
                sums.change(out, |sums, out| self.one_depth(sums, stage, &k, out))
            })
        });
        let condition = out.non_negative(room - depth);
        out.push(StmtKind::If { condition, then, otherwise });
    }

    pub fn read(
        &self,
        side: usize,
        stage: &Index,
        position: [&Index; 2],
        out: &mut Writer<'_>,
    ) -> Value {
        let element = self.buffers[side].at(stage, position, out);
        out.load(element)
    }

    fn one_depth(&self, sums: &mut Sums<Value>, stage: &Index, k: &Index, out: &mut Writer<'_>) {
        let [left, right] = [0, 1].map(|side| -> Vec<_> {
            sums.patterns[side]
                .all()
                .iter()
                .map(|at| self.read(side, stage, [at, k], out))
                .collect()
        });
        for (number, (row, &a)) in sums.cells.iter_mut().zip(&left).enumerate() {
            // To and fro, so that each operation has an operand in common with the last.
            let mut columns: Vec<_> = row.iter_mut().zip(&right).collect();
            if number % 2 == 1 {
                columns.reverse();
            }
            columns.into_iter().for_each(|(sum, &b)| *sum = self.fold(*sum, [a, b], out));
        }
    }

    fn fold(&self, sum: Value, factors: [Value; 2], out: &mut Writer<'_>) -> Value {
        let term = match &self.product.pairing {
            None if sum.ty().is_float() => {
                return out.op(sum.ty(), Op::Fma, &[factors[0], factors[1], sum]);
            }
            None => out.op(sum.ty(), Op::Mul, &factors),
            Some(pairing) => {
                let mut renaming = Renaming::default();
                for (var, factor) in pairing.values.iter().zip(factors) {
                    factor
                        .as_var()
                        .into_iter()
                        .for_each(|factor| renaming.set(*var, factor.into()));
                }
                renaming.copy(&pairing.code, out.program, out.block);
                renaming.value(pairing.term, out)
            }
        };
        out.op(sum.ty(), self.product.fold(), &[sum, term])
    }

    pub fn by_groups(&self, sums: &mut Sums<Value>, stage: &Index, out: &mut Writer<'_>) {
        let ([first, _], [left, right]) = (self.warp_start(out), &self.buffers);
        let op =
            TileOp::GroupMultiply { transposed: [left, right].map(|buffer| buffer.along != DEPTH) };
        let multiply = |slab: i128, k: i128| {
            let reads = vec![
                left.corner(stage, &(&first + slab * SLAB), k),
                right.corner(stage, &Index::ZERO, k),
            ];
            TileStmt { reads, ..TileStmt::new(op) }
        };
        let (line, slice) = (line(self.plan.ty), 2 * self.vector() as usize);
        if !self.plan.ty.is_eighth() {
            tile_op(TileOp::BeginMultiplies, out);
            for k in (0..self.plan.tile[2]).step_by(slice) {
                for (slab, rows) in (0..).zip(sums.cells.chunks_mut(2)) {
                    update(multiply(slab, k), quads(rows).flatten().collect(), out);
                }
            }
            return tile_op(TileOp::CommitMultiplies, out);
        }
        // The tensor cores keep few bits of such sums, so each line's are added up in `f32`.
        for start in (0..self.plan.tile[2]).step_by(line as usize) {
            for (slab, rows) in (0..).zip(sums.cells.chunks_mut(2)) {
                let results: Vec<_> =
                    quads(rows).flatten().map(|sum| out.program.new_var(sum.ty())).collect();
                let mut parts: Vec<_> = results.iter().map(|&var| Value::from(var)).collect();
                tile_op(TileOp::BeginMultiplies, out);
                out.push(StmtKind::Tile(TileStmt { results, ..multiply(slab, start) }.into()));
                for k in (start..start + line).step_by(slice).skip(1) {
                    update(multiply(slab, k), parts.iter_mut().collect(), out);
                }
                tile_op(TileOp::CommitMultiplies, out);
                update(
                    TileStmt::new(TileOp::AwaitMultiplies { pending: 0 }),
                    parts.iter_mut().collect(),
                    out,
                );
                for (sum, part) in quads(rows).flatten().zip(parts) {
                    *sum = out.op(part.ty(), Op::Add, &[*sum, part]);
                }
                // This keeps the additions ahead of the next multiplies, which need the parts' registers.
                update(
                    TileStmt::new(TileOp::AwaitMultiplies { pending: 0 }),
                    quads(rows).flatten().collect(),
                    out,
                );
            }
        }
    }
}
