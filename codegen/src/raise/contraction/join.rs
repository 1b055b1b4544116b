//! Joins two products that have one left factor, where the first's result serves only the second's
//! epilogue. It then never goes through memory.
//!
//! ```text
//! gate[[i, j]] = x[i] · g[j];                       =>    y[[i, j]] = silu(x[i] · g[j]) * (x[i] · u[j]);
//! y[[i, j]] = silu(gate[[i, j]]) * (x[i] · u[j]);
//! ```

use nestrel_dsl::ir::*;

use super::piece::{Axes, Piece};
use super::{Factor, Product};
use crate::analysis::effects::Effects;
use crate::edit::Renaming;

/// The joined product, and the array that it does without. `accesses` counts those to an array in
/// the whole program.
pub fn join(
    first: &Product,
    second: &Product,
    accesses: &dyn Fn(ArrayId) -> usize,
    program: &mut Program,
) -> Option<(Product, ArrayId)> {
    let is_plain = |it: &Product| {
        it.groups.is_none()
            && it.pairing.is_none()
            && it.in_order.is_none()
            && it.scale.is_none()
            && it.factors.iter().all(|factor| !factor.is_aliased)
    };
    let types = |it: &Product| (it.factors[0].ty, it.factors[1].ty, it.sum_type());
    (is_plain(first) && is_plain(second) && types(first) == types(second)).then_some(())?;
    (first.extents() == second.extents()).then_some(())?;
    let mut aligned = |own: &Piece, to: &[Axes; 2]| {
        let mut renaming = Renaming::default();
        for (own, to) in own.axes.iter().zip(to).chain([(&first.batch, &second.batch)]) {
            own.iter().map(|axis| &axis.1).eq(to.iter().map(|axis| &axis.1)).then_some(())?;
            own.iter().zip(to).for_each(|(own, to)| renaming.set(own.0, to.0.into()));
        }
        Some(Piece { axes: to.clone(), code: renaming.apply(own.code.clone(), program) })
    };
    let [left, right] = [0, 1].map(|side| &second.factors[side].piece);
    let own_left = aligned(&first.factors[0].piece, &left.axes)?;
    let mut code = aligned(&first.epilogue, &second.epilogue.axes)?.code;
    let rights = first.factors[1..]
        .iter()
        .map(|it| Some(Factor { piece: aligned(&it.piece, &right.axes)?, ..*it }));
    let factors: Vec<_> =
        second.factors.iter().cloned().map(Some).chain(rights).collect::<Option<_>>()?;
    (only_load(&own_left)? == only_load(left)?).then_some(())?;

    let StmtKind::Store { to, value } = code.pop()?.kind else { return None };
    let mut all = Effects::of(&code, program);
    let is_pure = all.writes.is_empty() && program[to.array].origin == Origin::Temporary;
    factors.iter().for_each(|factor| all.add(&factor.piece.code, program));
    let (mut forwarded, written) = (0, Effects::of(&second.epilogue.code, program).writes);
    for mut stmt in second.epilogue.code.iter().cloned() {
        if let StmtKind::Load { var, from, mask: Value::TRUE } = &stmt.kind
            && *from == to
        {
            stmt.kind = StmtKind::Let { var: *var, value: Rvalue::Op(Op::Cast, vec![value]) };
            forwarded += 1;
        }
        code.push(stmt);
    }
    let is_local = forwarded > 0 && accesses(to.array) == 1 + forwarded;
    (is_pure && is_local && all.reads.is_disjoint(&written)).then_some(())?;
    let (epilogue, sums) =
        (Piece { code, ..second.epilogue.clone() }, [&second.sums[..], &first.sums].concat());
    Some((Product { factors, epilogue, sums, ..second.clone() }, to.array))
}

fn only_load(factor: &Piece) -> Option<&Access> {
    match &factor.code[..] {
        [Stmt { kind: StmtKind::Load { from, mask: Value::TRUE, .. }, .. }, _] => Some(from),
        _ => None,
    }
}
