//! The families of element types, which serve as bounds of generic kernels.

use std::ops::{Add, Div, Mul, Neg, Rem, Sub};

use half::{bf16, f16};

use crate::Element;
use crate::{e4m3, e5m2};

/// Every element type but `bool`.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not known to be a number",
    label = "this needs a number",
    note = "compare with zero to make a `bool`, and convert a `bool` with `as`; \
            bound a generic type with `Number`, `Float` or `Integer`"
)]
pub trait Number:
    std::iter::Sum
    + std::iter::Product
    + for<'a> std::iter::Sum<&'a Self>
    + for<'a> std::iter::Product<&'a Self>
    + Element
    + PartialOrd
    + Add<Output = Self>
    + Sub<Output = Self>
    + Mul<Output = Self>
    + Div<Output = Self>
    + Rem<Output = Self>
{
    /// Zero.
    const ZERO: Self;
    /// One.
    const ONE: Self;
    /// The least finite value.
    const MIN: Self;
    /// The greatest finite value.
    const MAX: Self;
}

/// The floats and the signed integers.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not known to have a sign",
    label = "this needs a float or a signed integer",
    note = "convert with `as`, or use `abs_diff` or `wrapping_neg`; \
            bound a generic type with `Signed` or `Float`"
)]
pub trait Signed: Number + Neg<Output = Self> {}

/// `f32`, `f64`, `f16`, `bf16`, `e4m3` and `e5m2`.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not known to be a float",
    label = "this needs a float",
    note = "convert with `as f32`, and write a literal as `1.0`; bound a generic type with `Float`"
)]
pub trait Float: Signed {
    /// The unsigned integer of the same width.
    type Bits: Integer;
    /// Positive infinity.
    const INFINITY: Self;
    /// Negative infinity.
    const NEG_INFINITY: Self;
    /// Not a number.
    const NAN: Self;
    /// The distance from one to the next larger value.
    const EPSILON: Self;
    /// The least positive normal value.
    const MIN_POSITIVE: Self;
    /// π.
    const PI: Self;
    /// Euler's number.
    const E: Self;
}

/// The integers of up to 64 bits, with `usize` and `isize`.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not known to be an integer",
    label = "this needs an integer",
    note = "convert with `as`; bound a generic type with `Integer`"
)]
pub trait Integer: Number + Bitwise + Ord {
    /// The unsigned integer of the same width.
    type Unsigned: Integer;
    /// The signed integer of the same width.
    type Signed: Integer;
    /// The width.
    const BITS: u32;
}

/// The integers and `bool`: the types that have `&`, `|`, `^` and `!`.
#[diagnostic::on_unimplemented(
    message = "`{Self}` has no bitwise operators",
    label = "this needs an integer or a `bool`",
    note = "`to_bits` gives the bits of a float"
)]
pub trait Bitwise: Element {}

impl Bitwise for bool {}

macro_rules! floats {
    ($($float:ident, $bits:ty, $zero:expr, $one:expr, $($constants:ident)::+;)*) => {$(
        impl Number for $float {
            const ZERO: Self = $zero;
            const ONE: Self = $one;
            const MIN: Self = $float::MIN;
            const MAX: Self = $float::MAX;
        }

        impl Signed for $float {}

        impl Float for $float {
            type Bits = $bits;
            const INFINITY: Self = $float::INFINITY;
            const NEG_INFINITY: Self = $float::NEG_INFINITY;
            const NAN: Self = $float::NAN;
            const EPSILON: Self = $float::EPSILON;
            const MIN_POSITIVE: Self = $float::MIN_POSITIVE;
            const PI: Self = $($constants)::+::PI;
            const E: Self = $($constants)::+::E;
        }
    )*};
}

floats! {
    f32, u32, 0.0, 1.0, std::f32::consts;
    f64, u64, 0.0, 1.0, std::f64::consts;
    f16, u16, f16::ZERO, f16::ONE, f16;
    bf16, u16, bf16::ZERO, bf16::ONE, bf16;
    e4m3, u8, e4m3::ZERO, e4m3::ONE, e4m3;
    e5m2, u8, e5m2::ZERO, e5m2::ONE, e5m2;
}

macro_rules! integers {
    ($($unsigned:ident $signed:ident,)*) => {$(
        integers!($unsigned: $unsigned $signed);
        integers!($signed: $unsigned $signed);
        impl Signed for $signed {}
    )*};
    ($integer:ident: $unsigned:ident $signed:ident) => {
        impl Number for $integer {
            const ZERO: Self = 0;
            const ONE: Self = 1;
            const MIN: Self = $integer::MIN;
            const MAX: Self = $integer::MAX;
        }

        impl Bitwise for $integer {}

        impl Integer for $integer {
            type Unsigned = $unsigned;
            type Signed = $signed;
            const BITS: u32 = $integer::BITS;
        }
    };
}

integers!(u8 i8, u16 i16, u32 i32, u64 i64, usize isize,);

/// Facts about element types.
#[derive(Debug)]
pub struct Types;

/// Makes two types equal, whichever is known first, and words a mismatch in the user's own types.
#[diagnostic::on_unimplemented(
    message = "mismatched types: expected `{Expected}`, found `{Found}`",
    label = "expected `{Expected}`, found `{Found}`",
    note = "convert a number with `as`; to make a `bool` of one, compare it"
)]
pub trait Same<Expected, Found> {}

#[diagnostic::do_not_recommend]
impl<T> Same<T, T> for Types {}
