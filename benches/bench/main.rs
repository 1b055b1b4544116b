//! Times Nestrel's kernels and their PyTorch peers in one run, and checks the outputs.

#![deny(unsafe_code)]

mod cpu;
mod kernels;
mod noise;
mod peers;
mod runtime;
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

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use clap::Parser;
use nestrel::ErrorKind;
use nestrel::prelude::*;
use serde_json::json;

use peers::Peers;
use table::{Row, Table};
use trial::Trial;
use workloads::{WORKLOADS, Workload};

/// Times Nestrel's kernels and their PyTorch peers on the first GPU, and checks the outputs.
///
/// Without a GPU it runs lenet_cpu: LeNet on the CPU device against plain Rust.
#[derive(Parser)]
#[command(name = "bench")]
struct Args {
    /// Workloads to run, by name or part of a name [default: all for the GPU]
    filters: Vec<String>,

    /// Time only Nestrel, without Python; the GPU outputs go unchecked
    #[arg(long)]
    no_peers: bool,

    /// Use tiny sizes, to try the benchmark itself; works without a GPU
    #[arg(long)]
    small: bool,

    /// Also write the results to this file
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,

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
    let names = select(args, has_gpu)?;
    let workloads = WORKLOADS.iter().filter(|each| names.contains(&each.name));

    let mut table = Table::new(std::io::stdout());
    table.note(&format!("device: {device}"))?;
    let mut peers = None;
    if !args.no_peers && names != [cpu::NAME] {
        let started = Peers::start(&args.python, if has_gpu { "cuda" } else { "cpu" })?;
        table.note(&format!("peers: {}, TF32 off", started.description))?;
        peers = Some(started);
    }
    table.note("ratio: the best peer's time over Nestrel's; above 1, Nestrel is faster")?;

    let mut rows = Vec::new();
    for workload in workloads {
        let trial = Trial::new(&device, args.small);
        let row = Row::new(workload.name, |row| compare(row, workload, trial, peers.as_mut()));
        table.row(&row)?;
        rows.push(row);
    }
    for name in runtime::NAMES.into_iter().filter(|name| names.contains(name)) {
        let row = Row::new(name, |row| runtime::measure(row, &device, args.small, peers.as_mut()));
        table.row(&row)?;
        rows.push(row);
    }
    if names.contains(&cpu::NAME) {
        let row = Row::new(cpu::NAME, |row| cpu::lenet(row, args.small));
        table.row(&row)?;
        rows.push(row);
    }

    runtime::compile_times(&rows).map(|line| table.note(&line)).transpose()?;

    if let Some(path) = &args.json {
        let results = json!({
            "device": device.to_string(),
            "peers": peers.as_ref().map(|peers| &peers.description),
            "small": args.small,
            "workloads": rows,
        });
        std::fs::write(path, format!("{results:#}\n"))
            .with_context(|| format!("cannot write {}", path.display()))?;
    }
    let failed = rows.iter().filter(|row| !row.passed()).count();
    ensure!(failed == 0, "{failed} of {} workloads failed", rows.len());
    Ok(())
}

/// The names of the workloads to run. A filter that is a whole name selects only that one.
fn select(args: &Args, has_gpu: bool) -> Result<Vec<&'static str>> {
    let gpu_names: Vec<_> =
        WORKLOADS.iter().map(|workload| workload.name).chain(runtime::NAMES).collect();
    let all = [&gpu_names[..], &[cpu::NAME]].concat();
    let usual = match (has_gpu, args.small) {
        (_, true) => all.clone(),
        (true, false) => gpu_names,
        (false, false) => vec![cpu::NAME],
    };
    if args.filters.is_empty() {
        return Ok(usual);
    }

    let mut names = Vec::new();
    for filter in &args.filters {
        let whole = all.contains(&filter.as_str());
        let matches = |name: &&str| name == filter || (!whole && name.contains(filter));
        let known: Vec<_> = all.iter().copied().filter(matches).collect();
        ensure!(!known.is_empty(), "no workload matches `{filter}`; there are {}", all.join(", "));
        let runs = |name: &&str| usual.contains(name) || (*name == cpu::NAME && name == filter);
        let chosen: Vec<_> = known.into_iter().filter(runs).collect();
        ensure!(
            !chosen.is_empty() || has_gpu,
            "`{filter}` needs a GPU; --small runs it on the CPU at a tiny size"
        );
        ensure!(!chosen.is_empty(), "ask for {} by its name", cpu::NAME);
        names.extend(chosen);
    }
    names.dedup();
    Ok(names)
}

fn compare(
    row: &mut Row,
    workload: &Workload,
    trial: Trial,
    peers: Option<&mut Peers>,
) -> Result<()> {
    let ours = (workload.run)(trial)?;
    row.microseconds = Some(ours.microseconds);
    row.first_call_ms = Some(ours.first_call_ms);
    if let Some(peers) = peers {
        let reply = peers.run(workload, &ours)?;
        if reply.error.is_some() || !reply.peers.is_empty() {
            row.check(reply.error, workload.tolerance);
        }
        row.peers = reply.peers;
        row.failures = reply.failures;
    }
    Ok(())
}
