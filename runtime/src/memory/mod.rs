//! Allocations, the pool, and copies between the host and the device.

mod allocation;
mod pool;
mod span;
mod staging;
pub mod transfer;

use std::borrow::Borrow;

pub use allocation::Allocation;
use nestrel_dsl::{Error, ErrorKind, Result};
pub use pool::{Block, MemoryUse, Pool};
pub use span::Span;

/// Where an array lies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    Pageable,
    Pinned,
    Device,
}

/// The number of elements in a shape, if their bytes fit an `isize`.
pub fn count(
    shape: impl IntoIterator<Item: Borrow<usize>, IntoIter: Clone>,
    width: usize,
) -> Result<usize> {
    let extents = shape.into_iter().map(|extent| *extent.borrow());
    let len = extents.clone().fold(1u128, |len, extent| len.saturating_mul(extent as u128));
    let bytes = len.saturating_mul(width as u128);
    if bytes <= isize::MAX as u128 {
        return Ok(len as usize);
    }
    let shape: Vec<_> = extents.collect();
    let bytes = if bytes == u128::MAX { "more than 2^128".into() } else { bytes.to_string() };
    let message = format!("out of memory: an array of shape {shape:?} needs {bytes} bytes");
    Err(Error::new(ErrorKind::OutOfMemory, message))
}

/// Empties `vec`, and makes room for `len` elements.
pub fn make_room<T>(vec: &mut Vec<T>, len: usize) -> Result<()> {
    vec.clear();
    vec.try_reserve_exact(len).map_err(|_| {
        let bytes = len as u128 * size_of::<T>() as u128;
        let message = format!("out of memory: could not allocate {bytes} bytes on the host");
        Error::new(ErrorKind::OutOfMemory, message)
    })
}

/// Makes `vec` hold `len` copies of `value`.
pub fn refill<T: Clone>(vec: &mut Vec<T>, len: usize, value: T) -> Result<()> {
    make_room(vec, len).map(|()| vec.resize(len, value))
}
