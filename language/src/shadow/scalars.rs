//! Scalars in the shadows of kernels, where halves and generic types have literals, casts, operators
//! and methods.

use std::marker::PhantomData;
use std::ops;

use nestrel_dsl::builder::{Bitwise, Float, Integer, Number, Signed};
use nestrel_dsl::{Element, scalar_methods};

use super::any;

/// Literals as Rust has them.
#[derive(Clone, Copy)]
pub struct Usual;

impl Usual {
    pub fn float<T>(self, literal: T) -> T {
        literal
    }

    pub fn integer<T>(self, literal: T) -> T {
        literal
    }
}

/// Literals of any type.
#[derive(Clone, Copy)]
pub struct Flexible;

impl Flexible {
    pub fn float<T: Float>(self, _: f64) -> T {
        any()
    }

    pub fn integer<T: Number>(self, _: i128) -> T {
        any()
    }
}

pub fn cast<T: Number>(_: &impl nestrel_dsl::Data) -> T {
    any()
}

pub struct Numeric<T>(PhantomData<T>);

macro_rules! row {
    ($bound:ident $params:tt $results:tt: $($name:ident)*) => {
        impl<T> Numeric<T> {
            $(row!(@method $name $bound $params $results);)*
        }
    };
    (@method $name:ident $bound:ident ($($arg:ident: $ty:ty),*) ($($result:ty),*)) => {
        #[allow(unused_parens, clippy::wrong_self_convention)]
        pub fn $name(&self $(, _: $ty)*) -> ($($result),*) where T: $bound {
            any()
        }
    };
}

scalar_methods!(row);
row!(Number (value: T) (T): fetch_add fetch_sub fetch_min fetch_max);
row!(Bitwise (value: T) (T): fetch_and fetch_or fetch_xor);
row!(Element (current: T, new: T) (Result<T, T>): compare_exchange);

macro_rules! operators {
    ($($right:ident: $($trait:ident $method:ident $assign:ident $assign_method:ident),*;)*) => {$($(
        operators!(@one $right $trait $method $assign $assign_method);
    )*)*};
    (@one $right:ident $trait:ident $method:ident $assign:ident $assign_method:ident) => {
        impl<T, $right> ops::$trait<Numeric<$right>> for Numeric<T> {
            type Output = T;

            fn $method(self, _: Numeric<$right>) -> T {
                any()
            }
        }

        impl<T, $right> ops::$assign<Numeric<$right>> for Numeric<T> {
            fn $assign_method(&mut self, _: Numeric<$right>) {}
        }
    };
}

operators! {
    U: Add add AddAssign add_assign, Sub sub SubAssign sub_assign, Mul mul MulAssign mul_assign,
        Div div DivAssign div_assign, Rem rem RemAssign rem_assign, BitAnd bitand BitAndAssign bitand_assign,
        BitOr bitor BitOrAssign bitor_assign, BitXor bitxor BitXorAssign bitxor_assign,
        Shl shl ShlAssign shl_assign, Shr shr ShrAssign shr_assign;
}

impl<T> ops::Neg for Numeric<T> {
    type Output = T;

    fn neg(self) -> T {
        any()
    }
}

impl<T> ops::Not for Numeric<T> {
    type Output = T;

    fn not(self) -> T {
        any()
    }
}

impl<T> PartialEq for Numeric<T> {
    fn eq(&self, _: &Self) -> bool {
        any()
    }
}

impl<T> PartialOrd for Numeric<T> {
    fn partial_cmp(&self, _: &Self) -> Option<std::cmp::Ordering> {
        any()
    }
}

/// The functions that any number has in a kernel.
pub trait Constructors: Number {
    fn zero() -> Self {
        any()
    }

    fn one() -> Self {
        any()
    }

    fn from_f32(_: f32) -> Self {
        any()
    }

    fn from_f64(_: f64) -> Self {
        any()
    }

    fn from_usize(_: usize) -> Self {
        any()
    }

    fn from_bits(_: <Self as Float>::Bits) -> Self
    where
        Self: Float,
    {
        any()
    }
}

impl<T: Number> Constructors for T {}

/// The range of a `for` loop, which may be of generic integers.
pub struct Steps<T>(PhantomData<T>);

pub fn steps<T: Integer>(_: impl Bounded<T>) -> Steps<T> {
    any()
}

/// A range of `T` with a start.
pub trait Bounded<T> {}

impl<T> Bounded<T> for ops::Range<T> {}
impl<T> Bounded<T> for ops::RangeInclusive<T> {}
impl<T> Bounded<T> for ops::RangeFrom<T> {}

impl<T> Steps<T> {
    pub fn rev(self) -> Self {
        self
    }

    pub fn step_by(self, _: usize) -> Self {
        self
    }
}

impl<T> IntoIterator for Steps<T> {
    type Item = T;
    type IntoIter = std::iter::Empty<T>;

    fn into_iter(self) -> Self::IntoIter {
        any()
    }
}
