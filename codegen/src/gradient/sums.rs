//! Sums, which a gradient passes unchanged.

use std::collections::{BTreeMap, BTreeSet};
use std::slice::from_ref;

use nestrel_dsl::ir::*;
use rustc_hash::FxHashMap;

use crate::analysis::effects::{Effects, for_each_use};
use crate::edit::Writer;

pub fn add_to(sum: Access, d: Value, out: &mut Writer<'_>) {
    let old = out.load(sum.clone());
    let new = out.op(d.ty(), Op::Add, &[old, d]);
    out.store(sum, new);
}

/// A store that only adds to its element.
pub struct Addition {
    /// What is loaded of the element.
    pub old: Var,
    /// Each with `Add` or `Sub`.
    pub terms: Vec<(Op, Value)>,
}

/// The additions of `block`, by the positions of their stores.
pub fn additions(block: &[Stmt], program: &Program) -> BTreeMap<usize, Addition> {
    let mut uses = FxHashMap::<Var, usize>::default();
    walk(block, &mut |stmt| {
        for_each_use(stmt, program, &mut |var| *uses.entry(var).or_default() += 1)
    });
    // Each sum that starts from a load, with no write to its array since.
    let (mut sums, mut found) =
        (FxHashMap::<Value, (&Access, Addition)>::default(), BTreeMap::new());
    for (position, stmt) in block.iter().enumerate() {
        match &stmt.kind {
            StmtKind::Load { var, from, mask: Value::TRUE } if uses.get(var) == Some(&1) => {
                sums.insert((*var).into(), (from, Addition { old: *var, terms: Vec::new() }));
            }
            StmtKind::Let { var, value: Rvalue::Op(op @ (Op::Add | Op::Sub), operands) }
                if uses.get(var) == Some(&1) =>
            {
                let target = block[position..].iter().find_map(|it| match &it.kind {
                    StmtKind::Store { to, .. } => Some(to),
                    _ => None,
                });
                let sides = (0..if *op == Op::Add { 2 } else { 1 })
                    .filter(|&it| sums.contains_key(&operands[it]));
                if let Some(side) = sides.min_by_key(|&it| Some(sums[&operands[it]].0) != target) {
                    let (from, mut sum) = sums.remove(&operands[side]).expect("it is there");
                    sum.terms.push((*op, operands[1 - side]));
                    sums.insert((*var).into(), (from, sum));
                }
            }
            StmtKind::Store { to, value } => {
                let sum = sums.remove(value).filter(|it| it.0 == to && !it.1.terms.is_empty());
                found.extend(sum.map(|it| (position, it.1)));
            }
            _ => {}
        }
        let written = Effects::without_variables(from_ref(stmt)).writes;
        if !written.is_empty() {
            sums.retain(|_, it| !written.contains(&it.0.array));
        }
    }
    found
}

/// The arrays that `block` reads, and those that it writes, other than by adding to them.
pub fn other_accesses(block: &[Stmt], program: &Program) -> [BTreeSet<ArrayId>; 2] {
    let (mut blocks, [mut reads, mut writes]) = (vec![block], <[BTreeSet<_>; 2]>::default());
    walk(block, &mut |stmt| blocks.extend(stmt.blocks().map(Vec::as_slice)));
    for block in blocks {
        let additions = additions(block, program);
        let olds = BTreeSet::from_iter(additions.values().map(|it| it.old));
        for (_, stmt) in block.iter().enumerate().filter(|it| !additions.contains_key(&it.0)) {
            if !matches!(stmt.kind, StmtKind::Load { var, .. } if olds.contains(&var)) {
                stmt.parts(|part| match part {
                    Part::Reads(array) => _ = reads.insert(*array),
                    Part::Writes(array) => _ = writes.insert(*array),
                    _ => {}
                });
            }
            if let StmtKind::Atomic { to, .. } = &stmt.kind {
                reads.insert(to.array);
            }
        }
    }
    [reads, writes]
}

/// The arrays from outside `block` that it changes, and whose values matter to it.
pub fn state_of(block: &[Stmt], program: &Program) -> BTreeSet<ArrayId> {
    &other_accesses(block, program)[0] & &Effects::without_variables(block).writes
}
