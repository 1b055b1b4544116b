//! The macros of std that a kernel knows.

use nestrel_syntax::{self as tree, ExprKind, Piece};
use proc_macro2::TokenStream;
use quote::quote;
use syn::parse::ParseStream;
use syn::punctuated::Punctuated;
use syn::{Expr, Lit, Macro, Pat, Result, Token, parse_quote_spanned};

use super::choices::conjuncts;
use super::{Code, Known, Translator};
use crate::parse::{Attributes, bare, last_name, name_of};
use crate::spot::{Spot, source};

/// The macros that always panic, with what they say.
const PANICS: &[(&str, &str)] = &[
    ("panic", "explicit panic"),
    ("unreachable", "entered unreachable code"),
    ("todo", "not yet implemented"),
    ("unimplemented", "not implemented"),
];

fn block(
    statements: Vec<tree::Stmt>,
    value: Option<tree::Expr>,
    shadow: TokenStream,
    spot: Spot,
) -> Code {
    Code::new(ExprKind::Block { statements, value }, spot, spot.parenthesised(spot.block(shadow)))
}

impl Translator<'_> {
    pub(super) fn macro_call(&mut self, call: &Macro, spot: Spot) -> Result<Code> {
        let full = last_name(&call.path);
        let name = full.trim_start_matches("debug_");
        let listed = || call.parse_body_with(Punctuated::<Expr, Token![,]>::parse_terminated);
        let (mut pieces, mut shadow) = (Vec::new(), quote!());
        if let Some((_, default)) = PANICS.iter().find(|(panics, _)| *panics == name) {
            let arguments = Vec::from_iter(listed()?);
            if name != "panic" || arguments.is_empty() {
                pieces.push(Piece::Text((*default).into()));
            }
            self.message(&arguments, &mut pieces, &mut shadow)?;
            return Ok(Code::new(
                ExprKind::Panic(pieces),
                spot,
                spot.parenthesised(spot.block(quote!(#shadow loop {}))),
            ));
        }
        let checks = match name {
            "assert" | "assert_eq" | "assert_ne" => match (name, &Vec::from_iter(listed()?)[..]) {
                ("assert", [condition, message @ ..]) => {
                    self.assert(condition, message, &mut shadow, spot)?
                }
                (_, [left, right, message @ ..]) => self.assert_compared(
                    name == "assert_eq",
                    [left, right],
                    message,
                    &mut shadow,
                    spot,
                )?,
                _ => bail!(call, "`{full}!` needs more arguments"),
            },
            "matches" => {
                return Ok(self.value(&call.parse_body_with(as_match)?)?.being(Known::SCALAR));
            }
            "cfg" | "line" | "column" => {
                return Ok(self.constant(call, full, spot).being(Known::SCALAR));
            }
            "print" | "println" | "eprint" | "eprintln" => {
                self.message(&Vec::from_iter(listed()?), &mut pieces, &mut shadow)?;
                pieces.extend(name.ends_with("ln").then(|| Piece::Text("\n".into())));
                vec![ExprKind::Print { pieces, to_stderr: name.starts_with('e') }]
            }
            "dbg" => return self.debug(&Vec::from_iter(listed()?), spot),
            "vec" => {
                let repeat = |input: ParseStream| {
                    Ok((input.parse()?, input.parse::<Token![;]>()?, input.parse()?))
                };
                if let Ok((element, _, length)) = call.parse_body_with(repeat) {
                    return self.repeated(&element, &length, true, spot);
                }
                let elements = listed()?;
                if elements.is_empty() {
                    bail!(
                        call,
                        "a kernel has no heap; make a temporary with `vec![x; n]`, and fill it at a cursor"
                    );
                }
                let code = self.listed(&elements, spot)?;
                return Ok(Code { shadow: quote!(::std::vec::Vec::from(#code)), ..code });
            }
            "format" | "write" | "writeln" => {
                bail!(call.path, "a kernel has no heap, and so no strings; it can `println!`")
            }
            _ => bail!(
                call.path,
                "a kernel cannot expand `{full}!`; it knows `assert!`, `println!`, `vec!`, `matches!` and \
                 their kin; write a helper `fn`, or put the macro around `gpu_kernel!`"
            ),
        };
        let mut statements: Vec<_> =
            checks.into_iter().map(|it| tree::Stmt::Expr(it.at(spot.position()))).collect();
        if name != full {
            let attributes =
                Attributes { conditions: vec![quote!(debug_assertions)], ..Attributes::default() };
            let (holds, asked) = self.condition(&attributes, spot);
            let holds = holds.expect("there is a condition");
            shadow.extend(asked);
            statements = statements
                .into_iter()
                .map(|it| tree::Stmt::Conditional { holds, inner: it.into(), shadowed: Vec::new() })
                .collect();
        }
        Ok(block(statements, None, shadow, spot))
    }

    /// One check for each operand of `&&`, since later code can rely on a simple one.
    fn assert(
        &mut self,
        condition: &Expr,
        message: &[Expr],
        shadow: &mut TokenStream,
        spot: Spot,
    ) -> Result<Vec<ExprKind>> {
        let mut pieces = vec![Piece::Text(format!("assertion failed: {}", source(condition)))];
        let parts = conjuncts(condition)
            .into_iter()
            .map(|it| self.typed(it, "bool"))
            .collect::<Result<Vec<_>>>()?;
        shadow.extend(spot.block(quote!(#(#parts;)*)));
        self.message(message, &mut pieces, shadow)?;
        Ok(parts
            .into_iter()
            .map(|it| ExprKind::Assert { holds: it.tree, message: pieces.clone() })
            .collect())
    }

    fn assert_compared(
        &mut self,
        equal: bool,
        sides: [&Expr; 2],
        message: &[Expr],
        shadow: &mut TokenStream,
        spot: Spot,
    ) -> Result<Vec<ExprKind>> {
        let (left, right, [left_text, right_text]) =
            (self.peeled(sides[0])?, self.peeled(sides[1])?, sides.map(source));
        let (_, compared, _) =
            self.apply(parse_quote_spanned!(spot.first=> ==), false, &left, &right, spot)?;
        shadow.extend(quote!(let _ = #compared;));
        let sign = if equal { "==" } else { "!=" };
        let mut pieces =
            vec![Piece::Text(format!("assertion failed: {left_text} {sign} {right_text}"))];
        self.message(message, &mut pieces, shadow)?;
        Ok(vec![ExprKind::AssertCompared {
            equal,
            sides: [left.tree, right.tree],
            message: pieces,
        }])
    }

    /// `dbg!`, which prints each of its arguments and gives them back.
    fn debug(&mut self, arguments: &[Expr], spot: Spot) -> Result<Code> {
        let (line, column) = spot.position();
        let place = format!("[{}:{line}:{column}]", spot.first.unwrap().file());
        let quoted = |text: String| text.replace('{', "{{").replace('}', "}}");
        let shown = |argument: &Expr| -> Expr {
            let (format, name) = (
                quoted(format!("{place} {} = ", source(argument))) + "{:#?}",
                crate::spot::hidden("shown"),
            );
            parse_quote_spanned!(spot.first=> { let #name = #argument; eprintln!(#format, #name); #name })
        };
        let all = arguments.iter().map(shown);
        self.value(&match arguments {
            [] => {
                let format = quoted(place.clone());
                parse_quote_spanned!(spot.first=> eprintln!(#format))
            }
            _ => parse_quote_spanned!(spot.first=> (#(#all),*)),
        })
    }

    /// Appends the pieces of a format string with its arguments.
    fn message(
        &mut self,
        arguments: &[Expr],
        pieces: &mut Vec<Piece>,
        shadow: &mut TokenStream,
    ) -> Result<()> {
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
            let (key, options) = hole.split_once(':').unwrap_or((&hole, ""));
            let key = key.trim();
            let position = if key.is_empty() { next.next() } else { key.parse().ok() };
            let named = |it: &&Expr| matches!(it, Expr::Assign(pair) if name_of(&pair.left).is_some_and(|name| name == key));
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
            let code = self.value(&value)?;
            shadow.extend(quote!(let _ = &#code;));
            pieces.push(Piece::Text(std::mem::take(&mut plain)));
            pieces.push(Piece::Value {
                value: code.tree,
                format: options.into(),
                text: format!("{{{}}}", source(&value)),
            });
        }
        pieces.push(Piece::Text(plain));
        Ok(())
    }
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
