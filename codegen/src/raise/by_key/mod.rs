//! Frees loops that write to elements picked by their data. Each such element is taken for a scalar
//! ([`naming`]), so that the table of monoids says what the loop does to it.
//!
//! | The loop | Becomes |
//! |---|---|
//! | applies an operation | atomic updates ([`updates`]) |
//! | keeps the best float, and nothing with it | the same, on its bits ([`extremes`]) |
//! | keeps the last or the best value | a pass that finds the winners, and one in which they store ([`winners`]) |
//! | also reads what it has folded so far | a count or a sort that gives each iteration that value ([`running`]) |

mod elements;
mod extremes;
mod naming;
mod ranks;
mod running;
mod sorting;
#[cfg(test)]
mod tests;
mod updates;
mod winners;

use std::slice::from_ref;

use nestrel_dsl::Result;
use nestrel_dsl::ir::*;

use self::elements::Keyed;
use super::folds::folded;
use crate::analysis::definitions::is_picked;
use crate::analysis::effects::Effects;
use crate::analysis::facts::Facts;
use crate::analysis::transitions::Rows;
use crate::analysis::work::work;
use crate::context::Context;
use crate::edit::{for_each_nested, with_body};

/// A table with an element for each key may have so many for each operation of the loop.
const MAX_WASTE: f64 = 64.0;

pub fn run(program: &mut Program, context: &mut Context) -> Result<()> {
    let (mut facts, ample) = (context.facts(program), context.ample_workers());
    let is_on_chip = context.is_on_chip;
    with_body(program, |program, body| {
        let on_gpu = context.machine.is_some();
        Freer { program, on_gpu, is_on_chip, ample, workers: 1.0, is_nested: false }
            .block(body, &mut facts)
    });
    Ok(())
}

struct Freer<'a> {
    program: &'a mut Program,
    on_gpu: bool,
    /// Whether the user keeps some array on chip, which can put everything into one launch.
    is_on_chip: bool,
    ample: f64,
    /// The iterations of the parallel loops around this point, and whether there are any such loops.
    workers: f64,
    is_nested: bool,
}

impl Freer<'_> {
    fn block(&mut self, block: &mut Block, facts: &mut Facts) {
        for mut stmt in std::mem::take(block) {
            let held = self.held(&stmt, facts).filter(|held| !held.is_empty());
            if let Some(nests) = held.and_then(|held| self.free(&stmt, &held, facts)) {
                block.extend(nests);
                continue;
            }
            let outer = (self.workers, self.is_nested);
            if let StmtKind::For(each) = &stmt.kind
                && each.mapping != Mapping::Serial
            {
                (self.workers, self.is_nested) = (self.workers * facts.estimate(&each.count), true);
            }
            if self.workers < self.ample {
                for_each_nested(&mut stmt, facts, |inner, facts| self.block(inner, facts));
            }
            (self.workers, self.is_nested) = outer;
            facts.pass(&stmt);
            block.push(stmt);
        }
    }

    /// The arrays that hold a serial loop in order, if nothing else does.
    fn held(&mut self, stmt: &Stmt, facts: &mut Facts) -> Option<Vec<ArrayId>> {
        Some(folded(stmt, Rows::default(), self.program, facts)?.1)
    }

    /// What does the work of a loop in parallel, if data picks the elements of all that holds it.
    fn free(&mut self, stmt: &Stmt, held: &[ArrayId], facts: &mut Facts) -> Option<Block> {
        held.iter().all(|&array| is_picked(array, stmt)).then_some(())?;
        if let Some(mut keyed) = Keyed::of(stmt, held, self.program, facts) {
            let counters = updates::take_overflow_checks(&mut keyed, self.program);
            if !keyed.is_observed() {
                return updates::free(self, keyed, &counters, stmt, facts);
            }
        }
        let reads = Effects::without_variables(from_ref(stmt)).reads;
        (!self.is_nested && !self.is_on_chip).then_some(())?;
        held.iter()
            .filter(|it| reads.contains(it))
            .find_map(|&array| running::free(self, stmt, array, held, facts))
    }

    /// Whether a table in the shape of `array` is worth having for the loop `stmt`. Inside a
    /// parallel loop, each iteration would need one.
    fn affords(&self, array: ArrayId, stmt: &Stmt, facts: &mut Facts) -> bool {
        let elements = facts.estimate(&self.program[array].element_count());
        !self.is_nested && elements <= MAX_WASTE * work(from_ref(stmt), self.program, facts)
    }
}
