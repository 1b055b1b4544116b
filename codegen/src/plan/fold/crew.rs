//! Shares a row that is too long for one block among several, each of which keeps its stretch in
//! registers through all the loops over it. After each fold they exchange their totals.
//!
//! ```text
//! for i in 0..M {                              for i in 0..M { for s in 0..N / 8192 {     block
//!     for j in 0..N { sum += x[[i, j]]; }          let row = stretch s of x[i];
//!     for j in 0..N {                      =>      sum += what every block of i finds in its row;
//!         y[[i, j]] = x[[i, j]] / sum;             stretch s of y[i] = row / sum;
//! } }                                          } }
//! ```
//!
//! A block waits for later ones, so a whole crew has to fit on the card at once. It gets at most
//! half the places there, and blocks take their numbers as they start.

use std::slice::from_ref;

use nestrel_dsl::ir::*;

use super::chain::Chain;
use super::links::Words;
use super::part::{Part, load};
use super::rows::{Sweep, as_row_loop};
use super::team::{LARGEST_BLOCK, MAX_HELD, Team, vector_of};
use crate::analysis::effects::{Effects, contains, is_loop};
use crate::analysis::facts::Facts;
use crate::context::Context;
use crate::edit::Writer;
use crate::machine::MAX_THREADS;
use crate::prove::dead_code;

/// The threads of a block and the iterations of each, the usual choice first.
const SHAPES: [(i128, i128); 3] = [
    (MAX_THREADS as i128, MAX_HELD),
    (MAX_THREADS as i128, MAX_HELD / 2),
    (MAX_THREADS as i128 / 2, MAX_HELD),
];

/// The body of a band, sorted out.
struct Work {
    /// What every block runs: loops over the row, and what lies between them.
    shared: Block,
    /// What has to do with other arrays that the body writes, and is left to the first block.
    single: Block,
    length: Index,
}

impl Work {
    /// Every array that a loop writes has to be touched only in loops, and if in several, then by
    /// each at the same place for an iteration. Its elements then belong to one block each.
    fn of(body: &[Stmt], program: &Program) -> Option<Self> {
        let (effects, rows) =
            (Effects::of(body, program), Vec::from_iter(body.iter().filter_map(as_row_loop)));
        let length = rows.first()?.count.clone();
        let is_alike = |each: &&Loop| each.count == length && each.hints == Hints::default();
        let updates = contains(body, &|kind| matches!(kind, StmtKind::Atomic { .. }));
        let is_fixed = !length.any_var(&|var| effects.defines.contains(&var));
        (!effects.is_ordered() && !updates && is_fixed && rows.iter().all(is_alike))
            .then_some(())?;

        let mut in_rows = Effects::default();
        rows.iter().for_each(|each| in_rows.merge(Effects::of(&each.body, program)));
        let is_common =
            |array: &ArrayId| program[*array].rank() > 0 || !effects.allocates.contains(array);
        for &array in in_rows.writes.iter().filter(|array| is_common(array)) {
            let users =
                rows.iter().filter(|each| Effects::without_variables(&each.body).touches(array));
            let places: Vec<_> =
                users.map(|each| Some(Sweep::of(each, array, program)?.place)).collect();
            (places.len() == 1 || places.iter().all(|it| it.is_some() && *it == places[0]))
                .then_some(())?;
        }
        let (mut shared, mut single, mut held) = (Block::new(), Block::new(), Effects::default());
        for stmt in body {
            let own = Effects::of_stmt(stmt, program);
            let arrays = || own.reads.iter().chain(&own.writes);
            let follows = !own.uses.is_disjoint(&held.defines);
            if as_row_loop(stmt).is_some() {
                (!follows).then(|| shared.push(stmt.clone()))?;
            } else if contains(from_ref(stmt), &is_loop)
                || arrays().any(|it| is_common(it) && in_rows.writes.contains(it))
            {
                return None;
            } else if follows || arrays().any(|it| effects.writes.contains(it)) {
                // It moves to the end, so it may touch nothing that the others touch or change.
                let is_apart = |it: &ArrayId| {
                    !(effects.allocates.contains(it)
                        || effects.writes.contains(it) && in_rows.touches(*it))
                };
                arrays().all(is_apart).then(|| single.push(stmt.clone()))?;
                held.merge(own);
            } else if own.writes.iter().any(is_common)
                || own.allocates.iter().any(|&it| program[it].space != Space::Unplaced)
            {
                return None;
            } else {
                shared.push(stmt.clone());
            }
        }
        Some(Self { shared, single, length })
    }

    /// Whether it folds, and goes along some array in more than one loop.
    fn reuses_a_row(&self, program: &Program) -> bool {
        let rows: Vec<_> = self.shared.iter().filter_map(as_row_loop).collect();
        let sweeps = |array| {
            rows.iter()
                .filter_map(|each| Sweep::of(each, array, program))
                .filter(Sweep::is_contiguous)
                .count()
        };
        let first = Effects::without_variables(&rows[0].body);
        rows.iter().any(|each| each.mapping == Mapping::Folding)
            && first.reads.union(&first.writes).any(|&array| sweeps(array) > 1)
    }
}

/// The kernel for a band of `outer` loops around `body`, if crews suit it.
pub fn of(
    outer: &[&Loop],
    body: &[Stmt],
    at: SiteId,
    context: &mut Context,
    program: &mut Program,
    facts: &mut Facts,
) -> Option<Chain> {
    let (machine, work) = (context.machine.as_ref()?, Work::of(body, program)?);
    let mut counts = outer.iter().map(|each| &each.count).chain([&work.length]);
    let is_box = counts
        .all(|count| facts.proves(&(count - 1)) && !outer.iter().any(|it| count.mentions(it.var)));
    let points = outer.iter().fold(Index::ONE, |all, each| all * &each.count);
    let (longest, usual) = (facts.range(&work.length).max, facts.estimate(&work.length));
    let stretch = |(threads, share): (i128, i128)| threads * facts.in_true_scale(share);
    let fits = |shape: &(i128, i128)| {
        longest <= stretch(*shape) * i128::from(machine.gpu.multiprocessors).min(shape.0)
    };
    let least = if facts.estimate(&points) < machine.multiprocessors {
        2 * SHAPES[0].0
    } else {
        LARGEST_BLOCK
    };
    let shapes: Vec<_> = SHAPES.into_iter().filter(fits).collect();
    let held = (least * MAX_HELD) as f64;
    let is_long = usual > held || longest as f64 > held && 2.0 * usual > held;
    (is_box && is_long && !shapes.is_empty() && work.reuses_a_row(program)).then_some(())?;
    let shape = *shapes
        .get(context.choices.pick(shapes.len() + 1, 0))
        .filter(|_| !context.choices.on_any_card)?;
    let words = |each: &Loop| {
        let reads = Effects::without_variables(&each.body).reads;
        reads
            .into_iter()
            .filter(|&it| Sweep::of(each, it, program).is_some_and(|it| it.is_contiguous()))
            .map(|it| program[it].ty.bytes().div_ceil(4))
            .sum()
    };
    let words: usize = work.shared.iter().find_map(as_row_loop).map_or(1, words);
    let resident = machine.blocks_holding(shape.0, shape.1 * words as i128);

    let rows = || work.shared.iter().filter_map(as_row_loop);
    let wide = !facts.range(&work.length).fits(Type::I32);
    let parts: Vec<_> = rows()
        .map(|each| Part::of(each, wide, program).filter(|it| !it.found.observed))
        .collect::<Option<_>>()?;
    let lanes = rows().map(|each| vector_of(each, program).0).max()?.min(stretch(shape) / shape.0);
    let (team, size) = (Team { threads: shape.0, lanes }, stretch(shape));
    let (crew, mut words) = (work.length.ceil_div(&size.into()), Words::new(program));
    let links: Vec<_> = parts
        .iter()
        .map(|part| words.links(part, team.threads, [&crew, &points], program))
        .collect();
    let point =
        outer.iter().fold(Index::ZERO, |point, each| point * &each.count + Index::from(each.var));

    let (mut set_up, mut kernel, mut complete) = (Block::new(), Block::new(), true);
    words.clear(&mut Writer::new(program, &mut set_up, at));
    Writer::new(program, &mut kernel, at).repeat(
        &rows().next()?.name,
        &crew * &points,
        Mapping::Blocks,
        |out, _| {
            let member = words.take_chunk(outer, [&crew, &points], facts, out);
            let (start, mut rounds) = (&member * size, Vec::new());
            let count = (&work.length - &start).minimum(&size.into());
            let mut own = out.nested(|out| {
                for stmt in &work.shared {
                    let Some(each) = as_row_loop(stmt) else {
                        out.block.push(stmt.clone());
                        continue;
                    };
                    let (part, mut out) =
                        (&parts[rounds.len()], Writer::new(out.program, out.block, stmt.at));
                    let (totals, mut renaming) = part.accumulators(&mut out);
                    out.repeat(&each.name, count.clone(), each.mapping, |out, step| {
                        renaming.set(each.var, &start + step);
                        renaming.copy(&part.partial, out.program, out.block);
                    });
                    rounds.push(totals);
                }
            });
            team.keep_rows(&mut own, out.program, facts);
            let mut rounds = rounds.iter().zip(parts.iter().zip(&links));
            for stmt in own {
                let row = as_row_loop(&stmt).filter(|each| each.mapping != Mapping::Threads);
                let Some((each, (totals, (part, links)))) =
                    row.and_then(|each| Some((each, rounds.next()?)))
                else {
                    out.block.push(stmt);
                    continue;
                };
                complete &= team.holds(&stmt, facts) && team.share(each, facts, out).is_some();
                if !part.is_empty() {
                    let all = links.exchange(&point, &member, &load(totals, out), facts, out);
                    complete &= all.map(|all| part.append(&part.own(), &all, out)).is_some();
                }
            }
            let is_first = out.non_negative(-&member);
            out.guard(is_first, work.single.clone());
        },
    );
    complete.then_some(())?;
    dead_code::block(&mut kernel, program);
    let how = format!(
        "each over several blocks of {} threads, which hold {size} elements of a row each",
        team.threads
    );
    context.notes.mapped(
        &Vec::from_iter(outer.iter().map(|each| each.name.clone())),
        &program[at],
        &how,
    );
    Some(Chain { set_up, kernel: kernel.pop()?, finish: Block::new() }.with_resident(resident))
}
