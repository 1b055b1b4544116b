//! Gives closed forms to the elements that a loop carries: sums, maxima, and sums that are kept
//! relative to a running maximum.
//!
//! ```text
//! next = top.max(x); s = s * (top - next).exp() + (x - next).exp() * v; top = next;
//!     =>    top = Max(x), s = Sum(exp(x - top) * v)
//! ```

use nestrel_dsl::ir::*;

use super::read::{Layer, Reader};
use super::{Algebra, Kind, Node, Reduction};
use crate::analysis::transitions::{Expressions, rescaled};

/// One iteration's change of an element, which is skipped unless `when`.
struct Step {
    old: Value,
    new: Value,
    when: Value,
    start: Value,
}

impl Reader<'_> {
    /// The layers that `count` iterations leave, if each leaves `steps`.
    pub(super) fn fold(
        &mut self,
        steps: &[(ArrayId, Layer)],
        var: Var,
        count: &Index,
    ) -> Option<Vec<(ArrayId, Layer)>> {
        let mut changes = Vec::new();
        for (array, layer) in steps {
            let indices = || layer.index.iter().chain(layer.axes.iter().map(|it| &it.1));
            let formulas = &*self.algebra.formulas;
            let moves = |it: &Index| {
                formulas.follows(it, var) || it.any_var(&|it| formulas.runs(it.into()))
            };
            (!indices().any(moves) && layer.value.ty().is_float()).then_some(())?;
            let (element, mark) =
                (Access { array: *array, index: layer.index.clone() }, self.facts.mark());
            layer.axes.iter().for_each(|(var, count)| self.facts.count(*var, count));
            let start = self.load(&element)?;
            self.facts.leave(mark);
            let old = self.algebra.make(start.ty(), Node::Old(element));
            let new = self.algebra.select(layer.when, layer.value, old);
            changes.push(unguarded(Step { old, new, when: Value::TRUE, start }, &mut self.algebra));
        }
        let algebra = &mut self.algebra;
        let reduction = |kind, step: &Step, term| Reduction {
            kind,
            var,
            count: count.clone(),
            when: step.when,
            term,
            start: step.start,
        };
        let plain: Vec<_> = changes.iter().map(|step| plain(step, algebra)).collect();
        let mut layers = Vec::new();
        for (((array, layer), step), found) in steps.iter().zip(&changes).zip(&plain) {
            let value = match *found {
                Some((kind, term)) => algebra.reduce(reduction(kind, step, term)),
                None => changes.iter().zip(&plain).find_map(|(top, found)| {
                    let (kind, x) =
                        found.filter(|it| it.0 != Kind::Sum && top.when == step.when)?;
                    let greatest = reduction(kind, top, x);
                    relative(step, top.old, greatest, algebra)
                })?,
            };
            layers.push((*array, Layer { when: Value::TRUE, value, ..layer.clone() }));
        }
        Some(layers)
    }
}

fn unguarded(mut step: Step, algebra: &mut Algebra<'_>) -> Step {
    while let Some((Op::Select, &[test, a, b])) = algebra.formulas.operation(step.new)
        && !algebra.formulas.runs(test)
        && [a, b].contains(&step.old)
    {
        let (holds, new) = if b == step.old { (test, a) } else { (algebra.not(test), b) };
        (step.when, step.new) = (algebra.and(step.when, holds), new);
    }
    step
}

fn plain(&Step { old, new, .. }: &Step, algebra: &mut Algebra<'_>) -> Option<(Kind, Value)> {
    let other = |a, b| [(a, b), (b, a)].into_iter().find(|it| it.0 == old).map(|it| it.1);
    let (kind, term) = match algebra.formulas.operation(new)? {
        (Op::Add, &[a, b]) => (Kind::Sum, other(a, b)?),
        (Op::Fma, &[a, b, c]) if c == old => (Kind::Sum, algebra.apply(Op::Mul, &[a, b])),
        (Op::Max, &[a, b]) => (Kind::Max, other(a, b)?),
        (Op::Select, &[test, x, b]) if b == old => {
            (algebra.formulas.is_less(test, x, old) == Some(false)).then_some((Kind::Greater, x))?
        }
        _ => return None,
    };
    (!algebra.formulas.runs(term)).then_some((kind, term))
}

/// The value of a sum that `step` keeps relative to a `greatest`, whose old value is `top`.
fn relative(
    step: &Step,
    top: Value,
    greatest: Reduction,
    algebra: &mut Algebra<'_>,
) -> Option<Value> {
    let (ty, x) = (top.ty(), greatest.term);
    let (function, terms) = [Math::Exp, Math::Exp2].into_iter().find_map(|function| {
        let terms =
            rescaled::terms(algebra.formulas, function, [top, x], step.new, &|it| it == step.old);
        Some((function, terms?))
    })?;
    let ([factors], last) = (&terms[..], algebra.reduce(greatest.clone())) else { return None };
    let [zero, nan, bottom] =
        [0.0, f64::NAN, f64::NEG_INFINITY].map(|it| Value::from(Scalar::float(ty, it)));
    let [weight, shrink] = [x, greatest.start].map(|it| {
        let gap = algebra.apply(Op::Sub, &[it, last]);
        algebra.apply(Op::Math(function), &[gap])
    });
    let term = algebra.product(ty, &[&[weight], &factors[..]].concat());
    let mut sum =
        algebra.reduce(Reduction { kind: Kind::Sum, term, start: zero, ..greatest.clone() });
    if step.start != zero {
        let (stays, shrunk) = (
            algebra.op(Type::Bool, Op::Eq, &[greatest.start, last]),
            algebra.apply(Op::Mul, &[step.start, shrink]),
        );
        let kept = algebra.select(stays, step.start, shrunk);
        sum = algebra.apply(Op::Add, &[kept, sum]);
    }
    // As written, a first `x` of minus infinity is taken from a top of minus infinity.
    let [is_bottom, was_bottom] =
        [x, greatest.start].map(|it| algebra.op(Type::Bool, Op::Eq, &[it, bottom]));
    let first = algebra.reduce(Reduction {
        kind: Kind::First,
        term: is_bottom,
        start: Scalar::FALSE.into(),
        ..greatest
    });
    let spoils = algebra.and(was_bottom, first);
    Some(algebra.select(spoils, nan, sum))
}
