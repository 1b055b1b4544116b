//! The programs, each in two spellings or more. The tests run them too.
//!
//! They are written as a textbook would write them, with no attributes that schedule. One that runs
//! slowly is a task for the compiler, and is not to be respelled.

pub mod attention;
pub mod convolutions;
pub mod dense;
pub mod fourier;
pub mod gpt2;
pub mod gradients;
pub mod graphs;
pub mod grids;
pub mod llama;
pub mod normalising;
pub mod ordinary;
pub mod particles;
pub mod quantised;
pub mod recurrences;
pub mod scattering;
pub mod selecting;
pub mod sparse;
pub mod tables;
