//! Scalars and their operators.

use std::fmt;
use std::marker::PhantomData;
use std::ops;

use half::{bf16, f16};

use super::kinds::{Bitwise, Integer, Number, Same, Signed, Types};
use super::record::{Handle, Kind, Num, Recorder, record};
use crate::ir::Op;
use crate::{Element, Result};
use crate::{e4m3, e5m2};

/// A scalar of type `T` that a kernel computes when it runs.
///
/// It has Rust's operators and the methods of `T`, which record an operation and mean what they
/// mean in a kernel. It is valid until the end of the loop, branch or block that made it.
pub struct Value<T> {
    #[doc(hidden)]
    pub handle: Handle,
    /// A pointer, so that a value stays on the thread that records it.
    element: PhantomData<*const T>,
}

impl<T> Clone for Value<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Value<T> {}

impl<T> fmt::Debug for Value<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Value<{}>", std::any::type_name::<T>())
    }
}

/// A [`Value<T>`], or a plain `T` that stands for a constant.
#[diagnostic::on_unimplemented(message = "expected a scalar of type `{T}`")]
pub trait Operand<T>: Copy {
    #[doc(hidden)]
    #[track_caller]
    fn value(self) -> Value<T>;
}

impl<T: Element, U> Operand<T> for Value<U>
where
    Types: Same<T, U>,
{
    fn value(self) -> Value<T> {
        Value::new(self.handle)
    }
}

impl<T: Element> Operand<T> for T {
    fn value(self) -> Value<T> {
        Value::recorded(|_| Ok(Num::from_scalar(Kind::of::<T>(), self.to_scalar())))
    }
}

impl<T> Value<T> {
    #[doc(hidden)]
    pub fn new(handle: Handle) -> Self {
        Self { handle, element: PhantomData }
    }

    #[track_caller]
    pub(super) fn recorded(make: impl FnOnce(&mut Recorder) -> Result<Num>) -> Self {
        Self::new(record(|recorder| make(recorder).map(|number| recorder.put_number(number))))
    }

    /// `op` as Rust has it.
    #[track_caller]
    pub(super) fn apply(op: Op, operands: &[Handle]) -> Self {
        Self::new(operate(Recorder::apply, op, operands))
    }

    /// `op` as the machine has it.
    #[track_caller]
    pub(super) fn unchecked(op: Op, operands: &[Handle]) -> Self {
        Self::new(operate(Recorder::unchecked, op, operands))
    }
}

#[track_caller]
fn operate(how: fn(&mut Recorder, Op, &[Num]) -> Num, op: Op, operands: &[Handle]) -> Handle {
    record(|recorder| {
        let result = how(recorder, op, &numbers(recorder, operands)?);
        Ok(recorder.put_number(result))
    })
}

pub(super) fn numbers(recorder: &Recorder, handles: &[Handle]) -> Result<Vec<Num>> {
    handles.iter().map(|&handle| recorder.number(handle)).collect()
}

macro_rules! comparisons {
    ($($name:ident $text:literal: $op:ident, |$a:ident, $b:ident| $operands:expr;)*) => {$(
        #[doc = concat!("`self ", $text, " other`")]
        #[track_caller]
        pub fn $name(self, other: impl Operand<T>) -> Value<bool> {
            let ($a, $b) = (self.handle, other.value().handle);
            Value::apply(Op::$op, &$operands)
        }
    )*};
}

impl<T: Element> Value<T> {
    comparisons! {
        eq "==": Eq, |a, b| [a, b];
        ne "!=": Ne, |a, b| [a, b];
        lt "<": Lt, |a, b| [a, b];
        le "<=": Le, |a, b| [a, b];
        gt ">": Lt, |a, b| [b, a];
        ge ">=": Le, |a, b| [b, a];
    }

    /// `self as U`
    #[track_caller]
    pub fn cast<U: Number>(self) -> Value<U> {
        Value::recorded(|recorder| {
            Ok(recorder.cast(&recorder.number(self.handle)?, Kind::of::<U>()))
        })
    }
}

impl Value<bool> {
    /// `if self { then } else { otherwise }`, for two values that are both computed already.
    #[track_caller]
    pub fn select<T: Element>(self, then: Value<T>, otherwise: impl Operand<T>) -> Value<T> {
        Value::unchecked(Op::Select, &[self.handle, then.handle, otherwise.value().handle])
    }
}

macro_rules! operators {
    ($bound:ident for $plain:tt: $($trait:ident $method:ident $op:ident),*) => {$(
        impl<T: $bound, R: Operand<T>> ops::$trait<R> for Value<T> {
            type Output = Self;

            #[track_caller]
            fn $method(self, other: R) -> Self {
                Self::apply(Op::$op, &[self.handle, other.value().handle])
            }
        }

        operators!(@plain $trait $method $plain);
    )*};
    (@plain $trait:ident $method:ident [$($plain:ty)*]) => {$(
        impl ops::$trait<Value<$plain>> for $plain {
            type Output = Value<$plain>;

            #[track_caller]
            fn $method(self, other: Value<$plain>) -> Value<$plain> {
                ops::$trait::$method(Operand::<$plain>::value(self), other)
            }
        }
    )*};
}

operators! {
    Number for [f32 f64 f16 bf16 e4m3 e5m2 i8 i16 i32 i64 isize u8 u16 u32 u64 usize]:
    Add add Add, Sub sub Sub, Mul mul Mul, Div div Div, Rem rem Rem
}

operators! {
    Bitwise for [bool i8 i16 i32 i64 isize u8 u16 u32 u64 usize]:
    BitAnd bitand And, BitOr bitor Or, BitXor bitxor Xor
}

macro_rules! shifts {
    ($($trait:ident $method:ident),*) => {$(
        impl<T: Integer, U: Integer> ops::$trait<Value<U>> for Value<T> {
            type Output = Self;

            #[track_caller]
            fn $method(self, distance: Value<U>) -> Self {
                Self::apply(Op::$trait, &[self.handle, distance.handle])
            }
        }

        impl<T: Integer> ops::$trait<u32> for Value<T> {
            type Output = Self;

            #[track_caller]
            fn $method(self, distance: u32) -> Self {
                Self::apply(Op::$trait, &[self.handle, distance.value().handle])
            }
        }
    )*};
}

shifts!(Shl shl, Shr shr);

impl<T: Signed> ops::Neg for Value<T> {
    type Output = Self;

    #[track_caller]
    fn neg(self) -> Self {
        Self::apply(Op::Neg, &[self.handle])
    }
}

impl<T: Bitwise> ops::Not for Value<T> {
    type Output = Self;

    #[track_caller]
    fn not(self) -> Self {
        Self::apply(Op::Not, &[self.handle])
    }
}

/// What a block or a kernel can give: `()`, a [`Value`], or a tuple of these.
#[diagnostic::on_unimplemented(
    message = "only scalars and tuples of scalars can be chosen or returned at run time",
    label = "this is an array or a reference",
    note = "read or write the elements inside each branch, or pass a `&mut` array to fill"
)]
pub trait Values: Copy {
    #[doc(hidden)]
    fn visit(self, each: &mut dyn FnMut(Handle));

    #[doc(hidden)]
    fn assemble(each: &mut dyn FnMut(Kind) -> Handle) -> Self;
}

impl<T: Element> Values for Value<T> {
    fn visit(self, each: &mut dyn FnMut(Handle)) {
        each(self.handle);
    }

    fn assemble(each: &mut dyn FnMut(Kind) -> Handle) -> Self {
        Self::new(each(Kind::of::<T>()))
    }
}

pub(super) fn handles(values: impl Values) -> Vec<Handle> {
    let mut handles = Vec::new();
    values.visit(&mut |handle| handles.push(handle));
    handles
}

/// Calls a macro for each length of tuple, with two type names and a position for each field.
#[doc(hidden)]
#[macro_export]
macro_rules! for_tuples {
    ($each:ident) => {
        $crate::for_tuples!($each [] A0 B0 0 A1 B1 1 A2 B2 2 A3 B3 3 A4 B4 4 A5 B5 5
            A6 B6 6 A7 B7 7 A8 B8 8 A9 B9 9 A10 B10 10 A11 B11 11);
    };
    ($each:ident [$($done:tt)*]) => {
        $each!($($done)*);
    };
    ($each:ident [$($done:tt)*] $a:ident $b:ident $field:tt $($rest:tt)*) => {
        $each!($($done)*);
        $crate::for_tuples!($each [$($done)* $a $b $field] $($rest)*);
    };
}

macro_rules! tuple {
    ($($a:ident $b:ident $field:tt)*) => {
        #[allow(unused_variables, clippy::unused_unit)]
        impl<$($a: Values),*> Values for ($($a,)*) {
            fn visit(self, each: &mut dyn FnMut(Handle)) {
                $(self.$field.visit(each);)*
            }

            fn assemble(each: &mut dyn FnMut(Kind) -> Handle) -> Self {
                ($($a::assemble(each),)*)
            }
        }
    };
}

for_tuples!(tuple);
