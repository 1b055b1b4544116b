//! The kernels that the runtime's tests call.

use nestrel::prelude::*;

pub static SQUARES: [f32; 8] = [0.0, 1.0, 4.0, 9.0, 16.0, 25.0, 36.0, 49.0];

gpu_kernel! {
    pub fn copy<N>(x: &[f32; N], y: &mut [f32; N]) {
        for i in 0..N {
            y[i] = x[i];
        }
    }

    pub fn saxpy<N>(a: f32, x: &[f32; N], y: &mut [f32; N]) {
        for i in 0..N {
            y[i] += a * x[i];
        }
    }

    pub fn add<M, N>(x: &[f32; [M, N]], y: &mut [f32; [M, N]]) {
        for i in 0..M {
            for j in 0..N {
                y[[i, j]] += x[[i, j]];
            }
        }
    }

    pub fn gather<N, M>(table: &[f32; M], at: &[u32; N], y: &mut [f32; N]) {
        for i in 0..N {
            y[i] = table[at[i] as usize];
        }
    }

    pub fn sum<N>(x: &[f32; N]) -> f32 {
        let mut sum = 0.0;
        for i in 0..N {
            sum += x[i];
        }
        sum
    }

    /// Adds to each element its mirror image, by way of a temporary that must exist.
    pub fn fold<N>(x: &mut [f32; N]) {
        let mut mirror = [0.0f32; N];
        for i in 0..N {
            mirror[i] = x[N - 1 - i];
        }
        for i in 0..N {
            x[i] += mirror[i];
        }
    }

    pub fn fold_often<N>(times: usize, x: &mut [f32; N]) {
        for _ in 0..times {
            fold(x);
        }
    }

    pub fn squares<N>(y: &mut [f32; N]) {
        for i in 0..N {
            y[i] = SQUARES[i % 8];
        }
    }
}
