//! Products with weights of four bits.
//!
//! A byte holds two weights, the first in its low half. Each stands for its value less 8, times the
//! scale of its group.

use nestrel::prelude::*;

/// The weights that share a scale.
pub const GROUP: usize = 128;

gpu_kernel! {
    pub fn gemv<N, K>(
        x: &[bf16; K],
        w: &[u8; [N, K / 2]],
        scales: &[bf16; [N, K / GROUP]],
        y: &mut [bf16; N],
    ) {
        for n in 0..N {
            let mut sum = 0.0;
            for k in 0..K {
                let byte = w[[n, k / 2]];
                let level = if k % 2 == 0 { byte & 15 } else { byte >> 4 };
                sum += (level as f32 - 8.0) * scales[[n, k / GROUP]] as f32 * x[k] as f32;
            }
            y[n] = sum as bf16;
        }
    }

    /// Takes a byte at a time, and scales the sum of each group.
    pub fn gemv_by_groups<N, K>(
        x: &[bf16; K],
        w: &[u8; [N, K / 2]],
        scales: &[bf16; [N, K / GROUP]],
        y: &mut [bf16; N],
    ) {
        for n in 0..N {
            let mut sum = 0.0;
            for group in 0..K / GROUP {
                let mut part = 0.0;
                for pair in 0..GROUP / 2 {
                    let at = group * (GROUP / 2) + pair;
                    let (low, high) = ((w[[n, at]] & 15) as i32 - 8, (w[[n, at]] >> 4) as i32 - 8);
                    part += low as f32 * x[2 * at] as f32 + high as f32 * x[2 * at + 1] as f32;
                }
                sum += part * scales[[n, group]] as f32;
            }
            y[n] = sum as bf16;
        }
    }

    pub fn gemm<M, N, K>(
        x: &[bf16; [M, K]],
        w: &[u8; [N, K / 2]],
        scales: &[bf16; [N, K / GROUP]],
        y: &mut [bf16; [M, N]],
    ) {
        for m in 0..M {
            gemv(&x[m], w, scales, &mut y[m]);
        }
    }

    /// Unpacks all the weights, and then multiplies.
    pub fn gemm_unpacked<M, N, K>(
        x: &[bf16; [M, K]],
        w: &[u8; [N, K / 2]],
        scales: &[bf16; [N, K / GROUP]],
        y: &mut [bf16; [M, N]],
    ) {
        let mut weights = [bf16::ZERO; [N, K]];
        for n in 0..N {
            for k in 0..K {
                let level = (w[[n, k / 2]] >> (4 * (k % 2))) & 15;
                weights[[n, k]] = (level as i32 - 8) as bf16 * scales[[n, k / GROUP]];
            }
        }
        for n in 0..N {
            for m in 0..M {
                let mut sum = 0.0;
                for k in 0..K {
                    sum += x[[m, k]] * weights[[n, k]];
                }
                y[[m, n]] = sum;
            }
        }
    }
}
