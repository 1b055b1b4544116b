//! Finds a contraction inside a rescaled fold that feeds a second contraction, such as attention. It
//! can run in one pass over the keys, and needs to keep no score.
//!
//! ```text
//! x[key]      = f(Sum(depth: left[row, depth] * right[key, depth]))
//! top         = Max(key: x[key])
//! total       = Sum(key: exp(x[key] - top))
//! out[column] = g(total, Sum(key: exp(x[key] - top) * values[key, column]))
//! ```
//!
//! The loops are judged by their [formulas](super::formula), so that neither their order nor their
//! temporaries matter. All the reductions have to be over the same keys, with the same `x`.

pub mod find;
mod form;
mod rows;
mod terms;
#[cfg(test)]
mod tests;

use nestrel_dsl::ir::*;

use super::contraction::is_narrow;
use super::contraction::piece::Axes;
use super::formula::read::{Layer, Reader};
use super::formula::write::{Bounds, Scope};
use super::formula::{Algebra, Formulas, Substitution};
use crate::analysis::effects::Effects;
use crate::analysis::facts::Facts;

/// The most depth and the most columns, since a row's are held in registers.
const MAX_WIDTH: i128 = 256;
/// Keys are numbered within this on either side of zero.
pub const MAX_KEYS: i128 = 1 << 30;

/// Every `Value` here is one of `formulas`.
pub struct Weighted {
    pub formulas: Formulas,
    pub bounds: Bounds,
    /// The axes on which the keys or the values depend, and those on which they do not.
    pub batch: Axes,
    pub rows: Axes,
    /// Whether a point of those is a row of the loops.
    pub exists: Value,
    pub key: Var,
    pub depth: (Var, i128),
    pub column: (Var, i128),
    /// The first key of a row and the one after its last, and whether a key between them counts.
    pub range: [Index; 2],
    pub keeps: Value,
    /// A wider range, if the loops multiply the values there by zero.
    pub unweighed: Option<[Index; 2]>,
    /// What all keys lie below, if they are not negative.
    pub most_keys: Option<Index>,
    /// Over rows and depth, keys and depth, and keys and columns.
    pub factors: [Value; 3],
    /// `x` is `score`, which depends on the `dot` of the first two factors, times a uniform `scale`.
    pub dot: Var,
    pub score: Value,
    pub scale: Value,
    pub function: Math,
    /// Whether a first `x` of minus infinity makes the sums NaN.
    pub minds_the_first: bool,

    /// The state at the end: the greatest `x`, some sums of weights, and for each column the sum of
    /// the values. Each sum comes with what its terms are multiplied by.
    pub top: Var,
    pub totals: Vec<(Var, Value)>,
    pub mixed: (Var, Value),
    /// The half to which the loops themselves round the weights of the values.
    pub rounds_to: Option<Type>,
    /// A row is computed as it is written if its state or a scale is not finite, or a doubt holds.
    pub scales: Vec<Value>,
    pub doubts: Vec<Value>,
    pub outputs: Vec<Output>,
    pub at: SiteId,
}

pub struct Output {
    pub to: Access,
    pub when: Value,
    /// From the state, and from nothing but the arrays.
    pub value: Value,
    pub as_written: Value,
    pub has_column: bool,
    /// Of the loops around its store.
    pub counters: Vec<Var>,
}

impl Weighted {
    /// What `run` computes, if it is one. Whatever it writes and does not allocate is an output.
    pub fn of(run: &[Stmt], program: &mut Program, facts: &mut Facts) -> Option<Self> {
        let (mark, mut formulas) = (facts.mark(), Formulas::default());
        let form = Self::read(run, Algebra { formulas: &mut formulas, program }, facts);
        facts.leave(mark);
        Some(Self { formulas, at: run.last()?.at, ..form? })
    }

    /// The formulas of `run` alone, with its depth and its columns, which may be anything. All its axes
    /// are rows, and what is learnt of their counters stays in `facts`.
    pub fn of_any_width(
        run: &[Stmt],
        program: &mut Program,
        facts: &mut Facts,
    ) -> Option<(Self, [Index; 2])> {
        let mut formulas = Formulas::default();
        let mut algebra = Algebra { formulas: &mut formulas, program };
        let layers = Self::layers(run, &mut algebra, facts)?;
        let (mut form, widths) = form::weighted(layers, &mut algebra, facts)?;
        rows::anchor_keys(&mut form, &mut algebra, facts);
        Some((Self { formulas, at: run.last()?.at, ..form }, widths))
    }

    fn layers(
        run: &[Stmt],
        algebra: &mut Algebra<'_>,
        facts: &mut Facts,
    ) -> Option<Vec<(ArrayId, Layer)>> {
        let algebra = Algebra { formulas: algebra.formulas, program: algebra.program };
        let mut reader = Reader::new(algebra, facts);
        reader.block(run)?;
        let written = Effects::without_variables(run).writes;
        written.into_iter().map(|array| Some((array, reader.result(array)?))).collect()
    }

    fn read(run: &[Stmt], mut algebra: Algebra<'_>, facts: &mut Facts) -> Option<Self> {
        let (layers, mark) = (Self::layers(run, &mut algebra, facts)?, facts.mark());
        let (mut form, widths) = form::weighted(layers, &mut algebra, facts)?;
        let [depth, columns] =
            widths.map(|it| it.as_constant().filter(|it| (1..=MAX_WIDTH).contains(it)));
        (form.depth.1, form.column.1) = (depth?, columns?);
        rows::arrange(&mut form, &mut algebra, facts)?;
        facts.leave(mark);
        rows::bound_loads(&mut form, &mut algebra, facts);
        // The values that are passed over have to be looked at, and only they can be.
        let is_plain = form.mixed.1 == Scalar::float(Type::F32, 1.0).into();
        (form.unweighed.is_none() || is_plain && form.most_keys.is_some()).then_some(form)
    }

    pub fn scope(&self) -> Scope<'_> {
        Scope::new(&self.formulas, &self.bounds)
    }

    /// Whether a factor comes from more than two bytes.
    pub fn is_wide(&self, side: usize) -> bool {
        let is_narrow = |half| is_narrow(self.factors[side], half, &self.formulas, 8);
        ![Type::BF16, Type::F16].into_iter().any(is_narrow)
    }

    fn formulas_of_the_loop(&self) -> Vec<Value> {
        let own = [self.keeps, self.score, self.scale, self.mixed.1];
        self.factors.into_iter().chain(own).chain(self.totals.iter().map(|it| it.1)).collect()
    }

    fn change(&mut self, by: &mut Substitution, algebra: &mut Algebra<'_>) {
        let (mut values, mut indices) = (Vec::new(), Vec::new());
        values.extend([&mut self.exists, &mut self.keeps, &mut self.score, &mut self.mixed.1]);
        values.extend(self.factors.iter_mut().chain(&mut self.scales).chain(&mut self.doubts));
        values.extend(self.totals.iter_mut().map(|it| &mut it.1));
        indices.extend(self.range.iter_mut().chain(self.unweighed.iter_mut().flatten()));
        for Output { to, when, value, as_written, .. } in &mut self.outputs {
            values.extend([when, value, as_written]);
            indices.extend(&mut to.index);
        }
        values.into_iter().for_each(|it| *it = algebra.with(*it, by));
        indices.into_iter().for_each(|it| *it = algebra.index_with(it, by));
    }
}
