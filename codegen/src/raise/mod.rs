//! Finds folds, contractions and weighted sums.

pub mod by_key;
pub mod contraction;
pub mod folds;
pub mod formula;
mod rerun;
pub mod totals;
pub mod weighted;
