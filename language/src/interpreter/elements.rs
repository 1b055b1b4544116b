//! The elements of arrays. Those of a parameter lie as on the host; a temporary has an array for each
//! scalar of its element.

use std::rc::Rc;

use nestrel_dsl::builder::record::{Kind, Num, Window};
use nestrel_dsl::ir::{self, ArrayId, Index, Op, Scalar, Type};

use super::{Flow, Interpreter, refuse};
use crate::value::*;

fn unsigned(bytes: usize) -> Kind {
    Kind { ty: Type::unsigned(bytes), exact: false }
}

fn constant(kind: Kind, value: i128) -> Num {
    Num::new(kind, Scalar::int(kind.ty, value))
}

impl Node {
    /// Some array in which a scalar of it lies.
    pub fn first(&self) -> Option<(Kind, ArrayId)> {
        match self {
            Self::Scalar(kind, array) => Some((*kind, *array)),
            Self::Axis(.., inner) => inner.first(),
            Self::Record(parts) => parts.all().find_map(|it| it.1.first()),
        }
    }
}

impl Interpreter<'_> {
    /// The array of `shape` whose elements have the form of `home`'s node, less any axes of that.
    pub fn array_at(
        &mut self,
        name: &str,
        mut shape: Vec<Index>,
        mut home: Home,
        access: Access,
    ) -> Flow<Array> {
        while let Node::Axis(len, stride, inner) = &*home.node.clone() {
            shape.push(len.clone());
            home.packed.iter_mut().for_each(|it| it.strides.push(*stride));
            home.node = inner.clone();
        }
        let whole = |this: &Self, kind, array| {
            Window::whole(kind, array, name.into(), this.recorder.program[array].shape.clone())
        };
        let window = match (&*home.node, &home.packed) {
            (&Node::Scalar(kind, array), None) if home.base.is_empty() => whole(self, kind, array),
            (&Node::Scalar(kind, array), None) => whole(self, kind, array).at(&home.base)?,
            (&Node::Scalar(kind, _), Some(it))
                if shape.is_empty() && self.recorder.program[it.words].ty == kind.ty =>
            {
                home.base.push(it.offset.floor_div(&(kind.ty.bytes() as i128).into()));
                whole(self, kind, it.words).at(&home.base)?
            }
            (node, packed) => {
                let (kind, array) = node.first().unwrap_or((Kind::BOOL, ArrayId(0)));
                let window = Window::whole(
                    kind,
                    packed.as_ref().map_or(array, |it| it.words),
                    name.into(),
                    shape,
                );
                return Ok(Array { window, home: Some(Rc::new(home)), access });
            }
        };
        Ok(Array::plain(window, access))
    }

    /// Where the one element of an array of rank 0 lies.
    fn home(&mut self, array: &Array) -> Home {
        let mut home = (**array.home.as_ref().expect("it is not a plain scalar")).clone();
        let index = self.recorder.resolve(&array.window, Vec::new()).index;
        let inner = home.packed.as_ref().map_or(0, |it| it.strides.len());
        let (outer, inner) = index.split_at(index.len() - inner);
        home.base.extend_from_slice(outer);
        if let Some(packed) = &mut home.packed {
            let strides = std::mem::take(&mut packed.strides);
            packed.offset = inner
                .iter()
                .zip(strides)
                .fold(packed.offset.clone(), |at, (i, stride)| at + i * stride as i128);
        }
        home
    }

    pub fn fields_in_memory(&mut self, array: &Array) -> Flow<Parts<Place>> {
        let home = self.home(array);
        let Node::Record(parts) = &*home.node else { unreachable!("it is a record") };
        parts.try_map(|at, (offset, node)| {
            let name = at.map_or(array.window.name.to_string(), |(variant, at)| {
                parts.field_name(&array.window.name, variant, at)
            });
            let packed = home
                .packed
                .as_ref()
                .map(|it| Packed { offset: &it.offset + *offset as i128, ..it.clone() });
            let field = Home { node: node.clone(), base: home.base.clone(), packed };
            self.array_at(&name, Vec::new(), field, array.access).map(Place::Memory)
        })
    }

    /// The words that hold a scalar of so many `bytes`, their type, and how far into the first it starts, in bits.
    fn words(&mut self, array: &Array, bytes: usize) -> (Vec<ir::Access>, Kind, Num) {
        let Home { base, packed, .. } = self.home(array);
        let Packed { words, offset, .. } = packed.expect("any other scalar is plain");
        let ty = self.recorder.program[words].ty;
        let width = Index::from(ty.bytes() as i128);
        let word = |at| ir::Access {
            array: words,
            index: base.iter().cloned().chain([offset.floor_div(&width) + at as i128]).collect(),
        };
        let shift = self.recorder.exact(unsigned(ty.bytes()), offset.floor_mod(&width) * 8);
        ((0..bytes.div_ceil(ty.bytes())).map(word).collect(), Kind { ty, exact: false }, shift)
    }

    fn bits_at(&mut self, word: Kind, at: ir::Access) -> Num {
        let loaded = self.recorder.load(word, at);
        self.recorder.bitcast(&loaded, unsigned(word.ty.bytes()))
    }

    fn shifted(&mut self, op: Op, bits: Num, by: Num) -> Num {
        if by.constant().is_some_and(|it| it.bits == 0) {
            bits
        } else {
            self.recorder.unchecked(op, &[bits, by])
        }
    }

    /// Reads the one element of an array of rank 0.
    pub fn read(&mut self, array: &Array) -> Flow<Value> {
        let kind = match array.home.as_ref().map(|it| &*it.node) {
            None => return Ok(self.recorder.read(&array.window, &[]).into()),
            Some(Node::Scalar(kind, _)) => *kind,
            Some(_) => {
                let parts = self.fields_in_memory(array)?;
                let tag = parts
                    .declaration
                    .filter(|it| it.is_enum)
                    .map(|_| self.tag(&parts))
                    .transpose()?;
                let fields = Parts { tag: None, ..parts }.try_map(|_, it| self.load(it))?;
                return Ok(Parts { tag: tag.map(Value::from), ..fields }.into());
            }
        };
        let ((words, word, shift), own) =
            (self.words(array, kind.ty.bytes()), unsigned(kind.ty.bytes()));
        let mut bits = None;
        for (position, at) in (0..).zip(words) {
            let part = self.bits_at(word, at);
            let part = self.shifted(Op::Shr, part, shift.clone());
            let part = self.recorder.cast(&part, own);
            let part =
                self.shifted(Op::Shl, part, constant(own, position * i128::from(word.ty.bits())));
            bits = Some(
                bits.map_or(part.clone(), |low| self.recorder.unchecked(Op::Or, &[low, part])),
            );
        }
        let bits = bits.expect("a scalar has bytes");
        Ok(Value::Number(if kind == Kind::BOOL {
            self.recorder.apply(Op::Ne, &[bits, constant(own, 0)])
        } else {
            self.recorder.bitcast(&bits, kind)
        }))
    }

    fn write_bits(&mut self, array: &Array, number: &Num) {
        let (bytes, own) = (number.kind.ty.bytes(), unsigned(number.kind.ty.bytes()));
        let (words, word, shift) = self.words(array, bytes);
        let wide = unsigned(word.ty.bytes());
        let bits = if number.kind == Kind::BOOL {
            self.recorder.cast(number, own)
        } else {
            self.recorder.bitcast(number, own)
        };
        for (position, to) in (0..).zip(words) {
            let part = self.shifted(
                Op::Shr,
                bits.clone(),
                constant(own, position * i128::from(word.ty.bits())),
            );
            let mut part = self.recorder.cast(&part, wide);
            if bytes < word.ty.bytes() {
                let mask =
                    self.shifted(Op::Shl, constant(wide, (1 << (8 * bytes)) - 1), shift.clone());
                let (mask, old) =
                    (self.recorder.unchecked(Op::Not, &[mask]), self.bits_at(word, to.clone()));
                let (kept, new) = (
                    self.recorder.unchecked(Op::And, &[old, mask]),
                    self.shifted(Op::Shl, part, shift.clone()),
                );
                part = self.recorder.unchecked(Op::Or, &[kept, new]);
            }
            let value = self.recorder.bitcast(&part, word);
            let value = self.recorder.machine(&value);
            self.recorder.emit(ir::StmtKind::Store { to, value });
        }
    }

    /// Writes an element, or all of an array.
    pub fn write(&mut self, array: &Array, value: &Value) -> Flow<()> {
        match (value, &*array.node()) {
            (Value::Array(from), _) => self.copy(array, from),
            (_, _) if array.rank() > 0 => {
                refuse("expected an array; give a subscript for each axis")
            }
            (_, &Node::Scalar(kind, _)) => {
                let number = self.beside(value, kind)?;
                if number.kind.ty != kind.ty {
                    return refuse(format!(
                        "expected `{}`, found `{}`",
                        kind.name(),
                        number.kind.name()
                    ));
                }
                match array.home {
                    None => self.recorder.write(&array.window, &[], &number),
                    Some(_) => self.write_bits(array, &number),
                }
                Ok(())
            }
            (Value::Record(parts), _) => self.write_record(array, parts),
            _ => {
                refuse("an array in a kernel cannot hold references or functions; hold subscripts")
            }
        }
    }

    fn write_record(&mut self, array: &Array, parts: &Parts<Value>) -> Flow<()> {
        let places = self.fields_in_memory(array)?;
        let tag = parts.tag.as_ref().map(|it| self.number(it)).transpose()?;
        if let (Some(Place::Memory(place)), Some(tag)) = (&places.tag, &tag) {
            let stored = self.recorder.cast(tag, place.node().first().expect("it is a scalar").0);
            self.write(place, &stored.into())?;
        }
        let overlap = array.home.as_ref().is_some_and(|it| it.packed.is_some());
        for (variant, (places, fields)) in places.variants.iter().zip(&parts.variants).enumerate() {
            match (places, fields) {
                (Some(places), Some(fields)) => {
                    let mut write = |this: &mut Self| {
                        places
                            .iter()
                            .zip(fields)
                            .try_for_each(|(place, value)| this.store(place, value))
                    };
                    match (tag.as_ref().zip(parts.declaration), overlap && !fields.is_empty()) {
                        (Some((tag, declaration)), true) => {
                            let holds = self.is_variant(declaration, tag, variant);
                            self.when(&holds, &mut write)?;
                        }
                        _ => write(self)?,
                    }
                }
                (Some(places), None) if !overlap => {
                    places.iter().filter_map(Place::array).try_for_each(|it| self.clear(&it))?
                }
                (None, Some(fields)) if !fields.is_empty() => {
                    return refuse(format!(
                        "this array has no room for that variant of `{}`; bound its generic types with `nestrel::Data`",
                        parts.name()
                    ));
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// Sets every scalar of a temporary to zero.
    pub fn clear(&mut self, array: &Array) -> Flow<()> {
        if array.home.is_none() {
            let kind = array.window.kind;
            return Ok(self
                .recorder
                .fill(&array.window, &Num::from_scalar(kind, Scalar::zero(kind.ty)))?);
        }
        self.each(&[array], &mut |this, [element]| {
            this.fields_in_memory(element)?
                .all()
                .filter_map(Place::array)
                .try_for_each(|it| this.clear(&it))
        })
    }

    /// The form of a value, with no arrays yet.
    pub fn node_of(&mut self, value: &Value) -> Flow<Rc<Node>> {
        Ok(match value {
            Value::Number(_) | Value::Open(_) => {
                Rc::new(Node::Scalar(self.number(value)?.kind, ArrayId(0)))
            }
            Value::Array(array) => array
                .window
                .shape
                .iter()
                .rev()
                .fold(array.node(), |inner, len| Rc::new(Node::Axis(len.clone(), 0, inner))),
            Value::Record(parts) => {
                let mut nodes = parts.try_map(|_, it| self.node_of(it).map(|node| (0, node)))?;
                for (fields, variant) in nodes
                    .variants
                    .iter_mut()
                    .zip(parts.declaration.map_or(&[][..], |it| it.variants))
                {
                    if variant.fields.is_empty() {
                        fields.get_or_insert_default();
                    }
                }
                Rc::new(Node::Record(nodes))
            }
            _ => {
                return refuse(
                    "an array in a kernel cannot hold references or functions; hold subscripts",
                );
            }
        })
    }

    /// A temporary whose elements the caller must write.
    pub fn allocate(&mut self, name: &str, shape: Vec<Index>, like: &Node) -> Flow<Array> {
        let node = self.house(name, &shape, like, &mut |this, name, kind, shape| {
            Ok(this.recorder.temporary(name, kind, shape)?.array)
        })?;
        self.array_at(name, shape, Home { node, base: Vec::new(), packed: None }, Access::Writable)
    }

    /// The same form with an array for each scalar, which `make` gives.
    pub fn house(
        &mut self,
        name: &str,
        shape: &[Index],
        like: &Node,
        make: &mut impl FnMut(&mut Self, &str, Kind, Vec<Index>) -> Flow<ArrayId>,
    ) -> Flow<Rc<Node>> {
        Ok(Rc::new(match like {
            &Node::Scalar(kind, _) => Node::Scalar(kind, make(self, name, kind, shape.to_vec())?),
            Node::Axis(len, _, inner) => Node::Axis(
                len.clone(),
                0,
                self.house(name, &[shape, std::slice::from_ref(len)].concat(), inner, make)?,
            ),
            Node::Record(parts) => {
                let mut parts = parts.clone();
                if let Some(declaration) = parts.declaration.filter(|it| it.is_enum) {
                    parts.tag =
                        Some((0, Rc::new(Node::Scalar(declaration.tag_kind(), ArrayId(0)))));
                }
                Node::Record(parts.try_map(|at, (_, node)| {
                    let name =
                        at.map_or(name.into(), |(variant, at)| parts.field_name(name, variant, at));
                    self.house(&name, shape, node, make).map(|node| (0, node))
                })?)
            }
        }))
    }
}
