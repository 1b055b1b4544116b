//! Kernels that the suite calls from another crate. It imports nothing, and denies every warning
//! that the expansion might raise in a strict user's crate.

#![deny(warnings, missing_docs, missing_debug_implementations, unreachable_pub, unused_results)]
#![deny(clippy::all, clippy::pedantic)]
#![forbid(unsafe_code)]

static WEIGHTS: [f64; 3] = [1.0, 2.0, 3.0];

nestrel::gpu_kernel! {
    fn cube(t: f32) -> f32 {
        t * t * t
    }

    /// Rises smoothly from 0 at 0 to 1 at 1.
    pub fn smoothstep(x: f32) -> f32 {
        let t = x.clamp(0.0, 1.0);
        3.0 * t * t - 2.0 * cube(t)
    }

    /// Multiplies each element by `factor`, `TIMES` times.
    pub fn scale<T: nestrel::Float, N, const TIMES: usize>(x: &mut [T; N], factor: T) {
        for i in 0..N {
            for _ in 0..TIMES {
                x[i] *= factor;
            }
        }
    }
}

/// A weighted sum.
#[nestrel::kernel]
pub fn checksum<N>(x: &[f32; N]) -> f64 {
    let mut sum = 0.0;
    for i in 0..N {
        sum += x[i] as f64 * WEIGHTS[i % 3];
    }
    sum
}
