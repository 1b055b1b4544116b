//! Moves a parallel loop outside a serial one, where its iterations stay independent there.
//!
//! ```text
//! for i in 0..M {                               for j in 0..N {
//!     for j in 0..N { s[j] += a[[i, j]]; }  =>      for i in 0..M { s[j] += a[[i, j]]; }
//! }                                             }
//! ```

use nestrel_dsl::Result;
use nestrel_dsl::ir::*;

use crate::analysis::dependence::conflict;
use crate::analysis::facts::{Facts, rewrite_upwards};
use crate::pipeline::Context;
use crate::rewrite::with_body;

pub fn run(program: &mut Program, context: &mut Context) -> Result<()> {
    let mut facts = context.facts(program);
    with_body(program, |program, body| {
        rewrite_upwards(body, &mut facts, &mut |mut stmt, facts, out| {
            push_inwards(&mut stmt, program, facts);
            out.push(stmt);
        });
    });
    Ok(())
}

fn push_inwards(stmt: &mut Stmt, program: &Program, facts: &mut Facts) {
    let StmtKind::For(outer @ Loop { mapping: Mapping::Serial, .. }) = &stmt.kind else { return };
    let [Stmt { kind: StmtKind::For(inner), .. }] = &outer.body[..] else { return };
    let unpinned = outer.hints.mapping.is_none()
        && outer.hints.tile.is_empty()
        && inner.hints == Hints::default();
    // Under a loop that does not run, nothing holds a count to the size of any array.
    let may_spin = inner.count.any_var(&|var| facts.range_of(var).max > MAX_COUNT)
        && !facts.proves(&(&outer.count - 1));
    if inner.mapping != Mapping::Parallel
        || !unpinned
        || may_spin
        || inner.count.mentions(outer.var)
        || conflict(stmt, inner.var, program, facts).is_some()
    {
        return;
    }
    let Some(mut swapped) = stmt.blocks_mut().next().and_then(Vec::pop) else { return };
    std::mem::swap(stmt, &mut swapped);
    let mark = facts.enter(stmt, 0);
    for (body, inner_body) in stmt.blocks_mut().zip(swapped.blocks_mut()) {
        std::mem::swap(body, inner_body);
    }
    push_inwards(&mut swapped, program, facts);
    if let Some(body) = stmt.blocks_mut().next() {
        body.push(swapped);
    }
    facts.leave(mark);
}
