//! The items that one kernel becomes.
//!
//! ```text
//! fn name(device, ..) -> Result<R>      what the host calls
//! enum name {}                          so that one `use` also brings:
//! name::kernel() -> Kernel              records the whole
//! name::inline(..) -> R                 records a call in the builder
//! name::call, name::twin                what the shadow of a caller uses
//! ```

use nestrel_syntax::Dialect;
use proc_macro2::TokenStream;
use quote::quote;
use syn::ext::IdentExt;
use syn::{GenericParam, Ident, ItemFn, Result, Type, Visibility};

use super::{Surroundings, gradients, quiet};
use crate::parse::{ArrayType, Holder, Param, Signature, Ty, lists, mentions, ungrouped};
use crate::spot::{Spot, hidden};
use crate::translate::{STD_FUNCTIONS, Translator};

pub fn expand(
    function: &ItemFn,
    around: &Surroundings,
    calls: &mut Vec<(Ident, Vec<Ident>)>,
) -> Result<TokenStream> {
    let signature = &Signature::kernel(function)?;
    let mut translator = Translator::new(Dialect::Kernel, signature, around);
    // The items exist even so, or every use of the kernel would add an error of its own.
    let source = translator
        .source(&function.block)
        .and_then(|source| gradients::with_way_back(source, signature, Dialect::Kernel, around))
        .unwrap_or_else(|error| {
            let error = error.into_compile_error();
            quote!(|| -> ::nestrel::__private::Function { #error ::core::unreachable!() })
        });
    calls.push((signature.name.clone(), translator.callees));

    let result = signature.declared(&ArrayType::parse(&signature.result)?);
    let callee =
        lists(STD_FUNCTIONS, &signature.name.to_string()).then(|| callee(signature, &result));
    let (host, whole) =
        (host(signature, &function.vis), signature.host_can_call().then(|| whole(signature)));
    let about = format!(
        "The [`{}()`] kernel as a value, and as a part of other kernels.",
        signature.name.unraw()
    );
    let (inline, inward) = (inline(signature), inward(signature, &source)?);
    // A way back that is given has had its error above.
    let gradient = (gradients::is_derived(signature)
        && (signature.attributes.backward.is_none() || signature.gradient().is_ok()))
    .then(|| gradients::expand(signature, around).unwrap_or_else(syn::Error::into_compile_error));
    let variants = gradient.as_ref().map(|_| {
        quote!(
            #[doc(hidden)]
            NestrelWithGradient
        )
    });
    let companion = companion(
        signature,
        &function.vis,
        &about,
        variants,
        quote!(#whole #inline #callee #inward),
    );
    Ok(quote!(#host #companion #gradient))
}

/// What the shadow of a caller uses.
pub fn inward(signature: &Signature, source: &TokenStream) -> Result<TokenStream> {
    let result = signature.declared(&ArrayType::parse(&signature.result)?);
    let (generics, bounds) = (&signature.generics, &signature.generics.where_clause);
    let names = signature.params.iter().map(|param| &param.name);
    let types: Vec<_> = signature.params.iter().map(|param| accepted(signature, param)).collect();
    let twin = match signature.is_generic() {
        true => quote!(_: &(#(#types,)*), _: &#result),
        false => {
            quote!(_: &dyn ::nestrel::__private::Anything, _: &dyn ::nestrel::__private::Anything)
        }
    };
    let twin = self::twin(signature, twin, source);
    Ok(quote! {
        #[doc(hidden)]
        pub fn call #generics(&self, #(#names: #types),*) -> #result #bounds {
            loop {}
        }

        #twin
    })
}

/// The function that gives `source`, and its twin with these parameters. What is called as
/// `path::gradient` is found as a value, and so takes `self`.
pub fn twin(signature: &Signature, params: TokenStream, source: &TokenStream) -> TokenStream {
    let (generics, bounds) = (&signature.generics, &signature.generics.where_clause);
    let (turbofish, twin) = (signature.turbofish(), quote!(impl ::nestrel::__private::Twin));
    let own = (signature.derives.is_some() || signature.name == "gradient").then(|| {
        quote! {
            #[doc(hidden)]
            pub fn own_twin #generics(&'static self, #params) -> #twin #bounds {
                Self::source #turbofish()
            }
        }
    });
    quote! {
        #own

        #[doc(hidden)]
        pub fn twin #generics(#params) -> #twin #bounds {
            Self::source #turbofish()
        }

        fn source #generics() -> #twin #bounds {
            #source
        }
    }
}

/// The type that has a function's name, with `items`.
pub fn companion(
    signature: &Signature,
    visibility: &Visibility,
    about: &str,
    variants: Option<TokenStream>,
    items: TokenStream,
) -> TokenStream {
    let (name, forwarded, quiet) = (&signature.name, &signature.attributes.forwarded, quiet());
    quote! {
        #[doc = #about]
        #forwarded
        #quiet
        #[allow(missing_debug_implementations, rustdoc::private_intra_doc_links)]
        #visibility enum #name { #variants }

        #forwarded
        #quiet
        impl #name { #items }
    }
}

/// What the shadow of a caller may pass. Extents are checked when the call is recorded.
fn accepted(signature: &Signature, param: &Param) -> TokenStream {
    let (element, rank) = (&param.ty.element, param.ty.extents.len());
    match signature.passing(param) {
        _ if !param.sizes.is_empty() => quote!(impl ::core::marker::Sized),
        Ty::Reference if rank > 0 && param.ty.holder == Holder::Mutable => {
            quote!(impl ::nestrel::__private::Output<#element, #rank>)
        }
        Ty::Reference if rank > 0 => quote!(impl ::nestrel::__private::Input<#element, #rank>),
        _ => signature.declared(&param.ty),
    }
}

/// A bare `swap` may be std's or a kernel, so a shadow hands it to this function, which must settle
/// the generics of the host's.
fn callee(signature: &Signature, result: &TokenStream) -> TokenStream {
    let (mut generics, mut hosts, mut shadows) =
        (signature.generics.clone(), Vec::new(), Vec::new());
    for (position, param) in signature.params.iter().enumerate() {
        let (element, rank, accepted) =
            (&param.ty.element, param.ty.extents.len(), accepted(signature, param));
        let sign = if param.ty.holder == Holder::Mutable { quote!(&mut) } else { quote!(&) };
        hosts.push(match param.ty.holder {
            Holder::Owned => accepted.clone(),
            _ if is_by_trait_object(signature, param) => {
                quote!(#sign dyn ::nestrel::__private::PassesMut<#element, 0>)
            }
            _ => quote!(#sign ::nestrel::DeviceBuffer<#element, #rank>),
        });
        shadows.push(match syn::parse2(accepted.clone()) {
            Ok(syn::TypeImplTrait { bounds, .. }) => {
                let name = quote::format_ident!("Passed{position}");
                generics.params.push(syn::parse_quote!(#name: #bounds));
                quote!(#name)
            }
            Err(_) => accepted,
        });
    }
    let bounds = &generics.where_clause;
    let host = match signature.host_can_call()
        && !signature
            .params
            .iter()
            .any(|it| is_by_trait_object(signature, it) || !it.sizes.is_empty())
    {
        true => {
            quote!(impl FnOnce(&::nestrel::Device, #(#hosts),*) -> ::core::result::Result<#result, ::nestrel::Error>)
        }
        false => quote!(impl ::core::marker::Sized),
    };
    quote! {
        #[doc(hidden)]
        pub fn nestrel_callee #generics(_: #host) -> fn(#(#shadows),*) -> #result #bounds {
            loop {}
        }
    }
}

/// A reference to a type that may hide a lifetime, which `impl Trait` cannot.
fn is_by_trait_object(signature: &Signature, param: &Param) -> bool {
    let is_generic = |name: &Ident| signature.generics.type_params().any(|it| it.ident == *name);
    param.ty.holder != Holder::Owned
        && param.ty.extents.is_empty()
        && param.sizes.is_empty()
        && !signature.is_scalars(&param.ty.element)
        && !mentions(&param.ty.element, &is_generic)
}

/// The type of a parameter on the host, and the code that adds its arguments to a `Vec`.
fn passed(signature: &Signature, param: &Param, all: &Ident) -> (TokenStream, TokenStream) {
    let Param { name, ty, .. } = param;
    let (element, rank, spot) = (&ty.element, ty.extents.len(), Spot::of(&param.written));
    let (sign, bound, pass) = match ty.holder {
        Holder::Shared => (quote!(&), spot.path("Passes"), quote!(pass)),
        _ => (quote!(&mut), spot.path("PassesMut"), quote!(pass_mut)),
    };
    let (bound, call) = (quote!(#bound<#element, #rank>), quote!(#bound::<#element, #rank>::#pass));
    match ty.holder {
        Holder::Owned if !param.sizes.is_empty() => {
            (quote!(impl #bound), quote!(#call(&mut #name, &mut #all)))
        }
        Holder::Owned => {
            (signature.declared(ty), spot.call("by_value", quote!(&mut #name, &mut #all)))
        }
        _ if is_by_trait_object(signature, param) => {
            (quote!(#sign dyn #bound), quote!(#call(#name, &mut #all)))
        }
        _ => {
            (quote!(#sign (impl #bound + ?::core::marker::Sized)), quote!(#call(#name, &mut #all)))
        }
    }
}

/// Applies `leaf` to each field of a tuple of any depth, with the way to it.
fn each_field(
    ty: &Type,
    way: TokenStream,
    leaf: &mut impl FnMut(&Type, TokenStream) -> TokenStream,
) -> TokenStream {
    let Type::Tuple(tuple) = ungrouped(ty) else { return leaf(ty, way) };
    let fields = tuple.elems.iter().zip((0..).map(syn::Index::from));
    let fields: Vec<_> =
        fields.map(|(field, position)| each_field(field, quote!(#way.#position), leaf)).collect();
    quote!((#(#fields,)*))
}

fn host(signature: &Signature, visibility: &Visibility) -> TokenStream {
    let Signature { name, attributes, .. } = signature;
    let (outward, forwarded, quiet) = (&attributes.outward, &attributes.forwarded, quiet());
    if !signature.host_can_call() {
        return quote! {
            #outward #forwarded #quiet
            #visibility fn #name() {}
        };
    }
    let function = caller(signature, quote!(#name), quote!(#name::built));
    quote!(#outward #forwarded #quiet #visibility #function)
}

/// The function `name`, which passes its arguments to the kernel that `built` gives.
pub fn caller(signature: &Signature, name: TokenStream, built: TokenStream) -> TokenStream {
    let Signature { generics, params, result, .. } = signature;
    let (device, all, results) = (hidden("device"), hidden("arguments"), hidden("results"));
    // Scalars and arrays of them need no `Vec`.
    let is_generic = |ty: &Type| {
        signature
            .generics
            .type_params()
            .any(|it| matches!(ty, Type::Path(ty) if ty.path.is_ident(&it.ident)))
    };
    let is_simple = |it: &Param| {
        signature.passing(it) != Ty::Value
            && (signature.is_scalar(&it.ty.element) || is_generic(&it.ty.element))
    };
    let are_simple = params.iter().all(|it| is_simple(it) || signature.passing(it) == Ty::Scalars);
    let (mut inputs, mut arguments) = (Vec::new(), Vec::new());
    for param @ Param { name, ty, written, .. } in params {
        let (element, rank, first) = (&ty.element, ty.extents.len(), arguments.len());
        let (input, pass) = passed(signature, param, &all);
        let mut array = |sign, bound, make| {
            arguments.push(quote!(::nestrel::Arg::#make(#name)));
            quote!(#sign (impl ::nestrel::#bound<#element, #rank> + ?::core::marker::Sized))
        };
        inputs.push(match (signature.passing(param), ty.holder) {
            (Ty::Scalars, _) => each_field(written, quote!(#name), &mut |ty, way| {
                arguments.push(quote!(::nestrel::Arg::scalar(#way)));
                quote!(#ty)
            }),
            (_, Holder::Shared) if is_simple(param) => {
                array(quote!(&), quote!(ArrayArg), quote!(array))
            }
            _ if is_simple(param) => array(quote!(&mut), quote!(ArrayArgMut), quote!(array_mut)),
            _ => {
                arguments.push(pass);
                inputs.push(input);
                continue;
            }
        });
        if !are_simple {
            arguments[first..].iter_mut().for_each(|it| *it = quote!(#all.push(#it)));
        }
    }
    let arguments = match are_simple {
        true => quote!(let mut #all = [#(#arguments),*];),
        false => quote!(let mut #all = ::std::vec::Vec::new(); #(#arguments;)*),
    };
    let (names, turbofish, bounds) =
        (params.iter().map(|it| &it.name), signature.turbofish(), &generics.where_clause);
    let returned = Spot::of(result).call_as("returned", result, quote!(&#results));
    quote! {
        fn #name #generics(#device: &::nestrel::Device, #(mut #names: #inputs),*)
            -> ::core::result::Result<#result, ::nestrel::Error> #bounds
        {
            #arguments
            let #results = #built #turbofish().call(#device, &mut #all)?;
            ::core::result::Result::Ok(#returned)
        }
    }
}

pub fn without_lifetimes(signature: &Signature) -> syn::Generics {
    let mut generics = signature.generics.clone();
    generics.params =
        generics.params.into_iter().filter(|it| !matches!(it, GenericParam::Lifetime(_))).collect();
    generics
}

pub fn whole(signature: &Signature) -> TokenStream {
    let (generics, bounds) = (without_lifetimes(signature), &signature.generics.where_clause);
    let (turbofish, result) = (signature.turbofish(), &signature.result);
    let build = Spot::from(signature.name.span()).call_as(
        "build",
        quote!(#result, _),
        quote!(Self::source #turbofish()),
    );
    let cache = match signature.is_generic() {
        true => quote!(::nestrel::__private::Instances),
        false => quote!(::std::sync::OnceLock<::nestrel::Kernel>),
    };
    quote! {
        /// The kernel, to explain it, to compile it ahead of time or to call it untyped.
        pub fn kernel #generics() -> ::nestrel::Kernel #bounds {
            ::core::clone::Clone::clone(Self::built #turbofish())
        }

        fn built #generics() -> &'static ::nestrel::Kernel #bounds {
            static NESTREL_BUILT: #cache = <#cache>::new();
            NESTREL_BUILT.get_or_init(|| #build)
        }
    }
}

/// The function that records a call in the builder, where the builder has such values.
pub fn inline(signature: &Signature) -> Option<TokenStream> {
    if !signature.host_can_call() || signature.params.iter().any(|it| !it.sizes.is_empty()) {
        return None;
    }
    let values = |ty| each_field(ty, quote!(), &mut |ty, _| quote!(::nestrel::builder::Value<#ty>));
    let types = signature.params.iter().map(|Param { ty, written, .. }| {
        let (element, rank) = (&ty.element, ty.extents.len());
        match ty.holder {
            Holder::Owned => values(written),
            Holder::Shared => {
                quote!(::nestrel::builder::View<#element, #rank, impl ::core::marker::Sized>)
            }
            Holder::Mutable => {
                quote!(::nestrel::builder::View<#element, #rank, ::nestrel::builder::Mutable>)
            }
        }
    });
    let names: Vec<_> = signature.params.iter().map(|param| &param.name).collect();
    let (generics, bounds) = (&signature.generics, &signature.generics.where_clause);
    let (result, turbofish) = (values(&signature.result), signature.turbofish());
    Some(quote! {
        /// Records a call in the kernel that is being built.
        #[track_caller]
        pub fn inline #generics(#(#names: #types),*) -> #result #bounds {
            ::nestrel::__private::inline(Self::source #turbofish(), &[#(&#names),*])
        }
    })
}
