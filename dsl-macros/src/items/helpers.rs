//! Plain functions that kernels can call.

use nestrel_syntax::Dialect;
use proc_macro2::TokenStream;
use quote::{ToTokens, quote};
use syn::ext::IdentExt;
use syn::visit_mut::VisitMut;
use syn::{Attribute, Block, ItemFn, Result};

use super::{Surroundings, gradients, kernels};
use crate::parse::{Attributes, Signature, is_own, mentions};
use crate::translate::Translator;

pub fn expand(mut function: ItemFn, around: &Surroundings) -> Result<TokenStream> {
    let signature = match Signature::plain(Attributes::take(&mut function.attrs)?, &function.sig) {
        Ok(signature) => signature,
        Err(_) if around.is_plain => return Ok(function.into_token_stream()),
        Err(error) => return Err(error),
    };
    let source = Translator::new(Dialect::Plain, &signature, around).source(&function.block)?;
    let source = gradients::with_way_back(source, &signature, Dialect::Plain, around)?;
    for_the_host(&mut function.block);

    let Signature { name, generics, params, result, .. } = &signature;
    let bounds = &generics.where_clause;
    let twin = kernels::twin(&signature, twin_params(&signature, false), &source);
    let (names, types): (Vec<_>, Vec<_>) = params.iter().map(|it| (&it.name, &it.written)).unzip();
    let declared = function.sig.generics.params.len();
    let written = Signature {
        generics: syn::Generics {
            params: generics.params.iter().take(declared).cloned().collect(),
            ..Default::default()
        },
        ..signature.clone()
    };
    let body = match mentions(result, &|name| name == "impl") {
        true => {
            let turbofish = written.turbofish();
            quote!(loop {} #name #turbofish(#(#names),*))
        }
        false => quote!(loop {}),
    };
    let inline = kernels::inline(&signature);
    let about = format!("The [`{}()`] helper as a part of kernels.", name.unraw());
    let companion = kernels::companion(
        &signature,
        &function.vis,
        &about,
        None,
        quote! {
            #inline

            #[doc(hidden)]
            pub fn call #generics(&self, #(#names: #types),*) -> #result #bounds {
                #body
            }

            #twin
        },
    );
    Ok(quote!(#function #companion))
}

/// A twin takes the arguments and the result of a call, from which rustc infers its generics.
pub fn twin_params(signature: &Signature, is_in_generic_block: bool) -> TokenStream {
    let anything = quote!(&dyn ::nestrel::__private::Anything);
    if !signature.is_generic() && !is_in_generic_block {
        return quote!(_: #anything, _: #anything);
    }
    let receiver = signature.receiver.as_ref().map(|_| quote!(impl ::core::marker::Sized,));
    let (types, result) = (signature.params.iter().map(|it| &it.written), &signature.result);
    let result =
        if mentions(result, &|name| name == "impl") || matches!(result, syn::Type::Never(_)) {
            anything
        } else {
            quote!(&#result)
        };
    quote!(_: &(#receiver #(#types,)*), _: #result)
}

/// Removes the attributes of loops and temporaries, which mean nothing on the host.
pub fn for_the_host(body: &mut Block) {
    struct Remover;
    impl VisitMut for Remover {
        fn visit_attributes_mut(&mut self, attributes: &mut Vec<Attribute>) {
            attributes.retain(|it| !is_own(it));
        }
    }
    Remover.visit_block_mut(body);
}
