//! From the dot products of one step to its weights.

use nestrel_dsl::ir::*;

use super::Kernel;
use super::rows::{Row, Span};
use crate::edit::Writer;
use crate::lower::tiles::across;
use crate::lower::tiles::sums::Pattern;
use crate::plan::weighted::Unit;
use crate::raise::formula::Substitution;
use crate::raise::formula::write::Scope;

/// What a thread keeps for one row. The top is the greatest score, before its scale.
#[derive(Clone)]
pub struct State<T> {
    pub top: T,
    pub totals: Vec<T>,
    pub mixed: Vec<T>,
}

/// A thread's rows, and what it needs in each step.
pub struct Rows<'a> {
    pub rows: Vec<Row>,
    pub states: Vec<State<Access>>,
    pub span: Span,
    /// Its keys within a step.
    pub keys: Pattern,
    pub scope: Scope<'a>,
    /// What turns a score into a power of two.
    pub rate: Value,
}

pub fn float(value: f64) -> Value {
    Scalar::float(Type::F32, value).into()
}

pub fn arithmetic(op: Op, operands: &[Value], out: &mut Writer<'_>) -> Value {
    out.op(Type::F32, op, operands)
}

/// Combines `values` as a tree, whose steps do not wait for each other.
fn tree(op: Op, values: &[Value], out: &mut Writer<'_>) -> Value {
    let [_, _, ..] = values else { return values[0] };
    let (left, right) = values.split_at(values.len() / 2);
    let sides = [tree(op, left, out), tree(op, right, out)];
    arithmetic(op, &sides, out)
}

impl<T> State<T> {
    pub fn map<U>(&self, mut change: impl FnMut(&T) -> U) -> State<U> {
        let top = change(&self.top);
        State {
            top,
            totals: self.totals.iter().map(&mut change).collect(),
            mixed: self.mixed.iter().map(change).collect(),
        }
    }
}

/// The top as it is taken from scores: zero while there is none.
pub fn base(top: Value, out: &mut Writer<'_>) -> Value {
    let is_none = out.op(Type::Bool, Op::Eq, &[top, float(f64::NEG_INFINITY)]);
    arithmetic(Op::Select, &[is_none, float(0.0), top], out)
}

pub fn weight(score: Value, base: Value, rate: Value, out: &mut Writer<'_>) -> Value {
    let gap = arithmetic(Op::Sub, &[score, base], out);
    let exponent = arithmetic(Op::Mul, &[gap, rate], out);
    arithmetic(Op::Math(Math::NormalExp2), &[exponent], out)
}

impl<'a> Kernel<'a> {
    pub fn rate(&self, scope: &mut Scope<'_>, out: &mut Writer<'_>) -> Value {
        let scale = scope.value(self.form.scale, &mut Substitution::default(), out);
        let per_unit = if self.form.function == Math::Exp { std::f64::consts::LOG2_E } else { 1.0 };
        arithmetic(Op::Mul, &[scale, float(per_unit)], out)
    }

    /// Whether an exponent is one operation, whose error is small only beside a half's.
    pub fn is_rough(&self) -> bool {
        self.plan.unit != Unit::Lanes && self.plan.pieces == 1
    }

    /// Starts the states of `rows`, of each of which the thread has so many `columns`.
    pub fn start(
        &self,
        rows: Vec<Row>,
        columns: i128,
        span: Span,
        keys: Pattern,
        mut scope: Scope<'a>,
        out: &mut Writer<'_>,
    ) -> Rows<'a> {
        let zeros = |count| vec![float(0.0); count];
        let first = State {
            top: float(f64::NEG_INFINITY),
            totals: zeros(self.form.totals.len()),
            mixed: zeros(columns as usize),
        };
        let state = |_| {
            first.map(|&value| {
                let cell = out.scalar("state", Type::F32, Space::Private);
                out.store(cell.clone(), value);
                cell
            })
        };
        let states = rows.iter().map(state).collect();
        Rows { rate: self.rate(&mut scope, out), rows, states, span, keys, scope }
    }

    /// Takes the `dots` of each row with the keys from `first` on. Moves each top and the totals on, and
    /// gives the weights of the values, and by what the sums of values so far have to shrink.
    pub fn weigh(
        &self,
        all: &Rows<'_>,
        first: &Index,
        dots: &[Vec<Value>],
        out: &mut Writer<'_>,
    ) -> (Vec<Vec<Value>>, Vec<Value>) {
        let (form, mut scope) = (self.form, all.scope.clone());
        let mut formulas = [form.score, form.keeps, form.mixed.1]
            .into_iter()
            .chain(form.totals.iter().map(|it| it.1));
        let needs_keys = formulas.any(|it| form.formulas.depends(it, form.key));
        let keys: Vec<_> =
            all.keys
                .all()
                .iter()
                .map(|at| {
                    if needs_keys { self.safe_key(&all.span, first, at, out) } else { Index::ZERO }
                })
                .collect();
        let (mut points, mut scores) = (Vec::new(), Vec::new());
        for (row, dots) in all.rows.iter().zip(dots) {
            let mut own = Vec::new();
            for (key, &dot) in keys.iter().zip(dots) {
                let mut at = row.at.clone();
                at.indices.insert(form.key, key.clone());
                at.values.insert(form.dot, dot);
                let mut score = scope.value(form.score, &mut at, out);
                if form.keeps != Value::TRUE {
                    let keeps = scope.value(form.keeps, &mut at, out);
                    score = arithmetic(Op::Select, &[keeps, score, float(f64::NEG_INFINITY)], out);
                }
                own.push((at, score));
            }
            let (own_points, own_scores): (Vec<_>, Vec<_>) = own.into_iter().unzip();
            points.push(own_points);
            scores.push(own_scores);
        }
        self.mask(all, first, &mut scores, out);

        let sharers = if self.plan.unit == Unit::Lanes { 0..0 } else { 0..2 };
        let mut found = (Vec::new(), Vec::new());
        for ((state, scores), points) in all.states.iter().zip(&scores).zip(&mut points) {
            let (old, own) = (out.load(state.top.clone()), tree(Op::Max, scores, out));
            let greatest = across(Op::Max, own, sharers.clone(), out);
            let top = arithmetic(Op::Max, &[old, greatest], out);
            out.store(state.top.clone(), top);
            let base = base(top, out);
            let (shrink, against) =
                (weight(old, base, all.rate, out), arithmetic(Op::Neg, &[base], out));
            let offset = arithmetic(Op::Mul, &[against, all.rate], out);
            let weights = scores.iter().map(|&score| match self.is_rough() {
                true => {
                    let exponent = arithmetic(Op::Fma, &[score, all.rate, offset], out);
                    arithmetic(Op::Math(Math::NormalExp2), &[exponent], out)
                }
                false => weight(score, base, all.rate, out),
            });
            let weights: Vec<_> = weights.collect();
            let mut terms = |factor: Value, out: &mut Writer<'_>| -> Vec<Value> {
                let term = |(&weight, at): (&Value, &mut Substitution)| match scope
                    .value(factor, at, out)
                {
                    one if one == float(1.0) => weight,
                    factor => arithmetic(Op::Mul, &[weight, factor], out),
                };
                weights.iter().zip(points.iter_mut()).map(term).collect()
            };
            for (total, &(_, factor)) in state.totals.iter().zip(&form.totals) {
                let (terms, old) = (terms(factor, out), out.load(total.clone()));
                let sum = tree(Op::Add, &terms, out);
                let new = arithmetic(Op::Fma, &[old, shrink, sum], out);
                out.store(total.clone(), new);
            }
            found.0.push(terms(form.mixed.1, out));
            found.1.push(shrink);
        }
        found
    }

    /// Makes minus infinity of the score of each key that its row lacks, in the steps that have any.
    fn mask(&self, all: &Rows<'_>, first: &Index, scores: &mut [Vec<Value>], out: &mut Writer<'_>) {
        let (form, keys, [from, to]) = (self.form, self.plan.keys, &all.span.common);
        let is_common = out.all_non_negative([first - from, to - first - keys]);
        let cell = |&score: &Value| {
            let cell = out.scalar("score", Type::F32, Space::Private);
            out.store(cell.clone(), score);
            cell
        };
        let cells: Vec<_> = scores.iter().flatten().map(cell).collect();
        let starts_differ =
            form.rows.iter().any(|axis| form.formulas.follows(&form.range[0], axis.0));
        let edge = out.nested(|out| {
            for ((row, scores), cells) in
                all.rows.iter().zip(&*scores).zip(cells.chunks(scores[0].len()))
            {
                let [start, end] = row.range.each_ref().map(|end| {
                    let near =
                        (end - first - &all.keys.start).maximum(&(-1).into()).minimum(&keys.into());
                    Index::from(out.index(Type::I32, near))
                });
                for ((at, &score), cell) in all.keys.all().iter().zip(scores).zip(cells) {
                    let (at, mut score) = (at - &all.keys.start, score);
                    if form.minds_the_first {
                        let is_first = out.bind(Type::Bool, Rvalue::IsZero(&start - &at)).into();
                        let spoilt = arithmetic(Op::Fma, &[score, float(0.0), score], out);
                        score = arithmetic(Op::Select, &[is_first, spoilt, score], out);
                    }
                    let claims = [Some(&end - 1 - &at), starts_differ.then(|| &at - &start)];
                    let counts = out.all_non_negative(claims.into_iter().flatten());
                    let score =
                        arithmetic(Op::Select, &[counts, score, float(f64::NEG_INFINITY)], out);
                    out.store(cell.clone(), score);
                }
            }
        });
        out.push(StmtKind::If { condition: is_common, then: Block::new(), otherwise: edge });
        scores.iter_mut().flatten().zip(cells).for_each(|(score, cell)| *score = out.load(cell));
    }
}

impl Rows<'_> {
    pub fn mixed(&self, out: &mut Writer<'_>) -> Vec<Vec<Value>> {
        self.states
            .iter()
            .map(|state| state.mixed.iter().map(|it| out.load(it.clone())).collect())
            .collect()
    }

    pub fn keep(&self, mixed: &[Vec<Value>], out: &mut Writer<'_>) {
        let cells = self.states.iter().flat_map(|state| &state.mixed);
        cells.zip(mixed.iter().flatten()).for_each(|(cell, &value)| out.store(cell.clone(), value));
    }
}

pub fn shrink(mixed: &mut [Vec<Value>], by: &[Value], out: &mut Writer<'_>) {
    for (sums, &by) in mixed.iter_mut().zip(by) {
        sums.iter_mut().for_each(|sum| *sum = arithmetic(Op::Mul, &[*sum, by], out));
    }
}
