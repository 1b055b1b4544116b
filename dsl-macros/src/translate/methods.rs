//! Calls of methods.

use nestrel_syntax::{Callee, ExprKind};
use proc_macro2::TokenStream;
use quote::{ToTokens, format_ident, quote};
use syn::ext::IdentExt;
use syn::{AngleBracketedGenericArguments, Expr, ExprMethodCall, GenericArgument, Ident, Result};

use super::calls::BY_RESULT;
use super::expressions::is_all_capitals;
use super::{Code, Known, Translator, trees};
use crate::parse::{bare, extents, lists};
use crate::spot::{Spot, source};

/// The methods that any scalar has in a kernel, even while its type is open or generic.
const SCALAR_METHODS: &str = "min max rem_euclid div_euclid midpoint clamp to_f32 to_f64 abs signum floor ceil \
    trunc round round_ties_even fract sqrt rsqrt cbrt erf recip exp exp2 exp_m1 ln log2 log10 ln_1p sin cos tan \
    asin acos atan sinh cosh tanh asinh acosh atanh to_degrees to_radians atan2 powf copysign log hypot mul_add \
    powi to_bits is_nan is_infinite is_finite is_normal is_subnormal is_sign_negative is_sign_positive \
    wrapping_neg wrapping_abs saturating_neg saturating_abs swap_bytes reverse_bits next_power_of_two isqrt \
    wrapping_add wrapping_sub wrapping_mul wrapping_div wrapping_rem saturating_add saturating_sub \
    saturating_mul div_ceil next_multiple_of pow wrapping_pow wrapping_shl wrapping_shr rotate_left \
    rotate_right wrapping_add_signed saturating_add_signed unsigned_abs cast_signed cast_unsigned abs_diff \
    is_positive is_negative is_power_of_two is_multiple_of count_ones count_zeros leading_zeros leading_ones \
    trailing_zeros trailing_ones ilog2 ilog10 fetch_add fetch_sub fetch_and fetch_or fetch_xor fetch_min fetch_max";
/// Those that give no scalar.
const OTHER_SCALAR_METHODS: &str =
    "sin_cos overflowing_add overflowing_sub overflowing_mul compare_exchange";

pub fn is_scalar_method(name: &str) -> bool {
    lists(SCALAR_METHODS, name) || lists(OTHER_SCALAR_METHODS, name)
}

pub fn twin_name(name: &Ident) -> Ident {
    format_ident!("{}_for_kernels", name.unraw(), span = name.span())
}

impl Translator<'_> {
    /// The statement that looks for the twin of `name` on what `this` refers to.
    #[allow(clippy::too_many_arguments)]
    pub(super) fn twin(
        &mut self,
        callee: &mut Callee,
        name: &Ident,
        turbofish: TokenStream,
        this: TokenStream,
        arguments: TokenStream,
        result: &Ident,
        spot: Spot,
    ) -> TokenStream {
        let twin = twin_name(name);
        let given = syn::parse2::<AngleBracketedGenericArguments>(turbofish)
            .ok()
            .filter(|_| !lists(BY_RESULT, &callee.name));
        // Only a constant needs passing on, since the arguments or the result show any other.
        let is_constant = |it: &GenericArgument| match it {
            GenericArgument::Type(ty) => {
                let name = source(ty);
                self.signature.generics.const_params().any(|it| it.ident == name)
                    || name.len() > 1
                        && is_all_capitals(&name)
                        && name.starts_with(char::is_uppercase)
            }
            other => matches!(other, GenericArgument::Const(_)),
        };
        let turbofish = given.filter(|it| it.args.iter().any(is_constant));
        if let (None, Some(stand_ins)) = (&turbofish, &self.around.stand_ins) {
            stand_ins.borrow_mut().insert(twin.to_string());
        }
        // A scalar's own method wins over that of a trait.
        let may_be_hidden = is_scalar_method(&callee.name)
            && (self.is_kernel() || !lists("rsqrt erf to_f32 to_f64", &callee.name));
        let slot = self.slot(if may_be_hidden { "twin_unless_scalar" } else { "twin" }, spot);
        callee.twin = Some(slot.number);
        let found = quote!(&(*#this).#twin #turbofish(&#arguments, &#result));
        if may_be_hidden {
            let tie = slot.call("both", quote!(#this, #found));
            return quote!(#tie;);
        }
        slot.tie(found)
    }

    pub(super) fn method_call(&mut self, call: &ExprMethodCall, spot: Spot) -> Result<Code> {
        let (method, name, arguments) =
            (&call.method, call.method.to_string(), Vec::from_iter(&call.args));
        let mut receiver = self.value(&call.receiver)?;
        if !self.is_kernel() {
            return self.method(receiver, method, call.turbofish.as_ref(), &arguments, spot);
        }
        let (Known { rank, of_scalars, .. }, borrowed) = (receiver.known, spot.borrowed(&receiver));
        let is_array = rank.is_some_and(|rank| rank > 0) || of_scalars;
        if is_array && lists("fill swap copy_from copy_from_slice", &name) {
            self.expect_writable(&receiver, &call.receiver)?;
        }
        if is_array && lists("push pop insert remove resize extend truncate clear", &name) {
            bail!(
                method,
                "an array in a kernel keeps its length; write at a cursor, as in `out[n] = x`"
            );
        }
        let (codes, shadow, known) = match (&*name, &arguments[..]) {
            ("reshape", [shape]) => {
                let shape = extents(shape)
                    .into_iter()
                    .map(|it| self.typed(it, "usize"))
                    .collect::<Result<Vec<_>>>()?;
                let view = shape.iter().fold(spot.call("leaf", borrowed), |inner, extent| {
                    spot.call("row", quote!(#inner, #extent))
                });
                let known = Known { rank: Some(shape.len()), is_reference: true, ..receiver.known };
                let view =
                    if shape.is_empty() { quote!(&mut #view) } else { quote!(&mut #view[..]) };
                (shape, spot.parenthesised(view), known)
            }
            ("fill", [value])
                if is_array
                    && of_scalars
                    && !matches!(bare(value), Expr::Array(_) | Expr::Repeat(_)) =>
            {
                let value = self.peeled(value)?;
                let zeros = (value.known.axes()..receiver.known.axes()).map(|_| quote!([0]));
                let element = quote!(&(*#borrowed) #(#zeros)*);
                let element = if receiver.known.axes() == 0 {
                    spot.probe(element, "peeled")
                } else {
                    element
                };
                let shadow = spot.call("like", quote!(#element, #value));
                (vec![value], spot.parenthesised(spot.block(quote!(#shadow;))), Known::default())
            }
            ("copy_from" | "copy_from_slice", [source]) if is_array || name == "copy_from" => {
                let source = self.value(source)?;
                let rank = receiver.known.rank.or(source.known.rank).unwrap_or(1);
                let shadow = self.same_arrays(rank, borrowed, source.shadow.clone(), spot);
                (vec![source], shadow, Known::default())
            }
            ("contains", [value]) if matches!(bare(&call.receiver), Expr::Range(_)) => {
                let value = self.peeled(if let Expr::Reference(it) = bare(value) {
                    &it.expr
                } else {
                    value
                })?;
                let shadow = quote!(#receiver.#method(&#value));
                (vec![value], shadow, Known::SCALAR)
            }
            ("clone", []) if receiver.known.axes() > 0 => {
                let known = Known { is_reference: false, is_read_only: false, ..receiver.known };
                (Vec::new(), spot.call("owned", borrowed), known)
            }
            _ => {
                if name == "into" {
                    receiver = self.peel(receiver, spot);
                }
                return self.method(receiver, method, call.turbofish.as_ref(), &arguments, spot);
            }
        };
        let kind = ExprKind::Method {
            receiver: receiver.tree,
            callee: Callee { name, ..Callee::default() },
            arguments: trees(&codes),
        };
        Ok(Code::new(kind, spot, shadow).being(known))
    }

    pub(super) fn method(
        &mut self,
        receiver: Code,
        method: &Ident,
        turbofish: Option<&AngleBracketedGenericArguments>,
        arguments: &[&Expr],
        spot: Spot,
    ) -> Result<Code> {
        let mut callee = Callee { name: method.to_string(), ..Callee::default() };
        let (name, known) = (&*method.to_string(), receiver.known);
        let is_scalars = is_scalar_method(name) && known.axes() == 0;
        let arguments = self.arguments(arguments.iter().copied(), is_scalars)?;
        let (this, result, at) =
            (self.temporary(spot), self.temporary(spot), Spot::from(method.span()));
        let target = if self.is_kernel() && is_scalars {
            spot.probe(&this, "receiver")
        } else {
            quote!(#this)
        };
        let found = spot.probe(&target, "bare");
        let (target, real, again) = (spot.behind(target), &arguments.real, &arguments.again);
        let call = spot.apply(quote!(#target.#method #turbofish), quote!(#(#real),*));

        let is_built_in = is_scalars
            && known.of_scalars
            && (self.is_kernel() || !lists("rsqrt erf to_f32 to_f64", name))
            || known.axes() > 0 && lists("len is_empty swap iter iter_mut", name);
        let mut lookup = quote!();
        if !is_built_in {
            let bare = self.temporary(spot);
            let twin = self.twin(
                &mut callee,
                method,
                turbofish.to_token_stream(),
                quote!(#bare),
                quote!(((), #(#again,)*)),
                &result,
                spot,
            );
            lookup = quote!(let #bare = #found; #twin);
        }
        if lists(BY_RESULT, name) {
            let slot = self.slot("ty", spot);
            callee.result = Some(slot.number);
            lookup.extend(slot.tie(quote!(&#result)));
        }
        if name == "into" {
            let (slot, tie) = self.custom("From", quote!(&#result), &this, spot);
            callee.conversion = Some(slot);
            lookup.extend(tie);
        }
        let (borrowed, steps) = (spot.borrowed(&receiver), &arguments.steps);
        let shadow = spot.parenthesised(
            spot.block(quote!(let #this = #borrowed; #steps let #result = #call; #lookup #result)),
        );
        let known = Known::scalar_if(
            is_built_in && (lists(SCALAR_METHODS, name) || lists("len is_empty", name)),
        );
        let kind = ExprKind::Method {
            receiver: receiver.tree,
            callee,
            arguments: trees(&arguments.codes),
        };
        Ok(Code::new(kind, at, shadow).being(known))
    }
}
