//! The parameters of a whole kernel, and the shapes of a call's arguments.

use std::rc::Rc;

use nestrel_dsl::builder::Attributes;
use nestrel_dsl::builder::record::{Kind, Num};
use nestrel_dsl::data::{Fact, Layout, Source};
use nestrel_dsl::ir::Index;
use nestrel_syntax::{self as tree, ExprKind, Extents, Local, Passing};

use super::{Flow, Interpreter, Scope, reached, refuse};
use crate::value::*;

/// The most scalars in a value that passes between the host and a kernel.
const MAX_SCALARS: usize = 1024;

pub fn attributes_of(function: &tree::Function) -> Attributes {
    function.attributes.iter().fold(Attributes::default(), |all, name| match &**name {
        "strict" => all.strict(),
        "deterministic" => all.deterministic(),
        "fast_math" => all.fast_math(),
        "tf32" => all.tf32(),
        "parallel" => all.parallel(),
        _ => all,
    })
}

/// A parameter between the declaration of its scalars and that of its arrays.
enum Declared {
    Value(Value),
    Array(usize),
    Group(Scope, Vec<Declared>),
}

fn scalars_in(layout: &Layout) -> Flow<usize> {
    let mut count = 0;
    layout.each_scalar(&mut |_| count += 1);
    if count > MAX_SCALARS {
        return refuse(format!(
            "a value has at most {MAX_SCALARS} scalars here; pass it by reference"
        ));
    }
    Ok(count)
}

fn unknown<T>(name: &str, fact: &Fact) -> Flow<T> {
    refuse(format!(
        "`{name}` has the type `{}`, which cannot pass between the host and a kernel",
        fact.name
    ))
}

impl Interpreter<'_> {
    /// Records a whole kernel, whose result has `layout`.
    pub fn kernel(&mut self, source: Source, layout: &Layout) -> Flow<()> {
        self.scope = Scope { callers: vec![source as usize], ..Scope::new(self.instance(source)) };
        let tree = self.scope.function.tree;
        self.locate(tree.at);
        self.recorder.declare_here();
        for (name, local) in &tree.sizes {
            self.scope.locals[*local] = Some(Value::from(self.recorder.size(name)?).into());
        }
        let declared = self.declare_scalars("", &mut 0)?;
        self.recorder.declaring = true;
        let arguments = self.declare_arrays("", declared)?;
        self.recorder.declaring = false;
        let (value, mut scalars) = (reached(self.enter(arguments))?, Vec::new());
        self.locate(tree.at);
        scalars_in(layout)?;
        self.flatten(layout, value.map(Place::from).as_ref(), &mut scalars)?;
        Ok(scalars.iter().try_for_each(|it| self.recorder.result(it))?)
    }

    /// The scope of a group of arrays, if the parameter is one.
    fn group(&mut self, ty: tree::Slot) -> Option<Scope> {
        let source = self.fact(ty).declaration?.group?;
        Some(Scope::new(self.instance(source)))
    }

    /// A parameter that is passed by value.
    pub fn value_param(&mut self, name: &str, layout: &Layout) -> Flow<Value> {
        let (is_alone, mut fields) = (scalars_in(layout)? == 1, 0..);
        self.assembled(layout, &mut |this, kind| {
            let field = fields.next().unwrap_or_default();
            Ok(this.recorder.scalar_param(
                &if is_alone { name.into() } else { format!("{name}.{field}") },
                kind,
            )?)
        })
    }

    /// Any extent may depend on the scalars, so they come first. Each parameter takes the `next` position.
    fn declare_scalars(&mut self, prefix: &str, next: &mut usize) -> Flow<Vec<Declared>> {
        let mut all = Vec::new();
        for param in &self.scope.function.tree.params {
            let (Passing::Value { ty, sizes } | Passing::Reference { element: ty, sizes, .. }) =
                &param.passing
            else {
                return refuse(format!("only another kernel can pass `{}`", param.name));
            };
            let name = format!("{prefix}{}", param.name);
            self.locate(param.at);
            *next += 1;
            self.recorder.position = *next;
            all.push(if let Some(mut group) = self.group(*ty) {
                for ((_, own), given) in group.function.tree.sizes.iter().zip(sizes) {
                    group.locals[*own] = self.scope.locals[*given].clone();
                }
                let (fields, group) = self.within(group, |this| {
                    (this.declare_scalars(&format!("{name}."), next), this.scope.clone())
                });
                Declared::Group(group, fields?)
            } else if let Passing::Value { .. } = param.passing {
                let Some(layout) = self.layout(Some(*ty)) else {
                    return unknown(&name, self.fact(*ty));
                };
                let value = self.value_param(&name, &layout)?.frozen();
                self.scope.locals[param.local] = Some(value.clone().into());
                Declared::Value(value)
            } else {
                Declared::Array(*next)
            });
        }
        Ok(all)
    }

    /// A parameter that is an array of the type that `element` describes.
    pub fn array_param(
        &mut self,
        name: &str,
        element: &Fact,
        shape: Vec<Index>,
        is_writable: bool,
    ) -> Flow<Array> {
        let Some((mut layout, form)) = element.layout.clone() else {
            return unknown(name, element);
        };
        if let Some(hidden) = layout.hidden() {
            return refuse(format!(
                "rustc does not say where this `{hidden}` keeps its variant, so `{name}` cannot hold it; declare an enum of your own"
            ));
        }
        let whole: Vec<_> = shape
            .into_iter()
            .chain(form.axes().iter().map(|&it| Index::from(it as i128)))
            .collect();
        while let Layout::Array(inner, _) = layout {
            layout = (*inner).clone();
        }
        let access = if is_writable { Access::Writable } else { Access::ReadOnly };
        let kind = if let Layout::Scalar(kind) = layout {
            kind
        } else {
            Kind { ty: form.word(), exact: false }
        };
        let mut window = self.recorder.array_param(name, kind, whole, is_writable)?;
        if let Layout::Scalar(_) = layout {
            return Ok(Array::plain(window, access));
        }
        window.shape.pop();
        let packed = Packed { words: window.array, offset: Index::ZERO, strides: Vec::new() };
        let home =
            Home { node: Node::of_layout(&layout, true), base: Vec::new(), packed: Some(packed) };
        Ok(Array { window, home: Some(Rc::new(home)), access })
    }

    fn declare_arrays(&mut self, prefix: &str, declared: Vec<Declared>) -> Flow<Vec<Value>> {
        let mut all = Vec::new();
        for (param, declared) in self.scope.function.tree.params.iter().zip(declared) {
            let name = format!("{prefix}{}", param.name);
            let value = match (declared, &param.passing) {
                (Declared::Value(value), _) => value,
                (
                    Declared::Group(group, fields),
                    Passing::Value { ty, .. } | Passing::Reference { element: ty, .. },
                ) => {
                    let fields = self
                        .within(group, |this| this.declare_arrays(&format!("{name}."), fields))?;
                    let group = Value::variant(
                        self.fact(*ty).declaration.expect("it is a group"),
                        0,
                        fields,
                    );
                    if let Passing::Value { .. } = param.passing {
                        group
                    } else {
                        Value::Reference(group.into())
                    }
                }
                (
                    Declared::Array(position),
                    Passing::Reference { element, extents, mutable, .. },
                ) => {
                    let mut shape = Vec::new();
                    for (axis, extent) in extents.iter().enumerate() {
                        let open = if axis == 0 {
                            format!("{name}.len()")
                        } else {
                            format!("{name}.{axis}")
                        };
                        shape.push(match (extent, self.partner(&all)) {
                            (Some(extent), _) => self.index(&extent.value)?,
                            (None, Some(partner)) => partner.window.shape[axis].clone(),
                            (None, None) => self.recorder.size(&open)?.index(),
                        });
                    }
                    self.locate(param.at);
                    self.recorder.position = position;
                    Value::Reference(Place::Memory(self.array_param(
                        &name,
                        &self.fact(*element).clone(),
                        shape,
                        *mutable,
                    )?))
                }
                _ => unreachable!("it was declared as it is passed"),
            };
            self.scope.locals[param.local] = Some(value.clone().into());
            all.push(value);
        }
        Ok(all)
    }

    /// Checks the extents of an array, but for those that `skip` picks.
    pub fn expect_extents(
        &mut self,
        array: &Array,
        extents: &'static Extents,
        purpose: &str,
        skip: impl Fn(usize) -> bool,
    ) -> Flow<()> {
        if array.rank() < extents.len() {
            return refuse(format!("an array of rank {} does not fit {purpose}", array.rank()));
        }
        let at = self.recorder.caller;
        for (axis, extent) in extents.iter().enumerate().filter(|&(axis, _)| !skip(axis)) {
            let Some(extent) = extent else { continue };
            let expected = self.index(&extent.value)?;
            self.recorder.caller = at;
            self.recorder.expect_extent(&array.window, axis, &expected, [&extent.text, purpose]);
        }
        Ok(())
    }

    /// Gives a size its value unless it has one, and tells whether it has taken it.
    fn offer(&mut self, size: Local, value: Num) -> bool {
        let is_open = self.scope.locals[size].is_none()
            && self.scope.function.tree.sizes.iter().any(|it| it.1 == size);
        if is_open {
            self.scope.locals[size] = Some(Value::from(value).into());
        }
        is_open
    }

    /// Takes the sizes of the function of the present scope from a caller's arguments, and checks the
    /// other extents.
    pub fn accept(&mut self, mut arguments: Vec<Value>) -> Flow<Vec<Value>> {
        let tree = self.scope.function.tree;
        let (mut arrays, mut sizes) = (Vec::new(), Vec::new());
        for (param, argument) in tree.params.iter().zip(&mut arguments) {
            if param.innermost && matches!(argument, Value::Reference(_)) {
                *argument = Value::Reference(self.behind(argument)?);
            }
            self.scope.locals[param.local] = Some(argument.clone().frozen().into());
            match &param.passing {
                Passing::Value { ty, sizes: given }
                | Passing::Reference { element: ty, sizes: given, .. }
                    if !given.is_empty() =>
                {
                    let found = self.accept_group(*ty, argument)?;
                    sizes.extend(
                        given
                            .iter()
                            .zip(found)
                            .filter(|(size, value)| !self.offer(**size, value.clone()))
                            .map(|it| (param, it)),
                    );
                }
                Passing::Reference { extents, element, .. } if !extents.is_empty() => {
                    let place = self.behind(argument)?;
                    let expected = self.layout(Some(*element));
                    let mut sources = Vec::new();
                    for (axis, extent) in extents.iter().enumerate() {
                        let Some(ExprKind::Local(size)) = extent.as_ref().map(|it| &*it.value.kind)
                        else {
                            continue;
                        };
                        let extent = self.with_array(&place, &mut |this, array| match (
                            array.window.shape.get(axis),
                            &expected,
                        ) {
                            (Some(_), Some(Layout::Scalar(kind))) if *kind != array.window.kind => {
                                refuse(format!("`{}` must hold `{}`", param.name, kind.name()))
                            }
                            (Some(extent), _) => {
                                Ok(this.recorder.exact(Kind::USIZE, extent.clone()).into())
                            }
                            (None, _) => {
                                refuse(format!("`{}` must have rank {}", param.name, extents.len()))
                            }
                        })?;
                        let extent = self.number(&extent)?;
                        sources.extend(self.offer(*size, extent).then_some(axis));
                    }
                    arrays.push((param, place, extents, sources));
                }
                _ => {}
            }
        }
        let (declaring, at) =
            (std::mem::replace(&mut self.recorder.declaring, true), self.recorder.caller);
        for (param, place, extents, sources) in
            arrays.into_iter().filter(|it| it.2.iter().any(Option::is_some))
        {
            let purpose = format!("`{}` of `{}`", param.name, tree.name);
            self.with_array(&place, &mut |this, array| {
                this.expect_extents(array, extents, &purpose, |axis| sources.contains(&axis))
                    .map(|()| Value::unit())
            })?;
        }
        for (param, (size, found)) in sizes {
            let own = self.scope.locals[*size].clone().expect("it has been offered");
            let own = self.load(&own).and_then(|it| self.number(&it))?;
            let same = self.recorder.is_zero(own.index() - found.index());
            let message = format!(
                "the sizes of `{}` do not fit the other arguments of `{}`",
                param.name, tree.name
            );
            self.recorder.check(same, nestrel_dsl::ErrorKind::Shape, || {
                nestrel_dsl::builder::record::Message::new(message)
            });
        }
        (self.recorder.declaring, self.recorder.caller) = (declaring, at);
        Ok(arguments)
    }

    /// Checks a group of arrays, and gives its sizes.
    fn accept_group(&mut self, ty: tree::Slot, argument: &Value) -> Flow<Vec<Num>> {
        let (group, place) = (self.group(ty), self.behind(argument)?);
        let parts = self.parts(&place)?;
        let Some(group) = group.filter(|it| it.function.tree.name == parts.name()) else {
            return refuse("expected a group of arrays of another type");
        };
        let fields = parts.fields().iter().map(|it| self.load(it)).collect::<Flow<_>>()?;
        self.within(group, |this| {
            this.accept(fields)?;
            let sizes: Vec<_> = this
                .scope
                .function
                .tree
                .sizes
                .iter()
                .filter_map(|it| this.scope.locals[it.1].clone())
                .collect();
            sizes.iter().map(|it| this.load(it).and_then(|it| this.number(&it))).collect()
        })
    }
}
