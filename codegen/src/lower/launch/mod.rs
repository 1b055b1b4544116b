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
mod collectives;
mod memory;
mod poll;
mod share;
mod staged;
mod staying;
mod turns;

use nestrel_dsl::ir::*;
use nestrel_dsl::{Processor, Result};

use self::share::{Share, points, unnest};
use crate::analysis::band::{band, is_kernel};
use crate::analysis::effects::{contains, first_device_statement};
use crate::analysis::facts::{Facts, inspect};
use crate::analysis::work::{size, work};
use crate::context::Context;
use crate::edit::{Writer, for_each_nested, with_body};
use crate::machine::{MAX_THREADS, STAYING_THREADS, WARP};
use crate::plan::map::walks;
use crate::prove::{dead_code, simplify};

/// Operations or statements in a thread from which smaller blocks pay, since they share out the work and
/// the registers more evenly.
const HEAVY: f64 = 500.0;
/// From how many points, and below how many statements, a block may have more threads.
const MANY_POINTS: f64 = 16_384.0;
const LIGHT: usize = 512;
/// With more teams of one warp than this, several share a block, so that more are resident.
const MANY_WARPS: f64 = 2048.0;
/// Threads for each multiprocessor or core where blocks need scratch memory of their own. Unless it
/// stages its rows, a block counts as a whole one.
const WORKERS_WITH_SCRATCH: u32 = 1024;

pub fn run(program: &mut Program, context: &mut Context) -> Result<()> {
    let mut facts = context.facts(program);
    let is_check = |kind: &StmtKind| matches!(kind, StmtKind::Check(_));
    if contains(&program.body, &|kind| {
        is_kernel(kind) && matches!(kind, StmtKind::For(each) if contains(&each.body, &is_check))
    }) {
        // One more word stops later launches.
        let shape = vec![(FAULT_RECORD_LEN as i128 + 1).into()];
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

impl Launcher<'_> {
    fn host(&mut self, block: &mut Block, facts: &mut Facts) -> Result<()> {
        let mut outcome = Ok(());
        for mut stmt in std::mem::take(block) {
            if is_kernel(&stmt.kind) {
                self.launch(stmt, facts, block)?;
                continue;
            }
            if let StmtKind::Launch(launch) = &mut stmt.kind {
                launch.name = self.next_name(stmt.at);
            }
            for_each_nested(&mut stmt, facts, |inner, facts| {
                outcome = outcome.clone().and_then(|()| self.host(inner, facts))
            });
            facts.pass(&stmt);
            block.push(stmt);
        }
        outcome
    }

    fn next_name(&mut self, at: SiteId) -> std::sync::Arc<str> {
        self.launches += 1;
        format!("{}_{}", identifier(&self.program[at].kernel), self.launches - 1).into()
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
        let (mut widest, mut team) = (0.0f64, None);
        inspect(body, facts, &mut |stmt, facts| {
            if let (StmtKind::For(each), true) =
                (&stmt.kind, collectives::is_collective(&stmt.kind))
            {
                team = each.count.as_constant();
            }
            let loops = band(stmt, |each, _| each.mapping == Mapping::Threads);
            if !loops.is_empty() {
                widest = widest
                    .max(facts.estimate(&points(loops.iter().map(|each| &each.count), facts)));
            }
        });
        // Blocks that keep bins are few, since each has to add its own to the rest.
        let has_bins = widest >= MANY_POINTS
            && contains(
                body,
                &|kind| matches!(kind, StmtKind::Atomic { to, .. } if self.program[to.array].space == Space::Shared),
            );
        let is_light = size(body) < LIGHT;
        let enough = (widest as u32)
            .clamp(1, if has_bins && is_light { 2 * MAX_THREADS } else { MAX_THREADS })
            .next_multiple_of(if widest > 1.0 { WARP } else { 1 });
        team.map_or(enough, |threads| threads as u32)
    }

    fn launch(&mut self, mut kernel: Stmt, facts: &mut Facts, host: &mut Block) -> Result<()> {
        if let StmtKind::For(each) = &mut kernel.kind
            && each.hints.grid > 0
        {
            staying::spread(
                each,
                each.hints.grid,
                facts,
                &mut Writer::new(self.program, host, kernel.at),
            );
        }
        let (at, together) = (
            kernel.at,
            matches!(&kernel.kind, StmtKind::For(each) if each.mapping == Mapping::Blocks),
        );
        let hints = if let StmtKind::For(each) = &kernel.kind {
            each.hints.clone()
        } else {
            Hints::default()
        };
        let is_staged = hints.staged;
        let (axes, mut body) = unnest(kernel);
        let total = points(axes.iter().map(|(_, count)| count), facts);
        let mark = facts.mark();
        axes.iter().for_each(|(var, count)| facts.count(*var, count));
        let work = work(&body, self.program, facts);
        let inside = facts.mark();
        let threads = match together {
            true if hints.grid > 0 => STAYING_THREADS,
            true if contains(&body, &turns::is_in_turns) => WARP,
            true => self.threads_for_block(&body, facts),
            false if is_staged => walks::THREADS as u32,
            false => self.threads_for_points(facts.estimate(&total), work.max(size(&body) as f64)),
        };
        facts.leave(inside);
        if let Some(record) = self.context.fault_record {
            poll::insert(&mut body, record, self.program, facts);
            facts.leave(inside);
        }
        // A worker is one thread, or the team of threads that runs the body together.
        let (team, member) = (if together { threads } else { 1 }, self.program.new_var(Type::U64));
        if team > 1 {
            collectives::distribute_arrays(&mut body, team.into(), self.program);
            let arch = self.context.target.gpu().map_or(0, |gpu| gpu.arch);
            collectives::expand(&mut body, member, arch, self.program);
            turns::expand(&mut body, member, self.program);
        }
        let mut memory =
            memory::place(&mut body, &axes, team > 1, &self.context.target, self.program, facts)?;
        facts.leave(mark);

        let record = self.context.fault_record;
        let lone_warps = team == WARP
            && memory.is_all_private()
            && facts.estimate(&total) > MANY_WARPS
            && !barriers::any(&body, record, self.program);
        let threads = if lone_warps { MAX_THREADS / 2 } else { threads };
        let per_block = Index::from(i128::from(threads / team));

        let name = self.next_name(at);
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
            Some(most) => most.floor_div(&per_block).maximum(&Index::ONE).minimum(
                &(i128::from(units)
                    * i128::from(
                        WORKERS_WITH_SCRATCH / if is_staged { threads } else { MAX_THREADS },
                    ))
                .into(),
            ),
            None => limit.into(),
        };
        let once = facts.proves(&(&limit - &wanted));
        let blocks = on_host(if once { wanted } else { wanted.minimum(&limit) }, facts);
        let workers = &blocks * &per_block;

        let [block_var, thread_var] = [(); 2].map(|()| host.program.new_var(Type::U64));
        let team_size = Index::from(i128::from(team));
        let within_block = if threads == team {
            Index::ZERO
        } else {
            Index::from(thread_var).floor_div(&team_size)
        };
        let worker = Index::from(block_var) * &per_block + within_block;
        let interleaved = team == 1 && threads > 1;
        memory.allocate_scratch(
            &mut body,
            &worker,
            &workers,
            interleaved,
            (member, team),
            &mut host,
        );
        let all = if once && threads == team { &total } else { &workers };
        let mut body = host.nested(|out| {
            let place = Rvalue::Op(
                Op::Rem,
                vec![thread_var.into(), Scalar::int(Type::U64, team.into()).into()],
            );
            out.push(StmtKind::Let { var: member, value: place });
            if !is_staged {
                return Share { axes, total: total.clone(), worker, workers: all.clone(), once }
                    .write(body, facts, out);
            }
            let (first, mut tiles) = (Index::from(block_var) * &per_block, Vec::new());
            let turns = if once { Index::ONE } else { (&total - &first).ceil_div(&workers) };
            out.repeat("turn", turns, Mapping::Serial, |out, turn| {
                let first = if once { first } else { first + turn * &workers };
                staged::Rows { axes: &axes, total: &total, first, thread: thread_var.into() }
                    .write(body, &mut tiles, out)
            });
            tiles.into_iter().for_each(|tile| memory.share(tile, out.program));
        });
        // Lone warps need none within a point, and may take different numbers of points.
        if team > 1 && !lone_warps {
            barriers::insert(&mut body, record, host.program);
        }
        let (shared, shared_bytes) = (memory.shared, memory.shared_bytes);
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
            maps: Vec::new(),
            // `ptxas` would spill to make room for a second block, which never comes.
            resident: if hints.grid > 0 { 1 } else { hints.resident },
            work_per_block,
            body,
        };
        let mut launch = StmtKind::Launch(launch).at(at);
        for_each_nested(&mut launch, facts, |body, facts| {
            share::among_threads(body, member, team, host.program, facts);
            if is_staged {
                simplify::block(body, host.program, facts);
                dead_code::block(body, host.program);
            }
        });
        host.block.push(launch);
        Ok(())
    }
}

/// A name that MLIR, PTX and the linker all take as it is.
pub fn identifier(name: &str) -> String {
    let kept: String =
        name.chars().filter(|c| c.is_ascii_alphanumeric() || *c == '_').take(48).collect();
    if kept.starts_with(|c: char| c.is_ascii_alphabetic()) { kept } else { format!("kernel{kept}") }
}
