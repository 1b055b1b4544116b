//! Which floats depend on the parameters that a gradient is for.

use std::collections::BTreeSet;
use std::slice::from_ref;

use nestrel_dsl::ir::*;
use nestrel_dsl::{Error, ErrorKind, Result};

use crate::analysis::effects::{access_of, contains};

#[derive(Clone, Default, PartialEq)]
pub struct Activity {
    /// An integer here holds bits of such a float.
    vars: BTreeSet<Var>,
    pub arrays: BTreeSet<ArrayId>,
}

impl Activity {
    pub fn of(body: &[Stmt], named: &[&Param], program: &Program) -> Result<Self> {
        let mut found = Self::default();
        for param in named {
            match param.kind {
                ParamKind::Scalar(var) => found.vars.insert(var),
                ParamKind::Array { array, .. } => found.arrays.insert(array),
            };
        }
        let mut before = Self::default();
        while found != before {
            before = found.clone();
            walk(body, &mut |stmt| found.follow(stmt));
        }
        let mut outcome = Ok(());
        walk(body, &mut |stmt| {
            if let (Some(why), true) = (found.obstacle(stmt), outcome.is_ok()) {
                outcome = Err(Error::new(ErrorKind::Compile, why).at(&program[stmt.at]));
            }
        });
        found.vars.retain(|it| it.ty.is_float());
        found.arrays.retain(|&it| program[it].ty.is_float());
        outcome.map(|()| found)
    }

    pub fn has(&self, value: Value) -> bool {
        value.as_var().is_some_and(|it| self.vars.contains(&it))
    }

    /// Whether the way back has anything to do for `stmt`.
    pub fn touches(&self, stmt: &Stmt) -> bool {
        let mut found = false;
        walk(from_ref(stmt), &mut |stmt| {
            found |= access_of(stmt).is_some_and(|it| self.arrays.contains(&it.0.array))
        });
        found
            || contains(
                from_ref(stmt),
                &|kind| matches!(kind, StmtKind::Let { var, .. } if self.vars.contains(var)),
            )
    }

    fn follow(&mut self, stmt: &Stmt) {
        match &stmt.kind {
            StmtKind::Let { var, value: Rvalue::Op(op, operands) } => {
                let is_step = var.ty == Type::Bool
                    || *op == Op::Cast && var.ty.is_float() != operands[0].ty().is_float();
                if !is_step && operands.iter().any(|&it| self.has(it)) {
                    self.vars.insert(*var);
                }
            }
            StmtKind::Let { var, value: Rvalue::Index(index) }
                if index.any_var(&|it| self.vars.contains(&it)) =>
            {
                self.vars.insert(*var);
            }
            StmtKind::Load { var, from, .. } if self.arrays.contains(&from.array) => {
                _ = self.vars.insert(*var)
            }
            StmtKind::Store { to, value } if self.has(*value) => _ = self.arrays.insert(to.array),
            _ => {}
        }
    }

    fn obstacle(&self, stmt: &Stmt) -> Option<&'static str> {
        match &stmt.kind {
            StmtKind::Let { var, value: Rvalue::Op(Op::Bitcast, _) }
                if var.ty.is_float() && self.vars.contains(var) =>
            {
                Some("a gradient cannot pass through the bits of a float; compute this with floats")
            }
            StmtKind::Atomic { .. } => {
                Some("a gradient cannot pass an indivisible update; write it with `+=` or `=`")
            }
            StmtKind::Clock(_) => Some("a kernel that reads the clock has no gradient"),
            _ => None,
        }
    }
}
