//! The whole compiler, as one list of passes. The program is verified after each.

use nestrel_dsl::ir::{ArrayId, Level, MAX_COUNT, Program};
use nestrel_dsl::{Assumptions, Error, ErrorKind, Result, Target};

use crate::Choices;
use crate::analysis::facts::Facts;
use crate::analysis::interval::Interval;
use crate::explain::{self, Notes};
use crate::passes::*;
use crate::schedule::*;
use crate::timing::timed;

pub struct Pass {
    name: &'static str,
    run: fn(&mut Program, &mut Context) -> Result<()>,
    gives: Level,
}

macro_rules! passes {
    ($($level:ident: $($pass:path),+;)+) => {
        &[$($(Pass { name: stringify!($pass), run: $pass, gives: Level::$level }),+),+]
    };
}

/// Proves what can be proved, which leaves the `affine` stage.
pub const TO_AFFINE: &[Pass] = passes! {
    InOrder: specialise::run, simplify::run, untile::run;
    InOrder: hoist_checks::run, simplify::run, dead_code::run;
};

/// Finds the parallelism and decides where it runs, which leaves the `tiled` stage.
pub const TO_TILED: &[Pass] = passes! {
    InOrder: parallelise::run, snapshot::run, distribute::serial::run, sink::run, interchange::run;
    InOrder: promote::run, split_range::run, skew::run, carry::run, simplify::run, dead_code::run;
    InOrder: widen::run, parallelise::run, privatise::run;
    InOrder: ping_pong::run, fuse::run, fuse::steps::run, fuse::siblings::run;
    InOrder: distribute::products::run, sink::run, fuse::run, square::run, distribute::sums::run;
    InOrder: fuse::rows::run, activations::run;
    InOrder: split_views::run, unroll::run, simplify::run, dead_code::run, sink::run;
    InOrder: scatter::run, parallelise::run, accumulate::run, parallelise::honour_attributes;
    InOrder: explain::serial_loops, layers::run, product::channels::run;
    InOrder: flatten::run, extents::run, map::run, explain::parallel_share, gather::run;
};

/// Writes what each thread and the host do, which leaves the `gpu` stage.
pub const TO_GPU: &[Pass] = passes! {
    Launches: product::run, launch::run, prefetch::run, vectorise::run, printing::run;
    Launches: transfers::run, explain::transfers_and_checks, faults::run;
    Scheduled: arguments::run;
};

/// What passes know besides the program, and the few things that they leave for later ones.
pub struct Context {
    pub target: Target,
    pub assumptions: Assumptions,
    pub choices: Choices,
    pub notes: Notes,
    /// The arguments and results that are wholly written before anything reads them.
    pub overwritten: Vec<ArrayId>,
    /// Where launches record a fault, if any can have one.
    pub fault_record: Option<ArrayId>,
}

impl Context {
    pub fn new(target: &Target, assumptions: &Assumptions) -> Self {
        let (target, assumptions) = (target.clone(), assumptions.clone());
        Self {
            target,
            assumptions,
            choices: Choices::default(),
            notes: Notes::default(),
            overwritten: Vec::new(),
            fault_record: None,
        }
    }

    /// What holds when `program` starts.
    pub fn facts(&self, program: &Program) -> Facts {
        let mut facts = Facts::exaggerating(self.choices.exaggeration);
        for ((_, var), range) in program.signature.integers().zip(&self.assumptions.ranges) {
            facts.set_range(var, Interval { min: range.min, max: range.max });
        }
        for &stride in program.arrays.iter().flat_map(|array| &array.strides) {
            facts.set_range(stride, Interval { min: 0, max: MAX_COUNT });
        }
        for (array, _) in program.signature.arrays() {
            program[array].shape.iter().for_each(|extent| facts.assume(extent.clone()));
            facts.assume(-program[array].element_count() + MAX_COUNT);
        }
        facts
    }

    pub fn run(&mut self, passes: &[Pass], program: &mut Program) -> Result<()> {
        for pass in passes {
            timed(pass.name, || (pass.run)(program, self))?;
            tracing::trace!("after {}:\n{program}", pass.name);
            timed("verify", || program.verify(pass.gives)).map_err(|error| {
                let message = format!(
                    "`{}` left a malformed program, which is a bug in Nestrel: {error}",
                    pass.name
                );
                Error::new(ErrorKind::Compile, message)
            })?;
        }
        Ok(())
    }
}
