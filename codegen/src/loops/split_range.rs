//! Splits a loop at the one iteration that holds the others in order.
//!
//! ```text
//!                                            for i in 0..k { a[i] += a[k]; }
//! for i in 0..N { a[i] += a[k]; }     =>     a[k] += a[k];
//!                                            for i in k + 1..N { a[i] += a[k]; }
//! ```

use nestrel_dsl::Result;
use nestrel_dsl::ir::*;

use super::parallelise;
use crate::analysis::dependence::conflict;
use crate::analysis::effects::{Effects, access_of};
use crate::analysis::facts::Facts;
use crate::analysis::work::size;
use crate::context::Context;
use crate::edit::{Renaming, Writer, rewrite_serial_loops, with_body};

/// A loop shorter than this, or with more statements than that, is not worth three copies.
const SHORT: f64 = 8.0;
const MAX_STATEMENTS: usize = 200;
/// The most iterations that are tried as the one.
const MAX_TRIES: usize = 3;

pub fn run(program: &mut Program, context: &mut Context) -> Result<()> {
    let mut facts = context.facts(program);
    with_body(program, |program, body| {
        rewrite_serial_loops(body, context.ample_workers(), &mut facts, &mut |stmt, facts| {
            let StmtKind::For(each) = &stmt.kind else { return None };
            let effects = Effects::of_stmt(stmt, program);
            let pays = facts.estimate(&each.count) >= SHORT && size(&each.body) <= MAX_STATEMENTS;
            if !pays || effects.waits {
                return None;
            }
            let mut tries = crossings(each, &effects).into_iter().take(MAX_TRIES);
            tries.find_map(|one| split(each, &one, stmt.at, program, facts))
        });
    });
    Ok(())
}

/// The iterations at which a subscript that follows the counter passes one that stands still.
fn crossings(each: &Loop, effects: &Effects) -> Vec<Index> {
    let (mut accesses, mut found) = (Vec::new(), Vec::new());
    walk(&each.body, &mut |stmt| {
        accesses.extend(access_of(stmt).filter(|(at, _)| effects.writes.contains(&at.array)))
    });
    let is_fixed = |index: &Index| !index.any_var(&|var| effects.defines.contains(&var));
    for &(moving, writes) in &accesses {
        let others = accesses.iter().filter(|it| it.0.array == moving.array && (writes || it.1));
        for (a, b) in others.flat_map(|(other, _)| moving.index.iter().zip(&other.index)) {
            if let Some((slope, start)) = a.linear_in(each.var)
                && let Some(sign @ (1 | -1)) = slope.as_constant()
                && is_fixed(&start)
                && is_fixed(b)
            {
                let one = (b - start) * sign;
                found.extend((!found.contains(&one)).then_some(one));
            }
        }
    }
    found
}

/// The iterations before `one`, itself and those after, if both loops are then parallel.
fn split(
    each: &Loop,
    one: &Index,
    at: SiteId,
    program: &mut Program,
    facts: &mut Facts,
) -> Option<Block> {
    let (not_before, not_after) = (facts.proves(one), facts.proves(&(&each.count - 1 - one)));
    let before = if not_after { one.clone() } else { one.minimum(&each.count) };
    let next = if not_before { one + 1 } else { (one + 1).maximum(&Index::ZERO) };
    let mut pieces = Block::new();
    let mut out = Writer::new(program, &mut pieces, at);
    let iteration = |out: &mut Writer<'_>, counter: Index| {
        Renaming::of(each.var, counter).copy(&each.body, out.program, out.block)
    };
    let mut is_parallel = |out: &mut Writer<'_>, first: Index, count: Index| {
        out.repeat(&each.name, count, Mapping::Parallel, |out, step| iteration(out, first + step));
        matches!(out.block.last(), Some(stmt @ Stmt { kind: StmtKind::For(piece), .. })
            if conflict(stmt, piece.var, out.program, facts).is_none())
    };
    is_parallel(&mut out, Index::ZERO, before).then_some(())?;
    let bounds = [(not_before, one.clone()), (not_after, &each.count - 1 - one)];
    let exists = out.all_non_negative(bounds.into_iter().filter(|it| !it.0).map(|it| it.1));
    let itself = out.nested(|out| iteration(out, one.clone()));
    out.guard(exists, itself);
    is_parallel(&mut out, next.clone(), &each.count - next).then_some(())?;
    parallelise::block(&mut pieces, program, facts);
    Some(pieces)
}
