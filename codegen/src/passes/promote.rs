//! Keeps an element that a loop updates over and over in a register.
//!
//! ```text
//! for k in 0..K {                         let mut sum = c[[i, j]];
//!     c[[i, j]] += a[[i, k]] * ..;   =>   for k in 0..K { sum += a[[i, k]] * ..; }
//! }                                       c[[i, j]] = sum;
//! ```

use nestrel_dsl::Result;
use nestrel_dsl::ir::*;

use crate::analysis::effects::{Effects, access_of, access_of_mut, contains, is_register};
use crate::analysis::facts::{Facts, rewrite_downwards};
use crate::pipeline::Context;
use crate::rewrite::{Writer, with_body};

/// The most elements of one array that are kept.
const MAX_ELEMENTS: usize = 16;

pub fn run(program: &mut Program, context: &mut Context) -> Result<()> {
    let mut facts = context.facts(program);
    with_body(program, |program, body| {
        rewrite_downwards(body, &mut facts, &mut |stmt, facts, out| {
            promote(stmt, program, facts, out)
        });
    });
    Ok(())
}

fn promote(mut stmt: Stmt, program: &mut Program, facts: &Facts, out: &mut Block) {
    let StmtKind::For(each) = &stmt.kind else { return out.push(stmt) };
    let effects = Effects::of_stmt(&stmt, program);
    let candidates = effects.writes.iter().filter(|&&array| !is_register(&program[array]));
    let is_fixed = |element: &Access| {
        let mut axes = element.index.iter().zip(&program[element.array].shape);
        !element.index.iter().any(|index| index.any_var(&|var| effects.defines.contains(&var)))
            // A check in the loop may be what keeps the access in bounds.
            && (!effects.checks || axes.all(|(index, extent)| facts.proves_below(index, extent)))
    };
    let is_stored = |element: &Access| {
        contains(&each.body, &|kind| matches!(kind, StmtKind::Store { to, .. } if to == element))
    };
    let of_arrays = candidates.filter_map(|&array| elements_of(&each.body, array, facts));
    let elements: Vec<_> = of_arrays
        .filter(|elements| elements.iter().all(is_fixed))
        .flatten()
        .filter(is_stored)
        .collect();
    if elements.is_empty() || effects.waits {
        return out.push(stmt);
    }
    let mut out = Writer::new(program, out, stmt.at);
    let runs = out.non_negative(&each.count - 1);
    let promoted = out.nested(|out| {
        let mut registers = Vec::new();
        for element in &elements {
            let Array { name, ty, .. } = out.program[element.array].clone();
            let register = out.scalar(&name, ty, Space::Unplaced);
            let value = out.load(element.clone());
            out.store(register.clone(), value);
            walk_mut(std::slice::from_mut(&mut stmt), &mut |stmt| {
                if let Some(access) = access_of_mut(stmt).filter(|access| *access == element) {
                    *access = register.clone();
                }
            });
            registers.push(register);
        }
        out.block.push(stmt);
        for (element, register) in elements.into_iter().zip(registers) {
            let value = out.load(register);
            out.store(element, value);
        }
    });
    out.guard(runs, promoted);
}

/// The few distinct elements of `array` that `body` touches, if it starts by reading each
/// whenever it runs.
fn elements_of(body: &[Stmt], array: ArrayId, facts: &Facts) -> Option<Vec<Access>> {
    let (mut elements, mut promotable) = (Vec::<Access>::new(), true);
    walk(body, &mut |stmt| match access_of(stmt) {
        Some((access, _)) if promotable && access.array == array && !elements.contains(access) => {
            let apart = |other: &Access| {
                let mut gaps =
                    access.index.iter().zip(&other.index).map(|(a, b)| (a - b).as_constant());
                gaps.any(|gap| gap.is_some_and(|gap| gap != 0))
            };
            promotable = matches!(stmt.kind, StmtKind::Load { mask: Value::TRUE, .. })
                && elements.len() < MAX_ELEMENTS
                && elements.iter().all(apart)
                && always_runs(body, stmt, facts);
            elements.push(access.clone());
        }
        _ => promotable &= !matches!(&stmt.kind, StmtKind::Repeat(repeat) if repeat.stop == array),
    });
    promotable.then_some(elements)
}

fn always_runs(block: &[Stmt], wanted: &Stmt, facts: &Facts) -> bool {
    block.iter().any(|stmt| match &stmt.kind {
        StmtKind::For(each) => {
            facts.range(&each.count).min >= 1 && always_runs(&each.body, wanted, facts)
        }
        _ => std::ptr::eq(stmt, wanted),
    })
}
