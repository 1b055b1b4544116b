//! Puts a square root back under the test of its operand's sign, now that no analysis needs choices.
//!
//! An exact root of a negative number calls a slow routine. What follows from the root goes with it, as
//! far as that is known where it is skipped. Other conditions are cheaper as choices.
//!
//! ```text
//! let t = if d < 0.0 { INF } else { b - d.sqrt() };        let mut hit = false;
//! let hit = d >= 0.0 && t < 9.0;                      =>   if d >= 0.0 { hit = b - d.sqrt() < 9.0; }
//! ```

use std::collections::BTreeSet;
use std::slice::from_ref;

use nestrel_dsl::Result;
use nestrel_dsl::ir::*;
use rustc_hash::FxHashMap;

use crate::analysis::effects::{Effects, contains, for_each_use, is_loop};
use crate::analysis::work::size;
use crate::context::Context;
use crate::edit::{Renaming, Writer, for_each_launch, unroll, with_body};

/// How many statements after an operation are looked at.
const WINDOW: usize = 96;
const UNROLLED: i128 = 4;

pub fn run(program: &mut Program, context: &mut Context) -> Result<()> {
    if context.target.gpu().is_some() {
        with_body(program, |program, body| {
            for_each_launch(body, &mut |launch, _| {
                guard_all(&mut launch.body, program);
            })
        });
    }
    Ok(())
}

/// Gives whether `block` itself got a branch.
fn guard_all(block: &mut Block, program: &mut Program) -> bool {
    for mut stmt in std::mem::take(block) {
        let branches = stmt.blocks_mut().fold(false, |any, inner| guard_all(inner, program) | any);
        match &stmt.kind {
            // LLVM unrolls no loop as long as this, although most steps now skip much of it.
            StmtKind::For(each) if branches && is_short(each) => {
                unroll::by(each, UNROLLED, &mut Writer::new(program, block, stmt.at))
            }
            _ => block.push(stmt),
        }
    }
    let tested = signs_tested(block);
    if !block.iter().any(|it| is_slow(it, &tested, program)) {
        return false;
    }
    // A branch changes the block only from its operation on, and only within the window.
    let mut last_use = FxHashMap::default();
    for (at, stmt) in block.iter().enumerate() {
        uses(stmt, program, &mut |var| last_use.extend([(var, at)]));
    }
    let (old, mut at, mut branches) = (std::mem::take(block), 0, false);
    while at < old.len() {
        let window = &old[at..old.len().min(at + WINDOW)];
        let is_used_after =
            |var, length| last_use.get(&var).is_some_and(|&last| last >= at + length);
        match is_slow(&old[at], &tested, program)
            .then(|| Branch::best(window, &is_used_after, program))
            .flatten()
        {
            Some(branch) => {
                branch.write(window, block, program);
                (at, branches) = (at + branch.length, true);
            }
            None => {
                block.push(old[at].clone());
                at += 1;
            }
        }
    }
    branches
}

fn is_short(each: &Loop) -> bool {
    each.mapping == Mapping::Serial && size(&each.body) <= WINDOW && !contains(&each.body, &is_loop)
}

/// The values whose sign `block` tests.
fn signs_tested(block: &[Stmt]) -> Vec<Value> {
    let is_zero = |side: &Value| {
        side.ty().is_float() && side.as_const().is_some_and(|it| it.as_float() == 0.0)
    };
    let sides = block.iter().filter_map(|stmt| match &stmt.kind {
        StmtKind::Let { value: Rvalue::Op(Op::Lt | Op::Le, sides), .. }
            if sides.iter().any(is_zero) =>
        {
            Some(sides)
        }
        _ => None,
    });
    sides.flatten().copied().collect()
}

fn is_slow(stmt: &Stmt, tested: &[Value], program: &Program) -> bool {
    let mode = program[stmt.at].floats;
    matches!(&stmt.kind, StmtKind::Let { value: Rvalue::Op(Op::Math(Math::Sqrt), operands), .. }
        if tested.contains(&operands[0]) && (mode.strict || !mode.fast_math))
}

fn uses(stmt: &Stmt, program: &Program, visit: &mut dyn FnMut(Var)) {
    walk(from_ref(stmt), &mut |stmt| for_each_use(stmt, program, &mut |var| visit(var)));
}

struct Branch {
    /// It is skipped where the condition has this value.
    skipped: (Var, bool),
    /// The statements that it replaces; which of them go inside, and which come after it.
    length: usize,
    inside: BTreeSet<usize>,
    after: BTreeSet<usize>,
    /// What is used outside, and its value where the branch is skipped.
    results: Vec<(Var, Value)>,
}

impl Branch {
    /// The longest branch that holds the first statement of `window`.
    fn best(
        window: &[Stmt],
        is_used_after: &dyn Fn(Var, usize) -> bool,
        program: &Program,
    ) -> Option<Self> {
        let mut ways = Vec::new();
        for stmt in window {
            if let StmtKind::Let { value: Rvalue::Op(Op::Select, operands), .. } = &stmt.kind {
                ways.extend(
                    operands[0].as_var().into_iter().flat_map(|it| [(it, false), (it, true)]),
                );
            }
        }
        ways.into_iter().find_map(|skipped| {
            let known = known_where(skipped, window);
            let ends = window.iter().enumerate().filter(
                |it| matches!(&it.1.kind, StmtKind::Let { var, .. } if known.contains_key(var)),
            );
            ends.rev().find_map(|(last, _)| {
                Self::of(skipped, &window[..=last], &known, is_used_after, program)
            })
        })
    }

    fn of(
        skipped: (Var, bool),
        stmts: &[Stmt],
        known: &FxHashMap<Var, Value>,
        is_used_after: &dyn Fn(Var, usize) -> bool,
        program: &Program,
    ) -> Option<Self> {
        let length = stmts.len();
        let mut branch = Self {
            skipped,
            length,
            inside: BTreeSet::new(),
            after: BTreeSet::new(),
            results: Vec::new(),
        };
        // What follows from the operation goes inside, or is a store that can wait.
        let (mut defined, mut wanted, mut stored) = (Vec::new(), Vec::new(), Vec::new());
        for (at, stmt) in stmts.iter().enumerate() {
            let mut follows = at == 0;
            uses(stmt, program, &mut |var| follows |= defined.contains(&var));
            match &stmt.kind {
                StmtKind::Let { var, .. } if follows => {
                    branch.inside.insert(at);
                    defined.push(*var);
                }
                StmtKind::Store { to, value }
                    if to.index.is_empty() && (follows || stored.contains(&to.array)) =>
                {
                    branch.after.insert(at);
                    wanted.extend(value.as_var());
                    stored.push(to.array);
                }
                StmtKind::Let { .. }
                | StmtKind::Load { .. }
                | StmtKind::Store { .. }
                | StmtKind::Alloc(_)
                    if !follows =>
                {
                    let effects = Effects::without_variables(from_ref(stmt));
                    (!stored.iter().any(|it| effects.reads.contains(it))).then_some(())?;
                }
                _ => return None,
            }
        }
        for &var in defined.iter().filter(|&&it| wanted.contains(&it) || is_used_after(it, length))
        {
            let otherwise = *known.get(&var)?;
            otherwise.as_var().is_none_or(|it| !defined.contains(&it)).then_some(())?;
            branch.results.push((var, otherwise));
        }
        // The condition must exist where the branch stands.
        let comes_before = stmts.iter().any(|it| matches!(&it.kind, StmtKind::Let { value: Rvalue::Op(Op::Select, operands), .. } if operands[0] == skipped.0.into()));
        (comes_before && !defined.contains(&skipped.0)).then_some(branch)
    }

    fn write(&self, stmts: &[Stmt], block: &mut Block, program: &mut Program) {
        let part = |keep: &dyn Fn(usize) -> bool| {
            Vec::from_iter((0..self.length).filter(|&it| keep(it)).map(|it| stmts[it].clone()))
        };
        block.extend(part(&|it| !self.inside.contains(&it) && !self.after.contains(&it)));
        let mut out = Writer::new(program, block, stmts[0].at);
        let homes = Vec::from_iter(self.results.iter().map(|&(var, otherwise)| {
            let home = out.scalar("choice", var.ty, Space::Private);
            out.store(home.clone(), otherwise);
            home
        }));
        let taken = out.nested(|out| {
            let mut renaming = Renaming::default();
            renaming.copy(&part(&|it| self.inside.contains(&it)), out.program, out.block);
            for (&(var, _), home) in self.results.iter().zip(&homes) {
                let value = renaming.value(var.into(), out);
                out.store(home.clone(), value);
            }
        });
        let (then, otherwise) =
            if self.skipped.1 { (Block::new(), taken) } else { (taken, Block::new()) };
        out.push(StmtKind::If { condition: self.skipped.0.into(), then, otherwise });
        for (&(var, _), from) in self.results.iter().zip(homes) {
            out.push(StmtKind::Load { var, from, mask: Value::TRUE });
        }
        block.extend(part(&|it| self.after.contains(&it)));
    }
}

/// The variables of `stmts` that equal a constant or an earlier value, given that of a condition.
fn known_where((condition, holds): (Var, bool), stmts: &[Stmt]) -> FxHashMap<Var, Value> {
    let mut known = FxHashMap::from_iter([(condition, Value::from(Scalar::bool(holds)))]);
    for stmt in stmts {
        let StmtKind::Let { var, value } = &stmt.kind else { continue };
        let now =
            |value: Value| value.as_var().and_then(|it| known.get(&it).copied()).unwrap_or(value);
        let number = |index: &Index| {
            index
                .substitute(&|var| now(var.into()).as_const().map(|it| it.as_int().into()))
                .as_constant()
        };
        let found = match value {
            Rvalue::Op(op, operands) => {
                match (op, &Vec::from_iter(operands.iter().map(|&it| now(it)))[..]) {
                    (Op::Select, &[Value::TRUE, chosen, _] | &[Value::FALSE, _, chosen]) => {
                        Some(chosen)
                    }
                    (Op::And, all) if all.contains(&Value::FALSE) => Some(Value::FALSE),
                    (Op::Or, all) if all.contains(&Value::TRUE) => Some(Value::TRUE),
                    (Op::Not | Op::Eq | Op::Ne | Op::Lt | Op::Le, all) => {
                        let constants: Option<Vec<_>> =
                            all.iter().map(|it| it.as_const()).collect();
                        constants.map(|it| op.eval(&it, var.ty).into())
                    }
                    _ => None,
                }
            }
            Rvalue::IsZero(index) => number(index).map(|it| Scalar::bool(it == 0).into()),
            Rvalue::NonNegative(index) => number(index).map(|it| Scalar::bool(it >= 0).into()),
            _ => None,
        };
        known.extend(found.filter(|_| *var != condition).map(|it| (*var, it)));
    }
    known
}
