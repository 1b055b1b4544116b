//! What passes share for rewriting a program. Nothing here decides anything.

pub mod band;
mod folds;
pub mod jam;
pub mod registers;
mod renaming;
pub mod unroll;
mod walk;
mod writer;

pub use self::folds::expand_folds;
pub use self::renaming::Renaming;
pub use self::walk::*;
pub use self::writer::{Writer, for_loop};
