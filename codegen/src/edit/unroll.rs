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
pub fn side_by_side(body: &[Stmt], mut renamings: Vec<Renaming>, out: &mut Writer<'_>) {
    let effects = Effects::without_variables(body);
    let is_early = |stmt: &&Stmt| match &stmt.kind {
        StmtKind::Load { from, .. } => !effects.writes.contains(&from.array),
        kind => matches!(kind, StmtKind::Let { .. } | StmtKind::Check(_)),
    };
    let early = if effects.checks { body.iter().take_while(is_early).count() } else { 0 };
    for part in body[..early].chunks(1).chain([&body[early..]]) {
        renamings.iter_mut().for_each(|renaming| renaming.copy(part, out.program, out.block));
    }
}
