//! The arguments of an algorithm: on the host, as plain Rust indexes them, and on a device.

use std::ops::{Deref, DerefMut, Index, IndexMut};

use nestrel::Arg;
use nestrel::prelude::*;

/// A shape or an index, which at rank 1 is a bare number.
pub trait Axes<const RANK: usize> {
    fn each(self) -> [usize; RANK];
}

impl Axes<1> for usize {
    fn each(self) -> [usize; 1] {
        [self]
    }
}

impl<const RANK: usize> Axes<RANK> for [usize; RANK] {
    fn each(self) -> Self {
        self
    }
}

/// A slice in row-major order, so that `a[[i, j]]` is `a[i * n + j]`.
pub struct Grid<S, const RANK: usize> {
    slice: S,
    shape: [usize; RANK],
}

impl<S, const RANK: usize> Grid<S, RANK> {
    pub fn new(slice: S, shape: impl Axes<RANK>) -> Self {
        Self { slice, shape: shape.each() }
    }

    #[inline(always)]
    fn offset(&self, index: [usize; RANK]) -> usize {
        (0..RANK).fold(0, |offset, axis| offset * self.shape[axis] + index[axis])
    }
}

impl<T, S: Deref<Target = [T]>, I: Axes<RANK>, const RANK: usize> Index<I> for Grid<S, RANK> {
    type Output = T;

    #[inline(always)]
    fn index(&self, index: I) -> &T {
        &self.slice[self.offset(index.each())]
    }
}

impl<T, S: DerefMut<Target = [T]>, I: Axes<RANK>, const RANK: usize> IndexMut<I> for Grid<S, RANK> {
    #[inline(always)]
    fn index_mut(&mut self, index: I) -> &mut T {
        let offset = self.offset(index.each());
        &mut self.slice[offset]
    }
}

/// An element type, all of whose values an `f64` holds exactly.
pub trait Exact: Element + Into<f64> {
    const TOLERANCE: f64;
    fn nearest(value: f64) -> Self;
}

macro_rules! exact {
    ($($ty:ty: $tolerance:literal),*) => {$(
        impl Exact for $ty {
            const TOLERANCE: f64 = $tolerance;
            fn nearest(value: f64) -> Self {
                value as Self
            }
        }
    )*};
}

exact!(f64: 1e-9, f32: 1e-4, i32: 0.0, i8: 0.0);

/// Gives a seed for each array in turn. Seeds offset the index, so they lie far apart.
pub fn seeds() -> impl FnMut() -> u32 {
    let mut seed = 0u32;
    move || {
        seed = seed.wrapping_add(0x9e37_79b9);
        seed
    }
}

/// Uniform in -1..1. `noise` in peers/data.py gives the same values.
fn noise(position: usize, seed: u32) -> f64 {
    let mix = |bits: u32| (bits ^ (bits >> 16)).wrapping_mul(0x045d_9f3b);
    let bits = mix(mix((position as u32).wrapping_add(seed)));
    f64::from((bits ^ (bits >> 16)) >> 8) / 8_388_608.0 - 1.0
}

/// Where the noise of an array comes from.
#[derive(Clone)]
pub struct Input {
    pub shape: Vec<usize>,
    pub seed: u32,
}

pub struct Array<T, const RANK: usize> {
    pub values: Vec<T>,
    shape: [usize; RANK],
    seed: u32,
}

fn index_at<const RANK: usize>(mut position: usize, shape: [usize; RANK]) -> [usize; RANK] {
    let mut index = [0; RANK];
    for axis in (0..RANK).rev() {
        (position, index[axis]) = (position / shape[axis], position % shape[axis]);
    }
    index
}

impl<T: Exact, const RANK: usize> Array<T, RANK> {
    pub fn new(
        shape: impl Axes<RANK>,
        seed: u32,
        start: impl Fn([usize; RANK], f64) -> f64,
    ) -> Self {
        let shape = shape.each();
        let element = |at| T::nearest(start(index_at(at, shape), noise(at, seed)));
        Self { values: (0..shape.iter().product()).map(element).collect(), shape, seed }
    }

    pub fn output(&self, determined: impl Fn([usize; RANK]) -> bool) -> Output {
        Output {
            values: self.values.iter().map(|&value| value.into()).collect(),
            determined: (0..self.values.len())
                .map(|at| determined(index_at(at, self.shape)))
                .collect(),
            tolerance: T::TOLERANCE,
        }
    }

    pub fn upload(self, device: &Device, writable: bool) -> nestrel::Result<Box<dyn Buffer>> {
        let upload = || device.upload(&self.values.shaped(self.shape)?);
        let (now, start) = (upload()?, writable.then(upload).transpose()?);
        Ok(Box::new(Uploaded { now, start, seed: self.seed }))
    }
}

/// What plain Rust left in an array that it wrote.
pub struct Output {
    pub values: Vec<f64>,
    determined: Vec<bool>,
    pub tolerance: f64,
}

impl Output {
    /// The largest difference over the largest element. Anything that is not finite is wrong.
    pub fn error_of(&self, found: &[f64]) -> f64 {
        let (mut error, mut scale) = (0.0f64, f64::MIN_POSITIVE);
        for at in (0..self.values.len()).filter(|&at| self.determined[at]) {
            let gap = (found[at] - self.values[at]).abs();
            if !gap.is_finite() {
                return f64::INFINITY;
            }
            (error, scale) = (error.max(gap), scale.max(self.values[at].abs()));
        }
        error / scale
    }
}

/// An array of any type and rank on a device.
pub trait Buffer: Send {
    fn arg(&mut self) -> Arg<'_>;
    fn input(&self) -> Input;
    fn reset(&mut self) -> nestrel::Result<()>;
    /// Its elements, if the kernel may write it.
    fn written(&self) -> Option<nestrel::Result<Vec<f64>>>;
}

struct Uploaded<T: Element, const RANK: usize> {
    now: DeviceBuffer<T, RANK>,
    /// A copy of what a writable array starts from.
    start: Option<DeviceBuffer<T, RANK>>,
    seed: u32,
}

impl<T: Exact, const RANK: usize> Buffer for Uploaded<T, RANK> {
    fn arg(&mut self) -> Arg<'_> {
        if self.start.is_some() { Arg::array_mut(&mut self.now) } else { Arg::array(&self.now) }
    }

    fn input(&self) -> Input {
        Input { shape: self.now.shape().to_vec(), seed: self.seed }
    }

    fn reset(&mut self) -> nestrel::Result<()> {
        self.start.iter().try_for_each(|start| self.now.copy_from(start))
    }

    fn written(&self) -> Option<nestrel::Result<Vec<f64>>> {
        self.start.as_ref().map(|_| Ok(self.now.to_vec()?.into_iter().map(T::into).collect()))
    }
}

type PushScalars = dyn Fn(&mut Vec<Arg<'_>>) + Send;

/// A kernel whose arguments are on a device.
pub struct Resident {
    kernel: Kernel,
    scalars: Box<PushScalars>,
    arrays: Vec<Box<dyn Buffer>>,
}

impl Resident {
    pub fn new(
        kernel: Kernel,
        scalars: impl Fn(&mut Vec<Arg<'_>>) + Send + 'static,
        arrays: Vec<Box<dyn Buffer>>,
    ) -> Self {
        Self { kernel, scalars: Box::new(scalars), arrays }
    }

    pub fn call(&mut self, device: &Device) -> nestrel::Result<()> {
        let mut args = Vec::new();
        (self.scalars)(&mut args);
        args.extend(self.arrays.iter_mut().map(|array| array.arg()));
        self.kernel.call(device, &mut args).map(drop)
    }

    /// Puts back what the arrays held before any call.
    pub fn reset(&mut self) -> nestrel::Result<()> {
        self.arrays.iter_mut().try_for_each(|array| array.reset())
    }

    pub fn inputs(&self) -> Vec<Input> {
        self.arrays.iter().map(|array| array.input()).collect()
    }

    pub fn outputs(&self) -> nestrel::Result<Vec<Vec<f64>>> {
        self.arrays.iter().filter_map(|array| array.written()).collect()
    }
}
