//! Decides which contractions run as matrix products, and with which tiles.

pub mod buffer;
pub mod channels;
pub mod factor;
pub mod tiling;

use nestrel_dsl::ir::*;

use self::tiling::Plan;
use crate::analysis::facts::Facts;
use crate::context::Context;
use crate::raise::contraction::{Product, recognise};

/// Whether `stmt` is a contraction that had better be left whole, to be lowered as a product.
pub fn claims(
    stmt: &Stmt,
    program: &mut Program,
    facts: &mut Facts,
    context: &mut Context,
) -> bool {
    let Some((product, plans)) = candidates(stmt, program, facts, context) else { return false };
    let pays = plans[0].cycles < tiling::cycles_without_tiles(&product, facts, context);
    context.choices.pick(2, pays.into()) == 1
}

pub fn candidates(
    stmt: &Stmt,
    program: &mut Program,
    facts: &mut Facts,
    context: &Context,
) -> Option<(Product, Vec<Plan>)> {
    context.target.gpu().filter(|gpu| gpu.arch >= tiling::OLDEST_ARCH)?;
    let product = recognise::product(stmt, program, facts)?;
    let plans = tiling::ranked(&product, program, facts, context);
    (!plans.is_empty()).then_some((product, plans))
}
