//! Patterns, in `let`, parameters, `for` and `match`.

use proc_macro2::TokenStream;
use quote::{ToTokens, quote};
use syn::{Expr, Ident, Pat, PatIdent, RangeLimits, Result};

use super::arrays::subscripted;
use super::{Code, Form, Local, Shape, Spot, Translator};

/// A pattern taken apart.
#[derive(Default)]
struct Parts {
    /// Statements that name the fields of the value.
    steps: TokenStream,
    bindings: Vec<(PatIdent, Code)>,
}

/// By convention a constant starts with a capital, which is all that a macro can go by.
fn is_constant(pattern: &PatIdent) -> bool {
    let plain = pattern.mutability.is_none() && pattern.subpat.is_none();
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

impl Translator {
    /// One `let` that binds the names of a pattern which cannot fail.
    pub(super) fn bind(
        &mut self,
        pattern: &Pat,
        value: Code,
        all_mutable: bool,
        spot: Spot,
    ) -> Result<TokenStream> {
        let mut parts = Parts::default();
        if self.take_apart(pattern, value, false, &mut parts)?.is_some() {
            bail!(pattern, "this pattern may not match; use `match`");
        }
        let (names, values) = self.declare_all(parts.bindings, all_mutable);
        let steps = parts.steps;
        Ok(match (&names[..], &values[..]) {
            ([name], [value]) if steps.is_empty() => quote!(let #name = #value;),
            _ => {
                let values = spot.block(quote!(#steps (#(#values,)*)));
                quote!(let (#(#names,)*) = #values;)
            }
        })
    }

    /// The statements that bind the names of an arm, and its test unless it always matches.
    pub(super) fn arm(
        &mut self,
        pattern: &Pat,
        value: Code,
    ) -> Result<(TokenStream, Option<TokenStream>)> {
        let mut parts = Parts::default();
        let test = self.take_apart(pattern, value, true, &mut parts)?;
        let (names, values) = self.declare_all(parts.bindings, false);
        let steps = parts.steps;
        Ok((quote!(#steps #(let #names = #values;)*), test))
    }

    fn declare_all(
        &mut self,
        bindings: Vec<(PatIdent, Code)>,
        all_mutable: bool,
    ) -> (Vec<Ident>, Vec<TokenStream>) {
        let each = |(PatIdent { ident, mutability, .. }, value): (PatIdent, Code)| {
            let mutable = all_mutable || mutability.is_some();
            let (spot, text) = (Spot::from(ident.span()), ident.to_string());
            let (form, tokens) = match value.form {
                _ if mutable => (Form::Place, spot.call("bind_mut", quote!(#value, #text))),
                Form::Scalar => (Form::Scalar, value.tokens),
                _ => (Form::Place, spot.call("bind", quote!(#value, #text))),
            };
            let class = value.class.reshaped(|shape| Shape {
                writable: if shape.reference { shape.writable } else { mutable },
                ..shape
            });
            self.declare(&ident, Local { renamed: None, class, form, mutable });
            (ident, tokens)
        };
        bindings.into_iter().map(each).unzip()
    }

    /// Gathers the bindings of `pattern`, and gives its test if it has one.
    fn take_apart(
        &mut self,
        pattern: &Pat,
        value: Code,
        refutable: bool,
        parts: &mut Parts,
    ) -> Result<Option<TokenStream>> {
        let spot = Spot::of(pattern);

        let mut tests = Vec::new();
        match pattern {
            Pat::Paren(inner) => return self.take_apart(&inner.pat, value, refutable, parts),
            Pat::Wild(_) | Pat::Rest(_) => parts.steps.extend(quote!(let _ = #value;)),
            Pat::Ident(name) if name.by_ref.is_some() => {
                bail!(pattern, "a kernel has no `ref`; put `&` or `&mut` before the value")
            }
            Pat::Ident(name) if !(refutable && is_constant(name)) => {
                if let Some((_, inner)) = &name.subpat {
                    if !refutable {
                        bail!(pattern, "`@` belongs in a `match`; use two `let`s");
                    }
                    tests.extend(self.take_apart(inner, value.clone(), refutable, parts)?);
                }
                parts.bindings.push((name.clone(), value));
            }
            Pat::Ident(_) | Pat::Lit(_) | Pat::Path(_) | Pat::Const(_) => {
                let constant = self.scalar(&syn::parse2(pattern.to_token_stream())?)?;
                let value = self.read_scalar(value, spot);
                tests.push(self.compare("eq", &value, &constant, spot).tokens);
            }
            Pat::Range(range) => {
                let value = self.read_scalar(value, spot);
                tests.extend(self.within(range, &value, spot)?);
            }
            Pat::Or(choices) => {
                let bound = parts.bindings.len();
                let mut each = Vec::new();
                for choice in &choices.cases {
                    let test = self.take_apart(choice, value.clone(), refutable, parts)?;
                    each.push(test.unwrap_or_else(|| spot.call("constant", quote!(true))));
                }
                if parts.bindings.len() > bound {
                    bail!(pattern, "alternatives cannot bind names; write an arm for each");
                }
                tests.extend(joined("or", each, spot));
            }
            Pat::Tuple(tuple) => {
                let is_rest = |field: &Pat| matches!(field, Pat::Rest(_));
                let names: Vec<_> = tuple.elems.iter().map(|_| self.temporary(spot)).collect();
                let fields: Vec<_> = (tuple.elems.iter().zip(&names))
                    .map(|(field, name)| if is_rest(field) { quote!(..) } else { quote!(#name) })
                    .collect();
                let fields = spot.tuple(&fields);
                parts.steps.extend(quote!(let #fields = #value;));
                let mut skipped = 0;
                for (position, (field, name)) in tuple.elems.iter().zip(names).enumerate() {
                    if !is_rest(field) {
                        let class = self.classes.field(&value.class, position + skipped);
                        let part = Code::new(Form::Value, class, quote!(#name));
                        tests.extend(self.take_apart(field, part, refutable, parts)?);
                    } else if let super::Class::Tuple(all) = &value.class {
                        skipped = all.len().saturating_sub(tuple.elems.len());
                    }
                }
            }
            Pat::Slice(list) if !list.elems.iter().any(|item| matches!(item, Pat::Rest(_))) => {
                let (array, length) = (self.temporary(spot), list.elems.len());
                let (expected, text) = (spot.call("constant", quote!(#length)), length.to_string());
                let check =
                    spot.call("expect_extent", quote!(#array, 0, #expected, #text, "the pattern"));
                parts.steps.extend(quote!(let #array = #value; #check;));
                for (position, item) in list.elems.iter().enumerate() {
                    let axis = spot.call("axis_at", spot.call("constant", quote!(#position)));
                    let element = spot.call("read", subscripted(&array, &[axis], 1, spot));
                    let part = Code::new(
                        Form::Value,
                        self.classes.subscripted(&value, 1, 1, spot).read(),
                        element,
                    );
                    tests.extend(self.take_apart(item, part, refutable, parts)?);
                }
            }
            _ => bail!(
                pattern,
                "a kernel's patterns are names, `_`, literals, constants, ranges, `|`, tuples and \
                 whole arrays"
            ),
        }
        Ok(joined("and", tests, spot))
    }

    /// The test that `value`, which is only a name, lies in `range`.
    pub(super) fn within(
        &mut self,
        range: &syn::ExprRange,
        value: &Code,
        spot: Spot,
    ) -> Result<Option<TokenStream>> {
        let upper = if matches!(range.limits, RangeLimits::Closed(_)) { "le" } else { "lt" };
        let mut tests = Vec::new();
        for (name, bound) in [("ge", &range.start), (upper, &range.end)] {
            let Some(bound): Option<&Expr> = bound.as_deref() else { continue };
            let bound = self.scalar(bound)?;

            tests.push(self.compare(name, value, &bound, spot).tokens);
        }
        Ok(joined("and", tests, spot))
    }
}

/// The tests joined by `and` or `or`, as a balanced tree.
fn joined(name: &str, mut tests: Vec<TokenStream>, spot: Spot) -> Option<TokenStream> {
    if tests.len() < 2 {
        return tests.pop();
    }
    let right = joined(name, tests.split_off(tests.len() / 2), spot);
    let left = joined(name, tests, spot);
    Some(spot.call(name, quote!(#left, #right)))
}
