//! The typed builder, which records a kernel while ordinary Rust runs.

mod control;
mod kinds;
mod methods;
#[doc(hidden)]
pub mod record;
mod value;
mod view;

use std::marker::PhantomData;

pub use control::{Label, Range};
pub use kinds::{Bitwise, Float, Integer, Number, Signed};
use record::{Kind, Message, record};
pub use value::{Operand, Value, Values};

#[doc(hidden)]
pub use crate::for_tuples;
#[doc(hidden)]
pub use view::Writable;
use view::subscripts;
pub use view::{Axis, Memory, Mutable, ReadOnly, View};

use crate::ir::{FloatMode, Program};
use crate::{Element, ErrorKind, Result};

/// The attributes of a function. The default has none.
#[derive(Clone, Copy, Debug, Default)]
#[must_use]
pub struct Attributes {
    floats: FloatMode,
    parallel: bool,
}

macro_rules! attributes {
    ($($(#[$doc:meta])* $name:ident: $($field:ident).+;)*) => {
        impl Attributes {$(
            $(#[$doc])*
            pub fn $name(mut self) -> Self {
                self.$($field).+ = true;
                self
            }
        )*}
    };
}

impl Attributes {
    #[doc(hidden)]
    pub fn floats(self) -> FloatMode {
        self.floats
    }
}

attributes! {
    /// `#[strict]`: floats are computed in order, unfused and in their own precision.
    strict: floats.strict;
    /// `#[deterministic]`: indexed updates of floats, too, give the same bits on every run.
    deterministic: floats.deterministic;
    /// `#[fast_math]`: allows approximate functions and division.
    fast_math: floats.fast_math;
    /// `#[tf32]`: allows `f32` products on tensor cores, with 10 bits of mantissa.
    tf32: floats.tf32;
    /// `#[parallel]`: a large nest left on one thread is an error. Only a whole kernel heeds it.
    parallel: parallel;
}

/// Declares the parameters and the statements of the kernel that is being built.
///
/// No method fails or panics. The first misuse is kept, with its line, and is the build's error.
#[derive(Debug)]
pub struct Builder(PhantomData<*const ()>);

const BUILDER: Builder = Builder(PhantomData);

/// Records `body` as a program, which returns what `body` gives.
#[doc(hidden)]
#[track_caller]
pub fn program<V: Values>(
    name: &str,
    attributes: Attributes,
    body: impl FnOnce(&Builder) -> V,
) -> Result<Program> {
    let build = record::Build::begin(name, attributes.floats, attributes.parallel);
    let results = value::handles(body(&BUILDER));
    record(|recorder| {
        results.into_iter().try_for_each(|result| recorder.result(&recorder.number(result)?))
    });
    build.finish()
}

impl Builder {
    /// A size, which takes its value from an argument in whose shape it stands alone.
    #[track_caller]
    pub fn size(&self, name: &str) -> Value<usize> {
        Value::recorded(|recorder| recorder.size(name))
    }

    /// The next parameter, a scalar.
    #[track_caller]
    pub fn scalar<T: Element>(&self, name: &str) -> Value<T> {
        Value::recorded(|recorder| recorder.scalar_param(name, Kind::of::<T>()))
    }

    /// The next parameter, a `&[T; shape]`. Extents come from sizes, constants and `usize`
    /// parameters.
    #[track_caller]
    pub fn array<T: Element, const RANK: usize>(
        &self,
        name: &str,
        shape: [Value<usize>; RANK],
    ) -> View<T, RANK> {
        array_param(name, shape, false)
    }

    /// The next parameter, a `&mut [T; shape]`.
    #[track_caller]
    pub fn array_mut<T: Element, const RANK: usize>(
        &self,
        name: &str,
        shape: [Value<usize>; RANK],
    ) -> View<T, RANK, Mutable> {
        array_param(name, shape, true)
    }

    /// A value that is fixed now.
    #[track_caller]
    pub fn constant<T: Element>(&self, value: T) -> Value<T> {
        value.value()
    }

    /// An array that is fixed now, from its elements in row-major order.
    #[track_caller]
    pub fn table<T: Element, const RANK: usize>(
        &self,
        name: &str,
        shape: [usize; RANK],
        elements: &[T],
    ) -> View<T, RANK> {
        let elements: Vec<_> = elements.iter().map(|element| element.to_scalar()).collect();
        View::recorded(|recorder| recorder.table(name, Kind::of::<T>(), &shape, &elements))
    }

    /// `let mut name = [value; shape]`, which lives to the end of the enclosing block.
    #[track_caller]
    pub fn temporary<T: Element, const RANK: usize>(
        &self,
        name: &str,
        value: Value<T>,
        shape: [Value<usize>; RANK],
    ) -> View<T, RANK, Mutable> {
        let temporary = View::<T, RANK, Mutable>::recorded(|recorder| {
            recorder.temporary(name, Kind::of::<T>(), recorder.indices(&subscripts(shape))?)
        });
        temporary.fill(value);
        temporary
    }

    /// `let mut name = value`: a temporary of rank 0, read with `get([])`.
    #[track_caller]
    pub fn variable<T: Element>(&self, name: &str, value: Value<T>) -> View<T, 0, Mutable> {
        self.temporary(name, value, [])
    }

    /// `assert!(condition, message, values..)`, where each `{}` in `message` shows a value.
    #[track_caller]
    pub fn assert(&self, condition: Value<bool>, message: &str, values: &[Value<usize>]) {
        record(|recorder| {
            let pieces: Vec<_> = message.split("{}").collect();
            if pieces.len() != values.len() + 1 {
                return record::refuse(format!("{message:?} needs one `{{}}` for each value"));
            }
            let mut message = Message::new(pieces[0]);
            for (value, piece) in values.iter().zip(&pieces[1..]) {
                message = message.value(&recorder.index(value.handle)?).text(piece);
            }
            let holds = recorder.value(condition.handle)?;
            recorder.check(holds, ErrorKind::Assertion, || message);
            Ok(())
        });
    }
}

#[track_caller]
fn array_param<T: Element, const RANK: usize, A>(
    name: &str,
    shape: [Value<usize>; RANK],
    writable: bool,
) -> View<T, RANK, A> {
    View::recorded(|recorder| {
        recorder.array_param(name, Kind::of::<T>(), recorder.indices(&subscripts(shape))?, writable)
    })
}
