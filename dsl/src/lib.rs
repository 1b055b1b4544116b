//! Nestrel's IR, its verifier and the typed builder. Use it through the `nestrel` crate.

#![forbid(unsafe_code)]

pub mod builder;
mod element;
mod error;
mod executable;
pub mod ir;
pub mod reference;
mod target;

pub use element::Element;
pub use error::{Error, ErrorKind, Result};
pub use executable::{Assumptions, Executable, Image, Layout, Part, Range};
pub use target::{Gpu, Processor, Target};
