//! Variables, references and arrays, and the ways from one to another.
//!
//! | In a kernel | Here | Reading it gives |
//! |---|---|---|
//! | a scalar | `Value` | itself |
//! | a reference | `View` | itself |
//! | a variable, an element, or an array by name | `Place` | a scalar, or a copy of the array |
//! | an array that has no name yet | `Fresh` | itself |

use crate::Element;
use crate::builder::record::Handle;
use crate::builder::view::Writable;
use crate::builder::{Axis, BUILDER, Mutable, ReadOnly, Value, View};

#[derive(Clone, Copy)]
pub struct Place<V>(pub(super) V);

#[derive(Clone, Copy)]
pub struct Fresh<T, const R: usize>(pub(super) View<T, R, Mutable>);

/// Whatever has elements in memory.
#[diagnostic::on_unimplemented(
    message = "expected an array, or a reference to a scalar",
    label = "this has no elements",
    note = "a tuple has no elements to refer to; pass its fields one by one"
)]
pub trait Array<T, const R: usize, A>: Copy {
    #[track_caller]
    fn view(self) -> View<T, R, A>;
}

impl<T, const R: usize, A> Array<T, R, A> for View<T, R, A> {
    fn view(self) -> Self {
        self
    }
}

impl<T, const R: usize, A> Array<T, R, A> for Place<View<T, R, A>> {
    fn view(self) -> View<T, R, A> {
        self.0
    }
}

impl<T: Copy, const R: usize> Array<T, R, Mutable> for Fresh<T, R> {
    fn view(self) -> View<T, R, Mutable> {
        self.0
    }
}

impl<T: Element> Array<T, 0, ReadOnly> for Value<T> {
    fn view(self) -> View<T, 0> {
        BUILDER.variable("value", self).read_only()
    }
}

/// The receiver of an array's method.
#[inline(never)]
#[track_caller]
pub fn view<T, const R: usize, A>(array: impl Array<T, R, A>) -> View<T, R, A> {
    array.view()
}

/// `&array`
#[inline(never)]
#[track_caller]
pub fn borrow<T, const R: usize, A>(array: impl Array<T, R, A>) -> View<T, R> {
    View::new(array.view().handle)
}

/// `&mut array`
#[inline(never)]
#[track_caller]
pub fn borrow_mut<T, const R: usize, A: Writable>(
    array: impl Array<T, R, A>,
) -> View<T, R, Mutable> {
    View::new(array.view().handle)
}

/// `*reference`
#[inline(never)]
#[track_caller]
pub fn deref<T, const R: usize, A>(reference: impl Array<T, R, A>) -> Place<View<T, R, A>> {
    Place(reference.view())
}

/// Facts about ranks.
pub struct Ranks;

#[diagnostic::on_unimplemented(
    message = "{N} subscript(s) for a value of rank {R}",
    label = "too many subscripts",
    note = "an array takes at most one subscript for each axis, and a scalar takes none"
)]
pub trait Subscripts<const R: usize, const N: usize> {
    /// What is left after `N` axes are dropped.
    type Rest<T: Element, A>: Copy;

    #[track_caller]
    fn slice<T: Element, A>(view: View<T, R, A>, axes: &[Axis]) -> Self::Rest<T, A>;
}

#[diagnostic::on_unimplemented(
    message = "expected an array of rank {EXPECTED}, found one of rank {FOUND}",
    label = "this has rank {FOUND}",
    note = "rank 0 is a scalar; give one subscript for each axis to reach it, \
            take a view to drop axes, or use `reshape`"
)]
pub trait SameRank<const EXPECTED: usize, const FOUND: usize> {}

#[diagnostic::do_not_recommend]
impl<const R: usize> SameRank<R, R> for Ranks {}

#[diagnostic::on_unimplemented(
    message = "expected a scalar, found an array of rank {R}",
    label = "this needs {R} more subscript(s)",
    note = "operators and methods work on elements; write a loop over the array"
)]
pub trait ScalarRank<const R: usize> {}

#[diagnostic::do_not_recommend]
impl ScalarRank<0> for Ranks {}

/// With one impl alone rustc would infer the rank from it, and report another error.
#[diagnostic::do_not_recommend]
impl ScalarRank<{ usize::MAX }> for Ranks {}

/// A view of one more axis.
#[diagnostic::on_unimplemented(message = "an array has at most 8 axes")]
pub trait Deeper {
    type View;

    fn deeper(handle: Handle) -> Self::View;
}

macro_rules! ranks {
    ($all:tt) => {
        ranks!(@each $all $all);
    };
    (@each [$($rest:literal)*] $all:tt) => {$(
        ranks!(@drop $rest $all);

        impl<T> Deeper for View<T, $rest> {
            type View = View<T, { $rest + 1 }>;

            fn deeper(handle: Handle) -> Self::View {
                View::new(handle)
            }
        }
    )*};
    (@drop $rest:literal [$($dropped:literal)*]) => {$(
        #[diagnostic::do_not_recommend]
        impl Subscripts<{ $rest + $dropped }, $dropped> for Ranks {
            type Rest<T: Element, A> = Place<View<T, $rest, A>>;

            fn slice<T: Element, A>(
                view: View<T, { $rest + $dropped }, A>,
                axes: &[Axis],
            ) -> Self::Rest<T, A> {
                Place(view.slice(axes))
            }
        }
    )*};
}

ranks!([0 1 2 3 4 5 6 7 8]);

/// `N` subscripts, of which `DROPPED` are indices and not ranges.
pub struct Axes<const N: usize, const DROPPED: usize>(pub [Axis; N]);

#[inline(never)]
#[track_caller]
pub fn axis_at(index: Value<usize>) -> Axis {
    index.into()
}

/// `array[axes]`
#[inline(never)]
#[track_caller]
pub fn index<T: Element, const R: usize, A, const N: usize, const DROPPED: usize>(
    array: impl Array<T, R, A>,
    axes: Axes<N, DROPPED>,
) -> <Ranks as Subscripts<R, DROPPED>>::Rest<T, A>
where
    Ranks: Subscripts<R, N> + Subscripts<R, DROPPED>,
{
    <Ranks as Subscripts<R, DROPPED>>::slice(array.view(), &axes.0)
}

/// Whatever can stand where a scalar is needed.
#[diagnostic::on_unimplemented(
    message = "expected a scalar",
    label = "this is a tuple, or has no value",
    note = "take a tuple apart with a pattern or `.0`; a block gives no value if it ends in `;`"
)]
pub trait Scalar<T, const R: usize> {
    #[track_caller]
    fn scalar(self) -> Value<T>;
}

impl<T> Scalar<T, 0> for Value<T> {
    fn scalar(self) -> Self {
        self
    }
}

impl<T: Element, const R: usize, A> Scalar<T, R> for View<T, R, A> {
    fn scalar(self) -> Value<T> {
        View::<T, 0>::new(self.handle).get([])
    }
}

impl<T: Element, const R: usize, A> Scalar<T, R> for Place<View<T, R, A>> {
    fn scalar(self) -> Value<T> {
        self.0.scalar()
    }
}

impl<T: Element, const R: usize> Scalar<T, R> for Fresh<T, R> {
    fn scalar(self) -> Value<T> {
        self.0.scalar()
    }
}

#[inline(never)]
#[track_caller]
pub fn scalar<T, const R: usize>(value: impl Scalar<T, R>) -> Value<T>
where
    Ranks: ScalarRank<R>,
{
    value.scalar()
}
