//! The Rust types that arrays and scalars can have.

use std::fmt::Debug;

use half::{bf16, f16};

use crate::Item;
use crate::ir::{Scalar, Type};
use crate::{e4m3, e5m2};

/// A type that a kernel can hold in an array or take by value: `f32`, `f64`, `f16`, `bf16`, `e4m3`,
/// `e5m2`, the integers up to 64 bits, and `bool`.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be an element in a kernel",
    note = "use f32, f64, f16, bf16, bool or an integer of up to 64 bits"
)]
pub trait Element: Sealed + Item + Copy + Default + Debug + PartialEq {
    #[doc(hidden)]
    const TYPE: Type;

    #[doc(hidden)]
    fn to_scalar(self) -> Scalar;

    /// Reads the bits of `scalar` as this type.
    #[doc(hidden)]
    fn from_scalar(scalar: Scalar) -> Self;
}

/// The runtime treats elements as plain bytes, so no other crate may add one.
pub trait Sealed {}

const _: () = assert!(usize::BITS == 64, "Nestrel needs a 64-bit host");

macro_rules! elements {
    ($($rust:ty: $ty:ident, $to_bits:expr, $from_bits:expr;)*) => {$(
        impl Sealed for $rust {}

        impl Element for $rust {
            const TYPE: Type = Type::$ty;

            #[inline]
            fn to_scalar(self) -> Scalar {
                Scalar { ty: Type::$ty, bits: $to_bits(self) as u64 }
            }

            #[inline]
            fn from_scalar(scalar: Scalar) -> Self {
                $from_bits(scalar.bits as _)
            }
        }
    )*};
}

elements! {
    bool: Bool, u8::from, |bits: u64| bits != 0;
    i8: I8, i8::cast_unsigned, u8::cast_signed;
    i16: I16, i16::cast_unsigned, u16::cast_signed;
    i32: I32, i32::cast_unsigned, u32::cast_signed;
    i64: I64, i64::cast_unsigned, u64::cast_signed;
    isize: I64, isize::cast_unsigned, usize::cast_signed;
    u8: U8, u8::from, std::convert::identity::<u8>;
    u16: U16, u16::from, std::convert::identity::<u16>;
    u32: U32, u32::from, std::convert::identity::<u32>;
    u64: U64, u64::from, std::convert::identity::<u64>;
    usize: U64, usize::from, std::convert::identity::<usize>;
    f16: F16, f16::to_bits, f16::from_bits;
    bf16: BF16, bf16::to_bits, bf16::from_bits;
    e4m3: E4M3, e4m3::to_bits, e4m3::from_bits;
    e5m2: E5M2, e5m2::to_bits, e5m2::from_bits;
    f32: F32, f32::to_bits, f32::from_bits;
    f64: F64, f64::to_bits, f64::from_bits;
}
