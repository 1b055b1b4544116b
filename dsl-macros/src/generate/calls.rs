//! Calls of kernels, and of the few functions of std that a kernel knows.

use quote::{quote, quote_spanned};
use syn::{Expr, ExprCall, Ident, PathArguments, Result, Type, parse_quote};

use super::{Code, Form, Meets, Spot, Translator, value_type};
use crate::parse::{bare, is_primitive, name_of};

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
                self.classes.unify(&a.class, &b.class);
                return Ok(Code::unit(spot.call("swap", quote!(#a, #b))));
            }
            ([.., "cmp", name @ ("min" | "max")], &[a, b]) => {
                let (a, b) = (self.scalar(a)?, self.scalar(b)?);
                self.classes.unify(&a.class, &b.class);
                return Ok(Code::new(
                    Form::Scalar,
                    a.class.clone(),
                    spot.call(name, quote!(#a, #b)),
                ));
            }
            (["std" | "core" | "alloc", ..], _) => bail!(
                call.func,
                "of std's functions a kernel can call `mem::swap(a, b)`, `cmp::min(a, b)` and \
                 `cmp::max(a, b)`; wrap a constant expression in `const {{ .. }}`"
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
        let mut values = Vec::new();
        for argument in arguments {
            let (value, foreign) = (self.value(argument)?, self.classes.fresh(Meets::Foreign));
            self.classes.unify(&value.class, &foreign);
            values.push(value);
        }
        let tokens = spot.apply(quote!(#path #inline #generics), quote!(#(#values),*));
        Ok(Code::new(Form::Value, self.classes.fresh(Meets::Foreign), tokens))
    }

    /// An argument of `mem::swap`. In Rust `&mut r`, for a `let mut r` that holds a reference,
    /// would exchange references and not elements, so that is refused.
    fn swapped(&mut self, argument: &Expr) -> Result<Code> {
        let mut code = self.value(argument)?;
        if let Expr::Reference(reference) = bare(argument)
            && let Some(name) = name_of(&reference.expr)
            && self.local(name).is_some_and(|local| local.mutable)
        {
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
        let is_trait = traits.contains(&&*super::source(ty));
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
                spot.apply(quote!(<#value>::#name), self.scalar(argument)?.tokens)
            }
            (_, [receiver, rest @ ..]) => {
                let mut code = self.scalar(receiver)?;
                self.classes.unify(&class, &code.class);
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
