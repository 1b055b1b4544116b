//! Decodes a PNG or JPEG into an upright, opaque, gray picture.

use std::io::{Cursor, ErrorKind};

use anyhow::{Error, Result, anyhow, ensure};
use image::metadata::Orientation;
use image::{
    DynamicImage, ImageBuffer, ImageDecoder, ImageError, ImageFormat, ImageReader, Luma, LumaA,
};

use crate::plane::Region;

pub type Gray = ImageBuffer<Luma<u16>, Vec<u16>>;
type GrayAlpha = ImageBuffer<LumaA<u16>, Vec<u16>>;

const MAX_MEGAPIXELS: u64 = 80;

pub fn decode(bytes: &[u8], format: ImageFormat) -> Result<Gray> {
    // The JPEG decoder would paint the missing part gray and report success.
    ensure!(
        format != ImageFormat::Jpeg || jpeg_is_whole(bytes),
        "truncated: the JPEG has no end marker"
    );
    let reader = ImageReader::with_format(Cursor::new(bytes), format);
    let mut decoder = reader.into_decoder().map_err(explain)?;
    let (width, height) = decoder.dimensions();
    ensure!(
        u64::from(width) * u64::from(height) <= MAX_MEGAPIXELS * 1_000_000,
        "the picture is {width}×{height}, and the limit is {MAX_MEGAPIXELS} megapixels"
    );

    let orientation = decoder.orientation().unwrap_or(Orientation::NoTransforms);
    let mut picture = DynamicImage::from_decoder(decoder).map_err(explain)?;
    picture.apply_orientation(orientation);
    Ok(if picture.has_alpha() {
        flatten(&picture.into_luma_alpha16())
    } else {
        picture.into_luma16()
    })
}

fn explain(error: ImageError) -> Error {
    match error {
        ImageError::IoError(cause) if cause.kind() == ErrorKind::UnexpectedEof => {
            anyhow!("truncated: the file ends before the picture does")
        }
        ImageError::Limits(_) => {
            anyhow!("the picture is over the limit of {MAX_MEGAPIXELS} megapixels")
        }
        ImageError::Unsupported(cause) => anyhow!("unsupported picture: {cause}"),
        other => anyhow!("damaged picture: {other}"),
    }
}

/// Looks for the end marker after the first scan. The segments before that scan are skipped
/// whole, since a thumbnail in one has an end marker of its own.
fn jpeg_is_whole(bytes: &[u8]) -> bool {
    const START_OF_SCAN: u8 = 0xda;
    const END_OF_IMAGE: [u8; 2] = [0xff, 0xd9];

    let mut rest = bytes.get(2..).unwrap_or_default();
    loop {
        let skip = match *rest {
            [] => return false,
            [0xff, START_OF_SCAN, ..] => return rest.windows(2).any(|pair| pair == END_OF_IMAGE),
            [0xff, 0xc0..=0xfe, high, low, ..] => 2 + usize::from(u16::from_be_bytes([high, low])),
            _ => 1,
        };
        rest = rest.get(skip..).unwrap_or_default();
    }
}

/// Removes transparency. The opaque part is either the strokes themselves, in any colour, or a
/// sheet with strokes on it, whose paper is then carried on to the edges.
fn flatten(picture: &GrayAlpha) -> Gray {
    let paper = paper_of_sheet(picture);
    Gray::from_fn(picture.width(), picture.height(), |x, y| {
        let [gray, alpha] = picture[(x, y)].0;
        let opacity = f32::from(alpha) / f32::from(u16::MAX);
        Luma([match paper {
            Some(paper) => (paper + opacity * (f32::from(gray) - paper)) as u16,
            None => alpha,
        }])
    })
}

/// The paper's gray, if the opaque pixels nearly fill their bounding box and have several grays.
fn paper_of_sheet(picture: &GrayAlpha) -> Option<f32> {
    let most_opaque = picture.pixels().map(|pixel| pixel[1]).max()?;
    let mut bounds: Option<Region> = None;
    let mut grays = Vec::new();
    for (x, y, &LumaA([gray, alpha])) in picture.enumerate_pixels() {
        if alpha > most_opaque / 2 {
            let pixel = Region::pixel(x, y);
            bounds = Some(bounds.map_or(pixel, |bounds| bounds.union(pixel)));
            grays.push(gray);
        }
    }

    let bounds = bounds?;
    let filled = grays.len() as f32 / (bounds.width() * bounds.height()) as f32;
    let contrast = grays.iter().max()? - grays.iter().min()?;
    let middle = grays.len() / 2;
    let median = *grays.select_nth_unstable(middle).1;
    (filled > 0.7 && contrast > u16::MAX / 32).then_some(f32::from(median))
}
