//! Blocks and `let`.

use proc_macro2::TokenStream;
use quote::{ToTokens, format_ident, quote};
use syn::{Attribute, Block, Expr, Item, Pat, Result, Stmt};

use super::{Code, Form, Meets, Spot, Translator, Want, value_type};
use crate::parse::{Attributes, Site, Ty};

/// About how many expressions make a section.
const SECTION_WEIGHT: usize = 200;

/// The attributes of an expression that is a statement, and what they stand on.
fn attributes_of(expr: &Expr) -> (&[Attribute], Site) {
    macro_rules! others {
        ($($variant:ident)*) => {
            match expr {
                Expr::ForLoop(e) => (&e.attrs, Site::For),
                Expr::While(e) => (&e.attrs, Site::While),
                Expr::Loop(e) => (&e.attrs, Site::While),
                // The parser gives the attributes of these statements to their first operand.
                Expr::Assign(e) if e.attrs.is_empty() => (attributes_of(&e.left).0, Site::Other),
                Expr::Binary(e) if e.attrs.is_empty() => (attributes_of(&e.left).0, Site::Other),
                $(Expr::$variant(e) => (&e.attrs, Site::Other),)*
                _ => (&[], Site::Other),
            }
        };
    }
    others!(Assign Binary Block Break Call Continue Field If Index Lit Macro Match MethodCall Paren
        Path Return Tuple Unary)
}

impl Translator {
    pub(super) fn block(&mut self, block: &Block, want: Want) -> Result<Code> {
        if block
            .stmts
            .iter()
            .any(|statement| matches!(statement, Stmt::Item(Item::Use(_) | Item::Fn(_))))
        {
            self.siblings = [].into();
        }
        self.scoped(|this| this.statements(block, want))
    }

    fn statements(&mut self, block: &Block, want: Want) -> Result<Code> {
        let spot = Spot::from(block.brace_token.span.join());
        let (mut items, mut closed, mut tokens, mut diverges) =
            (quote!(), quote!(), quote!(), false);
        let (mut bound, weight) = (self.bound.len(), self.weight);
        for (position, statement) in block.stmts.iter().enumerate() {
            // A section hands on the names that it binds, so all must exist.
            if self.weight - weight > SECTION_WEIGHT && !self.conditional {
                closed.extend(self.section(std::mem::take(&mut tokens), bound, spot));
                (bound, self.weight) = (self.bound.len(), weight);
            }
            let from_macro;
            let (expr, semicolon) = match statement {
                Stmt::Local(local) => {
                    tokens.extend(self.binding(local)?);
                    continue;
                }
                Stmt::Item(item) => {
                    items.extend(nested_item(item)?);
                    continue;
                }
                Stmt::Macro(call) => {
                    let (attrs, mac) = (call.attrs.clone(), call.mac.clone());
                    from_macro = Expr::Macro(syn::ExprMacro { attrs, mac });
                    (&from_macro, call.semi_token)
                }
                Stmt::Expr(Expr::Verbatim(nothing), _) if nothing.is_empty() => continue,
                Stmt::Expr(expr, semicolon) => (expr, *semicolon),
            };
            let (attributes, site) = attributes_of(expr);
            let Attributes { forwarded, conditional, .. } = self.attributes(attributes, site)?;
            let is_tail = semicolon.is_none() && position + 1 == block.stmts.len();
            let gives_value = is_tail && want == Want::Value && !diverges;
            if gives_value && conditional {
                bail!(expr, "the value of a block cannot be conditional; use `if cfg!(..)`");
            }
            let code = self.expr(expr, if gives_value { Want::Value } else { Want::Effect })?;
            if gives_value && !code.diverges() {
                let value = self.read(code, Spot::expr(expr));
                let tokens = spot.block(quote!(#items #closed #tokens #forwarded #value));
                return Ok(Code { tokens, ..value });
            }
            diverges |= code.diverges() && !conditional;
            tokens.extend(quote!(#forwarded let _ = #code;));
        }
        let tokens = spot.block(quote!(#items #closed #tokens));
        Ok(if diverges { Code::diverging(tokens) } else { Code::unit(tokens) })
    }

    /// Moves statements into a function of their own, since LLVM is slow on a long one. The names
    /// from position `bound` on are theirs.
    fn section(&mut self, statements: TokenStream, bound: usize, spot: Spot) -> TokenStream {
        let all = self.temporary(spot);
        let (names, positions) = (&self.bound[bound..], (0..).map(syn::Index::from));
        let positions = positions.take(names.len());
        let run = spot.call("section", quote!(|| { #statements (#(#names,)*) }));
        quote!(let #all = #run; #(#[allow(unused_variables)] let #names = #all.#positions;)*)
    }

    fn binding(&mut self, local: &syn::Local) -> Result<TokenStream> {
        let attributes = self.attributes(&local.attrs, Site::Let)?;
        let (pattern, ty) = match &local.pat {
            Pat::Type(typed) => (&*typed.pat, Some(Ty::parse(&typed.ty)?)),
            pattern => (pattern, None),
        };
        let (mut value, spot) = match &local.init {
            Some(syn::LocalInit { diverge: Some((word, _)), .. }) => {
                bail!(word, "a kernel has no `let .. else`; use `if` or `match`")
            }
            Some(init) => (self.initial(&init.expr, ty.as_ref())?, Spot::expr(&init.expr)),
            None => (self.unset(pattern, ty.as_ref())?, Spot::of(pattern)),
        };
        // A binding that may not exist must leave room for the one that it would shadow.
        if attributes.conditional {
            value.form = Form::Value;
        }
        let binding = self.bind(pattern, value, local.init.is_none(), spot)?;
        let forwarded = &attributes.forwarded;
        let mut tokens = quote!(#forwarded #binding);
        if let Some(space) = attributes.own.first() {
            let Pat::Ident(variable) = pattern else {
                bail!(pattern, "`#[{space}]` places one temporary; give each its own `let`");
            };
            let (name, text) = (&variable.ident, space.to_string());
            let space = format_ident!("{}{}", text[..1].to_uppercase(), text[1..]);
            let arguments = quote!(#name, ::nestrel::builder::Memory::#space);
            let place = Spot::from(name.span()).call("place_in", arguments);
            tokens.extend(quote!(#forwarded #place;));
        }
        Ok(tokens)
    }

    /// The value of a `let`, checked against its type.
    fn initial(&mut self, expr: &Expr, ty: Option<&Ty>) -> Result<Code> {
        let spot = Spot::expr(expr);
        let mut value = match ty {
            Some(Ty::Scalars(ty)) if ty.form() == Form::Scalar => self.scalar(expr)?,
            _ => self.value(expr)?,
        };
        let Some(ty) = ty else { return Ok(value) };
        value.tokens = match ty {
            Ty::Scalars(ty) => spot.call_as("typed", ty.values(), value.tokens),
            Ty::Array(ty) => {
                let (array, converted) = (self.temporary(spot), ty.convert(value.tokens, spot));
                let checks = self.expect_shape(&array, ty, "its declared type", |_| false)?;
                spot.block(quote!(let #array = #converted; #checks #array))
            }
        };
        let class = self.classes.of_any(ty);
        self.classes.expect_like(&class, &value, spot);
        Ok(Code { class, ..value })
    }

    /// What a variable holds until it is first assigned.
    fn unset(&mut self, pattern: &Pat, ty: Option<&Ty>) -> Result<Code> {
        let spot = Spot::of(pattern);
        let (ty, class) = match (ty, pattern) {
            (Some(Ty::Array(_)), _) => {
                bail!(pattern, "give the array its elements at once, as in `[0.0; N]`")
            }
            (Some(Ty::Scalars(ty)), _) => (ty.values(), self.classes.of_scalars(ty)),
            (None, Pat::Tuple(tuple)) => {
                let fields = tuple.elems.iter().map(|field| self.unset(field, None));
                let fields = fields.collect::<Result<Vec<_>>>()?;
                let class = super::Class::Tuple(fields.iter().map(|f| f.class.clone()).collect());
                return Ok(Code::new(Form::Value, class, spot.tuple(&fields)));
            }
            (None, _) => (value_type(quote!(_)), self.classes.fresh(Meets::Nothing)),
        };
        Ok(Code::new(Form::Value, class, spot.call_as("never", ty, quote!())))
    }
}

fn nested_item(item: &Item) -> Result<TokenStream> {
    match item {
        Item::Const(_) | Item::Static(_) | Item::Use(_) | Item::Type(_) => {
            Ok(item.to_token_stream())
        }
        Item::Fn(_) => Ok(super::items(vec![item.clone()])),
        _ => bail!(
            item,
            "only `const`, `static`, `type`, `use` and `fn` items can stand in a kernel"
        ),
    }
}
