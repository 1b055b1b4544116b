//! Polynomials over registers.

use nestrel_dsl::ir::{Atom, Index, Scalar, Type, Var};

use super::Register;

/// An [`Index`] in a form that is quick to evaluate.
pub struct Poly {
    constant: i128,
    /// The common terms: a small coefficient times an unsigned variable.
    linear: Box<[(Register, i64)]>,
    others: Box<[(i128, Box<[Factor]>)]>,
}

enum Factor {
    Unsigned(Register),
    Signed(Register, Type),
    Shift(Box<Poly>, u32),
    Div(Box<[Poly; 2]>),
    Min(Box<[Poly; 2]>),
    Max(Box<[Poly; 2]>),
}

impl Poly {
    pub fn new(index: &Index, register: &mut impl FnMut(Var) -> Register) -> Self {
        let (mut linear, mut others) = (Vec::new(), Vec::new());
        for term in index.terms() {
            match (&*term.atoms, i64::try_from(term.coefficient)) {
                (&[Atom::Var(var)], Ok(small)) if !var.ty.is_signed() => {
                    linear.push((register(var), small));
                }
                (atoms, _) => {
                    let factors = atoms.iter().map(|atom| Factor::new(atom, register));
                    others.push((term.coefficient, factors.collect()));
                }
            }
        }
        Self { constant: index.constant_part(), linear: linear.into(), others: others.into() }
    }

    #[inline]
    pub fn eval(&self, registers: &[u64]) -> i128 {
        let mut sum = self.constant;
        for &(register, coefficient) in &self.linear {
            let value = i128::from(registers[register as usize]);
            sum = sum.wrapping_add(value.wrapping_mul(coefficient.into()));
        }
        for (coefficient, factors) in &self.others {
            let mut product = *coefficient;
            for factor in factors {
                product = product.wrapping_mul(match *factor {
                    Factor::Unsigned(register) => registers[register as usize].into(),
                    _ => factor.eval(registers),
                });
            }
            sum = sum.wrapping_add(product);
        }
        sum
    }

    /// The value as an extent or a trip count, for which less than zero counts as zero.
    #[inline]
    pub fn count(&self, registers: &[u64]) -> u64 {
        self.eval(registers).clamp(0, u64::MAX.into()) as u64
    }
}

impl Factor {
    fn new(atom: &Atom, register: &mut impl FnMut(Var) -> Register) -> Self {
        let mut both =
            |pair: &[Index; 2]| Box::new(pair.each_ref().map(|x| Poly::new(x, register)));
        match atom {
            Atom::Var(var) if var.ty.is_signed() => Self::Signed(register(*var), var.ty),
            Atom::Var(var) => Self::Unsigned(register(*var)),
            Atom::Div(pair) => match pair[1].as_constant() {
                Some(by) if by > 0 && by.count_ones() == 1 => {
                    Self::Shift(Box::new(Poly::new(&pair[0], register)), by.trailing_zeros())
                }
                _ => Self::Div(both(pair)),
            },
            Atom::Min(pair) => Self::Min(both(pair)),
            Atom::Max(pair) => Self::Max(both(pair)),
        }
    }

    #[inline(never)]
    fn eval(&self, registers: &[u64]) -> i128 {
        match self {
            Self::Unsigned(register) => registers[*register as usize].into(),
            Self::Signed(register, ty) => {
                Scalar { ty: *ty, bits: registers[*register as usize] }.as_int()
            }
            Self::Shift(dividend, bits) => dividend.eval(registers) >> bits,
            Self::Div(pair) => {
                let (a, b) = (pair[0].eval(registers), pair[1].eval(registers).max(1));
                match (u32::try_from(a), u32::try_from(b)) {
                    (Ok(a), Ok(b)) => (a / b).into(),
                    _ => a.div_euclid(b),
                }
            }
            Self::Min(pair) => pair[0].eval(registers).min(pair[1].eval(registers)),
            Self::Max(pair) => pair[0].eval(registers).max(pair[1].eval(registers)),
        }
    }
}
