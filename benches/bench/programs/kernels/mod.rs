//! The programs, each in two spellings or more. The tests run them too.
//!
//! They are written as a textbook would write them, with no attributes that schedule. One that runs
//! slowly is a task for the compiler, and is not to be respelled.

pub mod grids;
pub mod normalising;
pub mod recurrences;
