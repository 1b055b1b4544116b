//! The runtime's own costs: a call, a replay, the transfers, and a start from the cache.

use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use cudarc::driver::{CudaContext, LaunchConfig, PushKernelArg};
use cudarc::nvrtc::Ptx;
use nestrel::prelude::*;

use crate::kernels::saxpy;
use crate::network::{DeviceWeights, classify};
use crate::peers::Peers;
use crate::table::{Peer, Row, geometric_mean};
use crate::timing::microseconds_per_call;
use crate::weights::Weights;

pub const NAMES: [&str; 7] = [
    "warm_call",
    "graph_kernel",
    "pageable_up",
    "pageable_down",
    "pinned_up",
    "pinned_down",
    "cached_start",
];

/// Few enough elements that the GPU keeps up with the host.
const TINY: usize = 32;
const CALLS_PER_GRAPH: usize = 1000;
const TRANSFER_BYTES: usize = 256 << 20;

/// saxpy for one block, as a user of cudarc would load it.
const BARE_SAXPY: &str = "
.version 7.0
.target sm_75
.address_size 64
.visible .entry saxpy(.param .f32 a, .param .u64 x, .param .u64 y) {
    .reg .f32 %a, %x, %y;
    .reg .u32 %thread;
    .reg .u64 %from, %to;
    ld.param.f32 %a, [a];
    ld.param.u64 %from, [x];
    ld.param.u64 %to, [y];
    mov.u32 %thread, %tid.x;
    mad.wide.u32 %from, %thread, 4, %from;
    mad.wide.u32 %to, %thread, 4, %to;
    ld.f32 %x, [%from];
    ld.f32 %y, [%to];
    fma.rn.f32 %y, %a, %x, %y;
    st.f32 [%to], %y;
    ret;
}
";

pub fn measure(
    row: &mut Row,
    device: &Device,
    small: bool,
    peers: Option<&mut Peers>,
) -> Result<()> {
    match row.name {
        "warm_call" => warm_call(row, device),
        "graph_kernel" => graph_kernel(row, device),
        "cached_start" => cached_start(row),
        name => {
            let bytes = if small { TRANSFER_BYTES >> 8 } else { TRANSFER_BYTES };
            transfer(row, device, bytes / 4)?;
            if let Some(peers) = peers.filter(|_| device.cudarc_stream().is_some()) {
                let reply = peers.transfer(name, bytes)?;
                (row.peers, row.failures) = (reply.peers, reply.failures);
            }
            Ok(())
        }
    }
}

/// Times `call`, which adds 1 to each element of `y`, `each` times, and checks that it did.
fn count_calls(
    row: &mut Row,
    device: &Device,
    y: &mut DeviceBuffer<f32, 1>,
    each: usize,
    mut call: impl FnMut(&mut DeviceBuffer<f32, 1>) -> nestrel::Result<()>,
) -> Result<()> {
    let mut total = 0;
    let microseconds = microseconds_per_call(|calls| {
        total += calls * each;
        (0..calls).try_for_each(|_| call(y))?;
        Ok(device.synchronize()?)
    })?;
    row.microseconds = Some(microseconds / each as f64);
    row.check((y.to_vec()? == [total as f32; TINY]).then_some(0.0), 0.0);
    Ok(())
}

fn warm_call(row: &mut Row, device: &Device) -> Result<()> {
    let (x, mut y) = (device.upload(&[1.0f32; TINY])?, device.zeros([TINY])?);
    count_calls(row, device, &mut y, 1, |y| saxpy(device, 1.0, &x, y))?;
    if let Some(stream) = device.cudarc_stream() {
        let microseconds = bare_launch(stream.context().ordinal())?;
        row.peers.push(Peer { name: "bare cudarc".into(), microseconds, first_call_ms: None });
    }
    Ok(())
}

/// cudarc at its fastest, without the events that it keeps for each slice.
#[expect(unsafe_code, reason = "cudarc cannot check a launch")]
fn bare_launch(ordinal: usize) -> Result<f64> {
    let context = CudaContext::new(ordinal)?;
    // SAFETY: this handle has one stream.
    unsafe { context.disable_event_tracking() };
    let stream = context.new_stream()?;
    let function = context.load_module(Ptx::from_src(BARE_SAXPY))?.load_function("saxpy")?;
    let (x, mut y) = (stream.alloc_zeros::<f32>(TINY)?, stream.alloc_zeros::<f32>(TINY)?);
    let config =
        LaunchConfig { grid_dim: (1, 1, 1), block_dim: (TINY as u32, 1, 1), shared_mem_bytes: 0 };
    microseconds_per_call(|calls| {
        for _ in 0..calls {
            // SAFETY: the arguments are those of the entry, with an element for each thread.
            unsafe {
                stream.launch_builder(&function).arg(&1.0f32).arg(&x).arg(&mut y).launch(config)?
            };
        }
        Ok(stream.synchronize()?)
    })
}

fn graph_kernel(row: &mut Row, device: &Device) -> Result<()> {
    let (x, mut y) = (device.upload(&[1.0f32; TINY])?, device.zeros([TINY])?);
    let mut graph =
        device.record(|| (0..CALLS_PER_GRAPH).try_for_each(|_| saxpy(device, 1.0, &x, &mut y)))?;
    count_calls(row, device, &mut y, CALLS_PER_GRAPH, |_| graph.replay())
}

/// Both sides exist beforehand, and each copy is waited for, as in peers/serve.py.
fn transfer(row: &mut Row, device: &Device, len: usize) -> Result<()> {
    let values: Vec<u32> = (0..len as u32).collect();
    let (is_pinned, is_up) = (row.name.starts_with("pinned"), row.name.ends_with("_up"));
    let (mut buffer, mut pageable, mut pinned) =
        (device.zeros([len])?, vec![0; len], device.pinned([len])?);
    if is_up {
        pageable.copy_from_slice(&values);
        pinned.copy_from(&values)?;
    } else {
        buffer.copy_from(&values)?;
    }
    row.microseconds = Some(microseconds_per_call(|calls| {
        for _ in 0..calls {
            match (is_pinned, is_up) {
                (false, true) => buffer.copy_from(&pageable)?,
                (false, false) => buffer.download(&mut pageable)?,
                (true, true) => buffer.copy_from(&pinned)?,
                (true, false) => buffer.download(&mut pinned)?,
            }
            device.synchronize()?;
        }
        Ok(())
    })?);
    let host = if is_pinned { pinned.as_slice()? } else { &pageable };
    row.check((host == values && buffer.to_vec()? == values).then_some(0.0), 0.0);
    Ok(())
}

/// The median of five processes that find LeNet in the cache, after one that fills it.
fn cached_start(row: &mut Row) -> Result<()> {
    let cache = tempfile::tempdir()?;
    let start = |compilations: u64| -> Result<f64> {
        let mut command = Command::new(std::env::current_exe()?);
        let output = command.arg("--start-lenet").env("NESTREL_CACHE", cache.path()).output()?;
        ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        let (seconds, compiled): (f64, u64) =
            serde_json::from_slice(&output.stdout).context("no time")?;
        ensure!(compiled == compilations, "a start compiled {compiled} times, not {compilations}");
        Ok(seconds)
    };
    row.first_call_ms = Some(start(1)? * 1e3);
    let mut times = (0..5).map(|_| start(0)).collect::<Result<Vec<_>>>()?;
    times.sort_by(f64::total_cmp);
    row.microseconds = Some(times[2] * 1e6);
    Ok(())
}

/// Prints the seconds from an open device to the logits of one image, and the compilations.
pub fn start_lenet(device: &Device) -> Result<()> {
    let start = Instant::now();
    classify(device, &DeviceWeights::upload(device, &Weights::trained())?, &[0.5; 28 * 28])?;
    println!("[{:.6}, {}]", start.elapsed().as_secs_f64(), device.counters().compilations);
    Ok(())
}

/// Turns the cache off, so that each first call is a compilation.
#[expect(unsafe_code, reason = "the environment is shared among threads")]
pub fn turn_off_cache() {
    // SAFETY: `main` calls this before any thread starts.
    unsafe { std::env::set_var("NESTREL_CACHE", "off") };
}

/// Compares the first calls with those of `torch.compile`, over the workloads that have both.
pub fn compile_times(rows: &[Row]) -> Option<String> {
    let pairs: Vec<_> = (rows.iter())
        .filter_map(|row| {
            let peer = row.peers.iter().find(|peer| peer.name == "torch.compile")?;
            row.first_call_ms.zip(peer.first_call_ms)
        })
        .collect();
    let mean = |pick: fn(&(f64, f64)) -> f64| geometric_mean(pairs.iter().map(pick));
    let (ours, theirs, count) = (mean(|pair| pair.0), mean(|pair| pair.1), pairs.len());
    (count > 0).then(|| {
        format!("first call, geometric mean of {count}: {ours:.0} ms; torch.compile {theirs:.0} ms")
    })
}
