//! Allocations, accesses and copies.

use std::sync::Arc;

use nestrel_dsl::ir::*;
use nestrel_dsl::{ErrorKind, Result};

use super::importer::Importer;
use super::refusal;
use super::tree::{Id, Layout, MemrefType, Operation, Ty, apply};
use super::value::{Val, with_sign};
use super::view::{View, mixed, product, unflatten};

/// The operations of `arith` that the kinds of an atomic or a reduction stand for, by number.
const KINDS: [&str; 16] = [
    "addf", "addi", "andi", "assign", "maximumf", "maxnumf", "maxsi", "maxui", "minimumf",
    "minnumf", "minsi", "minui", "mulf", "muli", "ori", "xori",
];

pub fn kind_name(number: Option<i128>) -> &'static str {
    number.and_then(|number| KINDS.get(number as usize)).unwrap_or(&"unknown")
}

impl<'m> Importer<'m> {
    pub fn memory(&mut self, op: &'m Operation, args: &[Val]) -> Result<Vec<Val>> {
        let value = match (op.mnemonic(), args) {
            ("alloc" | "alloca", _) => self.allocation(op, op.segments::<_, 2>(args)?[0])?.into(),
            ("get_global", _) => self.get_global(op)?.into(),
            ("load", [from, subscripts @ ..]) => {
                let subscripts = self.subscripts(subscripts)?;
                self.load(from, &subscripts)?.into()
            }
            ("store", [value, to, subscripts @ ..]) => {
                let (value, subscripts) = (self.machine(value)?, self.subscripts(subscripts)?);
                return self.store(to, &subscripts, value).map(|()| Vec::new());
            }
            ("atomic_rmw", [value, to, subscripts @ ..]) => {
                self.update(to, subscripts, |this, old| {
                    this.combine(kind_name(op.int("kind")), old, value)
                })?
            }
            ("generic_atomic_rmw", [to, subscripts @ ..]) => {
                self.update(to, subscripts, |this, old| {
                    Ok(this.region(&op.regions[0], vec![old.clone()])?.remove(0))
                })?
            }
            ("copy", [from, to]) => return self.copy(from, to).map(|()| Vec::new()),
            ("realloc", [old, size @ ..]) => {
                let new = Val::from(self.allocation(op, size)?);
                let kept = self.sizes(old)?[0].minimum(&self.sizes(&new)?[0]);
                self.copy_part(old, &new, &[kept])?;
                new
            }
            ("dim", [of, axis]) => {
                let (sizes, axis) = (self.sizes(of)?, self.exact(axis)?);
                let size = self.pick(&sizes, &axis);
                self.index(size)?
            }
            ("rank", [of]) => {
                self.sizes(of).map(|sizes| Scalar::int(Type::I64, sizes.len() as i128))?.into()
            }
            ("extract_strided_metadata", [of]) => return self.metadata(op, of),
            ("extract_aligned_pointer_as_index", [of]) => self.address(of)?,
            ("alloca_scope", []) => return self.region(&op.regions[0], Vec::new()),
            ("assume_alignment" | "distinct_objects" | "memory_space_cast", _) => {
                return Ok(args.to_vec());
            }
            ("dealloc" | "prefetch", _) => return Ok(Vec::new()),
            (
                "subview" | "cast" | "collapse_shape" | "expand_shape" | "transpose" | "reshape"
                | "reinterpret_cast" | "view",
                _,
            ) => self.view(op, args)?,
            _ => return Err(op.unsupported()),
        };
        Ok(vec![value])
    }

    /// The one of `sizes` at `axis`.
    fn pick(&mut self, sizes: &[Index], axis: &Index) -> Index {
        let message = format!("a memref of rank {} has no axis {{}}", sizes.len());
        for margin in [axis.clone(), -axis + (sizes.len() as i128 - 1)] {
            self.require(margin, ErrorKind::OutOfBounds, &message, vec![axis.clone()]);
        }
        (0..).zip(sizes).fold(Index::ZERO, |sum, (position, size)| {
            let is_chosen = self.is_zero(axis - position);
            sum + Index::from(self.cast(is_chosen, Type::U8)) * size
        })
    }

    /// Makes the zeroed memory for the first result of `op`.
    pub fn allocation(&mut self, op: &Operation, extents: &[Val]) -> Result<View> {
        let (ty, name) = (self.memref_type(op)?, self.result_name(op));
        let sizes = mixed(&ty.shape, self.subscripts(extents)?);
        match &sizes[..] {
            [bytes] if let Some(unit) = self.viewed_as(&op.results[..1]) => {
                self.byte_buffer(name, bytes, unit)
            }
            _ => self.laid_out(name, ty, sizes),
        }
    }

    pub fn laid_out(&mut self, name: Arc<str>, ty: &MemrefType, sizes: Vec<Index>) -> Result<View> {
        let fixed = |value: &Option<i128>| value.filter(|&value| value >= 0).map(Index::from);
        match &ty.layout {
            Layout::Identity => self.zeroed(name, ty.element, sizes),
            Layout::Strided { strides, offset }
                if let Some((offset, strides)) =
                    fixed(offset).zip(strides.iter().map(fixed).collect::<Option<Vec<_>>>()) =>
            {
                let span = sizes
                    .iter()
                    .zip(&strides)
                    .fold(&offset + 1, |span, (size, stride)| span + (size - 1) * stride);
                let whole = self.zeroed(name, ty.element, vec![span])?;
                Ok(whole.strided(&self.program, offset, sizes, &strides))
            }
            _ => Err(refusal(
                "an allocation needs a layout of constant strides; run `--normalize-memrefs` first",
            )),
        }
    }

    /// The narrowest element that `memref.view` reads from these buffers, if nothing else reads them.
    pub fn viewed_as(&self, buffers: &[Id]) -> Option<Type> {
        let users = buffers.iter().filter_map(|id| self.users.get(id)).flatten();
        let element = |user: &&Operation| match user.results.first().map(|&id| self.ty(id)) {
            Some(Ty::Memref(ty)) if user.name == "memref.view" => Some(ty.element),
            _ => None,
        };
        let elements: Vec<_> = users
            .filter(|user| user.mnemonic() != "dealloc")
            .map(element)
            .collect::<Option<_>>()?;
        elements
            .into_iter()
            .min_by_key(|ty| ty.bytes())
            .map(|ty| if ty == Type::Bool { Type::I8 } else { ty })
    }

    /// A buffer of `bytes` that is stored as elements of `unit`, so that views of that type are plain.
    pub fn byte_buffer(&mut self, name: Arc<str>, bytes: &Index, unit: Type) -> Result<View> {
        let whole =
            self.zeroed(name, unit, vec![bytes.floor_div(&(unit.bytes() as i128).into())])?;
        Ok(View { ty: Type::I8, sizes: vec![bytes.clone()], start: Some(Index::ZERO), ..whole })
    }

    pub fn zeroed(&mut self, name: Arc<str>, ty: Type, shape: Vec<Index>) -> Result<View> {
        self.filled(name, shape, Scalar::zero(ty))
    }

    pub fn filled(&mut self, name: Arc<str>, shape: Vec<Index>, value: Scalar) -> Result<View> {
        if shape.len() > MAX_RANK {
            return Err(refusal(format!(
                "`{name}` has {} axes, and the limit is {MAX_RANK}",
                shape.len()
            )));
        }
        let array =
            self.out().alloc(Array::temporary(name, value.ty, shape.clone(), Space::Unplaced));
        self.over(&shape, |this, at| {
            this.out().store(Access { array, index: at.to_vec() }, value.into());
            Ok(())
        })?;
        Ok(View::whole(array, &self.program))
    }

    pub fn sizes(&mut self, memref: &Val) -> Result<Vec<Index>> {
        self.of_chosen_view(memref, |_, view| Ok(view.sizes.clone()))
    }

    /// What `describe` gives for whichever of its views a memref turns out to be.
    pub fn of_chosen_view(
        &mut self,
        memref: &Val,
        describe: impl Fn(&Self, &View) -> Result<Vec<Index>>,
    ) -> Result<Vec<Index>> {
        let ((_, first), others) = memref.views()?.split_first().ok_or_else(undefined)?;
        let first = describe(self, first)?;
        let mut numbers = first.clone();
        for (when, other) in others {
            let other = describe(self, other)?;
            if other.len() != first.len() {
                return Err(refusal("the rank of this memref is known only at run time"));
            } else if other != first {
                let flag = Index::from(self.cast(*when, Type::U8));
                for (at, number) in numbers.iter_mut().enumerate() {
                    *number = &*number + &flag * (&other[at] - &first[at]);
                }
            }
        }
        Ok(numbers)
    }

    pub fn element_type(&self, memref: &Val) -> Result<Type> {
        memref.views()?.first().map(|(_, view)| view.ty).ok_or_else(undefined)
    }

    /// The checked elements of the allocation that hold one element of `view`, lowest first.
    fn locate(&mut self, view: &View, subscripts: &[Index]) -> Vec<Access> {
        let Array { name, ty, shape, .. } = self.program[view.array].clone();
        let inner: Vec<_> =
            view.subscripts.iter().map(|subscript| apply(subscript, subscripts)).collect();
        let parts = match &view.start {
            None => vec![inner],
            Some(start) => {
                let width = (view.ty.bytes() / ty.bytes()) as i128;
                (0..width)
                    .map(|part| unflatten(&(&inner[0] * width + start + part), &shape))
                    .collect()
            }
        };
        let checked = |subscripts: Vec<Index>| {
            let index: Vec<_> = subscripts.iter().map(|subscript| self.tidied(subscript)).collect();
            for (axis, (subscript, extent)) in index.iter().zip(&shape).enumerate() {
                let below = format!("an index below zero on axis {axis} of `{name}`");
                self.require(subscript.clone(), ErrorKind::OutOfBounds, &below, Vec::new());
                let above = format!(
                    "index {{}} is out of bounds on axis {axis} of `{name}`, whose extent is {{}}"
                );
                self.require(
                    extent - 1 - subscript,
                    ErrorKind::OutOfBounds,
                    &above,
                    vec![subscript.clone(), extent.maximum(&Index::ZERO)],
                );
            }
            Access { array: view.array, index }
        };
        parts.into_iter().map(checked).collect()
    }

    /// `index` without the quotients that cannot vary, which reshapes leave behind.
    fn tidied(&self, index: &Index) -> Index {
        index.map_atoms(&mut |atom| {
            let [dividend, divisor] = atom.operands() else { return None };
            let index = atom.with_operands(&self.tidied(dividend), &self.tidied(divisor));
            Some(self.range(&index).as_constant().map_or(index, Index::from))
        })
    }

    pub fn load(&mut self, from: &Val, subscripts: &[Index]) -> Result<Value> {
        let views = from.views()?;
        if let [(_, view)] = views {
            return Ok(self.load_from(view, subscripts));
        }
        let loaded = self.variable("element", Scalar::zero(self.element_type(from)?).into());
        for (when, view) in views {
            self.guarded(*when, |this| {
                let value = this.load_from(view, subscripts);
                this.out().store(loaded.clone(), value);
                Ok(())
            })?;
        }
        Ok(self.out().load(loaded))
    }

    fn load_from(&mut self, view: &View, subscripts: &[Index]) -> Value {
        let parts: Vec<_> =
            self.locate(view, subscripts).into_iter().map(|part| self.out().load(part)).collect();
        if parts[0].ty() == view.ty {
            return parts[0];
        }
        let word = word(view.ty);
        let bits = (0..).zip(parts).fold(Scalar::zero(word).into(), |bits, (position, part)| {
            let distance = Scalar::int(word, position * i128::from(part.ty().bits())).into();
            let part = self.op(with_sign(part.ty(), false), Op::Bitcast, &[part]);
            let part = self.cast(part, word);
            let part = self.op(word, Op::Shl, &[part, distance]);
            self.op(word, Op::Or, &[bits, part])
        });
        if view.ty == Type::Bool {
            self.narrowed(bits, Type::Bool)
        } else {
            self.op(view.ty, Op::Bitcast, &[bits])
        }
    }

    pub fn store(&mut self, to: &Val, subscripts: &[Index], value: Value) -> Result<()> {
        match to.views()? {
            [(_, view)] => self.store_to(view, subscripts, value),
            views => views.iter().try_for_each(|(when, view)| {
                self.guarded(*when, |this| this.store_to(view, subscripts, value))
            }),
        }
    }

    fn store_to(&mut self, view: &View, subscripts: &[Index], value: Value) -> Result<()> {
        let Array { name, ty: unit, origin, .. } = self.program[view.array].clone();
        if matches!(origin, Origin::Table(_)) {
            return Err(refusal(format!("`{name}` is constant, and cannot be written")));
        }
        let word = word(view.ty);
        for (position, part) in (0..).zip(self.locate(view, subscripts)) {
            let mut value = value;
            if unit != view.ty {
                let bits = self.op(
                    word,
                    if view.ty == Type::Bool { Op::Cast } else { Op::Bitcast },
                    &[value],
                );
                let bits = self.op(
                    word,
                    Op::Shr,
                    &[bits, Scalar::int(word, position * i128::from(unit.bits())).into()],
                );
                let bits = self.cast(bits, with_sign(unit, false));
                value = self.op(unit, Op::Bitcast, &[bits]);
            }
            self.out().store(part, value);
        }
        Ok(())
    }

    /// An atomic update, which in order is a load and a store. Gives the old value.
    fn update(
        &mut self,
        to: &Val,
        subscripts: &[Val],
        change: impl FnOnce(&mut Self, &Val) -> Result<Val>,
    ) -> Result<Val> {
        if let Some(kernel) = &mut self.kernel {
            kernel.has_atomics = true;
        }
        let subscripts = self.subscripts(subscripts)?;
        let old = self.load(to, &subscripts)?.into();
        let new = change(self, &old).and_then(|new| self.machine(&new))?;
        self.store(to, &subscripts, new).map(|()| old)
    }

    pub fn copy(&mut self, from: &Val, to: &Val) -> Result<()> {
        let (sizes, others) = (self.sizes(from)?, self.sizes(to)?);
        if sizes.len() != others.len() {
            return Err(refusal("a copy between memrefs of different ranks"));
        }
        for (size, other) in sizes.iter().zip(others) {
            let holds = self.is_zero(size - &other);
            self.check(
                holds,
                ErrorKind::Shape,
                "a copy from an extent of {} to one of {}",
                vec![size.clone(), other],
            );
        }
        self.copy_part(from, to, &sizes)
    }

    fn copy_part(&mut self, from: &Val, to: &Val, sizes: &[Index]) -> Result<()> {
        self.over(sizes, |this, at| this.load(from, at).and_then(|value| this.store(to, at, value)))
    }

    /// onnx-mlir's `krnl.memcpy`: a count of elements and two offsets, or in older files a count of bytes.
    pub fn flat_copy(&mut self, op: &Operation, args: &[Val]) -> Result<()> {
        let [to, from, numbers @ ..] = args else {
            return Err(op.unsupported_with("these operands"));
        };
        let ty = self.element_type(to)?;
        let (count, offsets) = match &self.subscripts(numbers)?[..] {
            _ if ty != self.element_type(from)? => {
                return Err(op.unsupported_with("two element types"));
            }
            [bytes] => (bytes.floor_div(&(ty.bytes() as i128).into()), [Index::ZERO, Index::ZERO]),
            [count, to, from] => (count.clone(), [to.clone(), from.clone()]),
            _ => return Err(op.unsupported_with("these operands")),
        };
        let flat = |memref: &Val| {
            let views = memref
                .views()?
                .iter()
                .map(|(when, view)| (*when, view.reshaped(vec![product(&view.sizes)])));
            Result::<_>::Ok(Val::Memref(views.collect()))
        };
        self.over(&[count], |this, at| {
            let value = this.load(&flat(from)?, &[&at[0] + &offsets[1]])?;
            this.store(&flat(to)?, &[&at[0] + &offsets[0]], value)
        })
    }
}

/// The unsigned type that holds the bits of `ty` in memory.
fn word(ty: Type) -> Type {
    if ty == Type::Bool { Type::U8 } else { with_sign(ty, false) }
}

fn undefined() -> nestrel_dsl::Error {
    refusal("an undefined memref is used")
}
