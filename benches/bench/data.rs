//! Makes inputs and samples outputs on the device, so that no large array travels.

use anyhow::Result;
use nestrel::prelude::*;
use serde::Serialize;

/// An element type of the inputs.
pub trait Real: Float {
    /// What a kernel computes in.
    type Wide: Float;
    /// The name that PyTorch has for it.
    const DTYPE: &str;
}

impl Real for bf16 {
    type Wide = f32;
    const DTYPE: &str = "bfloat16";
}

impl Real for e4m3 {
    type Wide = f32;
    const DTYPE: &str = "float8_e4m3fn";
}

impl Real for f32 {
    type Wide = f32;
    const DTYPE: &str = "float32";
}

impl Real for f64 {
    type Wide = f64;
    const DTYPE: &str = "float64";
}

/// An element type of the inputs that are whole numbers.
pub trait Whole: Number {
    /// PyTorch's type of the same bits. It computes little in `uint32`.
    const DTYPE: &str;
}

macro_rules! whole {
    ($($ty:ty: $name:literal),*) => {$(
        impl Whole for $ty {
            const DTYPE: &str = $name;
        }
    )*};
}

whole!(u8: "uint8", i8: "int8", u32: "int32", f32: "float32");

gpu_kernel! {
    /// `hashes` in peers/data.py gives the same bits.
    fn hash(index: usize, seed: u32) -> u32 {
        let a = (index as u32).wrapping_add(seed);
        let b = (a ^ (a >> 16)).wrapping_mul(0x045d_9f3b);
        let c = (b ^ (b >> 16)).wrapping_mul(0x045d_9f3b);
        c ^ (c >> 16)
    }

    /// Uniform, and rounded at the same steps as in peers/data.py.
    #[strict]
    fn noise<T: Float, N>(seed: u32, middle: f32, spread: f32, x: &mut [T; N]) {
        for i in 0..N {
            let unit = (hash(i, seed) >> 8) as f32 / 8_388_608.0 - 1.0;
            x[i] = (unit * spread + middle) as T;
        }
    }

    fn draws<T: Number, N>(seed: u32, below: u64, x: &mut [T; N]) {
        for i in 0..N {
            x[i] = (hash(i, seed) as u64 % below) as T;
        }
    }

    fn gather<T: Number, N, K>(x: &[T; N], indices: &[usize; K], bits: &mut [u64; K]) {
        for k in 0..K {
            bits[k] = (x[indices[k]] as f64).to_bits();
        }
    }
}

pub fn random<T: Real, const RANK: usize>(
    device: &Device,
    shape: [usize; RANK],
    seed: u32,
    middle: f32,
    spread: f32,
) -> Result<DeviceBuffer<T, RANK>> {
    let mut flat = device.zeros::<T, 1>([shape.iter().product()])?;
    noise(device, seed, middle, spread, &mut flat)?;
    Ok(device.upload(&flat.shaped(shape)?)?)
}

pub fn whole<T: Whole, const RANK: usize>(
    device: &Device,
    shape: [usize; RANK],
    seed: u32,
    below: usize,
) -> Result<DeviceBuffer<T, RANK>> {
    let mut flat = device.zeros::<T, 1>([shape.iter().product()])?;
    draws(device, seed, below as u64, &mut flat)?;
    Ok(device.upload(&flat.shaped(shape)?)?)
}

/// Elements of a flattened output: some from all over it, and its whole tail.
#[derive(Serialize)]
pub struct Sample {
    length: usize,
    indices: Vec<usize>,
    /// Of `f64` values, which JSON keeps exactly in this form.
    bits: Vec<u64>,
}

/// What a workload writes.
pub trait Output: Send + 'static {
    fn bytes(&self) -> Result<usize>;
    /// One for each array.
    fn samples(&self) -> Result<Vec<Sample>>;
}

impl<T: Number, const RANK: usize> Output for DeviceBuffer<T, RANK> {
    fn bytes(&self) -> Result<usize> {
        Ok(self.len() * size_of::<T>())
    }

    fn samples(&self) -> Result<Vec<Sample>> {
        let mut flat = self.device().zeros::<T, 1>([self.len()])?;
        self.download(&mut flat.shaped_mut(self.shape())?)?;
        Ok(vec![Sample::of(&flat, flat.len())?])
    }
}

impl<A: Output, B: Output> Output for (A, B) {
    fn bytes(&self) -> Result<usize> {
        Ok(self.0.bytes()? + self.1.bytes()?)
    }

    fn samples(&self) -> Result<Vec<Sample>> {
        Ok(self.0.samples()?.into_iter().chain(self.1.samples()?).collect())
    }
}

/// What a workload writes beside the outputs that are checked.
pub struct Unchecked<T>(pub T);

impl<T: Send + 'static> Output for Unchecked<T> {
    fn bytes(&self) -> Result<usize> {
        Ok(0)
    }

    fn samples(&self) -> Result<Vec<Sample>> {
        Ok(Vec::new())
    }
}

/// The first `count` of `values`.
pub struct Prefix {
    pub values: DeviceBuffer<f32, 1>,
    pub count: DeviceBuffer<usize, 1>,
}

impl Output for Prefix {
    fn bytes(&self) -> Result<usize> {
        Ok(self.count.to_vec()?[0] * size_of::<f32>())
    }

    fn samples(&self) -> Result<Vec<Sample>> {
        Ok(vec![Sample::of(&self.values, self.count.to_vec()?[0])?])
    }
}

/// The array of `f32` that a kernel returned, which is on the host.
pub struct Returned(pub Device, pub nestrel::Results);

impl Output for Returned {
    fn bytes(&self) -> Result<usize> {
        Ok(self.1.array::<f32>(0)?.len() * size_of::<f32>())
    }

    fn samples(&self) -> Result<Vec<Sample>> {
        let values: Vec<f32> = self.1.array(0)?.into_iter().collect();
        Ok(vec![Sample::of(&self.0.upload(&values)?, values.len())?])
    }
}

impl Sample {
    fn of<T: Number>(output: &DeviceBuffer<T, 1>, length: usize) -> Result<Self> {
        let indices = Self::indices(length);
        let mut bits = vec![0; indices.len()];
        gather(&output.device(), output, &indices, &mut bits)?;
        Ok(Self { length, indices, bits })
    }

    pub fn of_values(values: &[f64]) -> Self {
        let indices = Self::indices(values.len());
        let bits = indices.iter().map(|&at| values[at].to_bits()).collect();
        Self { length: values.len(), indices, bits }
    }

    fn indices(length: usize) -> Vec<usize> {
        const SPREAD: usize = 16_384;
        const TAIL: usize = 1024;

        let tail = length.saturating_sub(TAIL);
        // A stride that shares no factor with the length visits every column and every lane.
        let coprime = |stride: &usize| (2..=*stride).all(|d| stride % d + length % d > 0);
        let stride = (length.div_ceil(SPREAD).max(1)..).find(coprime).unwrap_or(1);
        (0..tail).step_by(stride).chain(tail..length).collect()
    }
}
