//! Reads a new value as steps of an operation, of one that restarts, or of a choice.

use nestrel_dsl::ir::*;

use super::{Expr, Reader, Step};
use crate::analysis::interval::Interval;

/// `index` modulo the range of `ty`.
fn wrapped(ty: Type, index: &Index) -> Option<Expr> {
    let range = |index: &Index| Interval::of(index, &|var| Interval::of_type(var.ty));
    if range(index).fits(ty) {
        return Some(Expr::Index(ty, index.clone()));
    }
    let constant = |value: i128| Expr::Value(Scalar::int(ty, value).into());
    let term = |term: &Term| {
        term.atoms.iter().try_fold(constant(term.coefficient), |product, atom| {
            let atom = Index::from(atom.clone());
            let wide = [Type::U64, Type::I64].into_iter().find(|&wide| range(&atom).fits(wide))?;
            let factor = Expr::Op(ty, Op::Cast, vec![Expr::Index(wide, atom)]);
            Some(Expr::Op(ty, Op::Mul, vec![product, factor]))
        })
    };
    let start = constant(index.constant_part());
    index
        .terms()
        .iter()
        .try_fold(start, |sum, next| Some(Expr::Op(ty, Op::Add, vec![sum, term(next)?])))
}

impl Reader<'_> {
    /// Reads `value` as `earlier op x op ..`, where only `earlier` runs.
    fn split(&self, op: Op, value: Value) -> Option<(Value, Vec<Expr>)> {
        let ty = value.ty();
        let (found, operands) = match self.rvalue(value)? {
            Rvalue::Op(found, operands) => (*found, operands),
            Rvalue::Index(index) => return self.split_index(op, ty, index),
            _ => return None,
        };
        let mut running = (0..operands.len()).filter(|&at| self.runs(operands[at]));
        let (Some(position), None) = (running.next(), running.next()) else { return None };
        let other = |at: usize| Expr::Value(operands[at]);
        let x = match (found, position, op) {
            (Op::Sub, 0, Op::Add) => Expr::Op(ty, Op::Neg, vec![other(1)]),
            (Op::Fma, 2, Op::Add) => Expr::Op(ty, Op::Mul, vec![other(0), other(1)]),
            _ if found == op => other(1 - position),
            _ => return None,
        };
        Some((operands[position], vec![x]))
    }

    fn split_index(&self, op: Op, ty: Type, index: &Index) -> Option<(Value, Vec<Expr>)> {
        let runs = |index: &Index| index.any_var(&|var| self.runs(var.into()));
        if let Some(var) = index.as_var() {
            return (var.ty == ty).then(|| (var.into(), Vec::new()));
        }
        let (least, most) = ty.range();
        let (pair, limit): (_, &dyn Fn(&Index) -> Index) = match (index.as_atom(), op) {
            // Only the result is known to fit the type.
            (Some(Atom::Min(pair)), Op::Min) => (pair, &|x| x.minimum(&most.into())),
            (Some(Atom::Max(pair)), Op::Max) => (pair, &|x| x.maximum(&least.into())),
            (_, Op::Add) => {
                let is_running = |var: &Var| var.ty == ty && self.runs((*var).into());
                let mut vars =
                    index.terms().iter().filter_map(|term| Index::from(term.clone()).as_var());
                let earlier = vars.find(is_running)?;
                let rest = index - Index::from(earlier);
                return Some((earlier.into(), vec![wrapped(ty, &rest).filter(|_| !runs(&rest))?]));
            }
            _ => return None,
        };
        let (earlier, x) = match pair.each_ref().map(runs) {
            [true, true] => return None,
            [first, _] => (&pair[usize::from(!first)], &pair[usize::from(first)]),
        };
        let (earlier, mut xs) = self.split_index(op, ty, earlier)?;
        xs.push(Expr::Index(ty, limit(x)));
        Some((earlier, xs))
    }

    /// The steps of `op` that take `scalar` to `value`.
    pub(super) fn operands(&self, op: Op, scalar: ArrayId, value: Value) -> Option<Vec<Step>> {
        if self.is_old(value, scalar) {
            return Some(Vec::new());
        }
        if let Some((Op::Select, &[test, a, b])) = self.operation(value) {
            if self.runs(test) {
                // Integers that tie are equal, so a choice between them is an operation.
                let (when, rank) = self.rank(test, a, b).filter(|_| value.ty().is_integer())?;
                (op == if rank.least { Op::Min } else { Op::Max }).then_some(())?;
                return Some(
                    [self.operands(op, scalar, b)?, vec![Step { when, with: vec![a.into()] }]]
                        .concat(),
                );
            }
            let (mut steps, others) =
                (self.operands(op, scalar, a)?, self.operands(op, scalar, b)?);
            let common = steps.iter().zip(&others).take_while(|(a, b)| a == b).count();
            let only =
                |test: Expr| move |Step { when, with }| Step { when: test.clone().and(when), with };
            let taken = steps.split_off(common).into_iter().map(only(test.into()));
            let negated = Expr::Op(Type::Bool, Op::Not, vec![test.into()]);
            steps.extend(taken.chain(others.into_iter().skip(common).map(only(negated))));
            return Some(steps);
        }
        let (earlier, xs) = self.split(op, value)?;
        let last = xs.into_iter().map(|x| Step { when: Expr::TRUE, with: vec![x] });
        Some(self.operands(op, scalar, earlier)?.into_iter().chain(last).collect())
    }

    /// Whether `value` owes nothing to `scalar`, and what it is, or else what `op` adds to that.
    pub(super) fn restart(&self, op: Op, scalar: ArrayId, value: Value) -> Option<[Expr; 2]> {
        let ty = value.ty();
        if !self.runs(value) {
            return Some([Expr::TRUE, value.into()]);
        } else if self.is_old(value, scalar) {
            return Some([Value::FALSE.into(), Expr::Value(Monoid::neutral(op, ty).into())]);
        } else if let Some((Op::Select, &[test, a, b])) = self.operation(value) {
            let ([a, x], [b, y]) = (self.restart(op, scalar, a)?, self.restart(op, scalar, b)?);
            let either = |ty, a, b| Expr::Op(ty, Op::Select, vec![test.into(), a, b]);
            return (!self.runs(test)).then(|| [either(Type::Bool, a, b), either(ty, x, y)]);
        }
        let (earlier, xs) = self.split(op, value)?;
        let [restarts, so_far] = self.restart(op, scalar, earlier)?;
        Some([restarts, xs.into_iter().fold(so_far, |all, x| Expr::Op(ty, op, vec![all, x]))])
    }

    /// The steps that take `scalar` to `value`, if each replaces it or leaves it.
    pub(super) fn last(&self, scalar: ArrayId, value: Value) -> Option<Vec<Step>> {
        if !self.runs(value) {
            return Some(vec![Step { when: Expr::TRUE, with: vec![value.into()] }]);
        } else if self.is_old(value, scalar) {
            return Some(Vec::new());
        }
        let (Op::Select, &[test, a, b]) = self.operation(value)? else { return None };
        let negated = Expr::Op(Type::Bool, Op::Not, vec![test.into()]);
        let mut steps = Vec::new();
        for (test, value) in [(test.into(), a), (negated, b)] {
            let own = self.last(scalar, value)?.into_iter();
            steps.extend(own.map(|Step { when, with }| Step {
                when: Expr::and(Expr::clone(&test), when),
                with,
            }));
        }
        (!self.runs(test)).then_some(steps)
    }

    /// The test and the new value, if `value` is that or else what `scalar` holds.
    fn choice(&self, scalar: ArrayId, value: Value) -> Option<(Value, Value)> {
        match self.operation(value)? {
            (Op::Select, &[test, new, old]) if self.is_old(old, scalar) => Some((test, new)),
            (Op::Or, &[a, b]) if value.ty() == Type::Bool => [(a, b), (b, a)]
                .into_iter()
                .find_map(|(test, old)| self.is_old(old, scalar).then_some((test, Value::TRUE))),
            _ => None,
        }
        .filter(|&(_, new)| !self.runs(new))
    }

    /// The step by which all of `state` take new values together, if the first is beaten.
    pub(super) fn best(&self, wanted: Rank, state: &[ArrayId], new: &[Value]) -> Option<Step> {
        let choices = state.iter().zip(new).map(|(&scalar, &value)| self.choice(scalar, value));
        let mut choices: Vec<_> = choices.collect();
        let test = choices.iter().flatten().next()?.0;
        let olds = || self.olds.iter().filter(|old| old.1 == state[0]).map(|old| old.0);
        if choices[0].is_none() && new[0].ty().is_integer() {
            // The key may be kept by `min` or `max`, which for integers comes to the same.
            let kept = self.definitions.index(new[0]);
            let ((Some(Atom::Min(pair)), true) | (Some(Atom::Max(pair)), false)) =
                (kept.as_atom(), wanted.least)
            else {
                return None;
            };
            let [a, b] = [pair[0].as_var()?, pair[1].as_var()?].map(Value::from);
            let x = [(a, b), (b, a)].into_iter().find(|it| self.is_old(it.1, state[0]))?.0;
            let is_plain = self.rank(test, x, if x == a { b } else { a })?.0 == Expr::TRUE;
            choices[0] = (is_plain && x.ty() == new[0].ty()).then_some((test, x));
        }
        let with = choices.iter().map(|choice| choice.filter(|it| it.0 == test).map(|it| it.1));
        let with = with.collect::<Option<Vec<_>>>()?;
        let (when, _) =
            olds().find_map(|old| self.rank(test, with[0], old)).filter(|it| it.1 == wanted)?;
        Some(Step { when, with: with.into_iter().map(Expr::Value).collect() })
    }

    /// If `test` is that `new` beats `old`, and perhaps something that does not run: that, and how.
    pub(super) fn rank(&self, test: Value, new: Value, old: Value) -> Option<(Expr, Rank)> {
        (!self.runs(new)).then_some(())?;
        match self.rvalue(test)? {
            Rvalue::Op(Op::And, parts) => {
                let position = parts.iter().position(|&part| !self.runs(part))?;
                let (when, rank) = self.rank(parts[1 - position], new, old)?;
                Some((Expr::from(parts[position]).and(when), rank))
            }
            Rvalue::Op(op @ (Op::Lt | Op::Le), sides)
                if *sides == [new, old] || *sides == [old, new] =>
            {
                Some((Expr::TRUE, Rank { least: sides[0] == new, or_equal: *op == Op::Le }))
            }
            Rvalue::NonNegative(index) if new.ty().is_integer() => {
                let gap = self.definitions.index(old) - self.definitions.index(new);
                [(true, index - &gap), (false, index + gap)].into_iter().find_map(
                    |(least, slack)| {
                        let slack = slack.as_constant().filter(|slack| matches!(slack, 0 | -1))?;
                        Some((Expr::TRUE, Rank { least, or_equal: slack == 0 }))
                    },
                )
            }
            _ => None,
        }
    }
}
