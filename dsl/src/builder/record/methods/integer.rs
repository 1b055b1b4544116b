//! The methods of integers.

use super::{Beside, Kind, U32, U64, X};
use crate::ir::{Index, Math, Op, Type};
use crate::{ErrorKind, Result};

impl X<'_, '_> {
    fn bits(self) -> i128 {
        self.kind().ty.bits().into()
    }

    fn unsigned(self) -> Kind {
        Kind { ty: Type::unsigned(self.kind().ty.bytes()), ..self.kind() }
    }

    fn signed(self) -> Kind {
        let all = [Type::I8, Type::I16, Type::I32, Type::I64];
        Kind { ty: all[self.kind().ty.bytes().ilog2() as usize], ..self.kind() }
    }

    pub(super) fn unsigned_abs(self) -> Self {
        self.unary(Op::Abs).cast(self.unsigned())
    }

    pub(super) fn leading_zeros(self) -> Self {
        self.unary(Op::LeadingZeros).cast(U32)
    }

    /// A function of two exact integers, whose result fits `kind`.
    fn exactly(self, other: Self, kind: Kind, f: impl FnOnce(Index, Index) -> Index) -> Self {
        self.make(|recorder| recorder.exact(kind, f(self.get().index(), other.get().index())))
    }

    /// As `exactly`, and held within the type on the sides at which it can leave it.
    fn saturated(
        self,
        other: Self,
        [below, above]: [bool; 2],
        f: fn(Index, Index) -> Index,
    ) -> Self {
        let (least, greatest) = self.kind().ty.range();
        self.exactly(other, self.kind(), |a, b| {
            let index = if below { f(a, b).maximum(&least.into()) } else { f(a, b) };
            if above { index.minimum(&greatest.into()) } else { index }
        })
    }

    fn shifted(self, op: Op, distance: impl Beside<Self>) -> Self {
        self.binary(op, distance.beside(self).cast(self.kind()))
    }

    fn logical_shr(self, distance: impl Beside<Self>) -> Self {
        self.cast(self.unsigned()).shifted(Op::Shr, distance).cast(self.kind())
    }

    fn sum_overflows(self, other: Self) -> Self {
        let sum = self.binary(Op::Add, other);
        if self.is_unsigned() { sum.lt(self) } else { ((sum ^ self) & (sum ^ other)).lt(0) }
    }

    fn difference_overflows(self, other: Self) -> Self {
        if self.is_unsigned() {
            return self.lt(other);
        }
        ((self ^ other) & (self ^ self.binary(Op::Sub, other))).lt(0)
    }

    fn product_overflows(self, other: Self) -> Self {
        let high = self.binary(Op::MulHigh, other);
        if self.is_unsigned() {
            return high.ne(0);
        }
        high.ne(self.binary(Op::Mul, other).shifted(Op::Shr, self.bits() - 1))
    }

    /// The end of the type's range on the side of this value's sign.
    fn extreme(self) -> Self {
        let (least, greatest) = self.kind().ty.range();
        if self.is_unsigned() {
            self.like(greatest)
        } else {
            self.lt(0).select(self.like(least), greatest)
        }
    }

    /// The divisor, but 1 where `self / divisor` would overflow.
    fn tamed(self, divisor: Self) -> Self {
        if self.is_unsigned() {
            return divisor;
        }
        (self.eq(self.kind().ty.range().0) & divisor.eq(-1)).select(self.like(1), divisor)
    }

    /// Exchanges neighbouring groups of bits, for each width of group from `smallest` up.
    fn reversed(self, smallest: i128) -> Self {
        let widths = (smallest.ilog2()..self.bits().ilog2()).map(|log| 1i128 << log);
        widths.fold(self, |x, width| {
            let low = i128::from(u64::MAX / ((1 << width) + 1));
            (x & low).shifted(Op::Shl, width) | x.logical_shr(width) & low
        })
    }

    fn saturating_sub(self, other: Self) -> Self {
        if self.kind().exact {
            return self.saturated(other, [true, !self.is_unsigned()], |a, b| a - b);
        }
        let end = if self.is_unsigned() { self.like(0) } else { self.extreme() };
        self.difference_overflows(other).select(end, self.binary(Op::Sub, other))
    }

    fn div_ceil(self, divisor: Self) -> Self {
        if self.kind() == Kind::USIZE {
            self.with(|recorder| recorder.non_zero_divisor(&divisor.get(), Op::Div));
            return self.exactly(divisor, Kind::USIZE, |a, b| a.ceil_div(&b));
        }
        let (quotient, rest) = (self / divisor, self.binary(Op::Rem, divisor));
        let short = rest.ne(0) & rest.lt(0).eq(divisor.lt(0));
        quotient.binary(Op::Add, short.cast(self.kind()))
    }

    fn rotate_left(self, distance: Self) -> Self {
        self.shifted(Op::Shl, distance) | self.logical_shr(distance.unary(Op::Neg))
    }

    pub(super) fn of_integers(self, name: &str, rest: &[Self]) -> Result<Option<Self>> {
        let (x, kind) = (self, self.kind());
        let count = |x: Self, op| x.unary(op).cast(U32);
        let positive = || {
            x.gt(0)
                .check(ErrorKind::Arithmetic, &format!("the argument of `{name}` is not positive"))
        };
        Ok(Some(match (name, rest) {
            ("midpoint", &[other]) => {
                let differing = x.binary(Op::Xor, other);
                let floor = differing.binary(Op::Shr, 1).binary(Op::Add, x.binary(Op::And, other));
                if x.is_unsigned() {
                    return Ok(Some(floor));
                }
                floor.lt(0).select(floor.binary(Op::Add, differing.binary(Op::And, 1)), floor)
            }
            ("signum", []) => x.max(-1).min(1),

            ("wrapping_add", &[other]) => x.binary(Op::Add, other),
            ("wrapping_sub", &[other]) => x.binary(Op::Sub, other),
            ("wrapping_mul", &[other]) => x.binary(Op::Mul, other),
            ("wrapping_div", &[divisor]) => x / x.tamed(divisor),
            ("wrapping_rem", &[divisor]) => x % x.tamed(divisor),
            ("wrapping_neg", []) => x.unary(Op::Neg),
            ("wrapping_abs", []) => x.unary(Op::Abs),
            ("wrapping_shl", &[distance]) => x.shifted(Op::Shl, distance),
            ("wrapping_shr", &[distance]) => x.shifted(Op::Shr, distance),
            ("wrapping_add_signed", &[other]) => x.binary(Op::Add, other.cast(kind)),
            ("wrapping_pow", &[exponent]) if kind.exact => x.cast(U64).power(exponent)?.cast(kind),
            ("pow" | "wrapping_pow", &[exponent]) => x.power(exponent)?,
            ("add_overflows", &[other]) => x.sum_overflows(other),
            ("sub_overflows", &[other]) => x.difference_overflows(other),
            ("mul_overflows", &[other]) => x.product_overflows(other),

            ("saturating_add", &[other]) if kind.exact => {
                x.saturated(other, [!x.is_unsigned(), true], |a, b| a + b)
            }
            ("saturating_add", &[other]) => {
                x.sum_overflows(other).select(x.extreme(), x.binary(Op::Add, other))
            }
            ("saturating_sub", &[other]) => x.saturating_sub(other),
            ("saturating_mul", &[other]) => {
                x.product_overflows(other).select((x ^ other).extreme(), x.binary(Op::Mul, other))
            }
            ("saturating_add_signed", &[other]) => x.saturated(other, [true, true], |a, b| a + b),
            ("saturating_neg", []) => x.like(0).saturating_sub(x),
            ("saturating_abs", []) => x.max(x.like(0).saturating_sub(x)),

            ("unsigned_abs", []) => x.unsigned_abs(),
            ("cast_unsigned", []) => x.cast(x.unsigned()),
            ("cast_signed", []) => x.cast(x.signed()),
            ("abs_diff", &[other]) if kind.exact => {
                x.exactly(other, x.unsigned(), |a, b| (&a - &b).maximum(&(b - a)))
            }
            ("abs_diff", &[other]) => x.max(other).binary(Op::Sub, x.min(other)).cast(x.unsigned()),
            ("div_ceil", &[divisor]) => x.div_ceil(divisor),
            ("next_multiple_of", &[factor]) => x.div_ceil(factor) * factor,
            ("is_multiple_of", &[factor]) => match factor.known() {
                Some(1..) => (x % factor).eq(0),
                _ => factor.eq(0).select(x, x.binary(Op::Rem, factor)).eq(0),
            },
            ("is_positive", []) => x.gt(0),
            ("is_negative", []) => x.lt(0),

            ("count_ones", []) => count(x, Op::CountOnes),
            ("count_zeros", []) => count(!x, Op::CountOnes),
            ("leading_zeros", []) => x.leading_zeros(),
            ("leading_ones", []) => (!x).leading_zeros(),
            ("trailing_zeros", []) => count(x, Op::TrailingZeros),
            ("trailing_ones", []) => count(!x, Op::TrailingZeros),
            ("rotate_left", &[distance]) => x.rotate_left(distance),
            ("rotate_right", &[distance]) => x.rotate_left(distance.unary(Op::Neg)),
            ("swap_bytes", []) => x.reversed(8),
            ("reverse_bits", []) => x.reversed(1),
            ("is_power_of_two", []) => x.gt(0) & count(x, Op::CountOnes).eq(1),
            ("next_power_of_two", []) => {
                let below = x.like(-1).logical_shr(x.binary(Op::Sub, 1).leading_zeros());
                x.le(1).select(x.like(0), below) + 1
            }
            ("ilog2", []) => {
                positive();
                x.constant(U32, x.bits() - 1) - x.leading_zeros()
            }
            ("ilog10", []) => {
                positive();
                let powers = (1..=kind.ty.range().1.ilog10()).map(|log| 10i128.pow(log));
                powers.fold(x.constant(U32, 0), |log, power| log + x.ge(power).cast(U32))
            }
            ("isqrt", []) => {
                if !x.is_unsigned() {
                    x.ge(0).check(ErrorKind::Arithmetic, "the argument of `isqrt` is negative");
                }
                // The float root is within one of the answer, and never below it.
                let x = x.cast(U64);
                let root =
                    x.cast(Kind::of::<f64>()).math(Math::Sqrt).cast(U64).min(i128::from(u32::MAX));
                (root - (root * root).gt(x).cast(U64)).cast(kind)
            }
            _ => return Ok(None),
        }))
    }
}
