//! What the methods of floats and integers compute.

mod float;
mod integer;

use std::cell::RefCell;
use std::ops;

use super::{Kind, Message, Num, Recorder, Steps, Window};
use crate::ir::{Index, Math, Op, Scalar, Type};
use crate::{ErrorKind, Result};

const U32: Kind = Kind { ty: Type::U32, exact: false };
const U64: Kind = Kind { ty: Type::U64, exact: false };

impl Recorder {
    /// Applies the method `name` of the first operand, if it has one. It rounds once.
    pub fn method(&mut self, name: &str, operands: &[Num]) -> Result<Option<Vec<Num>>> {
        let parts = match name.strip_prefix("overflowing_") {
            _ if name == "sin_cos" => vec!["sin".into(), "cos".into()],
            Some(operation) => {
                vec![format!("wrapping_{operation}"), format!("{operation}_overflows")]
            }
            None => vec![name.to_owned()],
        };
        let results = parts.iter().map(|part| self.composed(part, operands));
        results.collect()
    }

    fn composed(&mut self, name: &str, operands: &[Num]) -> Result<Option<Num>> {
        self.composing = true;
        let work = Work { recorder: RefCell::new(self), numbers: Default::default() };
        let operands: Vec<_> = operands.iter().map(|it| work.hold(it.clone())).collect();
        let result = match (operands[0], &operands[1..]) {
            (x, _) if x.kind() == Kind::BOOL => Ok(None),
            (x, rest) => match x.of_numbers(name, rest) {
                None if x.kind().ty.is_float() => x.of_floats(name, rest),
                None => x.of_integers(name, rest),
                found => Ok(found),
            },
        };
        let result = result.map(|it| it.map(X::get));
        self.composing = false;
        Ok(result?.map(|result| match result.kind {
            kind if kind.ty.is_narrow() => {
                let value = self.machine(&result);
                self.outcome(kind, value)
            }
            _ => result,
        }))
    }
}

struct Work<'r> {
    recorder: RefCell<&'r mut Recorder>,
    numbers: RefCell<Vec<Num>>,
}

impl<'r> Work<'r> {
    fn hold<'w>(&'w self, number: Num) -> X<'w, 'r> {
        let mut numbers = self.numbers.borrow_mut();
        numbers.push(number);
        X { work: self, position: numbers.len() - 1 }
    }
}

/// A scalar of any type, with Rust's operators.
#[derive(Clone, Copy)]
struct X<'w, 'r> {
    work: &'w Work<'r>,
    position: usize,
}

/// An operand: a scalar, or an integer that takes the type of its neighbour.
trait Beside<X> {
    fn beside(self, neighbour: X) -> X;
}

impl Beside<Self> for X<'_, '_> {
    fn beside(self, _: Self) -> Self {
        self
    }
}

impl<'w, 'r> Beside<X<'w, 'r>> for i128 {
    fn beside(self, neighbour: X<'w, 'r>) -> X<'w, 'r> {
        neighbour.constant(neighbour.kind(), self)
    }
}

macro_rules! operators {
    ($($trait:ident $method:ident $op:ident),*) => {$(
        impl<R: Beside<Self>> ops::$trait<R> for X<'_, '_> {
            type Output = Self;

            fn $method(self, other: R) -> Self {
                self.apply(Op::$op, other)
            }
        }
    )*};
}

operators! {
    Add add Add, Sub sub Sub, Mul mul Mul, Div div Div, Rem rem Rem,
    BitAnd bitand And, BitOr bitor Or, BitXor bitxor Xor
}

impl ops::Not for X<'_, '_> {
    type Output = Self;

    fn not(self) -> Self {
        self.make(|recorder| recorder.apply(Op::Not, &[self.get()]))
    }
}

impl<'w, 'r> X<'w, 'r> {
    fn get(self) -> Num {
        self.work.numbers.borrow()[self.position].clone()
    }

    fn kind(self) -> Kind {
        self.get().kind
    }

    fn known(self) -> Option<i128> {
        self.get().constant().map(Scalar::as_int)
    }

    fn with<R>(self, record: impl FnOnce(&mut Recorder) -> R) -> R {
        record(&mut self.work.recorder.borrow_mut())
    }

    fn make(self, record: impl FnOnce(&mut Recorder) -> Num) -> Self {
        self.work.hold(self.with(record))
    }

    /// `value`, wrapped to `kind`.
    fn constant(self, kind: Kind, value: i128) -> Self {
        let scalar = match kind.ty {
            ty if ty.is_float() => Scalar::float(ty, value as f64),
            ty => Scalar::int(ty, value),
        };
        self.work.hold(Num::from_scalar(kind, scalar))
    }

    fn like(self, value: i128) -> Self {
        value.beside(self)
    }

    /// `op` as Rust has it.
    fn apply(self, op: Op, other: impl Beside<Self>) -> Self {
        let operands = [self.get(), other.beside(self).get()];
        self.make(|recorder| recorder.apply(op, &operands))
    }

    /// `op` as the machine has it.
    fn machine(self, op: Op, others: &[Self]) -> Self {
        let operands: Vec<_> = [self].iter().chain(others).map(|it| it.get()).collect();
        self.make(|recorder| recorder.unchecked(op, &operands))
    }

    fn unary(self, op: Op) -> Self {
        self.machine(op, &[])
    }

    fn binary(self, op: Op, other: impl Beside<Self>) -> Self {
        self.machine(op, &[other.beside(self)])
    }

    fn cast(self, to: Kind) -> Self {
        self.make(|recorder| recorder.cast(&self.get(), to))
    }

    fn select(self, then: Self, otherwise: impl Beside<Self>) -> Self {
        self.machine(Op::Select, &[then, otherwise.beside(then)])
    }

    fn eq(self, other: impl Beside<Self>) -> Self {
        self.apply(Op::Eq, other)
    }

    fn ne(self, other: impl Beside<Self>) -> Self {
        self.apply(Op::Ne, other)
    }

    fn lt(self, other: impl Beside<Self>) -> Self {
        self.apply(Op::Lt, other)
    }

    fn le(self, other: impl Beside<Self>) -> Self {
        self.apply(Op::Le, other)
    }

    fn gt(self, other: impl Beside<Self>) -> Self {
        other.beside(self).lt(self)
    }

    fn ge(self, other: impl Beside<Self>) -> Self {
        other.beside(self).le(self)
    }

    fn min(self, other: impl Beside<Self>) -> Self {
        self.apply(Op::Min, other)
    }

    fn max(self, other: impl Beside<Self>) -> Self {
        self.apply(Op::Max, other)
    }

    fn abs(self) -> Self {
        self.make(|recorder| recorder.apply(Op::Abs, &[self.get()]))
    }

    fn is_unsigned(self) -> bool {
        self.kind().ty.is_integer() && !self.kind().ty.is_signed()
    }

    fn check(self, kind: ErrorKind, message: &str) {
        self.with(|recorder| {
            let holds = recorder.machine(&self.get());
            recorder.check(holds, kind, || Message::new(message));
        });
    }

    fn of_numbers(self, name: &str, rest: &[Self]) -> Option<Self> {
        let (x, is_float) = (self, self.kind().ty.is_float());
        Some(match (name, rest) {
            ("min", &[other]) => x.min(other),
            ("max", &[other]) => x.max(other),
            ("clamp", &[min, max]) => {
                min.le(max)
                    .check(ErrorKind::Assertion, "`clamp` needs `min <= max`, and neither NaN");
                if is_float {
                    x.lt(min).select(min, x.gt(max).select(max, x))
                } else {
                    x.max(min).min(max)
                }
            }
            ("rem_euclid", &[divisor]) if x.is_unsigned() => x % divisor,
            ("rem_euclid", &[divisor]) => {
                let rest = x % divisor;
                rest.lt(0).select(rest.binary(Op::Add, divisor.unary(Op::Abs)), rest)
            }
            ("div_euclid", &[divisor]) if x.is_unsigned() => x / divisor,
            ("div_euclid", &[divisor]) => {
                let quotient = x / divisor;
                let quotient =
                    if is_float { quotient.unary(Op::Math(Math::Trunc)) } else { quotient };
                let [below, above] = [Op::Sub, Op::Add].map(|op| quotient.binary(op, 1));
                let moved = divisor.gt(0).select(below, above);
                x.binary(Op::Rem, divisor).lt(0).select(moved, quotient)
            }
            ("to_f32", []) => x.cast(Kind::of::<f32>()),
            ("to_f64", []) => x.cast(Kind::of::<f64>()),
            ("abs", []) => x.abs(),
            _ => return None,
        })
    }

    fn variable(self, name: &str) -> Result<Window> {
        let variable = self.with(|recorder| recorder.temporary(name, self.kind(), Vec::new()))?;
        self.store(&variable);
        Ok(variable)
    }

    fn store(self, variable: &Window) {
        self.with(|recorder| recorder.write(variable, &[], &self.get()));
    }

    fn when(self, then: impl FnOnce()) -> Result<()> {
        let condition = self.with(|recorder| recorder.machine(&self.get()));
        self.with(|recorder| recorder.begin_if(condition))?;
        then();
        self.with(Recorder::end_if);
        Ok(())
    }

    /// Square and multiply, with no squaring that the result does not need, which might overflow.
    fn power(self, exponent: Self) -> Result<Self> {
        if let Some(exponent) = exponent.known() {
            let (mut square, mut product) = (self, None);
            for bit in 0..i128::BITS - exponent.leading_zeros() {
                if bit > 0 {
                    square = square * square;
                }
                if exponent >> bit & 1 == 1 {
                    product = Some(product.map_or(square, |product| product * square));
                }
            }
            return Ok(product.unwrap_or(self.like(1)));
        }
        let (square, product) = (self.variable("square")?, self.like(1).variable("product")?);
        let read = |variable| self.make(|recorder| recorder.read(variable, &[]));
        let bits = exponent.like(32) - exponent.leading_zeros();
        let steps = Steps::new(U32, Index::ZERO, Some(bits.get().index()));
        let bit = self.work.hold(self.with(|recorder| recorder.begin_loop("bit", steps))?);
        bit.gt(0).when(|| (read(&square) * read(&square)).store(&square))?;
        let wanted = (exponent.apply(Op::Shr, bit) & 1).eq(1);
        wanted.when(|| (read(&product) * read(&square)).store(&product))?;
        self.with(Recorder::end_loop)?;
        Ok(read(&product))
    }
}
