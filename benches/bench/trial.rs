//! Runs our side of one workload, and records what the peers need to repeat and check it.

use std::time::Instant;

use anyhow::Result;
use nestrel::prelude::*;
use nestrel::{DeviceBuffer, Error};
use serde::Serialize;

use crate::noise::Noise;
use crate::timing::microseconds_per_call;

/// How peers.py makes an input. Floats travel as their bits, which JSON keeps exactly.
#[derive(Serialize)]
#[serde(untagged)]
enum Input {
    Random { shape: Vec<usize>, seed: u32 },
    Given { shape: Vec<usize>, bits: Vec<u32> },
}

/// Elements of a flattened output: some from all over it, and its whole tail.
#[derive(Serialize)]
struct Sample {
    length: usize,
    indices: Vec<usize>,
    bits: Vec<u32>,
}

#[derive(Serialize)]
pub struct Measurement {
    pub microseconds: f64,
    /// The first call, with compilation.
    pub first_call_ms: f64,
    inputs: Vec<Input>,
    sample: Sample,
}

pub struct Trial<'a> {
    pub device: &'a Device,
    small: bool,
    inputs: Vec<Input>,
}

impl<'a> Trial<'a> {
    pub fn new(device: &'a Device, small: bool) -> Self {
        Self { device, small, inputs: Vec::new() }
    }

    /// The extent itself, or its square root in a small run.
    pub fn extent(&self, full: usize) -> usize {
        if self.small { full.isqrt() } else { full }
    }

    /// An input of random values, which the peers get too.
    pub fn random<const RANK: usize>(
        &mut self,
        shape: [usize; RANK],
    ) -> Result<DeviceBuffer<f32, RANK>>
    where
        DeviceBuffer<f32, RANK>: Noise,
    {
        // Seeds offset the index, so they lie far apart.
        let seed = (self.inputs.len() as u32 + 1).wrapping_mul(0x9e37_79b9);
        let mut buffer = self.zeros(shape)?;
        buffer.fill_with_noise(self.device, seed)?;
        let shape = shape.to_vec();
        self.inputs.push(Input::Random { shape, seed });
        Ok(buffer)
    }

    /// Hands the peers a small input that is not random.
    pub fn share(&mut self, shape: &[usize], values: &[f32]) {
        self.inputs.push(Input::Given {
            shape: shape.to_vec(),
            bits: values.iter().map(|value| value.to_bits()).collect(),
        });
    }

    pub fn zeros<const RANK: usize>(
        &self,
        shape: [usize; RANK],
    ) -> Result<DeviceBuffer<f32, RANK>> {
        Ok(self.device.zeros::<f32, RANK>(shape)?)
    }

    /// Samples the output of a first call, since `call` may update it in place, then times `call`.
    pub fn measure<const RANK: usize>(
        self,
        mut output: DeviceBuffer<f32, RANK>,
        call: impl Fn(&Device, &mut DeviceBuffer<f32, RANK>) -> Result<(), Error>,
    ) -> Result<Measurement> {
        let device = self.device;
        device.synchronize()?;
        let start = Instant::now();
        call(device, &mut output)?;
        device.synchronize()?;
        let first_call_ms = start.elapsed().as_secs_f64() * 1e3;
        let sample = Sample::of(&output.to_vec()?);

        let microseconds = microseconds_per_call(|calls| {
            for _ in 0..calls {
                call(device, &mut output)?;
            }
            Ok(device.synchronize()?)
        })?;
        Ok(Measurement { microseconds, first_call_ms, inputs: self.inputs, sample })
    }
}

impl Sample {
    fn of(output: &[f32]) -> Self {
        const SPREAD: usize = 16_384;
        const TAIL: usize = 1024;

        let length = output.len();
        let tail = length.saturating_sub(TAIL);
        // A stride that shares no factor with the length visits every column and every lane.
        let coprime = |stride: &usize| (2..=*stride).all(|d| stride % d + length % d > 0);
        let stride = (length.div_ceil(SPREAD).max(1)..).find(coprime).unwrap_or(1);
        let indices: Vec<usize> = (0..tail).step_by(stride).chain(tail..length).collect();
        let bits = indices.iter().map(|&i| output[i].to_bits()).collect();
        Self { length, indices, bits }
    }
}
