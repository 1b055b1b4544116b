//! Conjugate gradients on a sparse matrix, with the whole iteration in one kernel.

use anyhow::{Result, ensure};
use nestrel::prelude::*;

/// The residual at which to stop, relative to the right-hand side.
const TOLERANCE: f64 = 1e-10;

gpu_kernel! {
    /// y = A · x. Row i of A is the entries from `starts[i]` up to `starts[i + 1]`.
    fn multiply<N, Z>(
        starts: &[u32; N + 1],
        columns: &[u32; Z],
        values: &[f64; Z],
        x: &[f64; N],
        y: &mut [f64; N],
    ) {
        for i in 0..N {
            let row = starts[i] as usize..starts[i + 1] as usize;
            y[i] = row.map(|k| values[k] * x[columns[k] as usize]).sum();
        }
    }

    fn dot<N>(x: &[f64; N], y: &[f64; N]) -> f64 {
        x.iter().zip(y).map(|(x, y)| x * y).sum()
    }

    /// Solves A · x = b for a symmetric, positive definite A, and gives the number of steps.
    pub fn conjugate_gradients<N, Z>(
        starts: &[u32; N + 1],
        columns: &[u32; Z],
        values: &[f64; Z],
        b: &[f64; N],
        x: &mut [f64; N],
    ) -> usize {
        x.fill(0.0);
        let (mut residual, mut direction) = (*b, *b);
        let mut squared = dot(b, b);
        let goal = TOLERANCE * TOLERANCE * squared;
        let mut steps = 0;
        while squared > goal && steps < N {
            let mut product = [0.0; N];
            multiply(starts, columns, values, &direction, &mut product);
            let alpha = squared / dot(&direction, &product);
            for i in 0..N {
                x[i] += alpha * direction[i];
                residual[i] -= alpha * product[i];
            }
            let before = squared;
            squared = dot(&residual, &residual);
            for i in 0..N {
                direction[i] = residual[i] + squared / before * direction[i];
            }
            steps += 1;
        }
        steps
    }
}

/// A matrix in compressed sparse rows.
pub struct Csr {
    starts: Vec<u32>,
    columns: Vec<u32>,
    values: Vec<f64>,
}

impl Csr {
    /// Poisson's equation on a square grid whose edge is held at zero.
    pub fn poisson(side: u32) -> Self {
        let mut matrix = Self { starts: vec![0], columns: Vec::new(), values: Vec::new() };
        for row in 0..side * side {
            let (i, j) = (row / side, row % side);
            let neighbours = [
                (i > 0).then(|| row - side),
                (j > 0).then(|| row - 1),
                Some(row),
                (j + 1 < side).then_some(row + 1),
                (i + 1 < side).then_some(row + side),
            ];
            for column in neighbours.into_iter().flatten() {
                matrix.columns.push(column);
                matrix.values.push(if column == row { 4.0 } else { -1.0 });
            }
            matrix.starts.push(matrix.columns.len() as u32);
        }
        matrix
    }

    pub fn rows(&self) -> usize {
        self.starts.len() - 1
    }

    /// Gives the solution and the number of steps.
    pub fn solve(&self, device: &Device, b: &[f64]) -> Result<(Vec<f64>, usize)> {
        let (Self { starts, columns, values }, mut x) = (self, vec![0.0; self.rows()]);
        let steps = conjugate_gradients(device, starts, columns, values, b, &mut x)?;
        Ok((x, steps))
    }

    /// Finds |b − A · x| / |b| in plain Rust, and fails unless it is small.
    pub fn check(&self, x: &[f64], b: &[f64]) -> Result<f64> {
        let term = |k: u32| self.values[k as usize] * x[self.columns[k as usize] as usize];
        let product = self.starts.windows(2).map(|row| (row[0]..row[1]).map(term).sum::<f64>());
        let squared: f64 = product.zip(b).map(|(found, b)| (b - found).powi(2)).sum();
        let residual = (squared / b.iter().map(|b| b * b).sum::<f64>()).sqrt();
        // The residual that the iteration carries drifts from the true one.
        ensure!(residual < 100.0 * TOLERANCE, "the relative residual is {residual:.1e}");
        Ok(residual)
    }
}

/// Sources of both signs, with no symmetry that would shorten the iteration.
pub fn sources(rows: usize) -> Vec<f64> {
    (0..rows).map(|row| (row as f64 + 1.0).powf(1.5).sin()).collect()
}
