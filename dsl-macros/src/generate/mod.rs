//! Translates a kernel's body into calls of the builder.
//!
//! A loop becomes `begin_loop(..); body; end_loop();`, and every value is `Copy` and has no
//! lifetime. With long blocks cut into sections, rustc's time is linear in the size of a kernel.

mod arrays;
mod bodies;
mod calls;
mod choices;
mod classes;
mod control;
mod expressions;
mod function;
mod macros;
mod methods;
mod patterns;
mod rules;
mod spot;
mod statements;
mod tuples;

use std::collections::HashMap;
use std::rc::Rc;

use classes::{Class, Classes, Known, Meets, Shape, Spelling};
pub use function::items;
use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, format_ident, quote};
use spot::Spot;
use syn::{Expr, Ident, Result};

use crate::parse::{Attributes, MAX_DEPTH, Scalars, Signature, Site, too_deep};

/// A translated expression.
#[derive(Clone)]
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

    /// The same value, once it has been bound to `name`.
    fn named(&self, name: &Ident) -> Self {
        Self::new(self.form, self.class.clone(), quote!(#name))
    }

    fn dereferenced(self, spot: Spot) -> Self {
        let class = self.class.reshaped(|shape| Shape { reference: false, ..shape });
        Self::new(Form::Place, class, spot.call("deref", self.tokens))
    }

    fn diverges(&self) -> bool {
        self.form == Form::Diverges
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
    bound: Vec<Ident>,
    targets: Vec<control::Target>,
    classes: Classes,
    /// What an earlier translation of the same kernel found out about the classes.
    spellings: Vec<Spelling>,
    /// The functions of the same macro, unless something may hide them.
    siblings: Rc<[Signature]>,
    /// Whether `cfg` may remove code, which then need not be well typed.
    conditional: bool,
    /// The functions that are called by a bare name.
    callees: Vec<Ident>,
    temporaries: usize,
    depth: usize,
    /// The expressions so far, less those that have gone into sections.
    weight: usize,
}

impl Translator {
    fn temporary(&mut self, spot: Spot) -> Ident {
        self.temporaries += 1;
        format_ident!("_t{}", self.temporaries, span = Span::mixed_site().located_at(spot.first))
    }

    fn declare(&mut self, name: &Ident, local: Local) {
        self.locals.entry(name.to_string()).or_default().push(local);
        self.bound.push(name.clone());
    }

    fn local(&self, name: &Ident) -> Option<&Local> {
        self.locals.get(&name.to_string())?.last()
    }

    fn scoped<R>(&mut self, inside: impl FnOnce(&mut Self) -> R) -> R {
        let outside = self.bound.len();
        let result = inside(self);
        for name in self.bound.split_off(outside) {
            self.locals.entry(name.to_string()).or_default().pop();
        }
        result
    }

    fn expr(&mut self, expr: &Expr, want: Want) -> Result<Code> {
        let spot = Spot::expr(expr);
        if self.depth > MAX_DEPTH {
            return Err(too_deep(spot.first));
        }
        self.depth += 1;
        self.weight += 1;
        let code = self.translate(expr, spot, want);
        self.depth -= 1;
        code
    }

    /// The code as a value, of any kind.
    fn read(&mut self, code: Code, spot: Spot) -> Code {
        match code.form {
            Form::Scalar | Form::Value => code,
            Form::Place => {
                Code::new(Form::Value, code.class.read(), spot.call("read", code.tokens))
            }
            Form::Diverges => self.never(Form::Value, quote!(_), &code, spot),
        }
    }

    fn read_scalar(&mut self, code: Code, spot: Spot) -> Code {
        match code.form {
            Form::Scalar => code,
            Form::Value | Form::Place => {
                self.classes.expect_scalar(&code.class, spot);
                Code::new(Form::Scalar, code.class.element(), spot.call("scalar", code.tokens))
            }
            Form::Diverges => self.never(Form::Scalar, value_type(quote!(_)), &code, spot),
        }
    }

    /// Diverging code, where a value is needed.
    fn never(&mut self, form: Form, ty: TokenStream, code: &Code, spot: Spot) -> Code {
        let never = spot.call_as("never", ty, quote!());
        Code::new(form, self.classes.fresh(Meets::Nothing), spot.block(quote!(#code; #never)))
    }

    fn place(&mut self, expr: &Expr) -> Result<Code> {
        let code = self.expr(expr, Want::Value)?;
        Ok(if code.diverges() { self.read_scalar(code, Spot::expr(expr)) } else { code })
    }

    fn value(&mut self, expr: &Expr) -> Result<Code> {
        self.expr(expr, Want::Value).map(|code| self.read(code, Spot::expr(expr)))
    }

    fn scalar(&mut self, expr: &Expr) -> Result<Code> {
        self.expr(expr, Want::Value).map(|code| self.read_scalar(code, Spot::expr(expr)))
    }

    /// A scalar that must have the same type as `class`.
    fn scalar_like(&mut self, class: &Class, expr: &Expr) -> Result<Code> {
        let code = self.scalar(expr)?;
        self.classes.unify(class, &code.class, Spot::expr(expr));
        Ok(code)
    }

    /// A scalar that must have the primitive type `name`.
    fn typed(&mut self, code: Code, name: &str, spot: Spot) -> TokenStream {
        let (class, ty) = (self.classes.named(name), Ident::new(name, spot.first));
        if self.classes.is_named(&code.class, name) {
            return code.tokens;
        }
        self.classes.unify(&class, &code.class, spot);
        spot.call_as("typed", value_type(ty), code.tokens)
    }

    fn usize(&mut self, expr: &Expr) -> Result<TokenStream> {
        self.scalar(expr).map(|code| self.typed(code, "usize", Spot::expr(expr)))
    }

    fn bool(&mut self, expr: &Expr) -> Result<TokenStream> {
        self.scalar(expr).map(|code| self.typed(code, "bool", Spot::expr(expr)))
    }

    /// A scalar of the primitive type `name`.
    fn primitive(&mut self, name: &str, tokens: TokenStream) -> Code {
        Code::new(Form::Scalar, self.classes.named(name), tokens)
    }

    /// Adds one of the values that a branch, a block or a function can give.
    fn gather(&mut self, gathered: &mut Option<Class>, class: &Class, spot: Spot) {
        self.classes.expect_choosable(class, spot);
        match gathered {
            Some(earlier) => self.classes.unify(earlier, class, spot),
            None => *gathered = Some(class.clone()),
        }
    }

    fn attributes(&mut self, attributes: &[syn::Attribute], site: Site) -> Result<Attributes> {
        let attributes = Attributes::parse(attributes, site)?;
        self.conditional |= attributes.conditional;
        Ok(attributes)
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
