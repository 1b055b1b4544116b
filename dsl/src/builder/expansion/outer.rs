//! Constants and statics from outside a kernel.

use super::places::{Deeper, Place};
use crate::Element;
use crate::builder::record::Kind;
use crate::builder::value::for_tuples;
use crate::builder::{Operand, ReadOnly, Value, View};
use crate::ir::Scalar;

#[diagnostic::on_unimplemented(
    message = "a kernel cannot read a constant of type `{Self}`",
    label = "this is `{Self}`",
    note = "a `const` or `static` that a kernel reads is a scalar, an array or slice of scalars \
            of any depth, or a tuple of these"
)]
pub trait Outer {
    type Inner;

    #[track_caller]
    fn bring_in(&self, name: &str) -> Self::Inner;
}

#[inline(never)]
#[track_caller]
pub fn outer<X: Outer + ?Sized>(constant: &X, name: &str) -> X::Inner {
    constant.bring_in(name)
}

/// An element, or nested arrays of elements.
#[diagnostic::on_unimplemented(
    message = "a table cannot hold `{Self}`",
    label = "this holds `{Self}`",
    note = "a table is an array of scalars, of any depth; keep each field in a table of its own"
)]
pub trait Entry {
    type Element: Element;
    /// A view of the same rank.
    type View: Deeper;

    fn shape(extents: &mut Vec<usize>);
    fn flatten(&self, elements: &mut Vec<Scalar>);
}

impl<T: Element> Outer for T {
    type Inner = Value<T>;

    fn bring_in(&self, _: &str) -> Value<T> {
        (*self).value()
    }
}

impl<T: Element> Entry for T {
    type Element = T;
    type View = View<T, 0>;

    fn shape(_: &mut Vec<usize>) {}

    fn flatten(&self, elements: &mut Vec<Scalar>) {
        elements.push(self.to_scalar());
    }
}

impl<X: Entry, const N: usize> Entry for [X; N]
where
    <X::View as Deeper>::View: Deeper,
{
    type Element = X::Element;
    type View = <X::View as Deeper>::View;

    fn shape(extents: &mut Vec<usize>) {
        extents.push(N);
        X::shape(extents);
    }

    fn flatten(&self, elements: &mut Vec<Scalar>) {
        self.iter().for_each(|entry| entry.flatten(elements));
    }
}

impl<X: Entry> Outer for [X] {
    type Inner = Place<<X::View as Deeper>::View>;

    fn bring_in(&self, name: &str) -> Self::Inner {
        let (mut shape, mut elements) = (vec![self.len()], Vec::new());
        X::shape(&mut shape);
        self.iter().for_each(|entry| entry.flatten(&mut elements));
        let kind = Kind::of::<X::Element>();
        let table = View::<X::Element, 0, ReadOnly>::recorded(|recorder| {
            recorder.table(name, kind, &shape, &elements)
        });
        Place(X::View::deeper(table.handle))
    }
}

impl<X: Entry, const N: usize> Outer for [X; N] {
    type Inner = <[X] as Outer>::Inner;

    fn bring_in(&self, name: &str) -> Self::Inner {
        self[..].bring_in(name)
    }
}

impl<X: Entry> Outer for &[X] {
    type Inner = <X::View as Deeper>::View;

    fn bring_in(&self, name: &str) -> Self::Inner {
        (**self).bring_in(name).0
    }
}

impl<X: Entry, const N: usize> Outer for &[X; N] {
    type Inner = <X::View as Deeper>::View;

    fn bring_in(&self, name: &str) -> Self::Inner {
        (**self).bring_in(name).0
    }
}

macro_rules! tuple {
    ($($a:ident $b:ident $field:tt)*) => {
        #[allow(unused_variables, clippy::unused_unit)]
        impl<$($a: Outer),*> Outer for ($($a,)*) {
            type Inner = ($($a::Inner,)*);

            fn bring_in(&self, name: &str) -> Self::Inner {
                ($(self.$field.bring_in(name),)*)
            }
        }
    };
}

for_tuples!(tuple);
