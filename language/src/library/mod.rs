//! What kernels have of std, glam and num-complex, written in the kernel language.
//!
//! rustc does not compile these functions, and they have no types: each serves whatever it is given.
//! An `impl` names a class of values, and the interpreter's intrinsics are the functions that are not
//! declared here. A `for` over a list is written out, and a constant condition is decided at once.
//!
//! | Attribute | Means |
//! |---|---|
//! | `#[exact]` | integers are not checked, and a count may be below zero |
//! | `#[advances]` | the method takes its iterator by `&mut` |
//! | `#[also(..)]` | the function has these names too |

mod adapters;
mod complex;
mod consumers;
mod matrices;
mod options;
mod scalars;
mod slices;
mod sorting;
mod sources;
mod vectors;

use std::collections::HashMap;
use std::sync::LazyLock;

use nestrel_dsl::data::{Declaration, Variant};
use nestrel_syntax::{Function, Library, decode};

use crate::value::{Declared, Value};

const PARTS: [&[u8]; 10] = [
    adapters::TREE,
    complex::TREE,
    consumers::TREE,
    matrices::TREE,
    options::TREE,
    scalars::TREE,
    slices::TREE,
    sorting::TREE,
    sources::TREE,
    vectors::TREE,
];

#[derive(Default)]
struct Contents {
    functions: HashMap<&'static str, &'static Function>,
    iterators: HashMap<&'static str, Declaration>,
}

static CONTENTS: LazyLock<Contents> = LazyLock::new(|| {
    let mut contents = Contents::default();
    for part in PARTS {
        let Library { structs, functions } = &*Box::leak(decode(part));
        for function in functions {
            let class = &function.name[..function.name.rfind("::").map_or(0, |at| at + 2)];
            let others = function.attributes.iter().filter_map(|it| it.strip_prefix("also "));
            let names =
                others.map(|name| &*format!("{class}{name}").leak()).chain([&*function.name]);
            contents.functions.extend(names.map(|name| (name, function)));
        }
        for (name, fields) in structs {
            let fields = fields.iter().map(|it| &**it).collect::<Vec<_>>().leak();
            let (classes, variants) = (
                vec![&**name, "Iterator"].leak(),
                vec![Variant { name, fields, discriminant: 0 }].leak(),
            );
            contents
                .iterators
                .insert(name, Declaration { name, classes, variants, ..Declaration::PLAIN });
        }
    }
    contents
});

pub fn function(name: &str) -> Option<&'static Function> {
    CONTENTS.functions.get(name).copied()
}

pub fn declaration(name: &str) -> Option<Declared> {
    CONTENTS.iterators.get(name)
}

pub fn record(name: &str, fields: Vec<Value>) -> Value {
    Value::variant(declaration(name).expect("the library has it"), 0, fields)
}
