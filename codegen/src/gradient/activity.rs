//! Which floats depend on the parameters that a gradient is for.

use std::collections::BTreeSet;
use std::slice::from_ref;

use nestrel_dsl::ir::*;
use nestrel_dsl::{Error, ErrorKind, Result};

use crate::analysis::effects::{Effects, contains};

#[derive(Clone, Default, PartialEq)]
pub struct Activity {
    /// An integer here holds bits of such a float.
    vars: BTreeSet<Var>,
    pub arrays: BTreeSet<ArrayId>,
}

/// Visits the statements whose way back is derived.
fn walk_derived<'a>(block: &'a [Stmt], visit: &mut impl FnMut(&'a Stmt)) {
    for stmt in block {
        visit(stmt);
        if !matches!(&stmt.kind, StmtKind::Region(it) if it.way_back != WayBack::Again) {
            stmt.blocks().for_each(|inner| walk_derived(inner, visit));
        }
    }
}

impl Activity {
    pub fn of(
        body: &[Stmt],
        wanted: impl Iterator<Item = ArrayId>,
        program: &Program,
    ) -> Result<Self> {
        let (mut found, mut before) =
            (Self { arrays: wanted.collect(), ..Self::default() }, Self::default());
        while found != before {
            before = found.clone();
            walk_derived(body, &mut |stmt| found.follow(stmt));
        }
        let mut outcome = Ok(());
        walk_derived(body, &mut |stmt| {
            if let (Some(why), true) = (found.obstacle(stmt, program), outcome.is_ok()) {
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
        contains(from_ref(stmt), &|kind| match kind {
            StmtKind::Let { var, .. } => self.vars.contains(var),
            StmtKind::Load { from: at, .. } | StmtKind::Store { to: at, .. } => {
                self.arrays.contains(&at.array)
            }
            StmtKind::Region(region) => {
                region.arriving.iter().any(|it| self.arrays.contains(&it.0))
            }
            _ => false,
        })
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
            StmtKind::Region(region)
                if region.wanted.iter().any(|it| self.arrays.contains(&it.0)) =>
            {
                self.arrays.extend(region.arriving.iter().map(|it| it.0));
            }
            _ => {}
        }
    }

    /// Whether a function with a way back of its own takes more than that knows of.
    fn takes_others(&self, region: &Region, program: &Program) -> bool {
        let Effects { reads, writes, uses, .. } = Effects::of(&region.forward, program);
        let is_known = |array| region.wanted.iter().chain(&region.arriving).any(|it| it.0 == array);
        let is_active =
            |&array: &ArrayId| self.arrays.contains(&array) && program[array].ty.is_float();
        uses.iter().any(|it| it.ty.is_float() && self.vars.contains(it))
            || reads.union(&writes).any(|it| is_active(it) && !is_known(*it))
    }

    fn obstacle(&self, stmt: &Stmt, program: &Program) -> Option<&'static str> {
        match &stmt.kind {
            StmtKind::Region(region)
                if region.way_back == WayBack::Given && self.takes_others(region, program) =>
            {
                Some(
                    "an argument of this call has a gradient, which the function's `#[gradient]` does not name; \
                 name it there, or pass `nestrel::constant(..)`",
                )
            }
            StmtKind::Let { var, value: Rvalue::Op(Op::Bitcast, _) }
                if var.ty.is_float() && self.vars.contains(var) =>
            {
                Some("a gradient cannot pass through the bits of a float; compute this with floats")
            }
            StmtKind::Clock(_) => Some("a kernel that reads the clock has no gradient"),
            _ => None,
        }
    }
}
