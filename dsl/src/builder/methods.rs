//! The methods of floats and integers, under std's names.
//!
//! Each is one inherent method with a bound, and not one for each type, so that rustc can find it
//! while the type of a literal is still open.

use super::kinds::{Float, Integer, Number, Signed};
use super::record::{Handle, Kind, record};
use super::value::{Operand, Value, Values, numbers};
use crate::Element;

/// Gives a macro the methods of a scalar `T`, in rows that share a bound, parameters and results.
#[doc(hidden)]
#[macro_export]
macro_rules! scalar_methods {
    ($row:ident) => {
        $row!(Number (other: T) (T): min max rem_euclid div_euclid midpoint);
        $row!(Number (min: T, max: T) (T): clamp);
        $row!(Number () (f32): to_f32);
        $row!(Number () (f64): to_f64);
        $row!(Signed () (T): abs signum);
        $row!(Float () (T): floor ceil trunc round round_ties_even fract sqrt rsqrt cbrt erf recip exp
            exp2 exp_m1 ln log2 log10 ln_1p sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh
            to_degrees to_radians);
        $row!(Float (other: T) (T): atan2 powf copysign log hypot);
        $row!(Float (factor: T, addend: T) (T): mul_add);
        $row!(Float (exponent: i32) (T): powi);
        $row!(Float () (T, T): sin_cos);
        $row!(Float () (<T as Float>::Bits): to_bits);
        $row!(Float () (bool): is_nan is_infinite is_finite is_normal is_subnormal is_sign_negative
            is_sign_positive);
        $row!(Integer () (T): wrapping_neg wrapping_abs saturating_neg saturating_abs swap_bytes
            reverse_bits next_power_of_two isqrt);
        $row!(Integer (other: T) (T): wrapping_add wrapping_sub wrapping_mul wrapping_div wrapping_rem
            saturating_add saturating_sub saturating_mul div_ceil next_multiple_of);
        $row!(Integer (count: u32) (T): pow wrapping_pow wrapping_shl wrapping_shr rotate_left rotate_right);
        $row!(Integer (other: <T as Integer>::Signed) (T): wrapping_add_signed saturating_add_signed);
        $row!(Integer (other: T) (T, bool): overflowing_add overflowing_sub overflowing_mul);
        $row!(Integer () (<T as Integer>::Unsigned): unsigned_abs cast_unsigned);
        $row!(Integer () (<T as Integer>::Signed): cast_signed);
        $row!(Integer (other: T) (<T as Integer>::Unsigned): abs_diff);
        $row!(Integer () (bool): is_positive is_negative is_power_of_two);
        $row!(Integer (other: T) (bool): is_multiple_of);
        $row!(Integer () (u32): count_ones count_zeros leading_zeros leading_ones trailing_zeros
            trailing_ones ilog2 ilog10);
    };
}

#[track_caller]
fn call<V: Values>(name: &str, operands: &[Handle]) -> V {
    let results = record(|recorder| {
        let results = recorder.method(name, &numbers(recorder, operands)?)?.unwrap_or_default();
        Ok(results.into_iter().map(|result| recorder.put_number(result)).collect::<Vec<_>>())
    });
    let mut results = results.into_iter();
    V::assemble(&mut |_| results.next().unwrap_or_default())
}

macro_rules! row {
    ($bound:ident $params:tt $results:tt: $($name:ident)*) => {
        impl<T: Element> Value<T> {
            $(row!(@method $name $bound $params $results);)*
        }
    };
    (@method $name:ident $bound:ident ($($arg:ident: $ty:ty),*) ($($result:ty),*)) => {
        #[doc = concat!("`self.", stringify!($name), "(", stringify!($($arg),*), ")`")]
        #[track_caller]
        #[allow(unused_parens)]
        pub fn $name(self $(, $arg: impl Operand<$ty>)*) -> ($(Value<$result>),*)
        where
            T: $bound,
        {
            call(stringify!($name), &[self.handle $(, $arg.value().handle)*])
        }
    };
}

scalar_methods!(row);

impl<T: Element> Value<T> {
    /// `value as T`
    #[track_caller]
    pub fn from_f32(value: impl Operand<f32>) -> Self
    where
        T: Number,
    {
        value.value().cast()
    }

    /// `value as T`
    #[track_caller]
    pub fn from_f64(value: impl Operand<f64>) -> Self
    where
        T: Number,
    {
        value.value().cast()
    }

    /// `T::from_bits(bits)`
    #[track_caller]
    pub fn from_bits(bits: impl Operand<T::Bits>) -> Self
    where
        T: Float,
    {
        let bits = bits.value().handle;
        Self::recorded(|recorder| Ok(recorder.bitcast(&recorder.number(bits)?, Kind::of::<T>())))
    }
}
