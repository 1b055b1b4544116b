//! The arrays and calls of the programs in ordinary Rust.

#[path = "../../../examples/tracer/scene.rs"]
#[allow(dead_code)]
mod scene;

use std::sync::Mutex;

use anyhow::Result;
use nestrel::glam::Vec3;
use rayon::prelude::*;
use scene::Material;

use super::Program;
use super::irregular::uneven_rows;
use super::kernels::{ordinary, sparse};
use crate::catalogue::Variant;
use crate::trial::{Prepared, Trial};

pub const PROGRAMS: &[Program] = &[
    // Rounding sends a few paths another way.
    Program { variants: &[Variant::Reshaped], ..Program::new("tracer", 0.8, 2e-3, tracer) },
    Program::new("nbody_structs", 1.0, 1e-4, nbody_structs),
    Program::new("spmv_iterators", 0.8, 1e-4, spmv_iterators),
    Program::new("sort", 0.6, 0.0, sort),
];

/// The output is the mean of each row, and the reference is the same code run on the host.
fn tracer(mut trial: Trial) -> Result<Prepared> {
    let [height, width, samples] = trial.sizes([720, 1280, 16], [333, 501, 50]);
    let spheres = scene::spheres();
    let table = spheres.iter().flat_map(|it| {
        let (kind, colour, amount) = match it.material {
            Material::Matte { colour } => (0.0, colour, 0.0),
            Material::Metal { colour, blur } => (1.0, colour, blur),
            Material::Glass { index } => (2.0, Vec3::ONE, index),
        };
        [it.centre.extend(it.radius), colour.extend(amount), Vec3::ZERO.extend(kind)]
    });
    trial.share(&[spheres.len(), 12], &Vec::from_iter(table.flat_map(|it| it.to_array())));
    let expected = (0..height).into_par_iter().flat_map_iter(|y| {
        let row =
            (0..width).map(|x| scene::pixel(&spheres, (y, x), (height, width), samples as u32));
        (row.sum::<Vec3>() / width as f32).to_array()
    });
    trial.share(&[height, 3], &expected.collect::<Vec<_>>());
    trial.tell("width", width);
    trial.tell("samples", samples);
    let (spheres, means) =
        (trial.device.upload_slice(&spheres)?, trial.zeros::<f32, _>([height, 3])?);
    let image = Mutex::new(trial.zeros::<f32, _>([height, width, 3])?);
    trial.prepare(means, move |device, means| {
        let image = &mut *image.lock().expect("no call panics");
        scene::render(device, &spheres, samples as u32, image)?;
        ordinary::row_means(device, image, means)
    })
}

fn nbody_structs(mut trial: Trial) -> Result<Prepared> {
    let [n] = trial.sizes([16_384], [50_001]);
    let (table, y) = (trial.random::<f32, _>([n, 4])?, trial.zeros::<f32, _>([n, 3])?);
    trial.operations = Some(20 * n * n);
    if trial.variant == Some(Variant::Respelled) {
        return trial.prepare(y, move |device, y| ordinary::nbody_by_index(device, &table, y));
    }
    let body = |row: &[f32]| ordinary::Body { at: Vec3::from_slice(row), mass: row[3] };
    let bodies = trial.device.upload_slice(&Vec::from_iter(table.to_vec()?.chunks(4).map(body)))?;
    trial.prepare(y, move |device, y| ordinary::nbody(device, &bodies, y))
}

fn spmv_iterators(mut trial: Trial) -> Result<Prepared> {
    let ([start, column], [value, x, y]) = uneven_rows(&mut trial)?;
    either!(trial, y, ordinary::spmv | sparse::spmv, |y| (&start, &column, &value, &x, y))
}

fn sort(mut trial: Trial) -> Result<Prepared> {
    let shape = trial.sizes([1 << 24], [5_000_011]);
    let (keys, sorted) = (trial.whole::<u32, _>(1 << 32, shape)?, trial.zeros::<u32, _>(shape)?);
    either!(trial, sorted, ordinary::sort | ordinary::sort_by_key, |sorted| (&keys, sorted))
}
