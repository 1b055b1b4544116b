//! Joins a loop over tiles with the loop inside each tile, so that the scheduler can choose its own.
//!
//! ```text
//! for t in 0..N.div_ceil(32) {
//!     for j in 0..M {                                 for e in 0..N {
//!         for i in 0..min(32, N - 32 * t) {    =>         for j in 0..M { a[[e, j]] = ..; }
//!             a[[32 * t + i, j]] = ..;                }
//! }   }   }
//! ```
//!
//! Whole tiles with an `if 32 * t + i < N` inside end the same way.

use nestrel_dsl::Result;
use nestrel_dsl::ir::*;

use super::{dead_code, simplify};
use crate::analysis::dependence::conflict;
use crate::analysis::effects::{Effects, for_each_use};
use crate::analysis::facts::Facts;
use crate::context::Context;
use crate::edit::{Renaming, rewrite_downwards, with_body};

pub fn run(program: &mut Program, context: &mut Context) -> Result<()> {
    let (mut facts, mut changed) = (context.facts(program), false);
    with_body(program, |program, body| {
        rewrite_downwards(body, &mut facts, &mut |mut stmt, facts, out| {
            while let Some(joined) = join(&stmt, program, facts) {
                (stmt, changed) = (joined, true);
                trim(&mut stmt, program, facts);
            }
            out.push(stmt);
        });
    });
    if changed {
        simplify::run(program, context).and_then(|()| dead_code::run(program, context))
    } else {
        Ok(())
    }
}

/// What a block holds after its definitions, if that is one statement.
fn only_effect(block: &[Stmt]) -> Option<&Stmt> {
    let (last, before) = block.split_last()?;
    before.iter().all(|stmt| matches!(stmt.kind, StmtKind::Let { .. })).then_some(last)
}

/// The loops from `stmt` inwards that have only definitions between them.
fn chain(stmt: &Stmt) -> Vec<(&Stmt, &Loop)> {
    fn plain(stmt: &Stmt) -> Option<(&Stmt, &Loop)> {
        match &stmt.kind {
            StmtKind::For(each) if each.hints == Hints::default() => Some((stmt, each)),
            _ => None,
        }
    }
    std::iter::successors(plain(stmt), |(_, each)| plain(only_effect(&each.body)?)).collect()
}

fn join(stmt: &Stmt, program: &mut Program, facts: &mut Facts) -> Option<Stmt> {
    let loops = chain(stmt);
    (1..loops.len()).find_map(|depth| join_ends(&loops[..=depth], program, facts))
}

/// Joins the last of `loops` with the first, in the place of the first.
fn join_ends(loops: &[(&Stmt, &Loop)], program: &mut Program, facts: &mut Facts) -> Option<Stmt> {
    let [(whole, tiles), between @ .., (_, points)] = loops else { return None };
    let tile = Index::from(tiles.var);
    let (fixed, ragged): (Vec<_>, Vec<_>) =
        minimands(&points.count).into_iter().partition(|bound| !bound.mentions(tiles.var));
    let [size] = &fixed[..] else { return None };
    let start = size * &tile;
    let ends: Vec<_> = ragged.iter().map(|bound| bound + &start).collect();
    let around = &loops[..loops.len() - 1];
    let definitions: Block =
        around.iter().flat_map(|(_, each)| &each.body[..each.body.len() - 1]).cloned().collect();
    let defined = Effects::of(&definitions, program).defines;
    let changes = |var| var == tiles.var || defined.contains(&var);
    let is_inner = |var| changes(var) || between.iter().any(|(_, each)| each.var == var);
    if facts.range(size).min < 1
        || ends.iter().chain([size]).any(|bound| bound.any_var(&is_inner))
        || between.iter().any(|(_, each)| each.count.any_var(&changes))
    {
        return None;
    }

    // The joined loop keeps the inner counter, so the body must see the two only as their sum.
    let shifted = Index::from(points.var) - start;
    let body = [definitions, points.body.clone()].concat();
    let (mut sees_the_sum, mut sees_a_part) = (false, false);
    let is_counter = |var| var == tiles.var || var == points.var;
    walk(&body, &mut |stmt| {
        stmt.parts(|part| match part {
            _ if sees_a_part => {}
            Part::Index(index) if index.any_var(&is_counter) => {
                (sees_the_sum, sees_a_part) =
                    (true, index.with(points.var, &shifted).mentions(tiles.var));
            }
            Part::Value(Value::Var(var)) => sees_a_part = is_counter(*var),
            Part::Allocates(_) => {
                for_each_use(stmt, program, &mut |var| sees_a_part |= is_counter(var))
            }
            _ => {}
        });
    });
    let all_parallel = loops.iter().all(|(_, each)| each.mapping == Mapping::Parallel);
    if !sees_the_sum || sees_a_part || !(all_parallel || may_move_out(loops, program, facts)) {
        return None;
    }

    let body = Renaming::of(points.var, shifted).apply(body, program);
    let around = |body, (stmt, each): &(&Stmt, &Loop)| {
        vec![StmtKind::For(Loop { body, ..header(each) }).at(stmt.at)]
    };
    let joined = Loop {
        var: points.var,
        count: ends.iter().fold(size * &tiles.count, |count, end| count.minimum(end)),
        body: between.iter().rfold(body, around),
        mapping: if all_parallel { Mapping::Parallel } else { Mapping::Serial },
        ..header(tiles)
    };
    Some(StmtKind::For(joined).at(whole.at))
}

fn header(each: &Loop) -> Loop {
    Loop {
        name: each.name.clone(),
        count: each.count.clone(),
        body: Block::new(),
        hints: Hints::default(),
        ..*each
    }
}

/// Whether the last of `loops` may move out to stand directly in the first.
fn may_move_out(loops: &[(&Stmt, &Loop)], program: &Program, facts: &mut Facts) -> bool {
    let [(whole, _), (nest, _), .., (_, points)] = loops else { return true };
    let mark = facts.enter(whole, 0);
    let is_free = !Effects::of_stmt(nest, program).waits
        && conflict(nest, points.var, program, facts).is_none();
    facts.leave(mark);
    is_free
}

/// The indices of which `index` is the least.
fn minimands(index: &Index) -> Vec<Index> {
    let alone = index.terms().iter().filter(|term| term.coefficient == 1 && term.atoms.len() == 1);
    let parts = |atom: &Atom| match atom {
        Atom::Min(pair) => pair.iter().flat_map(minimands).collect(),
        Atom::Div(pair) => {
            minimands(&pair[0]).iter().map(|part| part.floor_div(&pair[1])).collect()
        }
        _ => Vec::new(),
    };
    match alone.map(|term| (term, parts(&term.atoms[0]))).find(|(_, parts)| parts.len() > 1) {
        Some((term, parts)) => {
            parts.iter().map(|part| index - Index::from(term.clone()) + part).collect()
        }
        None => vec![index.clone()],
    }
}

/// Ends a loop where the only branch in its nest stops being taken.
fn trim(stmt: &mut Stmt, program: &Program, facts: &mut Facts) {
    let loops = chain(stmt);
    let Some(StmtKind::If { condition, otherwise, .. }) =
        loops.last().and_then(|(_, each)| Some(&only_effect(&each.body)?.kind))
    else {
        return;
    };
    let mark = facts.mark();
    loops.iter().flat_map(|(_, each)| &each.body).for_each(|stmt| facts.pass(stmt));
    let margins =
        if otherwise.is_empty() { facts.consequences(*condition, true).0 } else { Vec::new() };
    facts.leave(mark);
    let inner = Effects::of_stmt(stmt, program).defines;
    let StmtKind::For(each) = &mut stmt.kind else { return };
    for (slope, rest) in margins.iter().filter_map(|margin| margin.linear_in(each.var)) {
        if slope.as_constant().is_some_and(|slope| slope < 0)
            && !rest.any_var(&|var| inner.contains(&var))
        {
            each.count = each.count.minimum(&(rest.floor_div(&-slope) + 1));
        }
    }
}
