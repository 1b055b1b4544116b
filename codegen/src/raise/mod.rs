//! Finds folds and contractions.

pub mod accumulate;
pub mod contraction;
pub mod scatter;
