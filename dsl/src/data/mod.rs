//! The types that a kernel can hold, and how rustc lays them out.

#![allow(unsafe_code, reason = "`Data` makes promises about memory")]

#[cfg(feature = "num-complex")]
mod complex;
mod functions;
mod layout;
mod standard;
#[cfg(feature = "glam")]
mod vectors;

pub use functions::*;
pub use layout::*;
pub use standard::{COMPLEX, OPTION, ORDERING, RESULT};
#[cfg(feature = "glam")]
pub use vectors::VECTORS;

pub use crate::ir::Scalar;

#[cfg(not(feature = "glam"))]
pub const VECTORS: &[&Declaration] = &[];

/// A type that a kernel can take, return and keep in arrays: an [`Element`](crate::Element), a
/// struct or an enum that is declared for kernels, or a tuple, an array or an `Option` of these.
///
/// # Safety
///
/// Only the macros implement it. The layout must be the type's own.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot pass between the host and a kernel",
    note = "use scalars, tuples, small arrays, `Option`, and structs and enums of these that are \
            declared in `gpu_kernel!` or under `#[nestrel::kernel]`"
)]
pub unsafe trait Data: Sized + Send + Sync + 'static {
    #[doc(hidden)]
    const DATA_FORM: Form;

    #[doc(hidden)]
    fn data_layout() -> Layout;

    /// Appends the scalars of the value: of an enum its discriminant, and then those of every variant.
    #[doc(hidden)]
    fn to_scalars(value: &Self, scalars: &mut Vec<Scalar>);

    /// A valid value of any scalars, where missing ones are zero.
    #[doc(hidden)]
    fn from_scalars(scalars: &mut dyn Iterator<Item = Scalar>) -> Self;
}

/// Any [`Data`] but an array, which counts as one more axis of the array that holds it.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be an element in a kernel",
    note = "use scalars, tuples, `Option`, and structs and enums that are declared in `gpu_kernel!` \
            or under `#[nestrel::kernel]`"
)]
pub trait Item: Data {}

/// The value whose scalars are all zero.
pub fn zero<T: Data>() -> T {
    T::from_scalars(&mut std::iter::empty())
}

/// How many bytes into `whole` its `part` lies.
pub fn offset<W, P>(whole: &W, part: &P) -> usize {
    std::ptr::from_ref(part).addr() - std::ptr::from_ref(whole).addr()
}

/// The place and the layout of a field.
pub fn field<W, P: Data>(whole: &W, part: &P) -> (usize, Layout) {
    (offset(whole, part), P::data_layout())
}

/// Appends zeros for a field of a variant that a value does not have.
pub fn absent<T: Data>(scalars: &mut Vec<Scalar>) {
    T::data_layout().each_scalar(&mut |kind| scalars.push(Scalar::zero(kind.ty)));
}

/// Takes the discriminant from `scalars`, and gives the position of its variant.
pub fn variant_of(declaration: &Declaration, scalars: &mut dyn Iterator<Item = Scalar>) -> usize {
    scalars.next().and_then(|tag| declaration.variant_with(tag.as_int())).unwrap_or(0)
}

/// A number of axes, as a type.
#[derive(Debug)]
pub struct Axes<const RANK: usize>;

/// What an array of this type with `RANK` axes comes to, once the type's own axes count among them.
pub trait Flattens<const RANK: usize> {
    type Item: Item;
    type Axes;
}

impl<T: Item, const RANK: usize> Flattens<RANK> for T {
    type Item = T;
    type Axes = Axes<RANK>;
}

macro_rules! flattens {
    ($($rank:literal)*) => {$(
        impl<T: Flattens<{ $rank + 1 }>, const N: usize> Flattens<$rank> for [T; N] {
            type Item = T::Item;
            type Axes = T::Axes;
        }
    )*};
}

flattens!(0 1 2 3 4 5 6 7);
