//! Shares a row among the threads of a block. Each takes a few neighbouring elements at a time,
//! the same ones in every loop over that row, and their results are combined across the block.

use nestrel_dsl::ir::*;

use super::part::{Part, State, at, load, store};
use super::rows::is_multiple;
use crate::analysis::effects::{Effects, access_of, contains, is_loop};
use crate::analysis::facts::{Facts, inspect};
use crate::analysis::layout::{offset, walks_along};
use crate::analysis::work::size;
use crate::edit::{Renaming, Writer, serialise, unroll};
use crate::machine::{MAX_THREADS, VECTOR_BYTES, WARP};

/// Bytes that each thread should have on their way from memory.
const BYTES_IN_FLIGHT: i128 = 64;
/// The most elements of a row that a thread keeps in registers, and the most statements for them.
pub const MAX_HELD: i128 = 32;
const MAX_STATEMENTS: i128 = 3000;
/// An iteration of more statements has loads enough of its own.
const HEAVY: usize = 100;
/// More sums than this need the registers that only a smaller block leaves each thread.
const MANY_SUMS: usize = 16;
pub const LARGEST_BLOCK: i128 = 1024;

#[derive(Clone, Copy)]
pub struct Team {
    pub threads: i128,
    /// The neighbouring elements that a thread takes together.
    pub lanes: i128,
}

impl Team {
    /// The team for the accumulating loops in `body`, if it has any. `few` says that there are
    /// too few blocks to fill the card.
    pub fn for_body(
        body: &[Stmt],
        few: bool,
        program: &Program,
        facts: &mut Facts,
    ) -> Option<Self> {
        let (mut longest, mut sums) = (None::<(i128, i128, i128)>, 0);
        let mark = facts.mark();
        inspect(body, facts, &mut |stmt, facts| {
            if let StmtKind::For(each @ Loop { mapping: Mapping::Folding, .. }) = &stmt.kind {
                let length =
                    facts.range(&each.count).max.min(2 * facts.estimate(&each.count) as i128);
                let (lanes, bytes) = vector_of(each, program);
                let bytes = if size(&each.body) > HEAVY { BYTES_IN_FLIGHT / 4 } else { bytes };
                let row = (
                    length,
                    lanes,
                    if contains(&each.body, &is_loop) { BYTES_IN_FLIGHT } else { bytes },
                );
                sums = sums.max(
                    each.body.iter().filter(|it| matches!(it.kind, StmtKind::Fold(_))).count(),
                );
                longest = Some(longest.map_or(row, |longest| longest.max(row)));
            }
        });
        facts.leave(mark);
        let (length, lanes, bytes) = longest?;
        let sized = |each: i128, most: i128| {
            i128::from(((length / each) as u64).next_power_of_two()).clamp(WARP.into(), most)
        };
        let mut threads = sized(BYTES_IN_FLIGHT / bytes, MAX_THREADS.into());
        let passes = body.iter().filter(|stmt| is_loop(&stmt.kind)).count();
        if sums <= MANY_SUMS && (few || passes > 1 && length <= MAX_HELD * LARGEST_BLOCK) {
            threads = threads
                .max(sized(if few { BYTES_IN_FLIGHT / bytes } else { MAX_HELD }, LARGEST_BLOCK));
        }
        Some(Self { threads, lanes: if length >= threads * lanes { lanes } else { 1 } })
    }

    /// The elements that the team takes in one turn.
    pub fn stride(self) -> i128 {
        self.threads * self.lanes
    }

    /// The most turns that a loop takes, if they are few enough to be written out.
    pub fn turns(self, each: &Loop, facts: &Facts) -> Option<i128> {
        let turns = (facts.range(&each.count).max.clamp(1, MAX_COUNT) - 1) / self.stride() + 1;
        (turns * self.lanes <= MAX_HELD
            && turns * self.lanes * size(&each.body) as i128 <= MAX_STATEMENTS)
            .then_some(turns)
    }

    pub fn each_thread(
        self,
        name: &str,
        mapping: Mapping,
        out: &mut Writer<'_>,
        fill: impl FnOnce(&mut Writer<'_>, Index),
    ) {
        out.repeat(name, self.threads.into(), mapping, fill);
    }

    /// Appends the parallel or accumulating loop `each`, shared among the team.
    pub fn share(self, each: &Loop, facts: &Facts, out: &mut Writer<'_>) -> Option<()> {
        let mut each = each.clone();
        serialise(&mut each.body);
        widen_inner_loops(&mut each.body, out.program);
        let part = Part::of(&each, !facts.range(&each.count).fits(Type::I32), out.program)?;
        if part.found.observed || part.is_ordered() {
            let (start, (so_far, _)) = (load(&part.own(), out), part.accumulators(out));
            let turn = |turn: Index, out: &mut Writer<'_>| {
                let before = self.scan_turn(&each, &part, &so_far, &turn, facts, out);
                if part.found.observed {
                    self.finish_turn(&each, &part, (&start, &before), &turn, facts, out);
                }
            };
            match self.turns(&each, facts) {
                Some(turns) => (0..turns).for_each(|number| turn(number.into(), out)),
                None => {
                    let turns = each.count.ceil_div(&self.stride().into());
                    out.repeat(&each.name, turns, Mapping::Serial, |out, number| turn(number, out))
                }
            }
            part.append(&part.own(), &load(&so_far, out), out);
            return Some(());
        }
        let partials = self.partials(&each, &part, out, |renaming, thread, out| {
            self.all_turns(&each, &part.partial, renaming, thread, facts, out)
        });
        if !part.is_empty() {
            let (totals, _) = part.accumulators(out);
            self.each_thread(&each.name, Mapping::Combined, out, |out, thread| {
                let (so_far, next) = (load(&totals, out), load(&at(&partials, &thread), out));
                store(&totals, &part.merge(&so_far, &next, out), out);
            });
            part.append(&part.own(), &load(&totals, out), out);
        }
        Some(())
    }

    /// Has each thread accumulate what `fill` writes, and gives the arrays of their results.
    fn partials(
        self,
        each: &Loop,
        part: &Part,
        out: &mut Writer<'_>,
        fill: impl FnOnce(&Renaming, &Index, &mut Writer<'_>),
    ) -> State<ArrayId> {
        let partials = part.arrays(&self.threads.into(), out);
        self.each_thread(&each.name, Mapping::Threads, out, |out, thread| {
            let (registers, renaming) = part.accumulators(out);
            fill(&renaming, &thread, out);
            let results = load(&registers, out);
            store(&at(&partials, &thread), &results, out);
        });
        partials
    }

    /// The first iteration of a thread in a turn, and whether all those of the turn exist.
    fn first_of(self, each: &Loop, turn: &Index, thread: &Index, facts: &Facts) -> (Index, bool) {
        let whole = turn.as_constant().is_some()
            && facts.proves(&(&each.count - (turn + 1) * self.stride()));
        (turn * self.stride() + thread * self.lanes, whole)
    }

    /// Adds one turn to the element `so_far`, and gives for each thread that of all before its own
    /// iterations.
    pub(super) fn scan_turn(
        self,
        each: &Loop,
        part: &Part,
        so_far: &State<Access>,
        turn: &Index,
        facts: &Facts,
        out: &mut Writer<'_>,
    ) -> State<ArrayId> {
        let partials = self.partials(each, part, out, |renaming, thread, out| {
            let (first, whole) = self.first_of(each, turn, thread, facts);
            self.group(each, &part.partial, renaming, first, whole, out)
        });
        let before = part.arrays(&self.threads.into(), out);
        self.each_thread(&each.name, Mapping::Scanned, out, |out, thread| {
            let (earlier, next) = (load(so_far, out), load(&at(&partials, &thread), out));
            store(&at(&before, &thread), &earlier, out);
            store(so_far, &part.merge(&earlier, &next, out), out);
        });
        before
    }

    /// Runs one turn of a scan in full, from the state at the loop's `start` and the elements `before`.
    pub(super) fn finish_turn(
        self,
        each: &Loop,
        part: &Part,
        (start, before): (&State<Value>, &State<ArrayId>),
        turn: &Index,
        facts: &Facts,
        out: &mut Writer<'_>,
    ) {
        self.each_thread(&each.name, Mapping::Threads, out, |out, thread| {
            let states = part.after(start, &load(&at(before, &thread), out), out);
            let ((_, renaming), (first, whole)) =
                (part.registers(&states, out), self.first_of(each, turn, &thread, facts));
            self.group(each, &each.body, &renaming, first, whole, out);
        });
    }

    /// One thread's share of the loop, in order.
    fn all_turns(
        self,
        each: &Loop,
        body: &[Stmt],
        renaming: &Renaming,
        thread: &Index,
        facts: &Facts,
        out: &mut Writer<'_>,
    ) {
        let first = |turn: Index| turn * self.stride() + thread * self.lanes;
        if let Some(turns) = self.turns(each, facts) {
            let whole = |turn| facts.proves(&(&each.count - (turn + 1) * self.stride()));
            return (0..turns).for_each(|turn| {
                self.group(each, body, renaming, first(turn.into()), whole(turn), out)
            });
        }
        let together = (MAX_STATEMENTS / 8 / self.lanes / size(body).max(1) as i128)
            .clamp(1, if self.lanes > 1 { 4 } else { 16 });
        let is_checked = Effects::without_variables(body).checks;
        let together = 1 << together.min(if is_checked { 4 } else { together }).ilog2();
        let rounds = each.count.maximum(&Index::ZERO).floor_div(&(together * self.stride()).into());
        out.repeat(&each.name, rounds.clone(), Mapping::Serial, |out, round| {
            let steps = (0..together * self.lanes).map(|step| {
                let mut own = renaming.clone();
                own.set(each.var, first(&round * together + step / self.lanes) + step % self.lanes);
                own
            });
            unroll::side_by_side(body, steps.collect(), out);
        });
        let rest = rounds * (together * self.stride()) + thread;
        // A load that has to wait for a check would make each turn of a loop wait twice.
        if is_checked && self.lanes == 1 && !contains(body, &is_loop) {
            let steps = (0..together).map(|turn| {
                let mut own = renaming.clone();
                own.set(each.var, &rest + turn * self.threads);
                own
            });
            return unroll::those_that_exist(each, body, steps.collect(), out);
        }
        out.repeat(
            &each.name,
            (&each.count - &rest).ceil_div(&self.threads.into()),
            Mapping::Serial,
            |out, turn| {
                iteration(each, body, renaming, rest + turn * self.threads, out);
            },
        );
    }

    /// The iterations of one thread in one turn, from `first` on, of which all exist if `whole`.
    fn group(
        self,
        each: &Loop,
        body: &[Stmt],
        renaming: &Renaming,
        first: Index,
        whole: bool,
        out: &mut Writer<'_>,
    ) {
        let exists =
            |out: &mut Writer<'_>, lane: i128| out.non_negative(&each.count - 1 - &first - lane);
        let then = out.nested(|out| {
            (0..self.lanes).for_each(|lane| iteration(each, body, renaming, &first + lane, out))
        });
        if whole {
            return out.block.extend(then);
        }
        let condition = exists(out, self.lanes - 1);
        let otherwise = out.nested(|out| {
            for lane in (0..self.lanes - 1).filter(|_| !is_multiple(&each.count, self.lanes)) {
                let (exists, one) = (
                    exists(out, lane),
                    out.nested(|out| iteration(each, body, renaming, &first + lane, out)),
                );
                out.guard(exists, one);
            }
        });
        out.push(StmtKind::If { condition, then, otherwise });
    }
}

/// Has each long innermost loop that walks along a row take as many steps at once as one load serves.
fn widen_inner_loops(block: &mut Block, program: &mut Program) {
    for mut stmt in std::mem::take(block) {
        match &stmt.kind {
            StmtKind::For(each)
                if !contains(&each.body, &is_loop)
                    && let (lanes @ 2.., _) = vector_of(each, program)
                    && is_multiple(&each.count, 4 * lanes) =>
            {
                unroll::by(each, lanes, &mut Writer::new(program, block, stmt.at))
            }
            _ => {
                stmt.blocks_mut().for_each(|inner| widen_inner_loops(inner, program));
                block.push(stmt);
            }
        }
    }
}

fn iteration(
    each: &Loop,
    body: &[Stmt],
    renaming: &Renaming,
    counter: Index,
    out: &mut Writer<'_>,
) {
    let mut renaming = renaming.clone();
    renaming.set(each.var, counter);
    renaming.copy(body, out.program, out.block);
}

/// How many iterations of a loop one aligned access can serve, and the bytes of its elements.
pub(super) fn vector_of(each: &Loop, program: &Program) -> (i128, i128) {
    let mut best = None;
    walk(&each.body, &mut |stmt| {
        let Some((access, _)) = access_of(stmt) else { return };
        let (place, counter) = (offset(access, program), Index::from(each.var));
        let bytes = program[access.array].ty.bytes() as i128;
        let widest = if program[access.array].aligned { VECTOR_BYTES as i128 / bytes } else { 1 };
        let is_run = |&lanes: &i128| {
            let first = place.with(each.var, &(&counter * lanes));
            gcd(first.content(), first.constant_part()) % lanes == 0
                && (1..lanes)
                    .all(|lane| place.with(each.var, &(&counter * lanes + lane)) == &first + lane)
        };
        if walks_along(&place, each.var) {
            best = best.max(
                [16, 8, 4, 2, 1]
                    .into_iter()
                    .filter(|&it| it <= widest)
                    .find(is_run)
                    .map(|it| (it, bytes)),
            );
        }
    });
    best.unwrap_or((1, 4))
}
