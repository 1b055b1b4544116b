//! The loop over the keys on Hopper. One warp keeps the copy engine (TMA) filling the stages, and groups
//! of four multiply by `wgmma`. A block stays for many tiles.

use nestrel_dsl::ir::*;

use super::rows::Tile;
use super::warps::Parts;
use super::weights::{Rows, float, shrink};
use super::{Kernel, Seat};
use crate::analysis::facts::Facts;
use crate::edit::Writer;
use crate::lower::tiles::signals::{Cursor, EMPTY, FULL, specialise};
use crate::lower::tiles::sums::{quads, update};
use crate::lower::tiles::{Shape, tile_op, uniform};
use crate::machine::WARP;
use crate::plan::product::buffer::Buffer;
use crate::plan::weighted::lines;

/// The way of the keys or of the values through shared memory. A stage is a row of boxes across the
/// lines, or several such.
struct Feed {
    buffer: Buffer,
    cursor: Cursor,
    map: TensorMap,
    corner: [Index; 2],
    boxes: [i128; 2],
}

impl Feed {
    fn place(&self, stage: &Index, [down, across]: [i128; 2], line: i128, along: i128) -> Access {
        self.buffer.corner(
            &((stage * self.boxes[0] + down) * self.boxes[1] + across),
            &line.into(),
            along,
        )
    }
}

/// One group's work on one tile.
struct Consumer<'a> {
    kernel: &'a Kernel<'a>,
    feeds: &'a [Feed; 2],
    all: Rows<'a>,
    left: Parts,
    leads: Value,
}

impl Kernel<'_> {
    pub fn in_bulk(
        &self,
        mut seat: Seat,
        multiprocessors: u32,
        facts: &mut Facts,
        out: &mut Writer<'_>,
    ) -> Shape {
        let (form, plan) = (self.form, self.plan);
        seat.warp = uniform(&seat.warp, plan.warps + 1, out);
        let [is_first, leads] = [&seat.thread, &seat.lane].map(|id| out.non_negative(-id));
        let feeds = [0, 1].map(|side| {
            let (width, height) = ([form.depth.1, form.column.1][side], [plan.keys, LINE][side]);
            let Some((map, corner)) = lines(form, side + 1, out.program)
                .and_then(|it| it.map(form, width, out.program, facts))
            else {
                unreachable!("the plan is offered only for factors that the copy engine can fetch")
            };
            let boxes = [plan.keys / height, plan.panels(form)[side]];
            let buffer = Buffer::swizzled(
                ["keys", "values"][side],
                plan.ty,
                [plan.stages * boxes[0] * boxes[1], height],
                out.program,
            );
            let cursor = Cursor::new(plan.stages, [1, plan.warps], false, is_first, out);
            Feed { buffer, cursor, map: TensorMap { lines: height.into(), ..map }, corner, boxes }
        });
        out.push(StmtKind::Barrier);

        // An early and a late tile of rows make a pair, so that pairs have about as many keys each.
        let room = i128::from(multiprocessors) * plan.resident;
        let pairs =
            self.rows_differ() && facts.estimate(&(self.layers() * self.row_tiles())) > room as f64;
        let each = if pairs { self.row_tiles().ceil_div(&2.into()) } else { self.row_tiles() };
        let all = self.layers() * &each;
        let is_data =
            |index: &Index| index.any_var(&|var| form.formulas.node(var.into()).is_some());
        // Where lengths are data, only the card can share the tiles out evenly.
        let blocks = if form.range.iter().any(is_data) {
            all.minimum(&i128::from(i32::MAX).into())
        } else {
            all.minimum(&room.into())
        };
        let for_each_tile = |out: &mut Writer<'_>, work: &dyn Fn(&Tile, &mut Writer<'_>)| {
            out.nested(|out| {
                out.repeat(
                    "turn",
                    (&all - &seat.block).ceil_div(&blocks),
                    Mapping::Serial,
                    |out, turn| {
                        let number = (turn * &blocks + &seat.block).minimum(&all);
                        let [layer, early] = self.digits(number, &all, each.clone(), out);
                        let late = self.row_tiles() - 1 - &early;
                        let count = if pairs {
                            (&late - &early + 1).minimum(&2.into())
                        } else {
                            Index::ONE
                        };
                        out.repeat("tile", count, Mapping::Serial, |out, second| {
                            work(&self.tile(layer, &late + second * (early - &late), out), out)
                        });
                    },
                )
            })
        };
        let producer =
            for_each_tile(out, &|tile, out| self.produce(tile, &feeds, &seat, leads, out));
        let consumer = for_each_tile(out, &|tile, out| {
            let (all, left) = self.hold(tile, &seat, out);
            let consumer = Consumer { kernel: self, feeds: &feeds, all, left, leads };
            if plan.overlaps {
                consumer.overlapped(out)
            } else {
                consumer.in_turn(out)
            }
            self.let_go(tile, &seat, &consumer.all, out);
        });
        // A multiprocessor has 512 registers for each thread of one group.
        let (groups, each) = (plan.warps / 4, plan.registers());
        let spare = 512 / (groups + 1) / 8 * 8 * (groups + 1) - each * groups;
        let registers = (groups > 1).then_some([spare, each]);
        specialise(&seat.warp, [1, plan.warps], [producer, consumer], registers, out);
        let threads = (plan.warps as u32 + if plan.warps > 4 { 4 } else { 1 }) * WARP;
        let shared = feeds
            .iter()
            .map(|it| it.buffer.array)
            .chain(feeds.iter().map(|it| it.cursor.signals))
            .collect();
        Shape {
            blocks,
            threads,
            resident: plan.resident as u32,
            shared,
            maps: feeds.map(|it| it.map).into(),
        }
    }

    fn produce(
        &self,
        tile: &Tile,
        feeds: &[Feed; 2],
        seat: &Seat,
        leads: Value,
        out: &mut Writer<'_>,
    ) {
        let (span, mut scope, mut at) =
            (self.span(tile, &seat.lane, out), self.form.scope(), tile.at.clone());
        let mut corners = feeds
            .each_ref()
            .map(|feed| feed.corner.each_ref().map(|it| scope.index(it, &mut at, out)));
        corners[1][0] = &corners[1][0] + &tile.first_column;
        out.repeat("step", span.steps.clone(), Mapping::Serial, |out, step| {
            let first = self.first_key(&span, &step, out);
            for (side, (feed, [along, line])) in feeds.iter().zip(&corners).enumerate() {
                let (stage, [downs, acrosses]) = (feed.cursor.wait(EMPTY, out), feed.boxes);
                let fetch = out.nested(|out| {
                    let bytes = (2 * downs * acrosses * feed.buffer.stage_length) as u32;
                    feed.cursor.touch(TileOp::Arrive { bytes }, &stage, FULL, out);
                    for (down, across) in
                        (0..downs).flat_map(|down| (0..acrosses).map(move |it| (down, it)))
                    {
                        let corner = [along + across * LINE, line + &first + down * LINE];
                        let whole = vec![Index::ZERO; out.program[feed.map.array].rank()];
                        let copy = TileStmt {
                            values: corner
                                .map(|at| {
                                    out.index(
                                        Type::U32,
                                        at.maximum(&Index::ZERO)
                                            .minimum(&i128::from(i32::MAX).into()),
                                    )
                                })
                                .into(),
                            reads: vec![Access { array: feed.map.array, index: whole }],
                            writes: vec![
                                feed.place(&stage, [down, across], 0, 0),
                                feed.cursor.signal(&stage, FULL),
                            ],
                            ..TileStmt::new(TileOp::CopyBox { map: side as u32 })
                        };
                        out.push(StmtKind::Tile(copy.into()));
                    }
                });
                out.guard(leads, fetch);
                feed.cursor.advance(out);
            }
        });
    }
}

impl Consumer<'_> {
    /// Starts to add the product of `left` with the next stage of the values to `sums`, or to make
    /// them of its product with the next stage of the keys.
    fn multiply(&self, side: usize, left: &Parts, sums: &mut [Vec<Value>], out: &mut Writer<'_>) {
        let (feed, keys) = (&self.feeds[side], self.kernel.plan.keys);
        let stage = feed.cursor.wait(FULL, out);
        feed.cursor.advance(out);
        tile_op(TileOp::BeginMultiplies, out);
        for (k, parts) in (0..).step_by(16).zip(left) {
            let from = match side {
                0 => feed.place(&stage, [0, k / LINE], 0, k % LINE),
                _ => feed.place(&stage, [k % keys / LINE, 0], k % LINE, 0),
            };
            let multiply = TileStmt::new(TileOp::HeldMultiply { transposed: side == 1 });
            update(
                TileStmt { values: parts.clone(), reads: vec![from], ..multiply },
                quads(sums).flatten().collect(),
                out,
            );
            if let Some(Stmt { kind: StmtKind::Tile(first), .. }) =
                out.block.last_mut().filter(|_| side == 0 && k == 0)
            {
                first.values.truncate(4);
            }
        }
        tile_op(TileOp::CommitMultiplies, out);
    }

    /// Waits for `sums`, while so many later products run on, and hands their stage back.
    fn finish(&self, side: usize, sums: &mut [Vec<Value>], pending: u32, out: &mut Writer<'_>) {
        update(
            TileStmt::new(TileOp::AwaitMultiplies { pending }),
            sums.iter_mut().flatten().collect(),
            out,
        );
        self.feeds[side].cursor.release(self.leads, out);
    }

    fn start_dots(&self, out: &mut Writer<'_>) -> Vec<Vec<Value>> {
        let mut dots = vec![vec![float(0.0); self.kernel.plan.keys as usize / 4]; 2];
        self.multiply(0, &self.left, &mut dots, out);
        dots
    }

    fn weigh(
        &self,
        step: &Index,
        dots: &[Vec<Value>],
        out: &mut Writer<'_>,
    ) -> (Vec<Vec<Value>>, Vec<Value>) {
        let first = self.kernel.first_key(&self.all.span, step, out);
        self.kernel.weigh(&self.all, &first, dots, out)
    }

    fn in_turn(&self, out: &mut Writer<'_>) {
        out.repeat("step", self.all.span.steps.clone(), Mapping::Serial, |out, step| {
            let mut dots = self.start_dots(out);
            self.finish(0, &mut dots, 0, out);
            let ((weights, shrinks), mut mixed) =
                (self.weigh(&step, &dots, out), self.all.mixed(out));
            shrink(&mut mixed, &shrinks, out);
            self.multiply(1, &self.kernel.pieces(weights, out), &mut mixed, out);
            self.finish(1, &mut mixed, 0, out);
            self.all.keep(&mixed, out);
        });
    }

    /// The weights of each step are worked out while those of the step before are multiplied.
    fn overlapped(&self, out: &mut Writer<'_>) {
        let steps = &self.all.span.steps;
        let work = out.nested(|out| {
            let mut dots = self.start_dots(out);
            self.finish(0, &mut dots, 0, out);
            let first = self.kernel.pieces(self.weigh(&Index::ZERO, &dots, out).0, out);
            let cells: Vec<_> = first
                .iter()
                .flatten()
                .map(|_| out.scalar("weights", Type::U32, Space::Private))
                .collect();
            let keep = |parts: Parts, out: &mut Writer<'_>| {
                cells
                    .iter()
                    .zip(parts.into_iter().flatten())
                    .for_each(|(cell, it)| out.store(cell.clone(), it))
            };
            let start_values = |out: &mut Writer<'_>| {
                let parts = cells
                    .chunks(4)
                    .map(|four| four.iter().map(|it| out.load(it.clone())).collect())
                    .collect();
                let mut mixed = self.all.mixed(out);
                self.multiply(1, &parts, &mut mixed, out);
                mixed
            };
            keep(first, out);
            out.repeat("step", steps - 1, Mapping::Serial, |out, before| {
                let (mut dots, mut mixed) = (self.start_dots(out), start_values(out));
                self.finish(0, &mut dots, 1, out);
                let (weights, shrinks) = self.weigh(&(before + 1), &dots, out);
                self.finish(1, &mut mixed, 0, out);
                shrink(&mut mixed, &shrinks, out);
                self.all.keep(&mixed, out);
                keep(self.kernel.pieces(weights, out), out);
            });
            let mut mixed = start_values(out);
            self.finish(1, &mut mixed, 0, out);
            self.all.keep(&mixed, out);
        });
        let has_keys = out.non_negative(steps - 1);
        out.guard(has_keys, work);
    }
}
