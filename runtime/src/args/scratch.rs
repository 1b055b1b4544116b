//! Copies of a call's arguments on the device, on which a kernel can be tried.

use std::sync::Arc;

use nestrel_dsl::Result;

use super::{Arg, Owner, Passed, RawArray};
use crate::backend::MemoryKind;
use crate::graph::recording;
use crate::memory::{Allocation, Side, Span};
use crate::{Device, buffer};

pub struct Scratch<'a, 'b> {
    originals: &'a [Arg<'b>],
    /// One for each array among them.
    memories: Vec<Arc<Allocation>>,
}

impl<'a, 'b> Scratch<'a, 'b> {
    /// Takes arguments that a `Caller` has accepted.
    pub fn new(device: &Device, originals: &'a [Arg<'b>]) -> Result<Self> {
        recording::refuse("tune a kernel")?;
        let allocate = |array: &RawArray<'_>| {
            Allocation::new(
                &device.stream,
                MemoryKind::Device,
                span_like(array, 0).reach() * array.span.width,
            )
        };
        let memories =
            originals.iter().filter_map(Arg::as_array).map(allocate).collect::<Result<_>>()?;
        let scratch = Self { originals, memories };
        scratch.fill(|_| true).map(|()| scratch)
    }

    /// The copies, with whatever an earlier call wrote undone.
    pub fn fresh(&mut self) -> Result<Vec<Arg<'_>>> {
        self.fill(|array| array.writable)?;
        let mut memories = self.memories.iter();
        let copy = |arg: &Arg<'_>| match &arg.0 {
            Passed::Scalar(value) => Some(Arg(Passed::Scalar(*value))),
            Passed::Array(array) => Some(Arg(Passed::Array(lying_in(array, memories.next()?)))),
        };
        Ok(self.originals.iter().filter_map(copy).collect())
    }

    fn fill(&self, wanted: impl Fn(&RawArray<'_>) -> bool) -> Result<()> {
        let pairs = self.originals.iter().filter_map(Arg::as_array).zip(&self.memories);
        pairs.filter(|(array, _)| wanted(array)).try_for_each(|(array, memory)| {
            let owner = match &array.owner {
                Owner::Host => Owner::Host,
                Owner::Buffer(memory) => Owner::Buffer(memory),
                Owner::Cudarc(slice) => Owner::Cudarc(*slice),
                Owner::CudarcMut(slice) => Owner::Cudarc(&**slice),
            };
            let from =
                RawArray { ty: array.ty, span: array.span, writable: false, owner, record: None };
            buffer::copy(&memory.home, lying_in(array, memory), from)
        })
    }
}

/// Dense, unless the code for `like` counts on aligned rows with gaps between them.
fn span_like(like: &RawArray<'_>, address: u64) -> Span {
    let (span, mut shape) = (like.span, like.span.shape().to_vec());
    match shape.last_mut() {
        Some(last)
            if like.side() == Side::Device && !span.is_dense() && span.has_aligned_rows() =>
        {
            let length = std::mem::replace(last, (*last + 1).next_multiple_of(16 / span.width));
            Span::dense(address, span.width, &shape).slice(shape.len() - 1, 0..length)
        }
        _ => span.to_dense(address),
    }
}

fn lying_in<'m>(like: &RawArray<'_>, memory: &'m Arc<Allocation>) -> RawArray<'m> {
    let span = span_like(like, memory.address());
    RawArray { ty: like.ty, span, writable: true, owner: Owner::Buffer(memory), record: None }
}
