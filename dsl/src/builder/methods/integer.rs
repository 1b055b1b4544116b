//! The methods of integers.

use super::{check, constant};
use crate::builder::record::{Kind, record};
use crate::builder::{Integer, Operand, Value};
use crate::ir::{Index, Op, Scalar};
use crate::{Element, ErrorKind};

/// `value`, wrapped to `T`.
fn int<T: Integer>(value: i128) -> T {
    T::from_scalar(Scalar::int(T::TYPE, value))
}

impl<T: Integer> Value<T> {
    /// Whether operations on `T` are best left as polynomials, which the analysis can read.
    fn is_index() -> bool {
        Kind::of::<T>().exact
    }

    /// A function of two exact integers, whose result fits `U`.
    fn exactly<U: Element>(self, other: Self, f: impl FnOnce(Index, Index) -> Index) -> Value<U> {
        Value::recorded(|recorder| {
            let result = f(recorder.index(self.handle)?, recorder.index(other.handle)?);
            Ok(recorder.exact(Kind::of::<U>(), result))
        })
    }

    fn sum_overflows(self, other: Self) -> Value<bool> {
        let sum = self.wrapping_add(other);
        if Self::is_unsigned() { sum.lt(self) } else { ((sum ^ self) & (sum ^ other)).lt(T::ZERO) }
    }

    fn difference_overflows(self, other: Self) -> Value<bool> {
        if Self::is_unsigned() {
            return self.lt(other);
        }
        ((self ^ other) & (self ^ self.wrapping_sub(other))).lt(T::ZERO)
    }

    fn product_overflows(self, other: Self) -> Value<bool> {
        let high = self.binary(Op::MulHigh, other);
        if Self::is_unsigned() {
            return high.ne(T::ZERO);
        }
        high.ne(self.wrapping_mul(other).wrapping_shr(T::BITS - 1))
    }

    /// The end of the type's range on the side of this value's sign.
    fn extreme(self) -> Self {
        if Self::is_unsigned() {
            return constant(T::MAX);
        }
        self.lt(T::ZERO).select(constant(T::MIN), T::MAX)
    }

    /// The divisor, but 1 where `self / divisor` would overflow.
    fn tamed(self, divisor: Self) -> Self {
        if Self::is_unsigned() {
            return divisor;
        }
        (self.eq(T::MIN) & divisor.eq(int::<T>(-1))).select(constant(T::ONE), divisor)
    }

    fn logical_shr(self, distance: Value<u32>) -> Self {
        self.cast::<T::Unsigned>().wrapping_shr(distance).cast()
    }

    /// Exchanges neighbouring groups of bits, for each width of group from `smallest` up.
    fn reversed(self, smallest: u32) -> Self {
        let widths = (smallest.ilog2()..T::BITS.ilog2()).map(|log| 1u32 << log);
        widths.fold(self, |x, width| {
            let low: T = int((u64::MAX / ((1 << width) + 1)).into());
            (x & low).wrapping_shl(width) | x.logical_shr(constant(width)) & low
        })
    }
}

methods! {
    Integer:
    fn wrapping_add(x, other: T) -> T { x.binary(Op::Add, other) }
    fn wrapping_sub(x, other: T) -> T { x.binary(Op::Sub, other) }
    fn wrapping_mul(x, other: T) -> T { x.binary(Op::Mul, other) }
    fn wrapping_div(x, divisor: T) -> T { x / x.tamed(divisor) }
    fn wrapping_rem(x, divisor: T) -> T { x % x.tamed(divisor) }
    fn wrapping_neg(x) -> T { x.unary(Op::Neg) }
    fn wrapping_abs(x) -> T { x.unary(Op::Abs) }
    fn wrapping_shl(x, distance: u32) -> T { x.binary(Op::Shl, distance.cast::<T>()) }
    fn wrapping_shr(x, distance: u32) -> T { x.binary(Op::Shr, distance.cast::<T>()) }
    fn wrapping_add_signed(x, other: <T as Integer>::Signed) -> T {
        x.wrapping_add(other.cast::<T>())
    }
    fn wrapping_pow(x, exponent: u32) -> T {
        if Self::is_index() { x.cast::<u64>().power(exponent).cast() } else { x.power(exponent) }
    }
    fn pow(x, exponent: u32) -> T { x.power(exponent) }

    fn saturating_add(x, other: T) -> T {
        if Self::is_index() {
            return x.exactly(other, |a, b| saturated::<T>(a + b, !Self::is_unsigned(), true));
        }
        x.sum_overflows(other).select(x.extreme(), x.wrapping_add(other))
    }
    fn saturating_sub(x, other: T) -> T {
        if Self::is_index() {
            return x.exactly(other, |a, b| saturated::<T>(a - b, true, !Self::is_unsigned()));
        }
        let end = if Self::is_unsigned() { constant(T::ZERO) } else { x.extreme() };
        x.difference_overflows(other).select(end, x.wrapping_sub(other))
    }
    fn saturating_mul(x, other: T) -> T {
        x.product_overflows(other).select((x ^ other).extreme(), x.wrapping_mul(other))
    }
    fn saturating_add_signed(x, other: <T as Integer>::Signed) -> T {
        x.exactly(Value::new(other.handle), |a, b| saturated::<T>(a + b, true, true))
    }
    fn saturating_neg(x) -> T { constant(T::ZERO).saturating_sub(x) }
    fn saturating_abs(x) -> T { x.max(x.saturating_neg()) }

    fn unsigned_abs(x) -> <T as Integer>::Unsigned { x.wrapping_abs().cast() }
    fn cast_unsigned(x) -> <T as Integer>::Unsigned { x.cast() }
    fn cast_signed(x) -> <T as Integer>::Signed { x.cast() }
    fn abs_diff(x, other: T) -> <T as Integer>::Unsigned {
        if Self::is_index() {
            return x.exactly(other, |a, b| (&a - &b).maximum(&(b - a)));
        }
        x.max(other).wrapping_sub(x.min(other)).cast()
    }
    fn div_ceil(x, divisor: T) -> T {
        if Self::is_index() && Self::is_unsigned() {
            record(|recorder| {
                recorder.non_zero_divisor(&recorder.number(divisor.handle)?, Op::Div);
                Ok(())
            });
            return x.exactly(divisor, |a, b| a.ceil_div(&b));
        }
        let (quotient, rest) = (x / divisor, x.binary(Op::Rem, divisor));
        let short = rest.ne(T::ZERO) & rest.lt(T::ZERO).eq(divisor.lt(T::ZERO));
        quotient.wrapping_add(short.cast::<T>())
    }
    fn next_multiple_of(x, factor: T) -> T { x.div_ceil(factor) * factor }
    fn is_multiple_of(x, factor: T) -> bool {
        match factor.known() {
            Some(factor) if factor > T::ZERO => (x % factor).eq(T::ZERO),
            _ => factor.eq(T::ZERO).select(x, x.binary(Op::Rem, factor)).eq(T::ZERO),
        }
    }
    fn is_positive(x) -> bool { x.gt(T::ZERO) }
    fn is_negative(x) -> bool { x.lt(T::ZERO) }

    fn count_ones(x) -> u32 { x.unary(Op::CountOnes).cast() }
    fn count_zeros(x) -> u32 { (!x).count_ones() }
    fn leading_zeros(x) -> u32 { x.unary(Op::LeadingZeros).cast() }
    fn leading_ones(x) -> u32 { (!x).leading_zeros() }
    fn trailing_zeros(x) -> u32 { x.unary(Op::TrailingZeros).cast() }
    fn trailing_ones(x) -> u32 { (!x).trailing_zeros() }
    fn rotate_left(x, distance: u32) -> T {
        x.wrapping_shl(distance) | x.logical_shr(distance.wrapping_neg())
    }
    fn rotate_right(x, distance: u32) -> T { x.rotate_left(distance.wrapping_neg()) }
    fn swap_bytes(x) -> T { x.reversed(8) }
    fn reverse_bits(x) -> T { x.reversed(1) }
    fn is_power_of_two(x) -> bool { x.gt(T::ZERO) & x.count_ones().eq(1) }
    fn next_power_of_two(x) -> T {
        let below = constant(int::<T>(-1)).logical_shr(x.wrapping_sub(T::ONE).leading_zeros());
        x.le(T::ONE).select(constant(T::ZERO), below) + T::ONE
    }
    fn ilog2(x) -> u32 {
        check(x.gt(T::ZERO), ErrorKind::Arithmetic, "the argument of `ilog2` is not positive");
        T::BITS - 1 - x.leading_zeros()
    }
    fn ilog10(x) -> u32 {
        check(x.gt(T::ZERO), ErrorKind::Arithmetic, "the argument of `ilog10` is not positive");
        let powers = (1..=T::TYPE.range().1.ilog10()).map(|log| int::<T>(10i128.pow(log)));
        powers.fold(constant(0), |log, power| log + x.ge(power).cast::<u32>())
    }
    fn isqrt(x) -> T {
        if !Self::is_unsigned() {
            check(x.ge(T::ZERO), ErrorKind::Arithmetic, "the argument of `isqrt` is negative");
        }
        // The float root is within one of the answer, and never below it.
        let x = x.cast::<u64>();
        let root = x.cast::<f64>().sqrt().cast::<u64>().min(u64::from(u32::MAX));
        (root - (root * root).gt(x).cast::<u64>()).cast()
    }
}

/// `index` held within the range of `T`, on the sides at which it can leave it.
fn saturated<T: Integer>(index: Index, below: bool, above: bool) -> Index {
    let (least, greatest) = T::TYPE.range();
    let index = if below { index.maximum(&least.into()) } else { index };
    if above { index.minimum(&greatest.into()) } else { index }
}

macro_rules! overflowing {
    ($($name:ident: $wrapping:ident, $overflows:ident;)*) => {
        impl<T: Element> Value<T> {$(
            #[doc = concat!("`self.", stringify!($name), "(other)`")]
            #[track_caller]
            pub fn $name(self, other: impl Operand<T>) -> (Self, Value<bool>)
            where
                T: Integer,
            {
                let other = other.value();
                (self.$wrapping(other), Value::composed(|| self.$overflows(other)))
            }
        )*}
    };
}

overflowing! {
    overflowing_add: wrapping_add, sum_overflows;
    overflowing_sub: wrapping_sub, difference_overflows;
    overflowing_mul: wrapping_mul, product_overflows;
}
