//! Writes out the calls that update one element and give what it held, as a load and a store.
//!
//! The result of `compare_exchange` is a pair of whether it stored and what it found, for which
//! `Ok(..)`, `Err(..)`, `is_ok` and `is_err` stand in a function that calls it.

use proc_macro2::Span;
use syn::visit_mut::{self, VisitMut};
use syn::{Block, Expr, Ident, Pat, parse_quote, parse_quote_spanned};

pub fn write_out(body: &mut Block) {
    let mut calls = Calls { exchanges: false, depth: 0 };
    calls.visit_block_mut(body);
    if calls.exchanges {
        Results.visit_block_mut(body);
    }
}

struct Calls {
    exchanges: bool,
    depth: usize,
}

impl VisitMut for Calls {
    fn visit_expr_mut(&mut self, expr: &mut Expr) {
        // What lies deeper is refused later.
        if self.depth > super::MAX_DEPTH {
            return;
        }
        self.depth += 1;
        visit_mut::visit_expr_mut(self, expr);
        self.depth -= 1;
        let names = ["__element", "__old", "__new", "__expected"];
        let [element, old, new, expected] = names.map(|name| Ident::new(name, Span::mixed_site()));
        *expr = match &*expr {
            Expr::MethodCall(call) => {
                let (place, span) = (&call.receiver, call.method.span());
                let (value, result): (_, Expr) =
                    match (&*call.method.to_string(), &Vec::from_iter(&call.args)[..]) {
                        ("fetch_add", &[value]) => {
                            (value, parse_quote_spanned!(span=> #old + #new))
                        }
                        ("fetch_sub", &[value]) => {
                            (value, parse_quote_spanned!(span=> #old - #new))
                        }
                        ("fetch_and", &[value]) => {
                            (value, parse_quote_spanned!(span=> #old & #new))
                        }
                        ("fetch_or", &[value]) => (value, parse_quote_spanned!(span=> #old | #new)),
                        ("fetch_xor", &[value]) => {
                            (value, parse_quote_spanned!(span=> #old ^ #new))
                        }
                        ("fetch_min", &[value]) => {
                            (value, parse_quote_spanned!(span=> #old.min(#new)))
                        }
                        ("fetch_max", &[value]) => {
                            (value, parse_quote_spanned!(span=> #old.max(#new)))
                        }
                        ("compare_exchange", &[current, value]) => {
                            self.exchanges = true;
                            *expr = parse_quote_spanned!(span=> {
                                let (#expected, #new) = (#current, #value);
                                let #element = &mut #place;
                                let #old = *#element;
                                *#element = if #old == #expected { #new } else { #old };
                                (#old == #expected, #old)
                            });
                            return;
                        }
                        _ => return,
                    };
                parse_quote_spanned!(span=> {
                    let #new = #value;
                    let #element = &mut #place;
                    let #old = *#element;
                    *#element = #result;
                    #old
                })
            }
            Expr::Call(call) => {
                let (Expr::Path(function), &[place, value]) =
                    (&*call.func, &Vec::from_iter(&call.args)[..])
                else {
                    return;
                };
                let names = function.path.segments.iter().rev().map(|part| part.ident.to_string());
                if !names.take(2).eq(["replace", "mem"]) {
                    return;
                }
                parse_quote!({
                    let #new = #value;
                    let #element = #place;
                    let #old = *#element;
                    *#element = #new;
                    #old
                })
            }
            _ => return,
        };
    }
}

struct Results;

impl VisitMut for Results {
    fn visit_expr_mut(&mut self, expr: &mut Expr) {
        visit_mut::visit_expr_mut(self, expr);
        if let Expr::MethodCall(call) = expr
            && call.args.is_empty()
        {
            let result = &call.receiver;
            *expr = match &*call.method.to_string() {
                "is_ok" => parse_quote!((#result).0),
                "is_err" => parse_quote!((!(#result).0)),
                _ => return,
            };
        }
    }

    fn visit_pat_mut(&mut self, pattern: &mut Pat) {
        visit_mut::visit_pat_mut(self, pattern);
        if let Pat::TupleStruct(variant) = pattern
            && ["Ok", "Err"].iter().any(|name| variant.path.is_ident(name))
        {
            let (stored, found) = (variant.path.is_ident("Ok"), &variant.elems);
            *pattern = parse_quote!((#stored, #found));
        }
    }
}
