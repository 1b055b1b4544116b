//! `PartialEq` and `PartialOrd`, which go field by field unless the user has written them.

use std::rc::Rc;

use nestrel_dsl::builder::record::Num;
use nestrel_dsl::data::{OPTION, ORDERING};
use nestrel_dsl::ir::Op;

use super::{Flow, Interpreter, refuse};
use crate::value::*;

/// How two values compare. Where none of the three holds they have no order.
#[derive(Clone)]
pub struct Order {
    less: Num,
    same: Num,
    greater: Num,
}

fn is_scalar(value: &Value) -> bool {
    matches!(value, Value::Number(_) | Value::Open(_))
}

/// Appends the scalars of two tuples of scalars, side by side.
fn pair_up(a: &Value, b: &Value, pairs: &mut Vec<[Value; 2]>) -> bool {
    match (a, b) {
        (Value::Record(a), Value::Record(b)) if a.declaration.is_none() => {
            a.fields().iter().zip(b.fields()).all(|(a, b)| pair_up(a, b, pairs))
        }
        _ => {
            pairs.push([a.clone(), b.clone()]);
            is_scalar(a) && is_scalar(b)
        }
    }
}

fn borrowed(value: &Value) -> Value {
    Value::Reference(value.clone().frozen().into())
}

impl Interpreter<'_> {
    pub fn both(&mut self, op: Op, a: &Num, b: &Num) -> Num {
        match [a, b].map(known_bool) {
            [Some(known), _] | [_, Some(known)] if known == (op == Op::Or) => boolean(known),
            _ => self.recorder.apply(op, &[a.clone(), b.clone()]),
        }
    }

    pub fn not(&mut self, holds: &Num) -> Num {
        self.recorder.apply(Op::Not, std::slice::from_ref(holds))
    }

    pub fn compare_scalars(&mut self, name: &str, a: &Value, b: &Value) -> Flow<Num> {
        let [a, b] = self.numbers(a, b)?;
        let (op, operands) = match name {
            "eq" => (Op::Eq, [a, b]),
            "ne" => (Op::Ne, [a, b]),
            "lt" => (Op::Lt, [a, b]),
            "le" => (Op::Le, [a, b]),
            "gt" => (Op::Lt, [b, a]),
            _ => (Op::Le, [b, a]),
        };
        Ok(self.recorder.apply(op, &operands))
    }

    /// The first scalars that differ decide.
    fn compare_pairs(&mut self, name: &str, [a, b]: &[Value; 2], rest: &[[Value; 2]]) -> Flow<Num> {
        let Some((next, rest)) = rest.split_first() else {
            return self.compare_scalars(name, a, b);
        };
        let decides = match name {
            "eq" => None,
            "ne" => Some("ne"),
            "lt" | "le" => Some("lt"),
            _ => Some("gt"),
        };
        let decided = decides.map(|name| self.compare_scalars(name, a, b)).transpose()?;
        let operands = [self.compare_scalars("eq", a, b)?, self.compare_pairs(name, next, rest)?];
        let later = self.recorder.apply(Op::And, &operands);
        Ok(decided.map_or(later.clone(), |decided| self.recorder.apply(Op::Or, &[decided, later])))
    }

    /// `a == b`, `a < b` and the rest, by the names of their methods.
    pub fn compare(&mut self, name: &str, a: &Value, b: &Value) -> Flow<Num> {
        let (a, b, mut pairs) = (&self.peeled(a)?, &self.peeled(b)?, Vec::new());
        if pair_up(a, b, &mut pairs)
            && let Some((first, rest)) = pairs.split_first()
        {
            return self.compare_pairs(name, first, rest);
        }
        if let "eq" | "ne" = name {
            let same = self.equal(a, b)?;
            return Ok(if name == "eq" { same } else { self.not(&same) });
        }
        let Order { less, same, greater } = self.order(a, b, "partial_cmp")?;
        let strictly = if name.starts_with('l') { less } else { greater };
        Ok(if name.ends_with('t') { strictly } else { self.both(Op::Or, &strictly, &same) })
    }

    fn records(&mut self, a: &Value, b: &Value) -> Flow<[Rc<Parts<Value>>; 2]> {
        match (a, b) {
            (Value::Record(a), Value::Record(b)) if a.variants.len() == b.variants.len() => {
                Ok([a.clone(), b.clone()])
            }
            _ => refuse("a kernel compares only values of one type"),
        }
    }

    fn tags(&mut self, both: &[Rc<Parts<Value>>; 2]) -> Flow<Option<(Declared, [Num; 2])>> {
        let (Some(declaration), Some(a), Some(b)) =
            (both[0].declaration, &both[0].tag, &both[1].tag)
        else {
            return Ok(None);
        };
        Ok(Some((declaration, self.numbers(a, b)?)))
    }

    fn is_array(value: &Value) -> bool {
        matches!(value, Value::Array(_) | Value::Reference(_))
            || matches!(value, Value::Record(it) if it.is_list())
    }

    fn equal(&mut self, a: &Value, b: &Value) -> Flow<Num> {
        if Self::is_array(a) {
            return self
                .call_named("arrays_equal", vec![borrowed(a), borrowed(b)])
                .and_then(|it| self.number(&it));
        }
        let both = self.records(a, b)?;
        if let Some(it) = both[0].declaration {
            if let Some(source) = (it.method)("eq") {
                return self
                    .call_source(source, vec![borrowed(a), borrowed(b)])
                    .and_then(|it| self.number(&it));
            }
            self.expect_derived(it, "PartialEq")?;
        }
        let tags = self.tags(&both)?;
        let mut same = match &tags {
            Some((it, [a, b])) => {
                match b.constant().and_then(|tag| it.variant_with(tag.as_int())) {
                    Some(variant) => self.is_variant(it, a, variant),
                    None => self.recorder.apply(Op::Eq, &[a.clone(), b.clone()]),
                }
            }
            None => boolean(true),
        };
        for (variant, fields) in both[0].variants.iter().zip(&both[1].variants).enumerate() {
            let (Some(left), Some(right)) = fields else { continue };
            for (a, b) in left.iter().zip(right) {
                same = self.lazily(Op::And, &same, |this| {
                    let is_other =
                        tags.as_ref().map(|(it, tags)| this.is_variant(it, &tags[0], variant));
                    let is_other = is_other.map_or(boolean(false), |it| this.not(&it));
                    this.lazily(Op::Or, &is_other, |this| this.compare("eq", a, b))
                })?;
            }
        }
        Ok(same)
    }

    /// `how` is `cmp` or `partial_cmp`.
    pub fn order(&mut self, a: &Value, b: &Value, how: &str) -> Flow<Order> {
        let (a, b) = (&self.peeled(a)?, &self.peeled(b)?);
        if is_scalar(a) {
            let [less, same, greater] =
                ["lt", "eq", "gt"].map(|name| self.compare_scalars(name, a, b));
            return Ok(Order { less: less?, same: same?, greater: greater? });
        }
        if Self::is_array(a) {
            return self
                .call_named("arrays_order", vec![borrowed(a), borrowed(b)])
                .and_then(|it| self.order_in(&it));
        }
        let mut both = self.records(a, b)?;
        if let Some(it) = both[0].declaration {
            let derived = if how == "cmp" { "Ord" } else { "PartialOrd" };
            if let Some(source) = (it.method)(how) {
                return self
                    .call_source(source, vec![borrowed(a), borrowed(b)])
                    .and_then(|it| self.order_in(&it));
            }
            self.expect_derived(it, derived)?;
            both.rotate_left(usize::from(it.classes == ["Reverse"]));
        }
        let tags = self.tags(&both)?;
        let mut order = match &tags {
            Some((_, [a, b])) => self.order(&a.clone().into(), &b.clone().into(), how)?,
            None => Order { less: boolean(false), same: boolean(true), greater: boolean(false) },
        };
        for (variant, fields) in both[0].variants.iter().zip(&both[1].variants).enumerate() {
            let (Some(left), Some(right)) = fields else { continue };
            for (a, b) in left.iter().zip(right) {
                let counts = tags
                    .as_ref()
                    .map_or(boolean(true), |(it, tags)| self.is_variant(it, &tags[0], variant));
                let counts = self.both(Op::And, &order.same, &counts);
                let next = self.order_if(&counts, a, b, how)?;
                let [less, greater] = [(&order.less, &next.less), (&order.greater, &next.greater)]
                    .map(|(old, new)| {
                        let new = self.both(Op::And, &counts, new);
                        self.both(Op::Or, old, &new)
                    });
                let ignored = self.not(&counts);
                let same = self.both(Op::Or, &ignored, &next.same);
                order = Order { less, greater, same: self.both(Op::And, &order.same, &same) };
            }
        }
        Ok(order)
    }

    /// The order of two fields, which are looked into only where it `counts`.
    fn order_if(&mut self, counts: &Num, a: &Value, b: &Value, how: &str) -> Flow<Order> {
        if is_scalar(a) || known_bool(counts) == Some(true) {
            return self.order(a, b, how);
        }
        let three = self.select(2, &mut |_, _| Ok(counts.clone()), &mut |this, at| {
            let order = if at == 0 { Some(this.order(a, b, how)?) } else { None };
            Ok(Value::tuple(
                order
                    .map_or([(); 3].map(|()| boolean(false)), |it| [it.less, it.same, it.greater])
                    .map(Value::from)
                    .into(),
            ))
        })?;
        let Value::Record(three) = three else { unreachable!("it is a tuple") };
        let [less, same, greater] = [0, 1, 2].map(|at| self.number(&three.fields()[at]));
        Ok(Order { less: less?, same: same?, greater: greater? })
    }

    /// What an `Ordering`, or an `Option` of one, says.
    fn order_in(&mut self, value: &Value) -> Flow<Order> {
        let parts = self.parts(&value.clone().into())?;
        let tag = self.tag(&parts)?;
        if parts.name() == ORDERING.name {
            let [less, same, greater] =
                [0, 1, 2].map(|variant| self.is_variant(&ORDERING, &tag, variant));
            return Ok(Order { less, same, greater });
        }
        let Some(inner) = &parts.variants[1] else {
            return Ok(Order {
                less: boolean(false),
                same: boolean(false),
                greater: boolean(false),
            });
        };
        let (is_some, inner) = (
            self.is_variant(&OPTION, &tag, 1),
            self.load(&inner[0]).and_then(|it| self.order_in(&it))?,
        );
        let [less, same, greater] =
            [inner.less, inner.same, inner.greater].map(|it| self.both(Op::And, &is_some, &it));
        Ok(Order { less, same, greater })
    }

    /// An enum that is the first variant whose condition holds, or else the last.
    pub fn enum_where(
        &mut self,
        declaration: Declared,
        conditions: Vec<Num>,
        variants: Vec<Option<Vec<Value>>>,
    ) -> Value {
        let constant = |variant| Num::new(declaration.tag_kind(), declaration.tag(variant));
        let last = conditions.len() - 1;
        let tag = (0..last).rev().fold(constant(last), |later, at| {
            self.recorder.unchecked(Op::Select, &[conditions[at].clone(), constant(at), later])
        });
        if tag.constant().is_none() {
            self.tags.push((
                tag.clone(),
                declaration.variants.iter().map(|it| it.discriminant).zip(conditions).collect(),
            ));
        }
        Parts { declaration: Some(declaration), tag: Some(tag.into()), variants }.into()
    }

    pub fn some_if(&mut self, holds: Num, value: Value) -> Value {
        let conditions = vec![self.not(&holds), holds];
        self.enum_where(&OPTION, conditions, vec![Some(Vec::new()), Some(vec![value])])
    }

    /// The result of `cmp` or of `partial_cmp`.
    pub fn ordering(&mut self, a: &Value, b: &Value, how: &str) -> Flow<Value> {
        let Order { less, same, greater } = self.order(a, b, how)?;
        let ordering = self.enum_where(
            &ORDERING,
            vec![less.clone(), same.clone(), greater.clone()],
            vec![Some(Vec::new()); 3],
        );
        if how == "cmp" {
            return Ok(ordering);
        }
        let is_ordered = match (self.peeled(a)?, self.peeled(b)?) {
            (Value::Number(a), _) if !a.kind.ty.is_float() => boolean(true),
            (Value::Number(a), Value::Number(b)) => {
                let [a, b] = [a, b].map(|it| self.recorder.apply(Op::Eq, &[it.clone(), it]));
                self.both(Op::And, &a, &b)
            }
            _ => {
                let differs = self.both(Op::Or, &less, &greater);
                self.both(Op::Or, &differs, &same)
            }
        };
        Ok(self.some_if(is_ordered, ordering))
    }
}
