//! What an SSA value stands for, and the conversions between its forms.

use nestrel_dsl::ir::*;
use nestrel_dsl::{ErrorKind, Result};

use super::importer::Importer;
use super::refusal;
use super::tree::{Attribute, Operation, Ty};
use super::view::View;
use crate::analysis::interval::Interval;

/// A polynomial with more atoms than this is computed, and its variable takes its place.
const MAX_SIZE: usize = 32;
/// The same limit for a polynomial that no variable can hold.
const MAX_WIDE_SIZE: usize = 1024;

#[derive(Clone, Debug)]
pub enum Val {
    Machine(Value),
    Int(Int),
    /// One view, or several of which one's condition holds.
    Memref(Vec<(Value, View)>),
    /// The lanes, row-major.
    Vector(Vec<Val>),
    Token,
}

/// An integer that was made from counters, sizes and constants.
#[derive(Clone, Debug)]
pub struct Int {
    /// Equals the value modulo 2 to the power of `bits`.
    pub index: Index,
    pub bits: u32,
    /// The bounds of `index`, if it is known not to wrap, so that it equals the signed value.
    pub range: Option<Interval>,
}

impl From<Value> for Val {
    fn from(value: Value) -> Self {
        Self::Machine(value)
    }
}

impl From<View> for Val {
    fn from(view: View) -> Self {
        Self::Memref(vec![(Value::TRUE, view)])
    }
}

/// A constant.
impl From<Scalar> for Val {
    fn from(scalar: Scalar) -> Self {
        match scalar.ty.is_signed() {
            true => Self::constant(scalar.as_int(), scalar.ty.bits()),
            false => Self::Machine(scalar.into()),
        }
    }
}

impl Val {
    fn constant(value: i128, bits: u32) -> Self {
        let value = value << (128 - bits) >> (128 - bits);
        Self::Int(Int { index: value.into(), bits, range: Some(Interval::exactly(value)) })
    }

    pub fn views(&self) -> Result<&[(Value, View)]> {
        match self {
            Self::Memref(views) => Ok(views),
            _ => Err(refusal("an operand must be a memref")),
        }
    }

    /// The lanes of a vector; a scalar is its own only lane.
    pub fn lanes(&self) -> &[Self] {
        match self {
            Self::Vector(lanes) => lanes,
            _ => std::slice::from_ref(self),
        }
    }

    /// The width of a scalar.
    pub fn bits(&self) -> u32 {
        match self {
            Self::Int(int) => int.bits,
            Self::Machine(value) => value.ty().bits(),
            _ => 0,
        }
    }
}

pub fn integer_type(bits: u32, signed: bool) -> Option<Type> {
    use Type::*;
    let types = if signed { [Bool, I8, I16, I32, I64] } else { [Bool, U8, U16, U32, U64] };
    types.into_iter().find(|ty| ty.bits() == bits)
}

/// The integer type that is as wide as `ty`.
pub fn with_sign(ty: Type, signed: bool) -> Type {
    integer_type(ty.bits(), signed).unwrap_or(ty)
}

pub fn signed_range(bits: u32) -> Interval {
    Interval { min: i128::MIN >> (128 - bits), max: i128::MAX >> (128 - bits) }
}

/// What both ranges allow, or `a` if that is nothing, since the code is then never reached.
pub fn intersection(a: Interval, b: Interval) -> Interval {
    let both = Interval { min: a.min.max(b.min), max: a.max.min(b.max) };
    if both.min <= both.max { both } else { a }
}

/// The scalars in little-endian `bytes`.
pub fn scalars(bytes: &[u8], ty: Type) -> impl Iterator<Item = Scalar> + Clone {
    let bits = |bytes: &[u8]| bytes.iter().rfold(0, |bits, &byte| bits << 8 | u64::from(byte));
    bytes.chunks_exact(ty.bytes()).map(move |bytes| Scalar { ty, bits: bits(bytes) })
}

impl Importer<'_> {
    /// The integer of `bits` bits that `index` wraps to, given that `index` lies within `bounds`.
    pub fn int_within(&mut self, mut index: Index, bits: u32, bounds: Interval) -> Result<Val> {
        if let Some(value) = index.as_constant() {
            return Ok(Val::constant(value, bits));
        }
        let (range, limits) = (intersection(bounds, self.range(&index)), signed_range(bits));
        let range = (limits.min <= range.min && range.max <= limits.max).then_some(range);
        if index.size() > MAX_SIZE {
            match range {
                Some(range) if range.fits(Type::I64) => index = self.named(index),
                _ if bits <= 64 => {
                    return self.machine(&Val::Int(Int { index, bits, range })).map(Val::from);
                }
                _ if index.size() > MAX_WIDE_SIZE => {
                    return Err(refusal(format!("this arithmetic on `i{bits}` is too long")));
                }
                _ => {}
            }
        }
        Ok(Val::Int(Int { index, bits, range }))
    }

    pub fn int(&mut self, index: Index, bits: u32) -> Result<Val> {
        self.int_within(index, bits, Interval::ANY)
    }

    /// A value of type `index` that cannot overflow, or for which MLIR leaves overflow undefined.
    pub fn index(&mut self, index: Index) -> Result<Val> {
        self.int_within(index, 64, signed_range(64))
    }

    /// A variable for an index that fits 64 bits.
    pub fn named(&mut self, index: Index) -> Index {
        let range = self.range(&index);
        let var = self.out().bind(Type::I64, Rvalue::Index(index));
        if range.fits(Type::I64) {
            self.ranges.insert(var, range);
        }
        var.into()
    }

    /// `index`, or a variable for it if it has grown large.
    pub fn bounded(&mut self, index: Index) -> Index {
        if index.size() > MAX_SIZE { self.named(index) } else { index }
    }

    pub fn machine(&mut self, value: &Val) -> Result<Value> {
        let (Int { index, range, .. }, ty) = match value {
            Val::Machine(value) => return Ok(*value),
            Val::Int(int) if let Some(ty) = integer_type(int.bits, true) => (int, ty),
            Val::Int(int) => {
                return Err(refusal(format!(
                    "`i{}` is supported only in index arithmetic",
                    int.bits
                )));
            }
            _ => return Err(refusal("an operand must be a scalar")),
        };
        Ok(match index.as_var() {
            Some(var) => self.cast(var.into(), ty),
            None if range.is_some() => self.out().index(ty, index.clone()),
            None => self.wrapping(index, ty),
        })
    }

    pub fn machines(&mut self, values: &[Val]) -> Result<Vec<Value>> {
        values.iter().map(|value| self.machine(value)).collect()
    }

    /// Computes `index` term by term, with operations that wrap.
    fn wrapping(&mut self, index: &Index, ty: Type) -> Value {
        let constant = |value| Value::from(Scalar::int(ty, value));
        let mut parts: Vec<_> = (index.constant_part() != 0)
            .then(|| constant(index.constant_part()))
            .into_iter()
            .collect();
        for term in index.terms() {
            let mut factors: Vec<_> =
                term.atoms.iter().map(|atom| self.low_bits(atom, ty)).collect();
            factors.extend((term.coefficient != 1).then(|| constant(term.coefficient)));
            parts.extend(factors.into_iter().reduce(|a, b| self.op(ty, Op::Mul, &[a, b])));
        }
        parts.into_iter().reduce(|a, b| self.op(ty, Op::Add, &[a, b])).unwrap_or(constant(0))
    }

    fn low_bits(&mut self, atom: &Atom, ty: Type) -> Value {
        let index = Index::from(atom.clone());
        let value = match atom {
            Atom::Var(var) => (*var).into(),
            _ if self.range(&index).fits(Type::I64) => self.out().index(Type::I64, index),
            _ if self.range(&index).fits(Type::U64) => self.out().index(Type::U64, index),
            _ => self.out().index(Type::U64, index.floor_mod(&(1 << 64).into())),
        };
        self.cast(value, ty)
    }

    /// The value of an integer, read with or without a sign, and its bounds.
    pub fn exact_with_range(&mut self, value: &Val, signed: bool) -> Result<(Index, Interval)> {
        match value {
            Val::Int(Int { index, range: Some(range), .. }) if signed || range.min >= 0 => {
                return Ok((index.clone(), *range));
            }
            Val::Int(Int { index, bits: bits @ 65..127, .. }) => {
                let bias = if signed { 1 << (bits - 1) } else { 0 };
                let index = (index + bias).floor_mod(&(1 << bits).into()) - bias;
                return Ok((index, Interval { min: -bias, max: (1 << bits) - 1 - bias }));
            }
            Val::Int(Int { index, range: Some(range), bits: 127.. }) => {
                let message = "an unsigned value past 127 bits is not supported";
                self.require(index.clone(), ErrorKind::Arithmetic, message, Vec::new());
                return Ok((index.clone(), Interval { min: 0, max: range.max.max(0) }));
            }
            _ => {}
        }
        let value = self.machine(value)?;
        let index = Index::from(self.widened(value, signed));
        let range = self.range(&index);
        Ok((index, range))
    }

    pub fn exact(&mut self, value: &Val) -> Result<Index> {
        self.exact_with_range(value, true).map(|(index, _)| index)
    }

    pub fn exacts(&mut self, values: &[Val]) -> Result<Vec<Index>> {
        values.iter().map(|value| self.exact(value)).collect()
    }

    /// Subscripts and extents. One that may have wrapped is taken unwrapped, which keeps it a
    /// polynomial: if that is in bounds, it has not wrapped.
    pub fn subscripts(&mut self, values: &[Val]) -> Result<Vec<Index>> {
        let subscript = |value: &Val| match value {
            Val::Int(Int { index, bits: 64, .. }) if is_modest(index) => Ok(index.clone()),
            _ => self.exact(value),
        };
        values.iter().map(subscript).collect()
    }

    /// An integer or a `Bool` as an integer type with or without a sign. A signed `true` is -1.
    pub fn widened(&mut self, value: Value, signed: bool) -> Value {
        match (value.ty(), signed) {
            (Type::Bool, false) => self.cast(value, Type::U8),
            (Type::Bool, true) => self.op(
                Type::I8,
                Op::Select,
                &[value, Scalar::int(Type::I8, -1).into(), Scalar::zero(Type::I8).into()],
            ),
            (ty, _) => self.cast(value, with_sign(ty, signed)),
        }
    }

    /// The low bits of an integer.
    pub fn narrowed(&mut self, value: Value, ty: Type) -> Value {
        if ty != Type::Bool || value.ty() == ty {
            return self.cast(value, ty);
        }
        let one = Scalar::int(value.ty(), 1).into();
        let bit = self.op(value.ty(), Op::And, &[value, one]);
        self.logic(Op::Eq, &[bit, one])
    }

    pub fn constant(&mut self, op: &Operation) -> Result<Val> {
        let ty = self.result_type(op)?;
        Ok(match (op.attribute("value"), ty, ty.machine()) {
            (Some(&Attribute::Int(value)), &Ty::Wide(bits), _) => Val::constant(value, bits),
            (Some(Attribute::Elements(bytes)), _, Some(lane)) if let Some(count) = ty.lanes() => {
                Val::Vector(scalars(bytes, lane).cycle().take(count).map(Val::from).collect())
            }
            (Some(&Attribute::Int(value)), _, Some(ty)) => Scalar::int(ty, value).into(),
            (Some(&Attribute::Float(_, Some(bits))), _, Some(ty)) => Scalar { ty, bits }.into(),
            (Some(&Attribute::Float(value, None)), _, Some(ty)) => Scalar::float(ty, value).into(),
            _ => return Err(op.lacks("value")),
        })
    }

    /// Any value will do, so zero.
    pub fn undefined(&mut self, op: &Operation) -> Result<Val> {
        let ty = self.result_type(op)?;
        match (ty, ty.machine().map(|ty| Val::from(Scalar::zero(ty)))) {
            (Ty::Memref(_), _) => Ok(Val::Memref(Vec::new())),
            (_, Some(zero)) => Ok(ty
                .lanes()
                .map_or_else(|| zero.clone(), |count| Val::Vector(vec![zero.clone(); count]))),
            _ => Err(op.unsupported()),
        }
    }
}

/// Whether an index has no constant so large that it must be meant to wrap.
fn is_modest(index: &Index) -> bool {
    let constants =
        index.terms().iter().map(|term| term.coefficient).chain([index.constant_part()]);
    constants.map(i128::unsigned_abs).all(|constant| constant < 1 << 48)
}
