//! Whether a statement overwrites every element of an array.

use std::collections::BTreeSet;

use nestrel_dsl::ir::*;

use super::effects::Effects;

/// How a nest of loops sweeps an array: its counters as the digits of the element's offset, least
/// significant first. Each element is stored exactly once.
pub struct Sweep {
    pub digits: Vec<Digit>,
}

pub struct Digit {
    pub var: Var,
    pub count: Index,
    pub stride: Index,
}

impl Sweep {
    /// Matches a store to `to` that runs once in each iteration of `loops`.
    pub fn of(loops: &[&Loop], to: &Access, program: &Program) -> Option<Self> {
        let array = &program[to.array];
        let mut offset = array.offset(&to.index);
        let (mut digits, mut stride) = (Vec::new(), Index::ONE);
        let mut left = loops.to_vec();
        while !left.is_empty() {
            let steps_by_stride =
                |each: &&Loop| offset.linear_in(each.var).is_some_and(|(slope, _)| slope == stride);
            let each = left.remove(left.iter().position(steps_by_stride)?);
            // Two negative counts would have a positive product, and sweep nothing.
            let grows = each.count.terms().iter().all(|term| term.coefficient > 0);
            if !grows || loops.iter().any(|other| each.count.mentions(other.var)) {
                return None;
            }
            offset = offset.with(each.var, &Index::ZERO);
            digits.push(Digit { var: each.var, count: each.count.clone(), stride: stride.clone() });
            stride = stride * &each.count;
        }
        (offset == Index::ZERO && stride == array.element_count()).then_some(Self { digits })
    }
}

/// The arrays of which `stmt` certainly stores every element.
pub fn overwritten(stmt: &Stmt, program: &Program) -> Vec<ArrayId> {
    fn search<'a>(
        stmt: &'a Stmt,
        loops: &mut Vec<&'a Loop>,
        program: &Program,
        found: &mut Vec<ArrayId>,
    ) {
        match &stmt.kind {
            StmtKind::Store { to, .. } if Sweep::of(loops, to, program).is_some() => {
                found.push(to.array)
            }
            StmtKind::For(each) if loops.len() < 2 * MAX_RANK => {
                loops.push(each);
                each.body.iter().for_each(|inner| search(inner, loops, program, found));
                loops.pop();
            }
            StmtKind::If { then, otherwise, .. } if !otherwise.is_empty() => {
                let [first, second] = [then, otherwise].map(|branch| {
                    let mut found = Vec::new();
                    branch.iter().for_each(|inner| search(inner, loops, program, &mut found));
                    found
                });
                found.extend(first.into_iter().filter(|array| second.contains(array)));
            }
            _ => {}
        }
    }
    let mut found = Vec::new();
    search(stmt, &mut Vec::new(), program, &mut found);
    found
}

/// The arrays from outside that `block` overwrites before it reads them, so that what they held
/// before does not matter.
pub fn overwritten_first(block: &[Stmt], program: &Program) -> Vec<ArrayId> {
    let (mut seen, mut found) = (Effects::default(), Vec::new());
    for stmt in block {
        seen.add(std::slice::from_ref(stmt), program);
        let fresh =
            |array: &ArrayId| !seen.reads.contains(array) && !seen.allocates.contains(array);
        found.extend(overwritten(stmt, program).into_iter().filter(fresh));
    }
    found.sort();
    found.dedup();
    found
}

/// The arrays whose contents from before `block` it may read.
pub fn read_first(block: &[Stmt], program: &Program) -> BTreeSet<ArrayId> {
    let (mut read, mut replaced) = (BTreeSet::new(), BTreeSet::new());
    for stmt in block {
        let mut here: BTreeSet<_> =
            stmt.blocks().flat_map(|inner| read_first(inner, program)).collect();
        stmt.parts(|part| {
            here.extend(if let Part::Reads(array) = part { Some(*array) } else { None })
        });
        read.extend(here.difference(&replaced).copied());
        replaced.extend(overwritten(stmt, program));
    }
    read
}
