//! Takes the term of a reduction apart: into the keys at which it counts, and its factors.

use std::collections::BTreeSet;

use nestrel_dsl::ir::*;

use crate::analysis::facts::Facts;
use crate::analysis::transitions::Expressions;
use crate::raise::formula::{Algebra, Kind, Node, Reduction, Substitution};

/// An `x` at or below this stands for minus infinity, as long as the top is well above it.
const FAR_BELOW: f64 = -1000.0;

/// The conditions under which a term counts.
#[derive(Clone, Default)]
pub struct Conditions {
    /// Elsewhere it is skipped.
    pub strong: BTreeSet<Value>,
    /// Elsewhere its weight is zero, which does not cancel an infinite factor.
    pub weak: BTreeSet<Value>,
    /// The greatest finite number that stands for minus infinity.
    pub floor: Option<f64>,
}

/// The keys that meet some conditions.
#[derive(Clone, Default, PartialEq)]
pub struct Keys {
    /// It is at least each of the first, and below each of the second.
    pub ends: [BTreeSet<Index>; 2],
    pub others: BTreeSet<Value>,
}

/// A term as a product.
#[derive(Default)]
pub struct Factors {
    pub all: Vec<Value>,
    /// Whether the code itself rounds a part of it to a half.
    pub rounds_to: Option<Type>,
}

impl Conditions {
    /// Those of a reduction's own count and `when`.
    pub fn of(reduction: &Reduction, algebra: &mut Algebra<'_>) -> Self {
        let key = Index::from(reduction.var);
        let ends = [&reduction.count - 1 - &key, key].map(|it| algebra.non_negative(it));
        let strong = conjuncts(reduction.when, algebra).into_iter().chain(ends).collect();
        Self { strong, ..Self::default() }
    }

    pub fn all(&self) -> BTreeSet<Value> {
        &self.strong | &self.weak
    }

    /// The choice of `value` that is not `is_nothing`, and when it is taken.
    fn chosen(
        value: Value,
        is_nothing: impl Fn(f64) -> bool,
        algebra: &mut Algebra<'_>,
    ) -> Option<(Value, Vec<Value>, f64)> {
        let (Op::Select, &[test, a, b]) = algebra.formulas.operation(value)? else { return None };
        let (test, kept, nothing) = match (a, b) {
            (kept, Value::Const(it)) if is_nothing(it.as_float()) => (test, kept, it),
            (Value::Const(it), kept) if is_nothing(it.as_float()) => (algebra.not(test), kept, it),
            _ => return None,
        };
        // A test of the scores themselves is part of the score.
        (!algebra.formulas.reduces(test))
            .then(|| (kept, conjuncts(test, algebra), nothing.as_float()))
    }

    /// `x` where no mask has made it minus infinity, perhaps before it was scaled or rounded.
    pub fn unmask(&mut self, x: Value, algebra: &mut Algebra<'_>) -> Value {
        if let Some((kept, tests, nothing)) = Self::chosen(x, |it| it <= FAR_BELOW, algebra) {
            self.weak.extend(tests);
            self.floor = self
                .floor
                .into_iter()
                .chain(nothing.is_finite().then_some(nothing))
                .reduce(f64::max);
            return self.unmask(kept, algebra);
        }
        let Some((op @ (Op::Cast | Op::Mul | Op::Div), operands)) = algebra.formulas.operation(x)
        else {
            return x;
        };
        let (mut operands, mut inner) = (operands.to_vec(), self.clone());
        let is_positive = |it: &Value| matches!(it, Value::Const(it) if it.as_float().is_normal() && it.as_float() > 0.0);
        if !operands[0].ty().is_float() || !operands[1..].iter().all(is_positive) {
            return x;
        }
        operands[0] = inner.unmask(operands[0], algebra);
        if op != Op::Cast && inner.floor != self.floor {
            return x;
        }
        *self = inner;
        algebra.op(x.ty(), op, &operands)
    }

    /// Adds the factors of `term`, which is the whole term if `is_whole`, or else a weight in it.
    pub fn factorise(
        &mut self,
        term: Value,
        is_whole: bool,
        found: &mut Factors,
        algebra: &mut Algebra<'_>,
    ) {
        let formulas = &*algebra.formulas;
        let mut parts = match formulas.operation(term) {
            _ if !formulas.reduces(term) => None,
            Some((Op::Cast, &[half])) if half.ty().is_half() => match formulas.operation(half) {
                Some((Op::Cast, &[wide])) if wide.ty() == term.ty() => {
                    found.rounds_to = Some(half.ty());
                    Some(vec![wide])
                }
                Some((Op::Select, &[test, a, b])) => {
                    let [a, b] = [a, b].map(|it| algebra.op(term.ty(), Op::Cast, &[it]));
                    Some(vec![algebra.select(test, a, b)])
                }
                _ => None,
            },
            Some((Op::Select, _)) => {
                let Some((kept, tests, _)) = Self::chosen(term, |it| it == 0.0, algebra) else {
                    return found.all.push(term);
                };
                if is_whole { &mut self.strong } else { &mut self.weak }.extend(tests);
                return self.factorise(kept, is_whole, found, algebra);
            }
            _ => None,
        };
        parts = parts.or_else(|| {
            split(term, algebra).filter(|_| is_whole || algebra.formulas.reduces(term))
        });
        match parts {
            Some(parts) => {
                parts.into_iter().for_each(|it| self.factorise(it, false, found, algebra))
            }
            None => found.all.push(term),
        }
    }
}

/// Two factors of `value`.
fn split(value: Value, algebra: &mut Algebra<'_>) -> Option<Vec<Value>> {
    let one = Value::from(Scalar::float(value.ty(), 1.0));
    match algebra.formulas.operation(value)? {
        (Op::Mul, both) => Some(both.to_vec()),
        (Op::Div, &[a, b]) if a != one => Some(vec![a, algebra.apply(Op::Div, &[one, b])]),
        _ => None,
    }
}

/// The factors of `value`, as far as they depend on `var`.
pub fn factors(value: Value, var: Var, algebra: &mut Algebra<'_>) -> Vec<Value> {
    match algebra.formulas.depends(value, var).then(|| split(value, algebra)).flatten() {
        Some(parts) => parts.into_iter().flat_map(|it| factors(it, var, algebra)).collect(),
        None => vec![value],
    }
}

pub fn conjuncts(condition: Value, algebra: &mut Algebra<'_>) -> Vec<Value> {
    let either = match algebra.formulas.operation(condition) {
        Some((Op::Not, &[inner])) => disjuncts(inner, algebra),
        _ => Vec::new(),
    };
    let both = match algebra.formulas.operation(condition) {
        Some((Op::And, both)) => both.to_vec(),
        _ if either.len() > 1 => either.into_iter().map(|it| algebra.not(it)).collect(),
        _ => return Vec::from_iter((condition != Value::TRUE).then_some(condition)),
    };
    both.into_iter().flat_map(|it| conjuncts(it, algebra)).collect()
}

fn disjuncts(condition: Value, algebra: &Algebra<'_>) -> Vec<Value> {
    match algebra.formulas.operation(condition) {
        Some((Op::Or, &[a, b]) | (Op::Select, &[a, Value::TRUE, b])) => {
            [disjuncts(a, algebra), disjuncts(b, algebra)].concat()
        }
        _ => vec![condition],
    }
}

/// Which end of the keys `condition` sets, and to what, if it says no more than that.
fn end(condition: Value, key: Var, algebra: &Algebra<'_>) -> Option<(usize, Index)> {
    let formulas = &*algebra.formulas;
    if let Node::Let(Rvalue::NonNegative(index)) = formulas.node(condition)? {
        let (slope, rest) = index.linear_in(key).filter(|it| !formulas.follows(&it.1, key))?;
        return match slope.as_constant()? {
            0 => None,
            1.. => Some((0, (-rest).ceil_div(&slope))),
            _ => Some((1, rest.floor_div(&-slope) + 1)),
        };
    }
    let either = Some(disjuncts(condition, algebra)).filter(|it| it.len() > 1)?;
    let widest = |a: Option<(usize, Index)>, b| match (a?, b?) {
        ((0, a), (0, b)) => Some((0, a.minimum(&b))),
        ((1, a), (1, b)) => Some((1, a.maximum(&b))),
        _ => None,
    };
    either.into_iter().map(|it| end(it, key, algebra)).reduce(widest)?
}

impl Keys {
    pub fn of(
        conditions: &BTreeSet<Value>,
        key: Var,
        algebra: &Algebra<'_>,
        facts: &Facts,
    ) -> Self {
        let mut keys = Self::default();
        for &condition in conditions {
            match end(condition, key, algebra) {
                Some((side, end)) => _ = keys.ends[side].insert(end),
                None => _ = keys.others.insert(condition),
            }
        }
        for (ends, sign) in keys.ends.iter_mut().zip([1, -1]) {
            for end in ends.clone() {
                if ends.iter().any(|other| *other != end && facts.proves(&((other - &end) * sign)))
                {
                    ends.remove(&end);
                }
            }
        }
        keys
    }

    pub fn range(&self) -> Option<[Index; 2]> {
        let [first, end] = self.ends.clone().map(BTreeSet::into_iter);
        Some([first.reduce(|a, b| a.maximum(&b))?, end.reduce(|a, b| a.minimum(&b))?])
    }
}

/// A maximum that starts from its own first term, or the one before, as one that starts from nothing.
pub fn from_nothing(mut top: Reduction, algebra: &mut Algebra<'_>, facts: &Facts) -> Reduction {
    let key = Index::from(top.var);
    for back in [0, 1] {
        let first = algebra.with(top.term, &mut Substitution::of([(top.var, (-back).into())]));
        if first == top.start && top.when == Value::TRUE && facts.proves(&(&top.count + back - 1)) {
            top.term = algebra.with(top.term, &mut Substitution::of([(top.var, &key - back)]));
            let start = Scalar::float(first.ty(), f64::NEG_INFINITY).into();
            return Reduction { kind: Kind::Max, count: top.count + back, start, ..top };
        }
    }
    top
}
