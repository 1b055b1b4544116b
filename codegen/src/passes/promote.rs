//! Keeps an element that a loop updates over and over in a register.
//!
//! ```text
//! for k in 0..K {                         let mut sum = c[[i, j]];
//!     c[[i, j]] += a[[i, k]] * ..;   =>   for k in 0..K { sum += a[[i, k]] * ..; }
//! }                                       c[[i, j]] = sum;
//! ```

use nestrel_dsl::Result;
use nestrel_dsl::ir::*;

use crate::analysis::effects::{Effects, access_of, access_of_mut, is_register};
use crate::analysis::facts::{Facts, rewrite_downwards};
use crate::pipeline::Context;
use crate::rewrite::{Writer, with_body};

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
    let elements: Vec<_> = (candidates.filter_map(|&array| only_element(&each.body, array, facts)))
        .filter(|element| {
            !element.index.iter().any(|index| index.any_var(&|var| effects.defines.contains(&var)))
        })
        .filter(|element| {
            // A check in the loop may be what keeps the access in bounds.
            let mut axes = element.index.iter().zip(&program[element.array].shape);
            !effects.checks || axes.all(|(index, extent)| facts.proves_below(index, extent))
        })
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

/// The one element of `array` that `body` touches, if it starts by reading it whenever it runs.
fn only_element(body: &[Stmt], array: ArrayId, facts: &Facts) -> Option<Access> {
    let (mut first, mut alike) = (None::<&Stmt>, true);
    walk(body, &mut |stmt| match access_of(stmt) {
        Some((access, _)) if access.array == array => {
            alike &= access_of(first.get_or_insert(stmt)).is_some_and(|(first, _)| first == access);
        }
        _ => alike &= !matches!(&stmt.kind, StmtKind::Repeat(repeat) if repeat.stop == array),
    });
    let first = first.filter(|&first| alike && always_runs(body, first, facts))?;
    match &first.kind {
        StmtKind::Load { from, mask: Value::TRUE, .. } => Some(from.clone()),
        _ => None,
    }
}

fn always_runs(block: &[Stmt], wanted: &Stmt, facts: &Facts) -> bool {
    block.iter().any(|stmt| match &stmt.kind {
        StmtKind::For(each) => {
            facts.range(&each.count).min >= 1 && always_runs(&each.body, wanted, facts)
        }
        _ => std::ptr::eq(stmt, wanted),
    })
}
