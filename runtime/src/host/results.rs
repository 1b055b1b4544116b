//! What a call returns.

use ndarray::ArrayD;
use nestrel_dsl::ir::{Scalar, Type};
use nestrel_dsl::reference::Elements;
use nestrel_dsl::{Data, Element, Error, ErrorKind, Result};

/// The values that a kernel returned, in order.
#[derive(Debug, Default)]
pub struct Results(pub(super) Vec<Returned>);

#[derive(Debug)]
pub(super) struct Returned {
    pub ty: Type,
    pub shape: Vec<usize>,
    /// The elements, packed from the lowest byte up.
    pub words: Vec<u64>,
}

impl Returned {
    fn element<T: Element>(&self, position: usize) -> T {
        T::from_scalar(self.scalar(position))
    }

    fn scalar(&self, position: usize) -> Scalar {
        let at = position * self.ty.bytes();
        let bits = (self.words[at / 8] >> (at % 8 * 8)) & (u64::MAX >> (64 - self.ty.bytes() * 8));
        Scalar { ty: self.ty, bits }
    }
}

impl Results {
    /// The number of results.
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Whether the kernel returns nothing.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The result at `position`, which must be a scalar of type `T`.
    pub fn scalar<T: Element>(&self, position: usize) -> Result<T> {
        match self.get(position, T::TYPE)? {
            result if result.shape.is_empty() => Ok(result.element(0)),
            Returned { shape, .. } => {
                let message = format!("result {position} is an array of shape {shape:?}");
                Err(Error::new(ErrorKind::Shape, message))
            }
        }
    }

    /// The result at `position`, which must hold elements of type `T`. A scalar has rank 0.
    pub fn array<T: Element>(&self, position: usize) -> Result<ArrayD<T>> {
        let result = self.get(position, T::TYPE)?;
        let len = crate::memory::count(&result.shape, result.ty.bytes())?;
        let elements = (0..len).map(|at| result.element(at)).collect();
        ArrayD::from_shape_vec(&*result.shape, elements)
            .map_err(|error| Error::new(ErrorKind::Shape, format!("result {position}: {error}")))
    }

    fn get(&self, position: usize, ty: Type) -> Result<&Returned> {
        let message = match self.0.get(position) {
            Some(result) if result.ty == ty => return Ok(result),
            Some(result) => format!("result {position} has the type {}, not {ty}", result.ty),
            None => format!("there is no result {position}: the kernel returns {}", self.len()),
        };
        Err(Error::new(ErrorKind::Shape, message))
    }
}

/// Each result, whatever its type.
pub fn elements_in(results: &Results) -> impl Iterator<Item = Elements> {
    results.0.iter().map(|Returned { ty, shape, words }| {
        let bytes = words.iter().flat_map(|word| word.to_le_bytes());
        let length = shape.iter().fold(ty.bytes(), |length, &n| length.saturating_mul(n));
        Elements::new(*ty, shape.clone(), bytes.take(length).collect())
    })
}

/// The value whose scalars a kernel has returned.
#[inline]
pub fn returned<T: Data>(results: &Results) -> T {
    T::from_scalars(&mut results.0.iter().map(|it| it.scalar(0)))
}
