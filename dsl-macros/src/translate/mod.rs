//! Translates a function's body into its tree and its shadow, side by side.

mod arrays;
mod calls;
mod choices;
mod closures;
mod control;
mod expressions;
mod function;
mod macros;
mod methods;
mod operators;
mod patterns;
mod statements;

use std::collections::HashMap;

pub use calls::STD_FUNCTIONS;
pub use methods::twin_name;
use nestrel_syntax::{self as tree, Dialect, ExprKind};
use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, format_ident, quote};
use syn::{Expr, Ident, Result};

use crate::items::Surroundings;
use crate::parse::{ArrayType, Holder, MAX_DEPTH, Signature, too_deep};
use crate::spot::Spot;

/// A translated expression. Its tokens are those of the shadow.
#[derive(Clone)]
struct Code {
    tree: tree::Expr,
    shadow: TokenStream,
    known: Known,
}

impl Code {
    fn new(kind: ExprKind, spot: Spot, shadow: TokenStream) -> Self {
        Self { tree: kind.at(spot.position()), shadow, known: Known::default() }
    }

    fn being(self, known: Known) -> Self {
        Self { known, ..self }
    }
}

impl ToTokens for Code {
    fn to_tokens(&self, tokens: &mut TokenStream) {
        self.shadow.to_tokens(tokens);
    }
}

fn trees(codes: &[Code]) -> Vec<tree::Expr> {
    codes.iter().map(|code| code.tree.clone()).collect()
}

/// What the spelling alone tells of a value. It spares the shadow questions, and finds the writes that
/// rustc would leave to its borrow checker.
#[derive(Clone, Copy, Default, PartialEq)]
struct Known {
    /// It has at least so many axes.
    rank: Option<usize>,
    /// Behind those it has scalars.
    of_scalars: bool,
    is_reference: bool,
    is_read_only: bool,
    /// It is a closure's parameter, whose type may be settled only later.
    is_open: bool,
    /// A pattern has copied it from behind a reference.
    is_copied: bool,
}

impl Known {
    const SCALAR: Self = Self {
        rank: Some(0),
        of_scalars: true,
        is_reference: false,
        is_read_only: false,
        is_open: false,
        is_copied: false,
    };

    fn is_scalar(self) -> bool {
        self.of_scalars && self.rank == Some(0) && !self.is_reference
    }

    fn axes(self) -> usize {
        self.rank.unwrap_or(0)
    }

    fn scalar_if(holds: bool) -> Self {
        if holds { Self::SCALAR } else { Self::default() }
    }
}

/// Whether the value of an expression is used.
#[derive(Clone, Copy, PartialEq)]
enum Want {
    Value,
    Effect,
}

#[derive(Clone)]
struct Variable {
    local: tree::Local,
    /// Tells apart the names of `macro_rules!` expansions.
    context: String,
    /// Its name in the shadow.
    shadow: Ident,
    known: Known,
    is_mutable: bool,
    is_size: bool,
}

/// A slot, and how its fact is read.
struct Question {
    conditions: Vec<TokenStream>,
    method: &'static str,
    spot: Spot,
}

#[derive(Clone)]
struct Slot {
    number: tree::Slot,
    name: Ident,
}

impl Slot {
    /// A method of the slot in the shadow.
    fn call(&self, method: &str, arguments: impl ToTokens) -> TokenStream {
        let (name, spot) = (&self.name, Spot::from(self.name.span()));
        let method = Ident::new(method, spot.first);
        spot.apply(quote!(#name.#method), arguments.into_token_stream())
    }

    /// The statement that gives it the type behind `reference`.
    fn tie(&self, reference: impl ToTokens) -> TokenStream {
        let tie = self.call("tie", reference);
        quote!(#tie;)
    }
}

pub struct Translator<'a> {
    dialect: Dialect,
    signature: &'a Signature,
    around: Surroundings,
    /// Whether this is the outermost function, which declares the stand-ins for twins.
    is_outermost: bool,
    /// For each name, its bindings from the outermost in.
    variables: HashMap<String, Vec<Variable>>,
    /// The names in scope, in the order of their binding.
    bound: Vec<String>,
    locals: usize,
    /// Each use of a variable so far.
    uses: Vec<(String, Variable)>,
    targets: Vec<control::Target>,
    target_count: usize,
    questions: Vec<Question>,
    /// The conditions of the `cfg`s around.
    conditions: Vec<TokenStream>,
    /// Whether a literal may have to be generic or a half, and whether the text alone says so.
    may_flex: bool,
    is_generic: bool,
    /// The names that the function assigns through.
    written_through: Vec<String>,
    /// The functions that are called by a bare name.
    pub callees: Vec<Ident>,
    temporaries: usize,
    depth: usize,
}

fn context(name: &Ident) -> String {
    format!("{:?}", name.span())
        .split(' ')
        .next()
        .filter(|it| it.starts_with('#'))
        .unwrap_or_default()
        .into()
}

impl<'a> Translator<'a> {
    pub fn new(dialect: Dialect, signature: &'a Signature, around: &Surroundings) -> Self {
        let is_outermost = around.stand_ins.is_none();
        let stand_ins = Some(around.stand_ins.clone().unwrap_or_default());
        Self {
            dialect,
            signature,
            around: Surroundings {
                stand_ins,
                is_plain: dialect != Dialect::Kernel,
                ..around.clone()
            },
            is_outermost,
            variables: HashMap::new(),
            bound: Vec::new(),
            locals: 0,
            uses: Vec::new(),
            targets: Vec::new(),
            target_count: 0,
            questions: Vec::new(),
            conditions: Vec::new(),
            may_flex: false,
            is_generic: false,
            written_through: Vec::new(),
            callees: Vec::new(),
            temporaries: 0,
            depth: 0,
        }
    }

    fn is_kernel(&self) -> bool {
        self.dialect == Dialect::Kernel
    }

    fn temporary(&mut self, spot: Spot) -> Ident {
        self.temporaries += 1;
        format_ident!("_t{}", self.temporaries, span = Span::mixed_site().located_at(spot.first))
    }

    /// A new slot, whose fact `method` reads.
    fn slot(&mut self, method: &'static str, spot: Spot) -> Slot {
        self.questions.push(Question { conditions: self.conditions.clone(), method, spot });
        slot_at(self.questions.len() - 1, spot)
    }

    fn declare(&mut self, name: &Ident, known: Known, is_mutable: bool) -> tree::Local {
        let (local, context, shadow) = (self.locals, context(name), name.clone());
        self.locals += 1;
        let variable = Variable { local, context, shadow, known, is_mutable, is_size: false };
        self.variables.entry(name.to_string()).or_default().push(variable);
        self.bound.push(name.to_string());
        local
    }

    fn variable(&self, name: &Ident) -> Option<&Variable> {
        let (all, context) = (self.variables.get(&name.to_string())?, context(name));
        all.iter().rfind(|it| it.context == context).or(all.last())
    }

    fn scoped<R>(&mut self, inside: impl FnOnce(&mut Self) -> R) -> R {
        let outside = self.bound.len();
        let result = inside(self);
        for name in self.bound.split_off(outside) {
            self.variables.entry(name).or_default().pop();
        }
        result
    }

    fn expr(&mut self, expr: &Expr, want: Want) -> Result<Code> {
        let spot = Spot::expr(expr);
        if self.depth > MAX_DEPTH {
            return Err(too_deep(spot.first));
        }
        let (asked, conditions) = (self.questions.len(), self.conditions.len());
        self.depth += 1;
        let code = self.translate(expr, spot, want);
        self.depth -= 1;
        match code {
            // The host may be all that calls the function.
            Err(why) if self.dialect == Dialect::Plain => {
                self.questions.truncate(asked);
                self.conditions.truncate(conditions);
                let mut untouched = syn::parse_quote!({ #expr });
                crate::items::for_the_host(&mut untouched);
                let untouched = &untouched.stmts;
                Ok(Code::new(ExprKind::Refused(why.to_string()), spot, quote!(#(#untouched)*)))
            }
            code => code,
        }
    }

    fn value(&mut self, expr: &Expr) -> Result<Code> {
        self.expr(expr, Want::Value)
    }

    /// In a kernel, a reference to a scalar can stand for the scalar.
    fn peel(&self, code: Code, spot: Spot) -> Code {
        if !self.is_kernel()
            || code.known.is_scalar()
            || code.known.is_open
            || code.known.axes() > 0
        {
            return code;
        }
        let shadow = spot.behind(spot.probe(spot.borrowed(&code), "peeled"));
        let known = Known::scalar_if(code.known.of_scalars);
        Code::new(ExprKind::Peel(code.tree), spot, shadow).being(known)
    }

    fn peeled(&mut self, expr: &Expr) -> Result<Code> {
        self.value(expr).map(|code| self.peel(code, Spot::expr(expr)))
    }

    /// A scalar of the primitive type `name`.
    fn typed(&mut self, expr: &Expr, name: &str) -> Result<Code> {
        let spot = Spot::expr(expr);
        let code = match crate::parse::bare(expr) {
            Expr::Lit(syn::ExprLit { lit: syn::Lit::Int(int), .. }) if int.suffix().is_empty() => {
                let (text, ty) = (int.base10_digits().into(), tree::Type::Primitive(name.into()));
                Code::new(ExprKind::Literal { text, ty }, spot, quote!(#int))
            }
            _ => self.peeled(expr)?,
        };
        let shadow = spot.typed(name, code.shadow);
        Ok(Code { shadow, known: Known::SCALAR, ..code })
    }

    fn known_of(&self, ty: &ArrayType) -> Known {
        Known {
            rank: Some(ty.extents.len()),
            of_scalars: self.signature.is_scalar(&ty.element),
            is_reference: ty.holder != Holder::Owned,
            is_read_only: ty.holder == Holder::Shared,
            ..Known::default()
        }
    }

    /// The type that stands for `ty` in the shadow.
    fn shadow_type(&self, ty: &syn::Type) -> Result<TokenStream> {
        if !self.is_kernel() || crate::parse::mentions(ty, &|name| name == "Vec") {
            return Ok(ty.to_token_stream());
        }
        Ok(self.signature.shadow(&ArrayType::parse(ty)?, &|name| self.variable(name).is_some()))
    }
}

fn slot_at(number: usize, spot: Spot) -> Slot {
    Slot {
        number,
        name: format_ident!("_s{number}", span = Span::mixed_site().located_at(spot.first)),
    }
}
