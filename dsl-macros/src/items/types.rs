//! Describes structs and enums to the interpreter and the runtime.

use proc_macro2::TokenStream;
use quote::{ToTokens, format_ident, quote};
use syn::ext::IdentExt;
use syn::punctuated::Punctuated;
use syn::*;

use super::quiet;
use crate::parse::{is_primitive, last_name, lists};
use crate::spot::source;

/// A struct, or an enum with its variants.
pub struct Shape<'a> {
    pub name: &'a Ident,
    pub attributes: &'a [Attribute],
    pub generics: &'a Generics,
    /// For each variant its path, its name, its discriminant and its fields.
    variants: Vec<(TokenStream, &'a Ident, TokenStream, &'a Fields)>,
    /// For an enum, the bytes of its tag.
    tag: Option<TokenStream>,
    default: Option<String>,
}

/// The names in each `#[attribute(..)]`.
fn listed(attributes: &[Attribute], attribute: &str) -> Vec<String> {
    let lists = attributes.iter().filter(|it| it.path().is_ident(attribute));
    let lists = lists
        .filter_map(|it| it.parse_args_with(Punctuated::<Meta, Token![,]>::parse_terminated).ok());
    lists.flatten().map(|it| last_name(it.path())).collect()
}

fn is_conditional(attributes: &[Attribute]) -> bool {
    attributes.iter().any(|it| it.path().is_ident("cfg"))
}

pub fn of_enum(mut item: ItemEnum) -> TokenStream {
    if item.variants.is_empty() || item.variants.iter().any(|it| is_conditional(&it.attrs)) {
        return item.into_token_stream();
    }
    let mut reprs = listed(&item.attrs, "repr");
    let is_bare = item.variants.iter().all(|it| it.fields.is_empty());
    let is_settled = |it: &String| is_primitive(it) || it == "C" || it == "transparent";
    // Only a `repr` says where the tag lies among other bytes.
    if !reprs.iter().any(is_settled) && (!is_bare || !reprs.is_empty()) {
        let is_numbered = item.variants.iter().any(|it| it.discriminant.is_some());
        let ty = format_ident!(
            "{}",
            if is_numbered {
                "isize"
            } else if item.variants.len() > 256 {
                "u16"
            } else {
                "u8"
            }
        );
        item.attrs.push(parse_quote!(#[repr(#ty)]));
        reprs.push(ty.to_string());
    }
    let integer = reprs.iter().find(|it| is_primitive(it)).map(|it| format_ident!("{it}"));
    let tag = match &integer {
        Some(ty) => quote!(::core::mem::size_of::<#ty>()),
        None if reprs.iter().any(|it| it == "C") => {
            quote!(::core::mem::size_of::<::core::ffi::c_int>())
        }
        None if is_bare => quote!(::core::mem::size_of::<Self>()),
        None => quote!(0),
    };
    let (integer, mut base, mut steps) =
        (integer.unwrap_or(format_ident!("isize")), quote!(0), 0i128..);
    let variants = item.variants.iter().map(|Variant { ident, fields, discriminant, .. }| {
        if let Some((_, value)) = discriminant {
            (base, steps) = (quote!(::core::convert::identity::<#integer>(#value) as i128), 0..);
        }
        let step = steps.next();
        (quote!(Self::#ident), ident, quote!(#base + #step), fields)
    });
    let default =
        item.variants.iter().find(|it| it.attrs.iter().any(|it| it.path().is_ident("default")));
    let shape = Shape {
        name: &item.ident,
        attributes: &item.attrs,
        generics: &item.generics,
        variants: variants.collect(),
        tag: Some(tag),
        default: default.map(|it| format!("default {}", it.ident.unraw())),
    };
    let (declared, data) = (shape.declared(None), shape.data());
    quote!(#item #declared #data)
}

impl<'a> Shape<'a> {
    pub fn of_struct(item: &'a ItemStruct) -> Self {
        let variants = vec![(quote!(Self), &item.ident, quote!(0), &item.fields)];
        Self {
            name: &item.ident,
            attributes: &item.attrs,
            generics: &item.generics,
            variants,
            tag: None,
            default: None,
        }
    }

    fn fields(&self) -> impl Iterator<Item = &Field> {
        self.variants.iter().flat_map(|it| it.3)
    }

    /// An `impl` that holds where the `bounds` do. They may be false for any arguments.
    pub fn implement(
        &self,
        before: TokenStream,
        name: TokenStream,
        bounds: &[TokenStream],
        items: TokenStream,
    ) -> TokenStream {
        let mut generics = self.generics.clone();
        let predicates = &mut generics.make_where_clause().predicates;
        predicates.extend(
            bounds.iter().map(|bound| -> WherePredicate { parse_quote!(for<'any> #bound) }),
        );
        let (declared, arguments, bounds) = generics.split_for_impl();
        let (ty, quiet) = (self.name, quiet());
        let conditions = self.attributes.iter().filter(|it| it.path().is_ident("cfg"));
        quote!(#(#conditions)* #quiet #[automatically_derived] #before impl #declared #name for #ty #arguments #bounds { #items })
    }

    pub fn declared(&self, group: Option<TokenStream>) -> Option<TokenStream> {
        if self.fields().any(|it| is_conditional(&it.attrs)) {
            return None;
        }
        let variants = self.variants.iter().map(|(_, name, discriminant, fields)| {
            let (name, fields) = (name.unraw().to_string(), fields.members().map(|it| source(&it)));
            quote!(::nestrel::__private::Variant { name: #name, fields: &[#(#fields),*], discriminant: #discriminant })
        });
        let (name, is_enum) = (self.name.unraw().to_string(), self.tag.is_some());
        let derives = listed(self.attributes, "derive").into_iter().chain(self.default.clone());
        let group = group.map_or(
            quote!(::core::option::Option::None),
            |it| quote!(::core::option::Option::Some(#it)),
        );
        Some(self.implement(quote!(), quote!(::nestrel::__private::Declared), &[], quote! {
            const DECLARATION: ::nestrel::__private::Declaration = ::nestrel::__private::Declaration {
                name: #name,
                classes: &[],
                is_enum: #is_enum,
                variants: &[#(#variants),*],
                derives: &[#(#derives),*],
                method: |name| ::nestrel::__private::own_method!(name),
                group: #group,
            };
        }))
    }

    pub fn data(&self) -> Option<TokenStream> {
        let is_packed = listed(self.attributes, "repr").iter().any(|it| lists("packed simd", it));
        if is_packed
            || self.generics.lifetimes().next().is_some()
            || self.fields().any(|it| is_conditional(&it.attrs))
        {
            return None;
        }
        let private = quote!(::nestrel::__private);
        let types: Vec<_> = self.fields().map(|it| &it.ty).collect();
        let bounds = types
            .iter()
            .filter(|it| !is_primitive(&source(it)))
            .map(|it| quote!(#it: ::nestrel::Data));
        let own = quote!(Self: ::core::marker::Sized + ::core::marker::Send + ::core::marker::Sync + 'static);
        let bounds: Vec<_> = bounds.chain([own]).collect();

        let (mut layouts, mut writes, mut reads, mut builds) =
            (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        for (position, (path, _, _, fields)) in self.variants.iter().enumerate() {
            let (members, types): (Vec<_>, Vec<_>) =
                fields.members().zip(fields.iter().map(|it| &it.ty)).unzip();
            let names: Vec<_> =
                (0..fields.len()).map(|it| format_ident!("field{position}_{it}")).collect();
            let pattern = quote!(#path { #(#members: #names),* });
            layouts.push(quote! {{
                let value = #path { #(#members: #private::zero()),* };
                match &value { #pattern => ::std::vec![#(#private::field(&value, #names)),*], _ => ::std::vec![] }
            }});
            writes.push(quote! {
                match value {
                    #pattern => { #(<#types as ::nestrel::Data>::to_scalars(#names, scalars);)* }
                    _ => { #(#private::absent::<#types>(scalars);)* }
                }
            });
            reads
                .push(quote!(#(let #names = <#types as ::nestrel::Data>::from_scalars(scalars);)*));
            builds.push(pattern);
        }
        let (declaration, positions) =
            (quote!(<Self as #private::Declared>::DECLARATION), 0..builds.len());
        let (paths, numbers) = (self.variants.iter().map(|it| &it.0), positions.clone());
        let (start, tag, write_tag, variant) = match &self.tag {
            Some(bytes) => (
                quote!(#private::Form::tagged(#bytes)),
                quote!(if #bytes == 0 { #private::Tag::None } else { #private::Tag::Leading(#bytes) }),
                quote!(scalars.push(#declaration.tag(match value { #(#paths { .. } => #numbers,)* }));),
                quote!(#private::variant_of(&#declaration, scalars)),
            ),
            None => (
                quote!(#private::Form::EMPTY),
                quote!(#private::Tag::None),
                quote!(),
                quote!(0usize),
            ),
        };
        let data = self.implement(quote!(unsafe), quote!(::nestrel::Data), &bounds, quote! {
            const DATA_FORM: #private::Form = #start #(.and(<#types as ::nestrel::Data>::DATA_FORM))*.of::<Self>();

            fn data_layout() -> #private::Layout {
                #private::Layout::record::<Self>(::core::option::Option::Some(&#declaration), #tag, ::std::vec![#(#layouts),*])
            }

            fn to_scalars(value: &Self, scalars: &mut ::std::vec::Vec<#private::Scalar>) {
                #write_tag
                #(#writes)*
            }

            fn from_scalars(scalars: &mut dyn ::core::iter::Iterator<Item = #private::Scalar>) -> Self {
                let variant = #variant;
                #(#reads)*
                match variant { #(#positions => #builds,)* _ => ::core::unreachable!() }
            }
        });
        let is_data = [quote!(Self: ::nestrel::Data)];
        let item = self.implement(quote!(), quote!(::nestrel::Item), &is_data, quote!());
        let passes = self.implement(
            quote!(),
            quote!(::nestrel::ArrayArg<Self, 0>),
            &is_data,
            quote! {
                fn raw(&self) -> #private::RawArray<'_> {
                    #private::alone(self)
                }
            },
        );
        let passes_mut = self.implement(
            quote!(),
            quote!(::nestrel::ArrayArgMut<Self, 0>),
            &is_data,
            quote! {
                fn raw_mut(&mut self) -> #private::RawArray<'_> {
                    #private::alone_mut(self)
                }
            },
        );
        Some(quote!(#data #item #passes #passes_mut))
    }
}
