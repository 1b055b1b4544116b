//! Heat spreading through a plate whose edges are insulated.

use std::f64::consts::PI;

use anyhow::{Result, ensure};
use image::RgbImage;
use nestrel::ndarray::Array2;
use nestrel::prelude::*;

/// The share of a difference that flows to a neighbour in one step. Above 0.25 it is unstable.
const RATE: f32 = 0.2;

gpu_kernel! {
    /// Lets heat flow between neighbouring cells.
    pub fn diffuse<H, W>(plate: &mut [f32; [H, W]], steps: usize) {
        let mut next = [0.0f32; [H, W]];
        for _ in 0..steps {
            for i in 0..H {
                for j in 0..W {
                    // Beyond an edge, a cell sees itself.
                    let (up, down) = (i.saturating_sub(1), (i + 1).min(H - 1));
                    let (left, right) = (j.saturating_sub(1), (j + 1).min(W - 1));
                    let around =
                        plate[[up, j]] + plate[[down, j]] + plate[[i, left]] + plate[[i, right]];
                    next[[i, j]] = plate[[i, j]] + RATE * (around - 4.0 * plate[[i, j]]);
                }
            }
            std::mem::swap(plate, &mut next);
        }
    }

    /// Colours the cells from black through red and yellow to white, which is the hottest.
    pub fn paint<H, W>(plate: &[f32; [H, W]], pixels: &mut [u8; [H, W, 3]]) {
        let mut hottest = f32::MIN_POSITIVE;
        for i in 0..H {
            for j in 0..W {
                hottest = hottest.max(plate[[i, j]]);
            }
        }
        for i in 0..H {
            for j in 0..W {
                for channel in 0..3 {
                    let glow = 3.0 * plate[[i, j]] / hottest - channel as f32;
                    pixels[[i, j, channel]] = (255.0 * glow).round() as u8;
                }
            }
        }
    }
}

/// A cold plate with a hot ring and a warm bar.
pub fn heated(height: usize, width: usize) -> Array2<f32> {
    Array2::from_shape_fn([height, width], |(i, j)| {
        let (y, x) = (i as f32 / height as f32, j as f32 / width as f32);
        match (x - 0.35).hypot(y - 0.4) {
            0.15..0.25 => 1.0,
            _ if (0.7..0.8).contains(&x) && y > 0.3 => 0.7,
            _ => 0.0,
        }
    })
}

/// The plate after `steps`, and its picture.
pub fn simulate(
    device: &Device,
    start: &Array2<f32>,
    steps: usize,
) -> Result<(Array2<f32>, RgbImage)> {
    let mut plate = device.upload(start)?;
    diffuse(device, &mut plate, steps)?;

    let (mut end, (height, width)) = (start.clone(), start.dim());
    let mut picture = RgbImage::new(width as u32, height as u32);
    paint(device, &plate, &mut picture.shaped_mut([height, width, 3])?)?;
    plate.download(&mut end)?;
    Ok((end, picture))
}

/// Holds the result against theory, by which each step scales each cosine wave in the plate by a
/// known factor. That of the flat wave is 1: no heat is lost. Gives the largest difference.
pub fn check(start: &Array2<f32>, end: &Array2<f32>, steps: usize) -> Result<f64> {
    let (height, width) = start.dim();
    let mut largest = 0.0f64;
    for (down, across) in [(0.0, 0.0), (1.0, 0.0), (0.0, 1.0), (2.0, 3.0), (9.0, 7.0)] {
        let (p, q) = (PI * down / height as f64, PI * across / width as f64);
        let amplitude = |plate: &Array2<f32>| {
            let wave = |i, j| (p * (i as f64 + 0.5)).cos() * (q * (j as f64 + 0.5)).cos();
            let terms = plate.indexed_iter().map(|((i, j), &heat)| f64::from(heat) * wave(i, j));
            terms.sum::<f64>() / plate.len() as f64
        };
        let factor = 1.0 - 2.0 * f64::from(RATE) * (2.0 - p.cos() - q.cos());
        let error = (amplitude(end) - amplitude(start) * factor.powf(steps as f64)).abs();
        ensure!(error < 1e-5, "the wave ({down}, {across}) is {error:.1e} from theory");
        largest = largest.max(error);
    }
    Ok(largest)
}
