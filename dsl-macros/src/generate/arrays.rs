//! Subscripts, references, array literals and array types.

use proc_macro2::TokenStream;
use quote::quote;
use syn::{Expr, ExprIndex, ExprReference, ExprRepeat, RangeLimits, Result};

use super::{Code, Form, Meets, Shape, Spot, Translator, source};
use crate::parse::{ArrayType, Holder, bare, extents, name_of};

impl Translator {
    pub(super) fn index(&mut self, index: &ExprIndex, spot: Spot) -> Result<Code> {
        if let Expr::Tuple(tuple) = bare(&index.index) {
            let elements = &tuple.elems;
            bail!(tuple, "write several subscripts as `[[{}]]`", source(elements));
        }
        let array = self.place(&index.expr)?;
        let subscripts = extents(&index.index);
        let axes = subscripts.iter().map(|axis| self.axis(axis)).collect::<Result<Vec<_>>>()?;
        let dropped =
            subscripts.iter().filter(|axis| !matches!(bare(axis), Expr::Range(_))).count();
        let tokens = subscripted(&array, &axes, dropped, spot);
        Ok(Code::new(
            Form::Place,
            self.classes.subscripted(&array, axes.len(), dropped, spot),
            tokens,
        ))
    }

    fn axis(&mut self, subscript: &Expr) -> Result<TokenStream> {
        let spot = Spot::expr(subscript);
        let Expr::Range(range) = bare(subscript) else {
            return Ok(spot.call("axis_at", self.usize(subscript)?));
        };
        let start = range.start.as_deref().map(|start| self.usize(start)).transpose()?;
        let mut end = range.end.as_deref().map(|end| self.usize(end)).transpose()?;
        if matches!(range.limits, RangeLimits::Closed(_)) {
            let one = spot.call("constant", quote!(1usize));
            end = end.map(|last| spot.call("add", quote!(#last, #one)));
        }
        let [start, end] = [start, end].map(|bound| match bound {
            Some(bound) => quote!(::core::option::Option::Some(#bound)),
            None => quote!(::core::option::Option::None),
        });
        Ok(spot.call("axis_range", quote!(#start, #end)))
    }

    pub(super) fn borrow(&mut self, reference: &ExprReference, spot: Spot) -> Result<Code> {
        let mutable = reference.mutability.is_some();
        if let Some(name) = name_of(&reference.expr)
            && mutable
            && self.local(name).is_some_and(|local| local.form == Form::Scalar)
        {
            bail!(reference, "cannot borrow `{name}` as mutable; declare it with `let mut {name}`");
        }
        let place = self.place(&reference.expr)?;
        if mutable {
            self.classes.expect_writable(&place.class, spot);
        }
        let name = if mutable { "borrow_mut" } else { "borrow" };
        let class =
            place.class.reshaped(|shape| Shape { writable: mutable, reference: true, ..shape });
        Ok(Code::new(Form::Value, class, spot.call(name, place.tokens)))
    }

    /// `[x; N]`, `[x; [M, N]]` and `[[x; N]; M]`
    pub(super) fn repeated(&mut self, whole: &ExprRepeat, spot: Spot) -> Result<Code> {
        let (mut repeat, mut lengths) = (whole, extents(&whole.len));
        while let Expr::Repeat(inner) = bare(&repeat.expr) {
            lengths.extend(extents(&inner.len));
            repeat = inner;
        }
        if lengths.len() > 8 {
            bail!(whole, "an array has at most 8 axes; merge some, and split them with `reshape`");
        }
        let element = self.scalar(&repeat.expr)?;
        let shape = lengths.into_iter().map(|length| self.usize(length));
        let shape = shape.collect::<Result<Vec<_>>>()?;
        let tokens = spot.call("repeated", quote!(#element, [#(#shape),*]));
        Ok(Code::new(Form::Value, element.class.array(shape.len()), tokens))
    }

    /// `[a, b]` and `[[a, b], [c, d]]`
    pub(super) fn listed(&mut self, whole: &Expr, spot: Spot) -> Result<Code> {
        let (mut level, mut shape) = (vec![whole], Vec::new());
        while let Some(Expr::Array(first)) = level.first().map(|row| bare(row)) {
            let length = first.elems.len();
            let mut next = Vec::new();
            for row in level {
                match bare(row) {
                    Expr::Array(row) if row.elems.len() == length => next.extend(&row.elems),
                    _ => {
                        bail!(row, "every row must be a list of {length} elements, as the first is")
                    }
                }
            }
            level = next;
            shape.push(length);
        }
        let class = self.classes.fresh(Meets::Nothing);
        let elements = level.into_iter().map(|element| self.scalar_like(&class, element));
        let elements = elements.collect::<Result<Vec<_>>>()?;
        let tokens = spot.call("listed", quote!(&[#(#elements),*], [#(#shape),*]));
        Ok(Code::new(Form::Value, class.array(shape.len()), tokens))
    }

    /// Checks the extents of the array called `name`, but for those that `skip` picks.
    pub(super) fn expect_shape(
        &mut self,
        name: &syn::Ident,
        ty: &ArrayType,
        purpose: &str,
        skip: impl Fn(usize) -> bool,
    ) -> Result<TokenStream> {
        let mut checks = quote!();
        for (axis, extent) in ty.extents.iter().enumerate().filter(|&(axis, _)| !skip(axis)) {
            let Some(extent) = extent else { continue };
            let (expected, text) = (self.usize(extent)?, source(extent));
            let arguments = quote!(#name, #axis, #expected, #text, #purpose);
            let check = Spot::expr(extent).call("expect_extent", arguments);
            checks.extend(quote!(#check;));
        }
        Ok(checks)
    }
}

/// `array[axes]`, where `dropped` of the axes are indices.
pub(super) fn subscripted(
    array: &impl quote::ToTokens,
    axes: &[TokenStream],
    dropped: usize,
    spot: Spot,
) -> TokenStream {
    let count = axes.len();
    let axes =
        Spot::from(spot.last).call_as("Axes", quote!(#count, #dropped), quote!([#(#axes),*]));
    spot.call("index", quote!(#array, #axes))
}

impl ArrayType {
    /// The builder's type for a reference of this type.
    pub(super) fn view(&self) -> TokenStream {
        let (element, rank) = (&self.element, self.extents.len());
        let access =
            if self.holder == Holder::Mutable { quote!(Mutable) } else { quote!(ReadOnly) };
        quote!(::nestrel::builder::View<#element, #rank, ::nestrel::builder::#access>)
    }

    /// Checks the element type, the rank and the mutability of `value`.
    pub(super) fn convert(&self, value: TokenStream, spot: Spot) -> TokenStream {
        let (element, rank) = (&self.element, self.extents.len());
        let name = match self.holder {
            Holder::Owned => "owned",
            Holder::Shared => "input",
            Holder::Mutable => "output",
        };
        spot.call_as(name, quote!(#element, #rank), value)
    }
}
