//! Records Rust functions as Nestrel programs. Use it through the `nestrel` crate.
//!
//! The macros leave each function as a syntax tree with the types that rustc has inferred. The
//! interpreter here runs that tree once, on values that stand for those of the kernel. Structs, closures,
//! references and iterators exist only in it: the program has scalars, arrays and loops.

#![deny(unsafe_code)]

pub mod builder;
mod interpreter;
mod library;
pub mod shadow;
mod value;
