//! The loops of network.rs in plain Rust: the reference for tests, and the benchmark's CPU peer.
//!
//! Every size is a constant and one image is finished at a time, so rustc can drop the bounds
//! checks and the maps stay in cache.

#![allow(clippy::needless_range_loop, reason = "the loops mirror the kernels")]

use super::weights::{Layer, Weights};

type Maps<const C: usize, const SIDE: usize> = [[[f32; SIDE]; SIDE]; C];

/// The side of a filter.
const K: usize = 5;

/// The logits of each image. `pixels` holds 28×28 values in 0..=1 for each.
pub fn classify(weights: &Weights, pixels: &[f32]) -> Vec<[f32; 10]> {
    let rows = pixels.as_chunks::<28>().0;
    let images = rows.as_chunks::<28>().0.iter();
    images.map(|image| lenet(weights, &[*image])).collect()
}

fn lenet(weights: &Weights, image: &Maps<1, 28>) -> [f32; 10] {
    let mut maps1: Maps<6, 28> = conv2d::<_, _, _, _, 2>(image, &weights.conv1);
    relu(maps1.as_flattened_mut().as_flattened_mut());
    let pooled1: Maps<6, 14> = max_pool(&maps1);

    let mut maps2: Maps<16, 10> = conv2d::<_, _, _, _, 0>(&pooled1, &weights.conv2);
    relu(maps2.as_flattened_mut().as_flattened_mut());
    let pooled2: Maps<16, 5> = max_pool(&maps2);

    let mut hidden1 = dense::<400, 120>(pooled2.as_flattened().as_flattened(), &weights.fc1);
    relu(&mut hidden1);
    let mut hidden2 = dense::<120, 84>(&hidden1, &weights.fc2);
    relu(&mut hidden2);
    dense::<84, 10>(&hidden2, &weights.fc3)
}

fn conv2d<const C: usize, const IN: usize, const F: usize, const OUT: usize, const PAD: usize>(
    x: &Maps<C, IN>,
    layer: &Layer<4>,
) -> Maps<F, OUT> {
    const { assert!(OUT == IN + 2 * PAD - K + 1) };
    let weight: &[Maps<C, K>] = &layer.weight.as_chunks().0.as_chunks().0.as_chunks().0[..F];
    let bias = &layer.bias[..F];

    let mut y = [[[0.0; OUT]; OUT]; F];
    for f in 0..F {
        for i in 0..OUT {
            for j in 0..OUT {
                let mut acc = bias[f];
                for c in 0..C {
                    for p in 0..K {
                        for q in 0..K {
                            let (r, s) = (i + p, j + q);
                            let inside = r >= PAD && r < IN + PAD && s >= PAD && s < IN + PAD;
                            let v = if inside { x[c][r - PAD][s - PAD] } else { 0.0 };
                            acc += v * weight[f][c][p][q];
                        }
                    }
                }
                y[f][i][j] = acc;
            }
        }
    }
    y
}

fn relu(x: &mut [f32]) {
    for value in x {
        *value = value.max(0.0);
    }
}

fn max_pool<const C: usize, const IN: usize, const OUT: usize>(x: &Maps<C, IN>) -> Maps<C, OUT> {
    const { assert!(OUT == IN / 2) };
    let mut y = [[[0.0; OUT]; OUT]; C];
    for c in 0..C {
        for i in 0..OUT {
            for j in 0..OUT {
                let mut largest = f32::NEG_INFINITY;
                for p in 0..2 {
                    for q in 0..2 {
                        largest = largest.max(x[c][2 * i + p][2 * j + q]);
                    }
                }
                y[c][i][j] = largest;
            }
        }
    }
    y
}

fn dense<const IN: usize, const OUT: usize>(x: &[f32], layer: &Layer<2>) -> [f32; OUT] {
    let x = &x[..IN];
    let weight = &layer.weight.as_chunks::<IN>().0[..OUT];
    let bias = &layer.bias[..OUT];

    let mut y = [0.0; OUT];
    for m in 0..OUT {
        let mut acc = bias[m];
        for k in 0..IN {
            acc += x[k] * weight[m][k];
        }
        y[m] = acc;
    }
    y
}

/// The worst image's largest difference, relative to its largest reference logit. A missing or
/// NaN logit counts as infinitely far.
pub fn relative_error(logits: &[[f32; 10]], reference: &[[f32; 10]]) -> f64 {
    if logits.len() != reference.len() || logits.as_flattened().iter().any(|x| x.is_nan()) {
        return f64::INFINITY;
    }
    let errors = logits.iter().zip(reference).map(|(logits, reference)| {
        let differences = logits.iter().zip(reference).map(|(a, b)| (a - b).abs());
        let scale = reference.iter().map(|x| x.abs()).fold(0.0, f32::max);
        differences.fold(0.0, f32::max) / scale
    });
    errors.fold(0.0, f32::max).into()
}
