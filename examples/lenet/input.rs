//! Opens the user's files, tells their kind from their content, and pairs images with labels.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use image::ImageFormat;

use crate::idx::{self, Idx, PIXELS};
use crate::normalise::{Digit, normalise};
use crate::picture;
use crate::weights::Weights;

const MAX_PICTURE_MIB: usize = 128;
const MAX_WEIGHTS_MIB: usize = 16;

/// The images of one IDX file.
#[derive(Debug)]
pub struct ImageSet {
    pub name: String,
    pub pixels: Vec<u8>,
    pub labels: Option<Vec<u8>>,
}

#[derive(Debug)]
pub struct Picture {
    pub name: String,
    pub digit: Digit,
}

#[derive(Debug, Default)]
pub struct Inputs {
    pub sets: Vec<ImageSet>,
    pub pictures: Vec<Picture>,
}

enum Content {
    Idx(Idx),
    Digit(Box<Digit>),
}

impl Inputs {
    pub fn test_set() -> Self {
        let (pixels, labels) = idx::test_set();
        let set = ImageSet { name: "the MNIST test set".into(), pixels, labels: Some(labels) };
        Self { sets: vec![set], pictures: Vec::new() }
    }

    /// Reads every file. The first label file goes with the first image file, and so on.
    pub fn read(paths: &[PathBuf]) -> Result<Self> {
        let mut inputs = Self::default();
        let mut label_files = Vec::new();
        for path in paths {
            let name = path.display().to_string();
            match read_content(path).with_context(|| name.clone())? {
                Content::Idx(Idx::Labels(labels)) => label_files.push((name, labels)),
                Content::Idx(Idx::Images(pixels)) => {
                    inputs.sets.push(ImageSet { name, pixels, labels: None })
                }
                Content::Digit(digit) => inputs.pictures.push(Picture { name, digit: *digit }),
            }
        }

        for (index, (name, labels)) in label_files.into_iter().enumerate() {
            let Some(set) = inputs.sets.get_mut(index) else {
                bail!("{name}: labels with no IDX image file to go with them");
            };
            let images = set.pixels.len() / PIXELS;
            ensure!(
                labels.len() == images,
                "{name}: {} labels for the {images} images of {}",
                labels.len(),
                set.name
            );
            set.labels = Some(labels);
        }
        Ok(inputs)
    }
}

pub fn read_weights(path: &Path) -> Result<Weights> {
    let read = || Weights::parse(&read_all(File::open(path)?, MAX_WEIGHTS_MIB)?);
    read().with_context(|| path.display().to_string())
}

fn read_content(path: &Path) -> Result<Content> {
    let mut file = File::open(path)?;
    let mut head = Vec::new();
    file.by_ref().take(16).read_to_end(&mut head)?;
    ensure!(!head.is_empty(), "the file is empty");
    let whole = head.as_slice().chain(file);

    match (image::guess_format(&head), &head[..]) {
        (Ok(format @ (ImageFormat::Png | ImageFormat::Jpeg)), _) => {
            let gray = picture::decode(&read_all(whole, MAX_PICTURE_MIB)?, format)?;
            Ok(Content::Digit(Box::new(normalise(&gray)?)))
        }
        (_, [_, _, _, _, b'f', b't', b'y', b'p', ..]) => {
            bail!("this is a HEIC, AVIF or video file; save the picture as PNG or JPEG")
        }
        (_, [0, 0, ..]) => idx::read(whole).map(Content::Idx),
        _ if head.starts_with(idx::GZIP_MAGIC) => idx::read(whole).map(Content::Idx),
        (Ok(format), _) => {
            let format = format!("{format:?}").to_uppercase();
            bail!("this is a {format} picture; save it as PNG or JPEG")
        }
        (_, [_, _, _, _, 0, 0, 0, 0, b'{', ..]) => {
            bail!("this is a safetensors file; pass it with --weights")
        }
        _ => bail!("not a PNG, JPEG or IDX file"),
    }
}

fn read_all(source: impl Read, limit_mib: usize) -> Result<Vec<u8>> {
    let limit = limit_mib << 20;
    let mut bytes = Vec::new();
    source.take(limit as u64 + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() <= limit, "the file is larger than the limit of {limit_mib} MiB");
    Ok(bytes)
}
