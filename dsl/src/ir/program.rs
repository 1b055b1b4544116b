//! A whole program, with the tables that its statements refer to.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Block, Fault, Index, Type, Var};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Program {
    pub signature: Signature,
    pub body: Block,
    pub arrays: Vec<Array>,
    /// The first is the kernel's declaration.
    pub sites: Vec<Site>,
    /// What launches can write to a fault record.
    pub faults: Vec<(Fault, SiteId)>,
    pub var_count: u32,
}

/// How a program is called. No pass changes it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Signature {
    pub name: Arc<str>,
    /// Each stands bare in the shape of some parameter, and takes its value from there.
    pub sizes: Vec<Size>,
    pub params: Vec<Param>,
    /// Host arrays that the caller's side makes, zeroed, and reads after the call. A returned
    /// scalar has rank 0.
    pub results: Vec<ArrayId>,
    /// Whether a large nest left on one thread is an error, and not only a warning.
    pub must_be_parallel: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Size {
    pub name: Arc<str>,
    pub var: Var,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Param {
    pub name: Arc<str>,
    pub kind: ParamKind,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum ParamKind {
    Scalar(Var),
    /// An array whose extents must equal `shape`, which mentions only `Signature::integers`. A
    /// writable argument overlaps no other.
    Array {
        array: ArrayId,
        shape: Vec<Index>,
        writable: bool,
    },
}

impl Signature {
    /// The sizes and then the scalar parameters of type `usize` or `isize`, with their names.
    pub fn integers(&self) -> impl Iterator<Item = (&str, Var)> {
        let scalars = self.params.iter().filter_map(|param| match param.kind {
            ParamKind::Scalar(var) if matches!(var.ty, Type::U64 | Type::I64) => {
                Some((&*param.name, var))
            }
            _ => None,
        });
        self.sizes.iter().map(|size| (&*size.name, size.var)).chain(scalars)
    }

    /// The array parameters, with their declared shapes.
    pub fn arrays(&self) -> impl Iterator<Item = (ArrayId, &[Index])> {
        self.params.iter().filter_map(|param| match &param.kind {
            ParamKind::Array { array, shape, .. } => Some((*array, &shape[..])),
            ParamKind::Scalar(_) => None,
        })
    }

    /// Every variable that a call gives a value.
    pub fn vars(&self) -> impl Iterator<Item = Var> {
        let scalars = self.params.iter().filter_map(|param| match param.kind {
            ParamKind::Scalar(var) => Some(var),
            ParamKind::Array { .. } => None,
        });
        self.sizes.iter().map(|size| size.var).chain(scalars)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ArrayId(pub u32);

/// An allocation. No two overlap, unless both are only read.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Array {
    pub name: Arc<str>,
    pub ty: Type,
    /// Row-major. An extent below zero counts as zero.
    pub shape: Vec<Index>,
    pub space: Space,
    pub origin: Origin,
    /// Empty for a dense array. For the twin of a `Layout::Strided` parameter, a variable for each
    /// axis but the last, which the runtime sets to that axis's stride, in elements.
    pub strides: Vec<Var>,
    /// Whether the first element's address is a multiple of 16, and so is each of the `strides` in bytes.
    pub aligned: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Space {
    /// A temporary that the compiler has yet to place.
    Unplaced,
    Host,
    /// The device's memory.
    Global,
    /// One for each block.
    Shared,
    /// One for each thread. At rank 0 it is a register.
    Private,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Origin {
    /// An argument, in host memory as far as the program knows.
    Param,
    /// One of `Signature::results`.
    Result,
    /// Made by an `Alloc`.
    Temporary,
    /// Constant data in host memory, little-endian.
    Table(Arc<[u8]>),
    /// The stand-in in global memory for a `Param` or a `Table`, made by an `Alloc`.
    ///
    /// Where the device can use the original as it lies, or has kept the table from an earlier
    /// call, that memory is the twin, and its `Alloc` and the copies between the two do nothing.
    /// So the host program touches a parameter only by copying it to or from its twin.
    Twin(ArrayId),
}

impl Array {
    /// A dense temporary.
    pub fn temporary(name: impl Into<Arc<str>>, ty: Type, shape: Vec<Index>, space: Space) -> Self {
        let (origin, strides) = (Origin::Temporary, Vec::new());
        Self { name: name.into(), ty, shape, space, origin, strides, aligned: true }
    }

    pub fn rank(&self) -> usize {
        self.shape.len()
    }

    pub fn element_count(&self) -> Index {
        self.shape.iter().fold(Index::ONE, |count, extent| count * extent)
    }

    /// How many elements from the first the one at `index` lies.
    pub fn offset(&self, index: &[Index]) -> Index {
        if self.strides.is_empty() {
            return index.iter().zip(&self.shape).fold(Index::ZERO, |at, (i, n)| at * n + i);
        }
        let unit = Index::from(if self.aligned { 16 / self.ty.bytes() as i128 } else { 1 });
        let strides = self
            .strides
            .iter()
            .map(|&var| Index::from(var).floor_div(&unit) * &unit)
            .chain([Index::ONE]);
        index.iter().zip(strides).fold(Index::ZERO, |at, (i, stride)| at + i * stride)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct SiteId(pub u32);

/// Where a statement came from, and the rules for floats that hold there.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Site {
    /// The function in which the statement was written, which may have been inlined since.
    pub kernel: Arc<str>,
    pub file: Arc<str>,
    pub line: u32,
    pub column: u32,
    pub floats: FloatMode,
}

impl fmt::Display for Site {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.file, self.line)
    }
}

/// The attributes of the same names.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct FloatMode {
    pub strict: bool,
    pub deterministic: bool,
    pub fast_math: bool,
    pub tf32: bool,
}

impl Program {
    pub fn new_var(&mut self, ty: Type) -> Var {
        self.var_count += 1;
        Var { id: self.var_count - 1, ty }
    }

    pub fn new_array(&mut self, array: Array) -> ArrayId {
        self.arrays.push(array);
        ArrayId(self.arrays.len() as u32 - 1)
    }

    pub fn new_site(&mut self, site: Site) -> SiteId {
        self.sites.push(site);
        SiteId(self.sites.len() as u32 - 1)
    }
}

impl std::ops::Index<ArrayId> for Program {
    type Output = Array;

    fn index(&self, id: ArrayId) -> &Array {
        &self.arrays[id.0 as usize]
    }
}

impl std::ops::IndexMut<ArrayId> for Program {
    fn index_mut(&mut self, id: ArrayId) -> &mut Array {
        &mut self.arrays[id.0 as usize]
    }
}

impl std::ops::Index<SiteId> for Program {
    type Output = Site;

    fn index(&self, id: SiteId) -> &Site {
        &self.sites[id.0 as usize]
    }
}
