//! What a device has to provide. Everything above this is shared by all three.

pub mod cpu;
pub mod cuda;
pub mod host;

use std::sync::Arc;

pub use cpu::{CpuEntry, CpuLoader, CpuModule};
use cudarc::driver::CudaStream;
use nestrel_dsl::Result;

use crate::host::{Frame, Loaded};
use crate::stream::Stream;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MemoryKind {
    Device,
    /// Host memory that the device can copy without the host's help.
    Pinned,
    /// Memory that both sides can address.
    Managed,
}

/// A copy of `count` rows of `bytes` each. Each side is an address, and the distance in bytes
/// between its rows.
#[derive(Clone, Copy)]
pub struct Rows {
    pub to: (u64, usize),
    pub from: (u64, usize),
    pub bytes: usize,
    pub count: usize,
}

impl Rows {
    /// The destination and the source of each row.
    fn each(self) -> impl Iterator<Item = (u64, u64)> {
        let at = |(address, pitch): (u64, usize), row: usize| address + (row * pitch) as u64;
        (0..self.count).map(move |row| (at(self.to, row), at(self.from, row)))
    }

    /// # Safety
    /// As for [`Backend::copy_rows`].
    unsafe fn one_by_one(self, backend: &(impl Backend + ?Sized)) -> Result<()> {
        // SAFETY: the caller's promise.
        self.each().try_for_each(|(to, from)| unsafe { backend.copy(to, from, self.bytes) })
    }
}

/// One in-order queue of work on a device. Host and device share one space of addresses.
///
/// The unsafe methods need memory that is valid for the access until the queue has done the work.
/// Pageable memory that a copy reads may be reused as soon as the method returns.
pub trait Backend: Send + Sync {
    /// Gives at least one byte, aligned to 64 or more, or `None` if there is not enough.
    fn allocate(&self, kind: MemoryKind, bytes: usize) -> Result<Option<u64>>;
    /// Takes back what `allocate` gave, which no queue may be using.
    unsafe fn release(&self, kind: MemoryKind, address: u64, bytes: usize);
    unsafe fn copy(&self, to: u64, from: u64, bytes: usize) -> Result<()>;
    unsafe fn copy_rows(&self, rows: Rows) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { rows.one_by_one(self) }
    }
    unsafe fn zero(&self, address: u64, bytes: usize) -> Result<()>;
    /// Marks the end of the work so far.
    fn mark(&self, timed: bool) -> Result<Mark>;
    /// Holds back later work until `other`, of the same device, has done its work so far.
    fn follow(&self, other: &dyn Backend) -> Result<()>;
    fn synchronize(&self) -> Result<()>;
    fn cuda(&self) -> Option<&Arc<CudaStream>> {
        None
    }
}

/// A point in a queue.
pub enum Mark {
    Passed(std::time::Instant),
    Event(cuda::Event),
}

impl Mark {
    pub fn wait(&self) -> Result<()> {
        match self {
            Self::Passed(_) => Ok(()),
            Self::Event(event) => event.wait(),
        }
    }

    /// Waits for this timed mark, and gives the device's time since an earlier one.
    pub fn since(&self, start: &Self) -> Result<std::time::Duration> {
        match (start, self) {
            (Self::Passed(start), Self::Passed(end)) => Ok(*end - *start),
            (Self::Event(start), Self::Event(end)) => end.since(start),
            _ => unreachable!("one queue makes one kind of mark"),
        }
    }
}

/// One run of the launch at `position` in `Plan::launches`.
#[derive(Clone, Copy)]
pub struct Grid {
    pub position: usize,
    pub blocks: u64,
    pub shared_bytes: u64,
    /// Whether it may start before the end of the launch before it, which is of the same call.
    pub is_early: bool,
}

/// The launches of one executable.
pub trait Code: Send + Sync {
    /// # Safety
    /// `self` must be the code of `of`, loaded on the device of `on`, and `frame` must hold the
    /// launch's arguments as the host program made them.
    unsafe fn launch(&self, on: &Stream, of: &Loaded, grid: Grid, frame: &mut Frame) -> Result<()>;

    fn cuda(&self) -> Option<&cuda::Module> {
        None
    }
}
