//! The types that parameters, results and variables can be given.

use syn::{Expr, Result, Type};

use super::bare;

pub enum Ty {
    Scalars(Scalars),
    Array(ArrayType),
}

/// A scalar, or a tuple of any depth.
pub enum Scalars {
    One(Box<Type>),
    Tuple(Vec<Scalars>),
}

pub struct ArrayType {
    pub holder: Holder,
    pub element: Box<Type>,
    /// `None` for an extent that is left open, as in a slice.
    pub extents: Vec<Option<Expr>>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Holder {
    Owned,
    Shared,
    Mutable,
}

const PRIMITIVES: &[&str] =
    &["f32", "f64", "i8", "i16", "i32", "i64", "isize", "u8", "u16", "u32", "u64", "usize", "bool"];

/// Whether this is an element type of which Rust has literals.
pub fn is_primitive(name: &str) -> bool {
    PRIMITIVES.contains(&name)
}

/// The extents in `[x; N]` or `[x; [M, N]]`.
pub fn extents(length: &Expr) -> Vec<&Expr> {
    match bare(length) {
        Expr::Array(list) => list.elems.iter().collect(),
        _ => vec![length],
    }
}

fn ungrouped(ty: &Type) -> &Type {
    match ty {
        Type::Group(inner) => ungrouped(&inner.elem),
        Type::Paren(inner) => ungrouped(&inner.elem),
        _ => ty,
    }
}

impl Ty {
    pub fn parse(whole: &Type) -> Result<Self> {
        let (holder, mut ty) = match ungrouped(whole) {
            Type::Reference(to) if to.mutability.is_some() => (Holder::Mutable, &*to.elem),
            Type::Reference(to) => (Holder::Shared, &*to.elem),
            array @ Type::Array(_) => (Holder::Owned, array),
            other => return Scalars::parse(other).map(Self::Scalars),
        };
        let mut shape = Vec::new();
        loop {
            ty = match ungrouped(ty) {
                Type::Array(array) => {
                    let written = |extent: &Expr| {
                        Some(extent.clone()).filter(|e| !matches!(e, Expr::Infer(_)))
                    };
                    shape.extend(extents(&array.len).into_iter().map(written));
                    &array.elem
                }
                Type::Slice(slice) => {
                    shape.push(None);
                    &slice.elem
                }
                _ => break,
            };
        }
        if shape.len() > 8 {
            bail!(whole, "an array has at most 8 axes; merge some, and split them with `reshape`");
        }
        match Scalars::parse(ty)? {
            Scalars::One(element) => Ok(Self::Array(ArrayType { holder, element, extents: shape })),
            Scalars::Tuple(_) => {
                bail!(ty, "an element cannot be a tuple; use an array for each field, or an axis")
            }
        }
    }
}

impl Scalars {
    pub fn parse(ty: &Type) -> Result<Self> {
        let plain = |path: &syn::Path| path.segments.iter().all(|part| part.arguments.is_none());
        match ungrouped(ty) {
            Type::Tuple(tuple) if tuple.elems.len() > 12 => {
                bail!(ty, "a tuple has at most 12 fields; nest tuples, or use an array")
            }
            Type::Tuple(tuple) => {
                tuple.elems.iter().map(Self::parse).collect::<Result<_>>().map(Self::Tuple)
            }
            Type::Path(path) if plain(&path.path) => Ok(Self::One(ungrouped(ty).clone().into())),
            Type::Infer(_) => Ok(Self::One(ty.clone().into())),
            Type::Array(_) | Type::Reference(_) | Type::Slice(_) => bail!(
                ty,
                "only a scalar or a tuple of scalars can stand here; \
                 pass an array as a parameter of its own, `&[T; N]` or `&mut [T; N]`"
            ),
            _ => bail!(
                ty,
                "a kernel cannot use this type; write a scalar, a tuple of scalars, \
                 or an array such as `&[f32; N]` or `&mut [f32; [M, N]]`"
            ),
        }
    }

    pub fn is_unit(&self) -> bool {
        matches!(self, Self::Tuple(fields) if fields.is_empty())
    }
}
