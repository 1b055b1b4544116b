//! The 30 algorithms of PolyBench/C 4.2, with the suite's loop order, scratch variables, element
//! types and LARGE sizes. The benchmark and the tests share them.

#[macro_use]
mod declare;
mod arrays;
mod products;
mod solvers;
mod stencils;
mod tables;

use std::time::Duration;

use nestrel::prelude::*;

pub use self::arrays::{Input, Output, Resident};

/// One text, as a kernel and as plain Rust. Each function takes a value for each of `sizes`.
pub struct Algorithm {
    pub name: &'static str,
    /// The extents and the number of time steps, with their LARGE values.
    pub sizes: &'static [(&'static str, usize)],
    pub kernel: fn() -> Kernel,
    /// Runs what rustc made of the loops.
    pub plain: fn(&[usize]) -> (Vec<Output>, Duration),
    pub upload: fn(&Device, &[usize]) -> nestrel::Result<Resident>,
}

pub fn all() -> impl Iterator<Item = &'static Algorithm> {
    [products::ALL, solvers::ALL, stencils::ALL, tables::ALL].into_iter().flatten()
}

impl Algorithm {
    pub fn large(&self) -> Vec<usize> {
        self.sizes.iter().map(|&(_, value)| value).collect()
    }

    /// Sizes from `least` on that all differ, with a few time steps.
    pub fn small(&self, least: usize) -> Vec<usize> {
        let size = |(position, &(name, _)): (usize, &(&str, usize))| match name {
            "steps" => 2 + least % 4,
            _ => least + 2 * position,
        };
        self.sizes.iter().enumerate().map(size).collect()
    }

    /// The share of the work at LARGE that `explain` finds in parallel loops.
    pub fn parallel_share(&self, device: &Device) -> nestrel::Result<f64> {
        Ok((self.kernel)().explain(device, self.sizes)?.parallel_share())
    }
}

/// The largest error in any output, relative to that output's largest element, and whether each
/// is within what its element type allows.
pub fn compare(found: &[Vec<f64>], expected: &[Output]) -> (f64, bool) {
    let errors = found.iter().zip(expected).map(|(found, output)| (output.error_of(found), output));
    errors.fold((0.0, found.len() == expected.len()), |(worst, right), (error, output)| {
        (worst.max(error), right && error <= output.tolerance)
    })
}
