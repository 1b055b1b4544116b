//! Decides which loops the host runs, which become kernels, and which are spread over the threads
//! of a block. Every other loop becomes serial.
//!
//! ```text
//! for t in 0..T {                               for t in 0..T {                    host
//!     for i in 0..M {                               for i in 0..M / 4 {            thread
//!         for j in 0..N { .. }          =>              for j in 0..N / 4 {        thread
//!     }                                                     sixteen points
//! }                                             } } }
//! ```

mod block;
mod loops;
mod packed;
mod placement;
mod ragged;
mod resident;
mod short_rows;
mod staying;
mod steps;
mod together;
mod transpose;
pub mod walks;

use std::collections::{BTreeSet, VecDeque};

use nestrel_dsl::ir::*;
use nestrel_dsl::{Error, ErrorKind, Result};

use self::placement::{Place, outermost};
use super::fold::chain::{self, Chain};
use super::fold::team::Team;
use super::fold::{bins, chunks, crew};
use super::product;
use super::tile::Worker;
use crate::analysis::band::{band, is_free};
use crate::analysis::coverage::filled;
use crate::analysis::effects::is_sealed;
use crate::analysis::facts::Facts;
use crate::context::Context;
use crate::edit::band::Band;
use crate::edit::{for_loop, rewrite_downwards, serialise, with_body};
use crate::machine::WARP;

pub fn run(program: &mut Program, context: &mut Context) -> Result<()> {
    let mut facts = context.facts(program);
    if context.target.gpu().is_none() {
        drop_gpu_attributes(program);
    }
    let filled = filled(program);
    with_body(program, |program, body| {
        rewrite_downwards(body, &mut facts.clone(), &mut |stmt, facts, out| {
            out.push(Band::join_folds(stmt, program, facts))
        });
        Mapper {
            program,
            context,
            facts: &mut facts,
            team: None,
            filled,
            is_staying: false,
            needs_launch: false,
        }
        .host(body)
    })
}

/// The CPU has neither blocks nor memory spaces, so what is asked of them is moot there.
fn drop_gpu_attributes(program: &mut Program) {
    let temporaries = program.arrays.iter_mut().filter(|array| array.origin == Origin::Temporary);
    temporaries.for_each(|array| array.space = Space::Unplaced);
    walk_mut(&mut program.body, &mut |stmt| {
        if let StmtKind::For(each) = &mut stmt.kind {
            each.hints.mapping = None;
        }
    });
}

struct Mapper<'a> {
    program: &'a mut Program,
    context: &'a mut Context,
    facts: &'a mut Facts,
    /// How the block that is being mapped shares its rows, if it accumulates along any.
    team: Option<Team>,
    /// The arrays that have no unwritten element when they are first read.
    filled: BTreeSet<ArrayId>,
    /// Whether the kernels are to share one launch, and whether one of them has turned out not to.
    is_staying: bool,
    needs_launch: bool,
}

fn asks(kind: &StmtKind, mapping: Mapping) -> bool {
    matches!(kind, StmtKind::For(each) if each.hints.mapping == Some(mapping))
}

fn asks_for_blocks(kind: &StmtKind) -> bool {
    asks(kind, Mapping::Blocks)
        || matches!(kind, StmtKind::For(each) if !each.hints.tile.is_empty())
}

fn is_parallel(kind: &StmtKind) -> bool {
    matches!(kind, StmtKind::For(each) if each.mapping != Mapping::Serial)
}

impl Mapper<'_> {
    fn refuse<T>(&self, at: SiteId, why: &str) -> Result<T> {
        Err(Error::new(ErrorKind::Compile, why).at(&self.program[at]))
    }

    fn is_on_chip(&self, kind: &StmtKind, spaces: &[Space]) -> bool {
        matches!(kind, StmtKind::Alloc(array) if spaces.contains(&self.program[*array].space))
    }

    fn nested(
        &mut self,
        stmt: &mut Stmt,
        map: fn(&mut Self, &mut Block) -> Result<()>,
    ) -> Result<()> {
        for branch in 0..stmt.blocks().count() {
            let mark = self.facts.enter(stmt, branch);
            stmt.blocks_mut().nth(branch).map_or(Ok(()), |inner| map(self, inner))?;
            self.facts.leave(mark);
        }
        Ok(())
    }

    fn host(&mut self, block: &mut Block) -> Result<()> {
        let mut statements = VecDeque::from(std::mem::take(block));
        let joins_steps = self.context.machine.is_some() && !self.is_staying;
        loop {
            if let Some((ahead, steps)) =
                joins_steps.then(|| self.small_steps(&mut statements)).flatten()
            {
                ahead.iter().for_each(|stmt| self.facts.pass(stmt));
                block.extend(ahead);
                let at = steps[0].at;
                self.one_block(steps, at, block)?;
            }
            let Some(stmt) = statements.pop_front() else { return Ok(()) };
            if self.is_on_chip(&stmt.kind, &[Space::Shared, Space::Private]) {
                // On-chip memory lasts only as long as a block does.
                let at = stmt.at;
                return self.one_block([stmt].into_iter().chain(statements).collect(), at, block);
            }
            self.facts.pass(&stmt);
            let rewritten = self.place(stmt, block)?;
            rewritten.into_iter().rev().for_each(|stmt| statements.push_front(stmt));
        }
    }

    /// Appends one of the host's statements, mapped, or gives others to map in its place.
    fn place(&mut self, mut stmt: Stmt, out: &mut Block) -> Result<Block> {
        let (at, on_gpu) = (stmt.at, self.context.target.gpu().is_some());
        let loops = band(&stmt, |each, outer| {
            let leading = outer.iter().all(|each| is_free(each));
            each.hints.mapping == Some(Mapping::Blocks) || leading && is_free(each)
        });
        let depth = loops.len();
        let last = loops.last().and_then(|each| each.body.last()).map(|stmt| &stmt.kind);
        let is_seldom = matches!(last, Some(StmtKind::For(each)) if each.hints.seldom);
        if matches!(&stmt.kind, StmtKind::For(each) if !each.hints.tile.is_empty()) {
            return self.tiled(&stmt, out).map(|()| Block::new());
        }
        if let StmtKind::For(each @ Loop { hints: Hints { sealed: true, .. }, .. }) = &mut stmt.kind
        {
            each.mapping = Mapping::Blocks;
        }
        if is_sealed(&stmt.kind) || product::claims(&stmt, self.program, self.facts, self.context) {
            self.needs_launch = true;
            out.push(stmt);
            return Ok(Block::new());
        }
        if let Some(nests) = on_gpu.then(|| self.unpacks(&stmt)).flatten() {
            return Ok(nests);
        }
        let space = if on_gpu { Space::Shared } else { Space::Unplaced };
        if depth > 0
            && let Some(nest) = bins::privatise(
                &Band::join(&stmt, depth, self.program, self.facts),
                space,
                self.program,
                self.facts,
            )
        {
            return Ok(nest);
        }
        if let Some(Chain { mut set_up, kernel, .. }) = self.crews(&stmt, depth) {
            self.needs_launch = true;
            self.host(&mut set_up)?;
            out.extend(set_up.into_iter().chain([kernel]));
            return Ok(Block::new());
        }
        if let Some(nests) = on_gpu.then(|| self.points_together(&stmt)).flatten() {
            return Ok(nests);
        }
        let (mut place, chunk) = self.choose(&stmt, depth);
        if self.is_staying
            && place == Place::Threads
            && matches!(stmt.kind, StmtKind::For(Loop { mapping: Mapping::Folding, .. }))
        {
            place = Place::Blocks;
        }
        if place == Place::Chain
            && let Some(chain) = chain::of(&stmt, depth, self.context, self.program, self.facts)
        {
            let Chain { mut set_up, kernel, finish } = chain;
            self.needs_launch = true;
            self.host(&mut set_up)?;
            out.extend(set_up.into_iter().chain([kernel]));
            return Ok(finish);
        }
        if let Some(nests) =
            chunk.and_then(|size| chunks::split(&stmt, depth, size, self.program, self.facts))
        {
            return Ok(nests);
        }
        match place {
            Place::Host if self.stays(&stmt, out)? => {}
            Place::Host => {
                if let StmtKind::For(each) = &mut stmt.kind {
                    each.mapping = Mapping::Serial;
                }
                self.nested(&mut stmt, Self::host)?;
                out.push(stmt);
            }
            Place::Threads if depth == 0 => {
                // Wide parallel loops in it were merely too brief to share out.
                let mut widest = 0.0f64;
                outermost(std::slice::from_ref(&stmt), self.facts, &mut |points| {
                    widest = widest.max(points)
                });
                if widest < WARP.into() {
                    self.context.notes.one_thread(&stmt, self.program, self.facts)?;
                }
                serialise(std::slice::from_mut(&mut stmt));
                out.push(stmt);
            }
            Place::Threads if is_seldom => {
                out.push(Band::take(&stmt, depth, self.program, self.facts).plain())
            }
            Place::Threads if on_gpu && self.shares_rows(&stmt, depth, out)? => {}
            Place::Threads if on_gpu && self.stages_rows(&stmt, depth, out) => {}
            Place::Threads if on_gpu && self.transposes(&stmt, depth, out) => {}
            Place::Threads if on_gpu && self.collects_rows(&stmt, depth, out).is_some() => {}
            Place::Threads => {
                self.spread(&stmt, depth, if on_gpu { Worker::Grid } else { Worker::Core }, out)
            }
            Place::Blocks | Place::Chain if depth == 0 => {
                let body = self.with_resident_arrays(stmt);
                self.one_block(body, at, out)?
            }
            Place::Blocks | Place::Chain => {
                let band = Band::take(&stmt, depth, self.program, self.facts);
                self.context.notes.mapped(
                    &band.names(),
                    &self.program[at],
                    "one block for each point",
                );
                self.blocks(band, out)?;
            }
        }
        Ok(Block::new())
    }

    /// The band at `stmt` with several blocks for each point, if that suits it.
    fn crews(&mut self, stmt: &Stmt, depth: usize) -> Option<Chain> {
        let outer = band(stmt, |each, outer| outer.len() < depth && is_free(each));
        let is_row = |stmt: &&Stmt| is_parallel(&stmt.kind);
        let mut body =
            outer.last().filter(|last| last.body.iter().filter(is_row).count() > 1)?.body.clone();
        self.context.machine.as_ref()?;
        let mark = self.facts.mark();
        outer.iter().for_each(|each| self.facts.count(each.var, &each.count));
        loops::join_rows(&mut body, self.program, self.facts);
        self.facts.leave(mark);
        crew::of(&outer, &body, stmt.at, self.context, self.program, self.facts)
    }

    /// Gives each point, or each tile of points, of the first `depth` loops to one worker.
    fn spread(&mut self, stmt: &Stmt, depth: usize, worker: Worker, out: &mut Block) {
        let mut band = Band::take(stmt, depth, self.program, self.facts);
        let names = band.names();
        let machine = self.context.machine.as_ref().filter(|_| worker == Worker::Grid);
        // With few threads, each has to hide its own latency.
        if machine.is_some_and(|machine| band.points(self.facts) < machine.ample_threads() / 4.0) {
            let mark = band.enter(self.facts);
            loops::batch_recurrences(&mut band.body, self.program, self.facts);
            self.facts.leave(mark);
        }
        let how = band.spread(worker, self.context, self.program, self.facts, out);
        self.context.notes.mapped(&names, &self.program[stmt.at], &how);
    }

    fn one_block(&mut self, mut body: Block, at: SiteId, out: &mut Block) -> Result<()> {
        self.whole_block(&mut body, 1.0)?;
        out.push(
            for_loop(self.program.new_var(Type::U64), "block", Index::ONE, Mapping::Blocks, body)
                .at(at),
        );
        Ok(())
    }

    fn blocks(&mut self, mut band: Band, out: &mut Block) -> Result<()> {
        let mark = band.enter(self.facts);
        if self.context.target.gpu().is_some() {
            let points = band.points(self.facts);
            self.whole_block(&mut band.body, points)?;
        } else {
            serialise(&mut band.body);
        }
        self.facts.leave(mark);
        out.push(band.into_nest(Mapping::Blocks));
        Ok(())
    }

    /// Honours `#[tile(..)]`: a block for each tile, and the tile's points for its threads.
    fn tiled(&mut self, stmt: &Stmt, out: &mut Block) -> Result<()> {
        let StmtKind::For(first) = &stmt.kind else { return Ok(()) };
        let sizes = &first.hints.tile;
        let depth = band(stmt, |each, outer| {
            outer.len() < sizes.len() && each.mapping == Mapping::Parallel
        })
        .len();
        let band = Band::take(stmt, depth, self.program, self.facts);
        self.context.notes.mapped(
            &band.names(),
            &self.program[stmt.at],
            &format!("one block for each tile of {sizes:?}"),
        );
        let tiles = band.into_tiles(sizes, self.program);
        self.blocks(tiles, out)
    }
}
