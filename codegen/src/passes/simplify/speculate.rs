//! Turns a small branch that changes only scalars into masked loads and selects.

use nestrel_dsl::ir::*;

use super::Simplifier;
use crate::analysis::effects::is_register;
use crate::analysis::work::own_cost;

/// The most operations that are worth running on both sides of a branch.
const MAX_COST: f64 = 32.0;
const MAX_STATEMENTS: usize = 96;

impl Simplifier<'_> {
    /// Appends `stmt` without its branch, or gives it back.
    pub(super) fn speculate(&mut self, stmt: Stmt, out: &mut Block) -> Option<Stmt> {
        let harmless = |stmt: &Stmt| match &stmt.kind {
            StmtKind::Let { .. } | StmtKind::Load { .. } => true,
            // Every iteration would store a scalar from outside a parallel loop, where one did.
            StmtKind::Alloc(array) | StmtKind::Store { to: Access { array, .. }, .. } => {
                is_register(&self.program[*array]) && self.owners.get(array) == Some(&self.worker)
            }
            _ => false,
        };
        let inner = || stmt.blocks().flatten();
        let worthwhile = inner().count() <= MAX_STATEMENTS
            && inner().all(harmless)
            && inner().map(|stmt| own_cost(stmt, self.program)).sum::<f64>() <= MAX_COST;
        match stmt.kind {
            StmtKind::If { condition, then, otherwise } if worthwhile => {
                self.predicate(then, condition, out);
                let negated = self.op(Type::Bool, Op::Not, &[condition], stmt.at, out);
                self.predicate(otherwise, negated, out);
                None
            }
            _ => Some(stmt),
        }
    }

    fn predicate(&mut self, block: Block, condition: Value, out: &mut Block) {
        let mut local = Vec::new();
        for mut stmt in block {
            match &mut stmt.kind {
                StmtKind::Alloc(array) => local.push(*array),
                StmtKind::Load { from, mask, .. } if !is_register(&self.program[from.array]) => {
                    *mask =
                        self.op(Type::Bool, Op::And, &[self.value(*mask), condition], stmt.at, out);
                }
                StmtKind::Store { to, value } if !local.contains(&to.array) => {
                    let old = self.program.new_var(value.ty());
                    self.load(old, to.clone(), Value::TRUE, stmt.at, out);
                    let choices = [condition, self.value(*value), self.value(old.into())];
                    *value = self.op(old.ty, Op::Select, &choices, stmt.at, out);
                }
                _ => {}
            }
            self.stmt(stmt, out);
        }
    }
}
