//! `impl` blocks and traits, whose methods stay as they are for the host and get twins.

use nestrel_syntax::Dialect;
use proc_macro2::TokenStream;
use quote::{ToTokens, quote};
use syn::*;

use super::helpers::{for_the_host, twin_params};
use super::{Surroundings, quiet};
use crate::parse::{Attributes, Signature, last_name, lists, ungrouped};
use crate::translate::{Translator, twin_name};

/// The traits of std that kernels call, and the one method of each that they need.
const OPERATORS: &[(&str, &str)] = &[
    ("Add Sub Mul Div Rem Neg Not BitAnd BitOr BitXor Shl Shr Index IndexMut Deref DerefMut", ""),
    ("AddAssign SubAssign MulAssign DivAssign RemAssign ShlAssign ShrAssign", ""),
    ("BitAndAssign BitOrAssign BitXorAssign From Default IntoIterator Sum Product", ""),
    ("PartialEq", "eq"),
    ("PartialOrd", "partial_cmp"),
    ("Ord", "cmp"),
    ("Iterator", "next"),
];

/// Traits that are surely not marked, so that their implementations are only for the host.
pub const FOREIGN: &str = "Debug Display Clone Copy Eq Hash Error Drop FromStr AsRef AsMut Borrow BorrowMut \
    Into TryFrom TryInto ToString ToOwned Extend FromIterator ExactSizeIterator DoubleEndedIterator Write Read \
    LowerHex UpperHex Binary LowerExp Serialize Deserialize Distribution Zero One Future Hasher";

fn is_generic(generics: &Generics) -> bool {
    generics.params.len() > generics.lifetimes().count()
}

/// The twin of a method, which has `body` inside unless it is only declared.
fn twin(
    signature: &Signature,
    in_generic_block: bool,
    sized: bool,
    body: TokenStream,
) -> TokenStream {
    let (name, params) = (twin_name(&signature.name), twin_params(signature, in_generic_block));
    let mut generics = signature.generics.clone();
    if sized {
        generics.make_where_clause().predicates.push(parse_quote!(Self: ::core::marker::Sized));
    }
    let bounds = &generics.where_clause;
    quote!(fn #name #generics(&self, #params) -> impl ::nestrel::__private::Twin #bounds { #body })
}

fn marks(signature: &Signature) -> TokenStream {
    let (forwarded, quiet) = (&signature.attributes.forwarded, quiet());
    quote!(#[doc(hidden)] #forwarded #quiet)
}

pub fn of_impl(mut block: ItemImpl, around: &Surroundings) -> Result<TokenStream> {
    let path = block.trait_.as_ref().map(|(_, path, _)| path.clone());
    let name = path.as_ref().map(last_name).filter(|name| !around.traits.contains(name));
    let operator = name.as_ref().and_then(|name| OPERATORS.iter().find(|row| lists(row.0, name)));
    let is_std =
        path.as_ref().is_some_and(|it| lists("std core alloc", &it.segments[0].ident.to_string()));
    let is_unsized = path.is_some()
        && matches!(ungrouped(&block.self_ty), Type::Slice(_) | Type::TraitObject(_));
    let is_foreign = is_std || name.as_ref().is_some_and(|name| lists(FOREIGN, name));
    if is_unsized || operator.is_none() && (is_foreign || block.unsafety.is_some()) {
        return Ok(block.into_token_stream());
    }

    let (mut twins, mut beside) = (Vec::new(), quote!());
    let header = ItemImpl { items: Vec::new(), ..block.clone() };
    for item in &mut block.items {
        let ImplItem::Fn(method) = item else { continue };
        let signature = Signature::plain(Attributes::of_method(&mut method.attrs)?, &method.sig);
        let body = method.block.clone();
        for_the_host(&mut method.block);
        let Ok(signature) = signature else { continue };
        match (operator, &path) {
            (Some((_, wanted)), Some(path)) if wanted.is_empty() || signature.name == wanted => {
                beside.extend(of_operator(&header, path, signature, &body, around)?);
            }
            (Some(_), _) => {}
            (None, _) => {
                let source = Translator::new(Dialect::Plain, &signature, around).source(&body)?;
                let in_generic_block = path.is_some() || is_generic(&header.generics);
                let (marks, visibility) = (marks(&signature), &method.vis);
                let twin = twin(&signature, in_generic_block, false, source);
                twins.push(ImplItem::Verbatim(quote!(#marks #visibility #twin)));
            }
        }
    }
    if path.is_some() && operator.is_none() {
        twins.push(parse_quote!(
            fn is_marked_for_kernels() -> bool {
                true
            }
        ));
    }
    block.items.extend(twins);
    Ok(quote!(#block #beside))
}

fn of_operator(
    header: &ItemImpl,
    path: &Path,
    mut signature: Signature,
    body: &Block,
    around: &Surroundings,
) -> Result<TokenStream> {
    let last = path.segments.last().expect("a path is never empty");
    let right = match &last.arguments {
        PathArguments::AngleBracketed(list) => list.args.to_token_stream(),
        _ => quote!(Self),
    };
    if let (true, [param]) = (signature.is_generic(), &mut signature.params[..]) {
        // The iterator of `sum`, which the interpreter does not tell from any other.
        param.written = parse_quote!(::core::iter::Empty<#right>);
    }
    let mut qualify = Qualify(path);
    visit_mut::VisitMut::visit_type_mut(&mut qualify, &mut signature.result);
    let mut body = body.clone();
    visit_mut::VisitMut::visit_block_mut(&mut qualify, &mut body);
    let source = Translator::new(Dialect::Plain, &signature, around).source(&body)?;
    let ItemImpl { generics, self_ty, attrs, .. } = header;
    let (bounds, name, quiet) = (&generics.where_clause, &last.ident, quiet());
    let conditions = attrs.iter().filter(|it| it.path().is_ident("cfg"));
    Ok(quote! {
        #(#conditions)*
        #quiet
        impl #generics ::nestrel::__private::Operator<::nestrel::__private::operators::#name, #right> for #self_ty #bounds {
            const SOURCE: ::nestrel::__private::Source = #source;
        }
    })
}

/// Writes out `Self::Output` and its kin, for use outside their `impl`.
struct Qualify<'a>(&'a Path);

impl visit_mut::VisitMut for Qualify<'_> {
    fn visit_type_mut(&mut self, ty: &mut Type) {
        visit_mut::visit_type_mut(self, ty);
        if let Type::Path(TypePath { qself: None, path }) = ty
            && let [first, name] = Vec::from_iter(&path.segments)[..]
            && first.ident == "Self"
        {
            let mut owner = self.0.clone();
            let last = &mut owner.segments.last_mut().expect("a path is never empty");
            // These two inherit their type.
            if let Some(base) = last.ident.to_string().strip_suffix("Mut") {
                let (base, arguments) = (Ident::new(base, last.ident.span()), &last.arguments);
                owner = parse_quote!(::core::ops::#base #arguments);
            }
            *ty = parse_quote!(<Self as #owner>::#name);
        }
    }

    fn visit_item_mut(&mut self, _: &mut Item) {}
}

/// A provided method serves only implementations that are marked, since any other may replace it.
pub fn of_trait(mut declaration: ItemTrait, around: &Surroundings) -> Result<TokenStream> {
    let name = &declaration.ident;
    let (_, arguments, _) = declaration.generics.split_for_impl();
    let is_marked = quote!(<Self as #name #arguments>::is_marked_for_kernels());
    let mut twins = Vec::new();
    for item in &mut declaration.items {
        let TraitItem::Fn(method) = item else { continue };
        let signature = Signature::plain(Attributes::of_method(&mut method.attrs)?, &method.sig);
        let body = method.default.clone();
        method.default.iter_mut().for_each(for_the_host);
        let Ok(signature) = signature else { continue };
        let source = match body {
            Some(body) => {
                let source = Translator::new(Dialect::Plain, &signature, around).source(&body)?;
                quote!(::nestrel::__private::provided(|| #is_marked, #source))
            }
            None => quote!(::nestrel::__private::Unmarked),
        };
        let (marks, twin) = (marks(&signature), twin(&signature, true, true, source));
        twins.push(TraitItem::Verbatim(quote!(#marks #twin)));
    }
    declaration.items.extend(twins);
    declaration.items.push(parse_quote! {
        #[doc(hidden)]
        #[allow(dead_code, clippy::must_use_candidate)]
        fn is_marked_for_kernels() -> bool where Self: ::core::marker::Sized { false }
    });
    Ok(declaration.into_token_stream())
}
