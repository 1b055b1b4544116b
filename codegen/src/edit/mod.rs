//! What passes share for rewriting a program. Nothing here decides anything.

pub mod band;
pub mod jam;
mod renaming;
pub mod unroll;
mod walk;
mod writer;

pub use self::renaming::Renaming;
pub use self::walk::*;
pub use self::writer::{Writer, for_loop};
