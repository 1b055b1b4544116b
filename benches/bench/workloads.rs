//! Each workload's arrays and call. Its functions in peers/ receive the inputs in the order in
//! which they are made here.

use anyhow::Result;
use nestrel::{Arg, DeviceBuffer, Kernel, bf16};

use crate::catalogue::Variant;
use crate::data::{Prefix, Real, Returned};
use crate::kernels::{self, narrow, products, swapped, wide};
use crate::network::{DeviceWeights, forward};
use crate::trial::{Prepared, Trial};
use crate::weights::Weights;

/// Prepares the kernel of this name that has its loops in the variant's order.
macro_rules! in_either_order {
    ($trial:ident, $y:ident = $kernel:ident $(::<$($types:ty),*>)? ($($input:ident),*)) => {
        if $trial.swapped() {
            $trial.prepare($y, move |on, y| swapped::$kernel$(::<$($types),*>)?(on, $(&$input,)* y))
        } else {
            $trial.prepare($y, move |on, y| kernels::$kernel$(::<$($types),*>)?(on, $(&$input,)* y))
        }
    };
}

pub fn copy<T: Real>(mut trial: Trial) -> Result<Prepared> {
    let [m, n] = trial.matrix([16384, 16384]);
    if trial.swapped() {
        let (x, y) = (trial.random::<T, _>([m, n])?, trial.zeros([m, n])?);
        return trial.prepare(y, move |device, y| swapped::copy(device, &x, y));
    }
    let (x, y) = (trial.random::<T, _>([m * n])?, trial.zeros([m * n])?);
    trial.prepare(y, move |device, y| kernels::copy(device, &x, y))
}

pub fn saxpy<T: Real + From<f32>>(mut trial: Trial) -> Result<Prepared> {
    let ([m, n], a) = (trial.matrix([16384, 8192]), T::from(2.5));
    if trial.swapped() {
        let (x, y) = (trial.random::<T, _>([m, n])?, trial.random([m, n])?);
        return trial.prepare(y, move |device, y| swapped::saxpy(device, a, &x, y));
    }
    let (x, y) = (trial.random::<T, _>([m * n])?, trial.random([m * n])?);
    trial.prepare(y, move |device, y| kernels::saxpy(device, a, &x, y))
}

/// Every variant fits in the L2 cache.
pub fn threshold<T: Real>(mut trial: Trial) -> Result<Prepared> {
    let full = match trial.variant {
        Some(Variant::Odd) => [127, 113, 111],
        Some(Variant::Short) => [128, 1250, 10],
        Some(Variant::Long) => [1, 2, 1_000_000],
        _ => [128, 112, 112],
    };
    let shape = full.map(|extent| trial.extent(extent));
    let (x, level) = (trial.random::<T, _>(shape)?, trial.random::<T, _>([1])?);
    let y = trial.zeros::<T, _>(shape)?;
    in_either_order!(trial, y = threshold(x, level))
}

pub fn bias_gelu<T: Real>(mut trial: Trial) -> Result<Prepared> {
    let [m, n] = trial.matrix([32768, 4096]);
    let (x, bias) = (trial.random::<T, _>([m, n])?, trial.random::<T, _>([n])?);
    let y = trial.zeros::<T, _>([m, n])?;
    in_either_order!(trial, y = bias_gelu::<T, T::Wide>(x, bias))
}

pub fn transpose<T: Real>(mut trial: Trial) -> Result<Prepared> {
    let [m, n] = trial.matrix([16384, 8192]);
    let (x, y) = (trial.random::<T, _>([m, n])?, trial.zeros::<T, _>([n, m])?);
    in_either_order!(trial, y = transpose(x))
}

pub fn sum<T: Real>(mut trial: Trial) -> Result<Prepared> {
    let [m, n] = trial.matrix([16384, 16384]);
    let y = trial.zeros::<T, _>([1])?;
    if trial.swapped() {
        let x = trial.random::<T, _>([m, n])?;
        return trial.prepare(y, move |device, y| swapped::sum(device, &x, y));
    }
    let x = trial.random::<T, _>([m * n])?;
    trial.prepare(y, move |device, y| kernels::sum(device, &x, y))
}

pub fn column_sum<T: Real>(mut trial: Trial) -> Result<Prepared> {
    let [m, n] = trial.matrix([16384, 16384]);
    let (x, y) = (trial.random::<T, _>([m, n])?, trial.zeros::<T, _>([n])?);
    in_either_order!(trial, y = column_sum(x))
}

pub fn softmax<T: Real>(mut trial: Trial) -> Result<Prepared> {
    let shape = trial.matrix([32768, 4096]);
    let (x, y) = (trial.random::<T, _>(shape)?, trial.zeros::<T, _>(shape)?);
    in_either_order!(trial, y = softmax(x))
}

pub fn layernorm<T: Real>(mut trial: Trial) -> Result<Prepared> {
    let [m, n] = trial.matrix([32768, 4096]);
    let (x, y) = (trial.random::<T, _>([m, n])?, trial.zeros::<T, _>([m, n])?);
    let (weight, bias) = (trial.random::<T, _>([n])?, trial.random::<T, _>([n])?);
    in_either_order!(trial, y = layernorm::<T, T::Wide>(x, weight, bias))
}

const GRID: [usize; 2] = [8192, 8192];

pub fn jacobi<T: Real>(mut trial: Trial) -> Result<Prepared> {
    let shape @ [m, n] = trial.matrix(GRID);
    let x = trial.random::<T, _>(shape)?;
    if trial.variant == Some(Variant::Dense) {
        let y = trial.zeros([m - 2, n - 2])?;
        return trial.prepare(y, move |device, y| kernels::jacobi_interior(device, &x, y));
    }
    // In short rows every sector holds some of the edge, so keeping it is part of the work.
    let y: DeviceBuffer<T, 2> = match trial.variant {
        Some(Variant::Short) => trial.random(shape)?,
        _ => trial.zeros(shape)?,
    };
    in_either_order!(trial, y = jacobi(x))
}

pub fn jacobi_steps<const STEPS: usize>(mut trial: Trial) -> Result<Prepared> {
    let shape = trial.matrix(GRID);
    let (x, y) = (trial.random::<f32, _>(shape)?, trial.zeros(shape)?);
    trial.steps = STEPS;
    trial.prepare(y, move |device, y| kernels::jacobi_steps(device, STEPS, &x, y))
}

pub fn blur<T: Real>(mut trial: Trial) -> Result<Prepared> {
    let [m, n] = trial.matrix(GRID);
    let (x, y) = (trial.random::<T, _>([m, n])?, trial.zeros::<T, _>([m - 2, n - 2])?);
    in_either_order!(trial, y = blur(x))
}

pub fn nbody<T: Real>(mut trial: Trial) -> Result<Prepared> {
    const OPERATIONS_PER_PAIR: usize = 20;

    let n = trial.extent(if trial.variant == Some(Variant::Odd) { 16387 } else { 16384 });
    let (at, mass) = (trial.random::<T, _>([3, n])?, trial.random::<T, _>([n])?);
    let y = trial.zeros::<T, _>([3, n])?;
    trial.operations = Some(OPERATIONS_PER_PAIR * n * n);
    in_either_order!(trial, y = nbody(at, mass))
}

const SEQUENCE: usize = 1 << 27;

pub fn prefix_sum(mut trial: Trial) -> Result<Prepared> {
    let n = trial.extent(SEQUENCE);
    let (x, y) = (trial.random::<f32, _>([n])?, trial.zeros([n])?);
    trial.prepare(y, move |device, y| kernels::prefix_sum(device, &x, y))
}

pub fn histogram(mut trial: Trial) -> Result<Prepared> {
    let n = trial.extent(SEQUENCE);
    let (x, counts) = (trial.random::<f32, _>([n])?, trial.zeros([kernels::BINS])?);
    trial.prepare(counts, move |device, counts| kernels::histogram(device, &x, counts))
}

pub fn compaction(mut trial: Trial) -> Result<Prepared> {
    let n = trial.extent(SEQUENCE);
    let x = trial.random::<f32, _>([n])?;
    let y = Prefix { values: trial.zeros([n])?, count: trial.zeros([1])? };
    trial.prepare(y, move |device, y| kernels::compaction(device, &x, &mut y.values, &mut y.count))
}

pub fn gemm<T: Real, const M: usize, const K: usize, const N: usize>(
    mut trial: Trial,
) -> Result<Prepared> {
    let [m, k, n] = [M, K, N].map(|extent| trial.extent(extent));
    let (a, b) = (trial.random::<T, _>([m, k])?, trial.random::<T, _>([k, n])?);
    let c = trial.zeros([m, n])?;
    trial.operations = Some(2 * m * k * n);
    trial.prepare(c, move |device, c| products::gemm(device, &a, &b, c))
}

pub fn gemm_transposed<const LEFT: bool>(mut trial: Trial) -> Result<Prepared> {
    let n = trial.extent(4096);
    let (a, b) = (trial.random::<bf16, _>([n, n])?, trial.random::<bf16, _>([n, n])?);
    let c = trial.zeros([n, n])?;
    trial.operations = Some(2 * n * n * n);
    trial.prepare(c, move |device, c| match LEFT {
        true => products::gemm_left_transposed(device, &a, &b, c),
        false => products::gemm_right_transposed(device, &a, &b, c),
    })
}

pub fn gemm_batched(mut trial: Trial) -> Result<Prepared> {
    let shape @ [.., n] = [64, 512, 512].map(|extent| trial.extent(extent));
    let (a, b) = (trial.random::<bf16, _>(shape)?, trial.random::<bf16, _>(shape)?);
    let c = trial.zeros(shape)?;
    trial.operations = Some(2 * c.len() * n);
    trial.prepare(c, move |device, c| products::gemm_batched(device, &a, &b, c))
}

pub fn gemv(mut trial: Trial) -> Result<Prepared> {
    let n = trial.extent(16384);
    let (a, x) = (trial.random::<f32, _>([n, n])?, trial.random::<f32, _>([n])?);
    let y = trial.zeros([n])?;
    trial.prepare(y, move |device, y| products::gemv(device, &a, &x, y))
}

pub fn gemm_gelu(mut trial: Trial) -> Result<Prepared> {
    let [m, k, n] = [8192, 1024, 4096].map(|extent| trial.extent(extent));
    let (a, b) = (trial.random::<bf16, _>([m, k])?, trial.random::<bf16, _>([k, n])?);
    let (bias, c) = (trial.random::<bf16, _>([n])?, trial.zeros([m, n])?);
    trial.operations = Some(2 * m * k * n);
    trial.prepare(c, move |device, c| products::gemm_gelu(device, &a, &b, &bias, c))
}

pub fn conv3x3(mut trial: Trial) -> Result<Prepared> {
    let shape @ [.., channels] = [128, 28, 28, 128].map(|extent| trial.extent(extent));
    let x = trial.random::<bf16, _>(shape)?;
    let weight = trial.random::<bf16, _>([channels, 3, 3, channels])?;
    let y = trial.zeros(shape)?;
    trial.operations = Some(2 * y.len() * 9 * channels);
    trial.prepare(y, move |device, y| products::conv3x3(device, &x, &weight, y))
}

pub fn conv3x3_nchw(mut trial: Trial) -> Result<Prepared> {
    let shape @ [_, channels, ..] = [128, 128, 28, 28].map(|extent| trial.extent(extent));
    let x = trial.random::<bf16, _>(shape)?;
    let weight = trial.random::<bf16, _>([channels, channels, 3, 3])?;
    let y = trial.zeros(shape)?;
    trial.operations = Some(2 * y.len() * 9 * channels);
    trial.prepare(y, move |device, y| products::conv3x3_nchw(device, &x, &weight, y))
}

pub fn lenet_wide(mut trial: Trial) -> Result<Prepared> {
    const OPERATIONS_PER_IMAGE: usize = 4_586_000;

    let n = trial.extent(10_000);
    let x = trial.random::<f32, _>([n, 1, 28, 28])?;
    let (w1, b1) = (trial.random::<f32, _>([20, 1, 5, 5])?, trial.random::<f32, _>([20])?);
    let (w2, b2) = (trial.random::<f32, _>([50, 20, 5, 5])?, trial.random::<f32, _>([50])?);
    let (w3, b3) = (trial.random::<f32, _>([500, 800])?, trial.random::<f32, _>([500])?);
    let (w4, b4) = (trial.random::<f32, _>([10, 500])?, trial.random::<f32, _>([10])?);
    let logits = trial.zeros([n, 10])?;
    trial.operations = Some(OPERATIONS_PER_IMAGE * n);
    trial.prepare(logits, move |on, y| {
        wide::lenet(on, &x, &w1, &b1, &w2, &b2, &w3, &b3, &w4, &b4, y)
    })
}

pub fn mlp(mut trial: Trial) -> Result<Prepared> {
    const OPERATIONS_PER_ROW: usize = 3328;

    let n = trial.extent(1_000_000);
    let x = trial.random::<f32, _>([n, 16])?;
    let (w1, b1) = (trial.random::<f32, _>([32, 16])?, trial.random::<f32, _>([32])?);
    let (w2, b2) = (trial.random::<f32, _>([32, 32])?, trial.random::<f32, _>([32])?);
    let (w3, b3) = (trial.random::<f32, _>([4, 32])?, trial.random::<f32, _>([4])?);
    let y = trial.zeros([n, 4])?;
    trial.operations = Some(OPERATIONS_PER_ROW * n);
    trial.prepare(y, move |on, y| narrow::mlp(on, &x, &w1, &b1, &w2, &b2, &w3, &b3, y))
}

/// The images and the weights, which the peers get too.
fn lenet_inputs(trial: &mut Trial, images: usize) -> Result<(DeviceBuffer<f32, 4>, Weights)> {
    const OPERATIONS_PER_IMAGE: usize = 833_040;

    let n = trial.extent(images);
    let (images, weights) = (trial.random([n, 1, 28, 28])?, Weights::trained());
    weights.tensors().into_iter().for_each(|(shape, values)| trial.share(shape, values));
    trial.operations = Some(OPERATIONS_PER_IMAGE * n);
    Ok((images, weights))
}

pub fn lenet<const IMAGES: usize>(mut trial: Trial) -> Result<Prepared> {
    let (images, weights) = lenet_inputs(&mut trial, IMAGES)?;
    let weights = DeviceWeights::upload(trial.device, &weights)?;
    let logits = trial.zeros([images.shape()[0], 10])?;
    trial.prepare(logits, move |device, y| forward(device, &weights, &images, y))
}

/// The same network in linalg on tensors. Its time includes the download of the logits.
pub fn lenet_mlir(mut trial: Trial) -> Result<Prepared> {
    let kernel = Kernel::from_mlir(include_str!("../../examples/lenet/lenet.mlir"))?;
    let (images, weights) = lenet_inputs(&mut trial, 10_000)?;
    let weights = DeviceWeights::upload(trial.device, &weights)?;
    let logits = Returned(trial.device.clone(), Default::default());
    trial.prepare(logits, move |device, logits| {
        let mut args: Vec<_> = [Arg::array(&images)].into_iter().chain(weights.args()).collect();
        kernel.call(device, &mut args).map(|results| logits.1 = results)
    })
}
