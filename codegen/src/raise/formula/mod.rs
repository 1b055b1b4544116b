//! What a run of loops leaves in its arrays, as formulas of what they held before.
//!
//! Temporaries, the order of loops and the division into nests leave no trace in a formula, and equal
//! formulas are one [`Value`]. So the spellings of one computation can be told by what they mean.
//!
//! ```text
//! for j in 0..N { t[j] = x[j] * 2.0; }
//! for j in 0..N { y[0] += t[j]; }         =>    y[0] = y[0] + Sum(j < N: x[j] * 2.0)
//! ```

mod carried;
pub mod read;
pub mod write;

use std::collections::BTreeSet;

use nestrel_dsl::ir::*;
use rustc_hash::FxHashMap;

use crate::analysis::transitions::Expressions;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Node {
    Let(Rvalue),
    /// An element as it was before the run. Outside its array it is anything.
    Load(Access),
    /// An element as it is when an iteration starts.
    Old(Access),
    Reduce(Reduction),
}

/// From `start`, a step with `term` for each `var` in `0..count` at which `when` holds.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Reduction {
    pub kind: Kind,
    pub var: Var,
    pub count: Index,
    pub when: Value,
    pub term: Value,
    pub start: Value,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    Sum,
    Max,
    /// As `Max`, but by a comparison, so that a start which is NaN stays.
    Greater,
    /// The first term, or the start if there is none.
    First,
}

struct Entry {
    node: Node,
    /// The counters, the variables from outside and the old elements on which it depends.
    free: BTreeSet<Var>,
    /// How deep reductions are nested in it.
    height: usize,
    at: SiteId,
}

/// Formulas, each of which a variable of the program stands for.
#[derive(Default)]
pub struct Formulas {
    entries: FxHashMap<Var, Entry>,
    known: FxHashMap<(Type, Node), Var>,
    /// The counter of the reductions of each height.
    bound: Vec<Var>,
    /// Quotients that are known to be zero.
    pub zeros: Vec<Atom>,
    /// Where the next formula comes from.
    pub at: SiteId,
}

/// Makes formulas.
pub struct Algebra<'a> {
    pub formulas: &'a mut Formulas,
    pub program: &'a mut Program,
}

/// What takes the place of some variables. Only an integer can be replaced by a polynomial.
#[derive(Clone, Default)]
pub struct Substitution {
    pub values: FxHashMap<Var, Value>,
    pub indices: FxHashMap<Var, Index>,
}

impl Substitution {
    pub fn of(indices: impl IntoIterator<Item = (Var, Index)>) -> Self {
        Self { indices: indices.into_iter().collect(), ..Self::default() }
    }

    fn has(&self, var: &Var) -> bool {
        self.values.contains_key(var) || self.indices.contains_key(var)
    }
}

impl Node {
    /// What it is computed from.
    pub fn operands(&self) -> Vec<Var> {
        let (values, indices): (Vec<Value>, &[Index]) = match self {
            Self::Let(Rvalue::Op(_, operands)) => (operands.clone(), &[]),
            Self::Let(Rvalue::Index(it) | Rvalue::NonNegative(it) | Rvalue::IsZero(it)) => {
                (Vec::new(), std::slice::from_ref(it))
            }
            Self::Load(access) | Self::Old(access) => (Vec::new(), &access.index),
            Self::Reduce(it) => (vec![it.when, it.term, it.start], std::slice::from_ref(&it.count)),
        };
        let mut vars: Vec<_> = values.iter().filter_map(|value| value.as_var()).collect();
        indices.iter().for_each(|index| index.for_each_var(&mut |var| vars.push(var)));
        vars
    }
}

impl Formulas {
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn node(&self, value: Value) -> Option<&Node> {
        Some(&self.entries.get(&value.as_var()?)?.node)
    }

    pub fn reduction(&self, value: Value) -> Option<&Reduction> {
        if let Node::Reduce(it) = self.node(value)? { Some(it) } else { None }
    }

    /// Whether `value` depends on a counter, an outer variable or an old element that passes `test`.
    pub fn depends_on(&self, value: Value, test: impl Fn(Var) -> bool) -> bool {
        value.as_var().is_some_and(|var| match self.entries.get(&var) {
            Some(entry) => entry.free.iter().any(|&it| test(it)),
            None => test(var),
        })
    }

    pub fn depends(&self, value: Value, var: Var) -> bool {
        self.depends_on(value, |it| it == var)
    }

    pub fn follows(&self, index: &Index, var: Var) -> bool {
        index.any_var(&|it| self.depends(it.into(), var))
    }

    pub fn reduces(&self, value: Value) -> bool {
        self.height(value) > 0
    }

    fn height(&self, value: Value) -> usize {
        value.as_var().and_then(|var| self.entries.get(&var)).map_or(0, |entry| entry.height)
    }

    /// The formulas in `roots`, operands first. It goes into those that it `enters`.
    pub fn parts(&self, roots: &[Value], enters: &dyn Fn(&Node) -> bool) -> Vec<Value> {
        let (mut seen, mut open) = (BTreeSet::new(), roots.to_vec());
        while let Some(value) = open.pop() {
            if let Some(node) = self.node(value).filter(|_| seen.insert(value))
                && enters(node)
            {
                open.extend(node.operands().into_iter().map(Value::from));
            }
        }
        seen.into_iter().collect()
    }

    /// The reductions in `roots` that are in no other.
    pub fn outermost(&self, roots: &[Value]) -> Vec<Value> {
        let mut parts = self.parts(roots, &|node| !matches!(node, Node::Reduce(_)));
        parts.retain(|&part| self.reduction(part).is_some());
        parts
    }

    /// The exact value of an integer.
    pub fn exact(&self, value: Value) -> Index {
        match self.node(value) {
            Some(Node::Let(Rvalue::Index(index))) => index.clone(),
            _ => value.into(),
        }
    }
}

impl Expressions for Formulas {
    fn operation(&self, value: Value) -> Option<(Op, &[Value])> {
        if let Node::Let(Rvalue::Op(op, operands)) = self.node(value)? {
            return Some((*op, operands));
        }
        None
    }

    fn runs(&self, value: Value) -> bool {
        self.depends_on(value, |var| matches!(self.node(var.into()), Some(Node::Old(_))))
    }
}

impl Algebra<'_> {
    pub fn counter(&mut self) -> Var {
        self.program.new_var(Type::I64)
    }

    pub fn make(&mut self, ty: Type, node: Node) -> Value {
        if let Some(value) = self.settle(ty, &node) {
            return value;
        }
        let key = (ty, node);
        if let Some(&var) = self.formulas.known.get(&key) {
            return var.into();
        }
        let (var, node) = (self.program.new_var(ty), key.1.clone());
        let (mut free, mut height) = (BTreeSet::new(), 0);
        for operand in node.operands() {
            match self.formulas.entries.get(&operand) {
                Some(entry) => free.extend(&entry.free),
                None => _ = free.insert(operand),
            }
            height = height.max(self.formulas.height(operand.into()));
        }
        match &node {
            Node::Reduce(it) => (_, height) = (free.remove(&it.var), height + 1),
            Node::Old(_) => _ = free.insert(var),
            _ => {}
        }
        let at = self.formulas.at;
        self.formulas.entries.insert(var, Entry { node, free, height, at });
        self.formulas.known.insert(key, var);
        var.into()
    }

    /// A simpler formula for `node`, which is exactly the same.
    fn settle(&mut self, ty: Type, node: &Node) -> Option<Value> {
        let Node::Let(rvalue) = node else { return None };
        let (op, operands) = match rvalue {
            Rvalue::Op(op, operands) => (*op, &operands[..]),
            Rvalue::Index(it) => {
                let same = it.as_var().filter(|var| var.ty == ty).map(Value::from);
                return same.or(it.as_constant().map(|value| Scalar::int(ty, value).into()));
            }
            Rvalue::NonNegative(it) => return Some(Scalar::bool(it.as_constant()? >= 0).into()),
            Rvalue::IsZero(it) => return Some(Scalar::bool(it.as_constant()? == 0).into()),
        };
        let constants =
            operands.iter().map(|it| if let Value::Const(it) = it { Some(*it) } else { None });
        if let Some(constants) = constants.collect::<Option<Vec<_>>>() {
            return Some(op.eval(&constants, ty).into());
        }
        let no = Value::from(Scalar::FALSE);
        Some(match (op, operands) {
            (Op::Cast, &[same]) if same.ty() == ty => same,
            (Op::And, &[Value::TRUE, it] | &[it, Value::TRUE]) => it,
            (Op::And, &[a, b]) if a == no || b == no => no,
            (Op::Not, &[it]) if ty == Type::Bool => match self.formulas.node(it)?.clone() {
                Node::Let(Rvalue::Op(Op::Not, inner)) => inner[0],
                Node::Let(Rvalue::NonNegative(index)) => self.non_negative(-index - 1),
                _ => return None,
            },
            (Op::Select, &[test, a, b]) if test == Value::TRUE || a == b => a,
            (Op::Select, &[test, _, b]) if test == no => b,
            (Op::Select, &[test, a, b]) if b == no => self.and(test, a),
            (Op::Select, &[test, a, b]) => {
                let opposite = self.not(test);
                let given = |value, [yes, no]: [Value; 2]| match self.formulas.operation(value) {
                    Some((Op::Select, &[inner, it, _])) if inner == yes => it,
                    Some((Op::Select, &[inner, _, it])) if inner == no => it,
                    _ => value,
                };
                let choices = [given(a, [test, opposite]), given(b, [opposite, test])];
                (choices != [a, b]).then(|| self.select(test, choices[0], choices[1]))?
            }
            _ => return None,
        })
    }

    pub fn op(&mut self, ty: Type, op: Op, operands: &[Value]) -> Value {
        self.make(ty, Node::Let(Rvalue::Op(op, operands.to_vec())))
    }

    /// An operation whose result has the type of its last operand.
    pub fn apply(&mut self, op: Op, operands: &[Value]) -> Value {
        self.op(operands[operands.len() - 1].ty(), op, operands)
    }

    pub fn select(&mut self, test: Value, a: Value, b: Value) -> Value {
        self.apply(Op::Select, &[test, a, b])
    }

    pub fn and(&mut self, a: Value, b: Value) -> Value {
        self.apply(Op::And, &[a, b])
    }

    pub fn not(&mut self, a: Value) -> Value {
        self.apply(Op::Not, &[a])
    }

    pub fn non_negative(&mut self, index: Index) -> Value {
        self.make(Type::Bool, Node::Let(Rvalue::NonNegative(index)))
    }

    /// The product of `factors`, which is one if there are none.
    pub fn product(&mut self, ty: Type, factors: &[Value]) -> Value {
        let product = factors.iter().copied().reduce(|a, b| self.op(ty, Op::Mul, &[a, b]));
        product.unwrap_or(Scalar::float(ty, 1.0).into())
    }

    /// Makes a formula of a reduction over any counter.
    pub fn reduce(&mut self, mut reduction: Reduction) -> Value {
        let Reduction { when, term, start, .. } = reduction;
        let height = [when, term].map(|it| self.formulas.height(it)).into_iter().max().unwrap_or(0);
        while self.formulas.bound.len() <= height {
            let var = self.counter();
            self.formulas.bound.push(var);
        }
        reduction = self.counted_by(&reduction, self.formulas.bound[height]);
        let zero = Value::from(Scalar::zero(term.ty()));
        if reduction.kind != Kind::Sum || start == zero {
            return self.make(term.ty(), Node::Reduce(reduction));
        }
        let sum = self.make(term.ty(), Node::Reduce(Reduction { start: zero, ..reduction }));
        self.apply(Op::Add, &[start, sum])
    }

    /// The same reduction with another counter.
    pub fn counted_by(&mut self, reduction: &Reduction, var: Var) -> Reduction {
        let mut renamed = Substitution::of([(reduction.var, var.into())]);
        let [when, term] = [reduction.when, reduction.term].map(|it| self.with(it, &mut renamed));
        Reduction { var, when, term, ..reduction.clone() }
    }

    /// `value` after a substitution, which learns what has become of its parts.
    pub fn with(&mut self, value: Value, by: &mut Substitution) -> Value {
        let Some(var) = value.as_var() else { return value };
        if let Some(&new) = by.values.get(&var) {
            return new;
        } else if let Some(index) = by.indices.get(&var) {
            return self.make(var.ty, Node::Let(Rvalue::Index(index.clone())));
        }
        let Some(Entry { node, free, height, at }) = self.formulas.entries.get(&var) else {
            return value;
        };
        if *height == 0 && !free.iter().any(|it| by.has(it)) {
            return value;
        }
        let (node, at) = (node.clone(), *at);
        let mut access = |this: &mut Self, Access { array, index }| Access {
            array,
            index: index.iter().map(|it| this.index_with(it, by)).collect(),
        };
        let node = match node {
            Node::Load(from) => Node::Load(access(self, from)),
            Node::Old(from) => Node::Old(access(self, from)),
            Node::Let(Rvalue::Op(op, operands)) => {
                Node::Let(Rvalue::Op(op, operands.iter().map(|&it| self.with(it, by)).collect()))
            }
            Node::Let(Rvalue::Index(it)) => Node::Let(Rvalue::Index(self.index_with(&it, by))),
            Node::Let(Rvalue::IsZero(it)) => Node::Let(Rvalue::IsZero(self.index_with(&it, by))),
            Node::Let(Rvalue::NonNegative(it)) => {
                Node::Let(Rvalue::NonNegative(self.index_with(&it, by)))
            }
            Node::Reduce(closed) => {
                // With a counter of its own, it can catch none that the substitution brings in.
                let counter = self.counter();
                let open = self.counted_by(&closed, counter);
                let [when, term, start] =
                    [open.when, open.term, open.start].map(|it| self.with(it, by));
                let count = self.index_with(&open.count, by);
                let new = self.reduce(Reduction { count, when, term, start, ..open });
                by.values.insert(var, new);
                return new;
            }
        };
        self.formulas.at = at;
        let new = self.make(var.ty, node);
        by.values.insert(var, new);
        new
    }

    pub fn index_with(&mut self, index: &Index, by: &mut Substitution) -> Index {
        let mut new = FxHashMap::default();
        index.for_each_var(&mut |var| {
            let exact = by.indices.get(&var).cloned().unwrap_or_else(|| {
                let value = self.with(var.into(), by);
                self.formulas.exact(value)
            });
            new.insert(var, exact);
        });
        let index = index.substitute(&|var| new.get(&var).cloned());
        index.map_atoms(&mut |atom| self.formulas.zeros.contains(atom).then_some(Index::ZERO))
    }
}
