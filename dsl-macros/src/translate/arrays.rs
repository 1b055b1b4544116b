//! Subscripts, references and array literals.

use nestrel_syntax::{self as tree, ExprKind};
use proc_macro2::TokenStream;
use quote::quote;
use syn::punctuated::Punctuated;
use syn::{Expr, ExprIndex, ExprReference, Result, Token};

use super::{Code, Known, Translator, trees};
use crate::parse::{bare, extents, name_of};
use crate::spot::{Spot, source};

/// Whether the expression is a place that may have no size of its own.
fn may_be_slice(expr: &Expr) -> bool {
    match bare(expr) {
        Expr::Index(it) => extents(&it.index).iter().any(|it| matches!(bare(it), Expr::Range(_))),
        Expr::Unary(it) => matches!(it.op, syn::UnOp::Deref(_)),
        _ => false,
    }
}

/// What is known of an array of such elements.
fn array_of(element: Known, axes: usize) -> Known {
    match element.is_reference {
        true => Known::default(),
        false => Known {
            rank: Some(element.axes() + axes),
            of_scalars: element.of_scalars,
            ..Known::default()
        },
    }
}

impl Translator<'_> {
    /// A value that is moved somewhere. A kernel can copy an array of any length.
    pub(super) fn owned(&mut self, expr: &Expr) -> Result<Code> {
        let (mut code, spot) = (self.value(expr)?, Spot::expr(expr));
        let is_array = code.known.axes() > 0 || matches!(bare(expr), Expr::Index(_));
        if self.is_kernel() && is_array && may_be_slice(expr) {
            code.shadow = spot.call("owned", spot.borrowed(&code));
        }
        code.known.is_read_only &= code.known.is_reference;
        Ok(code)
    }

    /// The shadow that gives two arrays one type of element, whatever their extents.
    pub(super) fn same_arrays(
        &self,
        rank: usize,
        a: TokenStream,
        b: TokenStream,
        spot: Spot,
    ) -> TokenStream {
        spot.call_as("same_arrays", quote!(_, #rank), quote!(#a, #b))
    }

    pub(super) fn index(&mut self, index: &ExprIndex, spot: Spot) -> Result<Code> {
        let array = self.value(&index.expr)?;
        let is_array = array.known.axes() > 0;
        if let (Expr::Tuple(tuple), true) = (bare(&index.index), is_array) {
            bail!(tuple, "write several subscripts as `[[{}]]`", source(&tuple.elems));
        }
        let written = if self.is_kernel() { extents(&index.index) } else { vec![&*index.index] };
        let dropped = written.iter().filter(|it| !matches!(bare(it), Expr::Range(_))).count();
        if array.known.of_scalars && written.len() > array.known.axes() {
            let what = if is_array {
                format!("an array of rank {}", array.known.axes())
            } else {
                "a scalar".into()
            };
            bail!(index, "{} subscript(s) for {what}; give one for each axis", written.len());
        }
        let (mut shadow, mut subscripts, mut custom, mut is_sure) =
            (spot.parenthesised(&array), Vec::new(), None, true);
        if written.is_empty() {
            shadow = spot.behind(spot.probe(spot.borrowed(shadow), "bare"));
        }
        for &subscript in &written {
            let at = Spot::expr(subscript);
            let code = match bare(subscript) {
                Expr::Range(range) if self.is_kernel() => {
                    let start =
                        range.start.as_deref().map(|it| self.typed(it, "usize")).transpose()?;
                    let end = range.end.as_deref().map(|it| self.typed(it, "usize")).transpose()?;
                    let (bounds, inclusive) = (
                        start.iter().chain(&end),
                        matches!(range.limits, syn::RangeLimits::Closed(_)),
                    );
                    let bounds = quote!(#(#bounds;)*);
                    let range = tree::Range {
                        start: start.map(|it| it.tree),
                        end: end.map(|it| it.tree),
                        inclusive,
                    };
                    shadow = match written.len() {
                        1 => quote!(#shadow[{ #bounds .. }]),
                        _ => spot.behind(spot.block(quote!(#bounds &#shadow))),
                    };
                    subscripts.push(ExprKind::Range(range).at(at.position()));
                    continue;
                }
                _ if written.len() > 1
                    || is_array && super::expressions::literal(subscript).is_some() =>
                {
                    self.typed(subscript, "usize")?
                }
                _ => {
                    let mut code = self.peeled(subscript)?;
                    is_sure &= code.known.is_scalar() || matches!(bare(subscript), Expr::Range(_));
                    if self.is_kernel() && code.known.is_scalar() && is_array {
                        code.shadow = at.typed("usize", code.shadow);
                    } else if self.may_flex && !code.known.is_open {
                        code.shadow = at.behind(at.probe(at.borrowed(&code), "subscript"));
                    }
                    code
                }
            };
            shadow = if is_array || written.len() > 1 {
                quote::quote_spanned!(at.first=> #shadow[#code])
            } else {
                let (a, i) = (self.temporary(spot), self.temporary(at));
                let (slot, tie) = self.custom("Index", spot.probe(&a, "bare"), &i, spot);
                custom = Some(slot);
                let (subscript, element) =
                    (at.borrowed(&code), quote::quote_spanned!(at.first=> &(*#a)[*#i]));
                spot.behind(
                    spot.block(quote!(let (#a, #i) = (&#shadow, #subscript); #tie #element)),
                )
            };
            subscripts.push(code.tree);
        }
        // A subscript that is not sure to be a number may be a range.
        let rank = array.known.rank.and_then(|rank| rank.checked_sub(dropped));
        let rank = rank.filter(|_| is_sure || !self.may_hold_range(&index.index));
        let known = Known {
            rank,
            of_scalars: array.known.of_scalars && rank.is_some(),
            is_read_only: array.known.is_read_only && array.known.of_scalars,
            ..Known::default()
        };
        Ok(Code::new(ExprKind::Index { array: array.tree, subscripts, custom }, spot, shadow)
            .being(known))
    }

    /// Whether the subscript is a name, a field or a call, and no arithmetic.
    fn may_hold_range(&self, subscript: &Expr) -> bool {
        !matches!(bare(subscript), Expr::Binary(_) | Expr::Unary(_) | Expr::Cast(_))
    }

    pub(super) fn borrow(&mut self, reference: &ExprReference, spot: Spot) -> Result<Code> {
        let (mut place, mutable) = (self.value(&reference.expr)?, reference.mutability.is_some());
        let variable = name_of(&reference.expr).and_then(|name| Some((name, self.variable(name)?)));
        let is_variable = variable.is_some_and(|(_, it)| it.is_mutable);
        if let Some((name, _)) = variable
            .filter(|(_, it)| self.is_kernel() && mutable && it.known.is_scalar() && !it.is_mutable)
        {
            bail!(reference, "cannot borrow `{name}` as mutable; declare it with `let mut {name}`")
        }
        // A reference that cannot be made to point elsewhere is borrowed through.
        if self.is_kernel() && place.known.is_reference && !(mutable && is_variable) {
            place.shadow = spot.behind(&place);
            place.tree = ExprKind::Deref(place.tree).at(spot.position());
            place.known.is_reference = false;
        }
        if mutable && !place.known.is_reference {
            self.expect_writable(&place, &reference.expr)?;
        }
        let known = match place.known {
            Known { is_reference: true, .. } => Known::default(),
            known => {
                Known { is_reference: true, is_read_only: !mutable, is_copied: false, ..known }
            }
        };
        let (and, mutability, inner) = (
            reference.and_token,
            reference.mutability,
            Spot::expr(&reference.expr).parenthesised(&place),
        );
        Ok(Code::new(
            ExprKind::Borrow { place: place.tree, mutable },
            spot,
            spot.parenthesised(quote!(#and #mutability #inner)),
        )
        .being(known))
    }

    fn element(&mut self, expr: &Expr) -> Result<Code> {
        let code = self.owned(expr)?;
        let peels = code.known.is_reference
            && !matches!(bare(expr), Expr::Reference(_))
            && code.known.is_read_only;
        Ok(if peels { self.peel(code, Spot::expr(expr)) } else { code })
    }

    /// Gives an array the slot of its type, unless its elements are sure to be scalars.
    fn with_type(
        &mut self,
        shadow: TokenStream,
        is_needed: bool,
        spot: Spot,
    ) -> (Option<usize>, TokenStream) {
        let slot = is_needed.then(|| self.slot("ty", spot));
        (
            slot.as_ref().map(|it| it.number),
            slot.map_or(shadow.clone(), |it| it.call("pass", shadow)),
        )
    }

    /// `[x; N]`, `[x; [M, N]]`, `[[x; N]; M]` and `vec![x; n]`
    pub(super) fn repeated(
        &mut self,
        element: &Expr,
        length: &Expr,
        is_vector: bool,
        spot: Spot,
    ) -> Result<Code> {
        let written = if self.is_kernel() { extents(length) } else { vec![length] };
        let inner = self.element(element)?;
        let is_nested = matches!(*inner.tree.kind, ExprKind::Repeat { .. });
        let (mut ty, mut shadow) =
            self.with_type(inner.shadow, !inner.known.of_scalars && !is_nested, spot);
        let mut lengths = Vec::new();
        for &length in written.iter().rev() {
            if matches!(length, Expr::Infer(_)) {
                bail!(length, "a kernel does not infer this length; write it out");
            }
            let code = self.typed(length, "usize")?;
            let is_constant = !self.is_kernel()
                || self.signature.is_constant(length, &|name| self.variable(name).is_some());
            shadow = match bare(length) {
                _ if is_vector => spot.call("vector", quote!(#shadow, #code)),
                length if is_constant => {
                    spot.call_as("repeated", quote!(_, { #length }), quote!(#shadow, #code))
                }
                _ => spot.call("row", quote!(#shadow, #code)),
            };
            lengths.insert(0, code.tree);
        }
        let element = match *inner.tree.kind {
            ExprKind::Repeat { element, lengths: more, ty: inner } => {
                lengths.extend(more);
                ty = inner;
                element
            }
            _ => inner.tree,
        };
        if lengths.len() > 8 {
            bail!(length, "an array has at most 8 axes; merge some, and split them with `reshape`");
        }
        Ok(Code::new(ExprKind::Repeat { element, lengths, ty }, spot, shadow)
            .being(array_of(inner.known, written.len())))
    }

    /// `[a, b]` and `[[a, b], [c, d]]`
    pub(super) fn listed(
        &mut self,
        elements: &Punctuated<Expr, Token![,]>,
        spot: Spot,
    ) -> Result<Code> {
        let elements = elements.iter().map(|it| self.element(it)).collect::<Result<Vec<_>>>()?;
        let known = elements
            .iter()
            .map(|it| it.known)
            .max_by_key(|it| (it.is_reference, it.rank))
            .unwrap_or_default();
        let shadow = quote::quote_spanned!(spot.first=> [#(#elements),*]);
        let (ty, shadow) = self.with_type(shadow, !known.of_scalars, spot);
        Ok(Code::new(ExprKind::List { elements: trees(&elements), ty }, spot, shadow)
            .being(array_of(known, 1)))
    }
}
