//! Frees loops that write to elements picked by their data. An update becomes an atomic one; a
//! plain store is made only by the last iteration that picks its element.
//!
//! ```text
//! for i in 0..N { count[key[i]] += 1; }   =>   for i in 0..N { atomic count[key[i]] += 1; }
//!
//! for i in 0..N { y[key[i]] = x[i]; }     =>   for i in 0..N { atomic last[key[i]].max(i); }
//!                                              for i in 0..N { if last[key[i]] == i { y[key[i]] = x[i]; } }
//! ```

use nestrel_dsl::Result;
use nestrel_dsl::ir::*;
use rustc_hash::FxHashMap;

use super::accumulate::other_conflicts;
use crate::analysis::band::band;
use crate::analysis::effects::{Effects, access_of, contains, for_each_use};
use crate::analysis::facts::Facts;
use crate::analysis::folds::{Definitions, combining};
use crate::context::Context;
use crate::edit::{Renaming, Writer, for_each_nested, with_body};
use crate::prove::dead_code;

/// With this many iterations of parallel loops around it, a loop may as well stay in order.
const AMPLE: f64 = 16_384.0;

pub fn run(program: &mut Program, context: &mut Context) -> Result<()> {
    let mut facts = context.facts(program);
    with_body(program, |program, body| block(body, 1.0, program, &mut facts));
    Ok(())
}

fn block(block: &mut Block, workers: f64, program: &mut Program, facts: &mut Facts) {
    for mut stmt in std::mem::take(block) {
        let arrays = other_conflicts(&stmt, program, facts).unwrap_or_default();
        if !arrays.is_empty() && free(&mut stmt, &arrays, workers > 1.0, program, facts, block) {
            block.push(stmt);
            continue;
        }
        let workers = match &stmt.kind {
            StmtKind::For(each) if each.mapping != Mapping::Serial => {
                workers * facts.estimate(&each.count)
            }
            _ => workers,
        };
        if workers < AMPLE {
            for_each_nested(&mut stmt, facts, |inner, facts| {
                self::block(inner, workers, program, facts)
            });
        }
        facts.pass(&stmt);
        block.push(stmt);
    }
}

/// Rewrites the accesses to all of `arrays`, if it can, and appends what has to run first.
fn free(
    stmt: &mut Stmt,
    arrays: &[ArrayId],
    nested: bool,
    program: &mut Program,
    facts: &Facts,
    out: &mut Block,
) -> bool {
    let whole = std::slice::from_ref(&*stmt);
    let (effects, definitions) = (Effects::of(whole, program), Definitions::of(whole));
    let picked = |atom: &Atom| {
        matches!(atom, Atom::Div(_)) || atom.any_var(&|var| definitions.stmt(var.into()).is_some())
    };
    let by_data = |&array: &ArrayId| {
        contains(
            whole,
            &|kind| matches!(kind, StmtKind::Store { to, .. } if to.array == array && to.index.iter().flat_map(Index::atoms).any(picked)),
        )
    };
    if !arrays.iter().all(by_data) {
        return false;
    }
    let (updated, stored): (Vec<_>, Vec<_>) =
        arrays.iter().partition(|array| effects.reads.contains(array));
    let mut rewritten = whole.to_vec();
    if !updated.iter().all(|&array| make_atomic(&mut rewritten, array, program)) {
        return false;
    }
    if !stored.is_empty() {
        // Finding the last writers runs the loop once more without its stores.
        if nested
            || !effects.reads.is_disjoint(&effects.writes)
            || effects.writes.len() > stored.len()
        {
            return false;
        }
        keep_last_stores(
            &mut rewritten[0],
            &stored,
            facts,
            &mut Writer::new(program, out, stmt.at),
        );
    }
    *stmt = rewritten.remove(0);
    true
}

/// Replaces every load, change and store of an element of `array` with one atomic operation.
fn make_atomic(block: &mut Block, array: ArrayId, program: &mut Program) -> bool {
    let mut uses = FxHashMap::<Var, usize>::default();
    walk(block, &mut |stmt| {
        for_each_use(stmt, program, &mut |var| *uses.entry(var).or_default() += 1)
    });
    let (mut ops, mut blocks) = (Vec::new(), vec![&mut *block]);
    while let Some(block) = blocks.pop() {
        while let Some(op) = first_update(block, array, &uses, program) {
            ops.push(op);
        }
        blocks.extend(block.iter_mut().flat_map(Stmt::blocks_mut));
    }
    let plain = |kind: &StmtKind| matches!(kind, StmtKind::Load { from: at, .. } | StmtKind::Store { to: at, .. } if at.array == array);
    program[array].ty.bytes() >= 4 && ops.iter().all(|op| *op == ops[0]) && !contains(block, &plain)
}

fn first_update(
    block: &mut Block,
    array: ArrayId,
    uses: &FxHashMap<Var, usize>,
    program: &mut Program,
) -> Option<Op> {
    let touches = |stmt: &Stmt| {
        access_of(stmt).is_some_and(|(at, _)| at.array == array)
            && !matches!(stmt.kind, StmtKind::Atomic { .. })
    };
    let mut positions = (0..block.len()).filter(|&at| touches(&block[at]));
    let (load, store) = (positions.next()?, positions.next()?);
    let (StmtKind::Load { var: old, from, mask: Value::TRUE }, StmtKind::Store { to, value }) =
        (&block[load].kind, &block[store].kind)
    else {
        return None;
    };
    let (old, to, at) = (*old, to.clone(), block[store].at);
    let change = (load..store).find(
        |&at| matches!(block[at].kind, StmtKind::Let { var, .. } if Value::from(var) == *value),
    )?;
    let StmtKind::Let { var: new, value: rvalue } = block[change].kind.clone() else { return None };
    let between = Effects::of(&block[load + 1..store], program);
    if *from != to || uses[&new] != 1 || between.touches(array) {
        return None;
    }
    let mut before = Block::new();
    let mut out = Writer::new(program, &mut before, at);
    let (op, operand) = operand_of(&rvalue, old, &mut out)?;
    let floats = out.program[at].floats;
    if op == Op::Mul
        || old.ty.is_float() && (op != Op::Add || floats.strict || floats.deterministic)
    {
        return None;
    }
    // Any other use of the old value may only check that a count does not overflow.
    let overflow =
        Rvalue::NonNegative(-Index::from(old) - Index::from(operand) + i128::from(u64::MAX));
    let checked = old.ty == Type::U64 && operand.as_const().is_some() && uses[&old] == 2 && block[load..store].windows(2).any(|pair| {
        matches!((&pair[0].kind, &pair[1].kind), (StmtKind::Let { var, value }, StmtKind::Check(check))
            if *value == overflow && check.holds == (*var).into() && uses[var] == 1)
    });
    out.push(StmtKind::Atomic { old, op: AtomicOp::Apply(op), to, value: operand });
    if checked {
        block.remove(store);
        block.splice(load..=load, before);
    } else if uses[&old] == 1 {
        block.splice(store..=store, before);
        block.remove(change);
        block.remove(load);
    } else {
        return None;
    }
    Some(op)
}

/// The operation and the operand with which `rvalue` changes `old`.
fn operand_of(rvalue: &Rvalue, old: Var, out: &mut Writer<'_>) -> Option<(Op, Value)> {
    match rvalue {
        Rvalue::Op(op, operands) if operands.len() == 2 => {
            let position = operands.iter().position(|&operand| operand == old.into())?;
            let (combined, operand) = (combining(*op, position)?, operands[1 - position]);
            Some((
                combined,
                if *op == Op::Sub { out.op(old.ty, Op::Neg, &[operand]) } else { operand },
            ))
        }
        Rvalue::Index(index) => {
            let (op, operand) = match index.as_atom() {
                Some(atom @ (Atom::Min(pair) | Atom::Max(pair))) => {
                    pair.contains(&old.into()).then_some(())?;
                    let op = if matches!(atom, Atom::Min(_)) { Op::Min } else { Op::Max };
                    let ((min, max), other) =
                        (old.ty.range(), &pair[0] + &pair[1] - Index::from(old));
                    // Only the result is known to fit the element.
                    let fitted = if op == Op::Min {
                        other.minimum(&max.into())
                    } else {
                        other.maximum(&min.into())
                    };
                    (op, fitted)
                }
                _ => (Op::Add, index - Index::from(old)),
            };
            (!operand.mentions(old)).then(|| (op, out.index(old.ty, operand)))
        }
        _ => None,
    }
}

/// Appends a pass that finds which point of the nest stores each element of `arrays` last, and
/// makes `stmt` skip the other stores.
fn keep_last_stores(stmt: &mut Stmt, arrays: &[ArrayId], facts: &Facts, out: &mut Writer<'_>) {
    let loops = band(stmt, |each, outer| {
        !outer.iter().any(|outer| each.count.mentions(outer.var))
            && each.hints.mapping != Some(Mapping::Serial)
    });
    let point =
        loops.iter().fold(Index::ZERO, |point, each| point * &each.count + Index::from(each.var))
            + 1;
    let points = loops.iter().fold(Index::ONE, |points, each| points * &each.count);
    let (ty, depth) =
        (if facts.range(&points).fits(Type::U32) { Type::U32 } else { Type::U64 }, loops.len());
    let mut last = FxHashMap::default();
    for &array in arrays {
        let shape = out.program[array].shape.clone();
        let writers =
            out.alloc(Array::temporary("last writer", ty, shape.clone(), Space::Unplaced));
        out.sweep(&shape, Vec::new(), &|out, index| {
            out.store(Access { array: writers, index }, Scalar::zero(ty).into())
        });
        last.insert(array, writers);
    }
    let mut claims = vec![stmt.clone()];
    replace_stores(&mut claims, out.program, &|stmt, to, out| match last.get(&to.array) {
        Some(&array) => {
            let (old, value) = (out.program.new_var(ty), out.index(ty, point.clone()));
            out.push(StmtKind::Atomic {
                old,
                op: AtomicOp::Apply(Op::Max),
                to: Access { array, ..to },
                value,
            });
        }
        None => out.block.push(stmt),
    });
    dead_code::block(&mut claims, out.program);
    Renaming::default().copy(&claims, out.program, out.block);

    let mut innermost = stmt;
    for level in 1..=depth {
        let StmtKind::For(each) = &mut innermost.kind else { break };
        each.mapping = Mapping::Parallel;
        if level == depth {
            return replace_stores(&mut each.body, out.program, &|stmt, to, out| match last
                .get(&to.array)
            {
                Some(&array) => {
                    let writer = out.load(Access { array, ..to });
                    let is_last =
                        out.bind(Type::Bool, Rvalue::IsZero(Index::from(writer) - &point));
                    out.guard(is_last.into(), vec![stmt]);
                }
                None => out.block.push(stmt),
            });
        }
        innermost = &mut each.body[0];
    }
}

fn replace_stores(
    block: &mut Block,
    program: &mut Program,
    replace: &impl Fn(Stmt, Access, &mut Writer<'_>),
) {
    for mut stmt in std::mem::take(block) {
        stmt.blocks_mut().for_each(|inner| replace_stores(inner, program, replace));
        match access_of(&stmt).filter(|&(_, writes)| writes).map(|(to, _)| to.clone()) {
            Some(to) => replace(stmt.clone(), to, &mut Writer::new(program, block, stmt.at)),
            None => block.push(stmt),
        }
    }
}
