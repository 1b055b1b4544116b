//! The launch of a product: its blocks, their shared memory, and which tile each takes.

use nestrel_dsl::ir::*;

use crate::analysis::facts::Facts;
use crate::edit::Writer;
use crate::lower::tiles::{Shape, uniform};
use crate::machine::WARP;
use crate::plan::product::buffer::Buffer;
use crate::plan::product::factor::{Grain, OUTER, grain};
use crate::plan::product::tiling::{Plan, Unit};
use crate::raise::contraction::Product;
use crate::raise::contraction::piece::{Point, counter_type, divide, locate, points};

/// Tiles are taken in bands of so many rows, column by column, so that those which run at the same
/// time share what they read.
const BAND_ROWS: i128 = 2048;

/// What the parts of the kernel share.
pub struct Kernel<'a> {
    pub product: &'a Product,
    pub plan: &'a Plan,
    pub facts: &'a Facts,
    pub grains: [Grain; 2],
    pub buffers: [Buffer; 2],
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
    plan: &Plan,
    multiprocessors: u32,
    facts: &Facts,
    host: &mut Writer<'_>,
) {
    let (grains, buffers) = [0, 1]
        .into_iter()
        .map(|side| {
            let mut grain = grain(&product.factors[side], product.ty, host.program);
            // A thread reads its columns as vectors, so they are turned on the way in.
            let along = if plan.unit == Unit::Thread && side == 1 { OUTER } else { grain.along };
            grain.run = if along == grain.along { grain.run } else { 1 };
            (grain, Buffer::new(plan, product.ty, side, along, host.program))
        })
        .unzip::<_, _, Vec<_>, Vec<_>>();
    let (Ok(grains), Ok(buffers)) = (grains.try_into(), buffers.try_into()) else { unreachable!() };
    let [block_var, thread_var] = [(); 2].map(|()| host.program.new_var(Type::U64));
    let mut body = Block::new();
    let mut out = Writer::new(host.program, &mut body, host.at);
    let [warp, lane] = divide(thread_var.into(), i128::from(WARP).into(), Type::U32, &mut out);
    let [pairs, low] = divide(lane.clone(), 2.into(), Type::U32, &mut out);
    let [_, high] = divide(pairs, 2.into(), Type::U32, &mut out);
    let (thread, lane_bits) = (thread_var.into(), [low, high]);
    let mut kernel =
        Kernel { product, plan, facts, grains, buffers, thread, warp, lane, lane_bits };
    let mut arrays = kernel.buffers.iter().map(|buffer| buffer.array).collect::<Vec<_>>();
    let (mut blocks, mut threads, mut maps) = (kernel.tiles(), plan.threads() as u32, Vec::new());
    if plan.in_groups() {
        kernel.warp = uniform(&kernel.warp, plan.warps[0] + 1, &mut out);
    }
    if plan.unit == Unit::Bulk {
        blocks = blocks.minimum(&(i128::from(multiprocessors) * plan.resident).into());
        threads += if plan.moves_registers() { 4 * WARP } else { WARP };
        let signals;
        (signals, maps) = kernel.bulk(&block_var.into(), &blocks, &mut out);
        arrays.push(signals);
    } else {
        kernel.ring(&block_var.into(), &mut out);
    }
    let shape = Shape { blocks, threads, resident: plan.resident as u32, shared: arrays, maps };
    shape.launch([block_var, thread_var], body, host);
}

impl Kernel<'_> {
    fn tiles_along(&self, side: usize) -> Index {
        self.product.extents()[side].ceil_div(&self.plan.tile[side].into())
    }

    pub fn tiles(&self) -> Index {
        points(&self.product.batch) * self.tiles_along(0) * self.tiles_along(1)
    }

    /// The steps that a block takes for one tile.
    pub fn steps(&self) -> Index {
        self.tiles_along(2).ceil_div(&self.plan.parts.into())
    }

    pub fn corner(&self, number: Index, out: &mut Writer<'_>) -> Corner {
        let (ty, [down, across]) =
            (counter_type(&self.tiles(), self.facts), [0, 1].map(|side| self.tiles_along(side)));
        let (mut batch, mut number) = (Point::new(), number);
        if !self.product.batch.is_empty() {
            let which;
            [which, number] = divide(number, &down * &across, ty, out);
            batch = locate(&self.product.batch, &which, 1, self.facts, out);
        }
        let band_rows = Index::from(BAND_ROWS / self.plan.tile[0]).minimum(&down);
        let [band, number] = divide(number, &band_rows * &across, ty, out);
        let first = band * &band_rows;
        let height = (&down - &first).minimum(&band_rows).maximum(&Index::ONE);
        let [column, row] = divide(number, height, ty, out);
        let part =
            batch.first().filter(|_| self.plan.parts > 1).map(|(_, part)| part * self.steps());
        let tiles = [first + row, column, part.unwrap_or_default()];
        let start = [0, 1, 2].map(|side| {
            // This changes no value, but tells the emitter how wide it is.
            let most =
                self.facts.range(&(self.tiles_along(side) + self.plan.parts)).max.min(MAX_COUNT);
            let tile = if tiles[side] == Index::ZERO {
                Index::ZERO
            } else {
                tiles[side].minimum(&most.into())
            };
            Index::from(out.index(Type::U64, tile)) * self.plan.tile[side]
        });
        Corner { batch, start }
    }
}
