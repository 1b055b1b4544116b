//! Whether two iterations of a loop can touch the same element, one of them writing it.

use std::collections::BTreeMap;

use nestrel_dsl::ir::*;

use super::effects::{Effects, access_of};
use super::facts::Facts;

/// The work budget: past this many pairs of accesses to one array, a loop stays in order.
const MAX_PAIRS: usize = 4096;
/// Set in the id of a variable to name its value in the second of two iterations.
const SECOND: u32 = 1 << 31;

/// Two accesses that may meet in different iterations.
#[derive(Clone, Copy, Debug)]
pub struct Conflict {
    pub array: ArrayId,
    pub write: SiteId,
    pub other: SiteId,
    pub other_writes: bool,
}

impl Conflict {
    pub fn describe(&self, program: &Program) -> String {
        let (name, write, other) =
            (&program[self.array].name, &program[self.write], &program[self.other]);
        let (what, verb) = match (program[self.array].rank(), self.other_writes) {
            (0, true) => (format!("`{name}`"), "writes"),
            (0, false) => (format!("`{name}`"), "reads"),
            (_, true) => (format!("an element of `{name}`"), "may write"),
            (_, false) => (format!("an element of `{name}`"), "may read"),
        };
        format!("one iteration writes {what} at {write}, and another {verb} it at {other}")
    }
}

/// One access in a nest, with what holds where it is reached.
#[derive(PartialEq)]
struct Touch {
    index: Vec<Index>,
    writes: bool,
    atomic: Option<AtomicOp>,
    known: Vec<Index>,
    at: SiteId,
}

/// A conflict between iterations of `nest` that differ in `counter`, which is the counter of
/// `nest` or of a loop in it. `facts` hold just before `nest`.
///
/// With none, the loop of `counter` is parallel, and stays so if it is moved outside `nest`.
pub fn conflict(
    nest: &Stmt,
    counter: Var,
    program: &Program,
    facts: &mut Facts,
) -> Option<Conflict> {
    conflicts(nest, counter, program, facts).next()
}

/// As [`conflict`], with one for each array that has any.
pub fn conflicts<'a>(
    nest: &Stmt,
    counter: Var,
    program: &'a Program,
    facts: &'a mut Facts,
) -> impl Iterator<Item = Conflict> + use<'a> {
    let effects = Effects::of_stmt(nest, program);
    let mut touches = BTreeMap::new();
    let mark = facts.mark();
    collect(std::slice::from_ref(nest), &effects, facts, &mut Vec::new(), &mut touches);
    facts.leave(mark);
    touches.into_iter().filter_map(move |(array, touches)| {
        let mut test = Test { array: &program[array], effects: &effects, counter, facts };
        let (write, other) = test.meeting(&touches)?;
        Some(Conflict { array, write: write.at, other: other.at, other_writes: other.writes })
    })
}

fn collect(
    block: &[Stmt],
    effects: &Effects,
    facts: &mut Facts,
    known: &mut Vec<Index>,
    touches: &mut BTreeMap<ArrayId, Vec<Touch>>,
) {
    for stmt in block {
        let stop;
        let access = match &stmt.kind {
            StmtKind::Repeat(repeat) => {
                stop = Access::scalar(repeat.stop);
                Some((&stop, false))
            }
            _ => access_of(stmt),
        };
        if let Some((access, writes)) = access.filter(|(at, _)| effects.writes.contains(&at.array))
        {
            let mut known = known.clone();
            if let StmtKind::Load { mask, .. } = stmt.kind {
                known.extend(facts.consequences(mask, true).0);
            }
            let list = touches.entry(access.array).or_default();
            let atomic = if let StmtKind::Atomic { op, .. } = stmt.kind { Some(op) } else { None };
            let touch = Touch { index: access.index.clone(), writes, atomic, known, at: stmt.at };
            let same = |old: &Touch| {
                (&old.index, old.writes, old.atomic, &old.known)
                    == (&touch.index, writes, atomic, &touch.known)
            };
            if !list.iter().rev().take(64).any(same) {
                list.push(touch);
            }
        }
        for (branch, inner) in stmt.blocks().enumerate() {
            let depth = known.len();
            let counted = |var: Var, count: &Index| vec![count - 1 - Index::from(var)];
            known.extend(match &stmt.kind {
                StmtKind::For(each) => counted(each.var, &each.count),
                StmtKind::Repeat(repeat) => counted(repeat.var, &repeat.limit),
                StmtKind::If { condition, .. } => facts.consequences(*condition, branch == 0).0,
                _ => Vec::new(),
            });
            let mark = facts.enter(stmt, branch);
            collect(inner, effects, facts, known, touches);
            facts.leave(mark);
            known.truncate(depth);
        }
        facts.pass(stmt);
    }
}

struct Test<'a> {
    array: &'a Array,
    effects: &'a Effects,
    counter: Var,
    facts: &'a mut Facts,
}

impl Test<'_> {
    fn varies(&self, var: Var) -> bool {
        var.id & SECOND != 0 || self.effects.defines.contains(&var)
    }

    fn in_second(&self, index: &Index) -> Index {
        index.substitute(&|var| self.varies(var).then(|| Var { id: var.id | SECOND, ..var }.into()))
    }

    /// Whether one axis has the same subscript throughout, and a new one in each iteration.
    fn separates(&self, touches: &[&Touch]) -> bool {
        (0..self.array.rank()).any(|axis| {
            let first = &touches[0].index[axis];
            touches.iter().all(|touch| touch.index[axis] == *first)
                && first.linear_in(self.counter).is_some_and(|(slope, rest)| {
                    slope.as_constant().is_some_and(|slope| slope != 0)
                        && !rest.any_var(&|var| self.varies(var))
                })
        })
    }

    /// A write and another access that may meet, preferring a read, which says more.
    fn meeting<'t>(&mut self, touches: &'t [Touch]) -> Option<(&'t Touch, &'t Touch)> {
        let commute =
            touches.iter().all(|touch| touch.atomic.is_some() && touch.atomic == touches[0].atomic);
        if commute || self.separates(&touches.iter().collect::<Vec<_>>()) {
            return None;
        }
        let (writes, reads): (Vec<_>, Vec<_>) = touches.iter().partition(|touch| touch.writes);
        let with_reads =
            writes.iter().flat_map(|&write| reads.iter().map(move |&read| (write, read)));
        let with_writes = (0..writes.len()).flat_map(|a| (a..writes.len()).map(move |b| (a, b)));
        let pairs = with_reads.chain(with_writes.map(|(a, b)| (writes[a], writes[b])));
        let mut pairs = pairs.enumerate();
        let found = pairs.find(|&(tried, (a, b))| {
            tried > MAX_PAIRS
                || !self.separates(&[a, b])
                    && (self.may_meet(a, b) || !std::ptr::eq(a, b) && self.may_meet(b, a))
        });
        found.map(|(_, pair)| pair)
    }

    /// Whether `late` may touch, in a later iteration, the element that `early` touched.
    fn may_meet(&mut self, early: &Touch, late: &Touch) -> bool {
        let mark = self.facts.mark();
        let counter = Index::from(self.counter);
        let order = self.in_second(&counter) - counter - 1;
        let later: Vec<_> = late.known.iter().map(|fact| self.in_second(fact)).collect();
        early.known.iter().cloned().chain(later).for_each(|fact| self.facts.assume(fact));
        let runs_once = self.facts.range(&order).max < 0;
        self.facts.assume(order);
        let gaps: Vec<_> =
            early.index.iter().zip(&late.index).map(|(a, b)| self.in_second(b) - a).collect();
        // Divisions come from a reshaped view, and cancel in the offset from the array's start.
        let reshaped = gaps
            .iter()
            .flat_map(Index::atoms)
            .any(|atom| matches!(atom, Atom::Div(_)) && atom.any_var(&|var| self.varies(var)));
        let whole = reshaped.then(|| vec![self.array.offset(&gaps)]);
        let apart = runs_once
            || whole.into_iter().chain([gaps]).any(|gaps| {
                let mut zeros = Vec::new();
                gaps.into_iter().for_each(|gap| self.delinearise(gap, &mut zeros));
                self.facts.refutes(&zeros)
            });
        self.facts.leave(mark);
        !apart
    }

    /// Splits `q * w + r = 0` into `q = 0` and `r = 0` wherever `r` is smaller than the size `w`.
    fn delinearise(&self, gap: Index, zeros: &mut Vec<Index>) {
        let mut slopes = BTreeMap::new();
        gap.for_each_var(&mut |var| {
            let linear = gap.linear_in(var).filter(|_| self.varies(var));
            slopes.extend(linear.map(|(slope, _)| (var, slope)));
        });
        slopes.retain(|_, slope| !slope.any_var(&|var| self.varies(var)));
        let fixed = gap.substitute(&|var| slopes.contains_key(&var).then_some(Index::ZERO));
        for width in slopes.values().filter(|slope| slope.as_constant().is_none()) {
            let multiples = slopes
                .iter()
                .filter_map(|(&var, slope)| Some(slope.exact_div(width)? * Index::from(var)));
            let quotient = multiples.fold(fixed.split(width).0, |sum, term| sum + term);
            let rest = &gap - &quotient * width;
            if [&rest, &-&rest].iter().all(|&side| self.facts.proves(&(width - 1 - side))) {
                self.delinearise(quotient, zeros);
                return self.delinearise(rest, zeros);
            }
        }
        zeros.push(gap);
    }
}
