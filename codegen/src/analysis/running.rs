//! What depends on the values that some scalars hold while a loop runs.

use std::collections::BTreeSet;

use nestrel_dsl::ir::*;
use rustc_hash::FxHashSet;

use super::effects::{contains, for_each_use, is_loop};

#[derive(Clone, Debug)]
pub struct Running {
    vars: FxHashSet<Var>,
    /// The arrays that may hold something that depends on a running value.
    holders: BTreeSet<ArrayId>,
    /// The arrays that are written or not, or at one place or another, depending on one.
    pub steered: BTreeSet<ArrayId>,
    /// Whether one decides a check, or when a loop ends.
    pub decides_an_end: bool,
}

impl Running {
    /// Follows `scalars` through one run of `body`.
    pub fn of(body: &[Stmt], scalars: &BTreeSet<ArrayId>, program: &Program) -> Self {
        let (vars, steered, decides_an_end) = Default::default();
        let mut running = Self { vars, holders: scalars.clone(), steered, decides_an_end };
        for stmt in body.chunks(1) {
            // An inner loop can carry a value back to an earlier statement.
            while running.spread(stmt, false, program) && contains(stmt, &is_loop) {}
        }
        running
    }

    /// Follows running values one step further, and gives whether they got anywhere new.
    fn spread(&mut self, block: &[Stmt], control: bool, program: &Program) -> bool {
        let known = self.vars.len() + self.holders.len();
        for stmt in block {
            let (mut depends, mut steers) = (control || self.reach(stmt, program), control);
            stmt.parts(|part| match part {
                Part::Index(index) => steers |= index.any_var(&|var| self.vars.contains(&var)),
                Part::Reads(array) => depends |= self.holders.contains(array),
                Part::Writes(array) if depends => {
                    self.holders.insert(*array);
                    self.steered.extend(steers.then_some(*array));
                }
                Part::Defines(var) if depends => _ = self.vars.insert(*var),
                _ => {}
            });
            self.decides_an_end |=
                depends && (is_loop(&stmt.kind) || matches!(stmt.kind, StmtKind::Check(_)));
            stmt.blocks().for_each(|inner| _ = self.spread(inner, depends, program));
        }
        self.vars.len() + self.holders.len() > known
    }

    pub fn has(&self, value: impl Into<Value>) -> bool {
        value.into().as_var().is_some_and(|var| self.vars.contains(&var))
    }

    /// Whether `stmt` itself uses a running value.
    pub fn reach(&self, stmt: &Stmt, program: &Program) -> bool {
        let mut found = false;
        for_each_use(stmt, program, &mut |var| found |= self.vars.contains(&var));
        found
    }
}
