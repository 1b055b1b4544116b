//! Whole arrays: making them, subscripts, and copies.

use std::rc::Rc;

use nestrel_dsl::ErrorKind;
use nestrel_dsl::builder::record::{Kind, Message, Pick, Steps};
use nestrel_dsl::data::Layout;
use nestrel_dsl::ir::{Index, Op};
use nestrel_syntax::{Expr, ExprKind, Slot};

use super::places::Class;
use super::{Flow, Interpreter, refuse};
use crate::value::*;

fn holds_no_data(value: &Value) -> bool {
    value.any(&|it| matches!(it, Value::Reference(_) | Value::Function(_) | Value::Text(_)))
}

fn lacks_variant(value: &Value) -> bool {
    value
        .any(&|it| matches!(it, Value::Record(parts) if parts.variants.iter().any(Option::is_none)))
}

/// The lists in a list, if all have one length.
fn rows(level: &[&'static Expr]) -> Option<(usize, Vec<&'static Expr>)> {
    let row = |it: &&'static Expr| {
        if let ExprKind::List { elements, .. } = &*it.kind { Some(elements) } else { None }
    };
    let all: Vec<_> = level.iter().map(row).collect::<Option<_>>()?;
    let len = all.first()?.len();
    all.iter().all(|it| it.len() == len).then(|| (len, all.into_iter().flatten().collect()))
}

impl Interpreter<'_> {
    /// Records a loop nest over arrays of one shape, and gives `body` their elements.
    pub fn each<const N: usize>(
        &mut self,
        arrays: &[&Array; N],
        body: &mut dyn FnMut(&mut Self, &[Array; N]) -> Flow<()>,
    ) -> Flow<()> {
        let mut index = Vec::new();
        for (axis, extent) in arrays[0].window.shape.iter().enumerate() {
            let steps = Steps::new(Kind::USIZE, Index::ZERO, Some(extent.clone()));
            index.push(self.recorder.begin_loop(&format!("axis{axis}"), steps)?.index());
        }
        let mut elements = arrays.map(Array::clone);
        for element in &mut elements {
            element.window = element.window.at(&index)?;
        }
        body(self, &elements)?;
        Ok(index.iter().try_for_each(|_| self.recorder.end_loop())?)
    }

    pub fn duplicate(&mut self, from: &Array) -> Flow<Array> {
        if from.home.is_none() {
            return Ok(Array::plain(self.recorder.duplicate(&from.window)?, Access::Writable));
        }
        let to = self.allocate(&from.window.name, from.window.shape.clone(), &from.node())?;
        self.copy(&to, from).map(|()| to)
    }

    /// Copies as if every element were read before any is written.
    pub fn copy(&mut self, to: &Array, from: &Array) -> Flow<()> {
        if to.rank() != from.rank() {
            return refuse(format!(
                "expected an array of rank {}, found one of rank {}",
                to.rank(),
                from.rank()
            ));
        }
        if to.home.is_none() && from.home.is_none() {
            return Ok(self.recorder.copy(&to.window, &from.window)?);
        }
        self.recorder.same_shape(&to.window, &from.window);
        if to.node().first().is_none() {
            return Ok(());
        }
        let from =
            if to.window.array == from.window.array { self.duplicate(from)? } else { from.clone() };
        self.each(&[to, &from], &mut |this, [to, from]| {
            this.read(from).and_then(|value| this.write(to, &value))
        })
    }

    /// `mem::swap`
    pub fn exchange(&mut self, a: &Place, b: &Place) -> Flow<()> {
        match (a.array(), b.array()) {
            (Some(a), Some(b)) if a.access == Access::Writable && b.access == Access::Writable => {
                if a.home.is_none() && b.home.is_none() {
                    return Ok(self.recorder.swap(&a.window, &b.window)?);
                }
                self.recorder.same_shape(&a.window, &b.window);
                self.each(&[&a, &b], &mut |this, [a, b]| {
                    let (left, right) = (this.read(a)?, this.read(b)?);
                    this.write(a, &right).and_then(|()| this.write(b, &left))
                })
            }
            _ => {
                let (left, right) = (self.load(a)?, self.load(b)?);
                self.store(a, &right).and_then(|()| self.store(b, &left))
            }
        }
    }

    /// Sets every element, or every row.
    pub fn fill(&mut self, array: &Array, value: &Value) -> Flow<()> {
        let Value::Array(row) = value else {
            return self.each(&[array], &mut |this, [element]| {
                this.store(&Place::Memory(element.clone()), value)
            });
        };
        if array.rank() <= row.rank() {
            return self.store(&Place::Memory(array.clone()), value);
        }
        let steps = Steps::new(Kind::USIZE, Index::ZERO, Some(array.window.shape[0].clone()));
        let at = self.recorder.begin_loop("axis", steps)?.index();
        self.fill(&array.with(array.window.at(&[at])?), value)?;
        Ok(self.recorder.end_loop()?)
    }

    /// The same array, which messages call `name`.
    pub fn renamed(&mut self, array: &Array, name: &str) -> Array {
        let is_new = array.access == Access::Writable && !name.is_empty();
        if let Some(home) = array.home.as_ref().filter(|it| is_new && it.packed.is_none()) {
            self.rename_fields(&home.node, name);
        }
        let is_new = is_new && array.home.is_none();
        array.with(if is_new {
            self.recorder.rename(array.window.clone(), name)
        } else {
            array.window.clone().named(name)
        })
    }

    fn rename_fields(&mut self, node: &Node, name: &str) {
        match node {
            &Node::Scalar(_, array) => self.recorder.rename_array(array, name),
            Node::Axis(_, _, inner) => self.rename_fields(inner, name),
            Node::Record(parts) => {
                parts.tag.iter().for_each(|it| self.rename_fields(&it.1, name));
                for (variant, fields) in parts.variants.iter().enumerate() {
                    for (at, field) in fields.iter().flatten().enumerate() {
                        self.rename_fields(&field.1, &parts.field_name(name, variant, at));
                    }
                }
            }
        }
    }

    /// The form for an array of values like this one, and of the type with `layout`.
    pub fn element_node(&mut self, value: &Value, layout: Option<Layout>) -> Flow<Rc<Node>> {
        match layout.filter(|_| lacks_variant(value)) {
            Some(layout) => Ok(Node::of_layout(&layout, false)),
            None => self.node_of(value),
        }
    }

    pub fn layout(&self, slot: Option<Slot>) -> Option<Layout> {
        self.fact(slot).layout.clone().map(|it| it.0)
    }

    pub fn repeated(
        &mut self,
        element: &'static Expr,
        lengths: &'static [Expr],
        ty: Option<Slot>,
    ) -> Flow<Value> {
        let (at, value) = (self.recorder.caller, self.value(element)?);
        let shape = lengths.iter().map(|it| self.index(it)).collect::<Flow<Vec<_>>>()?;
        self.recorder.caller = at;
        let node = self.element_node(&value, self.layout(ty))?;
        let array = self.allocate("array", shape, &node)?;
        self.fill(&array, &value).map(|()| Value::Array(array))
    }

    pub fn listed(&mut self, whole: &'static Expr, ty: Option<Slot>) -> Flow<Value> {
        let (mut level, mut shape, mut layout) = (vec![whole], Vec::new(), self.layout(ty));
        while let Some((len, inner)) = rows(&level) {
            shape.push(len);
            level = inner;
            layout = if let Some(Layout::Array(inner, _)) = layout {
                Some((*inner).clone())
            } else {
                None
            };
        }
        let values = level.into_iter().map(|it| self.value(it)).collect::<Flow<Vec<_>>>()?;
        self.locate(whole.at);
        self.array_of(values, &shape, layout)
    }

    /// An array from its elements in row-major order, which have `layout`.
    pub fn array_of(
        &mut self,
        mut values: Vec<Value>,
        shape: &[usize],
        layout: Option<Layout>,
    ) -> Flow<Value> {
        if values.iter().any(holds_no_data) {
            for &len in shape.iter().rev() {
                values = values.chunks(len).map(|it| Value::list(it.to_vec())).collect();
            }
            return Ok(values.remove(0));
        }
        let node = match (
            values.iter().find(|it| !matches!(it, Value::Open(_))).or(values.first()),
            layout,
        ) {
            (Some(first), layout) => self.element_node(first, layout)?,
            (None, Some(layout)) => Node::of_layout(&layout, false),
            (None, None) => return Ok(Value::list(values)),
        };
        let array =
            self.allocate("array", shape.iter().map(|&it| (it as i128).into()).collect(), &node)?;
        for (position, value) in values.iter().enumerate() {
            let subscript =
                |axis| position / shape[axis + 1..].iter().product::<usize>() % shape[axis];
            let index: Vec<_> =
                (0..shape.len()).map(|axis| Index::from(subscript(axis) as i128)).collect();
            self.write(&array.with(array.window.at(&index)?), value)?;
        }
        Ok(Value::Array(array))
    }

    /// What a subscript takes of an axis.
    fn pick(&mut self, subscript: &Value) -> Flow<Pick> {
        let Value::Record(range) = self.peeled(subscript)? else {
            return Ok(Pick::At(self.number(subscript)?.index()));
        };
        let mut ends = [None, None];
        for (end, name) in ends.iter_mut().zip(["start", "end"]) {
            let position = range.position(0, &nestrel_syntax::Member::Named(name.into()));
            *end = position.map(|at| self.number(&range.fields()[at])).transpose()?;
        }
        let [start, mut end] = ends;
        if range.name().ends_with("Inclusive") {
            end = end.map(|last| self.recorder.apply(Op::Add, &[last, count(1)]));
        }
        Ok(Pick::Range(start.map_or(Index::ZERO, |it| it.index()), end.map(|it| it.index())))
    }

    pub fn subscripted(&mut self, whole: &'static Expr) -> Flow<Place> {
        let ExprKind::Index { array, subscripts, custom } = &*whole.kind else {
            unreachable!("it is a subscript")
        };
        let place = self.place(array)?;
        let mut place = self.innermost(place)?;
        if let Some(source) = self.fact(*custom).source {
            let arguments = vec![Value::Reference(place), self.value(&subscripts[0])?];
            self.locate(whole.at);
            let element = self.call_source(source, arguments)?;
            return Ok(self.dereference(element));
        }
        while let Some(inner) = self.dereferenced(&place)? {
            place = self.innermost(inner)?;
        }
        let mut picks = Vec::new();
        for subscript in subscripts {
            let value = self.value(subscript)?;
            picks.push(self.pick(&value)?);
        }
        self.locate(whole.at);
        if picks.is_empty() { Ok(place) } else { self.sliced(&place, &picks) }
    }

    pub fn sliced(&mut self, place: &Place, picks: &[Pick]) -> Flow<Place> {
        if let Class::Record(declaration) = place.class() {
            let [Pick::At(index), rest @ ..] = picks else {
                return refuse("a kernel cannot take a range of this");
            };
            if declaration.is_none_or(|it| it.classes.is_empty()) {
                return refuse(
                    "this `Index` is not marked for kernels; put its `impl` in `gpu_kernel!`, or `#[nestrel::kernel]` before it",
                );
            }
            let len = self.parts(place)?.fields().len() as i128;
            self.recorder.require(-index + (len - 1), ErrorKind::OutOfBounds, || {
                Message::new("index ")
                    .value(index)
                    .text(&format!(" is out of range for {len} elements"))
            });
            let element = self.field_at(place, index)?;
            return if rest.is_empty() {
                Ok(element)
            } else {
                self.innermost(element).and_then(|it| self.sliced(&it, rest))
            };
        }
        self.viewed(place, &mut |this, array| {
            Ok(array.with(this.recorder.slice(&array.window, picks)?))
        })
    }

    /// The field at a position that lies among them.
    pub fn field_at(&mut self, place: &Place, index: &Index) -> Flow<Place> {
        let fields = self.parts(place)?.fields().to_vec();
        match index.as_constant() {
            Some(at) => fields.get(at as usize).cloned().ok_or(super::Stop::Diverged),
            None if fields.is_empty() => Err(super::Stop::Diverged),
            None => Ok(Place::Choice(Rc::new((count(index.clone()), fields)))),
        }
    }

    /// Another view of the array at `place`.
    pub fn viewed(
        &mut self,
        place: &Place,
        view: &mut dyn FnMut(&mut Self, &Array) -> Flow<Array>,
    ) -> Flow<Place> {
        let reference = self.with_array(place, &mut |this, array| {
            view(this, array).map(|it| Value::Reference(Place::Memory(it)))
        })?;
        Ok(self.dereference(reference))
    }

    pub fn with_array(
        &mut self,
        place: &Place,
        work: &mut dyn FnMut(&mut Self, &Array) -> Flow<Value>,
    ) -> Flow<Value> {
        self.cases(place, &mut |this, place| match place.array() {
            Some(array) => work(this, &array),
            None if matches!(place.class(), Class::Scalar) => {
                let value = this.load(place)?;
                let variable = this.variable("value", &value, true)?;
                work(this, &variable.array().expect("it is eager"))
            }
            None => refuse("a kernel can do this only with an array of data"),
        })
    }

    pub fn length(&mut self, place: &Place) -> Flow<Index> {
        if let Class::Record(_) = place.class() {
            return Ok((self.parts(place)?.fields().len() as i128).into());
        }
        let len = self.with_array(place, &mut |this, array| match array.window.shape.first() {
            Some(extent) => Ok(this.recorder.exact(Kind::USIZE, extent.clone()).into()),
            None => refuse("a scalar has no length"),
        })?;
        Ok(self.number(&len)?.index())
    }
}
