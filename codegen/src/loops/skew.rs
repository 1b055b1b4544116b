//! Runs two or three serial loops as wavefronts: one serial loop over the fronts, and parallel loops
//! over the points of each.
//!
//! ```text
//! for i in 1..M {                                     for front in 2..M + N - 1 {
//!     for j in 1..N {                           =>        for each i and j with i + j == front {
//!         a[[i, j]] = a[[i - 1, j]] + a[[i, j - 1]];          a[[i, j]] = ..;
//! }   }                                               }   }
//! ```
//!
//! Where the body of a loop is several loops and statements, they are first laid end to end as one
//! loop. A factorisation that goes row by row then has a point for each element of its matrix.

use nestrel_dsl::Result;
use nestrel_dsl::ir::*;

use super::tile_fronts;
use crate::analysis::band::band;
use crate::analysis::dependence::Dependences;
use crate::analysis::effects::{Effects, access_of, for_each_use};
use crate::analysis::facts::Facts;
use crate::analysis::region::{constraints, range};
use crate::context::Context;
use crate::edit::{Renaming, Writer, for_loop, rewrite_serial_loops, with_body};

/// The most fronts by which one step of a loop may move.
const MAX_SLOPE: i128 = 8;
/// Fronts of fewer points than this are not worth having.
const NARROW: f64 = 8.0;

pub fn run(program: &mut Program, context: &mut Context) -> Result<()> {
    // The CPU has too few cores to make up for walking its arrays diagonally.
    if context.target.gpu().is_none() {
        return Ok(());
    }
    let (mut facts, is_on_chip) = (context.facts(program), context.is_on_chip);
    with_body(program, |program, body| {
        rewrite_serial_loops(
            body,
            context.ample_workers() / 4.0,
            &mut facts,
            &mut |stmt, facts| {
                let effects = Effects::of_stmt(stmt, program);
                if effects.waits || effects.repeats {
                    return None;
                }
                let is_alone = facts.most_workers() == 1 && !is_on_chip;
                if let Some(tiles) =
                    is_alone.then(|| tile_fronts::write(stmt, program, facts)).flatten()
                {
                    return Some(tiles);
                }
                let outer = band(stmt, |each, outer| outer.len() < 2 && is_held(each));
                (1..=outer.len()).rev().find_map(|depth| {
                    let nest = perfect(&outer[..depth], &effects, stmt.at, program, facts)?;
                    let loops = band(&nest, |_, outer| outer.len() <= depth);
                    let front = fronts(&nest, &loops, program, facts)?;
                    write(&loops, &front, stmt.at, program, facts)
                })
            },
        );
    });
    Ok(())
}

fn is_held(each: &Loop) -> bool {
    each.mapping == Mapping::Serial && each.hints == Hints::default()
}

/// The statements of `body` that any point can repeat for itself, and the others in the shortest
/// runs between which no value or temporary passes.
fn runs(body: &[Stmt], nest: &Effects, program: &Program) -> (Block, Vec<Block>) {
    let (mut common, mut runs) = (Block::new(), Vec::<(Block, Effects)>::new());
    for stmt in body {
        let mut repeatable = match &stmt.kind {
            StmtKind::Let { .. } => true,
            StmtKind::Load { from, .. } => {
                !nest.writes.contains(&from.array) && !nest.allocates.contains(&from.array)
            }
            _ => false,
        };
        for_each_use(stmt, program, &mut |var| {
            repeatable &= !runs.iter().any(|(_, run)| run.defines.contains(&var))
        });
        if repeatable {
            common.push(stmt.clone());
            continue;
        }
        let mut effects = Effects::of_stmt(stmt, program);
        let feeds = |(_, run): &(Block, Effects)| {
            !run.defines.is_disjoint(&effects.uses)
                || run.allocates.iter().any(|&array| effects.touches(array))
        };
        let mut joined = Block::new();
        for (block, earlier) in runs.split_off(runs.iter().position(feeds).unwrap_or(runs.len())) {
            joined.extend(block);
            effects.merge(earlier);
        }
        joined.push(stmt.clone());
        runs.push((joined, effects));
    }
    (common, runs.into_iter().map(|(block, _)| block).collect())
}

/// `outer` around one more loop, which goes through all of their body in order.
fn perfect(
    outer: &[&Loop],
    nest: &Effects,
    at: SiteId,
    program: &mut Program,
    facts: &mut Facts,
) -> Option<Stmt> {
    let body = &outer.last()?.body;
    let (mut point, runs) = runs(body, nest, program);
    let as_loop = |run: &[Stmt]| match run {
        [Stmt { kind: StmtKind::For(each), .. }] if each.hints == Hints::default() => {
            Some(each.clone())
        }
        _ => None,
    };
    let name = runs.iter().filter_map(|run| as_loop(run)).find(is_held)?.name;
    let together = runs.chunk_by(|a, b| as_loop(a).is_none() && as_loop(b).is_none());
    let pieces: Vec<_> = together.map(|runs| (as_loop(&runs[0]), runs.concat())).collect();
    let counts: Vec<_> = pieces
        .iter()
        .map(|(each, _)| each.as_ref().map_or(Index::ONE, |it| it.count.clone()))
        .collect();

    let (mark, inside) = (facts.mark(), Effects::of(body, program).defines);
    outer.iter().for_each(|each| facts.count(each.var, &each.count));
    let adds_up = pieces.len() == 1 || counts.iter().all(|count| facts.proves(count));
    facts.leave(mark);
    let is_check = |stmt: &Stmt| matches!(stmt.kind, StmtKind::Check(_));
    if !adds_up
        || body.iter().any(is_check)
        || counts.iter().any(|count| count.any_var(&|var| inside.contains(&var)))
    {
        return None;
    }

    let (counter, total) =
        (program.new_var(Type::U64), counts.iter().fold(Index::ZERO, |a, b| a + b));
    let (mut end, mut rest) = (total.clone(), None);
    for ((each, code), count) in pieces.into_iter().zip(counts).rev() {
        let start = &end - count;
        let then = match each {
            Some(each) => Writer::new(program, &mut point, at).nested(|out| {
                Renaming::of(each.var, Index::from(counter) - &start).copy(
                    &each.body,
                    out.program,
                    out.block,
                )
            }),
            None => code,
        };
        rest = Some(match rest {
            None => then,
            Some(otherwise) => Writer::new(program, &mut point, at).nested(|out| {
                let condition = out.non_negative(&end - 1 - Index::from(counter));
                out.push(StmtKind::If { condition, then, otherwise });
            }),
        });
        end = start;
    }
    point.extend(rest?);
    let wrap = |inner: Stmt, each: &&Loop| {
        for_loop(each.var, &each.name, each.count.clone(), Mapping::Serial, vec![inner]).at(at)
    };
    Some(
        outer
            .iter()
            .rev()
            .fold(for_loop(counter, &name, total, Mapping::Serial, point).at(at), wrap),
    )
}

/// The number of each point's front, which rises along every dependence. The last counter has the
/// slope 1 in it, and each other the least that will do.
fn fronts(nest: &Stmt, loops: &[&Loop], program: &Program, facts: &mut Facts) -> Option<Index> {
    let (mark, mut widths) = (facts.mark(), Vec::new());
    for each in loops {
        widths.push(facts.estimate(&each.count));
        facts.count(each.var, &each.count);
    }
    facts.leave(mark);
    let longest = widths.iter().copied().fold(1.0, f64::max);
    if widths.iter().product::<f64>() / longest < NARROW {
        return None;
    }
    let dependences = Dependences::of(nest, program, facts)?;
    let (last, outer) = loops.split_last()?;
    let mut front = Index::from(last.var);
    for (level, each) in outer.iter().enumerate().rev() {
        let mut slope = 0;
        for pair in dependences.pairs() {
            let falls = |slope: i128| [-(&front + Index::from(each.var) * slope)];
            while dependences.is_carried(pair, level, &falls(slope), facts) {
                slope = Some(slope + 1).filter(|&slope| slope <= MAX_SLOPE)?;
            }
        }
        front = front + Index::from(each.var) * slope;
    }
    Some(front)
}

/// The loop over the fronts, with a parallel loop in it for each of `loops` but the last.
fn write(
    loops: &[&Loop],
    front: &Index,
    at: SiteId,
    program: &mut Program,
    facts: &mut Facts,
) -> Option<Block> {
    let ((last, outer), number) = (loops.split_last()?, program.new_var(Type::U64));
    let solved = Index::from(number) + Index::from(last.var) - front;
    let mut region: Vec<_> =
        constraints(loops.iter().copied()).iter().map(|it| it.with(last.var, &solved)).collect();
    let mut outer = outer.to_vec();
    let stride = |each: &Loop| stride(&last.body, each.var, (last.var, &solved), program, facts);
    outer.sort_by(|a, b| stride(b).total_cmp(&stride(a)));
    let counters: Vec<_> = outer.iter().map(|each| each.var).collect();
    let (first, fronts) = range(&region, number, &counters, facts)?;
    // Fronts before the first would be empty, and a count without a bound might be too.
    let fronts = first + fronts;
    if fronts.any_var(&|var| facts.range_of(var).max > MAX_COUNT) {
        return None;
    }

    let mark = facts.mark();
    facts.count(number, &fronts);
    let ranges = counters.iter().map(|&var| {
        let others: Vec<_> = counters.iter().copied().filter(|&other| other != var).collect();
        range(&region, var, &others, facts)
    });
    let ranges: Option<Vec<_>> = ranges.collect();
    facts.leave(mark);
    let (mut renaming, mut axes) = (Renaming::default(), Vec::new());
    for (each, (first, count)) in outer.iter().zip(ranges?) {
        let step = program.new_var(Type::U64);
        renaming.set(each.var, first + Index::from(step));
        axes.push((step, &each.name, count));
    }
    renaming.set(last.var, renaming.index(&solved));
    // The range of a lone counter is exact, but two make a box around the front.
    let mentioned =
        |constraint: &Index| counters.iter().filter(|&&it| constraint.mentions(it)).count();
    region.retain(|constraint| mentioned(constraint) != 1);

    let mut point = Block::new();
    let mut out = Writer::new(program, &mut point, at);
    let inside = out.all_non_negative(region.iter().map(|constraint| renaming.index(constraint)));
    let body = out.nested(|out| renaming.copy(&last.body, out.program, out.block));
    out.guard(inside, body);
    let wrap = |body, (var, name, count): (Var, &std::sync::Arc<str>, Index)| {
        vec![for_loop(var, name, count, Mapping::Parallel, body).at(at)]
    };
    let points = axes.into_iter().rev().fold(point, wrap);
    Some(vec![for_loop(number, "wavefront", fronts, Mapping::Serial, points).at(at)])
}

/// About how far apart the stores of neighbours along `var` lie, once `last` has been replaced.
fn stride(body: &[Stmt], var: Var, last: (Var, &Index), program: &Program, facts: &Facts) -> f64 {
    let mut farthest = 0.0f64;
    walk(body, &mut |stmt| {
        if let Some((to, true)) = access_of(stmt)
            && let Some((slope, _)) =
                program[to.array].offset(&to.index).with(last.0, last.1).linear_in(var)
        {
            farthest = farthest.max(facts.estimate(&slope.maximum(&-&slope)));
        }
    });
    farthest
}
