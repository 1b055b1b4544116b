//! How the elements of an array lie in memory.

use std::ops::Range;

use nestrel_dsl::ir::MAX_RANK;

/// An address with a shape and strides. It owns and borrows nothing.
#[derive(Clone, Copy, Debug)]
pub struct Span {
    /// Of the element whose subscripts are all zero.
    pub address: u64,
    pub width: usize,
    /// Above `MAX_RANK` only for an argument that is about to be refused.
    pub rank: usize,
    shape: [usize; MAX_RANK],
    /// In elements.
    strides: [isize; MAX_RANK],
}

impl Span {
    #[inline]
    pub fn new(address: u64, width: usize, shape: &[usize], strides: &[isize]) -> Self {
        let (rank, kept) = (shape.len(), shape.len().min(MAX_RANK));
        let mut span = Self { address, width, rank, shape: [0; _], strides: [0; _] };
        span.shape[..kept].copy_from_slice(&shape[..kept]);
        span.strides[..kept].copy_from_slice(&strides[..kept]);
        span
    }

    /// Row-major without gaps.
    #[inline]
    pub fn dense(address: u64, width: usize, shape: &[usize]) -> Self {
        let mut span = Self::new(address, width, shape, &[0; MAX_RANK]);
        let mut stride = 1isize;
        for axis in (0..span.rank.min(MAX_RANK)).rev() {
            span.strides[axis] = stride;
            stride = stride.wrapping_mul(shape[axis] as isize);
        }
        span
    }

    /// The same with the axes of `inner` after its own.
    #[inline]
    pub fn around(mut self, inner: &Self) -> Self {
        for (axis, (extent, stride)) in (self.rank..MAX_RANK).zip(inner.axes()) {
            (self.shape[axis], self.strides[axis]) = (extent, stride);
        }
        Self { rank: self.rank + inner.rank, ..self }
    }

    /// The same bytes, where each element is a dense array of `shape` with elements of that `width`.
    #[inline]
    pub fn in_words(mut self, width: usize, shape: &[usize]) -> Self {
        let words = (self.width / width) as isize;
        self.strides = self.strides.map(|stride| stride.wrapping_mul(words));
        Self { width, ..self }.around(&Self::dense(0, width, shape))
    }

    /// The same shape, dense at another address.
    pub fn to_dense(self, address: u64) -> Self {
        Self::dense(address, self.width, self.shape())
    }

    #[inline]
    pub fn shape(&self) -> &[usize] {
        &self.shape[..self.rank]
    }

    #[inline]
    pub fn strides(&self) -> &[isize] {
        &self.strides[..self.rank]
    }

    #[inline]
    fn axes(&self) -> impl DoubleEndedIterator<Item = (usize, isize)> {
        self.shape().iter().copied().zip(self.strides().iter().copied())
    }

    /// Extents can overflow together only where one of them is zero.
    #[inline]
    pub fn len(&self) -> usize {
        self.shape().iter().fold(1, |len, &extent| len.wrapping_mul(extent))
    }

    pub fn bytes(&self) -> usize {
        self.len().saturating_mul(self.width)
    }

    #[inline]
    pub fn is_dense(&self) -> bool {
        let step = |expected: usize, (extent, stride): (usize, isize)| {
            (extent == 1 || stride == expected as isize).then(|| expected.wrapping_mul(extent))
        };
        self.axes().rev().try_fold(1, step).is_some() || self.len() == 0
    }

    /// Whether every row starts at a multiple of 16 bytes.
    pub fn has_aligned_rows(&self) -> bool {
        let mut outer = self.strides().iter().rev().skip(1);
        self.address.is_multiple_of(16)
            && outer.all(|stride| stride.unsigned_abs().wrapping_mul(self.width) % 16 == 0)
    }

    /// The part at one `position` of an axis, without that axis.
    pub fn index(self, axis: usize, position: usize) -> Self {
        let mut part = self.slice(axis, position..position + 1);
        part.shape.copy_within(axis + 1.., axis);
        part.strides.copy_within(axis + 1.., axis);
        Self { rank: self.rank - 1, ..part }
    }

    /// The number of elements from the first to the last, for strides that are not negative.
    #[inline]
    pub fn reach(&self) -> usize {
        match self.len() {
            0 => 0,
            _ => {
                self.axes().map(|(extent, stride)| (extent - 1) * stride as usize).sum::<usize>()
                    + 1
            }
        }
    }

    /// A part of one axis, which must hold the range.
    pub fn slice(mut self, axis: usize, range: Range<usize>) -> Self {
        self.shape[axis] = range.len();
        if self.len() > 0 {
            self.address += range.start as u64 * self.strides[axis] as u64 * self.width as u64;
        }
        self
    }
}

/// The axes of spans of one shape, merged wherever all the spans allow it.
pub struct Axes<const N: usize> {
    /// Extents with their strides in bytes, outermost first.
    pub outer: Vec<(usize, [isize; N])>,
    pub inner: (usize, [isize; N]),
}

impl<const N: usize> Axes<N> {
    /// Takes spans that are not empty.
    pub fn new(spans: [&Span; N]) -> Self {
        let mut outer: Vec<(usize, [isize; N])> = Vec::new();
        for (axis, &extent) in
            spans[0].shape().iter().enumerate().filter(|&(_, &extent)| extent != 1)
        {
            let strides = spans.map(|span| span.strides[axis] * span.width as isize);
            match outer.last_mut() {
                Some(last)
                    if last.1 == strides.map(|stride| stride.wrapping_mul(extent as isize)) =>
                {
                    *last = (last.0 * extent, strides);
                }
                _ => outer.push((extent, strides)),
            }
        }
        let inner = outer.pop().unwrap_or((1, spans.map(|span| span.width as isize)));
        Self { outer, inner }
    }

    pub fn rows(&self) -> usize {
        self.outer.iter().map(|(extent, _)| extent).product()
    }

    /// How many bytes from its first element each span's row of that number starts.
    #[inline]
    pub fn row(&self, mut number: usize) -> [i64; N] {
        let mut offsets = [0; N];
        for &(extent, strides) in self.outer.iter().rev() {
            for (offset, stride) in offsets.iter_mut().zip(strides) {
                *offset += (number % extent) as i64 * stride as i64;
            }
            number /= extent;
        }
        offsets
    }
}
