//! Makes nests perfect, by moving what stands between two parallel loops into the inner one.
//!
//! ```text
//! for i in 0..M {                          for i in 0..M {
//!     let s = scale[i];             =>         for j in 0..N { let s = scale[i]; .. }
//!     for j in 0..N { .. }                 }
//! }
//! ```

use nestrel_dsl::Result;
use nestrel_dsl::ir::*;

use crate::analysis::effects::Effects;
use crate::analysis::facts::Facts;
use crate::analysis::work::own_cost;
use crate::context::Context;
use crate::edit::{rewrite_downwards, with_body};

/// The most operations that are worth repeating in each iteration of the inner loop.
const MAX_COST: f64 = 64.0;

pub fn run(program: &mut Program, context: &mut Context) -> Result<()> {
    let mut facts = context.facts(program);
    with_body(program, |program, body| block(body, program, &mut facts));
    Ok(())
}

/// As [`run`], for a block at whose start `facts` hold.
pub fn block(body: &mut Block, program: &Program, facts: &mut Facts) {
    let mark = facts.mark();
    rewrite_downwards(body, facts, &mut |mut stmt, facts, out| {
        if let StmtKind::For(each) = &mut stmt.kind {
            sink(&mut each.body, program, facts);
        }
        out.push(stmt);
    });
    facts.leave(mark);
}

fn sink(body: &mut Block, program: &Program, facts: &Facts) {
    let Some((last @ Stmt { kind: StmtKind::For(inner), .. }, prefix)) = body.split_last() else {
        return;
    };
    let simple = |stmt: &Stmt| {
        matches!(stmt.kind, StmtKind::Let { .. } | StmtKind::Load { .. } | StmtKind::Check(_))
    };
    if inner.mapping != Mapping::Parallel
        || inner.hints != Hints::default()
        || !prefix.iter().all(simple)
    {
        return;
    }
    let effects = Effects::of(prefix, program);
    let cheap = prefix.iter().map(|stmt| own_cost(stmt, program)).sum::<f64>() <= MAX_COST;
    let sizes_the_loop = inner.count.any_var(&|var| effects.defines.contains(&var));
    let loses_a_check = effects.checks && facts.range(&inner.count).min < 1;
    let overwritten = !effects.reads.is_disjoint(&Effects::of_stmt(last, program).writes);
    if cheap && !sizes_the_loop && !loses_a_check && !overwritten {
        let prefix: Block = body.drain(..body.len() - 1).collect();
        if let StmtKind::For(inner) = &mut body[0].kind {
            inner.body.splice(0..0, prefix);
        }
    }
}
