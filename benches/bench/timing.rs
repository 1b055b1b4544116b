//! The timing method. peers/timing.py follows the same steps, with the numbers from here.

use std::time::Instant;

use anyhow::Result;
use serde::Serialize;

#[derive(Clone, Copy, PartialEq, Serialize)]
pub struct Method {
    batches: usize,
    /// Long enough that the wait at the end of a batch is a small part of it.
    batch_seconds: f64,
    /// No batch starts once this much has been spent, which only slow calls reach.
    budget_seconds: f64,
    /// Enough calls to hide the launch of a graph, and few enough to record quickly.
    graph_seconds: f64,
    max_graph_calls: usize,
}

impl Method {
    pub const FULL: Self = Self {
        batches: 15,
        batch_seconds: 0.01,
        budget_seconds: 0.5,
        graph_seconds: 0.002,
        max_graph_calls: 256,
    };
    pub const QUICK: Self =
        Self { batches: 5, batch_seconds: 0.002, budget_seconds: 0.05, ..Self::FULL };

    /// The median over batches, by the wall clock. `batch(n)` makes `n` calls and waits for them.
    pub fn microseconds(self, mut batch: impl FnMut(usize) -> Result<()>) -> Result<f64> {
        let mut seconds = |calls| -> Result<f64> {
            let start = Instant::now();
            batch(calls)?;
            Ok(start.elapsed().as_secs_f64())
        };

        // Finding the batch size also warms up the clocks and the caches.
        let mut calls = 1;
        while seconds(calls)? < self.batch_seconds {
            calls *= 2;
        }

        let mut times = Vec::new();
        while times.len() < self.batches && times.iter().sum::<f64>() < self.budget_seconds {
            times.push(seconds(calls)?);
        }
        times.sort_by(f64::total_cmp);
        Ok(times[times.len() / 2] * 1e6 / calls as f64)
    }

    /// Whether a call of this length is timed only once.
    pub fn is_too_slow_to_repeat(self, seconds: f64) -> bool {
        seconds > 2.0 * self.budget_seconds
    }

    /// How many calls of this length go in a graph.
    pub fn graph_calls(self, seconds: f64) -> usize {
        ((self.graph_seconds / seconds).ceil() as usize).min(self.max_graph_calls)
    }
}

/// The full method, for a `batch` that has not run yet.
pub fn microseconds_per_call(mut batch: impl FnMut(usize) -> Result<()>) -> Result<f64> {
    batch(1)?;
    Method::FULL.microseconds(batch)
}
