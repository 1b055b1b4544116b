//! The table of workloads. Each has a function of the same name in peers.py, which receives the
//! inputs in the order in which they are made here.

use anyhow::Result;

use crate::kernels;
use crate::network::{DeviceWeights, forward};
use crate::trial::{Measurement, Trial};
use crate::weights::Weights;

pub struct Workload {
    pub name: &'static str,
    /// The largest error allowed, relative to the largest value of the float64 reference.
    pub tolerance: f64,
    pub run: fn(Trial) -> Result<Measurement>,
}

pub const WORKLOADS: &[Workload] = &[
    workload("copy", 0.0, copy),
    workload("saxpy", 1e-6, saxpy),
    workload("threshold", 0.0, threshold),
    workload("transpose", 0.0, transpose),
    workload("sgemm", 2e-5, sgemm),
    workload("lenet_10000", 1e-4, lenet::<10_000>),
    workload("lenet_1", 1e-4, lenet::<1>),
];

const fn workload(
    name: &'static str,
    tolerance: f64,
    run: fn(Trial) -> Result<Measurement>,
) -> Workload {
    Workload { name, tolerance, run }
}

fn copy(mut trial: Trial) -> Result<Measurement> {
    let n = trial.extent(1 << 28);
    let x = trial.random([n])?;
    let y = trial.zeros([n])?;
    trial.measure(y, |device, y| kernels::copy(device, &x, y))
}

fn saxpy(mut trial: Trial) -> Result<Measurement> {
    let n = trial.extent(1 << 27);
    let x = trial.random([n])?;
    let y = trial.random([n])?;
    trial.measure(y, |device, y| kernels::saxpy(device, 2.5, &x, y))
}

fn threshold(mut trial: Trial) -> Result<Measurement> {
    let shape = [trial.extent(128), 112, 112];
    let x = trial.random(shape)?;
    let level = trial.random([1])?;
    let y = trial.zeros(shape)?;
    trial.measure(y, |device, y| kernels::threshold(device, &x, &level, y))
}

fn transpose(mut trial: Trial) -> Result<Measurement> {
    let (m, n) = (trial.extent(16384), trial.extent(8192));
    let x = trial.random([m, n])?;
    let y = trial.zeros([n, m])?;
    trial.measure(y, |device, y| kernels::transpose(device, &x, y))
}

fn sgemm(mut trial: Trial) -> Result<Measurement> {
    let n = trial.extent(4096);
    let a = trial.random([n, n])?;
    let b = trial.random([n, n])?;
    let c = trial.zeros([n, n])?;
    trial.measure(c, |device, c| kernels::sgemm(device, &a, &b, c))
}

fn lenet<const IMAGES: usize>(mut trial: Trial) -> Result<Measurement> {
    let n = trial.extent(IMAGES);
    let images = trial.random([n, 1, 28, 28])?;
    let weights = Weights::trained();
    for layer in [&weights.conv1, &weights.conv2] {
        trial.share(&layer.shape, &layer.weight);
        trial.share(&layer.shape[..1], &layer.bias);
    }
    for layer in [&weights.fc1, &weights.fc2, &weights.fc3] {
        trial.share(&layer.shape, &layer.weight);
        trial.share(&layer.shape[..1], &layer.bias);
    }
    let weights = DeviceWeights::upload(trial.device, &weights)?;
    let logits = trial.zeros([n, 10])?;
    trial.measure(logits, |device, y| forward(device, &weights, &images, y))
}
