//! Polynomials over exact integers, kept in one canonical form so that equal means identical.

use std::fmt;
use std::ops::{Add, Mul, Neg, Sub};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Value, Var};

/// A sum of [`Term`]s and a constant. Integer variables of any type stand for their exact values.
///
/// Arithmetic is modulo 2^128, which is exact wherever the true result fits in an `i128`. A
/// remainder is written `a - b * (a / b)`, so that a subscript that was split over several axes
/// adds up to the original again.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Index {
    terms: Vec<Term>,
    constant: i128,
}

/// A non-zero coefficient times a sorted, non-empty product of atoms.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Term {
    pub atoms: Arc<[Atom]>,
    pub coefficient: i128,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Atom {
    Var(Var),
    /// The quotient rounded down. Its value is unspecified, but harmless, for a divisor below 1.
    Div(Arc<[Index; 2]>),
    Min(Arc<[Index; 2]>),
    Max(Arc<[Index; 2]>),
}

impl Index {
    pub const ZERO: Self = Self::constant(0);
    pub const ONE: Self = Self::constant(1);

    pub const fn constant(value: i128) -> Self {
        Self { terms: Vec::new(), constant: value }
    }

    /// The sum of `terms` and `constant`.
    pub fn from_terms(mut terms: Vec<Term>, constant: i128) -> Self {
        terms.sort_by(|a, b| a.atoms.cmp(&b.atoms));
        terms.dedup_by(|next, kept| {
            let alike = next.atoms == kept.atoms;
            if alike {
                kept.coefficient = kept.coefficient.wrapping_add(next.coefficient);
            }
            alike
        });
        terms.retain(|term| term.coefficient != 0);
        Self { terms, constant }
    }

    pub fn terms(&self) -> &[Term] {
        &self.terms
    }

    pub fn constant_part(&self) -> i128 {
        self.constant
    }

    pub fn without_constant(&self) -> Self {
        Self { terms: self.terms.clone(), constant: 0 }
    }

    pub fn as_constant(&self) -> Option<i128> {
        self.terms.is_empty().then_some(self.constant)
    }

    pub fn as_atom(&self) -> Option<&Atom> {
        match (&*self.terms, self.constant) {
            ([Term { atoms, coefficient: 1 }], 0) if atoms.len() == 1 => Some(&atoms[0]),
            _ => None,
        }
    }

    pub fn as_var(&self) -> Option<Var> {
        match self.as_atom()? {
            Atom::Var(var) => Some(*var),
            _ => None,
        }
    }

    /// The number of atoms at every depth. Whoever builds an index from others must bind it to a
    /// variable before this grows large, since products and remainders multiply it.
    pub fn size(&self) -> usize {
        let inner = |atom: &Atom| atom.operands().iter().map(Self::size).sum::<usize>();
        self.atoms().map(|atom| 1 + inner(atom)).sum()
    }

    /// The atoms of every term, not those nested in them.
    pub fn atoms(&self) -> impl Iterator<Item = &Atom> {
        self.terms.iter().flat_map(|term| term.atoms.iter())
    }

    pub fn for_each_var(&self, visit: &mut impl FnMut(Var)) {
        for atom in self.atoms() {
            match atom {
                Atom::Var(var) => visit(*var),
                _ => atom.operands().iter().for_each(|operand| operand.for_each_var(visit)),
            }
        }
    }

    pub fn any_var(&self, test: &impl Fn(Var) -> bool) -> bool {
        self.atoms().any(|atom| atom.any_var(test))
    }

    pub fn mentions(&self, var: Var) -> bool {
        self.any_var(&|other| other == var)
    }

    /// Writes the index as `slope * var + rest`, where neither part mentions `var`.
    pub fn linear_in(&self, var: Var) -> Option<(Self, Self)> {
        let (slope, rest) = self.split(&var.into());
        (!slope.mentions(var) && !rest.mentions(var)).then_some((slope, rest))
    }

    /// Writes the index as `quotient * factor + rest`, moving into the quotient every term that
    /// `factor` divides. A factor of several terms divides only where nothing is left over.
    pub fn split(&self, factor: &Self) -> (Self, Self) {
        let (atoms, coefficient) = match (&*factor.terms, factor.constant) {
            ([], 0) => return (Self::ZERO, self.clone()),
            ([], constant) => (&[][..], constant),
            ([term], 0) => (&*term.atoms, term.coefficient),
            _ => return self.split_by_sum(factor),
        };
        let (mut quotient, mut rest) = (Self::ZERO, Self::constant(self.constant));
        if atoms.is_empty() {
            quotient.constant = self.constant.wrapping_div_euclid(coefficient);
            rest.constant = self.constant.wrapping_rem_euclid(coefficient);
        }
        for term in &self.terms {
            let divided = term.coefficient.wrapping_div(coefficient);
            match without(&term.atoms, atoms) {
                Some(left) if term.coefficient.wrapping_rem(coefficient) == 0 => {
                    if left.is_empty() {
                        quotient.constant = divided;
                    } else {
                        quotient.terms.push(Term { atoms: left.into(), coefficient: divided });
                    }
                }
                _ => rest.terms.push(term.clone()),
            }
        }
        (Self::from_terms(quotient.terms, quotient.constant), rest)
    }

    /// Long division by the term of highest degree.
    fn split_by_sum(&self, factor: &Self) -> (Self, Self) {
        let lead = factor.terms.iter().max_by_key(|term| term.atoms.len()).cloned();
        let lead = Self { terms: lead.into_iter().collect(), constant: 0 };
        let (mut quotient, mut rest) = (Self::ZERO, self.clone());
        for _ in 0..super::MAX_RANK {
            let step = rest.split(&lead).0;
            rest = rest - &step * factor;
            quotient = quotient + step;
            if rest == Self::ZERO {
                return (quotient, rest);
            }
        }
        (Self::ZERO, self.clone())
    }

    /// The quotient, if `factor` divides the index as a polynomial.
    pub fn exact_div(&self, factor: &Self) -> Option<Self> {
        let (quotient, rest) = self.split(factor);
        (rest == Self::ZERO && *factor != Self::ZERO).then_some(quotient)
    }

    /// The greatest common divisor of the coefficients, or 0 for a constant.
    pub fn content(&self) -> i128 {
        self.terms.iter().fold(0, |common, term| gcd(common, term.coefficient))
    }

    pub fn floor_div(&self, divisor: &Self) -> Self {
        let Some(by) = divisor.as_constant() else {
            let (quotient, rest) = self.split(divisor);
            if rest == Self::ZERO {
                return quotient;
            }
            return quotient + Self::from(Atom::Div(Arc::new([rest, divisor.clone()])));
        };
        if by < 1 {
            return Self::ZERO;
        }
        let (quotient, mut rest) = self.split(divisor);
        if rest.terms.is_empty() {
            return quotient;
        }
        let common = gcd(rest.content(), by);
        rest.terms.iter_mut().for_each(|term| term.coefficient /= common);
        rest.constant /= common;
        let by = by / common;
        if let Some(Atom::Div(inner)) = rest.as_atom()
            && let Some(both) = inner[1].as_constant().and_then(|first| first.checked_mul(by))
        {
            return quotient + inner[0].floor_div(&both.into());
        }
        quotient + Self::from(Atom::Div(Arc::new([rest, by.into()])))
    }

    pub fn ceil_div(&self, divisor: &Self) -> Self {
        (self + divisor - 1).floor_div(divisor)
    }

    /// The remainder of [`Index::floor_div`], in `0..divisor`.
    pub fn floor_mod(&self, divisor: &Self) -> Self {
        self - self.floor_div(divisor) * divisor
    }

    pub fn minimum(&self, other: &Self) -> Self {
        match (self - other).as_constant() {
            Some(gap) => if gap <= 0 { self } else { other }.clone(),
            None => Atom::Min(sorted(self, other)).into(),
        }
    }

    pub fn maximum(&self, other: &Self) -> Self {
        match (self - other).as_constant() {
            Some(gap) => if gap >= 0 { self } else { other }.clone(),
            None => Atom::Max(sorted(self, other)).into(),
        }
    }

    /// Rebuilds the index with `replace(atom)` for each outermost atom for which it gives one.
    pub fn map_atoms(&self, replace: &mut impl FnMut(&Atom) -> Option<Self>) -> Self {
        let (mut terms, mut constant) = (Vec::with_capacity(self.terms.len()), self.constant);
        for term in &self.terms {
            let mut product: Option<Self> = None;
            for (position, atom) in term.atoms.iter().enumerate() {
                product = match (product, replace(atom)) {
                    (None, None) => None,
                    (None, Some(new)) => {
                        let earlier = term.atoms[..position].iter().cloned().map(Self::from);
                        Some(earlier.fold(new * term.coefficient, Mul::mul))
                    }
                    (Some(product), new) => {
                        Some(product * new.unwrap_or_else(|| atom.clone().into()))
                    }
                };
            }
            match product {
                None => terms.push(term.clone()),
                Some(product) => {
                    terms.extend(product.terms);
                    constant = constant.wrapping_add(product.constant);
                }
            }
        }
        Self::from_terms(terms, constant)
    }

    /// Replaces, at every depth, each variable for which `replace` gives an index.
    pub fn substitute(&self, replace: &dyn Fn(Var) -> Option<Self>) -> Self {
        self.map_atoms(&mut |atom| match atom {
            Atom::Var(var) => replace(*var),
            Atom::Div(pair) | Atom::Min(pair) | Atom::Max(pair) => {
                let new = [pair[0].substitute(replace), pair[1].substitute(replace)];
                (new != **pair).then(|| atom.with_operands(&new[0], &new[1]))
            }
        })
    }

    /// The index with `value` in the place of `var`.
    pub fn with(&self, var: Var, value: &Self) -> Self {
        self.substitute(&|other| (other == var).then(|| value.clone()))
    }

    pub fn eval(&self, value: &impl Fn(Var) -> i128) -> i128 {
        let mut sum = self.constant;
        for term in &self.terms {
            let mut product = term.coefficient;
            for atom in term.atoms.iter() {
                product = product.wrapping_mul(match atom {
                    Atom::Var(var) => value(*var),
                    Atom::Div(pair) => pair[0].eval(value).div_euclid(pair[1].eval(value).max(1)),
                    Atom::Min(pair) => pair[0].eval(value).min(pair[1].eval(value)),
                    Atom::Max(pair) => pair[0].eval(value).max(pair[1].eval(value)),
                });
            }
            sum = sum.wrapping_add(product);
        }
        sum
    }

    /// Writes the index as source code, with `name` for each variable.
    pub fn render(&self, name: &dyn Fn(Var) -> String) -> String {
        let operand = |index: &Self| match (index.as_var(), index.as_constant()) {
            (None, None) => format!("({})", index.render(name)),
            _ => index.render(name),
        };
        let mut text = String::new();
        let mut push = |coefficient: i128, atoms: &[Atom]| {
            let mut factors: Vec<_> = (atoms.iter())
                .map(|atom| match atom {
                    Atom::Var(var) => name(*var),
                    Atom::Div(p) if coefficient.unsigned_abs() == 1 && atoms.len() == 1 => {
                        format!("{} / {}", operand(&p[0]), operand(&p[1]))
                    }
                    Atom::Div(p) => format!("({} / {})", operand(&p[0]), operand(&p[1])),
                    Atom::Min(p) => format!("min({}, {})", p[0].render(name), p[1].render(name)),
                    Atom::Max(p) => format!("max({}, {})", p[0].render(name), p[1].render(name)),
                })
                .collect();
            if coefficient.unsigned_abs() != 1 || atoms.is_empty() {
                factors.insert(0, coefficient.unsigned_abs().to_string());
            }
            text += match (text.is_empty(), coefficient < 0) {
                (true, false) => "",
                (true, true) => "-",
                (false, false) => " + ",
                (false, true) => " - ",
            };
            text += &factors.join(" * ");
        };
        self.terms.iter().for_each(|term| push(term.coefficient, &term.atoms));
        if self.constant != 0 || self.terms.is_empty() {
            push(self.constant, &[]);
        }
        text
    }

    fn sum(&self, other: &Self) -> Self {
        let terms = self.terms.iter().chain(&other.terms).cloned().collect();
        Self::from_terms(terms, self.constant.wrapping_add(other.constant))
    }

    fn difference(&self, other: &Self) -> Self {
        self.sum(&-other)
    }

    fn product(&self, other: &Self) -> Self {
        let scaled = |term: &Term, by: i128| Term {
            atoms: term.atoms.clone(),
            coefficient: term.coefficient.wrapping_mul(by),
        };
        let mut terms = Vec::new();
        for left in &self.terms {
            for right in &other.terms {
                let mut atoms = [&*left.atoms, &*right.atoms].concat();
                atoms.sort();
                let coefficient = left.coefficient.wrapping_mul(right.coefficient);
                terms.push(Term { atoms: atoms.into(), coefficient });
            }
        }
        for (index, by) in [(self, other.constant), (other, self.constant)] {
            if by != 0 {
                terms.extend(index.terms.iter().map(|term| scaled(term, by)));
            }
        }
        Self::from_terms(terms, self.constant.wrapping_mul(other.constant))
    }
}

impl Atom {
    pub fn operands(&self) -> &[Index] {
        match self {
            Self::Var(_) => &[],
            Self::Div(pair) | Self::Min(pair) | Self::Max(pair) => &**pair,
        }
    }

    /// The same operation on other operands.
    pub fn with_operands(&self, left: &Index, right: &Index) -> Index {
        match self {
            Self::Var(var) => (*var).into(),
            Self::Div(_) => left.floor_div(right),
            Self::Min(_) => left.minimum(right),
            Self::Max(_) => left.maximum(right),
        }
    }

    pub fn any_var(&self, test: &impl Fn(Var) -> bool) -> bool {
        match self {
            Self::Var(var) => test(*var),
            _ => self.operands().iter().any(|operand| operand.any_var(test)),
        }
    }
}

/// `atoms` less one copy of each of `removed`, if it holds them all.
fn without(atoms: &[Atom], removed: &[Atom]) -> Option<Vec<Atom>> {
    let mut left = atoms.to_vec();
    for atom in removed {
        left.remove(left.iter().position(|other| other == atom)?);
    }
    Some(left)
}

fn sorted(a: &Index, b: &Index) -> Arc<[Index; 2]> {
    Arc::new([a.min(b).clone(), a.max(b).clone()])
}

/// The greatest common divisor, which is never negative.
pub fn gcd(a: i128, b: i128) -> i128 {
    let (mut a, mut b) = (a.unsigned_abs(), b.unsigned_abs());
    if a == 1 || b == 1 {
        return 1;
    }
    while b != 0 {
        (a, b) = (b, a % b);
    }
    i128::try_from(a).unwrap_or(1)
}

impl From<i128> for Index {
    fn from(value: i128) -> Self {
        Self::constant(value)
    }
}

impl From<Atom> for Index {
    fn from(atom: Atom) -> Self {
        Term { atoms: Arc::new([atom]), coefficient: 1 }.into()
    }
}

impl From<Term> for Index {
    fn from(term: Term) -> Self {
        Self::from_terms(vec![term], 0)
    }
}

impl From<Var> for Index {
    fn from(var: Var) -> Self {
        Atom::Var(var).into()
    }
}

/// The exact value of an integer operand.
impl From<Value> for Index {
    fn from(value: Value) -> Self {
        match value {
            Value::Const(scalar) => scalar.as_int().into(),
            Value::Var(var) => var.into(),
        }
    }
}

macro_rules! operator {
    ($trait:ident, $method:ident, $function:ident) => {
        operator!($trait, $method, $function, Index);
        operator!($trait, $method, $function, &Index);
    };
    ($trait:ident, $method:ident, $function:ident, $left:ty) => {
        impl $trait<&Index> for $left {
            type Output = Index;
            fn $method(self, other: &Index) -> Index {
                Index::$function(&self, other)
            }
        }
        impl $trait<Index> for $left {
            type Output = Index;
            fn $method(self, other: Index) -> Index {
                Index::$function(&self, &other)
            }
        }
        impl $trait<i128> for $left {
            type Output = Index;
            fn $method(self, other: i128) -> Index {
                Index::$function(&self, &other.into())
            }
        }
    };
}

operator!(Add, add, sum);
operator!(Sub, sub, difference);
operator!(Mul, mul, product);

impl Neg for Index {
    type Output = Self;

    fn neg(mut self) -> Self {
        self.terms.iter_mut().for_each(|term| term.coefficient = term.coefficient.wrapping_neg());
        self.constant = self.constant.wrapping_neg();
        self
    }
}

impl Neg for &Index {
    type Output = Index;

    fn neg(self) -> Index {
        -self.clone()
    }
}

impl fmt::Display for Index {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.render(&|var| var.to_string()))
    }
}
