//! Calls of functions and closures, which are all inlined.

use std::rc::Rc;
use std::sync::Arc;

use nestrel_dsl::builder::record::Recorder;
use nestrel_dsl::data::{Fact, Source};
use nestrel_syntax::{self as tree, Callee, Closure, Dialect, Loop};

use super::constants::kind_named;
use super::patterns::Mode;
use super::places::Class;
use super::{Flow, Instance, Interpreter, Scope, attributes_of, refuse};
use crate::library;
use crate::value::*;

/// The most calls of any kind, the library's too, that can be under way and that a kernel can make.
const MAX_CALLS: [usize; 2] = [2000, 2_000_000];

pub enum Callable {
    /// With the name of the function in which it was written.
    Closure(&'static Closure, Scope, Arc<str>),
    Named(&'static Callee, Scope),
    /// The body of a `for` loop.
    Turn(&'static Loop, Scope),
    /// Notes the form of what it is given.
    Witness(std::cell::RefCell<Option<Value>>),
}

impl Interpreter<'_> {
    fn counted(&mut self, call: impl FnOnce(&mut Self) -> Flow<Value>) -> Flow<Value> {
        self.calls = self.calls.map(|count| count + 1);
        if self.calls[0] > MAX_CALLS[0] || self.calls[1] > MAX_CALLS[1] {
            return refuse(
                "the kernel calls too many closures and iterators after inlining; use loops instead",
            );
        }
        let (at, value) = (self.recorder.caller, call(self));
        if !matches!(value, Err(super::Stop::Error(_))) {
            self.recorder.caller = at;
        }
        self.calls[0] -= 1;
        value
    }

    pub fn closure(&mut self, closure: &'static Closure) -> Flow<Value> {
        let mut scope = self.scope.clone();
        for (name, local) in &closure.moved {
            if let Some(place) = &self.scope.locals[*local].clone() {
                scope.locals[*local] =
                    Some(self.load(place).and_then(|value| self.variable(name, &value, false))?);
            }
        }
        Ok(Value::Function(Rc::new(Callable::Closure(
            closure,
            scope,
            self.recorder.function_name().clone(),
        ))))
    }

    pub fn apply(&mut self, function: &Value, arguments: Vec<Value>) -> Flow<Value> {
        let Value::Function(callable) = self.peeled(function)? else {
            return refuse("a kernel cannot call this");
        };
        self.counted(|this| match &*callable {
            Callable::Closure(closure, scope, name) => {
                let outer = std::mem::replace(this.recorder.function_name(), name.clone());
                let value = this.within(scope.clone(), |this| {
                    this.labelled(closure.target, |this| {
                        for (pattern, argument) in closure.params.iter().zip(arguments) {
                            this.bind(pattern, &argument.into(), Mode::Move, false)?;
                        }
                        this.value(&closure.body)
                    })
                });
                if !matches!(value, Err(super::Stop::Error(_))) {
                    *this.recorder.function_name() = outer;
                }
                value
            }
            Callable::Named(callee, scope) => {
                this.within(scope.clone(), |this| this.call(callee, arguments))
            }
            Callable::Turn(each, scope) => this
                .within(scope.clone(), |this| this.turn(each, arguments[0].clone()))
                .map(|()| Value::unit()),
            Callable::Witness(seen) => {
                seen.borrow_mut().get_or_insert(arguments[0].clone());
                Ok(Value::unit())
            }
        })
    }

    pub fn call_source(&mut self, source: Source, arguments: Vec<Value>) -> Flow<Value> {
        let mut scope = Scope::new(self.instance(source));
        let tree = scope.function.tree;
        if self.scope.callers.contains(&(source as usize)) {
            Recorder::recursion(&tree.name)?;
        }
        scope.callers = [&self.scope.callers[..], &[source as usize]].concat();
        self.counted(|this| {
            this.within(scope, |this| {
                let arguments = this.accept(arguments)?;
                this.enter(arguments)
            })
        })
    }

    /// Records the function of the present scope.
    pub fn enter(&mut self, arguments: Vec<Value>) -> Flow<Value> {
        let tree = self.scope.function.tree;
        match &tree.gradient {
            Some(gradient) if gradient.is_derived => self.derived(gradient, arguments),
            Some(gradient) => self.given(gradient, arguments),
            None if tree.attributes.iter().any(|it| it == "no_gradient") => self.held(arguments),
            None => self.body(arguments),
        }
    }

    pub fn body(&mut self, arguments: Vec<Value>) -> Flow<Value> {
        let tree = self.scope.function.tree;
        let begin = |this: &mut Self| {
            this.locate(tree.at);
            Ok(match tree.dialect {
                Dialect::Library => this.recorder.begin_block()?,
                _ => this.recorder.begin_function(&tree.name, attributes_of(tree).floats())?,
            })
        };
        let value = self.block_from(begin, |this, exit| {
            this.with_target(0, exit, |this| {
                for (param, argument) in tree.params.iter().zip(arguments) {
                    this.locate(param.at);
                    this.bind(&param.pattern, &argument.into(), Mode::Move, false)?;
                }
                this.value(&tree.body)
            })
        });
        if tree.dialect != Dialect::Library && !matches!(value, Err(super::Stop::Error(_))) {
            self.recorder.end_function();
        }
        value
    }

    pub fn library_function(
        &self,
        classes: &[&str],
        name: &str,
    ) -> Option<&'static tree::Function> {
        classes.iter().find_map(|class| library::function(&format!("{class}::{name}")))
    }

    pub fn call_library(
        &mut self,
        function: &'static tree::Function,
        arguments: Vec<Value>,
        asked: Rc<[Fact; 2]>,
    ) -> Flow<Value> {
        if function.params.len() != arguments.len() {
            return refuse(format!("in a kernel `{}` has other parameters", function.name));
        }
        let scope = Scope {
            callers: self.scope.callers.clone(),
            asked,
            ..Scope::new(Instance::of_library(function))
        };
        self.counted(|this| this.within(scope, |this| this.enter(arguments)))
    }

    pub fn call_named(&mut self, name: &str, arguments: Vec<Value>) -> Flow<Value> {
        self.call_library(
            library::function(name).expect("the library has it"),
            arguments,
            Rc::default(),
        )
    }

    /// What rustc has said of the owner and the result of a call. The library hands on what it was told.
    pub fn asked(&self, callee: &Callee) -> Rc<[Fact; 2]> {
        if self.in_library() {
            return self.scope.asked.clone();
        }
        Rc::new(
            [callee.owner.as_ref().map(|it| it.0), callee.result]
                .map(|slot| self.fact(slot).clone()),
        )
    }

    pub fn call(&mut self, callee: &'static Callee, mut arguments: Vec<Value>) -> Flow<Value> {
        let name = &*callee.name;
        if let Some(source) = self.fact(callee.twin).source.or(self.fact(callee.conversion).source)
        {
            return self.call_source(source, arguments);
        }
        if name.starts_with(char::is_uppercase) {
            return self
                .constructor(callee.result, name)
                .map(|(it, variant)| Value::variant(it, variant, arguments));
        }
        let asked = self.asked(callee);
        let Some((_, owner)) = &callee.owner else {
            let path = self.fact(callee.path).name.split('<').next().unwrap_or_default();
            let is_known = self.in_library()
                || ["core::", "std::", "alloc::", "glam::", "num_complex::"]
                    .iter()
                    .any(|it| path.starts_with(it));
            let is_swap = self.dialect() == Dialect::Kernel
                && name == "swap"
                && callee.path.is_none()
                && callee.twin.is_none();
            let last = path.rsplit("::").next().filter(|_| !path.is_empty()).unwrap_or(name);
            let own = if path.contains("::iter::") { format!("iter::{last}") } else { last.into() };
            return match library::function(&own).filter(|_| is_known || is_swap) {
                Some(function) => self.call_library(function, arguments, asked),
                None if self.in_library() => self.intrinsic(name, &arguments),
                None if is_known => refuse(format!(
                    "a kernel cannot call `{path}`; put a constant expression in `const {{ .. }}`"
                )),
                None => refuse(format!(
                    "a kernel cannot call `{name}`, as it is not marked; put `#[nestrel::helper]` before it"
                )),
            };
        };

        let mut classes = match (&asked[0], self.in_library()) {
            (_, true) => vec![&**owner],
            (Fact { declaration: Some(it), .. }, _) => it.classes.to_vec(),
            (fact, _) if kind_named(fact.name).is_some() => vec!["Scalar"],
            _ => Vec::new(),
        };
        classes.push("Any");
        match self.library_function(&classes, name).filter(|it| it.receiver.is_none()) {
            Some(function) => self.call_library(function, arguments, asked),
            None if arguments.is_empty() => self.unknown(
                name,
                asked[0].declaration.map_or(Class::Other, |it| Class::Record(Some(it))),
            ),
            None => {
                let receiver = arguments.remove(0);
                let is_users =
                    asked[0].declaration.filter(|it| it.classes.is_empty() && !self.in_library());
                let class = self.behind(&receiver)?.class();
                if let Some(it) = is_users.filter(
                    |it| !matches!(class, Class::Record(Some(other)) if other.name == it.name),
                ) {
                    return self.unknown(name, Class::Record(Some(it)));
                }
                self.method(&receiver.into(), true, name, asked, &mut |_| {
                    Ok(std::mem::take(&mut arguments))
                })
            }
        }
    }
}
