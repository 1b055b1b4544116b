//! Gives each chunk of a histogram its own bins, so that most atomic updates stay on chip.
//!
//! ```text
//!                                          for c in 0..N / CHUNK {
//!                                              let mut own = [0; B];
//! for i in 0..N { count[key[i]] += 1; }   =>   for i in chunk c { own[key[i]] += 1; }
//!                                              for b in 0..B { count[b] += own[b]; }
//!                                          }
//! ```

use nestrel_dsl::ir::*;

use super::chunks::over_chunk;
use crate::analysis::effects::{Effects, access_of_mut, contains, for_each_use};
use crate::analysis::facts::Facts;
use crate::analysis::layout::{element_at, offset};
use crate::analysis::work::work;
use crate::edit::{Renaming, Writer};

/// The most bytes of bins for one chunk.
const MAX_BYTES: i128 = 32 * 1024;
/// The least operations in a chunk, for each bin and in all.
const WORK_PER_BIN: f64 = 64.0;
const WORK: f64 = 100_000.0;

/// The parallel loop `stmt` in chunks, if it updates a small array often enough.
pub fn privatise(
    stmt: &Stmt,
    space: Space,
    program: &mut Program,
    facts: &mut Facts,
) -> Option<Block> {
    let StmtKind::For(each @ Loop { mapping: Mapping::Parallel, .. }) = &stmt.kind else {
        return None;
    };
    let effects = Effects::of_stmt(stmt, program);
    let (mut updates, mut used) = (Vec::new(), Vec::new());
    walk(&each.body, &mut |stmt| {
        for_each_use(stmt, program, &mut |var| used.push(var));
        if let StmtKind::Atomic { old, op: AtomicOp::Apply(op), to, .. } = &stmt.kind {
            updates.push((to.array, *op, *old));
        }
    });
    let &(array, op, _) = updates.iter().find(|(array, ..)| effects.writes.contains(array))?;
    let Array { name, ty, strides, .. } = program[array].clone();
    let bins = program[array].element_count();
    let alone = updates
        .iter()
        .all(|&(other, with, old)| other != array || with == op && !used.contains(&old));
    let plain = |kind: &StmtKind| matches!(kind, StmtKind::Store { to, .. } if to.array == array);
    let chunked = contains(
        &each.body,
        &|kind| matches!(kind, StmtKind::Alloc(array) if program[*array].rank() > 0),
    );
    let eligible = alone && !chunked && strides.is_empty() && !effects.reads.contains(&array);
    // A flag is seldom raised.
    if !eligible
        || (op, &bins) == (Op::Or, &Index::ONE)
        || contains(&each.body, &plain)
        || facts.range(&bins).max > MAX_BYTES / ty.bytes() as i128
    {
        return None;
    }
    let (trips, total) =
        (facts.estimate(&each.count), work(std::slice::from_ref(stmt), program, facts));
    let wanted = WORK.max(WORK_PER_BIN * facts.estimate(&bins)).max(total / 4096.0);
    let size = i128::from(((wanted * trips / total) as u64).next_power_of_two());
    if total < 8.0 * wanted {
        return None;
    }
    let neutral = Monoid::neutral(op, ty);
    let mut nest = Block::new();
    Writer::new(program, &mut nest, stmt.at).repeat(
        &each.name,
        each.count.ceil_div(&size.into()),
        Mapping::Parallel,
        |out, chunk| {
            let own = out.alloc(Array::temporary(name, ty, vec![bins.clone()], space));
            let bin = |at: Index| Access { array: own, index: vec![at] };
            out.repeat("bin", bins.clone(), Mapping::Parallel, |out, at| {
                out.store(bin(at), neutral.into())
            });
            let mut body = each.body.clone();
            walk_mut(&mut body, &mut |stmt| {
                if let Some(access) = access_of_mut(stmt).filter(|access| access.array == array) {
                    *access = bin(offset(access, out.program));
                }
            });
            over_chunk(each, &chunk, size, Mapping::Parallel, out, &|out, counter| {
                Renaming::of(each.var, counter).copy(&body, out.program, out.block);
            });
            out.repeat("bin", bins.clone(), Mapping::Parallel, |out, at| {
                let (value, old) = (out.load(bin(at.clone())), out.program.new_var(ty));
                let to = element_at(array, at, out.program);
                out.push(StmtKind::Atomic { old, op: AtomicOp::Apply(op), to, value });
            });
        },
    );
    Some(nest)
}
