//! Notes how long a call takes, and warns where that is far from what the card can do.

use nestrel_dsl::ir::*;
use nestrel_dsl::{Result, Target};

use super::estimate::{Estimate, Limit, Timed, least, whole};
use super::sample::Sampler;
use crate::context::Context;
use crate::machine::Machine;
use crate::notes::{Times, duration, push_new};

/// How many times its bound a schedule may take without a warning.
const MAX_SLOWDOWN: f64 = 20.0;
/// Loops that are shorter are not worth a word.
const MANY_TRIPS: f64 = 16.0;

/// Records the least time for the program as it was written.
pub fn least_time(program: &mut Program, context: &mut Context) -> Result<()> {
    if let Some(machine) = &context.machine {
        let (cycles, limit) =
            least(program, machine, &context.choices.sizes, &mut context.facts(program));
        context.notes.least = (cycles / machine.clock, limit.name());
    }
    Ok(())
}

/// Records how much of the mapped program is spread over threads.
pub fn parallel_share(program: &mut Program, context: &mut Context) -> Result<()> {
    // The share is the same on any card.
    if let Some(machine) = Machine::of(&Target::sm_90()) {
        let mut sampler =
            Sampler::new(program, &machine, &context.choices.sizes, &mut context.facts(program));
        let tally = whole(program, &mut sampler);
        context.notes.explanation.parallel_share =
            (tally.spread / tally.operations.max(1.0)).min(1.0);
    }
    Ok(())
}

/// Records the time of the call and of each launch, if the sizes are known well enough.
pub fn times(program: &mut Program, context: &mut Context) -> Result<()> {
    let (mut facts, sizes) = (context.facts(program), &context.choices.sizes);
    let is_exact = |at: usize, var| {
        sizes.get(at).is_some_and(Option::is_some) || facts.range_of(var).as_constant().is_some()
    };
    let integers = || program.signature.integers().map(|it| it.1).enumerate();
    let are_exact = integers().all(|(at, var)| is_exact(at, var));
    let are_near =
        integers().all(|(at, var)| is_exact(at, var) || facts.range_of(var).max < i32::MAX.into());
    let Some(machine) =
        context.machine.as_ref().filter(|_| are_near && context.choices.exaggeration == 0)
    else {
        return Ok(());
    };
    let mut estimate = Estimate::of(program, machine, sizes, &mut facts);
    estimate.waits += f64::from(u8::from(context.fault_record.is_some() && estimate.waits == 0.0));
    let Some(slowest) = estimate.launches.iter().max_by(|a, b| a.cycles.total_cmp(&b.cycles))
    else {
        return Ok(());
    };

    let notes = &mut context.notes;
    let (estimated, launches) = (
        estimate.cycles() / machine.clock,
        estimate.launches.iter().map(|it| it.times).sum::<f64>(),
    );
    let (least, bound) = (notes.least.0.min(estimated), notes.least.1);
    let (launches, waits) = (launches.round() as u64, estimate.waits.round() as u64);
    notes.explanation.times =
        Some(Times { estimated, limit: slowest.limit.name(), least, bound, launches, waits });
    for Timed { launch, cycles, limit, times, blocks, tally, .. } in &estimate.launches {
        notes.grids.extend(are_exact.then(|| (launch.name.clone(), *blocks)));
        let often = if *times > 1.5 { format!(" in {times:.0} launches") } else { String::new() };
        let line = format!(
            "`{}`: {}{often}, held by {}",
            launch.name,
            duration(cycles / machine.clock),
            limit.name()
        );
        notes.explanation.launch_times.push(line);
        for (&at, (name, trips, _)) in tally.loops.iter().filter(|it| it.1.1 >= MANY_TRIPS) {
            let over = if name.is_empty() {
                "a loop that can end early".into()
            } else {
                format!("`{name}`")
            };
            let line = format!(
                "{}: {over}: about {trips:.0} steps, for `{}`",
                program[SiteId(at)],
                launch.name
            );
            push_new(&mut notes.explanation.in_order, line);
        }
    }
    let temporaries = estimate
        .temporaries
        .iter()
        .map(|(array, bytes)| format!("`{}`: {bytes:.0} bytes", program[*array].name));
    notes.explanation.temporaries = temporaries.collect();

    let is_asked =
        notes.explanation.serial_loops.iter().any(|it| it.dependence.contains("#[serial]"));
    // The bound keeps the arrays on chip between time steps, which no schedule can.
    let takes_steps = slowest.times > 1.5 && slowest.limit == Limit::Memory;
    // Tiles are quick, whatever is guessed of how many of them data asks for.
    let is_excused = is_asked || takes_steps || slowest.tally.multiplications > 0.0;
    if estimated > MAX_SLOWDOWN * least && notes.warnings.is_empty() && !is_excused {
        let cause = cause(slowest, program, context);
        let (name, slowdown) = (&program.signature.name, estimated / least);
        context.notes.warnings.push(format!(
            "`{name}` takes about {slowdown:.0} times the least that the card allows: {cause}"
        ));
    }
    Ok(())
}

/// What makes a launch slow, and what the user can do about it.
fn cause(slowest: &Timed<'_>, program: &Program, context: &Context) -> String {
    let (notes, Timed { tally, limit, at, .. }) = (&context.notes, slowest);
    let long = tally.loops.iter().filter(|it| it.1.1 >= MANY_TRIPS);
    let held =
        long.filter_map(|(&at, (_, _, all))| Some((notes.serial_at(&program[SiteId(at)])?, *all)));
    let innermost = held.max_by(|a, b| a.1.total_cmp(&b.1)).map(|it| notes.advice(it.0));
    let scattered = tally.most_scattered.filter(|_| *limit == Limit::Caches).map(|(_, array, at)| {
        let (name, at) = (&program[array].name, &program[at]);
        format!("{at}: neighbouring threads touch elements of `{name}` that lie far apart; order its axes so that the last follows a parallel loop")
    });
    scattered.or(innermost).unwrap_or_else(|| {
        let mend = match limit {
            Limit::Launches => "give each launch more work, or replay the call as a graph",
            Limit::Latency => "give it more iterations that are independent, as by a batch",
            _ => "write it as separate nests, each with its own arrays",
        };
        format!("{}: the nest is held by {}; {mend}", program[*at], limit.name())
    })
}
