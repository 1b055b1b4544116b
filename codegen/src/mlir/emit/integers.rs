//! Indices. Sums and products may wrap on the way, so any width that holds the result will do;
//! divisions and comparisons need one that holds their operands.

use std::fmt::{self, Display};

use nestrel_dsl::ir::*;

use super::{Computed, Emitter, Held, Side, Ssa, list, op};
use crate::analysis::interval::Interval;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Width {
    Index,
    Bits(u32),
}

impl Width {
    fn bits(self) -> u32 {
        match self {
            Self::Index => 64,
            Self::Bits(bits) => bits,
        }
    }
}

impl Display for Width {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Index => f.write_str("index"),
            Self::Bits(bits) => write!(f, "i{bits}"),
        }
    }
}

/// The operands of an affine map that is being written.
#[derive(Default)]
pub struct AffineOperands {
    dimensions: Vec<Ssa>,
    symbols: Vec<Ssa>,
}

impl Emitter<'_> {
    /// The narrowest signed width that is worth using for these values.
    pub(super) fn width(&self, range: Interval) -> Width {
        match self.side {
            Side::Gpu if range.fits(Type::I32) => Width::Bits(32),
            _ if !range.fits(Type::I64) => Width::Bits(128),
            Side::Host => Width::Index,
            _ => Width::Bits(64),
        }
    }

    pub(super) fn integer(&mut self, value: i128, width: Width) -> Ssa {
        let unused = 128 - width.bits();
        self.literal(format!("{} : {width}", value << unused >> unused))
    }

    pub(super) fn resize(&mut self, value: Ssa, from: Width, to: Width, signed: bool) -> Ssa {
        let name = match (from, to) {
            _ if from == to => return value,
            (Width::Index, _) | (_, Width::Index) if signed => "index_cast",
            (Width::Index, _) | (_, Width::Index) => "index_castui",
            _ if from.bits() > to.bits() => "trunci",
            _ if signed => "extsi",
            _ => "extui",
        };
        op!(self, "arith.{name} {value} : {from} to {to}")
    }

    /// The value of `index`, wrapped to `width`.
    pub(super) fn index(&mut self, index: &Index, width: Width) -> Ssa {
        if let Some(value) = index.as_constant() {
            return self.integer(value, width);
        }
        self.cached(Computed::Index(index.clone(), width), |this| {
            if let Some(atom) = index.as_atom() {
                return this.atom(atom, width);
            }
            match this.affine_map(index).filter(|_| width == Width::Index) {
                Some(map) => op!(this, "affine.apply {map}"),
                None => this.polynomial(index, width),
            }
        })
    }

    /// Whether no partial sum or product of `index` can overflow `width`.
    pub(super) fn stays_within(&self, index: &Index, width: Width) -> bool {
        let factor = |atom: &Atom| {
            Interval::of_atom(atom, &|var| self.facts.range_of(var)).magnitude().max(1)
        };
        let term = |term: &'_ Term| {
            term.atoms
                .iter()
                .map(factor)
                .fold(term.coefficient.saturating_abs(), i128::saturating_mul)
        };
        let most = index
            .terms()
            .iter()
            .map(term)
            .fold(index.constant_part().saturating_abs(), i128::saturating_add);
        most < i128::MAX && most >> (width.bits() - 1) == 0
    }

    /// Peels off one term or factor, so that indices with a common start share its code.
    fn polynomial(&mut self, index: &Index, width: Width) -> Ssa {
        let (name, left, right) = match (index.terms(), index.constant_part()) {
            ([Term { atoms, coefficient: 1 }], 0) => {
                let rest = Term { atoms: atoms[1..].into(), coefficient: 1 };
                ("muli", atoms[0].clone().into(), rest.into())
            }
            ([term], 0) => {
                ("muli", Term { coefficient: 1, ..term.clone() }.into(), term.coefficient.into())
            }
            ([first @ .., last], 0) => {
                ("addi", Index::from_terms(first.to_vec(), 0), last.clone().into())
            }
            (_, constant) => ("addi", index.without_constant(), constant.into()),
        };
        let flags = if self.stays_within(index, width) { " overflow<nsw>" } else { "" };
        let (left, right) = (self.index(&left, width), self.index(&right, width));
        op!(self, "arith.{name} {left}, {right}{flags} : {width}")
    }

    /// Two indices in a width that holds both, and whether they are signed there.
    fn pair(&mut self, a: &Index, b: &Index) -> (Ssa, Ssa, Width, bool) {
        let mut range = self.facts.range(a).union(self.facts.range(b));
        if range.min < 0 && range.is_bounded() && self.facts.proves(a) && self.facts.proves(b) {
            range.min = 0;
        }
        let width = match self.width(range) {
            Width::Bits(128) if range.fits(Type::U64) => Width::Bits(64),
            width => width,
        };
        (self.index(a, width), self.index(b, width), width, range.min < 0)
    }

    /// Whether a quotient by a size is -1, 0 or 1, as at a periodic boundary, and so needs no division.
    fn wraps_once(&self, dividend: &Index, divisor: &Index) -> bool {
        divisor.as_constant().is_none()
            && self.facts.proves_below(&(dividend + divisor), &(divisor * 3))
    }

    fn atom(&mut self, atom: &Atom, to: Width) -> Ssa {
        let (name, [a, b]) = match atom {
            Atom::Var(var) => {
                return match self.vars[var] {
                    Held::Exact(name, from) => self.resize(name, from, to, true),
                    Held::Machine(name) => {
                        self.resize(name, Width::Bits(var.ty.bits()), to, var.ty.is_signed())
                    }
                };
            }
            Atom::Div(pair) if self.flat && self.wraps_once(&pair[0], &pair[1]) => {
                let (above, below) =
                    (self.test(&(&pair[0] - &pair[1]), "ge"), self.test(&(-&pair[0] - 1), "ge"));
                let (above, below) = (
                    self.resize(above, Width::Bits(1), to, false),
                    self.resize(below, Width::Bits(1), to, false),
                );
                return op!(self, "arith.subi {above}, {below} : {to}");
            }
            Atom::Div(pair) => ("div", &**pair),
            Atom::Min(pair) => ("min", &**pair),
            Atom::Max(pair) => ("max", &**pair),
        };
        let guarded = name == "div" && self.facts.range(b).min < 1;
        let (a, b, width, signed) =
            self.pair(a, &if guarded { b.maximum(&Index::ONE) } else { b.clone() });
        // The affine stage is read and imported, not lowered, so it can say what it means.
        let name = if name == "div" && signed && !self.flat { "floordiv" } else { name };
        let mut result =
            op!(self, "arith.{name}{} {a}, {b} : {width}", if signed { "si" } else { "ui" });
        if name == "div" && signed {
            let (rest, last_bit) = (
                op!(self, "arith.remsi {a}, {b} : {width}"),
                self.integer((width.bits() - 1).into(), width),
            );
            let borrow = op!(self, "arith.shrsi {rest}, {last_bit} : {width}");
            result = op!(self, "arith.addi {result}, {borrow} : {width}");
        }
        self.resize(result, width, to, signed)
    }

    /// Compares an index with zero: `relation` is `ge` or `eq`.
    pub(super) fn test(&mut self, index: &Index, relation: &str) -> Ssa {
        if let Some(holds) =
            (self.flat && relation == "ge").then(|| self.test_of_a_word(index)).flatten()
        {
            return holds;
        }
        let positive = index.terms().iter().filter(|term| term.coefficient > 0).cloned().collect();
        let left = Index::from_terms(positive, index.constant_part().max(0));
        let right = &left - index;
        let apart = [&left, &right].iter().all(|side| self.facts.range(side).is_bounded());
        let (a, b, width, signed) =
            if apart { self.pair(&left, &right) } else { self.pair(index, &Index::ZERO) };
        let sign = if relation == "eq" {
            ""
        } else if signed {
            "s"
        } else {
            "u"
        };
        op!(self, "arith.cmpi {sign}{relation}, {a}, {b} : {width}")
    }

    /// Whether `index` is at least zero, without 128 bits, if only one unsigned variable in it needs all 64.
    fn test_of_a_word(&mut self, index: &Index) -> Option<Ssa> {
        let is_narrow = |index: &Index| self.facts.range(index).magnitude() < 1 << 62;
        let is_word = |term: &&Term| {
            term.coefficient.abs() == 1
                && matches!(term.atoms[..], [Atom::Var(var)] if var.ty == Type::U64 && !is_narrow(&var.into()))
        };
        let term = Index::from(
            index.terms().iter().find(is_word).filter(|_| index.terms().len() > 1)?.clone(),
        );
        // Each way is a word and the rest of a sum, and whether that sum is the opposite of `index`.
        let ways = match term.terms()[0].coefficient {
            1 => vec![(term.clone(), index - &term, false)],
            _ => {
                let most = i128::from(u64::MAX);
                vec![(-&term, &term - index - 1, true), (&term + most, index - &term - most, false)]
            }
        };
        let (word, rest, is_opposite) = ways.into_iter().find(|it| is_narrow(&it.1))?;
        let (is_free, width) = (self.test(&rest, "ge"), Width::Bits(64));
        let (word, least) = (self.index(&word, width), self.index(&-rest, width));
        let is_enough = op!(self, "arith.cmpi uge, {word}, {least} : {width}");
        let (holds, flip) = (
            op!(self, "arith.ori {is_free}, {is_enough} : i1"),
            self.literal(is_opposite.to_string()),
        );
        Some(op!(self, "arith.xori {holds}, {flip} : i1"))
    }

    /// An offset that is known to be in bounds. Its constant is added last, at full width, where
    /// it becomes part of the instruction.
    pub(super) fn address(&mut self, offset: &Index) -> Ssa {
        let base = offset.without_constant();
        let width = self.width(self.facts.range(&base));
        if offset.as_constant().is_some() || !matches!(width, Width::Bits(32 | 64)) {
            return self.index(offset, Width::Index);
        }
        let start = self.cached(Computed::Index(base.clone(), Width::Index), |this| {
            let narrow = this.index(&base, width);
            this.resize(narrow, width, Width::Index, true)
        });
        if offset.constant_part() == 0 {
            return start;
        }
        let constant = self.integer(offset.constant_part(), Width::Index);
        op!(self, "arith.addi {start}, {constant} : index")
    }

    /// `index` as an affine map with its operands, if MLIR allows that here.
    pub(super) fn affine_map(&self, index: &Index) -> Option<String> {
        let mut operands = AffineOperands::default();
        let expression = self.affine_expression(index, &mut |name, symbol| {
            let (known, letter) =
                if symbol { (&mut operands.symbols, 's') } else { (&mut operands.dimensions, 'd') };
            known.extend((!known.contains(&name)).then_some(name));
            format!("{letter}{}", known.iter().take_while(|&&other| other != name).count())
        })?;
        let AffineOperands { dimensions, symbols } = operands;
        let names =
            |letter, count: usize| list((0..count).map(|position| format!("{letter}{position}")));
        let head = format!("({})[{}]", names('d', dimensions.len()), names('s', symbols.len()));
        Some(format!(
            "affine_map<{head} -> ({expression})>({})[{}]",
            list(dimensions),
            list(symbols)
        ))
    }

    /// `index` as an affine expression, with `name` for each operand and whether it is a symbol.
    pub(super) fn affine_expression(
        &self,
        index: &Index,
        name: &mut dyn FnMut(Ssa, bool) -> String,
    ) -> Option<String> {
        if self.side != Side::Host || !self.stays_within(index, Width::Index) {
            return None;
        }
        let mut parts = Vec::new();
        for term in index.terms() {
            let moving = term
                .atoms
                .iter()
                .filter(|atom| atom.any_var(&|var| self.affine.get(&var) != Some(&true)));
            if moving.count() > 1 {
                return None;
            }
            let mut factors = Vec::new();
            for atom in term.atoms.iter() {
                factors.push(match atom {
                    Atom::Var(var) => match (self.vars.get(var)?, self.affine.get(var)?) {
                        (&Held::Exact(value, Width::Index), &symbol) => name(value, symbol),
                        _ => return None,
                    },
                    Atom::Div(pair) => {
                        let divisor = pair[1].as_constant().filter(|&by| by <= MAX_COUNT)?;
                        format!(
                            "(({}) floordiv {divisor})",
                            self.affine_expression(&pair[0], name)?
                        )
                    }
                    Atom::Min(_) | Atom::Max(_) => return None,
                });
            }
            factors.extend((term.coefficient != 1).then(|| term.coefficient.to_string()));
            parts.push(factors.join(" * "));
        }
        parts.extend(
            (index.constant_part() != 0 || parts.is_empty())
                .then(|| index.constant_part().to_string()),
        );
        Some(parts.join(" + "))
    }
}
