//! Inserts the copies between the host and the device. An argument goes up once, and only if the
//! program needs what it holds; it comes back once, and only if it was written. A temporary stays
//! on the device, except for a scalar that decides what the host does next.

use nestrel_dsl::Result;
use nestrel_dsl::ir::*;

use crate::analysis::effects::{Effects, first_device_statement};
use crate::context::Context;
use crate::edit::{Renaming, Writer, with_body};

pub fn run(program: &mut Program, context: &mut Context) -> Result<()> {
    let effects = Effects::of(&program.body, program);
    let mut launched = Effects::default();
    walk(&program.body, &mut |stmt| {
        if let StmtKind::Launch(launch) = &stmt.kind {
            launched.add(&launch.body, program);
        }
    });
    let (mut up, mut down, mut renaming) = (Block::new(), Block::new(), Renaming::default());
    for &original in effects.reads.union(&effects.writes) {
        let origin = match program[original].origin {
            Origin::Param | Origin::Table(_) => Origin::Twin(original),
            Origin::Result if launched.touches(original) || program[original].rank() > 0 => {
                Origin::Temporary
            }
            _ => continue,
        };
        let twin = Array { space: Space::Global, origin, ..program[original].clone() };
        program[original].strides.clear();
        let is_result = twin.origin == Origin::Temporary;
        let mut up = Writer::new(program, &mut up, SiteId::default());
        let twin = up.alloc(twin);
        renaming.set_array(original, twin);
        if !context.overwritten.contains(&original) {
            up.push(if is_result {
                StmtKind::Zero(twin)
            } else {
                StmtKind::Copy { from: original, to: twin }
            });
        }
        if effects.writes.contains(&original) {
            down.push(StmtKind::Copy { from: twin, to: original }.at(SiteId::default()));
        }
    }
    // A stride that no twin took is never used.
    program
        .arrays
        .iter_mut()
        .filter(|array| array.origin == Origin::Param)
        .for_each(|array| array.strides.clear());
    with_body(program, |program, body| {
        *body = renaming.apply(std::mem::take(body), program);
        fetch_scalars(body, program);
        let start = first_device_statement(body);
        body.splice(start..start, up);
        body.extend(down);
    });
    Ok(())
}

/// Makes the host read its own copy of each scalar that lives on the device.
fn fetch_scalars(block: &mut Block, program: &mut Program) {
    for mut stmt in std::mem::take(block) {
        if !matches!(stmt.kind, StmtKind::Launch(_)) {
            stmt.blocks_mut().for_each(|inner| fetch_scalars(inner, program));
        }
        let mut out = Writer::new(program, block, stmt.at);
        let (array, each_turn) = match &mut stmt.kind {
            StmtKind::Load { from, .. } => (Some(&mut from.array), None),
            StmtKind::Repeat(repeat) => (Some(&mut repeat.stop), Some(&mut repeat.body)),
            _ => (None, None),
        };
        if let Some(array) = array.filter(|array| out.program[**array].space == Space::Global) {
            let Array { name, ty, .. } = out.program[*array].clone();
            let to = out.scalar(&name, ty, Space::Host).array;
            let copy = StmtKind::Copy { from: std::mem::replace(array, to), to };
            each_turn.into_iter().for_each(|body| body.push(copy.clone().at(stmt.at)));
            out.push(copy);
        }
        block.push(stmt);
    }
}
