//! Solves Poisson's equation by conjugate gradients. The kernels are in solver.rs.

mod solver;

use std::time::Instant;

use clap::{Parser, value_parser};
use nestrel::Device;

/// Solves Poisson's equation on a square grid, as a sparse system, by conjugate gradients.
#[derive(Parser)]
struct Args {
    /// Points along each side of the grid
    #[arg(long, default_value_t = 512, value_parser = value_parser!(u32).range(1..=8192))]
    side: u32,
}

fn main() -> anyhow::Result<()> {
    let (args, device) = (Args::parse(), Device::best()?);
    let matrix = solver::Csr::poisson(args.side);
    let b = solver::sources(matrix.rows());

    let start = Instant::now();
    let (x, steps) = matrix.solve(&device, &b)?;
    let (rows, time) = (matrix.rows(), start.elapsed());
    println!("{rows} unknowns in {steps} steps on {device}: {time:.1?} with compilation");
    println!("relative residual: {:.1e}", matrix.check(&x, &b)?);
    Ok(())
}
