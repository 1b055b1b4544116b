//! Keeps small arrays in registers where their loops would otherwise leave them in memory, or hide
//! what a loop around them carries: loops that are triangular or end early, and arrays that are the
//! state of a long serial loop. `edit/registers.rs` shows what becomes of them.

use std::collections::BTreeSet;

use nestrel_dsl::Result;
use nestrel_dsl::ir::*;

use crate::analysis::effects::{Effects, access_of, contains};
use crate::analysis::facts::Facts;
use crate::analysis::work::{size, total};
use crate::context::Context;
use crate::edit::registers::{Unroller, cost_of_choosing, is_small, scalarise};
use crate::edit::{for_each_nested, with_body};
use crate::machine::{UNCOALESCED, WARP};
use crate::prove::{dead_code, simplify};

/// The most elements of an array that one thread works on, and of one that a loop carries.
pub const MAX_OWN: i128 = 64;
const MAX_CARRIED: i128 = 16;
/// The most statements that the loops become.
const MAX_STATEMENTS: usize = 12_000;

pub fn run(program: &mut Program, context: &mut Context) -> Result<()> {
    let mut facts = context.facts(program);
    with_body(program, |program, body| {
        block(body, 1.0, context.ample_workers(), program, &mut facts)
    });
    Ok(())
}

fn block(block: &mut Block, workers: f64, ample: f64, program: &mut Program, facts: &mut Facts) {
    let declared = block
        .iter()
        .filter_map(|stmt| if let StmtKind::Alloc(it) = stmt.kind { Some(it) } else { None });
    let is_wanted = |&array: &ArrayId| {
        is_small(array, MAX_OWN, block, program) && is_irregular(array, block)
            || workers < ample
                && is_small(array, MAX_CARRIED, block, program)
                && is_carried(array, block, facts)
    };
    let arrays: BTreeSet<_> = declared.filter(is_wanted).collect();
    if let Some(better) =
        (!arrays.is_empty()).then(|| in_registers(block, &arrays, program, facts)).flatten()
    {
        *block = better;
    }
    for stmt in block {
        let workers = match &stmt.kind {
            StmtKind::For(each) if each.mapping != Mapping::Serial => {
                workers * facts.estimate(&each.count)
            }
            _ => workers,
        };
        for_each_nested(stmt, facts, |inner, facts| {
            self::block(inner, workers, ample, program, facts)
        });
        facts.pass(stmt);
    }
}

fn touches(block: &[Stmt], array: ArrayId) -> bool {
    Effects::without_variables(block).touches(array)
}

/// Whether a loop over the array ends early, or has a count that follows another loop's counter.
fn is_irregular(array: ArrayId, block: &[Stmt]) -> bool {
    let mut counters = Vec::new();
    walk(block, &mut |stmt| {
        counters.extend(if let StmtKind::For(each) = &stmt.kind { Some(each.var) } else { None })
    });
    contains(block, &|kind| match kind {
        StmtKind::For(each) => {
            each.count.any_var(&|var| counters.contains(&var)) && touches(&each.body, array)
        }
        _ => false,
    }) || ends_early(array, block)
}

pub fn ends_early(array: ArrayId, block: &[Stmt]) -> bool {
    contains(block, &|kind| matches!(kind, StmtKind::Repeat(it) if touches(&it.body, array)))
}

/// Whether a long serial loop changes the array, at subscripts that are not data.
fn is_carried(array: ArrayId, block: &[Stmt], facts: &Facts) -> bool {
    contains(block, &|kind| {
        let StmtKind::For(each @ Loop { mapping: Mapping::Serial, .. }) = kind else {
            return false;
        };
        let (mut counters, mut is_regular) = (Vec::new(), true);
        walk(&each.body, &mut |stmt| match (&stmt.kind, access_of(stmt)) {
            (StmtKind::For(inner), _) => counters.push(inner.var),
            (_, Some((at, _))) if at.array == array => {
                is_regular &= !at.index.iter().any(|it| it.any_var(&|var| !counters.contains(&var)))
            }
            _ => {}
        });
        is_regular
            && Effects::without_variables(&each.body).writes.contains(&array)
            && facts.estimate(&each.count) > f64::from(WARP * WARP)
    })
}

pub fn in_registers(
    block: &[Stmt],
    arrays: &BTreeSet<ArrayId>,
    program: &mut Program,
    facts: &mut Facts,
) -> Option<Block> {
    // Writing out a loop would lose what the user has asked of it, or the threads that it could have.
    let is_pinned = |kind: &StmtKind| matches!(kind, StmtKind::For(each) if each.hints != Hints::default() && arrays.iter().any(|&it| touches(&each.body, it)));
    (!contains(block, &is_pinned)).then_some(())?;
    let first_new = ArrayId(program.arrays.len() as u32);
    let names: Vec<_> = arrays.iter().map(|&array| program[array].clone()).collect();
    let mut code = Unroller::run(block, arrays, MAX_STATEMENTS + size(block), program)?;
    simplify::block(&mut code, program, facts);

    let copies: BTreeSet<_> = Effects::without_variables(&code)
        .allocates
        .into_iter()
        .filter(|&it| it >= first_new && names.contains(&program[it]))
        .collect();
    let is_wanted = |array| copies.contains(&array) && is_small(array, MAX_OWN, &code, program);
    let wanted: BTreeSet<_> = copies.iter().copied().filter(|&it| is_wanted(it)).collect();
    let choosing = total(&code, facts, &|stmt| {
        cost_of_choosing(stmt, &|it| wanted.contains(&it), program) as f64
    });
    let in_memory = total(&code, facts, &|stmt| {
        access_of(stmt).is_some_and(|it| wanted.contains(&it.0.array)).into()
    });
    let mut growth = 0;
    walk(&code, &mut |stmt| growth += cost_of_choosing(stmt, &|it| wanted.contains(&it), program));
    (choosing < UNCOALESCED * in_memory && growth < MAX_STATEMENTS).then_some(())?;

    scalarise(&mut code, &wanted, &mut Default::default(), program);
    simplify::block(&mut code, program, facts);
    dead_code::block(&mut code, program);
    Some(code)
}

#[cfg(test)]
mod tests {
    use crate::testing::only_where_right;

    #[test]
    fn a_triangular_loop_over_a_small_array_is_written_out() {
        let text = "
            fn f<N>(x: [i32; N, 80], y: [i32; N])
              for i < N
                alloc w: [i32; 4]
                for k < 4
                  value = x[i, k]
                  w[k] = value
                for p < 4
                  for q < p
                    early = w[q]
                    late = w[p]
                    both: i32 = Xor(early, late)
                    w[p] = both
                last = w[3]
                y[i] = last";
        let misses = [("w: [i32; 4]", "w: [i32; 80]"), ("q < p", "q < 2")];
        only_where_right(text, &[super::run], "= x#0[v1, 3]", &misses);
    }
}
