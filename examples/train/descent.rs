//! Stochastic gradient descent with momentum, on parameters that stay on the device.

use anyhow::{Result, ensure};
use nestrel::ndarray::Array4;
use nestrel::prelude::*;
use rand::rngs::SmallRng;
use rand::seq::SliceRandom;
use rand::{Rng, SeedableRng};

use super::idx::{self, PIXELS};
use super::loss::{LAYERS, PARAMETERS, loss};
use super::mnist::Examples;
use super::network::{self, DeviceWeights};
use super::weights::{Layer, Weights};

pub const BATCH: usize = 50;
/// The rate of the first step. It falls in a straight line to zero.
const RATE: f32 = 0.03;
const MOMENTUM: f32 = 0.9;

gpu_kernel! {
    pub fn update<P>(gradient: &[f32; P], rate: f32, parameters: &mut [f32; P], velocity: &mut [f32; P]) {
        for i in 0..P {
            velocity[i] = MOMENTUM * velocity[i] + gradient[i];
            parameters[i] -= rate * velocity[i];
        }
    }

    /// Takes one step downhill, and gives the loss before it.
    pub fn step<N>(
        images: &[f32; [N, 1, 28, 28]],
        labels: &[u8; N],
        rate: f32,
        parameters: &mut [f32; PARAMETERS],
        velocity: &mut [f32; PARAMETERS],
    ) -> f32 {
        let mut gradient = [0.0f32; PARAMETERS];
        let before = loss::gradient(images, labels, N as f32, parameters, &mut gradient);
        update(&gradient, rate, parameters, velocity);
        before
    }
}

/// Random weights that keep the size of the signal from layer to layer, and biases of zero.
pub fn initial_parameters(rng: &mut SmallRng) -> Vec<f32> {
    let mut parameters = vec![0.0; PARAMETERS];
    for [weight, bias, end] in LAYERS {
        let inputs = (bias - weight) / (end - bias);
        let bound = (6.0 / inputs as f32).sqrt();
        parameters[weight..bias].fill_with(|| rng.random_range(-bound..bound));
    }
    parameters
}

pub fn to_weights(parameters: &[f32]) -> Weights {
    fn layer<const RANK: usize>(all: &[f32], at: usize, shape: [usize; RANK]) -> Layer<RANK> {
        let [weight, bias, end] = LAYERS[at];
        Layer { shape, weight: all[weight..bias].to_vec(), bias: all[bias..end].to_vec() }
    }
    Weights {
        conv1: layer(parameters, 0, [6, 1, 5, 5]),
        conv2: layer(parameters, 1, [16, 6, 5, 5]),
        fc1: layer(parameters, 2, [120, 400]),
        fc2: layer(parameters, 3, [84, 120]),
        fc3: layer(parameters, 4, [10, 84]),
    }
}

/// The examples and the rate of one step, and what it changes.
pub struct Batch<'a> {
    pub picks: &'a [usize],
    pub rate: f32,
    pub parameters: &'a mut DeviceBuffer<f32, 1>,
    pub velocity: &'a mut DeviceBuffer<f32, 1>,
}

/// The images and the labels of some examples.
pub fn pick(examples: &Examples, picks: &[usize]) -> (Array4<f32>, Vec<u8>) {
    let image = |&n: &usize| idx::to_input(&examples.pixels[n * PIXELS..][..PIXELS]);
    let images =
        Array4::from_shape_vec([picks.len(), 1, 28, 28], picks.iter().flat_map(image).collect());
    (images.expect("each image is whole"), picks.iter().map(|&n| examples.labels[n]).collect())
}

/// Trains from scratch. `report` gets the number of steps in all and the loss, after each step.
pub fn train(
    device: &Device,
    examples: &Examples,
    epochs: usize,
    report: impl FnMut(usize, f32),
) -> Result<Weights> {
    descend(device, examples, epochs, report, |batch| {
        let (images, labels) = pick(examples, batch.picks);
        Ok(step(device, &images, &labels, batch.rate, batch.parameters, batch.velocity)?)
    })
}

/// As [`train`], where `step` takes each step and gives the loss before it.
pub fn descend(
    device: &Device,
    examples: &Examples,
    epochs: usize,
    mut report: impl FnMut(usize, f32),
    mut step: impl FnMut(Batch<'_>) -> Result<f32>,
) -> Result<Weights> {
    let mut rng = SmallRng::seed_from_u64(1);
    let parameters = &mut device.upload(&initial_parameters(&mut rng))?;
    let velocity = &mut device.zeros::<f32, 1>([PARAMETERS])?;
    let mut order: Vec<_> = (0..examples.labels.len()).collect();
    let (mut done, steps) = (0, epochs * order.len().div_ceil(BATCH));
    for _ in 0..epochs {
        order.shuffle(&mut rng);
        for picks in order.chunks(BATCH) {
            let rate = RATE * (1.0 - done as f32 / steps as f32);
            let loss = step(Batch { picks, rate, parameters, velocity })?;
            done += 1;
            ensure!(loss.is_finite(), "the loss is {loss} at step {done}");
            report(steps, loss);
        }
    }
    Ok(to_weights(&parameters.to_vec()?))
}

/// The share of the examples that the network gets right.
pub fn accuracy(device: &Device, weights: &Weights, examples: &Examples) -> Result<f64> {
    let weights = DeviceWeights::upload(device, weights)?;
    let logits = network::classify(device, &weights, &idx::to_input(&examples.pixels))?;
    let answers = logits.iter().map(network::digit).zip(&examples.labels);
    Ok(answers.filter(|(answer, label)| answer == *label).count() as f64 / logits.len() as f64)
}
