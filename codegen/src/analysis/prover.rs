//! Turns a question about polynomials into one for the linear [`solver`](super::solver).
//!
//! Each distinct product of atoms becomes an unknown, tied to the others by its range, by what
//! its divisions mean, and by known facts multiplied through by its other factors.

use std::sync::Arc;

use nestrel_dsl::ir::{Atom, Index, Term, Var};
use rustc_hash::{FxHashMap, FxHashSet};

use super::facts::Facts;
use super::interval::Interval;
use super::solver::{self, Row};

/// The work budget of one question.
const MAX_ATOMS_OF_FACTS: usize = 160;
const MAX_UNKNOWNS: usize = 64;
const MAX_CASE_SPLITS: usize = 4;

/// Whether `facts` rule out that all `zeros` are zero and all `non_negatives` at least zero.
pub fn refute(facts: &Facts, zeros: &[Index], non_negatives: &[Index]) -> bool {
    let mut known = non_negatives.to_vec();
    known.extend(relevant(facts, zeros.iter().chain(non_negatives)));
    refute_cases(facts, zeros.to_vec(), known, MAX_CASE_SPLITS)
}

/// The facts that share variables with the question, nearest first.
fn relevant<'a>(facts: &Facts, question: impl Iterator<Item = &'a Index>) -> Vec<Index> {
    let (mut vars, mut chosen) = (Vec::<Var>::new(), Vec::<&Index>::new());
    let add = |vars: &mut Vec<Var>, index: &Index| {
        index.for_each_var(&mut |var| vars.extend((!vars.contains(&var)).then_some(var)));
    };
    question.for_each(|index| add(&mut vars, index));
    let (mut next, mut atoms) = (0, 0);
    while let Some(&var) = vars.get(next).filter(|_| atoms < MAX_ATOMS_OF_FACTS) {
        for fact in facts.about(var) {
            if atoms < MAX_ATOMS_OF_FACTS && !chosen.iter().any(|&old| std::ptr::eq(old, fact)) {
                atoms += fact.size();
                chosen.push(fact);
                add(&mut vars, fact);
            }
        }
        next += 1;
    }
    chosen.into_iter().cloned().collect()
}

fn refute_cases(facts: &Facts, zeros: Vec<Index>, known: Vec<Index>, splits: usize) -> bool {
    if Linear::new(facts, &zeros, &known).infeasible() {
        return true;
    }
    let exact = zeros.iter().flat_map(Index::atoms).filter(|atom| is_choice(atom));
    let choice = exact.chain(known.iter().flat_map(loose_choices)).next();
    let Some(choice) = choice.filter(|_| splits > 0) else { return false };
    let (a, b) = (&choice.operands()[0], &choice.operands()[1]);
    [(a, b), (b, a)].into_iter().all(|(chosen, other)| {
        let pick =
            |index: &Index| index.map_atoms(&mut |atom| (atom == choice).then(|| chosen.clone()));
        let why = if matches!(choice, Atom::Min(_)) { other - chosen } else { chosen - other };
        let known = known.iter().map(pick).chain([why]).collect();
        refute_cases(facts, zeros.iter().map(pick).collect(), known, splits - 1)
    })
}

fn is_choice(atom: &Atom) -> bool {
    matches!(atom, Atom::Min(_) | Atom::Max(_))
}

/// The minima and maxima that stand on the side of `fact` on which their operands do not bound them.
fn loose_choices(fact: &Index) -> impl Iterator<Item = &Atom> {
    let is_loose = |term: &&Term| match *term.atoms {
        [Atom::Min(_)] => term.coefficient < 0,
        [Atom::Max(_)] => term.coefficient > 0,
        _ => true,
    };
    let terms = fact.terms().iter().filter(is_loose);
    terms.flat_map(|term| term.atoms.iter()).filter(|atom| is_choice(atom))
}

struct Linear<'a> {
    facts: &'a Facts,
    unknowns: Vec<Arc<[Atom]>>,
    columns: FxHashMap<Arc<[Atom]>, usize>,
    zeros: Vec<Row>,
    non_negatives: Vec<Row>,
}

impl<'a> Linear<'a> {
    fn new(facts: &'a Facts, zeros: &[Index], known: &[Index]) -> Self {
        let (unknowns, columns, non_negatives) = Default::default();
        let mut linear = Self { facts, unknowns, columns, zeros: Vec::new(), non_negatives };
        linear.zeros = zeros.iter().map(|zero| linear.admit(zero)).collect();
        known.iter().for_each(|fact| linear.add(fact));
        let known: Vec<_> = known.iter().map(|fact| (fact, age(fact))).collect();
        let mut defined = FxHashSet::default();
        let mut next = 0;
        while let Some(atoms) = linear.unknowns.get(next).cloned() {
            for atom in atoms.iter().filter(|&atom| defined.insert(atom.clone())) {
                linear.define(atom);
            }
            linear.bound(next);
            if atoms.len() > 1 {
                linear.multiply_through(&atoms, &known);
            }
            next += 1;
        }
        linear
    }

    /// `index` as a row, with an unknown for each product that is new.
    fn admit(&mut self, index: &Index) -> Row {
        let mut column = |term: &Term| {
            *self.columns.entry(term.atoms.clone()).or_insert_with(|| {
                self.unknowns.push(term.atoms.clone());
                self.unknowns.len() - 1
            })
        };
        let terms = index.terms().iter().map(|term| (column(term), term.coefficient));
        Row::new(terms, index.constant_part())
    }

    fn add(&mut self, fact: &Index) {
        let familiar = |term: &Term| self.columns.contains_key(&term.atoms);
        if self.unknowns.len() < MAX_UNKNOWNS || fact.terms().iter().all(familiar) {
            let row = self.admit(fact);
            self.non_negatives.push(row);
        }
    }

    /// Adds the range of an unknown.
    fn bound(&mut self, unknown: usize) {
        let term = Term { atoms: self.unknowns[unknown].clone(), coefficient: 1 };
        let Interval { min, max } = Interval::of_term(&term, &|var| self.facts.range_of(var));
        self.non_negatives.extend((min > i128::MIN).then(|| Row::new([(unknown, 1)], -min)));
        self.non_negatives.extend((max < i128::MAX).then(|| Row::new([(unknown, -1)], max)));
    }

    fn define(&mut self, atom: &Atom) {
        let value = || Index::from(atom.clone());
        match atom {
            Atom::Div(pair) if self.facts.range(&pair[1]).min >= 1 => {
                let remainder = &pair[0] - value() * &pair[1];
                self.add(&(&pair[1] - 1 - &remainder));
                self.add(&remainder);
            }
            Atom::Min(pair) => pair.iter().for_each(|operand| self.add(&(operand - value()))),
            Atom::Max(pair) => pair.iter().for_each(|operand| self.add(&(value() - operand))),
            Atom::Var(_) | Atom::Div(_) => {}
        }
    }

    /// For a product such as `i * W`, multiplies what is known of `i`, its newest atom, by `W`.
    /// Each of `known` comes with its [`age`].
    fn multiply_through(&mut self, atoms: &[Atom], known: &[(&Index, u32)]) {
        let ages = atoms.iter().map(|atom| age(&atom.clone().into())).enumerate();
        let Some((position, youth)) = ages.max_by_key(|&(_, age)| age) else { return };
        let mut others = atoms.to_vec();
        let newest = [others.remove(position)];
        let (value, factor) = (product(&newest), product(&others));
        if self.facts.range(&factor).min < 0 {
            return;
        }
        let Interval { min, max } = self.facts.range(&value);
        if min > i128::MIN {
            self.add(&((&value - min) * &factor));
        }
        if max < i128::MAX {
            self.add(&((-value + max) * &factor));
        }
        for &(fact, age) in known {
            if age <= youth && fact.terms().iter().any(|term| *term.atoms == newest) {
                self.add(&(fact * &factor));
            }
        }
    }

    fn infeasible(self) -> bool {
        solver::infeasible(self.unknowns.len(), self.zeros, self.non_negatives)
    }
}

/// The id of the newest variable in `index`.
fn age(index: &Index) -> u32 {
    let mut newest = 0;
    index.for_each_var(&mut |var| newest = var.id.max(newest));
    newest
}

fn product(atoms: &[Atom]) -> Index {
    Term { atoms: atoms.into(), coefficient: 1 }.into()
}
