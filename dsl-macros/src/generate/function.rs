//! The items that one kernel becomes.
//!
//! ```text
//! fn name(device, ..) -> Result<R>      what the host calls
//! enum name {}                          so that one `use` also brings:
//! name::kernel() -> Kernel              declares the parameters, and records the body
//! name::inline(..) -> R                 checks a caller's shapes, and records the body
//! ```

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, format_ident, quote};
use syn::ext::IdentExt;
use syn::{GenericParam, Ident, Item, ItemFn, Result};

use super::control::{Jump, finish};
use super::{Code, Form, Local, Meets, Spot, Translator, Want, value_type};
use crate::parse::{Holder, Param, Scalars, Signature, Ty};

/// Expands each function, and leaves other items as they are.
pub fn items(items: Vec<Item>) -> TokenStream {
    let (mut tokens, mut calls) = (quote!(), Vec::new());
    for item in items {
        let Item::Fn(function) = &item else {
            item.to_tokens(&mut tokens);
            continue;
        };
        match kernel(function) {
            Ok((generated, callees)) => {
                tokens.extend(generated);
                calls.push((function.sig.ident.clone(), callees));
            }
            Err(error) => tokens.extend(error.into_compile_error()),
        }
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

/// The bodies of the generated functions.
#[derive(Default)]
struct Bodies {
    declare: TokenStream,
    check: TokenStream,
    record: TokenStream,
}

fn hidden(name: &str) -> Ident {
    Ident::new(name, Span::mixed_site())
}

/// A size's variable, named so that no outer `const N` can take its place.
fn size_variable(size: &Ident) -> Ident {
    format_ident!("_size_{}", size.unraw(), span = Span::mixed_site())
}

/// The generated items, and the functions that the kernel calls.
fn kernel(function: &ItemFn) -> Result<(TokenStream, Vec<Ident>)> {
    let signature = Signature::parse(function)?;
    let mut translator = Translator::default();
    let mut bodies = translator.bodies(&signature, function);
    if let Some(flexible) = translator.classes.flexible() {
        bodies = Translator { flexible, ..Translator::default() }.bodies(&signature, function);
    }
    // The items exist even so, or every use of the kernel would add an error of its own.
    let bodies = bodies.unwrap_or_else(|error| {
        let (error, never) = (error.into_compile_error(), quote!(::core::unreachable!()));
        Bodies { declare: never.clone(), check: never.clone(), record: quote!(#error #never) }
    });
    let (host, companion) = (host(&signature, function), companion(&signature, function, bodies));
    Ok((quote!(#host #companion), translator.callees))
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

    fn builder_attributes(&self) -> TokenStream {
        let own = &self.attributes.own;
        quote!(<::nestrel::builder::Attributes as ::core::default::Default>::default()#(.#own())*)
    }

    fn call_record(&self) -> TokenStream {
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

impl Translator {
    fn bodies(&mut self, signature: &Signature, function: &ItemFn) -> Result<Bodies> {
        for size in &signature.sizes {
            let (renamed, class) =
                (Some(size_variable(&size.name)), self.classes.fresh(Meets::Nothing));
            self.declare(&size.name, Local { renamed, class, form: Form::Scalar, mutable: false });
        }
        let (declare, check) = self.scoped(|this| {
            for param in &signature.params {
                let Code { class, form, .. } = this.param(param);
                this.declare(&param.name, Local { renamed: None, class, form, mutable: false });
            }
            Result::Ok((this.declarations(signature)?, this.checks(signature)?))
        })?;
        Ok(Bodies { declare, check, record: self.record(signature, function)? })
    }

    fn param(&mut self, Param { name, ty, .. }: &Param) -> Code {
        match ty {
            Ty::Scalars(ty) => Code::new(ty.form(), self.classes.of_scalars(ty), quote!(#name)),
            Ty::Array(ty) => {
                Code::new(Form::Value, self.classes.of_type(&ty.element), quote!(#name))
            }
        }
    }

    /// Declares the sizes, then the scalars, on which any extent may depend, and then the arrays.
    fn declarations(&mut self, signature: &Signature) -> Result<TokenStream> {
        let (builder, spot) = (hidden("_builder"), Spot::from(signature.name.span()));
        let (mut scalars, mut arrays) = (quote!(), quote!());
        for size in &signature.sizes {
            let (variable, text) = (size_variable(&size.name), size.name.unraw().to_string());
            scalars.extend(quote!(let #variable = #builder.size(#text);));
        }
        for (position, Param { name, ty, .. }) in signature.params.iter().enumerate() {
            let (spot, text) = (Spot::from(name.span()), name.unraw().to_string());
            let position = spot.call("position", quote!(#position));
            let array = match ty {
                Ty::Array(array) => array,
                Ty::Scalars(ty) => {
                    let declared = spot.call_as("scalar_param", ty.values(), quote!(#text));
                    scalars.extend(quote!(#position; let #name = #declared;));
                    continue;
                }
            };
            let mut shape = Vec::new();
            for (axis, extent) in array.extents.iter().enumerate() {
                let open =
                    if axis == 0 { format!("{text}.len()") } else { format!("{text}.{axis}") };
                shape.push(match extent {
                    Some(extent) => self.usize(extent)?,
                    None => quote!(#builder.size(#open)),
                });
            }
            let method = if array.holder == Holder::Mutable { "array_mut" } else { "array" };
            let (method, view) = (Ident::new(method, name.span()), array.view());
            arrays.extend(
                quote!(#position; let #name: #view = #builder.#method(#text, [#(#shape),*]);),
            );
        }
        let (arrays, record) = (declaring(arrays, spot), signature.call_record());
        Ok(quote!(#scalars #arrays #record))
    }

    /// Takes the sizes from a caller's arguments, and checks the other extents.
    fn checks(&mut self, signature: &Signature) -> Result<TokenStream> {
        let (mut bindings, mut checks) = (quote!(), quote!());
        for (position, Param { name, ty, .. }) in signature.params.iter().enumerate() {
            let spot = Spot::from(name.span());
            let converted = match ty {
                Ty::Scalars(ty) => spot.call_as("typed", ty.values(), quote!(#name)),
                Ty::Array(array) => {
                    let purpose = format!("`{name}` of `{}`", signature.name);
                    let sizes = &signature.sizes;
                    let is_source =
                        |axis| sizes.iter().any(|s| (s.param, s.axis) == (position, axis));
                    checks.extend(self.expect_shape(name, array, &purpose, is_source)?);
                    array.convert(quote!(#name), spot)
                }
            };
            bindings.extend(quote!(let #name = #converted;));
        }
        for size in &signature.sizes {
            let (variable, array, axis) =
                (size_variable(&size.name), &signature.params[size.param].name, size.axis);
            bindings.extend(quote!(let #variable = #array.extent(#axis);));
        }
        let (checks, record) =
            (declaring(checks, signature.name.span().into()), signature.call_record());
        Ok(quote!(#bindings #checks #record))
    }

    fn record(&mut self, signature: &Signature, function: &ItemFn) -> Result<TokenStream> {
        let Signature { name, params, result, .. } = signature;
        let (spot, mut bindings) = (Spot::from(name.span()), quote!());
        for param in params {
            let value = self.param(param);
            let binding = self.bind(&param.pattern, value, false, param.name.span().into())?;
            // A parameter that only gives a shape is in use too.
            bindings.extend(quote!(#[allow(unused_variables)] #binding));
        }
        let want = if result.is_unit() { Want::Effect } else { Want::Value };
        let (mut target, body) =
            self.target(Jump::Return, None, spot, |this| this.block(&function.block, want))?;
        if want == Want::Value
            && matches!(&body.class, super::Class::Tuple(fields) if fields.is_empty())
            && !body.diverges()
        {
            bail!(
                function.sig.output,
                "the body gives no value; end it with an expression and no `;`"
            );
        }
        for class in [self.classes.of_scalars(result), body.class.clone()] {
            self.gather(&mut target.class, &class);
        }
        let (label, text, own) =
            (&target.variable, name.unraw().to_string(), signature.builder_attributes());
        let begin = spot.call_as("begin_function", result.values(), quote!(#text, #own));
        let tail = match function.block.stmts.last() {
            Some(syn::Stmt::Expr(tail, None)) if want == Want::Value => Spot::expr(tail),
            _ => spot,
        };
        let end = finish("end_function", label, &body, tail);
        Ok(quote! {
            let ::core::option::Option::Some(#label) = #begin else {
                return ::nestrel::__private::never();
            };
            #bindings
            #end
        })
    }
}

fn declaring(statements: TokenStream, spot: Spot) -> TokenStream {
    let [on, off] = [true, false].map(|state| spot.call("declaring", quote!(#state)));
    quote!(#on; #statements #off;)
}
