//! Reads MNIST's IDX format, gzipped or not.

use std::io::{self, ErrorKind, Read};

use anyhow::{Error, Result, anyhow, bail, ensure};
use flate2::read::MultiGzDecoder;

/// Pixels in one image.
pub const PIXELS: usize = 28 * 28;

/// The most images or labels in one file. It also bounds what a gzip stream can expand to.
pub const MAX_COUNT: usize = 250_000;

pub const GZIP_MAGIC: &[u8] = b"\x1f\x8b";

pub const TEST_IMAGES: &[u8] = include_bytes!("data/t10k-images-idx3-ubyte.gz");
pub const TEST_LABELS: &[u8] = include_bytes!("data/t10k-labels-idx1-ubyte.gz");

#[derive(Debug, PartialEq)]
pub enum Idx {
    /// [`PIXELS`] bytes for each image, row by row; 0 is paper and 255 is ink.
    Images(Vec<u8>),
    Labels(Vec<u8>),
}

/// MNIST's 10,000 test images and their labels.
pub fn test_set() -> (Vec<u8>, Vec<u8>) {
    match (read(TEST_IMAGES), read(TEST_LABELS)) {
        (Ok(Idx::Images(images)), Ok(Idx::Labels(labels))) => (images, labels),
        _ => unreachable!("the embedded test set is valid"),
    }
}

/// Pixels as the network takes them.
pub fn to_input(pixels: &[u8]) -> Vec<f32> {
    pixels.iter().map(|&byte| f32::from(byte) / 255.0).collect()
}

/// Reads images or labels, whichever the header announces.
pub fn read(mut source: impl Read) -> Result<Idx> {
    let head = read_at_most(&mut source, GZIP_MAGIC.len())?;
    let whole = head.as_slice().chain(source);
    if head == GZIP_MAGIC { read_plain(MultiGzDecoder::new(whole)) } else { read_plain(whole) }
}

fn read_plain(mut source: impl Read) -> Result<Idx> {
    let shape = read_shape(&mut source)?;
    let (count, item_size, noun) = match shape[..] {
        [count] => (count, 1, "labels"),
        [count, 28, 28] | [count, PIXELS] | [count, 1, 28, 28] | [count, 28, 28, 1] => {
            (count, PIXELS, "images")
        }
        _ => bail!("the shape is {shape:?}, not [N, 28, 28] for images or [N] for labels"),
    };
    ensure!(count > 0, "the file holds no {noun}");
    ensure!(
        count <= MAX_COUNT,
        "the header announces {count} {noun}, and the limit is {MAX_COUNT}"
    );

    // Asking for one byte more finds trailing data, and makes gzip reach its checksum.
    let size = count * item_size;
    let data = read_at_most(&mut source, size + 1)?;
    ensure!(
        data.len() >= size,
        "truncated: the header announces {count} {noun}, and the file ends after {}",
        data.len() / item_size
    );
    ensure!(data.len() == size, "more data follows the {count} {noun} that the header announces");

    if item_size == PIXELS {
        return Ok(Idx::Images(data));
    }
    if let Some(index) = data.iter().position(|&label| label > 9) {
        bail!("label {index} is {}, not a digit", data[index]);
    }
    Ok(Idx::Labels(data))
}

fn read_shape(source: &mut impl Read) -> Result<Vec<usize>> {
    const CUT_SHORT: &str = "truncated: the file ends inside its IDX header";

    let rank = match read_at_most(source, 4)?[..] {
        [0, 0, 0x08, rank] => usize::from(rank),
        [0, 0, code @ (0x09 | 0x0b..=0x0e), _] => {
            bail!("the IDX element type is {code:#04x}, not unsigned bytes (0x08)")
        }
        [] | [0] | [0, 0] | [0, 0, _] => bail!(CUT_SHORT),
        _ => bail!("not an IDX file: its data does not begin with 00 00 08"),
    };
    let extents = read_at_most(source, 4 * rank)?;
    ensure!(extents.len() == 4 * rank, CUT_SHORT);
    let extents = extents.as_chunks().0.iter();
    Ok(extents.map(|&x| u32::from_be_bytes(x) as usize).collect())
}

/// Grows with the data that arrives, so a header that lies reserves no memory.
fn read_at_most(source: &mut impl Read, limit: usize) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let outcome = source.take(limit as u64).read_to_end(&mut bytes);
    outcome.map_err(explain)?;
    Ok(bytes)
}

fn explain(error: io::Error) -> Error {
    match error.kind() {
        ErrorKind::UnexpectedEof => anyhow!("truncated: the gzip stream ends early"),
        ErrorKind::InvalidInput | ErrorKind::InvalidData => anyhow!("damaged gzip data: {error}"),
        _ => error.into(),
    }
}
