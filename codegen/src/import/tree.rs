//! An MLIR module as plain data, which outlives MLIR's context and cannot crash whoever reads it.

use std::rc::Rc;
use std::sync::Arc;

use nestrel_dsl::ir::{Index, Type, Var};
use nestrel_dsl::{Error, Result};

use super::refusal;

pub struct Module {
    pub root: Operation,
    /// The type of each value.
    pub types: Vec<Rc<Ty>>,
    /// What was parsed, which alone holds the names of values. Empty for bytecode.
    pub text: String,
}

/// An SSA value: a position in [`Module::types`].
pub type Id = usize;

pub struct Operation {
    pub name: String,
    /// The file that bytecode was made from.
    pub file: Option<Arc<str>>,
    pub line: u32,
    pub column: u32,
    pub operands: Vec<Id>,
    pub results: Vec<Id>,
    pub attributes: Vec<(String, Attribute)>,
    pub regions: Vec<Region>,
}

/// The operations of every block of a region, and the arguments of the first.
#[derive(Default)]
pub struct Region {
    pub arguments: Vec<Id>,
    pub operations: Vec<Operation>,
}

#[derive(Debug)]
pub enum Ty {
    /// A signless integer counts as signed, and `i1` as `Bool`.
    Scalar(Type),
    Index,
    /// An integer of 65 to 128 bits.
    Wide(u32),
    Vector(Vec<usize>, Rc<Ty>),
    Memref(MemrefType),
    /// An unranked memref, whose value knows its rank.
    Unranked,
    /// Orders asynchronous work, which running in order makes needless. An `!async.value` has this
    /// type too, but stands for what it holds.
    Token,
    /// Any other, as MLIR prints it.
    Other(String),
}

#[derive(Debug)]
pub struct MemrefType {
    pub element: Type,
    /// `None` stands for `?`, here and in the layout.
    pub shape: Vec<Option<i128>>,
    pub layout: Layout,
    pub in_workgroup: bool,
}

#[derive(Debug)]
pub enum Layout {
    Identity,
    Strided { strides: Vec<Option<i128>>, offset: Option<i128> },
    Other,
}

pub enum Attribute {
    Int(i128),
    /// The value, and its bits if it is a NaN.
    Float(f64, Option<u64>),
    Text(String),
    Symbol(Vec<String>),
    /// `None` marks a value that an operand gives.
    Ints(Vec<Option<i128>>),
    List(Vec<Attribute>),
    /// An affine map, over an [`input`] for each dimension and then for each symbol.
    Map {
        inputs: usize,
        results: Vec<Index>,
    },
    /// An integer set: each constraint is zero if marked, or else at least zero.
    Set(Vec<(Index, bool)>),
    /// Little-endian elements. A splat has one.
    Elements(Arc<[u8]>),
    /// Elements that the file does not hold, by the name of their resource.
    Missing(String),
    /// Any other, as MLIR prints it.
    Other(String),
}

/// The variable that stands for an input of an affine map, or for an axis of a view.
pub fn input(position: usize) -> Var {
    Var { id: u32::MAX - position as u32, ty: Type::I64 }
}

/// `index` with `values` for its [`input`]s.
pub fn apply(index: &Index, values: &[Index]) -> Index {
    index.substitute(&|var| values.get((u32::MAX - var.id) as usize).cloned())
}

impl Ty {
    /// The type that holds a scalar of this type, or a lane of a vector.
    pub fn machine(&self) -> Option<Type> {
        match self {
            Self::Scalar(ty) => Some(*ty),
            Self::Index => Some(Type::I64),
            Self::Vector(_, lane) => lane.machine(),
            _ => None,
        }
    }

    pub fn lanes(&self) -> Option<usize> {
        match self {
            Self::Vector(shape, _) => Some(shape.iter().product()),
            _ => None,
        }
    }

    pub fn lane(&self) -> &Self {
        match self {
            Self::Vector(_, lane) => lane,
            _ => self,
        }
    }
}

impl Operation {
    pub fn attribute(&self, name: &str) -> Option<&Attribute> {
        self.attributes.iter().find(|(key, _)| key == name).map(|(_, value)| value)
    }

    pub fn int(&self, name: &str) -> Option<i128> {
        match self.attribute(name)? {
            Attribute::Int(value) => Some(*value),
            _ => None,
        }
    }

    pub fn text(&self, name: &str) -> Option<&str> {
        match self.attribute(name)? {
            Attribute::Text(text) => Some(text),
            _ => None,
        }
    }

    pub fn symbol(&self, name: &str) -> Result<&[String]> {
        match self.attribute(name) {
            Some(Attribute::Symbol(path)) => Ok(path),
            _ => Err(self.lacks(name)),
        }
    }

    /// The case of an enumeration: `x` of `#gpu<dim x>`, or `comma` of `#vector.punctuation<comma>`.
    pub fn keyword(&self, name: &str) -> Option<&str> {
        match self.attribute(name)? {
            Attribute::Other(text) => text.trim_end_matches('>').rsplit([' ', '<']).next(),
            _ => None,
        }
    }

    pub fn ints(&self, name: &str) -> Result<Vec<Option<i128>>> {
        self.attribute(name).and_then(Attribute::ints).ok_or_else(|| self.lacks(name))
    }

    pub fn map(&self, name: &str) -> Result<&[Index]> {
        match self.attribute(name) {
            Some(Attribute::Map { results, .. }) => Ok(results),
            _ => Err(self.lacks(name)),
        }
    }

    /// How many operands the map in an attribute takes.
    pub fn inputs(&self, name: &str) -> usize {
        if let Some(Attribute::Map { inputs, .. }) = self.attribute(name) { *inputs } else { 0 }
    }

    /// Divides the operands' values into the groups that the operation declares.
    pub fn segments<'v, T, const N: usize>(&self, mut values: &'v [T]) -> Result<[&'v [T]; N]> {
        let sizes = self.ints("operandSegmentSizes")?;
        let groups = sizes.iter().map_while(|size| values.split_off(..size.unwrap_or(0) as usize));
        groups.collect::<Vec<_>>().try_into().map_err(|_| self.lacks("operandSegmentSizes"))
    }

    /// The operations directly inside.
    pub fn children(&self) -> impl Iterator<Item = &Self> {
        self.regions.iter().flat_map(|region| &region.operations)
    }

    /// Visits this operation and all inside it.
    pub fn walk<'a>(&'a self, visit: &mut impl FnMut(&'a Self)) {
        visit(self);
        self.children().for_each(|child| child.walk(visit));
    }

    pub fn dialect(&self) -> &str {
        self.name.split('.').next().unwrap_or_default()
    }

    /// The name without its dialect.
    pub fn mnemonic(&self) -> &str {
        self.name.split_once('.').map_or("", |(_, mnemonic)| mnemonic)
    }

    /// Tells one operation from every other of its module.
    pub fn key(&self) -> usize {
        std::ptr::from_ref(self).addr()
    }

    pub fn unsupported(&self) -> Error {
        refusal(format!("`{}` is not supported", self.name))
    }

    /// Refuses one form of an operation, as in "with a mask".
    pub fn unsupported_with(&self, what: impl std::fmt::Display) -> Error {
        refusal(format!("`{}` is not supported with {what}", self.name))
    }

    pub fn lacks(&self, attribute: &str) -> Error {
        match self.attribute(attribute) {
            Some(Attribute::Other(text)) => {
                self.unsupported_with(format!("`{attribute} = {text}`"))
            }
            _ => refusal(format!("`{}` has no usable `{attribute}`", self.name)),
        }
    }
}

impl Attribute {
    pub fn ints(&self) -> Option<Vec<Option<i128>>> {
        let int = |item: &Self| if let Self::Int(value) = item { Some(Some(*value)) } else { None };
        match self {
            Self::Ints(values) => Some(values.clone()),
            Self::List(items) => items.iter().map(int).collect(),
            _ => None,
        }
    }
}
