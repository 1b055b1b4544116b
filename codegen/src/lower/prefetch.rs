//! Starts loads early in a launch that has too few threads to hide their latency, so that a thread
//! waits once for many of them.
//!
//! ```text
//! if i < n { sum += x[i]; }                  let a = x[i] if i < n;
//! if i + 256 < n { sum += x[i + 256]; }  =>  let b = x[i + 256] if i + 256 < n;
//!                                            if i < n { sum += a; } if i + 256 < n { sum += b; }
//! ```

use std::collections::BTreeSet;

use nestrel_dsl::Result;
use nestrel_dsl::ir::*;
use rustc_hash::FxHashMap;

use crate::analysis::effects::{Effects, contains, for_each_use, is_loop};
use crate::analysis::layout::offset;
use crate::context::Context;
use crate::edit::{Writer, rewrite_downwards, with_body};

/// The registers that a block's threads, and that each one, may fill ahead of time.
const BLOCK_WORDS: usize = 32 * 1024;
const THREAD_WORDS: usize = 96;

pub fn run(program: &mut Program, context: &mut Context) -> Result<()> {
    let Some(machine) = &context.machine else { return Ok(()) };
    let (ample, mut facts) = (machine.ample_threads() / 2.0, context.facts(program));
    with_body(program, |program, body| {
        rewrite_downwards(body, &mut facts, &mut |mut stmt, facts, out| {
            if let StmtKind::Launch(launch) = &mut stmt.kind
                // A product has planned its registers and its loads itself.
                && launch.resident == 0
                && facts.estimate(&launch.blocks) * f64::from(launch.threads) < ample
                && contains(&launch.body, &|kind| is_loop(kind) || *kind == StmtKind::Barrier)
            {
                let mut written = BTreeSet::new();
                walk(&launch.body, &mut |stmt| {
                    stmt.parts(|part| {
                        written.extend(if let Part::Writes(&it) = part { Some(it) } else { None })
                    })
                });
                let words = THREAD_WORDS.min(BLOCK_WORDS / launch.threads as usize);
                Prefetcher { program, written, words }.block(&mut launch.body);
            }
            out.push(stmt);
        });
    });
    Ok(())
}

struct Prefetcher<'a> {
    program: &'a mut Program,
    /// What any thread of the launch writes.
    written: BTreeSet<ArrayId>,
    words: usize,
}

impl Prefetcher<'_> {
    fn block(&mut self, block: &mut Block) {
        for mut stmt in std::mem::take(block) {
            stmt.blocks_mut().for_each(|inner| self.block(inner));
            if let StmtKind::If { condition, then, otherwise } = &mut stmt.kind {
                let mut out = Writer::new(self.program, block, stmt.at);
                leave_branch(then, &|_| *condition, &mut out);
                leave_branch(otherwise, &|out| out.not(*condition), &mut out);
            }
            block.push(stmt);
        }
        let places = self.places(block);
        let mut placed: Vec<_> = std::mem::take(block).into_iter().zip(places).collect();
        placed.sort_by_key(|&(_, place)| place);
        block.extend(placed.into_iter().map(|(stmt, _)| stmt));
    }

    /// Where each statement goes: the statement at position `p` has the place `2 * p + 1`, and
    /// what moves up takes the even place after the last thing that it has to follow.
    fn places(&self, block: &[Stmt]) -> Vec<usize> {
        let own = |position: usize| 2 * position + 1;
        let mut places: Vec<_> = (0..block.len()).map(own).collect();
        // For each variable, its definition and the earliest place at which it can be used.
        let mut known = FxHashMap::<Var, (usize, usize)>::default();
        let mut writes = FxHashMap::<ArrayId, Vec<(Option<Index>, usize)>>::default();
        let (mut fence, mut barrier, mut words) = (0, 0, 0);
        for (position, stmt) in block.iter().enumerate() {
            let (mut earliest, after) = (fence, own(position) + 1);
            for_each_use(stmt, self.program, &mut |var| {
                earliest = earliest.max(known.get(&var).map_or(0, |it| it.1))
            });
            match &stmt.kind {
                StmtKind::Let { .. } => {}
                StmtKind::Load { var, from, .. } if is_far(from, self.program) => {
                    words += var.ty.bytes().div_ceil(4);
                    if words > self.words {
                        (fence, words) = (own(position) - 1, var.ty.bytes().div_ceil(4));
                    }
                    let element = offset(from, self.program);
                    let may_be_it = |stored: &Option<Index>| {
                        stored
                            .as_ref()
                            .and_then(|it| (it - &element).as_constant())
                            .is_none_or(|gap| gap == 0)
                    };
                    let last = writes
                        .get(&from.array)
                        .and_then(|all| all.iter().rfind(|it| may_be_it(&it.0)));
                    let others = if self.written.contains(&from.array) { barrier } else { 0 };
                    earliest = earliest.max(fence).max(others).max(last.map_or(0, |it| it.1));
                    places[position] = earliest;
                    self.bring_operands(position, block, &known, &mut places);
                }
                StmtKind::Store { to, .. } => {
                    writes
                        .entry(to.array)
                        .or_default()
                        .push((Some(offset(to, self.program)), after));
                    earliest = after;
                }
                _ => {
                    let (whole, effects) =
                        (std::slice::from_ref(stmt), Effects::of_stmt(stmt, self.program));
                    effects
                        .writes
                        .iter()
                        .for_each(|&it| writes.entry(it).or_default().push((None, after)));
                    if contains(whole, &|kind| *kind == StmtKind::Barrier) {
                        barrier = after;
                    }
                    let is_known = matches!(
                        stmt.kind,
                        StmtKind::Load { .. }
                            | StmtKind::If { .. }
                            | StmtKind::Barrier
                            | StmtKind::Shuffle { .. }
                            | StmtKind::Alloc(_)
                    );
                    if !is_known || effects.checks || contains(whole, &is_loop) {
                        (fence, words) = (after, 0);
                    }
                    earliest = after;
                }
            }
            stmt.parts(|part| match part {
                Part::Defines(&var) => _ = known.insert(var, (position, earliest)),
                Part::Allocates(&array) => writes.entry(array).or_default().push((None, after)),
                _ => {}
            });
        }
        places
    }

    /// Moves up the values that the statement at `position` is computed from.
    fn bring_operands(
        &self,
        position: usize,
        block: &[Stmt],
        known: &FxHashMap<Var, (usize, usize)>,
        places: &mut [usize],
    ) {
        let mut open = vec![position];
        while let Some(user) = open.pop() {
            for_each_use(&block[user], self.program, &mut |var| {
                if let Some(&(definition, earliest)) =
                    known.get(&var).filter(|it| it.1 < places[it.0])
                {
                    places[definition] = earliest;
                    open.push(definition);
                }
            });
        }
    }
}

fn is_far(element: &Access, program: &Program) -> bool {
    program[element.array].space != Space::Private
}

/// Moves the loads that open a branch out of it, under a mask.
fn leave_branch(
    branch: &mut Block,
    taken: &dyn Fn(&mut Writer<'_>) -> Value,
    out: &mut Writer<'_>,
) {
    let is_load = |stmt: &Stmt| matches!(&stmt.kind, StmtKind::Load { from, .. } if is_far(from, out.program));
    let opening = branch
        .iter()
        .take_while(|it| is_load(it) || matches!(it.kind, StmtKind::Let { .. }))
        .count();
    let Some(last) = branch[..opening].iter().rposition(is_load) else { return };
    let (taken, mut masks) = (taken(out), FxHashMap::default());
    for mut stmt in branch.drain(..=last) {
        if let StmtKind::Load { mask, .. } = &mut stmt.kind {
            *mask = *masks.entry(*mask).or_insert_with(|| out.and(taken, *mask));
        }
        out.block.push(stmt);
    }
}
