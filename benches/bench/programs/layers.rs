//! Layers of Llama, BERT, ViT and ResNet, at batches that a seed draws.

use anyhow::Result;
use nestrel::bf16;
use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

use super::Program;
use super::attention::{Halves, weights};
use super::kernels::{convolutions, dense};
use crate::catalogue::{BF16_TOLERANCE, Variant, Workload};
use crate::trial::{Prepared, Trial};

pub const PROGRAMS: &[Program] = &[
    Program::new("layer_linear", 0.7, BF16_TOLERANCE, linear),
    Program::new("layer_conv", 0.7, BF16_TOLERANCE, convolution),
];

const DRAWS: usize = 60;
const MAX_TOKENS: usize = 8192;
const MAX_IMAGES: usize = 256;

/// Inputs and outputs. Those of Llama are of its 2 7B, 3 8B and 3.2 1B.
const LLAMA: &[[usize; 2]] = &[
    [4096, 12_288],
    [4096, 4096],
    [4096, 11_008],
    [11_008, 4096],
    [4096, 32_000],
    [4096, 6144],
    [4096, 14_336],
    [14_336, 4096],
    [2048, 3072],
    [2048, 2048],
    [2048, 8192],
    [8192, 2048],
];
/// The widths of BERT, and those of ViT with the tokens of an image.
const BERT: &[usize] = &[768, 1024];
const VIT: &[[usize; 2]] = &[[768, 197], [1024, 197], [1280, 257]];
/// The side of an image, and the channels of its 3×3 convolution, in each stage of ResNet-50.
const RESNET: &[[usize; 2]] = &[[56, 64], [28, 128], [14, 256], [7, 512]];

/// Evenly in the logarithm. Half are powers of two.
fn batch(most: usize, rng: &mut SmallRng) -> usize {
    let bits = rng.random_range(0.0..=(most as f64).log2());
    ((if rng.random() { bits.round() } else { bits }).exp2() as usize).min(most)
}

/// The rows, inputs and outputs of a linear layer; or the images, side and channels of a convolution.
fn draw(model: usize, rng: &mut SmallRng) -> Option<(&'static Program, [usize; 3])> {
    let of_block = |width: usize, rng: &mut SmallRng| {
        Some([[1, 3], [1, 1], [1, 4], [4, 1]].choose(rng)?.map(|it| it * width))
    };
    let (rows, [inputs, outputs]) = match model {
        0 => (batch(MAX_TOKENS, rng), *LLAMA.choose(rng)?),
        1 => (batch(MAX_TOKENS, rng), of_block(*BERT.choose(rng)?, rng)?),
        2 => {
            let &[width, tokens] = VIT.choose(rng)?;
            (tokens * batch(MAX_TOKENS / tokens, rng), of_block(width, rng)?)
        }
        _ => {
            let (&[side, channels], images) = (RESNET.choose(rng)?, batch(MAX_IMAGES, rng));
            if rng.random_ratio(1, 3) {
                return Some((&PROGRAMS[1], [images, side, channels]));
            }
            (images * side * side, [[1, 4], [4, 1]].choose(rng)?.map(|it| it * channels))
        }
    };
    Some((&PROGRAMS[0], [rows, inputs, outputs]))
}

pub fn workloads(seed: u64) -> Vec<Workload> {
    let (mut rng, mut all) = (SmallRng::seed_from_u64(seed), Vec::<Workload>::new());
    while let Some((program, sizes @ [a, b, c])) =
        draw(all.len() % 4, &mut rng).filter(|_| all.len() < DRAWS)
    {
        let (name, variant) =
            (&*format!("{}/{a}x{b}x{c}", program.name).leak(), Some(Variant::Drawn(sizes)));
        if all.iter().all(|it| it.name != name) {
            all.push(Workload {
                name,
                variant,
                in_first_group: false,
                tolerance: program.tolerance,
                prepare: program.prepare,
            });
        }
    }
    all
}

fn drawn(trial: &Trial) -> [usize; 3] {
    let Some(Variant::Drawn(sizes)) = trial.variant else { unreachable!("every layer is drawn") };
    trial.sizes(sizes, sizes)
}

fn linear(mut trial: Trial) -> Result<Prepared> {
    let [m, k, n] = drawn(&trial);
    let (x, w) = (trial.random::<bf16, _>([m, k])?, weights(&mut trial, [n, k])?);
    let (bias, y) = (trial.random::<bf16, _>([n])?, trial.zeros::<bf16, _>([m, n])?);
    trial.operations = Some(2 * m * k * n);
    trial.prepare(y, move |device, y| dense::linear(device, &x, &w, &bias, y))
}

fn convolution(mut trial: Trial) -> Result<Prepared> {
    let [n, side, c] = drawn(&trial);
    let (x, weight) =
        (trial.random::<bf16, _>([n, side, side, c])?, trial.random::<bf16, _>([c, 3, 3, c])?);
    let y: Halves<4> = trial.zeros([n, side, side, c])?;
    trial.operations = Some(2 * y.len() * 9 * c);
    trial.prepare(y, move |device, y| convolutions::forward(device, &x, &weight, y))
}
