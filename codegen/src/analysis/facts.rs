//! What is known about the integers at one point of a program, from the loops, branches and
//! checks that lead there.

use nestrel_dsl::ir::*;
use rustc_hash::FxHashMap;

use super::interval::Interval;
use super::prover;
use crate::scoped::Scoped;

/// How many facts about one variable a proof may use; the newest are the likeliest to matter.
const FACTS_PER_VAR: usize = 12;
/// How many `&&`, `||` and `!` a condition is followed through.
const MAX_CONNECTIVES: usize = 64;
/// What an estimate takes a size to be when nothing bounds it.
const UNKNOWN_SIZE: f64 = 1024.0;
/// A variable whose range goes further than this counts as having no bound.
const MAX_GUESS: i128 = 1 << 16;

#[derive(Clone, Default)]
pub struct Facts {
    ranges: Scoped<Var, Interval>,
    /// Each is at least zero. Those that a range expresses in full are left out.
    relations: Vec<Index>,
    relations_of: FxHashMap<Var, Vec<usize>>,
    truths: Scoped<Var, bool>,
    definitions: FxHashMap<Var, Rvalue>,
    /// Likely values: for a counter, the middle of its loop.
    middles: Scoped<Var, i128>,
    /// The most iterations of each parallel loop around this point.
    parallel: Vec<i128>,
    /// The power of two by which estimates are too high.
    exaggeration: u32,
}

/// A point to which [`Facts::leave`] can return.
#[derive(Clone, Copy)]
pub struct Mark([usize; 5]);

impl Facts {
    pub fn exaggerating(exaggeration: u32) -> Self {
        Self { exaggeration, ..Self::default() }
    }

    /// A size that suits estimated counts, as one that suits the true ones.
    pub fn in_true_scale(&self, size: i128) -> i128 {
        (size >> self.exaggeration).max(size.min(2))
    }

    pub fn mark(&self) -> Mark {
        Mark([
            self.ranges.mark(),
            self.relations.len(),
            self.truths.mark(),
            self.middles.mark(),
            self.parallel.len(),
        ])
    }

    pub fn leave(&mut self, Mark([ranges, relations, truths, middles, parallel]): Mark) {
        self.parallel.truncate(parallel);
        self.middles.restore(middles);
        self.ranges.restore(ranges);
        self.truths.restore(truths);
        for relation in self.relations.drain(relations..) {
            relation.for_each_var(&mut |var| {
                let positions = self.relations_of.entry(var).or_default();
                positions.pop_if(|position| *position >= relations);
            });
        }
    }

    /// Learns what holds inside the block at position `branch` among those nested in `stmt`.
    pub fn enter(&mut self, stmt: &Stmt, branch: usize) -> Mark {
        let mark = self.mark();
        match &stmt.kind {
            StmtKind::For(each) => {
                self.count(each.var, &each.count);
                self.parallel.extend(
                    (each.mapping != Mapping::Serial).then(|| self.range(&each.count).max.max(1)),
                );
            }
            StmtKind::Repeat(repeat) => self.count(repeat.var, &repeat.limit),
            StmtKind::If { condition, .. } => self.assume_value(*condition, branch == 0),
            StmtKind::Launch(launch) => {
                self.count(launch.block_var, &launch.blocks);
                self.count(launch.thread_var, &i128::from(launch.threads).into());
            }
            _ => {}
        }
        mark
    }

    /// The most iterations that the parallel loops around this point have together.
    pub fn most_workers(&self) -> i128 {
        self.parallel.iter().fold(1, |all, &count| all.saturating_mul(count))
    }

    /// Learns what holds after `stmt`, to the end of its block.
    pub fn pass(&mut self, stmt: &Stmt) {
        match &stmt.kind {
            StmtKind::Let { var, value } => self.define(*var, value),
            StmtKind::Check(check) => self.assume_value(check.holds, true),
            _ => {}
        }
    }

    pub fn define(&mut self, var: Var, value: &Rvalue) {
        if let Some(range) = self.range_of_result(var.ty, value).filter(|range| range.fits(var.ty))
        {
            self.ranges.insert(var, range);
        }
        if let Rvalue::Index(index) = value {
            self.middles.insert(var, index.eval(&|var| self.likely(var)));
        }
        self.definitions.insert(var, value.clone());
    }

    fn range_of_result(&self, ty: Type, value: &Rvalue) -> Option<Interval> {
        let range = |value: &Value| self.range(&(*value).into());
        match value {
            _ if !ty.is_integer() => None,
            Rvalue::Index(index) => Some(self.range(index)),
            Rvalue::Op(op, operands) => match (op, &operands[..]) {
                (Op::Select, [_, a, b]) => Some(range(a).union(range(b))),
                (Op::Min, &[a, b]) => Some(self.range(&Index::from(a).minimum(&b.into()))),
                (Op::Max, &[a, b]) => Some(self.range(&Index::from(a).maximum(&b.into()))),
                (Op::Cast, [a]) if !a.ty().is_float() => Some(range(a)),
                (Op::Rem, [a, b]) if range(a).min >= 0 => Some(Interval {
                    min: 0,
                    max: range(a).max.min(range(b).magnitude().max(1) - 1),
                }),
                (Op::Div, [a, b]) if !ty.is_signed() => {
                    Some(Interval { min: 0, max: range(a).max / range(b).min.max(1) })
                }
                (Op::And, [a, b]) => {
                    let masks = [range(a), range(b)].into_iter().filter(|range| range.min >= 0);
                    Some(Interval { min: 0, max: masks.map(|range| range.max).min()? })
                }
                _ => None,
            },
            _ => None,
        }
    }

    pub fn definition(&self, value: Value) -> Option<&Rvalue> {
        self.definitions.get(&value.as_var()?)
    }

    pub fn set_range(&mut self, var: Var, range: Interval) {
        self.ranges.insert(var, range);
    }

    /// The range of a counter that runs over `0..count`.
    pub fn counter_range(&self, count: &Index) -> Interval {
        Interval { min: 0, max: self.range(count).max.clamp(1, MAX_COUNT) - 1 }
    }

    /// Learns that `var` lies in `0..count`.
    pub fn count(&mut self, var: Var, count: &Index) {
        self.middles.insert(var, (self.likely_value(count) / 2.0) as i128);
        self.set_range(var, self.counter_range(count));
        self.assume(count - 1 - Index::from(var));
    }

    /// Learns that `fact` is at least zero.
    pub fn assume(&mut self, fact: Index) {
        for term in fact.terms() {
            let ([Atom::Var(var)], slope) = (&*term.atoms, term.coefficient) else { continue };
            let rest = self.range(&(&fact - Index::from(term.clone()))).max;
            let old = self.range_of(*var);
            let new = match (rest, slope) {
                (i128::MAX | i128::MIN, _) | (_, i128::MIN) => old,
                (_, 1..) => Interval { min: old.min.max(-rest.div_euclid(slope)), ..old },
                _ => Interval { max: old.max.min(rest.div_euclid(-slope)), ..old },
            };
            // An empty range means that this point is never reached, so any range will do.
            if new != old && new.min <= new.max {
                self.ranges.insert(*var, new);
            }
        }
        if self.range(&fact).min < 0 {
            let position = self.relations.len();
            fact.for_each_var(&mut |var| {
                let positions = self.relations_of.entry(var).or_default();
                positions.extend((positions.last() != Some(&position)).then_some(position));
            });
            self.relations.push(fact);
        }
    }

    /// Learns that the arrays which `program` is given can exist.
    pub fn assume_arguments(&mut self, program: &Program) {
        for (array, _) in program.signature.arrays() {
            program[array].shape.iter().for_each(|extent| self.assume(extent.clone()));
            self.assume(-program[array].element_count() + MAX_COUNT);
        }
    }

    /// Learns that the `Bool` `value` equals `truth`.
    pub fn assume_value(&mut self, value: Value, truth: bool) {
        if let Some(var) = value.as_var() {
            self.truths.insert(var, truth);
        }
        for fact in self.consequences(value, truth).0 {
            self.assume(fact);
        }
    }

    /// Indices that are at least zero where `value` equals `truth`, and whether they say it all.
    pub fn consequences(&self, value: Value, truth: bool) -> (Vec<Index>, bool) {
        let (mut found, mut whole) = (Vec::new(), true);
        let mut open = vec![(value, truth)];
        for _ in 0..MAX_CONNECTIVES {
            let Some((value, truth)) = open.pop() else { break };
            match (self.definition(value), truth) {
                (Some(Rvalue::NonNegative(index)), true) => found.push(index.clone()),
                (Some(Rvalue::NonNegative(index)), false) => found.push(-index - 1),
                (Some(Rvalue::IsZero(index)), true) => found.extend([index.clone(), -index]),
                (Some(Rvalue::IsZero(index)), false) => {
                    let signed = [index.clone(), -index].into_iter().find(|side| self.proves(side));
                    whole = false;
                    found.extend(signed.map(|side| side - 1));
                }
                (Some(Rvalue::Op(Op::Not, operands)), _) => open.push((operands[0], !truth)),
                (Some(Rvalue::Op(Op::And, operands)), true)
                | (Some(Rvalue::Op(Op::Or, operands)), false) => {
                    open.extend(operands.iter().map(|&operand| (operand, truth)));
                }
                _ => whole &= value == Scalar::bool(truth).into(),
            }
        }
        (found, whole && open.is_empty())
    }

    /// The value of a `Bool` that an enclosing branch or an earlier check has tested.
    pub fn truth(&self, var: Var) -> Option<bool> {
        self.truths.get(&var).copied()
    }

    pub fn range_of(&self, var: Var) -> Interval {
        self.ranges.get(&var).copied().unwrap_or_else(|| Interval::of_type(var.ty))
    }

    pub fn range(&self, index: &Index) -> Interval {
        Interval::of(index, &|var| self.range_of(var))
    }

    pub(super) fn about(&self, var: Var) -> impl Iterator<Item = &Index> {
        let positions = self.relations_of.get(&var).into_iter().flatten().rev();
        positions.take(FACTS_PER_VAR).map(|&position| &self.relations[position])
    }

    /// Whether `claim` is certainly at least zero.
    pub fn proves(&self, claim: &Index) -> bool {
        let range = self.range(claim);
        if range.min >= 0 || range.max < 0 {
            return range.min >= 0;
        }
        // The range is exact where unrelated variables stand once each.
        let mut seen = Vec::new();
        let exact = claim.atoms().all(|atom| {
            let Atom::Var(var) = *atom else { return false };
            let is_new = !seen.contains(&var);
            seen.push(var);
            is_new && self.about(var).next().is_none()
        });
        !exact && prover::refute(self, &[], &[-claim - 1])
    }

    /// Whether `index` certainly lies in `0..limit`.
    pub fn proves_below(&self, index: &Index, limit: &Index) -> bool {
        self.proves(&(limit - 1 - index)) && self.proves(index)
    }

    /// Whether it is certain that not all of `claims` are at least zero.
    pub fn excludes(&self, claims: &[Index]) -> bool {
        claims.iter().any(|it| self.range(it).max < 0) || prover::refute(self, &[], claims)
    }

    /// Whether it is certain that not all of `zeros` are zero.
    pub fn refutes(&self, zeros: &[Index]) -> bool {
        let excludes_zero = |range: Interval| range.min > 0 || range.max < 0;
        zeros.iter().any(|zero| excludes_zero(self.range(zero))) || prover::refute(self, zeros, &[])
    }

    /// Whether `index` never falls (`Some(true)`) or never rises (`Some(false)`) as `var` grows.
    /// One that does not mention `var` counts as rising.
    pub fn rises_with(&self, index: &Index, var: Var) -> Option<bool> {
        if let Some((slope, _)) = index.linear_in(var) {
            let range = self.range(&slope);
            return (range.min >= 0 || range.max <= 0).then_some(range.min >= 0);
        }
        let of_term = |term: &Term| {
            let (moving, fixed): (Vec<_>, Vec<_>) =
                term.atoms.iter().cloned().partition(|atom| atom.any_var(&|other| other == var));
            let factor = fixed.into_iter().map(Index::from).fold(Index::ONE, |a, b| a * b);
            let factor = self.range(&(factor * term.coefficient));
            let rises = match &moving[..] {
                [Atom::Var(_)] => true,
                [Atom::Div(pair)] if pair[1].mentions(var) => return None,
                [atom] => {
                    let moving = atom.operands().iter().filter(|operand| operand.mentions(var));
                    unanimous(moving.map(|operand| self.rises_with(operand, var)))?
                }
                _ => return None,
            };
            (factor.min >= 0 || factor.max <= 0).then_some(rises == (factor.min >= 0))
        };
        let terms = index.terms().iter();
        unanimous(terms.filter(|term| Index::from((*term).clone()).mentions(var)).map(of_term))
    }

    /// The greatest value of `index` while `var` runs over `0..count`, if it lies at an end.
    pub fn greatest(&self, index: &Index, var: Var, count: &Index) -> Option<Index> {
        let end = if self.rises_with(index, var)? { count - 1 } else { Index::ZERO };
        Some(index.with(var, &end))
    }

    /// Something that `index` does not pass, in which only variables that are `allowed` stand.
    pub fn upper_bound(&self, index: &Index, allowed: &impl Fn(Var) -> bool) -> Option<Index> {
        let mut others = Vec::new();
        index.for_each_var(&mut |var| others.extend((!allowed(var)).then_some(var)));
        others.into_iter().try_fold(index.clone(), |index, var| {
            let sign = if self.rises_with(&index, var)? { 1 } else { -1 };
            let related = self.about(var).find_map(|fact| {
                let (slope, rest) = fact.linear_in(var)?;
                (slope == Index::from(-sign) && !rest.any_var(&|var| !allowed(var)))
                    .then(|| rest * sign)
            });
            let Interval { min, max } = self.range_of(var);
            let end = Some(if sign > 0 { max } else { min }).filter(|end| end.abs() <= MAX_GUESS);
            Some(index.with(var, &related.or(end.map(Index::from))?))
        })
    }

    /// Makes estimates take `var` to be `value`.
    pub fn expect(&mut self, var: Var, value: i128) {
        self.middles.insert(var, value);
    }

    fn likely(&self, var: Var) -> i128 {
        let Interval { min, max } = self.range_of(var);
        let vague = max > (min.max(0) + 1).saturating_mul(1 << 12);
        match self.middles.get(&var) {
            Some(&middle) => middle.min(max).max(min),
            None if vague => min.max(UNKNOWN_SIZE as i128),
            None => (min + max + 1) / 2,
        }
    }

    /// A likely value of a count or an extent, for cost models.
    pub fn estimate(&self, index: &Index) -> f64 {
        match self.likely_value(index) {
            value if value > 1.0 => value * f64::from(1 << self.exaggeration),
            value => value,
        }
    }

    fn likely_value(&self, index: &Index) -> f64 {
        let mut value = index.eval(&|var| self.likely(var)) as f64;
        // The last piece of something that was cut into pieces is half of one, on average.
        if let Some(Atom::Min(pair)) = index.as_atom() {
            value = pair
                .iter()
                .filter_map(Index::as_constant)
                .filter(|&most| most < i32::MAX.into())
                .fold(value, |value, most| value.max(most as f64 / 2.0));
        }
        // A difference of unknown values, such as the length of a sparse row, is seldom zero.
        if value < 1.0 && self.range(index).max > 0 { 8.0 } else { value.max(0.0) }
    }
}

fn unanimous(mut votes: impl Iterator<Item = Option<bool>>) -> Option<bool> {
    let first = votes.next()??;
    votes.all(|vote| vote == Some(first)).then_some(first)
}

/// Visits every statement at every depth, each before those nested in it, given the facts there.
pub fn inspect<'a>(
    block: &'a [Stmt],
    facts: &mut Facts,
    visit: &mut impl FnMut(&'a Stmt, &mut Facts),
) {
    for stmt in block {
        visit(stmt, facts);
        for (branch, inner) in stmt.blocks().enumerate() {
            let mark = facts.enter(stmt, branch);
            inspect(inner, facts, visit);
            facts.leave(mark);
        }
        facts.pass(stmt);
    }
}
