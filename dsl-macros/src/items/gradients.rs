//! What `#[gradient(..)]` adds to a function.
//!
//! Both a derived gradient and a way back that is given are functions with more parameters, whose body is
//! one call. So rustc checks them, and the host and other kernels call them as they call any.

use nestrel_syntax::Dialect;
use proc_macro2::{Span, TokenStream};
use quote::{format_ident, quote, quote_spanned};
use syn::ext::IdentExt;
use syn::spanned::Spanned;
use syn::{Block, Ident, Result, Type, parse_quote, parse_quote_spanned};

use super::kernels::{self, caller};
use super::{Surroundings, quiet};
use crate::parse::{ArrayType, Holder, Param, Signature, ungrouped};
use crate::translate::Translator;

fn param(name: Ident, written: Type) -> Result<Param> {
    Ok(Param {
        pattern: parse_quote!(#name),
        ty: ArrayType::parse(&written)?,
        written,
        name,
        sizes: Vec::new(),
    })
}

/// A reference to a value of the type of `own`, or to one of the type that it refers to.
fn beside(own: &Param, prefix: &str, holder: Holder) -> Result<Param> {
    let name = format_ident!("{prefix}_{}", own.name.unraw(), span = Span::mixed_site());
    let ty = match ungrouped(&own.written) {
        Type::Reference(to) => &to.elem,
        other => other,
    };
    let written =
        if holder == Holder::Shared { parse_quote!(&#ty) } else { parse_quote!(&mut #ty) };
    let made = param(name, written)?;
    Ok(Param { ty: ArrayType { holder, ..own.ty.clone() }, ..made })
}

/// `signature` with the gradients that arrive, then `middle`, and then those that it gives.
fn longer(signature: &Signature, middle: Vec<Param>) -> Result<Signature> {
    let (gradient, mut longer) = (signature.gradient()?, signature.clone());
    for param in &mut longer.params {
        let name = &param.name;
        param.pattern = parse_quote!(#name);
    }
    for &position in &gradient.written {
        longer.params.push(beside(&signature.params[position], "gradient_at", Holder::Shared)?);
    }
    longer.params.extend(middle);
    for &position in &gradient.named {
        longer.params.push(beside(&signature.params[position], "gradient_for", Holder::Mutable)?);
    }
    (longer.attributes.gradient, longer.attributes.backward) = Default::default();
    longer.attributes.own.retain(|it| it != "gradient");
    Ok(longer)
}

/// `source`, joined with that of the way back if the function has been given one.
pub fn with_way_back(
    source: TokenStream,
    signature: &Signature,
    dialect: Dialect,
    around: &Surroundings,
) -> Result<TokenStream> {
    let Some(path) = &signature.attributes.backward else { return Ok(source) };
    let span = path.span();
    let named = |name| {
        param(Ident::new(name, Span::mixed_site().located_at(span)), signature.result.clone())
    };
    let mut longer = longer(signature, vec![named("result")?, named("gradient_at_result")?])?;
    let is_unit = matches!(&signature.result, Type::Tuple(it) if it.elems.is_empty());
    let results = longer.params.len() - signature.attributes.gradient.len();
    let passed = longer
        .params
        .iter()
        .enumerate()
        .filter(|it| !is_unit || !(results - 2..results).contains(&it.0));
    let arguments = passed.map(|(position, Param { name, ty, .. })| match ty.holder {
        Holder::Mutable if position < signature.params.len() => quote_spanned!(span=> &*#name),
        _ => quote!(#name),
    });
    let body: Block = parse_quote_spanned!(span=> { #path(#(#arguments),*); });
    longer.result = parse_quote!(());
    let backward = Translator::new(dialect, &longer, around).source(&body)?;
    Ok(quote!(::nestrel::__private::given(#source, #backward)))
}

/// Whether `name::gradient` is derived.
pub fn is_derived(signature: &Signature) -> bool {
    !signature.attributes.gradient.is_empty()
}

/// `name::gradient`, for the host and for other kernels.
pub fn expand(signature: &Signature, around: &Surroundings) -> Result<TokenStream> {
    let (name, forwarded, quiet) = (&signature.name, &signature.attributes.forwarded, quiet());
    let mut longer = longer(signature, Vec::new())?;
    longer.derives = Some(nestrel_syntax::Gradient { is_derived: true, ..signature.gradient()? });
    longer.name = format_ident!("{}_gradient", name.unraw(), span = name.span());
    let (arguments, turbofish) =
        (signature.params.iter().map(|it| &it.name), signature.turbofish());
    let body: Block = parse_quote_spanned!(name.span()=> { #name #turbofish(#(#arguments),*) });
    let source = Translator::new(Dialect::Kernel, &longer, around).source(&body)?;
    let inward = kernels::inward(&longer, &source)?;
    let (whole, host) = match longer.host_can_call() {
        true => (kernels::whole(&longer), for_the_host(&longer)),
        false => Default::default(),
    };
    Ok(quote! {
        #forwarded
        #quiet
        const _: () = {
            pub enum NestrelDerived {}

            impl NestrelDerived { #whole #inward }

            impl #name { #host }

            impl<M> ::nestrel::__private::GradientOf<M> for #name {
                type Callee = NestrelDerived;
            }
        };
    })
}

fn for_the_host(longer: &Signature) -> TokenStream {
    let call = caller(longer, quote!(gradient), quote!(NestrelDerived::built));
    let (generics, bounds) = (kernels::without_lifetimes(longer), &longer.generics.where_clause);
    let turbofish = longer.turbofish();
    quote! {
        /// Does all that the kernel does, and gives its gradient. After the kernel's own arguments come
        /// the gradient that arrives at each `&mut` with floats, and then a `&mut` for each parameter
        /// that `#[gradient]` names. A returned float counts with weight 1.
        pub #call

        /// [`Self::gradient`] as a value, to explain it or to compile it ahead of time.
        pub fn gradient_kernel #generics() -> ::nestrel::Kernel #bounds {
            NestrelDerived::kernel #turbofish()
        }
    }
}
