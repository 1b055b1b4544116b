//! Lists what each launch takes from the host, and holds it against the limits of the target.

use nestrel_dsl::Result;
use nestrel_dsl::ir::*;

use crate::analysis::effects::{Effects, for_each_use};
use crate::analysis::facts::inspect;
use crate::pipeline::Context;
use crate::rewrite::{for_each_launch, with_body};

pub fn run(program: &mut Program, context: &mut Context) -> Result<()> {
    with_body(program, |program, body| {
        for_each_launch(body, &mut |launch, _| {
            let Effects { reads, writes, mut uses, .. } = Effects::of(&launch.body, program);
            for (array, offset) in &launch.shared {
                offset.for_each_var(&mut |var| _ = uses.insert(var));
                for_each_use(&StmtKind::Alloc(*array).at(SiteId::default()), program, &mut |var| {
                    _ = uses.insert(var)
                });
            }
            uses.retain(|var| ![launch.block_var, launch.thread_var].contains(var));
            let arrays =
                reads.union(&writes).filter(|&&array| program[array].space != Space::Shared);
            launch.args = arrays
                .copied()
                .map(LaunchArg::Array)
                .chain(uses.into_iter().map(LaunchArg::Scalar))
                .collect();
        });
    });
    let mut outcome = Ok(());
    inspect(&program.body, &mut context.facts(program), &mut |stmt, facts| {
        if let (StmtKind::Launch(launch), Some(gpu), Ok(())) =
            (&stmt.kind, context.target.gpu(), &outcome)
        {
            // What depends on the call is checked again, with the registers, when it is launched.
            let [blocks, bytes] = [&launch.blocks, &launch.shared_bytes]
                .map(|index| facts.range(index).min.max(0) as u64);
            outcome = gpu
                .check_launch(blocks, launch.threads, bytes, 0, launch.args.len())
                .map_err(|error| error.at(&program[stmt.at]));
        }
    });
    outcome
}
