//! The host types that are arrays.

use half::{bf16, f16};
use ndarray::{ArrayBase, ArrayRef, DataMut, Dim, Dimension, IxDyn};
use nestrel_dsl::{Data, Item};
use nestrel_dsl::{e4m3, e5m2};

use super::{ArrayArg, ArrayArgMut, Owner, RawArray};
use crate::memory::Span;

#[inline]
pub fn dense<'a, T: Data>(address: *const (), shape: &[usize], writable: bool) -> RawArray<'a> {
    RawArray::new::<T>(Span::dense(address as u64, size_of::<T>(), shape), writable, Owner::Host)
}

macro_rules! scalars {
    ($($ty:ty)*) => {$(
        #[diagnostic::do_not_recommend]
        impl ArrayArg<$ty, 0> for $ty {
            fn raw(&self) -> RawArray<'_> {
                dense::<$ty>(std::ptr::from_ref(self).cast(), &[], false)
            }
        }

        #[diagnostic::do_not_recommend]
        impl ArrayArgMut<$ty, 0> for $ty {
            fn raw_mut(&mut self) -> RawArray<'_> {
                dense::<$ty>(std::ptr::from_mut(self).cast(), &[], true)
            }
        }
    )*};
}

scalars!(bool i8 i16 i32 i64 isize u8 u16 u32 u64 usize f16 bf16 e4m3 e5m2 f32 f64);

macro_rules! sequences {
    ($rank:literal, $item:ty, [$($inner:ident)*]) => {
        sequences!($rank, [$item], [$($inner)*], []);
        sequences!($rank, Vec<$item>, [$($inner)*], []);
        sequences!($rank, [$item; N], [$($inner)*], [N]);
    };
    ($rank:literal, $sequence:ty, [$($inner:ident)*], [$($outer:ident)?]) => {
        #[diagnostic::do_not_recommend]
        impl<T: Item, $(const $outer: usize,)? $(const $inner: usize),*> ArrayArg<T, $rank>
            for $sequence
        {
            #[inline]
            fn raw(&self) -> RawArray<'_> {
                dense::<T>(self.as_ptr().cast(), &[self.len(), $($inner),*], false)
            }
        }

        #[diagnostic::do_not_recommend]
        impl<T: Item, $(const $outer: usize,)? $(const $inner: usize),*> ArrayArgMut<T, $rank>
            for $sequence
        {
            #[inline]
            fn raw_mut(&mut self) -> RawArray<'_> {
                dense::<T>(self.as_mut_ptr().cast(), &[self.len(), $($inner),*], true)
            }
        }
    };
}

sequences!(1, T, []);
sequences!(2, [T; A], [A]);
sequences!(3, [[T; B]; A], [A B]);
sequences!(4, [[[T; C]; B]; A], [A B C]);

/// The `ndarray` dimensions that can have `RANK` axes.
pub trait Ranked<const RANK: usize>: Dimension {}

impl<const RANK: usize> Ranked<RANK> for Dim<[usize; RANK]> where Self: Dimension {}

impl<const RANK: usize> Ranked<RANK> for IxDyn {}

#[diagnostic::do_not_recommend]
impl<T: Item, const RANK: usize, D: Ranked<RANK>> ArrayArg<T, RANK> for ArrayRef<T, D> {
    fn raw(&self) -> RawArray<'_> {
        let span = Span::new(self.as_ptr() as u64, size_of::<T>(), self.shape(), self.strides());
        RawArray::new::<T>(span, false, Owner::Host)
    }
}

#[diagnostic::do_not_recommend]
impl<T: Item, const RANK: usize, D: Ranked<RANK>> ArrayArgMut<T, RANK> for ArrayRef<T, D> {
    fn raw_mut(&mut self) -> RawArray<'_> {
        let span =
            Span::new(self.as_mut_ptr() as u64, size_of::<T>(), self.shape(), self.strides());
        RawArray::new::<T>(span, true, Owner::Host)
    }
}

#[diagnostic::do_not_recommend]
impl<T: Item, const RANK: usize, S: ndarray::Data<Elem = T>, D: Ranked<RANK>> ArrayArg<T, RANK>
    for ArrayBase<S, D, T>
{
    fn raw(&self) -> RawArray<'_> {
        <ArrayRef<T, D> as ArrayArg<T, RANK>>::raw(self)
    }
}

#[diagnostic::do_not_recommend]
impl<T: Item, const RANK: usize, S: DataMut<Elem = T>, D: Ranked<RANK>> ArrayArgMut<T, RANK>
    for ArrayBase<S, D, T>
{
    fn raw_mut(&mut self) -> RawArray<'_> {
        <ArrayRef<T, D> as ArrayArgMut<T, RANK>>::raw_mut(self)
    }
}
