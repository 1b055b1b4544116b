//! Reads formulas as a [`Weighted`], or finds that they are none.

use nestrel_dsl::ir::*;

use super::terms::{Conditions, Factors, Keys, factors, from_nothing};
use super::{Output, Weighted};
use crate::analysis::facts::Facts;
use crate::analysis::transitions::Expressions;
use crate::raise::formula::read::Layer;
use crate::raise::formula::{Algebra, Kind, Reduction, Substitution};

/// By how much the top has to lie above a number for that to weigh exactly nothing.
const OUTWEIGHS: f64 = 160.0;
/// The most sums beside that of the values.
const MAX_TOTALS: usize = 4;

/// Gathers the reductions over the keys, which all have to weigh the same keys by the same scores.
struct Matcher<'a, 'b, 'c> {
    algebra: &'a mut Algebra<'c>,
    facts: &'b Facts,
    key: Var,
    column: Var,
    /// The maximum as it is written, the `x` that it is of, and its keys.
    written: Value,
    x: Value,
    keys: Keys,
    /// Those of the sum of the values.
    conditions: Conditions,
    floor: Option<f64>,
    function: Option<Math>,
    /// What stands for each reduction, given the state.
    replaced: Substitution,
    /// The weight of each sum, and the variable for it. That of the values has its factor too.
    totals: Vec<(Var, Value)>,
    mixed: Option<(Var, Value, Value)>,
    rounds_to: Option<Type>,
    /// What brings a sum from the greatest `x` to the maximum as it is written, for each function.
    shrinks: Option<Value>,
    scales: Vec<Value>,
    minds_the_first: bool,
}

fn float(value: f64) -> Value {
    Scalar::float(Type::F32, value).into()
}

/// Each of the `layers` has to have the axes of the first, or all but that of the columns. What is
/// learnt of the counters stays in `facts`. The depth and the columns are given apart, and all axes
/// are rows.
pub fn weighted(
    mut layers: Vec<(ArrayId, Layer)>,
    algebra: &mut Algebra<'_>,
    facts: &mut Facts,
) -> Option<(Weighted, [Index; 2])> {
    layers.sort_by_key(|(_, layer)| std::cmp::Reverse(layer.axes.len()));
    let main = layers.first()?.1.clone();
    main.axes.iter().for_each(|(var, count)| facts.count(*var, count));
    let formulas = &*algebra.formulas;
    let is_top = |it: &Value| {
        formulas.reduction(*it).is_some_and(|it| matches!(it.kind, Kind::Max | Kind::Greater))
    };
    let written = formulas
        .parts(&[main.value], &|_| true)
        .into_iter()
        .find(is_top)
        .filter(|it| it.ty() == Type::F32)?;
    let sums = formulas.outermost(&[main.value]);
    let is_column =
        |var| !formulas.depends(written, var) && sums.iter().any(|&it| formulas.depends(it, var));
    let position = main.axes.iter().rposition(|axis| is_column(axis.0))?;
    let mut axes = main.axes.clone();
    let (column, columns) = axes.remove(position);

    let key = algebra.counter();
    let top = algebra.counted_by(&algebra.formulas.reduction(written)?.clone(), key);
    let top = from_nothing(top, algebra, facts);
    let mut conditions = Conditions::of(&top, algebra);
    let x = conditions.unmask(top.term, algebra);
    let keys = Keys::of(&conditions.all(), key, algebra, facts);
    let greatest = algebra.program.new_var(Type::F32);
    let starts = top.start != float(f64::NEG_INFINITY);
    let rises = algebra.op(Type::Bool, Op::Lt, &[top.start, greatest.into()]);
    let maximum =
        if starts { algebra.select(rises, greatest.into(), top.start) } else { greatest.into() };
    let mut matcher = Matcher {
        shrinks: starts.then(|| algebra.apply(Op::Sub, &[greatest.into(), maximum])),
        algebra,
        facts,
        key,
        column,
        written,
        x,
        keys,
        floor: conditions.floor,
        conditions,
        function: None,
        replaced: Substitution::default(),
        totals: Vec::new(),
        mixed: None,
        rounds_to: None,
        scales: starts
            .then_some(top.start)
            .into_iter()
            .filter(|it| it.as_var().is_some())
            .collect(),
        minds_the_first: false,
    };
    matcher.replaced.values.insert(written.as_var()?, maximum);
    let mut outputs = Vec::new();
    for (array, layer) in layers {
        let own = if layer.axes.len() == main.axes.len() { &main.axes } else { &axes };
        let mut renamed =
            Substitution::of(layer.axes.iter().zip(own).map(|(from, to)| (from.0, to.0.into())));
        let algebra = &mut *matcher.algebra;
        let counts: Vec<_> =
            layer.axes.iter().map(|axis| algebra.index_with(&axis.1, &mut renamed)).collect();
        counts.iter().eq(own.iter().map(|axis| &axis.1)).then_some(())?;
        let index = layer.index.iter().map(|it| algebra.index_with(it, &mut renamed)).collect();
        let [when, as_written] = [layer.when, layer.value].map(|it| algebra.with(it, &mut renamed));
        let (to, has_column) = (Access { array, index }, own.len() > axes.len());
        outputs.push(Output {
            to,
            when,
            value: matcher.replace(as_written)?,
            as_written,
            has_column,
            counters: layer.axes.iter().map(|axis| axis.0).collect(),
        });
    }
    let Matcher {
        algebra,
        keys,
        conditions,
        floor,
        function,
        totals,
        mixed,
        rounds_to,
        mut scales,
        minds_the_first,
        ..
    } = matcher;
    let (mixed, weight, values) = mixed?;

    // The score is a function of one sum of products.
    let inner: Vec<_> = [x, weight].into_iter().chain(totals.iter().map(|it| it.1)).collect();
    let [product] = algebra.formulas.outermost(&inner)[..] else { return None };
    let (depth, dot) = (algebra.counter(), algebra.program.new_var(Type::F32));
    let sum = algebra.counted_by(&algebra.formulas.reduction(product)?.clone(), depth);
    (sum.kind == Kind::Sum && sum.when == Value::TRUE && product.ty() == Type::F32).then_some(())?;
    let (moving, mut fixed): (Vec<_>, Vec<_>) = factors(sum.term, depth, algebra)
        .into_iter()
        .partition(|&it| algebra.formulas.depends(it, depth));
    let (right, left): (Vec<_>, Vec<_>) =
        moving.into_iter().partition(|&it| algebra.formulas.depends(it, key));
    (!left.is_empty() && !right.is_empty()).then_some(())?;
    fixed.push(dot.into());
    let mut given = Substitution::default();
    given.values.insert(product.as_var()?, algebra.product(Type::F32, &fixed));
    let x = algebra.with(x, &mut given);
    let is_own = |var| var == key || var == dot || axes.iter().any(|axis| axis.0 == var);
    let all = factors(x, dot, algebra);
    let (varying, uniform): (Vec<_>, Vec<_>) = all.into_iter().partition(|&it| {
        algebra.formulas.depends_on(it, is_own)
            || matches!(it, Value::Const(it) if it.as_float() <= 0.0)
    });
    let (mut score, scale) =
        (algebra.product(Type::F32, &varying), algebra.product(Type::F32, &uniform));

    // Where any of these holds, a row is computed as it is written.
    let is_positive = algebra.op(Type::Bool, Op::Lt, &[float(0.0), scale]);
    let mut doubts = vec![algebra.not(is_positive)];
    doubts.extend(floor.map(|floor| {
        let least = floor + OUTWEIGHS.max(floor.abs() / 1024.0);
        algebra.op(Type::Bool, Op::Lt, &[greatest.into(), float(least)])
    }));
    let strong = Keys::of(&conditions.strong, key, algebra, facts);
    let (range, whole) = (keys.range()?, strong.range()?);
    if minds_the_first {
        doubts.push(algebra.non_negative(&range[0] - &whole[0] - 1));
    }
    if minds_the_first && !strong.others.is_empty() {
        // Which key is the first is not known, so none may be minus infinity.
        (strong.others == keys.others).then_some(())?;
        score = algebra.apply(Op::Fma, &[score, float(0.0), score]);
    }
    let keeps = keys.others.iter().fold(Value::TRUE, |all, &next| algebra.and(all, next));
    for output in &mut outputs {
        output.value = by_reciprocal(output, [column, mixed], &mut scales, algebra);
    }
    // The scales are looked at before any result is.
    scales.iter().all(|&it| !algebra.formulas.depends(it, mixed)).then_some(())?;
    let form = Weighted {
        formulas: Default::default(),
        bounds: Default::default(),
        batch: Vec::new(),
        rows: axes,
        exists: Value::TRUE,
        key,
        depth: (depth, 0),
        column: (column, 0),
        unweighed: (range != whole).then_some(whole),
        range,
        keeps,
        factors: [algebra.product(Type::F32, &left), algebra.product(Type::F32, &right), values],
        dot,
        score,
        scale,
        function: function?,
        minds_the_first: minds_the_first && strong.others.is_empty(),
        top: greatest,
        totals: totals
            .into_iter()
            .map(|(var, weight)| (var, algebra.with(weight, &mut given)))
            .collect(),
        mixed: (mixed, algebra.with(weight, &mut given)),
        rounds_to,
        scales,
        doubts,
        outputs,
        most_keys: None,
        at: SiteId::default(),
    };
    Some((form, [sum.count, columns]))
}

/// A half hides the rounding of a reciprocal, which all its columns can share.
fn by_reciprocal(
    output: &Output,
    of_a_column: [Var; 2],
    scales: &mut Vec<Value>,
    algebra: &mut Algebra<'_>,
) -> Value {
    let formulas = &*algebra.formulas;
    if let Some((Op::Cast, &[wide])) =
        formulas.operation(output.value).filter(|_| output.value.ty().is_half())
        && let Some((Op::Div, &[sum, total])) = formulas.operation(wide)
        && total.ty() == Type::F32
        && !formulas.depends_on(total, |var| of_a_column.contains(&var))
    {
        scales.push(algebra.apply(Op::Div, &[float(1.0), total]));
        let product = algebra.apply(Op::Mul, &[sum, scales[scales.len() - 1]]);
        return algebra.op(output.value.ty(), Op::Cast, &[product]);
    }
    output.value
}

impl Matcher<'_, '_, '_> {
    /// `value` in terms of the state.
    fn replace(&mut self, value: Value) -> Option<Value> {
        for reduction in self.algebra.formulas.outermost(&[value]) {
            let var = reduction.as_var()?;
            if !self.replaced.values.contains_key(&var) {
                let closed = self.algebra.formulas.reduction(reduction)?.clone();
                let open = self.algebra.counted_by(&closed, self.key);
                let new = match open.kind {
                    Kind::Sum => self.sum(&open)?,
                    Kind::First => {
                        self.minds_the_first = true;
                        Scalar::FALSE.into()
                    }
                    _ => return None,
                };
                self.replaced.values.insert(var, new);
            }
        }
        Some(self.algebra.with(value, &mut self.replaced))
    }

    fn sum(&mut self, sum: &Reduction) -> Option<Value> {
        let (mut conditions, mut found) = (Conditions::of(sum, self.algebra), Factors::default());
        conditions.factorise(sum.term, true, &mut found, self.algebra);
        let formulas = &*self.algebra.formulas;
        let exponent = |value: Value| match formulas.operation(value)? {
            (Op::Math(function @ (Math::Exp | Math::Exp2)), &[gap]) => {
                match formulas.operation(gap)? {
                    (Op::Sub, &[x, top]) if top == self.written => Some((function, x)),
                    _ => None,
                }
            }
            _ => None,
        };
        let position = found.all.iter().position(|&it| exponent(it).is_some())?;
        let (function, x) = exponent(found.all.remove(position))?;
        let x = conditions.unmask(x, self.algebra);
        let keys = Keys::of(&conditions.all(), self.key, self.algebra, self.facts);
        (x == self.x && keys == self.keys && *self.function.get_or_insert(function) == function)
            .then_some(())?;
        self.floor = self.floor.into_iter().chain(conditions.floor).reduce(f64::max);

        let [mut scales, mut weights, mut values] = [const { Vec::new() }; 3];
        for factor in found
            .all
            .into_iter()
            .flat_map(|it| factors(it, self.key, self.algebra))
            .collect::<Vec<_>>()
        {
            match [self.key, self.column].map(|var| self.algebra.formulas.depends(factor, var)) {
                [false, _] => scales.push(self.replace(factor)?),
                [true, false] => weights.push(factor),
                [true, true] => values.push(factor),
            }
        }
        scales.extend(self.shrinks.map(|gap| self.algebra.apply(Op::Math(function), &[gap])));
        self.scales.extend(&scales);
        let (var, weight) =
            (self.algebra.program.new_var(Type::F32), self.algebra.product(Type::F32, &weights));
        if values.is_empty() {
            // A weight that is masked by zero could be infinite where it is never seen.
            let is_plain = weights.is_empty() || conditions.weak.is_empty();
            (is_plain && self.totals.len() < MAX_TOTALS)
                .then(|| self.totals.push((var, weight)))?;
        } else {
            let values = self.algebra.product(Type::F32, &values);
            self.mixed.replace((var, weight, values)).is_none().then_some(())?;
            (self.conditions, self.rounds_to) = (conditions, found.rounds_to);
        }
        scales.insert(0, var.into());
        Some(self.algebra.product(Type::F32, &scales))
    }
}
