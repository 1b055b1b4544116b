//! Values that are made of a type and its scalars: constants, defaults and parameters.

use nestrel_dsl::builder::record::{Kind, Num};
use nestrel_dsl::data::{self, Fact, Layout};
use nestrel_dsl::ir::{Index, Scalar};
use nestrel_syntax::{Callee, Slot, Type};

use super::{Callable, Flow, Interpreter, refuse};
use crate::value::*;

/// The scalar type that rustc, or the user, calls `name`.
pub fn kind_named(name: &str) -> Option<Kind> {
    macro_rules! among {
        ($($ty:ty)*) => {$(
            if name == stringify!($ty) || name == std::any::type_name::<$ty>() {
                return Some(Kind::of::<$ty>());
            }
        )*};
    }
    use half::{bf16, f16};
    use nestrel_dsl::{e4m3, e5m2};
    among!(usize f32 i32 f64 u32 bool u8 u16 u64 i8 i16 i64 isize f16 bf16 e4m3 e5m2);
    None
}

pub fn layout_in(fact: &Fact) -> Option<Layout> {
    fact.layout.clone().map(|it| it.0).or_else(|| kind_named(fact.name).map(Layout::Scalar))
}

/// A variant of one of std's enums, which the library knows by name.
pub fn std_variant(name: &str) -> Option<(Declared, usize)> {
    [&data::OPTION, &data::RESULT, &data::ORDERING]
        .into_iter()
        .find_map(|it| Some((it, it.variant_named(name)?)))
}

/// Adds each scalar to the column of its leaf, of which `next` is the first.
fn columns(
    layout: &Layout,
    scalars: &mut dyn Iterator<Item = Scalar>,
    all: &mut Vec<Vec<Scalar>>,
    next: &mut usize,
) {
    let mut leaf = |all: &mut Vec<Vec<Scalar>>, next: &mut usize| {
        all.resize_with(all.len().max(*next + 1), Vec::new);
        all[*next].extend(scalars.next());
        *next += 1;
    };
    match layout {
        Layout::Scalar(_) => leaf(all, next),
        Layout::Array(element, 0) => columns(element, &mut std::iter::empty(), all, next),
        Layout::Array(element, len) => {
            let first = *next;
            for _ in 0..*len {
                *next = first;
                columns(element, scalars, all, next);
            }
        }
        Layout::Record(record) => {
            record.declaration.filter(|it| it.is_enum).inspect(|_| leaf(all, next));
            record.variants.iter().flatten().for_each(|(_, it)| columns(it, scalars, all, next));
        }
    }
}

impl Interpreter<'_> {
    pub fn kind(&self, ty: &Type) -> Flow<Kind> {
        let name = match ty {
            Type::Primitive(name) => name,
            Type::Inferred(slot) => self.fact(*slot).name,
            Type::Open => "usize",
        };
        kind_named(name).map_or_else(|| refuse(format!("a kernel has no `{name}`")), Ok)
    }

    pub fn literal(&mut self, kind: Kind, text: &str) -> Flow<Num> {
        Ok(if kind == Kind::BOOL {
            boolean(text == "true")
        } else {
            self.recorder.literal(kind, text)?
        })
    }

    /// A constant, whose arrays are tables.
    pub fn constant(
        &mut self,
        name: &str,
        layout: &Layout,
        scalars: &mut dyn Iterator<Item = Scalar>,
    ) -> Flow<Value> {
        match layout {
            Layout::Scalar(kind) => {
                Ok(Num::from_scalar(*kind, scalars.next().unwrap_or(Scalar::zero(kind.ty))).into())
            }
            Layout::Array(..) => {
                let mut all = Vec::new();
                columns(layout, scalars, &mut all, &mut 0);
                let mut all = all.into_iter();
                let node = self.house(
                    name,
                    &[],
                    &Node::of_layout(layout, false),
                    &mut |this, name, kind, shape| {
                        let shape: Vec<_> = shape
                            .iter()
                            .filter_map(Index::as_constant)
                            .map(|it| it as usize)
                            .collect();
                        Ok(this
                            .recorder
                            .table(name, kind, &shape, &all.next().unwrap_or_default())?
                            .array)
                    },
                )?;
                self.array_at(
                    name,
                    Vec::new(),
                    Home { node, base: Vec::new(), packed: None },
                    Access::Frozen,
                )
                .map(Value::Array)
            }
            Layout::Record(record) => {
                let declaration = record.declaration;
                let own = declaration
                    .filter(|it| it.is_enum)
                    .map_or(0, |it| data::variant_of(it, scalars));
                let mut fields = Vec::new();
                for (variant, all) in record.variants.iter().enumerate() {
                    for (_, layout) in all {
                        if variant == own {
                            fields.push(self.constant(name, layout, scalars)?);
                        } else {
                            layout.each_scalar(&mut |_| _ = scalars.next());
                        }
                    }
                }
                Ok(declaration.map_or_else(
                    || Value::tuple(fields.clone()),
                    |it| Value::variant(it, own, fields.clone()),
                ))
            }
        }
    }

    /// The constant in a slot, if it is of a type that a kernel can hold.
    pub fn constant_in(&mut self, name: &str, slot: Slot) -> Flow<Option<Value>> {
        let facts = self.scope.function.facts.clone();
        let Some(Fact { layout: Some((layout, _)), scalars: Some(scalars), is_reference, .. }) =
            facts.get(slot)
        else {
            return Ok(None);
        };
        let value = self.constant(name, layout, &mut scalars.iter().copied())?;
        Ok(Some(if *is_reference { Value::Reference(value.into()) } else { value }))
    }

    /// A constant, a variant without fields, or a function.
    pub fn outer(&mut self, text: &str, slot: Slot, callee: &'static Callee) -> Flow<Value> {
        if let Some(value) = self.constant_in(text, slot)? {
            return Ok(value);
        }
        let declared = self
            .fact(slot)
            .declaration
            .map(|it| (it, if it.is_enum { it.variant_named(&callee.name) } else { Some(0) }));
        let declared = declared
            .and_then(|(it, variant)| Some((it, variant?)))
            .or(std_variant(&callee.name).filter(|_| self.in_library()));
        match declared {
            Some((it, variant)) if it.variants[variant].fields.is_empty() => {
                Ok(Value::variant(it, variant, Vec::new()))
            }
            _ if callee.path.is_some() => {
                Ok(Value::Function(Callable::Named(callee, self.scope.clone()).into()))
            }
            _ => refuse(format!(
                "a kernel cannot read `{text}`; a constant holds scalars, arrays, tuples, and structs and enums that \
                 are declared for kernels"
            )),
        }
    }

    /// A value whose scalars `next` gives, in the order of `Data::to_scalars`.
    pub fn assembled(
        &mut self,
        layout: &Layout,
        next: &mut dyn FnMut(&mut Self, Kind) -> Flow<Num>,
    ) -> Flow<Value> {
        match layout {
            Layout::Scalar(kind) => next(self, *kind).map(Value::from),
            Layout::Array(element, len) => {
                let values =
                    (0..*len).map(|_| self.assembled(element, next)).collect::<Flow<_>>()?;
                self.array_of(values, &[*len], Some((**element).clone()))
            }
            Layout::Record(record) => {
                let tag = record
                    .declaration
                    .filter(|it| it.is_enum)
                    .map(|it| next(self, it.tag_kind()))
                    .transpose()?;
                let mut variants = Vec::new();
                for fields in &record.variants {
                    variants.push(Some(
                        fields.iter().map(|it| self.assembled(&it.1, next)).collect::<Flow<_>>()?,
                    ));
                }
                Ok(Parts { declaration: record.declaration, tag: tag.map(Value::from), variants }
                    .into())
            }
        }
    }

    pub fn zeros(&mut self, layout: &Layout) -> Flow<Value> {
        if let Layout::Array(..) = layout {
            let array = self.allocate("array", Vec::new(), &Node::of_layout(layout, false))?;
            return self.clear(&array).map(|()| Value::Array(array));
        }
        self.assembled(layout, &mut |_, kind| Ok(Num::from_scalar(kind, Scalar::zero(kind.ty))))
    }

    /// Appends the scalars of a value of the type with `layout`, in the order of `Data::to_scalars`.
    pub fn flatten(
        &mut self,
        layout: &Layout,
        place: Option<&Place>,
        all: &mut Vec<Num>,
    ) -> Flow<()> {
        let Some(place) = place else {
            layout.each_scalar(&mut |kind| all.push(Num::from_scalar(kind, Scalar::zero(kind.ty))));
            return Ok(());
        };
        let place = &self.innermost(place.clone())?;
        match layout {
            Layout::Scalar(kind) => {
                all.push(self.load(place).and_then(|it| self.beside(&it, *kind))?)
            }
            Layout::Array(element, len) => {
                for at in 0..*len as i128 {
                    let part =
                        self.sliced(place, &[nestrel_dsl::builder::record::Pick::At(at.into())])?;
                    self.flatten(element, Some(&part), all)?;
                }
            }
            Layout::Record(record) => {
                let parts = self.parts(place)?;
                all.extend(
                    record
                        .declaration
                        .filter(|it| it.is_enum)
                        .map(|_| self.tag(&parts))
                        .transpose()?,
                );
                for (fields, places) in record.variants.iter().zip(&parts.variants) {
                    for (at, (_, layout)) in fields.iter().enumerate() {
                        self.flatten(layout, places.as_ref().map(|it| &it[at]), all)?;
                    }
                }
            }
        }
        Ok(())
    }

    /// `Default::default()`
    pub fn default(&mut self, fact: &Fact) -> Flow<Value> {
        match (layout_in(fact), fact.declaration) {
            (Some(layout), _) => self.default_of(&layout),
            (_, Some(it)) if let Some(source) = (it.method)("default") => {
                self.call_source(source, Vec::new())
            }
            (_, Some(it)) if it.classes == ["Option"] => Ok(Value::variant(it, 0, Vec::new())),
            _ => refuse(format!(
                "a kernel does not know the default of `{}`; if that is generic, bound it with `nestrel::Data`",
                fact.name
            )),
        }
    }

    fn default_of(&mut self, layout: &Layout) -> Flow<Value> {
        let record = match layout {
            Layout::Record(record) => record,
            Layout::Scalar(_) => return self.zeros(layout),
            Layout::Array(element, len) => {
                let (value, node) = (self.default_of(element)?, Node::of_layout(element, false));
                let array = self.allocate("array", vec![(*len as i128).into()], &node)?;
                return self.fill(&array, &value).map(|()| Value::Array(array));
            }
        };
        let mut variant = 0;
        if let Some(it) = record.declaration {
            if let Some(source) = (it.method)("default") {
                return self.call_source(source, Vec::new());
            }
            if let Some(function) = self.library_function(it.classes, "identity") {
                let zeros = self.zeros(layout)?;
                return self.call_library(function, vec![zeros], Default::default());
            }
            self.expect_derived(it, "Default")?;
            variant = it
                .derives
                .iter()
                .find_map(|name| it.variant_named(name.strip_prefix("default ")?))
                .unwrap_or(0);
        }
        let fields: Vec<_> = record.variants[variant]
            .iter()
            .map(|it| self.default_of(&it.1))
            .collect::<Flow<_>>()?;
        Ok(record.declaration.map_or_else(
            || Value::tuple(fields.clone()),
            |it| Value::variant(it, variant, fields.clone()),
        ))
    }

    pub fn expect_derived(&self, declaration: Declared, name: &str) -> Flow<()> {
        if !declaration.derives.contains(&name) {
            return refuse(format!(
                "a kernel does not know `{name}` of `{}`; derive it below `#[nestrel::kernel]`, or mark its `impl`",
                declaration.name
            ));
        }
        Ok(())
    }
}
