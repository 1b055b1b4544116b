//! Simulates heat flow, and writes it as a picture. The kernels are in plate.rs.

mod plate;

use std::path::PathBuf;
use std::time::Instant;

use anyhow::Context;
use clap::{Parser, value_parser};
use nestrel::Device;

/// Lets heat spread through an insulated plate, and draws the result.
#[derive(Parser)]
struct Args {
    /// Cells along each side of the plate
    #[arg(long, default_value_t = 1024, value_parser = value_parser!(u16).range(1..=16384))]
    side: u16,
    /// Steps of time
    #[arg(long, default_value_t = 4000)]
    steps: usize,
    /// The PNG file to write
    #[arg(long, default_value = "heat.png")]
    out: PathBuf,
}

fn main() -> anyhow::Result<()> {
    let (Args { side, steps, out }, device) = (Args::parse(), Device::best()?);
    let before = plate::heated(side.into(), side.into());

    let start = Instant::now();
    let (after, picture) = plate::simulate(&device, &before, steps)?;
    let time = start.elapsed();
    println!("{steps} steps of {side}×{side} cells on {device}: {time:.1?} with compilation");
    println!("largest difference from theory: {:.1e}", plate::check(&before, &after, steps)?);

    picture.save(&out).with_context(|| format!("cannot write {}", out.display()))?;
    println!("wrote {}", out.display());
    Ok(())
}
