//! Frees a loop that is in order only because it reads elements before later iterations overwrite
//! them, by reading those from a copy.
//!
//! ```text
//!                                                  let old = a;
//! for i in 0..N - 1 { a[i] += a[i + 1]; }    =>    for i in 0..N - 1 { a[i] += old[i + 1]; }
//! ```

use std::collections::{BTreeMap, BTreeSet};

use nestrel_dsl::Result;
use nestrel_dsl::ir::*;

use crate::analysis::coverage::filled;
use crate::analysis::dependence::Dependences;
use crate::analysis::effects::{Effects, access_of, access_of_mut};
use crate::analysis::facts::Facts;
use crate::analysis::work::total;
use crate::context::Context;
use crate::edit::{Writer, rewrite_serial_loops, with_body};

/// A loop shorter than this is not worth a copy.
const SHORT: f64 = 8.0;
/// The most elements that are copied for each one that is read from the copy.
const MAX_WASTE: f64 = 4.0;

pub fn run(program: &mut Program, context: &mut Context) -> Result<()> {
    let (mut facts, filled) = (context.facts(program), filled(program));
    with_body(program, |program, body| {
        // Inside a parallel loop, the copy would read what other iterations write.
        rewrite_serial_loops(body, 1.0, &mut facts, &mut |stmt, facts| {
            free(stmt, &filled, program, facts)
        });
    });
    Ok(())
}

/// The loads, by their positions, that are all that holds the loop and see only what was there
/// before it.
fn early_loads(
    stmt: &Stmt,
    program: &Program,
    facts: &mut Facts,
) -> Option<BTreeMap<usize, ArrayId>> {
    let (dependences, mut loads) = (Dependences::of(stmt, program, facts)?, BTreeMap::new());
    let after_writes = || dependences.pairs().filter(|pair| pair.early.writes);
    if after_writes().any(|pair| dependences.is_carried(pair, 0, &[], facts)) {
        return None;
    }
    for pair in dependences.pairs().filter(|pair| !pair.early.writes) {
        if dependences.is_carried(pair, 0, &[], facts) {
            loads.insert(pair.early.position, pair.array);
        }
    }
    let sees_a_write = after_writes().any(|pair| {
        loads.contains_key(&pair.late.position) && dependences.is_within(pair, 1, facts)
    });
    (!sees_a_write).then_some(loads)
}

fn free(
    stmt: &Stmt,
    filled: &BTreeSet<ArrayId>,
    program: &mut Program,
    facts: &mut Facts,
) -> Option<Block> {
    let StmtKind::For(each) = &stmt.kind else { return None };
    let effects = Effects::of_stmt(stmt, program);
    if effects.repeats || effects.waits || facts.estimate(&each.count) < SHORT {
        return None;
    }
    let (loads, mut copies) = (early_loads(stmt, program, facts)?, BTreeMap::new());
    for &array in loads.values() {
        let is_read =
            |stmt: &Stmt| access_of(stmt).is_some_and(|(at, writes)| !writes && at.array == array);
        let reads = total(std::slice::from_ref(stmt), facts, &|stmt| is_read(stmt).into());
        if !filled.contains(&array)
            || program[array].space == Space::Private
            || facts.estimate(&program[array].element_count()) > MAX_WASTE * reads
        {
            return None;
        }
    }
    let (mut nests, mut freed, mut position) = (Block::new(), stmt.clone(), 0);
    let mut out = Writer::new(program, &mut nests, stmt.at);
    walk_mut(std::slice::from_mut(&mut freed), &mut |stmt| {
        if let Some(access) = access_of_mut(stmt).filter(|_| loads.contains_key(&position)) {
            access.array = *copies.entry(access.array).or_insert_with(|| out.copy_of(access.array));
        }
        position += 1;
    });
    if let StmtKind::For(each) = &mut freed.kind {
        each.mapping = Mapping::Parallel;
    }
    nests.push(freed);
    Some(nests)
}
