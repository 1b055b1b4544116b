//! `for` and `while`.

use std::rc::Rc;

use nestrel_dsl::builder::record::{Kind, Num, Steps};
use nestrel_dsl::ir::{Index, MAX_COUNT, Mapping};
use nestrel_syntax::{Expr, ExprKind, Loop, Position, Test};

use super::patterns::Mode;
use super::places::Class;
use super::{Callable, Flow, Interpreter, Stop, reached, refuse};
use crate::library;
use crate::value::*;

/// The name and the attributes of a loop.
pub struct Request {
    each: &'static Loop,
    tile: Vec<usize>,
}

impl Interpreter<'_> {
    /// Records a loop, and does so again for as long as its body changes the form of an outer variable.
    pub fn repeat(
        &mut self,
        name: &str,
        steps: &Steps,
        body: &mut dyn FnMut(&mut Self, Num) -> Flow<()>,
    ) -> Flow<()> {
        let at = self.recorder.caller;
        loop {
            let counter = self.recorder.begin_loop(name, steps.clone())?;
            reached(body(self, counter))?;
            self.recorder.caller = at;
            if self.stale.take_if(|frame| *frame >= self.recorder.depth()).is_none() {
                return Ok(self.recorder.end_loop()?);
            }
            self.recorder.discard();
        }
    }

    /// A range under any `rev` and `step_by`.
    fn steps(&mut self, expr: &'static Expr) -> Flow<Option<Steps>> {
        match &*expr.kind {
            ExprKind::Range(range) if let Some(start) = &range.start => {
                let start = self.value(start)?;
                let end = range.end.as_ref().map(|it| self.value(it)).transpose()?;
                let [start, last] = self.numbers(&start, end.as_ref().unwrap_or(&start))?;
                Ok(Some(Steps::new(
                    start.kind,
                    start.index(),
                    end.map(|_| last.index() + i128::from(range.inclusive)),
                )))
            }
            ExprKind::Method { receiver, callee, arguments }
                if matches!(&*callee.name, "rev" | "step_by") =>
            {
                let Some(mut steps) = self.steps(receiver)? else { return Ok(None) };
                let step = arguments.first().map(|it| self.index(it)).transpose()?;
                self.locate(expr.at);
                match step {
                    Some(step) => self.recorder.step_by(&mut steps, step),
                    None => steps.reverse()?,
                }
                Ok(Some(steps))
            }
            _ => Ok(None),
        }
    }

    /// As [`Interpreter::repeat`], for the loop that the user's `for` has become.
    fn requested(
        &mut self,
        name: &str,
        mut steps: Steps,
        body: &mut dyn FnMut(&mut Self, Num) -> Flow<()>,
    ) -> Flow<()> {
        let request = self.request.take();
        for (attribute, tile) in
            request.iter().flat_map(|it| it.each.attributes.iter().map(|name| (name, &it.tile)))
        {
            match &**attribute {
                "tile" => steps.tile(tile)?,
                "unroll" => steps.hints.unroll = true,
                "parallel" => steps.map(Mapping::Parallel)?,
                "serial" => steps.map(Mapping::Serial)?,
                "blocks" => steps.map(Mapping::Blocks)?,
                "threads" => steps.map(Mapping::Threads)?,
                _ => steps.map(Mapping::Unordered)?,
            }
        }
        self.repeat(request.map_or(name, |it| &it.each.name), &steps, body)
    }

    pub fn turn(&mut self, each: &'static Loop, item: Value) -> Flow<()> {
        self.bind(&each.pattern, &item.into(), Mode::Move, false)?;
        self.place(&each.body).map(drop)
    }

    pub fn for_loop(&mut self, at: Position, each: &'static Loop) -> Flow<()> {
        let steps = self.steps(&each.over)?;
        let over = if steps.is_none() { Some(self.value(&each.over)?) } else { None };
        self.locate(at);
        if !self.in_library() {
            let size = |it| self.index(it).map(|it| it.as_constant().unwrap_or(0) as usize);
            self.request =
                Some(Request { tile: each.tile.iter().map(size).collect::<Flow<_>>()?, each });
            self.locate(at);
        }
        let Some(over) = over else {
            return self.requested(
                &each.name,
                steps.expect("it is one or the other"),
                &mut |this, counter| this.turn(each, counter.into()),
            );
        };
        let place = self.behind(&over)?;
        if matches!(place.class(), Class::Record(Some(_)))
            && let parts = self.parts(&place)?
            && parts.is_list()
        {
            self.request = None;
            for element in parts.fields() {
                let item = if let Value::Reference(_) = over {
                    Value::Reference(element.clone())
                } else {
                    self.load(element)?
                };
                self.turn(each, item)?;
            }
            return Ok(());
        }
        let iterator = self.iterator(over)?;
        self.for_each(
            &iterator,
            &Value::Function(Rc::new(Callable::Turn(each, self.scope.clone()))),
        )
    }

    /// Calls `body` with each item of one of the library's iterators.
    pub fn for_each(&mut self, iterator: &Value, body: &Value) -> Flow<()> {
        let place = Place::from(iterator.clone().frozen());
        let is_indexed =
            self.method_named(&place, "is_indexed", Vec::new()).and_then(|it| self.number(&it))?;
        if known_bool(&is_indexed) != Some(true) {
            return self.method_named(&place, "each", vec![body.clone()]).map(drop);
        }
        let size =
            self.method_named(&place, "size", Vec::new()).and_then(|it| self.number(&it))?.index();
        let end = Some(size).filter(|it| it.as_constant().is_none_or(|it| it < MAX_COUNT / 4));
        self.requested("item", Steps::new(Kind::USIZE, Index::ZERO, end), &mut |this, position| {
            let item = this.method_named(&place, "item", vec![position.into()])?;
            this.apply(body, vec![item]).map(drop)
        })
    }

    /// `IntoIterator::into_iter`
    pub fn iterator(&mut self, value: Value) -> Flow<Value> {
        let (place, is_borrowed) =
            (self.behind(&value.clone().frozen())?, matches!(value, Value::Reference(_)));
        match place.class() {
            Class::Record(Some(it)) if it.classes.contains(&"Iterator") && !is_borrowed => {
                Ok(value)
            }
            Class::Record(Some(it))
                if it.classes.contains(&"Iterator") || (it.method)("next").is_some() =>
            {
                Ok(library::record("Pull", vec![value]))
            }
            Class::Record(Some(it))
                if let (Some(source), false) = ((it.method)("into_iter"), is_borrowed) =>
            {
                self.call_source(source, vec![value]).and_then(|inner| self.iterator(inner))
            }
            Class::Record(Some(it)) if it.classes.is_empty() => refuse(format!(
                "a kernel cannot iterate over `{}`; mark its `impl Iterator`, or call `iter` on its array",
                it.name
            )),
            _ => {
                let borrowed = self.method_named(&place, "iter", Vec::new())?;
                Ok(if is_borrowed { borrowed } else { library::record("Copied", vec![borrowed]) })
            }
        }
    }

    pub fn while_loop(&mut self, tests: &'static [Test], body: &'static Expr) -> Flow<Value> {
        let exit = self.scope.targets.last().map(|it| it.1.clone());
        self.requested("loop", Steps::new(Kind::USIZE, Index::ZERO, None), &mut |this, _| {
            for test in tests {
                let exit = exit.as_ref().expect("a `while` is in a block");
                let Some(guard) = this.guard(test)? else {
                    return this.leave(exit, &Value::unit());
                };
                if guard.known().is_none() {
                    this.begin_if(&guard.holds)?;
                    this.recorder.begin_else()?;
                    reached(this.leave::<()>(exit, &Value::unit()))?;
                    this.recorder.end_if();
                }
                this.bind_guarded(&guard)?;
            }
            this.place(body).map(drop)
        })?;
        Err(Stop::Diverged)
    }
}
