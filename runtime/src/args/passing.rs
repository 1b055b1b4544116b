//! How the function that a kernel becomes passes what is not a scalar or an array of scalars.

use nestrel_dsl::Data;
use nestrel_dsl::builder::for_tuples;
use nestrel_dsl::data::{Axes, Flattens};

use super::host::dense;
use super::{Arg, ArrayArg, ArrayArgMut, Passed, RawArray};

/// What can stand for `&[T; ..]` with `RANK` axes: an array, also one that has `T`'s own axes among its
/// own, or at rank 0 a group of arrays.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not an array of `{T}` with rank {RANK}",
    label = "expected an array of `{T}` with rank {RANK}",
    note = "pass a slice, a `Vec`, an `ndarray` array or a `DeviceBuffer` of that type and rank"
)]
pub trait Passes<T: ?Sized, const RANK: usize> {
    fn pass<'a>(&'a self, all: &mut Vec<Arg<'a>>);
}

/// The same for `&mut [T; ..]`.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a mutable array of `{T}` with rank {RANK}",
    label = "expected a mutable array of `{T}` with rank {RANK}",
    note = "pass `&mut` of a slice, a `Vec`, an `ndarray` array or a `DeviceBuffer` of that type and rank"
)]
pub trait PassesMut<T: ?Sized, const RANK: usize>: Passes<T, RANK> {
    fn pass_mut<'a>(&'a mut self, all: &mut Vec<Arg<'a>>);
}

/// An [`ArrayArg`] whose rank is a type.
pub trait Ranked<T, Axes> {
    fn lend(&self) -> RawArray<'_>;
}

pub trait RankedMut<T, Axes>: Ranked<T, Axes> {
    fn lend_mut(&mut self) -> RawArray<'_>;
}

impl<T: Data, const RANK: usize, A: ArrayArg<T, RANK> + ?Sized> Ranked<T, Axes<RANK>> for A {
    fn lend(&self) -> RawArray<'_> {
        self.raw()
    }
}

impl<T: Data, const RANK: usize, A: ArrayArgMut<T, RANK> + ?Sized> RankedMut<T, Axes<RANK>> for A {
    fn lend_mut(&mut self) -> RawArray<'_> {
        self.raw_mut()
    }
}

#[diagnostic::do_not_recommend]
impl<T: Flattens<RANK>, const RANK: usize, A: Ranked<T::Item, T::Axes> + ?Sized> Passes<T, RANK>
    for A
{
    fn pass<'a>(&'a self, all: &mut Vec<Arg<'a>>) {
        all.push(Arg(Passed::Array(self.lend())));
    }
}

#[diagnostic::do_not_recommend]
impl<T: Flattens<RANK>, const RANK: usize, A: RankedMut<T::Item, T::Axes> + ?Sized>
    PassesMut<T, RANK> for A
{
    fn pass_mut<'a>(&'a mut self, all: &mut Vec<Arg<'a>>) {
        all.push(Arg(Passed::Array(self.lend_mut())));
    }
}

/// One value as an array of rank 0.
pub fn alone<T: Data>(value: &T) -> RawArray<'_> {
    dense::<T>(std::ptr::from_ref(value).cast(), &[], false)
}

pub fn alone_mut<T: Data>(value: &mut T) -> RawArray<'_> {
    dense::<T>(std::ptr::from_mut(value).cast(), &[], true)
}

macro_rules! alone {
    ($([$($generics:tt)*] $ty:ty),*) => {$(
        #[diagnostic::do_not_recommend]
        impl<$($generics)*> ArrayArg<Self, 0> for $ty {
            fn raw(&self) -> RawArray<'_> {
                alone(self)
            }
        }

        #[diagnostic::do_not_recommend]
        impl<$($generics)*> ArrayArgMut<Self, 0> for $ty {
            fn raw_mut(&mut self) -> RawArray<'_> {
                alone_mut(self)
            }
        }
    )*};
}

macro_rules! tuple {
    ($($a:ident $b:ident $field:tt)*) => {
        alone!([$($a: Data),*] ($($a,)*));
    };
}

for_tuples!(tuple);
alone!([T: Data] Option<T>);

#[cfg(feature = "num-complex")]
alone!([T: Data] num_complex::Complex<T>);

#[cfg(feature = "glam")]
const _: () = {
    use glam::*;
    alone! {
        [] Vec2, [] Vec3, [] Vec3A, [] Vec4, [] Quat, [] Mat2, [] Mat3, [] Mat3A, [] Mat4,
        [] DVec2, [] DVec3, [] DVec4, [] DQuat, [] DMat2, [] DMat3, [] DMat4,
        [] IVec2, [] IVec3, [] IVec4, [] UVec2, [] UVec3, [] UVec4
    }
};

/// What a kernel can take by value.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot pass from the host to a kernel",
    note = "declare the type in `gpu_kernel!`; or if only kernels call this function, put `#[nestrel::helper]` before it"
)]
pub trait ByValue {
    fn lend<'a>(&'a self, all: &mut Vec<Arg<'a>>);

    fn lend_mut<'a>(&'a mut self, all: &mut Vec<Arg<'a>>) {
        self.lend(all);
    }
}

#[diagnostic::do_not_recommend]
impl<T: Data> ByValue for T {
    fn lend<'a>(&'a self, all: &mut Vec<Arg<'a>>) {
        let mut scalars = Vec::new();
        T::to_scalars(self, &mut scalars);
        all.extend(scalars.into_iter().map(|it| Arg(Passed::Scalar(it))));
    }
}

pub fn by_value<'a>(value: &'a mut impl ByValue, all: &mut Vec<Arg<'a>>) {
    value.lend_mut(all);
}
