//! Maps statements that the threads of one block run together.

use nestrel_dsl::Result;
use nestrel_dsl::ir::*;

use super::loops::join_rows;
use super::placement::{outermost, span};
use super::{Mapper, asks};
use crate::analysis::band::{band, free_band};
use crate::analysis::effects::{Effects, contains};
use crate::analysis::work::work;
use crate::edit::band::Band;
use crate::edit::{Writer, serialise};
use crate::machine::{BARRIER, MAX_THREADS, STAYING_THREADS, STEP, UNCOALESCED};
use crate::plan::fold::chunks;
use crate::plan::fold::team::Team;
use crate::plan::tile::Worker;

/// An accumulating loop shorter than this is quicker on one thread than shared.
pub const SHORT: f64 = 12.0;
/// Threads that each walk a loop this long no longer share cache lines.
const LONG: f64 = 64.0;
/// The most chunks into which a block cuts a fold.
const MAX_CHUNKS: i128 = 256;

impl Mapper<'_> {
    /// Maps the body of a kernel that has about this many `blocks`.
    pub(super) fn whole_block(&mut self, body: &mut Block, blocks: f64) -> Result<()> {
        let few = self
            .context
            .machine
            .as_ref()
            .is_some_and(|machine| blocks < 4.0 * machine.multiprocessors);
        join_rows(body, self.program, self.facts);
        self.team = Team::for_body(body, few, self.program, self.facts);
        if let Some(team) = self.team.as_mut().filter(|_| self.is_staying) {
            // A row that needs few threads would leave most of a block that stays idle.
            self.needs_launch |= blocks > 1.0 && !few && team.threads < MAX_THREADS.into();
            team.threads = STAYING_THREADS.into();
        }
        self.in_block(body)
    }

    pub(super) fn in_block(&mut self, block: &mut Block) -> Result<()> {
        if let Some(team) = self.team {
            team.keep_rows(block, self.program, self.facts);
        }
        for mut stmt in std::mem::take(block) {
            self.facts.pass(&stmt);
            if crate::analysis::band::is_threads(&stmt.kind) {
                block.push(stmt);
            } else if !self.share(&stmt, block)? {
                if let StmtKind::For(each) = &mut stmt.kind {
                    each.mapping = Mapping::Serial;
                }
                self.nested(&mut stmt, Self::in_block)?;
                block.push(stmt);
            }
        }
        Ok(())
    }

    /// Shares out `stmt` among the threads, or gives `false` if each should run through it.
    fn share(&mut self, stmt: &Stmt, out: &mut Block) -> Result<bool> {
        let StmtKind::For(each) = &stmt.kind else { return Ok(false) };
        if asks(&stmt.kind, Mapping::Blocks) {
            return self.refuse(stmt.at, "this `#[blocks]` loop is inside a block already; nest the `#[blocks]` loops directly in one another, around any `#[shared]` or `#[private]` array");
        }
        let asked = asks(&stmt.kind, Mapping::Threads) && each.mapping == Mapping::Parallel;
        let loops = match asked {
            true => band(stmt, |each, _| {
                each.hints.mapping == Some(Mapping::Threads) && each.mapping == Mapping::Parallel
            }),
            false => free_band(stmt),
        };
        let needs_block = contains(&loops.last().unwrap_or(&each).body, &|kind| {
            asks(kind, Mapping::Threads)
                || asks(kind, Mapping::Blocks)
                || self.is_on_chip(kind, &[Space::Shared])
        });
        let writes = Effects::of_stmt(stmt, self.program).writes;
        let private = writes.iter().any(|&array| self.program[array].space == Space::Private);
        if asked && needs_block {
            return self.refuse(stmt.at, "one thread runs the body of this `#[threads]` loop, so it can hold no `#[shared]` array, and no other `#[threads]` or `#[blocks]` loop unless that stands alone in it");
        } else if asked && private {
            return self.refuse(stmt.at, "this `#[threads]` loop writes a `#[private]` array declared outside it, which other threads cannot see; make it `#[shared]`");
        } else if asked {
            let mut band = Band::take(stmt, loops.len(), self.program, self.facts);
            self.context.notes.mapped(
                &band.names(),
                &self.program[stmt.at],
                "over the threads of the block",
            );
            serialise(&mut band.body);
            let mut nest = band.into_nest(Mapping::Threads);
            if let StmtKind::For(shared) = &mut nest.kind {
                shared.hints.in_turns = each.hints.in_turns;
            }
            out.push(nest);
        } else if needs_block || private {
            return Ok(false);
        } else if !self.share_row(stmt, each, out) {
            if loops.is_empty() {
                return Ok(false);
            }
            match self.chunks_for_the_team(stmt, &loops) {
                Some(mut nests) => self.in_block(&mut nests).map(|()| out.extend(nests))?,
                None => self.spread(stmt, loops.len(), Worker::Block, out),
            }
        }
        Ok(true)
    }

    /// The nests that do the work of a band of `loops` that has too few points for the block's
    /// threads, by cutting the long fold in it.
    fn chunks_for_the_team(&mut self, stmt: &Stmt, loops: &[&Loop]) -> Option<Block> {
        let (_, fold) = chunks::candidate(&loops.last()?.body, self.program)?;
        let points: f64 = loops.iter().map(|each| self.facts.estimate(&each.count)).product();
        // Each thread takes a few neighbouring points.
        let (ways, length) =
            (4.0 * self.team?.threads as f64 / points, self.facts.estimate(&fold.count));
        (ways >= 8.0 && length >= ways.max(LONG) * SHORT).then_some(())?;
        let size =
            self.facts.in_true_scale(((length / ways).max(LONG) as u64).next_power_of_two().into());
        let most = self.facts.range(&fold.count).max;
        (size < most && most / size <= MAX_CHUNKS)
            .then(|| chunks::split(stmt, loops.len(), size, self.program, self.facts))?
    }

    fn share_row(&mut self, stmt: &Stmt, each: &Loop, out: &mut Block) -> bool {
        let Some(team) = self.team else { return false };
        let (length, mut inner) = (self.facts.estimate(&each.count), 0.0f64);
        let mark = self.facts.enter(stmt, 0);
        let starts = outermost(&each.body, self.facts, &mut |points| inner = inner.max(points));
        // Either each thread takes whole iterations, or all share the loops in each and then meet.
        let (threads, alone) = (team.threads as f64, work(&each.body, self.program, self.facts));
        let by_iterations =
            (length / threads).ceil() * alone * STEP * if inner < LONG { 1.0 } else { UNCOALESCED };
        let by_inner_loops = length
            * (span(&each.body, threads, self.program, self.facts) * STEP + starts * BARRIER);
        self.facts.leave(mark);
        let wanted = match each.mapping {
            Mapping::Folding => {
                (length >= SHORT || each.hints.mapping.is_some())
                    && (starts == 0.0 || by_iterations <= by_inner_loops)
            }
            _ => team.holds(stmt, self.facts),
        };
        let shared = wanted
            && team.share(each, self.facts, &mut Writer::new(self.program, out, stmt.at)).is_some();
        if shared {
            let how = format!(
                "along a row, over {} threads that take {} at a time",
                team.threads, team.lanes
            );
            self.context.notes.mapped(
                std::slice::from_ref(&each.name),
                &self.program[stmt.at],
                &how,
            );
        }
        shared
    }
}
