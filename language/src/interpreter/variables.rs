//! Variables, which hold what is known while the kernel is built until they have to hold more.
//!
//! A number gets memory when two ways give it different values, an enum the fields of a variant when one
//! is stored, and a reference its subscripts when they differ. That memory is made where the variable
//! was declared. A loop that has already used the variable in its earlier form is recorded again.

use std::cell::RefCell;
use std::rc::Rc;

use nestrel_dsl::builder::record::Num;
use nestrel_dsl::ir::{Origin, Scalar};

use super::{Flow, Interpreter, Stop, refuse};
use crate::value::*;

fn is_same(a: &Place, b: &Place) -> bool {
    match (a, b) {
        (Place::Memory(a), Place::Memory(b)) => a.is_like(b),
        (Place::Variable(a), Place::Variable(b)) => Rc::ptr_eq(a, b),
        _ => false,
    }
}

impl Variable {
    fn part(&self, name: String, manner: Manner) -> Place {
        Place::Variable(Rc::new(Self {
            frame: self.frame,
            name,
            manner,
            content: RefCell::new(Content::Empty),
        }))
    }

    fn lazy_part(&self) -> Place {
        self.part(self.name.clone(), Manner { is_eager: false, is_optional: true, ..self.manner })
    }

    fn set(&self, content: Content) {
        *self.content.borrow_mut() = content;
    }
}

impl Interpreter<'_> {
    pub fn empty_variable(&mut self, name: &str, manner: Manner) -> Place {
        let (frame, content) = (self.recorder.depth(), RefCell::new(Content::Empty));
        Place::Variable(Rc::new(Variable { frame, name: name.into(), manner, content }))
    }

    pub fn variable(&mut self, name: &str, value: &Value, is_eager: bool) -> Flow<Place> {
        let place = self.empty_variable(name, Manner { is_eager, ..Manner::default() });
        self.store(&place, value).map(|()| place)
    }

    pub fn load_variable(&mut self, variable: &Variable, is_last: bool) -> Flow<Value> {
        let load = |this: &mut Self, place: &Place| {
            if is_last { this.take(place) } else { this.load(place) }
        };
        let content = variable.content.borrow().clone();
        match content {
            Content::Empty => Err(Stop::Diverged),
            Content::Known(value) => Ok(value),
            Content::Memory(array) => load(self, &Place::Memory(array)),
            Content::Parts(parts) => parts.try_map(|_, it| load(self, it)).map(Value::from),
            Content::Pointer(which, targets) => {
                let which = self.load(&which).and_then(|it| self.number(&it))?;
                let mut target =
                    |(place, integers): &(Place, Vec<Place>)| {
                        let Place::Memory(array) = place else { return Ok(place.clone()) };
                        let integers =
                            integers.iter().map(|it| self.load(it).and_then(|it| self.number(&it)));
                        let mut integers = integers.collect::<Flow<Vec<_>>>()?.into_iter();
                        Ok(Place::Memory(array.mapped(&mut |_| {
                            integers.next().expect("each has been stored").index()
                        })))
                    };
                Ok(Value::Reference(match which.constant() {
                    Some(known) => target(&targets[known.as_int() as usize])?,
                    None => Place::Choice(Rc::new((
                        which,
                        targets.iter().map(target).collect::<Flow<_>>()?,
                    ))),
                }))
            }
        }
    }

    /// Whether what is recorded now runs whenever the variable's declaration does.
    fn is_beside(&self, variable: &Variable) -> bool {
        variable.manner.result.is_none() && variable.frame >= self.recorder.depth()
    }

    fn note_change(&mut self, variable: &Variable) {
        if let (Some(frame), None) =
            (self.recorder.loop_inside(variable.frame), variable.manner.result)
        {
            self.stale = Some(self.stale.map_or(frame, |other| other.min(frame)));
        }
    }

    /// Does `work` where the variable was declared, ahead of what is open there.
    fn ahead<R>(&mut self, variable: &Variable, work: impl FnOnce(&mut Self) -> R) -> R {
        let inner = self.recorder.set_aside(variable.frame);
        let result = work(self);
        self.recorder.resume(inner);
        result
    }

    /// Gives a number its memory.
    fn make_room(&mut self, variable: &Variable, like: &Num, first: Option<Num>) -> Flow<Array> {
        let window = self.ahead(variable, |this| {
            let window = this.recorder.temporary(&variable.name, like.kind, Vec::new())?;
            first.inspect(|first| this.recorder.write(&window, &[], first));
            Flow::Ok(window)
        })?;
        let array = Array::plain(window, Access::Writable);
        variable.set(Content::Memory(array.clone()));
        Ok(array)
    }

    pub fn store_variable(&mut self, variable: &Variable, value: &Value) -> Flow<()> {
        let (content, manner) = (variable.content.borrow().clone(), variable.manner);
        let (is_beside, first_var) =
            (self.is_beside(variable), self.recorder.first_var_inside(variable.frame));
        if matches!(content, Content::Empty) {
            self.note_change(variable);
        }
        match (content, value) {
            (Content::Memory(array), _) => self.write(&array, value),
            (Content::Empty, Value::Number(_) | Value::Open(_)) => {
                let number = self.number(value)?;
                if !manner.is_eager && (is_beside || number.is_older(first_var)) {
                    variable.set(Content::Known(number.into()));
                    return Ok(());
                }
                let zero = Num::from_scalar(number.kind, Scalar::zero(number.kind.ty));
                let is_read_early = !is_beside && (manner.is_optional || manner.result.is_none());
                let array = self.make_room(variable, &number, is_read_early.then_some(zero))?;
                self.write(&array, &number.into())
            }
            (Content::Known(Value::Number(old)), _) => {
                let new = self.beside(value, old.kind)?;
                if is_beside || new == old {
                    variable.set(Content::Known(new.into()));
                    return Ok(());
                }
                self.note_change(variable);
                let array = self.make_room(variable, &new, Some(old))?;
                self.write(&array, &new.into())
            }
            (Content::Empty, Value::Array(array)) => {
                let own = match is_beside {
                    true if array.access == Access::Writable => array.clone(),
                    true => self.duplicate(array)?,
                    false => {
                        if array
                            .window
                            .shape
                            .iter()
                            .any(|it| !count(it.clone()).is_older(first_var))
                        {
                            return refuse(
                                "the length of this array is known only inside a branch; make it before",
                            );
                        }
                        let own = self.ahead(variable, |this| {
                            this.allocate(&variable.name, array.window.shape.clone(), &array.node())
                        })?;
                        if manner.is_optional {
                            self.ahead(variable, |this| this.clear(&own))?;
                        }
                        self.write(&own, value).map(|()| own)?
                    }
                };
                variable.set(Content::Memory(self.renamed(&own, &variable.name)));
                Ok(())
            }
            (Content::Empty, Value::Record(parts)) => {
                let (tag, variants) = (
                    parts.tag.as_ref().map(|_| variable.lazy_part()),
                    vec![None; parts.variants.len()],
                );
                self.store_parts(
                    variable,
                    Parts { declaration: parts.declaration, tag, variants },
                    parts,
                )
            }
            (Content::Parts(own), Value::Record(parts)) => self.store_parts(variable, own, parts),
            (Content::Empty | Content::Known(_), _) if is_beside => {
                variable.set(Content::Known(value.clone()));
                Ok(())
            }
            (
                content @ (Content::Empty | Content::Known(Value::Reference(_))),
                Value::Reference(to),
            ) => {
                self.note_change(variable);
                variable.set(Content::Pointer(variable.lazy_part(), Vec::new()));
                if let Content::Known(Value::Reference(old)) = content {
                    self.ahead(variable, |this| this.point(variable, &old))?;
                }
                self.point(variable, to)
            }
            (Content::Pointer(..), Value::Reference(to)) => self.point(variable, to),
            (Content::Empty, _) => {
                variable.set(Content::Known(value.clone()));
                Ok(())
            }
            (Content::Known(Value::Function(old)), Value::Function(new))
                if Rc::ptr_eq(&old, new) =>
            {
                Ok(())
            }
            (Content::Known(Value::Text(old)), Value::Text(new)) if old == *new => Ok(()),
            _ => refuse(
                "a kernel cannot choose among functions or strings while it runs; choose an enum, and `match` on it",
            ),
        }
    }

    fn store_parts(
        &mut self,
        variable: &Variable,
        mut own: Parts<Place>,
        parts: &Parts<Value>,
    ) -> Flow<()> {
        let manner = Manner {
            is_optional: variable.manner.is_optional || own.tag.is_some(),
            ..variable.manner
        };
        for (variant, fields) in parts.variants.iter().enumerate() {
            if let (Some(fields), None) = (fields, &own.variants[variant]) {
                self.note_change(variable);
                let name = |at| {
                    if manner.result.is_some() {
                        variable.name.clone()
                    } else {
                        own.field_name(&variable.name, variant, at)
                    }
                };
                own.variants[variant] =
                    Some((0..fields.len()).map(|at| variable.part(name(at), manner)).collect());
            }
        }
        variable.set(Content::Parts(own.clone()));
        let stored = parts.try_map(|at, value| match at {
            None => self.store(own.tag.as_ref().expect("both are enums"), value),
            Some((variant, at)) => {
                self.store(&own.variants[variant].as_ref().expect("it was made above")[at], value)
            }
        });
        stored.map(drop)
    }

    /// Makes a variable that is a `Content::Pointer` refer to `to`.
    fn point(&mut self, variable: &Variable, to: &Place) -> Flow<()> {
        if let Place::Choice(_) = to {
            return self
                .cases(to, &mut |this, to| this.point(variable, to).map(|()| Value::unit()))
                .map(drop);
        }
        let Content::Pointer(which, mut targets) = variable.content.borrow().clone() else {
            unreachable!("it is a pointer")
        };
        // What will not outlive the variable, or has no place at all, is copied.
        let is_copied = match to {
            Place::Memory(array) => {
                let id = array.window.array;
                variable.manner.result.is_some_and(|first| id.0 as usize >= first)
                    && self.recorder.program[id].origin == Origin::Temporary
            }
            Place::Variable(it) => it.frame > variable.frame,
            _ => true,
        };
        let is_copy = |it: &Place| matches!(it, Place::Variable(it) if it.name.is_empty());
        let position = targets
            .iter()
            .position(|it| if is_copied { is_copy(&it.0) } else { is_same(&it.0, to) });
        let mut integers = Vec::new();
        if let (Place::Memory(array), false) = (to, is_copied) {
            array.mapped(&mut |index| {
                integers.push(Value::from(count(index.clone())));
                index.clone()
            });
        }
        let position = position.unwrap_or_else(|| {
            let copy = || {
                variable.part(
                    String::new(),
                    Manner { is_eager: false, is_optional: true, ..variable.manner },
                )
            };
            targets.push((
                if is_copied { copy() } else { to.clone() },
                integers.iter().map(|_| variable.lazy_part()).collect(),
            ));
            targets.len() - 1
        });
        variable.set(Content::Pointer(which.clone(), targets.clone()));
        self.store(&which, &count(position as i128).into())?;
        if is_copied {
            let value = self.load(to)?;
            return self.store(&targets[position].0, &value);
        }
        targets[position]
            .1
            .iter()
            .zip(&integers)
            .try_for_each(|(place, value)| self.store(place, value))
    }
}
