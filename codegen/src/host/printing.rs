//! Lets a loop that prints read its arrays on the host, from one copy each. Any other element that
//! the host wants costs a launch and a wait.
//!
//! ```text
//! for i in 0..N {                     copy x to shown
//!     print(x[i]);           =>       for i in 0..N { print(shown[i]); }
//! }
//! ```

use std::collections::BTreeSet;

use nestrel_dsl::Result;
use nestrel_dsl::ir::*;

use crate::analysis::effects::Effects;
use crate::analysis::printing::is_steady;
use crate::context::Context;
use crate::edit::{Writer, with_body};

pub fn run(program: &mut Program, _: &mut Context) -> Result<()> {
    with_body(program, |program, body| mirror(body, &mut BTreeSet::new(), program));
    Ok(())
}

/// Copies each array before the outermost statement that leaves it unchanged.
fn mirror(block: &mut Block, copies: &mut BTreeSet<ArrayId>, program: &mut Program) {
    for mut stmt in std::mem::take(block) {
        let mut wanted = BTreeSet::new();
        for_each_host_load(&mut stmt, &mut |array| _ = wanted.insert(*array));
        wanted.retain(|&array| program[array].rank() > 0 && !copies.contains(&array));
        if !wanted.is_empty() {
            let effects = Effects::of_stmt(&stmt, program);
            wanted.retain(|&array| is_steady(array, &effects, program));
            for from in wanted {
                let Array { name, ty, shape, .. } = program[from].clone();
                let mut out = Writer::new(program, block, stmt.at);
                let to = out.alloc(Array::temporary(name, ty, shape, Space::Host));
                out.push(StmtKind::Copy { from, to });
                copies.insert(to);
                for_each_host_load(&mut stmt, &mut |array| {
                    if *array == from {
                        *array = to;
                    }
                });
            }
            stmt.blocks_mut().for_each(|inner| mirror(inner, copies, program));
        }
        block.push(stmt);
    }
}

fn for_each_host_load(stmt: &mut Stmt, visit: &mut impl FnMut(&mut ArrayId)) {
    match &mut stmt.kind {
        StmtKind::Load { from, .. } => visit(&mut from.array),
        StmtKind::Launch(_) => {}
        _ => stmt.blocks_mut().flatten().for_each(|inner| for_each_host_load(inner, visit)),
    }
}
