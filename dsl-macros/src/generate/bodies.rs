//! The bodies of the functions that a kernel becomes.

use proc_macro2::TokenStream;
use quote::quote;
use syn::ext::IdentExt;
use syn::{Ident, ItemFn, Result};

use super::control::{Jump, finish};
use super::function::{hidden, size_variable};
use super::{Code, Form, Local, Spot, Translator, Want};
use crate::parse::{Holder, Param, Signature, Ty};

pub struct Bodies {
    /// Declares the parameters of a whole kernel.
    pub declare: TokenStream,
    /// Checks the arguments of an inlined call.
    pub check: TokenStream,
    /// Records the user's statements.
    pub record: TokenStream,
}

impl Translator {
    pub(super) fn bodies(&mut self, signature: &Signature, function: &ItemFn) -> Result<Bodies> {
        self.classes.declare_generics(&signature.generics);
        for size in &signature.sizes {
            let (renamed, class) = (Some(size_variable(&size.name)), self.classes.named("usize"));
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
        let form = if let Ty::Scalars(ty) = ty { ty.form() } else { Form::Value };
        Code::new(form, self.classes.of_any(ty), quote!(#name))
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
        let class = Some(self.classes.of_scalars(result));
        let (mut target, body) =
            self.target(Jump::Return, None, class, spot, |this| this.block(&function.block, want))?;
        if want == Want::Value
            && matches!(&body.class, super::Class::Tuple(fields) if fields.is_empty())
            && !body.diverges()
        {
            bail!(
                function.sig.output,
                "the body gives no value; end it with an expression and no `;`"
            );
        }

        let (label, text, own) =
            (&target.variable, name.unraw().to_string(), signature.builder_attributes());
        let begin = spot.call_as("begin_function", result.values(), quote!(#text, #own));
        let tail = match function.block.stmts.last() {
            Some(syn::Stmt::Expr(tail, None)) if want == Want::Value => Spot::expr(tail),
            _ => spot,
        };
        let end = finish("end_function", label, &body, tail);
        if !body.diverges() {
            self.gather(&mut target.class, &body.class, tail);
        }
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
