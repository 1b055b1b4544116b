//! Frees a loop that exchanges elements at places which it computes from its counter alone, as in a
//! bit reversal. A small nest first finds whether any place comes up in two iterations. If none does,
//! as with a permutation that is its own inverse, they are independent.
//!
//! ```text
//! for b in 0..B { for i in 0..N {              for i in 0..N { if i < f(i) { claim i and f(i) } }
//!     if i < f(i) { x[b].swap(i, f(i)); }  =>  for b in 0..B {
//! } }                                              if no claims met { in parallel } else { as written }
//!                                              }
//! ```

use std::slice::from_ref;

use nestrel_dsl::Result;
use nestrel_dsl::ir::*;

use crate::analysis::definitions::{Definitions, is_picked};
use crate::analysis::dependence::conflicts;
use crate::analysis::effects::{Effects, access_of, contains};
use crate::analysis::facts::Facts;
use crate::context::Context;
use crate::edit::{Renaming, Writer, for_each_nested, for_loop, with_body};
use crate::machine::WARP;
use crate::prove::dead_code;

pub fn run(program: &mut Program, context: &mut Context) -> Result<()> {
    let mut facts = context.facts(program);
    if context.machine.is_some() && !context.is_on_chip {
        with_body(program, |program, body| {
            let mut known = Block::new();
            for mut stmt in std::mem::take(body) {
                visit(&mut stmt, &mut known, body, program, &mut facts);
                facts.pass(&stmt);
                body.push(stmt);
            }
        });
    }
    Ok(())
}

/// `known` are the pure statements on the way to `stmt`. `ahead` runs before the outermost loop.
fn visit(
    stmt: &mut Stmt,
    known: &mut Block,
    ahead: &mut Block,
    program: &mut Program,
    facts: &mut Facts,
) {
    if matches!(stmt.kind, StmtKind::Let { .. }) {
        return known.push(stmt.clone());
    }
    if let Some(flag) = inspect(stmt, known, ahead, program, facts) {
        let mut freed = Block::new();
        let mut out = Writer::new(program, &mut freed, stmt.at);
        let again =
            out.nested(|out| Renaming::default().copy(from_ref(stmt), out.program, out.block));
        let doubt = Index::from(out.load(flag.clone()));
        let is_sure = out.non_negative(-doubt);
        if let StmtKind::For(each) = &mut stmt.kind {
            each.mapping = Mapping::Parallel;
        }
        out.guard(is_sure, vec![stmt.clone()]);
        out.seldom(flag, again);
        stmt.kind = StmtKind::If { condition: Value::TRUE, then: freed, otherwise: Block::new() };
        return;
    }
    for_each_nested(stmt, facts, |inner, facts| {
        let length = known.len();
        for stmt in inner {
            visit(stmt, known, ahead, program, facts);
            facts.pass(stmt);
        }
        known.truncate(length);
    });
}

/// Appends to `ahead` what raises a flag unless the iterations of `stmt` are independent.
fn inspect(
    stmt: &Stmt,
    known: &[Stmt],
    ahead: &mut Block,
    program: &mut Program,
    facts: &mut Facts,
) -> Option<Access> {
    let StmtKind::For(each @ Loop { mapping: Mapping::Serial, .. }) = &stmt.kind else {
        return None;
    };
    let is_plain = each.hints == Hints::default();
    (is_plain && facts.estimate(&each.count) >= WARP.into()).then_some(())?;
    let (effects, definitions) = (Effects::of_stmt(stmt, program), Definitions::of(&each.body));
    let is_other = |kind: &StmtKind| match kind {
        StmtKind::Store { to, value } => {
            !definitions.loads(*value, to.array) || !is_picked(to.array, stmt)
        }
        _ => false,
    };
    (!effects.waits && !effects.repeats && !contains(&each.body, &is_other)).then_some(())?;
    let held: Vec<_> = conflicts(stmt, each.var, program, facts).map(|it| it.array).collect();
    let mut first = None;
    walk(&each.body, &mut |stmt| {
        first = first.or(access_of(stmt).filter(|it| held.contains(&it.0.array)))
    });
    let first = first?.0;
    let axis = first
        .index
        .iter()
        .position(|index| index.any_var(&|var| effects.defines.contains(&var)))?;
    let extent = program[first.array].shape[axis].clone();
    let is_alike = |&array: &ArrayId| program[array].shape.get(axis) == Some(&extent);
    (held.iter().all(is_alike)
        && facts.range(&each.count).fits(Type::I32)
        && facts.estimate(&extent) <= 4.0 * facts.estimate(&each.count))
    .then_some(())?;

    let mut nests = Block::new();
    let mut out = Writer::new(program, &mut nests, stmt.at);
    let flag = out.flag("doubt");
    let pure = out.nested(|out| {
        out.block.extend_from_slice(known);
        let owners =
            out.alloc(Array::temporary("owners", Type::U32, vec![extent.clone()], Space::Unplaced));
        out.sweep(from_ref(&extent), Vec::new(), &|out, index| {
            out.store(Access { array: owners, index }, Scalar::zero(Type::U32).into())
        });
        let claims = Claims { held: &held, axis, owners, flag: &flag, counter: each.var };
        let body = out.nested(|out| claims.write(&each.body, out));
        out.push(StmtKind::For(Loop { body, mapping: Mapping::Parallel, ..each.clone() }));
    });
    Renaming::default().copy(&pure, out.program, out.block);
    dead_code::block(&mut nests, program);
    let own = Effects::of(&nests, program);
    (own.reads.is_empty()
        && own.uses.iter().all(|var| program.signature.vars().any(|it| it == *var)))
    .then_some(())?;
    // The flag is read only later, so its first store was taken for dead.
    nests.retain(|it| !matches!(&it.kind, StmtKind::Alloc(array) | StmtKind::Store { to: Access { array, .. }, .. } if *array == flag.array));
    let mut out = Writer::new(program, ahead, stmt.at);
    out.push(StmtKind::Alloc(flag.array));
    out.store(flag.clone(), Scalar::zero(Type::U32).into());
    ahead.extend(nests);
    Some(flag)
}

struct Claims<'a> {
    held: &'a [ArrayId],
    axis: usize,
    owners: ArrayId,
    flag: &'a Access,
    counter: Var,
}

impl Claims<'_> {
    /// Appends `block` with a claim for each access. Without its checks, any place may be out of bounds.
    fn write(&self, block: &[Stmt], out: &mut Writer<'_>) {
        let mut claimed = Vec::new();
        for stmt in block {
            match &stmt.kind {
                StmtKind::Let { .. } | StmtKind::Load { .. } | StmtKind::Alloc(_) => {
                    out.block.push(stmt.clone())
                }
                StmtKind::If { condition, then, otherwise } => {
                    let [then, otherwise] =
                        [then, otherwise].map(|inner| out.nested(|out| self.write(inner, out)));
                    out.push(StmtKind::If { condition: *condition, then, otherwise });
                }
                StmtKind::For(each) => {
                    let body = out.nested(|out| self.write(&each.body, out));
                    out.push(for_loop(
                        each.var,
                        &each.name,
                        each.count.clone(),
                        Mapping::Serial,
                        body,
                    ));
                }
                _ => {}
            }
            let place = access_of(stmt)
                .filter(|it| self.held.contains(&it.0.array))
                .map(|it| &it.0.index[self.axis]);
            if let Some(place) = place.filter(|place| !claimed.contains(place)) {
                claimed.push(place);
                let is_inside = out.all_non_negative([
                    place.clone(),
                    &out.program[self.owners].shape[0] - 1 - place,
                ]);
                let claim = out.nested(|out| self.claim(place, out));
                out.guard(is_inside, claim);
            }
        }
    }

    fn claim(&self, place: &Index, out: &mut Writer<'_>) {
        let ([old, unused], own) = (
            [(); 2].map(|()| out.program.new_var(Type::U32)),
            out.index(Type::U32, Index::from(self.counter) + 1),
        );
        out.push(StmtKind::Atomic {
            old,
            op: AtomicOp::Exchange,
            to: Access { array: self.owners, index: vec![place.clone()] },
            value: own,
        });
        let (is_taken, is_other) = (
            out.non_negative(Index::from(old) - 1),
            out.op(Type::Bool, Op::Ne, &[old.into(), own]),
        );
        let (meets, value) = (out.and(is_taken, is_other), Scalar::int(Type::U32, 1).into());
        let raise = StmtKind::Atomic {
            old: unused,
            op: AtomicOp::Apply(Op::Or),
            to: self.flag.clone(),
            value,
        };
        out.guard(meets, vec![raise.at(out.at)]);
    }
}

#[cfg(test)]
mod tests {
    use crate::testing::only_where_right;

    #[test]
    fn places_have_to_come_from_the_counter() {
        let text = "
            fn f<N>(x: [i32; N], places: [u64; N])
              for i < N
                other: u64 = Xor(i, 5)
                fits = N - 1 - other >= 0
                if fits
                  first = x[i]
                  second = x[other]
                  x[i] = second
                  x[other] = first";
        let misses =
            [("other: u64 = Xor(i, 5)", "other = places[i]"), ("x[i] = second", "x[i] = 3")];
        only_where_right(text, &[super::run], "owners", &misses);
    }
}
