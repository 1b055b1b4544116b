//! Turns a large temporary whose rows threads would each walk by themselves, so that neighbouring threads
//! have neighbouring elements.
//!
//! ```text
//! for r in 0..R {                                  for r in 0..R {
//!     for s in 0..S { kept[[r, s]] = ..; }   =>        for s in 0..S { kept[[s, r]] = ..; }
//! }                                                }
//! ```
//!
//! That is right where nothing takes the array as a whole.

use std::collections::{BTreeMap, BTreeSet};
use std::slice::from_ref;

use nestrel_dsl::Result;
use nestrel_dsl::ir::*;

use crate::analysis::band::free_band;
use crate::analysis::effects::{Effects, access_of, access_of_mut, contains, is_loop};
use crate::analysis::facts::Facts;
use crate::analysis::work::work;
use crate::context::Context;
use crate::machine::WARP;

/// A smaller array stays in the cache, where parts of lines cost little.
const LARGE_BYTES: f64 = 4e6;
/// A shorter row is stored in one piece.
const LONG_ROW: f64 = 16.0;
/// The operations of a step from which its loops keep a thread busy.
const HEAVY: f64 = 64.0;

pub fn run(program: &mut Program, context: &mut Context) -> Result<()> {
    let Some(machine) = &context.machine else { return Ok(()) };
    let (mut facts, mut turned) = (context.facts(program), BTreeMap::new());
    for stmt in &program.body {
        let band = free_band(stmt);
        if band.iter().map(|it| facts.estimate(&it.count)).product::<f64>() >= machine.cores() {
            let mark = facts.mark();
            band.iter().for_each(|each| facts.count(each.var, &each.count));
            walked_rows(&band, program, &mut facts, &mut turned);
            facts.leave(mark);
        }
    }
    let made = program
        .body
        .iter()
        .filter_map(|it| if let StmtKind::Alloc(it) = it.kind { Some(it) } else { None });
    let made = BTreeSet::from_iter(made);
    turned.retain(|array, _| made.contains(array) && program[*array].space == Space::Unplaced);
    if turned.is_empty() {
        return Ok(());
    }
    walk(&program.body, &mut |stmt| {
        let is_sealed = matches!(&stmt.kind, StmtKind::For(each) if each.hints.sealed);
        if is_sealed || stmt.blocks().next().is_none() && access_of(stmt).is_none() {
            let effects = Effects::without_variables(from_ref(stmt));
            turned.retain(|&array, _| !effects.touches(array))
        }
    });
    turned.iter().for_each(|(&array, &axis)| program[array].shape[axis..].rotate_left(1));
    walk_mut(&mut program.body, &mut |stmt| {
        if let Some(at) = access_of_mut(stmt)
            && let Some(&axis) = turned.get(&at.array)
        {
            at.index[axis..].rotate_left(1);
        }
    });
    Ok(())
}

/// For each array whose rows a point of `band` stores in a loop that its thread keeps to itself, the axis
/// along which neighbouring threads lie.
fn walked_rows(
    band: &[&Loop],
    program: &Program,
    facts: &mut Facts,
    found: &mut BTreeMap<ArrayId, usize>,
) {
    let Some(across) = band.iter().rfind(|it| facts.estimate(&it.count) >= WARP.into()) else {
        return;
    };
    for stmt in &band[band.len() - 1].body {
        let StmtKind::For(each) = &stmt.kind else { continue };
        facts.count(each.var, &each.count);
        // A brief step is better off with rows that pass through shared memory, or with a team for each row.
        let is_own = each.mapping != Mapping::Parallel
            && contains(&each.body, &is_loop)
            && work(&each.body, program, facts) >= HEAVY
            && facts.estimate(&each.count) < facts.estimate(&across.count);
        for stmt in each.body.iter().filter(|_| is_own && facts.estimate(&each.count) >= LONG_ROW) {
            if let StmtKind::Store { to, value } = &stmt.kind
                && let Some((last, outer)) = to.index.split_last()
                && last.mentions(each.var)
                && !band.iter().any(|it| last.mentions(it.var))
                && facts.estimate(&program[to.array].element_count()) * value.ty().bytes() as f64
                    >= LARGE_BYTES
            {
                found.extend(
                    outer
                        .iter()
                        .position(|it| it.as_var() == Some(across.var))
                        .map(|axis| (to.array, axis)),
                );
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use crate::testing::only_where_right;

    #[test]
    fn a_row_that_one_thread_walks_becomes_a_column() {
        let text = "
            fn f<N>(x: [i32; N, N], y: [i32; N, N])
              alloc kept: [i32; N, 8, 32]
              for r < N
                for c < 8
                  alloc state: [i32; ]
                  state[] = 1
                  for s < 32
                    for k < N
                      old = state[]
                      value = x[r, k]
                      new: i32 = Mul(value, old)
                      next: i32 = Add(new, 3)
                      state[] = next
                    last = state[]
                    kept[r, c, s] = last
              for i < N
                value = kept[i, 3, 5]
                y[i, 0] = value";
        let misses = [
            (
                "y: [i32; N, N])\n              alloc kept: [i32; N, 8, 32]",
                "y: [i32; N, N], kept: [i32; N, 8, 32])",
            ),
            ("k < N", "k < 2"),
        ];
        only_where_right(text, &[super::run], "[i32; 8, 32, v0]", &misses);
    }
}
