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
///
/// A bare generic name, as in `fn sum<N>(x: &[f32; N])`, is a size that comes from the arguments'
/// shapes. `&[T; [M, N]]` is an array of two axes, indexed as `a[[i, j]]`. `docs/language.md` has the
/// rest of the language.
///
/// | Each function `f` gives | Use |
/// |---|---|
/// | `f(&device, ..) -> Result<R>` | call it from the host |
/// | `f(..)` inside a kernel | inline it, from any module or crate |
/// | `f::kernel()` | the `Kernel`, to explain or compile it |
/// | `f::inline(..)` | inline it in the builder |
#[proc_macro]
pub fn gpu_kernel(items: TokenStream) -> TokenStream {
    expand(read::<syn::File>(items).map(|file| file.items))
}

/// Declares one kernel, as `gpu_kernel!` does, in a form that rustfmt formats. Put it before the
/// kernel's other attributes.
#[proc_macro_attribute]
pub fn kernel(arguments: TokenStream, item: TokenStream) -> TokenStream {
    let arguments = proc_macro2::TokenStream::from(arguments);
    expand(read(item).and_then(|item| match item {
        _ if !arguments.is_empty() => {
            bail!(arguments, "`kernel` takes no arguments; write `#[{arguments}]` below it")
        }
        syn::Item::Fn(_) => Ok(vec![item]),
        _ => bail!(item, "only a function can be a kernel; remove `#[nestrel::kernel]`"),
    }))
}

fn read<T: syn::parse::Parse>(tokens: TokenStream) -> syn::Result<T> {
    let tokens = tokens.into();
    parse::limit_depth(&tokens)?;
    syn::parse2(tokens)
}

fn expand(items: syn::Result<Vec<syn::Item>>) -> TokenStream {
    items.map_or_else(syn::Error::into_compile_error, generate::items).into()
}
