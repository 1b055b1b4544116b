//! Recognises scalars that a loop only accumulates into, so that parts of it can run apart and
//! their results be combined.

use std::collections::BTreeSet;

use nestrel_dsl::ir::*;
use rustc_hash::{FxHashMap, FxHashSet};

use super::effects::{Effects, contains, for_each_use, is_loop};

/// The longest chain of operations from an accumulator's load to its store.
const MAX_CHAIN: usize = 256;

#[derive(Clone, Debug)]
pub enum Fold {
    /// `total = total op x`, for an operation that is associative and commutative.
    Combine { total: ArrayId, op: Op },
    /// `if x < best { best = x; place = i }`: the scalars keep the values of one iteration. With a
    /// `rank` the first is the key; without, the last iteration to store wins.
    Choose { scalars: Vec<ArrayId>, rank: Option<Rank> },
}

#[derive(Clone, Copy, Debug)]
pub struct Rank {
    pub least: bool,
    /// Whether a later iteration wins a tie.
    pub or_equal: bool,
}

#[derive(Clone, Debug)]
pub struct Folds {
    pub folds: Vec<Fold>,
    /// Whether the loop also uses the running values, which makes it a scan.
    pub observed: bool,
    /// The variables that depend on running values.
    pub running: FxHashSet<Var>,
}

impl Fold {
    pub fn scalars(&self) -> &[ArrayId] {
        match self {
            Self::Combine { total, .. } => std::slice::from_ref(total),
            Self::Choose { scalars, .. } => scalars,
        }
    }
}

/// The definition of each variable in some code.
pub struct Definitions<'a>(FxHashMap<Var, &'a Stmt>);

impl<'a> Definitions<'a> {
    pub fn of(block: &'a [Stmt]) -> Self {
        let mut definitions = FxHashMap::default();
        walk(block, &mut |stmt| {
            if let StmtKind::Let { var, .. } | StmtKind::Load { var, .. } = stmt.kind {
                definitions.insert(var, stmt);
            }
        });
        Self(definitions)
    }

    pub fn stmt(&self, value: Value) -> Option<&'a Stmt> {
        self.0.get(&value.as_var()?).copied()
    }

    pub fn rvalue(&self, value: Value) -> Option<&'a Rvalue> {
        match &self.stmt(value)?.kind {
            StmtKind::Let { value, .. } => Some(value),
            _ => None,
        }
    }

    /// The exact value of an integer.
    pub fn index(&self, value: Value) -> Index {
        match self.rvalue(value) {
            Some(Rvalue::Index(index)) => index.clone(),
            _ => value.into(),
        }
    }

    pub fn loads(&self, value: Value, array: ArrayId) -> bool {
        let kind = self.stmt(value).map(|stmt| &stmt.kind);
        matches!(kind, Some(StmtKind::Load { from, mask: Value::TRUE, .. }) if from.array == array)
    }

    /// The condition and the new value, if `value` is that or else what `scalar` holds.
    pub fn choice(&self, value: Value, scalar: ArrayId) -> Option<(Value, Value)> {
        match self.rvalue(value)? {
            Rvalue::Op(Op::Select, operands) if self.loads(operands[2], scalar) => {
                Some((operands[0], operands[1]))
            }
            _ => None,
        }
    }
}

/// How `body` accumulates into the scalars that it writes, if that is all it does with each.
pub fn folds(body: &[Stmt], program: &Program) -> Option<Folds> {
    let mut scalars = Effects::of(body, program).writes;
    scalars.retain(|&array| program[array].rank() == 0);
    if scalars.iter().any(|&scalar| stores_stale_copy(body, scalar, program)) {
        return None;
    }
    let mut flow = Flow {
        program,
        definitions: Definitions::of(body),
        running: FxHashSet::default(),
        holders: scalars.clone(),
        explained: FxHashSet::default(),
    };
    let mut steered = FxHashSet::default();
    for stmt in body.chunks(1) {
        // No array carries anything from one iteration to the next, but inner loops can.
        while flow.spread(stmt, false, &mut steered) && contains(stmt, &is_loop) {}
    }
    if scalars.iter().any(|scalar| steered.contains(scalar)) {
        return None;
    }
    let mut stores = FxHashMap::<ArrayId, Vec<Value>>::default();
    walk(body, &mut |stmt| match &stmt.kind {
        StmtKind::Store { to, value } if scalars.contains(&to.array) => {
            stores.entry(to.array).or_default().push(*value)
        }
        _ => {}
    });
    let (mut folds, mut left) = (Vec::new(), BTreeSet::new());
    for &scalar in &scalars {
        let values = stores.get(&scalar)?;
        match flow.combination(scalar, values).or_else(|| flow.last(scalar, values)) {
            Some(fold) => folds.push(fold),
            None => _ = left.insert(scalar),
        }
    }
    while !left.is_empty() {
        let fold = left.iter().find_map(|&key| flow.best(key, &left, &stores))?;
        left.retain(|scalar| !fold.scalars().contains(scalar));
        folds.push(fold);
    }
    let mut observed = false;
    walk(body, &mut |stmt| match &stmt.kind {
        StmtKind::Let { var, .. } if flow.explained.contains(var) => {}
        StmtKind::Store { to, .. } if scalars.contains(&to.array) => {}
        StmtKind::Repeat(repeat) if scalars.contains(&repeat.stop) => observed = true,
        _ => for_each_use(stmt, program, &mut |var| observed |= flow.running.contains(&var)),
    });
    let chooses = folds.iter().any(|fold| matches!(fold, Fold::Choose { .. }));
    (!(observed && chooses)).then_some(Folds { folds, observed, running: flow.running })
}

/// Whether `body` may store to `scalar` something that comes from a value which it no longer holds.
pub fn stores_stale_copy(body: &[Stmt], scalar: ArrayId, program: &Program) -> bool {
    /// `current` says of each variable that comes from the scalar whether no store lies between.
    fn search(
        block: &[Stmt],
        scalar: ArrayId,
        current: &mut FxHashMap<Var, bool>,
        program: &Program,
    ) -> bool {
        let outdate =
            |current: &mut FxHashMap<Var, bool>| current.values_mut().for_each(|it| *it = false);
        block.iter().any(|stmt| match &stmt.kind {
            StmtKind::Load { var, from, .. } if from.array == scalar => {
                current.insert(*var, true).is_some()
            }
            StmtKind::Store { to, value } if to.array == scalar => {
                let is_stale = value.as_var().is_some_and(|var| current.get(&var) == Some(&false));
                outdate(current);
                current.extend(value.as_var().map(|var| (var, true)));
                is_stale
            }
            StmtKind::Let { var, .. } | StmtKind::Load { var, .. } => {
                let mut state = None;
                for_each_use(stmt, program, &mut |used| {
                    state = current.get(&used).map(|&own| own && state != Some(false)).or(state)
                });
                current.extend(state.map(|state| (*var, state)));
                false
            }
            _ if Effects::without_variables(std::slice::from_ref(stmt))
                .writes
                .contains(&scalar) =>
            {
                if is_loop(&stmt.kind) {
                    outdate(current);
                }
                let found =
                    stmt.blocks().any(|inner| search(inner, scalar, &mut current.clone(), program));
                outdate(current);
                found
            }
            _ => false,
        })
    }
    search(body, scalar, &mut FxHashMap::default(), program)
}

struct Flow<'a> {
    program: &'a Program,
    definitions: Definitions<'a>,
    running: FxHashSet<Var>,
    /// The arrays that may hold something that depends on a running value.
    holders: BTreeSet<ArrayId>,
    /// The definitions that are part of some fold.
    explained: FxHashSet<Var>,
}

impl Flow<'_> {
    /// Follows running values one step further, and gives whether they got anywhere new.
    /// `steered` gets the arrays that are written or not depending on one.
    fn spread(&mut self, block: &[Stmt], control: bool, steered: &mut FxHashSet<ArrayId>) -> bool {
        let known = self.running.len() + self.holders.len();
        for stmt in block {
            let mut depends = control;
            for_each_use(stmt, self.program, &mut |var| depends |= self.running.contains(&var));
            stmt.parts(|part| match part {
                Part::Reads(array) => depends |= self.holders.contains(array),
                Part::Writes(array) if depends => {
                    self.holders.insert(*array);
                    steered.extend(control.then_some(*array));
                }
                Part::Defines(var) if depends => _ = self.running.insert(*var),
                _ => {}
            });
            stmt.blocks().for_each(|inner| _ = self.spread(inner, depends, steered));
        }
        self.running.len() + self.holders.len() > known
    }

    fn runs(&self, value: Value) -> bool {
        value.as_var().is_some_and(|var| self.running.contains(&var))
    }

    fn combination(&mut self, total: ArrayId, stored: &[Value]) -> Option<Fold> {
        let (mut ops, mut chain, mut open) = (Vec::new(), Vec::new(), stored.to_vec());
        while let Some(value) = open.pop() {
            if self.definitions.loads(value, total) || chain.contains(&value) {
                continue;
            }
            let strict = self.program[self.definitions.stmt(value)?.at].floats.strict;
            match self.definitions.rvalue(value).filter(|_| chain.len() < MAX_CHAIN)? {
                Rvalue::Op(Op::Select, operands) if !self.runs(operands[0]) => {
                    open.extend(&operands[1..])
                }
                Rvalue::Op(op, operands) => {
                    let mut running = (0..operands.len()).filter(|&at| self.runs(operands[at]));
                    let (Some(position), None) = (running.next(), running.next()) else {
                        return None;
                    };
                    ops.push(
                        combining(*op, position).filter(|_| !(strict && value.ty().is_float()))?,
                    );
                    open.push(operands[position]);
                }
                Rvalue::Index(index) => open.push(self.accumulator_of(index, &mut ops)?.into()),
                _ => return None,
            }
            chain.push(value);
        }
        let op = *ops.first().filter(|&first| ops.iter().all(|op| op == first))?;
        self.explained.extend(chain.iter().filter_map(|value| value.as_var()));
        Some(Fold::Combine { total, op })
    }

    /// The one running variable that `index` adds to, or takes the minimum or maximum of.
    fn accumulator_of(&self, index: &Index, ops: &mut Vec<Op>) -> Option<Var> {
        let runs = |var| self.running.contains(&var);
        let mut running =
            index.terms().iter().filter(|term| term.atoms.iter().any(|atom| atom.any_var(&runs)));
        let (Some(Term { atoms, coefficient: 1 }), None) = (running.next(), running.next()) else {
            return None;
        };
        ops.extend(index.as_atom().is_none().then_some(Op::Add));
        let (op, pair) = match &**atoms {
            [Atom::Var(var)] => return Some(*var),
            [Atom::Min(pair)] => (Op::Min, pair),
            [Atom::Max(pair)] => (Op::Max, pair),
            _ => return None,
        };
        ops.push(op);
        match pair.each_ref().map(|operand| operand.any_var(&runs)) {
            [true, true] => None,
            [first, _] => self.accumulator_of(&pair[usize::from(!first)], ops),
        }
    }

    fn last(&mut self, scalar: ArrayId, stored: &[Value]) -> Option<Fold> {
        let fresh = |&value: &Value| {
            !self.runs(value)
                || self
                    .definitions
                    .choice(value, scalar)
                    .is_some_and(|(when, new)| !self.runs(when) && !self.runs(new))
        };
        stored.iter().all(fresh).then_some(())?;
        self.explained.extend(stored.iter().filter_map(|value| value.as_var()));
        Some(Fold::Choose { scalars: vec![scalar], rank: None })
    }

    fn best(
        &mut self,
        key: ArrayId,
        candidates: &BTreeSet<ArrayId>,
        stores: &FxHashMap<ArrayId, Vec<Value>>,
    ) -> Option<Fold> {
        let only_choice = |scalar: ArrayId| match stores[&scalar][..] {
            [value] => self
                .definitions
                .choice(value, scalar)
                .filter(|&(_, new)| !self.runs(new))
                .map(|choice| (value, choice)),
            _ => None,
        };
        let (stored, (condition, new)) = only_choice(key)?;
        let (mut test, mut chain) = (condition, vec![stored, condition]);
        while let Some(Rvalue::Op(Op::And, operands)) = self.definitions.rvalue(test) {
            test = *operands.iter().find(|&&operand| {
                operands.iter().all(|&other| other == operand || !self.runs(other))
            })?;
            chain.push(test);
        }
        let rank = self.rank(test, key, new)?;
        let mut scalars = vec![key];
        for &scalar in candidates.iter().filter(|&&scalar| scalar != key) {
            if let Some((stored, _)) =
                only_choice(scalar).filter(|(_, choice)| choice.0 == condition)
            {
                scalars.push(scalar);
                chain.push(stored);
            }
        }
        self.explained.extend(chain.iter().filter_map(|value| value.as_var()));
        Some(Fold::Choose { scalars, rank: Some(rank) })
    }

    /// What `test` asks of `new`, if it compares that with `key`.
    fn rank(&self, test: Value, key: ArrayId, new: Value) -> Option<Rank> {
        match self.definitions.rvalue(test)? {
            Rvalue::Op(op @ (Op::Lt | Op::Le), operands) => {
                let least = operands[0] == new;
                let [candidate, old] = [!least, least].map(|second| operands[usize::from(second)]);
                (candidate == new && self.definitions.loads(old, key))
                    .then_some(Rank { least, or_equal: *op == Op::Le })
            }
            Rvalue::NonNegative(index) => {
                let old = index.atoms().find_map(|atom| match *atom {
                    Atom::Var(var) if self.definitions.loads(var.into(), key) => {
                        Some(Index::from(var))
                    }
                    _ => None,
                })?;
                let gap = old - self.definitions.index(new);
                [(true, index - &gap), (false, index + gap)].into_iter().find_map(
                    |(least, slack)| {
                        let slack = slack.as_constant().filter(|slack| matches!(slack, 0 | -1))?;
                        Some(Rank { least, or_equal: slack == 0 })
                    },
                )
            }
            _ => None,
        }
    }
}

/// How results combine, if `op` accumulates into its operand at `position`.
pub fn combining(op: Op, position: usize) -> Option<Op> {
    match (op, position) {
        (Op::Sub, 0) | (Op::Fma, 2) => Some(Op::Add),
        (
            Op::Add
            | Op::Mul
            | Op::Min
            | Op::Max
            | Op::Minimum
            | Op::Maximum
            | Op::And
            | Op::Or
            | Op::Xor,
            _,
        ) => Some(op),
        _ => None,
    }
}

/// What `op` leaves every value unchanged with, unless combining a value with itself does that too.
pub fn identity(op: Op, ty: Type) -> Option<Value> {
    let scalar = match (op, ty.is_float()) {
        (Op::Add, true) => Scalar::float(ty, -0.0),
        (Op::Mul, true) => Scalar::float(ty, 1.0),
        (Op::Add | Op::Xor, false) => Scalar::zero(ty),
        (Op::Mul, false) => Scalar::int(ty, 1),
        _ => return None,
    };
    Some(scalar.into())
}
