//! Trains LeNet-5 on MNIST. The kernels are those of the `lenet` example, and the loss in loss.rs.

mod descent;
#[path = "../lenet/idx.rs"]
mod idx;
mod loss;
mod mnist;
#[path = "../lenet/network.rs"]
mod network;
#[path = "../lenet/weights.rs"]
#[allow(dead_code, reason = "training reads no weights")]
mod weights;

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::{Parser, value_parser};
use indicatif::{ProgressBar, ProgressStyle};
use nestrel::Device;

use mnist::Examples;

/// Trains LeNet-5 from scratch, and fails unless it then reads 98% of MNIST's test set.
#[derive(Parser)]
#[command(after_help = mnist::SOURCE)]
struct Args {
    /// The folder with train-images-idx3-ubyte and train-labels-idx1-ubyte, gzipped or not
    folder: PathBuf,
    /// Passes over the training set
    #[arg(long, default_value_t = 2, value_parser = value_parser!(u16).range(1..))]
    epochs: u16,
    /// Write the weights as safetensors, for `lenet --weights`
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
}

fn main() -> Result<()> {
    let (args, device) = (Args::parse(), Device::best()?);
    let examples = Examples::training_set(&args.folder)?;
    println!("training on {} images on {device}", examples.labels.len());

    let style = ProgressStyle::with_template("{wide_bar} step {pos}/{len}, {msg}, {eta} left")?;
    let bar = ProgressBar::no_length().with_style(style);
    let weights = descent::train(&device, &examples, args.epochs.into(), |steps, loss| {
        bar.set_length(steps as u64);
        bar.set_message(format!("loss {loss:.3}"));
        bar.inc(1);
    })?;
    println!("{} steps: {:.1?} with compilation", bar.position(), bar.elapsed());
    bar.finish_and_clear();

    if let Some(path) = &args.out {
        std::fs::write(path, weights.to_safetensors()?)
            .with_context(|| format!("cannot write {}", path.display()))?;
    }
    let accuracy = descent::accuracy(&device, &weights, &Examples::test_set())?;
    println!("accuracy on the test set: {:.2}%", 100.0 * accuracy);
    ensure!(accuracy >= 0.98, "the accuracy is below 98%");
    Ok(())
}
