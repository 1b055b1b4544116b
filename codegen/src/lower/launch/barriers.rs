//! Puts a barrier wherever threads of a block could otherwise touch an array out of order.

use std::collections::BTreeSet;

use nestrel_dsl::ir::*;

use crate::analysis::band::is_threads;
use crate::analysis::effects::{Effects, contains};

/// The arrays that some thread may have read or written since the last barrier.
#[derive(Clone, Default)]
struct Traffic {
    reads: BTreeSet<ArrayId>,
    writes: BTreeSet<ArrayId>,
}

impl Traffic {
    fn clashes_with(&self, earlier: &Self) -> bool {
        !(self.reads.is_disjoint(&earlier.writes)
            && self.writes.is_disjoint(&earlier.writes)
            && self.writes.is_disjoint(&earlier.reads))
    }

    fn add(&mut self, other: Self) {
        self.reads.extend(other.reads);
        self.writes.extend(other.writes);
    }
}

/// `body` has its `Threads` loops still. The fault record is exempt, as only atomics contend for it.
pub fn insert(body: &mut Block, fault_record: Option<ArrayId>, program: &Program) {
    Placer { program, fault_record }.block(body, &mut Traffic::default());
}

/// Whether [`insert`] would put any in `body`.
pub fn any(body: &[Stmt], fault_record: Option<ArrayId>, program: &Program) -> bool {
    let mut trial = body.to_vec();
    insert(&mut trial, fault_record, program);
    contains(&trial, &|kind| *kind == StmtKind::Barrier)
}

struct Placer<'a> {
    program: &'a Program,
    fault_record: Option<ArrayId>,
}

impl Placer<'_> {
    fn traffic(&self, stmt: &Stmt) -> Traffic {
        let Effects { mut reads, mut writes, .. } = Effects::of_stmt(stmt, self.program);
        for arrays in [&mut reads, &mut writes] {
            arrays.retain(|&array| {
                self.program[array].space != Space::Private && Some(array) != self.fault_record
            });
        }
        Traffic { reads, writes }
    }

    fn block(&self, block: &mut Block, pending: &mut Traffic) {
        for mut stmt in std::mem::take(block) {
            let traffic = self.traffic(&stmt);
            let whole =
                is_threads(&stmt.kind) || !contains(std::slice::from_ref(&stmt), &is_threads);
            let head = match &stmt.kind {
                _ if whole => traffic.clone(),
                StmtKind::Repeat(repeat) if traffic.reads.contains(&repeat.stop) => {
                    Traffic { reads: [repeat.stop].into(), ..Traffic::default() }
                }
                _ => Traffic::default(),
            };
            if head.clashes_with(pending) {
                block.push(StmtKind::Barrier.at(stmt.at));
                *pending = Traffic::default();
            }
            pending.add(head.clone());
            let (at, before, loops) =
                (stmt.at, pending.clone(), !matches!(stmt.kind, StmtKind::If { .. }));
            for inner in stmt.blocks_mut().filter(|_| !whole) {
                let mut inside = before.clone();
                if loops {
                    inside.add(traffic.clone());
                }
                self.block(inner, &mut inside);
                if head.clashes_with(&inside) {
                    inner.push(StmtKind::Barrier.at(at));
                    inside = Traffic::default();
                }
                pending.add(inside);
            }
            block.push(stmt);
        }
    }
}
