//! Gives a block several points of a band whose long sums load the same values, as those of the gradient
//! for a small filter do.
//!
//! ```text
//! for c in 0..6 { for p in 0..5 {                    for p in 0..5 {
//!     for i in 0..N { s += d[[c, i]] * x[i + p] } =>     for i in 0..N { s0 += d[[0, i]] * x[i + p]; .. s5 += .. }
//! } }                                                }
//! ```

use nestrel_dsl::ir::*;

use super::Mapper;
use super::loops::join_rows;
use crate::analysis::band::free_band;
use crate::analysis::effects::{Effects, contains, is_loop, is_register};
use crate::analysis::layout::offset;
use crate::analysis::work::{size, work};
use crate::edit::jam::lockstep;
use crate::edit::{Renaming, Writer, for_loop, rewrite_upwards};
use crate::plan::fold::chunks;

/// The most sums that a thread holds, and the most statements for one.
const MAX_SUMS: i128 = 32;
const MAX_STATEMENTS: usize = 48;
/// A shorter sum does not repay the combining of so many, and fewer terms in all leave the card idle. Nor
/// does one below the square of the number of points, which can then be tiled as they are.
const LONG: f64 = 16_384.0;
const MANY_TERMS: f64 = 1.6e7;

impl Mapper<'_> {
    /// The nest with as many of its short axes written out as there is room for.
    pub(super) fn points_together(&mut self, stmt: &Stmt) -> Option<Block> {
        let loops = free_band(stmt);
        let body = &loops.last().filter(|it| size(&it.body) <= MAX_STATEMENTS)?.body;
        let points: f64 = loops.iter().map(|it| self.facts.estimate(&it.count)).product();
        let work = work(body, self.program, self.facts);
        (work >= LONG.max(points * points) && work * points >= MANY_TERMS).then_some(())?;
        chunks::candidate(body, self.program)?;
        let (mut point, mark) = (body.clone(), self.facts.mark());
        loops.iter().for_each(|each| self.facts.count(each.var, &each.count));
        self.unmask(&mut point);
        join_rows(&mut point, self.program, self.facts);
        self.facts.leave(mark);
        let (_, sum) = chunks::candidate(&point, self.program)?;
        let is_regular = |each: &&Loop| {
            each.hints == Hints::default() && !loops.iter().any(|it| each.count.mentions(it.var))
        };
        let writes = Vec::from_iter(Effects::of(&sum.body, self.program).writes);
        let is_plain = loops.iter().chain([&sum]).all(is_regular)
            && !contains(&sum.body, &is_loop)
            && !Effects::of(body, self.program).is_ordered()
            && matches!(writes[..], [only] if is_register(&self.program[only]));
        let length = self.facts.estimate(&sum.count);
        (is_plain && length >= LONG.max(points * points) && points * length >= MANY_TERMS)
            .then_some(())?;

        let is_shared_along = |each: &Loop| {
            contains(&sum.body, &|kind| {
                let StmtKind::Load { from, .. } = kind else { return false };
                let follows = |each: &Loop| from.index.iter().any(|it| it.mentions(each.var));
                follows(sum) && !follows(each)
            })
        };
        // The first axis and the last ones mostly belong to different factors.
        let (mut lanes, mut rest, mut names) =
            (vec![Renaming::default()], loops.clone(), Vec::new());
        for each in loops[..1].iter().chain(loops[1..].iter().rev()) {
            if let Some(count @ 2..) = each.count.as_constant()
                && count <= MAX_SUMS / lanes.len() as i128
                && is_shared_along(each)
            {
                let with = |lane: &Renaming, point: i128| {
                    let mut lane = lane.clone();
                    lane.set(each.var, point.into());
                    lane
                };
                lanes = lanes
                    .iter()
                    .flat_map(|lane| (0..count).map(|point| with(lane, point)))
                    .collect();
                rest.retain(|it| it.var != each.var);
                names.push(each.name.clone());
            }
        }
        (lanes.len() > 1).then_some(())?;
        self.context.notes.mapped(
            &names,
            &self.program[stmt.at],
            "together, as their sums share loads",
        );
        let mut all = Block::new();
        lockstep(&point, &mut lanes, self.program, &mut all);
        let around = |body, each: &&Loop| {
            vec![for_loop(each.var, &each.name, each.count.clone(), each.mapping, body).at(stmt.at)]
        };
        Some(rest.iter().rev().fold(all, around))
    }

    /// Loads what lies within its array in any case, so that points with different masks can share it.
    fn unmask(&mut self, block: &mut Block) {
        let (program, filled) = (&mut *self.program, &self.filled);
        rewrite_upwards(block, self.facts, &mut |stmt, facts, out| match stmt.kind {
            StmtKind::Load { var, from, mask: mask @ Value::Var(_) }
                if filled.contains(&from.array)
                    && program[from.array].strides.is_empty()
                    && facts.proves_below(
                        &offset(&from, program),
                        &program[from.array].element_count(),
                    ) =>
            {
                let out = &mut Writer::new(program, out, stmt.at);
                let operands = vec![mask, out.load(from), Scalar::zero(var.ty).into()];
                out.push(StmtKind::Let { var, value: Rvalue::Op(Op::Select, operands) });
            }
            _ => out.push(stmt),
        });
    }
}
