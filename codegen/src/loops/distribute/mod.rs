//! Splits a loop into several, each with some of its statements. A temporary that passes from one
//! of them to another gets an element for each iteration.
//!
//! ```text
//! for i in 0..M {                               let mut t = [0.0; M];
//!     let t = the sum of row i;           =>    for i in 0..M { t[i] = the sum of row i; }
//!     for j in 0..N { y[j] += t * ..; }         for i in 0..M { for j in 0..N { y[j] += t[i] * ..; } }
//! }
//! ```

pub mod products;
pub mod serial;
pub mod sums;

use nestrel_dsl::ir::*;

use crate::analysis::effects::{Effects, access_of_mut};
use crate::analysis::facts::Facts;
use crate::analysis::slices::{Set, Slices};
use crate::edit::{Renaming, Writer};

/// The most bytes of a temporary that has been given an axis for the loop, in all the iterations of
/// the parallel loops around that.
const MAX_EXPANDED_BYTES: i128 = 1 << 29;

/// The temporaries that the body of a loop declares itself, with the slices that use each.
fn temporaries(slices: &Slices<'_>) -> Vec<(ArrayId, Set)> {
    let declared = |(stmt, users): (&Stmt, Set)| match stmt.kind {
        StmtKind::Alloc(array) => Some((array, users)),
        _ => None,
    };
    slices.tops().filter_map(declared).collect()
}

/// Keeps together the users of each temporary that cannot be given an axis for `each`.
fn bind_users(slices: &mut Slices<'_>, each: &Loop, program: &Program, facts: &Facts) {
    let effects = Effects::of(&each.body, program);
    for (array, users) in temporaries(slices) {
        let declared = &program[array];
        let varies = |var| var == each.var || effects.defines.contains(&var);
        let bytes = declared.element_count() * &each.count * declared.ty.bytes() as i128;
        let may_stop_a_loop = effects.repeats && declared.ty == Type::Bool;
        let expands = declared.space == Space::Unplaced
            && declared.rank() < MAX_RANK
            && !may_stop_a_loop
            && !declared.shape.iter().any(|extent| extent.any_var(&varies))
            && facts.range(&each.count).max <= MAX_EXPANDED_BYTES
            && facts.range(&bytes).max.saturating_mul(facts.most_workers()) <= MAX_EXPANDED_BYTES;
        if !expands {
            slices.order(users, users);
        }
    }
}

/// The temporaries that more than one of `pieces` uses.
fn crossing(slices: &Slices<'_>, pieces: &[Set]) -> Vec<ArrayId> {
    let crosses = |users: Set| pieces.iter().filter(|&piece| piece & users != 0).count() > 1;
    temporaries(slices).into_iter().filter(|&(_, users)| crosses(users)).map(|it| it.0).collect()
}

/// Appends a copy of `each` for each of `pieces`.
fn write(each: &Loop, slices: &Slices<'_>, pieces: &[Set], out: &mut Writer<'_>) {
    let mut expanded = Vec::new();
    for array in crossing(slices, pieces) {
        let mut declared = out.program[array].clone();
        declared.shape.insert(0, each.count.clone());
        expanded.push((array, out.alloc(declared)));
    }
    let wider = |array| expanded.iter().find(|&&(old, _)| old == array).map(|&(_, new)| new);
    for &piece in pieces {
        let mut body = slices.take(piece);
        body.retain(|stmt| !matches!(stmt.kind, StmtKind::Alloc(array) if wider(array).is_some()));
        walk_mut(&mut body, &mut |stmt| {
            if let Some(access) = access_of_mut(stmt)
                && let Some(array) = wider(access.array)
            {
                access.array = array;
                access.index.insert(0, each.var.into());
            }
        });
        out.repeat(&each.name, each.count.clone(), each.mapping, |out, counter| {
            Renaming::of(each.var, counter).copy(&body, out.program, out.block);
        });
    }
}

/// Appends a copy of the parallel loop `each` for each of the `runs` of its body that does anything,
/// if there are several such, and all that passes between them can be kept.
pub fn around(each: &Loop, runs: [Block; 3], facts: &Facts, out: &mut Writer<'_>) -> Option<()> {
    let each = Loop { body: runs.concat(), ..each.clone() };
    let mut slices = Slices::of(&each.body, true, out.program)?;
    slices.order_as_written(|_| true);
    bind_users(&mut slices, &each, out.program, facts);
    let has_effect =
        |stmt: &Stmt| stmt.blocks().next().is_some() || matches!(stmt.kind, StmtKind::Store { .. });
    let (mut tops, mut pieces) = (slices.tops(), Vec::new());
    for run in &runs {
        let own = tops.by_ref().take(run.len()).filter(|it| has_effect(it.0));
        pieces.extend(Some(own.fold(0, |set, (_, slice)| set | slice)).filter(|&set| set != 0));
    }
    let mut done = 0;
    let can_follow = pieces.iter().all(|&piece| {
        done |= piece;
        slices
            .groups()
            .iter()
            .all(|&(group, earlier)| group & piece == 0 || (group | earlier) & !done == 0)
    });
    let is_whole = slices.groups().iter().all(|&(group, _)| group & !done == 0);
    (pieces.len() > 1 && can_follow && is_whole).then(|| write(&each, &slices, &pieces, out))
}
