//! Turns a small branch that changes only scalars into masked loads and selects.

use nestrel_dsl::ir::*;

use super::Simplifier;
use crate::analysis::effects::is_register;
use crate::analysis::work::own_cost;

/// The most operations that are worth running on both sides of a branch.
const MAX_COST: f64 = 32.0;
const MAX_STATEMENTS: usize = 96;
/// The most iterations of a loop that a test of a border moves into.
const MAX_TAPS: i128 = 7;
/// The most elements of an array that is taken to lie in the cache.
const SMALL_ARRAY: i128 = 1 << 16;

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
        let is_cheap = |code: Vec<&Stmt>| {
            code.len() <= MAX_STATEMENTS
                && code.iter().all(|stmt| harmless(stmt))
                && code.iter().map(|stmt| own_cost(stmt, self.program)).sum::<f64>() <= MAX_COST
        };
        if let StmtKind::If { condition, then, otherwise } = &stmt.kind
            && let ([Stmt { kind: StmtKind::For(each), at }], []) = (&then[..], &otherwise[..])
            && each.mapping == Mapping::Serial
            && each.count.as_constant().is_some_and(|count| count <= MAX_TAPS)
            && self.bounds(Op::And, *condition)
            && is_cheap(each.body.iter().collect())
        {
            // Points on both sides of a border can then share the loop.
            let (condition, then, otherwise) = (*condition, each.body.clone(), Block::new());
            let body = vec![StmtKind::If { condition, then, otherwise }.at(stmt.at)];
            self.stmt(StmtKind::For(Loop { body, ..each.clone() }).at(*at), out);
            return None;
        }
        let worthwhile = is_cheap(stmt.blocks().flatten().collect());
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

    /// Without a mask, points that differ in their conditions share the load of a weight.
    fn needs_mask(&self, from: &Access) -> bool {
        let declared = &self.program[from.array];
        let is_input = |param: &Param| matches!(param.kind, ParamKind::Array { array, writable: false, .. } if array == from.array);
        let mut axes = from.index.iter().zip(&declared.shape);
        let is_harmless = self.program.signature.params.iter().any(is_input)
            && self.facts.range(&declared.element_count()).max <= SMALL_ARRAY
            && axes.all(|(index, extent)| self.facts.proves_below(&self.index(index), extent));
        !is_harmless && (!is_register(declared) || self.contested.contains(&from.array))
    }

    fn predicate(&mut self, block: Block, condition: Value, out: &mut Block) {
        let mut local = Vec::new();
        for mut stmt in block {
            match &mut stmt.kind {
                StmtKind::Alloc(array) => local.push(*array),
                StmtKind::Load { from, mask, .. } if self.needs_mask(from) => {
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
