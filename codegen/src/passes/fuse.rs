//! Computes each element of an array where it is read, in place of storing it and loading it back.
//! This is how a bias, an activation or a pooling layer joins the nest that feeds it.
//!
//! ```text
//! for i in 0..2 * N { t[i] = f(i); }               for j in 0..N {
//! for j in 0..N {                           =>         for r in 0..2 { .. f(2 * j + r) .. }
//!     for r in 0..2 { .. t[2 * j + r] .. }         }
//! }
//! ```

use nestrel_dsl::Result;
use nestrel_dsl::ir::*;

use super::simplify;
use crate::analysis::band::free_band;
use crate::analysis::coverage::{Sweep, overwritten};
use crate::analysis::effects::{Effects, access_of, contains, is_loop};
use crate::analysis::facts::{Facts, for_each_nested};
use crate::analysis::work::{size, total, trips, work};
use crate::pipeline::Context;
use crate::rewrite::{Renaming, Writer, with_body};

/// The most statements that fusion may copy for one producer.
const MAX_COPIED: usize = 2000;
/// About what it costs, in operations, to store an element and load it again.
const ROUND_TRIP: f64 = 64.0;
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
            for_each_nested(&mut block[at], facts, |inner, facts| {
                producer.inline(inner, program);
                simplify::block(inner, program, facts);
                super::dead_code::block(inner, program);
            });
            effects[at] = Effects::of_stmt(&block[at], program);
        }
        block.remove(position);
        effects.remove(position);
    }
}

/// A parallel nest whose only effect is to store each element of one array, as its last step.
struct Producer {
    body: Block,
    target: Access,
    value: Value,
    sweep: Sweep,
    inputs: Vec<ArrayId>,
}

impl Producer {
    /// The nest's innermost body and its final store, if that sweeps a whole array.
    fn shape<'a>(
        stmt: &'a Stmt,
        program: &Program,
    ) -> Option<(&'a [Stmt], &'a Access, Value, Sweep)> {
        let loops = free_band(stmt);
        let (Stmt { kind: StmtKind::Store { to, value }, .. }, body) =
            loops.last()?.body.split_last()?
        else {
            return None;
        };
        let sweep = Sweep::of(&loops, to, program)?;
        (!Effects::of(body, program).writes.contains(&to.array))
            .then_some((body, to, *value, sweep))
    }

    fn of(stmt: &Stmt, effects: &Effects, program: &Program) -> Option<Self> {
        if effects.writes.len() != 1
            || effects.is_ordered()
            || !effects.reads.is_disjoint(&effects.writes)
        {
            return None;
        }
        let (body, target, value, sweep) = Self::shape(stmt, program)?;
        let array = &program[target.array];
        let placed = array.origin == Origin::Temporary && array.space != Space::Unplaced;
        let pinned = contains(
            body,
            &|kind| matches!(kind, StmtKind::For(each) if each.hints.mapping.is_some()),
        );
        let inputs = effects.reads.iter().copied().collect();
        (!placed && !pinned).then(|| Self {
            body: body.to_vec(),
            target: target.clone(),
            value,
            sweep,
            inputs,
        })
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

    /// Whether `stmt` replaces each element once, having read no other.
    fn is_updated_in_place(&self, stmt: &Stmt, program: &Program) -> bool {
        Self::shape(stmt, program).is_some_and(|(body, target, ..)| {
            let elsewhere = |kind: &StmtKind| {
                matches!(kind, StmtKind::Load { from, .. } if from.array == target.array && from != target)
            };
            target.array == self.target.array && !contains(body, &elsewhere)
        })
    }

    fn is_read_by(&self, stmt: &Stmt) -> bool {
        access_of(stmt).is_some_and(|(access, writes)| !writes && access.array == self.target.array)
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
        let cost = work(&self.body, program, facts);
        let loads = |kind: &StmtKind| matches!(kind, StmtKind::Load { .. });
        let weight = if contains(&self.body, &loads) { 4.0 } else { 1.0 };
        let repeated = reads / elements - 1.0;
        sites * size(&self.body) <= MAX_COPIED
            && (window <= MAX_WINDOW || !contains(&self.body, &is_loop))
            && repeated * cost * weight <= ROUND_TRIP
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

    /// Replaces each load of the array with the code that computes that element.
    fn inline(&self, block: &mut Block, program: &mut Program) {
        for mut stmt in std::mem::take(block) {
            match stmt.kind {
                StmtKind::Load { var, ref from, mask } if from.array == self.target.array => {
                    let mut renaming = self.counters_for(from, program);
                    let mut out = Writer::new(program, block, stmt.at);
                    let element = out.scalar("element", var.ty, Space::Unplaced);
                    out.store(element.clone(), Scalar::zero(var.ty).into());
                    let computed = out.nested(|out| {
                        renaming.copy(&self.body, out.program, out.block);
                        let value = renaming.value(self.value, out);
                        out.store(element.clone(), value);
                    });
                    out.guard(mask, computed);
                    out.push(StmtKind::Load { var, from: element, mask: Value::TRUE });
                }
                _ => {
                    stmt.blocks_mut().for_each(|inner| self.inline(inner, program));
                    block.push(stmt);
                }
            }
        }
    }

    /// The iteration of the producer that stores `element`.
    fn counters_for(&self, element: &Access, program: &Program) -> Renaming {
        let offset = program[element.array].offset(&element.index);
        let mut renaming = Renaming::default();
        for (place, digit) in self.sweep.digits.iter().enumerate() {
            let axis = self.target.index.iter().position(|index| index.as_var() == Some(digit.var));
            let quotient = offset.floor_div(&digit.stride);
            let value = match (axis, self.sweep.digits.get(place + 1)) {
                (Some(axis), _) => element.index[axis].clone(),
                (None, Some(next)) => quotient - offset.floor_div(&next.stride) * &digit.count,
                (None, None) => quotient,
            };
            renaming.set(digit.var, value);
        }
        renaming
    }
}
