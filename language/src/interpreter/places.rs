//! Reading, writing and taking apart places of any kind.

use std::rc::Rc;

use nestrel_dsl::builder::record::Num;
use nestrel_dsl::ir::Op;
use nestrel_syntax::{Dialect, Member};

use super::{Flow, Interpreter, Stop, refuse};
use crate::value::*;

/// What a place holds, as far as methods and patterns care.
#[derive(Clone, Copy)]
pub enum Class {
    Scalar,
    Array,
    Record(Option<Declared>),
    Reference,
    Other,
}

impl Place {
    pub fn class(&self) -> Class {
        let of_value = |value: &Value| match value {
            Value::Number(_) | Value::Open(_) => Class::Scalar,
            Value::Record(parts) => Class::Record(parts.declaration),
            Value::Array(_) => Class::Array,
            Value::Reference(_) => Class::Reference,
            Value::Function(_) | Value::Text(_) => Class::Other,
        };
        let of_array = |array: &Array| match array.home.as_ref().map(|it| &*it.node) {
            _ if array.rank() > 0 => Class::Array,
            Some(Node::Record(parts)) => Class::Record(parts.declaration),
            _ => Class::Scalar,
        };
        match self {
            Self::Fixed(value) => of_value(value),
            Self::Memory(array) => of_array(array),
            Self::Choice(choice) => choice.1[0].class(),
            Self::Variable(variable) => match &*variable.content.borrow() {
                Content::Empty => Class::Other,
                Content::Known(value) => of_value(value),
                Content::Memory(array) => of_array(array),
                Content::Parts(parts) => Class::Record(parts.declaration),
                Content::Pointer(..) => Class::Reference,
            },
        }
    }

    /// The array, unless which one it is depends on data.
    pub fn array(&self) -> Option<Array> {
        match self {
            Self::Memory(array) => Some(array.clone()),
            Self::Variable(it) => {
                if let Content::Memory(array) = &*it.content.borrow() {
                    Some(array.clone())
                } else {
                    None
                }
            }
            _ => None,
        }
    }
}

impl Interpreter<'_> {
    pub fn load(&mut self, place: &Place) -> Flow<Value> {
        match place {
            Place::Fixed(value) => Ok((**value).clone()),
            Place::Memory(array) if array.rank() == 0 => self.read(array),
            Place::Memory(array)
                if array.access == Access::Frozen && self.dialect() != Dialect::Kernel =>
            {
                Ok(Value::Array(array.clone()))
            }
            Place::Memory(array) => self.duplicate(array).map(Value::Array),
            Place::Variable(variable) => self.load_variable(variable, false),
            Place::Choice(_) => self.cases(place, &mut |this, place| this.load(place)),
        }
    }

    /// As [`Interpreter::load`], where the place is not used again.
    pub fn take(&mut self, place: &Place) -> Flow<Value> {
        match place {
            Place::Memory(array) if array.rank() > 0 && array.access != Access::ReadOnly => {
                Ok(Value::Array(array.clone()))
            }
            Place::Variable(variable) => self.load_variable(variable, true),
            _ => self.load(place),
        }
    }

    pub fn store(&mut self, place: &Place, value: &Value) -> Flow<()> {
        match place {
            Place::Memory(array) if array.access == Access::Writable => self.write(array, value),
            Place::Variable(variable) => self.store_variable(variable, value),
            Place::Choice(_) => self
                .cases(place, &mut |this, place| this.store(place, value).map(|()| Value::unit()))
                .map(drop),
            Place::Fixed(held) if matches!(&**held, Value::Record(it) if it.all().next().is_none()) => {
                Ok(())
            }
            _ => refuse(
                "cannot write to this, as it is not mutable; declare a parameter or a view with `&mut`, \
                 and a variable with `let mut`",
            ),
        }
    }

    /// Does `work` on the place, or on each that it may be, in a branch of its own.
    pub fn cases(
        &mut self,
        place: &Place,
        work: &mut dyn FnMut(&mut Self, &Place) -> Flow<Value>,
    ) -> Flow<Value> {
        let Place::Choice(choice) = place else { return work(self, place) };
        let (which, places) = &**choice;
        self.select(
            places.len(),
            &mut |this, at| Ok(this.recorder.apply(Op::Eq, &[which.clone(), count(at as i128)])),
            &mut |this, at| this.cases(&places[at], work),
        )
    }

    /// `*value`
    pub fn dereference(&mut self, value: Value) -> Place {
        if let Value::Reference(place) = value { place } else { value.into() }
    }

    /// The place behind all references.
    pub fn innermost(&mut self, mut place: Place) -> Flow<Place> {
        while let Class::Reference = place.class() {
            let reference = self.load(&place)?;
            place = self.dereference(reference);
        }
        Ok(place)
    }

    pub fn behind(&mut self, value: &Value) -> Flow<Place> {
        self.innermost(value.clone().into())
    }

    /// The value behind all references. An array stays a reference.
    pub fn peeled(&mut self, value: &Value) -> Flow<Value> {
        if !matches!(value, Value::Reference(_)) {
            return Ok(value.clone());
        }
        let place = self.behind(value)?;
        if let Class::Array = place.class() {
            Ok(Value::Reference(place))
        } else {
            self.load(&place)
        }
    }

    pub fn parts(&mut self, place: &Place) -> Flow<Parts<Place>> {
        match place {
            Place::Fixed(value) if let Value::Record(parts) = &**value => {
                Ok(parts.map(|_, it| it.clone().into()))
            }
            Place::Memory(array) if matches!(place.class(), Class::Record(_)) => {
                self.fields_in_memory(array)
            }
            Place::Variable(variable)
                if let Content::Parts(parts) = &*variable.content.borrow() =>
            {
                Ok(parts.clone())
            }
            Place::Variable(variable) if matches!(*variable.content.borrow(), Content::Empty) => {
                Err(Stop::Diverged)
            }
            Place::Choice(choice) => {
                let all = choice.1.iter().map(|it| self.parts(it)).collect::<Flow<Vec<_>>>()?;
                let mut widest = all[0].clone();
                for (variant, fields) in widest.variants.iter_mut().enumerate() {
                    *fields = all.iter().find_map(|it| it.variants[variant].clone());
                }
                Ok(widest.map(|at, usual| {
                    let part = |it: &Parts<Place>| {
                        at.map_or(it.tag.clone(), |(variant, at)| {
                            Some(it.variants[variant].as_ref()?[at].clone())
                        })
                    };
                    Place::Choice(Rc::new((
                        choice.0.clone(),
                        all.iter().map(|it| part(it).unwrap_or(usual.clone())).collect(),
                    )))
                }))
            }
            _ => refuse(
                "this has no fields that a kernel knows; declare its type in `gpu_kernel!`, or under `#[nestrel::kernel]`",
            ),
        }
    }

    pub fn field(&mut self, place: Place, member: &Member) -> Flow<Place> {
        let place = self.innermost(place)?;
        let parts = self.parts(&place)?;
        if let Some(field) = parts.position(0, member).and_then(|at| parts.fields().get(at)) {
            return Ok(field.clone());
        }
        match self.dereferenced(&place)? {
            Some(inner) => self.field(inner, member),
            None => refuse(format!("a kernel does not know this field of `{}`", parts.name())),
        }
    }

    /// What the user's `Deref` gives.
    pub fn dereferenced(&mut self, place: &Place) -> Flow<Option<Place>> {
        let Class::Record(Some(declaration)) = place.class() else { return Ok(None) };
        let Some(source) = (declaration.method)("deref") else { return Ok(None) };
        let inner = self.call_source(source, vec![Value::Reference(place.clone())])?;
        Ok(Some(self.dereference(inner)))
    }

    /// The discriminant of an enum.
    pub fn tag(&mut self, parts: &Parts<Place>) -> Flow<Num> {
        let Some(declaration) = parts.declaration else { return refuse("a tuple has no variants") };
        let Some(tag) = &parts.tag else {
            return Ok(Num::new(declaration.tag_kind(), declaration.tag(0)));
        };
        let mut tag = self.load(tag).and_then(|it| self.number(&it))?;
        if tag.kind == declaration.tag_kind() {
            return Ok(tag);
        }
        // Only the lowest byte of an `Option`'s tag is sure to be part of it.
        if declaration.classes == ["Option"] {
            tag = self.recorder.cast(&tag, nestrel_dsl::builder::record::Kind::of::<u8>());
        }
        Ok(self.recorder.cast(&tag, declaration.tag_kind()))
    }

    /// Whether the enum with this discriminant is that variant.
    pub fn is_variant(&mut self, declaration: Declared, tag: &Num, variant: usize) -> Num {
        let discriminant = declaration.variants[variant].discriminant;
        let made = self.tags.iter().rev().take(8).find(|it| it.0 == *tag);
        match made.and_then(|it| it.1.iter().find(|it| it.0 == discriminant)) {
            Some((_, holds)) => holds.clone(),
            None => self
                .recorder
                .apply(Op::Eq, &[tag.clone(), Num::new(tag.kind, declaration.tag(variant))]),
        }
    }
}
