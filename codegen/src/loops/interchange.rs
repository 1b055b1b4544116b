//! Moves a parallel loop outside a serial one, where its iterations stay independent there.
//!
//! ```text
//! for i in 0..M {                               for j in 0..N {
//!     for j in 0..N { s[j] += a[[i, j]]; }  =>      for i in 0..M { s[j] += a[[i, j]]; }
//! }                                             }
//! ```
//!
//! The bounds may be triangular, and the new outer loop may follow a sum of both counters, as the
//! subscript of `c[i + j] += a[i] * b[j]` does.

use nestrel_dsl::Result;
use nestrel_dsl::ir::*;

use crate::analysis::dependence::conflict;
use crate::analysis::effects::access_of;
use crate::analysis::facts::Facts;
use crate::analysis::region::{constraints, range};
use crate::context::Context;
use crate::edit::{Renaming, for_each_nested, for_loop, rewrite_upwards, with_body};

pub fn run(program: &mut Program, context: &mut Context) -> Result<()> {
    let mut facts = context.facts(program);
    with_body(program, |program, body| block(body, program, &mut facts));
    Ok(())
}

/// As [`run`], for a block at whose start `facts` hold.
pub fn block(body: &mut Block, program: &mut Program, facts: &mut Facts) {
    let mark = facts.mark();
    rewrite_upwards(body, facts, &mut |mut stmt, facts, out| {
        push_inwards(&mut stmt, program, facts);
        out.push(stmt);
    });
    facts.leave(mark);
}

fn push_inwards(stmt: &mut Stmt, program: &mut Program, facts: &mut Facts) {
    let StmtKind::For(outer @ Loop { mapping: Mapping::Serial, .. }) = &stmt.kind else { return };
    if let Some(mut unguarded) = guard_inside(outer, facts).map(|nest| nest.at(stmt.at)) {
        push_inwards(&mut unguarded, program, facts);
        if matches!(unguarded.kind, StmtKind::For(Loop { mapping: Mapping::Parallel, .. })) {
            *stmt = unguarded;
        }
        return;
    }
    let [Stmt { kind: StmtKind::For(inner), at }] = &outer.body[..] else { return };
    let unpinned = outer.hints.mapping.is_none()
        && outer.hints.tile.is_empty()
        && inner.hints == Hints::default();
    // Under a loop that does not run, nothing holds a count to the size of any array.
    let may_spin =
        inner.count.any_var(&|var| var != outer.var && facts.range_of(var).max > MAX_COUNT)
            && !facts.proves(&(&outer.count - 1));
    if inner.mapping != Mapping::Parallel || !unpinned || may_spin {
        return;
    }
    let sites = [stmt.at, *at];
    let swapped = if !inner.count.mentions(outer.var)
        && conflict(stmt, inner.var, program, facts).is_none()
    {
        let body =
            vec![StmtKind::For(Loop { body: inner.body.clone(), ..outer.clone() }).at(sites[0])];
        Some(StmtKind::For(Loop { body, ..inner.clone() }).at(sites[1]))
    } else {
        slanted(outer, inner, sites, program, facts)
    };
    if let Some(swapped) = swapped {
        *stmt = swapped;
        for_each_nested(stmt, facts, |body, facts| push_inwards(&mut body[0], program, facts));
    }
}

/// `outer`, with a test of its counters moved into the one loop that it guards.
fn guard_inside(outer: &Loop, facts: &Facts) -> Option<StmtKind> {
    let (Stmt { kind: StmtKind::If { condition, then, otherwise }, at }, test) =
        outer.body.split_last()?
    else {
        return None;
    };
    let ([Stmt { kind: StmtKind::For(inner), at: inner_at }], []) = (&then[..], &otherwise[..])
    else {
        return None;
    };
    let is_test =
        |stmt: &Stmt| matches!(stmt.kind, StmtKind::Let { var, .. } if var.ty == Type::Bool);
    let is_bounded = !inner.count.mentions(outer.var) && facts.range(&inner.count).max <= MAX_COUNT;
    (!test.is_empty() && test.iter().all(is_test) && is_bounded).then(|| {
        let guard = StmtKind::If {
            condition: *condition,
            then: inner.body.clone(),
            otherwise: Block::new(),
        };
        let inner =
            StmtKind::For(Loop { body: [test, &[guard.at(*at)]].concat(), ..inner.clone() });
        StmtKind::For(Loop { body: vec![inner.at(*inner_at)], ..outer.clone() })
    })
}

/// How far the inner counter has to fall, with each step of the outer one, for the first store that
/// follows it to stay on one element.
fn slant(outer: &Loop, inner: &Loop) -> Option<i128> {
    let mut subscripts = Vec::new();
    walk(&inner.body, &mut |stmt| {
        subscripts.extend(access_of(stmt).filter(|it| it.1).into_iter().flat_map(|it| &it.0.index))
    });
    let first = subscripts.into_iter().find(|index| index.mentions(inner.var))?;
    let [along, across] = [inner, outer].map(|each| first.linear_in(each.var)?.0.as_constant());
    across?.checked_mul(along.filter(|slope| slope.abs() == 1)?)
}

/// The nest with `inner + slant * outer` as its outer counter, if that is parallel.
fn slanted(
    outer: &Loop,
    inner: &Loop,
    sites: [SiteId; 2],
    program: &mut Program,
    facts: &mut Facts,
) -> Option<Stmt> {
    // A steeper slant would leave most of the new outer iterations empty.
    let slant = slant(outer, inner).filter(|slant| slant.abs() <= 1)?;
    let is_bounded = !outer.count.any_var(&|var| facts.range_of(var).max > MAX_COUNT);
    if !is_bounded || slant == 0 && !inner.count.mentions(outer.var) {
        return None;
    }
    let [line, across, along] = [(); 3].map(|()| program.new_var(Type::U64));
    let solved = Index::from(line) - Index::from(outer.var) * slant;
    let region: Vec<_> =
        constraints([outer, inner]).iter().map(|it| it.with(inner.var, &solved)).collect();
    let (first, lines) = range(&region, line, &[outer.var], facts)?;
    let line_at = first + Index::from(across);
    let region: Vec<_> = region.iter().map(|constraint| constraint.with(line, &line_at)).collect();
    let mark = facts.mark();
    facts.count(across, &lines);
    let points = range(&region, outer.var, &[], facts);
    facts.leave(mark);
    let (start, count) = points?;

    let mut renaming = Renaming::of(outer.var, start + Index::from(along));
    renaming.set(inner.var, renaming.index(&solved.with(line, &line_at)));
    let mut body = Block::new();
    renaming.copy(&inner.body, program, &mut body);
    let within = Loop { var: along, count, body, ..outer.clone() };
    let body = vec![StmtKind::For(within).at(sites[0])];
    let nest = for_loop(across, &inner.name, lines, Mapping::Parallel, body).at(sites[1]);
    conflict(&nest, across, program, facts).is_none().then_some(nest)
}

#[cfg(test)]
mod tests {
    use crate::testing::only_where_right;

    #[test]
    fn a_serial_loop_goes_inside_a_parallel_one() {
        let text = "
            fn f<N>(x: [i32; N, N])
              for i < N - 1
                for j < N - 1
                  above = x[i, j]
                  value: i32 = Xor(above, 5)
                  x[i + 1, j] = value";
        let misses = [("x[i, j]", "x[i, j + 1]")];
        only_where_right(text, &[super::run], "Parallel\n    for i", &misses);
    }
}
