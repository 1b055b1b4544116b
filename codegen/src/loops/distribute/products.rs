//! Splits a parallel loop around several nests, if one of them is a product of matrices or the
//! like, which runs far faster as a band of its own, or is large while the loop is short.
//!
//! ```text
//! for i in 0..M {                            for i in 0..M { for j in 0..N { c[[i, j]] *= s; } }
//!     for j in 0..N { c[[i, j]] *= s; }  =>  for i in 0..M { for j in 0..N { for k .. } }
//!     for j in 0..N { for k .. }
//! }
//! ```

use std::collections::BTreeSet;

use nestrel_dsl::Result;
use nestrel_dsl::ir::*;

use super::{bind_users, crossing, write};
use crate::analysis::band::{free_band, is_free};
use crate::analysis::effects::{Effects, contains, is_loop};
use crate::analysis::facts::Facts;
use crate::analysis::slices::{Set, Slices};
use crate::analysis::work::{total, work};
use crate::context::Context;
use crate::edit::{Writer, rewrite_upwards, with_body};
use crate::machine::LAUNCH;

/// A product with fewer terms than this in each sum does not repay a trip through memory.
const LONG_SUM: f64 = 24.0;

pub fn run(program: &mut Program, context: &mut Context) -> Result<()> {
    let (mut facts, multiprocessors) =
        (context.facts(program), context.machine.as_ref().map_or(0.0, |it| it.multiprocessors));
    with_body(program, |program, body| {
        rewrite_upwards(body, &mut facts, &mut |stmt, facts, out| {
            if split(&stmt, multiprocessors, facts, &mut Writer::new(program, out, stmt.at))
                .is_none()
            {
                out.push(stmt);
            }
        });
    });
    Ok(())
}

fn is_deep(stmt: &Stmt) -> bool {
    free_band(stmt).pop().is_some_and(|each| contains(&each.body, &is_loop))
}

fn split(stmt: &Stmt, multiprocessors: f64, facts: &mut Facts, out: &mut Writer<'_>) -> Option<()> {
    let StmtKind::For(each) = &stmt.kind else { return None };
    if !is_free(each) || each.body.len() < 2 || !each.body.iter().any(is_deep) {
        return None;
    }
    let mut slices = Slices::of(&each.body, true, out.program)?;
    slices.order_as_written(|_| true);
    bind_users(&mut slices, each, out.program, facts);
    let of_nests = |test: &dyn Fn(&Stmt) -> bool| {
        slices.tops().filter(|(stmt, _)| test(stmt)).fold(0, |set, (_, slice)| set | slice)
    };
    let groups: Vec<_> = slices.groups().into_iter().map(|(group, _)| group).collect();
    let mut pieces = joined(&groups, of_nests(&|stmt| !free_band(stmt).is_empty()));
    if !crossing(&slices, &pieces).is_empty() {
        let inside = Effects::of(&each.body, out.program).allocates;
        let (mut products, blocks) =
            (0, facts.most_workers().saturating_mul(facts.range(&each.count).max));
        // With a block for each iteration, most of the card would have none of this work.
        let is_cramped = |stmt: &Stmt, facts: &mut Facts| {
            (blocks as f64) < multiprocessors / 2.0
                && is_deep(stmt)
                && work(std::slice::from_ref(stmt), out.program, facts) > 32.0 * LAUNCH
        };
        for (stmt, slice) in slices.tops() {
            products |= if multiprocessors > 0.0
                && (is_product(stmt, each.var, &inside, facts) || is_cramped(stmt, facts))
            {
                slice
            } else {
                0
            };
        }
        // A product that is bound to another kind of nest gains nothing by the split.
        let has_loops =
            |stmt: &Stmt| is_loop(&stmt.kind) && stmt.blocks().any(|it| contains(it, &is_loop));
        let others = of_nests(&|stmt| has_loops(stmt) && free_band(stmt).is_empty());
        let alone =
            groups.iter().filter(|&group| group & others == 0).fold(0, |set, group| set | group);
        pieces = joined(&groups, products & alone);
    }
    (pieces.len() > 1 && !Effects::of_stmt(stmt, out.program).waits)
        .then(|| write(each, &slices, &pieces, out))
}

/// Joins neighbouring groups, but for those with any of the slices that should stand `alone`.
fn joined(groups: &[Set], alone: Set) -> Vec<Set> {
    let runs = groups.chunk_by(|a, b| (a | b) & alone == 0);
    runs.map(|run| run.iter().fold(0, |piece, group| piece | group)).collect()
}

/// Whether `stmt` is a band of long sums over weights that are the same for each value of `outer`.
fn is_product(stmt: &Stmt, outer: Var, inside: &BTreeSet<ArrayId>, facts: &mut Facts) -> bool {
    let band = free_band(stmt);
    let Some(last) = band.last() else { return false };
    let mut depth = Vec::new();
    walk(&last.body, &mut |stmt| {
        depth.extend(if let StmtKind::For(sum) = &stmt.kind { Some(sum.var) } else { None })
    });
    let reuses = |stmt: &Stmt| {
        let StmtKind::Load { from, .. } = &stmt.kind else { return false };
        let follows = |var| from.index.iter().any(|index| index.mentions(var));
        depth.iter().any(|&var| follows(var))
            && band.iter().any(|each| follows(each.var))
            && !follows(outer)
            && !inside.contains(&from.array)
    };
    total(&last.body, facts, &|stmt| reuses(stmt).into()) >= LONG_SUM
}
