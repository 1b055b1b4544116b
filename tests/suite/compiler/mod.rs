//! The compiler from end to end: results on every device, and which decisions were taken.

mod basics;
pub mod by_key;
pub mod cards;
mod contractions;
mod eighths;
pub mod eliminations;
mod explaining;
mod fallbacks;
pub mod forms;
mod groups;
mod halves;
pub mod irregular;
mod layers;
mod legality;
pub mod lenet;
mod long;
mod lookalikes;
mod mapping;
mod networks;
mod numerical;
mod packed;
mod patterns;
pub mod polybench;
pub mod products;
pub mod programs;
mod restructuring;
mod serial_loops;
mod shared_memory;
pub mod sharing;
pub mod shifts;
mod staged;
mod stages;
mod sums_of_products;
pub mod time_steps;
mod toolkit;
mod unordered;
pub mod weighted;

use nestrel::{Device, Explanation, Kernel};

/// Small whole numbers, so that float sums are exact in any order.
pub fn numbers(length: usize, seed: usize) -> Vec<f32> {
    (0..length).map(|at| ((at * 7919 + seed * 104_729) % 1013 % 17) as f32 - 8.0).collect()
}

/// What the kernel becomes on an H100.
pub fn on_gpu(kernel: &Kernel, sizes: &[(&str, usize)]) -> nestrel::Result<Explanation> {
    kernel.explain(&Device::simulator(), sizes)
}

/// How many nests run as matrix products.
pub fn products_in(explanation: &Explanation) -> usize {
    explanation.parallel_loops().iter().filter(|line| line.contains("a matrix product")).count()
}
