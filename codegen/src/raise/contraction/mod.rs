//! Finds contractions: nests that sum a product of two factors, as matrix products and convolutions
//! do.

pub mod piece;
pub mod recognise;
mod term;

use std::sync::Arc;

use nestrel_dsl::ir::*;

use self::piece::{Axes, Piece, points};
use crate::analysis::facts::Facts;

/// A contraction, as a batch of matrix products whose rows, columns and depth each run over
/// one or more of the nest's loops.
pub struct Product {
    pub batch: Axes,
    /// Over the rows and the depth, and over the columns and the depth. Each ends by storing its
    /// value, which is zero where the nest skips the term.
    pub factors: [Piece; 2],
    /// The rest of the nest, over the rows and the columns, given `sum`.
    pub epilogue: Piece,
    pub sum: Var,
    /// The whole nest, if sums that are not finite may differ from its own: a skipped term can
    /// have become zero times infinity, and a scale can have been applied too late.
    pub in_order: Option<Piece>,
    /// What the epilogue multiplies each sum by, if `in_order` has to step in where it is not finite.
    pub scale: Option<Piece>,
    /// Whether each factor reads an array that the epilogue writes.
    pub aliased: [bool; 2],
    /// The type of the factors.
    pub ty: Type,
    /// Of each of the nest's loops.
    pub counts: Vec<Index>,
    pub names: Vec<Arc<str>>,
    pub at: SiteId,
}

impl Product {
    /// What is at least zero if it has any term, where `facts` do not say so already.
    pub fn conditions(&self, facts: &Facts) -> Vec<Index> {
        let slack = self.counts.iter().map(|count| count - 1);
        slack.filter(|slack| !facts.proves(slack)).collect()
    }

    /// The rows, the columns and the depth.
    pub fn extents(&self) -> [Index; 3] {
        let [left, right] = &self.factors;
        [&left.axes[0], &right.axes[0], &left.axes[1]].map(|axes| points(axes))
    }
}
