//! The whole compiler, as one list of passes. The program is verified after each.

use nestrel_dsl::ir::{Level, Program};
use nestrel_dsl::{Error, ErrorKind, Result};

use crate::context::Context;
use crate::explain;
use crate::host::*;
use crate::loops::*;
use crate::lower::{self, launch, prefetch, vectorise};
use crate::plan::{self, extents, flatten, gather, layers, map};
use crate::prove::*;
use crate::raise::*;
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
    InOrder: explain::serial_loops, layers::run, plan::product::channels::run;
    InOrder: flatten::run, extents::run, map::run, explain::parallel_share, gather::run;
};

/// Writes what each thread and the host do, which leaves the `gpu` stage.
pub const TO_GPU: &[Pass] = passes! {
    Launches: lower::product::run, launch::run, prefetch::run, vectorise::run, printing::run;
    Launches: transfers::run, explain::transfers_and_checks, faults::run;
    Scheduled: arguments::run;
};

impl Context {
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
