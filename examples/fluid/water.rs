//! Water as particles that push their neighbours away. Lengths are in units of the reach of that push.

use anyhow::{Result, ensure};
use image::{Rgb, RgbImage};
use nestrel::glam::{Vec2, vec2};
use nestrel::prelude::*;
use nestrel::random::Philox;

const STEP: f32 = 0.02;
const SPACING: f32 = 0.5;
const REST_DENSITY: f32 = 2.2;
const STIFFNESS: f32 = 40.0;
const VISCOSITY: f32 = 0.6;

gpu_kernel! {
    #[derive(Clone, Copy, Debug, Default)]
    pub struct Particle {
        pub at: Vec2,
        pub velocity: Vec2,
        pressure: f32,
    }

    impl Particle {
        fn cell(&self, side: usize) -> (usize, usize) {
            ((self.at.y as usize).min(side - 1), (self.at.x as usize).min(side - 1))
        }

        /// 1 for a particle in the same place, and 0 for one out of reach.
        fn nearness(&self, other: &Self) -> f32 {
            (1.0 - self.at.distance(other.at)).max(0.0)
        }

        fn with_pressure<'a>(self, others: impl Iterator<Item = &'a Self>) -> Self {
            let density: f32 = others.map(|it| self.nearness(it).powi(2)).sum();
            Self { pressure: STIFFNESS * (density - REST_DENSITY).max(0.0), ..self }
        }

        fn moved<'a>(self, others: impl Iterator<Item = &'a Self>, side: usize) -> Self {
            let push = others.map(|it| {
                let away = (self.at - it.at).normalize_or_zero() * (self.pressure + it.pressure + 4.0);
                self.nearness(it) * (0.5 * away + VISCOSITY * (it.velocity - self.velocity))
            });
            let gravity = vec2(0.0, -20.0 / side as f32);
            let velocity = self.velocity + STEP * (push.sum::<Vec2>() + gravity);
            let free = self.at + STEP * velocity;
            let at = free.clamp(Vec2::ZERO, Vec2::splat(side as f32));
            Self { at, velocity: velocity + 1.5 * (at - free) / STEP, ..self }
        }
    }

    /// The particles of the nine cells around one. Each three in a row lie together.
    #[nestrel::helper]
    fn around<'a>(sorted: &'a [Particle], start: &'a [u32], (y, x): (usize, usize), side: usize) -> impl Iterator<Item = &'a Particle> {
        (y.saturating_sub(1)..(y + 2).min(side)).flat_map(move |row| {
            let (first, last) = (row * side + x.saturating_sub(1), row * side + (x + 2).min(side));
            &sorted[start[first] as usize..start[last] as usize]
        })
    }

    /// Lets the water move in a square tank. It leaves the particles in the order of their cells.
    pub fn flow(water: &mut [Particle], side: usize, steps: usize) {
        let cell = |particle: &Particle| {
            let (y, x) = particle.cell(side);
            y * side + x
        };
        let mut sorted = vec![Particle::default(); water.len()];
        let mut pressed = vec![Particle::default(); water.len()];
        for _ in 0..steps {
            let mut start = vec![0u32; side * side + 1];
            for particle in water.iter() {
                start[cell(particle) + 1] += 1;
            }
            for c in 0..side * side {
                start[c + 1] += start[c];
            }
            let mut next = start.clone();
            for particle in water.iter() {
                sorted[next[cell(particle)] as usize] = *particle;
                next[cell(particle)] += 1;
            }
            for (out, particle) in pressed.iter_mut().zip(&sorted) {
                *out = particle.with_pressure(around(&sorted, &start, particle.cell(side), side));
            }
            for (out, particle) in water.iter_mut().zip(&pressed) {
                *out = particle.moved(around(&pressed, &start, particle.cell(side), side), side);
            }
        }
    }
}

/// A column of water at the left wall.
pub fn column(side: usize) -> Vec<Particle> {
    let (mut random, across) = (Philox::new(3, 0), side * 2 / 3);
    let particles = (0..2 * across * across).map(|i| {
        let site = vec2((i % across) as f32 + 0.2 * random.next_f32(), (i / across) as f32 + 0.5);
        Particle { at: SPACING * site, ..Particle::default() }
    });
    particles.collect()
}

/// Takes one step again on the host, for some particles, with no cells.
pub fn check(before: &[Particle], after: &[Particle], side: usize) -> Result<()> {
    let mut before = before.to_vec();
    before.sort_by_key(|it| it.cell(side));
    for (particle, found) in before.iter().zip(after).step_by(before.len() / 200 + 1) {
        let near = before.iter().filter(|it| it.nearness(particle) > 0.0);
        let near: Vec<_> = near.map(|it| it.with_pressure(before.iter())).collect();
        let expected = particle.with_pressure(before.iter()).moved(near.iter(), side);
        let error = found.at.distance(expected.at) + found.velocity.distance(expected.velocity);
        ensure!(error < 1e-2, "a particle is {found:?}, and on the host {expected:?}");
    }
    Ok(())
}

/// Faster particles are whiter.
pub fn picture(water: &[Particle], side: usize) -> RgbImage {
    let pixels = 3 * side as u32;
    let mut picture = RgbImage::from_pixel(pixels + 2, pixels + 2, Rgb([12, 14, 24]));
    for particle in water {
        let (at, foam) =
            ((3.0 * particle.at).as_uvec2(), (30.0 * particle.velocity.length()) as u8);
        for corner in 0..4 {
            picture[(at.x + corner % 2, pixels - at.y + corner / 2)] =
                Rgb([foam, 110 + foam / 2, 255]);
        }
    }
    picture
}
