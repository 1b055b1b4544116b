//! One queue of work, with its pool and its counters.

use std::sync::{Arc, Mutex};

use nestrel_dsl::{Error, ErrorKind, Result};

use crate::backend::{Backend, Grid, MemoryKind, Rows};
use crate::context::{Context, Kind};
use crate::counters::Tally;
use crate::deferred::Deferred;
use crate::graph::{Step, recording};
use crate::host::{Frame, Loaded};
use crate::memory::{Block, Pool};
use crate::{lock, profile, sim};

pub struct Stream {
    pub context: &'static Context,
    pub backend: Box<dyn Backend>,
    pub pool: Pool,
    pub tally: Tally,
    pub deferred: Mutex<Deferred>,
    /// Tells the live streams of a context apart.
    pub number: usize,
}

impl Stream {
    pub fn new(context: &'static Context, backend: Box<dyn Backend>) -> Arc<Self> {
        let mut streams = lock(&context.streams);
        let vacant = streams.iter().position(|stream| stream.strong_count() == 0);
        let number = vacant.unwrap_or(streams.len());
        let pool = Pool::new(matches!(context.kind, Kind::Cuda(..)));
        let (tally, deferred) = Default::default();
        let stream = Arc::new(Self { context, backend, pool, tally, deferred, number });
        match vacant {
            Some(number) => streams[number] = Arc::downgrade(&stream),
            None => streams.push(Arc::downgrade(&stream)),
        }
        stream
    }

    /// Refuses an array that the simulator would take the machine's memory to watch.
    pub fn admit(&self, bytes: usize) -> Result<()> {
        if matches!(self.context.kind, Kind::Simulator) && bytes > sim::MAX_BYTES {
            let message = format!(
                "out of memory: an array of {bytes} bytes is past the simulator's limit of {} GiB; \
                 use smaller sizes, or `Device::cpu()`",
                sim::MAX_BYTES >> 30
            );
            return Err(Error::new(ErrorKind::OutOfMemory, message));
        }
        Ok(())
    }

    /// Memory straight from the system. Where there is too little, it empties the pools first.
    pub fn reserve(&self, kind: MemoryKind, bytes: usize) -> Result<u64> {
        self.admit(bytes)?;
        let mut address = self.backend.allocate(kind, bytes.max(1))?;
        if address.is_none() {
            self.context.trim()?;
            address = self.backend.allocate(kind, bytes.max(1))?;
        }
        address.ok_or_else(|| {
            let name = &self.context.name;
            let message = format!("out of memory: could not allocate {bytes} bytes on {name}");
            Error::new(ErrorKind::OutOfMemory, message)
        })
    }

    /// Memory for a temporary, ready for this stream's later work.
    pub fn allocate(&self, bytes: usize) -> Result<Block> {
        recording::with(|recording| recording.allocate(bytes))
            .unwrap_or_else(|| self.pool.take(self, bytes))
    }

    /// Takes back a temporary that only this stream's work so far may still use.
    pub fn free(&self, block: Block) {
        if recording::is_active() {
            recording::with(|recording| recording.free(block));
        } else {
            self.pool.give(&*self.backend, block);
        }
    }

    /// Adds a step to this thread's recording, if it is making one.
    #[inline]
    fn record(&self, step: impl FnOnce() -> Step) -> Option<Result<()>> {
        recording::with(|recording| recording.check(self).map(|()| recording.steps.push(step())))
    }

    /// # Safety
    /// As for [`Backend::zero`].
    pub unsafe fn zero(&self, address: u64, bytes: usize) -> Result<()> {
        if bytes == 0 {
            return Ok(());
        }
        // SAFETY: the caller's promise.
        (self.record(|| Step::Zero { address, bytes }))
            .unwrap_or_else(|| unsafe { self.backend.zero(address, bytes) })
    }

    /// # Safety
    /// As for [`Backend::copy_rows`].
    pub unsafe fn copy_rows(&self, rows: Rows) -> Result<()> {
        // SAFETY: the caller's promise.
        self.record(|| Step::Copy(rows)).unwrap_or_else(|| unsafe { self.backend.copy_rows(rows) })
    }

    /// # Safety
    /// As for [`Code::launch`](crate::backend::Code::launch).
    pub unsafe fn launch(&self, of: &Arc<Loaded>, grid: Grid, frame: &mut Frame) -> Result<()> {
        if let Some(recorded) =
            self.record(|| Step::Launch { of: of.clone(), grid, frame: frame.snapshot() })
        {
            return recorded;
        }
        self.tally.launches.add(1);
        // SAFETY: the caller's promise.
        let mut launch = || unsafe { of.code.launch(self, of, grid, frame) };
        let outcome = if profile::is_active() {
            profile::time(self, of, grid.position, launch)
        } else {
            launch()
        };
        outcome.map_err(|error| error.at(&of.program[of.plan.launches[grid.position].site]))
    }

    pub fn synchronize(&self) -> Result<()> {
        self.tally.waits.add(1);
        self.backend.synchronize()
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        lock(&self.deferred).clear(self);
        // Only a broken context fails here, and it takes its memory with it.
        let _ = self.pool.trim(&*self.backend);
    }
}
