//! As much type inference as syntax allows. Expressions that must have one type share a class.
//!
//! rustc checks the expansion in any case, so what is declared elsewhere can stay unknown. This
//! serves two ends:
//!
//! - Mistakes are reported in the user's terms, with no word of the expansion.
//! - rustc types `0.5` as `f32` or `f64` and falls back to `f64`, where a literal of any float type
//!   would have no fallback. So only a literal whose class meets a generic or half-precision type
//!   is made flexible.

use std::collections::HashMap;

use syn::{Generics, Type, TypeParamBound, WherePredicate};

use super::{Spot, source};
use crate::parse::{Holder, Scalars, Ty, is_primitive};

#[derive(Clone)]
pub enum Class {
    /// A scalar; or, for something declared elsewhere, perhaps an array of such or a tuple.
    One(usize),
    Tuple(Vec<Class>),
    Array(usize, Shape),
}

/// An array, an element that has not been read, or a reference to either.
#[derive(Clone, Copy)]
pub struct Shape {
    pub rank: usize,
    pub writable: bool,
    pub reference: bool,
}

impl Class {
    pub const UNIT: Self = Self::Tuple(Vec::new());

    pub fn shape(&self) -> Option<Shape> {
        if let Self::Array(_, shape) = *self { Some(shape) } else { None }
    }

    pub fn element(&self) -> Self {
        if let Self::Array(id, _) = *self { Self::One(id) } else { self.clone() }
    }

    /// A new array of such elements.
    pub fn array(&self, rank: usize) -> Self {
        let Self::One(id) = *self else { return self.clone() };
        Self::Array(id, Shape { rank, writable: true, reference: false })
    }

    /// The class with another shape, if its shape is known.
    pub fn reshaped(&self, change: impl FnOnce(Shape) -> Shape) -> Self {
        if let Self::Array(id, shape) = *self {
            Self::Array(id, change(shape))
        } else {
            self.clone()
        }
    }

    /// The class of the value that is read from a place.
    pub fn read(&self) -> Self {
        match self.shape() {
            Some(Shape { reference: false, rank: 0, .. }) => self.element(),
            Some(Shape { reference: false, rank, .. }) => self.element().array(rank),
            _ => self.clone(),
        }
    }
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

/// What is known of a scalar's type, from least to most.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Known {
    Nothing,
    IntegerLiteral,
    FloatLiteral,
    Named(String),
}

impl std::fmt::Display for Known {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Nothing => f.write_str("a scalar"),
            Self::IntegerLiteral => f.write_str("an integer"),
            Self::FloatLiteral => f.write_str("a float"),
            Self::Named(name) => write!(f, "`{name}`"),
        }
    }
}

/// How a literal is handed to the builder.
#[derive(Clone, Copy)]
pub enum Spelling {
    Plain,
    /// As text, which can become any type.
    Flexible,
    /// With the type that rustc would fall back to. It does so only at the end of a function,
    /// and takes quadratic time over the literals that are open until then.
    Typed(&'static str),
}

/// The size of kernel from which open literals slow rustc down.
const MANY_CLASSES: usize = 500;

struct Node {
    parent: usize,
    meets: Meets,
    known: Known,
}

/// The traits that each of Nestrel's bounds implies.
const IMPLIED: &[(&str, &str)] = &[
    ("Float", "Float Signed Number"),
    ("Integer", "Integer Bitwise Number"),
    ("Signed", "Signed Number"),
    ("Number", "Number"),
    ("Bitwise", "Bitwise"),
    ("Element", ""),
];

/// A union-find forest.
#[derive(Default)]
pub struct Classes {
    nodes: Vec<Node>,
    /// The traits of each generic type. A bound of the user's own may imply any.
    generics: HashMap<String, String>,
    /// Classes that must have a trait, with where and what for.
    needs: Vec<(usize, &'static str, Spot, String)>,
    error: Option<syn::Error>,
}

impl Classes {
    pub fn declare_generics(&mut self, generics: &Generics) {
        let direct = generics.type_params().map(|ty| (ty.ident.to_string(), &ty.bounds));
        let clauses = generics.where_clause.iter().flat_map(|clause| &clause.predicates);
        let clauses = clauses.filter_map(|predicate| match predicate {
            WherePredicate::Type(ty) => Some((source(&ty.bounded_ty), &ty.bounds)),
            _ => None,
        });
        for (name, bounds) in direct.chain(clauses) {
            for bound in bounds {
                let TypeParamBound::Trait(bound) = bound else { continue };
                let is = |name: &str| bound.path.segments.last().is_some_and(|s| s.ident == name);
                let implied = IMPLIED.iter().find(|(name, _)| is(name)).map(|row| row.1);
                let implied = implied.unwrap_or("Float Integer Signed Bitwise Number");
                self.generics.entry(name.clone()).or_default().push_str(implied);
            }
        }
    }

    fn node(&mut self, meets: Meets, known: Known) -> Class {
        self.nodes.push(Node { parent: self.nodes.len(), meets, known });
        Class::One(self.nodes.len() - 1)
    }

    pub fn fresh(&mut self, meets: Meets) -> Class {
        self.node(meets, Known::Nothing)
    }

    pub fn literal(&mut self, known: Known) -> Class {
        self.node(Meets::Nothing, known)
    }

    pub fn named(&mut self, name: &str) -> Class {
        let certain = matches!(name, "f16" | "bf16") || self.generics.contains_key(name);
        match name {
            "_" => self.fresh(Meets::Foreign),
            _ if is_primitive(name) => self.node(Meets::Nothing, Known::Named(name.into())),
            _ if certain => self.node(Meets::Generic, Known::Named(name.into())),
            _ => self.fresh(Meets::Generic),
        }
    }

    pub fn of_type(&mut self, ty: &Type) -> Class {
        self.named(source(ty).trim())
    }

    pub fn of_scalars(&mut self, ty: &Scalars) -> Class {
        ty.class(&mut |ty| self.of_type(ty))
    }

    pub fn of_any(&mut self, ty: &Ty) -> Class {
        ty.class(&mut |ty| self.of_type(ty))
    }

    fn root(&mut self, mut id: usize) -> usize {
        while self.nodes[id].parent != id {
            self.nodes[id].parent = self.nodes[self.nodes[id].parent].parent;
            id = self.nodes[id].parent;
        }
        id
    }

    fn facts(&mut self, id: usize) -> &Node {
        let root = self.root(id);
        &self.nodes[root]
    }

    pub fn is_named(&mut self, class: &Class, name: &str) -> bool {
        matches!(*class, Class::One(id) if self.facts(id).known == Known::Named(name.into()))
    }

    /// Keeps the first mistake.
    pub fn fail(&mut self, spot: Spot, message: impl std::fmt::Display) {
        self.error.get_or_insert_with(|| spot.error(message));
    }

    /// Whether a type can have one of Nestrel's traits.
    fn may_be(&self, known: &Known, family: &str) -> bool {
        let traits = match known {
            Known::Nothing => return true,
            Known::IntegerLiteral => "Integer Bitwise Signed Number",
            Known::FloatLiteral => "Float Signed Number",
            Known::Named(name) => match (self.generics.get(name), &**name) {
                (Some(traits), _) => traits,
                (None, "bool") => "Bitwise",
                (None, name) if name.starts_with('u') => "Integer Bitwise Number",
                (None, name) if name.starts_with('i') => "Integer Bitwise Signed Number",
                (None, _) => "Float Signed Number",
            },
        };
        traits.contains(family)
    }

    /// Demands a trait of the class, for the sake of `what`.
    pub fn need(&mut self, class: &Class, family: &'static str, spot: Spot, what: String) {
        if let Class::One(id) = class.element() {
            self.needs.push((id, family, spot, what));
        }
    }

    /// Gives two expressions, or their elements, one type. `spot` is where `found` stands.
    pub fn unify(&mut self, expected: &Class, found: &Class, spot: Spot) {
        match (&expected.element(), &found.element()) {
            (&Class::One(expected), &Class::One(found)) => self.merge(expected, found, spot),
            (Class::Tuple(expected), Class::Tuple(found)) => {
                if expected.len() != found.len() {
                    let [expected, found] = [expected, found].map(|fields| tuple(fields));
                    self.fail(
                        spot,
                        format!("mismatched types: expected {expected}, found {found}"),
                    );
                }
                expected.iter().zip(found).for_each(|(a, b)| self.unify(a, b, spot));
            }
            (whole @ &Class::One(id), Class::Tuple(fields))
            | (Class::Tuple(fields), whole @ &Class::One(id)) => {
                let mut sides = [self.facts(id).known.to_string(), tuple(fields)];
                if self.facts(id).known != Known::Nothing {
                    sides.rotate_left(usize::from(matches!(expected, Class::Tuple(_))));
                    let [expected, found] = sides;
                    self.fail(
                        spot,
                        format!("mismatched types: expected {expected}, found {found}"),
                    );
                }
                for (position, field) in fields.iter().enumerate() {
                    let part = self.field(whole, position);
                    self.unify(field, &part, spot);
                }
            }
            _ => {}
        }
    }

    fn merge(&mut self, expected: usize, found: usize, spot: Spot) {
        let (kept, other) = (self.root(expected), self.root(found));
        let [expected, found] = [kept, other].map(|id| self.nodes[id].known.clone());
        let (vaguer, surer) =
            (expected.clone().min(found.clone()), expected.clone().max(found.clone()));
        let agree = match (&vaguer, &surer) {
            (Known::Named(a), Known::Named(b)) => a == b,
            (Known::IntegerLiteral, Known::Named(name)) => {
                self.may_be(&surer, if is_primitive(name) { "Integer" } else { "Number" })
            }
            (Known::FloatLiteral, Known::Named(_)) => self.may_be(&surer, "Float"),
            _ => true,
        };
        if !agree {
            let advice = match (&vaguer, &expected) {
                (_, Known::Named(name)) if name == "bool" => "compare it, as in `x != 0`".into(),
                (Known::IntegerLiteral, _) if self.may_be(&surer, "Float") => {
                    "write a float literal with a point, as in `2.0`".into()
                }
                (_, Known::Named(name)) => format!("convert it with `as {name}`"),
                _ => "convert one side with `as`".to_owned(),
            };
            self.fail(
                spot,
                format!("mismatched types: expected {expected}, found {found}; {advice}"),
            );
        }
        let meets = self.nodes[kept].meets.max(self.nodes[other].meets);
        self.nodes[other].parent = kept;
        self.nodes[kept] = Node { parent: kept, meets, known: surer };
    }

    pub fn field(&mut self, tuple: &Class, position: usize) -> Class {
        let meets = match *tuple {
            Class::Tuple(ref fields) if position < fields.len() => return fields[position].clone(),
            Class::One(id) => self.facts(id).meets,
            _ => Meets::Nothing,
        };
        self.fresh(meets)
    }

    /// How to write a literal of each class, in the order of their making; `None` if all can be
    /// left to rustc.
    pub fn spellings(&mut self, all_code_counts: bool) -> Option<Vec<Spelling>> {
        let count = self.nodes.len();
        let generic = (0..count).any(|id| self.facts(id).meets == Meets::Generic);
        let large = all_code_counts && count > MANY_CLASSES;
        let spelling = |id| match self.facts(id) {
            Node { meets: Meets::Foreign | Meets::Generic, .. } if generic => Spelling::Flexible,
            Node { meets: Meets::Nothing, known: Known::IntegerLiteral, .. } if large => {
                Spelling::Typed("i32")
            }
            Node { meets: Meets::Nothing, known: Known::FloatLiteral, .. } if large => {
                Spelling::Typed("f64")
            }
            _ => Spelling::Plain,
        };
        (generic || large).then(|| (0..count).map(spelling).collect())
    }

    /// The first mistake, now that every class is as well known as it will be.
    pub fn mistake(mut self) -> Option<syn::Error> {
        for (id, family, spot, what) in std::mem::take(&mut self.needs) {
            let Node { known, meets, .. } = self.facts(id);
            let (known, flexible) = (known.clone(), *meets != Meets::Nothing);
            if self.may_be(&known, family) || (flexible && known == Known::IntegerLiteral) {
                continue;
            }
            let advice = match &known {
                Known::Named(name) if self.generics.contains_key(name) => {
                    format!("add the bound `{name}: {family}`")
                }
                _ => "convert it with `as`".into(),
            };
            let wanted = match family {
                "Float" => "a float",
                "Integer" => "an integer",
                "Signed" => "a float or a signed integer",
                "Bitwise" => "an integer or a `bool`",
                _ => "a number",
            };
            self.fail(spot, format!("{what} needs {wanted}, and this is {known}; {advice}"));
        }
        self.error
    }
}

pub fn tuple(fields: &[Class]) -> String {
    match fields.len() {
        0 => "no value".into(),
        count => format!("a tuple of {count}"),
    }
}

impl Scalars {
    pub fn class(&self, leaf: &mut impl FnMut(&Type) -> Class) -> Class {
        match self {
            Self::One(ty) => leaf(ty),
            Self::Tuple(fields) => Class::Tuple(fields.iter().map(|ty| ty.class(leaf)).collect()),
        }
    }
}

impl Ty {
    pub fn class(&self, leaf: &mut impl FnMut(&Type) -> Class) -> Class {
        match self {
            Self::Scalars(ty) => ty.class(leaf),
            Self::Array(ty) => leaf(&ty.element).array(ty.extents.len()).reshaped(|shape| Shape {
                writable: ty.holder != Holder::Shared,
                reference: ty.holder != Holder::Owned,
                ..shape
            }),
        }
    }
}
