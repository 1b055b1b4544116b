//! Which values of a kernel's body may differ between its threads, or between its blocks.

use nestrel_dsl::ir::*;
use rustc_hash::FxHashSet;

pub struct Varying {
    pub vars: FxHashSet<Var>,
    /// Arrays of which each has its own, and whose contents may differ.
    pub arrays: FxHashSet<ArrayId>,
    /// Whether each store to another array varies in its subscripts, or in whether it runs.
    pub separates_stores: bool,
}

impl Varying {
    /// What follows from the differences in `ids`. An element of an array that is not `is_own` is
    /// the same for all that read it at one point, or else the kernel has a race.
    pub fn new(
        body: &[Stmt],
        ids: impl IntoIterator<Item = Var>,
        is_own: &dyn Fn(ArrayId) -> bool,
    ) -> Self {
        let mut varying = Self {
            vars: ids.into_iter().collect(),
            arrays: FxHashSet::default(),
            separates_stores: true,
        };
        loop {
            let known = varying.arrays.len();
            varying.separates_stores = true;
            varying.follow(body, false, is_own);
            if varying.arrays.len() == known {
                return varying;
            }
        }
    }

    /// Whether what `stmt` itself uses may differ.
    pub fn affects(&self, stmt: &Stmt) -> bool {
        let mut varies = false;
        stmt.parts(|part| {
            varies |= match part {
                Part::Value(Value::Var(var)) => self.vars.contains(var),
                Part::Index(index) => self.changes(index),
                Part::Reads(array) => self.arrays.contains(array),
                _ => false,
            }
        });
        varies
    }

    fn changes(&self, index: &Index) -> bool {
        index.any_var(&|var| self.vars.contains(&var))
    }

    fn follow(&mut self, block: &[Stmt], diverged: bool, is_own: &dyn Fn(ArrayId) -> bool) {
        for stmt in block {
            let varies = self.affects(stmt);
            match &stmt.kind {
                StmtKind::Store { to, .. } if !is_own(to.array) => {
                    self.separates_stores &=
                        diverged || to.index.iter().any(|index| self.changes(index));
                }
                StmtKind::Store { to, .. } if varies || diverged => {
                    _ = self.arrays.insert(to.array)
                }
                StmtKind::Let { var, .. } | StmtKind::Load { var, .. } if varies => {
                    _ = self.vars.insert(*var)
                }
                _ => stmt.blocks().for_each(|inner| self.follow(inner, diverged || varies, is_own)),
            }
        }
    }
}
