//! Frees a loop whose iterations each change their own stretch of rows, where data says which. A small
//! nest first sees whether the stretches follow one another, as offsets nearly always make them.
//!
//! ```text
//! for e in 0..E {                                    let clash = any start[e + 1] < start[e];
//!     for t in start[e]..start[e + 1] {      =>      if !clash { the nest, with `e` parallel }
//!         y[[t, ..]] = ..;                           else { the nest, with `e` in order }
//! } }
//! ```
//!
//! It is right if the nest touches what it writes only in the rows of such loops, all with one range that
//! depends on nothing which it writes.

use std::slice::from_ref;

use nestrel_dsl::Result;
use nestrel_dsl::ir::*;

use super::early_checks;
use crate::analysis::effects::{Effects, access_of, contains};
use crate::analysis::facts::Facts;
use crate::context::Context;
use crate::edit::{Renaming, Writer, with_body};

/// Fewer results do not repay the launches.
const MANY: f64 = 16_384.0;

pub fn run(program: &mut Program, context: &mut Context) -> Result<()> {
    let mut facts = context.facts(program);
    if context.machine.is_some() && !context.is_on_chip {
        with_body(program, |program, body| {
            for stmt in std::mem::take(body) {
                if free(&stmt, &facts, &mut Writer::new(program, body, stmt.at)).is_none() {
                    facts.pass(&stmt);
                    body.push(stmt);
                }
            }
        });
    }
    Ok(())
}

struct Stretch {
    first: Index,
    count: Index,
    /// The counters that run over it.
    counters: Vec<Var>,
}

fn bounds(body: &[Stmt]) -> &[Stmt] {
    let is_bound = |stmt: &&Stmt| {
        matches!(stmt.kind, StmtKind::Let { .. } | StmtKind::Load { .. } | StmtKind::Check(_))
    };
    &body[..body.iter().take_while(is_bound).count()]
}

fn stretch(each: &Loop, effects: &Effects, program: &Program) -> Option<Stretch> {
    let (first, mut loops, mut rows) =
        (Effects::of(bounds(&each.body), program), Vec::new(), Vec::new());
    walk(&each.body, &mut |stmt| {
        loops.extend(if let StmtKind::For(inner) = &stmt.kind { Some(inner) } else { None });
        rows.extend(
            access_of(stmt)
                .filter(|it| effects.writes.contains(&it.0.array))
                .map(|it| it.0.index.first()),
        );
    });
    let is_inner =
        |var| var != each.var && effects.defines.contains(&var) && !first.defines.contains(&var);
    let mut found: Option<Stretch> = None;
    for row in rows {
        let inner = loops.iter().find(|inner| row.is_some_and(|row| row.mentions(inner.var)))?;
        let first = row? - Index::from(inner.var);
        let all = found.get_or_insert(Stretch {
            first: first.clone(),
            count: inner.count.clone(),
            counters: Vec::new(),
        });
        (all.first == first && all.count == inner.count).then_some(())?;
        all.counters.push(inner.var);
    }
    found.filter(|it| {
        let is_data = it.first.any_var(&|var| first.defines.contains(&var));
        is_data
            && !it.first.any_var(&is_inner)
            && !it.count.any_var(&is_inner)
            && first.reads.is_disjoint(&effects.writes)
    })
}

fn free(stmt: &Stmt, facts: &Facts, out: &mut Writer<'_>) -> Option<()> {
    let StmtKind::For(each @ Loop { mapping: Mapping::Serial, .. }) = &stmt.kind else {
        return None;
    };
    let effects = Effects::of_stmt(stmt, out.program);
    let is_special = |kind: &StmtKind| matches!(kind, StmtKind::Atomic { .. } | StmtKind::Fold(_));
    let is_plain = each.hints == Hints::default()
        && !effects.repeats
        && !effects.waits
        && !contains(&each.body, &is_special);
    let results: f64 =
        effects.writes.iter().map(|&it| facts.estimate(&out.program[it].element_count())).sum();
    let Stretch { first, count, counters } =
        (is_plain && results >= MANY).then(|| stretch(each, &effects, out.program))??;
    let mut nest = stmt.clone();
    if effects.checks {
        out.block.extend(early_checks::of(stmt, out.program)?);
        early_checks::remove(&mut nest, out.program);
    }
    let StmtKind::For(each) = &mut nest.kind else { return None };
    let (ahead, rest) = each.body.split_at(bounds(&each.body).len());
    let enter = |number: Index, out: &mut Writer<'_>| {
        let mut renaming = Renaming::of(each.var, number);
        renaming.copy(ahead, out.program, out.block);
        renaming
    };

    let clash = out.flag("clash");
    out.repeat(&each.name, &each.count - 1, Mapping::Parallel, |out, number| {
        let [own, next] = [0, 1].map(|step| enter(&number + step, out));
        let overlaps = out.non_negative(
            own.index(&(&first + count.maximum(&Index::ZERO))) - next.index(&first) - 1,
        );
        let (old, value) = (out.program.new_var(Type::U32), Scalar::int(Type::U32, 1).into());
        let raise = StmtKind::Atomic { old, op: AtomicOp::Apply(Op::Or), to: clash.clone(), value };
        out.guard(overlaps, vec![raise.at(out.at)]);
    });
    match rest {
        // Rows have nothing to do with each other, so each can go through the stretches by itself.
        [Stmt { kind: StmtKind::For(inner @ Loop { mapping: Mapping::Parallel, .. }), .. }]
            if counters.iter().all(|&it| it == inner.var) =>
        {
            let extents = effects.writes.iter().map(|&it| out.program[it].shape[0].clone());
            out.repeat(
                &inner.name,
                extents.reduce(|a, b| a.maximum(&b))?,
                Mapping::Parallel,
                |out, row| {
                    let in_order = out.nested(|out| {
                        out.repeat(
                            &each.name,
                            each.count.clone(),
                            Mapping::Serial,
                            |out, number| {
                                let mut renaming = enter(number, out);
                                let place = &row - renaming.index(&first);
                                let is_inside = out.all_non_negative([
                                    place.clone(),
                                    renaming.index(&count) - 1 - &place,
                                ]);
                                renaming.set(inner.var, place);
                                let body = out.nested(|out| {
                                    renaming.copy(&inner.body, out.program, out.block)
                                });
                                out.guard(is_inside, body);
                            },
                        )
                    });
                    out.seldom(clash.clone(), pinned(in_order));
                },
            );
        }
        _ => {
            let whole = StmtKind::For(each.clone()).at(stmt.at);
            let in_order = out
                .nested(|out| Renaming::default().copy(from_ref(&whole), out.program, out.block));
            out.seldom(clash.clone(), pinned(in_order));
        }
    }

    let mut look = Block::new();
    let room = (-Index::from(Writer::new(out.program, &mut look, out.at).load(clash)) + 1)
        .maximum(&Index::ZERO)
        * MAX_COUNT;
    walk_mut(&mut each.body, &mut |stmt| match &mut stmt.kind {
        StmtKind::For(inner) if counters.contains(&inner.var) => {
            inner.count = inner.count.minimum(&room)
        }
        _ => {}
    });
    each.body.splice(0..0, look);
    each.mapping = Mapping::Parallel;
    out.block.push(nest);
    Some(())
}

/// Keeps later passes from spending launches on what nearly never runs.
fn pinned(mut code: Block) -> Block {
    walk_mut(&mut code, &mut |stmt| {
        if let StmtKind::For(each) = &mut stmt.kind {
            each.hints = Hints { mapping: Some(Mapping::Serial), ..Hints::default() };
        }
    });
    code
}

#[cfg(test)]
mod tests {
    use crate::testing::only_where_right;

    #[test]
    fn every_access_is_within_the_stretch() {
        let text = "
            fn f<N>(start: [u8; N + 1], y: [i32; 300, 60], groups: [u8; N])
              for e < N
                from = start[e]
                to = start[e + 1]
                for t < to - from
                  for j < 60
                    old = y[from + t, j]
                    twice: i32 = Add(old, old)
                    number: i32 = e
                    new: i32 = Xor(twice, number)
                    y[from + t, j] = new";
        let misses = [
            ("old = y[from + t, j]", "old = y[from + t + 1, j]"),
            ("y[from + t, j] = new", "y[t, j] = new"),
        ];
        only_where_right(text, &[super::run], "clash", &misses);
    }
}
