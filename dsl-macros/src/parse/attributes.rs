//! Sorts attributes into Nestrel's and Rust's.

use proc_macro2::TokenStream;
use quote::{ToTokens, quote};
use syn::punctuated::Punctuated;
use syn::{Attribute, Expr, Ident, Meta, Path, Result, Token};

/// What an attribute stands on.
#[derive(Clone, Copy, PartialEq)]
pub enum Site {
    Function,
    For,
    While,
    Let,
    Other,
}

/// Each attribute, where it may stand, and how to say so.
const OWN: &[(&[&str], &[Site], &str)] = &[
    (&["parallel"], &[Site::For, Site::Function], "a `for` loop or a function"),
    (&["serial"], &[Site::For, Site::While], "a loop"),
    (&["blocks", "threads", "tile", "unroll", "unordered"], &[Site::For], "a `for` loop"),
    (&["global", "shared", "private"], &[Site::Let], "the `let` of a temporary"),
    (
        &["strict", "deterministic", "fast_math", "tf32", "gradient", "no_gradient"],
        &[Site::Function],
        "a function",
    ),
];

/// Pairs that cannot stand together.
const CONFLICTS: &[[&str; 2]] = &[
    ["serial", "parallel"],
    ["serial", "blocks"],
    ["serial", "threads"],
    ["blocks", "threads"],
    ["unordered", "serial"],
    ["unordered", "parallel"],
    ["unordered", "blocks"],
    ["unordered", "threads"],
    ["unordered", "tile"],
    ["global", "shared"],
    ["global", "private"],
    ["shared", "private"],
    ["strict", "fast_math"],
    ["strict", "tf32"],
    ["gradient", "no_gradient"],
];

const LINT_LEVELS: &[&str] = &["allow", "warn", "deny", "forbid"];

#[derive(Clone, Default)]
pub struct Attributes {
    pub own: Vec<Ident>,
    pub tile: Vec<Expr>,
    pub gradient: Vec<Ident>,
    /// The function that takes the place of a derived way back.
    pub backward: Option<Path>,
    /// `cfg` and lint levels, which apply to everything that is generated.
    pub forwarded: TokenStream,
    /// The conditions of its `cfg`s.
    pub conditions: Vec<TokenStream>,
    /// Documentation and the like, for the function that the host calls.
    pub outward: TokenStream,
}

impl Attributes {
    pub fn parse(attributes: &[Attribute], site: Site) -> Result<Self> {
        let mut sorted = Self::default();
        for attribute in attributes {
            let mut attribute = attribute.clone();
            attribute.style = syn::AttrStyle::Outer;
            let name = attribute.path().get_ident().map(Ident::to_string).unwrap_or_default();
            match (&*name, &attribute.meta) {
                (name, _) if OWN.iter().any(|(names, ..)| names.contains(&name)) => {
                    sorted.add(name, &attribute, site)?;
                }
                // The lint may not fire on the generated code.
                ("expect", Meta::List(list)) => {
                    let lints = &list.tokens;
                    sorted.forwarded.extend(quote!(#[allow(#lints)]));
                }
                (name, _) if name == "cfg" || LINT_LEVELS.contains(&name) => {
                    if let ("cfg", Meta::List(list)) = (name, &attribute.meta) {
                        sorted.conditions.push(list.tokens.clone());
                    }
                    attribute.to_tokens(&mut sorted.forwarded);
                }
                _ if site == Site::Function => attribute.to_tokens(&mut sorted.outward),
                ("doc" | "", _) => {}
                _ => bail!(
                    attribute,
                    "unknown attribute `{name}`; a loop takes `parallel`, `serial`, `unordered`, \
                     `blocks`, `threads`, `tile` or `unroll`, and a temporary `global`, `shared` or \
                     `private`"
                ),
            }
        }
        Ok(sorted)
    }

    /// Removes Nestrel's attributes from a function that the host compiles too.
    pub fn take(attributes: &mut Vec<Attribute>) -> Result<Self> {
        let sorted = Self::parse(attributes, Site::Function);
        attributes.retain(|it| !is_own(it));
        match sorted {
            Ok(Self { gradient, backward: None, .. }) if !gradient.is_empty() => bail!(
                gradient[0],
                "a gradient is derived only for a kernel; put this on the one that calls this \
                 function, or name a function of your own with `by = ..`"
            ),
            sorted => sorted,
        }
    }

    pub fn of_method(attributes: &mut Vec<Attribute>) -> Result<Self> {
        let sorted = Self::take(attributes)?;
        if let Some(path) = &sorted.backward {
            bail!(
                path,
                "a method cannot be given a gradient; have it call a helper that is given one"
            );
        }
        Ok(sorted)
    }

    fn add(&mut self, name: &str, attribute: &Attribute, site: Site) -> Result<()> {
        let misplaced =
            OWN.iter().find(|(all, sites, _)| all.contains(&name) && !sites.contains(&site));
        if let Some((.., place)) = misplaced {
            bail!(attribute, "`#[{name}]` belongs on {place}");
        }
        for earlier in self.own.iter().map(Ident::to_string) {
            if earlier == name {
                bail!(attribute, "`#[{name}]` is given twice; remove one");
            }
            if CONFLICTS.iter().any(|pair| pair.contains(&name) && pair.contains(&&*earlier)) {
                bail!(attribute, "`#[{name}]` contradicts `#[{earlier}]`; remove one");
            }
        }
        match (name, &attribute.meta) {
            ("tile", Meta::List(list)) if !list.tokens.is_empty() => {
                let sizes =
                    list.parse_args_with(Punctuated::<Expr, Token![,]>::parse_terminated)?;
                self.tile = sizes.into_iter().collect();
            }
            ("tile", _) => bail!(attribute, "give a size for each loop, as in `#[tile(32, 32)]`"),
            ("gradient", Meta::List(list)) if !list.tokens.is_empty() => {
                attribute.parse_nested_meta(|item| {
                    match item.path.require_ident()? {
                        name if name == "by" && item.input.peek(Token![=]) => {
                            self.backward = Some(item.value()?.parse()?);
                        }
                        name if self.gradient.contains(name) => {
                            bail!(name, "`{name}` is named twice")
                        }
                        name => self.gradient.push(name.clone()),
                    }
                    Ok(())
                })?;
                if self.gradient.is_empty() {
                    bail!(attribute, "name the parameters, as in `#[gradient(x, by = backward)]`");
                }
            }
            ("gradient", _) => bail!(attribute, "name the parameters, as in `#[gradient(w, b)]`"),
            (_, Meta::Path(_)) => {}
            _ => bail!(attribute, "`#[{name}]` takes no arguments"),
        }
        self.own.extend(attribute.path().get_ident().cloned());
        Ok(())
    }
}

pub fn is_own(attribute: &Attribute) -> bool {
    OWN.iter().any(|(names, ..)| names.iter().any(|name| attribute.path().is_ident(name)))
}
