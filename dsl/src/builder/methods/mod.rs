//! The methods of floats and integers, under std's names.
//!
//! Each is one inherent method with a bound, and not one for each type, so that rustc can find it
//! while the type of a literal is still open.

/// Declares methods from a table. Each body may use any number of operations.
macro_rules! methods {
    ($bound:path: $(
        $(#[$doc:meta])*
        fn $name:ident($this:ident $(, $arg:ident: $ty:ty)*) -> $result:ty $body:block
    )*) => {
        impl<T: Element> Value<T> {$(
            $(#[$doc])*
            #[doc = concat!("`self.", stringify!($name), "(", stringify!($($arg),*), ")`")]
            #[inline(never)]
            #[track_caller]
            pub fn $name(self $(, $arg: impl Operand<$ty>)*) -> Value<$result>
            where
                T: $bound,
            {
                let $this = self;
                $(let $arg = $arg.value();)*
                Value::composed(|| $body)
            }
        )*}
    };
}

mod float;
mod integer;

use super::kinds::{Number, Signed};
use super::record::{Message, record};
use super::value::{Operand, Value};
use crate::ir::{Math, Op};
use crate::{Element, ErrorKind};

fn constant<T: Element>(value: T) -> Value<T> {
    value.value()
}

fn check(holds: Value<bool>, kind: ErrorKind, message: &str) {
    record(|recorder| {
        let holds = recorder.value(holds.handle)?;
        recorder.check(holds, kind, || Message::new(message));
        Ok(())
    });
}

impl<T: Number> Value<T> {
    /// `op` as the machine has it, whatever the family of `T`.
    fn unary(self, op: Op) -> Self {
        Self::unchecked(op, &[self.handle])
    }

    fn binary(self, op: Op, other: impl Operand<T>) -> Self {
        Self::unchecked(op, &[self.handle, other.value().handle])
    }

    fn is_unsigned() -> bool {
        T::TYPE.is_integer() && !T::TYPE.is_signed()
    }
}

methods! {
    Number:
    fn min(x, other: T) -> T { Value::apply(Op::Min, &[x.handle, other.handle]) }
    fn max(x, other: T) -> T { Value::apply(Op::Max, &[x.handle, other.handle]) }
    fn clamp(x, min: T, max: T) -> T {
        check(min.le(max), ErrorKind::Assertion, "`clamp` needs `min <= max`, and neither NaN");
        if T::TYPE.is_integer() {
            return x.max(min).min(max);
        }
        x.lt(min).select(min, x.gt(max).select(max, x))
    }
    fn rem_euclid(x, divisor: T) -> T {
        let rest = x % divisor;
        if Self::is_unsigned() {
            return rest;
        }
        rest.lt(T::ZERO).select(rest.binary(Op::Add, divisor.unary(Op::Abs)), rest)
    }
    fn div_euclid(x, divisor: T) -> T {
        let mut quotient = x / divisor;
        if Self::is_unsigned() {
            return quotient;
        }
        if T::TYPE.is_float() {
            quotient = quotient.unary(Op::Math(Math::Trunc));
        }
        let [below, above] = [Op::Sub, Op::Add].map(|op| quotient.binary(op, T::ONE));
        let moved = divisor.gt(T::ZERO).select(below, above);
        x.binary(Op::Rem, divisor).lt(T::ZERO).select(moved, quotient)
    }
    fn midpoint(x, other: T) -> T {
        let two = T::ONE + T::ONE;
        if T::TYPE.is_float() {
            let small = x.unary(Op::Abs).max(other.unary(Op::Abs)).le(T::MAX / two);
            return small.select((x + other) / two, x / two + other / two);
        }
        let differing = x.binary(Op::Xor, other);
        let floor = differing.binary(Op::Shr, T::ONE).binary(Op::Add, x.binary(Op::And, other));
        if Self::is_unsigned() {
            return floor;
        }
        floor.lt(T::ZERO).select(floor.binary(Op::Add, differing.binary(Op::And, T::ONE)), floor)
    }
    fn to_f32(x) -> f32 { x.cast() }
    fn to_f64(x) -> f64 { x.cast() }
}

methods! {
    Signed:
    fn abs(x) -> T { Value::apply(Op::Abs, &[x.handle]) }
    fn signum(x) -> T {
        if T::TYPE.is_integer() {
            return x.max(-T::ONE).min(T::ONE);
        }
        x.ne(x).select(x, constant(T::ONE).binary(Op::Math(Math::Copysign), x))
    }
}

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
}
