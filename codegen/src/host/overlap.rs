//! Lets each brief launch start while the one before it still runs, from Hopper on (programmatic
//! dependent launch). It waits for that one's end before it touches memory, so only its start is hidden.
//!
//! ```text
//! launch { y[i] = 2.0 * x[i]; }    =>    launch { let the next start; wait for those before; y[i] = 2.0 * x[i]; }
//! ```
//!
//! A load of what no launch of the call writes may move ahead of that wait, so the first launch of a call
//! does not start early. The exception is a product by groups of warps: it has much to set up, and
//! little to gain from such loads. It lets the next start only after its own wait.

use nestrel_dsl::Result;
use nestrel_dsl::ir::*;

use crate::analysis::effects::{Effects, contains, is_loop};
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
    if context.target.gpu().is_none_or(|gpu| gpu.arch < OLDEST_ARCH) {
        return Ok(());
    }
    with_body(program, |program, body| {
        rewrite_downwards(body, &mut facts, &mut |mut stmt, facts, out| {
            // The blocks of a long launch are better placed once the card is empty, unless they stay.
            let is_brief = launches > 1 && is_launch(&stmt.kind) && is_brief(&stmt, program, facts);
            if let StmtKind::Launch(launch) = &mut stmt.kind
                && let Some(steps) = steps(launch, is_brief)
            {
                let steps = steps.map(|op| StmtKind::Tile(TileStmt::new(op).into()).at(stmt.at));
                match stays(launch) {
                    true => insert_late(&mut launch.body, &steps, false, program),
                    false => drop(launch.body.splice(0..0, steps)),
                }
            }
            out.push(stmt);
        })
    });
    Ok(())
}

/// Whether it is a product whose blocks stay for many tiles.
fn stays(launch: &Launch) -> bool {
    contains(
        &launch.body,
        &|it| matches!(it, StmtKind::Tile(it) if matches!(it.op, TileOp::GroupMultiply { .. })),
    )
}

fn steps(launch: &Launch, is_brief: bool) -> Option<[TileOp; 2]> {
    if stays(launch) {
        Some([TileOp::AwaitAnyEarlier, TileOp::LetNextStart])
    } else {
        let is_cooperative = contains(&launch.body, &|it| matches!(it, StmtKind::GridBarrier(_)));
        (is_brief && !is_cooperative).then_some([TileOp::LetNextStart, TileOp::AwaitEarlier])
    }
}

/// Puts `steps` before every way to global memory, and no deeper than at the top of a loop.
fn insert_late(block: &mut Block, steps: &[Stmt], is_in_loop: bool, program: &Program) {
    let touches = |stmt: &Stmt| {
        let Effects { reads, writes, .. } = Effects::without_variables(std::slice::from_ref(stmt));
        reads.union(&writes).any(|&it| !matches!(program[it].space, Space::Shared | Space::Private))
    };
    for at in 0..block.len() {
        let repeats = is_loop(&block[at].kind);
        if !touches(&block[at]) {
            continue;
        } else if block[at].blocks().next().is_none() || is_in_loop {
            return drop(block.splice(at..at, steps.iter().cloned()));
        }
        block[at]
            .blocks_mut()
            .for_each(|inner| insert_late(inner, steps, is_in_loop || repeats, program));
    }
}
