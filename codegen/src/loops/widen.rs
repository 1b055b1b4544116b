//! Keeps a sum of halves in single precision until its loop ends, as a `let mut` would be.
//!
//! ```text
//!                                                  let mut wide = sum as f32;
//! for k in 0..K { sum = (sum + x[k]) as bf16; } => for k in 0..K { wide += x[k]; }
//!                                                  sum = wide as bf16;
//! ```

use nestrel_dsl::Result;
use nestrel_dsl::ir::*;

use crate::analysis::definitions::{Definitions, runs_for_each};
use crate::analysis::effects::{Effects, access_of, is_register};
use crate::analysis::facts::Facts;
use crate::context::Context;
use crate::edit::{Writer, rewrite_downwards, with_body};

type Product = Option<(Value, Value)>;

pub fn run(program: &mut Program, _: &mut Context) -> Result<()> {
    if !program.arrays.iter().any(|array| array.ty.is_narrow() && is_register(array)) {
        return Ok(());
    }
    with_body(program, |program, body| {
        rewrite_downwards(body, &mut Facts::default(), &mut |mut stmt, _, block| {
            let (mut ends, written) = (Block::new(), Effects::of_stmt(&stmt, program).writes);
            for array in written {
                let Array { name, ty, .. } = program[array].clone();
                let StmtKind::For(each) = &mut stmt.kind else { break };
                let is_narrow = ty.is_narrow() && is_register(&program[array]);
                let Some((old, new, product)) =
                    is_narrow.then(|| update(&each.body, array, program)).flatten()
                else {
                    continue;
                };
                let mut out = Writer::new(program, block, stmt.at);
                let (narrow, wide) =
                    (Access::scalar(array), out.scalar(&name, Type::F32, Space::Unplaced));
                convert(&narrow, &wide, &mut out);
                convert(&wide, &narrow, &mut Writer::new(program, &mut ends, stmt.at));
                walk_mut(&mut each.body, &mut |stmt| match &stmt.kind {
                    StmtKind::Let { var, .. } if *var == old => {
                        stmt.kind =
                            StmtKind::Load { var: old, from: wide.clone(), mask: Value::TRUE }
                    }
                    &StmtKind::Let { var, .. }
                        if let Some((_, exact)) = product.filter(|it| it.0 == var.into()) =>
                    {
                        stmt.kind = StmtKind::Let { var, value: Rvalue::Op(Op::Cast, vec![exact]) }
                    }
                    StmtKind::Store { to, .. } if *to == narrow => {
                        stmt.kind = StmtKind::Store { to: wide.clone(), value: new }
                    }
                    _ => {}
                });
            }
            block.push(stmt);
            block.append(&mut ends);
        });
    });
    Ok(())
}

fn convert(from: &Access, to: &Access, out: &mut Writer<'_>) {
    let value = out.load(from.clone());
    let value = out.op(out.program[to.array].ty, Op::Cast, &[value]);
    out.store(to.clone(), value);
}

/// The widened old value and the unrounded new one, if all that `body` does with `sum` is to add
/// to it in one place. A term that is a rounded product comes with its unrounded value.
fn update(body: &[Stmt], sum: ArrayId, program: &Program) -> Option<(Var, Value, Product)> {
    let (definitions, mut accesses) = (Definitions::of(body), Vec::new());
    walk(body, &mut |stmt| {
        accesses.extend(access_of(stmt).filter(|(at, _)| at.array == sum).map(|_| stmt))
    });
    let [load, store] = accesses[..] else { return None };
    let (&StmtKind::Load { var: loaded, .. }, &StmtKind::Store { value, .. }) =
        (&load.kind, &store.kind)
    else {
        return None;
    };
    let operands = |value: Value, ops: &[Op]| match definitions.rvalue(value)? {
        Rvalue::Op(op, operands) if ops.contains(op) => Some(operands),
        _ => None,
    };
    let new = operands(value, &[Op::Cast])?[0];
    let widens =
        |term: &&Value| operands(**term, &[Op::Cast]).is_some_and(|from| from[0] == loaded.into());
    let old = operands(new, &[Op::Add, Op::Sub])?.iter().find(widens)?.as_var()?;
    let mut uses = 0;
    walk(body, &mut |stmt| {
        stmt.parts(|part| uses += usize::from(matches!(part, Part::Value(&used) if [loaded.into(), old.into(), value].contains(&used))))
    });
    let product = operands(new, &[Op::Add, Op::Sub])?.iter().find_map(|&term| {
        let rounded = Some(operands(term, &[Op::Cast])?[0]).filter(|it| it.ty() == loaded.ty)?;
        let exact = operands(rounded, &[Op::Cast])?[0];
        let is_strict = program[definitions.stmt(rounded)?.at].floats.strict;
        operands(exact, &[Op::Mul]).filter(|_| exact.ty() == Type::F32 && !is_strict)?;
        Some((term, exact))
    });
    (uses == 3
        && runs_for_each(load, store, body)
        && old.ty == Type::F32
        && !program[store.at].floats.strict)
        .then_some((old, new, product))
}
