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
use crate::analysis::effects::{Effects, contains, for_each_use, is_loop};
use crate::analysis::facts::Facts;
use crate::analysis::layout::{element_at, offset};
use crate::analysis::work::work;
use crate::edit::{Renaming, Writer};

/// The most bytes of bins for one chunk.
const MAX_BYTES: i128 = 32 * 1024;
/// The least operations in a chunk, for each bin and in all.
const WORK_PER_BIN: f64 = 64.0;
const WORK: f64 = 100_000.0;

/// The parallel loop `stmt` in chunks, if it updates small arrays often enough.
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
    let is_array =
        |kind: &StmtKind| matches!(kind, StmtKind::Alloc(array) if program[*array].rank() > 0);
    (!contains(&each.body, &is_array)).then_some(())?;
    let (mut kept, mut bytes) = (Vec::<(ArrayId, Op, Index)>::new(), 0i128);
    for &(array, op, _) in updates.iter().filter(|it| effects.writes.contains(&it.0)) {
        let (Array { ty, strides, .. }, bins) = (&program[array], program[array].element_count());
        let alone = updates
            .iter()
            .all(|&(other, with, old)| other != array || with == op && !used.contains(&old));
        let plain = |kind: &StmtKind| match kind {
            StmtKind::Atomic { op: AtomicOp::Apply(_), .. } => false,
            StmtKind::Store { to, .. } | StmtKind::Atomic { to, .. } => to.array == array,
            _ => false,
        };
        let eligible = alone
            && strides.is_empty()
            && !effects.reads.contains(&array)
            && !contains(&each.body, &plain);
        let more = bytes.saturating_add(facts.range(&bins).max.saturating_mul(ty.bytes() as i128));
        // A flag is seldom raised.
        if eligible
            && (op, &bins) != (Op::Or, &Index::ONE)
            && more <= MAX_BYTES
            && kept.iter().all(|it| it.0 != array)
        {
            kept.push((array, op, bins));
            bytes = more;
        }
    }
    let bins = kept.iter().map(|it| facts.estimate(&it.2)).reduce(|a, b| a + b)?;
    let (trips, total) =
        (facts.estimate(&each.count), work(std::slice::from_ref(stmt), program, facts));
    let least = WORK.max(WORK_PER_BIN * bins);
    // Each chunk ends with an update of every bin, and those queue up.
    let wanted =
        least.max(total / 4096.0).max((8.0 * least).min(total / 256.0) * (bins / 4096.0).min(1.0));
    let size = i128::from(((wanted * trips / total) as u64).next_power_of_two());
    if total < 8.0 * wanted {
        return None;
    }
    let mut nest = Block::new();
    Writer::new(program, &mut nest, stmt.at).repeat(
        &each.name,
        each.count.ceil_div(&size.into()),
        Mapping::Parallel,
        |out, chunk| {
            let mut owns = Vec::new();
            for (array, op, bins) in &kept {
                let Array { name, ty, .. } = out.program[*array].clone();
                // Shared memory has no atomics on eight bytes, and a chunk has few steps of one.
                let is_other = |kind: &StmtKind| matches!(kind, StmtKind::Atomic { to, value, .. } if to.array == *array && *value != Scalar::int(ty, 1).into());
                let counts = *op == Op::Add && ty.is_integer() && size < 1 << 24 && !contains(&each.body, &|it| is_loop(it) || is_other(it));
                let ty = if counts && size * updates.len() as i128 <= u32::MAX.into() { Type::U32 } else { ty };
                let own = out.alloc(Array::temporary(name, ty, vec![bins.clone()], space));
                out.repeat("bin", bins.clone(), Mapping::Parallel, |out, at| {
                    out.store(Access { array: own, index: vec![at] }, Monoid::neutral(*op, ty).into())
                });
                owns.push(own);
            }
            let (mut body, mut wide) = (each.body.clone(), Vec::new());
            walk_mut(&mut body, &mut |stmt| {
                if let StmtKind::Atomic { old, op, to, value } = &mut stmt.kind && let Some(at) = kept.iter().position(|it| it.0 == to.array) {
                    *to = Access { array: owns[at], index: vec![offset(to, out.program)] };
                    let ty = out.program[owns[at]].ty;
                    if ty != old.ty {
                        (*old, *value) = (out.program.new_var(ty), Scalar::int(ty, 1).into());
                    } else if let (AtomicOp::Apply(op @ (Op::Min | Op::Max)), 8, Space::Shared) = (*op, ty.bytes(), space) {
                        wide.push((*old, op));
                    }
                }
            });
            test_first(&mut body, &wide, out.program);
            over_chunk(each, &chunk, size, Mapping::Parallel, out, &|out, counter| {
                Renaming::of(each.var, counter).copy(&body, out.program, out.block);
            });
            for ((array, op, bins), &own) in kept.iter().zip(&owns) {
                out.repeat("bin", bins.clone(), Mapping::Parallel, |out, at| {
                    let value = out.load(Access { array: own, index: vec![at.clone()] });
                    let value = out.op(out.program[*array].ty, Op::Cast, &[value]);
                    let (old, to) = (out.program.new_var(value.ty()), element_at(*array, at, out.program));
                    let is_idle = (*op != Op::Add).then(|| out.op(Type::Bool, Op::Eq, &[value, Monoid::neutral(*op, value.ty()).into()]));
                    let changes = is_idle.map_or(Value::TRUE, |it| out.not(it));
                    out.guard(changes, vec![StmtKind::Atomic { old, op: AtomicOp::Apply(*op), to, value }.at(stmt.at)]);
                });
                // The atomics of a warp go out together only where its threads have neighbouring bins.
                out.ask(Hints { mapping: (space == Space::Shared).then_some(Mapping::Threads), ..Hints::default() });
            }
        },
    );
    Some(nest)
}

/// Skips each of these extremes, named by their old values, where it would change nothing.
fn test_first(block: &mut Block, extremes: &[(Var, Op)], program: &mut Program) {
    for mut stmt in std::mem::take(block) {
        stmt.blocks_mut().for_each(|inner| test_first(inner, extremes, program));
        let mut out = Writer::new(program, block, stmt.at);
        let mut changes = Value::TRUE;
        if let StmtKind::Atomic { old, to, value, .. } = &stmt.kind
            && let Some(&(_, op)) = extremes.iter().find(|it| it.0 == *old)
        {
            let held = out.program.new_var(old.ty);
            out.push(StmtKind::Atomic {
                old: held,
                op: AtomicOp::Read,
                to: to.clone(),
                value: *value,
            });
            changes = out.op(
                Type::Bool,
                Op::Lt,
                &if op == Op::Max { [held.into(), *value] } else { [*value, held.into()] },
            );
        }
        out.guard(changes, vec![stmt]);
    }
}
