//! Nestrel's macros. Use them through the `nestrel` crate.
//!
//! A function becomes a syntax tree, which `nestrel-language` interprets, and a *shadow*: the same
//! code where it cannot be reached, so that rustc infers its types and checks no borrows. Slots in the
//! shadow catch the types that the interpreter needs. A function's *twin* gives both.

#![forbid(unsafe_code)]

/// Returns an error at the tokens of `$at`.
macro_rules! bail {
    ($at:expr, $($message:tt)+) => {
        return Err(syn::Error::new_spanned(&$at, format!($($message)+)))
    };
}

mod items;
mod parse;
mod spot;
mod translate;

use proc_macro::TokenStream;
use syn::Item;

/// Declares kernels, which are functions of plain Rust that run on a device, and the types that
/// they use.
///
/// A bare generic name, as in `fn sum<N>(x: &[f32; N])`, is a size that comes from the arguments'
/// shapes. `&[T; [M, N]]` is an array of two axes, indexed as `a[[i, j]]`. `docs/language.md` has the
/// rest of the language.
///
/// | Each free function `f` gives | Use |
/// |---|---|
/// | `f(&device, ..) -> Result<R>` | call it from the host |
/// | `f(..)` inside a kernel | inline it, from any module or crate |
/// | `f::kernel()` | the `Kernel`, to explain or compile it |
/// | `f::inline(..)` | inline it in the builder |
/// | `f::gradient(..)`, with `#[gradient(w, b)]` | call it and get its gradient for those parameters |
///
/// Any other item is an ordinary one on the host, and kernels can use it too.
#[proc_macro]
pub fn gpu_kernel(items: TokenStream) -> TokenStream {
    expand(read::<syn::File>(items).map(|file| file.items))
}

/// Does what `gpu_kernel!` does for one item, in a form that rustfmt formats. Put it before the
/// item's other attributes.
#[proc_macro_attribute]
pub fn kernel(arguments: TokenStream, item: TokenStream) -> TokenStream {
    expand(no_arguments("kernel", arguments).and_then(|()| read(item)).map(|item| vec![item]))
}

/// Declares a plain function for the host, which kernels can call too.
#[proc_macro_attribute]
pub fn helper(arguments: TokenStream, item: TokenStream) -> TokenStream {
    expand(no_arguments("helper", arguments).and_then(|()| match read(item)? {
        Item::Fn(mut function) => {
            function.attrs.push(syn::parse_quote!(#[helper]));
            Ok(vec![function.into()])
        }
        item => bail!(item, "only a function can be a helper; write `#[nestrel::kernel]`"),
    }))
}

/// Gives the bytes of a part of the interpreter's library.
#[doc(hidden)]
#[proc_macro]
pub fn library(items: TokenStream) -> TokenStream {
    let bytes = read::<syn::File>(items).and_then(|file| items::library(&file.items));
    bytes.unwrap_or_else(syn::Error::into_compile_error).into()
}

fn no_arguments(name: &str, arguments: TokenStream) -> syn::Result<()> {
    let arguments = proc_macro2::TokenStream::from(arguments);
    if !arguments.is_empty() {
        bail!(arguments, "`{name}` takes no arguments; write `#[{arguments}]` below it")
    }
    Ok(())
}

fn read<T: syn::parse::Parse>(tokens: TokenStream) -> syn::Result<T> {
    let tokens = tokens.into();
    parse::limit_depth(&tokens)?;
    syn::parse2(tokens)
}

fn expand(items: syn::Result<Vec<Item>>) -> TokenStream {
    items.map_or_else(syn::Error::into_compile_error, |all| items::expand(all, None)).into()
}
