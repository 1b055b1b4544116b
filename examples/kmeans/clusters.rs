//! Lloyd's algorithm for k-means, started from points that lie far apart.

use anyhow::{Result, ensure};
use nestrel::ndarray::{Array2, Axis};
use nestrel::prelude::*;
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

const MOST_ROUNDS: usize = 1000;

gpu_kernel! {
    /// The square of the distance.
    fn distance<D>(a: &[f32; D], b: &[f32; D]) -> f32 {
        a.iter().zip(b).map(|(a, b)| (a - b) * (a - b)).sum()
    }

    /// Takes as each centre the point that is farthest from those before it.
    pub fn scatter_centres<N, D, K>(points: &[f32; [N, D]], centres: &mut [f32; [K, D]]) {
        let mut gaps = [f32::INFINITY; N];
        let mut chosen = 0;
        for k in 0..K {
            centres[k].copy_from(&points[chosen]);
            let mut widest = -1.0;
            for i in 0..N {
                gaps[i] = gaps[i].min(distance(&points[i], &centres[k]));
                if gaps[i] > widest {
                    (widest, chosen) = (gaps[i], i);
                }
            }
        }
    }

    /// Labels each point with its nearest centre, and gives whether any label changed.
    fn assign<N, D, K>(
        points: &[f32; [N, D]],
        centres: &[f32; [K, D]],
        labels: &mut [u32; N],
    ) -> bool {
        let mut changed = false;
        for i in 0..N {
            let (mut least, mut nearest) = (f32::INFINITY, 0);
            for k in 0..K {
                let gap = distance(&points[i], &centres[k]);
                if gap < least {
                    (least, nearest) = (gap, k as u32);
                }
            }
            changed |= labels[i] != nearest;
            labels[i] = nearest;
        }
        changed
    }

    /// Moves each centre to the mean of its points, if it has any.
    fn recentre<N, D, K>(points: &[f32; [N, D]], labels: &[u32; N], centres: &mut [f32; [K, D]]) {
        let (mut sums, mut counts) = ([0.0f64; [K, D]], [0u32; K]);
        for i in 0..N {
            let k = labels[i] as usize;
            counts[k] += 1;
            for d in 0..D {
                sums[[k, d]] += points[[i, d]] as f64;
            }
        }
        for k in 0..K {
            for d in 0..D {
                if counts[k] > 0 {
                    centres[[k, d]] = (sums[[k, d]] / counts[k] as f64) as f32;
                }
            }
        }
    }

    /// Clusters the points, and gives the number of rounds until no label changed.
    pub fn kmeans<N, D, K>(
        points: &[f32; [N, D]],
        centres: &mut [f32; [K, D]],
        labels: &mut [u32; N],
    ) -> usize {
        scatter_centres(points, centres);
        labels.fill(u32::MAX);
        let mut rounds = 0;
        while rounds < MOST_ROUNDS && assign(points, centres, labels) {
            recentre(points, labels, centres);
            rounds += 1;
        }
        rounds
    }
}

/// Points in overlapping clouds.
pub fn clouds(points: usize, dimensions: usize, clouds: usize) -> Array2<f32> {
    let mut rng = SmallRng::seed_from_u64(1);
    let middles = Array2::from_shape_simple_fn([clouds, dimensions], || rng.random::<f32>());
    Array2::from_shape_fn([points, dimensions], |(i, d)| {
        middles[[i % clouds, d]] + 0.4 * (rng.random::<f32>() - rng.random::<f32>())
    })
}

pub struct Clusters {
    pub centres: Array2<f32>,
    pub labels: Vec<u32>,
    pub rounds: usize,
}

impl Clusters {
    pub fn find(device: &Device, points: &Array2<f32>, count: usize) -> Result<Self> {
        let mut centres = Array2::zeros([count, points.ncols()]);
        let mut labels = vec![0; points.nrows()];
        let rounds = kmeans(device, points, &mut centres, &mut labels)?;
        Ok(Self { centres, labels, rounds })
    }

    /// Checks in plain Rust that no point has a nearer centre, and that each centre is the mean of
    /// its points. Gives the mean square of the distance between the two.
    pub fn check(&self, points: &Array2<f32>) -> Result<f64> {
        let (mut members, mut total) = (vec![Vec::new(); self.centres.nrows()], 0.0);
        for (i, (point, &label)) in points.outer_iter().zip(&self.labels).enumerate() {
            let gap = |k: usize| -> f32 {
                self.centres.row(k).iter().zip(point).map(|(a, b)| (a - b) * (a - b)).sum()
            };
            let own = gap(label as usize);
            let is_nearest = (0..members.len()).all(|k| own <= gap(k) * 1.0001);
            ensure!(is_nearest, "point {i} has a nearer centre than {label}");
            members[label as usize].push(i);
            total += f64::from(own);
        }
        for (k, members) in members.iter().enumerate() {
            let own = points.select(Axis(0), members).mapv(f64::from);
            let Some(mean) = own.mean_axis(Axis(0)) else { continue };
            let mut pairs = mean.iter().zip(self.centres.row(k));
            let is_mean = pairs.all(|(mean, &centre)| (mean - f64::from(centre)).abs() < 1e-5);
            ensure!(is_mean, "centre {k} is not the mean of its points");
        }
        Ok(total / points.nrows() as f64)
    }
}
