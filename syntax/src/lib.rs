//! The syntax tree that Nestrel's macros hand to its interpreter. Use it through the `nestrel` crate.
//!
//! Local names are resolved, and types are left to rustc: wherever one matters, the tree has a
//! [`Slot`], which the function's shadow fills.

#![forbid(unsafe_code)]

mod expr;
mod item;
mod pattern;

pub use expr::*;
pub use item::*;
pub use pattern::*;
use serde::Serialize;
use serde::de::DeserializeOwned;

/// The number of a binding in its function.
pub type Local = usize;

/// The number of a fact that rustc supplies.
pub type Slot = usize;

/// A line and a column.
pub type Position = (u32, u32);

pub fn encode(tree: &impl Serialize) -> Vec<u8> {
    postcard::to_allocvec(tree).expect("a tree has nothing that cannot be written")
}

pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> T {
    postcard::from_bytes(bytes).expect("the macros of the same version wrote the tree")
}

/// Declares parts of the tree.
macro_rules! nodes {
    ($($item:item)*) => {
        $(#[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)] $item)*
    };
}

use nodes;
