//! Kernels that are compiled on first call, and in `/saved` ahead of time with no sizes given.

use anyhow::Result;
use nestrel::prelude::*;

use super::Program;
use crate::catalogue::{BF16_TOLERANCE, Variant};
use crate::kernels::{self, products};
use crate::trial::{Prepared, Trial};

const fn program(
    name: &'static str,
    tolerance: f64,
    prepare: crate::catalogue::Prepare,
) -> Program {
    Program { variants: &[Variant::Saved], ..Program::new(name, 0.7, tolerance, prepare) }
}

pub const PROGRAMS: &[Program] = &[
    program("saved_gemm", BF16_TOLERANCE, gemm::<4096>),
    program("saved_skinny", BF16_TOLERANCE, gemm::<64>),
    program("saved_softmax", 2e-5, softmax),
];

// Saved code serves every kernel that does the same, so these take their output first.
gpu_kernel! {
    fn gemm_into<M, K, N>(c: &mut [bf16; [M, N]], a: &[bf16; [M, K]], b: &[bf16; [K, N]]) {
        products::gemm(a, b, c);
    }

    fn softmax_into<M, N>(y: &mut [f32; [M, N]], x: &[f32; [M, N]]) {
        kernels::softmax(x, y);
    }
}

/// Gives whether the row is of saved code, which it then loads.
fn load(trial: &Trial, kernel: Kernel) -> Result<bool> {
    let is_saved = trial.variant == Some(Variant::Saved);
    if is_saved {
        trial.device.load_bytes(&kernel.compile(trial.device.target())?.to_bytes())?;
    }
    Ok(is_saved)
}

fn gemm<const M: usize>(mut trial: Trial) -> Result<Prepared> {
    let [m, n] = trial.matrix([M, 4096]);
    let (a, b) = (trial.random::<bf16, _>([m, n])?, trial.random::<bf16, _>([n, n])?);
    let (c, is_saved) = (trial.zeros::<bf16, _>([m, n])?, load(&trial, gemm_into::kernel())?);
    trial.operations = Some(2 * m * n * n);
    trial.prepare(c, move |device, c| {
        if is_saved { gemm_into(device, c, &a, &b) } else { products::gemm(device, &a, &b, c) }
    })
}

fn softmax(mut trial: Trial) -> Result<Prepared> {
    let shape = trial.matrix([4096, 4096]);
    let (x, y) = (trial.random::<f32, _>(shape)?, trial.zeros::<f32, _>(shape)?);
    let is_saved = load(&trial, softmax_into::kernel())?;
    trial.prepare(y, move |device, y| {
        if is_saved { softmax_into(device, y, &x) } else { kernels::softmax(device, &x, y) }
    })
}
