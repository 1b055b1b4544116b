//! Decides whether a loop of the host around brief kernels stays on the device, as one launch whose
//! blocks wait for each other. `lower/launch/staying.rs` writes it.

use std::slice::from_ref;

use nestrel_dsl::Result;
use nestrel_dsl::ir::*;

use super::Mapper;
use super::placement::outermost;
use crate::analysis::band::{band, is_kernel};
use crate::analysis::effects::{Effects, contains, is_interleaved, is_loop};
use crate::analysis::facts::inspect;
use crate::analysis::work::{size, trips, work};
use crate::edit::for_loop;
use crate::machine::{LAUNCH, MAX_THREADS, SCRATCH_BYTES, STAYING_THREADS};

/// The most statements of the loop, since all its kernels share one thread's registers.
const MAX_STATEMENTS: usize = 4000;
/// The most steps of a serial loop in a kernel, and the most points of one for each block.
const MAX_STEPS: f64 = 32.0;
const MAX_ROUNDS: f64 = 4.0;
/// The most bytes of a thread's own array.
const MAX_PRIVATE: i128 = 256;

impl Mapper<'_> {
    /// Appends the serial loop `stmt` as such a launch, and gives whether it can be and pays.
    pub(super) fn stays(&mut self, stmt: &Stmt, out: &mut Block) -> Result<bool> {
        let Some(machine) =
            self.context.machine.clone().filter(|_| is_loop(&stmt.kind) && !self.is_staying)
        else {
            return Ok(false);
        };
        let effects = Effects::of_stmt(stmt, self.program);
        let is_guard =
            |kind: &StmtKind| matches!(kind, StmtKind::Check(check) if check.guards_later_launches);
        let is_fit =
            !effects.waits && !self.context.choices.on_any_card && !self.context.is_on_chip;
        if !is_fit
            || is_kernel(&stmt.kind)
            || contains(from_ref(stmt), &is_guard)
            || size(from_ref(stmt)) > MAX_STATEMENTS / 4
        {
            return Ok(false);
        }
        let (starts, all) = (
            outermost(from_ref(stmt), self.facts, &mut |_| {}),
            work(from_ref(stmt), self.program, self.facts),
        );
        // The host waits for the device in each iteration of a loop that can end early.
        let waits = matches!(stmt.kind, StmtKind::Repeat(_));
        let patience = if waits { 4.0 } else { 0.25 };
        // How much an unordered loop does is data, and mostly little.
        let is_brief = all / starts < patience * LAUNCH * machine.cores()
            || contains(from_ref(stmt), &is_interleaved);
        let pays = trips(stmt, self.facts) >= 8.0 && is_brief;
        if self.context.choices.pick(2, pays.into()) == 0 {
            return Ok(false);
        }

        let (notes, mut mapped, mut ahead) =
            (self.context.notes.explanation.clone(), stmt.clone(), Block::new());
        let (warnings, choices) = (self.context.notes.warnings.len(), self.context.choices.clone());
        (self.is_staying, self.needs_launch) = (true, false);
        let outcome = self.nested(&mut mapped, Self::host);
        self.is_staying = false;
        let mut mapped = vec![mapped];
        let mut is_whole = outcome.is_ok()
            && !self.needs_launch
            && self.can_stay(&mut mapped, &effects, &mut ahead);
        let (mut blocks, mut shared, mut all) = (1, 0i128, 0i128);
        inspect(&mapped, self.facts, &mut |stmt, facts| {
            let loops =
                band(stmt, |each, _| matches!(each.mapping, Mapping::Parallel | Mapping::Blocks));
            let points = loops.iter().fold(1i128, |all, each| {
                all.saturating_mul(
                    facts.range(&each.count).max.min((2.0 * facts.estimate(&each.count)) as i128),
                )
            });
            blocks = blocks.max(if loops.first().is_some_and(|it| it.mapping == Mapping::Blocks) {
                points
            } else {
                points / i128::from(MAX_THREADS)
            });
            // Large blocks with few registers suit neither many points for blocks nor long loops. Only
            // a wait costs more.
            is_whole &= waits
                || loops.last().is_none_or(|each| {
                    let mut longest = 0.0f64;
                    inspect(&each.body, &mut facts.clone(), &mut |stmt, facts| {
                        if matches!(&stmt.kind, StmtKind::For(it) if it.mapping == Mapping::Serial)
                        {
                            longest = longest.max(trips(stmt, facts));
                        }
                    });
                    let rounds = if each.mapping == Mapping::Blocks {
                        points as f64 / machine.multiprocessors
                    } else {
                        points as f64 / machine.multiprocessors / f64::from(STAYING_THREADS) / 2.0
                    };
                    // The grid is fixed now, so it must not turn out to be mostly idle.
                    let fewest = loops
                        .iter()
                        .map(|each| facts.range(&each.count).min.max(0))
                        .fold(1, i128::saturating_mul);
                    longest <= MAX_STEPS && rounds <= MAX_ROUNDS && fewest >= points / 16
                });
            if let StmtKind::Alloc(array) = stmt.kind {
                let array = &self.program[array];
                let bytes = facts
                    .range(&array.element_count())
                    .max
                    .saturating_mul(array.ty.bytes() as i128);
                all = all.saturating_add(bytes);
                shared =
                    shared.saturating_add(if array.space == Space::Shared { bytes } else { 0 });
            }
        });
        let has_room = shared <= (machine.gpu.shared_bytes_per_block / 2).into()
            && all <= SCRATCH_BYTES / 1024;
        if !is_whole || !has_room || size(&mapped) > MAX_STATEMENTS {
            (self.context.notes.explanation, self.context.choices) = (notes, choices);
            self.context.notes.warnings.truncate(warnings);
            return Ok(false);
        }
        let grid = blocks.min(machine.gpu.multiprocessors.into()) as u32;
        let mut kernel =
            for_loop(self.program.new_var(Type::U64), "block", Index::ONE, Mapping::Blocks, mapped);
        if let StmtKind::For(each) = &mut kernel {
            each.hints.grid = grid;
        }
        out.extend(ahead.into_iter().chain([kernel.at(stmt.at)]));
        let name =
            if let StmtKind::For(each) = &stmt.kind { each.name.clone() } else { "while".into() };
        self.context.notes.mapped(
            &[name],
            &self.program[stmt.at],
            &format!("on the device, in {grid} blocks that wait for each other"),
        );
        Ok(true)
    }

    /// Whether every block can run what lies between the kernels of `block` for itself, and those suit
    /// its threads. The arrays that are made there move `ahead` of the loop, which has these `effects`.
    fn can_stay(&self, block: &mut Block, effects: &Effects, ahead: &mut Block) -> bool {
        let (program, mut can) = (&*self.program, true);
        let is_odd = |kind: &StmtKind| match kind {
            StmtKind::For(each) => {
                let is_team = matches!(each.mapping, Mapping::Combined | Mapping::Scanned);
                each.hints.staged
                    || each.hints.in_turns
                    || is_team && each.count != i128::from(STAYING_THREADS).into()
            }
            _ => false,
        };
        let has_large_arrays = |kind: &StmtKind| {
            let is_large = |kind: &StmtKind| matches!(kind, StmtKind::Alloc(it) if program[*it].element_count().as_constant().is_none_or(|count| count * program[*it].ty.bytes() as i128 > MAX_PRIVATE));
            matches!(kind, StmtKind::For(each @ Loop { mapping: Mapping::Parallel | Mapping::Threads, .. }) if contains(&each.body, &is_large))
        };
        block.retain_mut(|stmt| {
            let whole = from_ref(&*stmt);
            match &stmt.kind {
                StmtKind::Alloc(array) if program[*array].rank() > 0 => {
                    let inner = Effects::of_stmt(stmt, program).uses;
                    can &= inner.is_disjoint(&effects.defines) && program[*array].space != Space::Shared;
                    ahead.push(stmt.clone());
                    return false;
                }
                StmtKind::Atomic { .. } => can = false,
                kind if !is_kernel(kind) && contains(whole, &is_kernel) => {
                    stmt.blocks_mut().for_each(|inner| can &= self.can_stay(inner, effects, ahead))
                }
                kind => {
                    let writes = Effects::without_variables(whole).writes;
                    let [scalars, arrays] = [true, false].map(|wanted| writes.iter().any(|&it| (program[it].rank() == 0) == wanted));
                    let is_alone = !is_kernel(kind) || matches!(kind, StmtKind::For(each) if each.mapping == Mapping::Blocks && each.count == Index::ONE && band(stmt, |it, _| it.mapping == Mapping::Blocks).len() == 1);
                    let makes_arrays = !is_kernel(kind) && contains(whole, &|it| matches!(it, StmtKind::Alloc(array) if program[*array].rank() > 0));
                    can &= (!scalars || is_alone && !arrays) && !makes_arrays && !contains(whole, &|it| is_odd(it) || has_large_arrays(it));
                }
            }
            true
        });
        can
    }
}
