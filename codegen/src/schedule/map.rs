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

use nestrel_dsl::ir::*;
use nestrel_dsl::{Error, ErrorKind, Result};

use super::tile::{Band, Worker};
use super::{MAX_THREADS, WARP};
use crate::analysis::band::{band, free_band, is_free};
use crate::analysis::effects::{Effects, contains};
use crate::analysis::facts::Facts;
use crate::analysis::work::{own_cost, trips, work};
use crate::pipeline::Context;
use crate::rewrite::{for_loop, with_body};

/// Cycles from one operation of a lone thread to its next.
const LATENCY: f64 = 8.0;
/// Cycles that a launch costs, and that a barrier does.
const LAUNCH: f64 = 5000.0;
const BARRIER: f64 = 100.0;
/// How much slower threads run that each sweep a row of their own.
const UNCOALESCED: f64 = 4.0;
/// Operations that are worth sharing out among the CPU's cores.
const CPU_GRAIN: f64 = 20_000.0;

pub fn run(program: &mut Program, context: &mut Context) -> Result<()> {
    let mut facts = context.facts(program);
    if context.target.gpu().is_none() {
        drop_gpu_attributes(program);
    }
    with_body(program, |program, body| Mapper { program, context, facts: &mut facts }.host(body))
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
}

/// Where a statement that holds parallel loops can run.
#[derive(Clone, Copy, PartialEq)]
enum Place {
    /// Its own loops or branches on the host, with kernels inside.
    Host,
    /// One thread for each point of its band.
    Threads,
    /// One block for each point of its band.
    Blocks,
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

/// Makes every loop in `block` serial.
pub fn serialise(block: &mut [Stmt]) {
    walk_mut(block, &mut |stmt| {
        if let StmtKind::For(each) = &mut stmt.kind {
            (each.mapping, each.hints) = (Mapping::Serial, Hints::default());
        }
    });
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
        let mut statements = std::mem::take(block).into_iter();
        while let Some(mut stmt) = statements.next() {
            let at = stmt.at;
            if self.is_on_chip(&stmt.kind, &[Space::Shared, Space::Private]) {
                // On-chip memory lasts only as long as a block does.
                return self.one_block([stmt].into_iter().chain(statements).collect(), at, block);
            }
            self.facts.pass(&stmt);
            if !contains(std::slice::from_ref(&stmt), &is_parallel) {
                self.context.notes.one_thread(&stmt, self.program, self.facts)?;
                block.push(stmt);
                continue;
            }
            let loops = band(&stmt, |each, outer| {
                let leading = outer.iter().all(|each| is_free(each));
                each.hints.mapping == Some(Mapping::Blocks) || leading && is_free(each)
            });
            let asked = loops.iter().any(|each| each.hints.mapping == Some(Mapping::Blocks));
            let depth = loops.len();
            if matches!(&stmt.kind, StmtKind::For(each) if !each.hints.tile.is_empty()) {
                self.tiled(&stmt, block)?;
                continue;
            }
            match self.choose(&stmt, depth, asked) {
                Place::Host => {
                    if let StmtKind::For(each) = &mut stmt.kind {
                        each.mapping = Mapping::Serial;
                    }
                    self.nested(&mut stmt, Self::host)?;
                    block.push(stmt);
                }
                Place::Threads if depth == 0 => {
                    serialise(std::slice::from_mut(&mut stmt));
                    block.push(stmt);
                }
                Place::Threads => {
                    let worker = if self.context.target.gpu().is_some() {
                        Worker::Grid
                    } else {
                        Worker::Core
                    };
                    self.spread(&stmt, depth, worker, block);
                }
                Place::Blocks if depth == 0 => self.one_block(vec![stmt], at, block)?,
                Place::Blocks => {
                    let band = Band::take(&stmt, depth, self.program, self.facts);
                    self.context.notes.mapped(
                        &band.names(),
                        &self.program[at],
                        "one block for each point",
                    );
                    self.blocks(band, block)?;
                }
            }
        }
        Ok(())
    }

    /// Where to run `stmt`, whose first `depth` loops are a parallel band.
    fn choose(&mut self, stmt: &Stmt, depth: usize, asked_for_blocks: bool) -> Place {
        let whole = std::slice::from_ref(stmt);
        let mark = self.facts.mark();
        let (mut points, mut body) = (1.0, whole);
        for _ in 0..depth {
            points *= trips(&body[0], self.facts);
            self.facts.enter(&body[0], 0);
            body = body[0].blocks().next().map_or(&[], |inner| &inner[..]);
        }
        let place = self.cheapest(points, body, depth, asked_for_blocks);
        self.facts.leave(mark);
        place
    }

    fn cheapest(
        &mut self,
        points: f64,
        body: &[Stmt],
        depth: usize,
        asked_for_blocks: bool,
    ) -> Place {
        let work = work(body, self.program, self.facts);
        let mut widest = 1.0f64;
        let span = |this: &mut Self, width| span(body, width, this.program, this.facts);
        let launches = outermost(body, self.facts, &mut |points| widest = widest.max(points));
        let on_host = Effects::of(body, self.program).waits;
        let Some(gpu) = self.context.target.gpu() else {
            let inner_is_wider = launches > 0.0 && points < 4.0 && work / launches >= CPU_GRAIN;
            return if on_host || inner_is_wider { Place::Host } else { Place::Threads };
        };
        let cores = f64::from(gpu.multiprocessors) * 128.0;
        let wants_threads = contains(body, &|kind| {
            asks(kind, Mapping::Threads) || self.is_on_chip(kind, &[Space::Shared])
        });
        if asked_for_blocks || depth == 0 && asks(&body[0].kind, Mapping::Threads) {
            return Place::Blocks;
        } else if on_host || contains(body, &asks_for_blocks) {
            return Place::Host;
        } else if wants_threads {
            return if depth == 0 && widest > f64::from(MAX_THREADS) {
                Place::Host
            } else {
                Place::Blocks
            };
        } else if launches == 0.0 {
            return Place::Threads;
        }
        let width = widest.clamp(WARP.into(), MAX_THREADS.into());
        let in_block = span(self, width);
        let penalty = if widest >= WARP.into() { UNCOALESCED } else { 1.0 };
        let times = [
            (Place::Threads, (work * LATENCY).max(work * points * penalty / cores)),
            (
                Place::Blocks,
                (in_block * LATENCY + launches * BARRIER).max(in_block * points * width / cores),
            ),
            (Place::Host, points * (launches * LAUNCH + (span(self, cores * LATENCY) * LATENCY))),
        ];
        times
            .into_iter()
            .min_by(|a, b| a.1.total_cmp(&b.1))
            .map_or(Place::Threads, |(place, _)| place)
    }

    /// Gives each point, or each tile of points, of the first `depth` loops to one worker.
    fn spread(&mut self, stmt: &Stmt, depth: usize, worker: Worker, out: &mut Block) {
        let band = Band::take(stmt, depth, self.program, self.facts);
        let names = band.names();
        let how = band.spread(worker, &self.context.target, self.program, self.facts, out);
        self.context.notes.mapped(&names, &self.program[stmt.at], &how);
    }

    fn one_block(&mut self, mut body: Block, at: SiteId, out: &mut Block) -> Result<()> {
        self.in_block(&mut body)?;
        out.push(
            for_loop(self.program.new_var(Type::U64), "block", Index::ONE, Mapping::Blocks, body)
                .at(at),
        );
        Ok(())
    }

    fn blocks(&mut self, mut band: Band, out: &mut Block) -> Result<()> {
        let mark = band.enter(self.facts);
        if self.context.target.gpu().is_some() {
            self.in_block(&mut band.body)?;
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
        let depth =
            band(stmt, |each, outer| outer.len() < sizes.len() && each.mapping != Mapping::Serial)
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

    /// Maps statements that a whole block runs together.
    fn in_block(&mut self, block: &mut Block) -> Result<()> {
        for mut stmt in std::mem::take(block) {
            self.facts.pass(&stmt);
            if asks(&stmt.kind, Mapping::Blocks) {
                return self.refuse(stmt.at, "this `#[blocks]` loop is inside a block already; nest the `#[blocks]` loops directly in one another, around any `#[shared]` or `#[private]` array");
            }
            let asked = asks(&stmt.kind, Mapping::Threads);
            let loops = if asked {
                band(&stmt, |each, _| each.hints.mapping == Some(Mapping::Threads))
            } else {
                free_band(&stmt)
            };
            let (depth, body) = (loops.len(), loops.last().map_or(&[][..], |each| &each.body));
            let needs_block = contains(body, &|kind| {
                asks(kind, Mapping::Threads)
                    || asks(kind, Mapping::Blocks)
                    || self.is_on_chip(kind, &[Space::Shared])
            });
            let writes = Effects::of_stmt(&stmt, self.program).writes;
            let private = writes.iter().any(|&array| self.program[array].space == Space::Private);
            if asked && needs_block {
                return self.refuse(stmt.at, "one thread runs the body of this `#[threads]` loop, so it can hold no `#[shared]` array, and no other `#[threads]` or `#[blocks]` loop unless that stands alone in it");
            } else if asked && private {
                return self.refuse(stmt.at, "this `#[threads]` loop writes a `#[private]` array declared outside it, which other threads cannot see; make it `#[shared]`");
            } else if asked {
                let mut band = Band::take(&stmt, depth, self.program, self.facts);
                self.context.notes.mapped(
                    &band.names(),
                    &self.program[stmt.at],
                    "over the threads of the block",
                );
                serialise(&mut band.body);
                block.push(band.into_nest(Mapping::Threads));
            } else if depth > 0 && !needs_block && !private {
                self.spread(&stmt, depth, Worker::Block, block);
            } else {
                if let StmtKind::For(each) = &mut stmt.kind {
                    each.mapping = Mapping::Serial;
                }
                self.nested(&mut stmt, Self::in_block)?;
                block.push(stmt);
            }
        }
        Ok(())
    }
}

/// How often an outermost parallel band of `block` starts. `visit` gets the points of each.
fn outermost(block: &[Stmt], facts: &mut Facts, visit: &mut impl FnMut(f64)) -> f64 {
    let mut starts = 0.0;
    for stmt in block {
        let loops = band(stmt, |each, _| each.mapping != Mapping::Serial);
        let mark = facts.mark();
        if loops.is_empty() {
            let trips = trips(stmt, facts);
            facts.enter(stmt, 0);
            starts +=
                stmt.blocks().map(|inner| trips * outermost(inner, facts, visit)).sum::<f64>();
        } else {
            let count = |each: &&Loop| {
                facts.count(each.var, &each.count);
                facts.estimate(&each.count)
            };
            visit(loops.iter().map(count).product());
            starts += 1.0;
        }
        facts.leave(mark);
    }
    starts
}

/// The operations that the busiest of `width` threads runs, if they share each parallel band.
fn span(block: &[Stmt], width: f64, program: &Program, facts: &mut Facts) -> f64 {
    let mut sum = 0.0;
    for stmt in block {
        let (trips, mark) = (trips(stmt, facts), facts.enter(stmt, 0));
        sum += own_cost(stmt, program);
        for inner in stmt.blocks() {
            sum += if !is_parallel(&stmt.kind) {
                trips * span(inner, width, program, facts)
            } else if matches!(&inner[..], [only] if is_parallel(&only.kind)) {
                (trips / width).max(1.0) * span(inner, (width / trips).max(1.0), program, facts)
            } else {
                (trips / width).max(1.0) * work(inner, program, facts)
            };
        }
        facts.leave(mark);
    }
    sum
}
