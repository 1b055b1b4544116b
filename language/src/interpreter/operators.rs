//! Arithmetic, on scalars and on what has its own.

use nestrel_dsl::builder::record::{Kind, Num};
use nestrel_dsl::ir::Op;
use nestrel_syntax::{Expr, Operator, Position};

use super::{Flow, Interpreter, reached, refuse};
use crate::value::*;

fn operation(name: &str) -> Option<Op> {
    Some(match name {
        "add" => Op::Add,
        "sub" => Op::Sub,
        "mul" => Op::Mul,
        "div" => Op::Div,
        "rem" => Op::Rem,
        "bitand" => Op::And,
        "bitor" => Op::Or,
        "bitxor" => Op::Xor,
        "shl" => Op::Shl,
        "shr" => Op::Shr,
        "neg" => Op::Neg,
        "not" => Op::Not,
        _ => return None,
    })
}

pub fn is_operator(name: &str) -> bool {
    operation(name).is_some() || matches!(name, "eq" | "ne" | "lt" | "le" | "gt" | "ge")
}

fn declaration(value: &Value) -> Option<Declared> {
    if let Value::Record(parts) = value { parts.declaration } else { None }
}

fn unmarked<T>(name: &str) -> Flow<T> {
    refuse(format!(
        "this `{name}` is not marked for kernels; put its `impl` in `gpu_kernel!`, or `#[nestrel::kernel]` before it"
    ))
}

impl Interpreter<'_> {
    /// Whether integers are taken on trust, as in the library's counts.
    pub fn is_exact(&self) -> bool {
        self.in_library() && self.scope.function.tree.attributes.iter().any(|it| it == "exact")
    }

    /// Two scalars, of which a literal takes the type of the other.
    pub fn numbers(&mut self, a: &Value, b: &Value) -> Flow<[Num; 2]> {
        if let Value::Open(_) = a {
            let b = self.number(b)?;
            return Ok([self.beside(a, b.kind)?, b]);
        }
        let a = self.number(a)?;
        let b = self.beside(b, a.kind)?;
        Ok([a, b])
    }

    /// `left && right`, or for `Op::Or` `left || right`.
    pub fn lazily(
        &mut self,
        op: Op,
        left: &Num,
        right: impl FnOnce(&mut Self) -> Flow<Num>,
    ) -> Flow<Num> {
        let left = self.condition(left);
        self.recorder.begin_lazy(op, left)?;
        let right = reached(right(self))?.unwrap_or(boolean(false));
        let right = self.condition(&right);
        Ok(self.recorder.end_lazy(right))
    }

    pub fn chain(
        &mut self,
        at: Position,
        first: &'static Expr,
        rest: &'static [(Operator, Expr)],
    ) -> Flow<Value> {
        let mut left = self.operand(first, &rest[0].0)?;
        for (operator, right) in rest {
            left = if let Some(op) = [("&&", Op::And), ("||", Op::Or)]
                .iter()
                .find(|it| it.0 == operator.name)
                .map(|it| it.1)
            {
                let holds = self.number(&left)?;
                self.locate(at);
                match known_bool(&holds).filter(|_| self.in_library()) {
                    Some(known) if known == (op == Op::Or) => left,
                    Some(_) => self.value(right)?,
                    None => self
                        .lazily(op, &holds, |this| {
                            this.value(right).and_then(|it| this.number(&it))
                        })?
                        .into(),
                }
            } else {
                let right = self.operand(right, operator)?;
                self.locate(at);
                match self.fact(operator.custom).source {
                    Some(source) => self.call_source(source, vec![left, right])?,
                    None => self.binary(&operator.name, &left, &right)?,
                }
            };
        }
        Ok(left)
    }

    /// A comparison borrows its operands, which spares an array its copy.
    fn operand(&mut self, expr: &'static Expr, operator: &Operator) -> Flow<Value> {
        if operation(&operator.name).is_some() || !super::expressions::is_place(expr) {
            return self.value(expr);
        }
        let place = self.place(expr)?;
        if let super::places::Class::Array = place.class() {
            Ok(Value::Reference(place))
        } else {
            self.load(&place)
        }
    }

    pub fn binary(&mut self, name: &str, left: &Value, right: &Value) -> Flow<Value> {
        let (left, right) = (self.peeled(left)?, self.peeled(right)?);
        let Some(op) = operation(name) else {
            return self.compare(name, &left, &right).map(Value::from);
        };
        if let (Some(own), _) | (_, Some(own)) = (declaration(&left), declaration(&right)) {
            let owner = declaration(&left).filter(|it| it.classes.is_empty());
            let source = owner.and_then(|it| match &right {
                Value::Number(number) => (it.method)(&format!("{name} {}", number.kind.name())),
                _ => (it.method)(name)
                    .filter(|_| declaration(&right).is_some_and(|other| other.name == it.name)),
            });
            let is_users = |value| declaration(value).is_some_and(|it| it.classes.is_empty());
            return match (
                source,
                self.library_function(own.classes, name).filter(|_| !is_users(&right)),
            ) {
                (Some(source), _) => self.call_source(source, vec![left, right]),
                (None, Some(function)) => {
                    self.call_library(function, vec![left, right], Default::default())
                }
                (None, None) => unmarked(name),
            };
        }
        let [a, b] = self.numbers(&left, &right)?;
        if self.is_exact()
            && a.kind.ty.is_integer()
            && matches!(op, Op::Add | Op::Sub | Op::Mul | Op::Div | Op::Rem)
        {
            let (a, b) = (a.index(), b.index());
            return Ok(Value::Number(count(match op {
                Op::Add => a + b,
                Op::Sub => a - b,
                Op::Mul => a * b,
                Op::Div => a.floor_div(&b),
                _ => a.floor_mod(&b),
            })));
        }
        if a.kind.ty != b.kind.ty && !matches!(op, Op::Shl | Op::Shr) {
            return unmarked(name);
        }
        Ok(self.recorder.apply(op, &[a, b]).into())
    }

    pub fn unary(&mut self, operator: &Operator, operand: Value) -> Flow<Value> {
        match self.fact(operator.custom).source {
            Some(source) => self.call_source(source, vec![operand]),
            None => self.unary_named(&operator.name, &operand),
        }
    }

    pub fn unary_named(&mut self, name: &str, operand: &Value) -> Flow<Value> {
        let operand = self.peeled(operand)?;
        match (declaration(&operand), operation(name)) {
            (None, Some(op)) => self
                .beside(&operand, Kind::of::<isize>())
                .map(|it| self.recorder.apply(op, &[it]).into()),
            (Some(it), _) if let Some(source) = (it.method)(name) => {
                self.call_source(source, vec![operand])
            }
            (Some(it), _) if let Some(function) = self.library_function(it.classes, name) => {
                self.call_library(function, vec![operand], Default::default())
            }
            _ => unmarked(name),
        }
    }

    /// `place += value` and its kin.
    pub fn update(&mut self, operator: &Operator, place: &Place, value: Value) -> Flow<()> {
        let (name, mut source) = (&operator.name, self.fact(operator.custom).source);
        if let (super::places::Class::Record(Some(it)), None) = (place.class(), source)
            && it.classes.is_empty()
        {
            let is_same =
                declaration(&self.peeled(&value)?).is_some_and(|other| other.name == it.name);
            source = (it.method)(&format!("{name}_assign")).filter(|_| is_same);
            if source.is_none() {
                return unmarked(&format!("{name}_assign"));
            }
        }
        if let Some(source) = source {
            return self
                .call_source(source, vec![Value::Reference(place.clone()), value])
                .map(drop);
        }
        let old = self.load(place)?;
        let new = self.binary(name, &old, &value)?;
        self.store(place, &new)
    }
}
