//! The launch of a product: its blocks, their shared memory, and which tiles each takes.

use nestrel_dsl::ir::*;

use crate::analysis::facts::Facts;
use crate::edit::{Renaming, Writer};
use crate::lower::tiles::{Shape, uniform};
use crate::machine::WARP;
use crate::plan::product::MAX_PARTS;
use crate::plan::product::buffer::Buffer;
use crate::plan::product::tiling::{Plan, Unit};
use crate::raise::contraction::Product;
use crate::raise::contraction::piece::{Point, counter_type, divide, locate, points, renaming};

/// Tiles are taken in bands of so many rows, column by column, so that those which run at the same
/// time share what they read.
const BAND_ROWS: i128 = 2048;

/// What the parts of the kernel share.
pub struct Kernel<'a> {
    pub product: &'a Product,
    pub plan: &'a Plan,
    pub facts: &'a Facts,
    pub buffers: [Buffer; 2],
    /// Those of a part, where the call decides on the parts.
    steps: Option<Index>,
    /// The block or its pair, how many of those the card holds, and the block's place in its pair.
    worker: Index,
    workers: Index,
    rank: Index,
    pub thread: Index,
    pub warp: Index,
    pub lane: Index,
    /// The two lowest.
    pub lane_bits: [Index; 2],
}

/// Where a tile starts.
pub struct Corner {
    pub batch: Point,
    /// The row, the column and the depth.
    pub start: [Index; 3],
}

pub fn launch(
    product: &Product,
    (plan, parts): (&Plan, &Index),
    multiprocessors: u32,
    facts: &Facts,
    host: &mut Writer<'_>,
) {
    let buffers =
        [0, 1].map(|side| Buffer::new(plan, product.factors[side].ty, side, host.program));
    // The host divides by a number that it has worked out.
    let steps = (plan.waves > 0).then(|| {
        let all = product.extents()[2].ceil_div(&plan.tile[2].into());
        let (least, most) =
            (facts.range(&all).min.clamp(0, 1), facts.range(&all).max.min(MAX_COUNT));
        Index::from(host.index(Type::U64, all.ceil_div(parts)))
            .minimum(&most.into())
            .maximum(&least.into())
    });
    let [block_var, thread_var] = [(); 2].map(|()| host.program.new_var(Type::U64));
    let (mut body, in_pair) = (Block::new(), if plan.pair.is_some() { 2 } else { 1 });
    let mut out = Writer::new(host.program, &mut body, host.at);
    let [warp, lane] = divide(thread_var.into(), i128::from(WARP).into(), Type::U32, &mut out);
    let [pairs, low] = divide(lane.clone(), 2.into(), Type::U32, &mut out);
    let [_, high] = divide(pairs, 2.into(), Type::U32, &mut out);
    let [worker, rank] = divide(block_var.into(), in_pair.into(), Type::U32, &mut out);
    let room = Index::from((i128::from(multiprocessors) * plan.resident / in_pair).max(1));
    let (thread, lane_bits) = (thread_var.into(), [low, high]);
    let mut kernel = Kernel {
        product,
        plan,
        facts,
        buffers,
        steps,
        worker,
        workers: room,
        rank,
        thread,
        warp,
        lane,
        lane_bits,
    };
    let busy = match plan.unit {
        _ if product.groups.is_some() => kernel.workers.clone(),
        Unit::Group => kernel.tiles().minimum(&kernel.workers),
        _ => kernel.tiles(),
    };
    let mut shape = Shape {
        blocks: busy * in_pair,
        threads: plan.threads() as u32,
        resident: plan.resident as u32,
        shared: kernel.buffers.iter().map(|buffer| buffer.array).collect(),
        maps: Vec::new(),
    };
    if plan.unit == Unit::Group {
        kernel.warp = uniform(&kernel.warp, plan.consumers() + 4 * plan.feeders - 1, &mut out);
        kernel.in_groups(&mut shape, &mut out);
    } else if product.groups.is_some() {
        kernel.for_each_tile(&mut out, &|corner, out| {
            kernel.ring(corner, out);
            out.push(StmtKind::Barrier);
        });
    } else {
        kernel.ring(&kernel.corner(kernel.worker.clone(), &mut out), &mut out);
    }
    shape.launch([block_var, thread_var], body, host);
}

impl Kernel<'_> {
    fn tiles_along(&self, side: usize) -> Index {
        let (extent, span) = (
            &self.product.extents()[side],
            if side < 2 { self.plan.span(side) } else { self.plan.tile[2] },
        );
        let tiles = extent.ceil_div(&span.into());
        if self.product.varies(extent) { tiles.maximum(&Index::ZERO) } else { tiles }
    }

    /// Those of a pair count as one.
    fn tiles(&self) -> Index {
        points(&self.product.batch) * self.tiles_along(0) * self.tiles_along(1)
    }

    /// The steps that a block takes for one tile.
    pub fn steps(&self) -> Index {
        self.steps.clone().unwrap_or_else(|| self.tiles_along(2).ceil_div(&self.plan.parts.into()))
    }

    /// The tiles are dealt out in turn, on from each group to the next.
    pub fn for_each_tile(&self, out: &mut Writer<'_>, work: &dyn Fn(&Corner, &mut Writer<'_>)) {
        let deal = |first: &Index, out: &mut Writer<'_>| {
            let turns = (self.tiles() - first).ceil_div(&self.workers);
            out.repeat("turn", turns.clone(), Mapping::Serial, |out, turn| {
                work(&self.corner((turn * &self.workers + first).minimum(&self.tiles()), out), out)
            });
            turns
        };
        let Some(groups) = &self.product.groups else { return drop(deal(&self.worker, out)) };
        let (next, first) = (
            out.scalar("next", Type::U32, Space::Private),
            out.index(Type::U32, self.worker.clone()),
        );
        out.store(next.clone(), first);
        out.repeat("group", points(&groups.axes), Mapping::Serial, |out, number| {
            let point = locate(&groups.axes, &number, 1, self.facts, out);
            let code = out.nested(|out| {
                out.block.extend(groups.bounds.iter().cloned());
                let first = Index::from(out.load(next.clone())).minimum(&(&self.workers - 1));
                let turns = deal(&first, out);
                let left = out.index(Type::U32, first + turns * &self.workers - self.tiles());
                out.store(next, left);
            });
            Renaming::copy(&mut renaming([&point]), &code, out.program, out.block);
        });
    }

    fn corner(&self, number: Index, out: &mut Writer<'_>) -> Corner {
        // A sum is split only where the parts' results are few.
        let ty =
            if self.plan.parts > 1 { Type::U32 } else { counter_type(&self.tiles(), self.facts) };
        let [down, across] = [0, 1].map(|side| self.tiles_along(side));
        let (mut batch, mut number) = (Point::new(), number);
        if !self.product.batch.is_empty() {
            let which;
            [which, number] = divide(number, &down * &across, ty, out);
            batch = locate(&self.product.batch, &which, 1, self.facts, out);
        }
        let band_rows = Index::from(BAND_ROWS / self.plan.span(0)).minimum(&down);
        let [band, number] = divide(number, &band_rows * &across, ty, out);
        let first = band * &band_rows;
        let height = (&down - &first).minimum(&band_rows).maximum(&Index::ONE);
        let [column, row] = divide(number, height, ty, out);
        let part =
            batch.first().filter(|_| self.plan.parts > 1).map(|(_, part)| part * self.steps());
        let tiles = [first + row, column, part.unwrap_or_default()];
        let start = [0, 1, 2].map(|side| {
            // This changes no value, but tells the emitter how wide it is.
            let most = self.facts.range(&(self.tiles_along(side) + MAX_PARTS)).max.min(MAX_COUNT);
            let tile = match &tiles[side] {
                tile if self.plan.pair.is_some_and(|shared| 1 - shared == side) => {
                    tile.minimum(&most.into()) * 2 + &self.rank
                }
                tile if *tile == Index::ZERO => Index::ZERO,
                tile => tile.minimum(&most.into()),
            };
            Index::from(out.index(Type::U64, tile)) * self.plan.tile[side]
        });
        Corner { batch, start }
    }
}
