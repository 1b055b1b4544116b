//! Tests on exact integers, and the checks that stand where Rust would panic.

use super::Recorder;
use crate::ErrorKind;
use crate::ir::{
    Atom, Check, FAULT_RECORD_LEN, Fault, Index, MAX_COUNT, Rvalue, Scalar, StmtKind, Type, Value,
    Var,
};

/// The text of a fault, with holes for values that are known only at run time.
#[derive(Clone, Default)]
pub struct Message {
    /// The text before each value.
    pieces: Vec<(String, Index)>,
    tail: String,
}

impl Message {
    pub fn new(text: impl Into<String>) -> Self {
        Self { pieces: Vec::new(), tail: text.into() }
    }

    pub fn text(mut self, text: &str) -> Self {
        self.tail += text;
        self
    }

    /// Adds a value that is never negative, unless it is constant.
    pub fn value(mut self, value: &Index) -> Self {
        match value.as_constant() {
            Some(constant) => self.tail += &constant.to_string(),
            None if self.pieces.len() + 1 == FAULT_RECORD_LEN => self.tail += "?",
            None => self.pieces.push((std::mem::take(&mut self.tail), value.clone())),
        }
        self
    }

    pub fn shape(mut self, extents: &[Index]) -> Self {
        self = self.text("[");
        for (axis, extent) in extents.iter().enumerate() {
            self = self.text(if axis == 0 { "" } else { ", " }).value(extent);
        }
        self.text("]")
    }
}

impl Recorder {
    pub fn non_negative(&mut self, index: Index) -> Value {
        match index.as_constant() {
            Some(value) => Scalar::bool(value >= 0).into(),
            None => self.define(Type::Bool, Rvalue::NonNegative(index)),
        }
    }

    pub fn is_zero(&mut self, index: Index) -> Value {
        match index.as_constant() {
            Some(value) => Scalar::bool(value == 0).into(),
            None => self.define(Type::Bool, Rvalue::IsZero(index)),
        }
    }

    pub fn check(&mut self, holds: Value, kind: ErrorKind, message: impl FnOnce() -> Message) {
        if holds != Value::TRUE {
            let Message { pieces, tail } = message();
            let (mut text, values): (Vec<_>, Vec<_>) = pieces.into_iter().unzip();
            text.push(tail);
            self.emit(StmtKind::Check(Check {
                holds,
                fault: Fault { kind, text: text.into() },
                values,
                guards_later_launches: false,
            }));
        }
    }

    /// Checks that `slack` is at least zero.
    pub fn require(&mut self, slack: Index, kind: ErrorKind, message: impl FnOnce() -> Message) {
        if self.least(&slack).is_none_or(|least| least < 0) {
            let holds = self.non_negative(slack);
            self.check(holds, kind, message);
        }
    }

    /// A lower bound of a linear index, from the ranges of its variables alone. It spares the
    /// check of `N + 1`, which would make a branch of the `&&` that it stands in.
    fn least(&self, index: &Index) -> Option<i128> {
        index.terms().iter().try_fold(index.constant_part(), |sum, term| {
            let [Atom::Var(var)] = *term.atoms else { return None };
            let (low, high) =
                if self.counts.contains(&var) { (0, MAX_COUNT) } else { var.ty.range() };
            sum.checked_add(term.coefficient.checked_mul(if term.coefficient < 0 {
                high
            } else {
                low
            })?)
        })
    }

    /// A new size or loop counter.
    pub(super) fn new_count(&mut self) -> Var {
        let var = self.program.new_var(Type::U64);
        self.counts.insert(var);
        var
    }
}
