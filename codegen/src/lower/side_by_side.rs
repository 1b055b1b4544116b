//! Makes one launch of neighbouring small ones that have nothing to do with each other.
//!
//! ```text
//! launch M blocks { q[block] = ..; }         launch M + N blocks {
//! launch N blocks { k[block] = ..; }   =>        if block < M { q[block] = ..; } else { k[block - M] = ..; }
//!                                            }
//! ```

use nestrel_dsl::Result;
use nestrel_dsl::ir::*;

use crate::analysis::effects::{Effects, contains};
use crate::analysis::facts::Facts;
use crate::analysis::work::{is_brief, size};
use crate::context::Context;
use crate::edit::{Renaming, Writer, for_each_nested, with_body};
use crate::machine::Machine;

/// The most statements of a launch that takes in another, and its most arrays and values.
const MAX_SIZE: usize = 2000;
const MAX_INPUTS: usize = 64;
/// So many launches of this many blocks fit in one grid.
const MAX_BLOCKS: i128 = 1 << 24;

pub fn run(program: &mut Program, context: &mut Context) -> Result<()> {
    let mut facts = context.facts(program);
    if let Some(machine) = context.machine.as_ref() {
        with_body(program, |program, body| host(body, machine, program, &mut facts));
    }
    Ok(())
}

/// Whether the launch takes little more than its start does, and its blocks wait for no others.
fn is_small(stmt: &Stmt, machine: &Machine, program: &Program, facts: &mut Facts) -> bool {
    let StmtKind::Launch(launch) = &stmt.kind else { return false };
    let is_tied = |kind: &StmtKind| {
        matches!(
            kind,
            StmtKind::GridBarrier(_)
                | StmtKind::Atomic { .. }
                | StmtKind::Check(_)
                | StmtKind::Tile(_)
        )
    };
    let most = facts.range(&launch.blocks).max;
    let loads = |blocks: f64| blocks * f64::from(launch.threads) / machine.ample_threads();
    // Threads that only store end as soon as they start.
    let is_short_fill = Effects::without_variables(&launch.body).reads.is_empty()
        && most <= MAX_BLOCKS
        && loads(facts.estimate(&launch.blocks)) <= 16.0;
    (loads(most as f64) <= 4.0 || is_short_fill)
        && has_little_shared(launch)
        && launch.resident == 0
        && size(&launch.body) <= MAX_SIZE
        && !contains(&launch.body, &is_tied)
        && is_brief(stmt, program, facts)
}

fn has_little_shared(launch: &Launch) -> bool {
    launch.shared_bytes.as_constant().is_some_and(|bytes| bytes <= 4096 && bytes % 16 == 0)
}

fn host(block: &mut Block, machine: &Machine, program: &mut Program, facts: &mut Facts) {
    // The last launch, if it is small and only the host's own arithmetic has come since.
    let mut open = None::<usize>;
    for mut stmt in std::mem::take(block) {
        let is_small = is_small(&stmt, machine, program, facts);
        match &stmt.kind {
            StmtKind::Let { .. } | StmtKind::Alloc(_) => {}
            StmtKind::Launch(_) => {
                if let Some(at) = open.filter(|&at| is_small && suit(&block[at], &stmt, program)) {
                    stmt = join(block.remove(at), stmt, program);
                }
                open = is_small.then_some(block.len());
            }
            _ => {
                for_each_nested(&mut stmt, facts, |inner, facts| {
                    host(inner, machine, program, facts)
                });
                open = None;
            }
        }
        facts.pass(&stmt);
        block.push(stmt);
    }
}

fn suit(early: &Stmt, late: &Stmt, program: &Program) -> bool {
    let (StmtKind::Launch(a), StmtKind::Launch(b)) = (&early.kind, &late.kind) else {
        return false;
    };
    let [first, second] = [a, b].map(|it| Effects::of(&it.body, program));
    let inputs = |it: &Effects| it.reads.len() + it.writes.len() + it.uses.len();
    a.threads == b.threads
        && size(&a.body) <= MAX_SIZE
        && has_little_shared(a)
        && inputs(&first) + inputs(&second) <= MAX_INPUTS
        && !second.shares_data_with(&first)
}

fn join(early: Stmt, late: Stmt, program: &mut Program) -> Stmt {
    let (StmtKind::Launch(a), StmtKind::Launch(b)) = (early.kind, late.kind) else {
        unreachable!("both are launches")
    };
    let [first, second] = [&a, &b].map(|it| it.blocks.maximum(&Index::ZERO));
    let (block_var, mut body) = (program.new_var(Type::U64), Block::new());
    let mut out = Writer::new(program, &mut body, early.at);
    let branches =
        [(&a, Index::ZERO, &first), (&b, first.clone(), &second)].map(|(launch, start, count)| {
            out.nested(|out| {
                let own =
                    (Index::from(block_var) - start).minimum(&(count - 1)).maximum(&Index::ZERO);
                out.push(StmtKind::Let { var: launch.block_var, value: Rvalue::Index(own) });
                let code = Renaming::of(launch.thread_var, a.thread_var.into())
                    .apply(launch.body.clone(), out.program);
                out.block.extend(code);
            })
        });
    let ([then, otherwise], condition) =
        (branches, out.non_negative(&first - 1 - Index::from(block_var)));
    out.push(StmtKind::If { condition, then, otherwise });
    let behind = b.shared.into_iter().map(|(array, offset)| (array, offset + &a.shared_bytes));
    let shared = a.shared.into_iter().chain(behind).collect();
    let shared_bytes = a.shared_bytes + b.shared_bytes;
    StmtKind::Launch(Launch { blocks: first + second, block_var, shared, shared_bytes, body, ..a })
        .at(early.at)
}
