//! Finds the monoids by which a loop changes the scalars that it carries.
//!
//! Neighbouring stores to those scalars make one *transition*: the new value of each, as an
//! expression of the values that they all hold just before. Only a value that is certain to be what
//! a scalar holds there counts as its old one, so a stale copy matches nothing. Every transition
//! of a group of scalars has to be steps of one row of the table.

mod linear;
pub mod rescaled;
mod rows;

use std::collections::{BTreeMap, BTreeSet};

use nestrel_dsl::ir::*;
use rustc_hash::FxHashSet;

use super::definitions::Definitions;
use super::effects::{Effects, for_each_use, is_loop};
use super::running::Running;

/// The most definitions that are looked at for one transition, and the most scalars of a recurrence.
const MAX_VISITS: usize = 2048;
const MAX_ORDER: usize = 4;

/// A value that does not depend on the scalars, and may have to be computed.
#[derive(Clone, Debug, PartialEq)]
pub enum Expr {
    Value(Value),
    Op(Type, Op, Vec<Expr>),
    Index(Type, Index),
}

impl Expr {
    const TRUE: Self = Self::Value(Value::TRUE);

    fn and(self, other: Self) -> Self {
        match (self, other) {
            (Self::Value(Value::TRUE), it) | (it, Self::Value(Value::TRUE)) => it,
            (a, b) => Self::Op(Type::Bool, Op::And, vec![a, b]),
        }
    }

    fn number(ty: Type, value: i128) -> Self {
        Self::Value(Op::Cast.eval(&[Scalar::int(Type::I64, value)], ty).into())
    }
}

impl From<Value> for Expr {
    fn from(value: Value) -> Self {
        Self::Value(value)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Step {
    pub when: Expr,
    pub with: Vec<Expr>,
}

/// Some scalars, and the steps that can stand in for all the stores to them.
pub struct Found {
    pub monoid: Monoid,
    pub state: Vec<ArrayId>,
    /// By the number of the store, as `walk` visits the body, in whose place they go.
    pub steps: BTreeMap<usize, Vec<Step>>,
}

/// Which rows to try besides `Op`, `Last` and `Best`. They cost more, and do not always pay.
#[derive(Clone, Copy, Default)]
pub struct Rows {
    pub ordered: bool,
    pub rescaled: bool,
}

#[derive(Default)]
struct Transition {
    /// The last value stored to each scalar, with the number of that store.
    stores: BTreeMap<ArrayId, (Value, usize)>,
    /// Values that scalars hold before the first store.
    olds: Vec<(Value, ArrayId)>,
    is_in_inner_loop: bool,
}

struct Collector<'a> {
    scalars: &'a BTreeSet<ArrayId>,
    number: usize,
    found: Vec<Transition>,
}

impl Collector<'_> {
    /// `held` are values that scalars certainly hold at the start of `block`.
    fn block(&mut self, block: &[Stmt], mut held: Vec<(Value, ArrayId)>, is_in_inner_loop: bool) {
        let mut stores = BTreeMap::new();
        let close = |this: &mut Self, stores: &mut BTreeMap<_, (Value, _)>, held: &mut Vec<_>| {
            if !stores.is_empty() {
                let (stores, olds) = (std::mem::take(stores), held.clone());
                held.retain(|(_, scalar)| !stores.contains_key(scalar));
                held.extend(stores.iter().map(|(&scalar, &(value, _))| (value, scalar)));
                this.found.push(Transition { stores, olds, is_in_inner_loop });
            }
        };
        for stmt in block {
            self.number += 1;
            match &stmt.kind {
                StmtKind::Store { to, value } if self.scalars.contains(&to.array) => {
                    stores.insert(to.array, (*value, self.number - 1));
                }
                StmtKind::Load { var, from, mask } if self.scalars.contains(&from.array) => {
                    if stores.contains_key(&from.array) {
                        close(self, &mut stores, &mut held);
                    }
                    held.extend((*mask == Value::TRUE).then_some(((*var).into(), from.array)));
                }
                _ if stmt.blocks().next().is_some() => {
                    let effects = Effects::without_variables(std::slice::from_ref(stmt));
                    if self.scalars.iter().any(|&scalar| effects.touches(scalar)) {
                        close(self, &mut stores, &mut held);
                    }
                    let (before, repeats) = (held.clone(), is_loop(&stmt.kind));
                    held.retain(|(_, scalar)| !effects.writes.contains(scalar));
                    for inner in stmt.blocks() {
                        let held = if repeats { &held } else { &before };
                        self.block(inner, held.clone(), is_in_inner_loop || repeats);
                    }
                }
                _ => {}
            }
        }
        close(self, &mut stores, &mut held);
    }
}

/// How the values of one iteration are computed.
pub trait Expressions {
    fn operation(&self, value: Value) -> Option<(Op, &[Value])>;

    /// Whether `value` depends on what the loop carries.
    fn runs(&self, value: Value) -> bool;

    /// Whether `test` says that the float `new` is the less of the two, or else the greater.
    fn is_less(&self, test: Value, new: Value, old: Value) -> Option<bool> {
        let (Op::Lt | Op::Le, sides) = self.operation(test)? else { return None };
        (sides == [new, old] || sides == [old, new]).then_some(sides[0] == new)
    }

    /// The operands of `op`, which may be nested.
    fn leaves(&self, op: Op, value: Value) -> Vec<Value> {
        const MAX_LEAVES: usize = 64;
        let (mut open, mut leaves) = (vec![value], Vec::new());
        while let Some(value) = open.pop() {
            match self.operation(value) {
                Some((found, parts)) if found == op && open.len() + leaves.len() < MAX_LEAVES => {
                    open.extend(parts.iter().rev())
                }
                _ => leaves.push(value),
            }
        }
        leaves
    }
}

impl Expressions for Reader<'_> {
    fn operation(&self, value: Value) -> Option<(Op, &[Value])> {
        Reader::operation(self, value)
    }

    fn runs(&self, value: Value) -> bool {
        Reader::runs(self, value)
    }
}

/// Reads the expressions of one transition.
struct Reader<'a> {
    program: &'a Program,
    definitions: &'a Definitions<'a>,
    runs: &'a dyn Fn(Value) -> bool,
    olds: &'a [(Value, ArrayId)],
    visits: std::cell::Cell<usize>,
}

impl<'a> Reader<'a> {
    fn is_old(&self, value: Value, scalar: ArrayId) -> bool {
        self.olds.contains(&(value, scalar))
    }

    fn runs(&self, value: Value) -> bool {
        (self.runs)(value)
    }

    /// How `value` is computed, if that may be regrouped.
    fn rvalue(&self, value: Value) -> Option<&'a Rvalue> {
        self.visits.set(self.visits.get() + 1);
        let is_strict = self.program[self.definitions.stmt(value)?.at].floats.strict;
        let rvalue = self.definitions.rvalue(value).filter(|_| self.visits.get() < MAX_VISITS)?;
        let rounds = value.ty().is_float() && !matches!(rvalue, Rvalue::Op(Op::Select, _));
        (!(is_strict && rounds)).then_some(rvalue)
    }

    fn operation(&self, value: Value) -> Option<(Op, &'a [Value])> {
        match self.rvalue(value)? {
            Rvalue::Op(op, operands) => Some((*op, operands)),
            _ => None,
        }
    }

    /// The steps that take `state` to these `new` values.
    fn steps(&self, monoid: Monoid, state: &[ArrayId], new: &[Option<Value>]) -> Option<Vec<Step>> {
        let all = || new.iter().copied().collect::<Option<Vec<_>>>();
        let always = |with| vec![Step { when: Expr::TRUE, with }];
        match monoid {
            Monoid::Op(op) => self.operands(op, state[0], new[0]?),
            Monoid::Restarting(op) => {
                self.restart(op, state[0], new[0]?).map(|it| always(it.into()))
            }
            Monoid::Last => self.last(state[0], new[0]?),
            Monoid::Best(rank) => self.best(rank, state, &all()?).map(|step| vec![step]),
            Monoid::Affine(_) => self.affine(state, new).map(always),
            Monoid::Rescaled(function) => {
                self.rescaled(function, state, &all()?).map(|it| vec![it])
            }
        }
    }
}

/// How `body` changes the scalars from outside that it writes, if each is part of some fold.
pub fn find(body: &[Stmt], rows: Rows, program: &Program) -> Option<Vec<Found>> {
    let mut scalars = Effects::without_variables(body).writes;
    scalars.retain(|&array| program[array].rank() == 0);
    let (definitions, running) = (Definitions::of(body), Running::of(body, &scalars, program));
    running.steered.is_disjoint(&scalars).then_some(())?;
    let mut collector = Collector { scalars: &scalars, number: 0, found: Vec::new() };
    collector.block(body, Vec::new(), false);
    let transitions = collector.found;

    let attempt = |monoid: Monoid, state: &[ArrayId]| {
        let mut steps = BTreeMap::new();
        for Transition { stores, olds, is_in_inner_loop } in &transitions {
            let own: Vec<_> = state.iter().map(|scalar| stores.get(scalar)).collect();
            let Some(last) = own.iter().flatten().map(|store| store.1).max() else { continue };
            // An inner loop is better off with a plain fold of its own.
            (!(*is_in_inner_loop && (monoid.is_ordered() || monoid.is_delicate()))).then_some(())?;
            let (definitions, visits) = (&definitions, Default::default());
            let reader = Reader { program, definitions, runs: &|it| running.has(it), olds, visits };
            let new: Vec<_> = own.iter().map(|store| store.map(|it| it.0)).collect();
            steps.insert(last, reader.steps(monoid, state, &new)?);
        }
        (!steps.is_empty()).then(|| Found { monoid, state: state.to_vec(), steps })
    };
    let classify = |group: &[ArrayId]| {
        candidates(group, rows, program)
            .into_iter()
            .find_map(|(monoid, state)| attempt(monoid, &state))
    };

    let (mut found, mut groups) = (Vec::new(), Vec::<BTreeSet<ArrayId>>::new());
    for &scalar in &scalars {
        if let Some(alone) = classify(&[scalar]) {
            found.push(alone);
            continue;
        }
        let stored = transitions.iter().filter_map(|it| Some(it.stores.get(&scalar)?.0));
        let mut group = sources(stored, &definitions, &running, &transitions, program);
        group.insert(scalar);
        let joined: Vec<_> = groups.extract_if(.., |other| !other.is_disjoint(&group)).collect();
        groups.push(joined.into_iter().flatten().chain(group).collect());
    }
    for group in groups {
        found.retain(|alone| !group.contains(&alone.state[0]));
        found.push(classify(&Vec::from_iter(group))?);
    }
    Some(found)
}

/// The rows that a group could be, each with its scalars in the order of that row's state.
fn candidates(group: &[ArrayId], rows: Rows, program: &Program) -> Vec<(Monoid, Vec<ArrayId>)> {
    let ty = program[group[0]].ty;
    let is_uniform = group.iter().all(|&scalar| program[scalar].ty == ty);
    let operations =
        Monoid::OPERATIONS.into_iter().filter(|op| group.len() == 1 && op.accepts(&[ty, ty], ty));
    let mut all: Vec<_> = operations.clone().map(|op| (Monoid::Op(op), group.to_vec())).collect();
    all.extend((group.len() == 1).then(|| (Monoid::Last, group.to_vec())));
    for lead in 0..group.len() {
        let mut state = group.to_vec();
        state[..=lead].rotate_right(1);
        let ranks = [true, false]
            .into_iter()
            .flat_map(|least| [false, true].map(|or_equal| Rank { least, or_equal }));
        let rescaled = [Math::Exp, Math::Exp2]
            .into_iter()
            .filter(|_| rows.rescaled && is_uniform && group.len() > 1);
        all.extend(
            ranks
                .map(Monoid::Best)
                .chain(rescaled.map(Monoid::Rescaled))
                .map(|it| (it, state.clone())),
        );
    }
    if rows.ordered {
        all.extend(operations.map(|op| (Monoid::Restarting(op), group.to_vec())));
        let is_linear = is_uniform && group.len() <= MAX_ORDER && Op::Add.accepts(&[ty, ty], ty);
        all.extend(is_linear.then(|| (Monoid::Affine(group.len() as u32), group.to_vec())));
    }
    all
}

/// The scalars from whose old values `values` are computed.
fn sources(
    values: impl Iterator<Item = Value>,
    definitions: &Definitions<'_>,
    running: &Running,
    transitions: &[Transition],
    program: &Program,
) -> BTreeSet<ArrayId> {
    let (mut open, mut seen, mut found) =
        (Vec::from_iter(values), FxHashSet::default(), BTreeSet::new());
    while let Some(value) = open.pop() {
        if let Some(stmt) =
            definitions.stmt(value).filter(|_| running.has(value) && seen.insert(value))
        {
            let olds = transitions.iter().flat_map(|it| &it.olds);
            found.extend(olds.filter(|old| old.0 == value).map(|old| old.1));
            for_each_use(stmt, program, &mut |var| open.push(var.into()));
        }
    }
    found
}
