//! Finds where a plate was heated, from how warm it is some time later.

use anyhow::{Result, ensure};
use image::RgbImage;
use nestrel::ndarray::{Array2, Axis, concatenate};
use nestrel::prelude::*;

use super::plate::{diffuse, paint};

/// Where each source is, as shares of the height and the width, and its heat.
const SOURCES: [(f32, f32, f32); 5] =
    [(0.25, 0.3, 1.0), (0.3, 0.48, 0.8), (0.7, 0.25, 0.6), (0.62, 0.7, 1.0), (0.78, 0.78, 0.7)];

gpu_kernel! {
    /// How far the plate that starts as `guess` ends from the one that was measured.
    #[gradient(guess)]
    pub fn misfit<H, W>(guess: &[f32; [H, W]], measured: &[f32; [H, W]], steps: usize) -> f32 {
        let mut plate = *guess;
        diffuse(&mut plate, steps);
        let mut sum = 0.0;
        for i in 0..H {
            for j in 0..W {
                sum += (plate[[i, j]] - measured[[i, j]]).powi(2);
            }
        }
        sum / 2.0
    }

    /// One step of Nesterov's descent from `ahead`, among the guesses with no cell below zero.
    pub fn improve<H, W>(
        measured: &[f32; [H, W]],
        steps: usize,
        momentum: f32,
        guess: &mut [f32; [H, W]],
        ahead: &mut [f32; [H, W]],
    ) {
        let mut slope = [0.0f32; [H, W]];
        misfit::gradient(ahead, measured, steps, &mut slope);
        for i in 0..H {
            for j in 0..W {
                let next = (ahead[[i, j]] - slope[[i, j]]).max(0.0);
                ahead[[i, j]] = next + momentum * (next - guess[[i, j]]);
                guess[[i, j]] = next;
            }
        }
    }
}

/// A cold plate with a few hot spots.
pub fn heated(side: usize) -> Array2<f32> {
    Array2::from_shape_fn([side, side], |(i, j)| {
        let (y, x) = (i as f32 / side as f32, j as f32 / side as f32);
        SOURCES.iter().map(|it| it.2 * (-((y - it.0).hypot(x - it.1) / 0.04).powi(2)).exp()).sum()
    })
}

/// The steps after which neighbouring spots have run together.
pub fn steps(side: usize) -> usize {
    side * side / 64
}

pub fn search(device: &Device, measured: &Array2<f32>, rounds: usize) -> Result<Array2<f32>> {
    let (target, mut found) = (device.upload(measured)?, measured.clone());
    let (mut guess, mut ahead) = (device.upload(measured)?, device.upload(measured)?);
    for round in 0..rounds {
        let momentum = round as f32 / (round + 3) as f32;
        improve(device, &target, steps(measured.nrows()), momentum, &mut guess, &mut ahead)?;
    }
    guess.download(&mut found)?;
    Ok(found)
}

/// The distance from the truth, as a share of the truth's size. The measured plate is at about 0.9.
pub fn check(truth: &Array2<f32>, found: &Array2<f32>) -> Result<f32> {
    let error = ((truth - found).pow2().sum() / truth.pow2().sum()).sqrt();
    ensure!(
        error < 0.3,
        "the sources are {:.0}% from the true ones; take more rounds",
        100.0 * error
    );
    Ok(error)
}

/// The plates side by side, each scaled to its hottest cell.
pub fn picture(device: &Device, plates: [&Array2<f32>; 3]) -> Result<RgbImage> {
    let scaled =
        plates.map(|plate| plate / plate.fold(f32::MIN_POSITIVE, |top, &heat| top.max(heat)));
    let all = concatenate(Axis(1), &scaled.each_ref().map(|it| it.view()))?;
    let mut picture = RgbImage::new(all.ncols() as u32, all.nrows() as u32);
    paint(device, &all, &mut picture.shaped_mut([all.nrows(), all.ncols(), 3])?)?;
    Ok(picture)
}
