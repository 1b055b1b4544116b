//! A kernel's generics, parameters and result.

use proc_macro2::Span;
use quote::format_ident;
use syn::{
    FnArg, GenericParam, Generics, Ident, ItemFn, Pat, Result, ReturnType, Type, WherePredicate,
    parse_quote,
};

use super::{Attributes, Holder, Scalars, Site, Ty, name_of};

pub struct Signature {
    pub name: Ident,
    pub attributes: Attributes,
    pub sizes: Vec<Size>,
    /// The element types and the constants.
    pub generics: Generics,
    pub params: Vec<Param>,
    pub result: Scalars,
}

/// A size, and the first place where it stands alone.
pub struct Size {
    pub name: Ident,
    pub param: usize,
    pub axis: usize,
}

pub struct Param {
    /// The user's name, or a made-up one for a pattern.
    pub name: Ident,
    pub pattern: Pat,
    pub ty: Ty,
}

impl Signature {
    pub fn parse(function: &ItemFn) -> Result<Self> {
        let signature = &function.sig;
        if signature.asyncness.is_some() || signature.unsafety.is_some() || signature.abi.is_some()
        {
            bail!(signature, "a kernel is a plain `fn`, without `async`, `unsafe` or `extern`");
        }
        let params = signature.inputs.iter().enumerate().map(param).collect::<Result<Vec<_>>>()?;
        let (mut sizes, mut generics) = (Vec::new(), signature.generics.clone());
        generics.params.clear();
        for generic in &signature.generics.params {
            match generic {
                GenericParam::Type(ty)
                    if ty.bounds.is_empty() && !bounded(&generics, &ty.ident) =>
                {
                    sizes.push(size(&ty.ident, &params)?);
                }
                GenericParam::Type(ty) => {
                    let mut ty = ty.clone();
                    ty.bounds.push(parse_quote!(::nestrel::Element));
                    generics.params.push(ty.into());
                }
                GenericParam::Const(_) => generics.params.push(generic.clone()),
                GenericParam::Lifetime(_) => {}
            }
        }
        Ok(Self {
            name: signature.ident.clone(),
            attributes: Attributes::parse(&function.attrs, Site::Function)?,
            sizes,
            generics,
            params,
            result: match &signature.output {
                ReturnType::Default => Scalars::Tuple(Vec::new()),
                ReturnType::Type(_, ty) => Scalars::parse(ty)?,
            },
        })
    }
}

/// Whether a `where` clause makes `name` a type.
fn bounded(generics: &Generics, name: &Ident) -> bool {
    generics.where_clause.iter().flat_map(|clause| &clause.predicates).any(|predicate| {
        matches!(predicate, WherePredicate::Type(bound) if is_named(&bound.bounded_ty, name))
    })
}

fn is_named(ty: &Type, name: &Ident) -> bool {
    matches!(ty, Type::Path(ty) if ty.path.is_ident(name))
}

fn size(name: &Ident, params: &[Param]) -> Result<Size> {
    for (param, Param { ty, .. }) in params.iter().enumerate() {
        let element = match ty {
            Ty::Array(array) => &array.element,
            Ty::Scalars(Scalars::One(ty)) => ty,
            Ty::Scalars(_) => continue,
        };
        if is_named(element, name) {
            bail!(
                name,
                "a bare `{name}` is a size; for an element type write `{name}: Float`, \
                 `{name}: Integer`, `{name}: Number` or `{name}: Element`"
            );
        }
        let Ty::Array(array) = ty else { continue };
        let mut names = array.extents.iter().map(|extent| extent.as_ref().and_then(name_of));
        if let Some(axis) = names.position(|extent| extent == Some(name)) {
            return Ok(Size { name: name.clone(), param, axis });
        }
    }
    bail!(
        name,
        "the size `{name}` must stand alone as an extent of some parameter, as in `&[f32; {name}]`; \
         or make it a `usize` parameter, or `const {name}: usize`"
    )
}

fn param((position, input): (usize, &FnArg)) -> Result<Param> {
    let FnArg::Typed(input) = input else {
        bail!(input, "a kernel has no `self`; pass each array and scalar as a parameter");
    };
    if let Some(cfg) = input.attrs.iter().find(|attribute| attribute.path().is_ident("cfg")) {
        bail!(cfg, "a parameter cannot be conditional; put `#[cfg]` on the whole kernel");
    }
    Attributes::parse(&input.attrs, Site::Other)?;
    let ty = Ty::parse(&input.ty)?;
    if matches!(&ty, Ty::Array(array) if array.holder == Holder::Owned) {
        bail!(input.ty, "an array is passed by reference; put `&` or `&mut` before its type");
    }
    let name = match &*input.pat {
        Pat::Ident(binding) => binding.ident.clone(),
        _ => format_ident!("argument{position}", span = Span::mixed_site()),
    };
    Ok(Param { name, pattern: (*input.pat).clone(), ty })
}
