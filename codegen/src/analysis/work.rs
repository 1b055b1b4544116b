//! Rough counts of the operations that code runs, for deciding what is worth a launch or a copy.

use nestrel_dsl::ir::*;

use super::effects::is_register;
use super::facts::Facts;
use crate::machine::{LAUNCH, STEP};

/// How often an open-ended loop is taken to run.
const OPEN_ENDED_TRIPS: f64 = 64.0;

/// The cost of a statement without what is nested in it, in simple operations.
pub fn own_cost(stmt: &Stmt, program: &Program) -> f64 {
    match &stmt.kind {
        StmtKind::Let { value: Rvalue::Op(Op::Math(_), _), .. } => 12.0,
        StmtKind::Let { value: Rvalue::Op(Op::Div | Op::Rem, _), .. } => 8.0,
        StmtKind::Load { from: at, .. } | StmtKind::Store { to: at, .. }
            if is_register(&program[at.array]) =>
        {
            0.0
        }
        StmtKind::Alloc(_) => 0.0,
        StmtKind::Fold(fold) => {
            let step = match fold.monoid {
                Monoid::Last => 0,
                Monoid::Op(_) => 1,
                Monoid::Rescaled(_) => 20 + 2 * fold.with.len(),
                _ => 1 + fold.with.len(),
            };
            (step + if fold.when == Value::TRUE { 0 } else { fold.state.len() }) as f64
        }
        _ => 1.0,
    }
}

/// How often the blocks nested in `stmt` run each time that it does.
pub fn trips(stmt: &Stmt, facts: &Facts) -> f64 {
    match &stmt.kind {
        StmtKind::For(each) if each.hints.seldom => 0.0,
        StmtKind::For(each) => facts.estimate(&each.count),
        StmtKind::Repeat(repeat) if repeat.limit == MAX_COUNT.into() => OPEN_ENDED_TRIPS,
        StmtKind::Repeat(repeat) => facts.estimate(&repeat.limit),
        _ => 1.0,
    }
}

/// Adds up `cost` over every statement, as often as it runs.
pub fn total(block: &[Stmt], facts: &mut Facts, cost: &impl Fn(&Stmt) -> f64) -> f64 {
    let mut sum = 0.0;
    for stmt in block {
        sum += cost(stmt);
        let trips = trips(stmt, facts);
        for (branch, inner) in stmt.blocks().enumerate() {
            let mark = facts.enter(stmt, branch);
            sum += trips * total(inner, facts, cost);
            facts.leave(mark);
        }
    }
    sum
}

pub fn work(block: &[Stmt], program: &Program, facts: &mut Facts) -> f64 {
    total(block, facts, &|stmt| own_cost(stmt, program))
}

/// Whether each thread of a launch ends in about the time that it takes to start one.
pub fn is_brief(launch: &Stmt, program: &Program, facts: &mut Facts) -> bool {
    let mark = facts.enter(launch, 0);
    let each: f64 = launch.blocks().map(|body| work(body, program, facts)).sum();
    facts.leave(mark);
    each * STEP < 3.0 * LAUNCH
}

/// The number of statements at every depth, once folds are written out.
pub fn size(block: &[Stmt]) -> usize {
    let mut count = 0;
    walk(block, &mut |stmt| {
        count += if let StmtKind::Fold(fold) = &stmt.kind { 3 * fold.state.len() } else { 1 }
    });
    count
}
