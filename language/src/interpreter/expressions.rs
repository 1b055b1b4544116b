//! Evaluates an expression as a value or as a place.

use nestrel_syntax::{Dialect, Expr, ExprKind, Member, Range, Slot, Type};

use super::constants::std_variant;
use super::places::Class;
use super::{Flow, Interpreter, Stop, refuse};
use crate::library;
use crate::value::*;

/// Whether the expression has a place that outlives it.
pub fn is_place(expr: &Expr) -> bool {
    matches!(
        *expr.kind,
        ExprKind::Local(_)
            | ExprKind::Field(..)
            | ExprKind::Index { .. }
            | ExprKind::Deref(_)
            | ExprKind::Outer { .. }
    )
}

impl Interpreter<'_> {
    pub fn place(&mut self, expr: &'static Expr) -> Flow<Place> {
        stacker::maybe_grow(256 << 10, 4 << 20, || {
            self.locate(expr.at);
            match &*expr.kind {
                ExprKind::Local(local) => self.scope.locals[*local].clone().ok_or(Stop::Diverged),
                ExprKind::Field(base, member) => {
                    self.place(base).and_then(|base| self.field(base, member))
                }
                ExprKind::Index { .. } => self.subscripted(expr),
                ExprKind::Outer { text, value, callee } => {
                    self.outer(text, *value, callee).map(Place::from)
                }
                ExprKind::Deref(inner) => {
                    let place = self.place(inner)?;
                    match place.class() {
                        Class::Reference => self.load(&place).map(|it| self.dereference(it)),
                        _ => Ok(self.dereferenced(&place)?.unwrap_or(place)),
                    }
                }
                _ => self.evaluate(expr).map(Place::from),
            }
        })
    }

    /// A place that can be written, also for a value that had none.
    pub fn writable_place(&mut self, expr: &'static Expr) -> Flow<Place> {
        match self.place(expr)? {
            Place::Fixed(value)
                if !is_place(expr)
                    || matches!(*expr.kind, ExprKind::Outer { .. })
                        && !value.any(&|it| matches!(it, Value::Array(_))) =>
            {
                self.variable("value", &value, false)
            }
            place => Ok(place),
        }
    }

    pub fn value(&mut self, expr: &'static Expr) -> Flow<Value> {
        let place = self.place(expr)?;
        if !is_place(expr) {
            return self.take(&place);
        }
        self.locate(expr.at);
        self.load(&place)
    }

    pub fn values(&mut self, all: &'static [Expr]) -> Flow<Vec<Value>> {
        all.iter().map(|it| self.value(it)).collect()
    }

    fn evaluate(&mut self, expr: &'static Expr) -> Flow<Value> {
        use ExprKind::*;
        match &*expr.kind {
            Local(_) | Field(..) | Index { .. } | Deref(_) | Outer { .. } => {
                unreachable!("these are places")
            }
            Literal { text, ty: Type::Open } => Ok(Value::Open(text)),
            Literal { text, ty } => {
                self.kind(ty).and_then(|kind| self.literal(kind, text)).map(Value::from)
            }
            Text(text) => Ok(Value::Text(text)),
            Tuple(fields) => self.values(fields).map(Value::tuple),
            Construct { ty, name, fields, rest } => {
                self.construct(*ty, name, fields, rest.as_ref())
            }
            List { ty, .. } => self.listed(expr, *ty),
            Repeat { element, lengths, ty } => self.repeated(element, lengths, *ty),
            Range(range) => self.range(range),
            Borrow { place, mutable } => {
                let place = if *mutable { self.writable_place(place)? } else { self.place(place)? };
                // Saved code finds its kernel by the program, in which these have always had memory.
                if self.dialect() == Dialect::Kernel
                    && !mutable
                    && matches!((&place, place.class()), (Place::Fixed(_), Class::Scalar))
                {
                    return self
                        .load(&place)
                        .and_then(|it| self.variable("value", &it, true))
                        .map(Value::Reference);
                }
                Ok(Value::Reference(place))
            }
            Peel(inner) => {
                let value = self.value(inner)?;
                if !matches!(value, Value::Reference(_)) {
                    return Ok(value);
                }
                let place = self.behind(&value)?;
                if let Class::Scalar = place.class() { self.load(&place) } else { Ok(value) }
            }
            Unary(operator, operand) => {
                let operand = self.value(operand)?;
                self.locate(expr.at);
                self.unary(operator, operand)
            }
            Chain(first, rest) => self.chain(expr.at, first, rest),
            Cast(operand, ty) => {
                let (operand, kind) = (self.value(operand)?, self.kind(ty)?);
                let place = self.behind(&operand)?;
                let number = match place.class() {
                    Class::Record(_) => self.parts(&place).and_then(|parts| self.tag(&parts))?,
                    _ => self.beside(&operand, kind)?,
                };
                self.locate(expr.at);
                Ok(self.recorder.cast(&number, kind).into())
            }
            Assign { to, value } => {
                self.value(value).and_then(|value| self.assign(to, &value)).map(|()| Value::unit())
            }
            Update { to, operator, value } => {
                let (value, place) = (self.value(value)?, self.place(to)?);
                self.locate(expr.at);
                self.update(operator, &place, value).map(|()| Value::unit())
            }
            Call { callee, arguments } => {
                let arguments = self.values(arguments)?;
                self.locate(expr.at);
                self.call(callee, arguments)
            }
            CallValue { callee, arguments } => {
                let (callee, arguments) = (self.value(callee)?, self.values(arguments)?);
                self.locate(expr.at);
                self.apply(&callee, arguments)
            }
            Method { receiver, callee, arguments } => {
                self.method_call(expr.at, receiver, callee, arguments)
            }
            Closure(closure) => self.closure(closure),
            Block { statements, value } => self.statements(statements, value.as_ref()),
            Labelled(target, inner) => self.labelled(*target, |this| this.value(inner)),
            When(tests, body) => {
                self.guarded(tests, &mut |this| this.place(body).map(drop)).map(|_| Value::unit())
            }
            Choice(choice) => self.choice(choice, &mut |_, value| Ok(value)),
            For(each) => self.for_loop(expr.at, each).map(|()| Value::unit()),
            While(tests, body) => self.while_loop(tests, body),
            Exit(target, value) => {
                let value = value.as_ref().map_or(Ok(Value::unit()), |it| self.value(it))?;
                self.locate(expr.at);
                self.leave_for(*target, &value)
            }
            Try(inner, target) => self.value(inner).and_then(|value| self.tried(value, *target)),
            Assert { .. } | AssertCompared { .. } | Panic(_) | Print { .. } => {
                self.report(expr).map(|()| Value::unit())
            }
            Refused(why) => refuse(why),
        }
    }

    fn assign(&mut self, to: &'static Expr, value: &Value) -> Flow<()> {
        let (ExprKind::Tuple(all) | ExprKind::List { elements: all, .. }) = &*to.kind else {
            if let ExprKind::Text(_) = *to.kind {
                return Ok(());
            }
            let place = self.place(to)?;
            self.locate(to.at);
            return self.store(&place, value);
        };
        for (at, to) in all.iter().enumerate() {
            let whole = value.clone().into();
            let part = match value {
                Value::Record(_) => self.field_at(&whole, &(at as i128).into())?,
                _ => self.sliced(
                    &whole,
                    &[nestrel_dsl::builder::record::Pick::At((at as i128).into())],
                )?,
            };
            let part = self.take(&part)?;
            self.assign(to, &part)?;
        }
        Ok(())
    }

    /// The declaration of the type that is made, and its variant.
    pub fn constructor(&self, ty: Option<Slot>, name: &str) -> Flow<(Declared, usize)> {
        let found = match self.fact(ty).declaration {
            Some(it) if it.is_enum => it.variant_named(name).map(|variant| (it, variant)),
            Some(it) => Some((it, 0)),
            None if self.in_library() => {
                std_variant(name).or(library::declaration(name).map(|it| (it, 0)))
            }
            None => None,
        };
        found.map_or_else(|| refuse(format!("a kernel does not know `{name}`; declare its type in `gpu_kernel!`, or under `#[nestrel::kernel]`")), Ok)
    }

    fn construct(
        &mut self,
        ty: Slot,
        name: &str,
        given: &'static [(Member, Expr)],
        rest: Option<&'static Expr>,
    ) -> Flow<Value> {
        let (declaration, variant) = self.constructor(Some(ty), name)?;
        let (mut fields, names) = (
            vec![None; declaration.variants[variant].fields.len()],
            Parts::<()>::of(Some(declaration), Vec::new()),
        );
        for (member, expr) in given {
            let value = self.value(expr)?;
            match names.position(variant, member).and_then(|at| fields.get_mut(at)) {
                Some(field) => *field = Some(value),
                None => return refuse(format!("a kernel does not know this field of `{name}`")),
            }
        }
        let rest = rest.map(|it| self.place(it)).transpose()?;
        let field = |(at, field): (usize, Option<Value>)| match (field, &rest) {
            (Some(value), _) => Ok(value),
            (None, Some(rest)) => {
                self.field(rest.clone(), &Member::Position(at)).and_then(|it| self.load(&it))
            }
            (None, None) => refuse(format!("a field of `{name}` is missing")),
        };
        fields
            .into_iter()
            .enumerate()
            .map(field)
            .collect::<Flow<_>>()
            .map(|fields| Value::variant(declaration, variant, fields))
    }

    fn range(&mut self, Range { start, end, inclusive }: &'static Range) -> Flow<Value> {
        let name = match (start.is_some(), end.is_some(), inclusive) {
            (true, true, false) => "Range",
            (true, true, true) => "RangeInclusive",
            (true, false, _) => "RangeFrom",
            (false, true, false) => "RangeTo",
            (false, true, true) => "RangeToInclusive",
            (false, false, _) => "RangeFull",
        };
        let ends = start.iter().chain(end).map(|it| self.value(it)).collect::<Flow<_>>()?;
        Ok(library::record(name, ends))
    }
}
