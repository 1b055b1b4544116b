//! Whether two iterations of a loop can touch the same element, one of them writing it.

use std::collections::BTreeMap;

use nestrel_dsl::ir::*;

use super::definitions::Definitions;
use super::effects::{Effects, access_of};
use super::facts::{Facts, inspect};
use super::injective::Equalities;

/// The work budget: past this many pairs of accesses to one array, a loop stays in order.
const MAX_PAIRS: usize = 4096;
/// The same for the passes that rearrange a nest, which ask more of each pair.
const MAX_ORDERED_PAIRS: usize = 512;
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
    /// Whether the user wrote it as an element. One that is kept in a register has its array's name.
    pub fn is_of_element(&self, program: &Program) -> bool {
        program.arrays.iter().any(|it| it.rank() > 0 && it.name == program[self.array].name)
    }

    pub fn describe(&self, program: &Program) -> String {
        let (name, write, other) =
            (&program[self.array].name, &program[self.write], &program[self.other]);
        let (what, verb) = match (self.is_of_element(program), self.other_writes) {
            (false, true) => (format!("`{name}`"), "writes"),
            (false, false) => (format!("`{name}`"), "reads"),
            (_, true) => (format!("an element of `{name}`"), "may write"),
            (_, false) => (format!("an element of `{name}`"), "may read"),
        };
        format!("one iteration writes {what} at {write}, and another {verb} it at {other}")
    }
}

/// One access in a nest, with what holds where it is reached.
pub struct Touch {
    /// Its number as `walk` visits the nest, which is itself number 0.
    pub position: usize,
    pub writes: bool,
    index: Vec<Index>,
    /// The counters of the nest's loops around it, outermost first.
    loops: Vec<Var>,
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
    let mut touches = Collector::touches(nest, &effects, true, facts);
    touches
        .retain(|&array, touches| !is_one_to_one(nest, counter, (array, touches), &effects, facts));
    touches.into_iter().filter_map(move |(array, touches)| {
        let mut test = Test { array: &program[array], effects: &effects, shared: &[], facts };
        let (write, other) = test.meeting(&touches, counter)?;
        Some(Conflict { array, write: write.at, other: other.at, other_writes: other.writes })
    })
}

/// Whether the only access to an array in `nest` is to elements that tell `counter`, by way of
/// something that is not linear.
fn is_one_to_one(
    nest: &Stmt,
    counter: Var,
    (array, touches): (ArrayId, &[Touch]),
    effects: &Effects,
    facts: &mut Facts,
) -> bool {
    let nest = std::slice::from_ref(nest);
    let is_alike =
        touches.iter().all(|touch| touch.index == touches[0].index && touch.atomic.is_none());
    if !is_alike || touches[0].index.is_empty() {
        return false;
    }
    let definitions = Definitions::of(nest);
    let is_opaque = |atom: &Atom| {
        matches!(atom, Atom::Div(_)) || atom.any_var(&|var| definitions.stmt(var.into()).is_some())
    };
    if !touches[0].index.iter().flat_map(Index::atoms).any(is_opaque) {
        return false;
    }
    let (mark, mut pins) = (facts.mark(), true);
    inspect(nest, facts, &mut |stmt, facts| {
        if let Some((access, _)) = access_of(stmt).filter(|it| pins && it.0.array == array) {
            pins = Equalities::pin(counter, &access.index, &definitions, effects, facts);
        }
    });
    facts.leave(mark);
    pins
}

/// The accesses of a nest to the arrays from outside that it writes, for asking which of them may
/// follow which on one element.
pub struct Dependences<'a> {
    program: &'a Program,
    effects: Effects,
    touches: BTreeMap<ArrayId, Vec<Touch>>,
}

/// Two accesses to one array, or the same one twice, of which at least one writes.
#[derive(Clone, Copy)]
pub struct Pair<'a> {
    pub array: ArrayId,
    pub early: &'a Touch,
    pub late: &'a Touch,
}

impl<'a> Dependences<'a> {
    /// None if there are too many pairs to test. `facts` hold just before `nest`.
    pub fn of(nest: &Stmt, program: &'a Program, facts: &mut Facts) -> Option<Self> {
        let effects = Effects::of_stmt(nest, program);
        let touches = Collector::touches(nest, &effects, false, facts);
        let all = Self { program, effects, touches };
        let few = all.pairs().nth(MAX_ORDERED_PAIRS).is_none();
        few.then_some(all)
    }

    pub fn pairs(&self) -> impl Iterator<Item = Pair<'_>> {
        self.touches.iter().flat_map(|(&array, touches)| {
            touches.iter().flat_map(move |early| {
                let others = touches.iter().filter(|late| early.writes || late.writes);
                others.map(move |late| Pair { array, early, late })
            })
        })
    }

    /// Whether the pair may meet in one iteration of the first `level` loops around both, with
    /// `late` in a later iteration of the next, and none of `rising` less for `late`.
    pub fn is_carried(
        &self,
        pair: Pair<'_>,
        level: usize,
        rising: &[Index],
        facts: &mut Facts,
    ) -> bool {
        let mut test = self.test(pair, level, facts);
        let counter = Index::from(pair.early.loops[level]);
        let mut order = vec![test.in_second(&counter) - counter - 1];
        order.extend(rising.iter().map(|index| test.in_second(index) - index));
        test.may_meet(pair.early, pair.late, order)
    }

    /// Whether the pair may meet, `early` first, in one iteration of the first `level` loops.
    pub fn is_within(&self, pair: Pair<'_>, level: usize, facts: &mut Facts) -> bool {
        let Pair { early, late, .. } = pair;
        let common = early.loops.iter().zip(&late.loops).take_while(|(a, b)| a == b).count();
        early.position < late.position
            && self.test(pair, common, facts).may_meet(early, late, Vec::new())
            || (level..common).any(|level| self.is_carried(pair, level, &[], facts))
    }

    fn test<'t>(&'t self, pair: Pair<'t>, level: usize, facts: &'t mut Facts) -> Test<'t> {
        let shared = &pair.early.loops[..level];
        Test { array: &self.program[pair.array], effects: &self.effects, shared, facts }
    }
}

struct Collector<'a> {
    effects: &'a Effects,
    /// Whether to leave out an access that repeats an earlier one.
    distinct: bool,
    position: usize,
    loops: Vec<Var>,
    known: Vec<Index>,
    touches: BTreeMap<ArrayId, Vec<Touch>>,
}

impl<'a> Collector<'a> {
    fn touches(
        nest: &Stmt,
        effects: &'a Effects,
        distinct: bool,
        facts: &mut Facts,
    ) -> BTreeMap<ArrayId, Vec<Touch>> {
        let (position, loops, known, touches) = Default::default();
        let mut collector = Self { effects, distinct, position, loops, known, touches };
        let mark = facts.mark();
        collector.block(std::slice::from_ref(nest), facts);
        facts.leave(mark);
        collector.touches
    }

    fn block(&mut self, block: &[Stmt], facts: &mut Facts) {
        for stmt in block {
            match (&stmt.kind, access_of(stmt)) {
                (StmtKind::Repeat(repeat), _) => {
                    self.add(stmt, &Access::scalar(repeat.stop), false, facts)
                }
                (StmtKind::Fold(fold), _) => {
                    for (&scalar, writes) in
                        fold.state.iter().flat_map(|it| [(it, false), (it, true)])
                    {
                        self.add(stmt, &Access::scalar(scalar), writes, facts)
                    }
                }
                (_, Some((access, writes))) => self.add(stmt, access, writes, facts),
                _ => {}
            }
            self.position += 1;
            for (branch, inner) in stmt.blocks().enumerate() {
                let depths = (self.known.len(), self.loops.len());
                match &stmt.kind {
                    StmtKind::For(Loop { var, count, .. })
                    | StmtKind::Repeat(Repeat { var, limit: count, .. }) => {
                        self.known.push(count - 1 - Index::from(*var));
                        self.loops.push(*var);
                    }
                    StmtKind::If { condition, .. } => {
                        self.known.extend(facts.consequences(*condition, branch == 0).0)
                    }
                    _ => {}
                }
                let mark = facts.enter(stmt, branch);
                self.block(inner, facts);
                facts.leave(mark);
                self.known.truncate(depths.0);
                self.loops.truncate(depths.1);
            }
            facts.pass(stmt);
        }
    }

    fn add(&mut self, stmt: &Stmt, access: &Access, writes: bool, facts: &Facts) {
        if !self.effects.writes.contains(&access.array) {
            return;
        }
        let mut known = self.known.clone();
        if let StmtKind::Load { mask, .. } = stmt.kind {
            known.extend(facts.consequences(mask, true).0);
        }
        let list = self.touches.entry(access.array).or_default();
        let atomic = if let StmtKind::Atomic { op, .. } = stmt.kind { Some(op) } else { None };
        let same = |old: &Touch| {
            (&old.index, old.writes, old.atomic, &old.known)
                == (&access.index, writes, atomic, &known)
        };
        if !self.distinct || !list.iter().rev().take(64).any(same) {
            let (position, index, loops) =
                (self.position, access.index.clone(), self.loops.clone());
            list.push(Touch { position, writes, index, loops, atomic, known, at: stmt.at });
        }
    }
}

struct Test<'a> {
    array: &'a Array,
    effects: &'a Effects,
    /// The counters that are the same in both iterations.
    shared: &'a [Var],
    facts: &'a mut Facts,
}

impl Test<'_> {
    fn varies(&self, var: Var) -> bool {
        var.id & SECOND != 0 || self.effects.defines.contains(&var)
    }

    fn in_second(&self, index: &Index) -> Index {
        let differs = |var| self.varies(var) && !self.shared.contains(&var);
        index.substitute(&|var| differs(var).then(|| Var { id: var.id | SECOND, ..var }.into()))
    }

    /// Whether one axis has the same subscript throughout, and a new one in each iteration.
    fn separates(&self, touches: &[&Touch], counter: Var) -> bool {
        (0..self.array.rank()).any(|axis| {
            let first = &touches[0].index[axis];
            touches.iter().all(|touch| touch.index[axis] == *first)
                && first.linear_in(counter).is_some_and(|(slope, rest)| {
                    slope.as_constant().is_some_and(|slope| slope != 0)
                        && !rest.any_var(&|var| self.varies(var))
                })
        })
    }

    /// A write and another access that may meet, preferring a read, which says more.
    fn meeting<'t>(
        &mut self,
        touches: &'t [Touch],
        counter: Var,
    ) -> Option<(&'t Touch, &'t Touch)> {
        let commute =
            touches.iter().all(|touch| touch.atomic.is_some() && touch.atomic == touches[0].atomic);
        if commute || self.separates(&touches.iter().collect::<Vec<_>>(), counter) {
            return None;
        }
        let (writes, reads): (Vec<_>, Vec<_>) = touches.iter().partition(|touch| touch.writes);
        let with_reads =
            writes.iter().flat_map(|&write| reads.iter().map(move |&read| (write, read)));
        let with_writes = (0..writes.len()).flat_map(|a| (a..writes.len()).map(move |b| (a, b)));
        let pairs = with_reads.chain(with_writes.map(|(a, b)| (writes[a], writes[b])));
        let order = vec![self.in_second(&counter.into()) - Index::from(counter) - 1];
        let mut pairs = pairs.enumerate();
        let found = pairs.find(|&(tried, (a, b))| {
            tried > MAX_PAIRS
                || !self.separates(&[a, b], counter)
                    && (self.may_meet(a, b, order.clone())
                        || !std::ptr::eq(a, b) && self.may_meet(b, a, order.clone()))
        });
        found.map(|(_, pair)| pair)
    }

    /// Whether `late` may touch the element that `early` touched, in two iterations for which all
    /// of `order` are at least zero.
    fn may_meet(&mut self, early: &Touch, late: &Touch, order: Vec<Index>) -> bool {
        let mark = self.facts.mark();
        let later: Vec<_> = late.known.iter().map(|fact| self.in_second(fact)).collect();
        early.known.iter().cloned().chain(later).for_each(|fact| self.facts.assume(fact));
        let mut impossible = false;
        for fact in order {
            impossible |= self.facts.range(&fact).max < 0;
            self.facts.assume(fact);
        }
        let gaps: Vec<_> =
            early.index.iter().zip(&late.index).map(|(a, b)| self.in_second(b) - a).collect();
        // Divisions come from a reshaped view, and cancel in the offset from the array's start.
        let reshaped = gaps
            .iter()
            .flat_map(Index::atoms)
            .any(|atom| matches!(atom, Atom::Div(_)) && atom.any_var(&|var| self.varies(var)));
        let whole = reshaped.then(|| vec![self.array.offset(&gaps)]);
        let apart = impossible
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
