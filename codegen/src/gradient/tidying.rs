//! Brings a way back into the form that a person would have written, which is what the scheduler suits.

use std::collections::BTreeSet;
use std::slice::from_ref;

use nestrel_dsl::ir::*;

use super::sums::additions;
use super::{convert, gathering};
use crate::analysis::coverage::{Sweep, overwritten};
use crate::analysis::dependence::conflicts;
use crate::analysis::effects::{Effects, access_of, is_loop};
use crate::analysis::facts::Facts;
use crate::edit::registers::is_small;
use crate::edit::{Renaming, Writer, for_each_nested, rewrite_upwards};
use crate::loops::registers::in_registers;
use crate::prove::{dead_code, simplify};

/// The most elements of an iteration's own array that become scalars.
const SMALL: i128 = 16;

/// Nothing reads the `spent` arrays afterwards.
pub fn run(back: &mut Block, spent: &BTreeSet<ArrayId>, program: &mut Program) {
    let mut facts = Facts::default();
    facts.assume_arguments(program);
    let mark = facts.mark();
    rewrite_upwards(back, &mut facts, &mut |mut stmt, facts, out| {
        for_each_nested(&mut stmt, facts, |body, facts| {
            let own = body
                .iter()
                .filter_map(|it| if let StmtKind::Alloc(it) = it.kind { Some(it) } else { None });
            let small = BTreeSet::from_iter(own.filter(|&it| is_small(it, SMALL, body, program)));
            if let Some(better) =
                (!small.is_empty()).then(|| in_registers(body, &small, program, facts)).flatten()
            {
                *body = better;
            }
        });
        out.push(stmt);
    });
    facts.leave(mark);
    let outer = Vec::from_iter(Effects::without_variables(back).writes);
    simplify::with_open_starts(back, &outer, program, &mut facts);
    drop_added_zeros(back, program);
    dead_code::block(back, program);
    drop_last_clearing(back, spent.clone(), program, &mut facts);
    gather(back, false, program, &mut facts);
    dead_code::block(back, program);
    drop_first_clearing(back, program, &mut facts);
}

/// Outer nests come first. `is_step` says that a loop repeats the block.
fn gather(block: &mut Block, is_step: bool, program: &mut Program, facts: &mut Facts) {
    for stmt in std::mem::take(block) {
        let (start, at) = (block.len(), stmt.at);
        gathering::run(stmt, is_step, facts, &mut Writer::new(program, block, at));
        for stmt in &mut block[start..] {
            let is_step = is_step || is_loop(&stmt.kind);
            for_each_nested(stmt, facts, |inner, facts| gather(inner, is_step, program, facts));
            facts.pass(stmt);
        }
    }
}

/// An array need not be set to zero where the next nest that has it starts by adding to each element once.
fn drop_first_clearing(block: &mut Block, program: &Program, facts: &mut Facts) {
    for position in (0..block.len()).rev() {
        for_each_nested(&mut block[position], facts, |inner, facts| {
            drop_first_clearing(inner, program, facts)
        });
        let Some(array) = cleared(&block[position]) else { continue };
        let is_whole = overwritten(&block[position], program) == [array];
        let next = block[position + 1..].iter_mut().find(|it| touches(it, array));
        let Some(next) = next.filter(|_| is_whole) else { continue };
        let Some(old) = first_of_sweep(next, array, &mut Vec::new(), program, facts) else {
            continue;
        };
        walk_mut(std::slice::from_mut(next), &mut |stmt| {
            if matches!(stmt.kind, StmtKind::Load { var, .. } if var == old) {
                stmt.kind = StmtKind::Let {
                    var: old,
                    value: Rvalue::Op(Op::Abs, vec![Scalar::zero(old.ty).into()]),
                };
            }
        });
        block.remove(position);
    }
}

fn touches(stmt: &Stmt, array: ArrayId) -> bool {
    Effects::without_variables(from_ref(stmt)).touches(array)
}

/// The array of floats to which `stmt` stores zeros, if that is all that it does.
fn cleared(stmt: &Stmt) -> Option<ArrayId> {
    match &stmt.kind {
        StmtKind::For(Loop { body, .. }) if body.len() == 1 => cleared(&body[0]),
        StmtKind::Store { to, value }
            if value.ty().is_float() && *value == Scalar::zero(value.ty()).into() =>
        {
            Some(to.array)
        }
        _ => None,
    }
}

/// The old value in the addition with which each element of `array` is first met, if there is one for all.
fn first_of_sweep<'a>(
    stmt: &'a Stmt,
    array: ArrayId,
    loops: &mut Vec<&'a Loop>,
    program: &Program,
    facts: &mut Facts,
) -> Option<Var> {
    let StmtKind::For(each) = &stmt.kind else { return None };
    conflicts(stmt, each.var, program, facts).all(|it| it.array != array).then_some(())?;
    loops.push(each);
    let first = each.body.iter().find(|it| touches(it, array))?;
    if let StmtKind::Load { var, from, .. } = &first.kind {
        Sweep::of(loops, &forwards(from, loops), program)?;
        let next = each.body.iter().enumerate().filter(|it| touches(it.1, array)).nth(1)?.0;
        return additions(&each.body, program).get(&next).map(|it| it.old).filter(|old| old == var);
    }
    let mark = facts.enter(stmt, 0);
    let found = first_of_sweep(first, array, loops, program, facts);
    facts.leave(mark);
    found
}

/// `element` as it would be if the `loops` that run backwards along it ran forwards.
fn forwards(element: &Access, loops: &[&Loop]) -> Access {
    let mut index = element.index.clone();
    for each in loops {
        if index.iter().any(|it| it.linear_in(each.var).is_some_and(|it| it.0 == -Index::ONE)) {
            let mirrored = &each.count - 1 - Index::from(each.var);
            index = index.iter().map(|it| it.with(each.var, &mirrored)).collect();
        }
    }
    Access { array: element.array, index }
}

/// Each sum of gradients starts from zero, and the sign of a zero gradient means nothing.
fn drop_added_zeros(block: &mut Block, program: &mut Program) {
    let mut renaming = Renaming::default();
    walk(block, &mut |stmt| {
        if let StmtKind::Let { var, value: Rvalue::Op(Op::Add, operands) } = &stmt.kind
            && let [zero, Value::Var(term)] | [Value::Var(term), zero] = operands[..]
            && zero == Scalar::zero(var.ty).into()
        {
            renaming.set(*var, renaming.index(&term.into()));
        }
    });
    *block = renaming.apply(std::mem::take(block), program);
}

/// The way back through a store reads the element's gradient and clears it. That is needless in the last
/// nest that has the array, if no two iterations have the same element.
fn drop_last_clearing(
    block: &mut Block,
    mut unread: BTreeSet<ArrayId>,
    program: &Program,
    facts: &mut Facts,
) {
    unread.extend(
        block
            .iter()
            .filter_map(|it| if let StmtKind::Alloc(it) = it.kind { Some(it) } else { None }),
    );
    for stmt in block.iter_mut().rev() {
        let Effects { reads, writes, .. } = Effects::without_variables(from_ref(stmt));
        for &array in unread.intersection(&writes).filter(|&&it| program[it].ty.is_float()) {
            let (mut accesses, mut counters) = (Vec::new(), Vec::new());
            walk(from_ref(stmt), &mut |inner| {
                accesses.extend(access_of(inner).filter(|it| it.0.array == array).map(|it| it.1));
                match &inner.kind {
                    StmtKind::For(Loop { var, body, .. })
                    | StmtKind::Repeat(Repeat { var, body, .. })
                        if Effects::without_variables(body).touches(array) =>
                    {
                        counters.push(*var)
                    }
                    _ => {}
                }
            });
            if accesses == [false, true]
                && matches!(stmt.kind, StmtKind::For(_))
                && counters
                    .into_iter()
                    .all(|it| conflicts(stmt, it, program, facts).all(|it| it.array != array))
            {
                let is_other = |it: &Stmt| !matches!(&it.kind, StmtKind::Store { to, .. } if to.array == array);
                walk_mut(std::slice::from_mut(stmt), &mut |it| {
                    it.blocks_mut().for_each(|inner| inner.retain(is_other))
                });
            }
        }
        unread.retain(|it| !reads.contains(it));
        for_each_nested(stmt, facts, |inner, facts| {
            drop_last_clearing(inner, BTreeSet::new(), program, facts)
        });
    }
}

/// Has `block` load from `from` what it would from its copy `home`.
pub fn read_in_place(block: &mut Block, home: ArrayId, from: ArrayId, program: &mut Program) {
    let mut renaming = Renaming::default();
    rewrite_upwards(block, &mut Facts::default(), &mut |stmt, _, out| match stmt.kind {
        StmtKind::Load { var, from: Access { array, index }, mask } if array == home => {
            let (own, out) =
                (program.new_var(program[from].ty), &mut Writer::new(program, out, stmt.at));
            out.push(StmtKind::Load { var: own, from: Access { array: from, index }, mask });
            renaming.set(var, convert(own.into(), var.ty, out).into());
        }
        _ => out.push(stmt),
    });
    *block = renaming.apply(std::mem::take(block), program);
}
