//! Finds neighbouring steps of the host that are each too small to be worth a launch, so that
//! one block can run them all.
//!
//! ```text
//! for i in 0..M { sum += x[i] * x[i]; }       three launches,
//! let norm = sum.sqrt();                 =>   or one block with barriers between them
//! for i in 0..M { x[i] /= norm; }
//! ```

use std::collections::VecDeque;

use nestrel_dsl::ir::*;

use super::Mapper;
use crate::analysis::effects::{Effects, contains, is_loop};
use crate::analysis::work::work;

/// The most iterations, and the most operations in all, of a loop that is small.
const MAX_ITERATIONS: i128 = 4096;
const MAX_WORK: f64 = 32_768.0;
/// The most statements that are looked at together.
const MAX_STATEMENTS: usize = 64;

impl Mapper<'_> {
    fn is_small(&mut self, stmt: &Stmt, effects: &Effects) -> bool {
        let fits = match &stmt.kind {
            StmtKind::For(each) => {
                each.mapping != Mapping::Serial
                    && each.hints == Hints::default()
                    && !contains(&each.body, &is_loop)
                    && self.facts.range(&each.count).max <= MAX_ITERATIONS
            }
            StmtKind::Alloc(array) => self.program[*array].space == Space::Unplaced,
            _ => !contains(std::slice::from_ref(stmt), &is_loop),
        };
        fits && !effects.is_ordered()
            && work(std::slice::from_ref(stmt), self.program, self.facts) <= MAX_WORK
    }

    /// Takes such steps from the front of `statements`. Gives those among them that the host has to
    /// run first, and the block's.
    pub(super) fn small_steps(
        &mut self,
        statements: &mut VecDeque<Stmt>,
    ) -> Option<(Block, Block)> {
        let mut effects = Vec::new();
        for stmt in statements.iter().take(MAX_STATEMENTS) {
            let own = Effects::of_stmt(stmt, self.program);
            if !self.is_small(stmt, &own) {
                break;
            }
            effects.push(own);
        }
        let mut in_loops = Effects::default();
        for (_, own) in statements.iter().zip(&effects).filter(|(stmt, _)| is_loop(&stmt.kind)) {
            in_loops.merge(own.clone());
        }
        if in_loops.writes.is_empty() {
            return None;
        }
        // A statement stays with the host unless it has to do with the device's data.
        let (mut so_far, mut in_block) = (Effects::default(), Vec::new());
        for (stmt, own) in statements.iter().zip(&effects) {
            let on_device = |array: &ArrayId| {
                self.program[*array].rank() > 0 || in_loops.writes.contains(array)
            };
            let joins = is_loop(&stmt.kind)
                || own.reads.iter().chain(&own.writes).any(on_device)
                || own.shares_data_with(&so_far);
            if joins {
                so_far.merge(own.clone());
            }
            in_block.push(joins);
        }
        // No value can leave the block, so it ends before the first that is wanted later.
        let mut later = Effects::default();
        statements
            .iter()
            .skip(effects.len())
            .for_each(|it| later.merge(Effects::of_stmt(it, self.program)));
        let mut end = effects.len();
        let escapes = |later: &Effects, at: usize| {
            let Effects { defines, allocates, .. } = &effects[at];
            in_block[at]
                && (!defines.is_disjoint(&later.uses)
                    || allocates.iter().any(|&it| later.touches(it)))
        };
        while (0..end).any(|at| escapes(&later, at)) {
            end -= 1;
            later.merge(effects[end].clone());
        }
        let taken = || statements.iter().zip(&in_block).take(end).filter(|it| *it.1).map(|it| it.0);
        let launches = taken()
            .filter(|stmt| !matches!(stmt.kind, StmtKind::Let { .. } | StmtKind::Load { .. }));
        if launches.count() < 2 || !taken().any(|stmt| is_loop(&stmt.kind)) {
            return None;
        }
        let (mut host, mut block) = (Block::new(), Block::new());
        for (stmt, joins) in statements.drain(..end).zip(in_block) {
            if joins { &mut block } else { &mut host }.push(stmt);
        }
        Some((host, block))
    }
}
