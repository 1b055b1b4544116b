//! Finds the ragged loop of a band, and writes the band's body for those who run a row.

use std::slice::from_ref;

use nestrel_dsl::ir::*;

use super::PIECE;
use crate::analysis::effects::{Effects, access_of, contains, is_loop};
use crate::analysis::facts::Facts;
use crate::analysis::layout::{offset, walks_along};
use crate::edit::{Renaming, Writer, expand_folds, serialise, unroll};
use crate::plan::fold::part::Part;

/// The steps that a thread loads at once, where it takes the last few one by one, and where it masks them.
const BATCH: [i128; 2] = [4, 6];

/// A band's body, around its ragged loop.
pub struct Row {
    /// The positions of the branches that lead to the block in which the length becomes known, and
    /// the position there from which it is.
    path: Vec<usize>,
    cut: usize,
    pub each: Loop,
}

impl Row {
    pub fn of(body: &[Stmt], program: &Program, facts: &mut Facts) -> Option<Self> {
        let inner = Effects::of(body, program);
        let is_placed = |kind: &StmtKind| match kind {
            StmtKind::For(each) => each.hints != Hints::default(),
            StmtKind::Alloc(array) => {
                program[*array].space != Space::Unplaced || program[*array].rank() > 0
            }
            _ => false,
        };
        (!inner.waits && !contains(body, &is_placed)).then_some(())?;
        let mark = facts.mark();
        let found = ragged_loop(body, &inner, facts);
        facts.leave(mark);
        let (each, mut block, mut path) = (found?.clone(), body, Vec::new());
        loop {
            let defines = |stmt: &Stmt| {
                let own = Effects::of_stmt(stmt, program).defines;
                each.count.any_var(&|var| own.contains(&var))
            };
            let last = block.iter().rposition(defines)?;
            let before = Effects::of(&block[..last], program);
            (before.writes.is_subset(&inner.allocates) && !contains(&block[..last], &is_loop))
                .then_some(())?;
            match &block[last].kind {
                StmtKind::If { then, otherwise, .. }
                    if last + 1 == block.len() && otherwise.is_empty() =>
                {
                    block = then
                }
                StmtKind::Let { .. } | StmtKind::Load { .. } => {
                    return Some(Self { path, cut: last + 1, each });
                }
                _ => return None,
            }
            path.push(last);
        }
    }

    /// The elements of the largest array that the loop walks along.
    pub fn entries(&self, program: &Program, facts: &Facts) -> Index {
        let mut all = vec![Index::ZERO];
        walk(&self.each.body, &mut |stmt| {
            let walked =
                access_of(stmt).filter(|it| walks_along(&offset(it.0, program), self.each.var));
            all.extend(walked.map(|it| program[it.0.array].element_count()));
        });
        all.into_iter()
            .max_by(|a, b| facts.estimate(a).total_cmp(&facts.estimate(b)))
            .unwrap_or_default()
    }

    /// The loop as parts, if they may run after what comes before it, and that again after them.
    pub fn part(&self, body: &[Stmt], program: &mut Program, facts: &Facts) -> Option<Part> {
        let before = Effects::of(&self.replaced(body, true, Block::new()), program);
        let part = Part::of(&self.each, !facts.range(&self.each.count).fits(Type::I32), program)?;
        let is_apart = before.writes.is_empty()
            && before.reads.is_disjoint(&Effects::of(&self.each.body, program).writes);
        (is_apart && !part.found.observed).then_some(part)
    }

    /// `body` with `code` in the place of the loop, and perhaps `ending` there.
    pub fn replaced(&self, body: &[Stmt], ending: bool, code: Block) -> Block {
        let is_own =
            |kind: &StmtKind| matches!(kind, StmtKind::For(each) if each.var == self.each.var);
        let Some(at) = body.iter().position(|stmt| contains(from_ref(stmt), &is_own)) else {
            return body.to_vec();
        };
        let middle = match &body[at].kind {
            StmtKind::If { condition, then, otherwise } => {
                let (then, otherwise) = (
                    self.replaced(then, ending, code),
                    if ending { Block::new() } else { otherwise.clone() },
                );
                vec![StmtKind::If { condition: *condition, then, otherwise }.at(body[at].at)]
            }
            _ => code,
        };
        [&body[..at], &middle, if ending { &[] } else { &body[at + 1..] }].concat()
    }

    /// `body` for one thread, which leaves a row that is longer than `limit` to `defer`. Masks need more
    /// registers, and save time where the data `is_far`, beyond the caches.
    pub fn for_thread(
        &self,
        body: &[Stmt],
        (limit, is_far): (i128, bool),
        out: &mut Writer<'_>,
        defer: &dyn Fn(&mut Writer<'_>),
    ) -> Block {
        let mut body = body.to_vec();
        let block = self
            .path
            .iter()
            .fold(&mut body, |block, &at| block[at].blocks_mut().next().expect("it is a branch"));
        let mut then = block.split_off(self.cut);
        serialise(&mut then);
        expand_folds(&mut then, out.program);
        self.batch(&mut then, is_far, out.program);
        let mut out = Writer::new(out.program, block, out.at);
        let (condition, otherwise) =
            (out.non_negative(-&self.each.count + limit), out.nested(defer));
        out.push(StmtKind::If { condition, then, otherwise });
        body
    }

    fn batch(&self, block: &mut Block, is_masked: bool, program: &mut Program) {
        for mut stmt in std::mem::take(block) {
            match &stmt.kind {
                StmtKind::For(each)
                    if each.var == self.each.var && !contains(&each.body, &is_loop) =>
                {
                    let (mut out, batch) =
                        (Writer::new(program, block, stmt.at), BATCH[usize::from(is_masked)]);
                    if !is_masked {
                        unroll::by(each, batch, &mut out);
                        continue;
                    }
                    let rounds = each.count.ceil_div(&batch.into());
                    out.repeat(&each.name, rounds, Mapping::Serial, |out, round| {
                        let steps =
                            (0..batch).map(|it| Renaming::of(each.var, &round * batch + it));
                        unroll::those_that_exist(each, &each.body, steps.collect(), out)
                    })
                }
                _ => {
                    stmt.blocks_mut().for_each(|inner| self.batch(inner, is_masked, program));
                    block.push(stmt);
                }
            }
        }
    }

    /// `body` for a team, which shares the loop.
    pub fn for_team(&self, body: &[Stmt]) -> Block {
        let mut body = body.to_vec();
        walk_mut(&mut body, &mut |stmt| {
            if let StmtKind::For(each) = &mut stmt.kind
                && each.var == self.each.var
            {
                each.hints.mapping = Some(Mapping::Threads);
            }
        });
        body
    }
}

/// The first loop outside all others that threads could share, and whose length is data and may be great.
fn ragged_loop<'a>(block: &'a [Stmt], inner: &Effects, facts: &mut Facts) -> Option<&'a Loop> {
    block.iter().find_map(|stmt| {
        facts.pass(stmt);
        match &stmt.kind {
            StmtKind::For(each) => {
                let is_data = each.count.any_var(&|var| inner.defines.contains(&var));
                (is_data && each.mapping != Mapping::Serial && facts.range(&each.count).max > PIECE)
                    .then_some(each)
            }
            StmtKind::If { then, .. } => ragged_loop(then, inner, facts),
            _ => None,
        }
    })
}
