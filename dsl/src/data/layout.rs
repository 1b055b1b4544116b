//! Descriptions of types.

use std::sync::Arc;

use super::Source;
pub use crate::builder::record::Kind;
use crate::ir::{MAX_RANK, Scalar, Type};

/// A struct or an enum, whatever its type arguments.
#[derive(Debug)]
pub struct Declaration {
    pub name: &'static str,
    /// The classes of the library that have its methods. The user's types have none.
    pub classes: &'static [&'static str],
    pub is_enum: bool,
    /// A struct has one.
    pub variants: &'static [Variant],
    /// The traits that go field by field.
    pub derives: &'static [&'static str],
    /// The user's own method of one of std's traits, such as `cmp` or `next`.
    pub method: fn(&str) -> Option<Source>,
    /// For a group of arrays, a function with a parameter for each field.
    pub group: Option<Source>,
}

#[derive(Debug)]
pub struct Variant {
    pub name: &'static str,
    /// Those of a tuple are numbers.
    pub fields: &'static [&'static str],
    pub discriminant: i128,
}

/// A type that has a [`Declaration`].
pub trait Declared {
    const DECLARATION: Declaration;
}

impl Declaration {
    /// One of the library's, to be completed.
    pub const PLAIN: Self = Self {
        name: "",
        classes: &[],
        is_enum: false,
        variants: &[],
        derives: &["PartialEq", "PartialOrd", "Ord", "Default", "Debug"],
        method: |_| None,
        group: None,
    };

    /// The type in which kernels hold the discriminant.
    pub fn tag_kind(&self) -> Kind {
        let fits = |ty: Type| {
            self.variants.iter().all(|it| (ty.range().0..=ty.range().1).contains(&it.discriminant))
        };
        let ty = [Type::I32, Type::I64].into_iter().find(|&ty| fits(ty)).unwrap_or(Type::U64);
        Kind { ty, exact: false }
    }

    pub fn tag(&self, variant: usize) -> Scalar {
        Scalar::int(self.tag_kind().ty, self.variants[variant].discriminant)
    }

    pub fn variant_with(&self, discriminant: i128) -> Option<usize> {
        self.variants.iter().position(|it| it.discriminant == discriminant)
    }

    pub fn variant_named(&self, name: &str) -> Option<usize> {
        self.variants.iter().position(|it| it.name == name)
    }
}

#[derive(Clone, Debug)]
pub enum Layout {
    Scalar(Kind),
    Array(Arc<Layout>, usize),
    Record(Arc<Record>),
}

/// A tuple, a struct or an enum.
#[derive(Debug)]
pub struct Record {
    pub declaration: Option<&'static Declaration>,
    pub bytes: usize,
    pub tag: Tag,
    /// The fields of each variant, with their offsets.
    pub variants: Vec<Vec<(usize, Layout)>>,
}

/// Where a value keeps its discriminant.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Tag {
    /// It has one variant.
    None,
    /// In so many bytes at its start.
    Leading(usize),
    /// rustc does not say.
    Hidden,
}

impl Layout {
    pub fn record<T>(
        declaration: Option<&'static Declaration>,
        tag: Tag,
        variants: Vec<Vec<(usize, Layout)>>,
    ) -> Self {
        Self::Record(Arc::new(Record { declaration, bytes: size_of::<T>(), tag, variants }))
    }

    pub fn bytes(&self) -> usize {
        match self {
            Self::Scalar(kind) => kind.ty.bytes(),
            Self::Array(element, len) => element.bytes() * len,
            Self::Record(record) => record.bytes,
        }
    }

    /// Visits the scalars in the order of `Data::to_scalars`.
    pub fn each_scalar(&self, visit: &mut dyn FnMut(Kind)) {
        match self {
            Self::Scalar(kind) => visit(*kind),
            Self::Array(element, len) => (0..*len).for_each(|_| element.each_scalar(visit)),
            Self::Record(record) => {
                record
                    .declaration
                    .iter()
                    .filter(|it| it.is_enum)
                    .for_each(|it| visit(it.tag_kind()));
                record.variants.iter().flatten().for_each(|(_, it)| it.each_scalar(visit));
            }
        }
    }

    /// The name of an enum in it whose layout is not known.
    pub fn hidden(&self) -> Option<&'static str> {
        match self {
            Self::Scalar(_) => None,
            Self::Array(element, _) => element.hidden(),
            Self::Record(it) if it.tag == Tag::Hidden => it.declaration.map(|it| it.name),
            Self::Record(it) => it.variants.iter().flatten().find_map(|(_, it)| it.hidden()),
        }
    }
}

/// How an array of a type looks to the compiler: as one of `word`s with some more axes.
#[derive(Clone, Copy, Debug)]
pub struct Form {
    /// `None` where the type has no scalars.
    word: Option<Type>,
    axes: [usize; MAX_RANK],
    rank: usize,
    /// Whether some bits are not a value of the type.
    pub has_invalid_bits: bool,
}

impl Form {
    /// That of a record before its fields are added.
    pub const EMPTY: Self = Self { word: None, axes: [0; _], rank: 0, has_invalid_bits: false };

    pub const fn scalar(ty: Type) -> Self {
        Self { word: Some(ty), has_invalid_bits: matches!(ty, Type::Bool), ..Self::EMPTY }
    }

    /// That of an enum before its fields are added.
    pub const fn tagged(bytes: usize) -> Self {
        if bytes == 0 {
            Self::EMPTY
        } else {
            Self { has_invalid_bits: true, ..Self::scalar(Type::unsigned(bytes)) }
        }
    }

    /// Adds a field. Scalars of one type keep it as the word, and others share one of at most 4 bytes,
    /// unless all have 8.
    pub const fn and(mut self, field: Self) -> Self {
        self.has_invalid_bits |= field.has_invalid_bits;
        self.word = match (self.word, field.word) {
            (None, Some(Type::Bool)) => Some(Type::U8),
            (None, word) | (word, None) => word,
            (Some(a), Some(b)) if a as u8 == b as u8 => Some(a),
            (Some(Type::F32), _) | (_, Some(Type::F32)) => Some(Type::F32),
            (Some(a), Some(b)) => Some(match (a.bytes(), b.bytes()) {
                (8, 8) if a.is_float() || b.is_float() => Type::F64,
                (8, 8) => Type::U64,
                (1, 1) => Type::U8,
                (1 | 2, 1 | 2) => Type::U16,
                _ => Type::U32,
            }),
        };
        self
    }

    /// Ends a record of type `T`, whose words are its last axis.
    pub const fn of<T>(self) -> Self {
        assert!(align_of::<T>() >= self.word().bytes());
        self.repeated(size_of::<T>() / self.word().bytes())
    }

    pub const fn repeated(mut self, len: usize) -> Self {
        let mut axis = MAX_RANK - 1;
        while axis > 0 {
            self.axes[axis] = self.axes[axis - 1];
            axis -= 1;
        }
        self.axes[0] = len;
        self.rank += (self.rank < MAX_RANK) as usize;
        self
    }

    pub const fn word(&self) -> Type {
        match self.word {
            Some(word) => word,
            None => Type::U8,
        }
    }

    pub const fn axes(&self) -> &[usize] {
        self.axes.split_at(self.rank).0
    }
}
