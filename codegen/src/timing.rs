//! The log of how long each step of a compilation takes.

use std::time::Instant;

/// Runs one step of a compilation, and logs how long it took.
pub fn timed<T>(pass: &str, step: impl FnOnce() -> T) -> T {
    let start = Instant::now();
    let result = step();
    tracing::debug!(pass, elapsed = ?start.elapsed());
    result
}
