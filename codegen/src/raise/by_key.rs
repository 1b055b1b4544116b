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

use super::folds::folded;
use crate::analysis::band::band;
use crate::analysis::definitions::Definitions;
use crate::analysis::effects::{Effects, access_of, contains, for_each_use};
use crate::analysis::facts::Facts;
use crate::analysis::running::Running;
use crate::analysis::transitions::{self, Expr, Rows, Step};
use crate::context::Context;
use crate::edit::{Renaming, Writer, for_each_nested, with_body};
use crate::prove::dead_code;

pub fn run(program: &mut Program, context: &mut Context) -> Result<()> {
    let mut facts = context.facts(program);
    with_body(program, |program, body| {
        block(body, [1.0, context.ample_workers()], program, &mut facts)
    });
    Ok(())
}

/// `workers` are the iterations of the parallel loops around `block`.
fn block(block: &mut Block, [workers, ample]: [f64; 2], program: &mut Program, facts: &mut Facts) {
    for mut stmt in std::mem::take(block) {
        let arrays =
            folded(&stmt, Rows::default(), program, facts).map(|it| it.1).unwrap_or_default();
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
        if workers < ample {
            for_each_nested(&mut stmt, facts, |inner, facts| {
                self::block(inner, [workers, ample], program, facts)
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
    let (mut ops, mut blocks) = (Vec::new(), vec![&mut *block]);
    while let Some(block) = blocks.pop() {
        while let Some(op) = first_update(block, array, program) {
            ops.push(op);
        }
        blocks.extend(block.iter_mut().flat_map(Stmt::blocks_mut));
    }
    let plain = |kind: &StmtKind| matches!(kind, StmtKind::Load { from: at, .. } | StmtKind::Store { to: at, .. } if at.array == array);
    program[array].ty.bytes() >= 4 && ops.iter().all(|op| *op == ops[0]) && !contains(block, &plain)
}

fn first_update(block: &mut Block, array: ArrayId, program: &mut Program) -> Option<Op> {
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
    let (old, to, at, run) = (*old, to.clone(), block[store].at, &block[load..store]);
    if *from != to || Effects::of(&run[1..], program).touches(array) {
        return None;
    }
    let running = Running::of(run, &[array].into(), program);
    let runs = &|value| running.has(value);
    let (op, steps) =
        transitions::update([old.into(), *value], runs, &Definitions::of(run), program)?;
    let floats = program[at].floats;
    if op == Op::Mul
        || old.ty.is_float() && (op != Op::Add || floats.strict || floats.deterministic)
    {
        return None;
    }
    let (mut updates, mut uses) = (Block::new(), FxHashMap::<Var, usize>::default());
    walk(block, &mut |stmt| {
        for_each_use(stmt, program, &mut |var| *uses.entry(var).or_default() += 1)
    });
    let mut out = Writer::new(program, &mut updates, at);
    // Any other use of the old value may only check that a count does not overflow.
    if let [Step { when: Expr::Value(Value::TRUE), with }] = &steps[..]
        && let Value::Const(by) = out.expr(&with[0])
        && (op, old.ty, uses[&old], value.as_var().map(|new| uses[&new])) == (Op::Add, Type::U64, 2, Some(1))
        && run.windows(2).any(|pair| {
            let fits = Rvalue::NonNegative(-Index::from(old) - by.as_int() + i128::from(u64::MAX));
            matches!((&pair[0].kind, &pair[1].kind), (StmtKind::Let { var, value }, StmtKind::Check(check))
                if *value == fits && check.holds == (*var).into() && uses[var] == 1)
        })
    {
        block[load].kind = StmtKind::Atomic { old, op: AtomicOp::Apply(op), to, value: by.into() };
        block.remove(store);
        return Some(op);
    }
    for Step { when, with } in &steps {
        let (when, value, old) = (out.expr(when), out.expr(&with[0]), out.program.new_var(old.ty));
        out.guard(
            when,
            vec![StmtKind::Atomic { old, op: AtomicOp::Apply(op), to: to.clone(), value }.at(at)],
        );
    }
    let mut updated = block.clone();
    updated.splice(store..=store, updates);
    dead_code::block(&mut updated, program);
    let is_needed =
        contains(&updated, &|kind| matches!(kind, StmtKind::Load { var, .. } if *var == old));
    (!is_needed).then(|| *block = updated).map(|()| op)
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

#[cfg(test)]
mod tests {
    use crate::testing::only_where_right;

    #[test]
    fn an_update_by_key_is_of_the_old_element() {
        let text = "
            fn f<N>(keys: [u64; N], counts: [u32; 7], seen: [u32; N])
              for i < N
                key = keys[i]
                old = counts[key]
                new: u32 = Add(old, 3)
                counts[key] = new
                seen[i] = 1";
        let misses = [
            ("seen[i] = 1", "seen[i] = old"),
            ("old = counts[key]", "old = counts[6 - key]"),
            ("Add(old, 3)", "Sub(3, old)"),
        ];
        only_where_right(text, &[super::run], "atomic", &misses);
    }
}
