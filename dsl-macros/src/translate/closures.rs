//! Closures, and the arguments of calls.

use nestrel_syntax::{self as tree, ExprKind};
use proc_macro2::TokenStream;
use quote::quote;
use syn::{Expr, ExprClosure, Ident, Pat, Result, ReturnType};

use super::control::Jump;
use super::{Code, Known, Translator};
use crate::parse::{ArrayType, bare};
use crate::spot::Spot;

/// The arguments of a call, which its shadow and the search for its twin both name.
#[derive(Default)]
pub struct Arguments {
    pub codes: Vec<Code>,
    /// The statements that come before the call.
    pub steps: TokenStream,
    pub real: Vec<TokenStream>,
    /// The same again, but that a closure has a stand-in of its type.
    pub again: Vec<TokenStream>,
}

impl Translator<'_> {
    /// A closure stays in the call, since that is where its parameters get their types.
    pub(super) fn arguments<'e>(
        &mut self,
        all: impl IntoIterator<Item = &'e Expr>,
        peel: bool,
    ) -> Result<Arguments> {
        let mut arguments = Arguments::default();
        for argument in all {
            let spot = Spot::expr(argument);
            let (sign, inner) = match bare(argument) {
                Expr::Reference(syn::ExprReference { expr, mutability, .. }) => {
                    (quote!(&#mutability), bare(expr))
                }
                other => (quote!(), other),
            };
            let (code, real, again) = if let Expr::Closure(closure) = inner {
                let ties: Vec<_> =
                    (0..=closure.inputs.len()).map(|_| self.temporary(spot)).collect();
                let code = self.closure(closure, Some(&ties), spot)?;
                arguments.steps.extend(quote!(#(let #ties = ::nestrel::__private::slot();)*));
                let (result, ties) = ties.split_last().expect("there is one for the result");
                let names: Vec<_> = ties.iter().map(|_| self.temporary(spot)).collect();
                let real = quote!(#sign #code);
                (
                    code,
                    real,
                    quote!(#sign |#(#names),*| { loop {} #(#ties.tie(&#names);)* #result.get() }),
                )
            } else {
                let code = self.owned(argument)?;
                let code = if peel { self.peel(code, spot) } else { code };
                let (name, borrowed) = (self.temporary(spot), spot.borrowed(&code));
                arguments.steps.extend(quote!(let #name = #borrowed;));
                (code, spot.behind(&name), spot.behind(&name))
            };
            arguments.codes.push(code);
            arguments.real.push(real);
            arguments.again.push(again);
        }
        Ok(arguments)
    }

    /// `ties` are slots for the types of the parameters and of the result.
    pub(super) fn closure(
        &mut self,
        closure: &ExprClosure,
        ties: Option<&[Ident]>,
        spot: Spot,
    ) -> Result<Code> {
        if closure.asyncness.is_some() {
            bail!(closure.asyncness, "a kernel has no `async`");
        }
        let (outer, used, around) =
            (self.locals, self.uses.len(), std::mem::take(&mut self.targets));
        let translated = self.scoped(|this| {
            let (mut params, mut inputs, mut steps) = (Vec::new(), Vec::new(), quote!());
            for (position, input) in closure.inputs.iter().enumerate() {
                let name = this.temporary(Spot::of(input));
                let (pattern, known, ty) = match input {
                    Pat::Type(it) => {
                        let ty = this.shadow_type(&it.ty)?;
                        (&*it.pat, this.known_of(&ArrayType::parse(&it.ty)?), quote!(: #ty))
                    }
                    _ => (input, Known { is_open: ties.is_none(), ..Known::default() }, quote!()),
                };
                let bound = this.irrefutable(pattern, known)?;
                let (tie, pattern, after) =
                    (ties.map(|it| &it[position]).into_iter(), &bound.shadow, &bound.after);
                steps.extend(quote!(#(#tie.tie(&#name);)* let #pattern = #name; #after));
                inputs.push(quote!(#name #ty));
                params.push(bound.tree);
            }
            let (target, body) =
                this.target(Jump::Return, None, |this| this.owned(&closure.body))?;
            Result::Ok((params, inputs, steps, target.number, body))
        });
        self.targets = around;
        let (params, inputs, steps, target, body) = translated?;

        let mut moved: Vec<_> = match closure.capture {
            Some(_) => self.uses[used..]
                .iter()
                .filter(|(_, it)| it.local < outer && it.is_mutable)
                .map(|(name, it)| (name.clone(), it.local))
                .collect(),
            None => Vec::new(),
        };
        moved.sort();
        moved.dedup();
        let output = match &closure.output {
            ReturnType::Type(arrow, ty) => self.shadow_type(ty).map(|ty| quote!(#arrow #ty))?,
            ReturnType::Default => quote!(),
        };
        let value = match ties.and_then(<[_]>::last) {
            Some(result) => quote!(#result.pass(#body)),
            None => body.shadow,
        };
        let (capture, open, close, block) = (
            closure.capture,
            closure.or1_token,
            closure.or2_token,
            spot.block(quote!(loop {} #steps #value)),
        );
        let kind = ExprKind::Closure(tree::Closure { params, target, body: body.tree, moved });
        Ok(Code::new(
            kind,
            spot,
            spot.parenthesised(quote!(#capture #open #(#inputs),* #close #output #block)),
        ))
    }
}
