//! An epilogue whose results go through shared memory. Each warp collects a line of each of 16 rows, and
//! hands them to the copy engine; or, where rows start anywhere, writes them a row at a time.

use nestrel_dsl::ir::*;

use super::kernel::{Corner, Kernel};
use super::producer::coordinates;
use crate::analysis::effects::Effects;
use crate::edit::Writer;
use crate::edit::jam::lockstep;
use crate::lower::tiles::sums::Sums;
use crate::lower::tiles::{Shape, tile_op};
use crate::machine::WARP;
use crate::plan::product::buffer::Buffer;
use crate::plan::product::outlet::{Outlet, outlet};
use crate::plan::product::tiling::SLAB;
use crate::raise::contraction::piece::{Point, masked, renaming};

/// The rows of a warp, and how many of them it writes at once.
const ROWS: i128 = 16;
const AT_ONCE: i128 = 4;

pub struct Staging<'a> {
    outlet: Outlet<'a>,
    buffer: Buffer,
    map: u32,
}

impl Staging<'_> {
    /// Keeps the block alive while the copy engine reads its memory.
    pub fn finish(&self, out: &mut Writer<'_>) {
        if self.outlet.view.is_some() {
            tile_op(TileOp::AwaitStores { pending: 0 }, out);
        }
    }
}

impl<'a> Kernel<'a> {
    pub fn staging(&self, shape: &mut Shape, program: &mut Program) -> Option<Staging<'a>> {
        let mut outlet =
            outlet(self.product, program, self.facts).filter(|_| self.plan.slots > 0)?;
        let (ty, map) = (outlet.value.ty(), shape.maps.len() as u32);
        outlet.view.take_if(|_| self.plan.tile[1] < line(ty));
        shape.maps.extend(
            outlet.view.iter().map(|view| TensorMap { lines: ROWS.into(), ..view.map.clone() }),
        );
        let buffer = Buffer::swizzled(
            "results",
            ty,
            [self.plan.consumers() * self.plan.slots, ROWS],
            program,
        );
        shape.shared.push(buffer.array);
        Some(Staging { outlet, buffer, map })
    }

    /// The counters of the epilogue, at this row and column of the whole.
    fn result_at(&self, position: [Index; 2]) -> Point {
        self.product.epilogue.axes.iter().map(|axes| axes[0].0).zip(position).collect()
    }

    pub fn staged(
        &self,
        staging: &Staging<'_>,
        sums: &Sums<Value>,
        corner: &Corner,
        out: &mut Writer<'_>,
    ) {
        let (Staging { outlet, buffer, .. }, width) = (staging, self.plan.tile[1]);
        let (line, own) = (line(outlet.value.ty()), self.place_in_sums(out));
        // Loads are best started early, unless there is one for each result to hold.
        let loads_each = Effects::of(outlet.head, out.program)
            .reads
            .iter()
            .any(|&it| out.program[it].rank() > 1);
        let together = if loads_each || self.plan.held() > 128 { line } else { width };
        let mut lines = 0;
        for slab in 0..sums.cells.len() / 2 {
            let top = &corner.start[0]
                + self.warp_start(out)[0].clone()
                + self.warp.floor_mod(&4.into()) * ROWS
                + slab as i128 * SLAB;
            for first in (0..width).step_by(together as usize) {
                let columns = first..width.min(first + together);
                let values = self.values(outlet, sums, (slab, columns.clone()), corner, out);
                for (left, values) in
                    columns.step_by(line as usize).zip(values.chunks(line as usize / 2))
                {
                    // Each eight columns have two values in each of two rows.
                    let pairs = (0..)
                        .zip(values.chunks(2))
                        .map(|(at, pair)| ([&own[0] + at % 2 * 8, &own[1] + at / 2 * 8], pair));
                    let start = [top.clone(), &corner.start[1] + left];
                    if left + line > width {
                        for ([row, column], pair) in pairs {
                            self.store_inside(
                                outlet,
                                [&start[0] + row, &start[1] + column],
                                pair,
                                corner,
                                out,
                            );
                        }
                        continue;
                    }
                    let slot = &self.warp * self.plan.slots + lines % self.plan.slots;
                    let pending = if lines == 0 { 0 } else { self.plan.slots as u32 - 1 };
                    tile_op(
                        if outlet.view.is_some() {
                            TileOp::AwaitStores { pending }
                        } else {
                            TileOp::MeetWarp
                        },
                        out,
                    );
                    for (position, pair) in pairs {
                        let to = buffer.at(&slot, position.each_ref(), out);
                        out.push(StmtKind::StoreVector { to, values: pair.into() });
                    }
                    self.send(staging, &slot, start, corner, out);
                    lines += 1;
                }
            }
        }
    }

    /// The results of the thread's sums in some columns of a slab, in the order of the tensor cores.
    fn values(
        &self,
        outlet: &Outlet<'_>,
        sums: &Sums<Value>,
        (slab, columns): (usize, std::ops::Range<i128>),
        corner: &Corner,
        out: &mut Writer<'_>,
    ) -> Vec<Value> {
        let extents = self.product.extents();
        // Beyond the edge a load repeats the last one, unless another thread is about to change that.
        let is_masked = Effects::of(outlet.head, out.program).reads.contains(&outlet.to.array);
        let (head, inside) = masked(outlet.head, out.program);
        let place = |side: usize, number: i128, run: i128, out: &mut Writer<'_>| {
            let at = (&corner.start[side]
                + sums.patterns[side].at(&(number - number % run).into()))
            .floor_div(&run.into());
            let last = extents[side].floor_div(&run.into()) - 1;
            let exists = if is_masked { out.non_negative(&last - &at) } else { Value::TRUE };
            (Index::from(out.index(Type::U64, at.minimum(&last))) * run, exists)
        };
        let run = if extents[1].exact_div(&2.into()).is_some() { 2 } else { 1 };
        let (rows, mut lanes) =
            ([0, 1].map(|half| place(0, 2 * slab as i128 + half, 1, out)), Vec::new());
        for pair in (columns.start / 4..columns.end / 4).step_by(2) {
            let places: Vec<_> =
                (pair..pair + 2).step_by(run as usize).map(|at| place(1, at, run, out)).collect();
            for (cells, (row, in_rows)) in sums.cells[2 * slab..].iter().zip(&rows) {
                let exist: Vec<_> = places.iter().map(|it| out.and(*in_rows, it.1)).collect();
                for step in 0..2 {
                    let which = (step / run) as usize;
                    let mut lane = renaming([
                        &corner.batch,
                        &self.result_at([row.clone(), &places[which].0 + step % run]),
                    ]);
                    lane.set(inside, exist[which].into());
                    for (sum, cells) in
                        self.product.sums.iter().zip(cells.chunks(self.plan.tile[1] as usize / 4))
                    {
                        cells[(pair + step) as usize]
                            .as_var()
                            .into_iter()
                            .for_each(|cell| lane.set(*sum, cell.into()));
                    }
                    lanes.push(lane);
                }
            }
        }
        lockstep(&head, &mut lanes, out.program, out.block);
        lanes.iter().map(|lane| lane.value(outlet.value, out)).collect()
    }

    /// Stores neighbouring results from this position on, as far as they exist.
    fn store_inside(
        &self,
        outlet: &Outlet<'_>,
        [row, column]: [Index; 2],
        values: &[Value],
        corner: &Corner,
        out: &mut Writer<'_>,
    ) {
        let [rows, columns, _] = self.product.extents();
        let run = if columns.exact_div(&2.into()).is_some() { 2 } else { 1 };
        for (first, values) in (0..).step_by(run).zip(values.chunks(run)) {
            let exists = out.all_non_negative([&rows - 1 - &row, &columns - 1 - &column - first]);
            let stores = out.nested(|out| {
                for (step, &value) in (first..).zip(values) {
                    let at =
                        renaming([&corner.batch, &self.result_at([row.clone(), &column + step])]);
                    let index = outlet.to.index.iter().map(|index| at.index(index)).collect();
                    out.store(Access { array: outlet.to.array, index }, value);
                }
            });
            out.guard(exists, stores);
        }
    }

    /// Writes what the warp has collected in a slot to the results from `start` on.
    fn send(
        &self,
        staging: &Staging<'_>,
        slot: &Index,
        start: [Index; 2],
        corner: &Corner,
        out: &mut Writer<'_>,
    ) {
        let Staging { outlet, buffer, map } = staging;
        let by_rows = |out: &mut Writer<'_>| {
            out.repeat("rows", (ROWS / AT_ONCE).into(), Mapping::Serial, |out, turn| {
                let columns = (0..line(outlet.value.ty()))
                    .step_by(WARP as usize)
                    .map(|first| &self.lane + first);
                let places =
                    (0..AT_ONCE).flat_map(|row| columns.clone().map(move |column| (row, column)));
                let load = |(row, column): (i128, Index)| {
                    let position = [&turn * AT_ONCE + row, column];
                    let from = buffer.at(slot, position.each_ref(), out);
                    (position, out.load(from))
                };
                for ([row, column], value) in places.map(load).collect::<Vec<_>>() {
                    self.store_inside(
                        outlet,
                        [&start[0] + row, &start[1] + column],
                        &[value],
                        corner,
                        out,
                    );
                }
            })
        };
        let Some(view) = &outlet.view else {
            tile_op(TileOp::MeetWarp, out);
            return by_rows(out);
        };
        let then = out.nested(|out| {
            let (values, whole) =
                coordinates(view, [&corner.batch, &self.result_at(start.clone())], out);
            let (reads, op) =
                (vec![buffer.corner(slot, &Index::ZERO, 0)], TileOp::StoreBox { map: *map });
            out.push(StmtKind::Tile(
                TileStmt { values, reads, writes: vec![whole], ..TileStmt::new(op) }.into(),
            ));
        });
        if view.runs_on == [false; 2] {
            return out.block.extend(then);
        }
        // The engine would write on into the next group's columns or rows.
        let [rows, columns, _] = self.product.extents();
        let room = [columns - &start[1] - line(outlet.value.ty()), rows - &start[0] - ROWS];
        let condition = out
            .all_non_negative(room.into_iter().zip(view.runs_on).filter(|it| it.1).map(|it| it.0));
        let otherwise = out.nested(|out| {
            tile_op(TileOp::AwaitStores { pending: 0 }, out);
            by_rows(out)
        });
        out.push(StmtKind::If { condition, then, otherwise });
    }
}
