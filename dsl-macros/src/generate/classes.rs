//! Finds the literals that must take a type of which Rust has no literals.
//!
//! rustc types `0.5` as `f32` or `f64`, and falls back to `f64`; a literal of any float type would
//! have no fallback. So expressions that must have one type are put in one class, and only a
//! literal whose class meets a generic or half-precision type is made flexible.

use syn::Type;

use crate::parse::{Scalars, is_primitive};

/// The class of a scalar or of an array's elements, or those of a tuple's fields.
#[derive(Clone)]
pub enum Class {
    One(usize),
    Tuple(Vec<Class>),
}

impl Class {
    pub const UNIT: Self = Self::Tuple(Vec::new());
}

/// What a class is known to meet, from least to most telling.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Meets {
    Nothing,
    /// A constant or a call, whose type is declared elsewhere.
    Foreign,
    /// A type that is not primitive.
    Generic,
}

/// A union-find forest.
#[derive(Default)]
pub struct Classes(Vec<(usize, Meets)>);

impl Classes {
    pub fn fresh(&mut self, meets: Meets) -> Class {
        self.0.push((self.0.len(), meets));
        Class::One(self.0.len() - 1)
    }

    pub fn of_type(&mut self, ty: &Type) -> Class {
        self.fresh(match ty {
            Type::Group(inner) => return self.of_type(&inner.elem),
            Type::Path(ty)
                if ty.path.get_ident().is_none_or(|name| !is_primitive(&name.to_string())) =>
            {
                Meets::Generic
            }
            _ => Meets::Nothing,
        })
    }

    pub fn of_scalars(&mut self, ty: &Scalars) -> Class {
        match ty {
            Scalars::One(ty) => self.of_type(ty),
            Scalars::Tuple(all) => Class::Tuple(all.iter().map(|ty| self.of_scalars(ty)).collect()),
        }
    }

    fn root(&mut self, mut id: usize) -> usize {
        while self.0[id].0 != id {
            self.0[id].0 = self.0[self.0[id].0].0;
            id = self.0[id].0;
        }
        id
    }

    pub fn unify(&mut self, a: &Class, b: &Class) {
        match (a, b) {
            (&Class::One(a), &Class::One(b)) => {
                let (a, b) = (self.root(a), self.root(b));
                self.0[a].1 = self.0[a].1.max(self.0[b].1);
                self.0[b].0 = a;
            }
            (Class::Tuple(a), Class::Tuple(b)) => {
                a.iter().zip(b).for_each(|(a, b)| self.unify(a, b))
            }
            (whole @ Class::One(_), Class::Tuple(fields))
            | (Class::Tuple(fields), whole @ Class::One(_)) => {
                for (position, field) in fields.iter().enumerate() {
                    let part = self.field(whole, position);
                    self.unify(field, &part);
                }
            }
        }
    }

    pub fn field(&mut self, tuple: &Class, position: usize) -> Class {
        let meets = match *tuple {
            Class::Tuple(ref fields) if position < fields.len() => return fields[position].clone(),
            Class::Tuple(_) => Meets::Nothing,
            Class::One(id) => self.meets(id),
        };
        self.fresh(meets)
    }

    fn meets(&mut self, id: usize) -> Meets {
        let root = self.root(id);
        self.0[root].1
    }

    /// Whether each class is flexible, in the order of their making; `None` if none is.
    pub fn flexible(mut self) -> Option<Vec<bool>> {
        let all: Vec<_> = (0..self.0.len()).map(|id| self.meets(id)).collect();
        all.contains(&Meets::Generic).then(|| all.iter().map(|&m| m != Meets::Nothing).collect())
    }
}
