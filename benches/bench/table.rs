//! The results, and the cells of the table that shows them.

use serde::{Deserialize, Serialize};

use crate::programs::Program;

#[derive(Serialize, Deserialize)]
pub struct Peer {
    pub name: String,
    pub microseconds: f64,
    /// For a peer that compiles.
    pub first_call_ms: Option<f64>,
}

/// What bounds a call.
#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Work {
    /// Of the inputs and the output, once for each step.
    Bytes(usize),
    Operations(usize),
}

/// One workload's result. What was not reached or not asked for is `None`.
#[derive(Default, Serialize)]
pub struct Row {
    pub name: &'static str,
    pub in_first_group: bool,
    pub work: Option<Work>,
    pub microseconds: Option<f64>,
    /// What `explain` makes of them.
    pub estimate: Option<f64>,
    pub first_call_ms: Option<f64>,
    /// In one call.
    pub launches: Option<u64>,
    pub peers: Vec<Peer>,
    /// The best peer's time over ours: above 1, Nestrel is the faster.
    pub ratio: Option<f64>,
    pub error: Option<f64>,
    pub correct: Option<bool>,
    pub failures: Vec<String>,
}

impl Row {
    /// Fills a row. An error is recorded in it, so that the other workloads still run.
    pub fn new(name: &'static str, fill: impl FnOnce(&mut Self) -> anyhow::Result<()>) -> Self {
        let mut row = Self { name, ..Self::default() };
        if let Err(error) = fill(&mut row) {
            row.failures.push(format!("{error:#}"));
        }
        row.ratio = row.best_peer().zip(row.microseconds).map(|(best, ours)| best / ours);
        row
    }

    pub fn check(&mut self, error: Option<f64>, tolerance: f64) {
        self.error = error;
        self.correct = Some(error.is_some_and(|error| error <= tolerance));
    }

    pub fn passed(&self) -> bool {
        self.failures.is_empty() && self.correct != Some(false)
    }

    pub fn is_variant(&self) -> bool {
        self.name.contains('/') && !self.is_program()
    }

    pub fn is_program(&self) -> bool {
        Program::of(self.name).is_some()
    }

    /// The microseconds of the fastest peer.
    pub fn best_peer(&self) -> Option<f64> {
        self.peers.iter().map(|peer| peer.microseconds).reduce(f64::min)
    }

    /// GB/s at that time per call, for a workload that memory bounds.
    pub fn bandwidth(&self, microseconds: Option<f64>) -> Option<f64> {
        let Work::Bytes(bytes) = self.work? else { return None };
        Some(bytes as f64 / microseconds? / 1e3)
    }

    /// The cells under [`headings`]. `ceiling` is in GB/s.
    pub fn cells(&self, peers: &[String], ceiling: Option<f64>) -> Vec<String> {
        let number = |value: Option<f64>, digits: usize, unit: &str| {
            value.map_or("-".into(), |value| format!("{value:.digits$}{unit}"))
        };
        let bandwidth = self.bandwidth(self.microseconds);
        let rate = match self.work {
            Some(Work::Operations(count)) => {
                number(self.microseconds.map(|time| count as f64 / time / 1e6), 1, " TFLOP/s")
            }
            _ => number(bandwidth, 0, " GB/s"),
        };
        let share = bandwidth.zip(ceiling).map(|(ours, ceiling)| 100.0 * ours / ceiling);
        let check = match (self.correct, self.error) {
            (None, _) if self.microseconds.is_none() => "FAILED".into(),
            (None, _) => "unchecked".into(),
            (Some(true), Some(error)) => format!("ok {error:.0e}"),
            (Some(_), error) => format!("WRONG {:.0e}", error.unwrap_or(f64::NAN)),
        };
        let time_of = |name: &String| {
            let peer = self.peers.iter().find(|peer| peer.name == *name);
            number(peer.map(|peer| peer.microseconds), 1, "")
        };

        let mut cells = vec![self.name.into(), number(self.microseconds, 1, "")];
        cells.extend(peers.iter().map(time_of));
        cells.extend([number(self.ratio, 2, ""), rate, number(share, 0, "%")]);
        cells.extend([number(self.first_call_ms, 0, ""), check]);
        cells
    }
}

pub fn headings(peers: &[String]) -> Vec<String> {
    let peers = peers.iter().map(String::as_str);
    let ends = ["ratio", "rate", "of ceiling", "first call ms", "check"];
    ["µs per call", "Nestrel"].into_iter().chain(peers).chain(ends).map(String::from).collect()
}

pub fn geometric_mean(values: impl ExactSizeIterator<Item = f64>) -> f64 {
    let count = values.len() as f64;
    (values.map(f64::ln).sum::<f64>() / count).exp()
}
