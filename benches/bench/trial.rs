//! Runs our side of one workload, and records what the peers need to repeat and check it.

use std::collections::BTreeMap;
use std::time::Instant;

use anyhow::Result;
use nestrel::prelude::*;
use serde::Serialize;

use crate::catalogue::Variant;
use crate::data::{self, Output, Real, Sample, Whole};
use crate::estimates;
use crate::table::Work;
use crate::timing::Method;

/// How the peers make an input. Floats travel as their bits, which JSON keeps exactly.
#[derive(Serialize)]
#[serde(untagged)]
enum Input {
    Random { shape: Vec<usize>, dtype: &'static str, seed: u32, middle: f32, spread: f32 },
    Whole { shape: Vec<usize>, dtype: &'static str, seed: u32, below: usize },
    Given { shape: Vec<usize>, bits: Vec<u32> },
}

/// A workload whose inputs are being made.
pub struct Trial<'a> {
    pub device: &'a Device,
    pub variant: Option<Variant>,
    /// Whether to sample the output.
    pub checked: bool,
    /// How many times a call applies the peers' function to its own result.
    pub steps: usize,
    /// The floating-point operations of a call, where they bound it rather than memory.
    pub operations: Option<usize>,
    /// For a workload whose peer is the copy ceiling, the bytes to move at that rate.
    pub bytes_to_copy: Option<usize>,
    small: bool,
    inputs: Vec<Input>,
    settings: BTreeMap<&'static str, usize>,
    input_bytes: usize,
}

type Call = Box<dyn FnMut(&Device) -> nestrel::Result<()> + Send>;

/// A workload that has been compiled and has run once.
#[derive(Serialize)]
pub struct Prepared {
    inputs: Vec<Input>,
    settings: BTreeMap<&'static str, usize>,
    steps: usize,
    /// One for each output, or none if they go unchecked.
    samples: Vec<Sample>,
    pub work: Work,
    /// None if an earlier call had compiled the kernel.
    pub first_call_ms: Option<f64>,
    pub estimate: Option<f64>,
    pub bytes_to_copy: Option<usize>,
    #[serde(skip)]
    call: Call,
}

impl<'a> Trial<'a> {
    pub fn new(device: &'a Device, variant: Option<Variant>, small: bool) -> Self {
        Self {
            device,
            variant,
            checked: false,
            steps: 1,
            operations: None,
            bytes_to_copy: None,
            small,
            inputs: Vec::new(),
            settings: BTreeMap::new(),
            input_bytes: 0,
        }
    }

    /// The extent itself. A small run takes the square root of a long one, and keeps it odd.
    pub fn extent(&self, full: usize) -> usize {
        if self.small && full > 16 { full.isqrt() | (full % 2) } else { full }
    }

    /// The shape of a matrix in this variant.
    pub fn matrix(&self, base: [usize; 2]) -> [usize; 2] {
        let full = match self.variant {
            Some(Variant::Odd) => [32_771, 4099],
            Some(Variant::Short | Variant::Dense) => [10_000_000, 10],
            Some(Variant::Long) => [128, 1_000_000],
            _ => base,
        };
        full.map(|extent| self.extent(extent))
    }

    /// The sizes of a program in this variant.
    pub fn sizes<const N: usize>(&self, base: [usize; N], reshaped: [usize; N]) -> [usize; N] {
        let full = if self.variant == Some(Variant::Reshaped) { reshaped } else { base };
        full.map(|extent| self.extent(extent))
    }

    pub fn swapped(&self) -> bool {
        self.variant == Some(Variant::Swapped)
    }

    /// An input of random values, which the peers get too.
    pub fn random<T: Real, const RANK: usize>(
        &mut self,
        shape: [usize; RANK],
    ) -> Result<DeviceBuffer<T, RANK>> {
        self.around(0.0, 1.0, shape)
    }

    /// The same, with values that are at most `spread` from `middle`.
    pub fn around<T: Real, const RANK: usize>(
        &mut self,
        middle: f32,
        spread: f32,
        shape: [usize; RANK],
    ) -> Result<DeviceBuffer<T, RANK>> {
        let (seed, dtype) = (self.next_seed(), T::DTYPE);
        let buffer = data::random(self.device, shape, seed, middle, spread)?;
        self.inputs.push(Input::Random { shape: shape.to_vec(), dtype, seed, middle, spread });
        self.input_bytes += buffer.bytes()?;
        Ok(buffer)
    }

    /// The same, with whole numbers in `0..below`. Those that `T` cannot hold wrap.
    pub fn whole<T: Whole, const RANK: usize>(
        &mut self,
        below: usize,
        shape: [usize; RANK],
    ) -> Result<DeviceBuffer<T, RANK>> {
        let seed = self.next_seed();
        let buffer = data::whole(self.device, shape, seed, below)?;
        self.inputs.push(Input::Whole { shape: shape.to_vec(), dtype: T::DTYPE, seed, below });
        self.input_bytes += buffer.bytes()?;
        Ok(buffer)
    }

    /// Seeds offset the index, so they lie far apart.
    fn next_seed(&self) -> u32 {
        (self.inputs.len() as u32 + 1).wrapping_mul(0x9e37_79b9)
    }

    /// Hands the peers a number that the shapes of the inputs do not tell, as a keyword argument.
    pub fn tell(&mut self, name: &'static str, value: usize) {
        self.settings.insert(name, value);
    }

    /// Hands the peers a small input that is not random.
    pub fn share(&mut self, shape: &[usize], values: &[f32]) {
        self.inputs.push(Input::Given {
            shape: shape.to_vec(),
            bits: values.iter().map(|value| value.to_bits()).collect(),
        });
    }

    pub fn zeros<T: Element, const RANK: usize>(
        &self,
        shape: [usize; RANK],
    ) -> Result<DeviceBuffer<T, RANK>> {
        Ok(self.device.zeros(shape)?)
    }

    /// Makes the first call and samples its output, since later calls may update it in place.
    pub fn prepare<O: Output>(
        self,
        mut output: O,
        call: impl Fn(&Device, &mut O) -> nestrel::Result<()> + Send + 'static,
    ) -> Result<Prepared> {
        self.device.synchronize()?;
        let before = self.device.counters().compilations;
        let (first_call, estimate) =
            estimates::of(|| seconds(self.device, || call(self.device, &mut output)));
        let first_call = first_call?;
        let compiled = self.device.counters().compilations > before;
        let work = match self.operations {
            Some(operations) => Work::Operations(operations),
            None => Work::Bytes((self.input_bytes + output.bytes()?) * self.steps),
        };
        Ok(Prepared {
            inputs: self.inputs,
            settings: self.settings,
            steps: self.steps,
            samples: if self.checked { output.samples()? } else { Vec::new() },
            work,
            first_call_ms: compiled.then_some(first_call * 1e3),
            estimate,
            bytes_to_copy: self.bytes_to_copy,
            call: Box::new(move |device| call(device, &mut output)),
        })
    }
}

impl Prepared {
    /// The microseconds and the launches of a call.
    pub fn measure(&mut self, device: &Device, method: Method) -> Result<(f64, u64)> {
        let before = device.counters();
        let once = self.seconds_of_a_call(device)?;
        let launches = device.counters().since(&before).launches;
        Ok((after_one_call(once, &mut self.call, device, method)?, launches))
    }

    fn seconds_of_a_call(&mut self, device: &Device) -> Result<f64> {
        seconds(device, || (self.call)(device))
    }
}

/// On a GPU it is the faster of queued calls and replays from a graph, as for PyTorch.
pub fn microseconds(
    call: &mut dyn FnMut(&Device) -> nestrel::Result<()>,
    device: &Device,
    method: Method,
) -> Result<f64> {
    let once = seconds(device, || call(device))?;
    after_one_call(once, call, device, method)
}

/// The rest of [`microseconds`], after a call that took `once` seconds.
fn after_one_call(
    once: f64,
    call: &mut dyn FnMut(&Device) -> nestrel::Result<()>,
    device: &Device,
    method: Method,
) -> Result<f64> {
    const SHORT_SECONDS: f64 = 0.05;

    if method.is_too_slow_to_repeat(once) {
        return Ok(once * 1e6);
    }
    let time = |call: &mut dyn FnMut() -> nestrel::Result<()>| {
        method.microseconds(|calls| {
            (0..calls).try_for_each(|_| call())?;
            Ok(device.synchronize()?)
        })
    };
    let queued = time(&mut || call(device))?;
    if device.cudarc_stream().is_none() || queued * 1e-6 > SHORT_SECONDS {
        return Ok(queued);
    }
    let calls = method.graph_calls(queued * 1e-6);
    let Ok(mut graph) = device.record(|| (0..calls).try_for_each(|_| call(device))) else {
        return Ok(queued);
    };
    seconds(device, || graph.replay())?;
    Ok(queued.min(time(&mut || graph.replay())? / calls as f64))
}

fn seconds(device: &Device, call: impl FnOnce() -> nestrel::Result<()>) -> Result<f64> {
    let start = Instant::now();
    call()?;
    device.synchronize()?;
    Ok(start.elapsed().as_secs_f64())
}
