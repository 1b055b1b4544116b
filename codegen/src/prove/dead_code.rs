//! One backward walk that drops unused values and stores that nothing reads, and gives each
//! iteration its own copy of a temporary that carries nothing from one to the next.
//!
//! ```text
//! let mut t = [0.0; N];                     for i in 0..M {
//! for i in 0..M {                               let mut t: [f32; N];
//!     for j in 0..N { t[j] = .. }       =>      for j in 0..N { t[j] = .. }
//!     .. t[k] ..                                .. t[k] ..
//! }                                         }
//! ```

use std::slice::from_ref;

use nestrel_dsl::Result;
use nestrel_dsl::ir::*;
use rustc_hash::FxHashSet;

use crate::analysis::coverage::{overwritten, read_first};
use crate::analysis::effects::{Effects, for_each_use};
use crate::context::Context;
use crate::edit::{Renaming, with_body};
use crate::scoped::Scoped;

/// The most stores that are remembered, for dropping earlier ones to the same elements.
const MAX_REPLACED: usize = 16;

pub fn run(program: &mut Program, _: &mut Context) -> Result<()> {
    with_body(program, |program, body| block(body, program));
    Ok(())
}

/// Cleans a block, taking every array from outside it to be read later.
pub fn block(block: &mut Block, program: &mut Program) {
    let (used, mentioned, dead) = Default::default();
    Sweeper { program, used, mentioned, dead }.block(block);
}

struct Sweeper<'a> {
    program: &'a mut Program,
    used: FxHashSet<Var>,
    mentioned: FxHashSet<ArrayId>,
    /// Whether what an array holds at this point is never read.
    dead: Scoped<ArrayId, bool>,
}

impl Sweeper<'_> {
    fn is_dead(&self, array: ArrayId) -> bool {
        self.dead.get(&array) == Some(&true)
    }

    fn block(&mut self, block: &mut Block) {
        for stmt in block.iter() {
            if let StmtKind::Alloc(array) = stmt.kind {
                self.dead.insert(array, true);
            }
        }
        let (backwards, mut replaced) = (std::mem::take(block).into_iter().rev(), Vec::new());
        let kept = backwards.filter_map(|stmt| self.stmt(stmt, &mut replaced));
        *block = kept.collect();
        block.reverse();
    }

    /// `replaced` are elements that the block stores again before anything can read them.
    fn stmt(&mut self, mut stmt: Stmt, replaced: &mut Vec<Access>) -> Option<Stmt> {
        let needed = match &stmt.kind {
            StmtKind::Let { var, .. } | StmtKind::Load { var, .. } => self.used.contains(var),
            StmtKind::Store { to, .. } => !self.is_dead(to.array) && !replaced.contains(to),
            StmtKind::Alloc(array) => self.mentioned.contains(array),
            _ if stmt.blocks().next().is_some() => self.compound(&mut stmt),
            _ => true,
        };
        if !needed {
            return None;
        }
        for array in overwritten(&stmt, self.program) {
            self.dead.insert(array, true);
        }
        let effects = Effects::without_variables(from_ref(&stmt));
        match &stmt.kind {
            StmtKind::Store { to, .. } if replaced.len() < MAX_REPLACED => {
                replaced.push(to.clone())
            }
            _ => {
                replaced.retain(|element| !effects.touches(element.array) && !effects.is_ordered())
            }
        }
        effects.reads.union(&effects.updates).for_each(|&array| self.dead.insert(array, false));
        self.mentioned.extend(effects.reads.into_iter().chain(effects.writes));
        for_each_use(&stmt, self.program, &mut |var| _ = self.used.insert(var));
        Some(stmt)
    }

    /// Cleans the blocks in `stmt`, and gives whether anything is left of it.
    fn compound(&mut self, stmt: &mut Stmt) -> bool {
        let mut carried = Vec::new();
        if !matches!(stmt.kind, StmtKind::If { .. }) {
            self.privatise(stmt);
            let effects = Effects::without_variables(from_ref(stmt));
            carried.extend(effects.reads.into_iter().chain(effects.updates));
        }
        for inner in stmt.blocks_mut() {
            let mark = self.dead.mark();
            carried.iter().for_each(|&array| self.dead.insert(array, false));
            self.block(inner);
            self.dead.restore(mark);
        }
        matches!(stmt.kind, StmtKind::Repeat(_)) || stmt.blocks().any(|inner| !inner.is_empty())
    }

    fn privatise(&mut self, stmt: &mut Stmt) {
        let StmtKind::For(each) = &mut stmt.kind else { return };
        let written = Effects::without_variables(&each.body).writes;
        for &array in written.difference(&read_first(&each.body, self.program)) {
            let declared = self.program[array].clone();
            if self.is_dead(array)
                && declared.origin == Origin::Temporary
                && declared.space == Space::Unplaced
            {
                let own = self.program.new_array(declared);
                let mut renaming = Renaming::default();
                renaming.set_array(array, own);
                each.body = renaming.apply(std::mem::take(&mut each.body), self.program);
                each.body.insert(0, StmtKind::Alloc(own).at(stmt.at));
            }
        }
    }
}
