//! The `train` example over several processes. Each takes the gradient of its part of a batch, and all
//! step by the sum, so their parameters stay the same.

#![allow(dead_code, reason = "the modules serve other examples too")]

#[path = "../../train/descent.rs"]
mod descent;
#[path = "../../lenet/idx.rs"]
mod idx;
#[path = "../../train/loss.rs"]
mod loss;
#[path = "../../train/mnist.rs"]
mod mnist;
#[path = "../../lenet/network.rs"]
mod network;
mod team;
#[path = "../../lenet/weights.rs"]
mod weights;

use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::{Parser, value_parser};
use loss::PARAMETERS;
use mnist::Examples;
use mpi::traits::Communicator;
use team::Team;

/// Trains LeNet-5 from scratch. Start it with `mpirun -n RANKS`.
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

fn train(args: &Args, team: &Team) -> Result<()> {
    let (device, examples) = (&team.device, Examples::training_set(&args.folder)?);
    let is_first = team.world.rank() == 0;
    if is_first {
        println!(
            "training with {} ranks and {}; the first is on {device}",
            team.world.size(),
            team.engine()
        );
    }
    let (mut own, mut total, mut done) =
        (device.zeros([PARAMETERS])?, device.zeros([PARAMETERS])?, 0);
    let report = |steps: usize, loss| {
        done += 1;
        if is_first && done % steps.div_ceil(10) == 0 {
            println!("step {done} of {steps}: loss {loss:.3}");
        }
    };
    let weights = descent::descend(device, &examples, args.epochs.into(), report, |batch| {
        let ((images, labels), count) =
            (descent::pick(&examples, team.share(batch.picks)), batch.picks.len());
        let loss = loss::loss::gradient(
            device,
            &images,
            &labels,
            count as f32,
            batch.parameters,
            &mut own,
        )?;
        team.sum(&own, &mut total)?;
        descent::update(device, &total, batch.rate, batch.parameters, batch.velocity)?;
        Ok(team.sum_on_host(&[loss])[0])
    })?;
    if is_first {
        if let Some(path) = &args.out {
            std::fs::write(path, weights.to_safetensors()?)
                .with_context(|| format!("cannot write {}", path.display()))?;
        }
        let accuracy = descent::accuracy(device, &weights, &Examples::test_set())?;
        println!("accuracy on the test set: {:.2}%", 100.0 * accuracy);
    }
    Ok(())
}

fn main() -> Result<()> {
    let (args, universe) = (Args::parse(), mpi::initialize().context("MPI did not start")?);
    if let Err(error) = Team::new(universe.world()).and_then(|team| train(&args, &team)) {
        eprintln!("rank {}: {error:#}", universe.world().rank());
        // The others would wait for this one for ever.
        universe.world().abort(1);
    }
    Ok(())
}
