//! Nestrel's buffers, CUDA backend and simulator. Use it through the `nestrel` crate.
//!
//! A call goes from `host::Caller`, which checks the arguments, to the host interpreter, which
//! queues work on a `stream::Stream` over one of the backends.

mod args;
mod backend;
mod buffer;
mod context;
mod counters;
mod deferred;
mod device;
mod dlpack;
mod graph;
mod host;
mod memory;
mod profile;
mod sim;
#[cfg(test)]
mod sketch;
mod stored;
mod stream;
mod vm;

use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

pub use args::{Arg, ArrayArg, ArrayArgMut, CudarcMut, CudarcRef, Flat, FlatHost, Shaped};
pub use buffer::{DeviceBuffer, DeviceView, DeviceViewMut, ManagedBuffer, PinnedBuffer};
pub use counters::Counters;
pub use device::Device;
pub use graph::Graph;
pub use host::Results;
pub use memory::MemoryUse;
pub use profile::{LaunchTime, Profile};
pub use stored::precompiled::Precompiled;

/// What the `nestrel` crate needs to join the runtime to the compiler.
#[doc(hidden)]
pub mod glue {
    pub use crate::args::{
        ByValue, Passes, PassesMut, RawArray, Scratch, alone, alone_mut, by_value, elements_of,
    };
    pub use crate::backend::cuda::{count as gpu_count, driver_version};
    pub use crate::backend::{CpuEntry, CpuLoader, CpuModule};
    pub use crate::device::{count_variant, identity, is_simulator};
    pub use crate::host::{Caller, Loaded, capture_output, elements_in, returned};
    pub use crate::stored::installed::{Saved, find_saved, shared_bytes};
    pub use crate::stored::precompiled::{precompiled, variants_in};
    pub use crate::stored::{
        DRAFT_PREFIX, Digest, hash, key, key_of_version_1, seal, strip, unseal, write_whole,
    };
}

/// Takes a lock whose data a panic cannot leave half changed.
#[doc(hidden)]
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn cores() -> usize {
    static CORES: OnceLock<usize> = OnceLock::new();
    *CORES.get_or_init(|| std::thread::available_parallelism().map_or(1, usize::from))
}
