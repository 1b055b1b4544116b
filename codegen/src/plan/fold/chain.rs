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
use super::links::Links;
use super::team::{Team, vector_of};
use super::{State, at, load, store};
use crate::analysis::facts::Facts;
use crate::context::Context;
use crate::edit::{Renaming, Writer};

/// The threads of a block and the iterations of each, the usual choice first.
const SHAPES: [(i128, i128); 5] = [(256, 32), (512, 32), (256, 16), (128, 32), (128, 16)];
/// The most shared memory in which a block collects what it keeps.
const STAGE_BYTES: i128 = 64 * 1024;

/// A kernel that is mapped already, between statements that are not.
pub struct Chain {
    pub set_up: Block,
    pub kernel: Stmt,
    pub finish: Block,
}

/// The chain that does the work of `stmt`, whose first `depth` loops are a band around a scan.
pub fn of(
    stmt: &Stmt,
    depth: usize,
    context: &mut Context,
    program: &mut Program,
    facts: &Facts,
) -> Option<Chain> {
    let (threads, mut share) = SHAPES[context.choices.pick(SHAPES.len(), 0)];
    let mut cutter = Cutter::new(stmt, depth, threads * share, program, facts)?;
    let compaction = Compaction::of(cutter.each, &cutter.part.found, program)
        .filter(|found| found.bytes() * threads * 2 <= STAGE_BYTES);
    if let Some(found) = &compaction {
        share = share.min(1 << (STAGE_BYTES / threads / found.bytes().max(1)).ilog2());
        cutter = Cutter::new(stmt, depth, threads * share, program, facts)?;
    }
    let lanes = match vector_of(cutter.each, program).0 {
        _ if compaction.is_some() => share,
        1 => 4,
        lanes => lanes,
    };
    let Cutter { each, part, chunks, points, point, size, .. } = &cutter;

    let (mut set_up, mut kernel, mut finish) = (Block::new(), Block::new(), Block::new());
    let mut out = Writer::new(program, &mut set_up, stmt.at);
    let links = Links::new(part, threads, chunks, points, &mut out);
    let totals = at(&part.arrays(points, &mut out), point);
    let worker = Worker { cutter: &cutter, team: Team { threads, lanes }, links, facts };
    let mut complete = true;
    let mut out = Writer::new(program, &mut kernel, stmt.at);
    out.repeat(&each.name, chunks * points, Mapping::Blocks, |out, _| {
        let chunk = worker.take_chunk(chunks, out);
        let (start, initial) = (&chunk * *size, load(&part.own(), out));
        let staged = compaction.as_ref().map(|found| (found, found.stage(*size, out)));
        whole_or_part(each, &start, *size, out, &mut |out, count| {
            let link = |own: &State<Value>, out: &mut Writer<'_>| {
                let earlier = worker.links.join(point, &chunk, own, facts, out)?;
                let is_last = out.non_negative(&chunk + 1 - chunks);
                let leave = out.nested(|out| store(&totals, &part.merge(&earlier, own, out), out));
                out.guard(is_last, leave);
                Some(part.merge(&initial, &earlier, out))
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
        let append = out.nested(|out| part.append(&load(&totals, out), out));
        out.guard(has_run, append);
        out.block.extend_from_slice(cutter.after);
    });
    let how = format!("in one pass, with a block of {threads} threads for each {size}");
    context.notes.mapped(std::slice::from_ref(&each.name), &program[stmt.at], &how);
    Some(Chain { set_up, kernel: kernel.pop()?, finish })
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
    /// Defines the band's counters, runs what stood before the loop, and gives the chunk's number.
    fn take_chunk(&self, chunks: &Index, out: &mut Writer<'_>) -> Index {
        let Cutter { outer, before, points, .. } = self.cutter;
        let last = (self.facts.range(&(chunks * points)).max - 1).clamp(0, MAX_COUNT);
        let ticket = self.links.ticket(out);
        let mut rest = Index::from(out.index(Type::U64, ticket.minimum(&last.into())));
        let chunk = out.program.new_var(Type::U64);
        let digits: Vec<_> =
            outer.iter().map(|each| (each.var, &each.count)).chain([(chunk, chunks)]).collect();
        for (position, &(var, count)) in digits.iter().enumerate().rev() {
            let count = count.maximum(&Index::ONE);
            let digit = if position > 0 { rest.floor_mod(&count) } else { rest.clone() };
            let digit =
                digit.maximum(&Index::ZERO).minimum(&self.facts.counter_range(&count).max.into());
            out.push(StmtKind::Let { var, value: Rvalue::Index(digit) });
            if position > 0 {
                rest = out.index(Type::U64, rest.floor_div(&count)).into();
            }
        }
        out.block.extend_from_slice(before);
        chunk.into()
    }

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
        let Cutter { part, first_pass, .. } = self.cutter;
        let starts = part.starts(out);
        let [(own, first), (running, second)] = [(); 2].map(|()| part.registers(&starts, out));
        let mut passes = out.nested(|out| {
            self.pass(first_pass, first, start, &count, out);
            self.pass(&part.body, second, start, &count, out);
        });
        self.team.keep_rows(&mut passes, out.program, self.facts);
        let second = passes.split_off(passes.len() - 1);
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
