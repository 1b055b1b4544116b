//! Times other schedules than the cost models' own, and keeps the quickest.

use std::io::{IsTerminal, Write};
use std::time::{Duration, Instant};

use nestrel_codegen::{Choices, Compilation};
use nestrel_dsl::Assumptions;
use nestrel_dsl::ir::Program;
use nestrel_runtime::glue::{self, Caller, Scratch};

use super::cache::Compiled;
use super::on_compiler_thread;
use super::variants::finish;
use crate::{Arg, Device, Kernel, Result, kernel};

/// A schedule is timed by the quickest of so many calls, or of those that fit in so long.
const CALLS: usize = 20;
const PER_SCHEDULE: Duration = Duration::from_millis(50);
/// A schedule has to take less than this share of the best time to count as quicker.
const MARGIN: f64 = 0.99;

/// What [`Kernel::tune`] found. Times are those that the device spends in one call's launches.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Tuned {
    /// How many schedules were timed, the default among them.
    pub schedules: usize,
    /// The time of the default schedule.
    pub default: Duration,
    /// The time of the schedule that was kept.
    pub best: Duration,
}

struct Trial {
    choices: Choices,
    compiled: Compiled,
    time: Duration,
}

struct Tuner<'a, 'b> {
    program: &'a Program,
    device: &'a Device,
    assumptions: Assumptions,
    scratch: Scratch<'a, 'b>,
}

impl Kernel {
    /// Times other schedules for a call with these arguments, and keeps the quickest for calls of
    /// such sizes: in this process, in the cache, and in what [`Kernel::compile`] makes afterwards.
    ///
    /// The calls run on copies, so the arguments keep their values. No schedule is started once
    /// `budget` is spent. Progress goes to stderr.
    pub fn tune(&self, device: &Device, args: &[Arg<'_>], budget: Duration) -> Result<Tuned> {
        let (start, shared) = (Instant::now(), self.shared()?);
        let (program, (integers, layouts)) =
            (&shared.program, shared.caller.describe(device, args)?);
        let assumptions = shared.variants.assumptions(program, device, &integers, &layouts)?;
        let mut tuner =
            Tuner { program, device, assumptions, scratch: Scratch::new(device, args)? };
        let mut best = tuner.time(&[])?;
        let mut tuned = Tuned { schedules: 1, default: best.time, best: best.time };
        // Each decision in turn, with the earlier ones as they came out best.
        let mut decision = 0;
        while let Some(&options) = best.choices.options.get(decision) {
            let mut picks = best.choices.picks[..=decision].to_vec();
            let usual = picks[decision];
            for option in (0..options).filter(|&option| option != usual && start.elapsed() < budget)
            {
                show(program, &tuned, start, budget, false);
                picks[decision] = option;
                let trial = tuner.time(&picks)?;
                if trial.time < best.time.mul_f64(MARGIN) {
                    best = trial;
                }
                (tuned.schedules, tuned.best) = (tuned.schedules + 1, best.time);
            }
            decision += 1;
        }
        show(program, &tuned, start, budget, true);
        shared.variants.replace(program, device, best.compiled, best.choices.picks);
        shared.caller.forget();
        Ok(tuned)
    }

    /// The same kernel, scheduled with these first [`Choices`], for tests.
    #[doc(hidden)]
    pub fn with_picks(&self, picks: &[usize]) -> Self {
        let kernel = Self::from_program(self.shared().map(|shared| shared.program.clone()));
        if let Ok(shared) = kernel.shared() {
            shared.variants.picks.get_or_init(|| picks.to_vec());
        }
        kernel
    }
}

impl Tuner<'_, '_> {
    fn time(&mut self, picks: &[usize]) -> Result<Trial> {
        let Self { program, device, ref assumptions, .. } = *self;
        let (choices, compiled) = on_compiler_thread(|| {
            let compilation =
                Compilation::new(program, device.target(), assumptions, Choices::starting(picks))?;
            Ok((compilation.choices.clone(), finish(compilation, device)?))
        })?;
        glue::count_variant(device, true);
        let (caller, loaded) = (Caller::new(program), kernel::load(device, &compiled.0)?);
        let (start, mut time) = (Instant::now(), Duration::MAX);
        for _ in (0..CALLS).take_while(|&call| call < 2 || start.elapsed() < PER_SCHEDULE) {
            let mut args = self.scratch.fresh()?;
            let call = || caller.call(device, &mut args, &|_, _| Ok(loaded.clone())).map(drop);
            time = time.min(device.profile(call)?.total());
        }
        tracing::debug!(?picks, ?time);
        Ok(Trial { choices, compiled, time })
    }
}

/// A terminal gets one line that changes, and a log only the outcome.
fn show(program: &Program, tuned: &Tuned, start: Instant, budget: Duration, is_last: bool) {
    let (mut stderr, name) = (std::io::stderr(), &program.signature.name);
    let (clear, end) =
        (if stderr.is_terminal() { "\r\x1b[K" } else { "" }, if is_last { "\n" } else { "" });
    if is_last || !clear.is_empty() {
        let (Tuned { schedules, default, best }, spent) = (tuned, start.elapsed());
        // A closed stderr is no reason to fail.
        let _ = write!(
            stderr,
            "{clear}tuning `{name}`: {schedules} schedules in {spent:.1?} of {budget:.1?}; \
             {best:.1?} a call, from {default:.1?}{end}"
        );
    }
}
