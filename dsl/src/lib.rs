//! Nestrel's IR, its verifier and the typed builder. Use it through the `nestrel` crate.

#![deny(unsafe_code)]

pub mod builder;
pub mod data;
mod eighths;
mod element;
mod error;
mod executable;
pub mod ir;
pub mod reference;
mod target;

pub use data::{Data, Item};
pub use eighths::{e4m3, e5m2};
pub use element::Element;
pub use error::{Error, ErrorKind, Result};
pub use executable::{Assumptions, Executable, Image, Layout, Part, Range};
pub use target::{Gpu, Processor, Target};
