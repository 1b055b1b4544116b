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
pub mod rows;
mod settle;
pub mod siblings;
pub mod steps;

use nestrel_dsl::Result;
use nestrel_dsl::ir::*;

use self::producer::Producer;
use crate::analysis::coverage::overwritten;
use crate::analysis::effects::{Effects, contains, is_loop};
use crate::analysis::facts::Facts;
use crate::analysis::work::{size, total, trips, work};
use crate::context::Context;
use crate::edit::{Writer, for_each_nested, rewrite_upwards, unroll, with_body};
use crate::prove::{dead_code, simplify};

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
/// The most statements that unpack an element, the rows that share it in a product's tile, and the bytes
/// from which an unpacked array would go through memory.
const MAX_UNPACKING: usize = 16;
const TILE_ROWS: f64 = 64.0;
const LARGE: f64 = 16e6;
/// Fusing one nest can let an earlier one follow, as the zeros around a padded copy do.
const MAX_ROUNDS: usize = 4;

pub fn run(program: &mut Program, context: &mut Context) -> Result<()> {
    let arguments: Vec<_> = program.signature.arrays().map(|(array, _)| array).collect();
    for _ in 0..MAX_ROUNDS {
        let mut facts = context.facts(program);
        if !with_body(program, |program, body| fuse_in(body, &arguments, program, &mut facts)) {
            break;
        }
    }
    Ok(())
}

/// Gives whether anything was fused.
fn fuse_in(
    block: &mut Block,
    arguments: &[ArrayId],
    program: &mut Program,
    facts: &mut Facts,
) -> bool {
    settle::block(block, arguments, program, facts);
    let mut effects: Vec<_> = block.iter().map(|stmt| Effects::of_stmt(stmt, program)).collect();
    let (mut position, mut any) = (0, false);
    while position < block.len() {
        let plan =
            Producer::of(&block[position], &effects[position], program).and_then(|producer| {
                Some((producer.plan(block, &effects, position, program, facts)?, producer))
            });
        let Some((readers, producer)) = plan else {
            for_each_nested(&mut block[position], facts, |inner, facts| {
                any |= fuse_in(inner, &[], program, facts)
            });
            facts.pass(&block[position]);
            position += 1;
            continue;
        };
        for (at, mut reader) in readers {
            producer.inline_into(&mut reader, program, facts);
            (effects[at], block[at]) = (Effects::of_stmt(&reader, program), reader);
        }
        block.remove(position);
        effects.remove(position);
        any = true;
    }
    any
}

impl Producer {
    /// The statements into which to fuse the producer at `position`, each with its own position.
    fn plan(
        &self,
        block: &[Stmt],
        effects: &[Effects],
        position: usize,
        program: &mut Program,
        facts: &mut Facts,
    ) -> Option<Vec<(usize, Stmt)>> {
        let places = self.readers(block, effects, position, program)?;
        let mut readers: Block = places.iter().map(|&at| block[at].clone()).collect();
        // To read through a copy costs no more than to read the copy.
        let last_write = (0..position).rfind(|&at| effects[at].writes.contains(&self.target.array));
        let is_constant = |at: usize| {
            Self::of(&block[at], &effects[at], program)
                .is_some_and(|fill| fill.is_whole() && fill.body.is_empty())
        };
        let is_free =
            self.only_moves(program) && (self.is_whole() || last_write.is_some_and(is_constant));
        if !self.pays(&readers, is_free, program, facts) {
            let (sites, window) = (self.sites(&readers), self.window(&readers, facts, false));
            (sites > 1 && window > 1.0 && window <= MAX_WINDOW).then_some(())?;
            readers.iter_mut().for_each(|reader| self.write_out_windows(reader, program, facts));
            self.pays(&readers, is_free, program, facts).then_some(())?;
        }
        Some(places.into_iter().zip(readers).collect())
    }

    /// Unrolls the short loops around reads, which shows where one element is read twice, as when
    /// a search for the largest starts from the first.
    fn write_out_windows(&self, reader: &mut Stmt, program: &mut Program, facts: &mut Facts) {
        for_each_nested(reader, facts, |inner, facts| {
            let mark = facts.mark();
            rewrite_upwards(inner, facts, &mut |stmt, _, out| {
                if let StmtKind::For(each @ Loop { mapping: Mapping::Serial, .. }) = &stmt.kind
                    && let Some(count) = each.count.as_constant()
                    && each.hints == Hints::default()
                    && self.sites(&each.body) > 0
                    && count.saturating_mul(size(&each.body) as i128) <= MAX_PRODUCER as i128
                {
                    unroll::copies(
                        each,
                        Index::ZERO,
                        count,
                        &mut Writer::new(program, out, stmt.at),
                    );
                } else {
                    out.push(stmt);
                }
            });
            facts.leave(mark);
            simplify::block(inner, program, facts);
            dead_code::block(inner, program);
        });
    }

    fn sites(&self, block: &[Stmt]) -> usize {
        let mut sites = 0;
        walk(block, &mut |stmt| sites += usize::from(self.is_read_by(stmt)));
        sites
    }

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

    fn pays(&self, readers: &[Stmt], is_free: bool, program: &Program, facts: &mut Facts) -> bool {
        let (sites, window) = (self.sites(readers), self.window(readers, facts, false));
        let reads = total(readers, facts, &|stmt| f64::from(self.is_read_by(stmt)));
        let elements = facts.estimate(&program[self.target.array].element_count()).max(1.0);
        let loads =
            total(&self.body, facts, &|stmt| matches!(stmt.kind, StmtKind::Load { .. }).into());
        let cost = work(&self.body, program, facts) + LOAD * loads;
        let repeated = reads / elements - 1.0;
        // Sums for a few elements would size the threads of a nest over all the others.
        let is_sparse = contains(&self.body, &is_loop) && self.points(facts) < elements / 2.0;
        // A product cannot take in a loop that redoes some of its sums.
        let is_seldom = |kind: &StmtKind| matches!(kind, StmtKind::For(each) if each.hints.seldom);
        sites * size(&self.body) <= MAX_COPIED
            && !(contains(&self.body, &is_loop) && contains(readers, &is_seldom))
            && (sites == 0 || !is_sparse)
            && (sites == 0 || size(&self.body) <= MAX_PRODUCER)
            && (window <= MAX_WINDOW || !contains(&self.body, &is_loop))
            && (is_free || repeated * cost <= ROUND_TRIP || self.unpacks(repeated, program, facts))
    }

    /// Whether it widens a much smaller array for a few passes over it. The tiles of a product take
    /// those together, and compute each element once.
    fn unpacks(&self, repeated: f64, program: &Program, facts: &Facts) -> bool {
        let bytes = |array: &ArrayId| {
            facts.estimate(&program[*array].element_count()) * program[*array].ty.bytes() as f64
        };
        let is_light = size(&self.body) <= MAX_UNPACKING && !contains(&self.body, &is_loop);
        let (from, to) = (self.inputs.iter().map(bytes).sum::<f64>(), bytes(&self.target.array));
        let is_factor =
            program[self.target.array].ty.is_half() && program[self.target.array].rank() > 1;
        is_factor
            && is_light
            && repeated <= TILE_ROWS
            && to >= LARGE
            && (to / 8.0..=to / 1.5).contains(&from)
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

#[cfg(test)]
mod tests {
    use crate::testing::only_where_right;

    #[test]
    fn a_consumer_takes_in_its_producer() {
        let text = "
            fn f<N>(x: [i32; N], y: [i32; N])
              alloc t: [i32; N]
              for i < N
                value = x[i]
                twice: i32 = Mul(value, value)
                t[i] = twice
              for j < N
                value = t[N - 1 - j]
                y[j] = value";
        let misses = [("y[j] = value", "x[j] = value")];
        only_where_right(text, &[super::run], "x#0[v0 - ", &misses);
    }
}
