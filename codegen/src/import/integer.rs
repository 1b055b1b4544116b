//! Integer operations of `arith`, `index` and `math`: polynomials where that is exact, and machine
//! operations elsewhere.

use nestrel_dsl::ir::*;
use nestrel_dsl::{ErrorKind, Result};

use super::importer::Importer;
use super::refusal;
use super::tree::{Attribute, Operation, Ty, apply, input};
use super::value::{Int, Val, integer_type, intersection, signed_range};
use crate::analysis::interval::Interval;

#[derive(Clone, Copy, PartialEq)]
enum Binary {
    Plain(Op),
    FloorDiv,
    CeilDiv,
}

use Binary::*;

/// The names in `arith` and in `index`, the operation, and whether its operands have a sign.
const BINARY: &[(&str, &str, Binary, bool)] = &[
    ("addi", "add", Plain(Op::Add), true),
    ("subi", "sub", Plain(Op::Sub), true),
    ("muli", "mul", Plain(Op::Mul), true),
    ("divsi", "divs", Plain(Op::Div), true),
    ("divui", "divu", Plain(Op::Div), false),
    ("remsi", "rems", Plain(Op::Rem), true),
    ("remui", "remu", Plain(Op::Rem), false),
    ("floordivsi", "floordivs", FloorDiv, true),
    ("ceildivsi", "ceildivs", CeilDiv, true),
    ("ceildivui", "ceildivu", CeilDiv, false),
    ("minsi", "mins", Plain(Op::Min), true),
    ("minui", "minu", Plain(Op::Min), false),
    ("maxsi", "maxs", Plain(Op::Max), true),
    ("maxui", "maxu", Plain(Op::Max), false),
    ("andi", "and", Plain(Op::And), true),
    ("ori", "or", Plain(Op::Or), true),
    ("xori", "xor", Plain(Op::Xor), true),
    ("shli", "shl", Plain(Op::Shl), true),
    ("shrsi", "shrs", Plain(Op::Shr), true),
    ("shrui", "shru", Plain(Op::Shr), false),
];

const UNARY: &[(&str, Op)] = &[
    ("absi", Op::Abs),
    ("ctpop", Op::CountOnes),
    ("ctlz", Op::LeadingZeros),
    ("cttz", Op::TrailingZeros),
];

/// The predicates of `arith.cmpi`, in the order of their numbers.
const PREDICATES: [&str; 10] = ["eq", "ne", "slt", "sle", "sgt", "sge", "ult", "ule", "ugt", "uge"];

impl Importer<'_> {
    /// Imports a scalar operation of `arith`, `index` or `math`, or one lane of it.
    pub fn arithmetic(&mut self, op: &Operation, args: &[Val]) -> Result<Vec<Val>> {
        let (name, ty) = (op.mnemonic(), self.result_type(op)?.lane());
        let value = match (name, args) {
            ("select", [condition, a, b]) => self.select(condition, a, b)?,
            ("cmpi" | "cmp", [a, b]) => {
                let numbered =
                    op.int("predicate").and_then(|number| PREDICATES.get(number as usize).copied());
                self.compare(
                    numbered.or(op.keyword("pred")).ok_or_else(|| op.lacks("predicate"))?,
                    a,
                    b,
                )?
                .into()
            }
            ("extsi" | "trunci" | "index_cast" | "casts", [a]) => self.resize(a, ty, true)?,
            ("extui" | "index_castui" | "castu", [a]) => self.resize(a, ty, false)?,
            ("unrealized_conversion_cast", [a]) if op.results.len() == 1 => {
                self.change_sign(op, a, ty)?
            }
            ("sizeof", []) => Scalar::int(Type::I64, 64).into(),
            ("ipowi", [a, b]) => self.power(a, b)?.into(),
            ("addui_extended", [a, b]) => {
                let sum = self.binary(Plain(Op::Add), true, a, b, false)?;
                let carry = self.compare("ult", &sum, a)?;
                return Ok(vec![sum, carry.into()]);
            }
            ("mulsi_extended" | "mului_extended", [a, b]) if a.bits() > 1 => {
                let high =
                    self.binary(Plain(Op::MulHigh), name == "mulsi_extended", a, b, false)?;
                return Ok(vec![self.binary(Plain(Op::Mul), true, a, b, false)?, high]);
            }
            (_, [a])
                if let Some(&(_, unary)) =
                    UNARY.iter().find(|row| row.0 == name && a.bits() > 1) =>
            {
                let a = self.machine(a)?;
                self.op(a.ty(), unary, &[a]).into()
            }
            (_, [a, b]) if let Some((binary, signed)) = binary_named(name) => {
                let cannot_wrap = has_no_signed_wrap(op);
                self.binary(binary, signed, a, b, cannot_wrap)?
            }
            _ => return self.float(op, args),
        };
        Ok(vec![value])
    }

    /// Applies the operation of `arith` that has this name, for a reduction or an atomic.
    pub fn combine(&mut self, name: &str, a: &Val, b: &Val) -> Result<Val> {
        match binary_named(name) {
            _ if name == "assign" => Ok(b.clone()),
            Some((binary, signed)) => self.binary(binary, signed, a, b, false),
            None => self
                .float_function(name, &[a.clone(), b.clone()])?
                .ok_or_else(|| refusal(format!("a reduction with `{name}` is not supported"))),
        }
    }

    fn binary(
        &mut self,
        binary: Binary,
        signed: bool,
        a: &Val,
        b: &Val,
        cannot_wrap: bool,
    ) -> Result<Val> {
        if matches!(binary, Plain(Op::Div | Op::Rem) | FloorDiv | CeilDiv) {
            self.check_divisor(b)?;
        }
        if let (Val::Int(a), Val::Int(b)) = (a, b)
            && let Some(value) = self.polynomial(binary, signed, a, b, cannot_wrap)?
        {
            return Ok(value);
        }
        let (a, b) = (self.machine(a)?, self.machine(b)?);
        let ty = a.ty();
        if let Plain(op @ (Op::And | Op::Or | Op::Xor)) = binary {
            return Ok(match (op, b) {
                (Op::Xor, Value::TRUE) => self.logic(Op::Not, &[a]),
                _ => self.op(ty, op, &[a, b]),
            }
            .into());
        }
        let (a, b) = (self.widened(a, signed), self.widened(b, signed));
        let result = match binary {
            Plain(op) => self.op(a.ty(), op, &[a, b]),
            _ => self.rounded_quotient(a, b, binary == CeilDiv),
        };
        Ok(self.narrowed(result, ty).into())
    }

    fn check_divisor(&mut self, divisor: &Val) -> Result<()> {
        let (index, range) = self.exact_with_range(divisor, true)?;
        let holds = match divisor {
            Val::Int(_) if range.min >= 0 => self.non_negative(index - 1),
            _ => {
                let is_zero = self.is_zero(index);
                self.logic(Op::Not, &[is_zero])
            }
        };
        self.check(holds, ErrorKind::Arithmetic, "division by zero", Vec::new());
        Ok(())
    }

    fn polynomial(
        &mut self,
        binary: Binary,
        signed: bool,
        a: &Int,
        b: &Int,
        cannot_wrap: bool,
    ) -> Result<Option<Val>> {
        let (x, y, bits) = (Index::from(input(0)), Index::from(input(1)), a.bits);
        let constant = b.index.as_constant();
        // In two factors, since 2 to the power of 127 is no `i128`.
        let distance = constant.filter(|&by| (0..bits.into()).contains(&by));
        let power = distance.map(|by| [by / 2, by - by / 2].map(|part| Index::from(1 << part)));
        let mask = constant
            .and_then(|mask| mask.checked_add(1))
            .filter(|&span| span > 0 && span.count_ones() == 1);
        let ring = match (binary, &power) {
            (Plain(Op::Add), _) => Some(&x + &y),
            (Plain(Op::Sub), _) => Some(&x - &y),
            (Plain(Op::Mul), _) => Some(&x * &y),
            (Plain(Op::Shl), Some([a, b])) => Some(&x * a * b),
            _ => None,
        };
        let ranges = [a, b].map(|int| int.range.unwrap_or(Interval::ANY));
        let is_exact = a.range.is_some() && b.range.is_some();
        let (formula, operands, ranges) = if let Some(formula) = ring {
            (formula, [a.index.clone(), b.index.clone()], ranges)
        } else if bits > 64 || (is_exact && (signed || ranges.iter().all(|range| range.min >= 0))) {
            let (a, dividend) = self.exact_with_range(&Val::Int(a.clone()), signed)?;
            let (b, divisor) = self.exact_with_range(&Val::Int(b.clone()), signed)?;
            let truncated = || match dividend.min {
                0.. => x.floor_div(&y),
                _ => {
                    x.maximum(&Index::ZERO).floor_div(&y)
                        - (-&x).maximum(&Index::ZERO).floor_div(&y)
                }
            };
            let formula = match (binary, power, mask) {
                (Plain(Op::Min), ..) => x.minimum(&y),
                (Plain(Op::Max), ..) => x.maximum(&y),
                (Plain(Op::Shr), Some([a, b]), _) => x.floor_div(&a).floor_div(&b),
                (Plain(Op::And), _, Some(span)) => x.floor_mod(&span.into()),
                _ if divisor.min < 0 && !self.require_positive(bits, &b) => return Ok(None),
                (FloorDiv, ..) => x.floor_div(&y),
                (CeilDiv, ..) => x.ceil_div(&y),
                _ if dividend.min < 0 && bits <= 64 => return Ok(None),
                (Plain(Op::Div), ..) => truncated(),
                (Plain(Op::Rem), ..) => &x - truncated() * &y,
                _ => return Ok(None),
            };
            (formula, [a, b], [dividend, divisor])
        } else {
            return Ok(None);
        };
        let mut bounds = Interval::of(&formula, &|var| ranges[usize::from(var == input(1))]);
        match binary {
            Plain(Op::Rem) if ranges[0].min >= 0 => {
                bounds = Interval { min: 0, max: ranges[1].max.max(1) - 1 }
            }
            Plain(Op::And) => bounds = Interval { min: 0, max: ranges[1].max },
            _ if cannot_wrap && is_exact => bounds = intersection(signed_range(bits), bounds),
            _ => {}
        }
        self.int_within(apply(&formula, &operands), bits, bounds).map(Some)
    }

    /// No machine operation divides wide integers, so there a divisor that may be negative is checked.
    fn require_positive(&mut self, bits: u32, divisor: &Index) -> bool {
        if bits > 64 {
            let message = format!("a negative second operand is not supported on `i{bits}`");
            self.require(divisor.clone(), ErrorKind::Arithmetic, &message, Vec::new());
        }
        bits > 64
    }

    /// The quotient, rounded up or down.
    fn rounded_quotient(&mut self, a: Value, b: Value, up: bool) -> Value {
        let (ty, zero) = (a.ty(), Scalar::zero(a.ty()).into());
        let (quotient, rest) = (self.op(ty, Op::Div, &[a, b]), self.op(ty, Op::Rem, &[a, b]));
        let signs = [a, b].map(|value| self.logic(Op::Lt, &[value, zero]));
        let was_rounded_away = self.logic(if up { Op::Eq } else { Op::Ne }, &signs);
        let is_inexact = self.logic(Op::Ne, &[rest, zero]);
        let step = self.logic(Op::And, &[is_inexact, was_rounded_away]);
        let step = self.cast(step, ty);
        self.op(ty, if up { Op::Add } else { Op::Sub }, &[quotient, step])
    }

    pub fn compare(&mut self, predicate: &str, a: &Val, b: &Val) -> Result<Value> {
        let (signed, relation) =
            (!predicate.starts_with('u'), predicate.trim_start_matches(['s', 'u']));
        let (op, swapped) = match relation {
            "eq" => (Op::Eq, false),
            "ne" => (Op::Ne, false),
            "lt" | "gt" => (Op::Lt, relation == "gt"),
            _ => (Op::Le, relation == "ge"),
        };
        let (a, b) = if swapped { (b, a) } else { (a, b) };
        let is_exact = |value: &Val| matches!(value, Val::Int(Int { range: Some(_), .. }));
        if a.bits() <= 64 && !(is_exact(a) && is_exact(b)) {
            let operands =
                [self.machine(a)?, self.machine(b)?].map(|value| self.widened(value, signed));
            return Ok(self.logic(op, &operands));
        }
        let ((a, left), (b, right)) =
            (self.exact_with_range(a, true)?, self.exact_with_range(b, true)?);
        if matches!(op, Op::Eq | Op::Ne) {
            let equal = self.is_zero(a - b);
            return Ok(if op == Op::Eq { equal } else { self.logic(Op::Not, &[equal]) });
        }
        let ordered = self.non_negative(&b - &a - i128::from(op == Op::Lt));
        // Without a sign, a negative number lies above all others.
        Ok(match (left.min >= 0, right.min >= 0) {
            (true, true) => ordered,
            _ if signed => ordered,
            (false, true) => {
                let is_natural = self.non_negative(a);
                self.logic(Op::And, &[is_natural, ordered])
            }
            (true, false) => {
                let is_negative = self.non_negative(-b - 1);
                self.logic(Op::Or, &[is_negative, ordered])
            }
            (false, false) => {
                let signs = [a, b].map(|index| self.non_negative(index));
                let differ = self.logic(Op::Xor, &signs);
                self.logic(Op::Xor, &[differ, ordered])
            }
        })
    }

    pub fn select(&mut self, condition: &Val, a: &Val, b: &Val) -> Result<Val> {
        let condition = self.machine(condition)?;
        Ok(match (condition, a, b) {
            (Value::TRUE, ..) | (_, Val::Token, Val::Token) => a.clone(),
            (Value::FALSE, ..) => b.clone(),
            (_, Val::Memref(a), Val::Memref(b)) => {
                let otherwise = self.logic(Op::Not, &[condition]);
                let cases = a
                    .iter()
                    .map(|case| (condition, case))
                    .chain(b.iter().map(|case| (otherwise, case)));
                let mut views: Vec<(Value, _)> = Vec::new();
                for (taken, (when, view)) in cases {
                    let when = self.logic(Op::And, &[taken, *when]);
                    match views.iter_mut().find(|(_, known)| known == view) {
                        Some((earlier, _)) => *earlier = self.logic(Op::Or, &[*earlier, when]),
                        None => views.push((when, view.clone())),
                    }
                }
                Val::Memref(views)
            }
            (_, Val::Int(a @ Int { bits: 65.., .. }), Val::Int(b)) => {
                let (flag, _) = self.exact_with_range(&condition.into(), false)?;
                let bounds = a.range.zip(b.range).map_or(Interval::ANY, |(a, b)| a.union(b));
                self.int_within(flag * (&a.index - &b.index) + &b.index, a.bits, bounds)?
            }
            _ => {
                let (a, b) = (self.machine(a)?, self.machine(b)?);
                self.op(a.ty(), Op::Select, &[condition, a, b]).into()
            }
        })
    }

    /// Extends or truncates an integer.
    fn resize(&mut self, value: &Val, to: &Ty, signed: bool) -> Result<Val> {
        let bits = if let Ty::Wide(bits) = to { *bits } else { to.machine().map_or(0, Type::bits) };
        match (value, integer_type(bits, true)) {
            (Val::Int(int), Some(Type::Bool)) => {
                let low = self.int(int.index.clone(), 8)?;
                self.machine(&low).map(|low| self.narrowed(low, Type::Bool).into())
            }
            (Val::Int(int), _) if bits <= int.bits => {
                self.int_within(int.index.clone(), bits, int.range.unwrap_or(Interval::ANY))
            }
            (&Val::Machine(value), Some(ty)) if !matches!(to, Ty::Index) => {
                let is_extended = bits > value.ty().bits() && (signed || value.ty() != Type::Bool);
                let value = if is_extended { self.widened(value, signed) } else { value };
                Ok(self.narrowed(value, ty).into())
            }
            _ => {
                let (index, range) =
                    self.exact_with_range(value, signed || bits == value.bits())?;
                self.int_within(index, bits, range)
            }
        }
    }

    /// The one use of `unrealized_conversion_cast` that has a meaning: between integers of one width.
    fn change_sign(&mut self, op: &Operation, value: &Val, to: &Ty) -> Result<Val> {
        match (self.ty(op.operands[0]).lane().machine(), to.machine()) {
            (Some(from), Some(to))
                if from.is_integer() && to.is_integer() && from.bits() == to.bits() =>
            {
                self.machine(value).map(|value| self.cast(value, to).into())
            }
            _ => Err(op.unsupported_with("anything but two integers of one width")),
        }
    }

    /// Squares and multiplies. A negative power is zero, but for a base of 1 or -1.
    fn power(&mut self, base: &Val, exponent: &Val) -> Result<Value> {
        let result = self.machine(base)?.ty();
        let [base, exponent] =
            [self.machine(base)?, self.machine(exponent)?].map(|value| self.widened(value, true));
        let ty = base.ty();
        let constant = |value| Value::from(Scalar::int(ty, value));
        let (mut product, mut square) = (constant(1), base);
        let digits =
            exponent.as_const().map_or(ty.bits(), |scalar| 64 - scalar.bits.leading_zeros());
        for digit in 0..digits {
            let shifted = self.op(ty, Op::Shr, &[exponent, constant(digit.into())]);
            let (is_set, next) =
                (self.narrowed(shifted, Type::Bool), self.op(ty, Op::Mul, &[product, square]));
            product = self.op(ty, Op::Select, &[is_set, next, product]);
            square = self.op(ty, Op::Mul, &[square, square]);
        }
        let magnitude = self.op(ty, Op::Abs, &[base]);
        let tests = [
            self.logic(Op::Eq, &[magnitude, constant(1)]),
            self.logic(Op::Le, &[constant(0), exponent]),
        ];
        let is_whole = self.logic(Op::Or, &tests);
        let power = self.op(ty, Op::Select, &[is_whole, product, constant(0)]);
        Ok(self.narrowed(power, result))
    }
}

fn binary_named(name: &str) -> Option<(Binary, bool)> {
    BINARY.iter().find(|row| row.0 == name || row.1 == name).map(|row| (row.2, row.3))
}

fn has_no_signed_wrap(op: &Operation) -> bool {
    matches!(op.attribute("overflowFlags"), Some(Attribute::Other(flags)) if flags.contains("nsw"))
}
