//! The arrays and calls of the products.

use anyhow::Result;
use nestrel::{bf16, e4m3};

use super::Program;
use super::attention::{Halves, int4_weights, weights};
use super::kernels::quantised::GROUP;
use super::kernels::{convolutions, dense, quantised};
use crate::catalogue::BF16_TOLERANCE;
use crate::trial::{Prepared, Trial};

pub const PROGRAMS: &[Program] = &[
    Program::new("linear_512", 0.85, BF16_TOLERANCE, linear_512),
    Program::new("linear_vocabulary", 0.85, BF16_TOLERANCE, linear_vocabulary),
    Program::new("f32_512", 0.8, 2e-5, f32_512),
    Program::new("tf32", 0.85, 3e-3, tf32),
    Program::new("conv_7", 0.8, BF16_TOLERANCE, conv_7),
    Program::new("weight_gradient", 0.75, BF16_TOLERANCE, weight_gradient),
    Program::new("swiglu", 1.0, BF16_TOLERANCE, swiglu),
    Program::new("gemm_i8", 1.0, 0.0, gemm_i8),
    Program::new("gemm_fp8", 0.85, BF16_TOLERANCE, gemm_fp8),
    Program::new("gemm_int4", 0.9, BF16_TOLERANCE, gemm_int4),
    Program::new("experts", 0.7, BF16_TOLERANCE, experts),
];

/// The rows, the terms of a sum, and the columns.
fn product_sizes(trial: &mut Trial, base: [usize; 3], reshaped: [usize; 3]) -> [usize; 3] {
    let sizes @ [m, k, n] = trial.sizes(base, reshaped);
    trial.operations = Some(2 * m * k * n);
    sizes
}

fn linear_512(mut trial: Trial) -> Result<Prepared> {
    let [m, k, n] = product_sizes(&mut trial, [512, 768, 2304], [300, 3072, 768]);
    let (x, w) = (trial.random::<bf16, _>([m, k])?, weights(&mut trial, [n, k])?);
    let (bias, y) = (trial.random::<bf16, _>([n])?, trial.zeros::<bf16, _>([m, n])?);
    either!(trial, y, dense::linear | dense::linear_by_dots, |y| (&x, &w, &bias, y))
}

fn linear_vocabulary(mut trial: Trial) -> Result<Prepared> {
    let [m, k, n] = product_sizes(&mut trial, [2048, 768, 50_257], [1000, 1024, 30_522]);
    let (x, w) = (trial.random::<bf16, _>([m, k])?, weights(&mut trial, [n, k])?);
    let y: Halves<2> = trial.zeros([m, n])?;
    either!(trial, y, dense::project | dense::project_by_rows, |y| (&x, &w, y))
}

fn f32_512(mut trial: Trial) -> Result<Prepared> {
    let [m, k, n] = product_sizes(&mut trial, [512, 768, 3072], [300, 3072, 768]);
    let (x, w) = (trial.random::<f32, _>([m, k])?, trial.random::<f32, _>([n, k])?);
    let (bias, y) = (trial.random::<f32, _>([n])?, trial.zeros::<f32, _>([m, n])?);
    either!(trial, y, dense::linear | dense::linear_in_output, |y| (&x, &w, &bias, y))
}

fn tf32(mut trial: Trial) -> Result<Prepared> {
    let [m, k, n] = product_sizes(&mut trial, [4096; 3], [3000, 1024, 5000]);
    let (a, b) = (trial.random::<f32, _>([m, k])?, trial.random::<f32, _>([k, n])?);
    let c = trial.zeros::<f32, _>([m, n])?;
    either!(trial, c, dense::tf32 | dense::tf32_by_outer_products, |c| (&a, &b, c))
}

fn conv_7(mut trial: Trial) -> Result<Prepared> {
    let [n, h, w, c, f] = trial.sizes([64, 7, 7, 512, 512], [32, 14, 14, 256, 384]);
    let (x, weight) =
        (trial.random::<bf16, _>([n, h, w, c])?, trial.random::<bf16, _>([f, 3, 3, c])?);
    let y: Halves<4> = trial.zeros([n, h, w, f])?;
    trial.operations = Some(2 * y.len() * 9 * c);
    either!(trial, y, convolutions::forward | convolutions::forward_padded, |y| (&x, &weight, y))
}

fn weight_gradient(mut trial: Trial) -> Result<Prepared> {
    let [n, h, w, c, f] = trial.sizes([64, 28, 28, 128, 128], [32, 14, 14, 256, 384]);
    let (x, dy) = (trial.random::<bf16, _>([n, h, w, c])?, trial.random::<bf16, _>([n, h, w, f])?);
    let dw: Halves<4> = trial.zeros([f, 3, 3, c])?;
    trial.operations = Some(2 * dy.len() * 9 * c);
    either!(
        trial,
        dw,
        convolutions::weight_gradient | convolutions::weight_gradient_by_pixels,
        |dw| (&x, &dy, dw)
    )
}

fn swiglu(mut trial: Trial) -> Result<Prepared> {
    let [m, c, f] = trial.sizes([4096, 2048, 5632], [1000, 3072, 8192]);
    let x = trial.around::<bf16, _>(0.0, 3.0, [m, c])?;
    let (gate, up) = (weights(&mut trial, [f, c])?, weights(&mut trial, [f, c])?);
    let (down, y) = (weights(&mut trial, [c, f])?, trial.zeros::<bf16, _>([m, c])?);
    trial.operations = Some(6 * m * c * f);
    either!(trial, y, dense::swiglu | dense::swiglu_by_tokens, |y| (&x, &gate, &up, &down, y))
}

fn gemm_i8(mut trial: Trial) -> Result<Prepared> {
    let [m, k, n] = product_sizes(&mut trial, [4096; 3], [2000, 1024, 9216]);
    let (x, w) = (trial.whole::<i8, _>(256, [m, k])?, trial.whole::<i8, _>(256, [n, k])?);
    let y = trial.zeros::<i32, _>([m, n])?;
    either!(trial, y, dense::gemm_i8 | dense::gemm_i8_in_output, |y| (&x, &w, y))
}

/// The peer has the same scale.
fn gemm_fp8(mut trial: Trial) -> Result<Prepared> {
    let [m, k, n] = product_sizes(&mut trial, [4096; 3], [2000, 1024, 9216]);
    let (x, w) =
        (trial.around::<e4m3, _>(0.0, 8.0, [m, k])?, trial.around::<e4m3, _>(0.0, 8.0, [n, k])?);
    let y: Halves<2> = trial.zeros([m, n])?;
    either!(trial, y, dense::gemm_fp8 | dense::gemm_fp8_by_terms, |y| (0.01, &x, &w, y))
}

fn gemm_int4(mut trial: Trial) -> Result<Prepared> {
    let [m, n, groups] = trial.sizes([16, 28_672, 8192 / GROUP], [5, 4096, 14_336 / GROUP]);
    let x = trial.random::<bf16, _>([m, groups * GROUP])?;
    let (w, scales) = int4_weights(&mut trial, n, groups)?;
    let y: Halves<2> = trial.zeros([m, n])?;
    either!(trial, y, quantised::gemm | quantised::gemm_unpacked, |y| (&x, &w, &scales, y))
}

/// Expert `e` gets tokens in proportion to `e + 1`.
fn experts(mut trial: Trial) -> Result<Prepared> {
    let [m, k, n] = product_sizes(&mut trial, [16_384, 2048, 1024], [5000, 1024, 2816]);
    let [count] = trial.sizes([64], [16]);
    let start: Vec<_> =
        (0..=count).map(|e| (m * e * (e + 1) / (count * (count + 1))) as u32).collect();
    let start = trial.device.upload(&start)?;
    let (x, w) = (trial.random::<bf16, _>([m, k])?, weights(&mut trial, [count, n, k])?);
    let y: Halves<2> = trial.zeros([m, n])?;
    either!(trial, y, dense::experts | dense::experts_by_views, |y| (&start, &x, &w, y))
}
