//! Blocks and `let`.

use nestrel_syntax::{self as tree, ExprKind};
use proc_macro2::TokenStream;
use quote::quote;
use syn::{Attribute, Block, Expr, Item, Pat, Result, Stmt};

use super::{Code, Known, Translator, Want};
use crate::parse::{ArrayType, Attributes, Holder, Site, bare, name_of};
use crate::spot::Spot;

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

fn tail(block: &Block) -> Option<&Expr> {
    if let Some(Stmt::Expr(tail, None)) = block.stmts.last() { Some(tail) } else { None }
}

impl Translator<'_> {
    /// The slot of whether the `cfg`s among the attributes hold, and the statement that fills it.
    pub(super) fn condition(
        &mut self,
        attributes: &Attributes,
        spot: Spot,
    ) -> (Option<usize>, TokenStream) {
        let conditions = &attributes.conditions;
        if conditions.is_empty() {
            return (None, quote!());
        }
        let code = self.constant(&quote!(::core::cfg!(all(#(#conditions),*))), "cfg".into(), spot);
        (Some(self.questions.len() - 1), quote!(let _ = #code;))
    }

    pub(super) fn conditionally<R>(
        &mut self,
        attributes: &Attributes,
        inside: impl FnOnce(&mut Self) -> R,
    ) -> R {
        let outside = self.conditions.len();
        self.conditions.extend(attributes.conditions.iter().cloned());
        let result = inside(self);
        self.conditions.truncate(outside);
        result
    }

    pub(super) fn block(&mut self, block: &Block, want: Want) -> Result<Code> {
        let items: Vec<_> = block
            .stmts
            .iter()
            .filter_map(|it| if let Stmt::Item(item) = it { Some(item.clone()) } else { None })
            .collect();
        if items.is_empty() {
            return self.scoped(|this| this.statements(block, quote!(), want));
        }
        if let (Some(item), true) =
            (items.iter().find(|it| matches!(it, Item::Macro(_))), self.is_kernel())
        {
            bail!(
                item,
                "a kernel cannot expand macros of your own; write a helper, or put the macro around the kernel"
            );
        }
        let outside = self.around.clone();
        let hides = |name: &syn::Ident| {
            items.iter().any(|it| {
                matches!(it, Item::Use(_)) || matches!(it, Item::Fn(it) if it.sig.ident == *name)
            })
        };
        self.around.functions.retain(|it| !hides(&it.name));
        let expanded = crate::items::expand(items.clone(), Some(&self.around));
        items.iter().for_each(|item| self.around.note(item));
        let code = self.scoped(|this| this.statements(block, expanded, want));
        self.around = outside;
        code
    }

    fn statements(&mut self, block: &Block, mut shadow: TokenStream, want: Want) -> Result<Code> {
        let spot = Spot::from(block.brace_token.span.join());
        let (mut statements, mut value, mut known) = (Vec::new(), None, Known::default());
        for (position, statement) in block.stmts.iter().enumerate() {
            let from_macro;
            let (expr, semicolon, (attributes, site)) = match statement {
                Stmt::Item(_) => continue,
                Stmt::Expr(Expr::Verbatim(nothing), _) if nothing.is_empty() => continue,
                Stmt::Local(local) => (Err(local), None, (&local.attrs[..], Site::Let)),
                Stmt::Macro(call) => {
                    from_macro =
                        Expr::Macro(syn::ExprMacro { attrs: Vec::new(), mac: call.mac.clone() });
                    (Ok(&from_macro), call.semi_token, (&call.attrs[..], Site::Other))
                }
                Stmt::Expr(expr, semicolon) => (Ok(expr), *semicolon, attributes_of(expr)),
            };
            let attributes = Attributes::parse(attributes, site)?;
            let ((holds, asked), forwarded, first) =
                (self.condition(&attributes, spot), &attributes.forwarded, self.bound.len());
            let is_tail = semicolon.is_none() && position + 1 == block.stmts.len();
            shadow.extend(asked);
            let inner = match expr {
                Err(local) => {
                    let (binding, tokens) =
                        self.conditionally(&attributes, |this| this.binding(local, &attributes))?;
                    shadow.extend(tokens);
                    tree::Stmt::Let(binding.into())
                }
                Ok(expr) if is_tail && want == Want::Value => {
                    if holds.is_some() {
                        bail!(
                            expr,
                            "the value of a block cannot be conditional; use `if cfg!(..)`"
                        );
                    }
                    let code = self.owned(expr)?;
                    shadow.extend(code.shadow);
                    (value, known) = (Some(code.tree), code.known);
                    break;
                }
                Ok(expr) => {
                    let code =
                        self.conditionally(&attributes, |this| this.expr(expr, Want::Effect))?;
                    shadow.extend(quote!(#forwarded let _ = #code;));
                    tree::Stmt::Expr(code.tree)
                }
            };
            statements.push(match holds {
                Some(holds) => tree::Stmt::Conditional {
                    holds,
                    inner: inner.into(),
                    shadowed: self.shadowed(first),
                },
                None => inner,
            });
        }
        Ok(Code::new(ExprKind::Block { statements, value }, spot, spot.block(shadow)).being(known))
    }

    /// The bindings from position `first` on, which may not exist, each with the one that it hides.
    fn shadowed(&mut self, first: usize) -> Vec<(tree::Local, tree::Local)> {
        let mut pairs = Vec::new();
        for name in &self.bound[first..] {
            if let Some([.., hidden, own]) = self.variables.get_mut(name).map(|it| &mut it[..]) {
                own.is_mutable |= hidden.is_mutable;
                own.known = if own.known == hidden.known { own.known } else { Known::default() };
                pairs.push((own.local, hidden.local));
            }
        }
        pairs
    }

    /// Whether some arm of the choice ends in a reference to an array.
    fn gives_array(&self, expr: &Expr) -> bool {
        match bare(expr) {
            Expr::If(it) => tail(&it.then_branch)
                .into_iter()
                .chain(it.else_branch.as_ref().map(|it| &*it.1))
                .any(|it| self.gives_array(it)),
            Expr::Match(it) => it.arms.iter().any(|arm| self.gives_array(&arm.body)),
            Expr::Block(it) => tail(&it.block).is_some_and(|it| self.gives_array(it)),
            Expr::Tuple(it) => it.elems.iter().any(|it| self.gives_array(it)),
            Expr::Reference(it) => {
                !matches!(bare(&it.expr), Expr::Index(it) if !matches!(bare(&it.index), Expr::Range(_)))
            }
            other => name_of(other)
                .and_then(|it| self.variable(it))
                .is_some_and(|it| it.known.is_reference && it.known.axes() > 0),
        }
    }

    fn binding(
        &mut self,
        local: &syn::Local,
        attributes: &Attributes,
    ) -> Result<(tree::Let, TokenStream)> {
        let (pattern, written) = match &local.pat {
            Pat::Type(typed) => (&*typed.pat, Some(&*typed.ty)),
            pattern => (pattern, None),
        };
        let (spot, ty) = (Spot::of(pattern), written.map(ArrayType::parse).transpose()?);
        let annotation =
            written.map(|it| self.shadow_type(it)).transpose()?.map(|ty| quote!(: #ty));
        let (mut before, mut extents, mut otherwise, mut forks) =
            (quote!(), Vec::new(), None, false);
        let (value, mut code) = match &local.init {
            Some(init) => {
                let mut code = self.owned(&init.expr)?;
                match ty.as_ref().filter(|_| self.is_kernel()) {
                    Some(ty)
                        if ty.holder == Holder::Owned
                            && ty.extents.is_empty()
                            && self.signature.is_scalar(&ty.element) =>
                    {
                        code = self.peel(code, spot)
                    }
                    Some(ty) if !ty.extents.is_empty() => {
                        extents = self.extents(ty, &mut before)?;
                        let is_constant = |it: &Option<Expr>| {
                            it.as_ref().is_none_or(|it| {
                                self.signature
                                    .is_constant(it, &|name| self.variable(name).is_some())
                            })
                        };
                        if code.known.axes() > 0
                            && !written
                                .is_some_and(|it| crate::parse::mentions(it, &|name| name == "Vec"))
                            || !ty.extents.iter().all(is_constant)
                        {
                            let (rank, at) = (ty.extents.len(), Spot::expr(&init.expr));
                            code.shadow =
                                at.call_as("conformed", quote!(_, #rank, _), at.borrowed(&code));
                        }
                    }
                    _ => {}
                }
                otherwise =
                    init.diverge.as_ref().map(|it| self.expr(&it.1, Want::Effect)).transpose()?;
                forks = otherwise.is_none()
                    && matches!(bare(&init.expr), Expr::If(_) | Expr::Match(_))
                    && self.gives_array(&init.expr);
                (Ok(code.tree.clone()), code)
            }
            None => {
                let slot = self.slot("ty", spot);
                (
                    Err(slot.number),
                    Code::new(ExprKind::Tuple(Vec::new()), spot, slot.call("get", quote!())),
                )
            }
        };
        if let Some(ty) = ty
            .as_ref()
            .filter(|it| !matches!(it.element, syn::Type::Infer(_)) || code.known.rank.is_none())
        {
            code.known = self.known_of(ty);
        }
        let first = self.bound.len();
        let bound = if otherwise.is_some() {
            self.refutable(pattern, false)?
        } else {
            self.irrefutable(pattern, code.known)?
        };
        if value.is_err() {
            for name in &self.bound[first..] {
                let all = self.variables.get_mut(name).and_then(|it| it.last_mut());
                all.into_iter()
                    .for_each(|it| (it.is_mutable, it.known.is_read_only) = (true, false));
            }
        }
        if let (Some(space), false) = (attributes.own.first(), matches!(pattern, Pat::Ident(_))) {
            bail!(pattern, "`#[{space}]` places one temporary; give each its own `let`");
        }
        let (forwarded, keyword, shadow, after) =
            (&attributes.forwarded, local.let_token, &bound.shadow, &bound.after);
        let (subject, diverge) =
            (bound.subject(&code, spot), otherwise.as_ref().map(|it| quote!(else { #it })));
        let after = syn::parse2::<Block>(quote!({ #after }))?.stmts;
        let tokens = quote!(#forwarded { #before } #forwarded #keyword #shadow #annotation = #subject #diverge; #(#forwarded #after)*);
        let (space, otherwise) =
            (attributes.own.first().map(ToString::to_string), otherwise.map(|it| it.tree));
        Ok((
            tree::Let {
                at: spot.position(),
                pattern: bound.tree,
                value,
                otherwise,
                extents,
                space,
                forks,
            },
            tokens,
        ))
    }
}
