//! Takes several steps of a time loop in one pass over its arrays.
//!
//! ```text
//! for t in 0..T {                 let mut c = a;
//!     b = f(a);                   for t in 0..(T - 1) / 2 { c = g(f(a)); a = g(f(c)); }
//!     a = g(b);             =>    for the one or two steps left { b = f(a); a = g(b); }
//! }
//! ```

use nestrel_dsl::Result;
use nestrel_dsl::ir::*;

use super::producer::Producer;
use crate::analysis::effects::{Effects, access_of, contains, is_loop};
use crate::analysis::facts::Facts;
use crate::analysis::work::size;
use crate::context::Context;
use crate::edit::{Renaming, Writer, rewrite_downwards, with_body};

/// Arrays smaller than this stay in the card's cache from one step to the next.
const LARGE_BYTES: f64 = 8e6;
/// Fewer steps than this do not repay the copy.
const MANY_STEPS: f64 = 3.0;
/// Along a shorter axis every point tests the border, and so shares no work with its neighbours.
const LONG_AXIS: f64 = 200.0;
/// The most statements that computing the first nest in the second may copy.
const MAX_COPIED: usize = 160;

pub fn run(program: &mut Program, context: &mut Context) -> Result<()> {
    let mut facts = context.facts(program);
    if context.target.gpu().is_some() {
        with_body(program, |program, body| {
            rewrite_downwards(body, &mut facts, &mut |stmt, facts, out| {
                if join(&stmt, facts, &mut Writer::new(program, out, stmt.at)).is_none() {
                    out.push(stmt);
                }
            });
        });
    }
    Ok(())
}

fn join(stmt: &Stmt, facts: &mut Facts, out: &mut Writer<'_>) -> Option<()> {
    let StmtKind::For(each @ Loop { mapping: Mapping::Serial, .. }) = &stmt.kind else {
        return None;
    };
    let [first, second] = &each.body[..] else { return None };
    let [there, back] = [first, second].map(|nest| {
        let effects = Effects::of_stmt(nest, out.program);
        Producer::of(nest, &effects, out.program).filter(|_| !effects.uses.contains(&each.var))
    });
    let (there, back) = (there?, back?);
    let (a, b) = (back.target.array, there.target.array);
    let mut reads = Vec::new();
    walk(&back.body, &mut |stmt| {
        reads.extend(access_of(stmt).filter(|_| there.is_read_by(stmt)).map(|(at, _)| &at.index))
    });
    let is_mostly_inside = out.program[b].shape.iter().enumerate().all(|(axis, extent)| {
        facts.estimate(extent) >= LONG_AXIS || reads.iter().all(|at| at[axis] == reads[0][axis])
    });
    let bytes = facts.estimate(&out.program[a].element_count()) * out.program[a].ty.bytes() as f64;
    let pays = bytes >= LARGE_BYTES
        && is_mostly_inside
        && facts.estimate(&each.count) >= MANY_STEPS
        && (1..=MAX_COPIED).contains(&(reads.len() * size(&there.body)))
        && !contains(&there.body, &is_loop);
    if a == b || !there.inputs.contains(&a) || !pays || each.hints != Hints::default() {
        return None;
    }

    let mut both = vec![second.clone()];
    there.inline_into(&mut both[0], out.program, facts);
    let rounds = (&each.count - 1).maximum(&Index::ZERO).floor_div(&2.into());
    let any = out.non_negative(&rounds - 1);
    let joined = out.nested(|out| {
        let c = out.copy_of(a);
        out.repeat(&each.name, rounds.clone(), Mapping::Serial, |out, _| {
            for stores_to_c in [true, false] {
                let start = out.block.len();
                Renaming::default().copy(&both, out.program, out.block);
                walk_mut(&mut out.block[start..], &mut |stmt| {
                    stmt.parts_mut(|part| match (part, stores_to_c) {
                        (PartMut::Writes(array), true) | (PartMut::Reads(array), false)
                            if *array == a =>
                        {
                            *array = c
                        }
                        _ => {}
                    });
                });
            }
        });
    });
    out.guard(any, joined);
    // The last step leaves `b` as it should be.
    for left in 0..2 {
        let runs = out.non_negative(&each.count - &rounds * 2 - 1 - left);
        let step = out.nested(|out| Renaming::default().copy(&each.body, out.program, out.block));
        out.guard(runs, step);
    }
    Some(())
}
