//! Gray pictures of floats, rectangles in them, and the filters that finding a digit needs.

use image::{ImageBuffer, Luma};

pub type Plane = ImageBuffer<Luma<f32>, Vec<f32>>;

/// The pixels `left..right` of the rows `top..bottom`.
#[derive(Clone, Copy)]
pub struct Region {
    pub left: u32,
    pub top: u32,
    pub right: u32,
    pub bottom: u32,
}

impl Region {
    pub fn whole((width, height): (u32, u32)) -> Self {
        Self { left: 0, top: 0, right: width, bottom: height }
    }

    pub fn pixel(x: u32, y: u32) -> Self {
        Self { left: x, top: y, right: x + 1, bottom: y + 1 }
    }

    pub fn width(self) -> u32 {
        self.right - self.left
    }

    pub fn height(self) -> u32 {
        self.bottom - self.top
    }

    pub fn long_side(self) -> u32 {
        self.width().max(self.height())
    }

    pub fn union(self, other: Self) -> Self {
        Self {
            left: self.left.min(other.left),
            top: self.top.min(other.top),
            right: self.right.max(other.right),
            bottom: self.bottom.max(other.bottom),
        }
    }

    /// The pixels between two regions, along the axis on which they are further apart.
    pub fn gap(self, other: Self) -> u32 {
        let both = self.union(other);
        let across = both.width().saturating_sub(self.width() + other.width());
        let down = both.height().saturating_sub(self.height() + other.height());
        across.max(down)
    }

    /// The same region in a picture `factor` times as large.
    pub fn scaled(self, factor: u32) -> Self {
        Self {
            left: self.left * factor,
            top: self.top * factor,
            right: self.right * factor,
            bottom: self.bottom * factor,
        }
    }

    /// The region with a margin, cut off at the edges of a picture.
    pub fn grown(self, margin: u32, (width, height): (u32, u32)) -> Self {
        Self {
            left: self.left.saturating_sub(margin),
            top: self.top.saturating_sub(margin),
            right: (self.right + margin).min(width),
            bottom: (self.bottom + margin).min(height),
        }
    }

    pub fn pixels(self) -> impl Iterator<Item = (u32, u32)> {
        (self.top..self.bottom).flat_map(move |y| (self.left..self.right).map(move |x| (x, y)))
    }
}

pub fn plane((width, height): (u32, u32), value: impl Fn(u32, u32) -> f32) -> Plane {
    Plane::from_fn(width, height, |x, y| Luma([value(x, y)]))
}

/// The nearest pixel to a position that may be outside.
pub fn nearest(source: &Plane, x: i64, y: i64) -> f32 {
    let x = x.clamp(0, i64::from(source.width()) - 1);
    let y = y.clamp(0, i64::from(source.height()) - 1);
    source[(x as u32, y as u32)][0]
}

/// The plane inside a frame of `margin` pixels that repeat its edges.
pub fn extended(source: &Plane, margin: u32) -> Plane {
    let size = (source.width() + 2 * margin, source.height() + 2 * margin);
    let back = |position: u32| i64::from(position) - i64::from(margin);
    plane(size, |x, y| nearest(source, back(x), back(y)))
}

/// Replaces each pixel with the `pick` (the minimum or maximum) of the square around it.
pub fn spread(source: &Plane, radius: u32, pick: fn(f32, f32) -> f32) -> Plane {
    let mut result = source.clone();
    let mut reach = 0;
    while reach < radius {
        // Three windows this far apart leave no gap, even where the edge cuts one short.
        let step = (reach + 1).min(radius - reach);
        for (dx, dy) in [(i64::from(step), 0), (0, i64::from(step))] {
            result = plane(result.dimensions(), |x, y| {
                let at = |k| nearest(&result, i64::from(x) + k * dx, i64::from(y) + k * dy);
                pick(pick(at(-1), at(0)), at(1))
            });
        }
        reach += step;
    }
    result
}

/// The value that `fraction` of the values are below. There must be at least one.
pub fn quantile(values: impl IntoIterator<Item = f32>, fraction: f32) -> f32 {
    let mut values: Vec<f32> = values.into_iter().collect();
    let rank = ((values.len() - 1) as f32 * fraction).round() as usize;
    *values.select_nth_unstable_by(rank, f32::total_cmp).1
}

pub fn largest(source: &Plane) -> f32 {
    source.iter().copied().fold(f32::MIN, f32::max)
}
