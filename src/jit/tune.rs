//! Times other schedules than the cost models' own, and keeps the quickest.

use std::io::{IsTerminal, Write};
use std::time::{Duration, Instant};

use nestrel_codegen::{Choices, Compilation};
use nestrel_dsl::Assumptions;
use nestrel_dsl::ir::Program;
use nestrel_runtime::glue::{self, Caller, Scratch};

use super::cache::{Compiled, Picks};
use super::on_compiler_thread;
use super::variants::finish;
use crate::kernel::{self, Shared};
use crate::{Arg, Device, ErrorKind, Kernel, Result};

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
    sizes: Vec<Option<i128>>,
    scratch: Scratch<'a, 'b>,
    start: Instant,
    budget: Duration,
}

impl Kernel {
    /// Times other schedules for a call with these arguments, and keeps the quickest for calls of
    /// such sizes: in this process, in the cache, and in what [`Kernel::compile`] makes afterwards.
    ///
    /// The calls run on copies, so the arguments keep their values. The default schedule and any
    /// earlier winner are always timed; no other is started once `budget` is spent. Progress goes
    /// to stderr.
    ///
    /// # Errors
    ///
    /// As [`Kernel::call`] with these arguments, or no room for the copies.
    pub fn tune(&self, device: &Device, args: &[Arg<'_>], budget: Duration) -> Result<Tuned> {
        let (start, shared) = (Instant::now(), self.shared()?);
        let Shared { program, caller, variants, .. } = shared;
        let (integers, layouts) = caller.describe(device, args)?;
        let assumptions = variants.assumptions(program, device, &integers, &layouts)?;
        let earlier = variants.earlier_winner(program, device, &assumptions)?;
        let scratch = Scratch::new(device, args)?;
        let sizes = integers.into_iter().map(Some).collect();
        let tuner = Tuner { program, device, assumptions, sizes, scratch, start, budget };
        let (Trial { choices, compiled, .. }, tuned) = tuner.search(earlier)?;
        variants.replace(
            self.shared()?,
            device,
            Compiled { tuned: Some((choices.picks, choices.sizes)), ..compiled },
        )?;
        caller.forget();
        Ok(tuned)
    }
}

impl Tuner<'_, '_> {
    /// Tries each decision in turn, with the earlier ones as they came out best.
    fn search(mut self, earlier: Option<Picks>) -> Result<(Trial, Tuned)> {
        let mut best = self.time(&[], &self.sizes.clone())?;
        let mut tuned = Tuned { schedules: 1, default: best.time, best: best.time };
        if let Some((picks, sizes)) =
            earlier.filter(|it| (&it.0, &it.1) != (&best.choices.picks, &self.sizes))
        {
            self.challenge(&picks, &sizes, &mut best, &mut tuned)?;
        }
        let mut decision = 0;
        while let Some(&options) = best.choices.options.get(decision) {
            let mut picks = best.choices.picks[..=decision].to_vec();
            let held = picks[decision];
            for option in (0..options).filter(|&option| option != held) {
                if self.has_time() {
                    picks[decision] = option;
                    self.challenge(&picks, &best.choices.sizes.clone(), &mut best, &mut tuned)?;
                }
            }
            decision += 1;
        }
        self.show(&tuned, true);
        Ok((best, tuned))
    }

    fn has_time(&self) -> bool {
        self.start.elapsed() < self.budget
    }

    fn challenge(
        &mut self,
        picks: &[usize],
        sizes: &[Option<i128>],
        best: &mut Trial,
        tuned: &mut Tuned,
    ) -> Result<()> {
        self.show(tuned, false);
        match self.time(picks, sizes) {
            Ok(trial) => {
                if trial.time < best.time.mul_f64(MARGIN) {
                    *best = trial;
                }
                (tuned.schedules, tuned.best) = (tuned.schedules + 1, best.time);
            }
            // A schedule may need more of the card than the default one does.
            Err(error) if matches!(error.kind(), ErrorKind::Compile | ErrorKind::OutOfMemory) => {
                tracing::warn!(?picks, "tuning skips a schedule: {error}");
            }
            Err(error) => return Err(error),
        }
        Ok(())
    }

    fn time(&mut self, picks: &[usize], sizes: &[Option<i128>]) -> Result<Trial> {
        let Self { program, device, ref assumptions, .. } = *self;
        let (choices, compiled) = on_compiler_thread(|| {
            let compilation = Compilation::new(
                program,
                device.target(),
                assumptions,
                Choices { sizes: sizes.into(), ..Choices::starting(picks) },
            )?;
            Ok((compilation.choices.clone(), finish(compilation, device)?))
        })?;
        glue::count_variant(device, true);
        let (caller, loaded) = (Caller::new(program), kernel::load(device, &compiled.executable)?);
        let (start, mut time) = (Instant::now(), Duration::MAX);
        for calls in 1..=CALLS {
            let mut args = self.scratch.fresh()?;
            let call = || caller.call(device, &mut args, &|_, _| Ok(loaded.clone())).map(drop);
            time = time.min(device.profile(call)?.total());
            // The first call is cold.
            if !self.has_time() || (calls > 1 && start.elapsed() >= PER_SCHEDULE) {
                break;
            }
        }
        tracing::debug!(?picks, ?time);
        Ok(Trial { choices, compiled, time })
    }

    /// A terminal gets one line that changes, and a log only the outcome.
    fn show(&self, Tuned { schedules, default, best }: &Tuned, is_last: bool) {
        let (name, spent, budget) =
            (&self.program.signature.name, self.start.elapsed(), self.budget);
        let line = format!(
            "tuning `{name}`: {schedules} schedules in {spent:.1?} of {budget:.1?}; \
             {best:.1?} a call, from {default:.1?}"
        );
        let mut stderr = std::io::stderr();
        // A closed stderr is no reason to fail.
        let _ = match (stderr.is_terminal(), is_last) {
            (true, true) => writeln!(stderr, "\r\x1b[K{line}"),
            (true, false) => write!(stderr, "\r\x1b[K{line}"),
            (false, true) => writeln!(stderr, "{line}"),
            (false, false) => Ok(()),
        };
    }
}
