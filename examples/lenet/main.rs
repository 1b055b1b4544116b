//! Classifies handwritten digits with LeNet-5. The kernels are in network.rs.

#![forbid(unsafe_code)]

mod idx;
mod ink;
mod input;
mod network;
mod normalise;
mod picture;
#[cfg(test)]
mod plain;
mod plane;
mod report;
mod strokes;
#[cfg(test)]
mod tests;
mod weights;

use std::io::{self, ErrorKind, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::Result;
use clap::Parser;
use nestrel::prelude::*;

use idx::PIXELS;
use input::Inputs;
use network::DeviceWeights;
use weights::Weights;

/// Images in one call, which bounds the memory that a large file takes on the device.
const BATCH: usize = 10_000;

/// Classifies handwritten digits with LeNet-5.
///
/// Runs on the first GPU, or on the CPU where there is none. NESTREL_DEVICE=cuda, cuda:N, cpu or
/// sim chooses another device.
#[derive(Parser)]
#[command(name = "lenet")]
struct Args {
    /// PNG or JPEG pictures of one digit each, and IDX files of images or labels, gzipped or not
    /// [default: the 10,000 MNIST test images]
    files: Vec<PathBuf>,

    /// A safetensors file with conv1, conv2, fc1, fc2 and fc3 [default: the built-in weights]
    #[arg(long, value_name = "FILE")]
    weights: Option<PathBuf>,
}

fn main() -> ExitCode {
    match run(&Args::parse(), &mut io::stdout().lock()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) if is_closed_pipe(&error) => ExitCode::SUCCESS,
        Err(error) => {
            // With stderr closed too, the exit status is all that is left to report with.
            let _ = writeln!(io::stderr(), "error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn is_closed_pipe(error: &anyhow::Error) -> bool {
    let cause = error.downcast_ref::<io::Error>();
    cause.is_some_and(|cause| cause.kind() == ErrorKind::BrokenPipe)
}

fn run(args: &Args, out: &mut impl Write) -> Result<()> {
    let weights = match &args.weights {
        Some(path) => input::read_weights(path)?,
        None => Weights::trained(),
    };
    let inputs = match &args.files[..] {
        [] => Inputs::test_set(),
        files => Inputs::read(files)?,
    };

    let device = Device::best()?;
    writeln!(out, "device: {device}")?;
    let weights = DeviceWeights::upload(&device, &weights)?;

    for set in &inputs.sets {
        let (logits, first) = classify(&device, &weights, &set.pixels)?;
        report::image_set(out, set, &logits)?;
        let (_, warm) = classify(&device, &weights, &set.pixels)?;
        writeln!(
            out,
            "time: {first:.1?} at first, with compilation; {warm:.1?} warm, with transfers"
        )?;
    }

    let pixels: Vec<u8> = inputs.pictures.iter().flat_map(|each| each.digit).collect();
    let (logits, _) = classify(&device, &weights, &pixels)?;
    for (picture, logits) in inputs.pictures.iter().zip(&logits) {
        report::picture(out, picture, logits)?;
    }
    Ok(())
}

/// The logits of each image, and the time from host pixels to host logits.
fn classify(
    device: &Device,
    weights: &DeviceWeights,
    pixels: &[u8],
) -> Result<(Vec<[f32; 10]>, Duration)> {
    let mut logits = Vec::new();
    let mut elapsed = Duration::ZERO;
    for batch in pixels.chunks(BATCH * PIXELS) {
        let batch = idx::to_input(batch);
        let start = Instant::now();
        logits.extend(network::classify(device, weights, &batch)?);
        elapsed += start.elapsed();
    }
    Ok((logits, elapsed))
}
