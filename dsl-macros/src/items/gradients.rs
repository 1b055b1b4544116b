//! `name::gradient`, for a kernel with `#[gradient(..)]`.

use proc_macro2::TokenStream;
use quote::{format_ident, quote};
use syn::ext::IdentExt;
use syn::{Result, Type, parse_quote};

use super::kernels::{cached, caller};
use crate::parse::{Holder, Param, Signature, Ty, last_name, lists, ungrouped};

fn is_float(signature: &Signature, param: &Param) -> bool {
    let Type::Path(ty) = ungrouped(&param.ty.element) else { return false };
    lists("f16 bf16 f32 f64", &last_name(&ty.path))
        || ty.path.get_ident().is_some_and(|it| signature.is_bounded_by(it, "Float"))
}

/// An array in the shape of `param`.
fn beside(param: &Param, prefix: &str, holder: Holder) -> Param {
    let mut other = Param {
        name: format_ident!(
            "{prefix}_{}",
            param.name.unraw(),
            span = proc_macro2::Span::mixed_site()
        ),
        ..param.clone()
    };
    let element = &param.ty.element;
    (other.ty.holder, other.written) = (holder, parse_quote!(&#element));
    other
}

/// Items for the kernel's companion.
pub fn expand(signature: &Signature) -> Result<TokenStream> {
    let names = &signature.attributes.gradient;
    let Some(first) = names.first() else { return Ok(quote!()) };
    if !signature.host_can_call() {
        bail!(first, "only a kernel that the host can call has a gradient; put this on its caller");
    }
    let mut longer = signature.clone();
    for param in &signature.params {
        let is_written = param.ty.holder == Holder::Mutable || !param.sizes.is_empty();
        if is_written && is_float(signature, param) {
            longer.params.push(beside(param, "gradient_at", Holder::Shared));
        } else if param.ty.holder == Holder::Mutable && !signature.is_scalar(&param.ty.element) {
            bail!(
                param.written,
                "a kernel with a gradient writes only arrays of scalars; use a temporary for this"
            );
        }
    }
    for name in names {
        let Some(param) = signature.params.iter().find(|it| it.name == *name) else {
            bail!(name, "`{}` has no parameter `{name}`", signature.name);
        };
        if !is_float(signature, param) || signature.passing(param) == Ty::Value {
            bail!(
                name,
                "a gradient is for a float or for a reference to an array of floats, and `{name}` is neither"
            );
        }
        longer.params.push(beside(param, "gradient_for", Holder::Mutable));
    }
    let (turbofish, texts) = (signature.turbofish(), names.iter().map(|it| it.unraw().to_string()));
    let build = quote!(::nestrel::__private::gradient(Self::built #turbofish(), &[#(#texts),*]));
    let built = cached(signature, quote!(built_gradient), build);
    let call = caller(&longer, quote!(gradient), quote!(Self::built_gradient));
    Ok(quote! {
        #built

        /// Does all that the kernel does, and gives its gradient. After the kernel's own arguments come
        /// the gradient that arrives at each `&mut` array of floats, and then a `&mut` for each parameter
        /// that `#[gradient]` names. A returned float counts with weight 1.
        pub #call
    })
}
