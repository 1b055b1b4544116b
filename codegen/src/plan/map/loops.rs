//! Changes to the loops inside a band that suit them to the threads that will run them.

use nestrel_dsl::ir::*;

use crate::analysis::band::band;
use crate::analysis::effects::{access_of, contains, is_loop};
use crate::analysis::facts::Facts;
use crate::analysis::work::size;
use crate::edit::{Renaming, Writer, rewrite_downwards, rewrite_upwards, unroll};
use crate::plan::fold::rows::align_rows;

/// The bytes that a thread loads for one batch of steps, and the most statements for those.
const BATCH_BYTES: usize = 256;
const MAX_STATEMENTS: usize = 640;
/// A block has few threads to spare for an accumulating loop this long.
const LONG: f64 = 64.0;
/// A shorter row than this spends more time on combining its threads' results than on its terms.
const FULL_ROW: i128 = 1024;

/// Writes out each long recurrence in batches of steps. A thread then asks for a batch's inputs all
/// at once, and along a row it reads and writes whole cache lines.
///
/// ```text
/// for j in 0..N { s = f(s, x[j]); }   =>   for j in (0..N).step_by(32) { 32 steps }, and the rest
/// ```
pub fn batch_recurrences(block: &mut Block, program: &mut Program, facts: &mut Facts) {
    rewrite_upwards(block, facts, &mut |stmt, facts, out| {
        let StmtKind::For(each @ Loop { mapping: Mapping::Serial, .. }) = &stmt.kind else {
            return out.push(stmt);
        };
        let loads = each
            .body
            .iter()
            .filter_map(access_of)
            .filter(|(it, writes)| !writes && program[it.array].rank() > 0);
        let bytes: usize = loads.map(|(it, _)| program[it.array].ty.bytes()).sum();
        let steps = (BATCH_BYTES / bytes.max(8)).min(MAX_STATEMENTS / size(&each.body).max(1));
        let steps = 1 << steps.max(1).ilog2();
        if bytes == 0
            || steps <= 8
            || contains(&each.body, &is_loop)
            || facts.estimate(&each.count) < 8.0 * steps as f64
        {
            return out.push(stmt);
        }
        unroll::by(each, steps, &mut Writer::new(program, out, stmt.at));
    });
}

/// Makes one loop of each nest over a row, and has loops over nearly the same row run over the same.
///
/// A nest of folds is joined if its inner loops are each too short to share among a block's threads,
/// or if another nest goes over as many points. A parallel nest is joined only for the second reason.
///
/// ```text
/// for n in 0..N { for i in 0..10 { sum += f(n, i); } }  =>  for e in 0..10 * N { sum += f(e / 10, e % 10); }
/// ```
pub fn join_rows(block: &mut Block, program: &mut Program, facts: &mut Facts) {
    let whole = |stmt: &Stmt| {
        let loops = nest(stmt, facts, &|_| true);
        Some((loops.first()?.mapping, points(&loops)))
            .filter(|_| loops.last().is_some_and(|it| !contains(&it.body, &is_loop)))
    };
    let rows: Vec<_> = block.iter().filter_map(whole).collect();
    let is_repeated = |count: &Index| {
        let same = || rows.iter().filter(|row| row.1 == *count);
        same().count() > 1 && same().any(|row| row.0 == Mapping::Folding)
    };
    rewrite_downwards(block, facts, &mut |stmt, facts, out| {
        let mut loops = nest(&stmt, facts, &|_| true);
        if !is_repeated(&points(&loops)) {
            let is_short =
                |each: &Loop| each.count.as_constant().is_some_and(|count| count < FULL_ROW);
            loops = nest(&stmt, facts, &is_short);
            loops.retain(|each| each.mapping == Mapping::Folding);
        }
        let ([first, .., last], count) = (&loops[..], points(&loops)) else {
            return out.push(stmt);
        };
        if contains(&last.body, &is_loop)
            || facts.estimate(&count) < LONG
            || facts.range(&count).max > MAX_COUNT
        {
            return out.push(stmt);
        }
        Writer::new(program, out, stmt.at).repeat(
            &first.name,
            count,
            first.mapping,
            |out, mut rest| {
                let mut renaming = Renaming::default();
                for each in loops[1..].iter().rev() {
                    renaming.set(each.var, rest.floor_mod(&each.count));
                    rest = rest.floor_div(&each.count);
                }
                renaming.set(first.var, rest);
                renaming.copy(&last.body, out.program, out.block);
            },
        );
    });
    align_rows(block, program);
}

fn points(loops: &[&Loop]) -> Index {
    loops.iter().fold(Index::ONE, |count, each| count * &each.count)
}

/// The box of loops from `stmt` on that all fold or are all parallel, of which the inner ones `suit`.
fn nest<'a>(stmt: &'a Stmt, facts: &Facts, suits: &dyn Fn(&Loop) -> bool) -> Vec<&'a Loop> {
    band(stmt, |each, outer| {
        let is_inner = |first: &&Loop| {
            first.mapping == each.mapping
                && suits(each)
                && facts.proves(&(&each.count - 1))
                && !outer.iter().any(|it| each.count.mentions(it.var))
        };
        matches!(each.mapping, Mapping::Folding | Mapping::Parallel)
            && each.hints == Hints::default()
            && outer.first().is_none_or(is_inner)
    })
}
