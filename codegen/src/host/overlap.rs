//! Lets each brief launch start while the one before it still runs, from Hopper on (programmatic
//! dependent launch). It waits for that one's end before it touches memory, so only its start is hidden.
//!
//! ```text
//! launch { y[i] = 2.0 * x[i]; }    =>    launch { let the next start; wait for those before; y[i] = 2.0 * x[i]; }
//! ```
//!
//! The first launch of a call never starts early, so nothing from before the call is still under way.

use nestrel_dsl::Result;
use nestrel_dsl::ir::*;

use crate::analysis::effects::{contains, is_loop};
use crate::analysis::work::is_brief;
use crate::context::Context;
use crate::edit::{rewrite_downwards, with_body};

const OLDEST_ARCH: u32 = 90;

fn is_launch(kind: &StmtKind) -> bool {
    matches!(kind, StmtKind::Launch(_))
}

pub fn run(program: &mut Program, context: &mut Context) -> Result<()> {
    let (mut launches, mut facts) = (0, context.facts(program));
    walk(&program.body, &mut |stmt| {
        let repeats = is_loop(&stmt.kind) && stmt.blocks().any(|it| contains(it, &is_launch));
        launches += usize::from(is_launch(&stmt.kind) || repeats);
    });
    if launches < 2 || context.target.gpu().is_none_or(|gpu| gpu.arch < OLDEST_ARCH) {
        return Ok(());
    }
    with_body(program, |program, body| {
        rewrite_downwards(body, &mut facts, &mut |mut stmt, facts, out| {
            // The blocks of a long launch are better placed once the card is empty.
            let is_brief = is_launch(&stmt.kind) && is_brief(&stmt, program, facts);
            if let StmtKind::Launch(launch) = &mut stmt.kind
                && is_brief
                && !contains(&launch.body, &|it| matches!(it, StmtKind::GridBarrier(_)))
            {
                let steps = [TileOp::LetNextStart, TileOp::AwaitEarlier].map(TileStmt::new);
                launch.body.splice(0..0, steps.map(|it| StmtKind::Tile(it.into()).at(stmt.at)));
            }
            out.push(stmt);
        })
    });
    Ok(())
}
