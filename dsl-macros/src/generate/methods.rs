//! Methods of scalars and of arrays.

use quote::quote;
use syn::{Expr, ExprMethodCall, Ident, Result};

use self::Part::{Named, Related, Same};
use super::arrays::subscripted;
use super::{Class, Code, Form, Meets, Shape, Spot, Translator};
use crate::parse::{bare, extents};

/// The type of an argument or a result, in terms of the receiver's.
#[derive(Clone, Copy)]
enum Part {
    Same,
    Named(&'static str),
    /// The signed or unsigned counterpart.
    Related,
}

const BOOL: Part = Named("bool");
const U32: Part = Named("u32");

/// The methods of the builder's `Value`: their bound, arguments, results and names.
#[rustfmt::skip]
const SCALAR_METHODS: &[(&str, &[Part], &[Part], &str)] = &[
    ("Number", &[Same], &[Same], "min max rem_euclid div_euclid midpoint"),
    ("Number", &[Same, Same], &[Same], "clamp"),
    ("Number", &[], &[Named("f32")], "to_f32"),
    ("Number", &[], &[Named("f64")], "to_f64"),
    ("Signed", &[], &[Same], "abs signum"),
    ("Float", &[], &[Same], "floor ceil trunc round round_ties_even fract sqrt rsqrt cbrt erf \
        recip exp exp2 exp_m1 ln log2 log10 ln_1p sin cos tan asin acos atan sinh cosh tanh \
        asinh acosh atanh to_degrees to_radians"),
    ("Float", &[Same], &[Same], "atan2 powf copysign log hypot"),
    ("Float", &[Same, Same], &[Same], "mul_add"),
    ("Float", &[Named("i32")], &[Same], "powi"),
    ("Float", &[], &[Same, Same], "sin_cos"),
    ("Float", &[], &[Related], "to_bits"),
    ("Float", &[], &[BOOL], "is_nan is_infinite is_finite is_normal is_subnormal \
        is_sign_negative is_sign_positive"),
    ("Integer", &[], &[Same], "wrapping_neg wrapping_abs saturating_neg saturating_abs \
        swap_bytes reverse_bits next_power_of_two isqrt"),
    ("Integer", &[Same], &[Same], "wrapping_add wrapping_sub wrapping_mul wrapping_div \
        wrapping_rem saturating_add saturating_sub saturating_mul div_ceil next_multiple_of"),
    ("Integer", &[U32], &[Same], "pow wrapping_pow wrapping_shl wrapping_shr rotate_left \
        rotate_right"),
    ("Integer", &[Related], &[Same], "wrapping_add_signed saturating_add_signed"),
    ("Integer", &[Same], &[Same, BOOL], "overflowing_add overflowing_sub overflowing_mul"),
    ("Integer", &[], &[Related], "unsigned_abs cast_signed cast_unsigned"),
    ("Integer", &[Same], &[Related], "abs_diff"),
    ("Integer", &[], &[BOOL], "is_positive is_negative is_power_of_two"),
    ("Integer", &[Same], &[BOOL], "is_multiple_of"),
    ("Integer", &[], &[U32], "count_ones count_zeros leading_zeros leading_ones trailing_zeros \
        trailing_ones ilog2 ilog10"),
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
    (
        "fetch_",
        "an element has `fetch_add`, `_sub`, `_min`, `_max`, `_and`, `_or` and `_xor`, which take only a value",
    ),
    ("compare_exchange", "write `compare_exchange(current, new)`, with no ordering"),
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
    let known = SCALAR_METHODS.iter().map(|row| row.3).chain(OTHER_METHODS.iter().map(|row| row.1));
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
        if matches!(&*name, "swap" | "fill" | "copy_from" | "copy_from_slice") {
            self.classes.expect_writable(&receiver.class, Spot::expr(&call.receiver));
        }
        let length = || spot.call("len", quote!(#receiver));
        Ok(match &*name {
            "len" => self.primitive("usize", length()),
            "is_empty" => {
                let (length, zero) = (length(), spot.call("constant", quote!(0usize)));
                self.primitive("bool", spot.call("eq", quote!(#length, #zero)))
            }
            "clone" => self.read(receiver.dereferenced(spot), spot),
            "into" => {
                let converted = spot.call("into", self.read_scalar(receiver, spot).tokens);
                Code::new(Form::Scalar, self.classes.fresh(Meets::Foreign), converted)
            }
            "reshape" => {
                let shape = extents(arguments[0]).into_iter().map(|extent| self.usize(extent));
                let shape = shape.collect::<Result<Vec<_>>>()?;
                let view = spot.call("view", receiver.tokens);
                let tokens = spot.apply(quote!(#view.#method), quote!([#(#shape),*]));
                let class = receiver.class.reshaped(|old| Shape {
                    rank: shape.len(),
                    reference: true,
                    ..old
                });
                Code::new(Form::Value, class, tokens)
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
            "fill" => {
                let value = self.scalar_like(&receiver.class, arguments[0])?;
                Code::unit(spot.call("fill", quote!(#receiver, #value)))
            }
            _ => {
                let source = self.value(arguments[0])?;
                let wanted = receiver.class.reshaped(|shape| Shape {
                    writable: false,
                    reference: true,
                    ..shape
                });
                self.classes.expect_like(&wanted, &source, Spot::expr(arguments[0]));
                Code::unit(spot.call("copy_from", quote!(#receiver, #source)))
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
        let &(bound, takes, gives, _) = row.ok_or_else(|| unknown(method))?;
        expect_arguments(method, arguments.len(), takes.len())?;
        self.classes.need(&receiver.class, bound, spot, format!("`{method}`"));
        let mut classes = |parts: &[Part]| -> Vec<_> {
            let class = |part: &Part| match part {
                Same => receiver.class.clone(),
                Named(name) => self.classes.named(name),
                Related => self.classes.fresh(Meets::Foreign),
            };
            parts.iter().map(class).collect()
        };
        let (takes, mut gives) = (classes(takes), classes(gives));
        let values =
            takes.iter().zip(arguments).map(|(class, value)| self.scalar_like(class, value));
        let values = values.collect::<Result<Vec<_>>>()?;
        let tokens = spot.apply(quote!((#receiver).#method), quote!(#(#values),*));
        Ok(match gives.len() {
            1 => Code::new(Form::Scalar, gives.remove(0), tokens),
            _ => Code::new(Form::Value, Class::Tuple(gives), tokens),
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

        let test = self.within(range, &value.named(&name), spot)?;
        let test = test.unwrap_or_else(|| spot.call("constant", quote!(true)));
        Ok(self.primitive("bool", spot.block(quote!(let #name = #value; #test))))
    }
}
