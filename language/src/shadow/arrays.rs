//! Arrays in the shadows of kernels, where a length need not be part of a type.

use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};

use nestrel_dsl::Item;

use super::any;

/// What rustc's errors call an inner axis of a kernel's array: a `&[f32; [M, N]]` is a `&[Row<f32>]`.
#[derive(Debug)]
pub struct Row<T>(PhantomData<T>);

impl<T> Clone for Row<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Row<T> {}

impl<T> Row<T> {
    pub fn map<U>(self, _: impl FnMut(T) -> U) -> Row<U> {
        any()
    }

    pub fn as_slice(&self) -> &[T] {
        self
    }

    pub fn as_mut_slice(&mut self) -> &mut [T] {
        self
    }
}

impl<T> Deref for Row<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        any()
    }
}

impl<T> DerefMut for Row<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        any()
    }
}

impl<T, Other: Sequence<Element = T> + ?Sized> PartialEq<Other> for Row<T> {
    fn eq(&self, _: &Other) -> bool {
        any()
    }
}

macro_rules! iterators {
    ($($row:ty => $item:ty, $iterator:ty;)*) => {$(
        #[allow(clippy::extra_unused_lifetimes)]
        impl<'a, T> IntoIterator for $row {
            type Item = $item;
            type IntoIter = $iterator;

            fn into_iter(self) -> Self::IntoIter {
                any()
            }
        }
    )*};
}

iterators! {
    Row<T> => T, std::vec::IntoIter<T>;
    &'a Row<T> => &'a T, std::slice::Iter<'a, T>;
    &'a mut Row<T> => &'a mut T, std::slice::IterMut<'a, T>;
}

pub fn row<T>(_: T, _: usize) -> Row<T> {
    any()
}

pub fn vector<T>(_: T, _: usize) -> Vec<T> {
    any()
}

pub fn repeated<T, const N: usize>(_: T, _: usize) -> [T; N] {
    any()
}

#[diagnostic::on_unimplemented(
    message = "expected an array, found `{Self}`",
    label = "this has no elements"
)]
pub trait Sequence {
    type Element;
    type Owned;
}

/// An array with `RANK` axes around its `T`s, or a reference to one.
#[diagnostic::on_unimplemented(
    message = "expected an array of `{T}` with rank {RANK}, found `{Self}`",
    note = "subscripts drop axes, and `reshape` regroups them"
)]
pub trait Ranked<T, const RANK: usize> {}

impl<T> Ranked<T, 0> for T {}

/// An array of any rank whose innermost elements are `T`s. `Way` tells the implementations apart.
pub trait Holds<T, Way> {}

impl<T: Item> Holds<T, ()> for T {}

macro_rules! sequences {
    ($([$($generics:tt)*] $ty:ty => $owned:ty;)*) => {$(
        impl<X, $($generics)*> Sequence for $ty {
            type Element = X;
            type Owned = $owned;
        }

        impl<T, Way, X: Holds<T, Way>, $($generics)*> Holds<T, (Way,)> for $ty {}

        sequences!(@ranks [$($generics)*] $ty: 0 1 2 3 4 5 6 7);
    )*};
    (@ranks $generics:tt $ty:ty: $($rank:literal)*) => {
        $(sequences!(@rank $generics $ty: $rank);)*
    };
    (@rank [$($generics:tt)*] $ty:ty: $rank:literal) => {
        #[diagnostic::do_not_recommend]
        impl<T, X: Ranked<T, $rank>, $($generics)*> Ranked<T, { $rank + 1 }> for $ty {}
    };
}

sequences! {
    [] [X] => Row<X>;
    [] Row<X> => Row<X>;
    [] Vec<X> => Vec<X>;
    [const N: usize] [X; N] => [X; N];
}

macro_rules! references {
    ($($ty:ty),*) => {$(
        impl<A: Sequence + ?Sized> Sequence for $ty {
            type Element = A::Element;
            type Owned = A::Owned;
        }

        impl<T, Way, A: Holds<T, Way> + ?Sized> Holds<T, (Way,)> for $ty {}

        #[diagnostic::do_not_recommend]
        impl<T, const RANK: usize, A: Ranked<T, RANK> + ?Sized> Input<T, RANK> for $ty {}

        references!(@ranks $ty: 1 2 3 4 5 6 7 8);
    )*};
    (@ranks $ty:ty: $($rank:literal)*) => {$(
        #[diagnostic::do_not_recommend]
        impl<T, A: Ranked<T, $rank> + ?Sized> Ranked<T, $rank> for $ty {}
    )*};
}

references!(&A, &mut A);

#[diagnostic::on_unimplemented(
    message = "expected a reference to an array of `{T}` with rank {RANK}",
    label = "this is `{Self}`",
    note = "pass an array with `&`; subscripts drop axes, and `reshape` regroups them"
)]
pub trait Input<T, const RANK: usize> {}

#[diagnostic::on_unimplemented(
    message = "expected a mutable reference to an array of `{T}` with rank {RANK}",
    label = "this is `{Self}`",
    note = "pass an array with `&mut`; subscripts drop axes, and `reshape` regroups them"
)]
pub trait Output<T, const RANK: usize> {}

#[diagnostic::do_not_recommend]
impl<T, const RANK: usize, A: Ranked<T, RANK> + ?Sized> Output<T, RANK> for &mut A {}

pub fn same_arrays<T, const RANK: usize>(_: impl Input<T, RANK>, _: impl Input<T, RANK>) {}

/// An array as one of another type, whose extents are checked when the kernel runs.
pub fn conformed<T, const RANK: usize, To: Ranked<T, RANK>>(_: impl Input<T, RANK>) -> To {
    any()
}

pub fn owned<A: Sequence + ?Sized>(_: &A) -> A::Owned {
    any()
}

pub fn unpacked<A: Sequence + ?Sized, const N: usize>(_: &A) -> [A::Element; N] {
    any()
}

pub fn leaf<T, Way>(_: &(impl Holds<T, Way> + ?Sized)) -> T {
    any()
}
