//! Gives flat data a shape.

#![forbid(unsafe_code)]

use nestrel_dsl::ir::MAX_RANK;
use nestrel_dsl::{Error, ErrorKind, Item, Result};

use super::{ArrayArg, ArrayArgMut, RawArray};
use crate::memory::Span;

/// Borrowed flat data, seen as an array with `RANK` axes.
#[derive(Clone, Copy, Debug)]
pub struct Shaped<S, const RANK: usize> {
    source: S,
    offset: usize,
    shape: [usize; RANK],
    strides: [isize; RANK],
}

/// Gives a shape to any array of rank 1, on the host or on the device, without copying it.
pub trait Flat<T: Item>: ArrayArg<T, 1> {
    /// The elements in row-major order. The shape must hold exactly as many as there are.
    fn shaped<const RANK: usize>(&self, shape: [usize; RANK]) -> Result<Shaped<&Self, RANK>> {
        Shaped::dense(self, self.raw().of_rank::<T>(1)?.span.shape()[0], shape)
    }

    /// As [`Flat::shaped`], for an array that a kernel writes.
    fn shaped_mut<const RANK: usize>(
        &mut self,
        shape: [usize; RANK],
    ) -> Result<Shaped<&mut Self, RANK>>
    where
        Self: ArrayArgMut<T, 1>,
    {
        let len = self.raw().of_rank::<T>(1)?.span.shape()[0];
        Shaped::dense(self, len, shape)
    }
}

impl<T: Item, A: ArrayArg<T, 1> + ?Sized> Flat<T> for A {}

/// Reads a slice through an MLIR memref descriptor.
pub trait FlatHost<T: Item>: ArrayArg<T, 1> {
    /// The array whose element `[i, j]` is `self[offset + i * strides[0] + j * strides[1]]`, and
    /// likewise for other ranks. Strides may be negative.
    ///
    /// It refuses a descriptor that reaches outside the slice, or whose axes overlap or interleave.
    fn strided<const RANK: usize>(
        &self,
        offset: usize,
        sizes: [usize; RANK],
        strides: [isize; RANK],
    ) -> Result<Shaped<&[T], RANK>>;

    /// As [`FlatHost::strided`], for an array that a kernel writes.
    fn strided_mut<const RANK: usize>(
        &mut self,
        offset: usize,
        sizes: [usize; RANK],
        strides: [isize; RANK],
    ) -> Result<Shaped<&mut [T], RANK>>;
}

impl<T: Item> FlatHost<T> for [T] {
    fn strided<const RANK: usize>(
        &self,
        offset: usize,
        sizes: [usize; RANK],
        strides: [isize; RANK],
    ) -> Result<Shaped<&[T], RANK>> {
        check_descriptor(self.len(), offset, &sizes, &strides)?;
        Ok(Shaped::new(self, offset, sizes, strides))
    }

    fn strided_mut<const RANK: usize>(
        &mut self,
        offset: usize,
        sizes: [usize; RANK],
        strides: [isize; RANK],
    ) -> Result<Shaped<&mut [T], RANK>> {
        check_descriptor(self.len(), offset, &sizes, &strides)?;
        Ok(Shaped::new(self, offset, sizes, strides))
    }
}

impl<S, const RANK: usize> Shaped<S, RANK> {
    fn new(source: S, offset: usize, shape: [usize; RANK], strides: [isize; RANK]) -> Self {
        const { assert!(RANK <= MAX_RANK, "an array has at most 8 axes") };
        Self { source, offset, shape, strides }
    }

    fn dense(source: S, len: usize, shape: [usize; RANK]) -> Result<Self> {
        let needed =
            shape.iter().fold(1u128, |count, &extent| count.saturating_mul(extent as u128));
        if needed != len as u128 {
            let message =
                format!("the shape {shape:?} has {needed} elements, but the data has {len}");
            return Err(Error::new(ErrorKind::Shape, message));
        }
        let dense = Span::dense(0, 1, &shape);
        Ok(Self::new(source, 0, shape, std::array::from_fn(|axis| dense.strides()[axis])))
    }

    /// The extent of each axis.
    pub fn shape(&self) -> [usize; RANK] {
        self.shape
    }
}

/// Applies an offset, a shape and strides to an array of rank 1, which may have a stride itself.
#[inline]
fn reshape<'a, const RANK: usize>(
    mut flat: RawArray<'a>,
    (offset, shape, strides): (usize, [usize; RANK], [isize; RANK]),
) -> RawArray<'a> {
    let (Span { address, width, .. }, step) = (flat.span, flat.span.strides()[0]);
    let address =
        address.wrapping_add((offset as u64).wrapping_mul(width as u64).wrapping_mul(step as u64));
    let strides = strides.map(|stride| stride.wrapping_mul(step));
    flat.span = Span::new(address, width, &shape, &strides).around(&flat.span.index(0, 0));
    flat
}

#[diagnostic::do_not_recommend]
impl<T: Item, const RANK: usize, S: ArrayArg<T, 1>> ArrayArg<T, RANK> for Shaped<S, RANK> {
    #[inline]
    fn raw(&self) -> RawArray<'_> {
        reshape(self.source.raw(), (self.offset, self.shape, self.strides))
    }
}

#[diagnostic::do_not_recommend]
impl<T: Item, const RANK: usize, S: ArrayArgMut<T, 1>> ArrayArgMut<T, RANK> for Shaped<S, RANK> {
    #[inline]
    fn raw_mut(&mut self) -> RawArray<'_> {
        reshape(self.source.raw_mut(), (self.offset, self.shape, self.strides))
    }
}

fn check_descriptor(len: usize, offset: usize, sizes: &[usize], strides: &[isize]) -> Result<()> {
    if sizes.contains(&0) {
        return Ok(());
    }
    let refuse = |fault: String| {
        let dense = Span::dense(0, 1, sizes);
        let mut message =
            format!("sizes {sizes:?} with strides {strides:?} at offset {offset} {fault}");
        if dense.strides() != strides {
            message += &format!("; the dense strides for these sizes are {:?}", dense.strides());
        }
        Err(Error::new(ErrorKind::Shape, message))
    };
    let mut axes: Vec<_> = sizes.iter().zip(strides).filter(|&(&size, _)| size > 1).collect();
    axes.sort_by_key(|(_, stride)| stride.unsigned_abs());
    let (mut first, mut last) = (offset as i128, offset as i128);
    for (&size, &stride) in axes {
        if stride.unsigned_abs() as i128 <= last.saturating_sub(first) {
            return refuse("overlap".into());
        }
        let end = if stride < 0 { &mut first } else { &mut last };
        *end = end.saturating_add((size - 1) as i128 * stride as i128);
    }
    match (first, last) {
        (..0, _) => refuse(format!("reach element {first}, before the start of the data")),
        _ if last >= len as i128 => {
            refuse(format!("overrun the data: they reach element {last}, and there are {len}"))
        }
        _ => Ok(()),
    }
}
