//! Clusters points with k-means. The kernels are in clusters.rs.

mod clusters;

use std::time::Instant;

use clap::{Parser, value_parser};
use nestrel::Device;

/// Makes clouds of random points, and finds them again with k-means.
#[derive(Parser)]
struct Args {
    /// Points in all
    #[arg(long, default_value_t = 1_000_000, value_parser = value_parser!(u32).range(1..=1 << 24))]
    points: u32,
    /// Coordinates of each point
    #[arg(long, default_value_t = 16, value_parser = value_parser!(u8).range(1..=128))]
    dimensions: u8,
    /// Clouds to make, and clusters to find
    #[arg(long, default_value_t = 32, value_parser = value_parser!(u16).range(1..))]
    clusters: u16,
}

fn main() -> anyhow::Result<()> {
    let (args, device) = (Args::parse(), Device::best()?);
    let count = args.clusters.into();
    let points = clusters::clouds(args.points as usize, args.dimensions.into(), count);

    let start = Instant::now();
    let found = clusters::Clusters::find(&device, &points, count)?;
    let (rounds, time) = (found.rounds, start.elapsed());
    println!("{count} clusters in {rounds} rounds on {device}: {time:.1?} with compilation");
    println!("mean square distance to a centre: {:.4}", found.check(&points)?);
    Ok(())
}
