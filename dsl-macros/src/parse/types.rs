//! The types that parameters, results and variables can be given.

use syn::{Expr, GenericArgument, PathArguments, Result, Type};

use super::{bare, lists};

/// A type, with the reference and the axes around its element taken apart.
#[derive(Clone)]
pub struct ArrayType {
    pub holder: Holder,
    pub element: Type,
    /// `None` for an extent that is left open, as in a slice.
    pub extents: Vec<Option<Expr>>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Holder {
    Owned,
    Shared,
    Mutable,
}

/// How the host passes a parameter.
#[derive(Clone, Copy, PartialEq)]
pub enum Ty {
    /// As a scalar, or a tuple of them.
    Scalars,
    /// As any other value.
    Value,
    Reference,
    /// Not at all, as a closure.
    Inward,
}

/// Whether this is an element type of which Rust has literals.
pub fn is_primitive(name: &str) -> bool {
    lists("f32 f64 i8 i16 i32 i64 isize u8 u16 u32 u64 usize bool", name)
}

pub fn is_scalar(name: &str) -> bool {
    is_primitive(name) || lists("f16 bf16 e4m3 e5m2", name)
}

/// The extents in `[x; N]` or `[x; [M, N]]`.
pub fn extents(length: &Expr) -> Vec<&Expr> {
    match bare(length) {
        Expr::Array(list) => list.elems.iter().collect(),
        _ => vec![length],
    }
}

pub fn ungrouped(ty: &Type) -> &Type {
    match ty {
        Type::Group(inner) => ungrouped(&inner.elem),
        Type::Paren(inner) => ungrouped(&inner.elem),
        _ => ty,
    }
}

/// The `T` in `Vec<T>`.
fn in_vector(ty: &Type) -> Option<&Type> {
    let Type::Path(ty) = ty else { return None };
    let last = ty.path.segments.last().filter(|last| last.ident == "Vec")?;
    let PathArguments::AngleBracketed(list) = &last.arguments else { return None };
    if let Some(GenericArgument::Type(element)) = list.args.first() { Some(element) } else { None }
}

impl ArrayType {
    pub fn parse(whole: &Type) -> Result<Self> {
        let (holder, mut ty) = match ungrouped(whole) {
            Type::Reference(to) if to.mutability.is_some() => (Holder::Mutable, &*to.elem),
            Type::Reference(to) => (Holder::Shared, &*to.elem),
            other => (Holder::Owned, other),
        };
        let mut shape = Vec::new();
        loop {
            ty = match ungrouped(ty) {
                Type::Array(array) => {
                    let written =
                        |it: &Expr| Some(it.clone()).filter(|it| !matches!(it, Expr::Infer(_)));
                    shape.extend(extents(&array.len).into_iter().map(written));
                    &array.elem
                }
                Type::Slice(slice) => {
                    shape.push(None);
                    &slice.elem
                }
                other => {
                    let Some(element) = in_vector(other) else { break };
                    shape.push(None);
                    element
                }
            };
        }
        if shape.len() > 8 {
            bail!(whole, "an array has at most 8 axes; merge some, and split them with `reshape`");
        }
        Ok(Self { holder, element: ungrouped(ty).clone(), extents: shape })
    }
}
