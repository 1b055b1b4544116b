//! Memrefs as views: each maps its own subscripts to those of one allocation.

use std::cmp::Ordering;
use std::ops::Range;

use nestrel_dsl::ir::*;
use nestrel_dsl::{ErrorKind, Result};

use super::importer::Importer;
use super::refusal;
use super::tree::{Attribute, Operation, apply, input};
use super::value::Val;

/// The most atoms in a subscript of a view.
const MAX_VIEW_SIZE: usize = 4096;
/// The distance between the made-up addresses of two allocations.
const ADDRESS_STEP: i128 = 1 << 40;

#[derive(Clone, Debug, PartialEq)]
pub struct View {
    pub array: ArrayId,
    pub ty: Type,
    pub sizes: Vec<Index>,
    /// The subscripts of `array`, over an [`input`] for each axis of the view.
    pub subscripts: Vec<Index>,
    /// For a view of a byte buffer, the element of `array` at which it starts. Its one subscript
    /// then counts elements of `ty` from there, each of which may span several of `array`.
    pub start: Option<Index>,
}

fn inputs(rank: usize) -> Vec<Index> {
    (0..rank).map(|axis| input(axis).into()).collect()
}

/// The position of `subscripts` in a row-major array of `sizes`.
pub fn flatten(subscripts: &[Index], sizes: &[Index]) -> Index {
    subscripts.iter().zip(sizes).fold(Index::ZERO, |at, (subscript, size)| at * size + subscript)
}

/// The inverse of [`flatten`], in a form that it cancels. Only the first subscript that can vary
/// leaves its range when `position` does.
pub fn unflatten(position: &Index, sizes: &[Index]) -> Vec<Index> {
    let first = sizes.iter().position(|size| *size != Index::ONE).unwrap_or(0);
    let quotient = |axis: usize| position.floor_div(&product(&sizes[axis + 1..]));
    let subscript = |axis: usize| match axis.cmp(&first) {
        Ordering::Less => Index::ZERO,
        Ordering::Equal => quotient(axis),
        Ordering::Greater => quotient(axis) - quotient(axis - 1) * &sizes[axis],
    };
    (0..sizes.len()).map(subscript).collect()
}

pub fn product(sizes: &[Index]) -> Index {
    sizes.iter().fold(Index::ONE, |count, size| count * size)
}

/// Fills each gap in `fixed` with the next of `given`.
pub fn mixed(fixed: &[Option<i128>], given: Vec<Index>) -> Vec<Index> {
    let mut given = given.into_iter();
    fixed
        .iter()
        .map(|value| value.map_or_else(|| given.next().unwrap_or_default(), Index::from))
        .collect()
}

impl View {
    pub fn whole(array: ArrayId, program: &Program) -> Self {
        let Array { ty, shape, .. } = &program[array];
        Self { array, ty: *ty, sizes: shape.clone(), subscripts: inputs(shape.len()), start: None }
    }

    /// The view of `sizes` that reaches this one's element at `subscripts`.
    fn through(&self, sizes: Vec<Index>, subscripts: &[Index]) -> Self {
        let subscripts =
            self.subscripts.iter().map(|subscript| apply(subscript, subscripts)).collect();
        Self { sizes, subscripts, ..self.clone() }
    }

    /// The same elements, in row-major order, under another shape.
    pub fn reshaped(&self, sizes: Vec<Index>) -> Self {
        if sizes == self.sizes {
            return self.clone();
        }
        let subscripts = unflatten(&flatten(&inputs(sizes.len()), &sizes), &self.sizes);
        self.through(sizes, &subscripts)
    }

    /// Another view of the same allocation, with a layout of its own.
    pub fn strided(
        &self,
        program: &Program,
        offset: Index,
        sizes: Vec<Index>,
        strides: &[Index],
    ) -> Self {
        let position = inputs(sizes.len())
            .iter()
            .zip(strides)
            .fold(offset, |at, (axis, stride)| at + axis * stride);
        let array = &program[self.array];
        let subscripts = match self.start {
            Some(_) => vec![position],
            None if sizes == array.shape && position == array.offset(&inputs(sizes.len())) => {
                inputs(sizes.len())
            }
            None => unflatten(&position, &array.shape),
        };
        Self { sizes, subscripts, ..self.clone() }
    }

    /// The offset and the strides, in elements.
    pub fn layout(&self, program: &Program) -> Result<(Index, Vec<Index>)> {
        let mut position = match self.start {
            Some(_) => self.subscripts[0].clone(),
            None => program[self.array].offset(&self.subscripts),
        };
        let mut strides = Vec::new();
        for axis in 0..self.sizes.len() {
            let (stride, rest) = position
                .linear_in(input(axis))
                .ok_or_else(|| refusal("this view has no constant strides"))?;
            strides.push(stride);
            position = rest;
        }
        Ok((position, strides))
    }

    /// Every index that the view is made of.
    pub fn indices(&self) -> impl Iterator<Item = &Index> {
        self.sizes.iter().chain(&self.subscripts).chain(&self.start)
    }
}

impl Importer<'_> {
    /// Imports an operation that makes a view of its first operand.
    pub fn view(&mut self, op: &Operation, args: &[Val]) -> Result<Val> {
        let (source, rest) = args.split_first().ok_or_else(|| op.unsupported())?;
        let mut views = Vec::new();
        for (when, view) in source.views()? {
            let view = match op.mnemonic() {
                "subview" => self.subview(op, view, args)?,
                "cast" => self.cast_view(op, view, *when)?,
                "collapse_shape" => collapse(view, &groups(op)?),
                "expand_shape" => {
                    let sizes = mixed(&op.ints("static_output_shape")?, self.subscripts(rest)?);
                    let axes = inputs(sizes.len());
                    let subscripts: Vec<_> = groups(op)?
                        .into_iter()
                        .map(|group| flatten(&axes[group.clone()], &sizes[group]))
                        .collect();
                    view.through(sizes, &subscripts)
                }
                "transpose" => {
                    let (order, axes) = (op.map("permutation")?, inputs(view.sizes.len()));
                    let position = |axis| {
                        order
                            .iter()
                            .position(|from| from == axis)
                            .map_or(Index::ZERO, |at| input(at).into())
                    };
                    let sizes = order.iter().map(|from| apply(from, &view.sizes)).collect();
                    view.through(sizes, &axes.iter().map(position).collect::<Vec<_>>())
                }
                "reshape" => {
                    let ty = self.memref_type(op)?;
                    let extent = |(axis, fixed): (i128, &Option<i128>)| match *fixed {
                        Some(extent) => Ok(extent.into()),
                        None => self.load(&rest[0], &[axis.into()]).map(Index::from),
                    };
                    view.reshaped((0..).zip(&ty.shape).map(extent).collect::<Result<_>>()?)
                }
                "reinterpret_cast" => {
                    let [offset, sizes, strides] = self.offsets_sizes_strides(op, args)?;
                    self.check_layout_is_kept(op, view)?;
                    view.strided(
                        &self.program,
                        offset.into_iter().next().unwrap_or_default(),
                        sizes,
                        &strides,
                    )
                }
                "view" => self.typed_view(op, view, rest)?,
                _ => return Err(op.unsupported()),
            };
            if view.indices().any(|index| index.size() > MAX_VIEW_SIZE) {
                return Err(refusal("too many reshapes lie between this view and its allocation"));
            }
            views.push((*when, view));
        }
        Ok(Val::Memref(views))
    }

    fn offsets_sizes_strides(&mut self, op: &Operation, args: &[Val]) -> Result<[Vec<Index>; 3]> {
        let [_, offsets, sizes, strides] = op.segments(args)?;
        let mut list =
            |name, given| Result::<_>::Ok(mixed(&op.ints(name)?, self.subscripts(given)?));
        Ok([
            list("static_offsets", offsets)?,
            list("static_sizes", sizes)?,
            list("static_strides", strides)?,
        ])
    }

    fn subview(&mut self, op: &Operation, view: &View, args: &[Val]) -> Result<View> {
        let [mut subscripts, sizes, strides] = self.offsets_sizes_strides(op, args)?;
        // An axis of size 1 may be dropped. Which of two neighbours goes makes no difference.
        let (shape, mut kept) = (&self.memref_type(op)?.shape, Vec::new());
        for (axis, (fixed, size)) in op.ints("static_sizes")?.into_iter().zip(sizes).enumerate() {
            if shape.get(kept.len()) == Some(&fixed) {
                subscripts[axis] =
                    &subscripts[axis] + &strides[axis] * Index::from(input(kept.len()));
                kept.push(size);
            }
        }
        Ok(view.through(kept, &subscripts))
    }

    fn cast_view(&mut self, op: &Operation, view: &View, when: Value) -> Result<View> {
        let (mut view, Ok(ty)) = (view.clone(), self.memref_type(op)) else {
            return Ok(view.clone());
        };
        if ty.shape.len() != view.sizes.len() {
            return Err(refusal(format!(
                "a memref of rank {} is cast to rank {}",
                view.sizes.len(),
                ty.shape.len()
            )));
        }
        for (size, fixed) in view.sizes.iter_mut().zip(&ty.shape) {
            let Some(fixed) = *fixed else { continue };
            let actual = std::mem::replace(size, fixed.into());
            self.guarded(when, |this| {
                let holds = this.is_zero(&actual - fixed);
                this.check(
                    holds,
                    ErrorKind::Shape,
                    &format!("an extent of {{}} is cast to {fixed}"),
                    vec![actual],
                );
                Ok(())
            })?;
        }
        Ok(view)
    }

    /// `memref.view`, which reads a byte buffer as elements of another type.
    fn typed_view(&mut self, op: &Operation, bytes: &View, args: &[Val]) -> Result<View> {
        let (ty, mut given) = (self.memref_type(op)?, self.subscripts(args)?);
        let shift = given.remove(0) + bytes.layout(&self.program)?.0;
        let (sizes, unit) = (mixed(&ty.shape, given), self.program[bytes.array].ty.bytes());
        if ty.element.bytes() < unit {
            return Err(
                op.unsupported_with("elements narrower than those of the buffer's other views")
            );
        }
        let unit = Index::from(unit as i128);
        let is_aligned = self.is_zero(shift.floor_mod(&unit));
        self.check(
            is_aligned,
            ErrorKind::OutOfBounds,
            "a view starts at byte {}, inside an element",
            vec![shift.clone()],
        );
        let start = Some(shift.floor_div(&unit) + bytes.start.clone().unwrap_or_default());
        let subscripts = vec![flatten(&inputs(sizes.len()), &sizes)];
        Ok(View { array: bytes.array, ty: ty.element, sizes, subscripts, start })
    }

    fn check_layout_is_kept(&self, op: &Operation, view: &View) -> Result<()> {
        match self.relaid.contains(&view.array) {
            true => Err(
                op.unsupported_with("an argument whose type fixes a layout that is not row-major")
            ),
            false => Ok(()),
        }
    }

    /// `memref.extract_strided_metadata`: the base, the offset, the sizes and the strides.
    pub fn metadata(&mut self, op: &Operation, source: &Val) -> Result<Vec<Val>> {
        let numbers = self.of_chosen_view(source, |this, view| {
            this.check_layout_is_kept(op, view)?;
            let (offset, strides) = view.layout(&this.program)?;
            Ok([vec![offset], view.sizes.clone(), strides].concat())
        })?;
        let base = |(when, view): &(Value, View)| {
            (*when, view.strided(&self.program, Index::ZERO, Vec::new(), &[]))
        };
        let base = Val::Memref(source.views()?.iter().map(base).collect());
        [Ok(base)].into_iter().chain(numbers.into_iter().map(|number| self.index(number))).collect()
    }

    /// A made-up address that tells allocations apart, which is all that upstream's deallocation
    /// asks of one. No accepted operation makes a pointer of it.
    pub fn address(&mut self, memref: &Val) -> Result<Val> {
        let mut address = self.of_chosen_view(memref, |this, view| {
            let unit = this.program[view.array].ty.bytes() as i128;
            let base = (i128::from(view.array.0) + 1) * ADDRESS_STEP;
            Ok(vec![view.start.clone().unwrap_or_default() * unit + base])
        })?;
        self.index(address.remove(0))
    }
}

/// The axes of the wider shape that make up each axis of the narrower.
fn groups(op: &Operation) -> Result<Vec<Range<usize>>> {
    let Some(Attribute::List(groups)) = op.attribute("reassociation") else {
        return Err(op.lacks("reassociation"));
    };
    let mut end = 0;
    let range = |group: &Attribute| {
        let start = end;
        end += group.ints().map_or(0, |axes| axes.len());
        start..end
    };
    Ok(groups.iter().map(range).collect())
}

fn collapse(view: &View, groups: &[Range<usize>]) -> View {
    let sizes = |group: &Range<usize>| &view.sizes[group.clone()];
    let split = groups
        .iter()
        .enumerate()
        .flat_map(|(axis, group)| unflatten(&input(axis).into(), sizes(group)));
    let mut subscripts: Vec<_> = split.collect();
    subscripts.resize(view.sizes.len(), Index::ZERO);
    view.through(groups.iter().map(|group| product(sizes(group))).collect(), &subscripts)
}
