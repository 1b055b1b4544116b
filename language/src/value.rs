//! What the interpreter computes with.

use std::cell::RefCell;
use std::rc::Rc;

use nestrel_dsl::builder::record::{Kind, Num, Window};
use nestrel_dsl::data::{Declaration, Layout, Variant};
use nestrel_dsl::ir::{ArrayId, Index, Scalar};
use nestrel_syntax::Member;

use crate::interpreter::Callable;

pub type Declared = &'static Declaration;

#[derive(Clone)]
pub enum Value {
    Number(Num),
    /// A literal of the library, which has no type yet.
    Open(&'static str),
    Record(Rc<Parts<Value>>),
    /// An array that nothing else refers to, or that never changes.
    Array(Array),
    Reference(Place),
    Function(Rc<Callable>),
    Text(&'static str),
}

/// The fields of a tuple, a struct or an enum.
#[derive(Clone)]
pub struct Parts<T> {
    pub declaration: Option<Declared>,
    /// The discriminant of an enum.
    pub tag: Option<T>,
    /// `None` for a variant that the value is sure not to be.
    pub variants: Vec<Option<Vec<T>>>,
}

/// An array of references or of functions, whose elements are its fields.
pub const LIST: Declaration = Declaration {
    name: "array",
    classes: &["Slice"],
    variants: &[Variant { name: "array", fields: &[], discriminant: 0 }],
    ..Declaration::PLAIN
};

/// What has a value, and perhaps can be given another.
#[derive(Clone)]
pub enum Place {
    Fixed(Rc<Value>),
    /// An array, or at rank 0 an element.
    Memory(Array),
    Variable(Rc<Variable>),
    /// The one at the position that the number gives.
    Choice(Rc<(Num, Vec<Place>)>),
}

#[derive(Clone)]
pub struct Array {
    /// With a `home`, only its axes count.
    pub window: Window,
    /// Where the elements lie, unless they are those of the window.
    pub home: Option<Rc<Home>>,
    pub access: Access,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Access {
    Writable,
    ReadOnly,
    /// Nothing writes it any more, so that it can stand for its copies.
    Frozen,
}

#[derive(Clone)]
pub struct Home {
    pub node: Rc<Node>,
    /// The subscripts that lead to it.
    pub base: Vec<Index>,
    /// Without this, each scalar of the node has an array of its own.
    pub packed: Option<Packed>,
}

/// A place among the words of a record that lies as on the host.
#[derive(Clone)]
pub struct Packed {
    pub words: ArrayId,
    pub offset: Index,
    /// The bytes between elements, for an array inside the record.
    pub strides: Vec<usize>,
}

/// The form of an element.
pub enum Node {
    Scalar(Kind, ArrayId),
    /// A length, and the bytes of an element.
    Axis(Index, usize, Rc<Node>),
    /// Each part with its offset.
    Record(Parts<(usize, Rc<Node>)>),
}

/// A variable, or a part of one. It gets memory only for what differs between the ways that lead to a use.
pub struct Variable {
    /// The construct in which it was declared.
    pub frame: usize,
    pub name: String,
    pub manner: Manner,
    pub content: RefCell<Content>,
}

#[derive(Clone, Copy, Default)]
pub struct Manner {
    /// Its numbers get memory at once.
    pub is_eager: bool,
    /// It may be read where nothing was stored, as the field of another variant.
    pub is_optional: bool,
    /// It holds the value of a block. This is the number of arrays that were made before the block.
    pub result: Option<usize>,
}

#[derive(Clone)]
pub enum Content {
    Empty,
    Known(Value),
    Memory(Array),
    Parts(Parts<Place>),
    /// A reference: which of the targets, and for each its integers.
    Pointer(Place, Vec<(Place, Vec<Place>)>),
}

impl<T> Parts<T> {
    pub fn of(declaration: Option<Declared>, fields: Vec<T>) -> Self {
        Self { declaration, tag: None, variants: vec![Some(fields)] }
    }

    /// The fields of a tuple or a struct.
    pub fn fields(&self) -> &[T] {
        self.variants[0].as_deref().unwrap_or_default()
    }

    pub fn name(&self) -> &'static str {
        self.declaration.map_or("a tuple", |it| it.name)
    }

    pub fn is_list(&self) -> bool {
        self.name() == LIST.name && self.declaration.is_some_and(|it| !it.classes.is_empty())
    }

    pub fn position(&self, variant: usize, member: &Member) -> Option<usize> {
        match member {
            Member::Position(position) => Some(*position),
            Member::Named(name) => {
                self.declaration?.variants[variant].fields.iter().position(|it| it == name)
            }
        }
    }

    /// The name of a field, after `whole`.
    pub fn field_name(&self, whole: &str, variant: usize, position: usize) -> String {
        match self.declaration.and_then(|it| it.variants[variant].fields.get(position)) {
            Some(name) => format!("{whole}.{name}"),
            None => format!("{whole}.{position}"),
        }
    }

    /// Changes the tag and then each field. `change` gets the variant and the position of a field.
    pub fn try_map<U, E>(
        &self,
        mut change: impl FnMut(Option<(usize, usize)>, &T) -> Result<U, E>,
    ) -> Result<Parts<U>, E> {
        let tag = self.tag.as_ref().map(|tag| change(None, tag)).transpose()?;
        let mut variants = Vec::new();
        for (variant, fields) in self.variants.iter().enumerate() {
            let each = |all: &Vec<T>| {
                all.iter().enumerate().map(|(at, it)| change(Some((variant, at)), it)).collect()
            };
            variants.push(fields.as_ref().map(each).transpose()?);
        }
        Ok(Parts { declaration: self.declaration, tag, variants })
    }

    pub fn map<U>(&self, mut change: impl FnMut(Option<(usize, usize)>, &T) -> U) -> Parts<U> {
        let Ok(parts) = self.try_map(|at, it| Ok::<_, std::convert::Infallible>(change(at, it)));
        parts
    }

    pub fn all(&self) -> impl Iterator<Item = &T> {
        self.tag.iter().chain(self.variants.iter().flatten().flatten())
    }
}

impl From<Num> for Value {
    fn from(number: Num) -> Self {
        Self::Number(number)
    }
}

impl From<Parts<Value>> for Value {
    fn from(parts: Parts<Value>) -> Self {
        Self::Record(Rc::new(parts))
    }
}

impl Value {
    pub fn unit() -> Self {
        Self::tuple(Vec::new())
    }

    pub fn tuple(fields: Vec<Self>) -> Self {
        Parts::of(None, fields).into()
    }

    pub fn list(elements: Vec<Self>) -> Self {
        Parts::of(Some(&LIST), elements).into()
    }

    /// A struct, or one variant of an enum.
    pub fn variant(declaration: Declared, variant: usize, fields: Vec<Self>) -> Self {
        let tag = declaration
            .is_enum
            .then(|| Num::new(declaration.tag_kind(), declaration.tag(variant)).into());
        let mut variants = vec![None; declaration.variants.len()];
        variants[variant] = Some(fields);
        Parts { declaration: Some(declaration), tag, variants }.into()
    }

    /// The same value, whose arrays will not be written.
    pub fn frozen(self) -> Self {
        match self {
            Self::Array(array) => Self::Array(Array { access: Access::Frozen, ..array }),
            Self::Record(parts) if holds_array(&parts) => {
                parts.map(|_, it| it.clone().frozen()).into()
            }
            other => other,
        }
    }

    pub fn any(&self, test: &impl Fn(&Self) -> bool) -> bool {
        test(self) || matches!(self, Self::Record(parts) if parts.all().any(|it| it.any(test)))
    }
}

fn holds_array(parts: &Parts<Value>) -> bool {
    parts.all().any(|it| it.any(&|it| matches!(it, Value::Array(_))))
}

pub fn boolean(value: bool) -> Num {
    Num::new(Kind::BOOL, Scalar::bool(value))
}

/// A `usize` that is taken on trust.
pub fn count(index: impl Into<Index>) -> Num {
    Num::unbounded(Kind::USIZE, index.into())
}

pub fn known_bool(number: &Num) -> Option<bool> {
    number.constant().map(Scalar::as_bool)
}

impl From<Value> for Place {
    fn from(value: Value) -> Self {
        match value {
            Value::Array(array) => Self::Memory(array),
            other => Self::Fixed(Rc::new(other)),
        }
    }
}

impl Array {
    pub fn plain(window: Window, access: Access) -> Self {
        Self { window, home: None, access }
    }

    pub fn rank(&self) -> usize {
        self.window.shape.len()
    }

    pub fn with(&self, window: Window) -> Self {
        Self { window, ..self.clone() }
    }

    /// The form of its elements.
    pub fn node(&self) -> Rc<Node> {
        self.home.as_ref().map_or_else(
            || Rc::new(Node::Scalar(self.window.kind, self.window.array)),
            |it| it.node.clone(),
        )
    }

    /// The same view with each of its integers changed.
    pub fn mapped(&self, change: &mut dyn FnMut(&Index) -> Index) -> Self {
        let window = self.window.mapped(change);
        let home = self.home.as_ref().map(|home| {
            let base = home.base.iter().map(&mut *change).collect();
            let packed =
                home.packed.as_ref().map(|it| Packed { offset: change(&it.offset), ..it.clone() });
            Rc::new(Home { node: home.node.clone(), base, packed })
        });
        Self { window, home, access: self.access }
    }

    /// Whether the two differ at most in their integers.
    pub fn is_like(&self, other: &Self) -> bool {
        let [a, b] = [self, other].map(|it| it.window.mapped(&mut |_| Index::ZERO));
        a.is_same(&b)
            && a.kind == b.kind
            && match (&self.home, &other.home) {
                (Some(a), Some(b)) => Rc::ptr_eq(&a.node, &b.node) && a.base.len() == b.base.len(),
                (a, b) => a.is_none() && b.is_none(),
            }
    }
}

impl Node {
    /// The form of a type, with no arrays yet. Where it is `packed`, a tag has the type of its bytes.
    pub fn of_layout(layout: &Layout, packed: bool) -> Rc<Self> {
        use nestrel_dsl::data::Tag;
        use nestrel_dsl::ir::Type;
        Rc::new(match layout {
            Layout::Scalar(kind) => Self::Scalar(*kind, ArrayId(0)),
            Layout::Array(element, len) => {
                Self::Axis((*len as i128).into(), element.bytes(), Self::of_layout(element, packed))
            }
            Layout::Record(record) => {
                let tag =
                    record.declaration.filter(|it| it.is_enum).and_then(|it| match record.tag {
                        _ if !packed => Some(it.tag_kind()),
                        Tag::Leading(bytes) if it.variants.iter().any(|it| it.discriminant < 0) => {
                            Some(Kind {
                                ty: [Type::I8, Type::I16, Type::I32, Type::I64]
                                    [bytes.ilog2() as usize],
                                exact: false,
                            })
                        }
                        Tag::Leading(bytes) => {
                            Some(Kind { ty: Type::unsigned(bytes), exact: false })
                        }
                        Tag::None | Tag::Hidden => None,
                    });
                let fields = |all: &Vec<(usize, Layout)>| {
                    Some(all.iter().map(|(at, it)| (*at, Self::of_layout(it, packed))).collect())
                };
                let tag = tag.map(|kind| (0, Rc::new(Self::Scalar(kind, ArrayId(0)))));
                Self::Record(Parts {
                    declaration: record.declaration,
                    tag,
                    variants: record.variants.iter().map(fields).collect(),
                })
            }
        })
    }
}
