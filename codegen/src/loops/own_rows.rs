//! Gives each point of a band a copy of a row that it goes over again and again, in steps that threads
//! share, or in loops that end early. The copy then stays on chip, or in registers.
//!
//! ```text
//! for b in 0..B {                              for b in 0..B {
//!     for stage { for i { x[[b, i]] = .. } }       let mut row = x[b];
//! }                                       =>       for stage { for i { row[i] = .. } }
//!                                                  x[b] = row;
//!                                              }
//! ```
//!
//! It is right if every access to the array starts with the counters of the band.

use nestrel_dsl::Result;
use nestrel_dsl::ir::*;

use super::registers::{MAX_OWN, ends_early};
use crate::analysis::band::{free_band, is_free};
use crate::analysis::coverage::filled;
use crate::analysis::effects::{Effects, access_of, access_of_mut, contains, is_sealed};
use crate::analysis::facts::Facts;
use crate::analysis::work::total;
use crate::context::Context;
use crate::edit::{Writer, for_each_nested, with_body};

/// How often each element has to be touched, on average, to repay its copies.
const REUSE: f64 = 8.0;
/// So many loops in a row are steps too.
const STEPS: usize = 4;
/// The most bytes of rows, which leave room for several blocks on a multiprocessor.
const ROOM: i128 = 32 * 1024;

/// Whether a copy of so many elements of an array suits the body of a band.
type Suits<'a> = &'a dyn Fn(&[Stmt], ArrayId, &Index) -> bool;

pub fn run(program: &mut Program, context: &mut Context) -> Result<()> {
    let is_step = |stmt: &&Stmt| !free_band(stmt).is_empty();
    copy(program, context, &|body, _, _| {
        contains(body, &takes_steps) || body.iter().filter(is_step).count() >= STEPS
    })
}

pub fn for_registers(program: &mut Program, context: &mut Context) -> Result<()> {
    copy(program, context, &|body, array, length| {
        length.as_constant().is_some_and(|it| it <= MAX_OWN) && ends_early(array, body)
    })
}

fn copy(program: &mut Program, context: &Context, suits: Suits<'_>) -> Result<()> {
    let (mut facts, filled) = (context.facts(program), Vec::from_iter(filled(program)));
    if context.machine.is_some() && !context.is_on_chip {
        with_body(program, |program, body| block(body, (&filled, suits), program, &mut facts));
    }
    Ok(())
}

fn block(
    code: &mut Block,
    wanted: (&[ArrayId], Suits<'_>),
    program: &mut Program,
    facts: &mut Facts,
) {
    for stmt in code {
        let counters: Vec<_> = free_band(stmt).iter().map(|each| each.var).collect();
        if !counters.is_empty() {
            point(stmt, &counters, 1, wanted, program, facts);
        } else if !matches!(&stmt.kind, StmtKind::For(each) if each.mapping != Mapping::Serial) {
            for_each_nested(stmt, facts, |inner, facts| block(inner, wanted, program, facts));
        }
        facts.pass(stmt);
    }
}

/// Whether it is a serial loop around loops that threads can share.
fn takes_steps(kind: &StmtKind) -> bool {
    let (StmtKind::For(Loop { mapping: Mapping::Serial, body, .. })
    | StmtKind::Repeat(Repeat { body, .. })) = kind
    else {
        return false;
    };
    contains(
        body,
        &|kind| matches!(kind, StmtKind::For(each) if is_free(each) || each.mapping == Mapping::Folding),
    )
}

/// `stmt` is the loop at `depth` in a band with these `counters`.
fn point(
    stmt: &mut Stmt,
    counters: &[Var],
    depth: usize,
    (filled, suits): (&[ArrayId], Suits<'_>),
    program: &mut Program,
    facts: &mut Facts,
) {
    let at = stmt.at;
    for_each_nested(stmt, facts, |body, facts| {
        if depth < counters.len() {
            return point(&mut body[0], counters, depth + 1, (filled, suits), program, facts);
        } else if contains(body, &|kind| matches!(kind, StmtKind::Atomic { .. }))
            || contains(body, &is_sealed)
        {
            return;
        }
        let (effects, mut room) = (Effects::of(body, program), ROOM);
        for &array in effects.writes.intersection(&effects.reads).filter(|it| filled.contains(it)) {
            let Array { name, ty, shape, .. } = program[array].clone();
            let Some((outer, inner)) =
                shape.split_at_checked(counters.len()).filter(|it| !it.1.is_empty())
            else {
                continue;
            };
            let (row, length) = (
                Vec::from_iter(counters.iter().map(|&var| Index::from(var))),
                inner.iter().fold(Index::ONE, |all, it| all * it),
            );
            let is_foreign = |stmt: &Stmt| {
                access_of(stmt)
                    .is_some_and(|(it, _)| it.array == array && !it.index.starts_with(&row))
            };
            let (bytes, mut is_own) =
                (facts.range(&length).max.saturating_mul(ty.bytes() as i128), true);
            walk(body, &mut |stmt| is_own &= !is_foreign(stmt));
            let touches = total(body, facts, &|stmt| {
                access_of(stmt).is_some_and(|it| it.0.array == array).into()
            });
            let is_inside =
                row.iter().zip(outer).all(|(index, extent)| facts.proves_below(index, extent));
            if !(is_own
                && is_inside
                && suits(body, array, &length)
                && bytes <= room
                && touches >= REUSE * facts.estimate(&length))
            {
                continue;
            }
            room -= bytes;
            let mut old = std::mem::take(body);
            let mut out = Writer::new(program, body, at);
            // A thread for each point would have to keep a long row in memory that is no nearer.
            let is_long = bytes > MAX_OWN * 8 && !contains(&old, &takes_steps);
            let space = if is_long { Space::Shared } else { Space::Unplaced };
            let own = out.alloc(Array::temporary(name, ty, inner.to_vec(), space));
            walk_mut(&mut old, &mut |stmt| {
                if let Some(access) = access_of_mut(stmt).filter(|it| it.array == array) {
                    *access = Access { array: own, index: access.index[row.len()..].to_vec() };
                }
            });
            let copy = |is_back: bool, out: &mut Writer<'_>| {
                out.sweep(inner, Vec::new(), &|out, index| {
                    let mut ends = [
                        Access { array, index: [&row[..], &index].concat() },
                        Access { array: own, index },
                    ];
                    ends.rotate_left(is_back.into());
                    let value = out.load(ends[0].clone());
                    out.store(ends[1].clone(), value);
                })
            };
            copy(false, &mut out);
            out.block.extend(old);
            copy(true, &mut out);
        }
    });
}

#[cfg(test)]
mod tests {
    use crate::testing::only_where_right;

    #[test]
    fn a_row_is_of_one_point() {
        let text = "
            fn f<N>(x: [i32; N, 100])
              for b < N - 1
                for step < 9
                  for i < 50
                    value = x[b, 99 - i]
                    old = x[b, i]
                    new: i32 = Xor(old, value)
                    x[b, i] = new";
        only_where_right(
            text,
            &[super::run],
            "alloc x",
            &[("x[b, 99 - i]", "x[b + 1, 99 - i]"), ("step < 9", "step < 2")],
        );
    }
}
