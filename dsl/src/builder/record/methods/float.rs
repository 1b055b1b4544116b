//! The methods of floats.

use std::f64::consts::PI;

use half::{bf16, f16};

use super::{Kind, Num, X};
use crate::Result;
use crate::ir::{Math, Op, Scalar, Type};
use crate::{e4m3, e5m2};

fn function(name: &str) -> Option<Math> {
    macro_rules! functions {
        ($($name:ident $function:ident,)*) => {
            match name {
                $(stringify!($name) => Some(Math::$function),)*
                _ => None,
            }
        };
    }
    functions! {
        floor Floor, ceil Ceil, trunc Trunc, round Round, round_ties_even RoundTiesEven,
        sqrt Sqrt, rsqrt Rsqrt, cbrt Cbrt, erf Erf,
        exp Exp, exp2 Exp2, exp_m1 ExpM1, ln Ln, log2 Log2, log10 Log10, ln_1p Ln1p,
        sin Sin, cos Cos, tan Tan, asin Asin, acos Acos, atan Atan,
        sinh Sinh, cosh Cosh, tanh Tanh, asinh Asinh, acosh Acosh, atanh Atanh,
        atan2 Atan2, powf Powf, copysign Copysign,
    }
}

/// The least positive normal value, and the greatest finite one.
fn extremes(ty: Type) -> (f64, f64) {
    match ty {
        Type::F16 => (f16::MIN_POSITIVE.into(), f16::MAX.into()),
        Type::BF16 => (bf16::MIN_POSITIVE.into(), bf16::MAX.into()),
        Type::E4M3 => (e4m3::MIN_POSITIVE.into(), e4m3::MAX.into()),
        Type::E5M2 => (e5m2::MIN_POSITIVE.into(), e5m2::MAX.into()),
        Type::F32 => (f32::MIN_POSITIVE.into(), f32::MAX.into()),
        _ => (f64::MIN_POSITIVE, f64::MAX),
    }
}

impl X<'_, '_> {
    fn float(self, value: f64) -> Self {
        self.work.hold(Num::from_scalar(self.kind(), Scalar::float(self.kind().ty, value)))
    }

    pub(super) fn math(self, function: Math) -> Self {
        self.unary(Op::Math(function))
    }

    /// A constant that has the full precision and range in which the type is carried.
    fn carried(self, value: f64) -> Self {
        self.work.hold(Num::new(self.kind(), Scalar::float(self.kind().carrier(), value)))
    }

    fn scaled(self, factor: f64) -> Self {
        self.carried(factor).binary(Op::Mul, self)
    }

    fn is_infinite(self) -> Self {
        self.abs().eq(self.carried(f64::INFINITY))
    }

    fn is_finite(self) -> Self {
        self.abs().lt(self.carried(f64::INFINITY))
    }

    fn sign(self) -> Self {
        self.like(1).binary(Op::Math(Math::Copysign), self)
    }

    pub(super) fn of_floats(self, name: &str, rest: &[Self]) -> Result<Option<Self>> {
        let (x, (least, greatest)) = (self, extremes(self.kind().ty));
        if let Some(op) = function(name).map(Op::Math).filter(|op| op.arity() == 1 + rest.len()) {
            return Ok(Some(x.machine(op, rest)));
        }
        Ok(Some(match (name, rest) {
            ("midpoint", &[other]) => {
                let small = x.unary(Op::Abs).max(other.unary(Op::Abs)).le(x.float(greatest / 2.0));
                small.select((x + other) / 2, x / 2 + other / 2)
            }
            ("signum", []) => x.ne(x).select(x, x.sign()),
            ("mul_add", [_, _]) => x.machine(Op::Fma, rest),
            ("recip", []) => x.like(1) / x,
            ("fract", []) => x - x.math(Math::Trunc),
            ("log", &[base]) => x.math(Math::Ln) / base.math(Math::Ln),
            ("to_degrees", []) => x.scaled(180.0 / PI),
            ("to_radians", []) => x.scaled(PI / 180.0),
            ("hypot", &[other]) => {
                let (a, b) = (x.abs(), other.abs());
                let (large, small) = (a.lt(b).select(b, a), a.lt(b).select(a, b));
                let ratio = small / large;
                let length = large * ratio.machine(Op::Fma, &[ratio, x.like(1)]).math(Math::Sqrt);
                let length = small.eq(0).select(large, length);
                (x.is_infinite() | other.is_infinite()).select(x.float(f64::INFINITY), length)
            }
            ("powi", &[exponent]) => {
                let power = x.power(exponent.unsigned_abs())?;
                match exponent.known() {
                    Some(0..) => power,
                    _ => exponent.lt(0).select(x.like(1) / power, power),
                }
            }
            ("is_nan", []) => x.ne(x),
            ("is_infinite", []) => x.is_infinite(),
            ("is_finite", []) => x.is_finite(),
            ("is_normal", []) => x.abs().ge(x.float(least)) & x.is_finite(),
            ("is_subnormal", []) => x.abs().lt(x.float(least)) & x.ne(0),
            ("is_sign_negative", []) => x.sign().lt(0),
            ("is_sign_positive", []) => !x.sign().lt(0),
            ("to_bits", []) => {
                let bits = Kind { ty: Type::unsigned(x.kind().ty.bytes()), exact: false };
                x.make(|recorder| recorder.bitcast(&x.get(), bits))
            }
            _ => return Ok(None),
        }))
    }
}
