//! Separates ink from paper, whichever is the darker and however the paper is lit.

use crate::plane::{Plane, Region, extended, largest, nearest, plane, quantile, spread};

/// How strongly each pixel stands out from the paper; zero where it is paper, grain or noise.
pub fn ink(gray: &Plane) -> Plane {
    let flat = flat_paper(gray);
    let (contrast, paper, noise) = match flat {
        Some(paper) => {
            let contrast = plane(gray.dimensions(), |x, y| (gray[(x, y)][0] - paper).abs());
            (contrast, 0.0, 0.02 * paper)
        }
        None => {
            let contrast = against_uneven_paper(gray);
            // Read low in the distribution, where even a tightly cropped digit has only paper.
            let [low, paper] = [0.05, 0.3].map(|share| quantile(contrast.iter().copied(), share));
            (contrast, paper, (5.0 * (paper - low)).max(0.02))
        }
    };

    // A hairline that was averaged down is faint in places, and on flat paper can be trusted.
    let faintest = if flat.is_some() { 0.18 } else { 0.25 };
    let threshold = noise.max(faintest * (largest(&contrast) - paper));
    plane(gray.dimensions(), |x, y| {
        let strength = contrast[(x, y)][0] - paper;
        if strength > threshold { strength } else { 0.0 }
    })
}

/// The paper's gray in a drawn or well scanned picture: one that has little besides two grays, of
/// which the one at the edges is the paper.
fn flat_paper(gray: &Plane) -> Option<f32> {
    let (width, height) = gray.dimensions();
    let edge = gray
        .enumerate_pixels()
        .filter(|&(x, y, _)| x == 0 || y == 0 || x == width - 1 || y == height - 1);
    let edge = quantile(edge.map(|(_, _, pixel)| pixel[0]), 0.5);
    let (darkest, lightest) = (quantile(gray.iter().copied(), 0.0), largest(gray));
    let paper = if edge - darkest < lightest - edge { darkest } else { lightest };

    let share_within = |from: f32, to: f32| {
        let band = from * (lightest - darkest)..=to * (lightest - darkest);
        let inside = gray.iter().filter(|&&v| band.contains(&(v - paper).abs()));
        inside.count() as f32 / gray.len() as f32
    };
    let (bare, tinted) = (share_within(0.0, 0.05), share_within(0.05, 0.8));
    let inked = 1.0 - bare - tinted;
    // A shadow is a wide tint with little ink, where a soft stroke has some of both.
    (bare > 0.15 && tinted < 2.0 * inked).then_some(paper)
}

/// Estimates the paper by closing over everything as narrow as a stroke. Shadows, gradients and
/// a table around the sheet are wider or reach the edge, so they stay part of the paper.
fn against_uneven_paper(gray: &Plane) -> Plane {
    let radius = Region::whole(gray.dimensions()).long_side().div_ceil(7);
    let framed = extended(gray, radius);
    let dark = ink_is_dark(gray);
    let paper = if dark {
        spread(&spread(&framed, radius, f32::max), radius, f32::min)
    } else {
        spread(&spread(&framed, radius, f32::min), radius, f32::max)
    };

    // Dark ink absorbs a share of the light, so its contrast shrinks with the paper's in a shadow.
    let dimmest = 0.25 * largest(gray) + f32::EPSILON;
    plane(gray.dimensions(), |x, y| {
        let paper = paper[(x + radius, y + radius)][0];
        let scale = if dark { paper.max(dimmest) } else { 1.0 };
        (gray[(x, y)][0] - paper).abs() / scale
    })
}

/// Ink is the minority. A large light area is paper; failing that, the ink is on the side where
/// pixels stray furthest from the local median.
fn ink_is_dark(gray: &Plane) -> bool {
    const CELLS: u32 = 32;
    const REACH: i64 = 10;

    let [darkest, upper, lightest] =
        [0.0, 0.7, 1.0].map(|share| quantile(gray.iter().copied(), share));
    if upper > darkest.midpoint(lightest) {
        return true;
    }

    let (width, height) = gray.dimensions();
    let cell = width.max(height).div_ceil(CELLS);
    let cells = (width.div_ceil(cell), height.div_ceil(cell));
    let centre = |index: u32| i64::from(index * cell + cell / 2);
    let coarse = plane(cells, |x, y| nearest(gray, centre(x), centre(y)));
    let medians = plane(cells, |x, y| {
        let offsets = (-REACH..=REACH).flat_map(|dy| (-REACH..=REACH).map(move |dx| (dx, dy)));
        let window = offsets.map(|(dx, dy)| nearest(&coarse, i64::from(x) + dx, i64::from(y) + dy));
        quantile(window, 0.5)
    });

    let strays =
        plane(gray.dimensions(), |x, y| gray[(x, y)][0] - medians[(x / cell, y / cell)][0]);
    let furthest = strays.iter().fold(0.0, |most, stray| stray.abs().max(most));
    let evidence = |sign: f32| -> f32 {
        let beyond_grain = strays.iter().map(|stray| sign * stray - 0.4 * furthest);
        beyond_grain.map(|excess| excess.max(0.0)).sum()
    };
    // The corners of a sheet on a dark table stray to the light side, and chalk is the rarer case.
    evidence(1.0) < 8.0 * evidence(-1.0)
}
