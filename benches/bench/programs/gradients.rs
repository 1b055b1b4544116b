//! The arrays and calls of the gradients. The last input is the gradient that arrives at the output, and
//! the variant `forward` runs the kernel alone.

#[path = "../../../examples/train/loss.rs"]
#[allow(dead_code)]
mod loss;

use anyhow::Result;
use nestrel::bf16;

use super::Program;
use super::kernels::gradients;
use crate::catalogue::Variant;
use crate::data::Unchecked;
use crate::network;
use crate::trial::{Prepared, Trial};

const fn with_forward(name: &'static str, prepare: crate::catalogue::Prepare) -> Program {
    Program { variants: &[Variant::Forward], ..Program::new(name, 0.0, 1e-3, prepare) }
}

pub const PROGRAMS: &[Program] = &[
    Program { variants: &[], ..Program::new("lenet_gradient", 1.5, 2e-3, lenet) },
    Program { variants: &[], ..Program::new("attention_gradient", 0.4, 2e-2, attention) },
    with_forward("softmax_gradient", softmax),
    with_forward("layernorm_gradient", layernorm),
    with_forward("convolution_gradient", convolution),
    with_forward("nbody_gradient", nbody),
    with_forward("heat_gradient", heat),
    with_forward("mixture_gradient", mixture),
];

/// Prepares a kernel with one output, or its gradient for the arrays that are listed last.
macro_rules! prepare {
    ($trial:ident, $kernel:ident::<$ty:ty>($($argument:expr),+) -> $shape:expr; $($of:ident $to:ident),+) => {{
        let (arriving, y) = ($trial.random::<$ty, _>($shape)?, $trial.zeros::<$ty, _>($shape)?);
        if $trial.variant == Some(Variant::Forward) {
            $trial.tell("forward", 1);
            return $trial.prepare(y, move |on, y| gradients::$kernel(on, $($argument,)+ y));
        }
        $(let $to = $trial.zeros::<$ty, _>($of.shape())?;)+
        $trial.prepare((Unchecked(y), nested!($($to)+)), move |on, (Unchecked(y), nested!($($to)+))| {
            gradients::$kernel::gradient(on, $($argument,)+ y, &arriving, $($to),+)
        })
    }};
}

macro_rules! nested {
    ($last:ident) => { $last };
    ($first:ident $($rest:ident)+) => { ($first, nested!($($rest)+)) };
}

fn lenet(mut trial: Trial) -> Result<Prepared> {
    let n = trial.extent(1024);
    let (images, labels) =
        (trial.around::<f32, _>(0.5, 0.5, [n, 1, 28, 28])?, trial.whole::<u8, _>(10, [n])?);
    let (p, dp) = (
        trial.around::<f32, _>(0.0, 0.1, [loss::PARAMETERS])?,
        trial.zeros::<f32, _>([loss::PARAMETERS])?,
    );
    trial.prepare(dp, move |on, dp| {
        loss::loss::gradient(on, &images, &labels, n as f32, &p, dp).map(drop)
    })
}

fn attention(mut trial: Trial) -> Result<Prepared> {
    let shape = [4, 16, 4096, 128].map(|it| trial.extent(it));
    let mut input = || trial.around::<bf16, _>(0.0, 2.0, shape);
    let (q, k, v) = (input()?, input()?, input()?);
    prepare!(trial, attention::<bf16>(&q, &k, &v) -> shape; q dq, k dk, v dv)
}

fn softmax(mut trial: Trial) -> Result<Prepared> {
    let shape = trial.matrix([32_768, 4096]);
    let x = trial.around::<f32, _>(0.0, 4.0, shape)?;
    prepare!(trial, softmax::<f32>(&x) -> shape; x dx)
}

fn layernorm(mut trial: Trial) -> Result<Prepared> {
    let shape @ [_, n] = trial.matrix([32_768, 4096]);
    let (x, weight, bias) = (
        trial.random::<f32, _>(shape)?,
        trial.random::<f32, _>([n])?,
        trial.random::<f32, _>([n])?,
    );
    prepare!(trial, layernorm::<f32>(&x, &weight, &bias) -> shape; x dx, weight dweight, bias dbias)
}

fn convolution(mut trial: Trial) -> Result<Prepared> {
    let shape @ [_, channels, ..] = [64, 128, 28, 28].map(|it| trial.extent(it));
    let (x, w) =
        (trial.random::<f32, _>(shape)?, trial.random::<f32, _>([channels, channels, 3, 3])?);
    prepare!(trial, convolution::<f32>(&x, &w) -> shape; x dx, w dw)
}

fn nbody(mut trial: Trial) -> Result<Prepared> {
    let n = trial.extent(16_384);
    let (at, mass) = (trial.random::<f32, _>([n, 3])?, trial.random::<f32, _>([n])?);
    prepare!(trial, nbody::<f32>(&at, &mass) -> [n, 3]; at dat, mass dmass)
}

fn heat(mut trial: Trial) -> Result<Prepared> {
    let (shape, steps) = (trial.matrix([2048, 2048]), 100);
    let (start, rate) =
        (trial.random::<f32, _>(shape)?, trial.around::<f32, _>(0.15, 0.05, shape)?);
    prepare!(trial, heat::<f32>(&start, &rate, steps) -> shape; start dstart, rate drate)
}

fn mixture(mut trial: Trial) -> Result<Prepared> {
    let [n, k, d] = [10_000, 100, 32].map(|it| trial.extent(it));
    let (weights, means) = (trial.random::<f32, _>([k])?, trial.random::<f32, _>([k, d])?);
    let (logs, lower) =
        (trial.around::<f32, _>(0.0, 0.2, [k, d])?, trial.around::<f32, _>(0.0, 0.2, [k, d, d])?);
    let points = trial.random::<f32, _>([n, d])?;
    prepare!(trial, mixture::<f32>(&weights, &means, &logs, &lower, &points) -> [n]; weights a, means b, logs c, lower e)
}
