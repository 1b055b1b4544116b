//! The methods of floats.

use std::f64::consts::PI;

use super::constant;
use crate::Element;
use crate::builder::record::Kind;
use crate::builder::{BUILDER, Float, Operand, Value};
use crate::ir::{Math, Op, Type};

macro_rules! functions {
    ($($name:ident $function:ident,)*) => {
        methods! {
            Float:
            $(fn $name(x) -> T { x.unary(Op::Math(Math::$function)) })*
        }
    };
}

functions! {
    floor Floor, ceil Ceil, trunc Trunc, round Round, round_ties_even RoundTiesEven,
    sqrt Sqrt, rsqrt Rsqrt, cbrt Cbrt, erf Erf,
    exp Exp, exp2 Exp2, exp_m1 ExpM1, ln Ln, log2 Log2, log10 Log10, ln_1p Ln1p,
    sin Sin, cos Cos, tan Tan, asin Asin, acos Acos, atan Atan,
    sinh Sinh, cosh Cosh, tanh Tanh, asinh Asinh, acosh Acosh, atanh Atanh,
}

methods! {
    Float:
    fn atan2(x, other: T) -> T { x.binary(Op::Math(Math::Atan2), other) }
    fn powf(x, exponent: T) -> T { x.binary(Op::Math(Math::Powf), exponent) }
    fn copysign(x, sign: T) -> T { x.binary(Op::Math(Math::Copysign), sign) }
    fn mul_add(x, factor: T, addend: T) -> T {
        Value::unchecked(Op::Fma, &[x.handle, factor.handle, addend.handle])
    }
    fn recip(x) -> T { constant(T::ONE) / x }
    fn fract(x) -> T { x - x.trunc() }
    fn log(x, base: T) -> T { x.ln() / base.ln() }
    fn to_degrees(x) -> T { x.scaled(180.0 / PI) }
    fn to_radians(x) -> T { x.scaled(PI / 180.0) }
    fn hypot(x, other: T) -> T {
        let (a, b) = (x.abs(), other.abs());
        let (large, small) = (a.lt(b).select(b, a), a.lt(b).select(a, b));
        let ratio = small / large;
        let length = large * ratio.mul_add(ratio, T::ONE).sqrt();
        let length = small.eq(T::ZERO).select(large, length);
        (x.is_infinite() | other.is_infinite()).select(constant(T::INFINITY), length)
    }
    fn powi(x, exponent: i32) -> T {
        let power = x.power(exponent.unsigned_abs());
        match exponent.known() {
            Some(0..) => power,
            _ => exponent.lt(0).select(power.recip(), power),
        }
    }
    fn is_nan(x) -> bool { x.ne(x) }
    fn is_infinite(x) -> bool { x.abs().eq(T::INFINITY) }
    fn is_finite(x) -> bool { x.abs().lt(T::INFINITY) }
    fn is_normal(x) -> bool { x.abs().ge(T::MIN_POSITIVE) & x.is_finite() }
    fn is_subnormal(x) -> bool { x.abs().lt(T::MIN_POSITIVE) & x.ne(T::ZERO) }
    fn is_sign_negative(x) -> bool { constant(T::ONE).copysign(x).lt(T::ZERO) }
    fn is_sign_positive(x) -> bool { !x.is_sign_negative() }
    fn to_bits(x) -> <T as Float>::Bits { x.bitcast() }
}

impl<T: Element> Value<T> {
    /// `T::from_bits(bits)`
    #[track_caller]
    pub fn from_bits(bits: impl Operand<T::Bits>) -> Self
    where
        T: Float,
    {
        bits.value().bitcast()
    }

    /// `self.sin_cos()`
    #[track_caller]
    pub fn sin_cos(self) -> (Self, Self)
    where
        T: Float,
    {
        (self.sin(), self.cos())
    }

    #[track_caller]
    fn bitcast<U: Element>(self) -> Value<U> {
        Value::recorded(|recorder| {
            Ok(recorder.bitcast(&recorder.number(self.handle)?, Kind::of::<U>()))
        })
    }

    /// The product with a constant that has the full precision in which `T` is carried.
    fn scaled(self, factor: f64) -> Self {
        let factor = match T::TYPE {
            Type::F64 => constant(factor).handle,
            _ => constant(factor as f32).handle,
        };
        Self::recorded(|recorder| {
            let factors = [recorder.number(factor)?, recorder.number(self.handle)?];
            Ok(recorder.unchecked(Op::Mul, &factors))
        })
    }
}

impl<T: crate::builder::Number> Value<T> {
    /// Square and multiply, with no squaring that the result does not need, which might overflow.
    pub(super) fn power(self, exponent: Value<u32>) -> Self {
        if let Some(exponent) = exponent.known() {
            let (mut square, mut product) = (self, None);
            for bit in 0..u32::BITS - exponent.leading_zeros() {
                if bit > 0 {
                    square = square * square;
                }
                if exponent >> bit & 1 == 1 {
                    product = Some(product.map_or(square, |product| product * square));
                }
            }
            return product.unwrap_or(constant(T::ONE));
        }
        let square = BUILDER.variable("square", self);
        let product = BUILDER.variable("product", constant(T::ONE));
        BUILDER.range(0, u32::BITS - exponent.leading_zeros()).for_each("bit", |bit| {
            BUILDER.when(bit.gt(0), || square.set([], square.get([]) * square.get([])));
            let wanted = (exponent >> bit & 1).eq(1);
            BUILDER.when(wanted, || product.set([], product.get([]) * square.get([])));
        });
        product.get([])
    }
}
