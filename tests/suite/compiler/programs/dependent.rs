//! The loops in which each step needs earlier ones.

use std::f64::consts::TAU;

use ndarray::{Array, Array1, Array2, s};
use rand::Rng;

use super::kernels::{fourier, sparse, tables};
use super::{Inputs, close, same, wide};

/// The lengths of the shortest paths from one vertex, by Dijkstra's algorithm.
fn distances_from(source: usize, edge: &Array2<f32>) -> Vec<f32> {
    let mut distance = vec![f32::INFINITY; edge.nrows()];
    distance[source] = 0.0;
    let mut open: Vec<_> = (0..edge.nrows()).collect();
    while let Some(&from) = open.iter().min_by(|&&a, &&b| distance[a].total_cmp(&distance[b])) {
        open.retain(|&each| each != from);
        for &to in &open {
            distance[to] = distance[to].min(distance[from] + edge[[from, to]]);
        }
    }
    distance
}

device_tests! {
    /// The right side is made from the solution.
    fn cg(device) {
        let (height, width) = (9, 12);
        let (start, column, value) = sparse::poisson(height, width);
        let grid = wide(&Inputs::new().floats([height, width]));
        let at = |y: usize, x: usize| grid.get([y, x]).copied().unwrap_or(0.0);
        let b = Array::from_shape_fn(grid.len(), |i| {
            let (y, x) = (i / width, i % width);
            let before = at(y.wrapping_sub(1), x) + at(y, x.wrapping_sub(1));
            4.01 * at(y, x) - before - at(y + 1, x) - at(y, x + 1)
        });
        for_each!(kernel in [sparse::cg, sparse::cg_with_helpers] {
            let mut x = Array1::from_elem(b.len(), f64::NAN);
            kernel(device, &start, &column, &value, &b, &mut x)?;
            close(&x, &grid.iter().copied().collect(), 1e-5)
        });
    }

    fn needleman(device) {
        let mut inputs = Inputs::new();
        let [a, b] = [37, 72].map(|length| inputs.of(length, |rng| rng.random_range(0..4u8)));
        let mut wanted =
            Array::from_shape_fn([a.len() + 1, b.len() + 1], |(i, j)| -((i + j) as i32));
        for (i, j) in ndarray::indices([a.len(), b.len()]) {
            let paired = wanted[[i, j]] + if a[i] == b[j] { 2 } else { -1 };
            wanted[[i + 1, j + 1]] = paired.max(wanted[[i, j + 1]].max(wanted[[i + 1, j]]) - 1);
        }
        for_each!(kernel in [tables::needleman, tables::needleman_by_columns] {
            let mut score = Array::from_elem(wanted.dim(), i32::MAX);
            kernel(device, &a, &b, &mut score)?;
            same(&score, &wanted)
        });
    }

    fn sat(device) {
        let image = Inputs::new().of([36, 45], |rng| rng.random::<u8>());
        let wanted = Array::from_shape_fn(image.dim(), |(y, x)| {
            image.slice(s![..=y, ..=x]).mapv(u32::from).sum()
        });
        for_each!(kernel in [tables::sat, tables::sat_edges_first] {
            let mut sums = Array::from_elem(image.dim(), u32::MAX);
            kernel(device, &image, &mut sums)?;
            same(&sums, &wanted)
        });
    }

    fn fft(device) {
        let n = 64;
        let signal = Inputs::new().floats([5, n, 2]);
        let exact = wide(&signal);
        let wanted = Array::from_shape_fn(signal.dim(), |(b, frequency, part)| {
            let term = |t: usize| {
                let (sin, cos) = (-TAU * (frequency * t) as f64 / n as f64).sin_cos();
                let (re, im) = (exact[[b, t, 0]], exact[[b, t, 1]]);
                [re * cos - im * sin, re * sin + im * cos][part]
            };
            (0..n).map(term).sum()
        });
        for_each!(kernel in [fourier::fft, fourier::fft_by_twiddles] {
            let mut x = signal.clone();
            kernel(device, &mut x)?;
            close(&x, &wanted, 1e-5)
        });
    }

    fn floyd(device) {
        let n = 37;
        let edge = Inputs::new().of([n, n], |rng| rng.random_range(1..1000) as f32);
        let rows = (0..n).flat_map(|source| distances_from(source, &edge));
        let wanted = Array::from_shape_vec([n, n], rows.collect())?;
        for_each!(kernel in [tables::floyd, tables::floyd_with_min] {
            let mut distance = Array::from_elem([n, n], f32::NAN);
            kernel(device, &edge, &mut distance)?;
            same(&distance, &wanted)
        });
    }
}
