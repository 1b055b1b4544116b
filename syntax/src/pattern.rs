//! Patterns.

use crate::{Local, Member, Slot, nodes};

nodes! {
    pub enum Pattern {
        Any,
        Bind(Box<Binding>),
        /// A number's text, or `true` or `false`.
        Literal(String),
        /// A constant, or a variant without fields.
        Named { name: String, value: Option<Slot> },
        /// A size.
        Local(Local),
        Range { start: Option<Box<Pattern>>, end: Option<Box<Pattern>>, inclusive: bool },
        Or(Vec<Pattern>),
        Reference(Box<Pattern>),
        /// A tuple, a struct or a variant. `after` holds the fields that follow `..` in a tuple.
        Fields { variant: Option<String>, fields: Vec<(Member, Pattern)>, after: Vec<Pattern> },
        /// With `copies`, elements are bound by value also behind a reference.
        Slice { before: Vec<Pattern>, rest: Option<Box<Pattern>>, after: Vec<Pattern>, copies: bool },
    }

    pub struct Binding {
        pub local: Local,
        pub name: String,
        pub mutable: bool,
        pub by_reference: bool,
        pub inner: Pattern,
    }
}

impl Pattern {
    pub fn any(&self, test: &impl Fn(&Self) -> bool) -> bool {
        let among = |all: &[Self]| all.iter().any(|it| it.any(test));
        test(self)
            || match self {
                Self::Bind(binding) => binding.inner.any(test),
                Self::Or(choices) => among(choices),
                Self::Reference(inner) => inner.any(test),
                Self::Fields { fields, after, .. } => {
                    fields.iter().any(|(_, it)| it.any(test)) || among(after)
                }
                Self::Slice { before, rest, after, .. } => {
                    among(before) || among(after) || rest.as_ref().is_some_and(|it| it.any(test))
                }
                _ => false,
            }
    }
}
