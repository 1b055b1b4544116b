//! Rules for integers: machine arithmetic that cannot wrap becomes an index, and indices and
//! their tests are decided from the facts.

use nestrel_dsl::ir::*;

use super::{Folded, MAX_INLINED_INDEX, Simplifier};

impl Simplifier<'_> {
    /// The exact value of an integer operand, through its definition.
    fn exact(&self, value: Value) -> Index {
        let value = self.value(value);
        let known = value.as_var().and_then(|var| self.facts.range_of(var).as_constant());
        match (known, self.facts.definition(value)) {
            (Some(constant), _) => constant.into(),
            (_, Some(Rvalue::Index(index)))
                if index.size() <= MAX_INLINED_INDEX && self.nested_extremes(index) < 2 =>
            {
                index.clone()
            }
            _ => value.into(),
        }
    }

    /// How deep the minima and maxima of data nest. In a sorting network they would without end.
    fn nested_extremes(&self, index: &Index) -> usize {
        let depth = |atom: &Atom| {
            let is_own = matches!(atom, Atom::Min(_) | Atom::Max(_))
                && atom.operands().iter().all(|it| !self.is_counted(it));
            usize::from(is_own)
                + atom.operands().iter().map(|it| self.nested_extremes(it)).max().unwrap_or(0)
        };
        index.atoms().map(depth).max().unwrap_or(0)
    }

    pub(super) fn index(&self, index: &Index) -> Index {
        let inlined = self.reduce(index, &|var| self.exact(var.into()));
        if inlined.size() <= 4 * MAX_INLINED_INDEX.max(index.size()) {
            return inlined;
        }
        self.reduce(index, &|var| self.value(var.into()).into())
    }

    fn reduce(&self, index: &Index, value: &impl Fn(Var) -> Index) -> Index {
        index.map_atoms(&mut |atom| match atom {
            Atom::Var(var) => Some(value(*var)).filter(|new| new.as_var() != Some(*var)),
            Atom::Div(pair) | Atom::Min(pair) | Atom::Max(pair) => {
                let rebuilt = atom
                    .with_operands(&self.reduce(&pair[0], value), &self.reduce(&pair[1], value));
                Some(rebuilt.map_atoms(&mut |atom| self.decide(atom)))
            }
        })
    }

    /// What a division, a minimum or a maximum comes to, if the facts tell.
    fn decide(&self, atom: &Atom) -> Option<Index> {
        let [a, b] = atom.operands() else { return None };
        if let Atom::Div(_) = atom {
            let constant = self.facts.range(&atom.clone().into()).as_constant();
            let vanishes = || b.as_constant().is_none() && self.facts.proves_below(a, b);
            let decided = constant.or_else(|| vanishes().then_some(0)).map(Index::from);
            return decided.or_else(|| self.drop_low_digits(a, b.as_constant()?));
        }
        let ordered =
            [(a, b), (b, a)].into_iter().find(|&(low, high)| self.facts.proves(&(high - low)));
        ordered.map(|(low, high)| if matches!(atom, Atom::Min(_)) { low } else { high }.clone())
    }

    /// `(8 * i + j) / 24` as `i / 3`, where `j` is below 8.
    fn drop_low_digits(&self, dividend: &Index, divisor: i128) -> Option<Index> {
        let mut bases: Vec<_> =
            dividend.terms().iter().map(|term| gcd(term.coefficient, divisor)).collect();
        bases.sort();
        bases.into_iter().rev().filter(|&base| base > 1).find_map(|base| {
            let (high, low) = dividend.split(&base.into());
            let carry = self.facts.range(&low.floor_div(&base.into())).as_constant()?;
            Some((high + carry).floor_div(&(divisor / base).into()))
        })
    }

    pub(super) fn fold_index(&self, ty: Type, value: Rvalue) -> Folded {
        let truth = |truth| Folded::Operand(Scalar::bool(truth).into());
        match value {
            Rvalue::Index(index) => match (index.as_constant(), index.as_var()) {
                (Some(constant), _) => Folded::Operand(Scalar::int(ty, constant).into()),
                (_, Some(var)) if var.ty == ty => Folded::Operand(var.into()),
                _ => Folded::Rvalue(Rvalue::Index(index)),
            },
            Rvalue::NonNegative(index) if self.facts.proves(&index) => truth(true),
            Rvalue::NonNegative(index) if self.facts.proves(&(-&index - 1)) => truth(false),
            Rvalue::NonNegative(index) => {
                let lowest_terms = index.floor_div(&index.content().max(1).into());
                Folded::Rvalue(Rvalue::NonNegative(lowest_terms))
            }
            Rvalue::IsZero(index) if self.facts.proves_below(&index, &Index::ONE) => truth(true),
            Rvalue::IsZero(index) if self.facts.refutes(std::slice::from_ref(&index)) => {
                truth(false)
            }
            other => Folded::Rvalue(other),
        }
    }

    /// An integer operation as an index or a test of one, where that is exact.
    pub(super) fn lift(&mut self, ty: Type, op: Op, operands: &[Value]) -> Option<Rvalue> {
        if !operands.iter().all(|operand| operand.ty().is_integer()) || ty.is_float() {
            return None;
        }
        let a = self.exact(operands[0]);
        let b = operands.get(1).map_or(Index::ZERO, |&operand| self.exact(operand));
        let shift = b.as_constant().filter(|distance| (0..ty.bits().into()).contains(distance));
        let low_bits = a.as_constant().filter(|&mask| mask >= 0 && (mask + 1) & mask == 0);
        let divides = || self.facts.proves(&a) && self.facts.proves(&(&b - 1));
        let index = match op {
            Op::Lt => return Some(Rvalue::NonNegative(b - a - 1)),
            Op::Le => return Some(Rvalue::NonNegative(b - a)),
            Op::Eq => return Some(Rvalue::IsZero(a - b)),
            Op::Ne if self.facts.refutes(&[&a - &b]) => return Some(Rvalue::IsZero(Index::ZERO)),
            Op::Cast | Op::Bitcast => a,
            Op::Add => a + b,
            Op::Sub => a - b,
            Op::Mul if a.size() * b.size() <= MAX_INLINED_INDEX => a * b,
            Op::Neg => -a,
            Op::Abs if self.facts.proves(&a) => a,
            Op::Min | Op::Max
                if ty != Type::U64 && !self.is_counted(&a) && !self.is_counted(&b) =>
            {
                return None;
            }
            Op::Min => a.minimum(&b),
            Op::Max => a.maximum(&b),
            Op::Div if divides() => a.floor_div(&b),
            Op::Rem if divides() && b.as_constant().is_some() => a.floor_mod(&b),
            Op::Shl => a * (1 << shift?),
            Op::Shr => a.floor_div(&(1 << shift?).into()),
            Op::And if self.is_counted(&b) => b.floor_mod(&(low_bits? + 1).into()),
            _ => return None,
        };
        let (min, max) = ty.range();
        let range = self.facts.range(&index);
        let fits = range.fits(ty)
            || matches!(op, Op::Rem | Op::And | Op::Div | Op::Shr | Op::Min | Op::Max)
            || range.is_bounded()
                && self.facts.proves_below(&(&index - min), &(max - min + 1).into());
        (fits && index.size() <= MAX_INLINED_INDEX).then(|| Rvalue::Index(self.index(&index)))
    }

    /// `rem_euclid`, which mends the sign of a remainder, as the index that it is.
    pub(super) fn euclidean(&mut self, ty: Type, op: Op, operands: &[Value]) -> Option<Rvalue> {
        let (Op::Select, &[is_negative, mended, rest]) = (op, operands) else { return None };
        let Rvalue::Op(Op::Rem, parts) = self.facts.definition(rest).filter(|_| ty.is_signed())?
        else {
            return None;
        };
        let (dividend, divisor) = (self.exact(parts[0]), self.exact(parts[1]));
        let sum = match self.facts.definition(mended)? {
            Rvalue::Op(Op::Add, terms) => self.exact(terms[0]) + self.exact(terms[1]),
            _ => self.exact(mended),
        };
        let is_mended = *self.facts.definition(is_negative)?
            == Rvalue::NonNegative(-Index::from(rest) - 1)
            && sum == Index::from(rest) + &divisor
            && self.facts.proves(&(&divisor - 1));
        (is_mended && dividend.size() + divisor.size() <= MAX_INLINED_INDEX / 4)
            .then(|| Rvalue::Index(dividend.floor_mod(&divisor)))
    }

    /// Whether an index is made of counters and sizes, and is not just data.
    fn is_counted(&self, index: &Index) -> bool {
        !index.any_var(&|var| var.ty != Type::U64 || self.facts.range_of(var).max > MAX_COUNT)
    }
}
