//! Matrices in compressed rows: row `i` has the entries `start[i]..start[i + 1]`.

use nestrel::prelude::*;

/// The square of the residual at which a solver stops.
const SETTLED: f64 = 1e-12;
const MOST_ITERATIONS: usize = 1000;

gpu_kernel! {
    pub fn spmv<T: Float, M, N, E>(
        start: &[u32; M + 1],
        column: &[u32; E],
        value: &[T; E],
        x: &[T; N],
        y: &mut [T; M],
    ) {
        for i in 0..M {
            let mut sum = 0.0;
            for e in start[i] as usize..start[i + 1] as usize {
                sum += value[e] * x[column[e] as usize];
            }
            y[i] = sum;
        }
    }

    /// Takes views of each row, and sums in `y`.
    pub fn spmv_by_views<T: Float, M, N, E>(
        start: &[u32; M + 1],
        column: &[u32; E],
        value: &[T; E],
        x: &[T; N],
        y: &mut [T; M],
    ) {
        y.fill(0.0);
        for i in 0..M {
            let (from, to) = (start[i] as usize, start[i + 1] as usize);
            let (columns, values) = (&column[from..to], &value[from..to]);
            for k in 0..values.len() {
                y[i] += values[k] * x[columns[k] as usize];
            }
        }
    }

    /// Conjugate gradients, from zero.
    pub fn cg<N, E>(
        start: &[u32; N + 1],
        column: &[u32; E],
        value: &[f64; E],
        b: &[f64; N],
        x: &mut [f64; N],
    ) {
        x.fill(0.0);
        let mut r = *b;
        let mut p = *b;
        let mut q = [0.0f64; N];
        let mut rr = 0.0;
        for i in 0..N {
            rr += r[i] * r[i];
        }
        let mut iterations = 0;
        while rr > SETTLED && iterations < MOST_ITERATIONS {
            spmv(start, column, value, &p, &mut q);
            let mut pq = 0.0;
            for i in 0..N {
                pq += p[i] * q[i];
            }
            let alpha = rr / pq;
            let mut next = 0.0;
            for i in 0..N {
                x[i] += alpha * p[i];
                r[i] -= alpha * q[i];
                next += r[i] * r[i];
            }
            for i in 0..N {
                p[i] = r[i] + next / rr * p[i];
            }
            rr = next;
            iterations += 1;
        }
    }

    fn dot<N>(x: &[f64; N], y: &[f64; N]) -> f64 {
        let mut sum = 0.0;
        for i in 0..N {
            sum += x[i] * y[i];
        }
        sum
    }

    /// y = a · x + b · y
    fn combine<N>(a: f64, x: &[f64; N], b: f64, y: &mut [f64; N]) {
        for i in 0..N {
            y[i] = a * x[i] + b * y[i];
        }
    }

    /// A helper for each operation on vectors, in a counted loop that it breaks out of.
    pub fn cg_with_helpers<N, E>(
        start: &[u32; N + 1],
        column: &[u32; E],
        value: &[f64; E],
        b: &[f64; N],
        x: &mut [f64; N],
    ) {
        x.fill(0.0);
        let mut r = *b;
        let mut p = *b;
        let mut rr = dot(&r, &r);
        for _ in 0..MOST_ITERATIONS {
            if rr <= SETTLED {
                break;
            }
            let mut q = [0.0f64; N];
            spmv(start, column, value, &p, &mut q);
            let alpha = rr / dot(&p, &q);
            combine(alpha, &p, 1.0, x);
            combine(-alpha, &q, 1.0, &mut r);
            let before = rr;
            rr = dot(&r, &r);
            combine(1.0, &r, rr / before, &mut p);
        }
    }
}

/// The starts, columns and values of a grid's five-point Laplacian, with 0.01 more on its diagonal.
pub fn poisson(height: usize, width: usize) -> (Vec<u32>, Vec<u32>, Vec<f64>) {
    let (mut start, mut column, mut value) = (vec![0], Vec::new(), Vec::new());
    for i in 0..height * width {
        let (y, x) = (i / width, i % width);
        let entries = [
            (y > 0).then(|| i - width),
            (x > 0).then(|| i - 1),
            Some(i),
            (x + 1 < width).then_some(i + 1),
            (y + 1 < height).then_some(i + width),
        ];
        for j in entries.into_iter().flatten() {
            column.push(j as u32);
            value.push(if j == i { 4.01 } else { -1.0 });
        }
        start.push(column.len() as u32);
    }
    (start, column, value)
}
