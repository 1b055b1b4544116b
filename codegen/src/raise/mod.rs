//! Finds folds and contractions.

pub mod by_key;
pub mod contraction;
pub mod folds;
mod rerun;
pub mod totals;
