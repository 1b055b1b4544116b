//! Picks a digit's strokes out of all the ink in a picture.

use crate::plane::{Plane, Region, plane, quantile};

/// The ink of one digit.
pub struct Strokes {
    /// Where the digit is in the picture.
    pub bounds: Region,
    /// The picture inside `bounds`, from 0 for paper to 1 for a full stroke.
    pub ink: Plane,
}

/// Inked pixels that touch each other.
struct Blot {
    bounds: Region,
    pixels: Vec<(u32, u32)>,
}

/// Takes the largest blot and those that belong with it, and leaves specks and distant marks.
pub fn strokes(ink: &Plane) -> Option<Strokes> {
    /// How many gaps a broken stroke is followed across.
    const ROUNDS: usize = 16;

    let mut others = blots(ink);
    others.sort_by_key(|blot| blot.pixels.len());
    let mut digit = others.pop()?;
    let largest = digit.pixels.len();
    for _ in 0..ROUNDS {
        let bounds = digit.bounds;
        let belongs = |blot: &mut Blot| {
            let gap = bounds.gap(blot.bounds) as f32 / bounds.long_side() as f32;
            let share = blot.pixels.len() as f32 / largest as f32;
            (share > 0.1 && gap < 0.5) || (share > 0.02 && gap < 0.1) || gap < 0.03
        };
        for blot in others.extract_if(.., belongs) {
            digit.bounds = digit.bounds.union(blot.bounds);
            digit.pixels.extend(blot.pixels);
        }
    }

    let Blot { bounds, pixels } = digit;
    let full = quantile(pixels.iter().map(|&at| ink[at][0]), 0.75);
    let mut cropped = plane((bounds.width(), bounds.height()), |_, _| 0.0);
    for (x, y) in pixels {
        cropped[(x - bounds.left, y - bounds.top)][0] = (ink[(x, y)][0] / full).min(1.0);
    }
    Some(Strokes { bounds, ink: cropped })
}

fn blots(ink: &Plane) -> Vec<Blot> {
    let mut unvisited = ink.clone();
    let mut claim = |at: (u32, u32)| std::mem::take(&mut unvisited[at][0]) > 0.0;
    let mut blots = Vec::new();
    for (x, y) in Region::whole(ink.dimensions()).pixels() {
        if !claim((x, y)) {
            continue;
        }
        let mut blot = Blot { bounds: Region::pixel(x, y), pixels: Vec::new() };
        let mut frontier = vec![(x, y)];
        while let Some((x, y)) = frontier.pop() {
            let pixel = Region::pixel(x, y);
            blot.bounds = blot.bounds.union(pixel);
            blot.pixels.push((x, y));
            let neighbours = pixel.grown(1, ink.dimensions()).pixels();
            frontier.extend(neighbours.filter(|&at| claim(at)));
        }
        blots.push(blot);
    }
    blots
}
