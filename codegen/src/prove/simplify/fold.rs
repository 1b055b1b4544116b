//! Rules for single operations. None of them changes a float's bits.

use nestrel_dsl::ir::*;

use super::{Folded, Simplifier};

impl Simplifier<'_> {
    pub(super) fn fold(&mut self, ty: Type, value: Rvalue, at: SiteId, out: &mut Block) -> Folded {
        let Rvalue::Op(op, mut operands) = value else { return self.fold_index(ty, value) };
        let constants: Option<Vec<_>> = operands.iter().map(|operand| operand.as_const()).collect();
        if let Some(constants) = constants {
            return Folded::Operand(op.eval(&constants, ty).into());
        }
        if !ty.is_float() && matches!(op, Op::And | Op::Or | Op::Xor | Op::Add | Op::Mul) {
            operands.sort();
        }
        if let Some(operand) = self.identity(ty, op, &operands) {
            return Folded::Operand(operand);
        }
        let simpler =
            self.rewrite(op, &operands, at, out).or_else(|| self.euclidean(ty, op, &operands));
        match simpler.or_else(|| self.lift(ty, op, &operands)) {
            Some(simpler) => self.fold(ty, simpler, at, out),
            None => Folded::Rvalue(Rvalue::Op(op, operands)),
        }
    }

    /// The operands of the operation `op` that defines `value`.
    fn made_by(&self, op: Op, value: Value) -> Option<&[Value]> {
        match self.facts.definition(value)? {
            Rvalue::Op(found, operands) if *found == op => Some(operands),
            _ => None,
        }
    }

    /// Whether `value` is a few tests of indices, joined by `op`.
    pub(super) fn bounds(&self, op: Op, value: Value) -> bool {
        const MAX_STEPS: usize = 16;
        let mut open = vec![value];
        for _ in 0..MAX_STEPS {
            match open.pop().map(|value| self.facts.definition(value)) {
                None => return true,
                Some(Some(Rvalue::NonNegative(_))) => {}
                Some(Some(Rvalue::Op(found, parts))) if *found == op => open.extend(parts),
                _ => break,
            }
        }
        false
    }

    /// The opposite of `test`, so that `continue` at a border comes to the same as an `if` inside it.
    pub(super) fn negate(&mut self, test: Value, at: SiteId, out: &mut Block) -> Value {
        match self.facts.definition(test) {
            Some(Rvalue::NonNegative(index)) => {
                self.compute(Type::Bool, Rvalue::NonNegative(-index - 1), None, at, out)
            }
            _ => self.op(Type::Bool, Op::Not, &[test], at, out),
        }
    }

    /// The result, where it is an operand that exists already.
    fn identity(&self, ty: Type, op: Op, operands: &[Value]) -> Option<Value> {
        let zero = Value::from(Scalar::zero(ty));
        let masked_by =
            |value: Value, mask| value.as_var().and_then(|var| self.masks.get(&var)) == Some(&mask);
        Some(match (op, operands) {
            (Op::Cast | Op::Bitcast, &[a]) if a.ty() == ty => a,
            (Op::Cast, &[a]) if ty.is_narrow() => *self
                .made_by(Op::Cast, a)?
                .first()
                .filter(|inner| inner.ty() == ty && matches!(a.ty(), Type::F32 | Type::F64))?,
            (Op::Not, &[a]) => self.made_by(Op::Not, a)?[0],
            (Op::And, &[Value::TRUE, a]) | (Op::Or | Op::Xor, &[Value::FALSE, a]) => a,
            (Op::And, &[a @ Value::FALSE, _]) | (Op::Or, &[a @ Value::TRUE, _]) => a,
            (Op::And | Op::Or, &[a, b])
                if a == b || self.made_by(op, b).is_some_and(|parts| parts.contains(&a)) =>
            {
                b
            }
            (Op::Add | Op::Or | Op::Xor, &[a, b]) if a == zero && !ty.is_float() => b,
            (Op::Select, &[Value::TRUE, a, _] | &[Value::FALSE, _, a]) => a,
            (Op::Select, &[_, a, b]) if a == b => a,
            (Op::Select, &[mask, a, b]) if b == zero && masked_by(a, mask) => a,
            _ => return None,
        })
    }

    /// A simpler way to compute the same.
    fn rewrite(
        &mut self,
        op: Op,
        operands: &[Value],
        at: SiteId,
        out: &mut Block,
    ) -> Option<Rvalue> {
        let select = |operands: [Value; 3]| Some(Rvalue::Op(Op::Select, operands.to_vec()));
        if let (Op::Not, &[outside]) = (op, operands) {
            let &[a, b] = self.made_by(Op::Or, outside).filter(|_| self.bounds(Op::Or, outside))?
            else {
                return None;
            };
            return Some(Rvalue::Op(Op::And, [a, b].map(|it| self.negate(it, at, out)).to_vec()));
        }
        let (Op::Select, &[condition, a, b]) = (op, operands) else { return None };
        if self.made_by(Op::Or, condition).is_some() && self.bounds(Op::Or, condition) {
            return select([self.negate(condition, at, out), b, a]);
        }
        if let Some(&[negated]) = self.made_by(Op::Not, condition) {
            return select([negated, b, a]);
        }
        let same_test =
            |value| self.made_by(Op::Select, value).filter(|inner| inner[0] == condition);
        if let Some(inner) = same_test(a) {
            return select([condition, inner[1], b]);
        }
        if let Some(inner) = same_test(b) {
            return select([condition, a, inner[2]]);
        }
        if let Some(&[inner, a, _]) = self.made_by(Op::Select, a).filter(|inner| inner[2] == b) {
            return select([self.op(Type::Bool, Op::And, &[condition, inner], at, out), a, b]);
        }
        let mut negated = || self.op(Type::Bool, Op::Not, &[condition], at, out);
        Some(match (a, b) {
            (_, Value::FALSE) => Rvalue::Op(Op::And, vec![condition, a]),
            (Value::TRUE, _) => Rvalue::Op(Op::Or, vec![condition, b]),
            (Value::FALSE, _) => Rvalue::Op(Op::And, vec![negated(), b]),
            (_, Value::TRUE) => Rvalue::Op(Op::Or, vec![negated(), a]),
            _ => return None,
        })
    }
}
