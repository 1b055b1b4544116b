//! Makes the checks of a large nest in a small nest of their own that runs first, so that nothing
//! stands in the way of rearranging the large one. Faults need only be reached, in any order.
//!
//! ```text
//! for i in 0..M {                          for i in 0..M { check row[i] < R }
//!     check row[i] < R               =>    for i in 0..M {
//!     for j, k { .. a[[row[i], k]] .. }        for j, k { .. a[[row[i], k]] .. }
//! }                                        }
//! ```
//!
//! It is right if the checks depend on nothing that the nest writes, and it always ends.

use std::collections::BTreeSet;
use std::slice::from_ref;

use nestrel_dsl::Result;
use nestrel_dsl::ir::*;

use crate::analysis::effects::{Effects, access_of, for_each_use};
use crate::analysis::facts::Facts;
use crate::analysis::work::work;
use crate::context::Context;
use crate::edit::{Renaming, with_body};
use crate::machine::{LAUNCH, Machine};
use crate::prove::dead_code;

/// The checks may take this share of the nest's operations.
const SHARE: f64 = 1.0 / 32.0;

pub fn run(program: &mut Program, context: &mut Context) -> Result<()> {
    let mut facts = context.facts(program);
    // In one launch, no check guards another.
    let Some(machine) = context.machine.as_ref().filter(|_| !context.is_on_chip) else {
        return Ok(());
    };
    with_body(program, |program, body| {
        for mut stmt in std::mem::take(body) {
            body.extend(take_checks(&mut stmt, machine, program, &mut facts).into_iter().flatten());
            facts.pass(&stmt);
            body.push(stmt);
        }
    });
    Ok(())
}

fn retain(block: &mut Block, keep: &impl Fn(&Stmt) -> bool) {
    block.retain(keep);
    block.iter_mut().flat_map(Stmt::blocks_mut).for_each(|inner| retain(inner, keep));
}

fn take_checks(
    nest: &mut Stmt,
    machine: &Machine,
    program: &mut Program,
    facts: &mut Facts,
) -> Option<Block> {
    let effects = Effects::of_stmt(nest, program);
    (effects.checks && !effects.repeats && !effects.waits && matches!(nest.kind, StmtKind::For(_)))
        .then_some(())?;
    let checks = of(nest, program)?;
    let [small, large] = [&checks[..], from_ref(nest)].map(|code| work(code, program, facts));
    (small < SHARE * large && large > LAUNCH * machine.cores()).then(|| remove(nest, program))?;
    Some(checks)
}

/// A serial nest that makes the checks of `nest`, if they depend on nothing that it writes.
pub fn of(nest: &Stmt, program: &mut Program) -> Option<Block> {
    let (writes, mut checks) = (Effects::without_variables(from_ref(nest)).writes, Block::new());
    Renaming::default().copy(from_ref(nest), program, &mut checks);
    retain(&mut checks, &|stmt| {
        access_of(stmt).is_none_or(|(at, stores)| !stores || !writes.contains(&at.array))
    });
    walk_mut(&mut checks, &mut |stmt| match &mut stmt.kind {
        StmtKind::Check(check) => check.guards_later_launches = true,
        StmtKind::For(each) => (each.mapping, each.hints) = (Mapping::Serial, Hints::default()),
        _ => {}
    });
    let needed = needed_arrays(&checks, program);
    retain(
        &mut checks,
        &|stmt| !matches!(&stmt.kind, StmtKind::Store { to, .. } if !needed.contains(&to.array)),
    );
    dead_code::block(&mut checks, program);
    Effects::of(&checks, program).reads.is_disjoint(&writes).then_some(checks)
}

/// The arrays on which anything but a store depends. A sum that only feeds itself is not among them.
fn needed_arrays(code: &[Stmt], program: &Program) -> BTreeSet<ArrayId> {
    let (mut vars, mut arrays, mut known) = (BTreeSet::new(), BTreeSet::new(), None);
    while known.replace(vars.len() + arrays.len()) != Some(vars.len() + arrays.len()) {
        let mut needed = Vec::new();
        walk(code, &mut |stmt| needed.push(stmt));
        for stmt in needed.into_iter().rev() {
            match &stmt.kind {
                StmtKind::Let { var, .. } | StmtKind::Load { var, .. } if !vars.contains(var) => {
                    continue;
                }
                StmtKind::Store { to, .. } if !arrays.contains(&to.array) => continue,
                _ => for_each_use(stmt, program, &mut |var| _ = vars.insert(var)),
            }
            stmt.parts(|part| {
                arrays.extend(if let Part::Reads(&array) = part { Some(array) } else { None })
            });
        }
    }
    arrays
}

pub fn remove(nest: &mut Stmt, program: &mut Program) {
    for inner in nest.blocks_mut() {
        retain(inner, &|stmt| !matches!(stmt.kind, StmtKind::Check(_)));
        dead_code::block(inner, program);
    }
}

#[cfg(test)]
mod tests {
    use crate::testing::only_where_right;

    #[test]
    fn checks_go_first_unless_the_nest_changes_what_they_see() {
        let text = "
            fn f<N>(rows: [u64; N], a: [f32; 7, N], y: [f32; N, N, N], z: [u64; N])
              for i < N
                row = rows[i]
                fits = 6 - row >= 0
                check fits or OutOfBounds
                z[i] = 9
                for j < N
                  for k < N
                    value = a[row, j]
                    y[i, j, k] = value";
        let misses = [("z[i] = 9", "rows[N - 1 - i] = 3")];
        only_where_right(text, &[super::run], "OutOfBounds\n  for i", &misses);
    }
}
