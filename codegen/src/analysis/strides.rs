//! What changes from one iteration of a serial loop to the next, and the loops whose strides do.

use std::collections::BTreeSet;

use nestrel_dsl::ir::*;

use super::effects::{Effects, for_each_use};

/// `counter`, and the variables of `body` that follow it or a scalar that the body changes.
pub fn moving(counter: Var, body: &[Stmt], program: &Program) -> BTreeSet<Var> {
    let mut changed = Effects::without_variables(body).writes;
    let mut moving = BTreeSet::from([counter]);
    walk(body, &mut |stmt| {
        let mut follows = false;
        for_each_use(stmt, program, &mut |var| follows |= moving.contains(&var));
        match &stmt.kind {
            StmtKind::Load { var, from, .. }
                if from.index.is_empty() && changed.contains(&from.array) =>
            {
                _ = moving.insert(*var)
            }
            StmtKind::Store { to, .. } if follows && to.index.is_empty() => {
                _ = changed.insert(to.array)
            }
            StmtKind::Let { var, .. } | StmtKind::For(Loop { var, .. }) if follows => {
                _ = moving.insert(*var)
            }
            _ => {}
        }
    });
    moving
}

/// The counter of a loop over *stages*: one whose iterations set the stride of a loop in it, as those of a
/// Fourier transform do.
pub fn of_stages(stmt: &Stmt, program: &Program) -> Option<Var> {
    let (StmtKind::For(Loop { var, body, .. }) | StmtKind::Repeat(Repeat { var, body, .. })) =
        &stmt.kind
    else {
        return None;
    };
    let (mut counters, mut found) = (Vec::new(), false);
    walk(body, &mut |stmt| {
        counters.extend(if let StmtKind::For(each) = &stmt.kind { Some(each.var) } else { None })
    });
    (!counters.is_empty()).then_some(())?;
    // A stride that is a polynomial of the counter is as cheap as it is.
    let mut strides = moving(*var, body, program);
    strides.retain(|it| it != var && !counters.contains(it));
    walk(body, &mut |stmt| {
        stmt.parts(|part| {
            let Part::Index(index) = part else { return };
            for term in index.terms() {
                let has = |is_so: &dyn Fn(Var) -> bool| {
                    term.atoms.iter().any(|it| matches!(it, Atom::Var(var) if is_so(*var)))
                };
                found |= has(&|it| strides.contains(&it)) && has(&|it| counters.contains(&it));
            }
        })
    });
    found.then_some(*var)
}
