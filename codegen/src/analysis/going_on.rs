//! What an iteration of a serial loop does if it neither ends the loop nor fails a check, where that is
//! one straight path which only adds constants to scalars.

use std::collections::BTreeSet;

use nestrel_dsl::ir::*;
use rustc_hash::FxHashMap;

use super::definitions::Definitions;
use super::effects::{Effects, access_of};

/// The most steps of a path.
const MAX_STEPS: usize = 96;

#[derive(Clone, Copy)]
pub enum Step<'a> {
    /// A value, a load or a store.
    Runs(&'a Stmt),
    /// The iteration goes on only if the condition is this.
    Needs(Value, bool),
}

/// A scalar that is `loaded` once, and then grows by `step`.
pub struct Counter {
    pub array: ArrayId,
    pub loaded: Var,
    pub step: i128,
}

pub struct GoingOn<'a> {
    pub name: &'a str,
    pub var: Var,
    pub limit: &'a Index,
    pub stop: Option<ArrayId>,
    body: &'a [Stmt],
    pub steps: Vec<Step<'a>>,
    pub counters: Vec<Counter>,
    definitions: Definitions<'a>,
    truths: FxHashMap<Var, bool>,
    defines: BTreeSet<Var>,
}

impl<'a> GoingOn<'a> {
    pub fn of(stmt: &'a Stmt, program: &Program) -> Option<Self> {
        let (name, var, limit, stop, body) = match &stmt.kind {
            StmtKind::For(each @ Loop { mapping: Mapping::Serial, .. })
                if each.hints == Hints::default() =>
            {
                (&*each.name, each.var, &each.count, None, &each.body)
            }
            StmtKind::Repeat(each) => {
                ("iteration", each.var, &each.limit, Some(each.stop), &each.body)
            }
            _ => return None,
        };
        let mut steps = Vec::new();
        trace(body, stop, &mut steps)?;
        let (definitions, defines) = (Definitions::of(body), Effects::of(body, program).defines);
        let (counters, truths) = Default::default();
        let mut path =
            Self { name, var, limit, stop, body, steps, counters, definitions, truths, defines };
        for step in path.steps.clone() {
            match step {
                Step::Needs(value, truth) => path.learn(value, truth),
                Step::Runs(Stmt { kind: StmtKind::Load { var, from, .. }, .. })
                    if Some(from.array) == stop =>
                {
                    path.truths.insert(*var, false);
                }
                Step::Runs(_) => {}
            }
        }
        path.counters = path.find_counters()?;
        Some(path)
    }

    pub fn code(&self) -> impl Iterator<Item = &'a Stmt> {
        self.steps
            .iter()
            .filter_map(|it| if let Step::Runs(stmt) = it { Some(*stmt) } else { None })
    }

    /// The body for an iteration that does not go on.
    pub fn ending(&self) -> Block {
        let mut body = self.body.to_vec();
        cut(&mut body, self.stop);
        body
    }

    fn learn(&mut self, value: Value, truth: bool) {
        let Some(var) = value.as_var() else { return };
        if self.truths.insert(var, truth).is_none()
            && let Some(Rvalue::Op(op, parts)) = self.definitions.rvalue(value).cloned()
        {
            match (op, truth) {
                (Op::Not, _) => self.learn(parts[0], !truth),
                (Op::And, true) | (Op::Or, false) => {
                    parts.into_iter().for_each(|part| self.learn(part, truth))
                }
                _ => {}
            }
        }
    }

    /// What a condition is in every iteration that goes on.
    pub fn truth(&self, value: Value) -> Option<bool> {
        self.truth_within(value, 6)
    }

    fn truth_within(&self, value: Value, depth: u32) -> Option<bool> {
        let Some(var) = value.as_var() else { return Some(value == Value::TRUE) };
        self.truths.get(&var).copied().or_else(|| {
            let (Rvalue::Op(op, parts), depth) =
                (self.definitions.rvalue(value)?, depth.checked_sub(1)?)
            else {
                return None;
            };
            let part = |at: usize| self.truth_within(parts[at], depth);
            match op {
                Op::Not => part(0).map(|it| !it),
                Op::And | Op::Or => match [part(0), part(1)] {
                    both if both.contains(&Some(*op == Op::Or)) => Some(*op == Op::Or),
                    [first, second] => first.and(second),
                },
                _ => None,
            }
        })
    }

    /// `value` without the choices that the path decides.
    fn chosen(&self, mut value: Value) -> Value {
        while let Some(Rvalue::Op(Op::Select, parts)) = self.definitions.rvalue(value)
            && let Some(truth) = self.truth(parts[0])
        {
            value = parts[if truth { 1 } else { 2 }];
        }
        value
    }

    /// There are none if some scalar changes in another way.
    fn find_counters(&self) -> Option<Vec<Counter>> {
        let (code, mut counters) = (Vec::from_iter(self.code()), Vec::new());
        for (position, stmt) in code.iter().enumerate() {
            let StmtKind::Store { to, value } = &stmt.kind else { continue };
            if !to.index.is_empty() {
                continue;
            }
            let touches = |it: &&&Stmt| access_of(it).is_some_and(|it| it.0 == to);
            let [Stmt { kind: StmtKind::Load { var, mask: Value::TRUE, .. }, .. }] =
                Vec::from_iter(code[..position].iter().filter(touches))[..]
            else {
                return None;
            };
            code[position + 1..].iter().find(touches).is_none().then_some(())?;
            let (value, loaded) = (self.chosen(*value), *var);
            if value != loaded.into() {
                let Rvalue::Index(new) = self.definitions.rvalue(value)? else { return None };
                let step = (new - Index::from(loaded)).as_constant()?;
                counters.push(Counter { array: to.array, loaded, step });
            }
        }
        Some(counters)
    }

    /// The axis along which `at` moves, and by how much in an iteration, if that is one element on one axis.
    pub fn walk_of(&self, at: &Access) -> Option<(usize, i128)> {
        let rates = self.counters.iter().map(|it| (it.loaded, it.step)).chain([(self.var, 1)]);
        let slope = |index: &Index| {
            let (mut rest, mut sum) = (index.clone(), 0);
            for (var, rate) in rates.clone().filter(|it| index.mentions(it.0)) {
                sum += rest.linear_in(var)?.0.as_constant()? * rate;
                rest = rest.with(var, &Index::ZERO);
            }
            (!rest.any_var(&|var| self.defines.contains(&var))).then_some(sum)
        };
        let slopes = at.index.iter().map(slope).collect::<Option<Vec<_>>>()?;
        match Vec::from_iter(slopes.into_iter().enumerate().filter(|it| it.1 != 0))[..] {
            [found @ (_, -1 | 1)] => Some(found),
            _ => None,
        }
    }
}

fn sets(code: &[Stmt], stop: Option<ArrayId>) -> bool {
    stop.is_some_and(|stop| Effects::without_variables(code).writes.contains(&stop))
}

/// Whether a branch surely ends the loop.
fn ends(branch: &[Stmt], stop: Option<ArrayId>) -> bool {
    let stops = |stmt: &Stmt| matches!(&stmt.kind, StmtKind::Store { to, value: Value::TRUE } if Some(to.array) == stop);
    branch.iter().rposition(stops).is_some_and(|at| !sets(&branch[at + 1..], stop))
}

/// What sets `stop` has the last word on it.
fn trace<'a>(block: &'a [Stmt], stop: Option<ArrayId>, steps: &mut Vec<Step<'a>>) -> Option<()> {
    for (position, stmt) in block.iter().enumerate() {
        (steps.len() < MAX_STEPS).then_some(())?;
        let rest = &block[position + 1..];
        match &stmt.kind {
            StmtKind::Store { to, value } if Some(to.array) == stop => {
                (!sets(rest, stop)).then_some(())?;
                steps.push(Step::Needs(*value, false))
            }
            StmtKind::Let { .. } | StmtKind::Load { .. } | StmtKind::Store { .. } => {
                steps.push(Step::Runs(stmt))
            }
            StmtKind::Check(check) => steps.push(Step::Needs(check.holds, true)),
            StmtKind::If { condition, then, otherwise } if rest.is_empty() => {
                let (truth, on) =
                    [(false, then, otherwise), (true, otherwise, then)]
                        .into_iter()
                        .find_map(|(truth, end, on)| ends(end, stop).then_some((truth, on)))?;
                steps.push(Step::Needs(*condition, truth));
                trace(on, stop, steps)?
            }
            _ => return None,
        }
    }
    Some(())
}

/// Drops what follows the last need of the path through `block`.
fn cut(block: &mut Block, stop: Option<ArrayId>) {
    if let Some(Stmt { kind: StmtKind::If { then, otherwise, .. }, .. }) = block.last_mut() {
        cut(if ends(then, stop) { otherwise } else { then }, stop)
    } else if !sets(block, stop) {
        let checked = block.iter().rposition(|it| matches!(it.kind, StmtKind::Check(_)));
        block.truncate(checked.map_or(0, |at| at + 1));
    }
}
