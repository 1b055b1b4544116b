//! Moves pageable memory of any strides to and from the device.
//!
//! The driver copies pageable memory on one thread. Here several threads each pack chunks into two
//! pinned buffers in turn, so that one is filled while the other crosses the bus.

use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering};

use nestrel_dsl::Result;

use super::span::Axes;
use super::{Side, Span};
use crate::backend::{Mark, MemoryKind};
use crate::context::Kind;
use crate::stream::Stream;
use crate::{cores, lock};

const CHUNK_BYTES: usize = 2 << 20;
/// A thread must move this much to be worth starting.
const BYTES_PER_THREAD: usize = 4 * CHUNK_BYTES;
/// Enough to fill a PCIe 5 bus.
const MOST_THREADS: usize = 12;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Direction {
    /// From the pageable array.
    In,
    /// To the pageable array.
    Out,
}

pub struct Transfer<'s> {
    stream: &'s Stream,
    direction: Direction,
    host: Span,
    axes: Axes<1>,
    next_chunk: AtomicUsize,
}

/// A pinned buffer, with the chunk that is on its way and the end of that copy.
struct Stage<'s> {
    stream: &'s Stream,
    address: u64,
    pending: Option<(Range<usize>, Mark)>,
}

impl<'s> Stage<'s> {
    fn new(stream: &'s Stream) -> Result<Self> {
        let idle = lock(&stream.context.staging).pop();
        let address = idle.map_or_else(|| stream.reserve(MemoryKind::Pinned, CHUNK_BYTES), Ok)?;
        Ok(Self { stream, address, pending: None })
    }

    /// Keeps an idle buffer for later. One that an error leaves in use is never reused.
    fn retire(self) {
        let mut idle = lock(&self.stream.context.staging);
        if idle.len() < 2 * MOST_THREADS {
            return idle.push(self.address);
        }
        drop(idle);
        // SAFETY: the buffer is idle and ours.
        unsafe { self.stream.backend.release(MemoryKind::Pinned, self.address, CHUNK_BYTES) };
    }
}

impl<'s> Transfer<'s> {
    /// Takes a span that is not empty.
    pub fn new(stream: &'s Stream, direction: Direction, host: Span) -> Self {
        Self { stream, direction, host, axes: Axes::new([&host]), next_chunk: AtomicUsize::new(0) }
    }

    /// Copies to or from the dense array at `address`.
    ///
    /// # Safety
    /// As for [`copy`](super::transfer::copy).
    pub unsafe fn run(&self, address: u64, side: Side) -> Result<()> {
        let (stream, bytes) = (self.stream, self.host.bytes());
        // SAFETY: the caller's promise; the threads take different chunks.
        unsafe {
            if side != Side::Device || matches!(stream.context.kind, Kind::Cpu) {
                if side == Side::Pinned {
                    stream.synchronize()?;
                }
                self.on_threads(|| {
                    while let Some(chunk) = self.take_chunk() {
                        self.convert(address + (chunk.start * self.host.width) as u64, chunk);
                    }
                    Ok(())
                })
            } else if bytes > CHUNK_BYTES || !self.host.is_dense() {
                self.on_threads(|| self.stage(address))
            } else {
                let sent = self.send(self.host.address, address, bytes);
                sent.and(if self.direction == Direction::Out {
                    stream.synchronize()
                } else {
                    Ok(())
                })
            }
        }
    }

    fn on_threads(&self, work: impl Fn() -> Result<()> + Sync) -> Result<()> {
        let threads = self.host.bytes().div_ceil(BYTES_PER_THREAD).min(cores()).min(MOST_THREADS);
        std::thread::scope(|scope| {
            // The work of a thread that cannot start falls to the others.
            let start = |_| std::thread::Builder::new().spawn_scoped(scope, &work).ok();
            let helpers: Vec<_> = (1..threads).filter_map(start).collect();
            helpers.into_iter().fold(work(), |outcome, helper| {
                outcome.and(helper.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
            })
        })
    }

    /// The next elements to move, counted in row-major order.
    fn take_chunk(&self) -> Option<Range<usize>> {
        let (len, step) = (self.host.len(), CHUNK_BYTES / self.host.width);
        let start = self.next_chunk.fetch_add(step, Ordering::Relaxed);
        (start < len).then(|| start..len.min(start + step))
    }

    unsafe fn send(&self, host: u64, device: u64, bytes: usize) -> Result<()> {
        let (to, from) =
            if self.direction == Direction::In { (device, host) } else { (host, device) };
        // SAFETY: the caller's promise.
        unsafe { self.stream.backend.copy(to, from, bytes) }
    }

    unsafe fn stage(&self, device: u64) -> Result<()> {
        let (width, inward) = (self.host.width, self.direction == Direction::In);
        let finish = |stage: &mut Stage<'_>| {
            let Some((chunk, end)) = stage.pending.take() else { return Ok(()) };
            end.wait()?;
            if !inward {
                // SAFETY: the chunk has arrived in the buffer.
                unsafe { self.convert(stage.address, chunk) };
            }
            Ok(())
        };
        let mut stages = std::collections::VecDeque::new();
        while let Some(chunk) = self.take_chunk() {
            let oldest = if stages.len() == 2 { stages.pop_front() } else { None };
            let mut stage = oldest.map_or_else(|| Stage::new(self.stream), Ok)?;
            finish(&mut stage)?;
            // SAFETY: the buffer is idle and holds a chunk, and the device array holds them all.
            unsafe {
                if inward {
                    self.convert(stage.address, chunk.clone());
                }
                self.send(
                    stage.address,
                    device + (chunk.start * width) as u64,
                    chunk.len() * width,
                )?;
            }
            stage.pending = Some((chunk, self.stream.backend.mark(false)?));
            stages.push_back(stage);
        }
        stages.into_iter().try_for_each(|mut stage| finish(&mut stage).map(|()| stage.retire()))
    }

    /// Packs these elements of the pageable array at `dense`, or unpacks them from there.
    unsafe fn convert(&self, mut dense: u64, mut elements: Range<usize>) {
        let (width, (row_len, [stride])) = (self.host.width, self.axes.inner);
        while !elements.is_empty() {
            let column = elements.start % row_len;
            let count = elements.len().min(row_len - column);
            let offset = self.axes.row(elements.start / row_len)[0] + column as i64 * stride as i64;
            let mut ends =
                [(dense, width as isize), (self.host.address.wrapping_add_signed(offset), stride)];
            if self.direction == Direction::Out {
                ends.reverse();
            }
            let [to, from] = ends;
            // SAFETY: both runs lie in their arrays.
            unsafe {
                match width {
                    _ if stride == width as isize => {
                        (to.0 as *mut u8).copy_from_nonoverlapping(from.0 as _, count * width);
                    }
                    1 => copy_run::<1>(to, from, count),
                    2 => copy_run::<2>(to, from, count),
                    4 => copy_run::<4>(to, from, count),
                    _ => copy_run::<8>(to, from, count),
                }
            }
            dense += (count * width) as u64;
            elements.start += count;
        }
    }
}

/// Each end is an address, and a stride in bytes.
unsafe fn copy_run<const WIDTH: usize>(to: (u64, isize), from: (u64, isize), count: usize) {
    let at = |(address, stride): (u64, isize), n: isize| {
        (address as *mut [u8; WIDTH]).wrapping_byte_offset(n * stride)
    };
    for n in 0..count as isize {
        // SAFETY: the caller's promise.
        unsafe { at(to, n).write(at(from, n).read()) };
    }
}
