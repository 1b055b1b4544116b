//! `if` and `match`.

use proc_macro2::TokenStream;
use quote::quote;
use syn::{Expr, ExprIf, ExprMatch, Result};

use super::control::conjuncts;
use super::patterns::matches_all;
use super::{Class, Code, Form, Spot, Translator, Want};
use crate::parse::{Attributes, Site};

/// With more arms than this each leaves a block, where otherwise each would nest in the last.
const MAX_NESTED_ARMS: usize = 16;

struct Arm {
    attributes: TokenStream,
    bindings: TokenStream,
    /// `None` for an arm that is taken whenever it is reached.
    test: Option<TokenStream>,
    body: Code,
    spot: Spot,
}

impl Arm {
    fn new(test: Option<TokenStream>, body: Code, spot: Spot) -> Self {
        Self { attributes: quote!(), bindings: quote!(), test, body, spot }
    }
}

impl Translator {
    pub(super) fn branch(&mut self, first: &ExprIf, spot: Spot, want: Want) -> Result<Code> {
        if first.else_branch.is_none() {
            let (mut begins, mut ends) = (quote!(), quote!());
            for condition in conjuncts(&first.cond) {
                let (begin, end) =
                    (spot.call("begin_if", self.bool(condition)?), spot.call("end_if", quote!()));
                begins.extend(quote!(#begin;));
                ends.extend(quote!(#end;));
            }
            let body = self.block(&first.then_branch, Want::Effect)?;
            return Ok(Code::unit(spot.block(quote!(#begins #body; #ends))));
        }
        let (mut arms, mut branch) = (Vec::new(), first);
        loop {
            let (test, at) = (self.bool(&branch.cond)?, Spot::from(branch.if_token.span));
            arms.push(Arm::new(Some(test), self.block(&branch.then_branch, want)?, at));
            let last = match branch.else_branch.as_ref().map(|(_, otherwise)| &**otherwise) {
                Some(Expr::If(next)) => {
                    branch = next;
                    continue;
                }
                Some(otherwise) => self.expr(otherwise, want)?,
                None => Code::unit(at.block(quote!())),
            };
            let at = branch.else_branch.as_ref().map_or(at, |(_, otherwise)| Spot::expr(otherwise));
            arms.push(Arm::new(None, last, at));
            return Ok(self.choice(arms, spot, want));
        }
    }

    pub(super) fn match_on(&mut self, choice: &ExprMatch, spot: Spot, want: Want) -> Result<Code> {
        let (subject, name) = (self.value(&choice.expr)?, self.temporary(Spot::expr(&choice.expr)));
        let (mut arms, mut patterns) = (Vec::new(), quote!());
        for (position, arm) in choice.arms.iter().enumerate() {
            let Attributes { forwarded, conditional, .. } =
                self.attributes(&arm.attrs, Site::Other)?;
            let (pattern, guard) = (&arm.pat, arm.guard.as_ref().map(|_| quote!(if true)));
            patterns.extend(quote!(#forwarded #pattern #guard => {}));
            let at = Spot::of(pattern);
            let subject = subject.named(&name);
            arms.push(self.scoped(|this| {
                let (bindings, mut test) = this.arm(pattern, subject)?;
                if let Some((_, guard)) = &arm.guard {
                    let guard = this.bool(guard)?;
                    let begin = test.map(|test| at.call("begin_and", test));
                    test = Some(begin.map_or(guard.clone(), |begin| {
                        at.call("end_lazy", quote!(#begin, #guard))
                    }));
                }
                // rustc has made sure that some arm matches.
                if position + 1 == choice.arms.len() && !conditional && arm.guard.is_none() {
                    test = None;
                } else {
                    test = test.or_else(|| Some(at.call("constant", quote!(true))));
                }
                let mut body = this.expr(&arm.body, want)?;
                if want == Want::Value && !body.diverges() {
                    body = this.read(body, Spot::expr(&arm.body));
                }
                let attributes = if conditional { forwarded } else { quote!() };
                Result::Ok(Arm { attributes, bindings, test, body, spot: at })
            })?);
        }
        let covered =
            |arm: &syn::Arm| arm.guard.is_none() && arm.attrs.is_empty() && matches_all(&arm.pat);
        let coverage = (!choice.arms.iter().any(covered)).then(|| {
            let (keyword, plain) = (choice.match_token, self.temporary(Spot::expr(&choice.expr)));
            let witness = spot.call("witness", quote!(#name));
            quote! {
                #[allow(unused)]
                if let ::core::option::Option::Some(#plain) = #witness {
                    #keyword #plain { #patterns }
                }
            }
        });
        let code = self.choice(arms, spot, want);
        let tokens = spot.block(quote!(let #name = #subject; #coverage #code));
        Ok(Code { tokens, ..code })
    }

    /// Takes the first arm whose test holds.
    fn choice(&mut self, arms: Vec<Arm>, spot: Spot, want: Want) -> Code {
        let diverges = arms.iter().all(|arm| arm.body.diverges());
        let valued = want == Want::Value && !diverges;
        let nested =
            arms.len() <= MAX_NESTED_ARMS && arms.iter().all(|arm| arm.attributes.is_empty());
        let label = (valued || !nested).then(|| self.temporary(spot));
        let (mut statements, mut ends, mut class) = (quote!(), quote!(), None);
        for Arm { attributes, bindings, test, body, spot } in arms {
            let taken = match &label {
                Some(label) if valued && !body.diverges() => {
                    self.gather(&mut class, &body.class, spot);
                    spot.call("exit", quote!(#label, #body))
                }
                Some(label) if !body.diverges() => {
                    let exit = spot.call("exit", quote!(#label, ()));
                    quote!(let _ = #body; #exit)
                }
                _ => quote!(let _ = #body),
            };
            let [otherwise, end] = ["begin_else", "end_if"].map(|name| spot.call(name, quote!()));
            statements.extend(match test.map(|test| spot.call("begin_if", test)) {
                None => quote!(#attributes { #bindings #taken; }),
                Some(begin) if nested => {
                    ends.extend(quote!(#end;));
                    quote!({ #bindings #begin; #taken; #otherwise; })
                }
                Some(begin) => quote!(#attributes { #bindings #begin; #taken; #end; }),
            });
        }
        let tokens = spot.block(match label {
            None => quote!(#statements #ends),
            Some(label) => {
                let ty = if valued { quote!(_) } else { quote!(()) };
                let begin = spot.call_as("begin_block", ty, quote!());
                let end = spot.call("end_block", quote!(#label, ::core::option::Option::None));
                quote!(let #label = #begin; #statements #ends #end)
            }
        });
        if diverges {
            return Code::diverging(tokens);
        }
        Code::new(Form::Value, class.unwrap_or(Class::UNIT), tokens)
    }
}
