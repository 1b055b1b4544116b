//! A function's generics, parameters and result.

use nestrel_syntax::Gradient;
use proc_macro2::{Span, TokenStream};
use quote::{format_ident, quote};
use syn::visit::Visit;
use syn::visit_mut::{self, VisitMut};
use syn::*;

use super::{
    ArrayType, Attributes, Holder, Site, Ty, bare, is_scalar, last_name, lists, mentions, name_of,
    ungrouped,
};

/// The bounds that make a type a scalar.
const FAMILIES: &str = "Element Number Signed Float Integer Bitwise";
/// The bounds of what only another function can pass.
const INWARD: &str = "Fn FnMut FnOnce Iterator IntoIterator ExactSizeIterator DoubleEndedIterator";

#[derive(Clone)]
pub struct Signature {
    pub name: Ident,
    pub attributes: Attributes,
    pub sizes: Vec<Ident>,
    /// All but the sizes, and one for each `impl Trait`.
    pub generics: Generics,
    pub receiver: Option<Receiver>,
    pub params: Vec<Param>,
    pub result: Type,
    /// Whether the function is the gradient of its body.
    pub derives: Option<Gradient>,
}

#[derive(Clone)]
pub struct Param {
    /// The user's name, or a made-up one for a pattern.
    pub name: Ident,
    pub pattern: Pat,
    pub written: Type,
    /// Its element is without the `sizes` of a group.
    pub ty: ArrayType,
    pub sizes: Vec<Ident>,
}

/// Gives each `impl Trait` among the parameters a generic of its own.
fn name_impl_traits(signature: &mut syn::Signature) {
    struct Namer<'a>(&'a mut Generics);
    impl VisitMut for Namer<'_> {
        fn visit_type_mut(&mut self, ty: &mut Type) {
            visit_mut::visit_type_mut(self, ty);
            if let Type::ImplTrait(TypeImplTrait { bounds, .. }) = ty {
                let name = format_ident!("Argument{}", self.0.params.len());
                self.0.params.push(parse_quote!(#name: #bounds));
                *ty = parse_quote!(#name);
            }
        }
    }
    let mut namer = Namer(&mut signature.generics);
    signature.inputs.iter_mut().for_each(|input| namer.visit_fn_arg_mut(input));
}

impl Signature {
    /// The signature of a function that the host compiles too.
    pub fn plain(attributes: Attributes, signature: &syn::Signature) -> Result<Self> {
        if signature.asyncness.is_some() || signature.unsafety.is_some() || signature.abi.is_some()
        {
            bail!(signature, "a kernel is a plain `fn`, without `async`, `unsafe` or `extern`");
        }
        let mut signature = signature.clone();
        name_impl_traits(&mut signature);
        let typed = signature
            .inputs
            .iter()
            .filter_map(|it| if let FnArg::Typed(it) = it { Some(it) } else { None });
        Ok(Self {
            params: typed.enumerate().map(param).collect::<Result<_>>()?,
            receiver: signature.receiver().cloned(),
            result: match signature.output {
                ReturnType::Default => parse_quote!(()),
                ReturnType::Type(_, ty) => *ty,
            },
            name: signature.ident,
            attributes,
            derives: None,
            sizes: Vec::new(),
            generics: signature.generics,
        })
    }

    pub fn kernel(function: &ItemFn) -> Result<Self> {
        let mut this =
            Self::plain(Attributes::parse(&function.attrs, Site::Function)?, &function.sig)?;
        if let Some(receiver) = &this.receiver {
            bail!(receiver, "a free function has no `self`; mark the whole `impl` instead");
        }
        for generic in std::mem::take(&mut this.generics.params) {
            match generic {
                GenericParam::Type(ty)
                    if ty.bounds.is_empty() && this.bounds(&ty.ident).is_empty() =>
                {
                    this.sizes.push(ty.ident);
                }
                other => this.generics.params.push(other),
            }
        }
        let names: Vec<_> = this.generics.type_params().map(|ty| ty.ident.clone()).collect();
        for name in names {
            if !this.is_bounded_by(&name, INWARD) {
                let bound = if this.is_bounded_by(&name, FAMILIES) {
                    quote!(Element)
                } else {
                    quote!(Data)
                };
                this.generics
                    .make_where_clause()
                    .predicates
                    .push(parse_quote!(#name: ::nestrel::#bound));
            }
        }
        this.params.iter_mut().for_each(|param| param.take_sizes(&this.sizes));
        this.sizes.iter().try_for_each(|size| this.check_size(size))?;
        this.check_values()?;
        Ok(this)
    }

    fn check_values(&self) -> Result<()> {
        let is_open = |extent: &Option<Expr>| {
            let is_local = |name: &Ident| {
                self.sizes.contains(name) || self.params.iter().any(|it| it.name == *name)
            };
            extent.as_ref().is_none_or(|it| mentions(it, &is_local))
        };
        for Param { ty, written, .. } in &self.params {
            if ty.holder == Holder::Owned && ty.extents.iter().any(is_open) {
                bail!(
                    written,
                    "an array of this size is passed by reference; put `&` or `&mut` before its type"
                );
            }
            if mentions(written, &|name| name == "dyn" || name == "Box") {
                bail!(
                    written,
                    "a kernel has no `dyn` and no heap; use an enum, or a generic with a bound"
                );
            }
        }
        let result = ArrayType::parse(&self.result)?;
        if result.holder == Holder::Owned && result.extents.iter().any(is_open) {
            bail!(
                self.result,
                "only an array of fixed size can be returned; fill a `&mut` parameter"
            );
        }
        if mentions(&self.result, &|name| name == "impl") {
            bail!(
                self.result,
                "a kernel cannot return `impl Trait`; put `#[nestrel::helper]` before this function"
            );
        }
        Ok(())
    }

    fn check_size(&self, name: &Ident) -> Result<()> {
        let is_it = |extent: &Option<Expr>| extent.as_ref().and_then(name_of) == Some(name);
        if self.params.iter().any(|it| {
            mentions(&it.ty.element, &|other| other == name)
                && !matches!(it.ty.element, Type::Reference(_))
        }) {
            bail!(
                name,
                "a bare `{name}` is a size; for an element type write `{name}: Float`, \
                 `{name}: Integer`, `{name}: Number` or `{name}: Element`"
            );
        }
        if !self.params.iter().any(|it| it.ty.extents.iter().any(is_it) || it.sizes.contains(name))
        {
            bail!(
                name,
                "the size `{name}` must stand alone as an extent of some parameter, as in `&[f32; {name}]`; \
                 or make it a `usize` parameter, or `const {name}: usize`"
            );
        }
        Ok(())
    }

    /// The names of the traits that bound a generic.
    fn bounds(&self, name: &Ident) -> Vec<String> {
        let direct =
            self.generics.type_params().filter(|ty| ty.ident == *name).map(|ty| &ty.bounds);
        let clauses = self.generics.where_clause.iter().flat_map(|clause| &clause.predicates);
        let clauses = clauses.filter_map(|predicate| match predicate {
            WherePredicate::Type(it) if matches!(&it.bounded_ty, Type::Path(ty) if ty.path.is_ident(name)) => Some(&it.bounds),
            _ => None,
        });
        let traits = direct.chain(clauses).flatten();
        traits
            .filter_map(|it| {
                if let TypeParamBound::Trait(it) = it { Some(last_name(&it.path)) } else { None }
            })
            .collect()
    }

    pub fn is_bounded_by(&self, name: &Ident, traits: &str) -> bool {
        self.bounds(name).iter().any(|bound| lists(traits, bound))
    }

    /// Whether the type is sure to be a scalar.
    pub fn is_scalar(&self, ty: &Type) -> bool {
        let Type::Path(TypePath { path, qself: None }) = ungrouped(ty) else { return false };
        is_scalar(&last_name(path))
            || path.get_ident().is_some_and(|name| self.is_bounded_by(name, "Element"))
    }

    pub fn is_scalars(&self, ty: &Type) -> bool {
        match ungrouped(ty) {
            Type::Tuple(tuple) => tuple.elems.iter().all(|field| self.is_scalars(field)),
            other => self.is_scalar(other),
        }
    }

    /// Whether the type holds a reference, a closure or an iterator.
    pub fn is_inward(&self, ty: &Type) -> bool {
        struct Search(bool);
        impl Visit<'_> for Search {
            fn visit_type(&mut self, ty: &Type) {
                self.0 |= matches!(
                    ty,
                    Type::Reference(_)
                        | Type::BareFn(_)
                        | Type::Ptr(_)
                        | Type::TraitObject(_)
                        | Type::ImplTrait(_)
                );
                syn::visit::visit_type(self, ty);
            }
        }
        let mut search = Search(false);
        search.visit_type(ty);
        search.0 || mentions(ty, &|name| self.is_bounded_by(name, INWARD))
    }

    pub fn passing(&self, param: &Param) -> Ty {
        match param.ty.holder {
            _ if self.is_inward(&param.ty.element) => Ty::Inward,
            Holder::Owned if self.is_scalars(&param.written) => Ty::Scalars,
            Holder::Owned => Ty::Value,
            _ => Ty::Reference,
        }
    }

    /// The parameters that take part in the gradient that the attributes ask for.
    pub fn gradient(&self) -> Result<Gradient> {
        let is_whole = |ty: &Type| {
            let Type::Path(TypePath { path, .. }) = ty else { return false };
            self.is_scalar(ty)
                && !lists("f16 bf16 e4m3 e5m2 f32 f64", &last_name(path))
                && path.get_ident().is_none_or(|it| {
                    !self.is_bounded_by(it, "Element") || self.is_bounded_by(it, "Integer Bitwise")
                })
        };
        let (mut written, mut named) = (Vec::new(), Vec::new());
        for (position, Param { ty, sizes, .. }) in self.params.iter().enumerate() {
            if ty.holder == Holder::Mutable && sizes.is_empty() && !is_whole(&ty.element) {
                written.push(position);
            }
        }
        for name in &self.attributes.gradient {
            let Some(position) = self.params.iter().position(|it| it.name == *name) else {
                bail!(name, "`{}` has no parameter `{name}`", self.name);
            };
            let Param { ty, sizes, .. } = &self.params[position];
            if is_whole(&ty.element) {
                bail!(name, "`{name}` has no gradient, as it is not made of floats");
            }
            if !sizes.is_empty() || self.is_inward(&ty.element) {
                bail!(
                    name,
                    "`{name}` holds references, and has no gradient; pass its arrays one by one"
                );
            }
            named.push(position);
        }
        Ok(Gradient { written, named, is_derived: self.attributes.backward.is_none() })
    }

    pub fn host_can_call(&self) -> bool {
        let borrows = quote::ToTokens::to_token_stream(&self.result).to_string().contains('\'');
        !borrows
            && !self.is_inward(&self.result)
            && !matches!(self.result, Type::Never(_))
            && self.params.iter().all(|it| self.passing(it) != Ty::Inward)
    }

    /// Whether Rust can hold the extent in a type.
    pub fn is_constant(&self, extent: &Expr, is_local: &impl Fn(&Ident) -> bool) -> bool {
        let is_generic = |name: &Ident| {
            self.generics.type_params().any(|it| it.ident == *name)
                || self.generics.const_params().any(|it| it.ident == *name)
        };
        !mentions(extent, &|name| is_local(name) || self.sizes.contains(name))
            && (name_of(bare(extent)).is_some() || !mentions(extent, &is_generic))
    }

    /// The type that stands for `ty` in a shadow, where an axis of any length is a slice.
    pub fn shadow(&self, ty: &ArrayType, is_local: &impl Fn(&Ident) -> bool) -> TokenStream {
        let element = &ty.element;
        let inner =
            ty.extents.iter().enumerate().rev().fold(quote!(#element), |inner, (axis, extent)| {
                match extent {
                    Some(extent) if self.is_constant(extent, is_local) => quote!([#inner; #extent]),
                    _ if axis == 0 && ty.holder != Holder::Owned => quote!([#inner]),
                    _ => quote!(::nestrel::__private::Row<#inner>),
                }
            });
        match ty.holder {
            Holder::Owned => inner,
            Holder::Shared => quote!(&#inner),
            Holder::Mutable => quote!(&mut #inner),
        }
    }

    /// As [`Signature::shadow`], for a type in the signature.
    pub fn declared(&self, ty: &ArrayType) -> TokenStream {
        self.shadow(ty, &|name| self.params.iter().any(|it| it.name == *name))
    }

    pub fn turbofish(&self) -> TokenStream {
        let names = self.generics.params.iter().filter_map(|generic| match generic {
            GenericParam::Type(ty) => Some(&ty.ident),
            GenericParam::Const(constant) => Some(&constant.ident),
            GenericParam::Lifetime(_) => None,
        });
        quote!(::<#(#names),*>)
    }

    pub fn is_generic(&self) -> bool {
        self.generics.params.len() > self.generics.lifetimes().count()
    }
}

impl Param {
    /// Takes the sizes out of `Layer<D, H>`.
    fn take_sizes(&mut self, sizes: &[Ident]) {
        let Type::Path(ty) = &mut self.ty.element else { return };
        let Some(PathArguments::AngleBracketed(list)) =
            ty.path.segments.last_mut().map(|it| &mut it.arguments)
        else {
            return;
        };
        let mut others = Vec::new();
        for argument in &list.args {
            match argument {
                GenericArgument::Type(Type::Path(ty))
                    if sizes.iter().any(|it| ty.path.is_ident(it)) =>
                {
                    self.sizes.extend(ty.path.get_ident().cloned());
                }
                GenericArgument::Lifetime(_) => {}
                other => others.push(other.clone()),
            }
        }
        if !self.sizes.is_empty() {
            *list = parse_quote!(<'static #(, #others)*>);
        }
    }
}

fn param((position, input): (usize, &PatType)) -> Result<Param> {
    if let Some(cfg) = input.attrs.iter().find(|attribute| attribute.path().is_ident("cfg")) {
        bail!(cfg, "a parameter cannot be conditional; put `#[cfg]` on the whole function");
    }
    Attributes::parse(&input.attrs, Site::Other)?;
    let name = match &*input.pat {
        Pat::Ident(binding) => binding.ident.clone(),
        _ => format_ident!("argument{position}", span = Span::mixed_site()),
    };
    let (pattern, written) = ((*input.pat).clone(), (*input.ty).clone());
    Ok(Param { name, pattern, ty: ArrayType::parse(&written)?, written, sizes: Vec::new() })
}
