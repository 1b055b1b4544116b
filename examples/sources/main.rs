//! An inverse problem, solved with the gradient of the `heat` example. The kernels are in search.rs.

#[path = "../heat/plate.rs"]
#[allow(dead_code, reason = "the `heat` example uses the rest")]
mod plate;
mod search;

use std::path::PathBuf;
use std::time::Instant;

use anyhow::Context;
use clap::{Parser, value_parser};
use image::imageops::{FilterType, resize};
use nestrel::Device;

/// Finds the heat sources that explain a measured plate, and draws the sources, the plate and what it found.
#[derive(Parser)]
struct Args {
    /// Cells along each side of the plate
    #[arg(long, default_value_t = 64, value_parser = value_parser!(u16).range(16..=1024))]
    side: u16,
    /// Steps of descent
    #[arg(long, default_value_t = 1000)]
    rounds: usize,
    /// The PNG file to write
    #[arg(long, default_value = "sources.png")]
    out: PathBuf,
}

fn main() -> anyhow::Result<()> {
    let (Args { side, rounds, out }, device) = (Args::parse(), Device::best()?);
    let truth = search::heated(side.into());
    let (measured, _) = plate::simulate(&device, &truth, search::steps(side.into()))?;

    let start = Instant::now();
    let found = search::search(&device, &measured, rounds)?;
    println!("{rounds} rounds on {device}: {:.1?} with compilation", start.elapsed());

    let picture = resize(
        &search::picture(&device, [&truth, &measured, &found])?,
        960,
        320,
        FilterType::Nearest,
    );
    picture.save(&out).with_context(|| format!("cannot write {}", out.display()))?;
    println!("wrote {}", out.display());
    println!("distance from the true sources: {:.0}%", 100.0 * search::check(&truth, &found)?);
    Ok(())
}
