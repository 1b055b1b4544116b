//! Decides which contractions run as matrix products, and with which tiles.

pub mod buffer;
pub mod channels;
pub mod choose;
mod cost;
pub mod factor;
pub mod model;
pub mod outlet;
pub mod tiling;
pub mod view;

use nestrel_dsl::ir::*;

pub use self::cost::MAX_PARTS;
use self::model::Model;
use crate::analysis::facts::Facts;
use crate::context::Context;
use crate::raise::contraction::{Product, recognise};

/// The first with asynchronous copies.
pub const OLDEST_ARCH: u32 = 80;

/// Whether groups of warps may multiply, which only Hopper's can.
fn has_groups(context: &Context) -> bool {
    context.target.gpu().is_some_and(|gpu| gpu.arch == 90) && !context.choices.portable
}

pub fn find(
    stmt: &Stmt,
    program: &mut Program,
    facts: &mut Facts,
    context: &Context,
) -> Option<Product> {
    context.target.gpu().filter(|gpu| gpu.arch >= OLDEST_ARCH)?;
    recognise::product(stmt, has_groups(context), program, facts)
}

/// Whether `stmt` is a contraction that had better be left whole, to be lowered as a product.
pub fn claims(
    stmt: &Stmt,
    program: &mut Program,
    facts: &mut Facts,
    context: &mut Context,
) -> bool {
    let product = find(stmt, program, facts, context);
    let Some(model) = product.and_then(|it| Model::new(&it, program, facts, context)) else {
        return false;
    };
    context.choices.pick(2, model.pays().into()) == 1
}
