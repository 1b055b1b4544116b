//! Finds contractions: nests that sum a product of two factors, as matrix products and convolutions
//! do, or that fold another function of two such values, as distances do.

pub mod join;
pub mod partial;
pub mod piece;
pub mod recognise;
mod shares;
mod term;

use std::collections::BTreeSet;
use std::sync::Arc;

use nestrel_dsl::ir::*;

use self::piece::{Axes, Piece, points};
pub use self::shares::is_narrow;
use crate::analysis::facts::Facts;

/// A contraction, as a batch of matrix products whose rows, columns and depth each run over
/// one or more of the nest's loops.
#[derive(Clone)]
pub struct Product {
    pub groups: Option<Groups>,
    pub batch: Axes,
    /// The left one, over the rows and the depth; and one or more right ones, over the columns and the depth.
    pub factors: Vec<Factor>,
    /// How a term is made and folded, unless it is a product that is added.
    pub pairing: Option<Pairing>,
    /// The rest of the nest, over the rows and the columns, given `sums`.
    pub epilogue: Piece,
    /// One for each right factor.
    pub sums: Vec<Var>,
    /// The whole nest, if sums that are not finite may differ from its own: a skipped term can
    /// have become zero times infinity, a scale can have been applied too late, or a factor rounded.
    pub in_order: Option<Piece>,
    /// What the epilogue multiplies each sum by, if `in_order` has to step in where it is not finite.
    pub scale: Option<Piece>,
    /// Of each of the nest's loops.
    pub counts: Vec<Index>,
    pub names: Vec<Arc<str>>,
    pub at: SiteId,
}

#[derive(Clone)]
pub struct Factor {
    /// Ends by storing the factor's value, which is zero where the nest skips the term.
    pub piece: Piece,
    pub ty: Type,
    /// Whether it reads an array that the epilogue writes.
    pub is_aliased: bool,
}

/// Loops around the product, each of whose points has sizes or offsets of its own.
#[derive(Clone)]
pub struct Groups {
    pub axes: Axes,
    /// What a point works out first.
    pub bounds: Block,
    /// The counters, and all that `bounds` defines.
    pub own: BTreeSet<Var>,
    /// What the rows, the columns and the depth come to on average.
    pub usual: [Index; 3],
}

#[derive(Clone)]
pub struct Pairing {
    /// What stands for the two factors in `code`, which computes `term`.
    pub values: [Var; 2],
    pub code: Block,
    pub term: Value,
    pub fold: Op,
}

impl Product {
    /// Whether `index` differs from group to group.
    pub fn varies(&self, index: &Index) -> bool {
        self.groups.as_ref().is_some_and(|groups| index.any_var(&|var| groups.own.contains(&var)))
    }

    /// What is at least zero if it has any term, where `facts` do not say so already.
    pub fn conditions(&self, facts: &Facts) -> Vec<Index> {
        let slack = self.counts.iter().filter(|count| !self.varies(count)).map(|count| count - 1);
        slack.filter(|slack| !facts.proves(slack)).collect()
    }

    /// The rows, the columns and the depth.
    pub fn extents(&self) -> [Index; 3] {
        let [left, right] = [0, 1].map(|side| &self.factors[side].piece.axes);
        [&left[0], &right[0], &left[1]].map(|axes| points(axes))
    }

    /// The number of products, and their rows, columns and depth, on average.
    pub fn sizes(&self) -> [Index; 4] {
        let (many, [rows, columns, depth]) = match &self.groups {
            Some(groups) => (points(&groups.axes), groups.usual.clone()),
            None => (Index::ONE, self.extents()),
        };
        [many * points(&self.batch), rows, columns, depth]
    }

    /// The type of the left factor. The others are as wide.
    pub fn ty(&self) -> Type {
        self.factors[0].ty
    }

    pub fn sum_type(&self) -> Type {
        self.sums[0].ty
    }

    /// The operation that joins parts of a sum.
    pub fn fold(&self) -> Op {
        self.pairing.as_ref().map_or(Op::Add, |pairing| pairing.fold)
    }
}
