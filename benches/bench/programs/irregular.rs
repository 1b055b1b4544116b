//! The arrays and calls of the irregular and dependent loops.

use anyhow::Result;
use nestrel::prelude::*;

use super::Program;
use super::kernels::{fourier, graphs, particles, scattering, selecting, sparse, tables};
use crate::trial::{Prepared, Trial};

pub const PROGRAMS: &[Program] = &[
    Program::new("spmv_power", 0.8, 1e-4, spmv_power),
    Program::new("zbuffer", 0.5, 0.0, zbuffer),
    Program::new("groupby", 0.7, 1e-4, groupby),
    Program::new("radix", 0.5, 0.0, radix),
    // Rounding decides whether a pair at the very cutoff counts.
    Program::new("lj_cells", 0.6, 5e-4, lj_cells),
    Program::new("moe_route", 0.7, 1e-5, moe_route),
    Program::new("top_k", 0.25, 0.0, top_k),
    Program::new("bfs", 0.9, 0.0, bfs),
    // The reference is the exact solution, which the solvers stop short of.
    Program::new("cg", 1.0, 1e-6, cg),
    Program::new("needleman", 0.7, 0.0, needleman),
    Program::new("sat", 1.0, 0.0, sat),
    Program::new("fft", 0.15, 2e-5, fft),
    Program::new("floyd", 0.9, 0.0, floyd),
];

type Vectors<T, const COUNT: usize> = [DeviceBuffer<T, 1>; COUNT];

/// The share of rows that are longer than `k` is about `2 / k`.
pub fn uneven_rows(trial: &mut Trial) -> Result<(Vectors<u32, 2>, Vectors<f32, 3>)> {
    let [n] = trial.sizes([1 << 20], [300_007]);
    let draws = trial.whole::<u32, _>(n, [n])?.to_vec()?;
    let mut start = vec![0];
    for (row, draw) in draws.into_iter().enumerate() {
        start.push(start[row] + (2 * n as u32 / (draw + 1)).min(n as u32 / 8));
    }
    let (entries, start) = (start[n] as usize, trial.device.upload(&start)?);
    let (column, value) =
        (trial.whole::<u32, _>(n, [entries])?, trial.random::<f32, _>([entries])?);
    let (x, y) = (trial.random::<f32, _>([n])?, trial.zeros::<f32, _>([n])?);
    Ok(([start, column], [value, x, y]))
}

fn spmv_power(mut trial: Trial) -> Result<Prepared> {
    let ([start, column], [value, x, y]) = uneven_rows(&mut trial)?;
    either!(trial, y, sparse::spmv | sparse::spmv_by_views, |y| (&start, &column, &value, &x, y))
}

fn zbuffer(mut trial: Trial) -> Result<Prepared> {
    let [n, pixels] = trial.sizes([1 << 20, 1 << 17], [700_001, 1920 * 1080]);
    let (pixel, z) = (trial.whole::<u32, _>(pixels, [n])?, trial.around::<f32, _>(0.5, 0.5, [n])?);
    let image = (trial.zeros::<f32, _>([pixels])?, trial.zeros::<i32, _>([pixels])?);
    trial.tell("pixels", pixels);
    either!(trial, image, scattering::zbuffer | scattering::zbuffer_skipping, |(depth, id)| (
        &pixel, &z, depth, id
    ))
}

fn groupby(mut trial: Trial) -> Result<Prepared> {
    let [n, groups] = trial.sizes([1 << 25, 1000], [20_000_003, 100]);
    let (key, value) =
        (trial.whole::<u32, _>(groups, [n])?, trial.around::<f32, _>(0.25, 1.0, [n])?);
    let floats = || trial.zeros::<f32, _>([groups]);
    let results = (floats()?, (trial.zeros::<u32, _>([groups])?, floats()?));
    trial.tell("groups", groups);
    either!(trial, results, scattering::groupby | scattering::groupby_with_helper, |(
        sum,
        (count, largest),
    )| (
        &key, &value, sum, count, largest
    ))
}

fn radix(mut trial: Trial) -> Result<Prepared> {
    let shape = trial.sizes([1 << 24], [5_000_011]);
    let (keys, sorted) = (trial.whole::<u32, _>(1 << 32, shape)?, trial.zeros::<u32, _>(shape)?);
    either!(trial, sorted, scattering::radix | scattering::radix_backwards, |sorted| (
        &keys, sorted
    ))
}

gpu_kernel! {
    /// Moves each particle to its own unit cube.
    fn spread_over_lattice<N>(sites: usize, at: &mut [f32; [N, 3]]) {
        for i in 0..N {
            at[[i, 0]] += (i / sites / sites) as f32;
            at[[i, 1]] += (i / sites % sites) as f32;
            at[[i, 2]] += (i % sites) as f32;
        }
    }

    /// Every score is then exact in `f32`, and the first column keeps a token's scores apart.
    fn router_inputs<N, C, E>(
        x_draws: &[u8; [N, C]],
        w_draws: &[u8; [E, C]],
        x: &mut [bf16; [N, C]],
        w: &mut [bf16; [E, C]],
    ) {
        for t in 0..N {
            for c in 0..C {
                x[[t, c]] = if c == 0 { 1.0 } else { (x_draws[[t, c]] as bf16 - 4.0) / 4.0 };
            }
        }
        for e in 0..E {
            for c in 0..C {
                w[[e, c]] =
                    if c == 0 { e as bf16 / 65_536.0 } else { (w_draws[[e, c]] as bf16 - 8.0) / 128.0 };
            }
        }
    }
}

fn lj_cells(mut trial: Trial) -> Result<Prepared> {
    let [sites] = trial.sizes([60], [47]);
    let mut at = trial.around::<f32, _>(0.5, 0.1, [sites.pow(3), 3])?;
    spread_over_lattice(trial.device, sites, &mut at)?;
    let side = (sites as f32 / particles::CUTOFF).ceil() as usize;
    let force = trial.zeros::<f32, _>(at.shape())?;
    trial.tell("side", side);
    either!(trial, force, particles::forces | particles::forces_in_output, |force| (
        side, &at, force
    ))
}

fn moe_route(mut trial: Trial) -> Result<Prepared> {
    let [n, c, experts, k] = trial.sizes([8192, 2048, 64, 8], [5001, 1024, 128, 4]);
    let draws = (trial.whole::<u8, _>(9, [n, c])?, trial.whole::<u8, _>(17, [experts, c])?);
    let (mut x, mut w) = (trial.zeros::<bf16, _>([n, c])?, trial.zeros::<bf16, _>([experts, c])?);
    router_inputs(trial.device, &draws.0, &draws.1, &mut x, &mut w)?;
    let of_tokens = (trial.zeros::<u32, _>([n, k])?, trial.zeros::<f32, _>([n, k])?);
    let of_experts = (trial.zeros::<u32, _>([experts])?, trial.zeros::<u32, _>([experts, n])?);
    trial.operations = Some(2 * n * c * experts);
    trial.tell("k", k);
    either!(trial, (of_tokens, of_experts), selecting::route | selecting::route_in_stages, |(
        (expert, share),
        (count, tokens),
    )| (
        &x, &w, expert, share, count, tokens
    ))
}

fn top_k(mut trial: Trial) -> Result<Prepared> {
    let [rows, n, k] = trial.sizes([16, 50_257, 50], [128, 32_000, 10]);
    let x = trial.around::<f32, _>(0.0, 8.0, [rows, n])?;
    let best = (trial.zeros::<f32, _>([rows, k])?, trial.zeros::<u32, _>([rows, k])?);
    trial.tell("k", k);
    either!(trial, best, selecting::top_k | selecting::top_k_by_swaps, |(value, index)| (
        &x, value, index
    ))
}

fn bfs(mut trial: Trial) -> Result<Prepared> {
    let [n, degree] = trial.sizes([1 << 20, 8], [700_001, 3]);
    let start = trial.device.upload(&Vec::from_iter((0..=n).map(|u| (u * degree) as u32)))?;
    let (to, distance) = (trial.whole::<u32, _>(n, [n * degree])?, trial.zeros::<i32, _>([n])?);
    trial.tell("degree", degree);
    either!(trial, distance, graphs::bfs | graphs::bfs_with_queue, |distance| (
        &start, &to, distance
    ))
}

fn cg(mut trial: Trial) -> Result<Prepared> {
    let [height, width] = trial.sizes([512, 512], [300, 401]);
    let (device, (start, column, value)) = (trial.device, sparse::poisson(height, width));
    let (start, column, value) =
        (device.upload(&start)?, device.upload(&column)?, device.upload(&value)?);
    let (b, x) =
        (trial.random::<f64, _>([height * width])?, trial.zeros::<f64, _>([height * width])?);
    trial.tell("width", width);
    either!(trial, x, sparse::cg | sparse::cg_with_helpers, |x| (&start, &column, &value, &b, x))
}

fn needleman(mut trial: Trial) -> Result<Prepared> {
    let [m, n] = trial.sizes([4096, 4096], [1500, 6001]);
    let (a, b) = (trial.whole::<u8, _>(4, [m])?, trial.whole::<u8, _>(4, [n])?);
    let score = trial.zeros::<i32, _>([m + 1, n + 1])?;
    either!(trial, score, tables::needleman | tables::needleman_by_columns, |score| (&a, &b, score))
}

fn sat(mut trial: Trial) -> Result<Prepared> {
    let shape = trial.sizes([4096, 4096], [2160, 3841]);
    let (image, sums) = (trial.whole::<u8, _>(256, shape)?, trial.zeros::<u32, _>(shape)?);
    either!(trial, sums, tables::sat | tables::sat_edges_first, |sums| (&image, sums))
}

fn fft(mut trial: Trial) -> Result<Prepared> {
    let [rows, n] = trial.sizes([8192, 1024], [20_001, 256]);
    let x = trial.random::<f32, _>([rows, n, 2])?;
    either!(trial, x, fourier::fft | fourier::fft_by_twiddles, |x| (x))
}

/// The edges have whole lengths, so that every sum is exact.
fn floyd(mut trial: Trial) -> Result<Prepared> {
    let [n] = trial.sizes([2048], [1501]);
    let (edge, distance) =
        (trial.whole::<f32, _>(1 << 20, [n, n])?, trial.zeros::<f32, _>([n, n])?);
    trial.operations = Some(2 * n * n * n);
    either!(trial, distance, tables::floyd | tables::floyd_with_min, |distance| (&edge, distance))
}
