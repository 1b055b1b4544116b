//! What the compiler knows of the hardware.

/// The most threads that a block is given. Every thread can then have all 255 registers.
pub const MAX_THREADS: u32 = 256;
pub const WARP: u32 = 32;
/// Fewer workers run at once where their scratch memory would pass this.
pub const SCRATCH_BYTES: i128 = 1 << 30;
/// The widest access that one instruction makes.
pub const VECTOR_BYTES: usize = 16;
