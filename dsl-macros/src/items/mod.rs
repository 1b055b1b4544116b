//! What each item becomes.

mod gradients;
mod groups;
mod helpers;
mod impls;
mod kernels;
mod types;

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::rc::Rc;

use nestrel_syntax::{Dialect, Library, encode};
use proc_macro2::{Literal, TokenStream};
use quote::{ToTokens, quote};
use syn::{Ident, ImplItem, Item, Result};

use crate::parse::{Attributes, Signature, last_name};
use crate::spot::source;
use crate::translate::Translator;

pub use helpers::for_the_host;
pub use impls::FOREIGN;

/// What a function knows of the items around it.
#[derive(Clone, Default)]
pub struct Surroundings {
    /// The kernels and helpers that a bare name is sure to mean, with the numbers of their parameters.
    pub functions: Vec<Sibling>,
    pub traits: Vec<String>,
    /// Inside a function, the twins for which the outermost one declares a stand-in.
    pub stand_ins: Option<Rc<RefCell<BTreeSet<String>>>>,
    /// Whether the host compiles the functions here too.
    pub is_plain: bool,
}

#[derive(Clone)]
pub struct Sibling {
    pub name: Ident,
    pub params: usize,
    pub is_kernel: bool,
}

/// What generated code may do that a strict crate would warn of.
fn quiet() -> TokenStream {
    quote! {
        #[allow(warnings, unused, unused_results, unused_qualifications, unreachable_pub, nonstandard_style)]
        #[allow(elided_lifetimes_in_paths, single_use_lifetimes, unused_lifetimes, trivial_casts, trivial_numeric_casts)]
        #[allow(clippy::all, clippy::pedantic, clippy::nursery, clippy::restriction)]
    }
}

fn is_marker(attribute: &syn::Attribute, name: &str) -> bool {
    last_name(attribute.path()) == name
}

impl Surroundings {
    pub fn note(&mut self, item: &Item) {
        match item {
            Item::Fn(it) if !it.attrs.iter().any(|it| is_marker(it, "cfg")) => {
                self.functions.push(Sibling {
                    name: it.sig.ident.clone(),
                    params: it.sig.inputs.len(),
                    is_kernel: !self.is_plain && !it.attrs.iter().any(|it| is_marker(it, "helper")),
                })
            }
            Item::Trait(it) => self.traits.push(it.ident.to_string()),
            _ => {}
        }
    }
}

/// Expands the items of one macro, or those inside a function.
pub fn expand(items: Vec<Item>, around: Option<&Surroundings>) -> TokenStream {
    let mut around = around.cloned().unwrap_or_default();
    items.iter().for_each(|item| around.note(item));
    let (mut tokens, mut calls) = (quote!(), Vec::new());
    for item in items {
        let expanded = match item {
            Item::Fn(mut function) => {
                let is_helper =
                    around.is_plain || function.attrs.iter().any(|it| is_marker(it, "helper"));
                function.attrs.retain(|it| !is_marker(it, "helper") && !is_marker(it, "kernel"));
                if is_helper {
                    helpers::expand(function, &around)
                } else {
                    kernels::expand(&function, &around, &mut calls)
                }
            }
            Item::Struct(item) => groups::expand(item, &around),
            Item::Enum(item) => Ok(types::of_enum(item)),
            Item::Impl(item) => impls::of_impl(item, &around),
            Item::Trait(item) => impls::of_trait(item, &around),
            other => Ok(other.into_token_stream()),
        };
        tokens.extend(expanded.unwrap_or_else(syn::Error::into_compile_error));
    }
    tokens.extend(recursion(&calls).map(syn::Error::into_compile_error));
    tokens
}

/// The first call that leads back to its own function. The interpreter finds those across macros.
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

/// The bytes of the structs, functions and `impl` blocks of the library.
pub fn library(items: &[Item]) -> Result<TokenStream> {
    let mut library = Library { structs: Vec::new(), functions: Vec::new() };
    let mut add = |class: &str, attributes: &[syn::Attribute], signature, body| {
        let signature = Signature::plain(Attributes::default(), signature)?;
        let mut function =
            Translator::new(Dialect::Library, &signature, &Surroundings::default()).tree(body)?;
        for attribute in attributes {
            match &attribute.meta {
                syn::Meta::List(_) => attribute.parse_nested_meta(|it| {
                    function.attributes.push(format!("also {}", last_name(&it.path)));
                    Ok(())
                })?,
                other => function.attributes.push(last_name(other.path())),
            }
        }
        function.name = format!("{class}{}", function.name);
        library.functions.push(function);
        Result::Ok(())
    };
    for item in items {
        match item {
            Item::Fn(function) => add("", &function.attrs, &function.sig, &function.block)?,
            Item::Impl(block) => {
                for item in &block.items {
                    let ImplItem::Fn(it) = item else {
                        bail!(item, "the library has only functions")
                    };
                    add(&format!("{}::", source(&block.self_ty)), &it.attrs, &it.sig, &it.block)?;
                }
            }
            Item::Struct(it) => {
                let fields = it.fields.members().map(|member| source(&member));
                library.structs.push((it.ident.to_string(), fields.collect()));
            }
            _ => bail!(item, "the library has only structs, functions and `impl` blocks"),
        }
    }
    Ok(Literal::byte_string(&encode(&library)).into_token_stream())
}
