//! Whole arrays: making them, passing them, and their methods.

use super::places::{Array, Fresh, Place, Ranks, SameRank, Subscripts};
use crate::Element;
use crate::builder::kinds::{Same, Types};
use crate::builder::record::{Kind, record};
use crate::builder::view::Writable;
use crate::builder::{BUILDER, Memory, Mutable, Value, View};
use crate::ir::Index;

/// `[value; shape]`
#[inline(never)]
#[track_caller]
pub fn repeated<T: Element, const R: usize>(
    value: Value<T>,
    shape: [Value<usize>; R],
) -> Fresh<T, R> {
    Fresh(BUILDER.temporary("array", value, shape))
}

/// An array literal, from its elements in row-major order.
#[inline(never)]
#[track_caller]
pub fn listed<T: Element, const R: usize>(elements: &[Value<T>], shape: [usize; R]) -> Fresh<T, R> {
    Fresh(View::recorded(|recorder| {
        let extents = shape.map(|extent| Index::from(extent as i128));
        let array = recorder.temporary("array", Kind::of::<T>(), extents.to_vec())?;
        for (position, element) in elements.iter().enumerate() {
            let subscript =
                |axis| position / shape[axis + 1..].iter().product::<usize>() % shape[axis];
            let index: Vec<_> = (0..R).map(|axis| Index::from(subscript(axis) as i128)).collect();
            recorder.write(&array, &index, &recorder.number(element.handle)?);
        }
        Ok(array)
    }))
}

/// An argument for a parameter of type `&[T; ..]`.
#[diagnostic::on_unimplemented(
    message = "expected a reference to an array of `{T}` with rank {R}",
    label = "this is not a reference",
    note = "pass a temporary, a variable or a part of an array with `&`, as in `&t` or `&a[i]`"
)]
pub trait Input<T, const R: usize>: Copy {
    fn input(self) -> View<T, R>;
}

/// An argument for a parameter of type `&mut [T; ..]`.
#[diagnostic::on_unimplemented(
    message = "expected a mutable reference to an array of `{T}` with rank {R}",
    label = "this is not a reference",
    note = "pass a temporary, a variable or a part of an array with `&mut`, as in `&mut a[i]`"
)]
pub trait Output<T, const R: usize>: Copy {
    fn output(self) -> View<T, R, Mutable>;
}

impl<T, U, const R: usize, const S: usize, A> Input<T, R> for View<U, S, A>
where
    Ranks: SameRank<R, S>,
    Types: Same<T, U>,
{
    fn input(self) -> View<T, R> {
        View::new(self.handle)
    }
}

impl<T, U, const R: usize, const S: usize, A: Writable> Output<T, R> for View<U, S, A>
where
    Ranks: SameRank<R, S>,
    Types: Same<T, U>,
{
    fn output(self) -> View<T, R, Mutable> {
        View::new(self.handle)
    }
}

pub fn input<T, const R: usize>(array: impl Input<T, R>) -> View<T, R> {
    array.input()
}

pub fn output<T, const R: usize>(array: impl Output<T, R>) -> View<T, R, Mutable> {
    array.output()
}

/// An array by value, for a `let` that gives its type.
#[diagnostic::on_unimplemented(
    message = "expected an array of `{T}` with rank {R}",
    label = "this is not an array",
    note = "write `*r` to copy the array behind a reference"
)]
pub trait Owned<T, const R: usize> {
    fn owned(self) -> Fresh<T, R>;
}

impl<T, U, const R: usize, const S: usize> Owned<T, R> for Fresh<U, S>
where
    Ranks: SameRank<R, S>,
    Types: Same<T, U>,
{
    fn owned(self) -> Fresh<T, R> {
        Fresh(View::new(self.0.handle))
    }
}

pub fn owned<T, const R: usize>(array: impl Owned<T, R>) -> Fresh<T, R> {
    array.owned()
}

/// Checks the extent of one axis against the one that was written as `text` for some `purpose`.
#[inline(never)]
#[track_caller]
pub fn expect_extent<T, const R: usize, A>(
    array: impl Array<T, R, A>,
    axis: usize,
    expected: Value<usize>,
    text: &str,
    purpose: &str,
) {
    let view = array.view().handle;
    record(|recorder| {
        let expected = recorder.index(expected.handle)?;
        recorder.expect_extent(&recorder.window(view)?, axis, &expected, [text, purpose]);
        Ok(())
    });
}

#[inline(never)]
#[track_caller]
pub fn len<T: Element, const R: usize, A>(array: impl Array<T, R, A>) -> Value<usize>
where
    Ranks: Subscripts<R, 1>,
{
    array.view().extent(0)
}

#[inline(never)]
#[track_caller]
pub fn fill<T: Element, U, const R: usize, A: Writable>(array: impl Array<T, R, A>, value: Value<U>)
where
    Types: Same<T, U>,
{
    array.view().fill(value);
}

#[inline(never)]
#[track_caller]
pub fn copy_from<T: Element, const R: usize, A: Writable>(
    to: impl Array<T, R, A>,
    from: impl Input<T, R>,
) {
    to.view().copy_from(from.input());
}

/// `std::mem::swap(a, b)`
#[inline(never)]
#[track_caller]
pub fn swap<T: Element, const R: usize, A: Writable>(a: View<T, R, A>, b: impl Output<T, R>) {
    a.swap_with(b.output());
}

/// A variable that holds its elements itself.
#[diagnostic::on_unimplemented(
    message = "this variable holds a reference or a tuple, and not an array or a scalar",
    label = "this has no storage of its own",
    note = "a reference can be neither placed nor made to point elsewhere; \
            `std::mem::swap(a, b)`, without `&mut`, exchanges the elements behind two references"
)]
pub trait Storage: Copy {
    #[track_caller]
    fn place_in(self, memory: Memory);
}

#[diagnostic::do_not_recommend]
impl<T: Element, const R: usize, A> Storage for Place<View<T, R, A>> {
    fn place_in(self, memory: Memory) {
        self.0.place_in(memory);
    }
}

pub fn storage<X: Storage>(variable: X) -> X {
    variable
}

#[inline(never)]
#[track_caller]
pub fn place_in(variable: impl Storage, memory: Memory) {
    variable.place_in(memory);
}
