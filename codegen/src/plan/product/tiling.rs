//! The ways to tile a product, and a model of the time that each takes.

use std::fmt;

use nestrel_dsl::ir::*;

use super::buffer::stage_length;
use super::factor;
use crate::analysis::effects::Effects;
use crate::analysis::facts::Facts;
use crate::context::Context;
use crate::machine::{BARRIER, LAUNCH, MEMORY_LATENCY, Machine, WARP};
use crate::raise::contraction::Product;
use crate::raise::contraction::piece::points;

/// The first with asynchronous copies.
pub const OLDEST_ARCH: u32 = 80;

/// What multiplies.
#[derive(Clone, Copy, PartialEq)]
pub enum Unit {
    /// Each thread, with ordinary instructions.
    Thread,
    /// Each warp, on the tensor cores.
    Warp,
    /// Each group of four warps, on Hopper's tensor cores.
    Group,
    /// As `Group`, in blocks that stay for many tiles and are fed by the copy engine.
    Bulk,
}

#[derive(Clone, Copy)]
pub struct Plan {
    pub unit: Unit,
    /// The rows and the columns of a block's tile, and the depth of one step.
    pub tile: [i128; 3],
    /// The warps that multiply, down and across.
    pub warps: [i128; 2],
    /// The steps for which shared memory has room.
    pub stages: i128,
    /// The blocks on one multiprocessor.
    pub resident: i128,
    /// The blocks among which the depth is shared.
    pub parts: i128,
    pub cycles: f64,
}

/// Unit, tile, warps, stages, resident blocks, and the multiplications that a multiprocessor of an
/// H100 then does in a cycle.
type Shape = (Unit, [i128; 3], [i128; 2], i128, i128, f64);

const HALVES: &[Shape] = &[
    (Unit::Bulk, [128, 256, 64], [8, 1], 4, 1, 1850.0),
    (Unit::Bulk, [256, 128, 64], [8, 1], 4, 1, 1750.0),
    (Unit::Bulk, [128, 128, 64], [8, 1], 6, 1, 1450.0),
    (Unit::Bulk, [128, 128, 64], [4, 1], 3, 2, 1450.0),
    (Unit::Bulk, [64, 128, 64], [4, 1], 4, 2, 1000.0),
    (Unit::Bulk, [64, 64, 64], [4, 1], 6, 2, 450.0),
    (Unit::Group, [128, 256, 64], [8, 1], 4, 1, 1300.0),
    (Unit::Group, [256, 128, 64], [16, 1], 4, 1, 1050.0),
    (Unit::Group, [128, 128, 64], [8, 1], 3, 2, 1200.0),
    (Unit::Group, [128, 128, 64], [4, 1], 3, 2, 1180.0),
    (Unit::Group, [128, 64, 64], [8, 1], 4, 2, 800.0),
    (Unit::Group, [64, 64, 64], [4, 1], 4, 3, 440.0),
    (Unit::Warp, [256, 128, 64], [4, 2], 3, 1, 900.0),
    (Unit::Warp, [128, 128, 64], [2, 2], 3, 2, 880.0),
    (Unit::Warp, [128, 64, 64], [2, 2], 3, 3, 700.0),
    (Unit::Warp, [64, 64, 64], [2, 2], 4, 3, 430.0),
];

const TF32: &[Shape] = &[
    (Unit::Warp, [128, 128, 16], [2, 2], 4, 2, 600.0),
    (Unit::Warp, [64, 64, 32], [2, 2], 3, 3, 400.0),
];

const WORDS: &[Shape] = &[
    (Unit::Thread, [256, 128, 16], [4, 2], 3, 1, 102.0),
    (Unit::Thread, [128, 256, 16], [4, 2], 3, 1, 99.0),
    (Unit::Thread, [128, 256, 8], [4, 2], 4, 1, 98.0),
    (Unit::Thread, [128, 128, 16], [4, 1], 3, 2, 97.0),
    (Unit::Thread, [128, 128, 8], [4, 1], 4, 2, 96.0),
    (Unit::Thread, [128, 128, 8], [2, 2], 4, 2, 95.0),
    (Unit::Thread, [128, 128, 16], [4, 2], 3, 2, 90.0),
    (Unit::Thread, [64, 128, 16], [2, 2], 3, 3, 86.0),
    (Unit::Thread, [64, 64, 16], [4, 1], 4, 4, 70.0),
    (Unit::Thread, [32, 64, 16], [2, 2], 4, 4, 50.0),
];

const DOUBLES: &[Shape] = &[
    (Unit::Warp, [128, 128, 16], [2, 4], 4, 1, 105.0),
    (Unit::Warp, [128, 64, 16], [2, 2], 3, 2, 104.0),
    (Unit::Warp, [64, 64, 16], [2, 2], 3, 3, 95.0),
    (Unit::Warp, [32, 32, 16], [2, 2], 4, 4, 55.0),
    (Unit::Thread, [64, 128, 16], [2, 2], 3, 2, 50.0),
    (Unit::Thread, [32, 64, 16], [2, 2], 3, 4, 35.0),
];

/// From the start of a copy until the multiplications can use it.
const LATENCY: f64 = MEMORY_LATENCY + 2.0 * BARRIER;
/// The fewest steps in a part of the depth, and the most sums that all parts may leave.
const PART_STEPS: f64 = 4.0;
const MAX_PARTIALS: i128 = 1 << 28;

impl Plan {
    /// Those that multiply. Feeding the copy engine takes more.
    pub fn threads(&self) -> i128 {
        self.warps[0] * self.warps[1] * i128::from(WARP)
    }

    /// Whether the sums need the registers that a group of four warps can spare by only copying.
    pub fn moves_registers(&self) -> bool {
        self.unit == Unit::Bulk && self.tile[0] * self.tile[1] / self.threads() >= 128
    }

    pub fn in_groups(&self) -> bool {
        matches!(self.unit, Unit::Group | Unit::Bulk)
    }

    fn shared_bytes(&self, ty: Type) -> i128 {
        let most = |side| stage_length(self, ty, side, 0).max(stage_length(self, ty, side, 1));
        self.stages * ((most(0) + most(1)) * ty.bytes() as i128 + 16)
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let how = match self.unit {
            Unit::Thread => "in registers",
            Unit::Warp => "on the tensor cores by warps",
            Unit::Group => "on the tensor cores by groups of warps",
            Unit::Bulk => "on the tensor cores, fed by the copy engine",
        };
        let ([rows, columns, depth], threads) = (self.tile, self.threads());
        write!(f, "a matrix product {how}: tiles of {rows} by {columns} for {threads} threads, ")?;
        write!(f, "{} stages of {depth}", self.stages)?;
        if self.parts > 1 { write!(f, ", with the sum in {} parts", self.parts) } else { Ok(()) }
    }
}

/// Integers of eight bytes take as long as Hopper's doubles.
fn lanes(ty: Type, machine: &Machine) -> f64 {
    machine.lanes_for(ty) / if ty.bytes() == 8 && !ty.is_float() { 2.0 } else { 1.0 }
}

/// The batch, the rows, the columns and the depth.
pub fn sizes(product: &Product, facts: &Facts) -> [f64; 4] {
    let [rows, columns, depth] = product.extents();
    [points(&product.batch), rows, columns, depth].map(|size| facts.estimate(&size))
}

/// The time that the product would take with a few results for each thread, and no shared memory.
pub fn cycles_without_tiles(product: &Product, facts: &Facts, context: &Context) -> f64 {
    let [batch, rows, columns, depth] = sizes(product, facts);
    let Some(machine @ Machine { multiprocessors, .. }) = &context.machine else { return 0.0 };
    let share = if product.sum.ty.bytes() == 4 { 52.0 / 128.0 } else { 24.0 / 64.0 };
    let rate = share * lanes(product.sum.ty, machine);
    LATENCY + batch * rows * columns * depth / rate / multiprocessors
}

/// Every plan that the target can run, the quickest first.
pub fn ranked(product: &Product, program: &Program, facts: &Facts, context: &Context) -> Vec<Plan> {
    let Some(machine @ Machine { gpu, .. }) = &context.machine else { return Vec::new() };
    let (ty, hopper) = (product.ty, gpu.arch == 90 && !context.choices.portable);
    let shapes = match ty {
        Type::F32 if program[product.at].floats.tf32 => TF32,
        _ if ty.is_half() => HALVES,
        _ if ty.bytes() == 4 => WORDS,
        _ => DOUBLES,
    };
    let in_bulk = (0..2).all(|side| factor::suits_copy_engine(product, side, program, facts));
    let ([batch, rows, columns, depth], bytes) = (sizes(product, facts), ty.bytes() as f64);
    let multiprocessors = machine.multiprocessors;
    let results = batch * rows * columns;
    let (mut traffic, mut packing) = (results * bytes, 0.0);
    for side in 0..2 {
        let size = factor::elements(product, side, program, facts) * bytes;
        if factor::needs_packing(product, side, program, facts) {
            packing += LAUNCH + 2.0 * size / machine.memory_rate / multiprocessors;
        }
        let mut sources = Effects::of(&product.factors[side].code, program).reads.into_iter();
        traffic += sources
            .next()
            .map_or(0.0, |array| size.min(facts.estimate(&program[array].element_count()) * bytes));
    }

    let [all_rows, all_columns, _] = product.extents();
    let most_results = facts.range(&(points(&product.batch) * all_rows * all_columns)).max;

    let timed = |&(unit, tile, warps, stages, resident, rate): &Shape, parts: i128| {
        let plan = Plan { unit, tile, warps, stages, resident, parts, cycles: 0.0 };
        // Warps get half of Hopper's tensor cores at best, and all of another card's.
        let rate = rate
            * match unit {
                Unit::Warp if ty.bytes() < 8 => (machine.tensor_rate / 1024.0).min(1.0),
                Unit::Warp | Unit::Thread => {
                    lanes(ty, machine) / if ty.bytes() == 8 { 64.0 } else { 128.0 }
                }
                Unit::Group | Unit::Bulk => 1.0,
            };
        let room =
            machine.resident_blocks(plan.threads() as f64, 1.0, plan.shared_bytes(ty) as f64);
        let [down, across, step] = tile.map(|size| size as f64);
        let steps = (depth / step / parts as f64).ceil();
        let is_legal = plan.shared_bytes(ty) <= gpu.shared_bytes_per_block.into()
            && (parts == 1
                || product.in_order.is_none()
                    && steps >= PART_STEPS
                    && most_results <= MAX_PARTIALS / parts)
            && match unit {
                Unit::Thread => true,
                Unit::Warp => ty.bytes() < 8 || ty == Type::F64 && gpu.arch >= 90,
                Unit::Group => hopper,
                Unit::Bulk => hopper && in_bulk,
            };
        let tiles = batch * (rows / down).ceil() * (columns / across).ceil() * parts as f64;
        let each = (tiles / multiprocessors).ceil();
        let together = each.min(resident as f64).min(room);
        // With one warp for each of its four schedulers, a multiprocessor often waits.
        let waits =
            if !plan.in_groups() && together * plan.threads() as f64 <= 128.0 { 1.3 } else { 1.0 };
        let one_step = (waits * down * across * step / rate)
            .max((down.min(rows) + across.min(columns)) * step * bytes / machine.cache_rate)
            .max(LATENCY / (stages - 1) as f64 / together);
        let ends = (2.0 * LATENCY + down * across / 10.0) / together;
        let joining = (parts > 1)
            .then(|| LAUNCH + 8.0 * results * parts as f64 / machine.memory_rate / multiprocessors);
        let limits =
            [each * (steps * one_step + ends), traffic / machine.memory_rate / multiprocessors];
        let cycles = limits.iter().map(|cycles| cycles.powi(4)).sum::<f64>().powf(0.25);
        is_legal.then_some(Plan { cycles: cycles + packing + joining.unwrap_or(0.0), ..plan })
    };
    let quickest = |shape| {
        let plans = [1, 2, 4, 8, 16, 32, 64].into_iter().filter_map(|parts| timed(shape, parts));
        plans.min_by(|a, b| a.cycles.total_cmp(&b.cycles))
    };
    let mut plans: Vec<_> = shapes.iter().filter_map(quickest).collect();
    plans.sort_by(|a, b| a.cycles.total_cmp(&b.cycles));
    plans
}
