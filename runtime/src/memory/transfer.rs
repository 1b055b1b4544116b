//! Copies between any two arrays.

use nestrel_dsl::Result;

use super::span::Axes;
use super::staging::{Direction, Transfer};
use super::{Side, Span};
use crate::backend::Rows;
use crate::graph::recording;
use crate::stream::Stream;

/// Copies one array to another, in stream order. A pageable destination is filled on return.
///
/// # Safety
/// The spans must be valid, distinct, and of one element type. They must have one shape, or one
/// length if either is dense. One that is not pageable must have positive strides, the last of
/// them 1. The source must stay valid until the stream has done the work, unless it is known to be
/// the allocator's memory, which the driver reads at once; a caller's slice could be pinned.
pub unsafe fn copy(stream: &Stream, to: (Span, Side), from: (Span, Side)) -> Result<()> {
    let ((mut to, to_side), (mut from, from_side)) = (to, from);
    if to_side != Side::Device || from_side != Side::Device {
        recording::refuse("copy to or from the host, nor let it see what the device computes")?;
    }
    if from.len() == 0 {
        return Ok(());
    }
    if to.is_dense() {
        to = from.to_dense(to.address);
    } else if from.is_dense() {
        from = to.to_dense(from.address);
    }
    let tally = &stream.tally;
    if (to_side == Side::Device) != (from_side == Side::Device) {
        let (arrays, bytes) = match to_side {
            Side::Device => (&tally.uploads, &tally.uploaded_bytes),
            _ => (&tally.downloads, &tally.downloaded_bytes),
        };
        arrays.add(1);
        bytes.add(from.bytes());
    }
    let (direction, host, other, side) = match (to_side, from_side) {
        (Side::Pageable, Side::Pageable) if to.is_dense() => (Direction::In, from, to, to_side),
        (Side::Pageable, _) => (Direction::Out, to, from, from_side),
        (_, Side::Pageable) => (Direction::In, from, to, to_side),
        // SAFETY: the caller's promise.
        _ => return unsafe { copy_rows(stream, &to, &from) },
    };
    let transfer = Transfer::new(stream, direction, host);
    // SAFETY: the caller's promise, and the block has room for the whole array.
    unsafe {
        if other.is_dense() {
            return transfer.run(other.address, side);
        }
        let block = stream.allocate(other.bytes())?;
        let dense = other.to_dense(block.address);
        let staged = || transfer.run(block.address, Side::Device);
        let outcome = match direction {
            Direction::In => staged().and_then(|()| copy_rows(stream, &other, &dense)),
            Direction::Out => copy_rows(stream, &dense, &other).and_then(|()| staged()),
        };
        stream.free(block);
        outcome
    }
}

/// # Safety
/// As for [`copy`], with spans of one shape that are not pageable.
unsafe fn copy_rows(stream: &Stream, to: &Span, from: &Span) -> Result<()> {
    let mut axes = Axes::new([to, from]);
    let (bytes, (count, pitches)) = match axes.inner {
        (len, strides) if strides == [to.width as isize; 2] => {
            let bytes = len * to.width;
            (bytes, axes.outer.pop().unwrap_or((1, [bytes as isize; 2])))
        }
        column => (to.width, column),
    };
    (0..axes.rows()).try_for_each(|plane| {
        let offsets = axes.row(plane);
        let side = |span: &Span, n: usize| (span.address + offsets[n] as u64, pitches[n] as usize);
        // SAFETY: the caller's promise.
        unsafe { stream.copy_rows(Rows { to: side(to, 0), from: side(from, 1), bytes, count }) }
    })
}

/// Uploads dense pageable memory now, and records a copy from there to `to`.
///
/// # Safety
/// As for [`copy`], with the allocator's memory as the source.
pub unsafe fn record_constant(stream: &Stream, to: Span, from: Span) -> Result<()> {
    let uploaded = recording::with(|recording| {
        let constant = (from.to_dense(recording.reserve(from.bytes())?.address), Side::Device);
        // SAFETY: the caller's promise, and the block has room for the array.
        unsafe { copy(&recording.stream, constant, (from, Side::Pageable)) }.map(|()| constant)
    });
    // SAFETY: the caller's promise, and the recording owns the constant.
    unsafe { copy(stream, (to, Side::Device), uploaded.unwrap_or(Ok((from, Side::Pageable)))?) }
}

/// Zeroes the elements of an array on the device, and not its gaps.
///
/// # Safety
/// The span must be valid until the stream has done the work.
pub unsafe fn zero(stream: &Stream, span: &Span) -> Result<()> {
    // SAFETY: the caller's promise, and the block has room for the whole array.
    unsafe {
        if span.is_dense() {
            return stream.zero(span.address, span.bytes());
        }
        let block = stream.allocate(span.bytes())?;
        let zeroed = stream.zero(block.address, span.bytes());
        let outcome = zeroed.and_then(|()| copy_rows(stream, span, &span.to_dense(block.address)));
        stream.free(block);
        outcome
    }
}
