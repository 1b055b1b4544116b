//! Simulates a breaking dam, and writes it as a picture. The kernels are in water.rs.

mod water;

use std::path::PathBuf;
use std::time::Instant;

use anyhow::Context;
use clap::{Parser, value_parser};
use nestrel::Device;

/// Lets a column of water collapse in a tank, and draws the result.
#[derive(Parser)]
struct Args {
    /// Cells along each side of the tank
    #[arg(long, default_value_t = 160, value_parser = value_parser!(u16).range(2..=4096))]
    side: u16,
    /// Steps of time
    #[arg(long, default_value_t = 2200)]
    steps: usize,
    /// The PNG file to write
    #[arg(long, default_value = "fluid.png")]
    out: PathBuf,
}

fn main() -> anyhow::Result<()> {
    let (Args { side, steps, out }, device) = (Args::parse(), Device::best()?);
    let side = usize::from(side);
    let mut particles = water::column(side);

    let start = Instant::now();
    water::flow(&device, &mut particles, side, steps)?;
    let time = start.elapsed();
    println!(
        "{steps} steps of {} particles on {device}: {time:.1?} with compilation",
        particles.len()
    );
    let mut later = particles.clone();
    water::flow(&device, &mut later, side, 1)?;
    water::check(&particles, &later, side)?;

    let picture = water::picture(&particles, side);
    picture.save(&out).with_context(|| format!("cannot write {}", out.display()))?;
    println!("wrote {}", out.display());
    Ok(())
}
