//! An operand of a product as the copy engine (TMA) sees it.

use std::borrow::Cow;

use nestrel_dsl::ir::*;

use super::tiling::MAX_SLICES;
use crate::analysis::facts::Facts;
use crate::analysis::layout::{offset, stride, subscripts};
use crate::machine::VECTOR_BYTES;
use crate::raise::contraction::Product;
use crate::raise::contraction::piece::Axes;

pub struct View {
    pub map: TensorMap,
    /// The coordinates of an element, given the counters.
    pub corner: Vec<Index>,
    /// Along the lines and across them: whether the elements of other groups follow with no edge between,
    /// and whether a step of the depth could reach those.
    pub runs_on: [bool; 2],
    pub is_uneven: [bool; 2],
}

/// Whether `count` is a number of whole `step`s, or all the `room` that there is.
fn is_even(count: &Index, [step, room]: [&Index; 2], facts: &Facts) -> bool {
    if let Some(Rvalue::Index(count)) = count.as_var().and_then(|it| facts.definition(it.into())) {
        return is_even(count, [step, room], facts);
    }
    let either = |atom: &Atom| {
        let rest = count - Index::from(atom.clone());
        matches!(atom, Atom::Min(_) | Atom::Max(_))
            && rest.atoms().all(|it| it != atom)
            && atom.operands().iter().all(|it| is_even(&(it + &rest), [step, room], facts))
    };
    count == room || count.exact_div(step).is_some() || count.atoms().any(either)
}

/// The subscripts of `access`, where a group's step along several axes is shared among them.
fn carried(access: &Access, product: &Product, program: &Program) -> Vec<Index> {
    let (mut index, shape) = (subscripts(access, program), &program[access.array].shape);
    for axis in (1..shape.len()).rev() {
        let Some(extent) = shape[axis].as_constant().filter(|&it| it > 0) else { continue };
        for term in index[axis].clone().terms().iter().filter(|it| it.coefficient >= extent) {
            let unit = term.atoms.iter().fold(Index::ONE, |all, it| all * Index::from(it.clone()));
            let carry = if product.varies(&unit) {
                unit * (term.coefficient / extent)
            } else {
                Index::ZERO
            };
            index[axis] = &index[axis] - &carry * extent;
            index[axis - 1] = &index[axis - 1] + carry;
        }
    }
    index
}

/// The view of the elements at `access`, whose neighbours lie `along` one side, and lines `across` the other.
pub fn view(
    access: &Access,
    [along, across]: [&Axes; 2],
    product: &Product,
    program: &Program,
    facts: &Facts,
) -> Option<View> {
    let (array, [first], [second]) = (&program[access.array], &along[..], &across[..]) else {
        return None;
    };
    let (mut rest, mut facts) = (offset(access, program), Cow::Borrowed(facts));
    if let Some(groups) = &product.groups {
        groups.axes.iter().for_each(|(var, count)| facts.to_mut().count(*var, count));
        groups.bounds.iter().for_each(|stmt| facts.to_mut().pass(stmt));
    }
    let batch = product.batch.iter().filter(|(var, _)| rest.mentions(*var));
    let counters: Axes = [first, second].into_iter().chain(batch).cloned().collect();
    let is_counter = |var| counters.iter().any(|axis| axis.0 == var);
    let (mut axes, mut corner, mut runs_on, mut is_uneven) =
        (Vec::new(), Vec::new(), [false; 2], [false; 2]);
    let vector = Index::from((VECTOR_BYTES / array.ty.bytes()) as i128);
    for (var, count) in &counters {
        let stride;
        (stride, rest) = rest.linear_in(*var)?;
        axes.push((count.clone(), stride));
        corner.push(Index::from(*var));
    }
    // What differs between groups is a coordinate, along the whole of its axis.
    let (mut is_within, step) = (true, Index::from(MAX_SLICES * line(array.ty)));
    for (axis, (index, extent)) in
        carried(access, product, program).into_iter().zip(&array.shape).enumerate()
    {
        let (stride, shift) =
            (stride(array, axis), |side: usize| &index - Index::from(counters[side].0));
        let last =
            counters.iter().fold(index.clone(), |last, (var, count)| last.with(*var, &(count - 1)));
        let is_ragged = |&side: &usize| {
            !shift(side).any_var(&is_counter)
                && (product.varies(&shift(side)) || product.varies(&counters[side].1))
                && (side == 1 || shift(side).exact_div(&vector).is_some())
        };
        if let Some(side) = (0..2).find(is_ragged) {
            is_uneven[side] = !is_even(&counters[side].1, [&step, &(extent - shift(side))], &facts);
            rest = rest - shift(side) * stride;
            is_within &= side == 1 || facts.proves_below(&last, extent);
            (axes[side].0, corner[side], runs_on[side]) = (extent.clone(), index, true);
        } else if product.varies(&index) && !index.any_var(&is_counter) {
            rest = rest - &index * &stride;
            axes.push((extent.clone(), stride));
            corner.push(index);
        } else {
            is_within &= facts.proves_below(&last, extent);
        }
    }
    let is_fixed = |index: &Index| !index.any_var(&is_counter) && !product.varies(index);
    let is_aligned = |index: &Index| is_fixed(index) && index.exact_div(&vector).is_some();
    let is_positive = |index: &Index| is_fixed(index) && facts.proves(&(index - 1));
    let is_valid = array.aligned
        && (is_within || runs_on == [false; 2])
        && axes.len() <= TensorMap::MAX_AXES
        && axes[0].1 == Index::ONE
        && is_aligned(&rest)
        && axes[1..].iter().all(|(_, stride)| is_aligned(stride) && is_positive(stride))
        && axes
            .iter()
            .all(|(extent, _)| is_positive(extent) && facts.range(extent).fits(Type::I32));
    let map =
        TensorMap { array: access.array, offset: rest, axes, lines: Index::ZERO, rounds: false };
    is_valid.then_some(View { map, corner, runs_on, is_uneven })
}
