//! Arrays and views of them.

use std::fmt;
use std::marker::PhantomData;
use std::ops;

use super::record::{Handle, Pick, Recorder, Window, record, refuse};
use super::value::{Operand, Value};
use crate::ir::{Index, Space};
use crate::{Element, Result};

/// An array of rank `RANK`, or a view of part of one. At rank 0 it is a variable.
///
/// `A` is [`Mutable`] where elements can be written. Views of one array may overlap, and then see
/// each other's writes in order.
pub struct View<T, const RANK: usize, A = ReadOnly> {
    #[doc(hidden)]
    pub handle: Handle,
    element: PhantomData<(*const T, A)>,
}

/// Marks a [`View`] that is like a `&` reference.
#[derive(Debug)]
pub enum ReadOnly {}

/// Marks a [`View`] that is like a `&mut` reference.
#[derive(Debug)]
pub enum Mutable {}

/// Holds for [`Mutable`].
#[diagnostic::on_unimplemented(
    message = "cannot write to this, as it is not mutable",
    label = "this is behind a `&` reference, or was not declared `mut`",
    note = "declare a parameter as `&mut`, a temporary with `let mut`, and a view with `&mut`"
)]
pub trait Writable {}

#[diagnostic::do_not_recommend]
impl Writable for Mutable {}

impl<T, const RANK: usize, A> Clone for View<T, RANK, A> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T, const RANK: usize, A> Copy for View<T, RANK, A> {}

impl<T, const RANK: usize, A> fmt::Debug for View<T, RANK, A> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "View<{}, {RANK}>", std::any::type_name::<T>())
    }
}

/// Where a temporary lies on the GPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Memory {
    /// The device's memory, as with `#[global]`.
    Global,
    /// One copy for each block, as with `#[shared]`.
    Shared,
    /// One copy for each thread, as with `#[private]`.
    Private,
}

/// What [`View::slice`] takes of one axis. `into()` makes one of an index or of a range.
#[derive(Clone, Copy, Debug)]
pub struct Axis(Part);

#[derive(Clone, Copy, Debug)]
enum Part {
    At(Handle),
    Range(Option<Handle>, Option<Handle>),
}

impl Axis {
    fn range(start: Option<Value<usize>>, end: Option<Value<usize>>) -> Self {
        Self(Part::Range(start.map(|start| start.handle), end.map(|end| end.handle)))
    }

    fn pick(self, recorder: &Recorder) -> Result<Pick> {
        let end = |handle: Option<Handle>| handle.map(|end| recorder.index(end)).transpose();
        Ok(match self.0 {
            Part::At(index) => Pick::At(recorder.index(index)?),
            Part::Range(from, to) => Pick::Range(end(from)?.unwrap_or(Index::ZERO), end(to)?),
        })
    }
}

macro_rules! axes {
    ($from:ty => |$name:ident| $axis:expr) => {
        impl From<$from> for Axis {
            #[track_caller]
            fn from($name: $from) -> Self {
                $axis
            }
        }
    };
    ($($index:ty),*) => {$(
        axes!($index => |index| Self(Part::At(index.value().handle)));
        axes!(ops::Range<$index> => |r| Self::range(Some(r.start.value()), Some(r.end.value())));
        axes!(ops::RangeFrom<$index> => |r| Self::range(Some(r.start.value()), None));
        axes!(ops::RangeTo<$index> => |r| Self::range(None, Some(r.end.value())));
    )*};
}

impl From<ops::RangeFull> for Axis {
    fn from(_: ops::RangeFull) -> Self {
        Self::range(None, None)
    }
}

axes!(usize, Value<usize>);

pub(super) fn subscripts<const N: usize>(values: [Value<usize>; N]) -> [Handle; N] {
    values.map(|value| value.handle)
}

#[track_caller]
fn slice(view: Handle, axes: &[Axis], rank: usize) -> Handle {
    record(|recorder| {
        let picks = axes.iter().map(|axis| axis.pick(recorder)).collect::<Result<Vec<_>>>()?;
        let part = recorder.slice(&recorder.window(view)?, &picks)?;
        if part.shape.len() != rank {
            let (name, found) = (&part.name, part.shape.len());
            return refuse(format!("this view of `{name}` has rank {found}, and not {rank}"));
        }
        Ok(recorder.put_window(part))
    })
}

impl<T, const RANK: usize, A> View<T, RANK, A> {
    #[doc(hidden)]
    pub fn new(handle: Handle) -> Self {
        Self { handle, element: PhantomData }
    }

    #[track_caller]
    pub(super) fn recorded(make: impl FnOnce(&mut Recorder) -> Result<Window>) -> Self {
        Self::new(record(|recorder| make(recorder).map(|window| recorder.put_window(window))))
    }
}

impl<T: Element, const RANK: usize, A> View<T, RANK, A> {
    /// The extent of one axis.
    #[track_caller]
    pub fn extent(self, axis: usize) -> Value<usize> {
        Value::new(record(|recorder| {
            let Window { name, shape, .. } = recorder.window(self.handle)?;
            match shape.get(axis) {
                Some(extent) => Ok(recorder.put_index(extent.clone())),
                None => refuse(format!("`{name}` has rank {RANK}, so it has no axis {axis}")),
            }
        }))
    }

    /// `self[index]`. An index out of range is an error when the kernel runs.
    #[track_caller]
    pub fn get(self, index: [Value<usize>; RANK]) -> Value<T> {
        let element = self.element(index);
        Value::recorded(|recorder| Ok(recorder.read(&recorder.window(element.handle)?, &[])))
    }

    #[track_caller]
    fn element(self, index: [Value<usize>; RANK]) -> View<T, 0, A> {
        if RANK == 0 { View::new(self.handle) } else { self.slice(&index.map(Axis::from)) }
    }

    /// `&self[[a, b..c, ..]]`: picks from the leading axes. `NEW` is the number that are left.
    #[track_caller]
    pub fn slice<const NEW: usize>(self, axes: &[Axis]) -> View<T, NEW, A> {
        View::new(slice(self.handle, axes, NEW))
    }

    /// The same elements, in row-major order, in another shape.
    #[track_caller]
    pub fn reshape<const NEW: usize>(self, shape: [Value<usize>; NEW]) -> View<T, NEW, A> {
        View::recorded(|recorder| {
            recorder.reshape(&recorder.window(self.handle)?, recorder.indices(&subscripts(shape))?)
        })
    }

    /// The same view, for reading only.
    pub fn read_only(self) -> View<T, RANK> {
        View::new(self.handle)
    }

    /// Asks that the temporary behind this view lie in `memory`.
    #[track_caller]
    pub fn place_in(self, memory: Memory) -> Self {
        let space = match memory {
            Memory::Global => Space::Global,
            Memory::Shared => Space::Shared,
            Memory::Private => Space::Private,
        };
        record(|recorder| recorder.set_space(&recorder.window(self.handle)?, space));
        self
    }

    /// `self[index] = value`
    #[track_caller]
    pub fn set(self, index: [Value<usize>; RANK], value: impl Operand<T>)
    where
        A: Writable,
    {
        self.element(index).fill(value);
    }

    /// Sets every element.
    #[track_caller]
    pub fn fill(self, value: impl Operand<T>)
    where
        A: Writable,
    {
        let value = value.value().handle;
        record(|recorder| recorder.fill(&recorder.window(self.handle)?, &recorder.number(value)?));
    }

    /// Copies the elements of a view of the same shape.
    #[track_caller]
    pub fn copy_from<B>(self, source: View<T, RANK, B>)
    where
        A: Writable,
    {
        record(|recorder| {
            recorder.copy(&recorder.window(self.handle)?, &recorder.window(source.handle)?)
        });
    }

    /// Exchanges elements with a view of the same shape, as `std::mem::swap` does.
    #[track_caller]
    pub fn swap_with<B: Writable>(self, other: View<T, RANK, B>)
    where
        A: Writable,
    {
        record(|recorder| {
            recorder.swap(&recorder.window(self.handle)?, &recorder.window(other.handle)?)
        });
    }
}
