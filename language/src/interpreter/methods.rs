//! Finds the method for a receiver: the user's, the library's, or a scalar's own.

use std::rc::Rc;

use nestrel_dsl::builder::record::Kind;
use nestrel_dsl::data::Fact;
use nestrel_syntax::{Callee, Expr, Position, Receiver};

use super::expressions::is_place;
use super::operators::is_operator;
use super::places::Class;
use super::{Flow, Interpreter, refuse};
use crate::library;
use crate::value::*;

type Arguments<'a, 'r> = dyn FnMut(&mut Interpreter<'r>) -> Flow<Vec<Value>> + 'a;

impl<'r> Interpreter<'r> {
    pub fn method_call(
        &mut self,
        at: Position,
        receiver: &'static Expr,
        callee: &'static Callee,
        arguments: &'static [Expr],
    ) -> Flow<Value> {
        let (place, is_temporary) = (self.place(receiver)?, !is_place(receiver));
        let arguments = &mut |this: &mut Self| this.values(arguments).inspect(|_| this.locate(at));
        self.locate(at);
        if let Some(source) = self.fact(callee.conversion).source {
            let value = self.load(&place)?;
            return self.call_source(source, vec![value]);
        }
        let Some(source) = self.fact(callee.twin).source else {
            return self.method(&place, is_temporary, &callee.name, self.asked(callee), arguments);
        };
        let how = self.instance(source).tree.receiver;
        let all = self.with_receiver(&place, is_temporary, how, arguments)?;
        self.call_source(source, all)
    }

    /// The receiver as the method takes it, and then the other arguments.
    fn with_receiver(
        &mut self,
        place: &Place,
        is_temporary: bool,
        how: Option<Receiver>,
        arguments: &mut Arguments<'_, 'r>,
    ) -> Flow<Vec<Value>> {
        let is_own = is_temporary && !matches!(place.class(), Class::Reference);
        let receiver = match (self.innermost(place.clone())?, how) {
            (Place::Fixed(value), Some(Receiver::Reference)) if is_own => {
                Value::Reference(self.variable("value", &value, false)?)
            }
            (place, Some(Receiver::Reference)) => Value::Reference(place),
            (place, _) if is_own => self.take(&place)?,
            (place, _) => self.load(&place)?,
        };
        Ok([vec![receiver], arguments(self)?].concat())
    }

    pub fn method_named(
        &mut self,
        place: &Place,
        name: &str,
        mut arguments: Vec<Value>,
    ) -> Flow<Value> {
        self.method(place, false, name, Rc::default(), &mut |_| Ok(std::mem::take(&mut arguments)))
    }

    pub fn method(
        &mut self,
        place: &Place,
        is_temporary: bool,
        name: &str,
        asked: Rc<[Fact; 2]>,
        arguments: &mut Arguments<'_, 'r>,
    ) -> Flow<Value> {
        let (is_borrowed, inner) =
            (matches!(place.class(), Class::Reference), self.innermost(place.clone())?);
        let class = inner.class();
        if name == "into_iter" {
            let value = if is_temporary { self.take(place)? } else { self.load(place)? };
            return self.iterator(value);
        }
        if name == "reshape" && matches!(class, Class::Array | Class::Scalar) {
            let all = [vec![Value::Reference(inner)], arguments(self)?].concat();
            return self.intrinsic("reshaped", &all);
        }
        let classes = match class {
            Class::Scalar => &["Scalar"],
            Class::Array => &["Slice"],
            Class::Record(Some(it)) if it.classes.is_empty() => {
                if let Some(source) = (it.method)(name).filter(|_| !is_operator(name)) {
                    let how = self.instance(source).tree.receiver;
                    return self
                        .with_receiver(place, is_temporary, how, arguments)
                        .and_then(|all| self.call_source(source, all));
                }
                if (it.method)("next").is_some() { &["Iterator"][..] } else { &[] }
            }
            Class::Record(Some(it)) => it.classes,
            _ => &[],
        };
        if let Some(function) = self.library_function(classes, name) {
            // What consumes an iterator that lives on must leave it where it has got to.
            let advances = is_borrowed
                || !matches!(inner, Place::Fixed(_))
                    && function.attributes.iter().any(|it| it == "advances");
            let is_consumed =
                classes.contains(&"Iterator") && function.receiver == Some(Receiver::Value);
            let is_users = matches!(class, Class::Record(Some(it)) if it.classes.is_empty());
            if is_consumed && (advances || is_users) {
                let source = if advances { Value::Reference(inner) } else { self.load(&inner)? };
                return self.method(
                    &library::record("Pull", vec![source]).into(),
                    true,
                    name,
                    asked,
                    arguments,
                );
            }
            let all = self.with_receiver(place, is_temporary, function.receiver, arguments)?;
            return self.call_library(function, all, asked);
        }
        if classes.contains(&"Vector")
            && (2..=4).contains(&name.len())
            && name.chars().all(|it| "xyzw".contains(it))
        {
            let parts = self.parts(&inner)?;
            let picked = name.chars().filter_map(|letter| parts.fields().get("xyzw".find(letter)?));
            let fields = picked.map(|it| self.load(it)).collect::<Flow<_>>()?;
            return self.intrinsic("made", &[Value::tuple(fields), Value::Text("Vec")]);
        }
        let general = library::function(&format!("Any::{name}"));
        if is_operator(name)
            || matches!(class, Class::Scalar)
                && (general.is_none() || matches!(name, "min" | "max" | "clamp"))
        {
            let receiver = self.peeled(&Value::Reference(inner))?;
            return match &arguments(self)?[..] {
                [] if is_operator(name) => self.unary_named(name, &receiver),
                [right] if is_operator(name) => self.binary(name, &receiver, right),
                rest => self.scalar_method(name, &receiver, rest),
            };
        }
        if let Some(function) = general {
            let all = self.with_receiver(place, is_temporary, function.receiver, arguments)?;
            return self.call_library(function, all, asked);
        }
        match self.dereferenced(&inner)? {
            Some(target) => self.method(&target, false, name, asked, arguments),
            None => self.unknown(name, class),
        }
    }

    fn scalar_method(&mut self, name: &str, receiver: &Value, rest: &[Value]) -> Flow<Value> {
        let first = self.numbers(
            receiver,
            rest.first().filter(|_| matches!(receiver, Value::Open(_))).unwrap_or(receiver),
        )?[0]
            .clone();
        let kind: Kind = first.kind;
        let operands = [Ok(first)]
            .into_iter()
            .chain(rest.iter().map(|it| self.beside(it, kind)))
            .collect::<Flow<Vec<_>>>()?;
        if let (true, [a, b]) = (self.is_exact(), &operands[..]) {
            let (a, b) = (a.index(), b.index());
            match name {
                "min" => return Ok(count(a.minimum(&b)).into()),
                "max" => return Ok(count(a.maximum(&b)).into()),
                "div_ceil" => return Ok(count(a.ceil_div(&b)).into()),
                _ => {}
            }
        }
        match self.recorder.method(name, &operands)? {
            Some(mut results) if results.len() == 1 => Ok(results.remove(0).into()),
            Some(results) => Ok(Value::tuple(results.into_iter().map(Value::from).collect())),
            None => refuse(format!(
                "a kernel does not have `{name}` of `{}`; write it as a helper",
                kind.name()
            )),
        }
    }

    pub fn unknown(&self, name: &str, class: Class) -> Flow<Value> {
        refuse(match class {
            Class::Record(Some(it)) if !it.classes.is_empty() => {
                format!("a kernel does not have `{name}` of `{}`; write it as a helper", it.name)
            }
            Class::Array => format!(
                "a kernel does not have `{name}` of an array, which has no heap and keeps its length; write a loop"
            ),
            _ => format!(
                "`{name}` is not marked for kernels; put its `impl` in `gpu_kernel!`, or `#[nestrel::kernel]` before it"
            ),
        })
    }
}
