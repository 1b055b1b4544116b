//! Turns a loop of kernels into what one block of a grid does, which stays for all of it.
//!
//! ```text
//! while rr > small {                       while rr > small {                   every block
//!     for i in 0..N { .. }                     for its share of 0..N { .. }
//!     rr = the sum of a few;         =>        grid barrier
//! }                                            rr = the sum of a few;
//!                                          }
//! ```
//!
//! Every block has its own copy of each scalar, and computes the same values. What writes an array
//! outside a kernel is left to the first block. `plan/map/staying.rs` has the conditions.

use nestrel_dsl::ir::*;

use super::barriers;
use super::share::{Share, points, unnest};
use crate::analysis::band::is_kernel;
use crate::analysis::effects::{Effects, contains};
use crate::analysis::facts::Facts;
use crate::edit::{Renaming, Writer, for_loop, rewrite_downwards};
use crate::machine::{STAYING_THREADS, WARP};

pub fn barrier(word: ArrayId) -> [StmtKind; 3] {
    [StmtKind::Barrier, StmtKind::GridBarrier(word), StmtKind::Barrier]
}

/// Rewrites `kernel`, which runs once, as a loop over so many `blocks`. `host` gets what comes first.
pub fn spread(kernel: &mut Loop, blocks: u32, facts: &mut Facts, host: &mut Writer<'_>) {
    let word = host.alloc(Array::temporary("arrivals", Type::U32, vec![Index::ONE], Space::Global));
    host.push(StmtKind::Zero(word));
    let (mut outside, mut renaming) =
        (Effects::without_variables(&kernel.body), Renaming::default());
    outside.reads.extend(outside.writes.iter().copied());
    let scalars: Vec<_> =
        outside.writes.iter().copied().filter(|&it| host.program[it].rank() == 0).collect();

    let steps = std::mem::take(&mut kernel.body);
    let mut body = host.nested(|out| {
        for &scalar in &scalars {
            let Array { name, ty, .. } = out.program[scalar].clone();
            let (own, value) =
                (out.scalar(&name, ty, Space::Unplaced), out.load(Access::scalar(scalar)));
            renaming.set_array(scalar, own.array);
            out.store(own, value);
        }
        out.block.extend(renaming.apply(steps, out.program));
        for &scalar in &scalars {
            let value = out.load(Access::scalar(renaming.array(scalar)));
            out.store(Access::scalar(scalar), value);
        }
    });
    let is_common = |array| outside.reads.contains(&array);
    leave_to_one(&mut body, &is_common, host.program);
    barriers::between_kernels(&mut body, &is_common, &barrier(word));

    let (block, blocks) = (Index::from(kernel.var), Index::from(i128::from(blocks)));
    let mark = facts.mark();
    facts.count(kernel.var, &blocks);
    rewrite_downwards(&mut body, facts, &mut |stmt, facts, out| {
        let (true, StmtKind::For(each)) = (is_kernel(&stmt.kind), &stmt.kind) else {
            return out.push(stmt);
        };
        let (together, name, mut out) = (
            each.mapping == Mapping::Blocks,
            each.name.clone(),
            Writer::new(host.program, out, stmt.at),
        );
        let (axes, body) = unnest(stmt);
        let total = points(axes.iter().map(|(_, count)| count), facts);
        if together
            && !Effects::without_variables(&body).writes.into_iter().any(is_common)
            && total == Index::ONE
        {
            out.push(StmtKind::Let { var: axes[0].0, value: Rvalue::Index(Index::ZERO) });
            return out.block.extend(body);
        }
        let share = |worker, workers: Index, out: &mut Writer<'_>| {
            let total = Index::from(out.index(Type::U64, total));
            out.block.last().into_iter().for_each(|stmt| facts.pass(stmt));
            Share { once: facts.proves(&(&workers - &total)), axes, total, worker, workers }
                .write(body, facts, out)
        };
        if together {
            return share(block.clone(), blocks.clone(), &mut out);
        }
        // Neighbouring warps lie in different blocks, so that a few points still use every multiprocessor.
        let (threads, warp) = (i128::from(STAYING_THREADS), Index::from(i128::from(WARP)));
        out.repeat(&name, threads.into(), Mapping::Threads, |out, thread| {
            let worker =
                (thread.floor_div(&warp) * &blocks + &block) * &warp + thread.floor_mod(&warp);
            share(worker, &blocks * threads, out)
        });
    });
    facts.leave(mark);
    (kernel.body, kernel.count) = (body, blocks);
}

/// Makes a kernel of one thread of each statement outside the kernels that writes a common array.
fn leave_to_one(block: &mut Block, is_common: &dyn Fn(ArrayId) -> bool, program: &mut Program) {
    for stmt in block.iter_mut().filter(|stmt| !is_kernel(&stmt.kind)) {
        let whole = std::slice::from_ref(&*stmt);
        if contains(whole, &is_kernel) {
            stmt.blocks_mut().for_each(|inner| leave_to_one(inner, is_common, program));
        } else if Effects::without_variables(whole).writes.into_iter().any(is_common) {
            stmt.kind = for_loop(
                program.new_var(Type::U64),
                "one",
                Index::ONE,
                Mapping::Parallel,
                whole.to_vec(),
            );
        }
    }
}
