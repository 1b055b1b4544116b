//! Takes the noise out of a picture with a blur, and then equalises its histogram.

use anyhow::{Result, ensure};
use image::{Rgb, RgbImage};
use nestrel::prelude::*;

/// A binomial filter, whose sum is 16.
static TAPS: [u32; 5] = [1, 4, 6, 4, 1];

gpu_kernel! {
    /// Filters the rows and then the columns. Beyond an edge, its pixels repeat.
    fn blur<H, W>(source: &[u8; [H, W, 3]], blurred: &mut [u8; [H, W, 3]]) {
        let mut rows = [0u16; [H, W, 3]];
        for i in 0..H {
            for j in 0..W {
                for c in 0..3 {
                    for t in 0..5 {
                        let near = (j + t).saturating_sub(2).min(W - 1);
                        rows[[i, j, c]] += TAPS[t] as u16 * source[[i, near, c]] as u16;
                    }
                }
            }
        }
        for i in 0..H {
            for j in 0..W {
                for c in 0..3 {
                    let mut sum = 128;
                    for t in 0..5 {
                        let near = (i + t).saturating_sub(2).min(H - 1);
                        sum += TAPS[t] * rows[[near, j, c]] as u32;
                    }
                    blurred[[i, j, c]] = (sum / 256) as u8;
                }
            }
        }
    }

    fn brightness(pixel: &[u8; 3]) -> u8 {
        ((77 * pixel[0] as u32 + 150 * pixel[1] as u32 + 29 * pixel[2] as u32) / 256) as u8
    }

    /// Makes each pixel as bright as the share of pixels that are no brighter than it.
    fn equalise<N>(pixels: &mut [u8; [N, 3]]) {
        let mut counts = [0u32; 256];
        for i in 0..N {
            counts[brightness(&pixels[i]) as usize] += 1;
        }
        for level in 1..256 {
            counts[level] += counts[level - 1];
        }
        for i in 0..N {
            let old = brightness(&pixels[i]);
            let new = counts[old as usize] as u64 * 255 / N as u64;
            for c in 0..3 {
                pixels[[i, c]] = (pixels[[i, c]] as i32 + new as i32 - old as i32).clamp(0, 255) as u8;
            }
        }
    }

    pub fn enhance<H, W>(source: &[u8; [H, W, 3]], result: &mut [u8; [H, W, 3]]) {
        blur(source, result);
        equalise(&mut result.reshape([H * W, 3]));
    }
}

pub fn enhanced(device: &Device, source: &RgbImage) -> Result<RgbImage> {
    let mut result = RgbImage::new(source.width(), source.height());
    let shape = [source.height() as usize, source.width() as usize, 3];
    enhance(device, &source.as_raw().shaped(shape)?, &mut result.shaped_mut(shape)?)?;
    Ok(result)
}

/// Dim, grainy rings.
pub fn sample(width: u32, height: u32) -> RgbImage {
    RgbImage::from_fn(width, height, |x, y| {
        let (u, v) = (x as f32 / width as f32, y as f32 / height as f32);
        let grain = (y * width + x).wrapping_pow(2).wrapping_mul(0x9e37_79b9) >> 28;
        let level = 60.0 + 15.0 * (40.0 * (u - 0.4).hypot(v - 0.5)).sin() + grain as f32;
        Rgb([level + 20.0 * u, level, level + 20.0 * v].map(|channel| channel as u8))
    })
}

/// Checks every pixel in plain Rust, with a square filter and a sort in place of the histogram.
pub fn check(source: &RgbImage, result: &RgbImage) -> Result<()> {
    let (width, height) = source.dimensions();
    let near = |at: u32, tap: usize, end: u32| (at + tap as u32).saturating_sub(2).min(end - 1);
    let blurred = RgbImage::from_fn(width, height, |x, y| {
        let mut sums = [128; 3];
        for (p, q) in (0..25).map(|tap| (tap / 5, tap % 5)) {
            let pixel = source[(near(x, q, width), near(y, p, height))];
            (0..3).for_each(|c| sums[c] += TAPS[p] * TAPS[q] * u32::from(pixel[c]));
        }
        Rgb(sums.map(|sum| (sum / 256) as u8))
    });
    let level = |[r, g, b]: [i64; 3]| (77 * r + 150 * g + 29 * b) / 256;
    let mut levels: Vec<_> = blurred.pixels().map(|pixel| level(pixel.0.map(i64::from))).collect();
    levels.sort_unstable();
    for (x, y, pixel) in blurred.enumerate_pixels() {
        let channels = pixel.0.map(i64::from);
        let old = level(channels);
        let new = (levels.partition_point(|&other| other <= old) * 255 / levels.len()) as i64;
        let (found, expected) = (result[(x, y)].0, channels.map(|c| (c + new - old).clamp(0, 255)));
        ensure!(
            found.map(i64::from) == expected,
            "pixel ({x}, {y}) is {found:?}, not {expected:?}"
        );
    }
    Ok(())
}
