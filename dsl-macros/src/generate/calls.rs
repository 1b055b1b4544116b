//! Calls of kernels, and of the few functions of std that a kernel knows.

use std::collections::HashMap;

use quote::{quote, quote_spanned};
use syn::{Expr, ExprCall, Ident, PathArguments, Result, Type, parse_quote};

use super::{Class, Code, Form, Meets, Spot, Translator, source, value_type};
use crate::parse::{Signature, bare, is_primitive, name_of};

/// The type in `Type::item`, as far as spelling can tell.
pub fn owner(expr: &Expr) -> Option<Type> {
    let Expr::Path(expr) = bare(expr) else { return None };
    if let Some(qualified) = &expr.qself {
        return Some((*qualified.ty).clone());
    }
    let mut path = expr.path.clone();
    path.segments.pop();
    path.segments.pop_punct();
    let last = &path.segments.last()?.ident;
    let name = last.to_string();
    if is_primitive(&name) {
        return Some(parse_quote!(#last));
    }
    let is_type = name.starts_with(char::is_uppercase) || name == "f16" || name == "bf16";
    is_type.then(|| parse_quote!(#path))
}

impl Translator {
    pub(super) fn call(&mut self, call: &ExprCall, spot: Spot) -> Result<Code> {
        let Expr::Path(callee) = bare(&call.func) else {
            bail!(call.func, "a kernel calls only other kernels and helpers, by name");
        };
        let arguments: Vec<_> = call.args.iter().collect();
        let mut path = callee.path.clone();
        let names: Vec<_> = path.segments.iter().map(|part| part.ident.to_string()).collect();
        let names: Vec<_> = names.iter().map(String::as_str).collect();
        let last = path.segments.last_mut().expect("a path is never empty");
        if let Some(ty) = owner(&call.func) {
            return self.associated(&ty, &last.ident, &arguments, spot);
        }
        match (&names[..], &arguments[..]) {
            ([.., "mem", "swap"], &[a, b]) => {
                let (a, b) = (self.swapped(a)?, self.swapped(b)?);
                self.classes.expect_like(&a.class, &b, spot);
                return Ok(Code::unit(spot.call("swap", quote!(#a, #b))));
            }
            ([.., "cmp", name @ ("min" | "max")], &[a, b]) => {
                let a = self.scalar(a)?;
                let b = self.scalar_like(&a.class, b)?;
                self.classes.need(&a.class, "Integer", spot, format!("`cmp::{name}`"));
                return Ok(Code::new(
                    Form::Scalar,
                    a.class.clone(),
                    spot.call(name, quote!(#a, #b)),
                ));
            }
            (["std" | "core" | "alloc", ..], _) => bail!(
                call.func,
                "of std's functions a kernel can call `mem::swap`, `mem::replace`, `cmp::min` and \
                 `cmp::max`; wrap a constant expression in `const {{ .. }}`"
            ),
            (["Some" | "Ok" | "Err"], _) => {
                bail!(call.func, "a kernel has no `Option` or `Result`; use a flag or a sentinel")
            }
            ([_], _) => self.callees.push(last.ident.clone()),
            _ => {}
        }
        let generics = std::mem::replace(&mut last.arguments, PathArguments::None);
        if let PathArguments::AngleBracketed(list) = &generics {
            for argument in &list.args {
                if let syn::GenericArgument::Type(Type::Path(ty)) = argument
                    && ty.path.get_ident().is_some_and(|name| self.local(name).is_some())
                {
                    bail!(ty, "sizes come from the arguments' shapes; leave this out of `::<..>`");
                }
            }
        }
        let inline = quote_spanned!(last.ident.span()=> ::inline);
        let siblings = self.siblings.clone();
        let is_callee = |sibling: &&Signature| names.len() == 1 && sibling.name == last.ident;
        let sibling = siblings.iter().find(is_callee).filter(|f| !f.attributes.conditional);
        let (params, result) = match sibling {
            Some(Signature { name, params, .. }) if params.len() != arguments.len() => bail!(
                call,
                "`{name}` takes {} argument(s), and no device, inside a kernel",
                params.len()
            ),
            Some(signature) => self.instantiate(signature, !generics.is_none()),
            None => {
                let mut foreign = || self.classes.fresh(Meets::Foreign);
                (arguments.iter().map(|_| foreign()).collect(), foreign())
            }
        };
        let mut values = Vec::new();
        for (argument, param) in arguments.into_iter().zip(params) {
            let value = self.value(argument)?;
            self.classes.expect_like(&param, &value, Spot::expr(argument));
            values.push(value);
        }
        let tokens = spot.apply(quote!(#path #inline #generics), quote!(#(#values),*));
        Ok(Code::new(Form::Value, result, tokens))
    }

    /// The classes of the parameters and of the result, for one call.
    fn instantiate(&mut self, signature: &Signature, explicit: bool) -> (Vec<Class>, Class) {
        let meets = if explicit { Meets::Foreign } else { Meets::Nothing };
        let generics: HashMap<_, _> = (signature.generics.type_params())
            .map(|generic| (generic.ident.to_string(), self.classes.fresh(meets)))
            .collect();
        let mut class = |ty: &Type| {
            generics.get(source(ty).trim()).cloned().unwrap_or_else(|| self.classes.of_type(ty))
        };
        let params = signature.params.iter().map(|param| param.ty.class(&mut class)).collect();
        (params, signature.result.class(&mut class))
    }

    /// An argument of `mem::swap`. In Rust `&mut r`, for a `let mut r` that holds a reference,
    /// would exchange references and not elements, so that is refused.
    fn swapped(&mut self, argument: &Expr) -> Result<Code> {
        let mut code = self.value(argument)?;
        if let Expr::Reference(reference) = bare(argument)
            && let Some(name) = name_of(&reference.expr)
            && self.local(name).is_some_and(|local| local.mutable)
        {
            if self
                .local(name)
                .and_then(|local| local.class.shape())
                .is_some_and(|shape| shape.reference)
            {
                bail!(
                    argument,
                    "this would exchange references, which cannot be made to point elsewhere; \
                     write `{name}` without `&mut` to exchange elements, or swap the arrays themselves"
                );
            }
            let spot = Spot::expr(argument);
            code.tokens = spot.call("borrow_mut", spot.call("storage", quote!(#name)));
        }
        Ok(code)
    }

    /// `T::name(..)` for an element type `T`.
    fn associated(
        &mut self,
        ty: &Type,
        name: &Ident,
        arguments: &[&Expr],
        spot: Spot,
    ) -> Result<Code> {
        let traits = ["Float", "Integer", "Number", "Signed", "Ord", "Default"];
        let is_trait = traits.contains(&&*source(ty));
        let ty = if is_trait { &parse_quote!(_) } else { ty };
        let (class, value) = (self.classes.of_type(ty), value_type(ty));
        let tokens = match (&*name.to_string(), arguments) {
            ("zero", []) => spot.call_as("integer", ty, quote!("0")),
            ("one", []) => spot.call_as("integer", ty, quote!("1")),
            ("default", []) => spot.call_as("never", value, quote!()),
            ("from" | "from_usize", [argument]) => {
                spot.call_as("cast", ty, self.scalar(argument)?.tokens)
            }
            ("from_f32" | "from_f64" | "from_bits", [argument]) => {
                let source = match &name.to_string()["from_".len()..] {
                    "bits" => self.classes.fresh(Meets::Foreign),
                    float => self.classes.named(float),
                };
                spot.apply(quote!(<#value>::#name), self.scalar_like(&source, argument)?.tokens)
            }
            (_, [receiver, rest @ ..]) => {
                let mut code = self.scalar_like(&class, receiver)?;
                code.tokens = Spot::expr(receiver).call_as("typed", value, code.tokens);
                return self.scalar_method(code, name, rest, spot);
            }
            _ => bail!(
                name,
                "no function `{name}` in a kernel; name a constant such as `MAX`, \
                 or make an array as in `[0.0; N]`"
            ),
        };
        Ok(Code::new(Form::Scalar, class, tokens))
    }
}
