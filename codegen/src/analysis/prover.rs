//! Turns a question about polynomials into one for the linear [`solver`](super::solver).
//!
//! Each distinct product of atoms becomes an unknown, tied to the others by its range, by what
//! its divisions mean, and by known facts multiplied through by its other factors.

use std::sync::Arc;

use nestrel_dsl::ir::{Atom, Index, Term, Var};
use rustc_hash::{FxHashMap, FxHashSet};

use super::facts::Facts;
use super::solver::{self, Row};

/// The work budget of one question.
const MAX_FACTS: usize = 48;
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
    let mut next = 0;
    while let Some(&var) = vars.get(next).filter(|_| chosen.len() < MAX_FACTS) {
        for fact in facts.about(var) {
            if !chosen.contains(&fact) {
                chosen.push(fact);
                add(&mut vars, fact);
            }
        }
        next += 1;
    }
    chosen.into_iter().cloned().collect()
}

fn refute_cases(facts: &Facts, zeros: Vec<Index>, known: Vec<Index>, splits: usize) -> bool {
    if Linear::new(facts, &zeros, &known).infeasible(&zeros) {
        return true;
    }
    let mut atoms = zeros.iter().chain(&known).flat_map(Index::atoms);
    let choice = atoms.find(|atom| matches!(atom, Atom::Min(_) | Atom::Max(_)));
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

struct Linear<'a> {
    facts: &'a Facts,
    unknowns: Vec<Arc<[Atom]>>,
    columns: FxHashMap<Arc<[Atom]>, usize>,
    non_negatives: Vec<Index>,
}

impl<'a> Linear<'a> {
    fn new(facts: &'a Facts, zeros: &[Index], known: &[Index]) -> Self {
        let (unknowns, columns, non_negatives) = Default::default();
        let mut linear = Self { facts, unknowns, columns, non_negatives };
        zeros.iter().for_each(|zero| linear.admit(zero));
        known.iter().for_each(|fact| linear.add(fact.clone()));
        let mut defined = FxHashSet::default();
        let mut next = 0;
        while let Some(atoms) = linear.unknowns.get(next).cloned() {
            for atom in atoms.iter().filter(|&atom| defined.insert(atom.clone())) {
                linear.define(atom);
            }
            linear.bound(&product(&atoms), &Index::ONE);
            if atoms.len() > 1 {
                linear.multiply_through(&atoms, known);
            }
            next += 1;
        }
        linear
    }

    fn admit(&mut self, index: &Index) {
        for term in index.terms() {
            if !self.columns.contains_key(&term.atoms) {
                self.unknowns.push(term.atoms.clone());
                self.columns.insert(term.atoms.clone(), self.unknowns.len());
            }
        }
    }

    fn add(&mut self, fact: Index) {
        let familiar = fact.terms().iter().all(|term| self.columns.contains_key(&term.atoms));
        if familiar || self.unknowns.len() < MAX_UNKNOWNS {
            self.admit(&fact);
            self.non_negatives.push(fact);
        }
    }

    /// Adds `fact * factor`, unless its coefficients could have wrapped.
    fn add_product(&mut self, fact: &Index, factor: &Index) {
        let small = |index: &Index, bits: u32| {
            let values = index.terms().iter().map(|term| term.coefficient);
            values.chain([index.constant_part()]).all(|value| value.unsigned_abs() >> bits == 0)
        };
        if small(factor, 1) || (small(fact, 60) && small(factor, 60)) {
            self.add(fact * factor);
        }
    }

    /// Adds the range of `index`, multiplied by a `factor` that is not negative.
    fn bound(&mut self, index: &Index, factor: &Index) {
        let range = self.facts.range(index);
        if range.min > i128::MIN {
            self.add_product(&(index - range.min), factor);
        }
        if range.max < i128::MAX {
            self.add_product(&(-index + range.max), factor);
        }
    }

    fn define(&mut self, atom: &Atom) {
        let value = Index::from(atom.clone());
        match atom {
            Atom::Div(pair) if self.facts.range(&pair[1]).min >= 1 => {
                let remainder = &pair[0] - value * &pair[1];
                self.add(&pair[1] - 1 - &remainder);
                self.add(remainder);
            }
            Atom::Min(pair) => pair.iter().for_each(|operand| self.add(operand - &value)),
            Atom::Max(pair) => pair.iter().for_each(|operand| self.add(&value - operand)),
            Atom::Var(_) | Atom::Div(_) => {}
        }
    }

    /// For a product such as `i * W`, multiplies what is known of `i`, its newest atom, by `W`.
    fn multiply_through(&mut self, atoms: &[Atom], known: &[Index]) {
        let age = |atom: &Atom| {
            let mut newest = 0;
            Index::from(atom.clone()).for_each_var(&mut |var| newest = var.id.max(newest));
            newest
        };
        let mut others = atoms.to_vec();
        let Some(position) = (0..atoms.len()).max_by_key(|&at| age(&atoms[at])) else { return };
        let newest = [others.remove(position)];
        let factor = product(&others);
        if self.facts.range(&factor).min < 0 {
            return;
        }
        self.bound(&product(&newest), &factor);
        for fact in known {
            let is_newest = fact.atoms().all(|atom| age(atom) <= age(&newest[0]));
            if is_newest && fact.terms().iter().any(|term| *term.atoms == newest) {
                self.add_product(fact, &factor);
            }
        }
    }

    fn infeasible(&self, zeros: &[Index]) -> bool {
        let row = |index: &Index| -> Row {
            let mut row = vec![0; self.unknowns.len() + 1];
            row[0] = index.constant_part();
            index.terms().iter().for_each(|term| row[self.columns[&term.atoms]] = term.coefficient);
            row
        };
        solver::infeasible(
            zeros.iter().map(row).collect(),
            self.non_negatives.iter().map(row).collect(),
        )
    }
}

fn product(atoms: &[Atom]) -> Index {
    Term { atoms: atoms.into(), coefficient: 1 }.into()
}
