//! The macros of std that a kernel knows.

use proc_macro2::TokenStream;
use quote::quote;
use syn::parse::ParseStream;
use syn::punctuated::Punctuated;
use syn::{Expr, Lit, Macro, Pat, Result, Token, parse_quote_spanned};

use super::control::conjuncts;
use super::{Code, Spot, Translator, Want, source};
use crate::parse::{bare, name_of};

/// The macros that always panic, with what they say.
const PANICS: &[(&str, &str)] = &[
    ("panic", "explicit panic"),
    ("unreachable", "entered unreachable code"),
    ("todo", "not yet implemented"),
    ("unimplemented", "not implemented"),
];

impl Translator {
    pub(super) fn macro_call(&mut self, call: &Macro, spot: Spot) -> Result<Code> {
        let full = call.path.segments.last().map(|last| last.ident.to_string()).unwrap_or_default();
        let name = full.trim_start_matches("debug_");
        let arguments = || -> Result<Vec<Expr>> {
            let list = call.parse_body_with(Punctuated::<Expr, Token![,]>::parse_terminated)?;
            Ok(list.into_iter().collect())
        };
        if let Some((_, default)) = PANICS.iter().find(|(panics, _)| *panics == name) {
            let (arguments, mut pieces) = (arguments()?, Vec::new());
            if name != "panic" || arguments.is_empty() {
                pieces.push(text(default));
            }
            self.message(&arguments, &mut pieces)?;
            return Ok(Code::diverging(spot.call("panic", quote!(&[#(#pieces),*]))));
        }
        let checks = match name {
            "assert" | "assert_eq" | "assert_ne" => match (name, &arguments()?[..]) {
                ("assert", [condition, message @ ..]) => self.assert(condition, message, spot)?,
                (_, [left, right, message @ ..]) => {
                    self.assert_compared(&name["assert_".len()..], [left, right], message, spot)?
                }
                _ => bail!(call, "`{full}!` needs more arguments"),
            },
            "matches" => return self.expr(&call.parse_body_with(as_match)?, Want::Value),
            "cfg" => return Ok(self.primitive("bool", spot.call("constant", quote!(#call)))),
            "print" | "println" | "eprint" | "eprintln" | "dbg" => bail!(
                call.path,
                "a kernel cannot print; write the value to an array, or show it with `assert!`"
            ),
            "vec" => bail!(call.path, "a kernel has no `Vec`; write a temporary as `[0.0; N]`"),
            _ => bail!(
                call.path,
                "a kernel cannot expand `{full}!`; it knows `assert!`, `panic!`, `matches!` and \
                 their kin; write a helper `fn`, or put the macro around `gpu_kernel!`"
            ),
        };
        if name != full {
            return Ok(Code::unit(
                spot.block(quote!(if ::core::cfg!(debug_assertions) { #checks })),
            ));
        }
        Ok(Code::unit(spot.block(checks)))
    }

    /// One check for each operand of `&&`, since later code can rely on a simple one.
    fn assert(&mut self, condition: &Expr, message: &[Expr], spot: Spot) -> Result<TokenStream> {
        let mut checks = quote!();
        for part in conjuncts(condition) {
            let test = self.bool(part)?;
            let mut pieces = vec![text(&format!("assertion failed: {}", source(condition)))];
            self.message(message, &mut pieces)?;
            checks.extend(check(test, &pieces, spot));
        }
        Ok(checks)
    }

    fn assert_compared(
        &mut self,
        comparison: &str,
        sides: [&Expr; 2],
        message: &[Expr],
        spot: Spot,
    ) -> Result<TokenStream> {
        let (left, right) = (self.scalar(sides[0])?, self.scalar(sides[1])?);
        let names = sides.map(|side| self.temporary(Spot::expr(side)));
        let ([a, b], [left_text, right_text]) = (&names, sides.map(source));

        let test = self.compare(comparison, &left.named(a), &right.named(b), spot);
        let sign = if comparison == "eq" { "==" } else { "!=" };
        let mut pieces = vec![text(&format!("assertion failed: {left_text} {sign} {right_text}"))];
        self.message(message, &mut pieces)?;
        pieces.push(spot.call("sides", quote!(#a, #b)));
        let check = check(test.tokens, &pieces, spot);
        Ok(quote!(let (#a, #b) = (#left, #right); #check))
    }

    /// Appends the pieces of a format string with its arguments.
    fn message(&mut self, arguments: &[Expr], pieces: &mut Vec<TokenStream>) -> Result<()> {
        let Some((format, arguments)) = arguments.split_first() else { return Ok(()) };
        let Expr::Lit(syn::ExprLit { lit: Lit::Str(format), .. }) = bare(format) else {
            bail!(format, "the message must be a string literal");
        };
        let mut plain = String::from(if pieces.is_empty() { "" } else { ": " });
        let (string, mut next) = (format.value(), 0..);
        let mut characters = string.chars().peekable();
        while let Some(character) = characters.next() {
            let doubled = "{}".contains(character) && characters.next_if_eq(&character).is_some();
            if character != '{' || doubled {
                plain.push(character);
                continue;
            }
            let hole: String = characters.by_ref().take_while(|&c| c != '}').collect();
            let key = hole.split(':').next().unwrap_or_default().trim();
            let position = if key.is_empty() { next.next() } else { key.parse().ok() };
            let named = |argument: &&Expr| matches!(argument, Expr::Assign(pair) if name_of(&pair.left).is_some_and(|n| n == key));
            let given =
                position.map_or_else(|| arguments.iter().find(named), |at| arguments.get(at));
            let value = match (given, syn::parse_str::<syn::Ident>(key)) {
                (Some(Expr::Assign(pair)), _) => (*pair.right).clone(),
                (Some(value), _) => value.clone(),
                (None, Ok(mut name)) => {
                    name.set_span(format.span());
                    parse_quote_spanned!(format.span()=> #name)
                }
                (None, Err(_)) => bail!(format, "no argument is given for `{{{hole}}}`"),
            };
            pieces.push(text(&std::mem::take(&mut plain)));
            let (code, fallback) = (self.scalar(&value)?, format!("{{{}}}", source(&value)));
            pieces.push(Spot::expr(&value).call("shown", quote!(#code, #fallback)));
        }
        pieces.push(text(&plain));
        Ok(())
    }
}

fn text(text: &str) -> TokenStream {
    quote!(::nestrel::__private::Piece::Text(#text))
}

/// The pieces are evaluated only where the test fails.
fn check(test: TokenStream, pieces: &[TokenStream], spot: Spot) -> TokenStream {
    let begin = spot.call("begin_or", test);
    let check = spot.call("assert", quote!(#begin, &[#(#pieces),*]));
    quote!(#check;)
}

/// Reads the arguments of `matches!`.
fn as_match(input: ParseStream) -> Result<Expr> {
    let span = input.span();
    let (value, _) = (input.parse::<Expr>()?, input.parse::<Token![,]>()?);
    let pattern = Pat::parse_multi_with_leading_vert(input)?;
    let keyword = input.parse::<Option<Token![if]>>()?;
    let guard = keyword.map(|_| input.parse::<Expr>()).transpose()?;
    input.parse::<Option<Token![,]>>()?;
    Ok(parse_quote_spanned!(span=> match (#value) { #pattern #keyword #guard => true, _ => false }))
}
