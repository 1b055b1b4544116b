//! Ranges of integers.

use nestrel_dsl::ir::{Atom, Index, Term, Type, Var};

/// The values `min..=max`. Either end of `i128` stands for "unbounded".
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Interval {
    pub min: i128,
    pub max: i128,
}

impl Interval {
    pub const ANY: Self = Self { min: i128::MIN, max: i128::MAX };

    pub fn exactly(value: i128) -> Self {
        Self { min: value, max: value }
    }

    pub fn of_type(ty: Type) -> Self {
        let (min, max) = ty.range();
        Self { min, max }
    }

    pub fn as_constant(self) -> Option<i128> {
        (self.min == self.max && self.is_bounded()).then_some(self.min)
    }

    pub fn is_bounded(self) -> bool {
        self.min > i128::MIN && self.max < i128::MAX
    }

    pub fn fits(self, ty: Type) -> bool {
        let (min, max) = ty.range();
        min <= self.min && self.max <= max
    }

    pub fn union(self, other: Self) -> Self {
        Self { min: self.min.min(other.min), max: self.max.max(other.max) }
    }

    pub fn magnitude(self) -> i128 {
        self.min.saturating_abs().max(self.max.saturating_abs())
    }

    fn plus(self, other: Self) -> Self {
        let end = |a: i128, b: i128, open: i128| {
            if a == open || b == open { open } else { a.checked_add(b).unwrap_or(open) }
        };
        Self { min: end(self.min, other.min, i128::MIN), max: end(self.max, other.max, i128::MAX) }
    }

    /// The hull of `combine` over the four corners, where an unbounded end stays unbounded.
    fn corners(self, other: Self, combine: fn(i128, i128) -> i128) -> Self {
        let values = [self.min, self.max].map(|a| [other.min, other.max].map(|b| combine(a, b)));
        let hull = values.as_flattened().iter().map(|&value| Self::exactly(value));
        let Self { min, max } = hull.reduce(Self::union).unwrap_or(Self::ANY);
        Self { min: if min == -i128::MAX { i128::MIN } else { min }, max }
    }

    fn times(self, other: Self) -> Self {
        self.corners(other, i128::saturating_mul)
    }

    pub fn of_atom(atom: &Atom, range: &impl Fn(Var) -> Self) -> Self {
        let pair = |operands: &[Index; 2]| operands.each_ref().map(|index| Self::of(index, range));
        match atom {
            Atom::Var(var) => range(*var),
            Atom::Div(operands) => {
                let [a, b] = pair(operands);
                let divisor = Self { min: b.min.max(1), max: b.max.max(1) };
                if a.is_bounded() { a.corners(divisor, i128::div_euclid) } else { Self::ANY }
            }
            Atom::Min(operands) => {
                let [a, b] = pair(operands);
                a.corners(b, i128::min)
            }
            Atom::Max(operands) => {
                let [a, b] = pair(operands);
                a.corners(b, i128::max)
            }
        }
    }

    pub fn of_term(term: &Term, range: &impl Fn(Var) -> Self) -> Self {
        let factors = term.atoms.iter().map(|atom| Self::of_atom(atom, range));
        factors.fold(Self::exactly(term.coefficient), Self::times)
    }

    /// Every value that `index` can take while each variable stays in its `range`.
    pub fn of(index: &Index, range: &impl Fn(Var) -> Self) -> Self {
        let terms = index.terms().iter().map(|term| Self::of_term(term, range));
        terms.fold(Self::exactly(index.constant_part()), Self::plus)
    }
}
