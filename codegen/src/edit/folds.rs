//! Writes folds, and writes them out as loads, operations and stores.

use nestrel_dsl::ir::*;

use super::Writer;
use crate::analysis::transitions::Expr;

impl Arithmetic for Writer<'_> {
    type Value = Value;

    fn type_of(value: Value) -> Type {
        value.ty()
    }

    fn constant(&mut self, value: Scalar) -> Value {
        value.into()
    }

    fn compute(&mut self, ty: Type, op: Op, operands: &[Value]) -> Value {
        self.op(ty, op, operands)
    }
}

impl Writer<'_> {
    pub fn fold(&mut self, monoid: Monoid, state: &[ArrayId], with: &[Value], when: Value) {
        self.push(StmtKind::Fold(
            Fold { monoid, state: state.into(), with: with.into(), when }.into(),
        ));
    }

    pub fn expr(&mut self, expr: &Expr) -> Value {
        match expr {
            Expr::Value(value) => *value,
            Expr::Index(ty, index) => match index.as_var() {
                Some(var) if var.ty == *ty => var.into(),
                _ => self.index(*ty, index.clone()),
            },
            Expr::Op(ty, op, operands) => {
                let operands: Vec<_> = operands.iter().map(|operand| self.expr(operand)).collect();
                self.op(*ty, *op, &operands)
            }
        }
    }
}

/// Replaces each fold in `block` with what it means.
pub fn expand_folds(block: &mut Block, program: &mut Program) {
    for mut stmt in std::mem::take(block) {
        let StmtKind::Fold(fold) = &stmt.kind else {
            stmt.blocks_mut().for_each(|inner| expand_folds(inner, program));
            block.push(stmt);
            continue;
        };
        let mut out = Writer::new(program, block, stmt.at);
        let old: Vec<_> =
            fold.state.iter().map(|&scalar| out.load(Access::scalar(scalar))).collect();
        let when = Some(fold.when).filter(|&when| when != Value::TRUE);
        let new = fold.monoid.step(&old, &fold.with, when, &mut out);
        fold.state
            .iter()
            .zip(new)
            .for_each(|(&scalar, value)| out.store(Access::scalar(scalar), value));
    }
}
