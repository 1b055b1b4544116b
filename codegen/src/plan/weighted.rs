//! The ways to tile a weighted sum, and a model of the time that each takes.

use std::fmt;

use nestrel_dsl::ir::*;

use super::product::OLDEST_ARCH;
use crate::analysis::facts::Facts;
use crate::analysis::layout::offset;
use crate::analysis::transitions::Expressions;
use crate::context::Context;
use crate::machine::{BARRIER, LAUNCH, MEMORY_LATENCY, Machine, WARP};
use crate::raise::contraction::is_narrow;
use crate::raise::contraction::piece::points;
use crate::raise::formula::Node;
use crate::raise::weighted::Weighted;

/// What multiplies.
#[derive(Clone, Copy, PartialEq)]
pub enum Unit {
    /// A few lanes share each key, and read it straight from memory. Each warp works alone.
    Lanes,
    /// Each warp, on the tensor cores.
    Warp,
    /// Each group of four warps, on Hopper's tensor cores, fed by the copy engine.
    Bulk,
}

#[derive(Clone, Copy)]
pub struct Plan {
    pub unit: Unit,
    /// The type of the factors, as they are multiplied.
    pub ty: Type,
    /// The rows and the columns of a tile, and the keys of one step.
    pub rows: i128,
    pub columns: i128,
    pub keys: i128,
    /// The warps that multiply, the steps that shared memory holds, and the blocks on a multiprocessor.
    pub warps: i128,
    pub stages: i128,
    pub resident: i128,
    /// Whether the weights of one step are worked out during the products of another.
    pub overlaps: bool,
    /// The halves whose sum stands for one weight. Three are as accurate as an `f32`.
    pub pieces: i128,
    /// The tiles among which the keys of a row are shared.
    pub parts: i128,
    pub cycles: f64,
}

/// Unit, warps, keys, stages, resident blocks and overlapping; then the share of its time for which an
/// H100 multiplies, if keys and values are 64 wide and if they are 128 wide.
type Shape = (Unit, i128, i128, i128, i128, bool, [f64; 2]);

const SHAPES: &[Shape] = &[
    (Unit::Bulk, 8, 128, 3, 1, true, [0.44, 0.63]),
    (Unit::Bulk, 8, 128, 3, 1, false, [0.39, 0.56]),
    (Unit::Bulk, 8, 64, 4, 1, true, [0.37, 0.52]),
    (Unit::Bulk, 8, 64, 3, 1, false, [0.32, 0.48]),
    (Unit::Bulk, 4, 64, 3, 2, true, [0.36, 0.41]),
    (Unit::Bulk, 4, 64, 4, 3, true, [0.44, 0.44]),
    (Unit::Warp, 8, 64, 3, 1, false, [0.24, 0.30]),
    (Unit::Warp, 4, 64, 3, 2, false, [0.27, 0.33]),
    (Unit::Warp, 4, 32, 3, 2, false, [0.23, 0.29]),
    (Unit::Warp, 1, 32, 3, 4, false, [0.12, 0.14]),
];

/// The most columns of a tile on the tensor cores.
const MAX_COLUMNS: i128 = 128;
/// The registers of a thread beside its factors and sums.
const SPARE_REGISTERS: i128 = 36;
/// The elements of a key that one lane takes, and the most rows of a warp, without tensor cores.
pub const RUN: i128 = 8;
const MAX_LANE_ROWS: i128 = 8;
const MAX_PARTS: i128 = 128;

/// Keys or values as they lie in memory: `offset` is `pitch * key + within a line + rest`.
pub struct Lines {
    pub load: Value,
    pub array: ArrayId,
    pub pitch: Index,
    pub rest: Index,
}

/// Factor 1 or 2, if it is a matrix of halves whose lines are aligned.
pub fn lines(form: &Weighted, side: usize, program: &Program) -> Option<Lines> {
    let (Op::Cast, &[load]) = form.formulas.operation(form.factors[side])? else { return None };
    let Node::Load(from) = form.formulas.node(load)? else { return None };
    let ((along, count), array) = ([form.depth, form.column][side - 1], &program[from.array]);
    let start = offset(from, program) - Index::from(along);
    let is_whole =
        form.bounds[&load].iter().chain([&start]).all(|it| !form.formulas.follows(it, along));
    let is_aligned = array.aligned && count % RUN == 0 && start.exact_div(&RUN.into()).is_some();
    let (pitch, rest) = start.linear_in(form.key).unwrap_or((Index::ZERO, start));
    (array.ty.is_half() && is_whole && is_aligned).then_some(Lines {
        load,
        array: from.array,
        pitch,
        rest,
    })
}

impl Lines {
    /// The whole array as the copy engine sees it, and where the factor starts: within a line, and
    /// along the lines. What it fetches beyond the factor is weighed by zero.
    pub fn map(
        &self,
        form: &Weighted,
        width: i128,
        program: &Program,
        facts: &mut Facts,
    ) -> Option<(TensorMap, [Index; 2])> {
        let (mark, formulas) = (facts.mark(), &form.formulas);
        form.batch.iter().for_each(|(var, count)| facts.count(*var, count));
        let (line, within) = self.rest.split(&self.pitch);
        let count = program[self.array].element_count().exact_div(&self.pitch);
        let is_outer = |var: Var| {
            formulas.node(var.into()).is_none() && form.batch.iter().all(|axis| axis.0 != var)
        };
        let fits = !formulas.follows(&self.rest, form.key)
            && !self.pitch.any_var(&|var| !is_outer(var))
            && facts.proves_below(&within, &(&self.pitch - width + 1))
            && count
                .iter()
                .chain([&self.pitch])
                .all(|it| facts.range(it).min > 0 && facts.range(it).fits(Type::I32));
        facts.leave(mark);
        let axes =
            vec![(self.pitch.clone(), Index::ONE), (count.filter(|_| fits)?, self.pitch.clone())];
        Some((
            TensorMap {
                array: self.array,
                offset: Index::ZERO,
                axes,
                lines: Index::ZERO,
                rounds: false,
            },
            [within, line],
        ))
    }
}

impl Plan {
    /// The lanes that share a key, without tensor cores.
    pub fn sharers(form: &Weighted) -> i128 {
        (form.depth.1.max(form.column.1) as u32).div_ceil(RUN as u32).next_power_of_two().into()
    }

    /// The panels in which a line of keys and one of values lie in shared memory.
    pub fn panels(&self, form: &Weighted) -> [i128; 2] {
        [form.depth.1, self.columns].map(|width| match (width + LINE - 1) / LINE {
            3 if self.unit == Unit::Warp => 4,
            panels => panels,
        })
    }

    /// The registers that each thread which multiplies can have.
    pub fn registers(&self) -> i128 {
        match (self.unit, self.warps) {
            (Unit::Bulk, 8) => 240,
            (Unit::Bulk, _) => 2048 / (self.warps + 1) / self.resident / 8 * 8,
            _ => 255,
        }
    }

    fn shared_bytes(&self, form: &Weighted) -> i128 {
        self.stages * (self.panels(form).iter().sum::<i128>() * self.keys * LINE * 2 + 32)
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let how = match self.unit {
            Unit::Lanes => "in registers",
            Unit::Warp => "on the tensor cores by warps",
            Unit::Bulk => "on the tensor cores, fed by the copy engine",
        };
        write!(f, "two products and the weights between them in one pass, {how}: ")?;
        write!(f, "tiles of {} rows, {} keys at a time", self.rows, self.keys)?;
        if self.parts > 1 { write!(f, ", with the keys in {} parts", self.parts) } else { Ok(()) }
    }
}

/// The half that all three factors are, and in how many pieces the weights have to be.
fn halves(form: &Weighted, program: &Program) -> Option<(Type, i128)> {
    let is_exact =
        |half: &Type| form.factors.iter().all(|&it| is_narrow(it, *half, &form.formulas, 8));
    // Only a weight of at most one is known to fit the range of `f16`.
    let is_plain = form.mixed.1 == Scalar::float(Type::F32, 1.0).into();
    let half = [Type::BF16, Type::F16]
        .into_iter()
        .find(is_exact)
        .filter(|&it| is_plain || it == Type::BF16)?;
    let mut results =
        form.outputs.iter().filter(|it| form.formulas.depends(it.value, form.mixed.0));
    let floats = program[form.at].floats;
    let may_round =
        results.all(|it| it.value.ty() == half) || form.rounds_to == Some(half) || floats.fast_math;
    Some((half, if may_round { 1 } else { 3 }))
}

/// Every plan that the target can run, the quickest first.
pub fn ranked(
    form: &Weighted,
    program: &Program,
    facts: &mut Facts,
    context: &Context,
) -> Vec<Plan> {
    let Some(machine @ Machine { gpu, multiprocessors, .. }) = &context.machine else {
        return Vec::new();
    };
    let (width, all_columns) = (form.depth.1, form.column.1);
    let in_bulk = gpu.arch == 90
        && !context.choices.portable
        && [(1, width), (2, all_columns)].into_iter().all(|(side, width)| {
            lines(form, side, program)
                .is_some_and(|it| it.map(form, width, program, facts).is_some())
        });
    let mark = facts.mark();
    form.batch.iter().chain(&form.rows).for_each(|(var, count)| facts.count(*var, count));
    let [batch, rows, keys] =
        [points(&form.batch), points(&form.rows), &form.range[1] - &form.range[0]]
            .map(|it| facts.estimate(&it).max(1.0));
    let most_rows = facts.range(&points(&form.rows)).max.max(1);
    facts.leave(mark);

    let halves = halves(form, program).filter(|_| gpu.arch >= OLDEST_ARCH);
    let element = |side| if form.is_wide(side) { 4 } else { 2 };
    let key_bytes = (width * element(1) + all_columns * element(2)) as f64;
    let mut plans = Vec::new();
    for &(unit, warps, keys, stages, resident, overlaps, shares) in SHAPES {
        let Some((ty, pieces)) = halves.filter(|_| unit == Unit::Warp || in_bulk) else { continue };
        let panels = (all_columns + MAX_COLUMNS - 1) / MAX_COLUMNS;
        let columns = if panels > 1 { MAX_COLUMNS } else { (all_columns + 15) / 16 * 16 };
        // Where both products have one shape and neither overlaps the other, ptxas 13.0 can give the
        // weights the registers in which the rows wait for the next tile.
        if unit == Unit::Bulk && !overlaps && keys == columns {
            continue;
        }
        let mut plan = Plan {
            unit,
            ty,
            rows: 16 * warps,
            columns,
            keys,
            warps,
            stages,
            resident,
            overlaps,
            pieces,
            parts: 1,
            cycles: 0.0,
        };
        let room = |plan: &Plan| {
            i128::from(gpu.shared_bytes_per_block + 1024) / (plan.shared_bytes(form) + 1024)
        };
        while room(&plan) < resident && plan.stages > 2 {
            plan.stages -= 1;
        }
        plan.resident = resident.min(room(&plan));
        let weights = if overlaps || pieces > 1 { pieces * keys / 4 } else { 0 };
        if plan.resident == 0
            || columns / 2 + width / 4 + keys / 2 + weights + SPARE_REGISTERS > plan.registers()
        {
            continue;
        }
        // Warps get half of Hopper's tensor cores at best, and all of another card's.
        let rate = if unit == Unit::Bulk { 4096.0 } else { 4.0 * machine.tensor_rate.min(1024.0) };
        let rate = rate * shares[usize::from(width > 64)] * plan.resident as f64 / resident as f64;
        plans.push((
            plan,
            (plan.rows * keys * (width + pieces * columns)) as f64 / rate,
            plan.resident as f64,
        ));
    }
    let sharers = Plan::sharers(form);
    for (rows, turns) in [(MAX_LANE_ROWS, 2), (4, 4), (2, 4), (1, 8)] {
        let (rows, keys) = (rows.min(most_rows), turns * i128::from(WARP) / sharers);
        let (unit, ty, columns) = (Unit::Lanes, Type::F32, all_columns);
        let plan = Plan {
            unit,
            ty,
            rows,
            columns,
            keys,
            warps: 1,
            stages: 1,
            resident: 0,
            overlaps: false,
            pieces: 1,
            parts: 1,
            cycles: 0.0,
        };
        let operations = turns * (4 * RUN + rows * (2 * RUN + 2 * i128::from(sharers.ilog2()) + 8))
            + rows * (RUN + 6);
        plans.push((
            plan,
            operations as f64 * f64::from(WARP) / machine.lanes / 0.5,
            if rows > 4 { 8.0 } else { 12.0 },
        ));
    }

    let timed = |&(plan, one_step, resident): &(Plan, f64, f64), parts: i128| {
        let tiles = batch
            * (rows / plan.rows as f64).ceil()
            * (all_columns as f64 / plan.columns as f64).ceil()
            * parts as f64;
        let steps = (keys / plan.keys as f64 / parts as f64).ceil();
        let (each, bytes) = ((tiles / multiprocessors).ceil(), plan.keys as f64 * key_bytes);
        let together = each.min(resident);
        // A lone warp has a quarter of a multiprocessor, and waits for each of its results.
        let idle = (6.0 / (together * plan.warps as f64)).max(1.0);
        let waits = 1.5 * MEMORY_LATENCY / (plan.stages as f64 - 1.0).max(1.0) / together;
        // Keys that no other tile reads come from memory, of which no multiprocessor gets much more than its share.
        let rate =
            if rows > plan.rows as f64 { machine.cache_rate } else { 1.4 * machine.memory_rate };
        let one_step = (one_step * idle).max(bytes / rate).max(waits);
        let ends = (3.0 * MEMORY_LATENCY + 2.0 * BARRIER) * (each / together).ceil() / each;
        let partials =
            if parts > 1 { 8.0 * batch * rows * (all_columns * parts) as f64 } else { 0.0 };
        let joining = if parts > 1 {
            LAUNCH / 2.0 + 8.0 * parts as f64 + machine.streaming(partials)
        } else {
            0.0
        };
        let limits =
            [each * (steps * one_step + ends), machine.streaming(batch * keys * key_bytes)];
        let cycles = limits.iter().map(|cycles| cycles.powi(4)).sum::<f64>().powf(0.25);
        Plan { parts, cycles: cycles + joining, ..plan }
    };
    let quickest = |shape| {
        let parts = (1..=MAX_PARTS).filter(|&parts| {
            parts <= 8 || parts % (parts as u32).next_power_of_two().div_ceil(8) as i128 == 0
        });
        parts.map(|parts| timed(shape, parts)).min_by(|a, b| a.cycles.total_cmp(&b.cycles))
    };
    let mut plans: Vec<_> = plans.iter().filter_map(quickest).collect();
    plans.sort_by(|a, b| a.cycles.total_cmp(&b.cycles));
    plans
}
