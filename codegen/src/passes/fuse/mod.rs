//! Computes each element of an array where it is read, in place of storing it and loading it back.
//! This is how a bias, an activation or a pooling layer joins the nest that feeds it.
//!
//! ```text
//! for i in 0..2 * N { t[i] = f(i); }               for j in 0..N {
//! for j in 0..N {                           =>         for r in 0..2 { .. f(2 * j + r) .. }
//!     for r in 0..2 { .. t[2 * j + r] .. }         }
//! }
//! ```

mod producer;
pub mod siblings;
pub mod steps;

use nestrel_dsl::Result;
use nestrel_dsl::ir::*;

use self::producer::Producer;
use crate::analysis::coverage::overwritten;
use crate::analysis::effects::{Effects, contains, is_loop};
use crate::analysis::facts::{Facts, for_each_nested};
use crate::analysis::work::{size, total, trips, work};
use crate::pipeline::Context;
use crate::rewrite::with_body;

/// The most statements that fusion may copy for one producer.
const MAX_COPIED: usize = 2000;
/// The largest producer, which ends a chain before each link has copied all those before it.
const MAX_PRODUCER: usize = 200;
/// About what it costs, in operations, to store an element and load it again.
const ROUND_TRIP: f64 = 64.0;
/// What a load costs beyond that of an operation.
const LOAD: f64 = 3.0;
/// The most iterations of serial loops that may stand around a producer with loops of its own.
const MAX_WINDOW: f64 = 16.0;

pub fn run(program: &mut Program, context: &mut Context) -> Result<()> {
    let mut facts = context.facts(program);
    with_body(program, |program, body| fuse_in(body, program, &mut facts));
    Ok(())
}

fn fuse_in(block: &mut Block, program: &mut Program, facts: &mut Facts) {
    let mut effects: Vec<_> = block.iter().map(|stmt| Effects::of_stmt(stmt, program)).collect();
    let mut position = 0;
    while position < block.len() {
        let plan =
            Producer::of(&block[position], &effects[position], program).and_then(|producer| {
                let readers = producer.readers(block, &effects, position, program)?;
                producer
                    .pays(readers.iter().map(|&at| &block[at]), program, facts)
                    .then_some((producer, readers))
            });
        let Some((producer, readers)) = plan else {
            for_each_nested(&mut block[position], facts, |inner, facts| {
                fuse_in(inner, program, facts)
            });
            facts.pass(&block[position]);
            position += 1;
            continue;
        };
        for at in readers {
            producer.inline_into(&mut block[at], program, facts);
            effects[at] = Effects::of_stmt(&block[at], program);
        }
        block.remove(position);
        effects.remove(position);
    }
}

impl Producer {
    /// The statements that read what the producer at `position` stored, provided that all of
    /// them can compute it themselves.
    fn readers(
        &self,
        block: &[Stmt],
        effects: &[Effects],
        position: usize,
        program: &Program,
    ) -> Option<Vec<usize>> {
        let array = self.target.array;
        let (mut readers, mut stale) = (Vec::new(), false);
        for (at, later) in effects.iter().enumerate().skip(position + 1) {
            stale |= self.inputs.iter().any(|input| later.writes.contains(input));
            if later.reads.contains(&array) {
                if stale || later.waits || !is_loop(&block[at].kind) {
                    return None;
                }
                readers.push(at);
            }
            if later.writes.contains(&array) {
                let replaced = if readers.last() == Some(&at) {
                    self.is_updated_in_place(&block[at], program)
                } else {
                    overwritten(&block[at], program).contains(&array)
                };
                return replaced.then_some(readers);
            }
        }
        block[..position].iter().any(|stmt| stmt.kind == StmtKind::Alloc(array)).then_some(readers)
    }

    fn pays<'a>(
        &self,
        readers: impl Iterator<Item = &'a Stmt>,
        program: &Program,
        facts: &mut Facts,
    ) -> bool {
        let (mut sites, mut reads, mut window) = (0, 0.0, 1.0f64);
        for reader in readers {
            let reader = std::slice::from_ref(reader);
            walk(reader, &mut |stmt| sites += usize::from(self.is_read_by(stmt)));
            reads += total(reader, facts, &|stmt| f64::from(self.is_read_by(stmt)));
            window = window.max(self.window(reader, facts, false));
        }
        let elements = facts.estimate(&program[self.target.array].element_count()).max(1.0);
        let loads =
            total(&self.body, facts, &|stmt| matches!(stmt.kind, StmtKind::Load { .. }).into());
        let cost = work(&self.body, program, facts) + LOAD * loads;
        let repeated = reads / elements - 1.0;
        // Sums for a few elements would size the threads of a nest over all the others.
        let is_sparse = contains(&self.body, &is_loop) && self.points(facts) < elements / 2.0;
        sites * size(&self.body) <= MAX_COPIED
            && (sites == 0 || !is_sparse)
            && (sites == 0 || size(&self.body) <= MAX_PRODUCER)
            && (window <= MAX_WINDOW || !contains(&self.body, &is_loop))
            && repeated * cost <= ROUND_TRIP
    }

    /// The most iterations of serial loops around any read.
    fn window(&self, block: &[Stmt], facts: &Facts, serial: bool) -> f64 {
        let of = |stmt: &Stmt| {
            let parallel =
                matches!(&stmt.kind, StmtKind::For(each) if each.mapping != Mapping::Serial);
            let serial = serial || is_loop(&stmt.kind) && !parallel;
            let inner = stmt.blocks().map(|inner| self.window(inner, facts, serial));
            let own = f64::from(self.is_read_by(stmt));
            inner.fold(own, f64::max) * if serial { trips(stmt, facts) } else { 1.0 }
        };
        block.iter().map(of).fold(0.0, f64::max)
    }
}
