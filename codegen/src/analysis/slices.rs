//! Takes the body of a loop apart into slices: one effect each, with all that it needs.

use std::collections::BTreeMap;

use nestrel_dsl::ir::*;
use rustc_hash::FxHashMap;

use super::effects::for_each_use;

/// A set of slices, as bits. The later a slice's effect stands, the lower its bit.
pub type Set = u64;

pub fn members(set: Set) -> impl Iterator<Item = usize> {
    (0..Set::BITS as usize).rev().filter(move |bit| set >> bit & 1 == 1)
}

struct Entry<'a> {
    stmt: &'a Stmt,
    /// The statement around it, and the last check before it in its block.
    relies_on: [Option<usize>; 2],
    /// The statement of the body itself that it is in.
    top: usize,
}

/// Statements are numbered as `walk` visits them. One that computes or loads a value, loops or
/// checks may be in several slices; a store is in one.
pub struct Slices<'a> {
    body: &'a [Stmt],
    entries: Vec<Entry<'a>>,
    /// The slices that each statement is in.
    pub of_stmt: Vec<Set>,
    /// For each slice, those that must not run before it.
    later: Vec<Set>,
}

fn list<'a>(block: &'a [Stmt], parent: Option<usize>, entries: &mut Vec<Entry<'a>>) {
    let mut check = None;
    for stmt in block {
        let position = entries.len();
        let top = parent.map_or(position, |parent| entries[parent].top);
        entries.push(Entry { stmt, relies_on: [parent, check], top });
        stmt.blocks().for_each(|inner| list(inner, Some(position), entries));
        if matches!(stmt.kind, StmtKind::Check(_)) {
            check = Some(position);
        }
    }
}

impl<'a> Slices<'a> {
    /// A slice for each store, or if `whole`, for each store, loop and branch of `body` itself.
    /// Unless `whole`, every loop in `body` must be a `For`.
    pub fn of(body: &'a [Stmt], whole: bool, program: &Program) -> Option<Self> {
        let (mut entries, mut vars, mut arrays) =
            (Vec::new(), FxHashMap::default(), FxHashMap::default());
        list(body, None, &mut entries);
        for (position, entry) in entries.iter().enumerate() {
            entry.stmt.parts(|part| match part {
                Part::Defines(var) => _ = vars.insert(*var, position),
                Part::Allocates(array) => _ = arrays.insert(*array, position),
                _ => {}
            });
        }
        let (mut of_stmt, mut count) = (vec![0; entries.len()], 0);
        for (position, &Entry { stmt, relies_on, top }) in entries.iter().enumerate().rev() {
            let in_whole = whole && entries[top].stmt.blocks().next().is_some();
            let starts_slice = match stmt.kind {
                StmtKind::Atomic { .. } => return None,
                _ if in_whole => entries.get(position + 1).is_none_or(|next| next.top != top),
                StmtKind::Store { .. } => true,
                StmtKind::Check(_) => of_stmt[position] == 0,
                _ => false,
            };
            count += u32::from(starts_slice);
            if starts_slice || in_whole {
                of_stmt[position] |= Set::checked_shl(1, count - 1)?;
            }
            let mut needs: Vec<_> = relies_on.into_iter().flatten().collect();
            for_each_use(stmt, program, &mut |var| needs.extend(vars.get(&var)));
            stmt.parts(|part| {
                if let Part::Reads(array) | Part::Writes(array) = part {
                    needs.extend(arrays.get(array));
                }
            });
            needs.into_iter().for_each(|needed| of_stmt[needed] |= of_stmt[position]);
        }
        Some(Self { body, entries, of_stmt, later: vec![0; count as usize] })
    }

    /// The statements of the body itself, each with the slices that it is in.
    pub fn tops(&self) -> impl Iterator<Item = (&'a Stmt, Set)> {
        let all = self.entries.iter().zip(&self.of_stmt);
        all.filter(|(entry, _)| entry.relies_on[0].is_none()).map(|(entry, &set)| (entry.stmt, set))
    }

    /// Keeps each slice of `late` from running before any of `early`.
    pub fn order(&mut self, early: Set, late: Set) {
        members(early).for_each(|slice| self.later[slice] |= late);
    }

    /// Orders the slices as their accesses to these arrays stand in the text, which is enough for
    /// arrays that carry nothing from one iteration to the next.
    pub fn order_as_written(&mut self, wanted: impl Fn(ArrayId) -> bool) {
        let mut accesses = BTreeMap::<ArrayId, BTreeMap<usize, [Set; 2]>>::new();
        for (entry, &set) in self.entries.iter().zip(&self.of_stmt) {
            entry.stmt.parts(|part| match part {
                Part::Reads(&array) | Part::Writes(&array) if wanted(array) => {
                    let sets = accesses.entry(array).or_default().entry(entry.top).or_default();
                    sets[usize::from(matches!(part, Part::Writes(_)))] |= set;
                }
                _ => {}
            });
        }
        for in_turn in accesses.values() {
            let (mut read, mut written) = (0, 0);
            for [reads, writes] in in_turn.values() {
                (read, written) = (read | reads, written | writes);
                self.order(written, reads | writes);
                self.order(read, *writes);
            }
        }
    }

    /// The slices in the smallest groups that can run one after another, each with all those that
    /// have to come before it. Where the order is free, it is that of the text.
    pub fn groups(&self) -> Vec<(Set, Set)> {
        let count = self.later.len();
        let mut later: Vec<Set> = (0..count).map(|slice| self.later[slice] | 1 << slice).collect();
        for via in 0..count {
            for slice in 0..count {
                if later[slice] >> via & 1 == 1 {
                    later[slice] |= later[via];
                }
            }
        }
        let mut groups = Vec::<(Set, Set)>::new();
        for slice in (0..count).rev() {
            let leads = (0..count).filter(|&other| later[other] >> slice & 1 == 1);
            let earlier = leads.fold(0, |set, other| set | 1 << other);
            let group = (earlier & later[slice], earlier & !later[slice]);
            groups.extend((!groups.contains(&group)).then_some(group));
        }
        let (mut sorted, mut done) = (Vec::new(), 0);
        while let Some(next) = groups.iter().position(|(_, earlier)| earlier & !done == 0) {
            done |= groups[next].0;
            sorted.push(groups.remove(next));
        }
        sorted
    }

    /// The body with only the statements of these slices. It defines the body's own variables.
    pub fn take(&self, set: Set) -> Block {
        fn keep(block: &mut Block, wanted: &mut impl Iterator<Item = bool>) {
            block.retain_mut(|stmt| {
                let kept = wanted.next() == Some(true);
                stmt.blocks_mut().for_each(|inner| keep(inner, wanted));
                kept
            });
        }
        let mut body = self.body.to_vec();
        keep(&mut body, &mut self.of_stmt.iter().map(|slices| slices & set != 0));
        body
    }
}
