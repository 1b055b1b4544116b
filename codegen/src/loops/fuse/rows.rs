//! Joins nests that each go over the rows of one array, so that a row is fetched once.
//!
//! ```text
//! for i in 0..M { for j in 0..N { s[i] += x[[i, j]]; } }         for i in 0..M {
//! for j in 0..N { for i in 0..M {                           =>       for j in 0..N { s += ..; }
//!     y[[i, j]] = x[[i, j]] / s[i];                                  for j in 0..N { .. / s; }
//! } }                                                            }
//! ```

use nestrel_dsl::Result;
use nestrel_dsl::ir::*;

use crate::analysis::band::free_band;
use crate::analysis::dependence::conflict;
use crate::analysis::effects::{Effects, access_of, access_of_mut, contains, is_loop};
use crate::analysis::facts::Facts;
use crate::analysis::work::size;
use crate::context::Context;
use crate::edit::{Renaming, Writer, for_each_nested, for_loop, with_body};

/// With fewer rows than this, each nest is better off spread in its own way.
const MIN_ROWS: f64 = 512.0;
const MAX_STATEMENTS: usize = 400;

pub fn run(program: &mut Program, context: &mut Context) -> Result<()> {
    let mut facts = context.facts(program);
    with_body(program, |program, body| block(body, program, &mut facts));
    Ok(())
}

fn block(block: &mut Block, program: &mut Program, facts: &mut Facts) {
    let mut joined = Vec::new();
    for mut stmt in std::mem::take(block) {
        facts.pass(&stmt);
        if free_band(&stmt).is_empty() {
            for_each_nested(&mut stmt, facts, |inner, facts| self::block(inner, program, facts));
        }
        // A nest can move past declarations, since it defines nothing.
        let declares = |stmt: &Stmt| matches!(stmt.kind, StmtKind::Alloc(_) | StmtKind::Let { .. });
        let earlier = block.iter().rposition(|stmt| !declares(stmt)).filter(|_| !declares(&stmt));
        if let Some(at) = earlier
            && let Some(both) = join(&block[at], &stmt, program, facts)
        {
            block.remove(at);
            joined.retain(|&known| known != at);
            joined.push(block.len());
            stmt = both;
        }
        block.push(stmt);
    }
    joined.into_iter().for_each(|position| contract(block, position, program));
}

/// The loads in `body`'s loops that run along the last axis of an array, if no loop holds another.
fn row_loads(body: &[Stmt]) -> Option<Vec<&Access>> {
    let mut loads = Vec::new();
    for stmt in body.iter().filter(|stmt| contains(std::slice::from_ref(*stmt), &is_loop)) {
        let StmtKind::For(each) = &stmt.kind else { return None };
        (!contains(&each.body, &is_loop)).then_some(())?;
        let along = |from: &Access| from.index.last().is_some_and(|last| last.mentions(each.var));
        let all = each.body.iter().filter_map(access_of);
        loads.extend(all.filter(|&(from, writes)| !writes && along(from)).map(|(from, _)| from));
    }
    Some(loads)
}

fn nest<'a>(loops: impl DoubleEndedIterator<Item = &'a Loop>, body: Block, at: SiteId) -> Block {
    let wrap = |body, each: &Loop| {
        vec![for_loop(each.var, &each.name, each.count.clone(), each.mapping, body).at(at)]
    };
    loops.rev().fold(body, wrap)
}

fn join(first: &Stmt, second: &Stmt, program: &mut Program, facts: &mut Facts) -> Option<Stmt> {
    let (rows, theirs) = (free_band(first), free_band(second));
    let (early, late) = (&rows.last()?.body, &theirs.last()?.body);
    let is_plain_box = |loops: &[&Loop]| {
        let is_fixed = |count: &Index| !loops.iter().any(|each| count.mentions(each.var));
        loops.iter().all(|each| each.hints == Hints::default() && is_fixed(&each.count))
    };
    if !is_plain_box(&rows)
        || !is_plain_box(&theirs)
        || size(early) + size(late) > MAX_STATEMENTS
        || rows.iter().map(|each| facts.estimate(&each.count)).product::<f64>() < MIN_ROWS
    {
        return None;
    }
    let mut their_loads = Vec::new();
    walk(late, &mut |stmt| their_loads.extend(access_of(stmt).filter(|it| !it.1).map(|it| it.0)));
    // The second nest's counter for each of the first's, if both name a row of one array.
    let counterparts = |ours: &Access| {
        let other = their_loads.iter().find(|other| other.array == ours.array)?;
        let counterpart = |each: &&Loop| {
            let axis = ours.index.iter().position(|index| index.as_var() == Some(each.var))?;
            let var = other.index[axis].as_var()?;
            theirs.iter().find(|it| it.var == var && it.count == each.count).map(|it| it.var)
        };
        Some((ours.array, rows.iter().map(counterpart).collect::<Option<Vec<_>>>()?))
    };
    let (array, outer) = row_loads(early)?.into_iter().find_map(counterparts)?;
    let inner = theirs.iter().copied().filter(|each| !outer.contains(&each.var));
    let late = nest(inner, late.clone(), second.at);
    if (1..outer.len()).any(|at| outer[..at].contains(&outer[at]))
        || !row_loads(&late)?.iter().any(|from| from.array == array)
        || [early, &late].iter().any(|code| Effects::of(code, program).is_ordered())
    {
        return None;
    }
    let (mut body, mut renaming) = (early.clone(), Renaming::default());
    outer.iter().zip(&rows).for_each(|(&var, each)| renaming.set(var, each.var.into()));
    renaming.copy(&late, program, &mut body);
    let both = nest(rows.iter().copied(), body, first.at).pop()?;
    rows.iter().all(|each| conflict(&both, each.var, program, facts).is_none()).then_some(both)
}

/// Makes a scalar of each temporary of which only the nest at `position` uses one element a row.
fn contract(block: &mut Block, position: usize, program: &mut Program) {
    let mut candidates = Effects::of_stmt(&block[position], program).writes;
    candidates.retain(|&array| {
        program[array].space == Space::Unplaced
            && program[array].origin == Origin::Temporary
            && block.iter().any(|stmt| stmt.kind == StmtKind::Alloc(array))
    });
    for others in [&block[..position], &block[position + 1..]] {
        for stmt in others {
            let effects = Effects::of_stmt(stmt, program);
            candidates.retain(|&array| !effects.touches(array));
        }
    }
    let (at, rows) = (block[position].at, free_band(&block[position]));
    let counters: Vec<_> = rows.iter().map(|each| Index::from(each.var)).collect();
    let mut body = std::slice::from_mut(&mut block[position]);
    walk(body, &mut |stmt| {
        if let Some((access, _)) = access_of(stmt).filter(|(access, _)| access.index != counters) {
            candidates.remove(&access.array);
        }
    });
    for _ in 1..counters.len() {
        let StmtKind::For(each) = &mut body[0].kind else { return };
        body = &mut each.body;
    }
    let StmtKind::For(Loop { body, .. }) = &mut body[0].kind else { return };
    for array in candidates {
        let (Array { name, ty, .. }, mut declaration) = (program[array].clone(), Block::new());
        let scalar = Writer::new(program, &mut declaration, at).scalar(&name, ty, Space::Unplaced);
        walk_mut(body, &mut |stmt| {
            if let Some(access) = access_of_mut(stmt).filter(|access| access.array == array) {
                *access = scalar.clone();
            }
        });
        body.splice(0..0, declaration);
    }
}
