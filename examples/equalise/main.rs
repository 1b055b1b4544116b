//! Blurs a picture and equalises its histogram. The kernels are in pipeline.rs.

mod pipeline;

use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Context, Result};
use clap::Parser;
use image::{DynamicImage, ImageDecoder, ImageReader, RgbImage};
use nestrel::Device;

/// Takes the noise out of a picture, and spreads its brightness over the whole range.
#[derive(Parser)]
struct Args {
    /// A PNG or JPEG file, which is read as 8-bit RGB [default: a dim, grainy pattern]
    picture: Option<PathBuf>,
    /// The PNG file to write
    #[arg(long, default_value = "equalised.png")]
    out: PathBuf,
}

fn read(path: &Path) -> Result<RgbImage> {
    let mut decoder = ImageReader::open(path)?.with_guessed_format()?.into_decoder()?;
    image::Limits::default().reserve(decoder.total_bytes())?;
    let orientation = decoder.orientation()?;
    let mut picture = DynamicImage::from_decoder(decoder)?;
    picture.apply_orientation(orientation);
    Ok(picture.into_rgb8())
}

fn main() -> Result<()> {
    let (Args { picture, out }, device) = (Args::parse(), Device::best()?);
    let source = match picture {
        Some(path) => read(&path).with_context(|| format!("cannot read {}", path.display()))?,
        None => pipeline::sample(1920, 1080),
    };

    let start = Instant::now();
    let result = pipeline::enhanced(&device, &source)?;
    let ((width, height), time) = (source.dimensions(), start.elapsed());
    println!("{width}×{height} pixels on {device}: {time:.1?} with compilation");
    pipeline::check(&source, &result)?;
    println!("every pixel agrees with plain Rust");

    result.save(&out).with_context(|| format!("cannot write {}", out.display()))?;
    println!("wrote {}", out.display());
    Ok(())
}
