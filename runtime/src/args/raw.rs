//! A borrowed array, whatever its Rust type.

use std::fmt::Display;
use std::sync::Arc;

use cudarc::driver::CudaStream;
use nestrel_dsl::ir::{MAX_RANK, Type};
use nestrel_dsl::{Data, Error, ErrorKind, Layout, Result};

use super::interop::Foreign;
use crate::backend::{MemoryKind, cuda};
use crate::context::Kind;
use crate::graph::recording;
use crate::memory::{Allocation, Side, Span};
use crate::stream::Stream;

/// Its span is valid for `'a`. One that is writable has its elements to itself, and none twice. One
/// that is not in the caller's own host memory has positive strides, the last of them 1.
pub struct RawArray<'a> {
    pub(crate) ty: Type,
    pub(crate) span: Span,
    pub(crate) writable: bool,
    pub(crate) owner: Owner<'a>,
    /// For a record of which some bits are no value, its layout and the number of its axes.
    pub(crate) record: Option<(fn() -> nestrel_dsl::data::Layout, usize)>,
}

pub enum Owner<'a> {
    Host,
    Buffer(&'a Arc<Allocation>),
    Cudarc(&'a dyn Foreign),
    CudarcMut(&'a mut dyn Foreign),
}

impl<'a> RawArray<'a> {
    #[inline]
    pub(crate) fn new<T: Data>(span: Span, writable: bool, owner: Owner<'a>) -> Self {
        let (form, ty) = (const { &T::DATA_FORM }, T::DATA_FORM.word());
        let span =
            if form.axes().is_empty() { span } else { span.in_words(ty.bytes(), form.axes()) };
        let record = (form.has_invalid_bits && ty != Type::Bool)
            .then_some((T::data_layout as _, form.axes().len()));
        Self { ty, span, writable, owner, record }
    }

    #[inline]
    pub(crate) fn side(&self) -> Side {
        match self.owner {
            Owner::Host => Side::Pageable,
            Owner::Buffer(memory) if memory.kind == MemoryKind::Pinned => Side::Pinned,
            _ => Side::Device,
        }
    }

    /// Whether launches can use the array as it lies.
    #[inline]
    pub(crate) fn is_resident(&self, stream: &Stream) -> bool {
        self.side() == Side::Device
            || (matches!(stream.context.kind, Kind::Cpu) && self.span.is_dense())
    }

    /// How launches will see the array.
    #[inline]
    pub(crate) fn layout(&self, stream: &Stream) -> Layout {
        match &self.span {
            span if !self.is_resident(stream) || span.len() == 0 => Layout::Aligned,
            span if !span.is_dense() && span.has_aligned_rows() => Layout::AlignedRows,
            span if !span.is_dense() => Layout::Strided,
            span if span.address % 16 == 0 => Layout::Aligned,
            _ => Layout::Dense,
        }
    }

    /// Refuses an array of another rank than its type promises, as one of `IxDyn` can be.
    pub(crate) fn of_rank<T: Data>(self, rank: usize) -> Result<Self> {
        match self.span.rank.saturating_sub(T::DATA_FORM.axes().len()) {
            _ if self.span.rank > MAX_RANK
                && rank <= MAX_RANK
                && !T::DATA_FORM.axes().is_empty() =>
            {
                Err(Error::new(
                    ErrorKind::Shape,
                    "an array has at most 8 axes, and an element that is no scalar takes some",
                ))
            }
            actual if actual == rank => Ok(self),
            actual => {
                let message = format!("the array must have rank {rank}, but has rank {actual}");
                Err(Error::new(ErrorKind::Shape, message))
            }
        }
    }

    fn foreign_stream(&self) -> Option<&CudaStream> {
        match &self.owner {
            Owner::Cudarc(slice) => Some(slice.own_stream()),
            Owner::CudarcMut(slice) => Some(slice.own_stream()),
            Owner::Host | Owner::Buffer(_) => None,
        }
    }

    #[inline]
    pub(crate) fn check_device(&self, stream: &Stream, name: impl Display) -> Result<()> {
        let here = stream.context;
        let there = match (&self.owner, self.foreign_stream(), &here.kind) {
            (Owner::Buffer(memory), ..) if memory.home.context.id() != here.id() => {
                memory.home.context.name.clone()
            }
            (_, Some(own), Kind::Cuda(ours, _)) if own.context().cu_ctx() == ours.cu_ctx() => {
                return Ok(());
            }
            (_, Some(own), _) => format!("another context, of cuda:{}", own.context().ordinal()),
            _ => return Ok(()),
        };
        let message = format!("{name} belongs to {there}, not to {}; upload a copy", here.name);
        Err(Error::new(ErrorKind::WrongDevice, message))
    }

    /// Orders the later work of `stream` after what other streams do with the array.
    #[inline]
    pub(crate) fn acquire(&self, stream: &Arc<Stream>, write: bool) -> Result<()> {
        if recording::is_active() {
            self.record(stream, write)?;
        }
        if let Owner::Buffer(memory) = self.owner {
            return memory.acquire(stream, write);
        }
        let streams = self.foreign_stream().zip(stream.backend.cuda());
        streams.map_or(Ok(()), |(theirs, ours)| cuda::follow(ours, theirs))
    }

    /// Has this thread's recording keep the array alive. The host must be unable to borrow its
    /// elements, since a replay borrows nothing.
    #[cold]
    fn record(&self, stream: &Stream, write: bool) -> Result<()> {
        match self.owner {
            Owner::Buffer(memory) if memory.kind == MemoryKind::Device => {
                recording::with(|recording| {
                    recording.check(stream).map(|()| recording.keep(memory, write))
                })
                .unwrap_or(Ok(()))
            }
            _ => recording::refuse("use an array that is not a `DeviceBuffer` or a view of one"),
        }
    }

    #[inline]
    pub(crate) fn is_recorded(&self) -> bool {
        matches!(self.owner, Owner::Buffer(memory) if memory.is_recorded())
    }

    /// Orders cudarc's later work on the array after the work of `stream` so far.
    #[inline]
    pub(crate) fn release(&mut self, stream: &Stream) -> Result<()> {
        let Some(theirs) = self.foreign_stream() else { return Ok(()) };
        stream.backend.cuda().map_or(Ok(()), |ours| cuda::follow(theirs, ours))?;
        match &mut self.owner {
            Owner::Cudarc(slice) => slice.note_read(),
            Owner::CudarcMut(slice) => slice.note_write(),
            Owner::Host | Owner::Buffer(_) => {}
        }
        Ok(())
    }
}
