//! Which variables have to be equal in two iterations that touch the same element. It sees through
//! what is not a polynomial: lookups in tables, remainders, and arithmetic that wraps.

use nestrel_dsl::ir::*;
use rustc_hash::FxHashSet;

use super::definitions::Definitions;
use super::effects::Effects;
use super::facts::Facts;

/// The most definitions that one question follows.
const MAX_STEPS: usize = 400;

pub struct Equalities<'a> {
    definitions: &'a Definitions<'a>,
    effects: &'a Effects,
    /// Hold at the access.
    facts: &'a Facts,
    equal: FxHashSet<Var>,
    steps: usize,
}

impl<'a> Equalities<'a> {
    /// Whether two runs of an access with these subscripts, in a nest with these `effects`, can
    /// touch one element only if `counter` is the same in both.
    pub fn pin(
        counter: Var,
        subscripts: &[Index],
        definitions: &'a Definitions<'a>,
        effects: &'a Effects,
        facts: &'a Facts,
    ) -> bool {
        let mut known = Self { definitions, effects, facts, equal: FxHashSet::default(), steps: 0 };
        for _ in 0..subscripts.len() {
            subscripts.iter().for_each(|subscript| known.learn(subscript, None));
        }
        known.equal.contains(&counter)
    }

    fn is_equal(&mut self, var: Var) -> bool {
        self.steps += 1;
        if self.equal.contains(&var) || !self.effects.defines.contains(&var) {
            return true;
        }
        let Some(stmt) = self.definitions.stmt(var.into()).filter(|_| self.steps < MAX_STEPS)
        else {
            return false;
        };
        let (mut used, mut is_steady) = (Vec::new(), true);
        stmt.parts(|part| match part {
            Part::Value(value) => used.extend(value.as_var()),
            Part::Index(index) => index.for_each_var(&mut |var| used.push(var)),
            Part::Reads(array) => {
                is_steady &=
                    !self.effects.writes.contains(array) && !self.effects.allocates.contains(array)
            }
            _ => {}
        });
        let is_equal = is_steady && used.into_iter().all(|var| self.is_equal(var));
        self.equal.extend(is_equal.then_some(var));
        is_equal
    }

    /// The only term of `index` that may differ.
    fn moving_term(&mut self, index: &Index) -> Option<Term> {
        let mut vars = Vec::new();
        index.for_each_var(&mut |var| vars.push(var));
        vars.retain(|&var| !self.is_equal(var));
        let mut moving = index
            .terms()
            .iter()
            .filter(|term| term.atoms.iter().any(|it| it.any_var(&|var| vars.contains(&var))));
        moving.next().filter(|_| moving.next().is_none()).cloned()
    }

    /// Learns that `index` is equal in both, or if there is a `modulus`, congruent.
    fn learn(&mut self, index: &Index, modulus: Option<&Index>) {
        self.steps += 1;
        if self.steps > MAX_STEPS {
            return;
        }
        // `a - m * (a / m)` is the remainder of `a`.
        for pair in index
            .atoms()
            .filter_map(|atom| if let Atom::Div(pair) = atom { Some(pair) } else { None })
        {
            let rest = index + Index::from(Atom::Div(pair.clone())) * &pair[1];
            if modulus.is_none()
                && !rest.atoms().any(|it| *it == Atom::Div(pair.clone()))
                && self.is_fixed(&pair[1])
            {
                return self.learn(&rest, Some(&pair[1]));
            }
        }
        let Some(Term { atoms, coefficient }) = self.moving_term(index) else { return };
        let ([Atom::Var(var)], true) = (&*atoms, modulus.is_none() || coefficient.abs() == 1)
        else {
            return;
        };
        match modulus {
            Some(modulus) if !self.facts.proves_below(&(*var).into(), modulus) => {
                self.learn_congruent(*var, modulus)
            }
            _ => self.learn_equal(*var),
        }
    }

    fn is_fixed(&mut self, index: &Index) -> bool {
        let mut vars = Vec::new();
        index.for_each_var(&mut |var| vars.push(var));
        vars.into_iter().all(|var| self.is_equal(var)) && self.facts.proves(&(index - 1))
    }

    fn exact(&self, value: Value) -> Index {
        self.definitions.index(value)
    }

    fn learn_equal(&mut self, var: Var) {
        self.equal.insert(var);
        let whole = Index::from(1i128 << var.ty.bits());
        match self.definitions.rvalue(var.into()) {
            Some(Rvalue::Index(index)) => self.learn(index, None),
            Some(Rvalue::Op(Op::Xor, operands)) => {
                let moving: Vec<_> = operands
                    .iter()
                    .filter_map(|it| it.as_var())
                    .filter(|&it| !self.is_equal(it))
                    .collect();
                if let [only] = moving[..] {
                    self.learn_equal(only);
                }
            }
            // What wraps is congruent to its exact value.
            Some(Rvalue::Op(op, operands)) if operands.iter().all(|it| it.ty().is_integer()) => {
                match (op, &operands[..]) {
                    (Op::Cast, &[a]) => self.learn(
                        &self.exact(a),
                        Some(&whole).filter(|_| a.ty().bits() > var.ty.bits()),
                    ),
                    (Op::Add, &[a, b]) => self.learn(&(Index::from(a) + Index::from(b)), None),
                    (Op::Sub, &[a, b]) => self.learn(&(Index::from(a) - Index::from(b)), None),
                    (Op::Rem, &[a, by]) if self.is_fixed(&self.exact(by)) => {
                        self.learn(&self.exact(a), Some(&self.exact(by)))
                    }
                    _ => {}
                }
            }
            _ => {}
        }
    }

    fn learn_congruent(&mut self, var: Var, modulus: &Index) {
        match self.definitions.rvalue(var.into()) {
            Some(Rvalue::Index(index)) => self.learn(index, Some(modulus)),
            Some(Rvalue::Op(Op::Rem, operands)) if self.exact(operands[1]) == *modulus => {
                self.learn(&self.exact(operands[0]), Some(modulus))
            }
            _ => {}
        }
    }
}
