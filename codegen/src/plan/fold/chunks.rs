//! Cuts an accumulating loop into chunks that run in parallel, and a short loop over their results.
//! A scan then runs each chunk again, from the total of those before it.
//!
//! ```text
//! for j in 0..N {                          for c in 0..M / 256 { for j in 0..N {
//!     let mut sum = 0.0;                       partial[[c, j]] = the sum of rows 256 * c..;
//!     for i in 0..M { sum += a[[i, j]]; }  } }
//!     s[j] = sum;                      =>  for j in 0..N {
//! }                                            s[j] = the sum of partial[[.., j]];
//!                                          }
//! ```

use nestrel_dsl::ir::*;

use super::part::{Part, at, load, store};
use crate::analysis::band::band;
use crate::analysis::effects::Effects;
use crate::analysis::facts::Facts;
use crate::edit::{Renaming, Writer};

/// The one accumulating loop in `body`, and what comes before it, if that can be run twice.
pub fn candidate<'a>(body: &'a [Stmt], program: &Program) -> Option<(&'a [Stmt], &'a Loop)> {
    let position = body.iter().position(|stmt| stmt.blocks().next().is_some())?;
    let StmtKind::For(each @ Loop { mapping: Mapping::Folding, .. }) = &body[position].kind else {
        return None;
    };
    let (before, inside) =
        (Effects::of(&body[..position], program), Effects::of(&each.body, program));
    let repeatable = before.writes.is_empty() && before.reads.is_disjoint(&inside.writes);
    let only_scalars_cross = before
        .allocates
        .iter()
        .all(|&array| program[array].rank() == 0 || !inside.writes.contains(&array));
    (repeatable && only_scalars_cross && !each.count.any_var(&|var| before.defines.contains(&var)))
        .then_some((&body[..position], each))
}

/// The nests that do the work of `stmt`, whose first `depth` loops are a parallel band around a
/// [`candidate`], with `size` iterations in a chunk.
pub fn split(
    stmt: &Stmt,
    depth: usize,
    size: i128,
    program: &mut Program,
    facts: &Facts,
) -> Option<Block> {
    let cutter = Cutter::new(stmt, depth, size, program, facts)?;
    let Cutter { each, after, part, chunks, points, point, .. } = &cutter;
    let (is_scan, mut nests) = (part.found.observed, Block::new());
    // What follows the loop would have to wait for the second run of its chunks.
    (!is_scan || after.is_empty()).then_some(())?;
    let mut out = Writer::new(program, &mut nests, stmt.at);
    let partials = part.arrays(&(chunks * points), &mut out);
    let starts = is_scan.then(|| part.arrays_of_states(&(chunks * points), &mut out));
    let slot = |arrays, chunk: &Index| at(arrays, &(chunk * points + point));
    cutter.for_each_chunk(&mut out, |out, chunk| {
        let (results, renaming) = part.accumulators(out);
        cutter.run(&part.partial, &renaming, &chunk, out);
        store(&slot(&partials, &chunk), &load(&results, out), out);
    });
    cutter.for_each_point(&mut out, |out| {
        out.repeat(&each.name, chunks.clone(), Mapping::Folding, |out, chunk| {
            let results = load(&slot(&partials, &chunk), out);
            if let Some(starts) = &starts {
                store(&slot(starts, &chunk), &load(&part.own(), out), out);
            }
            part.append(&part.own(), &results, out);
        });
        out.block.extend_from_slice(after);
    });
    if let Some(starts) = &starts {
        cutter.for_each_chunk(&mut out, |out, chunk| {
            let (_, renaming) = part.registers(&load(&slot(starts, &chunk), out), out);
            cutter.run(&each.body, &renaming, &chunk, out);
        });
    }
    Some(nests)
}

/// A nest that is taken apart around its accumulating loop.
pub(super) struct Cutter<'a> {
    pub outer: Vec<&'a Loop>,
    pub before: &'a [Stmt],
    pub each: &'a Loop,
    pub after: &'a [Stmt],
    pub part: Part,
    pub size: i128,
    pub chunks: Index,
    /// How many points the band has, and the number of the present one.
    pub points: Index,
    pub point: Index,
}

impl<'a> Cutter<'a> {
    pub fn new(
        stmt: &'a Stmt,
        depth: usize,
        size: i128,
        program: &mut Program,
        facts: &Facts,
    ) -> Option<Self> {
        let outer = band(stmt, |_, outer| outer.len() < depth);
        let body = outer.last().map_or(std::slice::from_ref(stmt), |each| &each.body);
        let (before, each) = candidate(body, program)?;
        let mut counts = outer.iter().map(|each| &each.count).chain([&each.count]);
        if counts.any(|count| outer.iter().any(|each| count.mentions(each.var))) {
            return None;
        }
        let part = Part::of(each, !facts.range(&each.count).fits(Type::I32), program)?;
        let at_least_zero = |count: &Index| {
            if facts.proves(count) { count.clone() } else { count.maximum(&Index::ZERO) }
        };
        let digit = |point, each: &&Loop| point * &each.count + Index::from(each.var);
        Some(Self {
            chunks: at_least_zero(&each.count).ceil_div(&size.into()),
            points: outer.iter().fold(Index::ONE, |all, each| all * at_least_zero(&each.count)),
            point: outer.iter().fold(Index::ZERO, digit),
            after: &body[before.len() + 1..],
            outer,
            before,
            each,
            part,
            size,
        })
    }

    /// Appends a fresh copy of the band, in which `fill` follows what stood before the loop.
    pub fn for_each_point(&self, out: &mut Writer<'_>, fill: impl FnOnce(&mut Writer<'_>)) {
        let body = out.nested(|out| {
            out.block.extend_from_slice(self.before);
            fill(out);
        });
        let wrap = |body, each: &&Loop| {
            vec![
                crate::edit::for_loop(each.var, &each.name, each.count.clone(), each.mapping, body)
                    .at(out.at),
            ]
        };
        let nest = self.outer.iter().rev().fold(body, wrap);
        Renaming::default().copy(&nest, out.program, out.block);
    }

    fn for_each_chunk(&self, out: &mut Writer<'_>, fill: impl FnOnce(&mut Writer<'_>, Index)) {
        out.repeat(&self.each.name, self.chunks.clone(), Mapping::Parallel, |out, chunk| {
            self.for_each_point(out, |out| fill(out, chunk))
        });
    }

    /// Runs `body` over one chunk.
    fn run(&self, body: &[Stmt], renaming: &Renaming, chunk: &Index, out: &mut Writer<'_>) {
        over_chunk(self.each, chunk, self.size, Mapping::Folding, out, &|out, counter| {
            let mut renaming = renaming.clone();
            renaming.set(self.each.var, counter);
            renaming.copy(body, out.program, out.block);
        });
    }
}

/// Loops over the iterations of one chunk. A whole chunk has a loop of its own, with a fixed count.
pub fn over_chunk(
    each: &Loop,
    chunk: &Index,
    size: i128,
    mapping: Mapping,
    out: &mut Writer<'_>,
    fill: &dyn Fn(&mut Writer<'_>, Index),
) {
    let start = chunk * size;
    whole_or_part(each, &start, size, out, &mut |out, count| match count.as_constant() {
        Some(1) => fill(out, start.clone()),
        _ => out.repeat(&each.name, count, mapping, |out, step| fill(out, &start + step)),
    });
}

/// Has `fill` write the code for the iterations from `start` on, given their number: once for a
/// whole chunk, and once for the last one if that can be shorter.
pub(super) fn whole_or_part(
    each: &Loop,
    start: &Index,
    size: i128,
    out: &mut Writer<'_>,
    fill: &mut dyn FnMut(&mut Writer<'_>, Index),
) {
    if each.count.exact_div(&size.into()).is_some() {
        return fill(out, size.into());
    }
    let condition = out.non_negative(&each.count - start - size);
    let then = out.nested(|out| fill(out, size.into()));
    let otherwise = out.nested(|out| fill(out, (&each.count - start).minimum(&size.into())));
    out.push(StmtKind::If { condition, then, otherwise });
}
