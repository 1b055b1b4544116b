//! The whole compiler, as phases of passes. The program is verified after each.

use nestrel_dsl::ir::{Level, Program};
use nestrel_dsl::{Error, ErrorKind, Result};

use crate::context::Context;
use crate::explain;
use crate::host::*;
use crate::loops::*;
use crate::lower::{self, launch, prefetch, vectorise};
use crate::plan::{self, counts, extents, flatten, gather, layers, map};
use crate::prove::*;
use crate::raise::*;
use crate::timing::timed;

pub struct Pass {
    name: &'static str,
    run: fn(&mut Program, &mut Context) -> Result<()>,
}

/// Passes with one purpose.
pub struct Phase {
    name: &'static str,
    passes: &'static [Pass],
    gives: Level,
}

macro_rules! phases {
    ($($name:ident -> $level:ident { $($pass:path),+ $(,)? })+) => {
        &[$(Phase {
            name: stringify!($name),
            passes: &[$(Pass { name: stringify!($pass), run: $pass }),+],
            gives: Level::$level,
        }),+]
    };
}

/// Settles what the accesses of unordered loops mean, before any pass relies on their order.
pub const TO_ATOMIC: &[Phase] = phases! {
    interleave -> InOrder { unordered::start }
};

/// Proves what can be proved, which leaves the `affine` stage.
pub const TO_AFFINE: &[Phase] = phases! {
    specialise -> InOrder { specialise::run, simplify::run, untile::run, stages::run }
    // What a hoisted check establishes proves others.
    prove -> InOrder { hoist_checks::run, simplify::run, dead_code::run }
};

/// Finds the parallelism and decides where it runs, which leaves the `tiled` stage.
pub const TO_TILED: &[Phase] = phases! {
    classify -> InOrder { explain::least_time, parallelise::run, early_checks::run, segments::run, shadow::run }
    // Loops that are lowered as a whole are sealed before any pass can pull them apart.
    seal -> InOrder { widen::run, weighted::find::run, shifts::run, own_rows::for_registers, registers::run }
    free -> InOrder {
        pivots::run, snapshot::run, distribute::serial::run, sink::run, interchange::run, promote::run,
        split_range::run, skew::run, carry::run,
        // The loops that these passes make have bounds and guards that are often constant.
        simplify::run, dead_code::run,
        widen::run,
        // They are not classified yet.
        parallelise::run,
        privatise::run,
    }
    fuse -> InOrder {
        ping_pong::run, fuse::run, old_state::run, fuse::steps::run, fuse::siblings::run, distribute::products::run,
        // A product that stands alone has new neighbours, for its prologue and its epilogue.
        sink::run, fuse::run,
        square::run, distribute::sums::run, fuse::rows::run, activations::run, roots::run,
    }
    unroll -> InOrder {
        split_views::run, unroll::run,
        // Counters have become constants, and stores have met their loads.
        simplify::run, dead_code::run, sink::run,
    }
    raise -> InOrder {
        by_key::run,
        // An update that is atomic holds no loop in order.
        parallelise::run,
        folds::run, contraction::partial::run, unordered::finish, parallelise::honour_attributes,
    }
    // What is left in order may still be run by many threads.
    speculate -> InOrder { swaps::run, explain::serial_loops, skip_ahead::run, own_rows::run }
    plan -> InOrder {
        layers::run, plan::layouts::run, plan::product::channels::run, flatten::run, extents::run, counts::run, map::run,
        explain::parallel_share, gather::run,
    }
};

/// Writes what each thread and the host do, which leaves the `gpu` stage.
pub const TO_GPU: &[Phase] = phases! {
    lower -> Launches {
        lower::weighted::run, lower::product::run, lower::folds::run, launch::run, lower::flags::run, prefetch::run, vectorise::run,
        lower::branches::run, lower::side_by_side::run,
    }
    host -> Launches { printing::run, transfers::run, explain::times, explain::transfers_and_checks, faults::run, overlap::run }
    call -> Scheduled { arguments::run }
};

impl Context {
    pub fn run(&mut self, phases: &[Phase], program: &mut Program) -> Result<()> {
        for (phase, pass) in
            phases.iter().flat_map(|it| it.passes.iter().map(move |pass| (it, pass)))
        {
            timed(pass.name, || (pass.run)(program, self))?;
            tracing::trace!("after {}, in {}:\n{program}", pass.name, phase.name);
            timed("verify", || program.verify(phase.gives)).map_err(|error| {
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
