//! Takes each element that data picks for a scalar, from its first access in a block to the next
//! access that may be to it under another name.

use std::slice::from_ref;

use nestrel_dsl::ir::*;

use crate::analysis::definitions::Definitions;
use crate::analysis::effects::{Effects, access_of, access_of_mut, contains, is_loop};
use crate::edit::Writer;

const MAX_ELEMENTS: usize = 64;

#[derive(Clone)]
pub struct Element {
    pub at: Access,
    pub scalar: ArrayId,
    /// What the statement at its start writes: an array in the shape of its own while the loop is
    /// simplified, and then a scalar whose fold keeps the subscripts alive.
    pub start: ArrayId,
    /// Whether it is tested as in `!(old <= x)`, by which a NaN wins.
    pub favours_nan: bool,
    /// The checks of its bounds that were taken out of the branch that stores it, by axis.
    pub checks: Vec<(usize, Stmt)>,
    /// Its subscripts as those checks name them.
    written: Vec<Index>,
}

impl Element {
    /// Appends its checks and a store.
    pub fn store(&self, value: Value, out: &mut Writer<'_>) {
        for (axis, stmt) in &self.checks {
            let StmtKind::Check(check) = &stmt.kind else { continue };
            let holds = out
                .non_negative(&out.program[self.at.array].shape[*axis] - 1 - &self.at.index[*axis]);
            let now = |value: &Index| {
                self.written
                    .iter()
                    .position(|it| it == value)
                    .map_or(value, |at| &self.at.index[at])
                    .clone()
            };
            let values = check.values.iter().map(now).collect();
            out.block.push(StmtKind::Check(Check { holds, values, ..check.clone() }).at(stmt.at));
        }
        out.store(self.at.clone(), value);
    }
}

pub struct Namer<'a> {
    pub arrays: &'a [ArrayId],
    pub elements: &'a mut Vec<Element>,
    pub program: &'a mut Program,
    /// The loop, if checks are to be taken out of branches.
    pub takes_checks: Option<&'a Stmt>,
}

/// Whether two accesses may be to one element, although they are not alike.
fn may_alias(a: &Access, b: &Access) -> bool {
    let is_apart = a
        .index
        .iter()
        .zip(&b.index)
        .any(|(a, b)| (a - b).as_constant().is_some_and(|gap| gap != 0));
    a.array == b.array && a != b && !is_apart
}

impl Namer<'_> {
    /// `live` are the elements that scalars stand for at this point.
    pub fn block(&mut self, block: &mut Block, live: &mut Vec<(Access, ArrayId)>) -> Option<()> {
        for mut stmt in std::mem::take(block) {
            let (mut accesses, mut is_plain) = (Vec::new(), true);
            walk(from_ref(&stmt), &mut |stmt| {
                if let Some((at, writes)) =
                    access_of(stmt).filter(|it| self.arrays.contains(&it.0.array))
                {
                    is_plain &= matches!(
                        stmt.kind,
                        StmtKind::Load { mask: Value::TRUE, .. } | StmtKind::Store { .. }
                    );
                    accesses.push((at.clone(), writes));
                }
            });
            is_plain.then_some(())?;
            let is_live = |at: &Access| live.iter().any(|it| it.0 == *at);
            // A branch that changes a live element may choose others with it.
            let is_whole = access_of(&stmt).is_some()
                || accesses.iter().any(|(at, writes)| *writes && is_live(at))
                    && !contains(from_ref(&stmt), &is_loop)
                    && {
                        let inner = Effects::of_stmt(&stmt, self.program).defines;
                        accesses.iter().all(|(at, _)| {
                            !at.index.iter().any(|it| it.any_var(&|var| inner.contains(&var)))
                        })
                    };
            if !is_whole {
                let before = if is_loop(&stmt.kind) { Vec::new() } else { live.clone() };
                for inner in stmt.blocks_mut().filter(|_| !accesses.is_empty()) {
                    let mut own = before.clone();
                    self.block(inner, &mut own)?;
                    live.retain(|it| {
                        own.contains(it) || accesses.iter().all(|other| other.0.array != it.0.array)
                    });
                }
                block.push(stmt);
                continue;
            }
            for (at, _) in &accesses {
                (!accesses.iter().any(|other| may_alias(at, &other.0))).then_some(())?;
                live.retain(|it| !may_alias(&it.0, at));
                if !live.iter().any(|it| it.0 == *at) {
                    live.push((at.clone(), self.start(at, stmt.at, block)?));
                }
            }
            if let Some(nest) = self.takes_checks {
                stmt.blocks_mut().for_each(|inner| self.take_checks(inner, nest, live));
            }
            walk_mut(std::slice::from_mut(&mut stmt), &mut |stmt| {
                if let Some(access) = access_of_mut(stmt)
                    && let Some(&(_, scalar)) = live.iter().find(|it| it.0 == *access)
                {
                    *access = Access::scalar(scalar);
                }
            });
            block.push(stmt);
        }
        Some(())
    }

    /// Takes out each check of `block` that is of the bounds of an element that it then stores. Such
    /// a check fails in some iteration exactly if it fails in the one that wins the element.
    fn take_checks(&mut self, block: &mut Block, nest: &Stmt, live: &[(Access, ArrayId)]) {
        let (definitions, inner) =
            (Definitions::of(from_ref(nest)), Effects::of_stmt(nest, self.program).defines);
        let stored: Vec<_> = live
            .iter()
            .filter(|it| block.iter().any(|stmt| access_of(stmt) == Some((&it.0, true))))
            .collect();
        block.retain(|stmt| {
            let StmtKind::Check(check) = &stmt.kind else { return true };
            let bound = stored.iter().find_map(|(at, scalar)| {
                let axes = at.index.iter().zip(&self.program[at.array].shape);
                let axis = axes
                    .map(|(index, extent)| Rvalue::NonNegative(extent - 1 - index))
                    .position(|it| definitions.rvalue(check.holds) == Some(&it))?;
                let is_known = |value: &Index| {
                    at.index.contains(value) || !value.any_var(&|var| inner.contains(&var))
                };
                check.values.iter().all(is_known).then_some((axis, *scalar))
            });
            let element = bound.and_then(|(axis, scalar)| {
                Some((axis, self.elements.iter_mut().find(|it| it.scalar == scalar)?))
            });
            element.map(|(axis, element)| element.checks.push((axis, stmt.clone()))).is_none()
        });
    }

    fn start(&mut self, at: &Access, site: SiteId, block: &mut Block) -> Option<ArrayId> {
        (self.elements.len() < MAX_ELEMENTS).then_some(())?;
        let Array { name, ty, shape, .. } = self.program[at.array].clone();
        let start =
            self.program.new_array(Array::temporary(&*name, Type::U8, shape, Space::Unplaced));
        let mut out = Writer::new(self.program, block, site);
        out.store(Access { array: start, index: at.index.clone() }, Scalar::zero(Type::U8).into());
        let scalar = out.scalar(&name, ty, Space::Unplaced).array;
        self.elements.push(Element {
            at: at.clone(),
            scalar,
            start,
            favours_nan: false,
            checks: Vec::new(),
            written: at.index.clone(),
        });
        Some(scalar)
    }
}
