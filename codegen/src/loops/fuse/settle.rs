//! Makes a nest that works on one element at each point store it once, at the end, which is the
//! form that can be fused.
//!
//! ```text
//! for i in 0..N {                            for i in 0..N {
//!     if t[i] < 0.0 { t[i] = 0.0; }    =>        t[i] = if t[i] < 0.0 { 0.0 } else { t[i] };
//! }                                          }
//! ```

use std::collections::BTreeSet;

use nestrel_dsl::ir::*;

use crate::analysis::band::free_band;
use crate::analysis::coverage::{Sweep, overwritten, read_first};
use crate::analysis::effects::{Effects, access_of, access_of_mut, contains, is_loop};
use crate::analysis::facts::Facts;
use crate::edit::{Writer, for_loop};
use crate::prove::{dead_code, simplify};

/// `arguments` are the arrays that are whole before `block`, and that no other thread can touch.
pub fn block(block: &mut Block, arguments: &[ArrayId], program: &mut Program, facts: &mut Facts) {
    // The same holds for an array once the block has overwritten it.
    let (mark, mut own) = (facts.mark(), BTreeSet::new());
    for stmt in block {
        if let Some(settled) = settle(stmt, &own, arguments, program, facts) {
            *stmt = settled;
        }
        own.extend(overwritten(stmt, program));
        facts.pass(stmt);
    }
    facts.leave(mark);
}

/// The only element that `body` writes, if it touches no other of that array and does not simply
/// end by storing it.
fn unsettled<'a>(body: &'a [Stmt], program: &Program) -> Option<&'a Access> {
    let (effects, mut accesses) = (Effects::of(body, program), Vec::new());
    walk(body, &mut |stmt| {
        accesses.extend(access_of(stmt).filter(|(at, _)| effects.writes.contains(&at.array)))
    });
    let (element, _) = *accesses.first()?;
    let is_settled = accesses.iter().filter(|(_, writes)| *writes).count() == 1
        && matches!(&body.last()?.kind, StmtKind::Store { to, .. } if to == element);
    let suits = accesses.iter().all(|&(other, _)| other == element)
        && !element.index.iter().any(|it| it.any_var(&|var| effects.defines.contains(&var)))
        && !contains(body, &|kind| matches!(kind, StmtKind::Atomic { .. }));
    (suits && !is_settled && !effects.is_ordered()).then_some(element)
}

fn settle(
    stmt: &Stmt,
    own: &BTreeSet<ArrayId>,
    arguments: &[ArrayId],
    program: &mut Program,
    facts: &mut Facts,
) -> Option<Stmt> {
    let loops = free_band(stmt);
    let old = &loops.last()?.body;
    let element = unsettled(old, program)?;
    Sweep::of(&loops, element, program)?;

    let (Array { name, ty, shape, .. }, mut body) = (program[element.array].clone(), Block::new());
    let mut out = Writer::new(program, &mut body, stmt.at);
    let register = out.scalar(&name, ty, Space::Unplaced);
    let updates = out.nested(|out| {
        out.block.extend_from_slice(old);
        walk_mut(out.block, &mut |stmt| {
            if let Some(access) = access_of_mut(stmt).filter(|access| *access == element) {
                *access = register.clone();
            }
        });
        let value = out.load(register.clone());
        out.store(element.clone(), value);
    });
    let mark = facts.mark();
    loops.iter().for_each(|each| facts.count(each.var, &each.count));
    let needs_old = read_first(&updates, out.program).contains(&register.array);
    let is_read = |stmt: &Stmt| matches!(&stmt.kind, StmtKind::Load { from, mask: Value::TRUE, .. } if from == element);
    // To store an argument where nothing changes pays only if it saves a loop its stores.
    let may = !needs_old
        || (own.contains(&element.array)
            || arguments.contains(&element.array) && contains(old, &is_loop))
            && (old.iter().any(is_read)
                || element.index.iter().zip(&shape).all(|(at, end)| facts.proves_below(at, end)));
    if may {
        if needs_old {
            let value = out.load(element.clone());
            out.store(register, value);
        }
        body.extend(updates);
        simplify::block(&mut body, program, facts);
        dead_code::block(&mut body, program);
    }
    facts.leave(mark);
    let wrap = |body, each: &&Loop| {
        let mut kind = for_loop(each.var, &each.name, each.count.clone(), each.mapping, body);
        if let StmtKind::For(new) = &mut kind {
            new.hints = each.hints.clone();
        }
        vec![kind.at(stmt.at)]
    };
    loops.iter().rev().fold(body, wrap).pop().filter(|_| may)
}
