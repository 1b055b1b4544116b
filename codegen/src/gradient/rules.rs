//! The derivative of each operation.

use std::f64::consts::{FRAC_2_SQRT_PI, LN_2, LN_10};

use nestrel_dsl::ir::*;

use super::{carrier, convert};
use crate::edit::Writer;

/// Arithmetic in one type of float.
struct Floats<'a, 'w> {
    ty: Type,
    out: &'a mut Writer<'w>,
}

impl Floats<'_, '_> {
    fn number(&self, value: f64) -> Value {
        Scalar::float(self.ty, value).into()
    }

    fn op(&mut self, op: Op, operands: &[Value]) -> Value {
        self.out.op(self.ty, op, operands)
    }

    fn math(&mut self, function: Math, x: Value) -> Value {
        self.op(Op::Math(function), &[x])
    }

    fn times(&mut self, x: Value, factor: f64) -> Value {
        self.op(Op::Mul, &[x, self.number(factor)])
    }

    /// `constant + sign * x²`
    fn with_square(&mut self, constant: f64, sign: Op, x: Value) -> Value {
        let square = self.op(Op::Mul, &[x, x]);
        self.op(sign, &[self.number(constant), square])
    }

    /// `x` where the comparison holds, and otherwise zero.
    fn only(&mut self, test: Op, sides: [Value; 2], x: Value) -> Value {
        let holds = self.out.op(Type::Bool, test, &sides);
        self.op(Op::Select, &[holds, x, self.number(0.0)])
    }

    /// `d` times the sign of `x`, which is zero at zero.
    fn signed(&mut self, x: Value, d: Value) -> Value {
        let zero = self.number(0.0);
        let (above, below) = (self.only(Op::Lt, [zero, x], d), self.only(Op::Lt, [x, zero], d));
        self.op(Op::Sub, &[above, below])
    }

    /// What a function of one operand `x`, with the result `y`, passes on of `d`.
    fn through(&mut self, function: Math, x: Value, y: Value, d: Value) -> Option<Value> {
        use Math::*;
        let one = self.number(1.0);
        let (op, slope) = match function {
            Floor | Ceil | Trunc | Round | RoundTiesEven => return None,
            Sqrt => (Op::Div, self.times(y, 2.0)),
            Rsqrt | Cbrt => {
                let square = self.op(Op::Mul, &[y, y]);
                if function == Cbrt {
                    (Op::Div, self.times(square, 3.0))
                } else {
                    let cube = self.op(Op::Mul, &[square, y]);
                    (Op::Mul, self.times(cube, -0.5))
                }
            }
            Exp => (Op::Mul, y),
            Exp2 | NormalExp2 => (Op::Mul, self.times(y, LN_2)),
            ExpM1 => (Op::Mul, self.math(Exp, x)),
            Ln => (Op::Div, x),
            Log2 => (Op::Div, self.times(x, LN_2)),
            Log10 => (Op::Div, self.times(x, LN_10)),
            Ln1p => (Op::Div, self.op(Op::Add, &[x, one])),
            Sin => (Op::Mul, self.math(Cos, x)),
            Cos => {
                let sine = self.math(Sin, x);
                (Op::Mul, self.op(Op::Neg, &[sine]))
            }
            Tan => (Op::Mul, self.with_square(1.0, Op::Add, y)),
            Asin | Acos => {
                let square = self.with_square(1.0, Op::Sub, x);
                let root = self.math(Sqrt, square);
                (Op::Div, if function == Asin { root } else { self.op(Op::Neg, &[root]) })
            }
            Atan => (Op::Div, self.with_square(1.0, Op::Add, x)),
            Sinh => (Op::Mul, self.math(Cosh, x)),
            Cosh => (Op::Mul, self.math(Sinh, x)),
            Tanh => (Op::Mul, self.with_square(1.0, Op::Sub, y)),
            Asinh => (Op::Div, self.math(Cosh, y)),
            Acosh => (Op::Div, self.math(Sinh, y)),
            Atanh => (Op::Div, self.with_square(1.0, Op::Sub, x)),
            Erf => {
                let exponent = self.with_square(0.0, Op::Sub, x);
                let bell = self.math(Exp, exponent);
                (Op::Mul, self.times(bell, FRAC_2_SQRT_PI))
            }
            Recip1pExp2 => {
                let rest = self.op(Op::Sub, &[y, one]);
                let product = self.op(Op::Mul, &[y, rest]);
                (Op::Mul, self.times(product, LN_2))
            }
            Atan2 | Powf | Copysign => unreachable!("these have two operands"),
        };
        Some(self.op(op, &[d, slope]))
    }
}

/// What `y = op(operands)` passes on to the operand at `position` of the gradient `d` at `y`.
/// `is_active` tells the operands that have gradients.
pub fn pass_on(
    op: Op,
    operands: &[Value],
    position: usize,
    is_active: &[bool],
    [y, d]: [Value; 2],
    out: &mut Writer<'_>,
) -> Option<Value> {
    let (a, b) = (operands[0], operands[operands.len().min(2) - 1]);
    let f = &mut Floats { ty: d.ty(), out };
    let (zero, one) = (f.number(0.0), f.number(1.0));
    Some(match (op, position) {
        (Op::Cast, _) => convert(d, carrier(a.ty()), f.out),
        (Op::Add, _) | (Op::Sub | Op::Rem, 0) | (Op::Fma, 2) => d,
        (Op::Sub | Op::Neg, _) => f.op(Op::Neg, &[d]),
        (Op::Mul | Op::Fma, _) => f.op(Op::Mul, &[d, operands[1 - position]]),
        (Op::Div, 0) => f.op(Op::Div, &[d, b]),
        (Op::Div, _) => {
            let share = f.op(Op::Div, &[d, b]);
            let product = f.op(Op::Mul, &[share, y]);
            f.op(Op::Neg, &[product])
        }
        (Op::Rem, _) => {
            let rest = f.op(Op::Sub, &[y, a]);
            let times = f.op(Op::Div, &[rest, b]);
            f.op(Op::Mul, &[d, times])
        }
        (Op::Abs, _) => f.signed(a, d),
        // A tie goes to an operand that has no gradient, or else to the first.
        (Op::Min | Op::Max | Op::Minimum | Op::Maximum, 0) if is_active[1] => {
            f.only(Op::Eq, [y, a], d)
        }
        (Op::Min | Op::Max | Op::Minimum | Op::Maximum, _) => {
            f.only(Op::Ne, [y, operands[1 - position]], d)
        }
        (Op::Select, 1) => f.op(Op::Select, &[a, d, zero]),
        (Op::Select, _) => f.op(Op::Select, &[a, zero, d]),
        (Op::Math(Math::Copysign), 0) => {
            let outer = f.signed(y, d);
            f.signed(a, outer)
        }
        (Op::Math(Math::Copysign), _) => return None,
        (Op::Math(Math::Atan2), _) => {
            let (first, second) = (f.op(Op::Mul, &[a, a]), f.op(Op::Mul, &[b, b]));
            let (square, other) = (
                f.op(Op::Add, &[first, second]),
                if position == 0 { b } else { f.op(Op::Neg, &[a]) },
            );
            let slope = f.op(Op::Div, &[other, square]);
            f.op(Op::Mul, &[d, slope])
        }
        (Op::Math(Math::Powf), _) => {
            let (factor, other, vanishes) = if position == 0 {
                let less = f.op(Op::Sub, &[b, one]);
                (b, f.op(Op::Math(Math::Powf), &[a, less]), b)
            } else {
                (y, f.math(Math::Ln, a), a)
            };
            let slope = f.op(Op::Mul, &[factor, other]);
            let slope = f.only(Op::Ne, [vanishes, zero], slope);
            f.op(Op::Mul, &[d, slope])
        }
        (Op::Math(function), _) => return f.through(function, a, y, d),
        _ => unreachable!("no other operation makes a float of floats"),
    })
}
