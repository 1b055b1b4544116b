//! Loops, labelled blocks and the jumps out of them.

use nestrel_syntax::{self as tree, Callee, ExprKind};
use quote::quote;
use syn::{Block, Expr, ExprBlock, ExprForLoop, Label, Lifetime, Result};

use super::{Code, Known, Translator, Want, trees};
use crate::parse::{Attributes, Site, bare, name_of};
use crate::spot::Spot;

/// A block that a jump can leave.
pub struct Target {
    jump: Jump,
    label: Option<Lifetime>,
    pub number: tree::Target,
    used: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Jump {
    Return,
    /// Out of a loop.
    Break,
    /// Out of a labelled block.
    BreakBlock,
    Continue,
}

/// The range under any `rev` and `step_by`.
fn stepped(expr: &Expr) -> Option<&syn::ExprRange> {
    match bare(expr) {
        Expr::Range(range) if range.start.is_some() => Some(range),
        Expr::MethodCall(call) if call.method == "rev" || call.method == "step_by" => {
            stepped(&call.receiver)
        }
        _ => None,
    }
}

impl Translator<'_> {
    /// Translates `inside`, from where `jump` can leave.
    pub(super) fn target(
        &mut self,
        jump: Jump,
        label: Option<&Label>,
        inside: impl FnOnce(&mut Self) -> Result<Code>,
    ) -> Result<(Target, Code)> {
        let (label, number) = (label.map(|label| label.name.clone()), self.target_count);
        self.target_count += 1;
        self.targets.push(Target { jump, label, number, used: false });
        let code = inside(self);
        Ok((self.targets.pop().expect("it was pushed above"), code?))
    }

    /// As [`Translator::target`], in a labelled block if some jump needs one.
    fn breakable(
        &mut self,
        jump: Jump,
        label: Option<&Label>,
        inside: impl FnOnce(&mut Self) -> Result<Code>,
    ) -> Result<Code> {
        let (target, mut code) = self.target(jump, label, inside)?;
        if target.used {
            let at = code.tree.at;
            (code.tree, code.known) =
                (ExprKind::Labelled(target.number, code.tree).at(at), Known::default());
        }
        Ok(code)
    }

    pub(super) fn labelled_block(
        &mut self,
        block: &ExprBlock,
        spot: Spot,
        want: Want,
    ) -> Result<Code> {
        let (label, want) =
            (block.label.as_ref(), if block.label.is_some() { Want::Value } else { want });
        let code =
            self.breakable(Jump::BreakBlock, label, |this| this.block(&block.block, want))?;
        Ok(Code { shadow: spot.parenthesised(quote!(#label #code)), ..code })
    }

    fn loop_body(&mut self, body: &Block, label: Option<&Label>) -> Result<Code> {
        self.breakable(Jump::Continue, label, |this| this.block(body, Want::Effect))
    }

    /// A range with `rev` and `step_by`, which in a kernel may be of generic integers.
    fn steps(&mut self, expr: &Expr) -> Result<Code> {
        let spot = Spot::expr(expr);
        match bare(expr) {
            Expr::MethodCall(call) => {
                let (inner, method) = (self.steps(&call.receiver)?, &call.method);
                let steps = call
                    .args
                    .iter()
                    .map(|it| self.typed(it, "usize"))
                    .collect::<Result<Vec<_>>>()?;
                let shadow = spot.apply(quote!(#inner.#method), quote!(#(#steps),*));
                let callee = Callee { name: method.to_string(), ..Callee::default() };
                Ok(Code::new(
                    ExprKind::Method { receiver: inner.tree, callee, arguments: trees(&steps) },
                    spot,
                    shadow,
                ))
            }
            _ => {
                let code = self.value(expr)?;
                Ok(if self.is_kernel() {
                    Code { shadow: spot.call("steps", code.shadow), ..code }
                } else {
                    code
                })
            }
        }
    }

    pub(super) fn for_loop(&mut self, each: &ExprForLoop, spot: Spot) -> Result<Code> {
        let is_counted = stepped(&each.expr).is_some();
        let over = if is_counted { self.steps(&each.expr)? } else { self.owned(&each.expr)? };
        let Attributes { own, tile, .. } = Attributes::parse(&each.attrs, Site::For)?;
        if let Some(size) =
            tile.iter().filter_map(name_of).find(|name| self.variable(name).is_some())
        {
            bail!(size, "a tile size is fixed at build; use a literal or a `const`");
        }
        let tile = tile.iter().map(|it| self.typed(it, "usize")).collect::<Result<Vec<_>>>()?;
        let label = each.label.as_ref();
        self.breakable(Jump::Break, label, |this| {
            this.scoped(|this| {
                let first = this.bound.len();
                let bound = this.irrefutable(&each.pat, Known::scalar_if(is_counted))?;
                let name = this.bound.get(first).cloned().unwrap_or("_".into());
                let body = this.loop_body(&each.body, label)?;
                let (pattern, after, keyword, all) =
                    (&bound.shadow, &bound.after, each.for_token, spot.parenthesised(&over));
                let shadow =
                    spot.parenthesised(spot.block(
                        quote!(#(#tile;)* #label #keyword #pattern in #all { #after #body }),
                    ));
                let attributes = own.iter().map(ToString::to_string).collect();
                let each = tree::Loop {
                    name,
                    pattern: bound.tree,
                    over: over.tree,
                    attributes,
                    tile: trees(&tile),
                    body: body.tree,
                };
                Ok(Code::new(ExprKind::For(each), spot, shadow))
            })
        })
    }

    pub(super) fn while_loop(
        &mut self,
        condition: Option<&Expr>,
        body: &Block,
        label: Option<&Label>,
        spot: Spot,
    ) -> Result<Code> {
        self.breakable(Jump::Break, label, |this| {
            this.scoped(|this| {
                let (tests, head) = match condition {
                    Some(condition) => {
                        this.targets.last_mut().into_iter().for_each(|it| it.used = true);
                        let (tests, shadow) = this.tests(condition, true)?;
                        (tests, quote!(while #shadow))
                    }
                    None => (Vec::new(), quote!(loop)),
                };
                let body = this.loop_body(body, label)?;
                let shadow = spot.parenthesised(quote!(#label #head #body));
                Ok(Code::new(ExprKind::While(tests, body.tree), spot, shadow))
            })
        })
    }

    pub(super) fn jump(&mut self, expr: &Expr, spot: Spot) -> Result<Code> {
        use Jump::*;
        let (kinds, label, value, keyword): (&[Jump], _, _, _) = match expr {
            Expr::Break(syn::ExprBreak { label, expr, break_token, .. }) => (
                if label.is_some() { &[Break, BreakBlock] } else { &[Break] },
                label,
                expr.as_deref(),
                quote!(#break_token),
            ),
            Expr::Continue(syn::ExprContinue { label, continue_token, .. }) => {
                (&[Continue], label, None, quote!(#continue_token))
            }
            Expr::Return(syn::ExprReturn { expr, return_token, .. }) => {
                (&[Return], &None, expr.as_deref(), quote!(#return_token))
            }
            Expr::Try(it) => (&[Return], &None, Some(&*it.expr), quote!()),
            _ => unreachable!("only jumps come here"),
        };
        let value = value.map(|it| self.owned(it)).transpose()?;
        let wanted =
            |it: &&mut Target| kinds.contains(&it.jump) && (label.is_none() || it.label == *label);
        let target = match (self.targets.iter_mut().rfind(wanted), label) {
            (Some(target), _) => target,
            (None, Some(label)) => bail!(label, "no enclosing loop is labelled `{label}`"),
            (None, None) => bail!(expr, "this is outside any loop; `return` leaves the function"),
        };
        target.used = true;
        Ok(match (expr, value) {
            (Expr::Try(syn::ExprTry { question_token, .. }), Some(value)) => {
                let shadow = quote!(#value #question_token);
                Code::new(ExprKind::Try(value.tree, target.number), spot, shadow)
            }
            (_, value) => {
                let shadow = spot.parenthesised(quote!(#keyword #label #value));
                Code::new(ExprKind::Exit(target.number, value.map(|it| it.tree)), spot, shadow)
            }
        })
    }
}
