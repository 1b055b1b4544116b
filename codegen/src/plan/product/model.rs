//! The time that a plan takes. It is a function of the sizes, which the host can work out too.
//!
//! The constants for groups of warps are fitted to timings of 2,000 plans at 55 shapes on an H100. There,
//! the plan that seems quickest takes 4% longer than the one that is, in geometric mean.

use nestrel_dsl::ir::*;

use super::factor::{DEPTH, Route, Way, routes};
use super::has_groups;
use super::outlet::outlet;
use super::tiling::{Brief, Plan, SLAB, Unit};
use crate::analysis::effects::Effects;
use crate::analysis::facts::Facts;
use crate::analysis::work::size;
use crate::context::Context;
use crate::machine::{BARRIER, LAUNCH, MEMORY_LATENCY, Machine};
use crate::raise::contraction::Product;

/// From the start of a copy until the multiplications can use it.
const LATENCY: f64 = MEMORY_LATENCY + 2.0 * BARRIER;
/// What handing a stage to a group and back takes: in any case, for each box, and in a pair.
const HANDOVER: [f64; 3] = [200.0, 22.0, 60.0];
/// What a launch takes to start and end, what pairs add to that, and a launch that starts under another.
const START: [i128; 3] = [2800, 300, 1500];
/// What the second cache gives all multiprocessors at once, and one, relative to what threads get of it.
const CROWDED: f64 = 2.0;
const ALONE: f64 = 1.22;
/// The fewest steps in a part of the depth, the most parts, and the most sums that all parts may leave.
const PART_STEPS: i128 = 4;
const MAX_PARTS: i128 = 128;
pub const MAX_PARTIALS: i128 = 1 << 28;

/// The number of products, and their rows, columns and depth.
pub type Sizes = [Index; 4];

pub struct Model {
    machine: Machine,
    /// Each with its sum in one part.
    plans: Vec<Plan>,
    pub sizes: Sizes,
    /// What they are likely to be.
    pub likely: Sizes,
    /// The most results that there can be.
    pub most_results: i128,
    sides: [Side; 2],
    sum: Type,
    /// The operations that make a term, and those of the epilogue.
    term: f64,
    epilogue: f64,
    /// The bytes of a result, and whether the copy engine can write it.
    result: (f64, bool),
    /// Whether groups of the product differ in their rows, columns or depth.
    ragged: [bool; 3],
    has_groups: bool,
}

struct Side {
    /// The bytes in memory for each element, and the operations that compute one or find it.
    bytes: f64,
    operations: f64,
    /// The side along which the elements lie there.
    along: usize,
}

/// Learns the sizes of the call that is being compiled for.
pub fn expecting(facts: &Facts, program: &Program, context: &Context) -> Facts {
    let mut facts = facts.clone();
    for ((_, var), size) in program
        .signature
        .integers()
        .zip(context.choices.planned_for.as_ref().unwrap_or(&context.choices.sizes))
    {
        size.iter().for_each(|&size| facts.expect(var, size));
    }
    facts
}

pub fn estimated(sizes: &Sizes, facts: &Facts) -> Sizes {
    sizes.each_ref().map(|size| Index::from(facts.estimate(size).clamp(1.0, 1e9) as i128))
}

fn number(index: &Index) -> f64 {
    index.as_constant().unwrap_or_default() as f64
}

fn scaled(index: Index, by: f64) -> Index {
    (index * (by * 1_048_576.0) as i128).floor_div(&(1 << 20).into())
}

impl Model {
    /// There is none if the target can run no plan.
    pub fn new(
        product: &Product,
        program: &Program,
        facts: &Facts,
        context: &Context,
    ) -> Option<Self> {
        let (machine, ty, sizes) = (context.machine.clone()?, product.ty(), product.sizes());
        let mut facts = expecting(facts, program, context);
        product.conditions(&facts).into_iter().for_each(|slack| facts.assume(slack));
        let (likely, outlet) = (estimated(&sizes, &facts), outlet(product, program, &facts));
        let is_plain = product.pairing.is_none();
        let is_tensor =
            is_plain && (ty.bytes() < 4 || ty == Type::F32 && program[product.at].floats.tf32);
        let by_warps = is_tensor && !ty.is_eighth() && ty == product.factors[1].ty;
        let units = [
            (Unit::Group, is_tensor && has_groups(context)),
            (Unit::Warp, by_warps || is_plain && ty == Type::F64 && machine.gpu.arch >= 90),
            (Unit::Thread, !is_tensor),
        ];
        let brief = Brief {
            machine: &machine,
            ty,
            rights: product.sums.len() as i128,
            has_outlet: outlet.is_some(),
        };
        let mut plans = Vec::new();
        for (unit, _) in units.into_iter().filter(|it| it.1) {
            let all: Vec<_> = (0..product.factors.len())
                .map(|at| routes(product, at, unit, program, &facts))
                .collect();
            for right in
                all[1].iter().filter(|route| all[2..].iter().all(|others| others.contains(route)))
            {
                plans.extend(all[0].iter().flat_map(|left| brief.plans(unit, [*left, *right])));
            }
        }
        let sides = [0, 1].map(|side| {
            let (piece, bytes) = (&product.factors[side].piece, ty.bytes() as f64);
            let stored = |id: &ArrayId| {
                facts.estimate(&program[*id].element_count()) * program[*id].ty.bytes() as f64
            };
            let stored: f64 = Effects::of(&piece.code, program).reads.iter().map(stored).sum();
            let elements = number(&(&likely[0] * &likely[1 + side] * &likely[3]));
            let along = routes(product, side, Unit::Thread, program, &facts)
                .first()
                .map_or(DEPTH, |it| it.along);
            let operations = (size(&piece.code) + 4 * (piece.axes.concat().len() - 2)) as f64;
            Side { bytes: (stored / elements).min(2.0 * bytes), operations, along }
        });
        let cost = |stmt: &Stmt| match &stmt.kind {
            StmtKind::Let { value: Rvalue::Op(Op::Math(_) | Op::Div, _), .. } => 10.0,
            _ => 0.5,
        };
        (!plans.is_empty()).then(|| Self {
            most_results: facts.range(&(&sizes[0] * &sizes[1] * &sizes[2])).max,
            sum: product.sum_type(),
            term: product
                .pairing
                .as_ref()
                .map_or(1.0, |it| it.code.len() as f64 + f64::from(it.fold != Op::Add)),
            epilogue: product.epilogue.code.iter().map(cost).sum(),
            result: outlet
                .map_or((4.0, false), |it| (it.value.ty().bytes() as f64, it.view.is_some())),
            ragged: product.extents().map(|extent| product.varies(&extent)),
            has_groups: product.groups.is_some(),
            machine,
            plans,
            sizes,
            likely,
            sides,
        })
    }

    /// Integers of eight bytes take as long as Hopper's doubles.
    fn lanes(&self) -> f64 {
        self.machine.lanes_for(self.sum)
            / if self.sum.bytes() == 8 && !self.sum.is_float() { 2.0 } else { 1.0 }
    }

    /// The time that the product would take with a few results for each thread, and no shared memory.
    pub fn without_tiles(&self) -> f64 {
        let each = self.term - 1.0 + if self.sum.bytes() == 4 { 128.0 / 52.0 } else { 64.0 / 24.0 };
        let terms: f64 = self.likely.iter().map(number).product();
        let bytes = |side: usize| self.sides[side].bytes * terms / number(&self.likely[2 - side]);
        let results = self.result.0 * terms / number(&self.likely[3]);
        let arithmetic = terms * each / self.lanes() / self.machine.multiprocessors;
        let bytes = bytes(0) + bytes(1) + results;
        let moving = self.machine.streaming(bytes)
            * if bytes > self.machine.cache_bytes { 1.2 } else { 0.5 };
        START[0] as f64 + MEMORY_LATENCY + arithmetic.max(moving)
    }

    /// That of the best plan.
    pub fn least(&self) -> f64 {
        self.ranked(&self.likely)[0].1
    }

    /// Every plan, with the number of parts that suits it, and the quickest first.
    pub fn ranked(&self, sizes: &Sizes) -> Vec<(Plan, f64)> {
        let quickest = |plan: &Plan| {
            let tiles = number(
                &(&sizes[0] * self.tiles_along(plan, 0, sizes) * self.tiles_along(plan, 1, sizes)),
            );
            let most = (number(&sizes[3]) as i128 / plan.tile[2] / PART_STEPS).min(MAX_PARTS);
            let fill = self.workers(plan) as f64 / tiles;
            let parts = [1, plan.resident, 2 * plan.resident]
                .map(|waves| ((fill * waves as f64) as i128).min(most));
            let parts = parts
                .into_iter()
                .filter(|&parts| parts > 1 && plan.rights == 1 && !self.has_groups);
            let timed = [1]
                .into_iter()
                .chain(parts)
                .map(|parts| Plan { parts, ..*plan })
                .map(|it| (it, self.time(&it, sizes)));
            timed.min_by(|a, b| a.1.total_cmp(&b.1))
        };
        let mut plans: Vec<_> = self.plans.iter().filter_map(quickest).collect();
        plans.sort_by(|a, b| a.1.total_cmp(&b.1));
        plans
    }

    pub fn time(&self, plan: &Plan, sizes: &Sizes) -> f64 {
        number(&self.cycles(plan, sizes, &mut |index| index))
    }

    /// The multiprocessors, or their pairs.
    fn workers(&self, plan: &Plan) -> i128 {
        (self.machine.multiprocessors as i128 / if plan.pair.is_some() { 2 } else { 1 }).max(1)
    }

    fn tiles_along(&self, plan: &Plan, side: usize, sizes: &Sizes) -> Index {
        sizes[1 + side].ceil_div(&plan.span(side).into())
    }

    /// `bind` names a part that is used more than once.
    pub fn cycles(
        &self,
        plan: &Plan,
        sizes: &Sizes,
        bind: &mut dyn FnMut(Index) -> Index,
    ) -> Index {
        let ([batch, rows, columns, depth], machine) = (sizes, &self.machine);
        // Uneven groups end in half a tile, on average.
        let along = [0, 1].map(|side| match self.ragged[side] {
            true => bind(
                (batch * (&sizes[1 + side] + plan.span(side) / 2))
                    .ceil_div(&plan.span(side).into()),
            ),
            false => bind(batch * self.tiles_along(plan, side, sizes)),
        });
        let tiles = match self.ragged[1] {
            true => &along[1] * self.tiles_along(plan, 0, sizes),
            false => &along[0] * self.tiles_along(plan, 1, sizes),
        };
        let each = bind((tiles * plan.parts).ceil_div(&self.workers(plan).into()));
        let steps = bind(depth.ceil_div(&(plan.tile[2] * plan.parts).into()));
        let ([busy, alone], ends, lanes) =
            (self.step(plan), self.ends(plan), plan.teams * plan.resident);
        let shown = if plan.teams > 1 { ends / 5 } else { ends / lanes };
        let by_work = &each * (&steps * busy + shown) + (ends - shown);
        let own = bind(by_work.maximum(&(each.ceil_div(&lanes.into()) * (steps * alone + ends))));

        let (results, width) = (batch * rows * columns, plan.ty.bytes() as f64);
        let [to_cache, to_memory] = [CROWDED * machine.cache_rate, machine.memory_rate]
            .map(|it| it * machine.multiprocessors);
        let mut cached = scaled(results.clone(), 2.3 * self.result.0 / to_cache);
        let mut stored = scaled(results.clone(), self.result.0 / to_memory);
        let mut more = Index::from(START[0] + if plan.pair.is_some() { START[1] } else { 0 })
            + if self.has_groups { batch * 40 } else { Index::ZERO };
        for (side, (Side { bytes, along: lies, .. }, route)) in
            self.sides.iter().zip(plan.routes).enumerate()
        {
            let elements = &sizes[1 + side] * depth * [1, plan.rights][side];
            let fetched =
                if route.way == Way::Registers { bytes.min(width).max(width / 4.0) } else { width };
            cached = cached + scaled(&elements * &along[1 - side], fetched / to_cache);
            stored = stored
                + scaled(&elements * batch, if route.packs { width } else { *bytes } / to_memory);
            if route.packs {
                let turning = if route.along == *lies { 1.2 } else { 4.0 };
                more = more
                    + LAUNCH as i128
                    + scaled(elements * batch, turning * (bytes + width) / to_memory);
            }
        }
        if plan.parts > 1 {
            more =
                more + (START[2] + 70 * plan.parts) + scaled(results * plan.parts, 14.0 / to_cache);
        }
        // Arrays that fit well in the cache are taken to be there. Limits that are close add up in part.
        let (cached, stored, held) =
            (bind(cached), bind(stored), (0.64 * machine.cache_bytes / to_memory) as i128);
        let traffic = bind(cached.maximum(&((&stored - held) * 3).minimum(&stored)));
        own.maximum(&traffic).maximum(&scaled(&own + &traffic, 0.6))
            + scaled(own + cached * 6, 0.02)
            + more
    }

    /// The cycles of a step on a multiprocessor that has other work, and on one that has none.
    fn step(&self, plan: &Plan) -> [i128; 2] {
        let ([rows, columns, depth], machine) = (plan.tile.map(|it| it as f64), &self.machine);
        let (columns, width) = (columns * plan.rights as f64, plan.ty.bytes() as f64);
        let multiplying = depth * rows / plan.rate
            * match plan.unit {
                // The additions of 8-bit floats' sums are hidden only behind another group's multiplies.
                Unit::Group => {
                    columns
                        * match (plan.ty.is_eighth(), plan.warps[0] > 4) {
                            (true, true) => 1.2 + 8.0 / rows,
                            (true, false) => 1.7,
                            (false, _) => {
                                if rows > SLAB as f64 {
                                    1.08
                                } else {
                                    1.16
                                }
                            }
                        }
                }
                // Warps get half of Hopper's tensor cores at best, and all of another card's.
                Unit::Warp if width < 8.0 => columns / (machine.tensor_rate / 1200.0).min(1.0),
                _ => {
                    columns
                        * self.term
                        * if plan.unit == Unit::Thread && plan.routes[0].lies == DEPTH {
                            1.08
                        } else {
                            1.0
                        }
                        * if width == 8.0 { 64.0 } else { 128.0 }
                        / self.lanes()
                }
            };
        let fetching = |side: usize| {
            let (Route { way, run, packs, .. }, Side { operations, .. }) =
                (plan.routes[side], &self.sides[side]);
            let each = match way {
                Way::Boxes => 0.0,
                Way::Copies => (4.0 + if packs { 0.0 } else { *operations / 2.0 }) / run as f64,
                Way::Registers if run == 1 => 10.0 + operations,
                Way::Registers => 4.0,
            };
            [rows, columns][side] * depth * each / machine.lanes
        };
        let fetching = fetching(0) + fetching(1);
        let arriving =
            (rows.min(number(&self.likely[1])).max(rows / 4.0) + columns) * depth * width
                / machine.cache_rate
                / ALONE;
        let computes = plan.routes.iter().any(|route| route.way == Way::Registers);
        let waiting = 1.85 * LATENCY / if computes { 1.0 } else { (plan.stages - 1) as f64 };
        let (busy, alone) = match plan.unit {
            Unit::Group => {
                let boxes = |side: usize| match plan.routes[side] {
                    Route { way: Way::Boxes, lies: DEPTH, .. } => {
                        (plan.tile[2] / line(plan.ty)) as f64
                    }
                    Route { way: Way::Boxes, .. } => [rows, columns][side] / LINE as f64,
                    _ => 0.0,
                };
                // Copies have to be started in time by both blocks of a pair.
                let pairing = if plan.pair.is_some() { HANDOVER[2] + fetching / 2.0 } else { 0.0 };
                let handing = HANDOVER[0] + HANDOVER[1] * (boxes(0) + boxes(1)) + pairing;
                let joined = |times: [f64; 3]| {
                    times.iter().map(|it| it.powi(4)).sum::<f64>().powf(0.25).max(arriving)
                };
                let alone = match computes {
                    true => joined([multiplying, handing + 2.4 * fetching + waiting / 2.0, 0.0]),
                    false => joined([multiplying, handing + 3.0 * fetching, waiting]),
                };
                (
                    if plan.resident > 1 {
                        joined([multiplying, handing, 1.6 * fetching])
                    } else {
                        alone
                    },
                    alone,
                )
            }
            // With one warp for each of its four schedulers, a multiprocessor often waits.
            _ => {
                let busy = (multiplying + fetching / 2.0).max(arriving);
                (busy, (busy * if plan.threads() <= 128 { 1.3 } else { 1.0 }).max(waiting / 1.85))
            }
        };
        [busy as i128, alone as i128]
    }

    /// What a tile takes beside its steps.
    fn ends(&self, plan: &Plan) -> i128 {
        let results = (plan.tile[0] * plan.tile[1]) as f64;
        let computing = if plan.parts > 1 { 1.0 } else { self.epilogue } / self.machine.lanes;
        (match plan.unit {
            Unit::Group => {
                // Columns that fill no line are stored by the threads that hold them.
                let rest = (plan.tile[0] * (plan.tile[1] % (128.0 / self.result.0) as i128)) as f64;
                let storing = match (plan.slots, self.result.1) {
                    (0, _) => 0.2 * results,
                    (_, true) => {
                        0.015 * self.result.0 * results + 0.14 * rest + 160.0 * rest.min(1.0)
                    }
                    (_, false) => 0.15 * results + 1.5 * rest,
                };
                BARRIER
                    + (results * computing + storing) * if plan.warps[0] == 4 { 1.3 } else { 1.0 }
            }
            _ => 1.5 * LATENCY + results * (computing + 0.08),
        }) as i128
    }
}
