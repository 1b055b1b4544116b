//! Gives generated code the spans of the user's, which makes rustc's errors point there.

use proc_macro2::{Delimiter, Group, Ident, Span, TokenStream};
use quote::{ToTokens, quote, quote_spanned};
use syn::Expr;

/// The first and last token of a piece of source.
#[derive(Clone, Copy)]
pub struct Spot {
    pub first: Span,
    pub last: Span,
}

impl From<Span> for Spot {
    fn from(span: Span) -> Self {
        Self { first: span, last: span }
    }
}

impl Spot {
    pub fn of(tokens: &impl ToTokens) -> Self {
        let mut spans = tokens.to_token_stream().into_iter().map(|token| token.span());
        let first = spans.next().unwrap_or_else(Span::call_site);
        Self { first, last: spans.last().unwrap_or(first) }
    }

    /// As [`Spot::of`], without printing the whole of a large expression.
    pub fn expr(expr: &Expr) -> Self {
        Self { first: first(expr), last: last(expr) }
    }

    pub fn position(self) -> nestrel_syntax::Position {
        let start = self.first.unwrap();
        (start.line() as u32, start.column() as u32)
    }

    /// An item of the macros' support module.
    pub fn path(self, name: &str) -> TokenStream {
        let name = Ident::new(name, self.first);
        quote_spanned!(self.first=> ::nestrel::__private::#name)
    }

    pub fn call(self, name: &str, arguments: TokenStream) -> TokenStream {
        self.apply(self.path(name), arguments)
    }

    pub fn call_as(self, name: &str, ty: impl ToTokens, arguments: TokenStream) -> TokenStream {
        let path = self.path(name);
        self.apply(quote_spanned!(self.first=> #path::<#ty>), arguments)
    }

    pub fn apply(self, function: TokenStream, arguments: TokenStream) -> TokenStream {
        let arguments = group(Delimiter::Parenthesis, arguments, self.last);
        quote!(#function #arguments)
    }

    pub fn block(self, statements: TokenStream) -> TokenStream {
        group(Delimiter::Brace, statements, self.first)
    }

    pub fn parenthesised(self, inner: impl ToTokens) -> TokenStream {
        group(Delimiter::Parenthesis, inner.into_token_stream(), self.first)
    }

    /// `&(inner)`
    pub fn borrowed(self, inner: impl ToTokens) -> TokenStream {
        let inner = self.parenthesised(inner);
        quote_spanned!(self.first=> &#inner)
    }

    /// `inner`, which must have the primitive type `name`.
    pub fn typed(self, name: &str, inner: impl ToTokens) -> TokenStream {
        let (ty, value) = (Ident::new(name, self.first), Ident::new("_typed", self.first));
        self.parenthesised(
            self.block(quote_spanned!(self.first=> let #value: #ty = #inner; #value)),
        )
    }

    /// `*inner`
    pub fn behind(self, inner: impl ToTokens) -> TokenStream {
        let inner = self.parenthesised(inner);
        self.parenthesised(quote_spanned!(self.first=> *#inner))
    }

    /// Asks one of the questions that pick their answer by the type behind `reference`.
    pub fn probe(self, reference: impl ToTokens, question: &str) -> TokenStream {
        let (probe, question) =
            (self.call("probe", reference.into_token_stream()), Ident::new(question, self.first));
        quote_spanned!(self.first=> #probe.#question())
    }

    pub fn tuple(self, fields: &[impl ToTokens]) -> TokenStream {
        group(Delimiter::Parenthesis, quote!(#(#fields,)*), self.first)
    }
}

fn group(delimiter: Delimiter, inner: TokenStream, span: Span) -> TokenStream {
    let mut group = Group::new(delimiter, inner);
    group.set_span(span);
    group.into_token_stream()
}

fn first(mut expr: &Expr) -> Span {
    loop {
        expr = match expr {
            Expr::Assign(e) => &e.left,
            Expr::Binary(e) => &e.left,
            Expr::Call(e) => &e.func,
            Expr::Cast(e) => &e.expr,
            Expr::Field(e) => &e.base,
            Expr::Group(e) => &e.expr,
            Expr::Index(e) => &e.expr,
            Expr::MethodCall(e) => &e.receiver,
            Expr::Block(e) => return e.block.brace_token.span.join(),
            Expr::ForLoop(e) => return e.for_token.span,
            Expr::If(e) => return e.if_token.span,
            Expr::Loop(e) => return e.loop_token.span,
            Expr::Match(e) => return e.match_token.span,
            Expr::Paren(e) => return e.paren_token.span.join(),
            Expr::While(e) => return e.while_token.span,
            _ => return Spot::of(expr).first,
        };
    }
}

fn last(mut expr: &Expr) -> Span {
    loop {
        expr = match expr {
            Expr::Assign(e) => &e.right,
            Expr::Binary(e) => &e.right,
            Expr::Group(e) => &e.expr,
            Expr::Call(e) => return e.paren_token.span.join(),
            Expr::Cast(e) => return Spot::of(&e.ty).last,
            Expr::Index(e) => return e.bracket_token.span.join(),
            Expr::MethodCall(e) => return e.paren_token.span.join(),
            Expr::Array(_)
            | Expr::Field(_)
            | Expr::Range(_)
            | Expr::Repeat(_)
            | Expr::Tuple(_)
            | Expr::Macro(_)
            | Expr::Path(_) => {
                return Spot::of(expr).last;
            }
            Expr::Reference(e) => &e.expr,
            Expr::Unary(e) => &e.expr,
            _ => return first(expr),
        };
    }
}

/// The source of an expression, for a message.
pub fn source(tokens: &impl ToTokens) -> String {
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
    text.strip_prefix("* ").map_or(text.clone(), |rest| format!("*{rest}"))
}

/// A name that the user's code cannot see.
pub fn hidden(name: &str) -> Ident {
    Ident::new(name, Span::mixed_site())
}
