//! Adds to a region the loads of what its way back has to know, so that they are kept like any others.

use std::collections::BTreeMap;

use nestrel_dsl::ir::*;
use rustc_hash::FxHashMap;

use super::extremes::{self, Extreme};
use super::sizes::fixed_subscripts;
use super::strip;
use crate::analysis::effects::Effects;
use crate::edit::Writer;

#[derive(Default)]
pub struct Marks {
    /// For the counter of each loop that can end early, its number of steps.
    pub steps: FxHashMap<Var, Var>,
    /// By the variable that an update defines.
    pub extremes: BTreeMap<Var, Extreme>,
}

/// Unordered loops are put in order, too.
pub fn prepare(block: &mut Block, program: &mut Program) -> Marks {
    let mut marks = Marks::default();
    marks.block(block, program);
    marks
}

/// The arrays from outside that the way back of a region reads by itself, with their fixed subscripts. A
/// nest that loads that part of each stands after a region whose way back is given, and before one that
/// runs again.
pub fn needs(region: &Region, program: &Program) -> Vec<(ArrayId, Vec<Option<Index>>)> {
    let mut code = match region.way_back {
        WayBack::Given => region.backward.clone(),
        WayBack::Again => region.forward.clone(),
        _ => return Vec::new(),
    };
    strip(&mut code);
    let Effects { reads, updates, .. } = Effects::without_variables(&code);
    let is_own = |array| region.arriving.iter().chain(&region.wanted).any(|it| it.1 == array);
    reads
        .union(&updates)
        .filter(|&&it| !is_own(it))
        .map(|&it| (it, fixed_subscripts(&code, it, program)))
        .collect()
}

/// The nest that loads a part of `array`. What tests its bounds goes to `out`.
fn loads(array: ArrayId, fixed: &[Option<Index>], out: &mut Writer<'_>) -> Block {
    let shape = out.program[array].shape.clone();
    let axes = || fixed.iter().zip(&shape);
    let bounds =
        axes().filter_map(|(at, extent)| at.as_ref().map(|at| [at.clone(), extent - 1 - at]));
    let (inside, free) = (
        out.all_non_negative(bounds.flatten()),
        Vec::from_iter(axes().filter(|it| it.0.is_none()).map(|it| it.1.clone())),
    );
    let nest = out.nested(|out| {
        out.sweep(&free, Vec::new(), &|out, counters| {
            let mut counters = counters.into_iter();
            out.load(Access {
                array,
                index: fixed
                    .iter()
                    .filter_map(|it| it.clone().or_else(|| counters.next()))
                    .collect(),
            });
        })
    });
    out.nested(|out| out.guard(inside, nest))
}

/// Takes the branches that are sure, and puts for the load of an integer what it is `known` to hold, so that
/// the counts of loops show.
pub fn settle_integers(block: &mut Block, mut known: FxHashMap<ArrayId, Value>) {
    let mut left = Vec::from_iter(std::mem::take(block).into_iter().rev());
    while let Some(mut stmt) = left.pop() {
        match stmt.kind {
            StmtKind::If { condition: Value::TRUE, then: taken, .. }
            | StmtKind::If { condition: Value::FALSE, otherwise: taken, .. } => {
                left.extend(taken.into_iter().rev());
                continue;
            }
            StmtKind::Store { ref to, value } if to.index.is_empty() && value.ty().is_integer() => {
                _ = known.insert(to.array, value)
            }
            StmtKind::Load { var, ref from, mask: Value::TRUE }
                if let Some(&value) = known.get(&from.array) =>
            {
                stmt.kind = StmtKind::Let { var, value: Rvalue::Index(value.into()) };
            }
            _ => {
                Effects::without_variables(std::slice::from_ref(&stmt))
                    .writes
                    .iter()
                    .for_each(|it| _ = known.remove(it));
                stmt.blocks_mut().for_each(|inner| settle_integers(inner, known.clone()));
            }
        }
        block.push(stmt);
    }
}

/// Puts for a load the value of an earlier one in its block, so that one tape keeps both.
pub fn share_loads(block: &mut Block) {
    let mut loaded = FxHashMap::<Access, Var>::default();
    for stmt in block {
        if let StmtKind::Load { var, from, mask: Value::TRUE } = &stmt.kind {
            let first = *loaded.entry(from.clone()).or_insert(*var);
            if first != *var && var.ty.is_float() {
                stmt.kind =
                    StmtKind::Let { var: *var, value: Rvalue::Op(Op::Cast, vec![first.into()]) };
            }
        } else {
            let writes = Effects::without_variables(std::slice::from_ref(stmt)).writes;
            match stmt.kind {
                StmtKind::Region(_) => loaded.clear(),
                _ => loaded.retain(|at, _| !writes.contains(&at.array)),
            }
            stmt.blocks_mut().for_each(share_loads);
        }
    }
}

/// What an atomic does where nothing else runs.
fn in_order(old: Var, op: AtomicOp, to: Access, value: Value, out: &mut Writer<'_>) {
    out.push(StmtKind::Load { var: old, from: to.clone(), mask: Value::TRUE });
    let expected = match op {
        AtomicOp::Read => return,
        AtomicOp::Write | AtomicOp::Exchange => return out.store(to, value),
        AtomicOp::Apply(op) => {
            let new = out.op(old.ty, op, &[old.into(), value]);
            return out.store(to, new);
        }
        AtomicOp::SetIfZero => Scalar::zero(old.ty).into(),
        AtomicOp::CompareExchange(expected) => expected,
    };
    let sides = [old.into(), expected].map(|side| match old.ty.is_float() {
        true => out.op(Type::unsigned(old.ty.bytes()), Op::Bitcast, &[side]),
        false => side,
    });
    let (equal, store) =
        (out.op(Type::Bool, Op::Eq, &sides), out.nested(|out| out.store(to, value)));
    out.guard(equal, store);
}

impl Marks {
    fn block(&mut self, block: &mut Block, program: &mut Program) {
        for mut stmt in std::mem::take(block) {
            let out = &mut Writer::new(program, block, stmt.at);
            if let StmtKind::Atomic { old, op, to, value } = stmt.kind {
                in_order(old, op, to, value, out);
                continue;
            }
            let found = extremes::find(&stmt, &self.extremes, out);
            self.extremes.extend(found.iter().cloned());
            if !matches!(&stmt.kind, StmtKind::Region(it) if it.way_back == WayBack::Given) {
                stmt.blocks_mut().for_each(|inner| self.block(inner, out.program));
            }
            let mut after = Block::new();
            match &mut stmt.kind {
                StmtKind::Repeat(each) => {
                    let steps = out.scalar("steps", Type::U64, Space::Unplaced);
                    out.store(steps.clone(), Scalar::zero(Type::U64).into());
                    let count = out.nested(|out| {
                        let so_far = out.index(Type::U64, Index::from(each.var) + 1);
                        out.store(steps.clone(), so_far);
                    });
                    each.body.splice(0..0, count);
                    after = out.nested(|out| {
                        self.steps.extend(out.load(steps).as_var().map(|it| (each.var, it)))
                    });
                }
                StmtKind::For(each) => {
                    _ = each.hints.mapping.take_if(|it| *it == Mapping::Unordered)
                }
                StmtKind::Region(region) => {
                    let needs = needs(region, out.program);
                    let loads =
                        Block::from_iter(needs.iter().flat_map(|it| loads(it.0, &it.1, out)));
                    if region.way_back == WayBack::Given { &mut after } else { &mut *out.block }
                        .extend(loads);
                }
                _ => {}
            }
            out.block.push(stmt);
            out.block.extend(after);
            for (_, Extreme { scalar, last, .. }) in found {
                out.push(StmtKind::Load {
                    var: last,
                    from: Access::scalar(scalar),
                    mask: Value::TRUE,
                });
            }
        }
    }
}
