//! Passes that decide where each loop runs and where each array lives, and lower the in-order
//! program to a host program of launches. `pipeline.rs` gives their order.
//!
//! From [`map`] until [`launch`], a *kernel* is a loop among the host's statements that is marked
//! `Parallel`, with one thread for each point of its band, or `Blocks`, with one block for each.

pub mod arguments;
pub mod extents;
pub mod faults;
pub mod flatten;
pub mod fold;
pub mod gather;
pub mod launch;
pub mod layers;
pub mod map;
pub mod prefetch;
pub mod printing;
pub mod product;
mod tile;
pub mod transfers;
pub mod unroll;
pub mod vectorise;

use nestrel_dsl::ir::{Loop, Mapping, StmtKind};

/// The most threads that a block is given. Every thread can then have all 255 registers.
const MAX_THREADS: u32 = 256;
const WARP: u32 = 32;
/// Fewer workers run at once where their scratch memory would pass this.
const SCRATCH_BYTES: i128 = 1 << 30;
/// The widest access that one instruction makes.
const VECTOR_BYTES: usize = 16;

fn is_kernel(kind: &StmtKind) -> bool {
    matches!(kind, StmtKind::For(Loop { mapping: Mapping::Parallel | Mapping::Blocks, .. }))
}

fn is_threads(kind: &StmtKind) -> bool {
    matches!(kind, StmtKind::For(Loop { mapping: Mapping::Threads, .. }))
}
