//! PolyBench at its LARGE sizes, against the same loops in plain Rust and against PyTorch.

mod algorithms;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};
use nestrel::prelude::*;
use rayon::ThreadPoolBuilder;
use rayon::prelude::*;
use serde_json::json;

use self::algorithms::{Algorithm, Input, Output, Resident};
use crate::data::Sample;
use crate::peers::Peers;
use crate::table::{Peer, Row};
use crate::timing::Method;
use crate::trial::microseconds;

/// The algorithms that peers/with_polybench.py has.
const WITH_TORCH: [&str; 11] = [
    "gemm",
    "two_mm",
    "three_mm",
    "atax",
    "bicg",
    "mvt",
    "gesummv",
    "jacobi_2d",
    "heat_3d",
    "lu",
    "cholesky",
];
/// Plain Rust that takes less is timed again, while nothing else runs.
const SHORT_PLAIN: Duration = Duration::from_millis(100);
/// A call that takes less is timed in batches. Each longer one starts from the first inputs.
const SHORT_CALL: Duration = Duration::from_millis(1);
/// How long such calls are repeated for.
const BUDGET: Duration = Duration::from_millis(200);
/// On a GPU, a kernel with less of its work in parallel loops would run for minutes.
const LEAST_PARALLEL_SHARE: f64 = 0.5;

/// Which two sides a row compares.
#[derive(Clone, Copy, PartialEq)]
pub enum Table {
    Gpu,
    Torch,
    Cpu,
}

impl Table {
    pub const ALL: [Self; 3] = [Self::Gpu, Self::Torch, Self::Cpu];

    pub fn of(name: &str) -> Option<Self> {
        ENTRIES.iter().find(|entry| entry.name == name).map(|entry| entry.table)
    }

    pub fn label(self) -> &'static str {
        match self {
            Self::Gpu => "PolyBench against plain Rust",
            Self::Torch => "PolyBench against PyTorch",
            Self::Cpu => "PolyBench on the CPU against plain Rust",
        }
    }

    pub fn names(self) -> impl Iterator<Item = &'static str> {
        ENTRIES.iter().filter(move |entry| entry.table == self).map(|entry| &*entry.name)
    }
}

struct Entry {
    name: String,
    table: Table,
    algorithm: &'static Algorithm,
}

static ENTRIES: LazyLock<Vec<Entry>> = LazyLock::new(|| {
    let of_table = |(table, prefix): (Table, &'static str)| {
        let has = move |each: &&Algorithm| table != Table::Torch || WITH_TORCH.contains(&each.name);
        algorithms::all().filter(has).map(move |algorithm| {
            let name = algorithm.name.replace("two_", "2").replace("three_", "3");
            Entry { name: format!("{prefix}:{}", name.replace('_', "-")), table, algorithm }
        })
    };
    Table::ALL.into_iter().zip(["poly", "torch", "cpu"]).flat_map(of_table).collect()
});

pub struct Run<'a> {
    pub device: &'a Device,
    pub small: bool,
    pub method: Method,
    /// How many run in plain Rust, or compile, at once.
    pub jobs: usize,
}

/// What plain Rust made of an algorithm.
struct Baseline {
    algorithm: &'static Algorithm,
    sizes: Vec<usize>,
    outputs: Vec<Output>,
    time: Duration,
}

/// A kernel that has been compiled, run once and checked.
struct Checked {
    resident: Resident,
    error: f64,
    correct: bool,
    estimate: Option<f64>,
}

impl Run<'_> {
    /// Measures those of `names` that are PolyBench's.
    pub fn rows(
        &self,
        names: &[&str],
        mut peers: Option<&mut Peers>,
        mut report: impl FnMut(Row) -> Result<()>,
    ) -> Result<()> {
        let chosen: Vec<_> = ENTRIES.iter().filter(|entry| names.contains(&&*entry.name)).collect();
        if chosen.is_empty() {
            return Ok(());
        }
        if cfg!(debug_assertions) {
            eprintln!(
                "warning: this is not a release build, so plain Rust is slower than it should be"
            );
        }
        let pool = ThreadPoolBuilder::new().num_threads(self.jobs).build()?;
        let wanted = |each: &&Algorithm| chosen.iter().any(|it| it.algorithm.name == each.name);
        let wanted: Vec<_> = algorithms::all().filter(wanted).collect();
        let baselines = pool.install(|| self.baselines(&wanted));
        let baseline = |entry: &Entry| {
            let found = baselines.iter().find(|each| each.algorithm.name == entry.algorithm.name);
            found.expect("each chosen algorithm has run")
        };

        for entries in chosen.chunk_by(|a, b| a.table == b.table) {
            let table = entries[0].table;
            let device = if table == Table::Cpu { Device::cpu() } else { self.device.clone() };
            let check = |entry: &&Entry| {
                catch_unwind(AssertUnwindSafe(|| self.check(baseline(entry), &device)))
                    .unwrap_or_else(|_| Err(anyhow!("it panicked")))
            };
            let checked: Vec<_> =
                pool.install(|| entries.par_iter().with_max_len(1).map(check).collect());
            for (&entry, checked) in entries.iter().zip(checked) {
                report(Row::new(&entry.name, |row| {
                    let (Checked { mut resident, error, correct, estimate }, plain) =
                        (checked?, baseline(entry));
                    (row.error, row.correct, row.estimate) = (Some(error), Some(correct), estimate);
                    row.microseconds = Some(self.time(&mut resident, &device)?);
                    if table != Table::Torch {
                        let (name, microseconds) =
                            ("plain Rust".into(), plain.time.as_secs_f64() * 1e6);
                        row.peers.push(Peer { name, microseconds, first_call_ms: None });
                    } else if let Some(peers) = &mut peers {
                        let replayed = self.time_replayed(&mut resident, &device)?;
                        row.microseconds =
                            row.microseconds.into_iter().chain(replayed).reduce(f64::min);
                        time_peers(row, plain, &resident.inputs(), peers)?;
                    }
                    Ok(())
                }))?;
            }
        }
        Ok(())
    }

    fn baselines(&self, algorithms: &[&'static Algorithm]) -> Vec<Baseline> {
        let once = |&algorithm: &&'static Algorithm| {
            let sizes = if self.small { algorithm.small(37) } else { algorithm.large() };
            let (outputs, time) = (algorithm.plain)(&sizes);
            Baseline { algorithm, sizes, outputs, time }
        };
        let mut all: Vec<_> = algorithms.par_iter().with_max_len(1).map(once).collect();
        for each in all.iter_mut().filter(|each| each.time < SHORT_PLAIN) {
            let again = (0..3).map(|_| (each.algorithm.plain)(&each.sizes).1);
            each.time = again.fold(each.time, Duration::min);
        }
        all
    }

    fn check(&self, plain: &Baseline, device: &Device) -> Result<Checked> {
        if device.cudarc_stream().is_some() && !self.small {
            let share = plain.algorithm.parallel_share(device)?;
            ensure!(share >= LEAST_PARALLEL_SHARE, "most of its work is left to one thread");
        }
        let mut resident = (plain.algorithm.upload)(device, &plain.sizes)?;
        let (called, estimate) = crate::estimates::of(|| resident.call(device));
        called?;
        let (error, correct) = algorithms::compare(&resident.outputs()?, &plain.outputs);
        Ok(Checked { resident, error, correct, estimate })
    }

    fn time(&self, resident: &mut Resident, device: &Device) -> Result<f64> {
        let mut times = Vec::new();
        while times.iter().sum::<Duration>() < BUDGET && times.len() < 9 {
            resident.reset()?;
            device.synchronize()?;
            let start = Instant::now();
            resident.call(device)?;
            device.synchronize()?;
            times.push(start.elapsed());
        }
        times.sort();
        let median = times[(times.len() - 1) / 2];
        if median < SHORT_CALL && device.cudarc_stream().is_some() {
            return microseconds(&mut |device| resident.call(device), device, self.method);
        }
        Ok(median.as_secs_f64() * 1e6)
    }

    /// The time of one call from a graph, as the peers' may be, if the call can be recorded.
    fn time_replayed(&self, resident: &mut Resident, device: &Device) -> Result<Option<f64>> {
        let Ok(mut graph) = device.record(|| resident.call(device)) else { return Ok(None) };
        let batch = |calls| {
            (0..calls).try_for_each(|_| graph.replay())?;
            Ok(device.synchronize()?)
        };
        self.method.microseconds(batch).map(Some)
    }
}

/// The peers' first output has to agree with plain Rust's.
fn time_peers(row: &mut Row, plain: &Baseline, inputs: &[Input], peers: &mut Peers) -> Result<()> {
    let recipe = |Input { shape, seed }: &Input| {
        json!({
            "shape": shape, "dtype": "float64", "seed": seed, "middle": 0, "spread": 1,
        })
    };
    let steps = plain.algorithm.sizes.iter().position(|&(name, _)| name == "steps");
    let ours = json!({
        "inputs": inputs.iter().map(recipe).collect::<Vec<_>>(),
        "steps": steps.map_or(1, |position| plain.sizes[position]),
        "samples": [Sample::of_values(&plain.outputs[0].values)],
    });
    let tolerance = plain.outputs[0].tolerance;
    let reply = peers.ask(&json!({"name": row.name, "tolerance": tolerance, "ours": ours}))?;
    (row.peers, row.failures) = (reply.peers, reply.failures);
    let agrees = reply.error.is_some_and(|error| error <= tolerance);
    ensure!(agrees || !reply.checked, "PyTorch computes something else than plain Rust");
    Ok(())
}
