//! Finds the loops in which each thread of a band walks along rows of its own, and decides whether
//! to stage those rows. `lower/launch/staged.rs` does it.

use std::ops::RangeInclusive;

use nestrel_dsl::ir::*;

use super::Mapper;
use crate::analysis::effects::{Effects, access_of, contains, is_loop};
use crate::analysis::layout::offset;
use crate::analysis::work::size;
use crate::edit::band::Band;
use crate::edit::{expand_folds, serialise};
use crate::machine::LINE_BYTES;

/// The threads of a block.
pub const THREADS: i128 = 64;
/// The steps in a stretch, which are halved where more than half of `MAX_BYTES` are staged.
const STEPS: i128 = 32;
/// How far apart the accesses of one step may lie.
const MAX_REACH: i128 = 4;
/// The most statements of a step, and the most bytes of it that are staged.
const MAX_STATEMENTS: usize = 150;
const MAX_BYTES: usize = 40;

/// The accesses of a loop to one array: to `row + direction * counter + shift`, for a few shifts.
pub struct Walk {
    pub array: ArrayId,
    /// It depends on the band's counters and on values from outside, and has no constant part.
    pub row: Index,
    pub direction: i128,
    pub reach: RangeInclusive<i128>,
    /// Whether some step reads what no earlier statement of that step has written.
    pub is_read: bool,
    /// The shift at which every step writes.
    pub written: Option<i128>,
    /// Whether some access is skipped at times, so that its place can lie outside the array.
    pub may_stray: bool,
    /// The steps in a stretch, which all the walks of a loop have alike.
    pub steps: i128,
}

impl Walk {
    fn of(
        each: &Loop,
        array: ArrayId,
        is_own: &dyn Fn(Var) -> bool,
        is_input: bool,
        program: &Program,
    ) -> Option<Self> {
        let mut accesses = Vec::new();
        walk(&each.body, &mut |stmt| {
            accesses.extend(access_of(stmt).filter(|it| it.0.array == array).map(|it| (stmt, it)))
        });
        let (direction, start) = offset(accesses[0].1.0, program).linear_in(each.var)?;
        let (direction, row) =
            (direction.as_constant().filter(|it| it.abs() == 1)?, start.without_constant());
        (!row.any_var(&|var| is_own(var))).then_some(())?;
        let reach = start.constant_part()..=start.constant_part();
        let mut walk = Self {
            array,
            row,
            direction,
            reach,
            is_read: false,
            written: None,
            may_stray: false,
            steps: STEPS,
        };
        for (stmt, (access, writes)) in accesses {
            let shift = (offset(access, program) - &walk.row - Index::from(each.var) * direction)
                .as_constant()?;
            let is_plain = matches!(
                stmt.kind,
                StmtKind::Load { mask: Value::TRUE, .. } | StmtKind::Store { .. }
            );
            walk.may_stray |= !is_plain || !each.body.iter().any(|top| std::ptr::eq(top, stmt));
            walk.reach = shift.min(*walk.reach.start())..=shift.max(*walk.reach.end());
            walk.is_read |= !writes && walk.written != Some(shift);
            if writes && *walk.written.get_or_insert(shift) != shift {
                return None;
            }
        }
        // Of an array that any thread writes, no element may be touched that the loop leaves alone.
        let spread = walk.reach.end() - walk.reach.start();
        walk.may_stray |= spread > 1;
        (spread <= MAX_REACH && (is_input || !walk.may_stray)).then_some(walk)
    }

    /// The elements from one row of the tile to the next: an odd number of words, so that a column
    /// meets every bank.
    pub fn pitch(&self, ty: Type) -> i128 {
        let in_word = (4 / ty.bytes() as i128).max(1);
        let words = (self.steps + self.reach.end() - self.reach.start() + in_word - 1) / in_word;
        (words | 1) * in_word
    }

    /// Where the tile of a stretch from `start` on has the element at `place` in its row.
    pub fn column(&self, place: &Index, start: &Index) -> Index {
        let first = if self.direction > 0 { start.clone() } else { -start - (self.steps - 1) };
        place - first - *self.reach.start()
    }

    /// The shift whose stretches should lie on whole lines, among `shifts`.
    pub fn aligned_shift(&self, shifts: &RangeInclusive<i128>) -> i128 {
        if self.direction > 0 { *shifts.end() } else { *shifts.start() }
    }

    /// By how many steps the first stretch starts early, for the rest to lie on whole lines.
    pub fn lead(&self) -> i128 {
        let shift = self.aligned_shift(&self.reach);
        if self.direction > 0 { shift } else { -shift - 1 }.rem_euclid(self.steps)
    }
}

/// The walks that can be staged, if `stmt` is a loop in the `body` of a band with these `counters`.
pub fn walks(stmt: &Stmt, body: &[Stmt], counters: &[Var], program: &Program) -> Vec<Walk> {
    let StmtKind::For(each) = &stmt.kind else { return Vec::new() };
    let (whole, own) = (Effects::of(body, program), Effects::of(&each.body, program));
    let is_own = |var| whole.defines.contains(&var);
    let is_short = each.count.as_constant().is_some_and(|count| count < STEPS);
    if is_short
        || each.hints.seldom
        || each.count.any_var(&|var| is_own(var) || counters.contains(&var))
        || contains(&each.body, &is_loop)
        || size(&each.body) > MAX_STATEMENTS
    {
        return Vec::new();
    }
    let lies_apart = |walk: &Walk| {
        let step = |&var: &Var| walk.row.linear_in(var).map(|(step, _)| step);
        let line = LINE_BYTES as i128 / program[walk.array].ty.bytes() as i128;
        let is_near =
            |step: Index| step.as_constant().is_some_and(|step| step.abs() < line.min(STEPS));
        !counters.last().and_then(step).is_some_and(is_near)
    };
    let arrays = own
        .reads
        .union(&own.writes)
        .filter(|array| !whole.allocates.contains(array) && program[**array].rank() > 0);
    let found = arrays.filter_map(|&array| {
        Walk::of(each, array, &is_own, !whole.writes.contains(&array), program)
    });
    let mut bytes = 0;
    let has_room = |walk: &Walk| {
        bytes += program[walk.array].ty.bytes();
        bytes <= MAX_BYTES
    };
    let mut found: Vec<_> = found.filter(lies_apart).take_while(has_room).collect();
    found.iter_mut().for_each(|walk| walk.steps >>= u8::from(2 * bytes > MAX_BYTES));
    found
}

impl Mapper<'_> {
    /// Appends the first `depth` loops of `stmt` as a kernel that stages its rows, if that pays.
    pub(super) fn stages_rows(&mut self, stmt: &Stmt, depth: usize, out: &mut Block) -> bool {
        let mut band = Band::take(stmt, depth, self.program, self.facts);
        let (names, rows) = (band.names(), band.points(self.facts));
        // A loop whose iterations are independent is better off with a block or a tile of its own.
        let is_serial =
            |stmt: &Stmt| matches!(stmt.kind, StmtKind::For(Loop { mapping: Mapping::Serial, .. }));
        let serial: Vec<_> = band.body.iter().map(is_serial).collect();
        let effects = Effects::of(&band.body, self.program);
        let is_checked = band.body.iter().any(|stmt| {
            matches!(stmt.kind, StmtKind::Check(_))
                || is_serial(stmt) && Effects::without_variables(std::slice::from_ref(stmt)).checks
        });
        if !serial.contains(&true)
            || is_checked
            || effects.waits
            || band.axes.iter().any(|axis| !self.facts.proves(&(&axis.count - 1)))
        {
            return false;
        }
        serialise(&mut band.body);
        expand_folds(&mut band.body, self.program);
        band.collapse(self.program, self.facts);
        let counters: Vec<_> = band.axes.iter().map(|axis| axis.var).collect();
        let is_long = |stmt: &Stmt| matches!(&stmt.kind, StmtKind::For(each) if self.facts.estimate(&each.count) >= STEPS as f64);
        let walked = |(stmt, &is_serial): (&Stmt, &bool)| {
            is_serial
                && is_long(stmt)
                && !walks(stmt, &band.body, &counters, self.program).is_empty()
        };
        // With few rows, a thread has to hide its own latency, which barriers would keep it from.
        let is_wide = self.context.machine.as_ref().is_some_and(|machine| rows >= machine.cores());
        if !band.body.iter().zip(&serial).any(walked)
            || self.context.choices.pick(2, usize::from(is_wide)) == 0
        {
            return false;
        }
        let mut kernel = band.into_nest(Mapping::Parallel);
        if let StmtKind::For(each) = &mut kernel.kind {
            each.hints.staged = true;
        }
        out.push(kernel);
        let how =
            "over threads, one point each, whose rows pass through shared memory in stretches";
        self.context.notes.mapped(&names, &self.program[stmt.at], how);
        true
    }
}
