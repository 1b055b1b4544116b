//! Picks what the way back runs again, where keeping it would take too much memory.
//!
//! ```text
//! for t in 0..T { step(t) }   =>   for s in 0..T / L { again { for u in 0..L { step(s * L + u) } } }
//! for i in 0..N { row(i) }    =>   for i in 0..N { again { row(i) } }
//! ```
//!
//! The first is for a time loop, with `L` the root of `T`. The second is for independent iterations that
//! are cheaper to run than to keep, or that would together keep the square of a size.

use std::collections::BTreeSet;

use nestrel_dsl::Target;
use nestrel_dsl::ir::*;

use super::keeping::Kept;
use super::sizes::{Sizes, fixed_subscripts};
use super::sums::state_of;
use crate::analysis::coverage::read_first;
use crate::analysis::effects::{Effects, access_of, contains, for_each_use};
use crate::analysis::facts::Facts;
use crate::analysis::work::work;
use crate::edit::{Renaming, for_loop};
use crate::machine::Machine;

/// A loop of at most so many steps keeps them all. The segments of a `while` start at this length.
const SHORT: i128 = 32;
/// An axis that is this short does not grow with a loop, even if the counter picks along it.
const FEW: i128 = 8;

/// The operations that a card runs while it writes an `f32` to memory and reads it back, where a
/// multiplication and its addition count as two. A gradient is derived once for all cards, so it is Hopper.
fn operations_per_kept() -> f64 {
    Machine::of(&Target::sm_90()).map_or(0.0, |it| 2.0 * it.lanes * 8.0 / it.memory_rate)
}

/// Gives whether it has changed `body`.
pub fn insert(body: &mut Block, kept: &[Kept], program: &mut Program) -> bool {
    let effects = Effects::without_variables(body);
    let outer = effects.reads.union(&effects.writes);
    let given = outer.flat_map(|&it| repeated_sizes(&program[it].shape)).collect();
    let sizes = Sizes::of(body, program);
    Planner { kept, sizes, given, program }.block(body, 0)
}

/// More than the root of `count`, by half at most up to 10^8: the least of some tangents.
fn root(count: &Index) -> Index {
    if let Some(count) = count.as_constant() {
        return (count.max(0).isqrt() + 1).into();
    }
    let tangent = |at: i128| count.maximum(&Index::ZERO).floor_div(&(2 * at).into()) + (at / 2 + 1);
    [8, 64, 512, 4096]
        .map(tangent)
        .into_iter()
        .reduce(|a, b| a.minimum(&b))
        .expect("there are some")
}

/// The variables that stand in more than one extent.
pub fn repeated_sizes(shape: &[Index]) -> BTreeSet<Var> {
    let mut found = BTreeSet::new();
    for (axis, extent) in shape.iter().enumerate() {
        extent.for_each_var(&mut |var| {
            found.extend(shape[..axis].iter().any(|it| it.mentions(var)).then_some(var))
        });
    }
    found
}

/// The axes of arrays on which some subscript in `body` follows one of the counters.
fn axes_along(
    mut moving: BTreeSet<Var>,
    body: &[Stmt],
    program: &Program,
) -> BTreeSet<(ArrayId, usize)> {
    let mut found = BTreeSet::new();
    walk(body, &mut |stmt| {
        let mut moves = false;
        for_each_use(stmt, program, &mut |var| moves |= moving.contains(&var));
        if let (StmtKind::Let { var, .. } | StmtKind::Load { var, .. }, true) = (&stmt.kind, moves)
        {
            moving.insert(*var);
        }
        let Some((at, _)) = access_of(stmt) else { return };
        let axes = (0..at.index.len())
            .filter(|&axis| at.index[axis].any_var(&|var| moving.contains(&var)));
        found.extend(axes.map(|axis| (at.array, axis)));
    });
    found
}

struct Planner<'a> {
    kept: &'a [Kept],
    sizes: Sizes,
    /// The sizes whose square the region's own arrays hold already.
    given: BTreeSet<Var>,
    program: &'a mut Program,
}

impl Planner<'_> {
    /// `depth` loops around the block multiply what it keeps.
    fn block(&mut self, block: &mut Block, depth: usize) -> bool {
        let mut changed = false;
        for mut stmt in std::mem::take(block) {
            let (counter, count, body) = match &stmt.kind {
                StmtKind::For(each) => (each.var, &each.count, &each.body),
                StmtKind::Repeat(each) => (each.var, &each.limit, &each.body),
                _ => {
                    if let StmtKind::If { .. } = stmt.kind {
                        stmt.blocks_mut().for_each(|inner| changed |= self.block(inner, depth));
                    }
                    block.push(stmt);
                    continue;
                }
            };
            let is_kept = self.kept.iter().any(|it| it.counters.contains(&counter));
            if self.keeps_what_it_makes(counter, body)
                && self.is_time_loop(&stmt, (counter, count, body), depth)
            {
                self.split(stmt, block);
                changed = true;
                continue;
            }
            let is_square = is_kept && self.keeps_a_square(counter, count, body);
            let (runs_again, at) = (is_square || is_kept && self.is_cheap(counter, body), stmt.at);
            for body in stmt.blocks_mut().filter(|_| is_kept) {
                changed |= runs_again | self.block(body, if runs_again { 0 } else { depth + 1 });
                if runs_again {
                    *body = vec![Region::new(WayBack::Again, std::mem::take(body)).at(at)];
                }
            }
            block.push(stmt);
        }
        changed
    }

    /// Whether the loop keeps more than values that it only reads, which a second run would need too.
    fn keeps_what_it_makes(&self, counter: Var, body: &[Stmt]) -> bool {
        let Effects { writes, allocates, .. } = Effects::without_variables(body);
        let mut kept = self.kept.iter().filter(|it| it.counters.contains(&counter));
        kept.any(|it| writes.contains(&it.source) || allocates.contains(&it.source))
    }

    /// Whether an iteration is a short stretch of code that keeps values of its own.
    fn is_cheap(&self, counter: Var, body: &[Stmt]) -> bool {
        let is_own = |it: &&Kept| {
            it.counters.contains(&counter)
                && body.iter().any(|own| own.kind == StmtKind::Alloc(it.source))
        };
        let is_open = |kind: &StmtKind| match kind {
            StmtKind::For(each) => each.count.as_constant().is_none(),
            kind => matches!(kind, StmtKind::Repeat(_)),
        };
        let (kept, program) = (self.kept.iter().filter(is_own).count() as f64, &*self.program);
        !contains(body, &is_open)
            && work(body, program, &mut Facts::default()) < kept * operations_per_kept()
            && state_of(body, program).is_empty()
    }

    fn keeps_a_square(&self, counter: Var, count: &Index, body: &[Stmt]) -> bool {
        let is_square = |kept: &Kept| {
            let axis = kept.counters.iter().position(|&it| it == counter);
            let sizes = axis.map(|axis| repeated_sizes(&kept.shape[axis..])).unwrap_or_default();
            sizes.difference(&self.given).any(|&size| count.mentions(size))
        };
        self.kept.iter().any(is_square) && state_of(body, self.program).is_empty()
    }

    /// Whether each step makes all of a state anew from the last, and no array has room for every step.
    fn is_time_loop(
        &self,
        stmt: &Stmt,
        (counter, count, body): (Var, &Index, &[Stmt]),
        depth: usize,
    ) -> bool {
        let program = &*self.program;
        let state = state_of(body, program);
        let carried = &state & &read_first(body, program);
        let free = |array| {
            fixed_subscripts(body, array, program)
                .into_iter()
                .enumerate()
                .filter(|it| it.1.is_none())
                .map(|it| it.0)
        };
        let floats = carried.iter().filter(|&&it| program[it].ty.is_float());
        let Some(rank) = floats.map(|&it| free(it).count()).max() else { return false };
        // The segments of a thread's own loop need a length that is the same for all.
        let is_regular =
            matches!(stmt.kind, StmtKind::For(_)) && self.sizes.exactly(count).is_some();
        if count.as_constant().is_some_and(|it| it <= SHORT)
            || !is_regular && rank == 0 && depth > 0
        {
            return false;
        }
        let is_long = |array: ArrayId, axis: usize| {
            program[array].shape[axis].as_constant().is_none_or(|it| it > FEW)
        };
        let mut inner = BTreeSet::new();
        walk(body, &mut |stmt| {
            inner.extend(if let StmtKind::For(each) = &stmt.kind { Some(each.var) } else { None })
        });
        let [stepped, swept] =
            [BTreeSet::from([counter]), inner].map(|counters| axes_along(counters, body, program));
        let is_history = |&(array, axis): &(ArrayId, usize)| {
            is_long(array, axis) && (state.contains(&array) || program[array].rank() > rank + depth)
        };
        !stepped.iter().any(is_history)
            && state.iter().all(|&array| {
                free(array).all(|axis| !is_long(array, axis) || swept.contains(&(array, axis)))
            })
    }

    /// The segments of a loop that can end early grow by one step each, since its count is not known.
    fn split(&mut self, mut stmt: Stmt, block: &mut Block) {
        let [segment, step] = [(); 2].map(|()| self.program.new_var(Type::U64));
        let (number, at) = (Index::from(segment), stmt.at);
        let (var, count, body, start, length, mut outer) = match &mut stmt.kind {
            StmtKind::For(Loop { var, name, count, body, hints, .. }) => {
                *hints = Hints::default();
                // Two arrays that trade places at each step end an even stretch in their own.
                let length = root(count).ceil_div(&2.into()) * 2;
                let outer =
                    for_loop(segment, name, count.ceil_div(&length), Mapping::Serial, Block::new());
                (var, count, body, &number * &length, length, outer.at(at))
            }
            StmtKind::Repeat(Repeat { var, limit, stop, body }) => {
                let start = &number * SHORT + (&number * &(&number - 1)).floor_div(&2.into());
                let segments = root(limit) * 2;
                let outer = StmtKind::Repeat(Repeat {
                    var: segment,
                    limit: segments,
                    stop: *stop,
                    body: Block::new(),
                });
                (var, limit, body, start, &number + SHORT, outer.at(at))
            }
            _ => unreachable!("it is a loop"),
        };
        *count = length.minimum(&(&*count - &start));
        let counter = std::mem::replace(var, step);
        *body = Renaming::of(counter, start + Index::from(step))
            .apply(std::mem::take(body), self.program);
        let mut again = vec![Region::new(WayBack::Again, vec![stmt]).at(at)];
        outer.blocks_mut().for_each(|body| body.append(&mut again));
        block.push(outer);
    }
}
