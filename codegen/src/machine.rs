//! What the compiler knows of a card: its limits, its rates and its latencies. Every model of time
//! takes them from here. Times are in cycles, and rates are for one multiprocessor in one cycle.

use nestrel_dsl::ir::Type;
use nestrel_dsl::{Gpu, Target};

/// The most threads that a block is given. Every thread can then have all 255 registers.
pub const MAX_THREADS: u32 = 256;
/// The threads of a block that stays on its multiprocessor for a whole loop of kernels.
pub const STAYING_THREADS: u32 = 1024;
pub const WARP: u32 = 32;
/// The turns of a warp that counts in order whose loads are under way at once.
pub const TURNS: i128 = 4;
/// Fewer workers run at once where their scratch memory would pass this.
pub const SCRATCH_BYTES: i128 = 1 << 30;
/// The widest access that one instruction makes.
pub const VECTOR_BYTES: usize = 16;
/// What the first cache serves in a cycle, what memory moves at least, and a bank of shared memory.
pub const LINE_BYTES: i64 = 128;
pub const SECTOR_BYTES: i64 = 32;
pub const BANK_BYTES: i64 = 4;

/// From one operation of a lone thread to its next.
pub const STEP: f64 = 6.0;
/// A load from memory, and one that a cache serves.
pub const MEMORY_LATENCY: f64 = 600.0;
pub const CACHE_LATENCY: f64 = 150.0;
/// For threads to wait for each other and combine their values.
pub const BARRIER: f64 = 200.0;
/// For all blocks to wait for each other.
pub const GRID_BARRIER: f64 = 2100.0;
/// What one more launch costs, and a wait of the host for the device.
pub const LAUNCH: f64 = 4500.0;
pub const WAIT: f64 = 20_000.0;
/// How much slower memory is when neighbouring threads touch elements far apart.
pub const UNCOALESCED: f64 = 8.0;

#[derive(Clone, Debug)]
pub struct Machine {
    pub gpu: Gpu,
    pub multiprocessors: f64,
    /// Cycles in a microsecond.
    pub clock: f64,
    /// Bytes from memory, and from the second cache.
    pub memory_rate: f64,
    pub cache_rate: f64,
    pub cache_bytes: f64,
    /// Operations on `f32` or integers, and on `f64`.
    pub lanes: f64,
    pub double_lanes: f64,
    /// Multiplications of halves on the tensor cores, by the instructions that Nestrel uses.
    pub tensor_rate: f64,
}

/// The first architecture of each row; then the fields of [`Machine`] from `clock` on, with the
/// cache in MiB. They are for the cards of the presets. Hopper's were measured, and the others are
/// worked out from NVIDIA's figures.
const CARDS: [(u32, [f64; 7]); 7] = [
    (75, [1500.0, 4.5, 22.0, 4.0, 64.0, 2.0, 512.0]),
    (80, [1410.0, 10.0, 36.0, 40.0, 64.0, 32.0, 1024.0]),
    (86, [1700.0, 4.2, 20.0, 6.0, 128.0, 2.0, 512.0]),
    (89, [2040.0, 2.5, 24.0, 48.0, 128.0, 2.0, 512.0]),
    (90, [1900.0, 12.0, 52.0, 50.0, 128.0, 64.0, 2048.0]),
    (100, [1850.0, 25.0, 52.0, 126.0, 128.0, 64.0, 1024.0]),
    (120, [2400.0, 3.9, 24.0, 96.0, 128.0, 2.0, 512.0]),
];

impl Machine {
    pub fn of(target: &Target) -> Option<Self> {
        let gpu = target.gpu()?.clone();
        let (_, row) = CARDS.iter().rfind(|row| row.0 <= gpu.arch).unwrap_or(&CARDS[0]);
        let [clock, memory_rate, cache_rate, cache, lanes, double_lanes, tensor_rate] = *row;
        let (multiprocessors, cache_bytes) = (gpu.multiprocessors.into(), cache * 1_048_576.0);
        Some(Self {
            gpu,
            multiprocessors,
            clock,
            memory_rate,
            cache_rate,
            cache_bytes,
            lanes,
            double_lanes,
            tensor_rate,
        })
    }

    /// The threads that have an operation under way at any moment.
    pub fn cores(&self) -> f64 {
        self.multiprocessors * self.lanes
    }

    pub fn lanes_for(&self, ty: Type) -> f64 {
        if ty == Type::F64 { self.double_lanes } else { self.lanes }
    }

    /// How many times slower than on halves the tensor cores are.
    pub fn tensor_slowdown(&self, ty: Type) -> f64 {
        if ty == Type::F64 { self.tensor_rate / (2.0 * self.double_lanes) / 1.5 } else { 2.0 }
    }

    /// The threads that keep the card busy although each waits for memory.
    pub fn ample_threads(&self) -> f64 {
        self.multiprocessors * f64::from(self.gpu.threads_per_multiprocessor) / 2.0
    }

    /// The blocks that one multiprocessor holds at once.
    pub fn resident_blocks(&self, threads: f64, registers: f64, shared_bytes: f64) -> f64 {
        // Each block takes 1 KiB of shared memory beside its own.
        let Gpu { threads_per_multiprocessor, registers_per_block, shared_bytes_per_block, .. } =
            self.gpu;
        let threads = threads.max(WARP.into());
        let limits = [
            f64::from(threads_per_multiprocessor) / threads,
            f64::from(registers_per_block) / (threads * registers),
            f64::from(shared_bytes_per_block + 1024) / (shared_bytes + 1024.0),
        ];
        limits.into_iter().fold(32.0, f64::min).floor().max(1.0)
    }

    /// The blocks that fit on a multiprocessor if each thread holds so many `words` while it waits.
    pub fn blocks_holding(&self, threads: i128, words: i128) -> u32 {
        self.resident_blocks(threads as f64, (words + 32) as f64, 0.0) as u32
    }

    /// The time for the whole card to move so many bytes to or from memory.
    pub fn streaming(&self, bytes: f64) -> f64 {
        bytes / self.memory_rate / self.multiprocessors
    }

    /// Whether `workers` recurrences of this `length` end sooner as scans, which go over their data
    /// twice and take more launches, than with a thread each.
    pub fn scan_pays(&self, workers: f64, length: f64) -> bool {
        let in_order = length * 4.0 * STEP;
        in_order > 4.0 * LAUNCH + self.streaming(workers * length * 24.0)
    }

    /// Whether `workers` folds of this `length`, with costly steps, end sooner if threads share each.
    pub fn sharing_pays(&self, workers: f64, length: f64) -> bool {
        workers < self.ample_threads() && length * 16.0 * STEP > 4.0 * LAUNCH
    }
}
