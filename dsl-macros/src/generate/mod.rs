//! Translates a kernel's body into calls of the builder.
//!
//! The output is flat: a loop is `begin_loop(..); body; end_loop();`, with no closure, and every
//! value is `Copy` and has no lifetime. That keeps rustc's time linear in the size of a kernel.

mod arrays;
mod calls;
mod choices;
mod classes;
mod control;
mod expressions;
mod function;
mod macros;
mod methods;
mod patterns;
mod spot;
mod statements;

use std::collections::HashMap;

use classes::{Class, Classes, Meets};
pub use function::items;
use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, format_ident, quote};
use spot::Spot;
use syn::{Expr, Ident, Result};

use crate::parse::{MAX_DEPTH, Scalars, too_deep};

/// A translated expression.
struct Code {
    tokens: TokenStream,
    class: Class,
    form: Form,
}

#[derive(Clone, Copy, PartialEq)]
enum Form {
    /// Known to be a scalar value.
    Scalar,
    /// A value of any kind.
    Value,
    /// Perhaps a variable or an element, which has yet to be read.
    Place,
    /// Has no value, since it always jumps or panics.
    Diverges,
}

impl Code {
    fn new(form: Form, class: Class, tokens: TokenStream) -> Self {
        Self { tokens, class, form }
    }

    fn unit(tokens: TokenStream) -> Self {
        Self::new(Form::Value, Class::UNIT, tokens)
    }

    fn diverging(tokens: TokenStream) -> Self {
        Self::new(Form::Diverges, Class::UNIT, tokens)
    }

    fn diverges(&self) -> bool {
        self.form == Form::Diverges
    }

    /// The expression as a value, of any kind.
    fn read(self, spot: Spot) -> Self {
        let tokens = match self.form {
            Form::Scalar | Form::Value => return self,
            Form::Place => spot.call("read", self.tokens),
            Form::Diverges => {
                let never = spot.call("never", quote!());
                spot.block(quote!(#self; #never))
            }
        };
        Self::new(Form::Value, self.class, tokens)
    }

    fn scalar(self, spot: Spot) -> Self {
        let tokens = match self.form {
            Form::Scalar => return self,
            Form::Value | Form::Place => spot.call("scalar", self.tokens),
            Form::Diverges => {
                let never = spot.call_as("never", value_type(quote!(_)), quote!());
                spot.block(quote!(#self; #never))
            }
        };
        Self::new(Form::Scalar, self.class, tokens)
    }
}

impl ToTokens for Code {
    fn to_tokens(&self, tokens: &mut TokenStream) {
        self.tokens.to_tokens(tokens);
    }
}

/// Whether the value of an expression is used.
#[derive(Clone, Copy, PartialEq)]
enum Want {
    Value,
    Effect,
}

#[derive(Clone)]
struct Local {
    /// Its name in the generated code, where that is another.
    renamed: Option<Ident>,
    class: Class,
    form: Form,
    mutable: bool,
}

#[derive(Default)]
struct Translator {
    /// For each name, its bindings from the outermost in.
    locals: HashMap<String, Vec<Local>>,
    /// The names in scope, in the order of their binding.
    bound: Vec<String>,
    targets: Vec<control::Target>,
    classes: Classes,
    /// What an earlier translation of the same kernel found out about the classes.
    flexible: Vec<bool>,
    /// The functions that are called by a bare name.
    callees: Vec<Ident>,
    temporaries: usize,
    depth: usize,
}

impl Translator {
    fn temporary(&mut self, spot: Spot) -> Ident {
        self.temporaries += 1;
        format_ident!("_t{}", self.temporaries, span = Span::mixed_site().located_at(spot.first))
    }

    fn declare(&mut self, name: &Ident, local: Local) {
        self.locals.entry(name.to_string()).or_default().push(local);
        self.bound.push(name.to_string());
    }

    fn local(&self, name: &Ident) -> Option<&Local> {
        self.locals.get(&name.to_string())?.last()
    }

    fn scoped<R>(&mut self, inside: impl FnOnce(&mut Self) -> R) -> R {
        let outside = self.bound.len();
        let result = inside(self);
        for name in self.bound.split_off(outside) {
            self.locals.entry(name).or_default().pop();
        }
        result
    }

    fn expr(&mut self, expr: &Expr, want: Want) -> Result<Code> {
        let spot = Spot::expr(expr);
        if self.depth > MAX_DEPTH {
            return Err(too_deep(spot.first));
        }
        self.depth += 1;
        let code = self.translate(expr, spot, want);
        self.depth -= 1;
        code
    }

    fn place(&mut self, expr: &Expr) -> Result<Code> {
        let code = self.expr(expr, Want::Value)?;
        Ok(if code.diverges() { code.scalar(Spot::expr(expr)) } else { code })
    }

    fn value(&mut self, expr: &Expr) -> Result<Code> {
        Ok(self.expr(expr, Want::Value)?.read(Spot::expr(expr)))
    }

    fn scalar(&mut self, expr: &Expr) -> Result<Code> {
        Ok(self.expr(expr, Want::Value)?.scalar(Spot::expr(expr)))
    }

    /// A scalar that must have the type `ty`.
    fn typed(&mut self, expr: &Expr, ty: TokenStream) -> Result<TokenStream> {
        let code = self.scalar(expr)?;
        Ok(Spot::expr(expr).call_as("typed", value_type(ty), code.tokens))
    }

    fn usize(&mut self, expr: &Expr) -> Result<TokenStream> {
        self.typed(expr, quote!(usize))
    }

    fn bool(&mut self, expr: &Expr) -> Result<TokenStream> {
        self.typed(expr, quote!(bool))
    }

    /// A scalar of a primitive type.
    fn primitive(&mut self, tokens: TokenStream) -> Code {
        Code::new(Form::Scalar, self.classes.fresh(Meets::Nothing), tokens)
    }

    /// Puts `class` in the one that is being gathered.
    fn gather(&mut self, gathered: &mut Option<Class>, class: &Class) {
        match gathered {
            Some(earlier) => self.classes.unify(earlier, class),
            None => *gathered = Some(class.clone()),
        }
    }
}

fn value_type(element: impl ToTokens) -> TokenStream {
    quote!(::nestrel::builder::Value<#element>)
}

impl Scalars {
    /// The type with `leaf` applied to each scalar.
    fn map(&self, leaf: &mut impl FnMut(&syn::Type) -> TokenStream) -> TokenStream {
        match self {
            Self::One(ty) => leaf(ty),
            Self::Tuple(fields) => {
                let fields: Vec<_> = fields.iter().map(|field| field.map(leaf)).collect();
                quote!((#(#fields,)*))
            }
        }
    }

    fn plain(&self) -> TokenStream {
        self.map(&mut |ty| quote!(#ty))
    }

    fn values(&self) -> TokenStream {
        self.map(&mut |ty| value_type(ty))
    }

    fn form(&self) -> Form {
        if matches!(self, Self::One(_)) { Form::Scalar } else { Form::Value }
    }
}

/// The source of an expression, for a message.
fn source(tokens: &impl ToTokens) -> String {
    let tight = [(" [", "["), (" (", "("), (" . ", "."), (" :: ", "::"), (" ,", ","), ("! ", "!")];
    let mut text = tokens.to_token_stream().to_string().replace('\n', " ");
    for (loose, tight) in tight {
        let after_operator = |before: &str| before.ends_with(|c| "+-*/%&|^<>=,".contains(c));
        let pieces: Vec<_> = text.split(loose).collect();
        let mut joined = pieces[0].to_owned();
        for piece in &pieces[1..] {
            joined += if after_operator(&joined) && loose != "! " { loose } else { tight };
            joined += piece;
        }
        text = joined;
    }
    text
}
