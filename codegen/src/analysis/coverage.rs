//! Whether a statement overwrites every element of an array.

use std::collections::BTreeSet;

use nestrel_dsl::ir::*;

use super::effects::Effects;
use super::interval::Interval;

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
            if loops.iter().any(|other| each.count.mentions(other.var)) {
                return None;
            }
            offset = offset.with(each.var, &Index::ZERO);
            digits.push(Digit { var: each.var, count: each.count.clone(), stride: stride.clone() });
            stride = stride * &each.count;
        }
        // Two negative counts would have a positive product, and sweep nothing.
        let may_be_negative = |digit: &&Digit| {
            !array.shape.contains(&digit.count)
                && Interval::of(&digit.count, &|var| Interval::of_type(var.ty)).min < 0
        };
        let whole = offset == Index::ZERO && stride == array.element_count();
        (whole && digits.iter().filter(may_be_negative).count() < 2).then_some(Self { digits })
    }

    /// Whether each iteration of `loops` stores the same elements in both sweeps.
    fn agrees_with(&self, other: &Self, loops: &[&Loop]) -> bool {
        loops.iter().all(|each| {
            let [a, b] = [self, other].map(|sweep| {
                sweep.digits.iter().find(|digit| digit.var == each.var).map(|digit| &digit.stride)
            });
            a == b
        })
    }
}

/// The arrays of which `stmt` certainly stores every element.
pub fn overwritten(stmt: &Stmt, program: &Program) -> Vec<ArrayId> {
    fn search<'a>(
        stmt: &'a Stmt,
        loops: &mut Vec<&'a Loop>,
        program: &Program,
        found: &mut Vec<(ArrayId, Sweep)>,
    ) {
        match &stmt.kind {
            StmtKind::Store { to, .. } => {
                found.extend(Sweep::of(loops, to, program).map(|sweep| (to.array, sweep)))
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
                found.extend(first.into_iter().filter(|(array, sweep)| {
                    second
                        .iter()
                        .any(|other| other.0 == *array && sweep.agrees_with(&other.1, loops))
                }));
            }
            _ => {}
        }
    }
    let mut found = Vec::new();
    search(stmt, &mut Vec::new(), program, &mut found);
    found.into_iter().map(|(array, _)| array).collect()
}

/// The arrays from outside that `block` overwrites before it reads them, so that what they held
/// before does not matter.
pub fn overwritten_first(block: &[Stmt], program: &Program) -> Vec<ArrayId> {
    let (mut seen, mut found) = (Effects::default(), Vec::new());
    for stmt in block {
        seen.add(std::slice::from_ref(stmt), program);
        seen.reads.append(&mut seen.updates);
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
        if let StmtKind::Atomic { to, .. } = &stmt.kind {
            here.insert(to.array);
        }
        read.extend(here.difference(&replaced).copied());
        replaced.extend(overwritten(stmt, program));
    }
    read
}

/// The arrays in which no element is still unwritten when `program` first reads any: its arguments,
/// and the temporaries that one statement fills before that.
pub fn filled(program: &Program) -> BTreeSet<ArrayId> {
    let mut found: BTreeSet<_> = program.signature.arrays().map(|(array, _)| array).collect();
    let mut blocks = vec![&program.body];
    walk(&program.body, &mut |stmt| blocks.extend(stmt.blocks()));
    for block in blocks {
        let mut unread = BTreeSet::new();
        for stmt in block {
            match stmt.kind {
                StmtKind::Alloc(array) if program[array].rank() > 0 => _ = unread.insert(array),
                _ if unread.is_empty() => {}
                _ => {
                    let reads = Effects::of_stmt(stmt, program).reads;
                    unread.retain(|array| !reads.contains(array));
                    found.extend(
                        overwritten(stmt, program).into_iter().filter(|it| unread.remove(it)),
                    );
                }
            }
        }
    }
    found
}
