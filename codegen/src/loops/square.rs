//! Lets a triangular loop of a large product start from zero, and skip what it used to leave out.
//! Each factor then depends on only one of the result's axes, so that tiles can share it.
//!
//! ```text
//! for i in 0..M {                                for i in 0..M {
//!     for j in i..M {                      =>        for j in 0..M {
//!         for k .. a[[k, i]] * a[[k, j]]                 if j >= i { for k .. }
//! }   }                                          }   }
//! ```

use nestrel_dsl::Result;
use nestrel_dsl::ir::*;

use crate::analysis::band::free_band;
use crate::analysis::effects::{access_of, contains, is_loop};
use crate::analysis::facts::Facts;
use crate::analysis::work::total;
use crate::context::Context;
use crate::edit::{Renaming, Writer, rewrite_downwards, with_body};

/// A smaller product would not repay the iterations that it skips.
const MANY_TERMS: f64 = 1e6;

pub fn run(program: &mut Program, context: &mut Context) -> Result<()> {
    let mut facts = context.facts(program);
    if context.target.gpu().is_some() {
        with_body(program, |program, body| {
            rewrite_downwards(body, &mut facts, &mut |mut stmt, facts, out| {
                let counters: Vec<_> = free_band(&stmt).iter().map(|each| each.var).collect();
                if counters.len() > 1 && terms(&stmt, facts) >= MANY_TERMS {
                    walk_mut(std::slice::from_mut(&mut stmt), &mut |stmt| {
                        if let StmtKind::For(each) = &mut stmt.kind
                            && let Some(start) = start(each, &counters)
                        {
                            from_zero(each, start, stmt.at, program);
                        }
                    });
                }
                out.push(stmt);
            });
        });
    }
    Ok(())
}

/// How many iterations the loops in the band `stmt` have in all, if they multiply.
fn terms(stmt: &Stmt, facts: &mut Facts) -> f64 {
    let multiplies = |kind: &StmtKind| {
        matches!(kind, StmtKind::Let { value: Rvalue::Op(Op::Mul | Op::Fma, _), .. })
    };
    let sums = |kind: &StmtKind| matches!(kind, StmtKind::For(each) if !contains(&each.body, &is_loop) && contains(&each.body, &multiplies));
    match free_band(stmt).last() {
        Some(last) if contains(&last.body, &sums) => {
            total(std::slice::from_ref(stmt), facts, &|stmt| multiplies(&stmt.kind).into())
        }
        _ => 0.0,
    }
}

/// Where the loop starts in every subscript that follows it, if that rises with one of `counters`
/// and its end does not.
fn start(each: &Loop, counters: &[Var]) -> Option<Index> {
    let slope = |index: &Index, var| index.linear_in(var).map(|(slope, _)| slope);
    let outer = *counters.iter().find(|&&var| slope(&each.count, var) == Some((-1).into()))?;
    let mut subscripts = Vec::new();
    walk(&each.body, &mut |stmt| {
        subscripts.extend(access_of(stmt).into_iter().flat_map(|(access, _)| &access.index))
    });
    subscripts.retain(|index| index.mentions(each.var));
    let first = subscripts.first()?.constant_part();
    let follows =
        |index: &&Index| [each.var, outer].iter().all(|&var| slope(index, var) == Some(Index::ONE));
    (each.hints == Hints::default() && subscripts.iter().all(follows))
        .then(|| Index::from(outer) + if (0..=8).contains(&first) { first } else { 0 })
}

fn from_zero(each: &mut Loop, start: Index, at: SiteId, program: &mut Program) {
    let (counter, old) = (program.new_var(Type::U64), std::mem::take(&mut each.body));
    let step = Index::from(counter) - &start;
    let body = Renaming::of(each.var, step.clone()).apply(old, program);
    let mut out = Writer::new(program, &mut each.body, at);
    let has_started = out.non_negative(step);
    out.guard(has_started, body);
    (each.var, each.count) = (counter, &each.count + start);
}
