//! Nestrel's macros, which turn Rust functions into calls of the builder. Use them through the
//! `nestrel` crate.

#![forbid(unsafe_code)]

/// Returns an error at the tokens of `$at`.
macro_rules! bail {
    ($at:expr, $($message:tt)+) => {
        return Err(syn::Error::new_spanned(&$at, format!($($message)+)))
    };
}

mod generate;
mod parse;

use proc_macro::TokenStream;

/// Declares kernels: functions of plain Rust loops that run on a device.
#[proc_macro]
pub fn gpu_kernel(items: TokenStream) -> TokenStream {
    expand(items.into()).unwrap_or_else(syn::Error::into_compile_error).into()
}

/// Declares one kernel, as `gpu_kernel!` does, in a form that rustfmt formats. Put it before the
/// kernel's other attributes.
#[proc_macro_attribute]
pub fn kernel(arguments: TokenStream, item: TokenStream) -> TokenStream {
    let expand = |arguments: proc_macro2::TokenStream| {
        if !arguments.is_empty() {
            bail!(arguments, "`kernel` takes no arguments; write `#[{arguments}]` below it");
        }
        expand(item.into())
    };
    expand(arguments.into()).unwrap_or_else(syn::Error::into_compile_error).into()
}

fn expand(tokens: proc_macro2::TokenStream) -> syn::Result<proc_macro2::TokenStream> {
    parse::limit_depth(&tokens)?;
    Ok(generate::items(syn::parse2::<syn::File>(tokens)?.items))
}
