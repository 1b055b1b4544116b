//! Turns each kernel into a launch, whose body is what one thread does.
//!
//! ```text
//! for b in 0..B {                 blocks          launch B blocks of 256 {
//!     for i in 0..256 { .. }      threads   =>        let (b, i) = (block, thread); ..
//!     for j in 0..999 { .. }      threads             barrier
//! }                                                   for j in (thread..999).step_by(256) { .. }
//!                                                 }
//! ```

mod barriers;
mod memory;
mod poll;

use nestrel_dsl::ir::*;
use nestrel_dsl::{Processor, Result};

use super::transfers::first_device_statement;
use super::{MAX_THREADS, WARP, is_kernel, is_threads};
use crate::analysis::band::band;
use crate::analysis::effects::contains;
use crate::analysis::facts::{Facts, for_each_nested, inspect, rewrite_downwards};
use crate::analysis::work::work;
use crate::pipeline::Context;
use crate::rewrite::{Writer, with_body};

/// Operations in a thread from which smaller blocks pay, since they share out the work more evenly.
const HEAVY: f64 = 500.0;
/// Blocks for each multiprocessor or core, where each needs scratch memory of its own.
const BLOCKS_WITH_SCRATCH: i128 = 4;

pub fn run(program: &mut Program, context: &mut Context) -> Result<()> {
    let mut facts = context.facts(program);
    let is_check = |kind: &StmtKind| matches!(kind, StmtKind::Check(_));
    if contains(&program.body, &|kind| {
        is_kernel(kind) && matches!(kind, StmtKind::For(each) if contains(&each.body, &is_check))
    }) {
        let shape = vec![(FAULT_RECORD_LEN as i128).into()];
        context.fault_record =
            Some(program.new_array(Array::temporary("faults", Type::U64, shape, Space::Global)));
    }
    let record = context.fault_record;
    with_body(program, |program, body| {
        let start = first_device_statement(body);
        let clear =
            record.into_iter().flat_map(|record| [StmtKind::Alloc(record), StmtKind::Zero(record)]);
        body.splice(start..start, clear.map(|kind| kind.at(SiteId::default())));
        Launcher { program, context, launches: 0 }.host(body, &mut facts)
    })
}

struct Launcher<'a> {
    program: &'a mut Program,
    context: &'a Context,
    launches: usize,
}

/// The counters and counts of a band, outermost first.
type Axes = Vec<(Var, Index)>;

/// Takes apart the band of loops that have the mapping of the first.
fn unnest(mut stmt: Stmt) -> (Axes, Block) {
    let depth =
        band(&stmt, |each, outer| outer.first().is_none_or(|first| first.mapping == each.mapping))
            .len();
    let mut axes = Axes::new();
    while let StmtKind::For(mut each) = stmt.kind {
        axes.push((each.var, each.count));
        if axes.len() == depth {
            return (axes, each.body);
        }
        stmt = each.body.remove(0);
    }
    (axes, Block::new())
}

/// The number of points, which is zero if any axis is empty.
fn points<'a>(counts: impl Iterator<Item = &'a Index>, facts: &Facts) -> Index {
    let at_least_zero = |count: &Index| {
        if facts.proves(count) { count.clone() } else { count.maximum(&Index::ZERO) }
    };
    let points = counts.fold(Index::ONE, |points, count| points * at_least_zero(count));
    if facts.range(&points).max > MAX_COUNT { points.minimum(&MAX_COUNT.into()) } else { points }
}

/// Defines the counters of the point at position `number`, of `total`, and appends `body`.
fn write_point(
    axes: &Axes,
    number: Index,
    total: &Index,
    body: Block,
    facts: &Facts,
    out: &mut Writer<'_>,
) {
    let ty = if facts.range(total).max <= i32::MAX.into() { Type::U32 } else { Type::U64 };
    let mut rest = out.index(ty, number);
    for (position, (var, count)) in axes.iter().enumerate().rev() {
        let mut digit = rest;
        if position > 0 {
            let count = out.index(ty, count.clone());
            digit = out.op(ty, Op::Rem, &[rest, count]);
            rest = out.op(ty, Op::Div, &[rest, count]);
        }
        // The bound is never reached; it tells the emitter how wide the counter is.
        let most = Index::from(facts.counter_range(count).max);
        let digit = if position == 0
            && axes.len() > 1
            && count.as_constant().is_none()
            && axes[1..].iter().any(|(_, count)| count.as_constant().is_none())
        {
            Index::from(digit).minimum(&most)
        } else {
            digit.into()
        };
        out.push(StmtKind::Let { var: *var, value: Rvalue::Index(digit) });
    }
    out.block.extend(body);
}

/// Gives `worker`, one of `workers`, every `workers`-th point of the band.
fn write_share(
    axes: &Axes,
    total: &Index,
    worker: Index,
    workers: &Index,
    once: bool,
    body: Block,
    facts: &Facts,
    out: &mut Writer<'_>,
) {
    if once {
        let exists =
            if total == workers { Value::TRUE } else { out.non_negative(total - 1 - &worker) };
        let point = out.nested(|out| write_point(axes, worker, total, body, facts, out));
        return out.guard(exists, point);
    }
    let turns = total.exact_div(workers).unwrap_or_else(|| (total - &worker).ceil_div(workers));
    out.repeat("turn", turns, Mapping::Serial, |out, turn| {
        write_point(axes, turn * workers + worker, total, body, facts, out)
    });
}

impl Launcher<'_> {
    fn host(&mut self, block: &mut Block, facts: &mut Facts) -> Result<()> {
        let mut outcome = Ok(());
        for mut stmt in std::mem::take(block) {
            if is_kernel(&stmt.kind) {
                self.launch(stmt, facts, block)?;
                continue;
            }
            for_each_nested(&mut stmt, facts, |inner, facts| {
                outcome = outcome.clone().and_then(|()| self.host(inner, facts))
            });
            facts.pass(&stmt);
            block.push(stmt);
        }
        outcome
    }

    /// The size of a block whose threads each take one of `total` points.
    fn threads_for_points(&self, total: f64, work: f64) -> u32 {
        let Some(gpu) = self.context.target.gpu() else { return 1 };
        let most = if work < HEAVY { MAX_THREADS } else { MAX_THREADS / 2 };
        let even = total / f64::from(gpu.multiprocessors) / 4.0;
        (even as u32).clamp(WARP, most).next_power_of_two()
    }

    /// The size of a block that runs `body` together.
    fn threads_for_block(&self, body: &[Stmt], facts: &mut Facts) -> u32 {
        let mut widest = 0.0f64;
        inspect(body, facts, &mut |stmt, facts| {
            let loops = band(stmt, |each, _| each.mapping == Mapping::Threads);
            if !loops.is_empty() {
                widest = widest
                    .max(facts.estimate(&points(loops.iter().map(|each| &each.count), facts)));
            }
        });
        (widest as u32).clamp(1, MAX_THREADS).next_multiple_of(if widest > 1.0 { WARP } else { 1 })
    }

    fn launch(&mut self, kernel: Stmt, facts: &mut Facts, host: &mut Block) -> Result<()> {
        let (at, together) = (
            kernel.at,
            matches!(&kernel.kind, StmtKind::For(each) if each.mapping == Mapping::Blocks),
        );
        let (axes, mut body) = unnest(kernel);
        let total = points(axes.iter().map(|(_, count)| count), facts);
        let mark = facts.mark();
        axes.iter().for_each(|(var, count)| facts.count(*var, count));
        let work = work(&body, self.program, facts);
        let inside = facts.mark();
        let threads = match together {
            true => self.threads_for_block(&body, facts),
            false => self.threads_for_points(facts.estimate(&total), work),
        };
        facts.leave(inside);
        if let Some(record) = self.context.fault_record {
            poll::insert(&mut body, record, self.program, facts);
            facts.leave(inside);
        }
        let per_block = Index::from(if together { 1 } else { i128::from(threads) });
        let mut memory = memory::place(
            &mut body,
            &axes,
            together && threads > 1,
            &self.context.target,
            self.program,
            facts,
        )?;
        facts.leave(mark);

        let mut host = Writer::new(self.program, host, at);
        let mut on_host = |index: Index, facts: &mut Facts| {
            let value = host.index(Type::U64, index);
            host.block.last().into_iter().for_each(|stmt| facts.pass(stmt));
            Index::from(value)
        };
        let total = on_host(total, facts);
        let wanted = total.ceil_div(&per_block);
        let (units, limit) = match self.context.target.processor() {
            Processor::Gpu(gpu) => (gpu.multiprocessors, i128::from(gpu.blocks_per_launch)),
            Processor::Cpu { cores } => (*cores, MAX_COUNT),
        };
        let limit = match memory.most_workers() {
            Some(most) => most
                .floor_div(&per_block)
                .maximum(&Index::ONE)
                .minimum(&(i128::from(units) * BLOCKS_WITH_SCRATCH).into()),
            None => limit.into(),
        };
        let once = facts.proves(&(&limit - &wanted));
        let blocks = on_host(if once { wanted } else { wanted.minimum(&limit) }, facts);
        let workers = &blocks * &per_block;

        let [block_var, thread_var] = [(); 2].map(|()| host.program.new_var(Type::U64));
        let worker = if together {
            block_var.into()
        } else {
            Index::from(block_var) * per_block + Index::from(thread_var)
        };
        let interleaved = !together && threads > 1;
        memory.allocate_scratch(
            &mut body,
            &worker,
            &workers,
            interleaved,
            (thread_var, threads),
            &mut host,
        );
        let once_each = together && once;
        let mut body = host.nested(|out| {
            write_share(
                &axes,
                &total,
                worker,
                if once_each { &total } else { &workers },
                once,
                body,
                facts,
                out,
            );
        });
        if threads > 1 && together {
            barriers::insert(&mut body, self.context.fault_record, host.program);
        }
        let (shared, shared_bytes) = (memory.shared, memory.shared_bytes);
        let name = format!("{}_{}", identifier(&host.program[at].kernel), self.launches).into();
        self.launches += 1;
        let work_per_block = work as u64;
        let launch = Launch {
            name,
            blocks,
            threads,
            block_var,
            thread_var,
            args: Vec::new(),
            shared,
            shared_bytes,
            work_per_block,
            body,
        };
        let mut launch = StmtKind::Launch(launch).at(at);
        for_each_nested(&mut launch, facts, |body, facts| {
            share_among_threads(body, thread_var, threads, host.program, facts)
        });
        host.block.push(launch);
        Ok(())
    }
}

fn share_among_threads(
    body: &mut Block,
    thread: Var,
    threads: u32,
    program: &mut Program,
    facts: &mut Facts,
) {
    let threads = Index::from(i128::from(threads));
    rewrite_downwards(body, facts, &mut |stmt, facts, out| {
        if !is_threads(&stmt.kind) {
            return out.push(stmt);
        }
        let mut out = Writer::new(program, out, stmt.at);
        let (axes, body) = unnest(stmt);
        let total = points(axes.iter().map(|(_, count)| count), facts);
        let once = facts.proves(&(&threads - &total));
        write_share(&axes, &total, thread.into(), &threads, once, body, facts, &mut out);
    });
}

/// A name that MLIR, PTX and the linker all take as it is.
pub fn identifier(name: &str) -> String {
    let kept: String =
        name.chars().filter(|c| c.is_ascii_alphanumeric() || *c == '_').take(48).collect();
    if kept.starts_with(|c: char| c.is_ascii_alphabetic()) { kept } else { format!("kernel{kept}") }
}
