//! Rust's rules for reading, binding and assigning.

use super::places::{Fresh, Place, Ranks, SameRank, ScalarRank};
use crate::Element;
use crate::builder::kinds::{Same, Types};
use crate::builder::value::for_tuples;
use crate::builder::view::Writable;
use crate::builder::{BUILDER, Mutable, Value, View};

/// What an expression gives when it is used as a value.
pub trait Read {
    type Output;

    #[track_caller]
    fn read(self) -> Self::Output;
}

#[inline(never)]
#[track_caller]
pub fn read<X: Read>(value: X) -> X::Output {
    value.read()
}

/// What `let` and `let mut` make of a value.
pub trait Bind {
    type Fixed;
    type Variable;

    #[track_caller]
    fn bind(self, name: &str) -> Self::Fixed;
    #[track_caller]
    fn bind_mut(self, name: &str) -> Self::Variable;
}

#[inline(never)]
#[track_caller]
pub fn bind<X: Bind>(value: X, name: &str) -> X::Fixed {
    value.bind(name)
}

#[inline(never)]
#[track_caller]
pub fn bind_mut<X: Bind>(value: X, name: &str) -> X::Variable {
    value.bind_mut(name)
}

/// What can be assigned an `X`.
#[diagnostic::on_unimplemented(
    message = "cannot assign this value here",
    label = "this cannot hold that value",
    note = "a variable keeps its form: a scalar, a tuple of the same length, or an array",
    note = "a reference cannot be made to point elsewhere; write `*r = ..` to change what it \
            refers to, or `copy_from` to copy elements"
)]
pub trait Assign<X> {
    #[track_caller]
    fn assign(self, value: X);
}

/// `place = value`. The value comes first, as Rust evaluates it first.
#[inline(never)]
#[track_caller]
pub fn assign<X>(value: X, place: impl Assign<X>) {
    place.assign(value);
}

macro_rules! read_as_itself {
    ($([$($generics:tt)*] $ty:ty,)*) => {$(
        impl<$($generics)*> Read for $ty {
            type Output = Self;

            fn read(self) -> Self {
                self
            }
        }
    )*};
}

read_as_itself! {
    [T] Value<T>,
    [T, const R: usize, A] View<T, R, A>,
    [T, const R: usize] Fresh<T, R>,
}

impl<T: Element, A> Read for Place<View<T, 0, A>> {
    type Output = Value<T>;

    fn read(self) -> Value<T> {
        self.0.get([])
    }
}

macro_rules! read_as_copy {
    ($($rank:literal)*) => {$(
        impl<T: Element, A> Read for Place<View<T, $rank, A>> {
            type Output = Fresh<T, $rank>;

            fn read(self) -> Self::Output {
                duplicate(self.0)
            }
        }
    )*};
}

read_as_copy!(1 2 3 4 5 6 7 8);

#[track_caller]
fn duplicate<T, const R: usize, A>(view: View<T, R, A>) -> Fresh<T, R> {
    Fresh(View::recorded(|recorder| recorder.duplicate(&recorder.window(view.handle)?)))
}

impl<T: Element> Bind for Value<T> {
    type Fixed = Self;
    type Variable = Place<View<T, 0, Mutable>>;

    fn bind(self, _: &str) -> Self {
        self
    }

    fn bind_mut(self, name: &str) -> Self::Variable {
        Place(BUILDER.variable(name, self))
    }
}

impl<T, const R: usize, A> Bind for View<T, R, A> {
    type Fixed = Self;
    type Variable = Self;

    fn bind(self, name: &str) -> Self {
        Self::recorded(|recorder| Ok(recorder.window(self.handle)?.named(name)))
    }

    fn bind_mut(self, name: &str) -> Self {
        self.bind(name)
    }
}

impl<T: Element, const R: usize> Bind for Fresh<T, R> {
    type Fixed = Place<View<T, R>>;
    type Variable = Place<View<T, R, Mutable>>;

    fn bind(self, name: &str) -> Self::Fixed {
        Place(self.bind_mut(name).0.read_only())
    }

    fn bind_mut(self, name: &str) -> Self::Variable {
        Place(View::recorded(|recorder| Ok(recorder.rename(recorder.window(self.0.handle)?, name))))
    }
}

impl<T: Element, U, const R: usize, A: Writable> Assign<Value<U>> for Place<View<T, R, A>>
where
    Ranks: ScalarRank<R>,
    Types: Same<T, U>,
{
    fn assign(self, value: Value<U>) {
        self.0.fill(value);
    }
}

impl<T: Element, U, const R: usize, const S: usize, A: Writable> Assign<Fresh<U, S>>
    for Place<View<T, R, A>>
where
    Ranks: SameRank<R, S>,
    Types: Same<T, U>,
{
    fn assign(self, value: Fresh<U, S>) {
        self.0.copy_from(View::<T, R>::new(value.0.handle));
    }
}

macro_rules! tuple {
    ($($a:ident $b:ident $field:tt)*) => {
        #[allow(clippy::unused_unit)]
        impl<$($a: Read),*> Read for ($($a,)*) {
            type Output = ($($a::Output,)*);

            fn read(self) -> Self::Output {
                ($(self.$field.read(),)*)
            }
        }

        #[allow(unused_variables, clippy::unused_unit)]
        impl<$($a: Bind),*> Bind for ($($a,)*) {
            type Fixed = ($($a::Fixed,)*);
            type Variable = ($($a::Variable,)*);

            fn bind(self, name: &str) -> Self::Fixed {
                ($(self.$field.bind(&format!("{name}.{}", $field)),)*)
            }

            fn bind_mut(self, name: &str) -> Self::Variable {
                ($(self.$field.bind_mut(&format!("{name}.{}", $field)),)*)
            }
        }

        #[allow(unused_variables)]
        impl<$($a: Assign<$b>, $b),*> Assign<($($b,)*)> for ($($a,)*) {
            fn assign(self, value: ($($b,)*)) {
                $(self.$field.assign(value.$field);)*
            }
        }
    };
}

for_tuples!(tuple);
