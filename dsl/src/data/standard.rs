//! [`Data`] for scalars, arrays, tuples and the enums of std.

use std::cmp::Ordering;
use std::sync::Arc;

use half::{bf16, f16};

use super::*;
use crate::Element;
use crate::builder::for_tuples;
use crate::{e4m3, e5m2};

macro_rules! scalars {
    ($($ty:ty)*) => {$(
        // SAFETY: it is one scalar.
        unsafe impl Data for $ty {
            const DATA_FORM: Form = Form::scalar(Self::TYPE);

            fn data_layout() -> Layout {
                Layout::Scalar(Kind::of::<Self>())
            }

            #[inline]
            fn to_scalars(value: &Self, scalars: &mut Vec<Scalar>) {
                scalars.push(value.to_scalar());
            }

            #[inline]
            fn from_scalars(scalars: &mut dyn Iterator<Item = Scalar>) -> Self {
                scalars.next().map(Self::from_scalar).unwrap_or_default()
            }
        }

        impl Item for $ty {}
    )*};
}

scalars!(bool i8 i16 i32 i64 isize u8 u16 u32 u64 usize f16 bf16 e4m3 e5m2 f32 f64);

// SAFETY: the elements of an array lie one after another.
unsafe impl<T: Data, const N: usize> Data for [T; N] {
    const DATA_FORM: Form = T::DATA_FORM.repeated(N);

    fn data_layout() -> Layout {
        Layout::Array(Arc::new(T::data_layout()), N)
    }

    fn to_scalars(value: &Self, scalars: &mut Vec<Scalar>) {
        value.iter().for_each(|element| T::to_scalars(element, scalars));
    }

    fn from_scalars(scalars: &mut dyn Iterator<Item = Scalar>) -> Self {
        std::array::from_fn(|_| T::from_scalars(scalars))
    }
}

macro_rules! tuple {
    ($($a:ident $b:ident $field:tt)*) => {
        // SAFETY: the offsets are rustc's.
        #[allow(unused_variables, clippy::unused_unit)]
        unsafe impl<$($a: Data),*> Data for ($($a,)*) {
            const DATA_FORM: Form = Form::EMPTY$(.and($a::DATA_FORM))*.of::<Self>();

            fn data_layout() -> Layout {
                let fields = vec![$((std::mem::offset_of!(Self, $field), $a::data_layout())),*];
                Layout::record::<Self>(None, Tag::None, vec![fields])
            }

            fn to_scalars(value: &Self, scalars: &mut Vec<Scalar>) {
                $($a::to_scalars(&value.$field, scalars);)*
            }

            fn from_scalars(scalars: &mut dyn Iterator<Item = Scalar>) -> Self {
                ($($a::from_scalars(scalars),)*)
            }
        }

        impl<$($a: Data),*> Item for ($($a,)*) {}
    };
}

for_tuples!(tuple);

const fn variant(
    name: &'static str,
    fields: &'static [&'static str],
    discriminant: i128,
) -> Variant {
    Variant { name, fields, discriminant }
}

pub const OPTION: Declaration = Declaration {
    name: "Option",
    classes: &["Option"],
    is_enum: true,
    variants: &[variant("None", &[], 0), variant("Some", &["0"], 1)],
    ..Declaration::PLAIN
};

pub const RESULT: Declaration = Declaration {
    name: "Result",
    classes: &["Result"],
    is_enum: true,
    variants: &[variant("Ok", &["0"], 0), variant("Err", &["0"], 1)],
    ..Declaration::PLAIN
};

pub const ORDERING: Declaration = Declaration {
    name: "Ordering",
    classes: &["Ordering"],
    is_enum: true,
    variants: &[variant("Less", &[], -1), variant("Equal", &[], 0), variant("Greater", &[], 1)],
    ..Declaration::PLAIN
};

/// That of num-complex's type, which the library makes.
pub const COMPLEX: Declaration = Declaration {
    name: "Complex",
    classes: &["Complex"],
    variants: &[variant("Complex", &["re", "im"], 0)],
    ..Declaration::PLAIN
};

impl<T> Declared for Option<T> {
    const DECLARATION: Declaration = OPTION;
}

impl<T, E> Declared for Result<T, E> {
    const DECLARATION: Declaration = RESULT;
}

impl Declared for Ordering {
    const DECLARATION: Declaration = ORDERING;
}

impl<T> Declared for std::cmp::Reverse<T> {
    const DECLARATION: Declaration = Declaration {
        name: "Reverse",
        classes: &["Reverse"],
        variants: &[variant("Reverse", &["0"], 0)],
        ..Declaration::PLAIN
    };
}

/// Where an `Option` that is larger than its payload, which lies `offset` bytes in, has its tag.
fn option_tag<T: Data>(offset: usize) -> Tag {
    if size_of::<Option<T>>() != offset + size_of::<T>() || !matches!(offset, 1 | 2 | 4 | 8 | 16) {
        return Tag::Hidden;
    }
    // SAFETY: only the bytes before the payload are left for the tag, and the first is its lowest.
    let first = |value: Option<T>| unsafe { std::ptr::from_ref(&value).cast::<u8>().read() };
    if [None, Some(zero())].map(first) == [0, 1] {
        Tag::Leading(offset.min(8))
    } else {
        Tag::Hidden
    }
}

// SAFETY: the offset is rustc's, and the tag is read from values that it made.
unsafe impl<T: Data> Data for Option<T> {
    const DATA_FORM: Form = Form::tagged(1).and(T::DATA_FORM).of::<Self>();

    fn data_layout() -> Layout {
        let value = Some(zero::<T>());
        let some: Vec<_> = value.iter().map(|payload| field(&value, payload)).collect();
        Layout::record::<Self>(Some(&OPTION), option_tag::<T>(some[0].0), vec![Vec::new(), some])
    }

    fn to_scalars(value: &Self, scalars: &mut Vec<Scalar>) {
        scalars.push(OPTION.tag(value.is_some().into()));
        match value {
            Some(payload) => T::to_scalars(payload, scalars),
            None => absent::<T>(scalars),
        }
    }

    fn from_scalars(scalars: &mut dyn Iterator<Item = Scalar>) -> Self {
        (variant_of(&OPTION, scalars) == 1).then_some(T::from_scalars(scalars))
    }
}

impl<T: Data> Item for Option<T> {}

// SAFETY: it claims nothing of memory.
unsafe impl<T: Data, E: Data> Data for Result<T, E> {
    const DATA_FORM: Form = Form::tagged(1).of::<Self>();

    fn data_layout() -> Layout {
        let variants = vec![vec![(0, T::data_layout())], vec![(0, E::data_layout())]];
        Layout::record::<Self>(Some(&RESULT), Tag::Hidden, variants)
    }

    fn to_scalars(value: &Self, scalars: &mut Vec<Scalar>) {
        scalars.push(RESULT.tag(value.is_err().into()));
        match value {
            Ok(payload) => (T::to_scalars(payload, scalars), absent::<E>(scalars)),
            Err(payload) => (absent::<T>(scalars), E::to_scalars(payload, scalars)),
        };
    }

    fn from_scalars(scalars: &mut dyn Iterator<Item = Scalar>) -> Self {
        let (variant, (ok, error)) = (variant_of(&RESULT, scalars), Data::from_scalars(scalars));
        if variant == 0 { Ok(ok) } else { Err(error) }
    }
}

// SAFETY: it is `repr(i8)`.
unsafe impl Data for Ordering {
    const DATA_FORM: Form = Form::tagged(1).of::<Self>();

    fn data_layout() -> Layout {
        Layout::record::<Self>(Some(&ORDERING), Tag::Leading(1), vec![Vec::new(); 3])
    }

    fn to_scalars(value: &Self, scalars: &mut Vec<Scalar>) {
        scalars.push((*value as i32).to_scalar());
    }

    fn from_scalars(scalars: &mut dyn Iterator<Item = Scalar>) -> Self {
        i32::from_scalars(scalars).cmp(&0)
    }
}

impl Item for Ordering {}

/// Declares a struct of another crate, whose fields all have one type.
#[allow(unused_macros, reason = "only features use it")]
macro_rules! uniform {
    ([$($generics:tt)*] $ty:ty, $name:expr, $classes:expr, $part:ty, [$($field:ident)*], $make:expr) => {
        impl<$($generics)*> Declared for $ty {
            const DECLARATION: Declaration = Declaration {
                name: $name,
                classes: $classes,
                variants: &[Variant { name: $name, fields: &[$(stringify!($field)),*], discriminant: 0 }],
                ..Declaration::PLAIN
            };
        }

        // SAFETY: the offsets are rustc's, and what the fields leave may hold any bits.
        unsafe impl<$($generics)*> Data for $ty {
            const DATA_FORM: Form = Form::EMPTY.and(<$part>::DATA_FORM).of::<Self>();

            fn data_layout() -> Layout {
                let value = zero::<Self>();
                let fields = vec![$(field(&value, &value.$field)),*];
                Layout::record::<Self>(Some(&Self::DECLARATION), Tag::None, vec![fields])
            }

            fn to_scalars(value: &Self, scalars: &mut Vec<Scalar>) {
                $(<$part>::to_scalars(&value.$field, scalars);)*
            }

            fn from_scalars(scalars: &mut dyn Iterator<Item = Scalar>) -> Self {
                $(let $field = <$part>::from_scalars(scalars);)*
                $make($($field),*)
            }
        }

        impl<$($generics)*> Item for $ty {}
    };
}

#[allow(unused_imports, reason = "only features use it")]
pub(super) use uniform;
