//! The arrays and calls of the regular nests.

use anyhow::Result;

use super::Program;
use super::kernels::{grids, normalising, recurrences};
use crate::trial::{Prepared, Trial};

pub const PROGRAMS: &[Program] = &[
    Program::new("softmax_vocabulary", 0.95, 2e-5, softmax_vocabulary),
    Program::new("batch_norm", 0.9, 1e-4, batch_norm),
    Program::new("recurrence", 0.7, 2e-5, recurrence),
    Program::new("lbm_push", 0.85, 1e-5, lbm_push),
    Program::new("thomas", 0.7, 1e-5, thomas),
    Program::new("median", 0.7, 0.0, median),
];

fn softmax_vocabulary(mut trial: Trial) -> Result<Prepared> {
    let shape = trial.sizes([2048, 50_257], [512, 128_256]);
    let (x, y) = (trial.around::<f32, _>(0.0, 4.0, shape)?, trial.zeros::<f32, _>(shape)?);
    either!(trial, y, normalising::softmax | normalising::softmax_in_output, |y| (&x, y))
}

fn batch_norm(mut trial: Trial) -> Result<Prepared> {
    let shape @ [_, channels, ..] = trial.sizes([128, 64, 56, 56], [256, 256, 14, 14]);
    let (x, y) = (trial.around::<f32, _>(0.25, 1.0, shape)?, trial.zeros::<f32, _>(shape)?);
    let (weight, bias) = (trial.random::<f32, _>([channels])?, trial.random::<f32, _>([channels])?);
    either!(trial, y, normalising::batch_norm | normalising::batch_norm_by_moments, |y| (
        &x, &weight, &bias, y
    ))
}

fn recurrence(mut trial: Trial) -> Result<Prepared> {
    let shape @ [n] = trial.sizes([1 << 26], [40_000_003]);
    // Just under 1, so that a step is felt for hundreds of steps after it.
    let a = trial.around::<f32, _>(0.99, 0.01, shape)?;
    let (x, y) = (trial.random::<f32, _>(shape)?, trial.zeros::<f32, _>(shape)?);
    trial.bytes_to_copy = Some(3 * n * size_of::<f32>());
    either!(trial, y, recurrences::linear | recurrences::linear_in_output, |y| (&a, &x, y))
}

fn lbm_push(mut trial: Trial) -> Result<Prepared> {
    let [height, width] = trial.sizes([2048, 2048], [1500, 3001]);
    let f = trial.around::<f32, _>(0.1, 0.05, [9, height, width])?;
    let g = trial.zeros::<f32, _>(f.shape())?;
    either!(trial, g, grids::lbm_push | grids::lbm_push_with_helpers, |g| (1.2, &f, g))
}

fn thomas(mut trial: Trial) -> Result<Prepared> {
    let shape = trial.sizes([65_536, 256], [150_001, 100]);
    let (a, b) = (trial.random::<f32, _>(shape)?, trial.around::<f32, _>(4.0, 1.0, shape)?);
    let (c, d) = (trial.random::<f32, _>(shape)?, trial.random::<f32, _>(shape)?);
    let x = trial.zeros::<f32, _>(shape)?;
    either!(trial, x, recurrences::thomas | recurrences::thomas_in_step, |x| (&a, &b, &c, &d, x))
}

fn median(mut trial: Trial) -> Result<Prepared> {
    let shape @ [height, width] = trial.sizes([4096, 4096], [2160, 3841]);
    let image = trial.whole::<u8, _>(256, shape)?;
    let out = trial.zeros::<u8, _>([height - 4, width - 4])?;
    either!(trial, out, grids::median | grids::median_by_bubbling, |out| (&image, out))
}
