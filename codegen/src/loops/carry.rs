//! Keeps in a register what one iteration stores and the next loads, which also shows a running
//! sum for what it is.
//!
//! ```text
//!                                            let mut last = y[0];
//! for i in 1..N { y[i] = y[i - 1] + x[i]; }  =>  for i in 1..N { last += x[i]; y[i] = last; }
//! ```

use nestrel_dsl::Result;
use nestrel_dsl::ir::*;

use crate::analysis::effects::Effects;
use crate::analysis::facts::Facts;
use crate::context::Context;
use crate::edit::{Writer, rewrite_downwards, with_body};

pub fn run(program: &mut Program, _: &mut Context) -> Result<()> {
    with_body(program, |program, body| {
        rewrite_downwards(body, &mut Facts::default(), &mut |mut stmt, _, out| {
            let effects = Effects::of_stmt(&stmt, program);
            if let StmtKind::For(each @ Loop { mapping: Mapping::Serial, .. }) = &mut stmt.kind {
                let free = !effects.repeats
                    && !effects.waits
                    && each.hints.mapping != Some(Mapping::Serial);
                for &array in effects.writes.intersection(&effects.reads).filter(|_| free) {
                    carry(each, array, &effects, &mut Writer::new(program, out, stmt.at));
                }
            }
            out.push(stmt);
        });
    });
    Ok(())
}

fn carry(each: &mut Loop, array: ArrayId, effects: &Effects, out: &mut Writer<'_>) -> Option<()> {
    let writes = |stmt: &Stmt| Effects::of_stmt(stmt, out.program).writes.contains(&array);
    let mut stores = (0..each.body.len()).filter(|&at| writes(&each.body[at]));
    let (Some(store), None) = (stores.next(), stores.next()) else { return None };
    let StmtKind::Store { to, value } = each.body[store].kind.clone() else { return None };
    let at_iteration = |counter: Index| Access {
        array,
        index: to.index.iter().map(|index| index.with(each.var, &counter)).collect(),
    };
    let (previous, first) =
        (at_iteration(Index::from(each.var) - 1), at_iteration(Index::constant(-1)));
    let varies = |index: &Index| index.any_var(&|var| effects.defines.contains(&var));
    let reloads = |stmt: &Stmt| matches!(&stmt.kind, StmtKind::Load { from, mask: Value::TRUE, .. } if *from == previous);
    // After the store, the element before it still holds what it did, if it surely is another.
    let mut gaps = to.index.iter().zip(&previous.index).map(|(a, b)| (a - b).as_constant());
    let end = if gaps.any(|gap| gap.is_some_and(|gap| gap != 0)) { each.body.len() } else { store };
    // The first load moves ahead of the loop, and so must not be one that a check keeps in bounds.
    let unchecked =
        each.body[..end].iter().take_while(|stmt| !matches!(stmt.kind, StmtKind::Check(_)));
    if !{ unchecked }.any(reloads) || previous == to || first.index.iter().any(varies) {
        return None;
    }
    let Array { name, ty, .. } = out.program[array].clone();
    let (last, start, mask) = (
        out.scalar(&name, ty, Space::Unplaced),
        out.program.new_var(ty),
        out.non_negative(&each.count - 1),
    );
    out.push(StmtKind::Load { var: start, from: first, mask });
    out.store(last.clone(), start.into());
    for stmt in each.body[..end].iter_mut().filter(|stmt| reloads(stmt)) {
        if let StmtKind::Load { from, .. } = &mut stmt.kind {
            *from = last.clone();
        }
    }
    each.body.insert(end, StmtKind::Store { to: last, value }.at(each.body[store].at));
    Some(())
}
