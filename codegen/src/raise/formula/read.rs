//! Runs statements on formulas. A store leaves a *layer* over its array, which the loops around it
//! widen, and a load looks down through the layers.

use std::collections::{BTreeMap, BTreeSet};

use nestrel_dsl::ir::*;

use super::{Algebra, Node, Substitution};
use crate::analysis::dependence::conflicts;
use crate::analysis::effects::access_of;
use crate::analysis::facts::Facts;
use crate::analysis::transitions::Expressions;
use crate::raise::contraction::piece::Axes;

/// The most formulas for one run, which also bounds how deep they are nested.
const MAX_FORMULAS: usize = 4000;

/// For each point of `axes` at which `when` holds, the element at `index` is `value`. No two points
/// have the same element.
#[derive(Clone)]
pub struct Layer {
    pub axes: Axes,
    pub index: Vec<Index>,
    pub when: Value,
    pub value: Value,
}

/// The layers of an array, the newest last.
#[derive(Clone, Default)]
pub(super) struct Pile {
    pub layers: Vec<Layer>,
    pub floor: Floor,
}

/// What lies under the layers.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Floor {
    #[default]
    Original,
    Unwritten,
    /// What the iteration before has left.
    Old,
}

pub struct Reader<'a> {
    pub algebra: Algebra<'a>,
    pub facts: &'a mut Facts,
    /// The formula of each variable that the run defines.
    defined: Substitution,
    pub(super) piles: BTreeMap<ArrayId, Pile>,
}

impl<'a> Reader<'a> {
    pub fn new(algebra: Algebra<'a>, facts: &'a mut Facts) -> Self {
        Self { algebra, facts, defined: Substitution::default(), piles: BTreeMap::new() }
    }

    fn value(&self, value: Value) -> Value {
        value.as_var().and_then(|var| self.defined.values.get(&var).copied()).unwrap_or(value)
    }

    fn index(&self, index: &Index) -> Index {
        let exact = |&value| self.algebra.formulas.exact(value);
        index.substitute(&|var| self.defined.values.get(&var).map(exact))
    }

    fn access(&self, Access { array, index }: &Access) -> Access {
        Access { array: *array, index: index.iter().map(|it| self.index(it)).collect() }
    }

    /// Checks are passed over, since every formula is total.
    pub fn block(&mut self, block: &[Stmt]) -> Option<()> {
        for stmt in block {
            let is_strict = self.algebra.program[stmt.at].floats.strict;
            (!is_strict && self.algebra.formulas.len() < MAX_FORMULAS).then_some(())?;
            self.algebra.formulas.at = stmt.at;
            match &stmt.kind {
                StmtKind::Let { var, value } => {
                    let rvalue = match value {
                        Rvalue::Op(op, all) => {
                            Rvalue::Op(*op, all.iter().map(|&it| self.value(it)).collect())
                        }
                        Rvalue::Index(it) => Rvalue::Index(self.index(it)),
                        Rvalue::NonNegative(it) => Rvalue::NonNegative(self.index(it)),
                        Rvalue::IsZero(it) => Rvalue::IsZero(self.index(it)),
                    };
                    let formula = self.algebra.make(var.ty, Node::Let(rvalue));
                    self.define(*var, formula);
                }
                StmtKind::Load { var, from, mask } => {
                    let (mask, mark) = (self.value(*mask), self.facts.mark());
                    self.facts.assume_value(mask, true);
                    let element = self.load(&self.access(from))?;
                    self.facts.leave(mark);
                    let formula = self.algebra.select(mask, element, Scalar::zero(var.ty).into());
                    self.define(*var, formula);
                }
                StmtKind::Store { to, value } => {
                    let (Access { array, index }, value) = (self.access(to), self.value(*value));
                    let layer = Layer { axes: Axes::new(), index, when: Value::TRUE, value };
                    self.piles.entry(array).or_default().layers.push(layer);
                }
                StmtKind::Alloc(array) => {
                    self.piles.insert(*array, Pile { floor: Floor::Unwritten, ..Pile::default() });
                }
                StmtKind::If { condition, then, otherwise } => {
                    self.branch(self.value(*condition), [then, otherwise])?
                }
                StmtKind::For(each) => self.repeat(stmt, each)?,
                StmtKind::Check(_) => {}
                _ => return None,
            }
            self.facts.pass(stmt);
        }
        for stmt in block {
            if let StmtKind::Alloc(array) = stmt.kind {
                self.piles.remove(&array);
            }
        }
        Some(())
    }

    fn define(&mut self, var: Var, formula: Value) {
        if let (Some(own), Some(Node::Let(rvalue))) =
            (formula.as_var(), self.algebra.formulas.node(formula))
        {
            self.facts.define(own, rvalue);
        }
        self.defined.values.insert(var, formula);
    }

    /// Runs `block`, and takes off the layers that it leaves.
    fn apart(&mut self, block: &[Stmt]) -> Option<Vec<(ArrayId, Vec<Layer>)>> {
        let before: BTreeMap<_, _> =
            self.piles.iter().map(|(&id, pile)| (id, pile.layers.len())).collect();
        self.block(block)?;
        let new = |(id, pile): (&ArrayId, &mut Pile)| {
            (*id, pile.layers.split_off(before.get(id).copied().unwrap_or(0)))
        };
        Some(self.piles.iter_mut().map(new).filter(|it| !it.1.is_empty()).collect())
    }

    fn branch(&mut self, condition: Value, branches: [&Block; 2]) -> Option<()> {
        let mut left = Vec::new();
        for (block, holds) in branches.into_iter().zip([condition, self.algebra.not(condition)]) {
            let mark = self.facts.mark();
            self.facts.assume_value(condition, holds == condition);
            left.extend(self.apart(block)?.into_iter().map(|it| (it, holds)));
            self.facts.leave(mark);
        }
        for ((array, mut layers), holds) in left {
            layers.iter_mut().for_each(|it| it.when = self.algebra.and(holds, it.when));
            self.piles.entry(array).or_default().layers.append(&mut layers);
        }
        Some(())
    }

    /// Each array that the loop writes has elements for each iteration, or the same ones for all.
    fn repeat(&mut self, stmt: &Stmt, each: &Loop) -> Option<()> {
        let (count, mut carried) = (self.index(&each.count), BTreeSet::new());
        if each.mapping != Mapping::Parallel {
            carried.extend(
                conflicts(stmt, each.var, self.algebra.program, self.facts).map(|it| it.array),
            );
        }
        let mut is_fixed = true;
        walk(&each.body, &mut |stmt| {
            is_fixed &= access_of(stmt).is_none_or(|(it, _)| {
                !carried.contains(&it.array) || !it.index.iter().any(|it| it.mentions(each.var))
            })
        });
        is_fixed.then_some(())?;
        let hide = |&array| {
            (array, self.piles.insert(array, Pile { floor: Floor::Old, ..Pile::default() }))
        };
        let hidden: Vec<_> = carried.iter().map(hide).collect();
        let mark = self.facts.mark();
        self.facts.count(each.var, &count);
        let (mut own, mut steps) = (self.apart(&each.body)?, Vec::new());
        for (array, layers) in own.extract_if(.., |it| carried.contains(&it.0)).collect::<Vec<_>>()
        {
            self.piles.entry(array).or_default().layers = layers;
            steps.push((array, self.result(array)?));
        }
        self.facts.leave(mark);
        for (array, pile) in hidden {
            self.piles.insert(array, pile.unwrap_or_default());
        }
        let folded = self.fold(&steps, each.var, &count)?;
        for (array, layers) in own {
            for mut layer in layers {
                (!self.runs(&layer)).then_some(())?;
                layer.axes.insert(0, (each.var, count.clone()));
                self.piles.entry(array).or_default().layers.push(layer);
            }
        }
        folded
            .into_iter()
            .for_each(|(array, layer)| self.piles.entry(array).or_default().layers.push(layer));
        Some(())
    }

    /// Whether a layer depends on what the innermost loop carries.
    fn runs(&self, layer: &Layer) -> bool {
        let formulas = &*self.algebra.formulas;
        let is_inner = |var: Var| match formulas.node(var.into()) {
            Some(Node::Old(it)) => {
                self.piles.get(&it.array).is_none_or(|pile| pile.floor != Floor::Old)
            }
            _ => false,
        };
        let mut indices = layer.index.iter().chain(layer.axes.iter().map(|it| &it.1));
        [layer.when, layer.value].iter().any(|&it| formulas.depends_on(it, is_inner))
            || indices.any(|index| index.any_var(&|var| formulas.runs(var.into())))
    }

    /// One layer for all that lie on an array, if they are all over the same elements.
    pub fn result(&mut self, array: ArrayId) -> Option<Layer> {
        let layers = self.piles.get(&array)?.layers.clone();
        let last = layers.last()?;
        let is_alike = |other: &Layer| {
            let renamed = |index: &Index| {
                let position = |var| other.axes.iter().position(|axis| axis.0 == var);
                index.substitute(&|var| Some(last.axes.get(position(var)?)?.0.into()))
            };
            other.index.iter().map(renamed).eq(last.index.iter().cloned())
                && other
                    .axes
                    .iter()
                    .map(|it| renamed(&it.1))
                    .eq(last.axes.iter().map(|it| it.1.clone()))
        };
        layers.iter().all(is_alike).then_some(())?;
        let is_guarded = layers.iter().all(|it| it.when == last.when);
        let (when, mark) = (if is_guarded { last.when } else { Value::TRUE }, self.facts.mark());
        last.axes.iter().for_each(|(var, count)| self.facts.count(*var, count));
        let value = if is_guarded {
            last.value
        } else {
            self.load(&Access { array, index: last.index.clone() })?
        };
        self.facts.leave(mark);
        Some(Layer { when, value, ..last.clone() })
    }

    pub(super) fn load(&mut self, from: &Access) -> Option<Value> {
        let (ty, mut above) = (self.algebra.program[from.array].ty, Vec::new());
        let Pile { layers, floor } = self.piles.get(&from.array).cloned().unwrap_or_default();
        let mut value = match floor {
            Floor::Original => self.algebra.make(ty, Node::Load(from.clone())),
            Floor::Old => self.algebra.make(ty, Node::Old(from.clone())),
            Floor::Unwritten => Scalar::zero(ty).into(),
        };
        for layer in layers.iter().rev() {
            let (mut point, inside) = self.locate(layer, &from.index)?;
            let when = self.algebra.with(layer.when, &mut point);
            let is_known = when.as_var().is_some_and(|var| self.facts.truth(var) == Some(true));
            let covers = if is_known { inside } else { self.algebra.and(inside, when) };
            above.push((covers, self.algebra.with(layer.value, &mut point)));
            if covers == Value::TRUE {
                break;
            }
        }
        for (covers, newer) in above.into_iter().rev() {
            value = self.algebra.select(covers, newer, value);
        }
        Some(value)
    }

    /// The only point of a layer that can have the element at `index`, and whether it is one.
    fn locate(&mut self, layer: &Layer, index: &[Index]) -> Option<(Substitution, Value)> {
        let (mut point, mut alone, mut inside) = (Vec::new(), Vec::new(), Value::TRUE);
        for (written, read) in layer.index.iter().zip(index) {
            let (mut rest, mut strides) = (written.clone(), Vec::new());
            for &(var, _) in layer.axes.iter().filter(|axis| written.mentions(axis.0)) {
                let stride;
                (stride, rest) = rest.linear_in(var)?;
                strides.push((var, stride));
            }
            strides.sort_by(|a, b| self.facts.estimate(&b.1).total_cmp(&self.facts.estimate(&a.1)));
            let mut gap = read - rest;
            for (var, stride) in &strides {
                let digit;
                (digit, gap) = gap.split(stride);
                point.push((*var, digit));
            }
            alone.extend(if let [(var, _)] = strides[..] { Some(var) } else { None });
            if strides.is_empty() {
                let is_same = self.algebra.make(Type::Bool, Node::Let(Rvalue::IsZero(gap)));
                inside = self.algebra.and(inside, is_same);
            } else if gap != Index::ZERO {
                return None;
            }
        }
        let found = point.len();
        let mut point = Substitution::of(point);
        (found == layer.axes.len() && point.indices.len() == found).then_some(())?;
        let same: Vec<_> =
            layer.index.iter().map(|it| self.algebra.index_with(it, &mut point)).collect();
        (inside != Value::TRUE || same == index).then_some(())?;
        for (var, count) in &layer.axes {
            let (digit, count) =
                (point.indices[var].clone(), self.algebra.index_with(count, &mut point));
            for claim in [count - 1 - &digit, digit] {
                if !self.facts.proves(&claim) {
                    // Where counters share a subscript, other digits may give the same element.
                    alone.contains(var).then_some(())?;
                    let holds = self.algebra.non_negative(claim);
                    inside = self.algebra.and(inside, holds);
                }
            }
        }
        Some((point, inside))
    }
}
