//! Runs a long scan in one pass over its data. A block takes a chunk, tells the later blocks its
//! totals, and adds up those of the earlier ones while it holds the chunk on chip.
//!
//! ```text
//!                             for c in 0..N / 4096 {                          block
//! for i in 0..N {                 publish(c, the sum of chunk c of x);
//!     sum += x[i];        =>      let mut sum = sum + what 0..c have published;
//!     y[i] = sum;                 for i in chunk c { sum += x[i]; y[i] = sum; }
//! }                           }
//! ```

use nestrel_dsl::ir::*;

use super::chunks::{Cutter, whole_or_part};
use super::compaction::Compaction;
use super::links::{Links, Words};
use super::part::{Part, State, at, load, store};
use super::team::{Team, vector_of};
use crate::analysis::facts::Facts;
use crate::analysis::work;
use crate::context::Context;
use crate::edit::{Renaming, Writer, serialise};

/// The threads of a block and the iterations of each, the usual choice first.
const SHAPES: [(i128, i128); 5] = [(256, 32), (512, 32), (256, 16), (128, 32), (128, 16)];
/// A block reads a total for each group before it, so the smallest shape suits only so many chunks.
const MAX_SMALL_CHUNKS: f64 = 65_536.0;
/// The most shared memory in which a block collects what it keeps.
const STAGE_BYTES: i128 = 64 * 1024;
/// The neighbouring iterations that a thread collects in one turn. More spread its loads over many lines.
const COLLECTED: i128 = 8;

/// A kernel that is mapped already, between statements that are not.
pub struct Chain {
    pub set_up: Block,
    pub kernel: Stmt,
    pub finish: Block,
}

impl Chain {
    /// Leaves room for so many blocks on a multiprocessor, since one that waits uses no memory.
    pub(super) fn with_resident(mut self, blocks: u32) -> Self {
        if let StmtKind::For(each) = &mut self.kernel.kind {
            each.hints.resident = blocks;
        }
        self
    }
}

/// The chain that does the work of `stmt`, whose first `depth` loops are a band around a scan.
pub fn of(
    stmt: &Stmt,
    depth: usize,
    context: &mut Context,
    program: &mut Program,
    facts: &Facts,
) -> Option<Chain> {
    let plain = Cutter::new(stmt, depth, SHAPES[0].0 * SHAPES[0].1, program, facts)?;
    // Elements of several values cost more to scan than to load, and take more registers.
    let width = plain.part.types(program).iter().flatten().count() as i128;
    let is_wide = width > 1 && plain.part.is_ordered();
    let is_brief =
        facts.estimate(&plain.each.count) < MAX_SMALL_CHUNKS * (SHAPES[4].0 * SHAPES[4].1) as f64;
    let (threads, mut share) =
        SHAPES[context.choices.pick(SHAPES.len(), if is_wide && is_brief { 4 } else { 0 })];
    let mut cutter = Cutter::new(stmt, depth, threads * share, program, facts)?;
    let room = STAGE_BYTES.min(i128::from(context.target.gpu()?.shared_bytes_per_block) / 2);
    let compaction = Compaction::of(cutter.each, &cutter.part.found, program)
        .filter(|found| found.bytes() * threads * 2 <= room);
    if let Some(found) = &compaction {
        share = share.min(1 << (room / threads / found.bytes().max(1)).ilog2());
        cutter = Cutter::new(stmt, depth, threads * share, program, facts)?;
    }
    let lanes = match vector_of(cutter.each, program).0 {
        _ if compaction.is_some() => share.min(COLLECTED),
        1 => 4,
        lanes if is_wide => (lanes * if width > 3 { 4 } else { 2 }).min(share),
        lanes => lanes,
    };
    let Cutter { each, part, chunks, points, point, size, .. } = &cutter;

    let (mut set_up, mut kernel, mut finish) = (Block::new(), Block::new(), Block::new());
    let mut out = Writer::new(program, &mut set_up, stmt.at);
    let mut words = Words::new(out.program);
    let links = words.links(part, threads, [chunks, points], out.program);
    words.clear(&mut out);
    let totals = at(&part.arrays(points, &mut out), point);
    let worker = Worker { cutter: &cutter, team: Team { threads, lanes }, links, facts };
    let mut complete = true;
    let mut out = Writer::new(program, &mut kernel, stmt.at);
    out.repeat(&each.name, chunks * points, Mapping::Blocks, |out, _| {
        let chunk = words.take_chunk(&cutter.outer, [chunks, points], facts, out);
        out.block.extend_from_slice(cutter.before);
        let (start, initial) = (&chunk * *size, load(&part.own(), out));
        let staged = compaction.as_ref().map(|found| (found, found.stage(*size, out)));
        whole_or_part(each, &start, *size, out, &mut |out, count| {
            let link = |own: &State<Value>, out: &mut Writer<'_>| {
                let earlier = worker.links.join(point, &chunk, own, facts, out)?;
                let is_last = out.non_negative(&chunk + 1 - chunks);
                let leave = out.nested(|out| store(&totals, &part.merge(&earlier, own, out), out));
                out.guard(is_last, leave);
                Some(part.after(&initial, &earlier, out))
            };
            let written = match &staged {
                Some((found, stage)) => worker.compact(found, stage, &start, count, &link, out),
                None => worker.scan(&start, count, &link, out),
            };
            complete &= written.is_some();
        });
    });
    complete.then_some(())?;
    cutter.for_each_point(&mut Writer::new(program, &mut finish, stmt.at), |out| {
        let has_run = out.non_negative(&each.count - 1);
        let append = out.nested(|out| part.append(&part.own(), &load(&totals, out), out));
        out.guard(has_run, append);
        out.block.extend_from_slice(cutter.after);
    });
    let how = format!("in one pass, with a block of {threads} threads for each {size}");
    context.notes.mapped(std::slice::from_ref(&each.name), &program[stmt.at], &how);
    let resident = context.machine.as_ref().map_or(0, |machine| match &compaction {
        Some(found) => {
            // What a thread has loaded goes to the stage turn by turn.
            let registers = 32 + work::size(&each.body).min(32);
            machine.resident_blocks(threads as f64, registers as f64, (found.bytes() * size) as f64)
                as u32
        }
        None if is_wide => machine.blocks_holding(threads, 3 * share),
        None => 0,
    });
    Some(Chain { set_up, kernel: kernel.pop()?, finish }.with_resident(resident))
}

/// Takes a chunk's totals, and gives the running values at its start.
type Link<'a> = &'a dyn Fn(&State<Value>, &mut Writer<'_>) -> Option<State<Value>>;

/// Writes what one block does.
struct Worker<'a> {
    cutter: &'a Cutter<'a>,
    team: Team,
    links: Links<'a>,
    facts: &'a Facts,
}

impl Worker<'_> {
    /// An accumulating loop over `count` iterations from `start` on.
    fn pass(
        &self,
        body: &[Stmt],
        mut renaming: Renaming,
        start: &Index,
        count: &Index,
        out: &mut Writer<'_>,
    ) {
        out.repeat(&self.cutter.each.name, count.clone(), Mapping::Folding, |out, step| {
            renaming.set(self.cutter.each.var, start + step);
            renaming.copy(body, out.program, out.block);
        });
    }

    /// Appends loops from [`Worker::pass`], and what `keep_rows` has put between them.
    fn share(&self, statements: Block, out: &mut Writer<'_>) -> Option<()> {
        for stmt in statements {
            match &stmt.kind {
                StmtKind::For(each) if each.mapping == Mapping::Folding => {
                    self.team.share(each, self.facts, out)?
                }
                _ => out.block.push(stmt),
            }
        }
        Some(())
    }

    fn scan(
        &self,
        start: &Index,
        count: Index,
        link: Link<'_>,
        out: &mut Writer<'_>,
    ) -> Option<()> {
        let Cutter { part, each, .. } = self.cutter;
        // Totals that need a scan themselves are scanned once, and kept for the second pass.
        let scans_once =
            part.is_ordered() && part.found.folds.iter().all(|fold| !fold.monoid.chooses());
        let (own, first) = part.accumulators(out);
        let (running, second) = part.registers(&load(&part.own(), out), out);
        let mut passes = out.nested(|out| {
            self.pass(&part.partial, first, start, &count, out);
            self.pass(&each.body, second, start, &count, out);
        });
        self.team.keep_rows(&mut passes, out.program, self.facts);
        let second = passes.split_off(passes.len() - 1);
        if let (StmtKind::For(up), StmtKind::For(down), true) =
            (&passes.last()?.kind, &second[0].kind, scans_once)
            && let Some(turns) = self.team.turns(down, self.facts)
        {
            let [mut up, mut down] = [up, down].map(Loop::clone);
            [&mut up, &mut down].into_iter().for_each(|each| serialise(&mut each.body));
            let [rising, falling] = [&up, &down].map(|each| Part::of(each, false, out.program));
            let (rising, falling, turns) = (rising?, falling?, (0..turns).map(Index::from));
            out.block.extend_from_slice(&passes[..passes.len() - 1]);
            let scan = |turn| self.team.scan_turn(&up, &rising, &own, &turn, self.facts, out);
            let before: Vec<_> = turns.clone().map(scan).collect();
            let so_far = link(&load(&own, out), out)?;
            for (turn, before) in turns.zip(&before) {
                self.team.finish_turn(&down, &falling, (&so_far, before), &turn, self.facts, out);
            }
            return Some(());
        }
        self.share(passes, out)?;
        let so_far = link(&load(&own, out), out)?;
        store(&running, &so_far, out);
        self.share(second, out)
    }

    fn compact(
        &self,
        compaction: &Compaction,
        stage: &[ArrayId],
        start: &Index,
        count: Index,
        link: Link<'_>,
        out: &mut Writer<'_>,
    ) -> Option<()> {
        let (size, kept) = (self.cutter.size, out.scalar("kept", Type::U32, Space::Unplaced));
        out.store(kept.clone(), Scalar::zero(Type::U32).into());
        let collect = compaction.collect(stage, &kept, size, out.program);
        let mut pass =
            out.nested(|out| self.pass(&collect, Renaming::default(), start, &count, out));
        self.team.keep_rows(&mut pass, out.program, self.facts);
        self.share(pass, out)?;
        let kept = out.load(kept);
        let first = link(&vec![vec![out.op(Type::U64, Op::Cast, &[kept])]], out)?[0][0];
        let kept = Index::from(kept).minimum(&size.into());
        out.repeat(&self.cutter.each.name, kept, Mapping::Threads, |out, position| {
            compaction.append(stage, first, position, out)
        });
        Some(())
    }
}
