//! Keeps a stream's freed device memory for its later work, which is ordered after the earlier.

use std::sync::Mutex;

use nestrel_dsl::Result;
use rustc_hash::FxHashMap;

use crate::backend::{Backend, MemoryKind};
use crate::lock;
use crate::stream::Stream;

const SMALLEST_BLOCK: usize = 512;
/// Larger blocks are rounded up to a multiple of this, and not to one of a few sizes.
const LARGEST_STEP: usize = 32 << 20;
/// A pool grows to this much beyond twice the most that was ever in use, and then starts afresh.
const SLACK: usize = 64 << 20;
/// Host memory is cheap to get again and scarce, so no larger block of it is kept.
const LARGEST_HOST_BLOCK: usize = 256 << 20;

/// Device memory from a pool. An empty one has no memory.
#[derive(Debug, PartialEq, Eq)]
pub struct Block {
    pub address: u64,
    pub bytes: usize,
}

impl Block {
    /// Its address is aligned and not null, like any other's.
    pub const EMPTY: Self = Self { address: SMALLEST_BLOCK as u64, bytes: 0 };

    /// Eight sizes to each doubling, so that a block wastes an eighth at most.
    pub fn size_for(bytes: usize) -> usize {
        let step = (bytes.next_power_of_two() / 16).clamp(SMALLEST_BLOCK, LARGEST_STEP);
        bytes.next_multiple_of(step)
    }
}

/// The device memory that a stream holds, in bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct MemoryUse {
    /// In buffers, graphs and running calls.
    pub in_use: usize,
    /// Kept for reuse, until [`Device::trim`](crate::Device::trim).
    pub idle: usize,
    /// The most that was ever in use at once.
    pub peak: usize,
}

pub struct Pool {
    keeps_large_blocks: bool,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// The addresses of the idle blocks of each size.
    idle: FxHashMap<usize, Vec<u64>>,
    usage: MemoryUse,
}

impl State {
    fn lend(&mut self, address: u64, bytes: usize) -> Block {
        self.usage.in_use += bytes;
        self.usage.peak = self.usage.peak.max(self.usage.in_use);
        Block { address, bytes }
    }
}

impl Pool {
    pub fn new(keeps_large_blocks: bool) -> Self {
        Self { keeps_large_blocks, state: Mutex::default() }
    }

    pub fn usage(&self) -> MemoryUse {
        lock(&self.state).usage
    }

    /// Takes a block of at least `needed` bytes, which must fit an `isize`.
    pub fn take(&self, stream: &Stream, needed: usize) -> Result<Block> {
        if needed == 0 {
            return Ok(Block::EMPTY);
        }
        stream.admit(needed)?;
        let bytes = Block::size_for(needed);
        let mut state = lock(&self.state);
        if let Some(address) = state.idle.get_mut(&bytes).and_then(Vec::pop) {
            state.usage.idle -= bytes;
            return Ok(state.lend(address, bytes));
        }
        let MemoryUse { in_use, idle, peak } = state.usage;
        drop(state);
        let wanted = in_use.saturating_add(bytes);
        if wanted.saturating_add(idle) > peak.max(wanted).saturating_mul(2).saturating_add(SLACK) {
            self.trim(&*stream.backend)?;
        }
        let (address, bytes) = match stream.backend.allocate(MemoryKind::Device, bytes)? {
            Some(address) => (address, bytes),
            None => (stream.reserve(MemoryKind::Device, needed)?, needed),
        };
        stream.tally.allocations.add(1);
        Ok(lock(&self.state).lend(address, bytes))
    }

    pub fn give(&self, backend: &dyn Backend, Block { address, bytes }: Block) {
        if bytes == 0 {
            return;
        }
        let mut state = lock(&self.state);
        state.usage.in_use -= bytes;
        if bytes == Block::size_for(bytes)
            && (self.keeps_large_blocks || bytes <= LARGEST_HOST_BLOCK)
        {
            state.usage.idle += bytes;
            state.idle.entry(bytes).or_default().push(address);
            return;
        }
        drop(state);
        if backend.synchronize().is_ok() {
            // SAFETY: the only stream that could use the block is idle.
            unsafe { backend.release(MemoryKind::Device, address, bytes) };
        }
    }

    pub fn trim(&self, backend: &dyn Backend) -> Result<()> {
        let mut state = lock(&self.state);
        if state.usage.idle == 0 {
            return Ok(());
        }
        state.usage.idle = 0;
        let idle = std::mem::take(&mut state.idle);
        drop(state);
        backend.synchronize()?;
        for (bytes, addresses) in idle {
            for address in addresses {
                // SAFETY: the only stream that could use the block has finished with it.
                unsafe { backend.release(MemoryKind::Device, address, bytes) };
            }
        }
        Ok(())
    }
}
