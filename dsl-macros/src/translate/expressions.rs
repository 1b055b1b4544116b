//! Literals, names, fields, structs and casts.

use nestrel_syntax::{self as tree, Callee, Dialect, ExprKind, Member};
use proc_macro2::TokenStream;
use quote::{ToTokens, quote};
use syn::{Expr, ExprCast, ExprPath, ExprStruct, Ident, Lit, Result, UnOp};

use super::{Code, Known, Translator, Want, trees};
use crate::parse::{bare, is_primitive, is_scalar, last_name, name_of};
use crate::spot::{Spot, hidden, source};

/// What to say about a form that the language lacks.
fn unsupported(expr: &Expr) -> &'static str {
    match expr {
        Expr::Unsafe(_) | Expr::RawAddr(_) => {
            "a kernel has no `unsafe` and no pointers; index arrays, and checks that can be \
             proved are removed"
        }
        _ => "a kernel cannot hold this kind of expression; compute it on the host and pass it in",
    }
}

/// A literal with its sign, which Rust reads as one when it checks the range.
pub fn literal(expr: &Expr) -> Option<(&'static str, &Lit)> {
    match bare(expr) {
        Expr::Lit(literal) => Some(("", &literal.lit)),
        Expr::Unary(unary) if matches!(unary.op, UnOp::Neg(_)) => match bare(&unary.expr) {
            Expr::Lit(syn::ExprLit { lit: lit @ (Lit::Int(_) | Lit::Float(_)), .. }) => {
                Some(("-", lit))
            }
            _ => None,
        },
        _ => None,
    }
}

/// The text of a number or a `bool`.
pub fn digits(sign: &str, lit: &Lit) -> Result<String> {
    Ok(match lit {
        Lit::Int(int) => format!("{sign}{}", int.base10_digits()),
        Lit::Float(float) => format!("{sign}{}", float.base10_digits()),
        Lit::Bool(it) => it.value.to_string(),
        Lit::Byte(byte) => byte.value().to_string(),
        _ => bail!(lit, "a kernel has no strings or `char`s; write a byte as `b'a'`"),
    })
}

pub fn member(member: &syn::Member) -> Member {
    match member {
        syn::Member::Named(name) => Member::Named(name.to_string()),
        syn::Member::Unnamed(position) => Member::Position(position.index as usize),
    }
}

pub fn is_all_capitals(name: &str) -> bool {
    !name.contains(char::is_lowercase)
}

impl Translator<'_> {
    pub(super) fn translate(&mut self, expr: &Expr, spot: Spot, want: Want) -> Result<Code> {
        if let Some((sign, lit)) = literal(expr) {
            return self.literal(bare(expr), sign, lit, spot);
        }
        match expr {
            Expr::Group(syn::ExprGroup { expr, .. }) | Expr::Paren(syn::ExprParen { expr, .. }) => {
                let code = self.expr(expr, want)?;
                Ok(Code { shadow: spot.parenthesised(&code), ..code })
            }
            Expr::Path(path) => self.path(path, spot),
            Expr::Field(_) | Expr::Const(_) if self.is_outer(expr) => {
                Ok(self.constant(expr, source(expr), spot))
            }
            Expr::Field(field) => {
                let (base, name) = (self.value(&field.base)?, &field.member);
                Ok(Code::new(
                    ExprKind::Field(base.tree.clone(), member(name)),
                    spot,
                    quote!(#base.#name),
                ))
            }
            Expr::Tuple(tuple) => {
                let fields =
                    tuple.elems.iter().map(|it| self.owned(it)).collect::<Result<Vec<_>>>()?;
                Ok(Code::new(ExprKind::Tuple(trees(&fields)), spot, spot.tuple(&fields)))
            }
            Expr::Struct(it) => self.construct(it, spot),
            Expr::Unary(unary) => self.unary(unary, spot),
            Expr::Binary(binary) => self.binary(binary, spot),
            Expr::Assign(assign) => self.assign(assign, spot),
            Expr::Cast(cast) => self.cast(cast, spot),
            Expr::Range(range) => self.range(range, spot),
            Expr::Reference(reference) => self.borrow(reference, spot),
            Expr::Index(index) => self.index(index, spot),
            Expr::Array(list) => self.listed(&list.elems, spot),
            Expr::Repeat(repeat) => self.repeated(&repeat.expr, &repeat.len, false, spot),
            Expr::Call(call) => self.call(call, spot),
            Expr::MethodCall(call) => self.method_call(call, spot),
            Expr::Closure(closure) => self.closure(closure, None, spot),
            Expr::Macro(call) => self.macro_call(&call.mac, spot),
            Expr::Block(block) => self.labelled_block(block, spot, want),
            Expr::If(branch) => self.branch(branch, spot, want),
            Expr::Match(choice) => self.match_on(choice, spot, want),
            Expr::ForLoop(each) => self.for_loop(each, spot),
            Expr::While(each) => {
                self.while_loop(Some(&each.cond), &each.body, each.label.as_ref(), spot)
            }
            Expr::Loop(each) => self.while_loop(None, &each.body, each.label.as_ref(), spot),
            Expr::Break(_) | Expr::Continue(_) | Expr::Return(_) | Expr::Try(_) => {
                self.jump(expr, spot)
            }
            _ => bail!(expr, "{}", unsupported(expr)),
        }
    }

    fn literal(&mut self, expr: &Expr, sign: &str, lit: &Lit, spot: Spot) -> Result<Code> {
        let name = match lit {
            Lit::Str(text) => {
                return Ok(Code::new(ExprKind::Text(text.value()), spot, quote!(#expr)));
            }
            Lit::ByteStr(_) => return Ok(self.constant(expr, source(expr), spot)),
            Lit::Bool(_) => "bool",
            Lit::Byte(_) => "u8",
            _ => lit.suffix(),
        };
        let text = digits(sign, lit)?;
        let (ty, shadow) = match name {
            "f16" | "bf16" => {
                let ty = Ident::new(name, spot.first);
                (
                    tree::Type::Primitive(name.into()),
                    spot.call_as("any", quote!(::nestrel::#ty), quote!()),
                )
            }
            "" if self.dialect == Dialect::Library => (tree::Type::Open, quote!()),
            "" if self.may_flex => {
                let method = if matches!(lit, Lit::Int(_)) { "integer" } else { "float" };
                let (slot, literals, method) =
                    (self.slot(method, spot), hidden("_literals"), Ident::new(method, spot.first));
                (
                    tree::Type::Inferred(slot.number),
                    slot.call("pass", quote!(#literals.#method(#expr))),
                )
            }
            "" => {
                let slot = self.slot("name", spot);
                (tree::Type::Inferred(slot.number), slot.call("pass", expr))
            }
            _ if is_scalar(name) => (tree::Type::Primitive(name.into()), quote!(#expr)),
            _ => bail!(lit, "a kernel has no `{name}`; its integers have at most 64 bits"),
        };
        Ok(Code::new(ExprKind::Literal { text, ty }, spot, shadow).being(Known::SCALAR))
    }

    /// Whether the expression names something that rustc can evaluate outside the function.
    fn is_outer(&self, expr: &Expr) -> bool {
        match bare(expr) {
            Expr::Field(field) => self.is_outer(&field.base),
            Expr::Path(_) => name_of(expr).is_none_or(|name| self.variable(name).is_none()),
            other => matches!(other, Expr::Const(_)),
        }
    }

    /// What the host evaluates when the kernel is built.
    pub(super) fn constant(&mut self, expr: &impl ToTokens, text: String, spot: Spot) -> Code {
        let (slot, see) = (self.slot("constant", spot), hidden("see"));
        let borrowed = spot.borrowed(expr);
        let shadow = spot.behind(slot.call("constant", quote!(|#see| #see.at(#borrowed))));
        Code::new(
            ExprKind::Outer { text, value: slot.number, callee: Callee::default() },
            spot,
            shadow,
        )
    }

    fn path(&mut self, expr: &ExprPath, spot: Spot) -> Result<Code> {
        let bare_name = expr.path.get_ident().filter(|_| expr.qself.is_none());
        if let Some(name) = bare_name
            && let Some(variable) = self.variable(name).cloned()
        {
            let mut shadow = if variable.is_size { variable.shadow.clone() } else { name.clone() };
            shadow.set_span(shadow.span().located_at(name.span()));
            let code = Code::new(ExprKind::Local(variable.local), spot, quote!(#shadow))
                .being(variable.known);
            self.uses.push((name.to_string(), variable));
            return Ok(code);
        }
        let kernel =
            self.around.functions.iter().find(|it| Some(&it.name) == bare_name && it.is_kernel);
        if let (Some(count), true) = (kernel.map(|it| it.params), self.is_kernel()) {
            let names: Vec<_> = (0..count).map(|_| self.temporary(spot)).collect();
            return self
                .value(&syn::parse_quote_spanned!(spot.first=> |#(#names),*| #expr(#(#names),*)));
        }
        let (name, mut code) = (last_name(&expr.path), self.constant(expr, source(expr), spot));
        let ExprKind::Outer { callee, .. } = &mut *code.tree.kind else {
            unreachable!("it is a constant")
        };
        callee.name.clone_from(&name);
        if is_all_capitals(&name) || name == "None" {
            let is_parameter =
                self.signature.generics.const_params().any(|it| Some(&it.ident) == bare_name);
            let owner = super::calls::owner(expr).filter(|it| self.signature.is_scalar(it));
            return Ok(code.being(Known::scalar_if(is_parameter || owner.is_some())));
        }
        // It may be a function, whose arguments and result stand in for those of a call.
        let [function, arguments, result] = [(); 3].map(|()| self.temporary(spot));
        let (signature, borrowed) =
            (spot.probe(&function, "signature"), spot.borrowed(&code.shadow));
        let lookup = self.look_up(expr, callee, quote!(#arguments), None, &result, spot);
        let name = self.slot("name", spot);
        callee.path = Some(name.number);
        let name = name.tie(&function);
        code.shadow = spot.behind(spot.block(quote! {
            let #function = #borrowed;
            let (#arguments, #result) = #signature;
            #lookup #name
            #function
        }));
        Ok(code)
    }

    fn construct(&mut self, expr: &ExprStruct, spot: Spot) -> Result<Code> {
        let (mut fields, mut shadows) = (Vec::new(), Vec::new());
        for syn::FieldValue { member: name, expr, attrs, .. } in &expr.fields {
            if let Some(attribute) = attrs.iter().find(|it| it.path().is_ident("cfg")) {
                bail!(attribute, "a field cannot be conditional in a kernel");
            }
            let value = self.owned(expr)?;
            shadows.push(quote!(#name: #value));
            fields.push((member(name), value.tree));
        }
        let rest = expr.rest.as_deref().map(|it| self.value(it)).transpose()?;
        let (dots, slot) = (&expr.dot2_token, self.slot("ty", spot));
        let (path, inner) = (
            ExprPath { attrs: Vec::new(), qself: expr.qself.clone(), path: expr.path.clone() },
            spot.block(quote!(#(#shadows,)* #dots #rest)),
        );
        let kind = ExprKind::Construct {
            ty: slot.number,
            name: last_name(&expr.path),
            fields,
            rest: rest.map(|it| it.tree),
        };
        Ok(Code::new(kind, spot, slot.call("pass", quote!(#path #inner))))
    }

    fn cast(&mut self, cast: &ExprCast, spot: Spot) -> Result<Code> {
        let (ty, name) = (&cast.ty, source(&cast.ty));
        if name == "bool" {
            bail!(cast, "cannot cast to `bool`; compare with zero instead");
        }
        if !matches!(crate::parse::ungrouped(ty), syn::Type::Path(_) | syn::Type::Infer(_)) {
            bail!(cast.ty, "`as` converts only between scalars; `reshape` changes a shape");
        }
        // Rust gives a literal the type that it is cast to, where it can.
        let is_plain = |(_, lit): (_, &Lit)| {
            matches!(lit, Lit::Int(_) | Lit::Float(_)) && !lit.suffix().ends_with("f16")
        };
        let is_rusts = self.dialect == Dialect::Plain && name != "_"
            || self.is_kernel() && is_primitive(&name);
        if is_rusts && literal(&cast.expr).is_some_and(is_plain) {
            return Ok(self.constant(cast, source(cast), spot).being(Known::SCALAR));
        }
        let operand = self.peeled(&cast.expr)?;
        Ok(self.converted(operand, ty, spot))
    }

    pub(super) fn converted(&mut self, operand: Code, ty: &syn::Type, spot: Spot) -> Code {
        let (name, inner) = (source(ty), spot.parenthesised(&operand));
        let shadow: TokenStream = match self.is_kernel() {
            true => spot.call_as("cast", ty, spot.borrowed(&operand)),
            false => spot.parenthesised(quote!(#inner as #ty)),
        };
        let (to, shadow) = match is_primitive(&name) {
            true => (tree::Type::Primitive(name), shadow),
            false => {
                let slot = self.slot("name", spot);
                (tree::Type::Inferred(slot.number), slot.call("pass", shadow))
            }
        };
        Code::new(ExprKind::Cast(operand.tree, to), spot, shadow).being(Known::SCALAR)
    }

    pub(super) fn range(&mut self, range: &syn::ExprRange, spot: Spot) -> Result<Code> {
        let start = range.start.as_deref().map(|it| self.peeled(it)).transpose()?;
        let end = range.end.as_deref().map(|it| self.peeled(it)).transpose()?;
        let (limits, [first, last]) =
            (&range.limits, [&start, &end].map(|it| it.as_ref().map(|it| spot.parenthesised(it))));
        let inclusive = matches!(limits, syn::RangeLimits::Closed(_));
        let range =
            tree::Range { start: start.map(|it| it.tree), end: end.map(|it| it.tree), inclusive };
        Ok(Code::new(
            ExprKind::Range(range),
            spot,
            spot.parenthesised(quote!(#first #limits #last)),
        ))
    }
}
