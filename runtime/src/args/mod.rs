//! The arguments of a call.

mod copied;
mod host;
mod interop;
mod passing;
mod raw;
mod scratch;
mod shaped;
mod valid;

pub use copied::elements_of;
pub use host::dense;
pub use interop::{CudarcMut, CudarcRef};
use ndarray::{ArrayRef, IxDyn};
use nestrel_dsl::ir::Scalar;
use nestrel_dsl::{Data, Element};
pub use passing::{ByValue, Passes, PassesMut, alone, alone_mut, by_value};
pub use raw::{Owner, RawArray};
pub use scratch::Scratch;
pub use shaped::{Flat, FlatHost, Shaped};

/// An array of `T` with `RANK` axes that a kernel can read.
///
/// | Rank | On the host | On the device |
/// |---|---|---|
/// | any | an `ndarray` array or view of any strides; [`shaped`](Flat::shaped) data; a pinned buffer | a [`DeviceBuffer`](crate::DeviceBuffer) or a view of one; a managed buffer |
/// | 0 | a scalar | |
/// | 1 | a slice, an array, a `Vec`, a boxed slice | cudarc's `CudaSlice` and its views |
/// | 2 to 4 | nested arrays, also in a slice or a `Vec` | |
///
/// A reference to any of these is one too. No other crate can implement the trait.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not an array of `{T}` with rank {RANK}",
    label = "expected an array of `{T}` with rank {RANK}",
    note = "pass a slice, a `Vec`, an `ndarray` array or a `DeviceBuffer` of that type and rank",
    note = "flat data gets more axes from `&data.shaped([rows, columns])?`"
)]
pub trait ArrayArg<T: Data, const RANK: usize> {
    #[doc(hidden)]
    fn raw(&self) -> RawArray<'_>;
}

/// An [`ArrayArg`] that a kernel can write.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a mutable array of `{T}` with rank {RANK}",
    label = "expected a mutable array of `{T}` with rank {RANK}",
    note = "pass `&mut` of a slice, a `Vec`, an `ndarray` array or a `DeviceBuffer` of that type and rank",
    note = "flat data gets more axes from `&mut data.shaped_mut([rows, columns])?`"
)]
pub trait ArrayArgMut<T: Data, const RANK: usize>: ArrayArg<T, RANK> {
    #[doc(hidden)]
    fn raw_mut(&mut self) -> RawArray<'_>;
}

macro_rules! pointers {
    ($($pointer:ty),*) => {$(
        #[diagnostic::do_not_recommend]
        impl<T: Data, const RANK: usize, A: ArrayArg<T, RANK> + ?Sized> ArrayArg<T, RANK>
            for $pointer
        {
            #[inline]
            fn raw(&self) -> RawArray<'_> {
                A::raw(self)
            }
        }
    )*};
}

pointers!(&A, &mut A, Box<A>, std::sync::Arc<A>, std::rc::Rc<A>);

macro_rules! unique_pointers {
    ($($pointer:ty),*) => {$(
        #[diagnostic::do_not_recommend]
        impl<T: Data, const RANK: usize, A: ArrayArgMut<T, RANK> + ?Sized> ArrayArgMut<T, RANK>
            for $pointer
        {
            #[inline]
            fn raw_mut(&mut self) -> RawArray<'_> {
                A::raw_mut(self)
            }
        }
    )*};
}

unique_pointers!(&mut A, Box<A>);

/// One argument of `Kernel::call`, which checks its type and rank.
pub struct Arg<'a>(pub(crate) Passed<'a>);

pub enum Passed<'a> {
    Scalar(Scalar),
    Array(RawArray<'a>),
}

impl<'a> Arg<'a> {
    /// A value.
    #[inline]
    pub fn scalar<T: Element>(value: T) -> Self {
        Self(Passed::Scalar(value.to_scalar()))
    }

    /// An array that the kernel only reads.
    #[inline]
    pub fn array<T: Data, const RANK: usize>(array: &'a (impl ArrayArg<T, RANK> + ?Sized)) -> Self {
        Self(Passed::Array(array.raw()))
    }

    /// An array that the kernel may write.
    #[inline]
    pub fn array_mut<T: Data, const RANK: usize>(
        array: &'a mut (impl ArrayArgMut<T, RANK> + ?Sized),
    ) -> Self {
        Self(Passed::Array(array.raw_mut()))
    }

    /// As [`Arg::array`], where the rank is known only at run time.
    pub fn array_dyn<T: Element>(array: &'a ArrayRef<T, IxDyn>) -> Self {
        Self::array::<T, 0>(array)
    }

    /// As [`Arg::array_mut`], where the rank is known only at run time.
    pub fn array_dyn_mut<T: Element>(array: &'a mut ArrayRef<T, IxDyn>) -> Self {
        Self::array_mut::<T, 0>(array)
    }

    pub(crate) fn as_array(&self) -> Option<&RawArray<'a>> {
        match &self.0 {
            Passed::Array(array) => Some(array),
            Passed::Scalar(_) => None,
        }
    }
}

impl std::fmt::Debug for Arg<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match &self.0 {
            Passed::Scalar(value) => write!(f, "Arg({value}: {})", value.ty),
            Passed::Array(array) => {
                write!(f, "Arg({} array of rank {})", array.ty, array.span.rank)
            }
        }
    }
}
