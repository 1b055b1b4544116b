//! Structs, of which those that hold references are groups of arrays.
//!
//! One with sizes is no plain Rust. On the host each of its arrays gets a type parameter, so that it can
//! hold any argument, and the defaults are the types that shadows see.

use nestrel_syntax::Dialect;
use proc_macro2::TokenStream;
use quote::{format_ident, quote};
use syn::*;

use super::Surroundings;
use super::types::Shape;
use crate::parse::{ArrayType, Holder, Param, Signature, mentions};
use crate::translate::Translator;

pub fn expand(mut item: ItemStruct, around: &Surroundings) -> Result<TokenStream> {
    let in_extent = |name: &Ident| {
        let types = item.fields.iter().filter_map(|it| ArrayType::parse(&it.ty).ok());
        types.flat_map(|it| it.extents).flatten().any(|it| crate::parse::name_of(&it) == Some(name))
    };
    let has_sizes = item.generics.type_params().any(|it| in_extent(&it.ident));
    let signature = fields_as_params(&item, has_sizes);
    let signature = match signature {
        Err(error) if has_sizes => return Err(error),
        Ok(signature)
            if has_sizes
                || item.generics.lifetimes().next().is_some() && signature.host_can_call() =>
        {
            signature
        }
        _ => {
            let shape = Shape::of_struct(&item);
            let (declared, data) = (shape.declared(None), shape.data());
            return Ok(quote!(#item #declared #data));
        }
    };
    let source = Translator::new(Dialect::Kernel, &signature, around).source(&parse_quote!({}))?;

    let mut marker = quote!(Self);
    let mut holders: Vec<_> = item
        .fields
        .iter()
        .map(|it| if let Type::Reference(to) = &it.ty { (*to.elem).clone() } else { it.ty.clone() })
        .collect();
    if has_sizes {
        let lifetime =
            item.generics.lifetimes().next().map_or(parse_quote!('a), |it| it.lifetime.clone());
        let others: Vec<_> = signature
            .generics
            .params
            .iter()
            .filter(|it| !matches!(it, GenericParam::Lifetime(_)))
            .collect();
        let (name, arguments) =
            (&item.ident, signature.turbofish().into_iter().skip(3).collect::<TokenStream>());
        marker = quote!(#name<'static, #arguments);
        item.generics.params = parse_quote!(#lifetime, #(#others,)*);
        for (position, (field, param)) in item.fields.iter_mut().zip(&signature.params).enumerate()
        {
            if let Ok(Type::Reference(mut usual)) = parse2(signature.declared(&param.ty)) {
                let (holder, inner) = (format_ident!("Array{position}"), &usual.elem);
                item.generics.params.push(parse_quote!(#holder: ?::core::marker::Sized = #inner));
                holders[position] = parse_quote!(#holder);
                (*usual.elem, usual.lifetime) = (parse_quote!(#holder), Some(lifetime.clone()));
                field.ty = usual.into();
            }
        }
    }

    let private = quote!(::nestrel::__private);
    let (mut bounds, mut shared, mut unique) = (Vec::new(), Vec::new(), Vec::new());
    for ((member, holder), Param { ty, .. }) in
        item.fields.members().zip(holders).zip(&signature.params)
    {
        let (element, rank) = (&ty.element, ty.extents.len());
        let pass = quote!(#private::Passes::<#element, #rank>::pass(&*self.#member, all););
        let (bound, as_shared, as_unique) = match ty.holder {
            Holder::Owned => (
                quote!(#private::ByValue),
                quote!(#private::ByValue::lend(&self.#member, all);),
                quote!(#private::ByValue::lend_mut(&mut self.#member, all);),
            ),
            Holder::Shared => (quote!(#private::Passes<#element, #rank>), pass.clone(), pass),
            Holder::Mutable => (
                quote!(#private::PassesMut<#element, #rank>),
                pass,
                quote!(#private::PassesMut::<#element, #rank>::pass_mut(&mut *self.#member, all);),
            ),
        };
        bounds.push(quote!(#holder: #bound));
        shared.push(as_shared);
        unique.push(as_unique);
    }
    let shape = Shape::of_struct(&item);
    let all = quote!(all: &mut ::std::vec::Vec<::nestrel::Arg<'all>>);
    let impls = [
        (
            quote!(ByValue),
            quote! {
                fn lend<'all>(&'all self, #all) { #(#shared)* }
                fn lend_mut<'all>(&'all mut self, #all) { #(#unique)* }
            },
        ),
        (quote!(Passes<#marker, 0>), quote!(fn pass<'all>(&'all self, #all) { #(#shared)* })),
        (
            quote!(PassesMut<#marker, 0>),
            quote!(fn pass_mut<'all>(&'all mut self, #all) { #(#unique)* }),
        ),
    ];
    let impls = impls
        .map(|(name, items)| shape.implement(quote!(), quote!(#private::#name), &bounds, items));
    let declared = shape.declared(Some(source));
    Ok(quote!(#item #declared #(#impls)*))
}

/// The signature of a kernel with a parameter for each field.
fn fields_as_params(item: &ItemStruct, has_sizes: bool) -> Result<Signature> {
    let ItemStruct { ident, generics, fields, .. } = item;
    let names = fields
        .iter()
        .zip(0usize..)
        .map(|(field, position)| field.ident.clone().unwrap_or(format_ident!("field{position}")));
    let (types, bounds) = (fields.iter().map(|it| &it.ty), &generics.where_clause);
    if let Some(field) = fields.iter().find(|it| {
        mentions(&it.ty, &|name| name == "Self")
            || it.attrs.iter().any(|it| it.path().is_ident("cfg"))
    }) {
        bail!(field, "a field of a group of arrays can be neither conditional nor `Self`");
    }
    let function: ItemFn = parse_quote!(fn #ident #generics(#(#names: #types),*) #bounds {});
    if has_sizes {
        Signature::kernel(&function)
    } else {
        Signature::plain(Default::default(), &function.sig)
    }
}
