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
use crate::analysis::facts::{Facts, inspect};
use crate::context::Context;
use crate::edit::{Writer, for_each_nested, with_body};

/// The most elements of one array that are kept.
const MAX_ELEMENTS: usize = 16;

pub fn run(program: &mut Program, context: &mut Context) -> Result<()> {
    let mut facts = context.facts(program);
    with_body(program, |program, body| block(body, program, &mut facts));
    Ok(())
}

fn block(block: &mut Block, program: &mut Program, facts: &mut Facts) {
    let mut left = std::mem::take(block).into_iter();
    while let Some(stmt) = left.next() {
        let start = block.len();
        promote(stmt, left.as_slice(), program, facts, block);
        for stmt in &mut block[start..] {
            for_each_nested(stmt, facts, |inner, facts| self::block(inner, program, facts));
            facts.pass(stmt);
        }
    }
}

fn stores(kind: &StmtKind, element: &Access) -> bool {
    matches!(kind, StmtKind::Store { to, .. } if to == element)
}

/// Appends `stmt` to `out`, where `rest` will follow it.
fn promote(
    mut stmt: Stmt,
    rest: &[Stmt],
    program: &mut Program,
    facts: &mut Facts,
    out: &mut Block,
) {
    let StmtKind::For(each) = &stmt.kind else { return out.push(stmt) };
    let effects = Effects::of_stmt(&stmt, program);
    let in_bounds = |element: &Access, facts: &Facts| {
        let mut axes = element.index.iter().zip(&program[element.array].shape);
        axes.all(|(index, extent)| facts.proves_below(index, extent))
    };
    let mut elements = Vec::new();
    for &array in effects.writes.iter().filter(|&&array| !is_register(&program[array])) {
        let mut fixed = fixed_elements(&each.body, array, &effects, facts);
        // A check in the loop may be what keeps the access in bounds.
        fixed.retain(|element| {
            (!effects.checks || in_bounds(element, facts)) && is_alone(element, &stmt, facts)
        });
        elements.extend(fixed);
    }
    if elements.is_empty() || effects.waits {
        return out.push(stmt);
    }
    // Even if the loop is empty, it is harmless to touch what this block stores anyway.
    let is_stored_anyway = |element: &Access| {
        let among = |block: &[Stmt]| block.iter().any(|stmt| stores(&stmt.kind, element));
        among(out)
            || program[element.array].origin == Origin::Param
                && among(rest)
                && in_bounds(element, facts)
    };
    let always = elements.iter().all(is_stored_anyway);
    let mut out = Writer::new(program, out, stmt.at);
    let runs = if always { Value::TRUE } else { out.non_negative(&each.count - 1) };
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

/// The elements of `array`, if they are few, that `body` stores in every iteration alike, and
/// starts by reading whenever it runs.
fn fixed_elements(body: &[Stmt], array: ArrayId, effects: &Effects, facts: &Facts) -> Vec<Access> {
    let mut firsts = Vec::<(&Access, &Stmt)>::new();
    walk(body, &mut |stmt| {
        if let Some((access, _)) = access_of(stmt)
            && access.array == array
            && firsts.len() <= MAX_ELEMENTS
            && !access.index.iter().any(|it| it.any_var(&|var| effects.defines.contains(&var)))
            && firsts.iter().all(|&(seen, _)| seen != access)
        {
            firsts.push((access, stmt));
        }
    });
    let suits = |&&(element, first): &&(&Access, &Stmt)| {
        firsts.len() <= MAX_ELEMENTS
            && matches!(first.kind, StmtKind::Load { mask: Value::TRUE, .. })
            && always_runs(body, first, facts)
            && contains(body, &|kind| stores(kind, element))
    };
    firsts.iter().filter(suits).map(|&(element, _)| element.clone()).collect()
}

/// Whether nothing in `nest` can reach `element` under another name.
fn is_alone(element: &Access, nest: &Stmt, facts: &mut Facts) -> bool {
    let (mark, mut alone) = (facts.mark(), true);
    inspect(std::slice::from_ref(nest), facts, &mut |stmt, facts| match access_of(stmt) {
        Some((other, _)) if alone && other.array == element.array && other != element => {
            let gaps: Vec<_> = element.index.iter().zip(&other.index).map(|(a, b)| a - b).collect();
            alone = facts.refutes(&gaps);
        }
        _ => {
            alone &= !matches!(&stmt.kind, StmtKind::Repeat(repeat) if repeat.stop == element.array)
        }
    });
    facts.leave(mark);
    alone
}

fn always_runs(block: &[Stmt], wanted: &Stmt, facts: &Facts) -> bool {
    block.iter().any(|stmt| match &stmt.kind {
        StmtKind::For(each) => {
            facts.range(&each.count).min >= 1 && always_runs(&each.body, wanted, facts)
        }
        _ => std::ptr::eq(stmt, wanted),
    })
}
