//! LeNet-5 as Nestrel kernels: four layers in textbook loops, and a kernel that composes them.

use nestrel::prelude::*;
use nestrel::{Arg, DeviceBuffer, Error};

use super::weights::{Layer, Weights};

gpu_kernel! {
    /// Slides F filters of K×K over each image, which is padded with PAD zeros on every side.
    pub fn conv2d<N, C, H, W, F, K, const PAD: usize>(
        x: &[f32; [N, C, H, W]],
        weight: &[f32; [F, C, K, K]],
        bias: &[f32; F],
        y: &mut [f32; [N, F, H + 2 * PAD - K + 1, W + 2 * PAD - K + 1]],
    ) {
        for n in 0..N {
            for f in 0..F {
                for i in 0..H + 2 * PAD - K + 1 {
                    for j in 0..W + 2 * PAD - K + 1 {
                        let mut acc = bias[f];
                        for c in 0..C {
                            for p in 0..K {
                                for q in 0..K {
                                    let (r, s) = (i + p, j + q);
                                    let inside = r >= PAD && r < H + PAD && s >= PAD && s < W + PAD;
                                    let v = if inside { x[[n, c, r - PAD, s - PAD]] } else { 0.0 };
                                    acc += v * weight[[f, c, p, q]];
                                }
                            }
                        }
                        y[[n, f, i, j]] = acc;
                    }
                }
            }
        }
    }

    /// Replaces negative values with zero.
    pub fn relu<N, C, H, W>(x: &mut [f32; [N, C, H, W]]) {
        for n in 0..N {
            for c in 0..C {
                for i in 0..H {
                    for j in 0..W {
                        x[[n, c, i, j]] = x[[n, c, i, j]].max(0.0);
                    }
                }
            }
        }
    }

    /// Keeps the largest value of each 2×2 square.
    pub fn max_pool<N, C, H, W>(x: &[f32; [N, C, H, W]], y: &mut [f32; [N, C, H / 2, W / 2]]) {
        for n in 0..N {
            for c in 0..C {
                for i in 0..H / 2 {
                    for j in 0..W / 2 {
                        let mut largest = f32::NEG_INFINITY;
                        for p in 0..2 {
                            for q in 0..2 {
                                largest = largest.max(x[[n, c, 2 * i + p, 2 * j + q]]);
                            }
                        }
                        y[[n, c, i, j]] = largest;
                    }
                }
            }
        }
    }

    /// y = x · weightᵀ + bias
    pub fn dense<N, K, M>(
        x: &[f32; [N, K]],
        weight: &[f32; [M, K]],
        bias: &[f32; M],
        y: &mut [f32; [N, M]],
    ) {
        for n in 0..N {
            for m in 0..M {
                let mut acc = bias[m];
                for k in 0..K {
                    acc += x[[n, k]] * weight[[m, k]];
                }
                y[[n, m]] = acc;
            }
        }
    }

    /// The ten logits of each of N images.
    pub fn lenet<N>(
        images: &[f32; [N, 1, 28, 28]],
        w1: &[f32; [6, 1, 5, 5]],
        b1: &[f32; 6],
        w2: &[f32; [16, 6, 5, 5]],
        b2: &[f32; 16],
        w3: &[f32; [120, 400]],
        b3: &[f32; 120],
        w4: &[f32; [84, 120]],
        b4: &[f32; 84],
        w5: &[f32; [10, 84]],
        b5: &[f32; 10],
        logits: &mut [f32; [N, 10]],
    ) {
        let mut maps1 = [0.0f32; [N, 6, 28, 28]];
        conv2d::<2>(images, w1, b1, &mut maps1);
        relu(&mut maps1);
        let mut pooled1 = [0.0f32; [N, 6, 14, 14]];
        max_pool(&maps1, &mut pooled1);

        let mut maps2 = [0.0f32; [N, 16, 10, 10]];
        conv2d::<0>(&pooled1, w2, b2, &mut maps2);
        relu(&mut maps2);
        let mut pooled2 = [0.0f32; [N, 16, 5, 5]];
        max_pool(&maps2, &mut pooled2);

        let mut hidden1 = [0.0f32; [N, 120]];
        dense(&pooled2.reshape([N, 400]), w3, b3, &mut hidden1);
        relu(&mut hidden1.reshape([N, 120, 1, 1]));

        let mut hidden2 = [0.0f32; [N, 84]];
        dense(&hidden1, w4, b4, &mut hidden2);
        relu(&mut hidden2.reshape([N, 84, 1, 1]));

        dense(&hidden2, w5, b5, logits);
    }
}

struct DeviceLayer<const RANK: usize> {
    weight: DeviceBuffer<f32, RANK>,
    bias: DeviceBuffer<f32, 1>,
}

impl<const RANK: usize> DeviceLayer<RANK> {
    fn upload(device: &Device, layer: &Layer<RANK>) -> Result<Self, Error> {
        Ok(Self {
            weight: device.upload(&layer.weight.shaped(layer.shape)?)?,
            bias: device.upload(&layer.bias)?,
        })
    }
}

/// Weights that stay on a device between calls.
pub struct DeviceWeights {
    conv1: DeviceLayer<4>,
    conv2: DeviceLayer<4>,
    fc1: DeviceLayer<2>,
    fc2: DeviceLayer<2>,
    fc3: DeviceLayer<2>,
}

impl DeviceWeights {
    pub fn upload(device: &Device, weights: &Weights) -> Result<Self, Error> {
        Ok(Self {
            conv1: DeviceLayer::upload(device, &weights.conv1)?,
            conv2: DeviceLayer::upload(device, &weights.conv2)?,
            fc1: DeviceLayer::upload(device, &weights.fc1)?,
            fc2: DeviceLayer::upload(device, &weights.fc2)?,
            fc3: DeviceLayer::upload(device, &weights.fc3)?,
        })
    }

    /// Each weight and bias, in the order of the layers.
    #[allow(dead_code, reason = "only callers of lenet.mlir need it")]
    pub fn args(&self) -> impl Iterator<Item = Arg<'_>> {
        fn both<const RANK: usize>(layer: &DeviceLayer<RANK>) -> [Arg<'_>; 2] {
            [Arg::array(&layer.weight), Arg::array(&layer.bias)]
        }
        let Self { conv1, conv2, fc1, fc2, fc3 } = self;
        [both(conv1), both(conv2), both(fc1), both(fc2), both(fc3)].into_iter().flatten()
    }
}

/// Queues the network on images that are on the device, and leaves the logits there.
pub fn forward(
    device: &Device,
    weights: &DeviceWeights,
    images: &DeviceBuffer<f32, 4>,
    logits: &mut DeviceBuffer<f32, 2>,
) -> Result<(), Error> {
    lenet(
        device,
        images,
        &weights.conv1.weight,
        &weights.conv1.bias,
        &weights.conv2.weight,
        &weights.conv2.bias,
        &weights.fc1.weight,
        &weights.fc1.bias,
        &weights.fc2.weight,
        &weights.fc2.bias,
        &weights.fc3.weight,
        &weights.fc3.bias,
        logits,
    )
}

/// The logits of each image. `pixels` holds 28×28 values in 0..=1 for each.
pub fn classify(
    device: &Device,
    weights: &DeviceWeights,
    pixels: &[f32],
) -> Result<Vec<[f32; 10]>, Error> {
    let count = pixels.len() / (28 * 28);
    let images = device.upload(&pixels.shaped([count, 1, 28, 28])?)?;
    let mut logits = device.zeros::<f32, 2>([count, 10])?;
    forward(device, weights, &images, &mut logits)?;
    Ok(logits.to_vec()?.as_chunks().0.to_vec())
}

/// The digit with the largest logit.
pub fn digit(logits: &[f32; 10]) -> u8 {
    (0..10u8)
        .max_by(|&a, &b| logits[usize::from(a)].total_cmp(&logits[usize::from(b)]))
        .unwrap_or_default()
}
