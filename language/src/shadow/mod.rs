//! What shadows call. Only the functions that read facts ever run.

#![allow(clippy::empty_loop, missing_debug_implementations, reason = "shadows cannot be reached")]

mod arrays;
mod probes;
mod scalars;

use std::marker::PhantomData;

pub use arrays::*;
use nestrel_dsl::data::{Fact, Function, Source};
pub use probes::*;
pub use scalars::*;

pub fn any<T>() -> T {
    loop {}
}

pub fn forever<T>(_: T) -> &'static T {
    any()
}

pub fn like<T>(_: &T, value: T) -> T {
    value
}

pub fn items<T>(_: impl IntoIterator<Item = T>) {}

pub trait Anything {}

impl<T> Anything for T {}

/// A variable that only has a type.
pub struct Slot<T: ?Sized>(PhantomData<fn(&T)>);

impl<T: ?Sized> Clone for Slot<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T: ?Sized> Copy for Slot<T> {}

#[inline(always)]
pub fn slot<T: ?Sized>() -> Slot<T> {
    Slot(PhantomData)
}

impl<T: ?Sized> Slot<T> {
    pub fn tie(self, _: &T) {}
}

impl<T> Slot<T> {
    pub fn pass(self, value: T) -> T {
        value
    }

    pub fn get(self) -> T {
        any()
    }
}

/// Two types.
pub struct Pair<A: ?Sized, B: ?Sized>(Slot<A>, Slot<B>);

impl<A: ?Sized, B: ?Sized> Slot<Pair<A, B>> {
    pub fn both(self, _: &A, _: &B) {}
}

/// The marker of an operator, and the types of its operands.
pub struct Operands<O, L: ?Sized, R: ?Sized>(Slot<O>, Pair<L, R>);

impl<O, L: ?Sized, R: ?Sized> Slot<Operands<O, L, R>> {
    pub fn operands(self, _: &O, _: &L, _: &R) {}
}

/// A `T`, and the closure that shows it.
pub struct Constant<T: ?Sized, F>(Pair<T, F>);

pub struct See<'a, T: ?Sized>(&'a mut dyn FnMut(&T));

impl<T: ?Sized> See<'_, T> {
    pub fn at(self, value: &T) {
        self.0(value);
    }
}

impl<T: ?Sized, F: Fn(See<'_, T>) + Copy> Slot<Constant<T, F>> {
    pub fn constant<'a>(self, _: F) -> &'a T {
        any()
    }
}

/// A closure that was written where nothing runs, if it captures nothing.
#[allow(unsafe_code)]
fn closure<F: Copy>() -> Option<F> {
    // SAFETY: the callers' `F` is a closure of the macros. Without bytes it has one value.
    (size_of::<F>() == 0).then(|| unsafe { std::mem::zeroed() })
}

/// What stands for a function that is marked, or for one that is not.
pub trait Twin {
    fn source() -> Option<Source>;
}

impl<F: Fn() -> Function + Copy> Twin for F {
    fn source() -> Option<Source> {
        closure::<F>().map(|_| (|| closure::<F>().expect("it has been made before")()) as Source)
    }
}

pub struct Unmarked;

impl Twin for Unmarked {
    fn source() -> Option<Source> {
        None
    }
}

impl Unmarked {
    pub fn twin(_: &dyn Anything, _: &dyn Anything) -> Self {
        Self
    }
}

/// The twin `T` of a trait's own method, which serves where `F` says that the `impl` is marked.
pub struct Provided<F, T>(Pair<F, T>);

impl<F: Fn() -> bool + Copy, T: Twin> Twin for Provided<F, T> {
    fn source() -> Option<Source> {
        T::source().filter(|_| closure::<F>().is_some_and(|is_marked| is_marked()))
    }
}

pub fn provided<F: Fn() -> bool + Copy, T: Twin>(_: F, _: T) -> Provided<F, T> {
    any()
}

#[inline(never)]
pub fn function(tree: &'static [u8], slots: usize) -> Function {
    Function { tree, facts: vec![Fact::default(); slots] }
}

/// The twin of a function, with that of its way back as its last fact.
pub struct Given<F, B>(Pair<F, B>);

impl<F: Twin, B: Twin> Twin for Given<F, B> {
    fn source() -> Option<Source> {
        F::source().map(|_| -> Source {
            || {
                let mut function = F::source().expect("it has been found before")();
                function.facts.push(Fact { source: B::source(), ..Fact::default() });
                function
            }
        })
    }
}

pub fn given<F: Twin, B: Twin>(_: F, _: B) -> Given<F, B> {
    Given(Pair(slot(), slot()))
}

/// What `path::gradient` means, where `path` is this kernel, or else a module that has `M`.
pub trait GradientOf<M> {
    type Callee;

    fn callee(&self, _: &M) -> &Self::Callee {
        any()
    }
}

/// Stands where a path names no kernel with a gradient.
pub struct NoKernel;

impl<M> GradientOf<M> for NoKernel {
    type Callee = M;
}

/// Gives the type in `Type::function`, whose arguments may be left out.
pub trait Owner {
    fn nestrel_owner<'a>() -> &'a Self {
        any()
    }
}

impl<T: ?Sized> Owner for T {}

/// Any function but a kernel is called as the host calls it.
pub trait Callee {
    fn nestrel_callee<F>(function: F) -> F {
        function
    }
}

impl<T> Callee for T {}

#[diagnostic::on_unimplemented(
    message = "a kernel cannot call this function, as it is not marked",
    label = "put `#[nestrel::helper]` before the function, or this call in `const {{ .. }}`"
)]
pub trait Marked {}

/// Stands for a function of `N` parameters that a kernel cannot call.
pub struct NotMarked<const N: usize>;

macro_rules! not_marked {
    ($($count:literal [$($argument:ident)*])*) => {$(
        impl NotMarked<$count> {
            #[allow(clippy::too_many_arguments)]
            pub fn call<R, $($argument),*>(&self, $(_: $argument),*) -> R where (R,): Marked {
                any()
            }

            pub fn own_twin(&self, _: &dyn Anything, _: &dyn Anything) -> Unmarked {
                Unmarked
            }
        }
    )*};
}

not_marked! {
    0 [] 1 [A] 2 [A B] 3 [A B C] 4 [A B C D] 5 [A B C D E] 6 [A B C D E F] 7 [A B C D E F G]
    8 [A B C D E F G H] 9 [A B C D E F G H I] 10 [A B C D E F G H I J]
}

/// The user's method `name` of one of std's traits for `Self`.
#[doc(hidden)]
#[macro_export]
macro_rules! own_method {
    ($name:ident) => {
        $crate::own_method! { $name:
            "eq" PartialEq Self, "partial_cmp" PartialOrd Self, "cmp" Ord Self, "default" Default Self,
            "next" Iterator Self, "into_iter" IntoIterator Self, "deref" Deref Self, "sum" Sum Self,
            "product" Product Self, "neg" Neg Self, "add" Add Self, "sub" Sub Self, "mul" Mul Self,
            "div" Div Self, "add_assign" AddAssign Self, "mul f32" Mul f32, "mul f64" Mul f64,
            "div f32" Div f32, "div f64" Div f64
        }
    };
    ($name:ident: $($text:literal $operator:ident $right:ty),*) => {
        match $name {
            $($text => $crate::shadow::probe_type::<$crate::shadow::Operands<$crate::shadow::operators::$operator, Self, $right>>().source(),)*
            _ => ::core::option::Option::None,
        }
    };
}

pub use nestrel_dsl::data::operators;
pub use own_method;
