//! Scalars as the recorder holds them, and the conversions between their forms.

use std::any::TypeId;

use super::{Handle, Recorder, refuse};
use crate::ir::{Index, Op, Rvalue, Scalar, Type, Value};
use crate::{Element, Result};

/// A polynomial with more atoms than this is bound to a variable.
pub const MAX_ATOMS: usize = 32;

/// An element type as the language sees it, where `usize` is not `u64`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Kind {
    pub ty: Type,
    /// Whether overflow is a fault, so that values are exact integers.
    pub exact: bool,
}

impl Kind {
    pub const BOOL: Self = Self { ty: Type::Bool, exact: false };
    pub const USIZE: Self = Self { ty: Type::U64, exact: true };

    pub fn of<T: Element>() -> Self {
        let exact = [TypeId::of::<usize>(), TypeId::of::<isize>()].contains(&TypeId::of::<T>());
        Self { ty: T::TYPE, exact }
    }

    /// The type in which values are held between loads and stores.
    pub fn carrier(self) -> Type {
        if self.ty.is_narrow() { Type::F32 } else { self.ty }
    }

    pub fn name(self) -> String {
        match (self.exact, self.ty.is_signed()) {
            (true, true) => "isize".into(),
            (true, false) => "usize".into(),
            _ => self.ty.to_string(),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Num {
    pub kind: Kind,
    form: Form,
}

#[derive(Clone, Debug, PartialEq)]
enum Form {
    /// A value of the kind's carrier type.
    Machine(Value),
    /// An integer, not constant, that lies in the range of the kind.
    Polynomial(Index),
}

impl Num {
    pub fn new(kind: Kind, value: impl Into<Value>) -> Self {
        Self { kind, form: Form::Machine(value.into()) }
    }

    pub fn from_scalar(kind: Kind, scalar: Scalar) -> Self {
        Self::new(kind, Op::Cast.eval(&[scalar], kind.carrier()))
    }

    /// An integer that need not fit its kind, as a count that is below zero for no elements.
    pub fn unbounded(kind: Kind, index: Index) -> Self {
        match index.as_constant() {
            Some(value) if fits(&index, kind.ty) => Self::new(kind, Scalar::int(kind.ty, value)),
            _ => Self { kind, form: Form::Polynomial(index) },
        }
    }

    /// Whether every variable in it is older than the one with this number.
    pub fn is_older(&self, than: u32) -> bool {
        match &self.form {
            Form::Machine(value) => value.as_var().is_none_or(|var| var.id < than),
            Form::Polynomial(index) => !index.any_var(&|var| var.id >= than),
        }
    }

    pub fn constant(&self) -> Option<Scalar> {
        match self.form {
            Form::Machine(value) => value.as_const(),
            Form::Polynomial(_) => None,
        }
    }

    pub fn is_polynomial(&self) -> bool {
        matches!(self.form, Form::Polynomial(_))
    }

    /// The exact value of an integer.
    pub fn index(&self) -> Index {
        match &self.form {
            Form::Machine(value) => (*value).into(),
            Form::Polynomial(index) => index.clone(),
        }
    }
}

impl Recorder {
    /// A number for an integer that is known to fit `kind` wherever it is reached.
    pub fn exact(&mut self, kind: Kind, index: Index) -> Num {
        let wide = index.terms().iter().any(|term| term.coefficient.unsigned_abs() > 1 << 64);
        match index.as_constant() {
            _ if self.declaring && !fits(&index, kind.ty) => {
                Num { kind, form: Form::Polynomial(index) }
            }
            Some(value) => Num::new(kind, Scalar::int(kind.ty, value)),
            None if wide || index.size() > MAX_ATOMS => Num::new(kind, self.bind(kind.ty, index)),
            None => Num { kind, form: Form::Polynomial(index) },
        }
    }

    pub fn put_index(&mut self, index: Index) -> Handle {
        let number = self.exact(Kind::USIZE, index);
        self.put_number(number)
    }

    pub fn index(&self, handle: Handle) -> Result<Index> {
        Ok(self.number(handle)?.index())
    }

    pub fn indices(&self, handles: &[Handle]) -> Result<Vec<Index>> {
        handles.iter().map(|&handle| self.index(handle)).collect()
    }

    /// A machine value for an integer that fits `ty`.
    pub fn bind(&mut self, ty: Type, index: Index) -> Value {
        match (index.as_constant(), index.as_var()) {
            (Some(value), _) => Scalar::int(ty, value).into(),
            (_, Some(var)) if var.ty == ty => var.into(),
            _ => self.define(ty, Rvalue::Index(index)),
        }
    }

    pub fn machine(&mut self, number: &Num) -> Value {
        match &number.form {
            Form::Machine(value) => *value,
            Form::Polynomial(index) => self.bind(number.kind.ty, index.clone()),
        }
    }

    pub fn value(&mut self, handle: Handle) -> Result<Value> {
        let number = self.number(handle)?;
        Ok(self.machine(&number))
    }

    /// Applies a machine operation, or folds it.
    pub fn op(&mut self, op: Op, operands: &[Value], result: Type) -> Value {
        let constants: Vec<_> = operands.iter().filter_map(|value| value.as_const()).collect();
        match (op, operands) {
            (Op::Cast | Op::Bitcast, &[value]) if value.ty() == result => value,
            _ if constants.len() == operands.len() => op.eval(&constants, result).into(),
            (Op::Select, &[Value::Const(test), a, b]) => *if test.as_bool() { &a } else { &b },
            (Op::And, &[Value::TRUE, other] | &[other, Value::TRUE]) => other,
            (Op::Or, &[Value::FALSE, other] | &[other, Value::FALSE]) => other,
            _ => self.define(result, Rvalue::Op(op, operands.to_vec())),
        }
    }

    pub fn convert(&mut self, value: Value, to: Type) -> Value {
        self.op(Op::Cast, &[value], to)
    }

    /// Rounds a carried value to the precision of its kind.
    fn rounded(&mut self, kind: Kind, value: Value) -> Num {
        let narrow = self.convert(value, kind.ty);
        Num::new(kind, self.convert(narrow, kind.carrier()))
    }

    /// The result of an operation, which under `#[strict]` keeps no extra precision.
    pub(super) fn outcome(&mut self, kind: Kind, value: Value) -> Num {
        if self.function().floats.strict && !self.composing {
            return self.rounded(kind, value);
        }
        Num::new(kind, value)
    }

    /// Rust's `as`.
    pub fn cast(&mut self, from: &Num, to: Kind) -> Num {
        let (inner, outer) = (from.kind.ty, to.ty);
        let integers = inner.is_integer() && outer.is_integer();
        let widens = || outer.range().0 <= inner.range().0 && inner.range().1 <= outer.range().1;
        if integers && widens() && (to.exact || from.is_polynomial()) {
            return self.exact(to, from.index());
        }
        let value = self.machine(from);
        let value = self.convert(value, to.carrier());
        self.rounded(to, value)
    }

    /// The same bits as another type of that width.
    pub fn bitcast(&mut self, from: &Num, to: Kind) -> Num {
        let value = self.machine(from);
        let stored = self.convert(value, from.kind.ty);
        let bits = self.op(Op::Bitcast, &[stored], to.ty);
        Num::new(to, self.convert(bits, to.carrier()))
    }

    /// A literal whose type comes from its neighbours.
    pub fn literal(&self, kind: Kind, text: &str) -> Result<Num> {
        let (least, greatest) = kind.ty.range();
        let scalar = match kind.ty {
            Type::F64 => text.parse().ok().map(f64::to_scalar),
            ty if ty.is_float() => text.parse::<f32>().ok().map(|x| Scalar::float(ty, x.into())),
            ty => (text.parse().ok())
                .filter(|value| (least..=greatest).contains(value))
                .map(|value| Scalar::int(ty, value)),
        };
        match scalar.filter(|scalar| !scalar.ty.is_float() || scalar.as_float().is_finite()) {
            Some(scalar) => Ok(Num::from_scalar(kind, scalar)),
            None => refuse(format!("the literal `{text}` does not fit `{}`", kind.name())),
        }
    }
}

/// Whether the index is a constant in the range of `ty`.
fn fits(index: &Index, ty: Type) -> bool {
    index.as_constant().is_some_and(|value| (ty.range().0..=ty.range().1).contains(&value))
}
