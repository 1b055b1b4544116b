//! Nests whose elements can each be computed on their own, wherever they are wanted.

use nestrel_dsl::ir::*;

use crate::analysis::band::free_band;
use crate::analysis::coverage::Sweep;
use crate::analysis::effects::{Effects, access_of, contains};
use crate::analysis::facts::Facts;
use crate::edit::{Renaming, Writer, for_each_nested};
use crate::prove::{dead_code, simplify};

/// A parallel nest whose only effect is to store elements of one array, as its last step.
pub struct Producer {
    pub body: Block,
    pub target: Access,
    pub inputs: Vec<ArrayId>,
    value: Value,
    region: Region,
}

/// The elements that a nest stores, each once.
enum Region {
    Whole(Sweep),
    /// For each axis longer than 1, its position, the counter that runs along it from a fixed
    /// start, and its count.
    Box(Vec<(usize, Var, Index)>),
}

impl Region {
    fn of(loops: &[&Loop], to: &Access, program: &Program) -> Option<Self> {
        if let Some(sweep) = Sweep::of(loops, to, program) {
            return Some(Self::Whole(sweep));
        }
        let fixed = |index: &Index| !loops.iter().any(|each| index.mentions(each.var));
        let along = |(axis, index): (usize, &Index)| {
            let each = loops
                .iter()
                .find(|each| (index - Index::from(each.var)).as_constant().is_some())?;
            fixed(&each.count).then(|| (axis, each.var, each.count.clone()))
        };
        let is_long = |&(axis, index): &(usize, &Index)| {
            *index != Index::ZERO || program[to.array].shape[axis] != Index::ONE
        };
        let axes: Vec<_> =
            to.index.iter().enumerate().filter(is_long).map(along).collect::<Option<_>>()?;
        let distinct =
            loops.iter().all(|each| axes.iter().filter(|axis| axis.1 == each.var).count() == 1);
        distinct.then_some(Self::Box(axes))
    }
}

impl Producer {
    /// Any nest of that form, even one that reads the array or writes others.
    fn with_shape(stmt: &Stmt, program: &Program) -> Option<Self> {
        let loops = free_band(stmt);
        let (Stmt { kind: StmtKind::Store { to, value }, .. }, body) =
            loops.last()?.body.split_last()?
        else {
            return None;
        };
        let (region, effects) = (Region::of(&loops, to, program)?, Effects::of(body, program));
        let inputs = effects.reads.into_iter().collect();
        (!effects.writes.contains(&to.array)).then(|| Self {
            body: body.to_vec(),
            target: to.clone(),
            inputs,
            value: *value,
            region,
        })
    }

    pub fn of(stmt: &Stmt, effects: &Effects, program: &Program) -> Option<Self> {
        if effects.writes.len() != 1
            || effects.is_ordered()
            || !effects.reads.is_disjoint(&effects.writes)
        {
            return None;
        }
        let producer = Self::with_shape(stmt, program)?;
        let array = &program[producer.target.array];
        let placed = array.origin == Origin::Temporary && array.space != Space::Unplaced;
        let pinned = contains(
            &producer.body,
            &|kind| matches!(kind, StmtKind::For(each) if each.hints.mapping.is_some()),
        );
        (!placed && !pinned).then_some(producer)
    }

    /// Whether `stmt` replaces each element of the array once, having read no other.
    pub fn is_updated_in_place(&self, stmt: &Stmt, program: &Program) -> bool {
        Self::with_shape(stmt, program).is_some_and(|Self { body, target, region, .. }| {
            let elsewhere = |kind: &StmtKind| matches!(kind, StmtKind::Load { from, .. } if from.array == target.array && *from != target);
            target.array == self.target.array && matches!(region, Region::Whole(_)) && !contains(&body, &elsewhere)
        })
    }

    pub fn is_whole(&self) -> bool {
        matches!(self.region, Region::Whole(_))
    }

    /// Whether it copies another array in the same order, reshaped, shifted or padded with zeros.
    pub fn only_moves(&self, program: &Program) -> bool {
        let Some((Stmt { kind: StmtKind::Load { var, from, .. }, .. }, tests)) =
            self.body.split_last()
        else {
            return false;
        };
        let is_test =
            |stmt: &Stmt| matches!(stmt.kind, StmtKind::Let { var, .. } if var.ty == Type::Bool);
        let offset = |access: &Access| program[access.array].offset(&access.index);
        let mut axes = from.index.iter().rev().zip(self.target.index.iter().rev());
        self.value == (*var).into()
            && tests.iter().all(is_test)
            && (offset(from) == offset(&self.target)
                || from.index.len() >= self.target.index.len()
                    && axes.all(|(a, b)| (a - b).as_constant().is_some()))
    }

    /// About how many elements it stores.
    pub fn points(&self, facts: &Facts) -> f64 {
        match &self.region {
            Region::Whole(sweep) => {
                sweep.digits.iter().map(|it| facts.estimate(&it.count)).product()
            }
            Region::Box(axes) => axes.iter().map(|(.., count)| facts.estimate(count)).product(),
        }
    }

    pub fn is_read_by(&self, stmt: &Stmt) -> bool {
        access_of(stmt).is_some_and(|(access, writes)| !writes && access.array == self.target.array)
    }

    /// Makes the loop `reader` compute for itself each element of the region that it loads.
    pub fn inline_into(&self, reader: &mut Stmt, program: &mut Program, facts: &mut Facts) {
        for_each_nested(reader, facts, |inner, facts| {
            self.inline(inner, program);
            simplify::block(inner, program, facts);
            dead_code::block(inner, program);
        });
    }

    fn inline(&self, block: &mut Block, program: &mut Program) {
        for mut stmt in std::mem::take(block) {
            match stmt.kind {
                StmtKind::Load { var, ref from, mask } if from.array == self.target.array => {
                    let (mut renaming, inside) = self.iteration_for(from, program);
                    let mut out = Writer::new(program, block, stmt.at);
                    let element = out.scalar("element", var.ty, Space::Unplaced);
                    out.store(element.clone(), Scalar::zero(var.ty).into());
                    let read = out.nested(|out| {
                        let condition = out.all_non_negative(inside);
                        let then = out.nested(|out| {
                            renaming.copy(&self.body, out.program, out.block);
                            let value = renaming.value(self.value, out);
                            out.store(element.clone(), value);
                        });
                        let otherwise = out.nested(|out| {
                            let value = out.load(from.clone());
                            out.store(element.clone(), value);
                        });
                        out.push(StmtKind::If { condition, then, otherwise });
                    });
                    out.guard(mask, read);
                    out.push(StmtKind::Load { var, from: element, mask: Value::TRUE });
                }
                _ => {
                    stmt.blocks_mut().for_each(|inner| self.inline(inner, program));
                    block.push(stmt);
                }
            }
        }
    }

    /// The iteration that stores `element`, which exists where the indices are at least zero.
    fn iteration_for(&self, element: &Access, program: &Program) -> (Renaming, Vec<Index>) {
        let (mut renaming, mut inside) = (Renaming::default(), Vec::new());
        match &self.region {
            Region::Box(axes) => {
                for (axis, var, count) in axes {
                    let counter = &element.index[*axis] - self.target.index[*axis].constant_part();
                    inside.extend([count - 1 - &counter, counter.clone()]);
                    renaming.set(*var, counter);
                }
            }
            Region::Whole(Sweep { digits }) => {
                let offset = program[element.array].offset(&element.index);
                for (place, digit) in digits.iter().enumerate() {
                    let axis = self
                        .target
                        .index
                        .iter()
                        .position(|index| index.as_var() == Some(digit.var));
                    let quotient = offset.floor_div(&digit.stride);
                    let value = match (axis, digits.get(place + 1)) {
                        (Some(axis), _) => element.index[axis].clone(),
                        (None, Some(next)) => {
                            quotient - offset.floor_div(&next.stride) * &digit.count
                        }
                        (None, None) => quotient,
                    };
                    renaming.set(digit.var, value);
                }
            }
        }
        (renaming, inside)
    }
}
