//! The items that one kernel becomes.
//!
//! ```text
//! fn name(device, ..) -> Result<R>      what the host calls
//! enum name {}                          so that one `use` also brings:
//! name::kernel() -> Kernel              declares the parameters, and records the body
//! name::inline(..) -> R                 checks a caller's shapes, and records the body
//! ```

use std::rc::Rc;

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, format_ident, quote};
use syn::ext::IdentExt;
use syn::{GenericParam, Ident, Item, ItemFn};

use super::bodies::Bodies;
use super::{Spot, Translator, value_type};
use crate::parse::{Holder, Param, Scalars, Signature, Ty};

/// Expands each function, and leaves other items as they are.
pub fn items(items: Vec<Item>) -> TokenStream {
    let (mut tokens, mut functions, mut signatures) = (quote!(), Vec::new(), Vec::new());
    for item in items {
        match item {
            Item::Fn(mut function) => match Signature::parse(&function) {
                Ok(signature) => {
                    crate::parse::updates::write_out(&mut function.block);
                    functions.push(function);
                    signatures.push(signature);
                }
                Err(error) => tokens.extend(error.into_compile_error()),
            },
            other => other.to_tokens(&mut tokens),
        }
    }
    let (signatures, mut calls): (Rc<[_]>, _) = (signatures.into(), Vec::new());
    for (function, signature) in functions.iter().zip(&*signatures) {
        let (bodies, callees) = translate(signature, function, &signatures);
        tokens.extend([host(signature, function), companion(signature, function, bodies)]);
        calls.push((signature.name.clone(), callees));
    }
    tokens.extend(recursion(&calls).map(syn::Error::into_compile_error));
    tokens
}

/// The first call that leads back to its own function. The builder finds those across macros.
fn recursion(calls: &[(Ident, Vec<Ident>)]) -> Option<syn::Error> {
    let callees = |name: &Ident| calls.iter().find(|(f, _)| f == name).map_or(&[][..], |f| &f.1);
    for (function, direct) in calls {
        let mut seen = std::collections::HashSet::new();
        for call in direct {
            let mut pending = vec![call];
            while let Some(next) = pending.pop() {
                if next == function {
                    let why = "every call is inlined, so write a loop instead";
                    let message = format!("this call makes `{function}` recursive; {why}");
                    return Some(syn::Error::new(call.span(), message));
                }
                if seen.insert(next) {
                    pending.extend(callees(next));
                }
            }
        }
    }
    None
}

pub(super) fn hidden(name: &str) -> Ident {
    Ident::new(name, Span::mixed_site())
}

/// A size's variable, named so that no outer `const N` can take its place.
pub(super) fn size_variable(size: &Ident) -> Ident {
    format_ident!("_size_{}", size.unraw(), span = Span::mixed_site())
}

/// The bodies for a kernel, and the functions that it calls.
fn translate(
    signature: &Signature,
    function: &ItemFn,
    siblings: &Rc<[Signature]>,
) -> (Bodies, Vec<Ident>) {
    let new =
        |spellings| Translator { spellings, siblings: siblings.clone(), ..Translator::default() };
    let mut first = new(Vec::new());
    let mut bodies = first.bodies(signature, function);
    if let Some(spellings) = first.classes.spellings(!first.conditional) {
        bodies = new(spellings).bodies(signature, function);
    }
    let mistake = first.classes.mistake().filter(|_| !first.conditional);
    // The items exist even so, or every use of the kernel would add an error of its own.
    let bodies =
        bodies.and_then(|bodies| mistake.map_or(Ok(bodies), Err)).unwrap_or_else(|error| {
            let (error, never) = (error.into_compile_error(), quote!(::core::unreachable!()));
            Bodies { declare: never.clone(), check: never.clone(), record: quote!(#error #never) }
        });
    (bodies, first.callees)
}

impl Signature {
    fn turbofish(&self) -> TokenStream {
        let names = self.generics.params.iter().filter_map(|generic| match generic {
            GenericParam::Type(ty) => Some(&ty.ident),
            GenericParam::Const(constant) => Some(&constant.ident),
            GenericParam::Lifetime(_) => None,
        });
        quote!(::<#(#names),*>)
    }

    pub(super) fn builder_attributes(&self) -> TokenStream {
        let own = &self.attributes.own;
        quote!(<::nestrel::builder::Attributes as ::core::default::Default>::default()#(.#own())*)
    }

    pub(super) fn call_record(&self) -> TokenStream {
        let sizes = self.sizes.iter().map(|size| size_variable(&size.name));
        let (names, turbofish) = (self.params.iter().map(|param| &param.name), self.turbofish());
        quote!(Self::record #turbofish(#(#sizes,)* #(#names,)*))
    }
}

fn host(signature: &Signature, function: &ItemFn) -> TokenStream {
    let Signature { name, attributes, generics, params, result, .. } = signature;
    let (device, results) = (hidden("device"), hidden("_results"));
    let (mut inputs, mut arguments) = (Vec::new(), Vec::new());
    for Param { name, ty, .. } in params {
        inputs.push(match ty {
            Ty::Scalars(ty) => {
                scalar_arguments(ty, quote!(#name), &mut arguments);
                ty.plain()
            }
            Ty::Array(array) => {
                let (element, rank) = (&array.element, array.extents.len());
                let (reference, bound, make) = match array.holder {
                    Holder::Mutable => (quote!(&mut), quote!(ArrayArgMut), quote!(array_mut)),
                    _ => (quote!(&), quote!(ArrayArg), quote!(array)),
                };
                arguments.push(quote!(::nestrel::Arg::#make(#name)));
                quote!(#reference (impl ::nestrel::#bound<#element, #rank> + ?::core::marker::Sized))
            }
        });
    }
    let names = params.iter().map(|param| &param.name);
    let mut positions = 0usize..;
    let returned = result.map(&mut |ty| {
        let position = positions.next();
        quote!(#results.scalar::<#ty>(#position)?)
    });
    let (visibility, result, turbofish) = (&function.vis, result.plain(), signature.turbofish());
    let (outward, forwarded) = (&attributes.outward, &attributes.forwarded);
    let bounds = &generics.where_clause;
    quote! {
        #outward
        #forwarded
        #[allow(dead_code, clippy::all, clippy::pedantic, clippy::nursery)]
        #visibility fn #name #generics(#device: &::nestrel::Device, #(#names: #inputs),*)
            -> ::core::result::Result<#result, ::nestrel::Error> #bounds
        {
            let #results = #name::built #turbofish().call(#device, &mut [#(#arguments),*])?;
            ::core::result::Result::Ok(#returned)
        }
    }
}

fn scalar_arguments(ty: &Scalars, value: TokenStream, arguments: &mut Vec<TokenStream>) {
    let Scalars::Tuple(fields) = ty else {
        return arguments.push(quote!(::nestrel::Arg::scalar(#value)));
    };
    for (position, field) in fields.iter().enumerate() {
        let position = syn::Index::from(position);
        scalar_arguments(field, quote!(#value.#position), arguments);
    }
}

fn companion(signature: &Signature, function: &ItemFn, bodies: Bodies) -> TokenStream {
    let Signature { name, attributes, generics, params, sizes, result } = signature;
    let Bodies { declare, check, record } = bodies;
    let (visibility, forwarded, bounds) =
        (&function.vis, &attributes.forwarded, &generics.where_clause);
    let (result, turbofish, builder) = (result.values(), signature.turbofish(), hidden("_builder"));
    let names: Vec<_> = params.iter().map(|param| &param.name).collect();
    let sizes = sizes.iter().map(|size| size_variable(&size.name));
    let (accepted, exact): (Vec<_>, Vec<_>) = params.iter().map(param_types).unzip();
    let (text, own, size_type) =
        (name.unraw().to_string(), signature.builder_attributes(), value_type(quote!(usize)));
    let build = Spot::from(name.span())
        .call("build", quote!(#text, #own, |#builder| -> #result { #declare }));
    let cache = if generics.params.is_empty() {
        quote!(::std::sync::OnceLock<::nestrel::Kernel>)
    } else {
        quote!(::nestrel::__private::Instances)
    };
    let about = format!("The [`{text}()`] kernel as a value, and as a part of other kernels.");
    quote! {
        #[doc = #about]
        #forwarded
        #[allow(dead_code, non_camel_case_types, missing_debug_implementations, clippy::all, clippy::pedantic)]
        #[allow(rustdoc::private_intra_doc_links)]
        #visibility enum #name {}

        #forwarded
        #[allow(dead_code, unused_braces, unused_parens, unused_qualifications, unreachable_pub)]
        #[allow(clippy::all, clippy::pedantic, clippy::nursery)]
        impl #name {
            /// The kernel, to explain it, to compile it ahead of time or to call it untyped.
            pub fn kernel #generics() -> ::nestrel::Kernel #bounds {
                ::core::clone::Clone::clone(Self::built #turbofish())
            }

            /// Records a call in the kernel that is being built.
            #[track_caller]
            #[allow(unused_variables)]
            pub fn inline #generics(#(#names: #accepted),*) -> #result #bounds {
                #check
            }

            fn built #generics() -> &'static ::nestrel::Kernel #bounds {
                static NESTREL_BUILT: #cache = <#cache>::new();
                NESTREL_BUILT.get_or_init(|| #build)
            }

            #[inline(never)]
            fn record #generics(#(#sizes: #size_type,)* #(#names: #exact,)*) -> #result #bounds {
                #record
            }
        }
    }
}

/// The type that `inline` takes for a parameter, and the one that `record` takes.
fn param_types(param: &Param) -> (TokenStream, TokenStream) {
    match &param.ty {
        Ty::Scalars(ty) => {
            let values = ty.values();
            (quote!(impl ::nestrel::__private::Matches<#values>), values)
        }
        Ty::Array(array) => {
            let (element, rank) = (&array.element, array.extents.len());
            let bound =
                if array.holder == Holder::Mutable { quote!(Output) } else { quote!(Input) };
            (quote!(impl ::nestrel::__private::#bound<#element, #rank>), array.view())
        }
    }
}
