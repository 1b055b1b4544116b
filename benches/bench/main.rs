//! Times Nestrel's kernels and their peers in one run, and checks the outputs.

#![deny(unsafe_code)]

mod catalogue;
mod chart;
mod compare;
mod cpu;
mod data;
mod estimates;
mod kernels;
mod peers;
mod polybench;
mod programs;
mod report;
mod runtime;
mod select;
mod table;
mod timing;
mod trial;
mod workloads;

#[path = "../../examples/lenet/idx.rs"]
mod idx;
#[allow(dead_code, reason = "the benchmark compares logits, not digits")]
#[path = "../../examples/lenet/network.rs"]
mod network;
#[path = "../../examples/lenet/plain.rs"]
mod plain;
#[path = "../../examples/lenet/weights.rs"]
mod weights;

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use clap::Parser;
use nestrel::ErrorKind;
use nestrel::prelude::*;

use compare::Comparison;
use peers::{Choice, Peers};
use polybench::Table;
use report::Report;
use table::Row;
use timing::Method;

/// Times Nestrel's kernels and their peers on the first GPU, and checks the outputs.
///
/// Without a GPU it runs lenet_cpu: LeNet on the CPU device against plain Rust.
#[derive(Parser)]
#[command(name = "bench")]
struct Args {
    /// Workloads to run: a name, part of a name, `first` (the first group), `base` (all but the
    /// variants), `variants`, `runtime`, `polybench`, `polybench_cpu`, `programs` or its parts
    /// (`regular`, `attention`, `irregular`, `products`, `ordinary`, `gradients`, `saved`, `layers`), or as in `softmax/` and `/odd`
    /// [default: all for the GPU]
    filters: Vec<String>,

    /// The peers to time; `none` only checks the outputs
    #[arg(long, value_delimiter = ',', default_value = "torch,compile,jax,cub,cuda")]
    peers: Vec<Choice>,

    /// Time only Nestrel, quickly and without Python; the GPU outputs go unchecked
    #[arg(long, conflicts_with = "peers")]
    no_peers: bool,

    /// Time 5 batches of 2 ms on every side, and not 15 of 10 ms
    #[arg(long)]
    quick: bool,

    /// Workloads to compile at once, each with up to 6 GB on the device. Above 1, first calls go
    /// untimed [default: 1; with --no-peers, and for PolyBench, the cores up to 8]
    #[arg(long)]
    jobs: Option<NonZeroUsize>,

    /// Draws the shapes of `layers`
    #[arg(long, default_value_t = 2)]
    seed: u64,

    /// Use tiny sizes, to try the benchmark itself; works without a GPU
    #[arg(long)]
    small: bool,

    /// Also compare each time with the estimate of `explain`; first calls then take longer
    #[arg(long)]
    estimates: bool,

    /// Also write the results to this file, as JSON
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,

    /// Also write the table to this file, as Markdown
    #[arg(long, value_name = "FILE")]
    markdown: Option<PathBuf>,

    /// Also write a chart of the ratios to this file, as SVG
    #[arg(long, value_name = "FILE")]
    svg: Option<PathBuf>,

    /// A Python that has PyTorch
    #[arg(long, default_value = "python3")]
    python: String,

    /// The `cached_start` workload passes this.
    #[arg(long, hide = true)]
    start_lenet: bool,

    /// `cargo bench` passes this.
    #[arg(long = "bench", hide = true)]
    _from_cargo: bool,
}

fn main() -> ExitCode {
    match run(&Args::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run(args: &Args) -> Result<()> {
    if !args.start_lenet {
        runtime::turn_off_cache();
    }
    let (device, has_gpu) = match Device::cuda(0) {
        Ok(gpu) => (gpu, true),
        Err(error) if error.kind() == ErrorKind::NoDevice => (Device::best()?, false),
        Err(error) => return Err(error.into()),
    };
    if args.start_lenet {
        return runtime::start_lenet(&device);
    }
    if args.estimates {
        estimates::turn_on();
    }
    let mut workloads = catalogue::workloads(args.seed);
    let names = select::names(&args.filters, &workloads, has_gpu, args.small)?;
    workloads.retain(|each| names.contains(&each.name));
    let method = if args.quick || args.no_peers { Method::QUICK } else { Method::FULL };
    let mut comparison = Comparison { device: &device, small: args.small, method, ceiling: None };

    let mut report = Report::new(device.to_string(), args.small)?;
    let mut peers = None;
    let against_rust =
        |name| name == cpu::NAME || Table::of(name).is_some_and(|it| it != Table::Torch);
    if !args.no_peers && !names.iter().copied().all(against_rust) {
        let started = Peers::start(&args.python, has_gpu, &args.peers, &names, method)?;
        report.set_peers(&started.description)?;
        peers = Some(started);
    }
    if !workloads.is_empty() {
        match comparison.measure_ceiling() {
            Ok(ceiling) => (report.ceiling, comparison.ceiling) = (Some(ceiling), Some(ceiling)),
            Err(error) => eprintln!("the copy ceiling is unknown: {error:#}"),
        }
    }

    // The files are written after each row, so that a run which is cut short leaves them.
    let mut add = |row| {
        report.add(row)?;
        args.write_files(&report)
    };
    for some in workloads.chunks(args.jobs(args.no_peers)) {
        comparison.run(some, peers.as_mut(), &mut add)?;
    }
    for name in runtime::NAMES.into_iter().filter(|name| names.contains(name)) {
        add(Row::new(name, |row| runtime::measure(row, &device, args.small, peers.as_mut())))?;
    }
    let polybench =
        polybench::Run { device: &device, small: args.small, method, jobs: args.jobs(true) };
    polybench.rows(&names, peers.as_mut(), &mut add)?;
    if names.contains(&cpu::NAME) {
        add(Row::new(cpu::NAME, |row| cpu::lenet(row, args.small)))?;
    }
    report.print_summary()?;

    let failed = report.rows.iter().filter(|row| !row.passed()).count();
    ensure!(failed == 0, "{failed} of {} workloads failed", report.rows.len());
    Ok(())
}

impl Args {
    fn jobs(&self, usually_many: bool) -> usize {
        let cores = || std::thread::available_parallelism().map_or(1, NonZeroUsize::get);
        self.jobs.map_or_else(|| if usually_many { cores().min(8) } else { 1 }, NonZeroUsize::get)
    }

    fn write_files(&self, report: &Report) -> Result<()> {
        let write = |path: &Option<PathBuf>, format: fn(&Report) -> String| {
            let Some(path) = path else { return Ok(()) };
            std::fs::write(path, format(report))
                .with_context(|| format!("cannot write {}", path.display()))
        };
        write(&self.json, Report::json)?;
        write(&self.markdown, Report::markdown)?;
        write(&self.svg, chart::svg)
    }
}
