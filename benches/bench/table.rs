//! The results, and the table that shows them.

use std::io::{Result, Write};

use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
pub struct Peer {
    pub name: String,
    pub microseconds: f64,
    /// For a peer that compiles.
    pub first_call_ms: Option<f64>,
}

/// One workload's result. What was not reached or not asked for is `None`.
#[derive(Default, Serialize)]
pub struct Row {
    pub name: &'static str,
    pub microseconds: Option<f64>,
    pub first_call_ms: Option<f64>,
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
        let best = row.peers.iter().map(|p| p.microseconds).reduce(f64::min);
        row.ratio = best.zip(row.microseconds).map(|(best, ours)| best / ours);
        row
    }

    pub fn check(&mut self, error: Option<f64>, tolerance: f64) {
        self.error = error;
        self.correct = Some(error.is_some_and(|error| error <= tolerance));
    }

    pub fn passed(&self) -> bool {
        self.failures.is_empty() && self.correct != Some(false)
    }
}

/// Prints rows as they come, so that a run which is cut short still shows its results.
pub struct Table<W> {
    out: W,
    /// The peers that the last heading named.
    columns: Option<Vec<String>>,
}

impl<W: Write> Table<W> {
    pub fn new(out: W) -> Self {
        Self { out, columns: None }
    }

    pub fn note(&mut self, line: &str) -> Result<()> {
        writeln!(self.out, "{line}")
    }

    pub fn row(&mut self, row: &Row) -> Result<()> {
        let columns: Vec<String> = row.peers.iter().map(|peer| peer.name.clone()).collect();
        if self.columns.as_ref() != Some(&columns) {
            writeln!(self.out)?;
            let ends = ["ratio", "first call ms", "check"].map(String::from);
            self.line("µs per call", "Nestrel", &columns, ends)?;
            self.columns = Some(columns);
        }

        let number = |value: Option<f64>, digits: usize| {
            value.map_or("-".into(), |value| format!("{value:.digits$}"))
        };
        let check = match (row.correct, row.error) {
            (None, _) => "unchecked".into(),
            (Some(true), Some(error)) => format!("ok {error:.0e}"),
            (Some(_), error) => format!("WRONG {:.0e}", error.unwrap_or(f64::NAN)),
        };
        let peers = row.peers.iter().map(|p| number(Some(p.microseconds), 1));
        let peers: Vec<String> = peers.collect();
        let ends = [number(row.ratio, 2), number(row.first_call_ms, 0), check];
        self.line(row.name, &number(row.microseconds, 1), &peers, ends)?;
        for failure in &row.failures {
            writeln!(self.out, "  FAILED: {failure}")?;
        }
        Ok(())
    }

    fn line(&mut self, name: &str, ours: &str, peers: &[String], ends: [String; 3]) -> Result<()> {
        let [ratio, first_call, check] = ends;
        write!(self.out, "{name:<14}{ours:>11}")?;
        for peer in peers {
            write!(self.out, "{peer:>15}")?;
        }
        writeln!(self.out, "{ratio:>8}{first_call:>15}  {check}")
    }
}
