//! Reads new values as a maximum, and sums that are kept relative to it.
//!
//! Each sum is worked out twice, as it is if `x` raises the maximum and as it is if not. It has to
//! come to `sum · exp(top - x) + terms`, and to `sum + terms · exp(x - top)`, however it is written.

use nestrel_dsl::ir::*;

use super::{Expr, Expressions, Reader, Step};

const MAX_PRODUCTS: usize = 16;

/// The old sum, if `has_sum`, times some factors, times `exp(top - x)` to some power.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Product {
    has_sum: bool,
    factors: Vec<Value>,
    power: i32,
}

struct Case<'a> {
    on: &'a dyn Expressions,
    function: Math,
    top: Value,
    x: Value,
    rises: bool,
}

impl Reader<'_> {
    pub(super) fn rescaled(
        &self,
        function: Math,
        state: &[ArrayId],
        new: &[Value],
    ) -> Option<Step> {
        let skipped = |(&scalar, &value): (&ArrayId, &Value)| match self.operation(value)? {
            (Op::Select, &[test, new, old]) if !self.runs(test) && self.is_old(old, scalar) => {
                Some((test, new))
            }
            _ => None,
        };
        if let Some(choices) = state.iter().zip(new).map(skipped).collect::<Option<Vec<_>>>() {
            let (tests, new): (Vec<_>, Vec<_>) = choices.into_iter().unzip();
            let Step { when, with } = self.rescaled(function, state, &new)?;
            let step = Step { when: Expr::from(tests[0]).and(when), with };
            return tests.iter().all(|&test| test == tests[0]).then_some(step);
        }
        let ty = Some(new[0].ty()).filter(|ty| ty.is_float())?;
        let ((Op::Max, &[a, b]) | (Op::Select, &[_, a, b])) = self.operation(new[0])? else {
            return None;
        };
        let is_pair = |&(top, x): &(Value, Value)| self.is_old(top, state[0]) && !self.runs(x);
        let (top, x) = [(a, b), (b, a)].into_iter().find(is_pair)?;
        let cases = [true, false].map(|rises| Case { on: self, function, top, x, rises });
        (cases.map(|case| case.settle(new[0])) == [x, top]).then_some(())?;

        let mut with = vec![x.into()];
        for (&scalar, &value) in state.iter().zip(new).skip(1) {
            let join = |op, parts: Vec<Expr>| {
                parts.into_iter().reduce(|a, b| Expr::Op(ty, op, vec![a, b]))
            };
            let terms = terms(self, function, [top, x], value, &|it| self.is_old(it, scalar))?;
            let terms = terms.into_iter().map(|factors| {
                join(Op::Mul, factors.into_iter().map(Expr::Value).collect())
                    .unwrap_or(Expr::number(ty, 1))
            });
            with.push(join(Op::Add, terms.collect())?);
        }
        Some(Step { when: Expr::TRUE, with })
    }
}

/// The factors of each term that `new` adds to a sum, which it keeps relative to the greater of `top`
/// and `x`. `is_sum` tells the old sum.
pub fn terms(
    on: &dyn Expressions,
    function: Math,
    [top, x]: [Value; 2],
    new: Value,
    is_sum: &dyn Fn(Value) -> bool,
) -> Option<Vec<Vec<Value>>> {
    let [risen, stayed] = [true, false].map(|rises| {
        let mut products = Case { on, function, top, x, rises }.products(new, is_sum)?;
        products.sort();
        let own = Product { has_sum: true, factors: Vec::new(), power: rises.into() };
        let is_term = |it: &Product| !it.has_sum && it.power == own.power - 1;
        (products.pop()? == own && products.iter().all(is_term)).then_some(())?;
        Some(products.into_iter().map(|it| it.factors).collect::<Vec<_>>())
    });
    risen.filter(|risen| Some(risen) == stayed.as_ref())
}

impl Case<'_> {
    /// What `value` is, once it is known which of `top` and `x` is greater.
    fn settle(&self, value: Value) -> Value {
        let is_pair = |a, b| [a, b] == [self.top, self.x] || [b, a] == [self.top, self.x];
        match self.on.operation(value) {
            Some((Op::Max, &[a, b])) if is_pair(a, b) => {
                if self.rises {
                    self.x
                } else {
                    self.top
                }
            }
            Some((Op::Select, &[test, a, b])) => match self.on.is_less(test, self.x, self.top) {
                Some(is_less) => self.settle(if is_less != self.rises { a } else { b }),
                _ => value,
            },
            _ => value,
        }
    }

    fn products(&self, value: Value, is_sum: &dyn Fn(Value) -> bool) -> Option<Vec<Product>> {
        let (value, of) = (self.settle(value), |value| self.products(value, is_sum));
        if value == Scalar::float(value.ty(), 1.0).into() {
            return Some(vec![Product::default()]);
        } else if !self.on.runs(value) {
            return Some(vec![Product { factors: vec![value], ..Product::default() }]);
        } else if is_sum(value) {
            return Some(vec![Product { has_sum: true, ..Product::default() }]);
        }
        let multiply = |a, b| {
            let (left, right) = (of(a)?, of(b)?);
            let pairs = left.iter().flat_map(|a| right.iter().map(move |b| (a, b)));
            let both = |(a, b): (&Product, &Product)| {
                let mut factors = [&a.factors[..], &b.factors].concat();
                factors.sort();
                let product =
                    Product { has_sum: a.has_sum || b.has_sum, factors, power: a.power + b.power };
                (!(a.has_sum && b.has_sum)).then_some(product)
            };
            pairs.map(both).collect::<Option<Vec<_>>>()
        };
        let products = match self.on.operation(value)? {
            (Op::Add, &[a, b]) => [of(a)?, of(b)?].concat(),
            (Op::Mul, &[a, b]) => multiply(a, b)?,
            (Op::Fma, &[a, b, c]) => [multiply(a, b)?, of(c)?].concat(),
            (Op::Math(function), &[gap]) if function == self.function => {
                let (Op::Sub, &[a, b]) = self.on.operation(self.settle(gap))? else {
                    return None;
                };
                let [a, b] = [a, b]
                    .map(|side| [self.x, self.top].iter().position(|&it| it == self.settle(side)));
                vec![Product { power: a? as i32 - b? as i32, ..Product::default() }]
            }
            _ => return None,
        };
        (products.len() <= MAX_PRODUCTS).then_some(products)
    }
}
