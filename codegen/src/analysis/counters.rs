//! Finds the `usize` variables that only count, one at a time, and so can never overflow.

use nestrel_dsl::ir::*;
use rustc_hash::FxHashSet;

use super::definitions::Definitions;
use super::effects::{Effects, is_register};

/// No counter passes this: it starts at most at `MAX_COUNT`, and no program takes as many steps.
pub const MAX_COUNTER: i128 = 2 * MAX_COUNT;

pub fn counters(body: &[Stmt], program: &Program) -> FxHashSet<ArrayId> {
    let definitions = Definitions::of(body);
    let (mut found, mut spoilt) = (FxHashSet::default(), FxHashSet::default());
    walk(body, &mut |stmt| match &stmt.kind {
        StmtKind::Store { to, value }
            if value.ty() == Type::U64 && is_register(&program[to.array]) =>
        {
            let counts = |value: Value| {
                let index = definitions.index(value);
                let own = |atom: &Atom| matches!(*atom, Atom::Var(var) if definitions.loads(var.into(), to.array));
                let is_flag = |var: Var| matches!(definitions.rvalue(var.into()), Some(Rvalue::Op(Op::Cast, from)) if from[0].ty() == Type::Bool);
                // A flag that is added counts as the 1 that it may be.
                let flags = index.terms().iter().map(|term| Index::from(term.clone()));
                let flags = flags.filter(|term| term.as_var().is_some_and(is_flag));
                let index = flags.fold(index.clone(), |index, flag| index - flag + 1);
                match index.without_constant().as_atom() {
                    Some(atom) => own(atom) && index.constant_part() <= 1,
                    None => index.as_constant().is_some_and(|start| start <= MAX_COUNT),
                }
            };
            let steps = counts(*value)
                || definitions.choice(*value, to.array).is_some_and(|(_, new)| counts(new));
            if steps { &mut found } else { &mut spoilt }.insert(to.array);
        }
        _ => {}
    });
    // Of one that is declared further out, not every store is in sight.
    let declared = Effects::of(body, program).allocates;
    found.retain(|array| declared.contains(array) && !spoilt.contains(array));
    found
}
