//! The arrays of a reference run.

use super::bounded::{Bounded, Doubt};
use crate::ir::{Scalar, Type};

/// The elements of one array, in row-major order.
#[derive(Clone, Debug)]
pub struct Elements {
    pub ty: Type,
    pub shape: Vec<usize>,
    /// Little-endian.
    bytes: Vec<u8>,
    /// Of the elements that have been stored. It is empty until one is.
    doubts: Vec<Option<Doubt>>,
    is_initialised: bool,
    /// Whether a store whose place is in doubt may have reached any element.
    is_blurred: bool,
}

impl Elements {
    pub fn new(ty: Type, shape: Vec<usize>, bytes: Vec<u8>) -> Self {
        Self { ty, shape, bytes, doubts: Vec::new(), is_initialised: true, is_blurred: false }
    }

    /// An array of rank 0.
    pub fn scalar(value: Scalar) -> Self {
        Self::new(value.ty, Vec::new(), value.bits.to_le_bytes()[..value.ty.bytes()].to_vec())
    }

    /// Makes this an array of `length` unwritten elements, in the memory that it has.
    pub(super) fn reset(&mut self, shape: Vec<usize>, length: usize) {
        self.bytes.clear();
        self.bytes.resize(length * self.ty.bytes(), 0);
        self.doubts.clear();
        (self.shape, self.is_initialised, self.is_blurred) = (shape, false, false);
    }

    pub fn len(&self) -> usize {
        self.bytes.len() / self.ty.bytes()
    }

    pub fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    #[inline]
    pub fn value(&self, position: usize) -> Scalar {
        let width = self.ty.bytes();
        let bytes = self.bytes[position * width..][..width].iter();
        Scalar { ty: self.ty, bits: bytes.rfold(0, |bits, &byte| bits << 8 | u64::from(byte)) }
    }

    /// The element, unless it is unwritten.
    #[inline]
    pub fn get(&self, position: usize) -> Option<Bounded> {
        let value = self.value(position);
        match self.doubts.get(position) {
            _ if self.is_blurred => Some(Bounded::unknown(value)),
            Some(&Some(doubt)) => Some(Bounded { value, doubt }),
            _ => self.is_initialised.then(|| value.into()),
        }
    }

    #[inline]
    pub(super) fn set(&mut self, position: usize, new: Bounded) {
        let (width, length) = (self.ty.bytes(), self.len());
        self.bytes[position * width..][..width]
            .copy_from_slice(&new.value.bits.to_le_bytes()[..width]);
        self.doubts.resize(length, None);
        self.doubts[position] = Some(new.doubt);
        self.is_blurred &= length > 1;
    }

    pub(super) fn blur(&mut self) {
        self.is_blurred = true;
    }
}
