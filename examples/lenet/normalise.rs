//! Turns a picture of a digit into what MNIST would have made of it: light on black, cropped,
//! fitted in 20×20, and placed in 28×28 with its centre of mass in the middle.

use anyhow::{Context, Result};
use image::imageops::{FilterType, overlay, resize};

use crate::idx::PIXELS;
use crate::ink::ink;
use crate::picture::Gray;
use crate::plane::{Plane, Region, largest, plane, spread};
use crate::strokes::strokes;

/// 28×28 pixels, row by row; 0 is paper and 255 is ink.
pub type Digit = [u8; PIXELS];

const SIDE: u32 = 28;
const BOX: u32 = 20;

/// Larger pictures are averaged down to this before they are searched.
const WORKING_SIDE: u32 = 400;

/// The width of a typical MNIST stroke, as a share of the digit's size.
const STROKE_SHARE: f32 = 0.115;

pub fn normalise(picture: &Gray) -> Result<Digit> {
    let digit = find_digit(picture).context("no digit found: nothing stands out from the paper")?;
    Ok(centre(&fit(&thicken(digit))))
}

fn find_digit(picture: &Gray) -> Option<Plane> {
    let whole = Region::whole(picture.dimensions());
    let factor = whole.long_side().div_ceil(WORKING_SIDE);
    let found = strokes(&ink(&shrink(picture, whole, factor)))?;
    if factor == 1 || found.bounds.long_side() >= WORKING_SIDE / 4 {
        return Some(found.ink);
    }

    // A small digit on a large page lost its detail, so look again at only that part.
    let bounds = found.bounds.scaled(factor);
    let near = bounds.grown(bounds.long_side() / 2, picture.dimensions());
    let closer = shrink(picture, near, near.long_side().div_ceil(WORKING_SIDE));
    Some(strokes(&ink(&closer)).unwrap_or(found).ink)
}

/// Averages each square of `factor` pixels a side.
fn shrink(picture: &Gray, region: Region, factor: u32) -> Plane {
    let size = (region.width().div_ceil(factor), region.height().div_ceil(factor));
    plane(size, |x, y| {
        let (left, top) = (region.left + x * factor, region.top + y * factor);
        let square = Region {
            left,
            top,
            right: (left + factor).min(region.right),
            bottom: (top + factor).min(region.bottom),
        };
        let sum: u64 = square.pixels().map(|at| u64::from(picture[at][0])).sum();
        let mean = sum as f64 / f64::from(square.width() * square.height());
        mean as f32 / f32::from(u16::MAX)
    })
}

/// Widens strokes that are much thinner than MNIST's, which would fade away at 20×20.
fn thicken(digit: Plane) -> Plane {
    let size = Region::whole(digit.dimensions()).long_side() as f32;
    let lacking = STROKE_SHARE * size - stroke_width(&digit);
    // The square brush is wider than its side on a slant.
    let radius = (lacking / 2.5) as u32;
    if radius == 0 {
        return digit;
    }
    spread(&framed(&digit, radius), radius, f32::max)
}

/// A long stroke's area is its width times half its outline.
fn stroke_width(digit: &Plane) -> f32 {
    let digit = framed(digit, 1);
    let inner = Region::whole((digit.width() - 1, digit.height() - 1));
    let slopes = inner.pixels().map(|(x, y)| {
        let here = digit[(x, y)][0];
        (digit[(x + 1, y)][0] - here).hypot(digit[(x, y + 1)][0] - here)
    });
    2.0 * digit.iter().sum::<f32>() / slopes.sum::<f32>()
}

fn framed(digit: &Plane, margin: u32) -> Plane {
    let mut canvas = Plane::new(digit.width() + 2 * margin, digit.height() + 2 * margin);
    overlay(&mut canvas, digit, margin.into(), margin.into());
    canvas
}

fn fit(digit: &Plane) -> Plane {
    let scale = BOX as f32 / Region::whole(digit.dimensions()).long_side() as f32;
    let scaled = |extent: u32| ((extent as f32 * scale).round() as u32).max(1);
    let (width, height) = (scaled(digit.width()), scaled(digit.height()));
    resize(digit, width, height, FilterType::CatmullRom)
}

fn centre(digit: &Plane) -> Digit {
    let mass: f32 = digit.iter().sum();
    let offset = |extent: u32, position: fn(u32, u32) -> u32| {
        let pixels = digit.enumerate_pixels();
        let moments = pixels.map(|(x, y, pixel)| position(x, y) as f32 * pixel[0]);
        let offset = (SIDE / 2) as f32 - moments.sum::<f32>() / mass;
        (offset.round() as i64).clamp(0, i64::from(SIDE - extent))
    };
    let left = offset(digit.width(), |x, _| x);
    let top = offset(digit.height(), |_, y| y);

    let mut canvas = Plane::new(SIDE, SIDE);
    overlay(&mut canvas, digit, left, top);
    let gain = 255.0 / largest(&canvas);
    std::array::from_fn(|index| (canvas.as_raw()[index] * gain).round() as u8)
}
