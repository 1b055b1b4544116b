//! The time that a plan takes, as a function of the sizes which the host can work out too.
//!
//! The constants for groups of warps are fitted to timings of 2,000 plans at 55 shapes on an H100. There,
//! the plan that seems quickest takes 5% longer than the one that is, in geometric mean.

use std::ops::{Add, Mul};

use nestrel_dsl::ir::*;

use super::factor::{DEPTH, Route, Way};
use super::tiling::{Plan, SLAB, Unit};
use crate::machine::{BARRIER, LAUNCH, MEMORY_LATENCY, Machine};

/// From the start of a copy until the multiplications can use it, by threads and by the copy engine.
const LATENCY: [f64; 2] = [MEMORY_LATENCY + 2.0 * BARRIER, 1850.0];
/// What handing a stage to a group and back takes: in any case, for each box, and in a pair.
const HANDOVER: [f64; 3] = [150.0, 28.0, 65.0];
/// What a launch takes to start and end, what pairs add to that, and a launch that starts under another.
const START: [f64; 3] = [2800.0, 350.0, 1300.0];
/// What the second cache gives all copy engines at once, and one, relative to what threads get of it.
const CROWDED: f64 = 2.0;
const ALONE: f64 = 1.42;
/// The fewest steps in a part of the depth, and the most parts.
const PART_STEPS: i128 = 4;
pub const MAX_PARTS: i128 = 128;

/// A number that is known now, or that the host works out at a call.
pub trait Count: Clone + Add<Output = Self> + Mul<Output = Self> {
    fn of(number: f64) -> Self;
    /// The quotient, rounded up.
    fn over(&self, divisor: i128) -> Self;
    /// The quotient, rounded down.
    fn per(&self, divisor: &Self) -> Self;
    fn scaled(&self, factor: f64) -> Self;
    fn most(&self, other: &Self) -> Self;
    fn least(&self, other: &Self) -> Self;
}

impl Count for f64 {
    fn of(number: f64) -> Self {
        number
    }
    fn over(&self, divisor: i128) -> Self {
        (self / divisor as i64 as f64).ceil()
    }
    fn per(&self, divisor: &Self) -> Self {
        (self / divisor).floor()
    }
    fn scaled(&self, factor: f64) -> Self {
        self * factor
    }
    fn most(&self, other: &Self) -> Self {
        self.max(*other)
    }
    fn least(&self, other: &Self) -> Self {
        self.min(*other)
    }
}

impl Count for Index {
    fn of(number: f64) -> Self {
        (number as i128).into()
    }
    fn over(&self, divisor: i128) -> Self {
        self.ceil_div(&divisor.into())
    }
    fn per(&self, divisor: &Self) -> Self {
        self.floor_div(divisor)
    }
    fn scaled(&self, factor: f64) -> Self {
        (self * (factor * 1_048_576.0) as i128).floor_div(&(1 << 20).into())
    }
    fn most(&self, other: &Self) -> Self {
        self.maximum(other)
    }
    fn least(&self, other: &Self) -> Self {
        self.minimum(other)
    }
}

/// What the times of one product's plans depend on.
pub struct Prices {
    pub machine: Machine,
    pub sides: [Side; 2],
    pub sum: Type,
    /// The operations that make a term, and those of the epilogue.
    pub term: f64,
    pub epilogue: f64,
    /// The bytes of a result, and whether the copy engine can write it.
    pub result: (f64, bool),
    pub has_groups: bool,
    /// Whether groups differ in their rows, columns or depth.
    pub ragged: [bool; 3],
    pub most_rows: f64,
}

pub struct Side {
    /// The bytes in memory for each element, and the operations that compute one or find it.
    pub bytes: f64,
    pub operations: f64,
    /// The side along which the elements lie there.
    pub along: usize,
}

#[derive(Clone, Copy, PartialEq)]
pub struct Priced {
    pub plan: Plan,
    /// The cycles of a step on a multiprocessor that has other work, and on one that has none.
    pub step: [f64; 2],
    /// What a tile takes beside its steps, without its epilogue and with it.
    pub ends: [f64; 2],
}

impl Prices {
    pub fn of(&self, plan: Plan) -> Priced {
        Priced {
            plan,
            step: self.step(&plan),
            ends: [1.0, self.epilogue].map(|operations| self.ends(&plan, operations)),
        }
    }

    /// Integers of eight bytes take as long as Hopper's doubles.
    fn lanes(&self) -> f64 {
        self.machine.lanes_for(self.sum)
            / if self.sum.bytes() == 8 && !self.sum.is_float() { 2.0 } else { 1.0 }
    }

    /// The multiprocessors, or their pairs.
    pub fn workers(&self, plan: &Plan) -> i128 {
        (self.machine.gpu.multiprocessors / if plan.pair.is_some() { 2 } else { 1 }).max(1).into()
    }

    /// The parts into which `plan` cuts the depth at these sizes.
    pub fn parts<C: Count>(&self, plan: &Plan, sizes: &[C; 4]) -> C {
        let ([batch, rows, columns, depth], of) = (sizes, |number: i128| C::of(number as f64));
        if plan.waves == 0 {
            return of(plan.parts);
        }
        let tiles = batch.clone() * rows.over(plan.span(0)) * columns.over(plan.span(1));
        let filling = of(self.workers(plan) * plan.waves).per(&tiles.most(&of(1)));
        filling.least(&depth.per(&of(plan.tile[2] * PART_STEPS))).least(&of(MAX_PARTS)).most(&of(1))
    }

    pub fn without_tiles(&self, sizes: &[f64; 4]) -> f64 {
        let (terms, machine) = (sizes.iter().product::<f64>(), &self.machine);
        let each = match self.sum.bytes() {
            // Threads share each long sum, and then load both factors of every term.
            _ if terms / sizes[3] < machine.ample_threads() && sizes[3] >= 256.0 => 10.0,
            4 => 128.0 / 52.0,
            _ => 64.0 / 24.0,
        };
        let arithmetic = terms * (self.term - 1.0 + each) / self.lanes() / machine.multiprocessors;
        let bytes = terms
            * (self.sides[0].bytes / sizes[2]
                + self.sides[1].bytes / sizes[1]
                + self.result.0 / sizes[3]);
        START[0]
            + MEMORY_LATENCY
            + arithmetic.max(machine.streaming(bytes) * if bytes > self.held() { 1.2 } else { 0.5 })
    }

    /// Arrays of so many bytes are taken to be in the cache.
    fn held(&self) -> f64 {
        0.64 * self.machine.cache_bytes
    }

    /// `bind` names a part that is used more than once.
    pub fn cycles<C: Count>(
        &self,
        Priced { plan, step, ends }: &Priced,
        sizes: &[C; 4],
        bind: &mut dyn FnMut(C) -> C,
    ) -> C {
        let ([batch, rows, columns, depth], machine) = (sizes.clone(), &self.machine);
        let times = |count: &C, by: f64| count.clone() * C::of(by);
        let along = |side: usize| sizes[1 + side].over(plan.span(side));
        // Uneven groups end in half a tile, on average.
        let in_all = [0, 1].map(|side| match self.ragged[side] {
            true => bind(
                (batch.clone() * (sizes[1 + side].clone() + C::of(plan.span(side) as f64 / 2.0)))
                    .over(plan.span(side)),
            ),
            false => bind(batch.clone() * along(side)),
        });
        let tiles = if self.ragged[1] {
            in_all[1].clone() * along(0)
        } else {
            in_all[0].clone() * along(1)
        };
        let parts = bind(self.parts(plan, sizes)).most(&C::of(1.0));
        let each = bind((tiles * parts.clone()).over(self.workers(plan)));
        let steps = bind((depth.over(plan.tile[2]) + parts.clone() + C::of(-1.0)).per(&parts));
        let lanes = plan.teams * plan.resident;
        let ends = ends[usize::from(plan.parts == 1)];
        let shown = ends / if plan.teams > 1 { 5.0 } else { lanes as f64 };
        let by_work = each.clone() * (times(&steps, step[0]) + C::of(shown)) + C::of(ends - shown);
        let own = bind(by_work.most(&(each.over(lanes) * (times(&steps, step[1]) + C::of(ends)))));

        let (results, width) = (batch.clone() * rows * columns, plan.ty.bytes() as f64);
        let [to_cache, to_memory] = [CROWDED * machine.cache_rate, machine.memory_rate]
            .map(|it| it * machine.multiprocessors);
        let (mut cached, written) = (
            results.scaled(2.3 * self.result.0 / to_cache),
            results.scaled(self.result.0 / to_memory),
        );
        let mut factors = C::of(0.0);
        let mut more = C::of(START[0] + if plan.pair.is_some() { START[1] } else { 0.0 });
        if self.has_groups {
            more = more + times(&batch, 40.0);
        }
        for (side, (&Side { bytes, along: lies, .. }, route)) in
            self.sides.iter().zip(plan.routes).enumerate()
        {
            let elements =
                times(&(sizes[1 + side].clone() * depth.clone()), [1.0, plan.rights as f64][side]);
            let fetched =
                if route.way == Way::Registers { bytes.clamp(width / 4.0, width) } else { width };
            cached =
                cached + (elements.clone() * in_all[1 - side].clone()).scaled(fetched / to_cache);
            let elements = elements * batch.clone();
            factors =
                factors + elements.scaled(if route.packs { width } else { bytes } / to_memory);
            if route.packs {
                let turning = if route.along == lies { 1.2 } else { 4.0 };
                more =
                    more + C::of(LAUNCH) + elements.scaled(turning * (bytes + width) / to_memory);
            }
        }
        if plan.parts > 1 {
            // The copy engine writes the parts of groups under their next tiles.
            let each = if plan.unit == Unit::Group { 30.0 } else { 35.0 };
            more =
                more + C::of(START[2]) + (C::of(110.0) + results.scaled(each / to_cache)) * parts;
        }
        // Limits that are close to each other add up in part.
        let (cached, factors) = (bind(cached), bind(factors));
        let stored = bind(factors.clone() + written);
        let missed = |all: &C| (times(all, 3.0) + C::of(-3.0 * self.held() / to_memory)).least(all);
        // Factors that do not stay in the cache come from it at half the rate.
        let slower = cached.least(&times(&missed(&factors), 4.0)).most(&C::of(0.0));
        let traffic =
            bind((cached.clone() + slower).most(&missed(&stored)).most(&stored.scaled(0.5)));
        let both = (own.clone() + traffic.clone()).scaled(0.6);
        own.most(&traffic).most(&both) + (own + times(&cached, 6.0)).scaled(0.02) + more
    }

    fn multiplying(&self, plan: &Plan) -> f64 {
        let (terms, is_wide) =
            ((plan.tile.iter().product::<i128>() * plan.rights) as f64, plan.ty.bytes() == 8);
        let slowdown = match plan.unit {
            // The additions of 8-bit floats' sums are hidden only behind another group's multiplies.
            Unit::Group if plan.ty.is_eighth() && plan.warps[0] == 4 => 1.7,
            Unit::Group if plan.ty.is_eighth() => 1.2 + 8.0 / plan.tile[0] as f64,
            Unit::Group if plan.tile[0] == SLAB => 1.12,
            Unit::Group => 1.06,
            // Warps get half of Hopper's tensor cores at best, and all of another card's.
            Unit::Warp if !is_wide => (1200.0 / self.machine.tensor_rate).max(1.0),
            Unit::Warp => 64.0 / self.lanes(),
            Unit::Thread => {
                let reading = if plan.routes[0].lies == DEPTH { 1.08 } else { 1.0 };
                self.term * reading * if is_wide { 64.0 } else { 128.0 } / self.lanes()
            }
        };
        terms * slowdown / plan.rate
    }

    fn step(&self, plan: &Plan) -> [f64; 2] {
        let ([rows, columns, depth], machine) = (plan.tile.map(|it| it as f64), &self.machine);
        let (lines, multiplying) = ([rows, columns * plan.rights as f64], self.multiplying(plan));
        let fetching = |side: usize| {
            let (Route { way, run, packs, .. }, Side { operations, .. }) =
                (plan.routes[side], &self.sides[side]);
            let each = match way {
                Way::Boxes => 0.0,
                Way::Copies => (4.0 + if packs { 0.0 } else { *operations / 2.0 }) / run as f64,
                // Warps that multiply doubles are measured to stand still this long for a computed one.
                Way::Registers if plan.unit == Unit::Warp && plan.ty.bytes() == 8 => 200.0,
                Way::Registers if run == 1 => 10.0 + operations,
                Way::Registers => 4.0,
            };
            lines[side] * depth * each / machine.lanes
        };
        let (fetching, bytes) = (
            fetching(0) + fetching(1),
            (rows.min(self.most_rows) + lines[1]) * depth * plan.ty.bytes() as f64,
        );
        let (arriving, ahead) = (bytes / machine.cache_rate / ALONE, (plan.stages - 1) as f64);
        if plan.unit != Unit::Group {
            // With one warp for each of its four schedulers, a multiprocessor often waits.
            let (busy, idling) = (
                (multiplying + fetching / 2.0).max(arriving),
                if plan.threads() <= 128 { 1.3 } else { 1.0 },
            );
            return [
                busy,
                (busy * idling).max(LATENCY[0] / if plan.computes() { 1.0 } else { ahead }),
            ];
        }
        let boxes = |side: usize| match plan.routes[side] {
            Route { way: Way::Boxes, lies: DEPTH, .. } => (plan.tile[2] / line(plan.ty)) as f64,
            Route { way: Way::Boxes, .. } => lines[side] / LINE as f64,
            _ => 0.0,
        };
        let handing = HANDOVER[0]
            + HANDOVER[1] * (boxes(0) + boxes(1))
            + if plan.pair.is_some() { HANDOVER[2] } else { 0.0 };
        let joined = |times: [f64; 3]| {
            times.iter().map(|it| it.powi(5)).sum::<f64>().powf(0.2).max(arriving)
        };
        if !plan.computes() {
            return [joined([multiplying, handing + 3.0 * fetching, LATENCY[1] / ahead]); 2];
        }
        // A group waits for its loads and then computes, while the others do the same for other steps.
        let in_turn = (handing + LATENCY[1] + 2.2 * fetching) / plan.feeders as f64;
        [0.0, in_turn].map(|waiting| joined([multiplying, 1.4 * fetching, waiting]))
    }

    fn ends(&self, plan: &Plan, operations: f64) -> f64 {
        let results = (plan.tile[0] * plan.tile[1]) as f64;
        // With most registers taken by sums, few results are worked on at a time.
        let crowding =
            if plan.unit == Unit::Group { (plan.held() as f64 / 128.0).max(1.0) } else { 1.0 };
        let computing = results * operations * crowding / self.machine.lanes;
        if plan.unit != Unit::Group {
            return 1.5 * LATENCY[0] + computing + 0.08 * results;
        }
        // Columns that fill no line are stored by the threads that hold them.
        let rest = (plan.tile[0] * (plan.tile[1] % (128.0 / self.result.0) as i128)) as f64;
        let storing = match (plan.slots, self.result.1) {
            (0, _) => 0.2 * results,
            (_, true) => 0.015 * self.result.0 * results + 0.14 * rest + 160.0 * rest.min(1.0),
            (_, false) => 0.15 * results + 1.5 * rest,
        };
        BARRIER + (computing + storing) * if plan.warps[0] == 4 { 1.3 } else { 1.0 }
    }
}
