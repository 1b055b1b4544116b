//! Which loads of a loop that prints the host can make from a copy of their array.

use nestrel_dsl::ir::*;
use rustc_hash::FxHashSet;

use super::effects::{Effects, contains, is_loop};
use super::facts::{Facts, inspect};
use super::work::total;

/// The elements that can be copied in the time of a launch and a wait.
const ELEMENTS_PER_LAUNCH: f64 = 16_384.0;

/// The loads, by their variables, that had better stay on the host.
pub fn host_loads(program: &Program, facts: &mut Facts) -> FxHashSet<Var> {
    let mut found = FxHashSet::default();
    let prints = |block: &[Stmt]| contains(block, &|kind| matches!(kind, StmtKind::Print { .. }));
    if !prints(&program.body) {
        return found;
    }
    inspect(&program.body, facts, &mut |stmt, facts| {
        let nest = std::slice::from_ref(stmt);
        if !is_loop(&stmt.kind) || !prints(nest) {
            return;
        }
        let effects = Effects::of(nest, program);
        let lines = total(nest, facts, &|stmt| matches!(stmt.kind, StmtKind::Print { .. }).into());
        walk(nest, &mut |stmt| {
            if let StmtKind::Load { var, from, .. } = &stmt.kind
                && is_steady(from.array, &effects, program)
                && let elements = facts.estimate(&program[from.array].element_count())
                && elements <= lines * ELEMENTS_PER_LAUNCH
            {
                found.insert(*var);
            }
        });
    });
    found
}

/// Whether one dense copy of the array, made beforehand, serves code with these effects.
pub fn is_steady(id: ArrayId, effects: &Effects, program: &Program) -> bool {
    let unchanged = !effects.writes.contains(&id) && !effects.allocates.contains(&id);
    unchanged && program[id].rank() > 0 && program[id].strides.is_empty()
}
