//! The loops whose accesses the data chooses.

use ndarray::{Array, Array1, Array2, ArrayView1, Axis};
use nestrel::bf16;
use rand::Rng;

use super::kernels::{graphs, particles, scattering, selecting, sparse};
use super::{Inputs, close, same, wide};

/// The places of the `k` largest of each row. Of equal values, the first comes first.
fn places_of_largest(x: &Array2<f64>, k: usize) -> Array2<u32> {
    let ranked = |row: ArrayView1<f64>| {
        let mut places: Vec<_> = (0..row.len()).collect();
        places.sort_by(|&a, &b| row[b].total_cmp(&row[a]));
        places
    };
    let rows: Vec<_> = x.rows().into_iter().map(ranked).collect();
    Array::from_shape_fn([x.nrows(), k], |(i, rank)| rows[i][rank] as u32)
}

fn gathered<T: Copy>(x: &Array2<T>, places: &Array2<u32>) -> Array2<T> {
    Array::from_shape_fn(places.dim(), |(i, rank)| x[[i, places[[i, rank]] as usize]])
}

fn members(keys: &Array1<u32>, key: usize) -> impl Iterator<Item = usize> {
    (0..keys.len()).filter(move |&i| keys[i] as usize == key)
}

device_tests! {
    /// Some rows are empty, and one is very long.
    fn spmv_power(device) {
        let (mut inputs, m, n) = (Inputs::new(), 301, 97);
        let mut start = vec![0u32];
        for i in 0..m {
            start.push(start[i] + if i == 40 { 3001 } else { (i * i % 11) as u32 });
        }
        let column = inputs.of(start[m] as usize, |rng| rng.random_range(0..n as u32));
        let (value, x) = (inputs.floats(column.len()), inputs.floats(n));
        let wanted = Array::from_shape_fn(m, |i| {
            let entries = start[i] as usize..start[i + 1] as usize;
            entries.map(|e| f64::from(value[e]) * f64::from(x[column[e] as usize])).sum()
        });
        for_each!(kernel in [sparse::spmv, sparse::spmv_by_views] {
            let mut y = Array::from_elem(m, f32::NAN);
            kernel(device, &start, &column, &value, &x, &mut y)?;
            close(&y, &wanted, 1e-5)
        });
    }

    /// Many depths tie, and some pixels get no point.
    fn zbuffer(device) {
        let (mut inputs, n, pixels) = (Inputs::new(), 1501, 400);
        let pixel = inputs.of(n, |rng| rng.random_range(0..pixels as u32));
        let z = inputs.of(n, |rng| rng.random_range(0..8) as f32 / 8.0);
        let nearest = Array::from_shape_fn(pixels, |p| {
            members(&pixel, p).min_by(|&a, &b| z[a].total_cmp(&z[b]))
        });
        for_each!(kernel in [scattering::zbuffer, scattering::zbuffer_skipping] {
            let (mut depth, mut id) = (Array1::<f32>::zeros(pixels), Array1::<i32>::zeros(pixels));
            kernel(device, &pixel, &z, &mut depth, &mut id)?;
            same(&depth, &nearest.mapv(|point| point.map_or(1.0, |i| z[i])))
                .and(same(&id, &nearest.mapv(|point| point.map_or(-1, |i| i as i32))))
        });
    }

    /// Some vertices cannot be reached.
    fn bfs(device) {
        let (mut inputs, n) = (Inputs::new(), 3001);
        let start = Array::from_iter((0..=n as u32).map(|u| 2 * u));
        let to = inputs.of(2 * n, |rng| rng.random_range(0..n as u32));
        let (mut expected, mut queue) = (Array1::from_elem(n, -1), std::collections::VecDeque::from([(0, 0)]));
        while let Some((u, level)) = queue.pop_front() {
            if expected[u] < 0 {
                expected[u] = level;
                queue.extend([2 * u, 2 * u + 1].map(|e| (to[e] as usize, level + 1)));
            }
        }
        for_each!(kernel in [graphs::bfs, graphs::bfs_with_queue] {
            let mut distance = Array1::<i32>::zeros(n);
            kernel(device, &start, &to, &mut distance)?;
            same(&distance, &expected)
        });
    }

    /// The last group is empty, and the first has only negative values.
    fn groupby(device) {
        let (mut inputs, n, groups) = (Inputs::new(), 5003, 37);
        let key = inputs.of(n, |rng| rng.random_range(0..groups as u32 - 1));
        let value = inputs.floats(n) + key.mapv(|g| g as f32 / 8.0 - 2.0);
        let of_group = |g| members(&key, g).map(|i| value[i]);
        let sums = Array::from_shape_fn(groups, |g| of_group(g).map(f64::from).sum());
        let counts = Array::from_shape_fn(groups, |g| of_group(g).count() as u32);
        let maxima =
            Array::from_shape_fn(groups, |g| of_group(g).fold(f32::NEG_INFINITY, f32::max));
        for_each!(kernel in [scattering::groupby, scattering::groupby_with_helper] {
            let [mut sum, mut largest] = [(); 2].map(|()| Array::from_elem(groups, 9.0f32));
            let mut count = Array::from_elem(groups, 9u32);
            kernel(device, &key, &value, &mut sum, &mut count, &mut largest)?;
            close(&sum, &sums, 1e-5).and(same(&count, &counts)).and(same(&largest, &maxima))
        });
    }

    fn radix(device) {
        let keys = Inputs::new().of(3001, |rng| rng.random::<u32>() >> rng.random_range(0..32));
        let mut wanted = keys.to_vec();
        wanted.sort_unstable();
        let wanted = Array::from_vec(wanted);
        for_each!(kernel in [scattering::radix, scattering::radix_backwards] {
            let mut sorted = Array1::<u32>::zeros(keys.len());
            kernel(device, &keys, &mut sorted)?;
            same(&sorted, &wanted)
        });
    }

    /// Against all pairs, in a cube of three cells each way that a lattice fills in part.
    fn lj_cells(device) {
        let n = 7 * 3 * 6;
        let site = |(i, axis): (usize, usize)| [i % 7, i / 7 % 3, i / 21][axis] as f32;
        let at = Inputs::new().around(0.5, 0.1, [n, 3]) + Array::from_shape_fn([n, 3], site);
        let (exact, mut wanted) = (wide(&at), Array2::zeros([n, 3]));
        for (i, j) in ndarray::indices([n, n]) {
            let apart = &exact.row(i) - &exact.row(j);
            let r = apart.dot(&apart).sqrt();
            if i != j && r < particles::CUTOFF.into() {
                wanted.row_mut(i).scaled_add(48.0 * r.powi(-14) - 24.0 * r.powi(-8), &apart);
            }
        }
        for_each!(kernel in [particles::forces, particles::forces_in_output] {
            let mut force = Array::from_elem([n, 3], f32::NAN);
            kernel(device, 3, &at, &mut force)?;
            close(&force, &wanted, 1e-5)
        });
    }

    /// The scores are exact, and some tie.
    fn moe_route(device) {
        let (mut inputs, n, c, experts, k) = (Inputs::new(), 101, 24, 12, 3);
        let [x, w] = [n, experts].map(|rows| {
            inputs.of([rows, c], |rng| bf16::from_f32(rng.random_range(-2..=2) as f32 / 2.0))
        });
        // Adding zero makes -0 into 0, which the ranking would tell apart.
        let scores = wide(&x).dot(&wide(&w).t()) + 0.0;
        let chosen = places_of_largest(&scores, k);
        let powers = gathered(&scores, &chosen).exp();
        let shares = &powers / &powers.sum_axis(Axis(1)).insert_axis(Axis(1));
        let (mut counts, mut lists) =
            (Array1::<u32>::zeros(experts), Array::from_elem([experts, n], u32::MAX));
        for ((t, _), &e) in chosen.indexed_iter() {
            lists[[e as usize, counts[e as usize] as usize]] = t as u32;
            counts[e as usize] += 1;
        }
        for_each!(kernel in [selecting::route, selecting::route_in_stages] {
            let (mut expert, mut share) =
                (Array2::<u32>::zeros([n, k]), Array2::<f32>::zeros([n, k]));
            let mut count = Array::from_elem(experts, 9u32);
            let mut tokens = Array::from_elem(lists.dim(), u32::MAX);
            kernel(device, &x, &w, &mut expert, &mut share, &mut count, &mut tokens)?;
            same(&expert, &chosen)
                .and(close(&share, &shares, 1e-5))
                .and(same(&count, &counts))
                .and(same(&tokens, &lists))
        });
    }

    /// Many values tie.
    fn top_k(device) {
        let (x, k) = (Inputs::new().of([5, 701], |rng| rng.random_range(-150..50) as f32), 11);
        let places = places_of_largest(&wide(&x), k);
        for_each!(kernel in [selecting::top_k, selecting::top_k_by_swaps] {
            let (mut value, mut index) =
                (Array2::<f32>::zeros([5, k]), Array2::<u32>::zeros([5, k]));
            kernel(device, &x, &mut value, &mut index)?;
            same(&value, &gathered(&x, &places)).and(same(&index, &places))
        });
    }
}
