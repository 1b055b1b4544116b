//! Runs a loop that does something only when a test against its own state passes, as in an insertion
//! into the best few, by making the test for many iterations at once and going to the first that passes.
//!
//! ```text
//! for j in 0..N {                          while at < N {
//!     if x[j] > worst { insert(x[j]); }        let first = the least j of the next 1024 with x[j] > worst;
//! }                                   =>       if there is one { insert(x[first]); }
//!                                              at = the iteration after it, or after them all;
//!                                          }
//! ```
//!
//! It is right if all before the branch writes nothing, and has no check that depends on the state.

use nestrel_dsl::Result;
use nestrel_dsl::ir::*;

use crate::analysis::definitions::Definitions;
use crate::analysis::effects::{Effects, contains, is_loop};
use crate::analysis::facts::Facts;
use crate::analysis::running::Running;
use crate::context::Context;
use crate::edit::{Renaming, Writer, rewrite_serial_loops, with_body};
use crate::machine::WARP;
use crate::prove::dead_code;

/// The iterations that are tested together.
const AHEAD: i128 = 1024;

pub fn run(program: &mut Program, context: &mut Context) -> Result<()> {
    let mut facts = context.facts(program);
    if let Some(machine) = &context.machine {
        with_body(program, |program, body| {
            let ample = machine.ample_threads() / f64::from(WARP);
            rewrite_serial_loops(body, ample, &mut facts, &mut |stmt, facts| {
                skip(stmt, program, facts)
            })
        });
    }
    Ok(())
}

fn skip(stmt: &Stmt, program: &mut Program, facts: &mut Facts) -> Option<Block> {
    let StmtKind::For(each) = &stmt.kind else { return None };
    let (Stmt { kind: StmtKind::If { condition, then, otherwise }, .. }, test) =
        each.body.split_last()?
    else {
        return None;
    };
    let (whole, own) = (Effects::of(&each.body, program), Effects::of(test, program));
    let is_long = facts.estimate(&each.count) >= 2.0 * AHEAD as f64;
    (is_long
        && otherwise.is_empty()
        && own.writes.is_empty()
        && !whole.waits
        && !contains(test, &is_loop))
    .then_some(())?;
    let is_asked = |kind: &StmtKind| match kind {
        StmtKind::For(each) => each.hints != Hints::default(),
        StmtKind::Alloc(array) => program[*array].space != Space::Unplaced,
        _ => false,
    };
    // The state has to be read at the same place in every iteration, as a threshold is.
    let moves = |kind: &StmtKind| {
        matches!(kind, StmtKind::Load { from, .. } if whole.writes.contains(&from.array)
            && from.index.iter().any(|it| it.any_var(&|var| var == each.var || own.defines.contains(&var))))
    };
    let running = Running::of(test, &whole.writes, program);
    let is_threshold = is_ordering(*condition, &Definitions::of(test)) && running.has(*condition);
    let is_private = whole.writes.iter().any(|&it| program[it].space == Space::Private);
    (is_threshold
        && !running.decides_an_end
        && !is_private
        && !contains(test, &moves)
        && !contains(then, &is_asked))
    .then_some(())?;

    let (ahead, last, mut nest) =
        (facts.in_true_scale(AHEAD), facts.counter_range(&each.count).max, Block::new());
    let mut out = Writer::new(program, &mut nest, stmt.at);
    let (next, stop) = (
        out.scalar(&each.name, Type::U64, Space::Unplaced),
        out.scalar("stop", Type::Bool, Space::Unplaced),
    );
    out.store(next.clone(), Scalar::zero(Type::U64).into());
    let is_empty = out.non_negative(-&each.count);
    out.store(stop.clone(), is_empty);
    let body = out.nested(|out| {
        let start = Index::from(out.load(next.clone())).minimum(&last.into());
        let (start, first) = (
            Index::from(out.index(Type::U64, start)),
            out.scalar("first", Type::U32, Space::Unplaced),
        );
        out.store(first.clone(), Scalar::int(Type::U32, ahead).into());
        out.repeat(
            &each.name,
            (&each.count - &start).minimum(&ahead.into()),
            Mapping::Folding,
            |out, step| {
                let mut renaming = Renaming::of(each.var, &start + &step);
                renaming.copy(test, out.program, out.block);
                let (passes, step) = (renaming.value(*condition, out), out.index(Type::U32, step));
                out.fold(Monoid::Op(Op::Min), &[first.array], &[step], passes);
            },
        );
        let first = Index::from(out.load(first)).minimum(&ahead.into());
        let is_found = out.non_negative(-&first + (ahead - 1));
        let taken = out.nested(|out| {
            let counter = out.index(Type::U64, (&start + &first).minimum(&last.into()));
            Renaming::of(each.var, counter.into()).copy(
                &[test, then].concat(),
                out.program,
                out.block,
            );
        });
        out.guard(is_found, taken);
        let after = start + (first + 1).minimum(&ahead.into());
        let (is_done, after) =
            (out.non_negative(&after - &each.count), out.index(Type::U64, after));
        out.store(next.clone(), after);
        out.store(stop.clone(), is_done);
    });
    let var = out.program.new_var(Type::U64);
    out.push(StmtKind::Repeat(Repeat { var, limit: MAX_COUNT.into(), stop: stop.array, body }));
    dead_code::block(&mut nest, program);
    Some(nest)
}

/// Whether a condition is that one value is less than another, and perhaps something else.
fn is_ordering(condition: Value, definitions: &Definitions<'_>) -> bool {
    match definitions.rvalue(condition) {
        Some(Rvalue::Op(Op::Not | Op::And | Op::Or, parts)) => {
            parts.iter().any(|&it| is_ordering(it, definitions))
        }
        found => matches!(found, Some(Rvalue::Op(Op::Lt | Op::Le, _) | Rvalue::NonNegative(_))),
    }
}

#[cfg(test)]
mod tests {
    use crate::testing::only_where_right;

    #[test]
    fn only_the_branch_may_write() {
        let text = "
            fn f<N>(x: [f32; N], best: [f32; 2], seen: [f32; N])
              for i < N
                value = x[i]
                worst = best[1]
                better: bool = Lt(worst, value)
                if better
                  top = best[0]
                  best[1] = top
                  best[0] = value";
        let misses = [
            ("worst = best[1]", "worst = best[1]\n                seen[i] = worst"),
            ("worst = best[1]", "worst = x[0]"),
        ];
        only_where_right(text, &[super::run], "repeat", &misses);
    }
}
