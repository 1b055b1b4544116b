//! The timing method. `microseconds_per_call` in peers.py follows the same steps.

use std::time::Instant;

use anyhow::Result;

const BATCHES: usize = 15;

/// Long enough that the wait at the end of a batch is about a thousandth of it.
const BATCH_SECONDS: f64 = 0.01;

/// The median over batches, by the wall clock. `batch(n)` makes `n` calls and waits for them.
pub fn microseconds_per_call(mut batch: impl FnMut(usize) -> Result<()>) -> Result<f64> {
    let mut seconds = |calls| -> Result<f64> {
        let start = Instant::now();
        batch(calls)?;
        Ok(start.elapsed().as_secs_f64())
    };

    // Finding the batch size also warms up the clocks and the caches.
    seconds(1)?;
    let mut calls = 1;
    while seconds(calls)? < BATCH_SECONDS {
        calls *= 2;
    }

    let mut times = (0..BATCHES).map(|_| seconds(calls)).collect::<Result<Vec<_>>>()?;
    times.sort_by(f64::total_cmp);
    Ok(times[BATCHES / 2] * 1e6 / calls as f64)
}
