//! Joins neighbouring parallel nests over the same range that work on one array, where the joint
//! nest is parallel too.
//!
//! ```text
//! for j in 0..N { c[j] *= s; }                    for j in 0..N {
//! for j in 0..N { for k .. { c[j] += .. } }  =>       c[j] *= s; for k .. { c[j] += .. }
//!                                                 }
//! ```

use nestrel_dsl::Result;
use nestrel_dsl::ir::*;

use crate::analysis::band::free_band;
use crate::analysis::dependence::conflict;
use crate::analysis::effects::{Effects, access_of, contains, is_loop};
use crate::analysis::facts::Facts;
use crate::analysis::work::size;
use crate::context::Context;
use crate::edit::{Renaming, for_loop, rewrite_upwards, with_body};

/// The most statements in a nest that joins the next one.
const MAX_STATEMENTS: usize = 64;

pub fn run(program: &mut Program, context: &mut Context) -> Result<()> {
    let mut facts = context.facts(program);
    with_body(program, |program, body| {
        rewrite_upwards(body, &mut facts, &mut |stmt, facts, out| {
            append(stmt, out, program, facts)
        });
    });
    Ok(())
}

/// Appends `stmt` to `out`, as part of the last nest there if it can be.
pub(super) fn append(stmt: Stmt, out: &mut Block, program: &mut Program, facts: &mut Facts) {
    match out.last().and_then(|first| join(first, &stmt, program, facts)) {
        Some(both) => out.last_mut().into_iter().for_each(|first| *first = both.clone()),
        None => out.push(stmt),
    }
}

fn join(first: &Stmt, second: &Stmt, program: &mut Program, facts: &mut Facts) -> Option<Stmt> {
    let (ours, theirs) = (free_band(second), free_band(first));
    let (early, late) = (&theirs.last()?.body, &ours.last()?.body);
    if ours.len() != theirs.len() || contains(early, &is_loop) || size(early) > MAX_STATEMENTS {
        return None;
    }
    let mut renaming = Renaming::default();
    for (our, their) in ours.iter().zip(&theirs) {
        let plain = our.hints == Hints::default() && their.hints == Hints::default();
        (plain && renaming.index(&their.count) == our.count).then_some(())?;
        renaming.set(their.var, our.var.into());
    }
    let mut body = Block::new();
    renaming.copy(early, program, &mut body);
    // Nests that walk an array in different orders are better off apart.
    let mut elements = Vec::new();
    walk(&body, &mut |stmt| elements.extend(access_of(stmt).map(|(element, _)| element)));
    let is_shared = |kind: &StmtKind| {
        matches!(kind, StmtKind::Load { from: at, .. } | StmtKind::Store { to: at, .. }
            if elements.contains(&at) && ours.iter().all(|each| at.index.iter().any(|it| it.mentions(each.var))))
    };
    if !contains(late, &is_shared)
        || [early, late].iter().any(|it| Effects::of(it, program).is_ordered())
    {
        return None;
    }
    body.extend_from_slice(late);
    let wrap = |body, each: &&Loop| {
        vec![for_loop(each.var, &each.name, each.count.clone(), each.mapping, body).at(second.at)]
    };
    let both = ours.iter().rev().fold(body, wrap).pop()?;
    ours.iter().all(|each| conflict(&both, each.var, program, facts).is_none()).then_some(both)
}
