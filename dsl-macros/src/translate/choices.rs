//! `if` and `match`.

use nestrel_syntax::{Arm, Choice, ExprKind, Pattern, Test};
use proc_macro2::TokenStream;
use quote::quote;
use syn::{BinOp, Expr, ExprIf, ExprMatch, Result};

use super::patterns::matches_all;
use super::{Code, Known, Translator, Want};
use crate::parse::{Attributes, Site, bare};
use crate::spot::Spot;

/// The operands of `a && b && ..`, where they are few enough to nest a branch for each.
pub fn conjuncts(condition: &Expr) -> Vec<&Expr> {
    let (mut found, mut pending) = (Vec::new(), vec![condition]);
    while let Some(expr) = pending.pop() {
        match bare(expr) {
            Expr::Binary(both) if matches!(both.op, BinOp::And(_)) => {
                pending.extend([&*both.right, &*both.left])
            }
            _ => found.push(expr),
        }
    }
    if found.len() <= 8 || found.iter().any(|it| is_let(it)) { found } else { vec![condition] }
}

fn is_let(expr: &Expr) -> bool {
    matches!(bare(expr), Expr::Let(_))
}

/// What is known of the value of a choice among `arms`, which all have one type.
fn known_of(arms: impl Iterator<Item = Known>) -> Known {
    let most = arms.max_by_key(|it| (it.rank, it.of_scalars)).unwrap_or_default();
    Known { is_open: false, is_copied: false, is_read_only: false, ..most }
}

impl Translator<'_> {
    /// The parts of a condition, whose names stay in scope. Without a `let` it stays whole, unless `split`.
    pub(super) fn tests(
        &mut self,
        condition: &Expr,
        split: bool,
    ) -> Result<(Vec<Test>, TokenStream)> {
        let parts =
            Some(conjuncts(condition)).filter(|all| split || all.iter().any(|it| is_let(it)));
        let (mut tests, mut shadows) = (Vec::new(), Vec::new());
        for part in parts.unwrap_or(vec![condition]) {
            let Expr::Let(syn::ExprLet { pat, expr, let_token, .. }) = bare(part) else {
                let code = self.typed(part, "bool")?;
                shadows.push(code.shadow);
                tests.push(Test::Holds(code.tree));
                continue;
            };
            let value = self.value(expr)?;
            let bound = self.refutable(pat, false)?;
            let (pattern, subject) = (&bound.shadow, bound.subject(&value, Spot::expr(expr)));
            shadows.push(quote!(#let_token #pattern = #subject));
            tests.push(Test::Matches(bound.tree, value.tree));
        }
        Ok((tests, quote!(#(#shadows)&&*)))
    }

    pub(super) fn branch(&mut self, first: &ExprIf, spot: Spot, want: Want) -> Result<Code> {
        let (mut arms, mut known, mut shadow, mut branch) =
            (Vec::new(), Vec::new(), quote!(), first);
        let is_alone = first.else_branch.is_none();
        loop {
            let (keyword, at) = (branch.if_token, Spot::from(branch.if_token.span).position());
            let (tests, condition, body) = self.scoped(|this| {
                let (tests, condition) = this.tests(&branch.cond, is_alone)?;
                Result::Ok((
                    tests,
                    condition,
                    this.block(&branch.then_branch, if is_alone { Want::Effect } else { want })?,
                ))
            })?;
            shadow.extend(quote!(#keyword #condition #body));
            if is_alone {
                return Ok(Code::new(
                    ExprKind::When(tests, body.tree),
                    spot,
                    spot.parenthesised(shadow),
                ));
            }
            known.push(body.known);
            arms.push(Arm { at, exists: None, pattern: Pattern::Any, tests, body: body.tree });
            let last = match &branch.else_branch {
                Some((keyword, otherwise)) => {
                    shadow.extend(quote!(#keyword));
                    match &**otherwise {
                        Expr::If(next) => {
                            branch = next;
                            continue;
                        }
                        Expr::Block(block) => self.block(&block.block, want)?,
                        other => bail!(other, "`else` takes a block"),
                    }
                }
                None => Code::new(ExprKind::Tuple(Vec::new()), spot, quote!()),
            };
            shadow.extend(last.shadow);
            known.push(last.known);
            arms.push(Arm {
                at: last.tree.at,
                exists: None,
                pattern: Pattern::Any,
                tests: Vec::new(),
                body: last.tree,
            });
            let choice = Choice { subject: None, arms, valued: want == Want::Value };
            return Ok(Code::new(ExprKind::Choice(choice), spot, spot.parenthesised(shadow))
                .being(known_of(known.into_iter())));
        }
    }

    pub(super) fn match_on(&mut self, choice: &ExprMatch, spot: Spot, want: Want) -> Result<Code> {
        let subject = self.value(&choice.expr)?;
        let is_covered = choice
            .arms
            .iter()
            .any(|it| it.guard.is_none() && it.attrs.is_empty() && matches_all(&it.pat));
        let (mut arms, mut known, mut before, mut shadows) =
            (Vec::new(), Vec::new(), quote!(), quote!());
        for arm in &choice.arms {
            let attributes = Attributes::parse(&arm.attrs, Site::Other)?;
            let (exists, asked) = self.condition(&attributes, spot);
            let forwarded = &attributes.forwarded;
            before.extend(asked);
            self.conditionally(&attributes, |this| {
                this.scoped(|this| {
                    let bound = this.refutable(&arm.pat, is_covered)?;
                    let (tests, guard) = match &arm.guard {
                        Some((keyword, guard)) => this
                            .tests(guard, false)
                            .map(|(tests, guard)| (tests, quote!(#keyword #guard)))?,
                        None => (Vec::new(), quote!()),
                    };
                    let body = if want == Want::Value {
                        this.owned(&arm.body)?
                    } else {
                        this.expr(&arm.body, want)?
                    };
                    let (pattern, constants) = (&bound.shadow, &bound.before);
                    before.extend(quote!(#forwarded { #constants }));
                    shadows.extend(quote!(#forwarded #pattern #guard => #body,));
                    known.push(body.known);
                    arms.push(Arm {
                        at: Spot::of(&arm.pat).position(),
                        exists,
                        pattern: bound.tree,
                        tests,
                        body: body.tree,
                    });
                    Result::Ok(())
                })
            })?;
        }
        let shadows = Spot::from(choice.brace_token.span.join()).block(shadows);
        let (keyword, inner) =
            (choice.match_token, Spot::expr(&choice.expr).parenthesised(&subject));
        let shadow = spot.parenthesised(spot.block(quote!(#before #keyword #inner #shadows)));
        let choice = Choice { subject: Some(subject.tree), arms, valued: want == Want::Value };
        Ok(Code::new(ExprKind::Choice(choice), spot, shadow).being(known_of(known.into_iter())))
    }
}
