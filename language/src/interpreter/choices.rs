//! Branches, and blocks that can be left early.

use std::cell::Cell;
use std::rc::Rc;

use nestrel_dsl::builder::record::{Num, Target};
use nestrel_dsl::ir::Op;
use nestrel_syntax::{self as tree, Arm, Choice, Pattern, Test};

use super::patterns::{Mode, is_plain};
use super::{Exit, Flow, Interpreter, Stop, reached, refuse};
use crate::value::*;

/// With more arms than this each leaves a block, where otherwise each would nest in the last.
const MAX_NESTED_ARMS: usize = 16;

/// A test that has been made, but whose names are not bound yet.
pub struct Guard {
    pub holds: Num,
    /// Whether a constant outcome needs no branch.
    is_decided_early: bool,
    pub unbound: Option<(&'static Pattern, Place, Mode)>,
}

impl Guard {
    pub fn known(&self) -> Option<bool> {
        known_bool(&self.holds).filter(|_| self.is_decided_early)
    }
}

type Then<'a, 'r> = dyn FnMut(&mut Interpreter<'r>, Value) -> Flow<Value> + 'a;

impl<'r> Interpreter<'r> {
    /// Records `body` in the block that `begin` opens.
    pub(super) fn block_from(
        &mut self,
        begin: impl FnOnce(&mut Self) -> Flow<Target>,
        body: impl FnOnce(&mut Self, &Rc<Exit>) -> Flow<Value>,
    ) -> Flow<Value> {
        let manner = Manner {
            is_eager: true,
            is_optional: false,
            result: Some(self.recorder.program.arrays.len()),
        };
        let result = self.empty_variable("value", manner);
        let exit = Rc::new(Exit { target: begin(self)?, result, is_used: Cell::new(false) });
        let value = reached(body(self, &exit))?;
        if let (Some(value), true) = (&value, exit.is_used.get()) {
            self.store(&exit.result, value)?;
        }
        self.recorder.end_block(None);
        if exit.is_used.get() { self.take(&exit.result) } else { value.ok_or(Stop::Diverged) }
    }

    pub(super) fn block(
        &mut self,
        body: impl FnOnce(&mut Self, &Rc<Exit>) -> Flow<Value>,
    ) -> Flow<Value> {
        self.block_from(|this| Ok(this.recorder.begin_block()?), body)
    }

    pub(super) fn with_target(
        &mut self,
        target: tree::Target,
        exit: &Rc<Exit>,
        body: impl FnOnce(&mut Self) -> Flow<Value>,
    ) -> Flow<Value> {
        self.scope.targets.push((target, exit.clone()));
        let value = body(self);
        self.scope.targets.pop();
        value
    }

    pub fn labelled(
        &mut self,
        target: tree::Target,
        body: impl FnOnce(&mut Self) -> Flow<Value>,
    ) -> Flow<Value> {
        self.block(|this, exit| this.with_target(target, exit, body))
    }

    pub(super) fn leave<T>(&mut self, exit: &Exit, value: &Value) -> Flow<T> {
        self.store(&exit.result, value)?;
        exit.is_used.set(true);
        self.recorder.exit(exit.target, &[]);
        Err(Stop::Diverged)
    }

    pub fn leave_for<T>(&mut self, target: tree::Target, value: &Value) -> Flow<T> {
        let exit = self
            .scope
            .targets
            .iter()
            .rfind(|it| it.0 == target)
            .expect("the macro has found it")
            .1
            .clone();
        self.leave(&exit, value)
    }

    pub fn begin_if(&mut self, holds: &Num) -> Flow<()> {
        let condition = self.condition(holds);
        Ok(self.recorder.begin_if(condition)?)
    }

    pub fn when(&mut self, holds: &Num, then: &mut dyn FnMut(&mut Self) -> Flow<()>) -> Flow<()> {
        if let Some(known) = known_bool(holds) {
            return if known { then(self) } else { Ok(()) };
        }
        self.begin_if(holds)?;
        reached(then(self))?;
        self.recorder.end_if();
        Ok(())
    }

    /// The value of the first of `count` cases whose test holds, or else of the last.
    pub fn select(
        &mut self,
        count: usize,
        test: &mut dyn FnMut(&mut Self, usize) -> Flow<Num>,
        case: &mut dyn FnMut(&mut Self, usize) -> Flow<Value>,
    ) -> Flow<Value> {
        self.block(|this, exit| {
            for at in 0..count - 1 {
                let holds = test(this, at)?;
                if known_bool(&holds) == Some(true) {
                    return case(this, at);
                }
                this.when(&holds, &mut |this| {
                    case(this, at).and_then(|value| this.leave(exit, &value))
                })?;
            }
            case(this, count - 1)
        })
    }

    /// `value?`
    pub fn tried(&mut self, value: Value, target: tree::Target) -> Flow<Value> {
        let parts = self.parts(&value.into())?;
        let (Some(declaration), "Option" | "Result") = (parts.declaration, parts.name()) else {
            return refuse("a kernel has `?` for `Option` and `Result`");
        };
        let (failure, tag) = (usize::from(parts.name() == "Result"), self.tag(&parts)?);
        if let Some(fields) = &parts.variants[failure] {
            let fails = self.is_variant(declaration, &tag, failure);
            self.when(&fails, &mut |this| {
                let fields = fields.iter().map(|it| this.take(it)).collect::<Flow<_>>()?;
                this.leave_for(target, &Value::variant(declaration, failure, fields))
            })?;
        }
        parts.variants[1 - failure]
            .as_ref()
            .map_or(Err(Stop::Diverged), |fields| self.take(&fields[0]))
    }

    /// Tests a pattern. Gives `None` where it cannot match.
    pub fn guard_of(
        &mut self,
        pattern: &'static Pattern,
        (place, mode): (Place, Mode),
    ) -> Flow<Option<Guard>> {
        let is_plain =
            is_plain(pattern) && !matches!(place.class(), super::places::Class::Record(Some(_)));
        if is_plain {
            self.bind(pattern, &place, mode, false)?;
        }
        let (holds, is_decided_early) =
            (self.matches(pattern, &place)?, self.in_library() || !is_plain);
        Ok(holds.map(|holds| Guard {
            holds,
            is_decided_early,
            unbound: (!is_plain).then_some((pattern, place, mode)),
        }))
    }

    pub fn guard(&mut self, test: &'static Test) -> Flow<Option<Guard>> {
        let guard = match test {
            Test::Holds(expr) => {
                let holds = self.value(expr).and_then(|it| self.number(&it))?;
                Some(Guard { holds, is_decided_early: self.in_library(), unbound: None })
            }
            Test::Matches(pattern, expr) => self
                .subject(expr, [pattern].into_iter(), true)
                .and_then(|it| self.guard_of(pattern, it))?,
        };
        Ok(guard.filter(|it| it.known() != Some(false)))
    }

    pub fn bind_guarded(&mut self, guard: &Guard) -> Flow<()> {
        guard
            .unbound
            .as_ref()
            .map_or(Ok(()), |(pattern, place, mode)| self.bind(pattern, place, *mode, false))
    }

    fn under(&mut self, guard: &Guard, body: &mut dyn FnMut(&mut Self) -> Flow<()>) -> Flow<()> {
        if guard.known() == Some(true) {
            return self.bind_guarded(guard).and_then(|()| body(self));
        }
        self.begin_if(&guard.holds)?;
        reached(self.bind_guarded(guard).and_then(|()| body(self)))?;
        self.recorder.end_if();
        Ok(())
    }

    /// Records `body` under a branch for each test.
    pub fn guarded(
        &mut self,
        tests: &'static [Test],
        body: &mut dyn FnMut(&mut Self) -> Flow<()>,
    ) -> Flow<()> {
        let Some((first, rest)) = tests.split_first() else { return body(self) };
        self.guard(first)?
            .map_or(Ok(()), |guard| self.under(&guard, &mut |this| this.guarded(rest, body)))
    }

    /// The test of an arm that has at most one `Test`. rustc has made sure that the last arm matches.
    fn arm_guard(
        &mut self,
        arm: &'static Arm,
        subject: Option<&(Place, Mode)>,
        is_last: bool,
    ) -> Flow<Option<Guard>> {
        let certain = |unbound| Guard { holds: boolean(true), is_decided_early: true, unbound };
        let Some(subject) = subject else {
            return arm.tests.first().map_or(Ok(Some(certain(None))), |it| self.guard(it));
        };
        if is_last && arm.tests.is_empty() {
            let is_possible =
                is_plain(&arm.pattern) || self.matches(&arm.pattern, &subject.0)?.is_some();
            return Ok(
                is_possible.then(|| certain(Some((&arm.pattern, subject.0.clone(), subject.1))))
            );
        }
        let Some(mut guard) = self.guard_of(&arm.pattern, subject.clone())? else {
            return Ok(None);
        };
        if let [Test::Holds(expr)] = &arm.tests[..] {
            let further = |this: &mut Self| {
                this.bind_guarded(&guard)
                    .and_then(|()| this.value(expr))
                    .and_then(|it| this.number(&it))
            };
            guard.holds = if known_bool(&guard.holds) == Some(true) {
                further(self)?
            } else {
                self.lazily(Op::And, &guard.holds, further)?
            };
        }
        Ok(Some(guard).filter(|it| it.known() != Some(false)))
    }

    /// Takes the first arm whose tests hold, and goes on with `then` in it.
    pub fn choice(&mut self, choice: &'static Choice, then: &mut Then<'_, 'r>) -> Flow<Value> {
        let subject = choice
            .subject
            .as_ref()
            .map(|it| self.subject(it, choice.arms.iter().map(|it| &it.pattern), true))
            .transpose()?;
        let is_simple = |arm: &Arm| {
            matches!(arm.tests[..], [] | [Test::Holds(_)])
                || subject.is_none() && arm.tests.len() == 1
        };
        let is_nested = choice.arms.len() <= MAX_NESTED_ARMS
            && choice.arms.iter().all(|it| it.exists.is_none() && is_simple(it));
        self.block(|this, exit| {
            let (mut open, mut is_first, mut ends) = (0, true, false);
            for (position, arm) in choice.arms.iter().enumerate() {
                if !this.exists(arm.exists) {
                    continue;
                }
                this.locate(arm.at);
                let mut body = |this: &mut Self| {
                    let value = if choice.valued {
                        this.value(&arm.body)?
                    } else {
                        this.place(&arm.body).map(|_| Value::unit())?
                    };
                    then(this, value)
                };
                if !is_simple(arm) {
                    let guard = subject.clone().map_or(
                        Ok(Some(Guard {
                            holds: boolean(true),
                            is_decided_early: true,
                            unbound: None,
                        })),
                        |it| this.guard_of(&arm.pattern, it),
                    )?;
                    let mut taken =
                        |this: &mut Self| body(this).and_then(|value| this.leave(exit, &value));
                    guard.map_or(Ok(()), |guard| {
                        this.under(&guard, &mut |this| this.guarded(&arm.tests, &mut taken))
                    })?;
                    is_first = false;
                    continue;
                }
                let is_last = position + 1 == choice.arms.len() && arm.exists.is_none();
                let Some(guard) =
                    reached(this.arm_guard(arm, subject.as_ref(), is_last))?.flatten()
                else {
                    continue;
                };
                let is_certain = guard.known() == Some(true);
                if is_certain && is_first {
                    return this.bind_guarded(&guard).and_then(|()| body(this));
                }
                is_first = false;
                if !is_certain {
                    this.begin_if(&guard.holds)?;
                }
                if let Some(value) = reached(this.bind_guarded(&guard).and_then(|()| body(this)))? {
                    if choice.valued || !is_nested {
                        reached(this.leave::<()>(exit, &value))?;
                    } else {
                        ends = true;
                    }
                }
                if is_certain {
                    break;
                } else if is_nested {
                    this.recorder.begin_else()?;
                    open += 1;
                } else {
                    this.recorder.end_if();
                }
            }
            (0..open).for_each(|_| this.recorder.end_if());
            if ends { Ok(Value::unit()) } else { Err(Stop::Diverged) }
        })
    }
}
