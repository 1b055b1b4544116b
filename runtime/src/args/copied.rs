//! Reads an argument of any type, wherever it lies.

use nestrel_dsl::ir::Type;
use nestrel_dsl::{Error, ErrorKind, Result};

use super::{Arg, Passed};
use crate::Device;
use crate::graph::recording;
use crate::memory::{self, Side, transfer};

/// What an argument held.
#[derive(Clone)]
pub struct Copied {
    pub ty: Type,
    /// A scalar has none.
    pub shape: Option<Vec<usize>>,
    /// The elements in row-major order, little-endian.
    pub bytes: Vec<u8>,
}

impl Copied {
    /// Copies an argument of at most `most` bytes, and leaves the counters of `device` alone.
    pub fn of(arg: &Arg<'_>, device: &Device, most: usize) -> Result<Self> {
        recording::refuse("read an argument")?;
        let array = match &arg.0 {
            Passed::Array(array) => array,
            Passed::Scalar(value) => {
                let bytes = value.bits.to_le_bytes()[..value.ty.bytes()].to_vec();
                return Ok(Self { ty: value.ty, shape: None, bytes });
            }
        };
        let (span, stream) = (array.span, &device.new_stream()?.stream);
        if span.rank > nestrel_dsl::ir::MAX_RANK || span.bytes() > most {
            return Err(Error::new(ErrorKind::Shape, "the argument is too large to copy"));
        }
        array.check_device(stream, "the argument")?;
        array.acquire(stream, false)?;
        let mut bytes = Vec::new();
        memory::refill(&mut bytes, span.bytes(), 0)?;
        let to = (span.to_dense(bytes.as_mut_ptr() as u64), Side::Pageable);
        // SAFETY: the argument is borrowed, and `bytes` has room for it and is filled on return.
        unsafe { transfer::copy(stream, to, (span, array.side()))? };
        Ok(Self { ty: array.ty, shape: Some(span.shape().to_vec()), bytes })
    }
}
