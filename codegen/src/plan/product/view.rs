//! An operand of a product as the copy engine (TMA) sees it.

use nestrel_dsl::ir::*;

use crate::analysis::facts::Facts;
use crate::analysis::layout::{offset, stride, subscripts};
use crate::machine::VECTOR_BYTES;
use crate::raise::contraction::Product;
use crate::raise::contraction::piece::Axes;

pub struct View {
    pub map: TensorMap,
    /// The coordinates of an element, given the counters.
    pub corner: Vec<Index>,
    /// Whether the lines of other groups follow those of this one, with no edge between.
    pub runs_on: bool,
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
    let mut rest = offset(access, program);
    let batch = product.batch.iter().filter(|(var, _)| rest.mentions(*var));
    let counters: Axes = [first, second].into_iter().chain(batch).cloned().collect();
    let is_counter = |var| counters.iter().any(|axis| axis.0 == var);
    let (mut axes, mut corner, mut runs_on) = (Vec::new(), Vec::new(), false);
    for (var, count) in &counters {
        let stride;
        (stride, rest) = rest.linear_in(*var)?;
        axes.push((count.clone(), stride));
        corner.push(Index::from(*var));
    }
    // What differs between groups is a coordinate, along the whole of its axis.
    let mut is_within = true;
    for (axis, (index, extent)) in
        subscripts(access, program).into_iter().zip(&array.shape).enumerate()
    {
        let (stride, shift) = (stride(array, axis), &index - Index::from(second.0));
        if !shift.any_var(&is_counter) && (product.varies(&shift) || product.varies(&second.1)) {
            (axes[1].0, corner[1], runs_on) = (extent.clone(), index, true);
            rest = rest - shift * stride;
        } else if product.varies(&index) && !index.any_var(&is_counter) {
            rest = rest - &index * &stride;
            axes.push((extent.clone(), stride));
            corner.push(index);
        } else {
            let last = counters
                .iter()
                .fold(index.clone(), |last, (var, count)| last.with(*var, &(count - 1)));
            is_within &= facts.proves_below(&last, extent);
        }
    }
    let vector = Index::from((VECTOR_BYTES / array.ty.bytes()) as i128);
    let is_fixed = |index: &Index| !index.any_var(&is_counter) && !product.varies(index);
    let is_aligned = |index: &Index| is_fixed(index) && index.exact_div(&vector).is_some();
    let is_positive = |index: &Index| is_fixed(index) && facts.proves(&(index - 1));
    let is_valid = array.aligned
        && (is_within || !runs_on)
        && axes.len() <= TensorMap::MAX_AXES
        && axes[0].1 == Index::ONE
        && is_aligned(&rest)
        && axes[1..].iter().all(|(_, stride)| is_aligned(stride) && is_positive(stride))
        && axes
            .iter()
            .all(|(extent, _)| is_positive(extent) && facts.range(extent).fits(Type::I32));
    let map =
        TensorMap { array: access.array, offset: rest, axes, lines: Index::ZERO, rounds: false };
    is_valid.then_some(View { map, corner, runs_on })
}
