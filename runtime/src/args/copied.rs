//! Reads an argument of any type, wherever it lies.

use nestrel_dsl::reference::Elements;
use nestrel_dsl::{Error, ErrorKind, Result};

use super::{Arg, Passed};
use crate::Device;
use crate::graph::recording;
use crate::memory::{self, Side, transfer};

/// Copies an argument of at most `most` elements, and leaves the counters of `device` alone.
pub fn elements_of(arg: &Arg<'_>, device: &Device, most: usize) -> Result<Elements> {
    recording::refuse("read an argument")?;
    let array = match &arg.0 {
        Passed::Array(array) => array,
        Passed::Scalar(value) => return Ok(Elements::scalar(*value)),
    };
    let (span, stream) = (array.span, &device.new_stream()?.stream);
    if span.rank > nestrel_dsl::ir::MAX_RANK || span.len() > most {
        let message = format!("an argument has more than {most} elements");
        return Err(Error::new(ErrorKind::Shape, message));
    }
    array.check_device(stream, "the argument")?;
    array.acquire(stream, false)?;
    let mut bytes = Vec::new();
    memory::refill(&mut bytes, span.bytes(), 0)?;
    let to = (span.to_dense(bytes.as_mut_ptr() as u64), Side::Pageable);
    // SAFETY: the argument is borrowed, and `bytes` has room for it and is filled on return.
    unsafe { transfer::copy(stream, to, (span, array.side()))? };
    Ok(Elements::new(array.ty, span.shape().to_vec(), bytes))
}
