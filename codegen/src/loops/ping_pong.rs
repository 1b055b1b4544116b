//! Takes the swap of two arrays out of a time loop, by letting them trade roles at every step.
//!
//! ```text
//! for t in 0..T {                    for t in 0..T / 2 { b = f(a); a = f(b); }
//!     b = f(a);               =>     if T is odd { b = f(a); swap(a, b); }
//!     swap(a, b);
//! }
//! ```

use nestrel_dsl::Result;
use nestrel_dsl::ir::*;

use crate::analysis::band::free_band;
use crate::analysis::coverage::Sweep;
use crate::analysis::effects::Effects;
use crate::analysis::facts::Facts;
use crate::analysis::work::size;
use crate::context::Context;
use crate::edit::{Renaming, Writer, rewrite_upwards, with_body};

/// The largest loop that is written out three times.
const MAX_SIZE: usize = 2000;

pub fn run(program: &mut Program, _: &mut Context) -> Result<()> {
    with_body(program, |program, body| {
        rewrite_upwards(body, &mut Facts::default(), &mut |stmt, _, out| {
            if alternate(&stmt, &mut Writer::new(program, out, stmt.at)).is_none() {
                out.push(stmt);
            }
        });
    });
    Ok(())
}

pub(super) fn alternate(stmt: &Stmt, out: &mut Writer<'_>) -> Option<()> {
    let StmtKind::For(each @ Loop { mapping: Mapping::Serial, .. }) = &stmt.kind else {
        return None;
    };
    let [a, b] = each.body.iter().find_map(|stmt| swapped(stmt, out.program))?;
    // An array that each step declares holds nothing from the last, so one can serve them all.
    let is_declaration =
        |stmt: &Stmt| matches!(stmt.kind, StmtKind::Alloc(it) if it == a || it == b);
    let (declared, body): (Block, Block) = each.body.iter().cloned().partition(is_declaration);
    let inside = Effects::of_stmt(stmt, out.program).defines;
    let varies = out.program[a].shape.iter().any(|it| it.any_var(&|var| inside.contains(&var)));
    if varies || size(&body) > MAX_SIZE {
        return None;
    }
    let position = body.iter().position(|stmt| swapped(stmt, out.program).is_some())?;
    out.block.extend(declared);
    let count = each.count.maximum(&Index::ZERO);
    out.repeat(&each.name, count.floor_div(&2.into()), Mapping::Serial, |out, pair| {
        let mut renaming = Renaming::default();
        for (step, roles) in [(0, [b, a]), (1, [a, b])] {
            renaming.set(each.var, &pair * 2 + step);
            renaming.copy(&body[..position], out.program, out.block);
            renaming.set_array(a, roles[0]);
            renaming.set_array(b, roles[1]);
            renaming.copy(&body[position + 1..], out.program, out.block);
        }
    });
    let odd = out.non_negative(count.floor_mod(&2.into()) - 1);
    let last =
        out.nested(|out| Renaming::of(each.var, count - 1).copy(&body, out.program, out.block));
    out.guard(odd, last);
    Some(())
}

/// The two arrays of one shape whose whole contents `stmt` exchanges.
fn swapped(stmt: &Stmt, program: &Program) -> Option<[ArrayId; 2]> {
    let loops = free_band(stmt);
    let [first, second, third, fourth] = &loops.last()?.body[..] else { return None };
    let (
        StmtKind::Load { var: x, from: a, mask: Value::TRUE },
        StmtKind::Load { var: y, from: b, mask: Value::TRUE },
    ) = (&first.kind, &second.kind)
    else {
        return None;
    };
    let stores = [(a, y), (b, x)]
        .map(|(to, &value)| StmtKind::Store { to: to.clone(), value: value.into() });
    let exchanges = stores.iter().all(|store| [&third.kind, &fourth.kind].contains(&store));
    let alike = a.array != b.array
        && a.index == b.index
        && program[a.array].shape == program[b.array].shape;
    (exchanges && alike && Sweep::of(&loops, a, program).is_some()).then_some([a.array, b.array])
}
