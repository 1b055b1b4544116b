//! Gives each of several matrix products that one nest sums a nest of its own, since only that can
//! run as a product.
//!
//! ```text
//! for i, j {                              for i, j { part[[i, j]] = the sum of a * b; }
//!     for k { sum += a * b + c * d; }  => for i, j {
//! }                                           for k { sum += c * d; }
//!                                             sum += part[[i, j]];
//!                                         }
//! ```

use nestrel_dsl::Result;
use nestrel_dsl::ir::*;

use crate::analysis::band::free_band;
use crate::analysis::definitions::Definitions;
use crate::analysis::effects::{Effects, contains, for_each_use, is_loop, is_register};
use crate::analysis::facts::Facts;
use crate::analysis::transitions::{self, Rows};
use crate::analysis::work::size;
use crate::context::Context;
use crate::edit::{Renaming, Writer, rewrite_downwards, with_body};
use crate::prove::dead_code;

/// Products with fewer results, or fewer terms in the longest, do not repay a trip through memory.
const MANY_RESULTS: f64 = 8192.0;
const LONG_SUM: f64 = 128.0;
const MAX_PRODUCTS: usize = 4;
const MAX_RESULTS: i128 = 1 << 28;
const MAX_STATEMENTS: usize = 200;

pub fn run(program: &mut Program, context: &mut Context) -> Result<()> {
    let mut facts = context.facts(program);
    if context.target.gpu().is_some() {
        with_body(program, |program, body| {
            rewrite_downwards(body, &mut facts, &mut |mut stmt, facts, out| {
                let mut out = Writer::new(program, out, stmt.at);
                while let Some(rest) = take_one(&stmt, facts, &mut out) {
                    stmt = rest;
                }
                out.block.push(stmt);
            });
        });
    }
    Ok(())
}

/// What an iteration of the loop over `counter` adds to `total` or subtracts from it.
#[derive(Clone, Copy, PartialEq)]
struct Term {
    counter: Var,
    total: ArrayId,
    op: Op,
    value: Value,
}

/// Appends a nest for the first of several products in `stmt`, and gives the rest of `stmt`.
fn take_one(stmt: &Stmt, facts: &Facts, out: &mut Writer<'_>) -> Option<Stmt> {
    let loops = free_band(stmt);
    let body = &loops.last().filter(|last| size(&last.body) <= MAX_STATEMENTS)?.body;
    let counters: Vec<_> = loops.iter().map(|each| each.var).collect();
    let (mut shape, effects) = (Vec::<Index>::new(), Effects::of(body, out.program));
    for each in &loops {
        let widen = |count, (&var, most)| facts.greatest(&count, var, most);
        shape.push(counters.iter().zip(&shape).try_fold(each.count.clone(), widen)?);
    }
    let results = shape.iter().fold(Index::ONE, |results, extent| results * extent);
    if !(2..=MAX_RANK).contains(&loops.len())
        || effects.is_ordered()
        || contains(body, &|kind| matches!(kind, StmtKind::Atomic { .. }))
        || effects.writes.iter().any(|&array| out.program[array].rank() == 0)
        || facts.estimate(&results) < MANY_RESULTS
        || facts.range(&results).max > MAX_RESULTS
    {
        return None;
    }
    let (mut sums, mut has_long) = (Vec::new(), false);
    walk(body, &mut |stmt| {
        if let StmtKind::For(each) = &stmt.kind {
            has_long |= facts.estimate(&each.count) >= LONG_SUM;
            sums.push(terms(each, &counters, out.program));
        }
    });
    let all = sums.into_iter().collect::<Option<Vec<_>>>().filter(|_| has_long)?.concat();
    let (&first, others) = all.split_first().filter(|_| (2..=MAX_PRODUCTS).contains(&all.len()))?;

    let Array { name, ty, .. } = out.program[first.total].clone();
    let array = out.program.new_array(Array::temporary(&*name, ty, shape, Space::Unplaced));
    let part = Access { array, index: counters.iter().map(|&var| var.into()).collect() };
    let [mut alone, mut rest] = [(); 2].map(|()| vec![stmt.clone()]);
    without_results(&mut alone, &all, &effects);
    replace_sum(&mut alone, first, out.program, &|mut each, out| {
        let own = out.scalar(&name, ty, Space::Unplaced);
        out.store(own.clone(), Scalar::float(ty, -0.0).into());
        accumulate(&own, &[first], &mut Writer::new(out.program, &mut each.body, out.at));
        out.push(StmtKind::For(each));
        let sum = out.load(own);
        out.store(part.clone(), sum);
    });
    dead_code::block(&mut alone, out.program);
    let mut left = 0;
    walk(&alone, &mut |stmt| left += usize::from(is_loop(&stmt.kind)));
    if left > loops.len() + 1
        || !Effects::of(&alone, out.program).reads.is_disjoint(&effects.writes)
    {
        return None;
    }
    replace_sum(&mut rest, first, out.program, &|mut each, out| {
        let (total, mut same) = (Access::scalar(first.total), others.to_vec());
        same.retain(|term| (term.counter, term.total) == (first.counter, first.total));
        accumulate(&total, &same, &mut Writer::new(out.program, &mut each.body, out.at));
        out.push(StmtKind::For(each));
        let value = out.load(part.clone());
        accumulate(&total, &[Term { op: Op::Add, value, ..first }], out);
    });
    dead_code::block(&mut rest, out.program);
    out.push(StmtKind::Alloc(array));
    Renaming::default().copy(&alone, out.program, out.block);
    rest.pop()
}

/// The terms of a loop that does nothing but sum products of matrices.
fn terms(each: &Loop, counters: &[Var], program: &Program) -> Option<Vec<Term>> {
    let is_simple = |stmt: &Stmt| match &stmt.kind {
        StmtKind::Store { to, value } => is_register(&program[to.array]) && value.ty().is_float(),
        kind => matches!(kind, StmtKind::Let { .. } | StmtKind::Load { .. }),
    };
    (each.hints == Hints::default() && each.body.iter().all(is_simple)).then_some(())?;
    let found = transitions::find(&each.body, Rows::default(), program)?;
    let (definitions, mut terms) = (Definitions::of(&each.body), Vec::new());
    for fold in &found {
        let (Monoid::Op(Op::Add), &[total]) = (fold.monoid, &fold.state[..]) else { return None };
        let stored = each.body.iter().filter_map(|stmt| match &stmt.kind {
            StmtKind::Store { to, value } if to.array == total => Some((Op::Add, *value)),
            _ => None,
        });
        let mut open = Some(stored.collect::<Vec<_>>()).filter(|stored| stored.len() == 1)?;
        while let Some((op, value)) = open.pop().filter(|_| terms.len() <= MAX_PRODUCTS) {
            let opposite = if op == Op::Add { Op::Sub } else { Op::Add };
            match definitions.rvalue(value) {
                Some(Rvalue::Op(Op::Add, parts)) => open.extend([(op, parts[1]), (op, parts[0])]),
                Some(Rvalue::Op(Op::Sub, parts)) => {
                    open.extend([(opposite, parts[1]), (op, parts[0])])
                }
                Some(Rvalue::Op(Op::Mul, factors)) => {
                    let [a, b] = [0, 1].map(|at| follows(factors[at], each, counters, program));
                    (a & !b != 0 && b & !a != 0).then_some(())?;
                    terms.push(Term { counter: each.var, total, op, value });
                }
                _ => definitions.loads(value, total).then_some(())?,
            }
        }
    }
    Some(terms)
}

/// The counters on which `value` depends in the body of `each`, as bits.
fn follows(value: Value, each: &Loop, counters: &[Var], program: &Program) -> u32 {
    let mut needed: Vec<_> = value.as_var().into_iter().collect();
    for stmt in each.body.iter().rev() {
        if matches!(stmt.kind, StmtKind::Let { var, .. } | StmtKind::Load { var, .. } if needed.contains(&var))
        {
            for_each_use(stmt, program, &mut |var| needed.push(var));
        }
    }
    counters.iter().fold(0, |set, var| set << 1 | u32::from(needed.contains(var)))
}

/// Drops the stores to arrays from `outside`, and those that add up `terms`.
fn without_results(block: &mut Block, terms: &[Term], outside: &Effects) {
    block.retain_mut(|stmt| {
        match &mut stmt.kind {
            StmtKind::For(each) if terms.iter().any(|term| term.counter == each.var) => {
                each.body.retain(|stmt| !matches!(stmt.kind, StmtKind::Store { .. }))
            }
            _ => stmt.blocks_mut().for_each(|inner| without_results(inner, terms, outside)),
        }
        !matches!(&stmt.kind, StmtKind::Store { to, .. } if outside.writes.contains(&to.array))
    });
}

/// Lets `write` replace the loop of `term`, which it gets without the store to its total.
fn replace_sum(
    block: &mut Block,
    term: Term,
    program: &mut Program,
    write: &dyn Fn(Loop, &mut Writer<'_>),
) {
    for mut stmt in std::mem::take(block) {
        match stmt.kind {
            StmtKind::For(mut each) if each.var == term.counter => {
                each.body.retain(
                    |it| !matches!(&it.kind, StmtKind::Store { to, .. } if to.array == term.total),
                );
                write(each, &mut Writer::new(program, block, stmt.at));
            }
            _ => {
                stmt.blocks_mut().for_each(|inner| replace_sum(inner, term, program, write));
                block.push(stmt);
            }
        }
    }
}

fn accumulate(total: &Access, terms: &[Term], out: &mut Writer<'_>) {
    if !terms.is_empty() {
        let old = out.load(total.clone());
        let new = terms.iter().fold(old, |sum, term| out.op(sum.ty(), term.op, &[sum, term.value]));
        out.store(total.clone(), new);
    }
}
