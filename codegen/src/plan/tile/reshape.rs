//! Changes to a band's axes that make it tile better.

use nestrel_dsl::ir::*;

use super::CPU_STRIP;
use crate::analysis::band::band;
use crate::analysis::effects::{contains, is_loop};
use crate::analysis::facts::Facts;
use crate::analysis::layout::{are_digits, offset};
use crate::analysis::work::size;
use crate::edit::band::{Axis, Band};
use crate::edit::{Renaming, Writer};
use crate::machine::VECTOR_BYTES;
use crate::prove::{dead_code, simplify};

/// An axis has to be this long for its ends to be worth treating apart.
const LONG_AXIS: f64 = 200.0;
const MAX_INTERIOR_SIZE: usize = 2000;

impl Band {
    /// The first `depth` loops of `stmt`, as fewer where they are digits of one number.
    pub fn join(stmt: &Stmt, depth: usize, program: &mut Program, facts: &Facts) -> Stmt {
        let loops = band(stmt, |each, outer| {
            outer.len() < depth
                && each.hints == Hints::default()
                && !outer.iter().any(|outer| each.count.mentions(outer.var))
        });
        if loops.len() < 2
            || !contains(&loops[0].body, &|kind| {
                loops[0].mapping == Mapping::Folding || matches!(kind, StmtKind::Atomic { .. })
            })
        {
            return stmt.clone();
        }
        let mut whole = Self::take(stmt, loops.len(), program, facts);
        whole.collapse(program, facts);
        if whole.axes.len() == 1 { whole.into_nest(loops[0].mapping) } else { stmt.clone() }
    }

    /// As [`Band::join`], for a nest that accumulates.
    pub fn join_folds(stmt: Stmt, program: &mut Program, facts: &Facts) -> Stmt {
        match band(&stmt, |each, _| each.mapping == Mapping::Folding).len() {
            0 | 1 => stmt,
            depth => Self::join(&stmt, depth, program, facts),
        }
    }

    /// Joins neighbouring axes that the body uses only as the digits of one number.
    pub fn collapse(&mut self, program: &mut Program, facts: &Facts) {
        for position in (1..self.axes.len()).rev() {
            let (outer, inner) = (&self.axes[position - 1], &self.axes[position]);
            if facts.range(&inner.count).min >= 0
                && are_digits(outer.var, inner.var, &inner.count, &self.body, program)
            {
                let outer = self.axes.remove(position - 1);
                self.body = Renaming::of(outer.var, Index::ZERO)
                    .apply(std::mem::take(&mut self.body), program);
                let inner = &mut self.axes[position - 1];
                inner.count = &inner.count * outer.count;
            }
        }
    }

    /// Shifts the contiguous axis of the last store, so that tiles start at aligned elements.
    pub(super) fn align(&mut self, program: &mut Program) {
        let Some(Stmt { kind: StmtKind::Store { to, .. }, .. }) =
            self.body.last().filter(|_| !contains(&self.body, &is_loop))
        else {
            return;
        };
        let (start, width) =
            (offset(to, program), (VECTOR_BYTES / program[to.array].ty.bytes()) as i128);
        let contiguous = |axis: &&mut Axis| {
            start
                .linear_in(axis.var)
                .is_some_and(|(slope, rest)| slope == Index::ONE && rest.content() % width == 0)
        };
        let lead = start.constant_part().rem_euclid(width);
        if let Some(axis) =
            self.axes.iter_mut().find(contiguous).filter(|_| lead > 0 && program[to.array].aligned)
        {
            (axis.count, axis.lead) = (&axis.count + lead, lead);
            self.body = Renaming::of(axis.var, Index::from(axis.var) - lead)
                .apply(std::mem::take(&mut self.body), program);
        }
    }

    /// Leaves the innermost axis to a serial loop over a strip, which LLVM can vectorise.
    pub(super) fn strip_innermost(&mut self, program: &mut Program) {
        let Some(axis) = self.axes.pop() else { return };
        let strips = axis.with_count(axis.count.ceil_div(&CPU_STRIP.into()), program);
        let start = Index::from(strips.var) * CPU_STRIP;
        let body = std::mem::take(&mut self.body);
        let count = (&axis.count - &start).minimum(&CPU_STRIP.into());
        Writer::new(program, &mut self.body, self.at).repeat(
            &axis.name,
            count,
            Mapping::Serial,
            |out, step| {
                Renaming::of(axis.var, start + step).copy(&body, out.program, out.block);
            },
        );
        self.axes.push(strips);
    }

    /// The code for points away from the ends of long axes, where a stencil's tests of the border
    /// all come out one way. Sets the margins that it needs.
    pub(super) fn interior(&mut self, program: &mut Program, facts: &mut Facts) -> Block {
        let mut best = (self.body.clone(), 0);
        let long: Vec<_> =
            self.axes.iter().map(|axis| facts.estimate(&axis.count) >= LONG_AXIS).collect();
        let hindrances = |block: &[Stmt]| {
            let mut count = 0;
            walk(block, &mut |stmt| {
                count += usize::from(matches!(
                    stmt.kind,
                    StmtKind::If { .. } | StmtKind::Load { mask: Value::Var(_), .. }
                ));
                stmt.parts(|part| {
                    if let Part::Index(index) = part {
                        count += index
                            .atoms()
                            .filter(|atom| matches!(atom, Atom::Min(_) | Atom::Max(_)))
                            .count();
                    }
                });
            });
            count
        };
        let worth_trying = !contains(&self.body, &is_loop) && size(&self.body) <= MAX_INTERIOR_SIZE;
        for margin in [1, 2, 4].into_iter().filter(|_| worth_trying) {
            if hindrances(&best.0) == 0 {
                break;
            }
            let (mark, mut code) = (facts.mark(), self.body.clone());
            for (axis, _) in self.axes.iter().zip(&long).filter(|(_, long)| **long) {
                Axis { margin, ..axis.clone() }
                    .room(&axis.var.into(), 1)
                    .into_iter()
                    .for_each(|room| facts.assume(room));
            }
            simplify::block(&mut code, program, facts);
            dead_code::block(&mut code, program);
            facts.leave(mark);
            if hindrances(&code) < hindrances(&best.0) {
                best = (code, margin);
            }
        }
        self.axes
            .iter_mut()
            .zip(long)
            .filter(|(_, long)| *long)
            .for_each(|(axis, _)| axis.margin = best.1);
        best.0
    }
}
