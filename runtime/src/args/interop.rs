//! cudarc's memory as our arguments, and our buffers as cudarc's, without a copy.

use std::marker::PhantomData;
use std::sync::Arc;

use cudarc::driver::sys::CUdeviceptr;
use cudarc::driver::{
    CudaSlice, CudaStream, CudaView, CudaViewMut, DevicePtr, DevicePtrMut, DeviceSlice, SyncOnDrop,
};
use nestrel_dsl::{Element, Error, ErrorKind, Result};

use super::{ArrayArg, ArrayArgMut, Owner, RawArray};
use crate::backend::cuda;
use crate::graph::recording;
use crate::memory::{Allocation, Span};

/// Memory of cudarc's. We order our work against its own stream, and leave cudarc to order that
/// stream against any others.
pub trait Foreign {
    fn own_stream(&self) -> &CudaStream;
    fn note_read(&self);
    fn note_write(&mut self) {}
}

macro_rules! foreign {
    ($ty:ty $(, $mutable:ident)?) => {
        impl<T> Foreign for $ty {
            fn own_stream(&self) -> &CudaStream {
                DeviceSlice::stream(self)
            }

            fn note_read(&self) {
                drop(self.device_ptr(DeviceSlice::stream(self)));
            }

            $(fn note_write(&mut self) {
                let stream = DeviceSlice::stream(self).clone();
                drop(self.$mutable(&stream));
            })?
        }

        #[diagnostic::do_not_recommend]
        impl<T: Element> ArrayArg<T, 1> for $ty {
            fn raw(&self) -> RawArray<'_> {
                let address = address_of(self.device_ptr(DeviceSlice::stream(self)));
                let span = Span::dense(address, size_of::<T>(), &[self.len()]);
                RawArray::new::<T>(span, false, Owner::Cudarc(self))
            }
        }

        $(#[diagnostic::do_not_recommend]
        impl<T: Element> ArrayArgMut<T, 1> for $ty {
            fn raw_mut(&mut self) -> RawArray<'_> {
                let stream = DeviceSlice::stream(self).clone();
                let address = address_of(self.$mutable(&stream));
                let span = Span::dense(address, size_of::<T>(), &[self.len()]);
                RawArray::new::<T>(span, true, Owner::CudarcMut(self))
            }
        })?
    };
}

foreign!(CudaSlice<T>, device_ptr_mut);
foreign!(CudaView<'_, T>);
foreign!(CudaViewMut<'_, T>, device_ptr_mut);

/// Skips the guard, which would note the use before it has happened.
fn address_of((address, guard): (CUdeviceptr, SyncOnDrop<'_>)) -> u64 {
    std::mem::forget(guard);
    address
}

/// A dense buffer, lent to cudarc or to a library behind it as a flat `DevicePtr`.
pub struct CudarcRef<'a, T> {
    memory: &'a Allocation,
    stream: &'a Arc<CudaStream>,
    address: u64,
    len: usize,
    element: PhantomData<&'a [T]>,
}

/// As [`CudarcRef`], and also a `DevicePtrMut`.
pub struct CudarcMut<'a, T>(CudarcRef<'a, T>);

impl<'a, T> CudarcRef<'a, T> {
    /// Leaves the buffer's own stream ordered after all that conflicts with the loan.
    pub(crate) fn new(memory: &'a Allocation, span: &Span, write: bool) -> Result<Self> {
        recording::refuse("include cudarc's work")?;
        let Some(stream) = memory.home.backend.cuda() else {
            let name = &memory.home.context.name;
            let message = format!("the buffer belongs to {name}, and cudarc needs one on a GPU");
            return Err(Error::new(ErrorKind::WrongDevice, message));
        };
        if !span.is_dense() {
            let message = "the view has gaps, and cudarc needs dense memory; copy it to a buffer";
            return Err(Error::new(ErrorKind::Shape, message));
        }
        memory.acquire(&memory.home, write)?;
        Ok(Self { memory, stream, address: span.address, len: span.len(), element: PhantomData })
    }

    pub(crate) fn into_mut(self) -> CudarcMut<'a, T> {
        CudarcMut(self)
    }

    /// Work on a stream that we do not track has to end before the loan does.
    fn lend<'s>(&self, stream: &'s CudaStream, write: bool) -> (CUdeviceptr, SyncOnDrop<'s>) {
        let is_own = **self.stream == *stream;
        let ordered = (self.memory.acquire(&self.memory.home, write))
            .and_then(|()| if is_own { Ok(()) } else { cuda::follow(stream, self.stream) });
        if ordered.is_err() {
            // The signature has no room for an error, so cudarc's next call reports it.
            stream.context().record_err(self.stream.synchronize());
        }
        (self.address, SyncOnDrop::Sync((!is_own).then_some(stream)))
    }
}

macro_rules! lent {
    ($ty:ident $(.$field:tt)?) => {
        impl<T> DeviceSlice<T> for $ty<'_, T> {
            fn len(&self) -> usize {
                self$(.$field)?.len
            }

            fn stream(&self) -> &Arc<CudaStream> {
                self$(.$field)?.stream
            }
        }

        impl<T> std::fmt::Debug for $ty<'_, T> {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                write!(f, "{}({} elements)", stringify!($ty), self$(.$field)?.len)
            }
        }

        impl<T> DevicePtr<T> for $ty<'_, T> {
            fn device_ptr<'a>(&'a self, stream: &'a CudaStream) -> (CUdeviceptr, SyncOnDrop<'a>) {
                self$(.$field)?.lend(stream, false)
            }
        }
    };
}

lent!(CudarcRef);
lent!(CudarcMut.0);

impl<T> DevicePtrMut<T> for CudarcMut<'_, T> {
    fn device_ptr_mut<'a>(&'a mut self, stream: &'a CudaStream) -> (CUdeviceptr, SyncOnDrop<'a>) {
        self.0.lend(stream, true)
    }
}
