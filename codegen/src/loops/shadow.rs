//! Where a loop looks something up by an index that it carries, carries what it finds there too.
//! The search for a best element then has a key.
//!
//! ```text
//! for i in 0..N {                           let mut best = x[at];
//!     if x[i] > x[at] { at = i; }     =>    for i in 0..N { if x[i] > best { (best, at) = (x[i], i); } }
//! }
//! ```
//!
//! It is right if the lookup depends on nothing else that the loop changes, the index is only ever
//! replaced or left, and the lookup is safe for each candidate whether that wins or not.

use std::collections::BTreeSet;

use nestrel_dsl::Result;
use nestrel_dsl::ir::*;

use crate::analysis::definitions::Definitions;
use crate::analysis::effects::{Effects, access_of, contains, is_register};
use crate::analysis::facts::Facts;
use crate::context::Context;
use crate::edit::{Renaming, Writer, rewrite_downwards, with_body};
use crate::prove::{dead_code, simplify};

pub fn run(program: &mut Program, context: &mut Context) -> Result<()> {
    let mut facts = context.facts(program);
    with_body(program, |program, body| {
        rewrite_downwards(body, &mut facts, &mut |stmt, facts, out| {
            let StmtKind::For(each @ Loop { mapping: Mapping::Serial, .. }) = &stmt.kind else {
                return out.push(stmt);
            };
            let mut indices = Effects::without_variables(&each.body).writes;
            indices.retain(|&array| is_register(&program[array]) && program[array].ty.is_integer());
            match indices.into_iter().find_map(|index| carry(each, index, stmt.at, program, facts))
            {
                Some(carried) => out.extend(carried),
                None => out.push(stmt),
            }
        });
    });
    Ok(())
}

fn carry(
    each: &Loop,
    index: ArrayId,
    at: SiteId,
    program: &mut Program,
    facts: &mut Facts,
) -> Option<Block> {
    let mut accesses = Vec::new();
    walk(&each.body, &mut |stmt| {
        accesses.extend(access_of(stmt).filter(|it| it.0.array == index).map(|_| stmt))
    });
    let [load, store] = accesses[..] else { return None };
    let (&StmtKind::Load { var: old, .. }, &StmtKind::Store { value, .. }) =
        (&load.kind, &store.kind)
    else {
        return None;
    };
    let (test, new) = Definitions::of(&each.body).choice(value, index)?;
    let is_top = |wanted: &Stmt| each.body.iter().any(|stmt| std::ptr::eq(stmt, wanted));
    (is_top(load) && is_top(store)).then_some(())?;

    // The lookup, with the invariant values that it needs.
    let (effects, mut lookup, mut rest) =
        (Effects::of(&each.body, program), Block::new(), Block::new());
    let (mut steady, mut found) = (BTreeSet::new(), BTreeSet::from([old]));
    for stmt in &each.body {
        let own = Effects::of_stmt(stmt, program);
        let is_known = |var: &Var| {
            found.contains(var)
                || steady.contains(var)
                || *var != each.var && !effects.defines.contains(var)
        };
        let is_pure =
            matches!(stmt.kind, StmtKind::Let { .. } | StmtKind::Load { .. } | StmtKind::Check(_))
                && own.uses.iter().all(is_known)
                && own.reads.iter().all(|array| {
                    !effects.writes.contains(array) && !effects.allocates.contains(array)
                });
        let looks_up = is_pure && !own.uses.is_disjoint(&found);
        lookup.extend(is_pure.then(|| stmt.clone()));
        rest.extend((!looks_up).then(|| stmt.clone()));
        if is_pure {
            if looks_up { &mut found } else { &mut steady }.extend(own.defines);
        }
    }
    let wanted: Vec<_> = Effects::of(&rest, program).uses.intersection(&found).copied().collect();
    let loads = |kind: &StmtKind| matches!(kind, StmtKind::Load { var, .. } if found.contains(var));
    (!wanted.is_empty() && contains(&lookup, &loads) && !Effects::of(&rest, program).is_ordered())
        .then_some(())?;

    let mut carried = Block::new();
    let mut out = Writer::new(program, &mut carried, at);
    let runs = out.non_negative(&each.count - 1);
    let mut is_safe = false;
    let whole = out.nested(|out| {
        let shadows: Vec<_> = wanted.iter().map(|var| out.scalar("best", var.ty, Space::Unplaced)).collect();
        let look_up = |index: Value, out: &mut Writer<'_>| -> Vec<_> {
            let mut renaming = Renaming::of(old, index.into());
            renaming.copy(&lookup, out.program, out.block);
            wanted.iter().map(|&var| renaming.value(var.into(), out)).collect()
        };
        let start = out.load(Access::scalar(index));
        look_up(start, out).into_iter().zip(&shadows).for_each(|(value, to)| out.store(to.clone(), value));
        let mut body = out.nested(|out| {
            for (&var, from) in wanted.iter().zip(&shadows) {
                out.push(StmtKind::Load { var, from: from.clone(), mask: Value::TRUE });
            }
            out.block.extend(rest);
            for ((value, &var), to) in look_up(new, out).into_iter().zip(&wanted).zip(&shadows) {
                let value = out.op(var.ty, Op::Select, &[test, value, var.into()]);
                out.store(to.clone(), value);
            }
        });
        let mark = facts.mark();
        facts.count(each.var, &each.count);
        simplify::block(&mut body, out.program, facts);
        facts.leave(mark);
        dead_code::block(&mut body, out.program);
        // A lookup that has no check of its own may be in bounds only for the indices that win.
        let known = |access: &Access| {
            let mut is_known = false;
            walk(&each.body, &mut |stmt| is_known |= matches!(&stmt.kind, StmtKind::Load { from, mask: Value::TRUE, .. } if from == access && is_top(stmt)));
            is_known || access.index.is_empty()
        };
        is_safe = !contains(&body, &|kind| matches!(kind, StmtKind::Check(_)))
            && body.iter().all(|stmt| !matches!(&stmt.kind, StmtKind::Load { from, mask: Value::TRUE, .. } if !known(from)));
        out.push(StmtKind::For(Loop { body, ..each.clone() }));
    });
    out.guard(runs, whole);
    is_safe.then_some(carried)
}

#[cfg(test)]
mod tests {
    use crate::testing::only_where_right;

    #[test]
    fn a_lookup_is_carried_while_its_array_stays() {
        let text = "
            fn f<N>(x: [f32; N], y: [f32; N], found: [u64; 1])
              alloc at: [u64; ]
              at[] = 0
              for i < N
                old = at[]
                own = x[i]
                top = x[old]
                wins: bool = Lt(top, own)
                new: u64 = Select(wins, i, old)
                at[] = new
                y[i] = 2.0
              last = at[]
              found[0] = last";
        let misses = [("y[i] = 2.0", "x[i] = 2.0"), ("Select(wins, i, old)", "Select(wins, i, 0)")];
        only_where_right(text, &[super::run], "alloc best", &misses);
    }
}
