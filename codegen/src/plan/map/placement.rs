//! Estimates whether a nest runs soonest with a thread for each point, with a block for each, or
//! from a loop on the host, and whether an accumulation in it should be cut into chunks first.

use nestrel_dsl::ir::*;

use super::block::SHORT;
use super::{Mapper, asks, asks_for_blocks, is_parallel};
use crate::analysis::band::band;
use crate::analysis::effects::{Effects, access_of, contains, is_loop, is_register};
use crate::analysis::facts::{Facts, inspect};
use crate::analysis::folds::Folds;
use crate::analysis::layout::offset;
use crate::analysis::work::{own_cost, total, trips, work};
use crate::machine::{
    BARRIER, LAUNCH, MAX_THREADS, Machine, SCRATCH_BYTES, STEP, UNCOALESCED, WARP,
};
use crate::plan::fold::chunks;

/// The operations that it costs each thread to join in one parallel loop.
const JOINING: f64 = 40.0;
/// Operations that are worth sharing out among the CPU's cores, and that are worth a block.
const CPU_GRAIN: f64 = 20_000.0;
const BLOCK_GRAIN: f64 = 16_384.0;
/// The most chunks that one block then combines, and the least iterations in a thread's chunk.
const MAX_CHUNKS: f64 = 8192.0;
const THREAD_CHUNK: f64 = 64.0;
/// An iteration of fewer operations than this waits only for memory.
const LIGHT: f64 = 10.0;
/// The shortest scan that several blocks share.
const MIN_CHAIN: f64 = 16_384.0;

/// Where a statement can run.
#[derive(Clone, Copy, PartialEq)]
pub enum Place {
    /// Its own loops or branches on the host, with kernels inside.
    Host,
    /// One thread for each point of its band.
    Threads,
    /// One block for each point of its band.
    Blocks,
    /// One block for each chunk of its scan.
    Chain,
}

/// A parallel band, which may have no loops, and what is in it.
struct Nest<'a> {
    counters: Vec<Var>,
    points: f64,
    body: &'a [Stmt],
    work: f64,
    /// How often a parallel band starts in the body, and the most points of one.
    starts: f64,
    widest: f64,
}

fn power_of_two(value: f64) -> i128 {
    (value.clamp(1.0, 1e15) as u64).next_power_of_two().into()
}

impl Mapper<'_> {
    /// Where to run `stmt`, whose first `depth` loops are a parallel band; and the size of the
    /// chunks into which its accumulation had better be cut.
    pub(super) fn choose(&mut self, stmt: &Stmt, depth: usize) -> (Place, Option<i128>) {
        let mark = self.facts.mark();
        let (mut points, mut body, mut counters, mut asked) =
            (1.0, std::slice::from_ref(stmt), Vec::new(), false);
        for each in band(stmt, |_, outer| outer.len() < depth) {
            let count = self.facts.estimate(&each.count);
            self.facts.count(each.var, &each.count);
            counters.extend((count >= 8.0).then_some(each.var));
            asked |= each.hints.mapping == Some(Mapping::Blocks);
            (points, body) = (points * count, &each.body);
        }
        let mut widest = 1.0f64;
        let starts = outermost(body, self.facts, &mut |points| widest = widest.max(points));
        let nest = Nest {
            counters,
            points,
            body,
            work: work(body, self.program, self.facts),
            starts,
            widest,
        };
        let choice = match self.context.machine.clone() {
            _ if asked => (Place::Blocks, None),
            _ if Effects::of(body, self.program).waits && stmt.blocks().next().is_some() => {
                (Place::Host, None)
            }
            _ if contains(body, &asks_for_blocks) => (Place::Host, None),
            _ if self.sizes_a_temporary(stmt, depth) => (Place::Host, None),
            Some(machine) => self.on_gpu(&nest, depth, &machine),
            None => self.on_cpu(&nest, depth),
        };
        self.facts.leave(mark);
        // Chunks of one iteration would leave the loop over their results to be cut for ever.
        let has_loops = |each: &Loop| contains(&each.body, &is_loop);
        let shrinks = |&size: &i128| {
            size > 1
                || chunks::candidate(body, self.program).is_some_and(|(_, each)| has_loops(each))
        };
        let length = chunks::candidate(body, self.program)
            .map(|(_, each)| self.facts.range(&each.count).max);
        let cuts = |&size: &i128| length.is_some_and(|length| size < length);
        (choice.0, choice.1.map(|size| self.facts.in_true_scale(size)).filter(shrinks).filter(cuts))
    }

    /// Whether `stmt` works out the extent of some temporary, for which no launch could then have
    /// room made. The first `depth` of its loops are its band.
    fn sizes_a_temporary(&mut self, stmt: &Stmt, depth: usize) -> bool {
        let (whole, loops) =
            (std::slice::from_ref(stmt), band(stmt, |_, outer| outer.len() < depth));
        let is_array =
            |kind: &StmtKind| matches!(kind, StmtKind::Alloc(it) if self.program[*it].rank() > 0);
        if stmt.blocks().next().is_none() || !contains(whole, &is_array) {
            return false;
        }
        let (inner, mut found) = (Effects::of(whole, self.program).defines, false);
        inspect(whole, self.facts, &mut |stmt, facts| {
            if let StmtKind::Alloc(array) = stmt.kind {
                let length = self.program[array].element_count();
                let widen = |length, each: &&Loop| facts.greatest(&length, each.var, &each.count);
                let widest = loops.iter().rev().try_fold(length.clone(), widen);
                found |= facts.range(&length).max > SCRATCH_BYTES
                    && widest.is_none_or(|length| length.any_var(&|var| inner.contains(&var)));
            }
        });
        found
    }

    fn on_cpu(&self, nest: &Nest<'_>, depth: usize) -> (Place, Option<i128>) {
        let chunk = chunks::candidate(nest.body, self.program).filter(|_| depth == 0).and_then(
            |(_, each)| {
                let (length, chunks) =
                    (self.facts.estimate(&each.count), (nest.work / CPU_GRAIN).min(256.0));
                (chunks >= 8.0 && length >= 8.0).then(|| power_of_two(length / chunks))
            },
        );
        let folds_itself = matches!(
            nest.body,
            [Stmt { kind: StmtKind::For(Loop { mapping: Mapping::Folding, .. }), .. }]
        );
        let inner_is_wider = nest.starts > 0.0
            && nest.points < 4.0
            && nest.work / nest.starts >= CPU_GRAIN
            && !(folds_itself && depth == 0);
        (if inner_is_wider { Place::Host } else { Place::Threads }, chunk)
    }

    fn on_gpu(
        &mut self,
        nest: &Nest<'_>,
        depth: usize,
        machine: &Machine,
    ) -> (Place, Option<i128>) {
        let Nest { points, body, work, starts, widest, .. } = *nest;
        let fold = chunks::candidate(body, self.program).map(|(_, each)| each);
        let wants_threads = |body| {
            contains(body, &|kind| {
                asks(kind, Mapping::Threads) || self.is_on_chip(kind, &[Space::Shared])
            })
        };
        if wants_threads(body) {
            let own_threads = depth > 0 || asks(&body[0].kind, Mapping::Threads);
            let place = if own_threads || widest <= f64::from(MAX_THREADS) {
                Place::Blocks
            } else {
                Place::Host
            };
            return (place, fold.filter(|_| !own_threads).map(|_| 1));
        } else if starts == 0.0 {
            return (Place::Threads, None);
        }
        let (multiprocessors, cores) = (machine.multiprocessors, machine.cores());
        let (accesses, mut shares) = self.scattering(nest);
        shares[0] *= (widest / f64::from(WARP)).min(1.0);
        let [by_threads, by_blocks] = shares.map(|share| 1.0 + (UNCOALESCED - 1.0) * share);
        // A multiprocessor serves one cache line in a cycle, and only short rows share lines.
        let lines = if widest > f64::from(WARP) { accesses * points } else { 0.0 };
        let least = shares.map(|share| share * lines / multiprocessors);
        let shares_loads = if nest.counters.len() > 1 { 0.5 } else { 1.0 };
        let width = (widest / 4.0).clamp(WARP.into(), MAX_THREADS.into());
        let in_block = span(body, width, self.program, self.facts) * by_blocks;
        let on_card = span(body, cores * STEP, self.program, self.facts) * by_blocks;
        let times = [
            (
                Place::Threads,
                (work * STEP)
                    .max(work * points * by_threads * shares_loads / cores)
                    .max(least[0] * shares_loads),
            ),
            (
                Place::Blocks,
                (in_block * STEP + (starts + 2.0) * BARRIER)
                    .max((in_block + starts * JOINING) * points * width / cores)
                    .max(least[1]),
            ),
            (
                Place::Host,
                points
                    * (starts * LAUNCH * if fold.is_some() { 2.0 } else { 1.0 } + on_card * STEP),
            ),
        ];
        let folds_itself = depth == 0 && fold.is_some();
        let possible =
            times.into_iter().filter(|&(place, _)| !(folds_itself && place == Place::Host));
        let (mut place, time) = possible.min_by(|a, b| a.1.total_cmp(&b.1)).unwrap_or(times[0]);
        let Some(each) = fold else { return (place, None) };

        let length = self.facts.estimate(&each.count);
        let mut inner = 0.0f64;
        outermost(&each.body, self.facts, &mut |points| inner = inner.max(points));
        if folds_itself && inner > length * f64::from(MAX_THREADS) && length < multiprocessors {
            place = Place::Host;
        }
        let scans = Folds::of(&each.body, self.program).is_some_and(|found| found.observed);
        let mark = self.facts.mark();
        self.facts.count(each.var, &each.count);
        let own_work = length * crate::analysis::work::work(&each.body, self.program, self.facts);
        self.facts.leave(mark);
        let chunk = if time < 2.0 * LAUNCH
            || own_work < 0.75 * work
            || place == Place::Host && folds_itself
        {
            None
        } else if depth > 0 && by_threads <= by_blocks && !nest.counters.is_empty() {
            let fill = |threads: f64| (cores * threads / points).min(length / THREAD_CHUNK);
            // Where memory sets the pace, the chunks' results cost more than uneven shares do.
            let streams = own_work < LIGHT * length && points >= f64::from(MAX_THREADS);
            let chunks = fill(if streams { 16.0 } else { 64.0 }).max(4.0);
            (fill(64.0) >= 4.0).then(|| power_of_two(length / chunks))
        } else if scans && inner == 0.0 {
            if points < 2.0 * multiprocessors && length >= MIN_CHAIN {
                place = Place::Chain;
            }
            None
        } else {
            // Where iterations are ample and their own loops short, each thread gets a whole one.
            let whole = length / f64::from(MAX_THREADS);
            let most = if inner < 64.0 && whole >= multiprocessors { whole } else { length };
            // Each sum of a chunk is combined by itself.
            let sums = Effects::without_variables(&each.body).writes.len().max(4) as f64 / 4.0;
            let chunks = (work / BLOCK_GRAIN / (sums * sums).min(4.0 * sums))
                .min(MAX_CHUNKS / points)
                .min(most);
            (points < 2.0 * multiprocessors && chunks >= 4.0).then(|| power_of_two(length / chunks))
        };
        (place, chunk)
    }

    /// The accesses of one point, and the shares of them that are scattered if neighbouring threads
    /// take neighbouring points of the band, and if they take neighbouring iterations of its loops.
    fn scattering(&mut self, nest: &Nest<'_>) -> (f64, [f64; 2]) {
        let mut inner = Vec::new();
        walk(nest.body, &mut |stmt| match &stmt.kind {
            StmtKind::For(each) if each.mapping != Mapping::Serial => inner.push(each.var),
            _ => {}
        });
        let program = &*self.program;
        let mut count = |test: &dyn Fn(&Index) -> bool| {
            total(nest.body, self.facts, &|stmt| {
                let access =
                    access_of(stmt).filter(|(access, _)| !is_register(&program[access.array]));
                access.is_some_and(|(access, _)| test(&offset(access, program))).into()
            })
        };
        let step = |offset: &Index, var| {
            offset
                .linear_in(var)
                .and_then(|(slope, _)| slope.as_constant())
                .map_or(i128::MAX, i128::saturating_abs)
        };
        let all = count(&|_| true).max(1.0);
        let by_threads = count(&|offset| !nest.counters.iter().any(|&var| step(offset, var) <= 1));
        let by_blocks = count(&|offset| {
            inner
                .iter()
                .map(|&var| step(offset, var))
                .filter(|&step| step > 0)
                .min()
                .is_some_and(|step| step > 2)
        });
        (all, [by_threads / all, by_blocks / all])
    }
}

/// How often an outermost parallel band of `block` starts. `visit` gets the points of each.
pub fn outermost(block: &[Stmt], facts: &mut Facts, visit: &mut impl FnMut(f64)) -> f64 {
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
pub fn span(block: &[Stmt], width: f64, program: &Program, facts: &mut Facts) -> f64 {
    let mut sum = 0.0;
    for stmt in block {
        let (trips, mark) = (trips(stmt, facts), facts.enter(stmt, 0));
        sum += own_cost(stmt, program);
        for inner in stmt.blocks() {
            let folds =
                matches!(&stmt.kind, StmtKind::For(each) if each.mapping == Mapping::Folding);
            sum += if !is_parallel(&stmt.kind) || folds && trips < SHORT {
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
