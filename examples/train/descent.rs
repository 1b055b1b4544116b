//! Stochastic gradient descent with momentum, on parameters that stay on the device.

use anyhow::{Result, ensure};
use nestrel::prelude::*;
use rand::rngs::SmallRng;
use rand::seq::SliceRandom;
use rand::{Rng, SeedableRng};

use super::backward::{LAYERS, PARAMETERS, loss_and_gradient};
use super::idx::{self, PIXELS};
use super::mnist::Examples;
use super::network::{self, DeviceWeights};
use super::weights::{Layer, Weights};

pub const BATCH: usize = 50;
/// The rate of the first step. It falls in a straight line to zero.
const RATE: f32 = 0.03;
const MOMENTUM: f32 = 0.9;

gpu_kernel! {
    /// Takes one step downhill, and gives the loss before it.
    pub fn step<N>(
        images: &[f32; [N, 1, 28, 28]],
        labels: &[u8; N],
        rate: f32,
        parameters: &mut [f32; PARAMETERS],
        velocity: &mut [f32; PARAMETERS],
    ) -> f32 {
        let mut gradient = [0.0f32; PARAMETERS];
        let loss = loss_and_gradient(images, labels, parameters, &mut gradient);
        for i in 0..PARAMETERS {
            velocity[i] = MOMENTUM * velocity[i] + gradient[i];
            parameters[i] -= rate * velocity[i];
        }
        loss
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

/// Trains from scratch. `report` gets the number of steps in all and the loss, after each step.
pub fn train(
    device: &Device,
    examples: &Examples,
    epochs: usize,
    mut report: impl FnMut(usize, f32),
) -> Result<Weights> {
    let mut rng = SmallRng::seed_from_u64(1);
    let mut parameters = device.upload(&initial_parameters(&mut rng))?;
    let mut velocity = device.zeros::<f32, 1>([PARAMETERS])?;
    let mut order: Vec<_> = (0..examples.labels.len()).collect();
    let (mut done, steps) = (0, epochs * order.len().div_ceil(BATCH));
    for _ in 0..epochs {
        order.shuffle(&mut rng);
        for batch in order.chunks(BATCH) {
            let image = |&n: &usize| idx::to_input(&examples.pixels[n * PIXELS..][..PIXELS]);
            let images = batch.iter().map(image).collect::<Vec<_>>().concat();
            let images = images.shaped([batch.len(), 1, 28, 28])?;
            let labels: Vec<_> = batch.iter().map(|&n| examples.labels[n]).collect();
            let rate = RATE * (1.0 - done as f32 / steps as f32);
            let loss = step(device, &images, &labels, rate, &mut parameters, &mut velocity)?;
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
