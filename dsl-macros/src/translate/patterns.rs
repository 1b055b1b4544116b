//! Patterns, in `let`, parameters, `for` and `match`.

use nestrel_syntax::{Binding, Member, Pattern};
use proc_macro2::TokenStream;
use quote::{ToTokens, quote};
use syn::punctuated::Punctuated;
use syn::{Expr, Pat, PatIdent, Result, Token, parse_quote};

use super::expressions::{digits, is_all_capitals, literal, member};
use super::{Code, Known, Translator};
use crate::parse::{last_name, mentions};
use crate::spot::{Spot, source};

/// A translated pattern.
pub struct Bound {
    pub tree: Pattern,
    pub shadow: Pat,
    /// The statements that fill the slots of its constants.
    pub before: TokenStream,
    /// The statements that take apart what its shadow has only named.
    pub after: TokenStream,
}

impl Bound {
    /// The shadow of the value that it is matched against.
    pub(super) fn subject(&self, value: &Code, spot: Spot) -> TokenStream {
        let (before, borrowed) = (&self.before, spot.borrowed(value));
        if before.is_empty() {
            spot.parenthesised(value)
        } else {
            spot.behind(spot.block(quote!(#before #borrowed)))
        }
    }
}

#[derive(Default)]
struct State {
    is_refutable: bool,
    /// Whether the shadow can do without a test, since another arm takes anything.
    is_covered: bool,
    /// The names that an earlier alternative has bound.
    first: usize,
    before: TokenStream,
    after: TokenStream,
}

/// By convention a constant starts with a capital, which is all that a macro can go by.
fn is_constant(pattern: &PatIdent) -> bool {
    let plain =
        pattern.mutability.is_none() && pattern.by_ref.is_none() && pattern.subpat.is_none();
    plain && pattern.ident.to_string().starts_with(char::is_uppercase)
}

/// Whether the pattern matches every value, as `_` does.
pub fn matches_all(pattern: &Pat) -> bool {
    match pattern {
        Pat::Wild(_) | Pat::Rest(_) => true,
        Pat::Ident(name) => !is_constant(name) && name.subpat.is_none(),
        Pat::Tuple(tuple) => tuple.elems.iter().all(matches_all),
        _ => false,
    }
}

fn is_rest(pattern: &Pat) -> bool {
    matches!(pattern, Pat::Rest(_))
        || matches!(pattern, Pat::Ident(PatIdent { subpat: Some((_, it)), .. }) if is_rest(it))
}

impl Translator<'_> {
    pub(super) fn irrefutable(&mut self, pattern: &Pat, known: Known) -> Result<Bound> {
        self.whole(pattern, known, State::default())
    }

    pub(super) fn refutable(&mut self, pattern: &Pat, is_covered: bool) -> Result<Bound> {
        self.whole(
            pattern,
            Known::default(),
            State { is_refutable: true, is_covered, ..State::default() },
        )
    }

    fn whole(&mut self, pattern: &Pat, known: Known, state: State) -> Result<Bound> {
        let (mut shadow, mut state) = (pattern.clone(), State { first: self.locals, ..state });
        let tree = self.pattern(&mut shadow, known, &mut state)?;
        Ok(Bound { tree, shadow, before: state.before, after: state.after })
    }

    /// Translates a pattern, and changes it into its shadow.
    fn pattern(&mut self, pattern: &mut Pat, known: Known, state: &mut State) -> Result<Pattern> {
        let inside =
            Known { is_open: known.is_open, is_copied: known.is_copied, ..Known::default() };
        Ok(match pattern {
            Pat::Paren(inner) => self.pattern(&mut inner.pat, known, state)?,
            Pat::Wild(_) | Pat::Rest(_) => Pattern::Any,
            Pat::Ident(name) if !(state.is_refutable && is_constant(name)) => {
                let inner = match &mut name.subpat {
                    Some((_, inner)) => self.pattern(inner, known, state)?,
                    None => Pattern::Any,
                };
                let (by_reference, is_mutable) =
                    (name.by_ref.is_some(), name.by_ref.is_none() && name.mutability.is_some());
                let known = match known {
                    _ if by_reference => inside,
                    Known { is_reference: false, .. } => {
                        Known { is_read_only: !is_mutable && known.of_scalars, ..known }
                    }
                    _ => known,
                };
                let earlier =
                    self.variable(&name.ident).map(|it| it.local).filter(|&it| it >= state.first);
                let local = earlier.unwrap_or_else(|| self.declare(&name.ident, known, is_mutable));
                Pattern::Bind(Box::new(Binding {
                    local,
                    name: name.ident.to_string(),
                    mutable: is_mutable,
                    by_reference,
                    inner,
                }))
            }
            Pat::Ident(_) | Pat::Lit(_) | Pat::Path(_) | Pat::Const(_) => {
                let (tree, is_rusts) =
                    self.compared_with(&syn::parse2(pattern.to_token_stream())?, state)?;
                if !is_rusts {
                    *pattern = parse_quote!(_);
                }
                tree
            }
            Pat::Range(range) => {
                let start =
                    range.start.as_deref().map(|it| self.compared_with(it, state)).transpose()?;
                let end =
                    range.end.as_deref().map(|it| self.compared_with(it, state)).transpose()?;
                let inclusive = matches!(range.limits, syn::RangeLimits::Closed(_));
                if start.iter().chain(&end).any(|it| !it.1) {
                    *pattern = parse_quote!(_);
                }
                Pattern::Range {
                    start: start.map(|it| it.0.into()),
                    end: end.map(|it| it.0.into()),
                    inclusive,
                }
            }
            Pat::Or(choices) => Pattern::Or(
                choices
                    .cases
                    .iter_mut()
                    .map(|it| self.pattern(it, known, state))
                    .collect::<Result<_>>()?,
            ),
            Pat::Reference(inner)
                if self.is_kernel()
                    && known.axes() > 0
                    && matches!(&*inner.pat, Pat::Slice(it) if !it.elems.iter().any(is_rest)) =>
            {
                *pattern = (*inner.pat).clone();
                Pattern::Reference(
                    self.pattern(pattern, Known { is_reference: false, ..known }, state)?.into(),
                )
            }
            Pat::Reference(inner) => {
                let known = if known.is_reference {
                    Known { is_reference: false, ..known }
                } else {
                    inside
                };
                Pattern::Reference(self.pattern(&mut inner.pat, known, state)?.into())
            }
            Pat::Tuple(tuple) => self.fields(None, &mut tuple.elems, inside, state)?,
            Pat::TupleStruct(it) => {
                self.fields(Some(last_name(&it.path)), &mut it.elems, inside, state)?
            }
            Pat::Struct(it) => {
                let mut fields = Vec::new();
                for field in &mut it.fields {
                    fields.push((
                        member(&field.member),
                        self.pattern(&mut field.pat, inside, state)?,
                    ));
                    field.colon_token.get_or_insert_default();
                }
                Pattern::Fields { variant: Some(last_name(&it.path)), fields, after: Vec::new() }
            }
            Pat::Slice(list) => {
                let rest = list.elems.iter().position(is_rest);
                let is_written =
                    mentions(list, &|name| self.written_through.contains(&name.to_string()));
                let copies = self.is_kernel()
                    && !state.is_refutable
                    && rest.is_none()
                    && known.axes() > 0
                    && (!known.is_reference || known.of_scalars && !is_written);
                let rank = known.rank.and_then(|it| it.checked_sub(1)).filter(|_| copies);
                let element = Known {
                    rank,
                    of_scalars: known.of_scalars && rank.is_some(),
                    is_copied: copies && known.is_reference,
                    ..Known::default()
                };
                let later = std::mem::take(&mut state.after);
                let mut all = list
                    .elems
                    .iter_mut()
                    .map(|it| self.pattern(it, element, state))
                    .collect::<Result<Vec<_>>>()?;
                if copies {
                    let spot = Spot::of(list);
                    let (name, count, inner) = (self.temporary(spot), all.len(), &state.after);
                    let unpacked = spot.call_as("unpacked", quote!(_, #count), quote!(&#name));
                    state.after = quote!(#later let #list = #unpacked; #inner);
                    *pattern = parse_quote!(#name);
                } else {
                    state.after.extend(later);
                }
                let after = rest.map_or(Vec::new(), |rest| all.split_off(rest + 1));
                Pattern::Slice {
                    rest: rest.and_then(|_| all.pop()).map(Box::new),
                    before: all,
                    after,
                    copies,
                }
            }
            _ => bail!(pattern, "a kernel cannot match this kind of pattern"),
        })
    }

    fn fields(
        &mut self,
        variant: Option<String>,
        all: &mut Punctuated<Pat, Token![,]>,
        known: Known,
        state: &mut State,
    ) -> Result<Pattern> {
        let rest = all.iter().position(is_rest);
        let mut all =
            all.iter_mut().map(|it| self.pattern(it, known, state)).collect::<Result<Vec<_>>>()?;
        let after = rest.map_or(Vec::new(), |rest| all.split_off(rest).split_off(1));
        Ok(Pattern::Fields {
            variant,
            fields: (0..).map(Member::Position).zip(all).collect(),
            after,
        })
    }

    /// A literal, a constant or a variant, and whether Rust can have it in a pattern.
    fn compared_with(&mut self, expr: &Expr, state: &mut State) -> Result<(Pattern, bool)> {
        if let Some((sign, lit)) = literal(expr) {
            return Ok((
                Pattern::Literal(digits(sign, lit)?),
                !(self.is_generic && state.is_covered),
            ));
        }
        let bare_name = crate::parse::name_of(expr);
        if let Some(size) = bare_name.and_then(|it| self.variable(it)).filter(|it| it.is_size) {
            return Ok((Pattern::Local(size.local), false));
        }
        let name = if let Expr::Path(path) = expr { last_name(&path.path) } else { String::new() };
        let is_constant = is_all_capitals(&name)
            || !name.starts_with(char::is_uppercase)
            || self.is_kernel() && bare_name.is_some() && name != "None";
        let value = is_constant.then(|| {
            let code = self.constant(expr, source(expr), Spot::expr(expr));
            state.before.extend(quote!(let _ = #code;));
            self.questions.len() - 1
        });
        let is_generic = mentions(expr, &|name| {
            self.signature.generics.params.iter().any(|it| {
                mentions(it, &|other| other == name)
                    && !matches!(it, syn::GenericParam::Lifetime(_))
            })
        });
        let is_rusts = !(self.is_kernel()
            && state.is_covered
            && is_constant
            && (is_generic || self.is_generic || bare_name.is_some() && is_all_capitals(&name)));
        Ok((Pattern::Named { name, value }, is_rusts))
    }
}
