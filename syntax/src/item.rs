//! Functions, and the library's types.

use crate::{Expr, Local, Pattern, Position, Slot, nodes};

nodes! {
    pub struct Function {
        pub name: String,
        pub file: String,
        pub at: Position,
        pub dialect: Dialect,
        /// `strict` and its kin.
        pub attributes: Vec<String>,
        pub locals: usize,
        pub sizes: Vec<(String, Local)>,
        pub receiver: Option<Receiver>,
        pub params: Vec<Param>,
        pub body: Expr,
        pub gradient: Option<Gradient>,
    }

    /// The parameters that take part in a gradient, by their positions.
    pub struct Gradient {
        /// Those at which a gradient arrives.
        pub written: Vec<usize>,
        pub named: Vec<usize>,
        /// Whether the function is the gradient of its body, and ends with a parameter for each of those.
        /// If not, its last fact has the source of the way back that the user has given it.
        pub is_derived: bool,
    }

    #[derive(Copy)]
    pub enum Dialect {
        /// Rust with sizes, arrays of several axes, and literals of any type.
        Kernel,
        /// Rust that the host compiles too.
        Plain,
        /// Without types: a literal takes that of its neighbour, and a constant condition is decided
        /// at once.
        Library,
    }

    /// How the first parameter takes `self`.
    #[derive(Copy)]
    pub enum Receiver {
        Value,
        Reference,
    }

    pub struct Param {
        pub name: String,
        pub at: Position,
        /// The whole argument, which extents can name.
        pub local: Local,
        pub pattern: Pattern,
        pub passing: Passing,
        /// Whether it refers to something other than a reference, so that an argument loses any others.
        pub innermost: bool,
    }

    pub enum Passing {
        /// Only another function can pass it.
        Inward,
        Value { ty: Slot, sizes: Vec<Local> },
        Reference { element: Slot, sizes: Vec<Local>, extents: Extents, mutable: bool },
    }

    /// An extent as it was written.
    pub struct Extent {
        pub value: Expr,
        pub text: String,
    }

    /// A part of the library. A function's name starts with the class that has it, as in `Option::map`.
    pub struct Library {
        /// The iterators, with their fields.
        pub structs: Vec<(String, Vec<String>)>,
        pub functions: Vec<Function>,
    }
}

/// `None` for an extent that is left open, as in a slice.
pub type Extents = Vec<Option<Extent>>;
