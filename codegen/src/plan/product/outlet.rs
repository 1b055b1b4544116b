//! How the results of a group of warps leave: through shared memory where they can, so that whole
//! lines are written at once.

use nestrel_dsl::ir::*;

use super::view::{View, view};
use crate::analysis::effects::Effects;
use crate::analysis::facts::Facts;
use crate::analysis::layout::offset;
use crate::raise::contraction::Product;
use crate::raise::contraction::recognise::follows;

/// An epilogue that computes one value, and stores it beside that of the next column.
pub struct Outlet<'a> {
    pub head: &'a [Stmt],
    pub to: &'a Access,
    pub value: Value,
    /// With one, the copy engine writes the lines. Without, a warp does, at any alignment.
    pub view: Option<View>,
}

pub fn outlet<'a>(product: &'a Product, program: &Program, facts: &Facts) -> Option<Outlet<'a>> {
    let [rows, columns] = &product.epilogue.axes;
    let ([head @ .., Stmt { kind: StmtKind::Store { to, value }, .. }], [_], [(column, _)]) =
        (&product.epilogue.code[..], &rows[..], &columns[..])
    else {
        return None;
    };
    let (effects, at) = (Effects::of(head, program), offset(to, program));
    let is_plain =
        head.iter().all(|stmt| stmt.blocks().next().is_none()) && effects.writes.is_empty();
    let is_fit = value.ty() != Type::Bool && value.ty().bytes() <= 4 && follows(&at, *column);
    (is_plain && is_fit && !at.any_var(&|var| effects.defines.contains(&var))).then(|| Outlet {
        head,
        to,
        value: *value,
        view: view(to, [columns, rows], product, program, facts),
    })
}
