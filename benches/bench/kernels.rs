//! The small kernels that are timed, in textbook loops with no scheduling attributes.

use nestrel::prelude::*;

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

    pub fn threshold<C, H, W>(x: &[f32; [C, H, W]], level: &[f32; 1], y: &mut [f32; [C, H, W]]) {
        for c in 0..C {
            for i in 0..H {
                for j in 0..W {
                    let v = x[[c, i, j]];
                    y[[c, i, j]] = if v > level[0] { v } else { 0.0 };
                }
            }
        }
    }

    pub fn transpose<M, N>(x: &[f32; [M, N]], y: &mut [f32; [N, M]]) {
        for i in 0..M {
            for j in 0..N {
                y[[j, i]] = x[[i, j]];
            }
        }
    }

    pub fn sgemm<M, K, N>(a: &[f32; [M, K]], b: &[f32; [K, N]], c: &mut [f32; [M, N]]) {
        for i in 0..M {
            for j in 0..N {
                let mut acc = 0.0;
                for k in 0..K {
                    acc += a[[i, k]] * b[[k, j]];
                }
                c[[i, j]] = acc;
            }
        }
    }
}
