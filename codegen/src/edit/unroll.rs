//! Writes out the iterations of a loop.

use nestrel_dsl::ir::*;

use super::{Renaming, Writer};
use crate::analysis::effects::Effects;

/// Appends `count` iterations of `each`, from `first` on.
pub fn copies(each: &Loop, first: Index, count: i128, out: &mut Writer<'_>) {
    side_by_side(
        &each.body,
        (0..count).map(|step| Renaming::of(each.var, &first + step)).collect(),
        out,
    );
}

/// Appends `each` as a loop that runs `factor` iterations at a time, and one for the rest.
pub fn by(each: &Loop, factor: i128, out: &mut Writer<'_>) {
    let whole = each.count.floor_div(&factor.into());
    out.repeat(&each.name, whole.clone(), each.mapping, |out, step| {
        copies(each, step * factor, factor, out)
    });
    if each.count.exact_div(&factor.into()).is_none() {
        let done = whole.maximum(&Index::ZERO) * factor;
        out.repeat(&each.name, &each.count - &done, Mapping::Serial, |out, step| {
            copies(each, done + step, 1, out)
        });
    }
}

/// Appends a copy of `body` for each of `renamings`. If it checks what it loads, the copies make
/// those loads and checks side by side, so that none has to wait for the check of another.
pub fn side_by_side(body: &[Stmt], renamings: Vec<Renaming>, out: &mut Writer<'_>) {
    let early = if Effects::without_variables(body).checks { opening(body).len() } else { 0 };
    interleave(body, early, renamings, out)
}

/// The same for the `body` of `each`, where the `renamings` may set its counter beyond its count. Those
/// copies do nothing, and the others do not wait for each other's loads as they would in a loop.
pub fn those_that_exist(
    each: &Loop,
    body: &[Stmt],
    renamings: Vec<Renaming>,
    out: &mut Writer<'_>,
) {
    // That an iteration exists may be why an index fits its type.
    let is_index = |it: &Stmt| matches!(it.kind, StmtKind::Let { value: Rvalue::Index(_), .. });
    let (early, rest) = body.split_at(opening(body).iter().take_while(|it| !is_index(it)).count());
    let masked = out.nested(|out| {
        let exists = out.non_negative(&each.count - 1 - Index::from(each.var));
        let is_absent = out.not(exists);
        for mut stmt in early.iter().cloned() {
            match &mut stmt.kind {
                StmtKind::Load { from, mask, .. } if !from.index.is_empty() => {
                    *mask = out.and(exists, *mask)
                }
                StmtKind::Check(check) => {
                    check.holds = out.op(Type::Bool, Op::Or, &[is_absent, check.holds])
                }
                _ => {}
            }
            out.block.push(stmt);
        }
        out.guard(exists, rest.to_vec());
    });
    interleave(&masked, masked.len() - 1, renamings, out)
}

/// The first statements of `body`, which no earlier iteration has a bearing on.
fn opening(body: &[Stmt]) -> &[Stmt] {
    let writes = Effects::without_variables(body).writes;
    let is_early = |stmt: &&Stmt| match &stmt.kind {
        StmtKind::Load { from, .. } => !writes.contains(&from.array),
        kind => matches!(kind, StmtKind::Let { .. } | StmtKind::Check(_)),
    };
    &body[..body.iter().take_while(is_early).count()]
}

fn interleave(body: &[Stmt], early: usize, mut renamings: Vec<Renaming>, out: &mut Writer<'_>) {
    for part in body[..early].chunks(1).chain([&body[early..]]) {
        renamings.iter_mut().for_each(|renaming| renaming.copy(part, out.program, out.block));
    }
}
