//! Marks each serial loop that carries nothing but folds, and writes their steps in the place of
//! its stores: reductions, searches, scans, recurrences, and compaction, whose cursor is a sum.
//!
//! ```text
//! for i in 0..N {                          for i in 0..N {                     folding
//!     if x[i] < best {               =>        fold Best(best, at; x[i], i);
//!         (best, at) = (x[i], i);          }
//! } }
//! ```

use nestrel_dsl::Result;
use nestrel_dsl::ir::*;
use rustc_hash::FxHashMap;

use super::rerun::Rerun;
use super::totals::totals_only;
use crate::analysis::definitions::{Definitions, runs_for_each};
use crate::analysis::dependence::conflicts;
use crate::analysis::effects::{Effects, access_of, contains, is_loop};
use crate::analysis::facts::Facts;
use crate::analysis::folds::Folds;
use crate::analysis::transitions::{self, Found, Rows};
use crate::context::Context;
use crate::edit::{Writer, for_each_nested, with_body};
use crate::machine::Machine;
use crate::prove::dead_code;

pub fn run(program: &mut Program, context: &mut Context) -> Result<()> {
    let mut facts = context.facts(program);
    with_body(program, |program, body| {
        Raiser { program, machine: context.machine.as_ref(), rerun: None }
            .block(body, 1.0, &mut facts)
    });
    Ok(())
}

struct Raiser<'a> {
    program: &'a mut Program,
    machine: Option<&'a Machine>,
    /// For the outermost loop around this point that may run in parallel.
    rerun: Option<Rerun>,
}

impl Raiser<'_> {
    /// `workers` are the iterations of the parallel loops around `block`.
    fn block(&mut self, block: &mut Block, workers: f64, facts: &mut Facts) {
        let (mut made, mut last_read) = (Vec::new(), FxHashMap::default());
        for (position, stmt) in block.iter().enumerate() {
            made.extend(if let StmtKind::Alloc(array) = stmt.kind { Some(array) } else { None });
            let reads = Effects::without_variables(std::slice::from_ref(stmt)).reads;
            last_read.extend(reads.into_iter().map(|array| (array, position)));
        }
        for (position, mut stmt) in std::mem::take(block).into_iter().enumerate() {
            let later = &|array| !made.contains(&array) || last_read.get(&array) > Some(&position);
            let is_root = self.rerun.is_none() && matches!(stmt.kind, StmtKind::For(_));
            if is_root {
                self.rerun = Some(Rerun::of(&stmt));
            }
            let (mut before, mut after) = (Block::new(), Block::new());
            self.raise(&mut stmt, workers, facts, [&mut before, &mut after], later);
            let inner = match &stmt.kind {
                StmtKind::For(each) if each.mapping != Mapping::Serial => {
                    workers * facts.estimate(&each.count)
                }
                _ => {
                    self.rerun.take_if(|_| is_root);
                    workers
                }
            };
            for_each_nested(&mut stmt, facts, |nested, facts| self.block(nested, inner, facts));
            facts.pass(&stmt);
            let at = stmt.at;
            let raised = before.into_iter().chain([stmt]).chain(after).collect();
            match self.rerun.take_if(|_| is_root) {
                Some(rerun) => {
                    rerun.write(raised, facts, &mut Writer::new(self.program, block, at))
                }
                None => block.extend(raised),
            }
        }
    }

    /// `around` get what has to run before and after `stmt`.
    fn raise(
        &mut self,
        stmt: &mut Stmt,
        workers: f64,
        facts: &mut Facts,
        around: [&mut Block; 2],
        later: Later<'_>,
    ) {
        let StmtKind::For(each) = &stmt.kind else { return };
        let (machine, length) = (self.machine, facts.estimate(&each.count));
        let rows = Rows {
            ordered: machine.is_some_and(|machine| machine.scan_pays(workers, length)),
            rescaled: machine.is_some_and(|machine| machine.sharing_pays(workers, length)),
        };
        let Some((mut each, held)) = folded(stmt, rows, self.program, facts) else { return };
        if held.is_empty()
            && self
                .rerun
                .as_mut()
                .is_some_and(|it| it.watch(&mut each, around, later, stmt.at, self.program))
        {
            // Blocks that accumulate together need a second kernel, which the planner lays out.
            each.hints.mapping.take_if(|mapping| *mapping == Mapping::Blocks);
            each.hints.tile.clear();
            stmt.kind = StmtKind::For(Loop { mapping: Mapping::Folding, ..each });
        }
    }
}

/// Whether what a scalar holds after a loop can still matter.
pub type Later<'a> = &'a dyn Fn(ArrayId) -> bool;

/// A serial loop with folds for all its scalars, and the arrays that still hold it in order.
pub fn folded(
    stmt: &Stmt,
    rows: Rows,
    program: &mut Program,
    facts: &mut Facts,
) -> Option<(Loop, Vec<ArrayId>)> {
    let StmtKind::For(each @ Loop { mapping: Mapping::Serial, .. }) = &stmt.kind else {
        return None;
    };
    if each.hints.mapping == Some(Mapping::Serial) || Effects::without_variables(&each.body).waits {
        return None;
    }
    let mut each = each.clone();
    // A loop around this one may have raised its stores already.
    if Folds::of(&each.body, program).is_none() {
        let found = transitions::find(&each.body, rows, program)?;
        replace_stores(&mut each.body, &found, &mut 0, program);
        dead_code::block(&mut each.body, program);
    }
    let found = Folds::of(&each.body, program)?;
    if found.observed {
        totals_only(&each.body, &found, program)?;
    }
    let most = facts.range(&each.count).max;
    let appends = |array| found.observed && is_appended_to(array, &each, most, &found, program);
    let arrays = conflicts(stmt, each.var, program, facts).map(|conflict| conflict.array);
    let held = arrays.filter(|&array| program[array].rank() > 0 && !appends(array)).collect();
    Some((each, held))
}

fn replace_stores(block: &mut Block, found: &[Found], number: &mut usize, program: &mut Program) {
    for mut stmt in std::mem::take(block) {
        let (own, mut out) = (*number, Writer::new(program, block, stmt.at));
        *number += 1;
        let target = access_of(&stmt).filter(|(_, writes)| *writes).map(|(to, _)| to.array);
        let Some(fold) = found.iter().find(|it| target.is_some_and(|to| it.state.contains(&to)))
        else {
            stmt.blocks_mut().for_each(|inner| replace_stores(inner, found, number, program));
            block.push(stmt);
            continue;
        };
        for step in fold.steps.get(&own).into_iter().flatten() {
            let with: Vec<_> = step.with.iter().map(|value| out.expr(value)).collect();
            let when = out.expr(&step.when);
            out.fold(fold.monoid, &fold.state, &with, when);
        }
    }
}

/// Whether the only access to `array` is a store at a cursor that moves on whenever it is reached,
/// and that cannot come back within the `most` iterations of the loop.
fn is_appended_to(
    array: ArrayId,
    each: &Loop,
    most: i128,
    found: &Folds,
    program: &Program,
) -> bool {
    let (definitions, effects) = (Definitions::of(&each.body), Effects::of(&each.body, program));
    let (mut blocks, mut accesses, mut steps) = (vec![&each.body], Vec::new(), Vec::new());
    walk(&each.body, &mut |stmt| {
        blocks.extend(stmt.blocks());
        accesses.extend(access_of(stmt).filter(|it| it.0.array == array).map(|it| (stmt, it)));
        steps.extend(if let StmtKind::Fold(fold) = &stmt.kind { Some((stmt, fold)) } else { None });
    });
    let [(store, (target, true))] = accesses[..] else { return false };
    let follows = |cursor: &Fold| {
        let mut own = steps.iter().filter(|it| it.1.state == cursor.state);
        let (Some(&(step, fold)), None) = (own.next(), own.next()) else { return false };
        let Some(by) = fold.with[0].as_const().filter(|by| by.ty.is_integer()) else {
            return false;
        };
        // No program takes 2^48 steps.
        let turns = if contains(&each.body, &is_loop) { 1 << 48 } else { most.min(1 << 48) };
        let by_size = Scalar { ty: Type::I64, ..by }.as_int().abs();
        let holds = |block: &&Block| {
            [step, store].iter().all(|&it| block.iter().any(|own| std::ptr::eq(own, it)))
        };
        let is_at = |old: Var, index: &Index| {
            let is_fresh = definitions
                .stmt(old.into())
                .is_some_and(|load| runs_for_each(load, store, &each.body));
            is_fresh
                && definitions.loads(old.into(), fold.state[0])
                && index.linear_in(old).is_some_and(|(slope, rest)| {
                    slope.as_constant().is_some_and(|slope| slope != 0)
                        && !rest.any_var(&|var| var == each.var || effects.defines.contains(&var))
                })
        };
        (fold.monoid, fold.when) == (Monoid::Op(Op::Add), Value::TRUE)
            && (1..1 << by.ty.bits()).contains(&(by_size * turns))
            && blocks.iter().any(holds)
            && target.index.iter().any(|index| index.any_var(&|var| is_at(var, index)))
    };
    found.folds.iter().any(follows)
}

#[cfg(test)]
mod tests {
    use crate::testing::only_where_right;

    #[test]
    fn a_sum_is_of_the_value_that_reaches_it() {
        let text = "
            fn f<N>(x: [i32; N], y: [i32; 1])
              alloc sum: [i32; ]
              sum[] = 0
              first = sum[]
              for i < N
                old = sum[]
                term = x[i]
                new: i32 = Add(old, term)
                sum[] = new
              last = sum[]
              y[0] = last";
        let misses = [
            ("Add(old, term)", "Add(first, term)"),
            ("Add(old, term)", "Sub(term, old)"),
            ("Add(old, term)", "Add(old, old)"),
        ];
        only_where_right(text, &[super::run], "fold Op(Add)", &misses);
    }

    #[test]
    fn a_recurrence_is_linear() {
        let text = "
            fn f<N>(a: [u32; N], y: [u32; N])
              alloc h: [u32; ]
              h[] = 1
              for i < N
                old = h[]
                factor = a[i]
                scaled: u32 = Mul(old, factor)
                new: u32 = Add(scaled, 7)
                h[] = new
                y[i] = new";
        let misses = [("Mul(old, factor)", "Mul(old, old)"), ("Add(scaled, 7)", "Xor(scaled, 7)")];
        only_where_right(text, &[super::run], "Folding", &misses);
    }

    #[test]
    fn a_sum_restarts_on_data_and_not_on_itself() {
        let text = "
            fn f<N>(x: [i32; N], y: [i32; N])
              alloc sum: [i32; ]
              sum[] = 0
              for i < N
                old = sum[]
                term = x[i]
                starts: bool = Lt(5, term)
                base: i32 = Select(starts, 0, old)
                new: i32 = Add(base, term)
                sum[] = new
                y[i] = new";
        let misses = [("Lt(5, term)", "Lt(5, old)")];
        only_where_right(text, &[super::run], "Folding", &misses);
    }
}
