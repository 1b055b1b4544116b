//! Reads the parts of a kernel that are not ordinary Rust: its signature, types and attributes.

mod attributes;
mod signature;
mod types;

pub use attributes::{Attributes, Site, is_own};
use proc_macro2::{TokenStream, TokenTree};
pub use signature::{Param, Signature};
use syn::{Expr, Result};
pub use types::{ArrayType, Holder, Ty, extents, is_primitive, is_scalar, ungrouped};

/// The deepest nesting of brackets, and of expressions, in the source of a kernel.
pub const MAX_DEPTH: usize = 200;

/// Refuses input that would overflow the parser's stack.
pub fn limit_depth(tokens: &TokenStream) -> Result<()> {
    let mut open = vec![tokens.clone().into_iter()];
    while let Some(innermost) = open.last_mut() {
        match innermost.next() {
            Some(TokenTree::Group(group)) if open.len() > MAX_DEPTH => {
                return Err(too_deep(group.span_open()));
            }
            Some(TokenTree::Group(group)) => open.push(group.stream().into_iter()),
            Some(_) => {}
            None => drop(open.pop()),
        }
    }
    Ok(())
}

pub fn too_deep(span: proc_macro2::Span) -> syn::Error {
    let advice = "name some parts with `let`, or move them into a helper";
    syn::Error::new(span, format!("this code nests more than {MAX_DEPTH} deep; {advice}"))
}

/// The expression without parentheses, or the invisible ones that `macro_rules!` adds.
pub fn bare(mut expr: &Expr) -> &Expr {
    loop {
        expr = match expr {
            Expr::Paren(inner) => &inner.expr,
            Expr::Group(inner) => &inner.expr,
            _ => return expr,
        };
    }
}

/// The name, if the expression is nothing else.
pub fn name_of(expr: &Expr) -> Option<&syn::Ident> {
    match bare(expr) {
        Expr::Path(path) if path.qself.is_none() => path.path.get_ident(),
        _ => None,
    }
}

/// Whether `name` is one of the `names`, which spaces divide.
pub fn lists(names: &str, name: &str) -> bool {
    names.split_whitespace().any(|listed| listed == name)
}

pub fn last_name(path: &syn::Path) -> String {
    path.segments.last().map(|last| last.ident.to_string()).unwrap_or_default()
}

/// Whether any identifier in the tokens passes the test.
pub fn mentions(tokens: &impl quote::ToTokens, test: &impl Fn(&syn::Ident) -> bool) -> bool {
    tokens.to_token_stream().into_iter().any(|token| match token {
        TokenTree::Ident(name) => test(&name),
        TokenTree::Group(group) => mentions(&group.stream(), test),
        _ => false,
    })
}
