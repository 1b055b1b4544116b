//! How long a call takes with its arrays on the device, and the least that the card's rates allow.

use nestrel_dsl::ir::*;

use super::sample::{LANES, Sampler, Tally, is_seldom};
use crate::analysis::effects::contains;
use crate::analysis::facts::Facts;
use crate::machine::{LAUNCH, Machine, WAIT, WARP};

/// The warps that are followed through each launch.
const SAMPLES: usize = 6;
/// What a thread is taken to need, unless its launch says more.
const REGISTERS: f64 = 48.0;
/// The share of its peak that a busy unit reaches.
const EFFICIENCY: f64 = 0.8;

/// What keeps work from ending sooner.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Limit {
    Memory,
    Caches,
    Arithmetic,
    TensorCores,
    Latency,
    Launches,
}

impl Limit {
    pub fn name(self) -> &'static str {
        match self {
            Self::Memory => "memory bandwidth",
            Self::Caches => "the caches and shared memory",
            Self::Arithmetic => "arithmetic",
            Self::TensorCores => "the tensor cores",
            Self::Latency => "threads that wait on their own steps",
            Self::Launches => "launches",
        }
    }
}

fn greatest<const N: usize>(times: [(f64, Limit); N]) -> (f64, Limit) {
    times.into_iter().fold((0.0, Limit::Launches), |most, it| if it.0 > most.0 { it } else { most })
}

/// One place at which a kernel is launched, over all the times that it is.
pub struct Timed<'a> {
    pub launch: &'a Launch,
    pub at: SiteId,
    pub times: f64,
    pub blocks: i128,
    pub cycles: f64,
    pub limit: Limit,
    /// Of one warp, with the host's loops around it.
    pub tally: Tally,
}

#[derive(Default)]
pub struct Estimate<'a> {
    pub launches: Vec<Timed<'a>>,
    pub waits: f64,
    /// The temporaries in global memory, with their bytes.
    pub temporaries: Vec<(ArrayId, f64)>,
}

impl<'a> Estimate<'a> {
    pub fn of(
        program: &'a Program,
        machine: &Machine,
        sizes: &[Option<i128>],
        facts: &mut Facts,
    ) -> Self {
        let (mut estimate, mut sampler) =
            (Self::default(), Sampler::new(program, machine, sizes, facts));
        estimate.host(&program.body, 1.0, &Tally::default(), program, machine, &mut sampler);
        estimate
    }

    pub fn cycles(&self) -> f64 {
        self.launches.iter().map(|it| it.cycles).sum::<f64>() + WAIT * self.waits
    }

    /// `around` holds the host's loops around the block, which runs so many `times`.
    fn host(
        &mut self,
        block: &'a [Stmt],
        times: f64,
        around: &Tally,
        program: &Program,
        machine: &Machine,
        sampler: &mut Sampler<'_>,
    ) {
        for stmt in block {
            match &stmt.kind {
                StmtKind::Launch(launch) => {
                    let mut timed = time(launch, stmt.at, machine, sampler);
                    timed.tally.add(around, 1.0);
                    (timed.times, timed.cycles) = (timed.times * times, timed.cycles * times);
                    match self.launches.iter_mut().find(|it| std::ptr::eq(it.launch, launch)) {
                        Some(known) => {
                            (known.times, known.cycles) =
                                (known.times + timed.times, known.cycles + timed.cycles)
                        }
                        None => self.launches.push(timed),
                    }
                }
                _ if is_seldom(stmt) => {}
                StmtKind::For(Loop { var, count, body, .. })
                | StmtKind::Repeat(Repeat { var, limit: count, body, .. }) => {
                    let is_known =
                        !sampler.is_data(count) && sampler.number(count) < i32::MAX.into();
                    let trips = if is_known { sampler.number(count).max(0) as f64 } else { 64.0 };
                    let name = if let StmtKind::For(each) = &stmt.kind {
                        each.name.clone()
                    } else {
                        Default::default()
                    };
                    let mut within = around.clone();
                    within.note_loop(stmt.at, &name, trips, 1.0);
                    // The middle comes first, since its grid is the one that is shown.
                    let fractions: &[f64] =
                        if around.loops.is_empty() { &[0.5, 0.17, 0.83] } else { &[0.5] };
                    for fraction in fractions.iter().filter(|_| trips > 0.0) {
                        sampler.set(*var, (fraction * trips) as i128);
                        self.host(
                            body,
                            times * trips / fractions.len() as f64,
                            &within,
                            program,
                            machine,
                            sampler,
                        );
                    }
                }
                StmtKind::If { condition, then, otherwise } => {
                    let taken =
                        if sampler.truth(*condition).unwrap_or(true) { then } else { otherwise };
                    self.host(taken, times, around, program, machine, sampler);
                }
                StmtKind::Copy { to, .. }
                    if program[*to].space == Space::Host
                        && program[*to].origin != Origin::Param =>
                {
                    self.waits += times
                }
                StmtKind::Alloc(array)
                    if program[*array].space == Space::Global
                        && program[*array].origin == Origin::Temporary =>
                {
                    let is_new = program[*array].rank() > 0
                        && self.temporaries.iter().all(|it| it.0 != *array);
                    self.temporaries.extend(is_new.then(|| (*array, sampler.bytes(*array))));
                }
                _ => _ = sampler.run(std::slice::from_ref(stmt), 1, 1.0, 0.5),
            }
        }
    }
}

fn time<'a>(
    launch: &'a Launch,
    at: SiteId,
    machine: &Machine,
    sampler: &mut Sampler<'_>,
) -> Timed<'a> {
    let blocks = match sampler.is_data(&launch.blocks) {
        true => machine.multiprocessors as i128,
        false => sampler.number(&launch.blocks).max(0),
    };
    let (per_block, grid) = (launch.threads.div_ceil(WARP) as usize, blocks as f64);
    let (warps, mut tally, mut alone) = (grid * per_block as f64, Tally::default(), 0.0f64);
    for sample in (0..SAMPLES).filter(|_| blocks > 0) {
        let fraction = |step: f64| (0.5 + sample as f64 * step).fract();
        sampler.set(launch.block_var, (fraction(0.618) * grid) as i128);
        sampler.set_threads(
            launch.thread_var,
            ((2 * sample + 1) * per_block / (2 * SAMPLES)) as i64 * i64::from(WARP),
        );
        let (own, cycles) = sampler.run(
            &launch.body,
            LANES.min(launch.threads as usize),
            warps,
            fraction(0.382 / 2.0),
        );
        tally.add(&own, 1.0 / SAMPLES as f64);
        alone = alone.max(cycles);
    }
    let mapped = launch.maps.iter().map(|map| sampler.bytes(map.array));
    let moved = tally
        .traffic
        .iter()
        .flat_map(|(&array, bytes)| bytes.map(|it| (it * warps).min(sampler.bytes(array))));
    let bytes = moved.chain(mapped).sum::<f64>() + tally.wasted * warps;
    let rate = if bytes < machine.cache_bytes / 2.0 {
        machine.cache_rate * 0.6
    } else {
        machine.memory_rate
    };

    let shared = sampler.number(&launch.shared_bytes) as f64;
    let resident = if launch.resident > 0 {
        launch.resident.into()
    } else {
        machine.resident_blocks(launch.threads.into(), REGISTERS, shared)
    };
    // The warps of the busiest multiprocessor.
    let busiest = (grid / machine.multiprocessors).ceil() * per_block as f64 / EFFICIENCY;
    let terms = [
        (bytes / rate / machine.multiprocessors, Limit::Memory),
        (
            (busiest * tally.lines).max(busiest * tally.cached_bytes / machine.cache_rate),
            Limit::Caches,
        ),
        (busiest * tally.operations * f64::from(WARP) / machine.lanes, Limit::Arithmetic),
        (busiest * tally.multiplications / machine.tensor_rate, Limit::TensorCores),
        (alone / EFFICIENCY * (grid / machine.multiprocessors / resident).max(1.0), Limit::Latency),
    ];
    // Units overlap only in part, so those that are nearly as busy add to the busiest.
    let (cycles, limit) =
        (terms.iter().map(|it| it.0.powi(2)).sum::<f64>().sqrt(), greatest(terms).1);
    let (times, limit) =
        (f64::from(u8::from(blocks > 0)), if cycles < LAUNCH { Limit::Launches } else { limit });
    Timed { launch, at, times, blocks, cycles: times * (cycles + LAUNCH), limit, tally }
}

/// What a program without launches does in all, as one thread.
pub fn whole(program: &Program, sampler: &mut Sampler<'_>) -> Tally {
    let mut tally = Tally::default();
    for fraction in [0.17, 0.5, 0.83] {
        tally.add(&sampler.run(&program.body, 1, 1.0, fraction).0, 1.0 / 3.0);
    }
    tally
}

/// The least cycles for a program as it was written: one launch, which moves each element of its
/// arguments once and does its arithmetic at the card's peak.
pub fn least(
    program: &Program,
    machine: &Machine,
    sizes: &[Option<i128>],
    facts: &mut Facts,
) -> (f64, Limit) {
    let mut sampler = Sampler::new(program, machine, sizes, facts);
    let tally = whole(program, &mut sampler);
    let arguments = tally.traffic.iter().filter(|it| program[*it.0].origin != Origin::Temporary);
    let bytes: f64 =
        arguments.map(|(&array, bytes)| bytes[0].max(bytes[1]).min(sampler.bytes(array))).sum();
    let widens = |kind: &StmtKind| matches!(kind, StmtKind::Load { var, .. } if var.ty.is_narrow());
    let (rate, unit) = match contains(&program.body, &widens) {
        true => (machine.tensor_rate, Limit::TensorCores),
        false => (machine.lanes, Limit::Arithmetic),
    };
    let memory =
        if bytes < machine.cache_bytes / 2.0 { machine.cache_rate } else { machine.memory_rate };
    greatest([
        (LAUNCH, Limit::Launches),
        (bytes / memory / machine.multiprocessors, Limit::Memory),
        (tally.arithmetic / 1.2 / rate / machine.multiprocessors, unit),
    ])
}
