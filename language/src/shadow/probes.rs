//! Questions whose answer depends on a type, which may not be settled yet.
//!
//! A probe dereferences to that of the next level, so a method comes from the first level whose `impl`
//! may apply. An open type takes the first.

use std::any::type_name;
use std::ops::Deref;

use half::{bf16, f16};
use nestrel_dsl::builder::{Bitwise, Integer, Number, Signed};
use nestrel_dsl::data::{Declared, Fact, Form, Function, Layout, Operator, Source};
use nestrel_dsl::{Data, Element};
use nestrel_dsl::{e4m3, e5m2};

use super::*;

pub struct Probe<T: ?Sized, const LEVEL: usize>(PhantomData<fn(&T)>);

macro_rules! levels {
    ($($level:literal)*) => {$(
        impl<T: ?Sized> Deref for Probe<T, $level> {
            type Target = Probe<T, { $level + 1 }>;

            #[inline(always)]
            fn deref(&self) -> &Self::Target {
                // A box of no bytes allocates nothing.
                Box::leak(Box::new(Probe(PhantomData)))
            }
        }
    )*};
}

levels!(0 1 2);

#[inline(always)]
pub fn probe_type<T: ?Sized>() -> Probe<T, 0> {
    Probe(PhantomData)
}

#[inline(always)]
pub fn probe_slot<T: ?Sized>(_: Slot<T>) -> Probe<T, 0> {
    Probe(PhantomData)
}

pub fn probe<T: ?Sized>(_: &T) -> Probe<T, 0> {
    any()
}

pub fn probe_pair<A: ?Sized, B: ?Sized>(_: &A, _: &B) -> Probe<Pair<A, B>, 0> {
    any()
}

/// Declares questions that only give a type.
macro_rules! questions {
    ($([$($generics:tt)*] $ty:ty, $level:literal { $($name:ident -> $result:ty;)* })*) => {$(
        impl<$($generics)*> Probe<$ty, $level> {$(
            #[allow(clippy::extra_unused_lifetimes)]
            pub fn $name<'r>(&self) -> $result {
                any()
            }
        )*}
    )*};
}

pub trait Reference {
    type To: ?Sized;
}

impl<T: ?Sized> Reference for &T {
    type To = T;
}

impl<T: ?Sized> Reference for &mut T {
    type To = T;
}

type Behind<T> = <T as Reference>::To;
type Scalars<'r, A, B> = (&'r Numeric<A>, &'r Numeric<B>);

questions! {
    [T: Element] T, 0 { peeled -> &'r T; receiver -> &'r Numeric<T>; }
    [T: Reference<To: Element>] T, 1 { peeled -> &'r Behind<T>; receiver -> &'r Numeric<Behind<T>>; }
    [T: Reference<To: Reference<To: Element>>] T, 2 {
        peeled -> &'r Behind<Behind<T>>;
        receiver -> &'r Numeric<Behind<Behind<T>>>;
    }
    [T: Reference<To: Reference<To: Reference>>] T, 0 { bare -> &'r Behind<Behind<Behind<T>>>; }
    [T: Reference<To: Reference>] T, 1 { bare -> &'r Behind<Behind<T>>; }
    [T: Reference] T, 2 { bare -> &'r Behind<T>; }
    [] usize, 0 { subscript -> &'r usize; }
    [T: Signed] T, 0 { signed -> &'r Numeric<T>; }
    [T: Bitwise] T, 0 { bitwise -> &'r Numeric<T>; }
    [T: First] T, 0 { head -> &'r T::First; }
    [T: ?Sized] T, 3 {
        peeled -> &'r T; receiver -> &'r T; bare -> &'r T; subscript -> &'r T; signed -> &'r T; bitwise -> &'r T;
        head -> &'r (); signature -> ((), ());
    }

    [T: Number] Pair<T, T>, 0 { numbers -> Scalars<'r, T, T>; }
    [T: Bitwise] Pair<T, T>, 0 { bits -> Scalars<'r, T, T>; }
    [T: Data] Pair<T, T>, 0 { compared -> Scalars<'r, T, T>; }
    [T: Integer, U: Integer] Pair<T, U>, 0 { shifted -> Scalars<'r, T, U>; }
    [T: ?Sized] Pair<T, T>, 0 { unify -> (); }
    [A: ?Sized, B: ?Sized] Pair<A, B>, 1 {
        numbers -> (&'r A, &'r B); bits -> (&'r A, &'r B); compared -> (&'r A, &'r B); shifted -> (&'r A, &'r B);
        unify -> ();
    }
}

pub trait First {
    type First;
}

/// A function whose parameters are the tuple `A`.
pub trait Takes<A, R> {}

macro_rules! arities {
    ($([$first:ident $($rest:ident)*])*) => {$(
        impl<$first, $($rest),*> First for ($first, $($rest,)*) {
            type First = $first;
        }

        impl<Function: Fn($first, $($rest),*) -> R, R, $first, $($rest),*> Takes<($first, $($rest,)*), R> for Function {}
    )*};
}

arities!([A] [A B] [A B C] [A B C D]);

impl<Function: Fn() -> R, R> Takes<(), R> for Function {}

/// The same in a form that a probe can ask for.
pub trait Signature<A, R> {
    fn signature(&self) -> (A, R) {
        any()
    }
}

impl<F: Takes<A, R>, A, R> Signature<A, R> for Probe<F, 0> {}

macro_rules! narrow {
    ($($ty:ty)*) => {$(
        impl Probe<$ty, 0> {
            pub fn literals<L>(&self, _: L) -> Flexible {
                any()
            }
        }
    )*};
}

narrow!(f16 bf16 e4m3 e5m2);

// What follows runs, and reads the facts.

impl Probe<f64, 0> {
    /// Settles a literal that nothing else has.
    #[inline(always)]
    pub fn float(&self) {}
}

impl Probe<i32, 0> {
    #[inline(always)]
    pub fn integer(&self) {}
}

impl<T: ?Sized> Probe<T, 3> {
    pub fn literals<L>(&self, others: L) -> L {
        others
    }

    #[inline(always)]
    pub fn float(&self) {}

    #[inline(always)]
    pub fn integer(&self) {}

    pub fn ty(&self, function: &mut Function, slot: usize) {
        function.facts[slot].name = type_name::<T>();
    }

    pub fn constant(&self, _: &mut Function, _: usize) {}

    pub fn operator(&self, _: &mut Function, _: usize) {}

    pub fn source(&self) -> Option<Source> {
        None
    }
}

impl<T: ?Sized> Probe<T, 0> {
    pub fn name(&self, function: &mut Function, slot: usize) {
        function.facts[slot].name = type_name::<T>();
    }
}

fn of_data(layout: Layout, form: Form, name: &'static str) -> Fact {
    let declaration = if let Layout::Record(record) = &layout { record.declaration } else { None };
    Fact { layout: Some((layout, form)), declaration, name, ..Fact::default() }
}

impl<T: Data> Probe<T, 0> {
    pub fn ty(&self, function: &mut Function, slot: usize) {
        function.facts[slot] = of_data(T::data_layout(), T::DATA_FORM, type_name::<T>());
    }
}

impl<T: Data, E> Probe<Result<T, E>, 1> {
    pub fn ty(&self, function: &mut Function, slot: usize) {
        let (declaration, success) = (Some(&nestrel_dsl::data::RESULT), Some(T::data_layout()));
        function.facts[slot] = Fact { declaration, success, ..Fact::default() };
    }
}

impl<T: Declared + ?Sized> Probe<T, 2> {
    pub fn ty(&self, function: &mut Function, slot: usize) {
        function.facts[slot] =
            Fact { declaration: Some(&T::DECLARATION), name: type_name::<T>(), ..Fact::default() };
    }
}

impl<T: Twin> Probe<T, 0> {
    pub fn twin(&self, function: &mut Function, slot: usize) {
        function.facts[slot].source = T::source();
    }
}

impl<S: Element, T> Probe<Pair<S, T>, 0> {
    pub fn twin_unless_scalar(&self, _: &mut Function, _: usize) {}
}

impl<S: ?Sized, T: Twin> Probe<Pair<S, T>, 1> {
    pub fn twin_unless_scalar(&self, function: &mut Function, slot: usize) {
        function.facts[slot].source = T::source();
    }
}

impl<O, L: Operator<O, R> + ?Sized, R: ?Sized> Probe<Operands<O, L, R>, 0> {
    pub fn operator(&self, function: &mut Function, slot: usize) {
        function.facts[slot].source = self.source();
    }

    pub fn source(&self) -> Option<Source> {
        Some(L::SOURCE)
    }
}

fn look<T: ?Sized, F: Fn(See<'_, T>) + Copy>(mut at: impl FnMut(&T)) {
    closure::<F>().inspect(|show| show(See(&mut at)));
}

impl<T: Data, F: Fn(See<'_, T>) + Copy> Probe<Constant<T, F>, 0> {
    pub fn constant(&self, function: &mut Function, slot: usize) {
        let mut fact = of_data(T::data_layout(), T::DATA_FORM, type_name::<T>());
        look::<T, F>(|value| T::to_scalars(value, fact.scalars.insert(Vec::new())));
        function.facts[slot] = fact;
    }
}

/// A reference to a table.
pub trait Table {
    type Entry: Data;

    fn entries(&self) -> &[Self::Entry];
}

impl<T: Data> Table for &[T] {
    type Entry = T;

    fn entries(&self) -> &[T] {
        self
    }
}

impl<T: Data, const N: usize> Table for &[T; N] {
    type Entry = T;

    fn entries(&self) -> &[T] {
        &self[..]
    }
}

impl<T: Table, F: Fn(See<'_, T>) + Copy> Probe<Constant<T, F>, 1> {
    pub fn constant(&self, function: &mut Function, slot: usize) {
        look::<T, F>(|table| {
            let (entries, mut scalars) = (table.entries(), Vec::new());
            entries.iter().for_each(|entry| Data::to_scalars(entry, &mut scalars));
            let layout = Layout::Array(T::Entry::data_layout().into(), entries.len());
            function.facts[slot] = Fact {
                scalars: Some(scalars),
                is_reference: true,
                ..of_data(layout, Form::EMPTY, "")
            };
        });
    }
}

impl<T: Declared, F> Probe<Constant<T, F>, 2> {
    pub fn constant(&self, function: &mut Function, slot: usize) {
        function.facts[slot].declaration = Some(&T::DECLARATION);
    }
}
