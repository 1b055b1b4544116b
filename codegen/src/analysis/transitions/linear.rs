//! Reads new values as linear in the old ones.

use nestrel_dsl::ir::*;

use super::{Expr, Reader};

/// The factor of each scalar, and then what is added. `None` is zero.
type Linear = Vec<Option<Expr>>;

fn map(linear: Linear, change: impl Fn(Expr) -> Expr) -> Linear {
    linear.into_iter().map(|part| part.map(&change)).collect()
}

impl Reader<'_> {
    /// The element of `Monoid::Affine` that takes `state` to `new`, where `None` is no change.
    pub(super) fn affine(&self, state: &[ArrayId], new: &[Option<Value>]) -> Option<Vec<Expr>> {
        let ty = self.program[state[0]].ty;
        let (mut matrix, mut added) = (Vec::new(), Vec::new());
        for (position, value) in new.iter().enumerate() {
            let mut row = match *value {
                Some(value) => self.linear(state, value)?,
                None => Self::unit(state, position, Expr::number(ty, 1)),
            };
            added.push(row.pop()?.unwrap_or(Expr::Value(Monoid::neutral(Op::Add, ty).into())));
            matrix.extend(row.into_iter().map(|factor| factor.unwrap_or(Expr::number(ty, 0))));
        }
        Some([matrix, added].concat())
    }

    fn unit(state: &[ArrayId], position: usize, value: Expr) -> Linear {
        (0..=state.len()).map(|at| (at == position).then(|| value.clone())).collect()
    }

    fn linear(&self, state: &[ArrayId], value: Value) -> Option<Linear> {
        let ty = value.ty();
        if !self.runs(value) {
            return Some(Self::unit(state, state.len(), value.into()));
        } else if let Some(position) = state.iter().position(|&scalar| self.is_old(value, scalar)) {
            return Some(Self::unit(state, position, Expr::number(ty, 1)));
        }
        let of = |value| self.linear(state, value);
        let scaled = |value, op: Op, by: Value| {
            let scale = |part| match part == Expr::number(ty, 1) && op == Op::Mul {
                true => by.into(),
                false => Expr::Op(ty, op, vec![part, by.into()]),
            };
            of(value).filter(|_| !self.runs(by)).map(|linear| map(linear, scale))
        };
        let product =
            |a, b| if self.runs(a) { scaled(a, Op::Mul, b) } else { scaled(b, Op::Mul, a) };
        let negated = |linear| map(linear, |part| Expr::Op(ty, Op::Neg, vec![part]));
        let sum = |a: Linear, b: Linear| {
            let add = |parts| match parts {
                (Some(a), Some(b)) => Some(Expr::Op(ty, Op::Add, vec![a, b])),
                (a, b) => a.or(b),
            };
            Some(a.into_iter().zip(b).map(add).collect())
        };
        match self.operation(value)? {
            (Op::Add, &[a, b]) => sum(of(a)?, of(b)?),
            (Op::Sub, &[a, b]) => sum(of(a)?, negated(of(b)?)),
            (Op::Neg, &[a]) => of(a).map(negated),
            (Op::Mul, &[a, b]) => product(a, b),
            (Op::Fma, &[a, b, c]) => sum(product(a, b)?, of(c)?),
            (Op::Div, &[a, b]) if ty.is_float() => scaled(a, Op::Div, b),
            (Op::Shl, &[a, b]) => scaled(a, Op::Shl, b),
            (Op::Select, &[test, a, b]) if !self.runs(test) => {
                let or_zero = |part: Option<Expr>| part.unwrap_or(Expr::number(ty, 0));
                let either = |(a, b): (Option<Expr>, Option<Expr>)| match a == b {
                    true => a,
                    false => {
                        Some(Expr::Op(ty, Op::Select, vec![test.into(), or_zero(a), or_zero(b)]))
                    }
                };
                Some(of(a)?.into_iter().zip(of(b)?).map(either).collect())
            }
            _ => None,
        }
    }
}
