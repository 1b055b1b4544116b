//! Turns small arrays into scalars, by writing out the loops that subscript them.
//!
//! ```text
//! let mut w: [u8; 3];                          let (mut w0, mut w1, mut w2);
//! for i in 0..3 { for j in i + 1..3 {     =>   (w0, w1) = ..; (w0, w2) = ..; (w1, w2) = ..;
//!     (w[i], w[j]) = ..;                       v = if k == 0 { w0 } else if k == 1 { w1 } else { w2 };
//! } }
//! v = w[k];
//! ```

use std::collections::{BTreeMap, BTreeSet};

use nestrel_dsl::ir::*;
use rustc_hash::FxHashMap;

use super::{Renaming, Writer};
use crate::analysis::effects::{Effects, access_of, contains};
use crate::analysis::layout::offset;
use crate::analysis::strides::moving;

/// The most iterations of a loop that can end early that are written out, each inside the last.
const MAX_DEPTH: usize = 66;
/// The most statements after such a loop that are copied to each way out of it.
const MAX_END: usize = 12;

/// Runs as much of a block as constants decide, and writes out the rest.
pub struct Unroller<'a> {
    program: &'a mut Program,
    arrays: &'a BTreeSet<ArrayId>,
    stages: &'a [Var],
    /// The statements that may still be written.
    budget: usize,
    constants: FxHashMap<Var, Scalar>,
    /// What scalars are known to hold.
    held: BTreeMap<ArrayId, Scalar>,
    depth: usize,
}

/// What has to follow the statements at hand: the rest of a block, or of a loop that can end early.
#[derive(Clone, Copy)]
enum Next<'a> {
    Nothing,
    Rest(&'a [Stmt], &'a Next<'a>),
    /// With what follows the loop.
    Iteration(&'a Repeat, SiteId, i128, &'a [Stmt]),
}

impl<'a> Unroller<'a> {
    /// `block` with every loop written out that moves a subscript of one of `arrays`, if that takes
    /// at most `budget` statements.
    pub fn run(
        block: &[Stmt],
        arrays: &'a BTreeSet<ArrayId>,
        budget: usize,
        program: &'a mut Program,
    ) -> Option<Block> {
        Self::write(block, arrays, &[], budget, program)
    }

    /// `block` with the loops of these `counters` written out, if constants decide where they end.
    pub fn stages(
        block: &[Stmt],
        counters: &[Var],
        budget: usize,
        program: &mut Program,
    ) -> Option<Block> {
        Unroller::write(block, &BTreeSet::new(), counters, budget, program)
    }

    fn write(
        block: &[Stmt],
        arrays: &'a BTreeSet<ArrayId>,
        stages: &'a [Var],
        budget: usize,
        program: &'a mut Program,
    ) -> Option<Block> {
        let (constants, held, mut out) = Default::default();
        let mut unroller = Self { program, arrays, stages, budget, constants, held, depth: 0 };
        unroller.block(block, &Next::Nothing, &mut Renaming::default(), &mut out)?;
        Some(out)
    }

    /// Whether the loop of `counter` is one of the stages, or some subscript of the arrays follows it.
    fn is_wanted(&self, counter: Var, body: &[Stmt]) -> bool {
        let (moving, mut found) = (moving(counter, body, self.program), false);
        walk(body, &mut |stmt| {
            if let Some((at, _)) = access_of(stmt).filter(|it| self.arrays.contains(&it.0.array)) {
                found |= at.index.iter().any(|index| index.any_var(&|var| moving.contains(&var)))
            }
        });
        found || self.stages.contains(&counter)
    }

    fn constant(&self, value: Value) -> Option<Scalar> {
        value.as_const().or_else(|| self.constants.get(&value.as_var()?).copied())
    }

    fn index(&self, index: &Index) -> Index {
        index.substitute(&|var| Some(self.constants.get(&var)?.as_int().into()))
    }

    fn block(
        &mut self,
        block: &[Stmt],
        next: &Next<'_>,
        names: &mut Renaming,
        out: &mut Block,
    ) -> Option<()> {
        for (position, stmt) in block.iter().enumerate() {
            self.budget = self.budget.checked_sub(1)?;
            let at = stmt.at;
            match &stmt.kind {
                StmtKind::For(each)
                    if self.is_wanted(each.var, &each.body)
                        && let Some(count) =
                            self.index(&names.index(&each.count)).as_constant() =>
                {
                    for counter in 0..count {
                        names.set(each.var, counter.into());
                        self.budget = self.budget.checked_sub(1)?;
                        self.block(&each.body, &Next::Nothing, names, out)?;
                    }
                }
                StmtKind::Repeat(repeat) if self.is_wanted(repeat.var, &repeat.body) => {
                    // Each way out gets its own copy of a short end, in which the position is known.
                    let rest = &block[position + 1..];
                    let takes_rest = matches!(next, Next::Nothing)
                        && rest.len() <= MAX_END
                        && rest.iter().all(|it| it.blocks().next().is_none());
                    let end = if takes_rest { rest } else { &[] };
                    self.follow(&Next::Iteration(repeat, at, 0, end), names, out)?;
                    [stmt].into_iter().chain(end).for_each(|stmt| self.forget(stmt, names));
                    if takes_rest {
                        return Some(());
                    }
                }
                StmtKind::If { condition, then, otherwise } => {
                    let condition =
                        names.value(*condition, &mut Writer::new(self.program, out, at));
                    let rest = Next::Rest(&block[position + 1..], next);
                    if let Some(truth) = self.constant(condition) {
                        return self.block(
                            if truth.as_bool() { then } else { otherwise },
                            &rest,
                            names,
                            out,
                        );
                    }
                    // Each way through a branch that may end the loop gets its own copy of what follows.
                    let forks = stop_of(next).is_some_and(|stop| {
                        Effects::without_variables(std::slice::from_ref(stmt))
                            .writes
                            .contains(&stop)
                    });
                    (!forks || self.stages.is_empty()).then_some(())?;
                    let (held, mut branches) = (self.held.clone(), [Block::new(), Block::new()]);
                    self.depth += 1;
                    for (code, branch) in [then, otherwise].into_iter().zip(&mut branches) {
                        self.held = held.clone();
                        self.block(
                            code,
                            if forks { &rest } else { &Next::Nothing },
                            names,
                            branch,
                        )?;
                    }
                    (self.depth, self.held) = (self.depth - 1, held);
                    self.forget(stmt, names);
                    let [then, otherwise] = branches;
                    out.push(StmtKind::If { condition, then, otherwise }.at(at));
                    if forks {
                        return Some(());
                    }
                }
                _ if stmt.blocks().next().is_some() => {
                    let mut shell = stmt.clone();
                    shell.blocks_mut().for_each(Vec::clear);
                    names.copy(&[shell], self.program, out);
                    let mut copy = out.pop()?;
                    for (code, inner) in stmt.blocks().zip(copy.blocks_mut()) {
                        self.forget(stmt, names);
                        self.block(code, &Next::Nothing, names, inner)?;
                    }
                    self.forget(stmt, names);
                    out.push(copy);
                }
                _ => {
                    let start = out.len();
                    names.copy(std::slice::from_ref(stmt), self.program, out);
                    out[start..].iter_mut().for_each(|copy| self.evaluate(copy));
                }
            }
        }
        self.follow(next, names, out)
    }

    fn follow(&mut self, next: &Next<'_>, names: &mut Renaming, out: &mut Block) -> Option<()> {
        let (repeat, at, counter, end) = match *next {
            Next::Nothing => return Some(()),
            Next::Rest(rest, next) => return self.block(rest, next, names, out),
            Next::Iteration(repeat, at, counter, end) => (repeat, at, counter, end),
        };
        let (stop, limit) =
            (names.array(repeat.stop), self.index(&names.index(&repeat.limit)).as_constant()?);
        let has_stopped = self.held.get(&stop).map(|stop| stop.as_bool());
        if counter >= limit || has_stopped == Some(true) {
            return self.block(end, &Next::Nothing, &mut names.clone(), out);
        }
        (has_stopped.is_some() || self.stages.is_empty()).then_some(())?;
        (self.depth < MAX_DEPTH && counter < 4 * MAX_DEPTH as i128).then_some(())?;
        let (mut own, mut then, mut otherwise) = (names.clone(), Block::new(), Block::new());
        if has_stopped.is_none() {
            let held = self.held.clone();
            self.block(end, &Next::Nothing, &mut names.clone(), &mut otherwise)?;
            self.held = held;
        }
        own.set(repeat.var, counter.into());
        self.held.insert(stop, Scalar::FALSE);
        self.depth += usize::from(has_stopped.is_none());
        self.block(
            &repeat.body,
            &Next::Iteration(repeat, at, counter + 1, end),
            &mut own,
            &mut then,
        )?;
        self.depth -= usize::from(has_stopped.is_none());
        let mut out = Writer::new(self.program, out, at);
        if has_stopped.is_some() {
            out.block.extend(then);
        } else {
            let stopped = out.load(Access::scalar(stop));
            let condition = out.not(stopped);
            out.push(StmtKind::If { condition, then, otherwise });
        }
        Some(())
    }

    /// Forgets what the scalars hold that `stmt` can change.
    fn forget(&mut self, stmt: &Stmt, names: &Renaming) {
        for array in Effects::without_variables(std::slice::from_ref(stmt)).writes {
            self.held.remove(&names.array(array));
        }
    }

    /// Writes the constants into a statement that has no blocks, and learns from it.
    fn evaluate(&mut self, stmt: &mut Stmt) {
        stmt.parts_mut(|part| match part {
            PartMut::Value(value) => *value = self.constant(*value).map_or(*value, Value::from),
            PartMut::Index(index) => *index = self.index(index),
            PartMut::Writes(array) => _ = self.held.remove(array),
            _ => {}
        });
        let known = match &stmt.kind {
            StmtKind::Let { var, value: Rvalue::Op(op, operands) } => {
                let constants: Option<Vec<_>> = operands.iter().map(|it| it.as_const()).collect();
                let is_false = *op == Op::And && operands.contains(&Value::FALSE);
                constants
                    .map(|it| op.eval(&it, var.ty))
                    .or(is_false.then_some(Scalar::FALSE))
                    .map(|it| (*var, it))
            }
            StmtKind::Let { var, value: Rvalue::Index(index) } => {
                index.as_constant().map(|it| (*var, Scalar::int(var.ty, it)))
            }
            StmtKind::Let { var, value: Rvalue::NonNegative(index) } => {
                index.as_constant().map(|it| (*var, Scalar::bool(it >= 0)))
            }
            StmtKind::Let { var, value: Rvalue::IsZero(index) } => {
                index.as_constant().map(|it| (*var, Scalar::bool(it == 0)))
            }
            StmtKind::Load { var, from, mask: Value::TRUE } => {
                self.held.get(&from.array).map(|&it| (*var, it))
            }
            StmtKind::Store { to, value: Value::Const(value) } if to.index.is_empty() => {
                self.held.insert(to.array, *value);
                None
            }
            _ => None,
        };
        self.constants.extend(known);
    }
}

/// What ends the loop whose next iteration follows.
fn stop_of(mut next: &Next<'_>) -> Option<ArrayId> {
    loop {
        match next {
            Next::Nothing => return None,
            Next::Rest(_, later) => next = later,
            Next::Iteration(repeat, ..) => return Some(repeat.stop),
        }
    }
}

/// Whether an array could be scalars: it has at most so many elements, and only plain accesses.
pub fn is_small(array: ArrayId, most: i128, block: &[Stmt], program: &Program) -> bool {
    let Array { space, shape, .. } = &program[array];
    let is_updated =
        |kind: &StmtKind| matches!(kind, StmtKind::Atomic { to, .. } if to.array == array);
    matches!(space, Space::Unplaced | Space::Private)
        && !shape.is_empty()
        && program[array]
            .element_count()
            .as_constant()
            .is_some_and(|count| (1..=most).contains(&count))
        && !contains(block, &is_updated)
}

/// Replaces each array of `block` that is `wanted` with scalars. An access whose subscript is not
/// constant goes through all of them.
pub fn scalarise(
    block: &mut Block,
    wanted: &BTreeSet<ArrayId>,
    scalars: &mut FxHashMap<ArrayId, Vec<Access>>,
    program: &mut Program,
) {
    for mut stmt in std::mem::take(block) {
        // Iterations that had elements of their own now all store to every scalar.
        if let StmtKind::For(each) = &mut stmt.kind
            && Effects::without_variables(&each.body)
                .writes
                .iter()
                .any(|it| scalars.contains_key(it))
        {
            each.mapping = Mapping::Serial;
        }
        stmt.blocks_mut().for_each(|inner| scalarise(inner, wanted, scalars, program));
        let mut out = Writer::new(program, block, stmt.at);
        if let StmtKind::Alloc(array) = stmt.kind
            && wanted.contains(&array)
        {
            let Array { name, ty, .. } = out.program[array].clone();
            let elements = 0..out.program[array].element_count().as_constant().unwrap_or(0);
            let own: Vec<_> = elements.map(|_| out.scalar(&name, ty, Space::Unplaced)).collect();
            own.iter().for_each(|scalar| out.store(scalar.clone(), Scalar::zero(ty).into()));
            scalars.insert(array, own);
            continue;
        }
        let Some((place, own)) = access_of(&stmt)
            .and_then(|(at, _)| Some((offset(at, out.program), scalars.get(&at.array)?)))
        else {
            out.block.push(stmt);
            continue;
        };
        // A constant subscript that is out of bounds is never reached.
        let candidates =
            (0..).zip(own).filter(|(at, _)| place.as_constant().is_none_or(|only| only == *at));
        let mut value =
            access_of(&stmt).map(|(at, _)| Value::from(Scalar::zero(out.program[at.array].ty)));
        for (at, scalar) in candidates {
            let is_meant = if place.as_constant().is_some() {
                Value::TRUE
            } else {
                out.bind(Type::Bool, Rvalue::IsZero(&place - at)).into()
            };
            match &stmt.kind {
                StmtKind::Store { value, .. } if is_meant == Value::TRUE => {
                    out.store(scalar.clone(), *value)
                }
                StmtKind::Store { value, .. } => {
                    let old = out.load(scalar.clone());
                    let new = out.op(old.ty(), Op::Select, &[is_meant, *value, old]);
                    out.store(scalar.clone(), new);
                }
                _ => {
                    let held = out.load(scalar.clone());
                    value =
                        value.map(|other| out.op(held.ty(), Op::Select, &[is_meant, held, other]));
                }
            }
        }
        if let (&StmtKind::Load { var, mask, .. }, Some(value)) = (&stmt.kind, value) {
            out.push(StmtKind::Let {
                var,
                value: Rvalue::Op(Op::Select, vec![mask, value, Scalar::zero(var.ty).into()]),
            });
        }
    }
}

/// The statements that [`scalarise`] would add for subscripts that are not constant.
pub fn cost_of_choosing(stmt: &Stmt, wanted: &dyn Fn(ArrayId) -> bool, program: &Program) -> usize {
    match access_of(stmt)
        .filter(|(at, _)| wanted(at.array) && offset(at, program).as_constant().is_none())
    {
        Some((at, _)) => 2 * program[at.array].element_count().as_constant().unwrap_or(0) as usize,
        None => 0,
    }
}
