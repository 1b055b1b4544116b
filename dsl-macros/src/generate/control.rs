//! Loops, labelled blocks and the jumps out of them.

use proc_macro2::TokenStream;
use quote::quote;
use syn::{
    BinOp, Block, Expr, ExprBlock, ExprForLoop, ExprLoop, ExprWhile, Ident, Label, Lifetime, Pat,
    RangeLimits, Result,
};

use super::{Class, Code, Form, Spot, Translator, Want};
use crate::parse::{Attributes, Site, bare, name_of};

/// A block of the builder that a jump can leave.
pub struct Target {
    jump: Jump,
    label: Option<Lifetime>,
    /// The variable that holds the builder's label.
    pub variable: Ident,
    pub class: Option<Class>,
    used: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Jump {
    Return,
    /// Out of a `loop`, which takes a value.
    BreakLoop,
    /// Out of a `for` or a `while`.
    BreakPlain,
    /// Out of a labelled block.
    BreakBlock,
    Continue,
}

/// The operands of `a && b && ..`, where they are few enough to nest a branch for each.
pub fn conjuncts(condition: &Expr) -> Vec<&Expr> {
    let (mut found, mut pending) = (Vec::new(), vec![condition]);
    while let Some(expr) = pending.pop() {
        match bare(expr) {
            Expr::Binary(both) if matches!(both.op, BinOp::And(_)) => {
                pending.extend([&*both.right, &*both.left]);
            }
            _ => found.push(expr),
        }
    }
    if found.len() <= 8 { found } else { vec![condition] }
}

/// Ends the block `label` with the value of `body`. `end` is `end_block` or `end_function`.
pub fn finish(end: &str, label: &Ident, body: &Code, spot: Spot) -> TokenStream {
    if body.diverges() {
        let end = spot.call(end, quote!(#label, ::core::option::Option::None));
        return quote!(#body; #end);
    }
    let value = spot.call("typed", body.tokens.clone());
    spot.call(end, quote!(#label, ::core::option::Option::Some(#value)))
}

impl Translator {
    /// Translates `inside`, from where `jump` can leave.
    pub(super) fn target(
        &mut self,
        jump: Jump,
        label: Option<&Label>,
        class: Option<Class>,
        spot: Spot,
        inside: impl FnOnce(&mut Self) -> Result<Code>,
    ) -> Result<(Target, Code)> {
        let (label, variable) = (label.map(|label| label.name.clone()), self.temporary(spot));
        self.targets.push(Target { jump, label, variable, class, used: false });
        let code = inside(self);
        Ok((self.targets.pop().expect("it was pushed above"), code?))
    }

    /// As [`Translator::target`], in a block of the builder if some jump needs one.
    fn breakable(
        &mut self,
        jump: Jump,
        label: Option<&Label>,
        spot: Spot,
        inside: impl FnOnce(&mut Self) -> Result<Code>,
    ) -> Result<Code> {
        let (Target { variable, mut class, used, .. }, body) =
            self.target(jump, label, None, spot, inside)?;
        if !used {
            return Ok(body);
        }
        if !body.diverges() {
            self.gather(&mut class, &body.class, spot);
        }
        let begin = spot.call("begin_block", quote!());
        let end = finish("end_block", &variable, &body, spot);
        let tokens = spot.block(quote!(let #variable = #begin; #end));
        Ok(Code::new(Form::Value, class.unwrap_or(Class::UNIT), tokens))
    }

    pub(super) fn labelled_block(
        &mut self,
        block: &ExprBlock,
        spot: Spot,
        want: Want,
    ) -> Result<Code> {
        if block.label.is_none() {
            return self.block(&block.block, want);
        }
        self.breakable(Jump::BreakBlock, block.label.as_ref(), spot, |this| {
            this.block(&block.block, Want::Value)
        })
    }

    /// The statements of a loop after its beginning.
    fn loop_body(
        &mut self,
        body: &Block,
        label: Option<&Label>,
        spot: Spot,
    ) -> Result<TokenStream> {
        let body =
            self.breakable(Jump::Continue, label, spot, |this| this.block(body, Want::Effect))?;
        let end = spot.call("end_loop", quote!());
        Ok(quote!(#body; #end;))
    }

    pub(super) fn for_loop(&mut self, each: &ExprForLoop, spot: Spot) -> Result<Code> {
        let Code { tokens: mut range, class, .. } = self.range(&each.expr)?;
        let Attributes { own, tile, .. } = Attributes::parse(&each.attrs, Site::For)?;
        if let Some(size) = tile.iter().filter_map(name_of).find(|name| self.local(name).is_some())
        {
            bail!(size, "a tile size is fixed at build; use a literal or a `const`");
        }
        for name in own {
            let sizes = if name == "tile" { quote!(&[#(#tile),*]) } else { quote!() };
            range = quote!(#range.#name(#sizes));
        }
        let name = match &*each.pat {
            Pat::Ident(counter) => counter.ident.to_string(),
            _ => "_".into(),
        };
        self.breakable(Jump::BreakPlain, each.label.as_ref(), spot, |this| {
            this.scoped(|this| {
                let counter =
                    Code::new(Form::Scalar, class, spot.call("begin_loop", quote!(#range, #name)));
                let counter = this.bind(&each.pat, counter, false, spot)?;
                let body = this.loop_body(&each.body, each.label.as_ref(), spot)?;
                Ok(Code::unit(spot.block(quote!(#counter #body))))
            })
        })
    }

    fn range(&mut self, expr: &Expr) -> Result<Code> {
        let spot = Spot::expr(expr);
        match bare(expr) {
            Expr::Range(syn::ExprRange { start: Some(start), limits, end, .. }) => {
                let start = self.scalar(start)?;
                self.classes.need(&start.class, "Integer", spot, "a range".into());
                let tokens = match end
                    .as_deref()
                    .map(|end| self.scalar_like(&start.class, end))
                    .transpose()?
                {
                    None => spot.call("range_from", quote!(#start)),
                    Some(end) => {
                        let inclusive = matches!(limits, RangeLimits::Closed(_));
                        spot.call("range", quote!(#start, #end, #inclusive))
                    }
                };
                Ok(Code::new(Form::Value, start.class, tokens))
            }
            Expr::MethodCall(call) if call.method == "rev" || call.method == "step_by" => {
                let (range, method) = (self.range(&call.receiver)?, &call.method);
                let steps = call.args.iter().map(|step| self.usize(step));
                let steps = steps.collect::<Result<Vec<_>>>()?;
                let tokens = spot.apply(quote!(#range.#method), quote!(#(#steps),*));
                Ok(Code { tokens, ..range })
            }
            _ => bail!(
                expr,
                "a kernel's `for` runs over a range, with `.rev()` and `.step_by()` if you like; \
                 write `for i in 0..N`, and index with `i`"
            ),
        }
    }

    pub(super) fn while_loop(&mut self, each: &ExprWhile, spot: Spot) -> Result<Code> {
        self.breakable(Jump::BreakPlain, each.label.as_ref(), spot, |this| {
            let mut tests = quote!();
            for condition in conjuncts(&each.cond) {
                let begin = spot.call("begin_if", this.bool(condition)?);
                let [otherwise, end] =
                    ["begin_else", "end_if"].map(|name| spot.call(name, quote!()));
                let exit = this.exit(this.targets.len() - 1, None, spot)?;
                tests.extend(quote!(#begin; #otherwise; #exit; #end;));
            }
            let (begin, body) =
                (forever(spot), this.loop_body(&each.body, each.label.as_ref(), spot)?);
            Ok(Code::unit(spot.block(quote!(#begin; #tests #body))))
        })
    }

    pub(super) fn endless_loop(&mut self, each: &ExprLoop, spot: Spot) -> Result<Code> {
        self.breakable(Jump::BreakLoop, each.label.as_ref(), spot, |this| {
            let (begin, body) =
                (forever(spot), this.loop_body(&each.body, each.label.as_ref(), spot)?);
            Ok(Code::diverging(spot.block(quote!(#begin; #body))))
        })
    }

    pub(super) fn jump(&mut self, expr: &Expr, spot: Spot) -> Result<Code> {
        use Jump::*;
        let (kinds, label, value): (&[Jump], _, _) = match expr {
            Expr::Break(jump) if jump.label.is_some() => {
                (&[BreakLoop, BreakPlain, BreakBlock], &jump.label, jump.expr.as_deref())
            }
            Expr::Break(jump) => (&[BreakLoop, BreakPlain], &None, jump.expr.as_deref()),
            Expr::Continue(jump) => (&[Continue], &jump.label, None),
            Expr::Return(jump) => (&[Return], &None, jump.expr.as_deref()),
            _ => unreachable!("only jumps come here"),
        };
        let wanted = |target: &Target| {
            kinds.contains(&target.jump) && (label.is_none() || target.label == *label)
        };
        match (self.targets.iter().rposition(wanted), label) {
            (Some(position), _) if value.is_some() && self.targets[position].jump == BreakPlain => {
                bail!(expr, "only a `loop` or a labelled block can `break` with a value")
            }
            (Some(position), _) => Ok(Code::diverging(self.exit(position, value, spot)?)),
            (None, Some(label)) => bail!(label, "no enclosing loop is labelled `{label}`"),
            (None, None) => bail!(expr, "this is outside any loop; `return` leaves the function"),
        }
    }

    fn exit(&mut self, position: usize, value: Option<&Expr>, spot: Spot) -> Result<TokenStream> {
        let value = match value {
            Some(value) => self.value(value)?,
            None => Code::unit(spot.tuple(&[] as &[Code])),
        };
        let mut class = self.targets[position].class.take();
        self.gather(&mut class, &value.class, spot);
        let target = &mut self.targets[position];
        (target.class, target.used) = (class, true);
        let label = &target.variable;
        Ok(spot.call("exit", quote!(#label, #value)))
    }
}

fn forever(spot: Spot) -> TokenStream {
    let range = spot.call("forever", quote!());
    spot.call("begin_loop", quote!(#range, "loop"))
}
