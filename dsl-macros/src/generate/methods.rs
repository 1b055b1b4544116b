//! Methods of scalars and of arrays.

use quote::quote;
use syn::{Expr, ExprMethodCall, Ident, Result};

use super::arrays::subscripted;
use super::{Class, Code, Form, Meets, Spot, Translator};
use crate::parse::{bare, extents};

/// What a method gives, in terms of its receiver's type.
#[derive(Clone, Copy)]
enum Gives {
    Same,
    Other,
    /// Two of the same.
    Pair,
    /// The same and a `bool`.
    Flagged,
}

/// Which types the arguments have.
#[derive(Clone, Copy, PartialEq)]
enum Takes {
    Same(usize),
    Other,
}

/// The methods of the builder's `Value`.
const SCALAR_METHODS: &[(Takes, Gives, &str)] = &[
    (
        Takes::Same(0),
        Gives::Same,
        "abs signum floor ceil trunc round round_ties_even fract sqrt rsqrt cbrt erf recip \
         exp exp2 exp_m1 ln log2 log10 ln_1p sin cos tan asin acos atan sinh cosh tanh \
         asinh acosh atanh to_degrees to_radians wrapping_neg wrapping_abs saturating_neg \
         saturating_abs swap_bytes reverse_bits next_power_of_two isqrt",
    ),
    (
        Takes::Same(1),
        Gives::Same,
        "min max rem_euclid div_euclid midpoint atan2 powf copysign log hypot wrapping_add \
         wrapping_sub wrapping_mul wrapping_div wrapping_rem saturating_add saturating_sub \
         saturating_mul div_ceil next_multiple_of",
    ),
    (Takes::Same(2), Gives::Same, "clamp mul_add"),
    (
        Takes::Other,
        Gives::Same,
        "powi pow wrapping_pow wrapping_shl wrapping_shr rotate_left rotate_right \
         wrapping_add_signed saturating_add_signed",
    ),
    (
        Takes::Same(0),
        Gives::Other,
        "to_f32 to_f64 to_bits is_nan is_infinite is_finite is_normal is_subnormal \
         is_sign_negative is_sign_positive is_positive is_negative is_power_of_two unsigned_abs \
         cast_signed cast_unsigned count_ones count_zeros leading_zeros leading_ones \
         trailing_zeros trailing_ones ilog2 ilog10",
    ),
    (Takes::Same(1), Gives::Other, "abs_diff is_multiple_of"),
    (Takes::Same(0), Gives::Pair, "sin_cos"),
    (Takes::Same(1), Gives::Flagged, "overflowing_add overflowing_sub overflowing_mul"),
];

/// The other methods, with the number of their arguments.
const OTHER_METHODS: &[(usize, &str)] = &[
    (0, "len is_empty clone into"),
    (1, "fill copy_from copy_from_slice reshape contains"),
    (2, "swap"),
];

/// What to write for methods that the language lacks, by the start of their names.
const ADVICE: &[(&str, &str)] = &[
    (
        "iter into_iter sum product map fold zip enumerate chunks windows for_each any all",
        "a kernel has no iterators; write a `for` loop over indices",
    ),
    (
        "checked_ get unwrap expect first last partial_cmp try_",
        "a kernel has no `Option` or `Result`; test with `if`, or use an `overflowing_`, \
         `saturating_` or `wrapping_` method",
    ),
    ("push pop to_vec resize", "an array has a fixed shape; write at a cursor, as in `out[n] = x`"),
    ("cmp total_cmp", "compare with `<` and `==`"),
];

fn lists(names: &str, name: &str) -> bool {
    names.split_whitespace().any(|listed| listed == name)
}

fn expect_arguments(method: &Ident, given: usize, wanted: usize) -> Result<()> {
    if given != wanted {
        bail!(method, "`{method}` takes {wanted} argument(s), but {given} were given");
    }
    Ok(())
}

fn unknown(method: &Ident) -> syn::Error {
    let name = method.to_string();
    let starts = |prefixes: &str| prefixes.split_whitespace().any(|start| name.starts_with(start));
    let known = SCALAR_METHODS.iter().map(|row| row.2).chain(OTHER_METHODS.iter().map(|row| row.1));
    let nearest = (known.flat_map(str::split_whitespace))
        .map(|other| (strsim::damerau_levenshtein(&name, other), other))
        .min()
        .filter(|&(distance, _)| distance <= name.len().div_ceil(3));
    let advice = match (ADVICE.iter().find(|(prefixes, _)| starts(prefixes)), nearest) {
        (Some((_, advice)), _) => (*advice).to_owned(),
        (None, Some((_, nearest))) => format!("did you mean `{nearest}`?"),
        (None, None) => "write it as a helper `fn` beside the kernel, and call that".into(),
    };
    syn::Error::new(method.span(), format!("no method `{name}` in a kernel; {advice}"))
}

impl Translator {
    pub(super) fn method_call(&mut self, call: &ExprMethodCall, spot: Spot) -> Result<Code> {
        let (method, name) = (&call.method, call.method.to_string());
        let arguments: Vec<_> = call.args.iter().collect();
        if let Some(types) = &call.turbofish {
            bail!(types, "no method in a kernel takes type arguments; convert with `as`");
        }
        let Some((wanted, _)) = OTHER_METHODS.iter().find(|(_, names)| lists(names, &name)) else {
            let receiver = self.scalar(&call.receiver)?;
            return self.scalar_method(receiver, method, &arguments, spot);
        };
        expect_arguments(method, arguments.len(), *wanted)?;
        if name == "contains" {
            return self.contains(&call.receiver, arguments[0], spot);
        }
        let receiver = self.place(&call.receiver)?;
        let length = || spot.call("len", quote!(#receiver));
        Ok(match &*name {
            "len" => self.primitive(length()),
            "is_empty" => {
                let (length, zero) = (length(), spot.call("constant", quote!(0usize)));
                self.primitive(spot.call("eq", quote!(#length, #zero)))
            }
            "clone" => {
                let copy = spot.call("read", spot.call("deref", receiver.tokens));
                Code::new(Form::Value, receiver.class, copy)
            }
            "into" => {
                let converted = spot.call("into", receiver.scalar(spot).tokens);
                Code::new(Form::Scalar, self.classes.fresh(Meets::Foreign), converted)
            }
            "reshape" => {
                let shape = extents(arguments[0]).into_iter().map(|extent| self.usize(extent));
                let shape = shape.collect::<Result<Vec<_>>>()?;
                let view = spot.call("view", receiver.tokens);
                let tokens = spot.apply(quote!(#view.#method), quote!([#(#shape),*]));
                Code::new(Form::Value, receiver.class, tokens)
            }
            "swap" => {
                let [array, i, j] = [(); 3].map(|()| self.temporary(spot));
                let (first, second) = (self.usize(arguments[0])?, self.usize(arguments[1])?);
                let [a, b] = [&i, &j].map(|index| {
                    let axis = spot.call("axis_at", quote!(#index));
                    spot.call("borrow_mut", subscripted(&array, &[axis], 1, spot))
                });
                let swap = spot.call("swap", quote!(#a, #b));
                Code::unit(
                    spot.block(quote!(let (#array, #i, #j) = (#receiver, #first, #second); #swap)),
                )
            }
            _ => {
                let (function, argument) = match &*name {
                    "fill" => ("fill", self.scalar(arguments[0])?),
                    _ => ("copy_from", self.value(arguments[0])?),
                };
                self.classes.unify(&receiver.class, &argument.class);
                Code::unit(spot.call(function, quote!(#receiver, #argument)))
            }
        })
    }

    pub(super) fn scalar_method(
        &mut self,
        receiver: Code,
        method: &Ident,
        arguments: &[&Expr],
        spot: Spot,
    ) -> Result<Code> {
        let name = method.to_string();
        let row = SCALAR_METHODS.iter().find(|(.., names)| lists(names, &name));
        let &(takes, gives, _) = row.ok_or_else(|| unknown(method))?;
        expect_arguments(
            method,
            arguments.len(),
            if let Takes::Same(count) = takes { count } else { 1 },
        )?;
        let mut values = Vec::new();
        for argument in arguments {
            let value = self.scalar(argument)?;
            if takes != Takes::Other {
                self.classes.unify(&receiver.class, &value.class);
            }
            values.push(value);
        }
        let tokens = spot.apply(quote!((#receiver).#method), quote!(#(#values),*));
        let (same, other) = (receiver.class, self.classes.fresh(Meets::Foreign));
        Ok(match gives {
            Gives::Same => Code::new(Form::Scalar, same, tokens),
            Gives::Other => Code::new(Form::Scalar, other, tokens),
            Gives::Pair => Code::new(Form::Value, Class::Tuple(vec![same.clone(), same]), tokens),
            Gives::Flagged => Code::new(Form::Value, Class::Tuple(vec![same, other]), tokens),
        })
    }

    /// `(a..b).contains(&x)`
    fn contains(&mut self, range: &Expr, argument: &Expr, spot: Spot) -> Result<Code> {
        let Expr::Range(range) = bare(range) else {
            bail!(range, "only a range has `contains` in a kernel; search an array with a loop");
        };
        let value = match bare(argument) {
            Expr::Reference(reference) => self.scalar(&reference.expr)?,
            other => self.scalar(other)?,
        };
        let name = self.temporary(spot);
        let named = Code::new(Form::Scalar, value.class.clone(), quote!(#name));
        let test = self.within(range, &named, spot)?;
        let test = test.unwrap_or_else(|| spot.call("constant", quote!(true)));
        Ok(self.primitive(spot.block(quote!(let #name = #value; #test))))
    }
}
