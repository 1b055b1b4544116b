//! What the macros' output calls. Nothing here is meant to be named by hand.
//!
//! The macros know syntax but no types, so these traits tell scalars, variables, references and
//! arrays apart. Their diagnostics are the type errors that the macros cannot see.
//!
//! Nothing that records is inlined. A kernel is built once, and a release build would otherwise
//! spend ten times as long on optimising the code that builds it.

mod arrays;
mod outer;
mod places;
mod variables;

use std::ops;

pub use arrays::*;
pub use outer::outer;
pub use places::*;
pub use variables::*;

use super::control::{Lazy, Range};
pub use super::control::{
    begin_and, begin_block, begin_else, begin_function, begin_if, begin_loop, begin_or, end_block,
    end_function, end_if, end_lazy, end_loop, forever, never,
};
use super::kinds::{Same, Types};
use super::record::{Handle, Kind, Message, Num, Recorder, record};
use super::value::for_tuples;
use super::{Axis, Bitwise, Float, Integer, Label, Number, Operand, Signed, Value, Values};
use crate::ir::{self, Op};
use crate::{Element, ErrorKind, Result};

/// Scalars or tuples of them that have the type `V`.
#[diagnostic::on_unimplemented(
    message = "mismatched types: this does not have the form that is expected here",
    label = "this has another form",
    note = "every branch and every `return` gives the same scalars or tuple; \
            an array or a reference can be neither chosen at run time nor returned"
)]
pub trait Matches<V>: Copy {
    fn matched(self) -> V;
}

impl<T, U> Matches<Value<T>> for Value<U>
where
    Types: Same<T, U>,
{
    fn matched(self) -> Value<T> {
        Value::new(self.handle)
    }
}

macro_rules! tuple {
    ($($a:ident $b:ident $field:tt)*) => {
        #[allow(clippy::unused_unit)]
        impl<$($a: Matches<$b>, $b),*> Matches<($($b,)*)> for ($($a,)*) {
            fn matched(self) -> ($($b,)*) {
                ($(self.$field.matched(),)*)
            }
        }
    };
}

for_tuples!(tuple);

/// Runs part of a long block.
#[inline(never)]
pub fn section<R>(statements: impl FnOnce() -> R) -> R {
    statements()
}

pub fn typed<V>(value: impl Matches<V>) -> V {
    value.matched()
}

#[inline(never)]
#[track_caller]
pub fn exit<V: Values>(label: Label<V>, value: impl Matches<V>) {
    label.exit(value.matched());
}

/// The plain Rust value of a `match`, for rustc's test that its patterns cover everything.
pub fn witness<V: Values>(_: V) -> Option<V::Plain> {
    None
}

/// A literal whose type rustc infers, or a constant of known type.
#[inline(never)]
#[track_caller]
pub fn constant<T: Element>(value: T) -> Value<T> {
    value.value()
}

/// A literal beside a generic or half-precision value.
#[inline(never)]
#[track_caller]
pub fn float<T: Float>(text: &str) -> Value<T> {
    integer(text)
}

#[inline(never)]
#[track_caller]
pub fn integer<T: Number>(text: &str) -> Value<T> {
    Value::recorded(|recorder| recorder.literal(Kind::of::<T>(), text))
}

macro_rules! binary {
    ($($bound:ident -> $result:ty: $($name:ident $method:path),*;)*) => {$($(
        #[inline(never)]
        #[track_caller]
        pub fn $name<T: $bound, U>(left: Value<T>, right: Value<U>) -> Value<$result> where Types: Same<T, U> {
            $method(left, right)
        }
    )*)*};
}

binary! {
    Number -> T: add ops::Add::add, sub ops::Sub::sub, mul ops::Mul::mul, div ops::Div::div,
        rem ops::Rem::rem;
    Bitwise -> T: and ops::BitAnd::bitand, or ops::BitOr::bitor, xor ops::BitXor::bitxor;
    Element -> bool: eq Value::eq, ne Value::ne, lt Value::lt, le Value::le, gt Value::gt,
        ge Value::ge;
}

#[inline(never)]
#[track_caller]
pub fn shl<T: Integer, U: Integer>(value: Value<T>, distance: Value<U>) -> Value<T> {
    value << distance
}

#[inline(never)]
#[track_caller]
pub fn shr<T: Integer, U: Integer>(value: Value<T>, distance: Value<U>) -> Value<T> {
    value >> distance
}

#[inline(never)]
#[track_caller]
pub fn neg<T: Signed>(value: Value<T>) -> Value<T> {
    -value
}

#[inline(never)]
#[track_caller]
pub fn not<T: Bitwise>(value: Value<T>) -> Value<T> {
    !value
}

#[inline(never)]
#[track_caller]
pub fn cast<T: Number>(value: Value<impl Element>) -> Value<T> {
    value.cast()
}

#[inline(never)]
#[track_caller]
pub fn into<U: Element, T: Number + From<U>>(value: Value<U>) -> Value<T> {
    value.cast()
}

#[inline(never)]
#[track_caller]
pub fn range<T: Integer, U>(start: Value<T>, end: Value<U>, inclusive: bool) -> Range<T>
where
    Types: Same<T, U>,
{
    Range::new(start, Some(end.value()), inclusive.into())
}

#[inline(never)]
#[track_caller]
pub fn range_from<T: Integer>(start: Value<T>) -> Range<T> {
    Range::new(start, None, 0)
}

pub fn axis_range(start: Option<Value<usize>>, end: Option<Value<usize>>) -> Axis {
    Axis::range(start, end)
}

/// Sets the position, in the user's list, of the parameters that are declared next.
pub fn position(position: usize) {
    record(|recorder| {
        recorder.position = position;
        Ok(())
    });
}

/// Declares a scalar parameter, or one for each field of a tuple.
#[inline(never)]
#[track_caller]
pub fn scalar_param<V: Values>(name: &str) -> V {
    let mut kinds = Vec::new();
    V::assemble(&mut |kind| {
        kinds.push(kind);
        Handle::default()
    });
    let mut fields = Vec::new();
    for (field, &kind) in kinds.iter().enumerate() {
        let name = if kinds.len() == 1 { name.into() } else { format!("{name}.{field}") };
        fields.push(Value::<()>::recorded(|recorder| recorder.scalar_param(&name, kind)).handle);
    }
    let mut fields = fields.into_iter();
    V::assemble(&mut |_| fields.next().unwrap_or_default())
}

/// Starts or ends the extents of parameters.
pub fn declaring(on: bool) {
    record(|recorder| {
        recorder.declaring = on;
        Ok(())
    });
}

/// Part of the message of a panic.
pub enum Piece {
    Text(&'static str),
    /// A value, and what to show where it cannot be shown.
    Value(Handle, &'static str),
    /// The two sides of a comparison, which are left out where they cannot be shown.
    Sides(Handle, Handle),
}

pub fn shown<T>(value: Value<T>, source: &'static str) -> Piece {
    Piece::Value(value.handle, source)
}

pub fn sides<T, U>(left: Value<T>, right: Value<U>) -> Piece {
    Piece::Sides(left.handle, right.handle)
}

/// Appends a constant or an unsigned integer. A fault record can hold nothing else.
fn show(message: &Message, number: &Num) -> Option<Message> {
    let unsigned = number.kind.ty.is_integer() && !number.kind.ty.is_signed();
    match number.constant() {
        Some(constant) => Some(message.clone().text(&constant.to_string())),
        None => unsigned.then(|| message.clone().value(&number.index())),
    }
}

fn message(recorder: &mut Recorder, pieces: &[Piece]) -> Result<Message> {
    pieces.iter().try_fold(Message::default(), |message, piece| {
        Ok(match *piece {
            Piece::Text(text) => message.text(text),
            Piece::Value(value, source) => {
                show(&message, &recorder.number(value)?).unwrap_or_else(|| message.text(source))
            }
            Piece::Sides(left, right) => {
                let (left, right) = (recorder.number(left)?, recorder.number(right)?);
                show(&message.clone().text(" (left: "), &left)
                    .and_then(|longer| show(&longer.text(", right: "), &right))
                    .map_or(message, |longer| longer.text(")"))
            }
        })
    })
}

/// Ends an `assert!` that began as `condition || ..`.
#[inline(never)]
#[track_caller]
pub fn assert(_: Lazy, pieces: &[Piece]) {
    record(|recorder| message(recorder, pieces).map(|message| recorder.end_assertion(message)));
}

#[inline(never)]
#[track_caller]
pub fn panic(pieces: &[Piece]) {
    record(|recorder| {
        let message = message(recorder, pieces)?;
        recorder.check(ir::Value::FALSE, ErrorKind::Assertion, || message);
        Ok(())
    });
}

/// `std::cmp::min` and `max`, which floats do not have.
#[inline(never)]
#[track_caller]
pub fn min<T: Integer, U>(left: Value<T>, right: Value<U>) -> Value<T>
where
    Types: Same<T, U>,
{
    Value::apply(Op::Min, &[left.handle, right.handle])
}

#[inline(never)]
#[track_caller]
pub fn max<T: Integer, U>(left: Value<T>, right: Value<U>) -> Value<T>
where
    Types: Same<T, U>,
{
    Value::apply(Op::Max, &[left.handle, right.handle])
}
