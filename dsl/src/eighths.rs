//! The floats of eight bits. `float8` converts them. Its own types would not do as numbers, since they
//! cannot be summed and their constants take the greatest finite value for infinity.

use std::cmp::Ordering;
use std::{fmt, iter, ops};

use float8::{F8E4M3, F8E5M2};

macro_rules! arithmetic {
    ($name:ident: $($trait:ident $method:ident $assigning:ident $assign:ident,)*) => {$(
        impl ops::$trait for $name {
            type Output = Self;

            fn $method(self, other: Self) -> Self {
                Self::from_f32(self.to_f32().$method(other.to_f32()))
            }
        }

        impl ops::$assigning for $name {
            fn $assign(&mut self, other: Self) {
                *self = ops::$trait::$method(*self, other);
            }
        }
    )*};
}

macro_rules! totals {
    ($name:ident: $($trait:ident $method:ident),*) => {$(
        impl iter::$trait for $name {
            fn $method<I: Iterator<Item = Self>>(values: I) -> Self {
                Self::from_f32(values.map(Self::to_f32).$method())
            }
        }

        impl<'a> iter::$trait<&'a Self> for $name {
            fn $method<I: Iterator<Item = &'a Self>>(values: I) -> Self {
                values.copied().$method()
            }
        }
    )*};
}

macro_rules! eighths {
    ($($(#[$doc:meta])* $name:ident($inner:ident) { max: $max:literal, infinity: $infinity:literal, fraction: $fraction:literal })*) => {$(
        $(#[$doc])*
        #[allow(non_camel_case_types)]
        #[derive(Clone, Copy, Default)]
        #[repr(transparent)]
        pub struct $name(u8);

        impl $name {
            /// Zero.
            pub const ZERO: Self = Self(0);
            /// One.
            pub const ONE: Self = Self::from_f32(1.0);
            /// The greatest finite value.
            pub const MAX: Self = Self($max);
            /// The least finite value.
            pub const MIN: Self = Self(0x80 | $max);
            /// What positive infinity is converted to.
            pub const INFINITY: Self = Self($infinity);
            /// What negative infinity is converted to.
            pub const NEG_INFINITY: Self = Self(0x80 | $infinity);
            /// Not a number.
            pub const NAN: Self = Self(0x7f);
            /// The distance from one to the next larger value.
            pub const EPSILON: Self = Self::from_f32(1.0 / (1 << $fraction) as f32);
            /// The least positive normal value.
            pub const MIN_POSITIVE: Self = Self(1 << $fraction);
            /// π.
            pub const PI: Self = Self::from_f32(std::f32::consts::PI);
            /// Euler's number.
            pub const E: Self = Self::from_f32(std::f32::consts::E);

            /// The value with these bits.
            pub const fn from_bits(bits: u8) -> Self {
                Self(bits)
            }

            /// The value's bits.
            pub const fn to_bits(self) -> u8 {
                self.0
            }

            /// The nearest value, with ties to even. A finite number stays finite.
            pub const fn from_f32(value: f32) -> Self {
                match value {
                    f32::INFINITY => Self::INFINITY,
                    f32::NEG_INFINITY => Self::NEG_INFINITY,
                    _ if value.is_nan() => Self::NAN,
                    _ => Self($inner::from_f32(value).to_bits()),
                }
            }

            /// As [`Self::from_f32`], by way of `f32`.
            pub const fn from_f64(value: f64) -> Self {
                Self::from_f32(value as f32)
            }

            /// The exact value.
            pub const fn to_f32(self) -> f32 {
                $inner::from_bits(self.0).to_f32()
            }

            /// The exact value.
            pub const fn to_f64(self) -> f64 {
                self.to_f32() as f64
            }

            /// Whether it is not a number.
            pub const fn is_nan(self) -> bool {
                self.to_f32().is_nan()
            }
        }

        impl From<$name> for f32 {
            fn from(value: $name) -> Self {
                value.to_f32()
            }
        }

        impl From<$name> for f64 {
            fn from(value: $name) -> Self {
                value.to_f64()
            }
        }

        impl PartialEq for $name {
            fn eq(&self, other: &Self) -> bool {
                self.to_f32() == other.to_f32()
            }
        }

        impl PartialOrd for $name {
            fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
                self.to_f32().partial_cmp(&other.to_f32())
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::Debug::fmt(&self.to_f32(), f)
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::Display::fmt(&self.to_f32(), f)
            }
        }

        impl ops::Neg for $name {
            type Output = Self;

            fn neg(self) -> Self {
                Self(self.0 ^ 0x80)
            }
        }

        arithmetic! {
            $name: Add add AddAssign add_assign, Sub sub SubAssign sub_assign, Mul mul MulAssign mul_assign,
            Div div DivAssign div_assign, Rem rem RemAssign rem_assign,
        }
        totals!($name: Sum sum, Product product);
    )*};
}

eighths! {
    /// A float with four bits of exponent and three of fraction, as PyTorch's `float8_e4m3fn`. It goes up
    /// to 448, and has no infinities.
    e4m3(F8E4M3) { max: 0x7e, infinity: 0x7e, fraction: 3 }
    /// A float with five bits of exponent and two of fraction, as PyTorch's `float8_e5m2`. It goes up to
    /// 57,344.
    e5m2(F8E5M2) { max: 0x7b, infinity: 0x7c, fraction: 2 }
}
