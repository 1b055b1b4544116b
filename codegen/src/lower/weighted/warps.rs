//! The loop over the keys on the tensor cores by `mma.sync`, and what it shares with that by `wgmma`.
//! A warp holds 16 rows in registers. Their dots come out in the layout in which their weights go in.

use nestrel_dsl::ir::*;

use super::rows::{Span, Tile};
use super::weights::{Rows, State, arithmetic, float, shrink};
use super::{Kernel, Seat};
use crate::edit::Writer;
use crate::lower::tiles::sums::{Pattern, Sums, quads, update};
use crate::lower::tiles::{Shape, across, load_matrices, tile_op};
use crate::machine::WARP;
use crate::plan::product::buffer::Buffer;
use crate::plan::weighted::{RUN, lines};
use crate::raise::contraction::piece::divide;

/// A lane's four parts of a left factor, for each 16 of its depth.
pub type Parts = Vec<Vec<Value>>;

impl Seat {
    fn columns(&self, count: i128) -> Pattern {
        Pattern {
            start: &self.lane_bits[1] * 4 + &self.lane_bits[0] * 2,
            digits: [(count / 8, 8), (2, 1)],
        }
    }

    fn rows(&self) -> Pattern {
        Pattern { start: &self.warp * 16 + &self.row, digits: [(1, 16), (2, 8)] }
    }
}

impl<'a> Kernel<'a> {
    /// Rounds the elements of two rows to halves, and packs them.
    fn parts(&self, rows: &[Vec<Value>], out: &mut Writer<'_>) -> Parts {
        let mut part = |row: usize, at: usize| {
            let pair = [at, at + 1].map(|at| out.op(self.plan.ty, Op::Cast, &[rows[row][at]]));
            out.op(Type::U32, Op::Pair, &pair)
        };
        (0..rows[0].len())
            .step_by(4)
            .map(|at| (0..4).map(|it| part(it % 2, at + it / 2 * 2)).collect())
            .collect()
    }

    /// The weights as halves, and then what each rounding has left of them, piece after piece.
    pub fn pieces(&self, mut weights: Vec<Vec<Value>>, out: &mut Writer<'_>) -> Parts {
        let mut all = self.parts(&weights, out);
        for _ in 1..self.plan.pieces {
            for weight in weights.iter_mut().flatten() {
                let half = out.op(self.plan.ty, Op::Cast, &[*weight]);
                let taken = arithmetic(Op::Cast, &[half], out);
                *weight = arithmetic(Op::Sub, &[*weight, taken], out);
            }
            all.append(&mut self.parts(&weights, out));
        }
        all
    }

    /// Starts a lane's two rows, and loads their factor.
    pub fn hold(&self, tile: &Tile, seat: &Seat, out: &mut Writer<'_>) -> (Rows<'a>, Parts) {
        let (mut scope, depth) = (self.form.scope(), (self.form.depth.1 + 15) / 16 * 16);
        let rows: Vec<_> =
            seat.rows().all().into_iter().map(|at| self.row(tile, at, &mut scope, out)).collect();
        let left: Vec<_> = rows
            .iter()
            .map(|row| self.elements(0, &row.at, &seat.columns(depth), depth, &mut scope, out))
            .collect();
        let (span, left) = (self.span(tile, &seat.lane, out), self.parts(&left, out));
        (
            self.start(rows, self.plan.columns / 4, span, seat.columns(self.plan.keys), scope, out),
            left,
        )
    }

    /// Ends a lane's two rows.
    pub fn let_go(&self, tile: &Tile, seat: &Seat, all: &Rows<'_>, out: &mut Writer<'_>) {
        let mut sums = Sums {
            patterns: [seat.rows(), seat.columns(self.plan.columns)],
            cells: all.mixed(out),
        };
        // Four lanes then fill a sector with halves.
        if self.partials.is_none() && self.form.outputs[0].value.ty().is_half() {
            sums.exchange(&seat.lane_bits, out);
        }
        let state = |(state, mixed): (&State<Access>, Vec<Value>)| {
            let totals = state
                .totals
                .iter()
                .map(|it| across(Op::Add, out.load(it.clone()), 0..2, out))
                .collect();
            State { top: out.load(state.top.clone()), totals, mixed }
        };
        let states: Vec<_> = all.states.iter().zip(sums.cells).map(state).collect();
        self.leave(tile, &sums.patterns, &all.rows, &states, out);
    }

    pub fn by_warps(&self, seat: &Seat, out: &mut Writer<'_>) -> Shape {
        let (plan, panels) = (self.plan, self.plan.panels(self.form));
        let buffers = [0, 1].map(|side| {
            Buffer::swizzled(
                ["keys", "values"][side],
                plan.ty,
                [plan.stages * panels[side], plan.keys],
                out.program,
            )
        });
        let tile = self.numbered_tile(seat.block.clone(), out);
        let (all, left) = self.hold(&tile, seat, out);
        let stage_of = |step: &Index, out: &mut Writer<'_>| {
            divide(step.clone(), plan.stages.into(), Type::U32, out)[1].clone()
        };
        let fetch = |step: Index, out: &mut Writer<'_>| {
            let (stage, is_due) =
                (stage_of(&step, out), out.non_negative(&all.span.steps - 1 - &step));
            let copies = out.nested(|out| {
                let first = self.first_key(&all.span, &step, out);
                for side in 0..2 {
                    self.copy(
                        side,
                        (&buffers[side], &stage * panels[side]),
                        &tile,
                        (&all.span, &first),
                        seat,
                        out,
                    );
                }
            });
            out.guard(is_due, copies);
            tile_op(TileOp::CommitCopies, out);
        };
        out.repeat("stage", (plan.stages - 1).into(), Mapping::Serial, |out, step| {
            fetch(step, out)
        });
        let [matrix, line] = divide(seat.lane.clone(), 8.into(), Type::U32, out);
        let [high, low] = divide(matrix, 2.into(), Type::U32, out);
        out.repeat("step", all.span.steps.clone(), Mapping::Serial, |out, step| {
            tile_op(TileOp::AwaitCopies { pending: plan.stages as u32 - 2 }, out);
            out.push(StmtKind::Barrier);
            fetch(&step + plan.stages - 1, out);
            let stage = stage_of(&step, out);
            // Adds to `sums` the product of `left` with the keys or the values.
            let multiply =
                |side: usize, left: &Parts, sums: &mut [Vec<Value>], out: &mut Writer<'_>| {
                    let mut quads: Vec<_> = quads(sums).collect();
                    for (slice, parts) in (0..).zip(left) {
                        for (pair, both) in (0..).zip(quads.chunks_mut(2)) {
                            let [(key, far), (along, near)] = match side {
                                0 => [(16 * pair, &high), (16 * slice, &low)],
                                _ => [(16 * slice % plan.keys, &low), (16 * pair, &high)],
                            };
                            let position = [far * 8 + &line + key, near * 8 + along % LINE];
                            let from = buffers[side].at(
                                &(&stage * panels[side] + along / LINE),
                                position.each_ref(),
                                out,
                            );
                            let right = load_matrices(from, side == 1, out);
                            for (quad, right) in both.iter_mut().zip(right.chunks(2)) {
                                let multiply =
                                    TileStmt::new(TileOp::WarpMultiply { factors: plan.ty });
                                let quad = quad.iter_mut().map(|it| &mut **it).collect();
                                update(
                                    TileStmt { values: [parts, right].concat(), ..multiply },
                                    quad,
                                    out,
                                );
                            }
                        }
                    }
                };
            let mut dots = vec![vec![float(0.0); plan.keys as usize / 4]; 2];
            multiply(0, &left, &mut dots, out);
            let first = self.first_key(&all.span, &step, out);
            let ((weights, shrinks), mut mixed) =
                (self.weigh(&all, &first, &dots, out), all.mixed(out));
            shrink(&mut mixed, &shrinks, out);
            multiply(1, &self.pieces(weights, out), &mut mixed, out);
            all.keep(&mixed, out);
        });
        tile_op(TileOp::AwaitCopies { pending: 0 }, out);
        self.let_go(&tile, seat, &all, out);
        let (blocks, threads) = (self.layers() * self.row_tiles(), plan.warps as u32 * WARP);
        Shape {
            blocks,
            threads,
            resident: plan.resident as u32,
            shared: buffers.map(|it| it.array).into(),
            maps: Vec::new(),
        }
    }

    /// Starts to fill the panels from `panel` on with the keys or the values from the `first` of a step.
    fn copy(
        &self,
        side: usize,
        (buffer, panel): (&Buffer, Index),
        tile: &Tile,
        (span, first): (&Span, &Index),
        seat: &Seat,
        out: &mut Writer<'_>,
    ) {
        let (form, plan, mut scope) = (self.form, self.plan, self.form.scope());
        let ((along, count), width) =
            ([form.depth, form.column][side], [form.depth.1.max(16), plan.columns][side]);
        let (threads, runs) = (
            plan.warps * i128::from(WARP),
            i128::from((width as u32).div_ceil(RUN as u32).next_power_of_two()),
        );
        let [line, run] = divide(seat.thread.clone(), runs.into(), Type::U32, out);
        let [further, within] = divide(run.clone(), (LINE / RUN).into(), Type::U32, out);
        let start = if side == 1 { &run * RUN + &tile.first_column } else { &run * RUN };
        let (covered, plain) = (
            if count % (runs * RUN) == 0 { count } else { count + 1 },
            lines(form, side + 1, out.program),
        );
        for offset in (0..plan.keys).step_by((threads / runs) as usize) {
            let copy = out.nested(|out| {
                let (line, mut at) = (&line + offset, tile.at.clone());
                let (to, is_due) = (
                    buffer.at(&(&panel + &further), [&line, &(&within * RUN)], out),
                    out.non_negative(&span.end - 1 - first - &line),
                );
                at.indices.insert(form.key, self.safe_key(span, first, &line, out));
                let Some(plain) = &plain else {
                    let places = Pattern { start: start.clone(), digits: [(1, RUN), (RUN, 1)] };
                    let values =
                        self.elements(side + 1, &at, &places, covered, &mut scope.clone(), out);
                    for (step, value) in (0..).zip(values) {
                        let half = out.op(plan.ty, Op::Cast, &[value]);
                        out.store(Access { index: vec![&to.index[0] + step], ..to }, half);
                    }
                    return;
                };
                at.indices.insert(along, start.clone());
                let (from, inside) = scope.place(plain.load, &mut at, out);
                let is_in_line = if covered > count {
                    out.non_negative(-&start + count - 1)
                } else {
                    Value::TRUE
                };
                let reads =
                    [is_due, is_in_line].into_iter().fold(inside, |all, next| out.and(all, next));
                let lengths = [RUN, 0].map(|it| Value::from(Scalar::int(Type::U32, it)));
                let values = vec![out.op(Type::U32, Op::Select, &[reads, lengths[0], lengths[1]])];
                let copy = TileStmt::new(TileOp::StartCopy { length: RUN as u32 });
                out.push(StmtKind::Tile(
                    TileStmt { values, reads: vec![from], writes: vec![to], ..copy }.into(),
                ));
            });
            let has_line = if threads / runs > plan.keys {
                out.non_negative(-&line + plan.keys - 1)
            } else {
                Value::TRUE
            };
            out.guard(has_line, copy);
        }
    }
}
