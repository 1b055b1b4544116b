//! How a factor gets from global to shared memory, and packing it first where that is quicker.

use nestrel_dsl::ir::*;

use crate::analysis::effects::Effects;
use crate::analysis::facts::Facts;
use crate::analysis::layout::offset;
use crate::machine::VECTOR_BYTES;
use crate::raise::contraction::Product;
use crate::raise::contraction::piece::{Axes, Piece, mentions, points};
use crate::raise::contraction::recognise::{follows, last_access};

/// The sides of a factor.
pub const OUTER: usize = 0;
pub const DEPTH: usize = 1;

/// A packed factor may be so many times the size of the arrays from which it is computed.
const MAX_GROWTH: f64 = 2.0;

/// How the elements of a factor lie.
#[derive(Clone, Copy)]
pub struct Grain {
    /// The side along which they are neighbours.
    pub along: usize,
    /// How many of them one copy can take.
    pub run: i128,
    /// Whether they are copied as they are, without passing through registers.
    pub is_plain: bool,
}

/// The load whose value is the factor, with its mask and the code that comes before it.
pub fn plain_load(code: &[Stmt]) -> Option<(&[Stmt], &Access, Value)> {
    let [before @ .., load, store] = code else { return None };
    match (&load.kind, &store.kind) {
        (StmtKind::Load { var, from, mask }, StmtKind::Store { value, .. })
            if *value == (*var).into() =>
        {
            Some((before, from, *mask))
        }
        _ => None,
    }
}

/// The value of a factor, with the code that computes it.
pub fn value(code: &[Stmt]) -> (&[Stmt], Value) {
    match code {
        [before @ .., Stmt { kind: StmtKind::Store { value, .. }, .. }] => (before, *value),
        _ => unreachable!("a factor ends by storing its value"),
    }
}

pub fn grain(factor: &Piece, ty: Type, program: &Program) -> Grain {
    let (start, width) = (last_access(&factor.code, program), (VECTOR_BYTES / ty.bytes()) as i128);
    let along = [DEPTH, OUTER].into_iter().find(|&side| follows(&start, factor.last_axis(side).0));
    let (along, load) = (along.unwrap_or(DEPTH), plain_load(&factor.code));
    let (var, count) = factor.last_axis(along);
    let in_vectors = load.is_some_and(|(before, from, _)| {
        let rest = offset(from, program) - Index::from(var);
        program[from.array].aligned
            && !rest.mentions(var)
            && rest.exact_div(&width.into()).is_some()
            && !mentions(before, var, program)
            && (factor.axes[along].len() == 1 || count.exact_div(&width.into()).is_some())
    });
    let run = if in_vectors { width } else { 1 };
    Grain { along, run, is_plain: in_vectors || load.is_some() && !ty.is_half() }
}

/// The axes of the batch on which a factor depends.
pub fn batch_of(product: &Product, side: usize, program: &Program) -> Axes {
    let used = |(var, _): &&(Var, Index)| mentions(&product.factors[side].code, *var, program);
    product.batch.iter().filter(used).cloned().collect()
}

/// About how many elements a factor has.
pub fn elements(product: &Product, side: usize, program: &Program, facts: &Facts) -> f64 {
    facts.estimate(
        &(points(&batch_of(product, side, program)) * points(&product.factors[side].axes.concat())),
    )
}

pub fn needs_packing(product: &Product, side: usize, program: &Program, facts: &Facts) -> bool {
    let factor = &product.factors[side];
    let size = |array: &ArrayId| facts.estimate(&program[*array].element_count());
    let sources: f64 = Effects::of(&factor.code, program).reads.iter().map(size).sum();
    let fits = elements(product, side, program, facts) <= MAX_GROWTH * sources;
    product.aliased[side] || fits && !grain(factor, product.ty, program).is_plain
}

/// The factor as the copy engine would see it, if it can, and the axes of the batch among its own.
pub fn tensor_map(
    product: &Product,
    side: usize,
    program: &Program,
    facts: &Facts,
) -> Option<(TensorMap, Vec<Var>)> {
    let (factor, batch) = (&product.factors[side], batch_of(product, side, program));
    let Grain { along, run, .. } = grain(factor, product.ty, program);
    let ([], from, Value::TRUE) = plain_load(&factor.code)? else { return None };
    let ([first], [second]) = (&factor.axes[along][..], &factor.axes[1 - along][..]) else {
        return None;
    };
    let counters: Axes = [first, second].into_iter().chain(&batch).cloned().collect();
    let (mut rest, mut axes) = (offset(from, program), Vec::new());
    for (var, count) in &counters {
        let stride;
        (stride, rest) = rest.linear_in(*var)?;
        let is_fixed = !counters.iter().any(|(other, _)| stride.mentions(*other));
        (is_fixed && facts.proves(&(&stride - 1)) && facts.range(count).fits(Type::I32))
            .then_some(())?;
        axes.push((count.clone(), stride));
    }
    let map = TensorMap { array: from.array, offset: rest, axes, lines: 0 };
    (run > 1 && counters.len() <= TensorMap::MAX_AXES)
        .then(|| (map, batch.iter().map(|axis| axis.0).collect()))
}

/// Whether the copy engine can fetch a factor, once it is packed if it needs to be.
pub fn suits_copy_engine(product: &Product, side: usize, program: &Program, facts: &Facts) -> bool {
    if !needs_packing(product, side, program, facts) {
        return tensor_map(product, side, program, facts).is_some();
    }
    let batch = batch_of(product, side, program);
    let mut counts = product.extents().into_iter().chain(batch.iter().map(|axis| axis.1.clone()));
    // The packed strides are made of these, and the engine takes no stride of zero.
    batch.len() + 2 <= TensorMap::MAX_AXES
        && counts.all(|count| facts.range(&count).min > 0 && facts.range(&count).fits(Type::I32))
}
