//! Runs a loop that does something only when a test against its own state passes, as in an insertion
//! into the best few, by making the test for many iterations at once and going to the first that passes.
//!
//! ```text
//! for j in 0..N {                          for each stretch of 512 {
//!     if x[j] > worst { insert(x[j]); }        while let Some(first) = the least j left with x[j] > worst {
//! }                                   =>           insert(x[first]);
//!                                          }   }
//! ```
//!
//! It is right if all before the branch writes nothing, and has no check that depends on the state.

use std::collections::BTreeSet;

use nestrel_dsl::Result;
use nestrel_dsl::ir::*;

use crate::analysis::definitions::Definitions;
use crate::analysis::effects::{Effects, contains, is_loop};
use crate::analysis::facts::Facts;
use crate::analysis::running::Running;
use crate::analysis::work::size;
use crate::context::Context;
use crate::edit::{
    Renaming, Writer, expand_folds, rewrite_serial_loops, rewrite_upwards, serialise, unroll,
    with_body,
};
use crate::machine::WARP;
use crate::prove::dead_code;

/// The iterations that are tested together.
const AHEAD: i128 = 512;
/// The most iterations of a loop in the test that is written out, and the most statements that it becomes.
const SHORT: i128 = 8;
const MAX_WRITTEN: i128 = 128;

pub fn run(program: &mut Program, context: &mut Context) -> Result<()> {
    let mut facts = context.facts(program);
    if let Some(machine) = &context.machine {
        with_body(program, |program, body| {
            let ample = machine.ample_threads() / f64::from(WARP);
            rewrite_serial_loops(body, ample, &mut facts, &mut |stmt, facts| {
                skip(stmt, program, facts)
            })
        });
    }
    Ok(())
}

fn skip(stmt: &Stmt, program: &mut Program, facts: &mut Facts) -> Option<Block> {
    let StmtKind::For(each) = &stmt.kind else { return None };
    let (Stmt { kind: StmtKind::If { condition, then, otherwise }, .. }, test) =
        each.body.split_last()?
    else {
        return None;
    };
    let (whole, own) = (Effects::of(&each.body, program), Effects::of(test, program));
    let is_long = facts.estimate(&each.count) >= 4.0 * AHEAD as f64;
    (is_long && otherwise.is_empty() && own.writes.is_empty() && !whole.waits && !own.repeats)
        .then_some(())?;
    let is_asked = |kind: &StmtKind| match kind {
        StmtKind::For(each) => each.hints != Hints::default(),
        StmtKind::Alloc(array) => program[*array].space != Space::Unplaced,
        _ => false,
    };
    // The state has to be read at the same place in every iteration, as a threshold is.
    let moves = |kind: &StmtKind| {
        matches!(kind, StmtKind::Load { from, .. } if whole.writes.contains(&from.array)
            && from.index.iter().any(|it| it.any_var(&|var| var == each.var || own.defines.contains(&var))))
    };
    let running = Running::of(test, &whole.writes, program);
    let is_threshold = is_ordering(*condition, &Definitions::of(test)) && running.has(*condition);
    let is_private = whole.writes.iter().any(|&it| program[it].space == Space::Private);
    (is_threshold
        && !running.decides_an_end
        && !is_private
        && !contains(test, &moves)
        && !contains(&each.body, &is_asked))
    .then_some(())?;
    let test = &written_out(test, program)[..];
    let [fixed, rest] = divide(test, &whole.writes, program)?;

    let (ahead, mut nest, mut facts) = (facts.in_true_scale(AHEAD), Block::new(), facts.clone());
    let stretches = each.count.ceil_div(&ahead.into());
    Writer::new(program, &mut nest, stmt.at).repeat(
        &each.name,
        stretches,
        Mapping::Serial,
        |out, number| {
            number
                .as_var()
                .into_iter()
                .for_each(|it| facts.count(it, &each.count.ceil_div(&ahead.into())));
            // The last stretch reaches back into the one before, so that all have one length.
            let length = match facts.proves(&(&each.count - ahead)) {
                true => ahead.into(),
                false => each.count.minimum(&ahead.into()),
            };
            let start = (&number * ahead).minimum(&(&each.count - &length));
            let done = out.index(Type::U32, number * ahead - &start);
            let held = hold(each, [&fixed, &rest], (&start, &length, ahead), out);
            let next = out.scalar(&each.name, Type::U32, Space::Unplaced);
            let stop = out.scalar("stop", Type::Bool, Space::Unplaced);
            out.store(next.clone(), done);
            out.store(stop.clone(), Value::FALSE);
            let body = out.nested(|out| {
                let (from, first) =
                    (out.load(next.clone()), out.scalar("first", Type::U32, Space::Unplaced));
                out.store(first.clone(), Scalar::int(Type::U32, ahead).into());
                out.repeat(&each.name, length.clone(), Mapping::Folding, |out, step| {
                    let mut renaming = Renaming::of(each.var, &start + &step);
                    for &(var, array) in &held {
                        renaming.set(var, out.load(Access { array, index: vec![step.clone()] }).into());
                    }
                    renaming.copy(&rest, out.program, out.block);
                    let passes = renaming.value(*condition, out);
                    let step = out.index(Type::U32, step);
                    let is_left = out.op(Type::Bool, Op::Le, &[from, step]);
                    let passes = out.and(passes, is_left);
                    let none = Scalar::int(Type::U32, ahead).into();
                    let found = out.op(Type::U32, Op::Select, &[passes, step, none]);
                    out.fold(Monoid::Op(Op::Min), &[first.array], &[found], Value::TRUE);
                });
                let first = Index::from(out.load(first)).minimum(&ahead.into());
                let is_found = out.non_negative(&length - 1 - &first);
                // What is worked out again, and rounded another way, may not pass again.
                let rounds = |kind: &StmtKind| matches!(kind, StmtKind::Let { var, .. } if var.ty.is_float());
                let rest = if contains(test, &rounds) || contains(test, &is_loop) { &each.body[each.body.len() - 1..] } else { then };
                let code = &[test, rest].concat();
                let mut taken = out.nested(|out| {
                    Renaming::of(each.var, &start + &first).copy(code, out.program, out.block)
                });
                dead_code::block(&mut taken, out.program);
                let is_nested = |stmt: &Stmt| {
                    stmt.blocks().any(|inner| contains(inner, &|it| !is_in_registers(it, &facts)))
                };
                if !taken.iter().any(|it| is_nested(it) || is_loop(&it.kind)) {
                    taken = out.nested(|out| flatten(&taken, Value::TRUE, out));
                }
                out.guard(is_found, taken);
                let (is_done, after) = (out.not(is_found), out.index(Type::U32, first + 1));
                out.store(next.clone(), after);
                out.store(stop.clone(), is_done);
            });
            let var = out.program.new_var(Type::U64);
            out.push(StmtKind::Repeat(Repeat {
                var,
                limit: (ahead + 1).into(),
                stop: stop.array,
                body,
            }));
        },
    );
    dead_code::block(&mut nest, program);
    Some(nest)
}

fn is_in_registers(kind: &StmtKind, facts: &Facts) -> bool {
    match kind {
        StmtKind::Store { to, .. } => to.index.is_empty(),
        // Its branch may be why it fits its type.
        StmtKind::Let { value: Rvalue::Index(index), var } => facts.range(index).fits(var.ty),
        _ => matches!(kind, StmtKind::Let { .. } | StmtKind::Load { .. } | StmtKind::If { .. }),
    }
}

/// Appends `code` with choices for its branches, whose every end would have to move the whole state.
fn flatten(code: &[Stmt], runs: Value, out: &mut Writer<'_>) {
    for stmt in code {
        match &stmt.kind {
            StmtKind::If { condition, then, otherwise } => {
                let opposite = out.not(*condition);
                for (branch, holds) in [(otherwise, opposite), (then, *condition)] {
                    let runs = out.and(runs, holds);
                    flatten(branch, runs, out);
                }
            }
            StmtKind::Store { to, value } if runs != Value::TRUE => {
                let old = out.load(to.clone());
                let new = out.op(old.ty(), Op::Select, &[runs, *value, old]);
                out.store(to.clone(), new);
            }
            StmtKind::Load { var, from, mask } if !from.index.is_empty() => {
                let mask = out.and(runs, *mask);
                out.push(StmtKind::Load { var: *var, from: from.clone(), mask });
            }
            _ => out.block.push(stmt.clone()),
        }
    }
}

/// `test` without its short loops.
fn written_out(test: &[Stmt], program: &mut Program) -> Block {
    let mut test = test.to_vec();
    rewrite_upwards(&mut test, &mut Facts::default(), &mut |stmt, _, block| match &stmt.kind {
        StmtKind::For(each)
            if let Some(count @ ..=SHORT) = each.count.as_constant()
                && count * size(&each.body) as i128 <= MAX_WRITTEN =>
        {
            let mut out = Writer::new(program, block, stmt.at);
            let mut code = out.nested(|out| unroll::copies(each, Index::ZERO, count, out));
            serialise(&mut code);
            expand_folds(&mut code, program);
            block.extend(code)
        }
        _ => block.push(stmt),
    });
    test
}

/// The part of `test` that does not depend on the `state`, and the rest, which has no loop. That has the
/// checks too, since a value that failed one would not be kept.
fn divide(test: &[Stmt], state: &BTreeSet<ArrayId>, program: &Program) -> Option<[Block; 2]> {
    let with = |may_move: &dyn Fn(&Stmt) -> bool| {
        let (mut parts, mut later) = ([Block::new(), Block::new()], Effects::default());
        for stmt in test {
            let own = Effects::of_stmt(stmt, program);
            let stays = !may_move(stmt)
                || !own.reads.is_disjoint(state)
                || own.shares_data_with(&later)
                || own.checks
                || later.checks;
            if stays {
                later.merge(own);
            }
            parts[usize::from(stays)].push(stmt.clone());
        }
        let is_whole =
            Effects::without_variables(&parts[0]).allocates.iter().all(|&it| !later.touches(it));
        (is_whole && !contains(&parts[1], &is_loop)).then_some(parts)
    };
    with(&|_| true)
        .or_else(|| with(&|it| matches!(it.kind, StmtKind::Let { .. } | StmtKind::Load { .. })))
}

/// Runs the `fixed` part of the test for a stretch, and keeps what the `rest` uses where it can stay in
/// registers. Gives each such value, and its array.
fn hold(
    each: &Loop,
    [fixed, rest]: [&[Stmt]; 2],
    (start, length, most): (&Index, &Index, i128),
    out: &mut Writer<'_>,
) -> Vec<(Var, ArrayId)> {
    let [early, late] = [fixed, rest].map(|it| Effects::of(it, out.program));
    let room = |&var: &Var| {
        (var, out.alloc(Array::temporary("tested", var.ty, vec![most.into()], Space::Unplaced)))
    };
    let (held, mut code) =
        (Vec::from_iter(early.defines.intersection(&late.uses).map(room)), fixed.to_vec());
    expand_folds(&mut code, out.program);
    serialise(&mut code);
    out.repeat(&each.name, length.clone(), Mapping::Parallel, |out, step| {
        let mut renaming = Renaming::of(each.var, start + &step);
        renaming.copy(&code, out.program, out.block);
        for &(var, array) in &held {
            let value = renaming.value(var.into(), out);
            out.store(Access { array, index: vec![step.clone()] }, value);
        }
    });
    held
}

/// Whether a condition is that one value is less than another, and perhaps something else.
fn is_ordering(condition: Value, definitions: &Definitions<'_>) -> bool {
    match definitions.rvalue(condition) {
        Some(Rvalue::Op(Op::Not | Op::And | Op::Or, parts)) => {
            parts.iter().any(|&it| is_ordering(it, definitions))
        }
        found => matches!(found, Some(Rvalue::Op(Op::Lt | Op::Le, _) | Rvalue::NonNegative(_))),
    }
}

#[cfg(test)]
mod tests {
    use crate::testing::only_where_right;

    #[test]
    fn only_the_branch_may_write() {
        let text = "
            fn f<N>(x: [f32; N], best: [f32; 2], seen: [f32; N])
              for i < N
                value = x[i]
                worst = best[1]
                better: bool = Lt(worst, value)
                if better
                  top = best[0]
                  best[1] = top
                  best[0] = value";
        let misses = [
            ("worst = best[1]", "worst = best[1]\n                seen[i] = worst"),
            ("worst = best[1]", "worst = x[0]"),
        ];
        only_where_right(text, &[super::run], "repeat", &misses);
    }
}
