//! Puts a barrier wherever threads of a block could otherwise touch an array out of order.

use std::collections::BTreeSet;

use nestrel_dsl::ir::*;

use crate::analysis::band::{is_kernel, is_threads};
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
    let is_common =
        &|array: ArrayId| program[array].space != Space::Private && Some(array) != fault_record;
    Placer { is_step: is_threads, is_common, barrier: &[StmtKind::Barrier] }
        .block(body, &mut Traffic::default());
}

/// Puts a `barrier` wherever the kernels in `body` could otherwise touch a common array out of order.
pub fn between_kernels(
    body: &mut Block,
    is_common: &dyn Fn(ArrayId) -> bool,
    barrier: &[StmtKind],
) {
    Placer { is_step: is_kernel, is_common, barrier }.block(body, &mut Traffic::default());
}

/// Whether [`insert`] would put any in `body`.
pub fn any(body: &[Stmt], fault_record: Option<ArrayId>, program: &Program) -> bool {
    let mut trial = body.to_vec();
    insert(&mut trial, fault_record, program);
    contains(&trial, &|kind| *kind == StmtKind::Barrier)
}

struct Placer<'a> {
    /// Whether the workers share out a statement.
    is_step: fn(&StmtKind) -> bool,
    is_common: &'a dyn Fn(ArrayId) -> bool,
    barrier: &'a [StmtKind],
}

impl Placer<'_> {
    fn traffic(&self, stmt: &Stmt) -> Traffic {
        let Effects { mut reads, mut writes, .. } =
            Effects::without_variables(std::slice::from_ref(stmt));
        [&mut reads, &mut writes]
            .into_iter()
            .for_each(|arrays| arrays.retain(|&array| (self.is_common)(array)));
        Traffic { reads, writes }
    }

    fn wait(&self, at: SiteId, block: &mut Block, pending: &mut Traffic) {
        block.extend(self.barrier.iter().map(|kind| kind.clone().at(at)));
        *pending = Traffic::default();
    }

    fn block(&self, block: &mut Block, pending: &mut Traffic) {
        for mut stmt in std::mem::take(block) {
            let traffic = self.traffic(&stmt);
            let whole =
                (self.is_step)(&stmt.kind) || !contains(std::slice::from_ref(&stmt), &self.is_step);
            let head = match &stmt.kind {
                _ if whole => traffic.clone(),
                StmtKind::Repeat(repeat) if traffic.reads.contains(&repeat.stop) => {
                    Traffic { reads: [repeat.stop].into(), ..Traffic::default() }
                }
                _ => Traffic::default(),
            };
            if head.clashes_with(pending) {
                self.wait(stmt.at, block, pending);
            } else if stmt.kind == StmtKind::Barrier {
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
                    self.wait(at, inner, &mut inside);
                }
                pending.add(inside);
            }
            block.push(stmt);
        }
    }
}
