//! Has each thread raise a flag once, at its end, however often its code would.
//!
//! ```text
//! if a { atomic flag |= 1; }           let raised = a;
//! ..                             =>    ..
//! if b { atomic flag |= 1; }           if raised | b { atomic flag |= 1; }
//! ```
//!
//! That is right where the launch does nothing else to the array, and uses no old value.

use nestrel_dsl::Result;
use nestrel_dsl::ir::*;

use crate::analysis::effects::{Effects, contains};
use crate::context::Context;
use crate::edit::{Writer, with_body};

pub fn run(program: &mut Program, _: &mut Context) -> Result<()> {
    with_body(program, |program, body| {
        walk_mut(body, &mut |stmt| {
            if let StmtKind::Launch(launch) = &mut stmt.kind {
                gather(&mut launch.body, &mut Writer::new(program, &mut Block::new(), stmt.at));
            }
        });
    });
    Ok(())
}

/// The element and the bits, if `kind` sets constant bits of a fixed element.
fn raising(kind: &StmtKind) -> Option<(&Access, Value)> {
    let StmtKind::Atomic { op: AtomicOp::Apply(Op::Or), to, value: bits @ Value::Const(_), .. } =
        kind
    else {
        return None;
    };
    to.index.iter().all(|index| index.as_constant().is_some()).then_some((to, *bits))
}

fn gather(body: &mut Block, out: &mut Writer<'_>) -> Option<()> {
    // Blocks that wait for each other look at a flag before the launch ends.
    (!contains(body, &|kind| matches!(kind, StmtKind::GridBarrier(_)))).then_some(())?;
    let mut found = Vec::new();
    walk(body, &mut |stmt| found.extend(raising(&stmt.kind).map(|it| (it, stmt))));
    let ((to, bits), last) = found
        .last()
        .filter(|_| found.len() > 1)
        .map(|&((to, bits), it)| ((to.clone(), bits), it.clone()))?;
    (out.program[to.array].space == Space::Global).then_some(())?;

    let (raised, mut new) = (out.scalar("raised", Type::Bool, Space::Private), body.clone());
    let mut olds = Vec::new();
    walk_mut(&mut new, &mut |stmt| {
        if let (true, StmtKind::Atomic { old, .. }) =
            (raising(&stmt.kind) == Some((&to, bits)), &stmt.kind)
        {
            olds.push(*old);
            stmt.kind = StmtKind::Store { to: raised.clone(), value: Value::TRUE };
        }
    });
    let rest = Effects::of(&new, out.program);
    (!rest.touches(to.array) && !olds.iter().any(|old| rest.uses.contains(old))).then_some(())?;
    out.store(raised.clone(), Value::FALSE);
    out.block.extend(new);
    let is_raised = out.load(raised);
    out.guard(is_raised, vec![last]);
    *body = std::mem::take(out.block);
    Some(())
}
