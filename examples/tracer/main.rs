//! Traces light through a scene, and writes the picture. The kernels are in scene.rs.

mod scene;

use std::path::PathBuf;
use std::time::Instant;

use anyhow::Context;
use clap::{Parser, value_parser};
use image::RgbImage;
use nestrel::prelude::*;

/// Draws spheres of paint, metal and glass.
#[derive(Parser)]
struct Args {
    /// Pixels along the picture, which is 16 by 9
    #[arg(long, default_value_t = 1280, value_parser = value_parser!(u32).range(2..=16384))]
    width: u32,
    /// Paths for each pixel
    #[arg(long, default_value_t = 64, value_parser = value_parser!(u32).range(1..))]
    samples: u32,
    /// The PNG file to write
    #[arg(long, default_value = "spheres.png")]
    out: PathBuf,
}

fn main() -> anyhow::Result<()> {
    let (Args { width, samples, out }, device) = (Args::parse(), Device::best()?);
    let (height, spheres) = (width * 9 / 16, scene::spheres());
    let mut light = device.zeros::<f32, 3>([height as usize, width as usize, 3])?;

    let start = Instant::now();
    scene::render(&device, &spheres, samples, &mut light)?;
    let (light, time) = (light.to_vec()?, start.elapsed());
    println!(
        "{samples} paths for each of {width}×{height} pixels on {device}: {time:.1?} with compilation"
    );
    scene::check(&spheres, &light, width as usize, samples)?;

    let bytes = light.iter().map(|it| (255.0 * it.sqrt()) as u8).collect();
    let picture =
        RgbImage::from_raw(width, height, bytes).context("the picture has another size")?;
    picture.save(&out).with_context(|| format!("cannot write {}", out.display()))?;
    println!("wrote {}", out.display());
    Ok(())
}
