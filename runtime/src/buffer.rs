//! Typed arrays in memory that a device manages.

use std::marker::PhantomData;
use std::ops::{Bound, RangeBounds};
use std::sync::Arc;

use nestrel_dsl::ir::MAX_RANK;
use nestrel_dsl::{Data, Error, ErrorKind, Item, Result};

use crate::Device;
use crate::args::{ArrayArg, ArrayArgMut, CudarcMut, CudarcRef, Owner, RawArray};
use crate::backend::MemoryKind;
use crate::graph::{gate, recording};
use crate::memory::{self, Allocation, Side, Span, transfer};
use crate::stream::Stream;

/// An array that stays on the device between calls. Make one with [`Device::upload`] or
/// [`Device::zeros`].
///
/// Any stream of its device may use it, and their work is ordered for you. The last parameter
/// tells a buffer from a [`DeviceView`], a [`DeviceViewMut`], a [`PinnedBuffer`] and a
/// [`ManagedBuffer`], which share these methods.
pub struct DeviceBuffer<T, const RANK: usize, Kind = ()> {
    memory: Arc<Allocation>,
    span: Span,
    types: PhantomData<(T, Kind)>,
}

/// A part of a buffer, from [`DeviceBuffer::slice`].
pub type DeviceView<'a, T, const RANK: usize> = DeviceBuffer<T, RANK, &'a ()>;
/// A part of a buffer that can be written, from [`DeviceBuffer::slice_mut`].
pub type DeviceViewMut<'a, T, const RANK: usize> = DeviceBuffer<T, RANK, &'a mut ()>;
/// Page-locked host memory, from [`Device::pinned`], which is copied at the full rate of the bus.
pub type PinnedBuffer<T, const RANK: usize> = DeviceBuffer<T, RANK, Pinned>;
/// Memory that both the host and kernels use in place, from [`Device::managed`].
pub type ManagedBuffer<T, const RANK: usize> = DeviceBuffer<T, RANK, Managed>;

pub enum Pinned {}
pub enum Managed {}

/// The kinds of buffer that have their elements to themselves.
#[diagnostic::on_unimplemented(message = "this view is read-only; take one with `slice_mut`")]
pub trait Exclusive {}
impl Exclusive for () {}
impl Exclusive for &mut () {}
impl Exclusive for Pinned {}
impl Exclusive for Managed {}

/// The kinds of buffer that the host can address.
#[diagnostic::on_unimplemented(message = "the host cannot address this buffer; use `to_vec`")]
pub trait OnHost: Exclusive {}
impl OnHost for Pinned {}
impl OnHost for Managed {}

impl<T: Data, const RANK: usize, Kind> DeviceBuffer<T, RANK, Kind> {
    /// A buffer with any contents, which the caller must fill.
    pub(crate) fn new(stream: &Arc<Stream>, kind: MemoryKind, shape: &[usize]) -> Result<Self> {
        const { assert!(RANK <= MAX_RANK, "an array has at most 8 axes") };
        const {
            assert!(
                RANK + T::DATA_FORM.axes().len() <= MAX_RANK,
                "an element that is no scalar takes some of the 8 axes"
            )
        };
        const {
            assert!(
                size_of::<T>() > 0 && align_of::<T>() <= 64,
                "an element has some bytes, and is aligned to at most 64"
            )
        };
        if let Some(hidden) =
            T::DATA_FORM.has_invalid_bits.then(T::data_layout).and_then(|it| it.hidden())
        {
            let message = format!(
                "rustc does not say where this `{hidden}` keeps its variant; declare an enum of your own"
            );
            return Err(Error::new(ErrorKind::Shape, message));
        }
        let width = size_of::<T>();
        let memory = Allocation::new(stream, kind, memory::count(shape, width)? * width)?;
        Ok(Self { span: Span::dense(memory.address(), width, shape), memory, types: PhantomData })
    }

    pub(crate) fn over(memory: Arc<Allocation>, span: Span) -> Self {
        Self { memory, span, types: PhantomData }
    }

    pub(crate) fn into_parts(self) -> (Arc<Allocation>, Span) {
        (self.memory, self.span)
    }

    pub(crate) fn zeros(stream: &Arc<Stream>, kind: MemoryKind, shape: &[usize]) -> Result<Self> {
        let buffer = Self::new(stream, kind, shape)?;
        let (address, bytes) = (buffer.span.address, buffer.span.bytes());
        // SAFETY: the memory is new, and the host can address all but the first kind.
        unsafe {
            match kind {
                MemoryKind::Device if recording::is_active() => {
                    buffer.lent(true).acquire(stream, true)?;
                    stream.zero(address, bytes)?;
                    recording::suspended(|| stream.zero(address, bytes))?;
                }
                MemoryKind::Device => stream.zero(address, bytes)?,
                _ => std::ptr::write_bytes(address as *mut u8, 0, bytes),
            }
        }
        Ok(buffer)
    }

    #[inline]
    pub(crate) fn lent(&self, writable: bool) -> RawArray<'_> {
        RawArray::new::<T>(self.span, writable, Owner::Buffer(&self.memory))
    }

    /// The extent of each axis.
    pub fn shape(&self) -> [usize; RANK] {
        std::array::from_fn(|axis| self.span.shape()[axis])
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.span.len()
    }

    /// Whether there are no elements.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The device that made the buffer. The buffer's own methods run on its stream.
    pub fn device(&self) -> Device {
        Device { stream: self.memory.home.clone() }
    }

    /// Waits for the buffer's kernels, and returns its elements in row-major order.
    pub fn to_vec(&self) -> Result<Vec<T>> {
        let mut elements = Vec::new();
        memory::make_room(&mut elements, self.len())?;
        let span = self.span.to_dense(elements.as_mut_ptr() as u64);
        copy(&self.memory.home, RawArray::new::<T>(span, true, Owner::Host), self.lent(false))?;
        // SAFETY: the copy has filled that many elements with valid values.
        unsafe { elements.set_len(self.len()) };
        Ok(elements)
    }

    /// Copies the elements to an array of the same shape, and waits as [`Self::copy_from`] does.
    pub fn download(&self, to: &mut (impl ArrayArgMut<T, RANK> + ?Sized)) -> Result<()> {
        copy(&self.memory.home, to.raw_mut().of_rank::<T>(RANK)?, self.lent(false))
    }

    /// The elements whose subscript on `axis` lies in `range`.
    pub fn slice(
        &self,
        axis: usize,
        range: impl RangeBounds<usize>,
    ) -> Result<DeviceView<'_, T, RANK>> {
        self.part(axis, (range.start_bound().cloned(), range.end_bound().cloned()))
    }

    /// The elements whose subscript on `axis` is `position`, without that axis. `LOWER` is one less
    /// than `RANK`, and is mostly inferred.
    pub fn index_axis<const LOWER: usize>(
        &self,
        axis: usize,
        position: usize,
    ) -> Result<DeviceView<'_, T, LOWER>> {
        self.without(axis, position)
    }

    /// The same elements in row-major order, in another shape. The buffer must have no gaps.
    pub fn reshape<const NEW: usize>(&self, shape: [usize; NEW]) -> Result<DeviceView<'_, T, NEW>> {
        self.in_shape(shape)
    }

    /// Lends a dense buffer on a GPU to cudarc, whose libraries take it as flat input.
    pub fn as_cudarc(&self) -> Result<CudarcRef<'_, T>>
    where
        T: nestrel_dsl::Element,
    {
        CudarcRef::new(&self.memory, &self.span, false)
    }

    fn without<const LOWER: usize, View>(
        &self,
        axis: usize,
        position: usize,
    ) -> Result<DeviceBuffer<T, LOWER, View>> {
        const { assert!(LOWER + 1 == RANK, "indexing a buffer takes away one axis") };
        let DeviceBuffer { memory, span, .. } =
            self.part::<()>(axis, (Bound::Included(position), Bound::Included(position)))?;
        Ok(DeviceBuffer { memory, span: span.index(axis, 0), types: PhantomData })
    }

    fn in_shape<const NEW: usize, View>(
        &self,
        shape: [usize; NEW],
    ) -> Result<DeviceBuffer<T, NEW, View>> {
        const { assert!(NEW <= MAX_RANK, "an array has at most 8 axes") };
        let why = match memory::count(&shape, size_of::<T>()) {
            Ok(count) if count == self.len() && self.span.is_dense() => {
                let span = Span::dense(self.span.address, size_of::<T>(), &shape);
                return Ok(DeviceBuffer { memory: self.memory.clone(), span, types: PhantomData });
            }
            Ok(count) if count == self.len() => "it has gaps; copy it to a buffer of its own first",
            _ => "the numbers of elements differ",
        };
        let message =
            format!("cannot give a buffer of shape {:?} the shape {shape:?}: {why}", self.shape());
        Err(Error::new(ErrorKind::Shape, message))
    }

    fn part<View>(
        &self,
        axis: usize,
        range: (Bound<usize>, Bound<usize>),
    ) -> Result<DeviceBuffer<T, RANK, View>> {
        let shape = self.shape();
        let Some(&extent) = shape.get(axis) else {
            let message = format!("a buffer of shape {shape:?} has no axis {axis}");
            return Err(Error::new(ErrorKind::Shape, message));
        };
        let start = match range.0 {
            Bound::Included(start) => start as u128,
            Bound::Excluded(start) => start as u128 + 1,
            Bound::Unbounded => 0,
        };
        let end = match range.1 {
            Bound::Included(end) => end as u128 + 1,
            Bound::Excluded(end) => end as u128,
            Bound::Unbounded => extent as u128,
        };
        if start > end || end > extent as u128 {
            let message =
                format!("{start}..{end} is out of range for axis {axis} of shape {shape:?}");
            return Err(Error::new(ErrorKind::OutOfBounds, message));
        }
        let span = self.span.slice(axis, start as usize..end as usize);
        Ok(DeviceBuffer { memory: self.memory.clone(), span, types: PhantomData })
    }
}

impl<T: Data, const RANK: usize, Kind: Exclusive> DeviceBuffer<T, RANK, Kind> {
    /// Copies an array of the same shape into the buffer.
    ///
    /// Between buffers, pinned ones included, it returns at once and copies in stream order. With
    /// any other host memory it waits.
    pub fn copy_from(&mut self, source: &(impl ArrayArg<T, RANK> + ?Sized)) -> Result<()> {
        copy(&self.memory.home, self.lent(true), source.raw().of_rank::<T>(RANK)?)
    }

    /// As [`Self::slice`], for a part that is written.
    pub fn slice_mut(
        &mut self,
        axis: usize,
        range: impl RangeBounds<usize>,
    ) -> Result<DeviceViewMut<'_, T, RANK>> {
        self.part(axis, (range.start_bound().cloned(), range.end_bound().cloned()))
    }

    /// As [`Self::index_axis`], for a part that is written.
    pub fn index_axis_mut<const LOWER: usize>(
        &mut self,
        axis: usize,
        position: usize,
    ) -> Result<DeviceViewMut<'_, T, LOWER>> {
        self.without(axis, position)
    }

    /// As [`Self::reshape`], for elements that are written.
    pub fn reshape_mut<const NEW: usize>(
        &mut self,
        shape: [usize; NEW],
    ) -> Result<DeviceViewMut<'_, T, NEW>> {
        self.in_shape(shape)
    }

    /// As [`Self::as_cudarc`], for an output.
    pub fn as_cudarc_mut(&mut self) -> Result<CudarcMut<'_, T>>
    where
        T: nestrel_dsl::Element,
    {
        CudarcRef::new(&self.memory, &self.span, true).map(CudarcRef::into_mut)
    }
}

impl<T: Data, const RANK: usize, Kind: OnHost> DeviceBuffer<T, RANK, Kind> {
    /// Waits for the work that writes the buffer, and gives its elements in row-major order.
    pub fn as_slice(&self) -> Result<&[T]> {
        self.memory.wait(self.lent(false).record.is_some())?;
        // SAFETY: no device is at work on it, and this writes only where no borrow can have seen.
        unsafe { self.lent(false).mend() };
        // SAFETY: the elements are dense and valid, and a new writer would need `&mut self`.
        Ok(unsafe { std::slice::from_raw_parts(self.span.address as *const T, self.len()) })
    }

    /// Waits for all work on the buffer, and gives its elements in row-major order.
    pub fn as_mut_slice(&mut self) -> Result<&mut [T]> {
        self.memory.wait(true)?;
        // SAFETY: no device is at work on it.
        unsafe { self.lent(true).mend() };
        // SAFETY: the elements are dense and valid, and no new work can start during the borrow.
        Ok(unsafe { std::slice::from_raw_parts_mut(self.span.address as *mut T, self.len()) })
    }
}

/// Copies between arrays of one type and rank, of which at least one is a buffer.
pub(crate) fn copy(
    stream: &Arc<Stream>,
    mut to: RawArray<'_>,
    mut from: RawArray<'_>,
) -> Result<()> {
    if to.span.shape() != from.span.shape() {
        let (to, from) = (to.span.shape(), from.span.shape());
        let message = format!("cannot copy an array of shape {from:?} to one of shape {to:?}");
        return Err(Error::new(ErrorKind::Shape, message));
    }
    from.check_device(stream, "the source")?;
    to.check_device(stream, "the destination")?;
    let _gate = (from.is_recorded() || to.is_recorded()).then(|| gate::enter(stream.context));
    from.acquire(stream, false)?;
    to.acquire(stream, true)?;
    // SAFETY: both are borrowed, and they track the stream's work unless we wait for it.
    let mut outcome =
        unsafe { transfer::copy(stream, (to.span, to.side()), (from.span, from.side())) };
    if from.side() == Side::Pageable {
        outcome = outcome.and(stream.synchronize());
    }
    if matches!(to.owner, Owner::Host) {
        // SAFETY: it is borrowed mutably, and a copy to the host's own memory has waited.
        unsafe { to.mend() };
    }
    outcome.and(from.release(stream)).and(to.release(stream))
}

/// A buffer of small arrays counts as one with their axes after its own.
macro_rules! arguments {
    ($([$($generics:tt)*] $element:ty, $own:tt => $rank:expr;)*) => {$(
        impl<T: Item, $($generics)*, Kind> ArrayArg<T, { $rank }> for DeviceBuffer<$element, $own, Kind> {
            #[inline]
            fn raw(&self) -> RawArray<'_> {
                self.lent(false)
            }
        }

        impl<T: Item, $($generics)*, Kind: Exclusive> ArrayArgMut<T, { $rank }> for DeviceBuffer<$element, $own, Kind> {
            #[inline]
            fn raw_mut(&mut self) -> RawArray<'_> {
                self.lent(true)
            }
        }
    )*};
    ($($own:tt)*) => {$(
        arguments! {
            [const A: usize] [T; A], $own => $own + 1;
            [const A: usize, const B: usize] [[T; B]; A], $own => $own + 2;
        }
    )*};
}

arguments!(0 1 2 3 4 5 6);

impl<T: Item, const RANK: usize, Kind> ArrayArg<T, RANK> for DeviceBuffer<T, RANK, Kind> {
    #[inline]
    fn raw(&self) -> RawArray<'_> {
        self.lent(false)
    }
}

impl<T: Item, const RANK: usize, Kind: Exclusive> ArrayArgMut<T, RANK>
    for DeviceBuffer<T, RANK, Kind>
{
    #[inline]
    fn raw_mut(&mut self) -> RawArray<'_> {
        self.lent(true)
    }
}

impl<T: Data, const RANK: usize, Kind> std::fmt::Debug for DeviceBuffer<T, RANK, Kind> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Allocation { kind, home, .. } = &*self.memory;
        let form = T::DATA_FORM;
        let element = if form.axes().is_empty() {
            form.word().to_string()
        } else {
            std::any::type_name::<T>().into()
        };
        write!(f, "{kind:?}Buffer([{element}; {:?}] on {})", self.shape(), home.context.name)
    }
}
