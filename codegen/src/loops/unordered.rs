//! Lets the iterations of an `#[unordered]` loop interleave. Every access to an array on which they
//! can meet becomes atomic, before any pass can take one load for another. A load and a store with
//! no other such access between them become one update.
//!
//! ```text
//! let slot = tail; tail = slot + 1;     =>    let slot = atomic tail.add(1);
//! a[k] = f(a[k]);                       =>    repeat until atomic a[k].compare_exchange(old, f(old))
//! ```
//!
//! The loop stays serial, and nothing moves across it, until [`finish`].

use std::collections::BTreeMap;
use std::slice::from_ref;

use nestrel_dsl::Result;
use nestrel_dsl::ir::*;

use crate::analysis::definitions::Definitions;
use crate::analysis::dependence::conflicts;
use crate::analysis::effects::{
    Effects, access_of, access_of_mut, contains, is_loop, is_unordered,
};
use crate::analysis::facts::Facts;
use crate::context::Context;
use crate::edit::{Renaming, Writer, rewrite_downwards, rewrite_upwards, with_body};

const CPU_WORKERS: i128 = 256;

pub fn start(program: &mut Program, context: &mut Context) -> Result<()> {
    if !contains(&program.body, &is_unordered) {
        return Ok(());
    }
    let (mut facts, mut cells) = (context.facts(program), Vec::new());
    with_body(program, |program, body| {
        rewrite_downwards(body, &mut facts, &mut |mut stmt, facts, out| {
            let (true, StmtKind::For(each)) = (is_unordered(&stmt.kind), &stmt.kind) else {
                return out.push(stmt);
            };
            let arrays: Vec<_> =
                conflicts(&stmt, each.var, program, facts).map(|it| it.array).collect();
            let (mut out, mut shared) = (Writer::new(program, out, stmt.at), BTreeMap::new());
            let StmtKind::For(each) = &mut stmt.kind else { return };
            let is_private = arrays.iter().any(|&it| out.program[it].space == Space::Private);
            if is_private || out.program[out.at].floats.deterministic {
                each.hints.mapping = Some(Mapping::Serial);
                return out.block.push(stmt);
            }
            for array in arrays {
                store_once(&mut each.body, array, &mut out);
                let Array { name, ty, shape, .. } = out.program[array].clone();
                let cell = shape.is_empty().then(|| {
                    let cell =
                        out.alloc(Array::temporary(name, ty, vec![Index::ONE], Space::Unplaced));
                    let value = out.load(Access::scalar(array));
                    out.store(first(cell), value);
                    cells.push([array, cell]);
                    cell
                });
                shared.insert(array, cell);
            }
            interleave(&mut each.body, &shared, out.program);
            out.block.push(stmt);
            for (&scalar, &cell) in &shared {
                if let Some(value) = cell.map(|cell| out.load(first(cell))) {
                    out.store(Access::scalar(scalar), value);
                }
            }
        });
        rewrite_upwards(body, &mut Facts::default(), &mut |mut stmt, _, out| {
            for &pair in &cells {
                fill_once(&mut stmt, pair, &mut Writer::new(program, out, SiteId::default()));
            }
            out.push(stmt);
        });
    });
    Ok(())
}

/// Makes and fills a scalar's cell before the loop `stmt`, if only that cell changes the scalar in there.
fn fill_once(stmt: &mut Stmt, [scalar, cell]: [ArrayId; 2], out: &mut Writer<'_>) {
    if !is_loop(&stmt.kind) || is_unordered(&stmt.kind) {
        return;
    }
    let (allocates, mut writes) = (Effects::without_variables(from_ref(stmt)).allocates, 0);
    walk(from_ref(stmt), &mut |inner| {
        inner.parts(|part| writes += usize::from(matches!(part, Part::Writes(it) if *it == scalar)))
    });
    if writes > 1 || !allocates.contains(&cell) || allocates.contains(&scalar) {
        return;
    }
    for body in stmt.blocks_mut() {
        rewrite_upwards(body, &mut Facts::default(), &mut |inner, _, rest| match &inner.kind {
            StmtKind::Alloc(array) | StmtKind::Store { to: Access { array, .. }, .. }
                if *array == cell => {}
            _ => rest.push(inner),
        });
    }
    out.at = stmt.at;
    out.push(StmtKind::Alloc(cell));
    let value = out.load(Access::scalar(scalar));
    out.store(first(cell), value);
}

/// Makes each such loop parallel. One whose count is data, like the length of a queue, is dealt out to
/// enough workers for any count, so that the host need not ask for it.
pub fn finish(program: &mut Program, context: &mut Context) -> Result<()> {
    let workers = context.machine.as_ref().map_or(CPU_WORKERS, |it| it.ample_threads() as i128);
    with_body(program, |program, body| {
        let (mut loaded, mut nested) = (Vec::new(), Vec::new());
        walk_mut(body, &mut |stmt| {
            if let StmtKind::Load { var, .. } = stmt.kind {
                loaded.push(var);
            }
            let (true, StmtKind::For(each)) = (is_unordered(&stmt.kind), &mut stmt.kind) else {
                return;
            };
            (each.mapping, each.hints.mapping) = (Mapping::Parallel, None);
            walk_mut(&mut each.body, &mut |inner| {
                if let StmtKind::For(inner) = &mut inner.kind
                    && has_atomics(&inner.body)
                {
                    inner.hints.mapping.take_if(|it| *it == Mapping::Serial);
                }
            });
            if each.count.any_var(&|var| loaded.contains(&var)) && !nested.contains(&each.var) {
                let (workers, mut dealt) = (Index::from(workers), Block::new());
                let mut out = Writer::new(program, &mut dealt, stmt.at);
                out.repeat(&each.name, workers.clone(), Mapping::Parallel, |out, worker| {
                    out.repeat(
                        &each.name,
                        (&each.count - &worker).ceil_div(&workers),
                        Mapping::Serial,
                        |out, turn| {
                            let counter = out.index(Type::U64, turn * &workers + worker);
                            Renaming::of(each.var, counter.into()).copy(
                                &each.body,
                                out.program,
                                out.block,
                            );
                        },
                    )
                });
                *stmt = dealt.remove(0);
            }
            walk(from_ref(stmt), &mut |inner| {
                nested.extend(if let StmtKind::For(it) = &inner.kind { Some(it.var) } else { None })
            });
        });
    });
    Ok(())
}

/// Has an iteration store to a scalar at most once, at its end, if the loop never reads that.
fn store_once(body: &mut Block, scalar: ArrayId, out: &mut Writer<'_>) {
    let Array { name, ty, shape, .. } = out.program[scalar].clone();
    if !shape.is_empty() || Effects::without_variables(body).reads.contains(&scalar) {
        return;
    }
    let mut steps = std::mem::take(body);
    let mut out = Writer::new(out.program, body, out.at);
    let (last, is_set) =
        (out.scalar(&name, ty, Space::Unplaced), out.scalar(&name, Type::Bool, Space::Unplaced));
    out.store(last.clone(), Scalar::zero(ty).into());
    out.store(is_set.clone(), Value::FALSE);
    walk_mut(&mut steps, &mut |stmt| {
        if let StmtKind::Store { ref to, value } = stmt.kind
            && to.array == scalar
        {
            let then = [(last.clone(), value), (is_set.clone(), Value::TRUE)]
                .map(|(to, value)| StmtKind::Store { to, value }.at(stmt.at));
            stmt.kind =
                StmtKind::If { condition: Value::TRUE, then: then.into(), otherwise: Block::new() };
        }
    });
    out.block.extend(steps);
    let (value, is_set) = (out.load(last), out.load(is_set));
    let store = out.nested(|out| out.store(Access::scalar(scalar), value));
    out.guard(is_set, store);
}

fn first(cell: ArrayId) -> Access {
    Access { array: cell, index: vec![Index::ZERO] }
}

fn has_atomics(block: &[Stmt]) -> bool {
    contains(block, &|kind| matches!(kind, StmtKind::Atomic { .. }))
}

fn atomic(op: AtomicOp, to: &Access, value: Value, out: &mut Writer<'_>) -> Var {
    let old = out.program.new_var(value.ty());
    out.push(StmtKind::Atomic { old, op, to: to.clone(), value });
    old
}

/// `shared` has the arrays, each scalar with the cell that stands in for it.
fn interleave(
    block: &mut Block,
    shared: &BTreeMap<ArrayId, Option<ArrayId>>,
    program: &mut Program,
) {
    let touches = |stmt: &Stmt| {
        shared.keys().any(|&array| Effects::without_variables(from_ref(stmt)).touches(array))
    };
    let (old, mut position) = (std::mem::take(block), 0);
    while let Some(mut stmt) = old.get(position).cloned() {
        position += 1;
        let mut out = Writer::new(program, block, stmt.at);
        let Some((written, &cell)) =
            access_of(&stmt).and_then(|(at, _)| Some((at.clone(), shared.get(&at.array)?)))
        else {
            if touches(&stmt) {
                stmt.blocks_mut().for_each(|inner| interleave(inner, shared, out.program));
                if let StmtKind::For(each) = &mut stmt.kind {
                    each.hints.mapping.get_or_insert(Mapping::Serial);
                }
            }
            out.block.push(stmt);
            continue;
        };
        let to = cell.map_or(written.clone(), first);
        match stmt.kind {
            StmtKind::Store { value, .. } => _ = atomic(AtomicOp::Write, &to, value, &mut out),
            StmtKind::Load { var, mask: Value::TRUE, .. } => {
                let (between, rest) = old[position..]
                    .split_at(old[position..].iter().take_while(|it| !touches(it)).count());
                let effects = Effects::without_variables(between);
                let is_pure =
                    effects.writes.is_empty() && !effects.waits && !contains(between, &is_loop);
                match rest.first().map(|it| &it.kind) {
                    Some(StmtKind::Store { to: again, value }) if *again == written && is_pure => {
                        update(var, &to, between, *value, &mut out);
                        position += between.len() + 1;
                    }
                    _ => out.push(StmtKind::Atomic {
                        old: var,
                        op: AtomicOp::Read,
                        to,
                        value: Scalar::zero(var.ty).into(),
                    }),
                }
            }
            StmtKind::Load { var, mask, .. } => {
                let (result, zero) =
                    (out.scalar("element", var.ty, Space::Unplaced), Scalar::zero(var.ty).into());
                out.store(result.clone(), zero);
                let read = out.nested(|out| {
                    let found = atomic(AtomicOp::Read, &to, zero, out);
                    out.store(result.clone(), found.into());
                });
                out.guard(mask, read);
                out.push(StmtKind::Load { var, from: result, mask: Value::TRUE });
            }
            _ => {
                access_of_mut(&mut stmt).into_iter().for_each(|access| *access = to.clone());
                out.block.push(stmt);
            }
        }
    }
}

/// Appends what gives `old` an element and stores `new` there at once, where `between` computes that.
fn update(old: Var, to: &Access, between: &[Stmt], new: Value, out: &mut Writer<'_>) {
    if let Some((op, value)) = one_operation(old, between, new, out) {
        out.push(StmtKind::Atomic { old, op, to: to.clone(), value });
        return out.block.extend_from_slice(between);
    }
    let (held, done) = (
        out.scalar("element", old.ty, Space::Unplaced),
        out.scalar("done", Type::Bool, Space::Unplaced),
    );
    let found = atomic(AtomicOp::Read, to, Scalar::zero(old.ty).into(), out);
    out.store(held.clone(), found.into());
    out.store(done.clone(), Value::FALSE);
    let body = out.nested(|out| {
        let expected = out.load(held.clone());
        let mut renaming = Renaming::of(old, expected.into());
        renaming.copy(between, out.program, out.block);
        let new = renaming.value(new, out);
        let condition = have_the_same_bits(new, expected, out);
        let then = out.nested(|out| out.store(done.clone(), Value::TRUE));
        let otherwise = out.nested(|out| {
            let found = atomic(AtomicOp::CompareExchange(expected), to, new, out).into();
            let has_stored = have_the_same_bits(found, expected, out);
            out.store(done.clone(), has_stored);
            out.store(held.clone(), found);
        });
        out.push(StmtKind::If { condition, then, otherwise });
    });
    let var = out.program.new_var(Type::U64);
    out.push(StmtKind::Repeat(Repeat { var, limit: MAX_COUNT.into(), stop: done.array, body }));
    out.push(StmtKind::Load { var: old, from: held, mask: Value::TRUE });
    out.block.extend_from_slice(between);
}

fn have_the_same_bits(a: Value, b: Value, out: &mut Writer<'_>) -> Value {
    let ty = [Type::U16, Type::U32, Type::U64]
        .into_iter()
        .find(|it| a.ty().is_float() && it.bytes() == a.ty().bytes());
    let sides = [a, b].map(|side| ty.map_or(side, |ty| out.op(ty, Op::Bitcast, &[side])));
    out.op(Type::Bool, Op::Eq, &sides)
}

/// The atomic that takes `old` to `new`, if the card has one, with its operand.
fn one_operation(
    old: Var,
    between: &[Stmt],
    new: Value,
    out: &mut Writer<'_>,
) -> Option<(AtomicOp, Value)> {
    let (definitions, ty) = (Definitions::of(between), old.ty);
    let is_early = |value: Value| value != old.into() && definitions.stmt(value).is_none();
    if is_early(new) {
        return Some((AtomicOp::Exchange, new));
    }
    let (op, operand) = match definitions.rvalue(new).filter(|_| ty.bytes() >= 4)? {
        Rvalue::Op(op, operands) => match operands[..] {
            [a, b] if a == old.into() => (*op, b),
            [a, b] if b == old.into() && *op != Op::Sub => (*op, a),
            _ => return None,
        },
        Rvalue::Index(index) => {
            let sides = [(Op::Add, index - Index::from(old)), (Op::Sub, Index::from(old) - index)];
            let is_plain = |rest: &Index| {
                rest.as_constant().is_some_and(|it| it >= 0)
                    || rest.as_var().is_some_and(|it| is_early(it.into()) && it.ty == ty)
            };
            let (op, rest) = sides.into_iter().find(|it| is_plain(&it.1))?;
            (op, rest.as_var().map_or_else(|| out.index(ty, rest.clone()), Value::from))
        }
        _ => return None,
    };
    let is_native = match op {
        Op::Add | Op::Sub => !(ty.is_float() && out.program[out.at].floats.strict),
        Op::Min | Op::Max | Op::And | Op::Or | Op::Xor => !ty.is_float(),
        _ => false,
    };
    (is_native && is_early(operand)).then(|| match op {
        Op::Sub => (AtomicOp::Apply(Op::Add), out.op(ty, Op::Neg, &[operand])),
        _ => (AtomicOp::Apply(op), operand),
    })
}
