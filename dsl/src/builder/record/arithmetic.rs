//! Rust's operators: exact and checked on `usize` and `isize`, wrapping on other integers.

use super::numbers::MAX_ATOMS;
use super::{Kind, Message, Num, Recorder};
use crate::ErrorKind::Arithmetic;
use crate::ir::{Index, Op, Scalar, Type, Value};

impl Recorder {
    /// Applies `op` as Rust does, with its checks.
    pub fn apply(&mut self, op: Op, operands: &[Num]) -> Num {
        let kind = operands[0].kind;
        match (op, operands) {
            (Op::Eq | Op::Ne | Op::Lt | Op::Le, [a, b]) => self.compare(op, a, b),
            (Op::Div | Op::Rem, [a, b]) if kind.ty.is_integer() => self.divide(op, a, b),
            (Op::Shl | Op::Shr, [a, b]) => self.shift(op, a, b),
            _ if !kind.exact => self.unchecked(op, operands),
            (Op::Add, [a, b]) => self.fitted(kind, a.index() + b.index(), op),
            (Op::Sub, [a, b]) => self.fitted(kind, a.index() - b.index(), op),
            (Op::Mul, [a, b]) => self.multiply(a, b),
            (Op::Neg, [a]) => self.fitted(kind, -a.index(), op),
            (Op::Abs, [a]) => self.fitted(kind, a.index().maximum(&-a.index()), op),
            (Op::Min, [a, b]) => self.exact(kind, a.index().minimum(&b.index())),
            (Op::Max, [a, b]) => self.exact(kind, a.index().maximum(&b.index())),
            _ => self.unchecked(op, operands),
        }
    }

    /// Applies `op` as the machine does. The result has the type of the last operand.
    pub fn unchecked(&mut self, op: Op, operands: &[Num]) -> Num {
        let kind = operands[operands.len() - 1].kind;
        let values: Vec<_> = operands.iter().map(|operand| self.machine(operand)).collect();
        let value = self.op(op, &values, kind.carrier());
        match op {
            Op::Select | Op::Neg | Op::Abs | Op::Min | Op::Max => Num::new(kind, value),
            _ => self.outcome(kind, value),
        }
    }

    fn compare(&mut self, op: Op, a: &Num, b: &Num) -> Num {
        if !a.kind.exact && !a.is_polynomial() && !b.is_polynomial() {
            let operands = [self.machine(a), self.machine(b)];
            return Num::new(Kind::BOOL, self.op(op, &operands, Type::Bool));
        }
        let gap = b.index() - a.index();
        let holds = match op {
            Op::Lt => self.non_negative(gap - 1),
            Op::Le => self.non_negative(gap),
            Op::Eq => self.is_zero(gap),
            _ => {
                let equal = self.is_zero(gap);
                self.op(Op::Not, &[equal], Type::Bool)
            }
        };
        Num::new(Kind::BOOL, holds)
    }

    fn no_overflow(&mut self, kind: Kind, slack: Index, op: Op) {
        if !self.declaring {
            self.require(slack, Arithmetic, || overflow(kind, op));
        }
    }

    /// The `result` of `op`, checked on each side at which it can leave the type.
    fn fitted(&mut self, kind: Kind, result: Index, op: Op) -> Num {
        let ((least, greatest), signed) = (kind.ty.range(), kind.ty.is_signed());
        if op == Op::Sub || (signed && matches!(op, Op::Add | Op::Mul)) {
            self.no_overflow(kind, &result - least, op);
        }
        if op != Op::Sub || signed {
            self.no_overflow(kind, -&result + greatest, op);
        }
        self.exact(kind, result)
    }

    fn multiply(&mut self, a: &Num, b: &Num) -> Num {
        let kind = a.kind;
        let mut factors = [a.index(), b.index()];
        if !self.declaring && factors[0].size() * factors[1].size() > MAX_ATOMS {
            factors = [self.machine(a).into(), self.machine(b).into()];
        }
        factors.sort_by_key(newest_var);
        let [outer, inner] = factors;
        if kind.ty.is_signed() {
            return self.fitted(kind, outer * inner, Op::Mul);
        }
        // The product itself may not fit an `i128`.
        let room = Index::from(kind.ty.range().1).floor_div(&outer.maximum(&Index::ONE));
        self.no_overflow(kind, room - &inner, Op::Mul);
        self.exact(kind, outer * inner)
    }

    pub fn non_zero_divisor(&mut self, divisor: &Num, op: Op) {
        let holds = if divisor.kind.exact && !divisor.kind.ty.is_signed() {
            self.non_negative(divisor.index() - 1)
        } else {
            self.differs(divisor, 0)
        };
        self.check(holds, Arithmetic, || Message::new(format!("attempt to {} by zero", verb(op))));
    }

    fn differs(&mut self, number: &Num, from: i128) -> Value {
        let constant = Num::new(number.kind, Scalar::int(number.kind.ty, from));
        let differs = self.compare(Op::Ne, number, &constant);
        self.machine(&differs)
    }

    fn divide(&mut self, op: Op, a: &Num, b: &Num) -> Num {
        let kind = a.kind;
        self.non_zero_divisor(b, op);
        if kind.ty.is_signed() {
            let ordinary = self.differs(b, -1);
            if ordinary != Value::TRUE {
                let negatable = self.differs(a, kind.ty.range().0);
                let holds = self.op(Op::Or, &[ordinary, negatable], Type::Bool);
                self.check(holds, Arithmetic, || overflow(kind, op));
            }
        } else if kind.exact {
            let (a, b) = (a.index(), b.index());
            return self.exact(kind, if op == Op::Div { a.floor_div(&b) } else { a.floor_mod(&b) });
        }
        self.unchecked(op, &[a.clone(), b.clone()])
    }

    fn shift(&mut self, op: Op, a: &Num, by: &Num) -> Num {
        let kind = a.kind;
        if kind.exact {
            if by.kind.ty.is_signed() {
                self.no_overflow(kind, by.index(), op);
            }
            self.no_overflow(kind, -by.index() + 63, op);
            match (op, by.index().as_constant()) {
                (Op::Shr, Some(by @ 0..64)) => {
                    return self.exact(kind, a.index().floor_div(&(1 << by).into()));
                }
                (Op::Shl, Some(by @ 0..64)) if self.declaring => {
                    return self.exact(kind, a.index() * (1 << by));
                }
                _ => {}
            }
        }
        let by = self.cast(by, kind);
        self.unchecked(op, &[a.clone(), by])
    }
}

fn verb(op: Op) -> &'static str {
    match op {
        Op::Add => "add",
        Op::Sub => "subtract",
        Op::Mul => "multiply",
        Op::Div => "divide",
        Op::Rem => "calculate the remainder of a division",
        Op::Shl => "shift left",
        Op::Shr => "shift right",
        _ => "negate",
    }
}

fn overflow(kind: Kind, op: Op) -> Message {
    Message::new(format!("attempt to {} with overflow of `{}`", verb(op), kind.name()))
}

/// Orders indices by how late they become known. A constant comes first.
fn newest_var(index: &Index) -> Option<u32> {
    let mut newest = None;
    index.for_each_var(&mut |var| newest = newest.max(Some(var.id)));
    newest
}
