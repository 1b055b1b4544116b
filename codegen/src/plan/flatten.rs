//! Gives the arguments their assumed layouts, and folds each access's subscripts into its last.
//! What cancels here, such as the divisions of a reshaped view, costs nothing at run time.
//!
//! ```text
//! a[[i, k / 5, k % 5]]    =>    a[[0, 0, 25 * i + k]]
//! ```

use nestrel_dsl::ir::*;
use nestrel_dsl::{Layout, Result};

use crate::analysis::coverage::overwritten_first;
use crate::analysis::effects::{access_of_mut, is_sealed};
use crate::analysis::layout::{element_at, offset};
use crate::context::Context;
use crate::edit::with_body;

pub fn run(program: &mut Program, context: &mut Context) -> Result<()> {
    context.overwritten = overwritten_first(&program.body, program);
    let arguments: Vec<_> = program.signature.arrays().map(|(array, _)| array).collect();
    for (array, &layout) in arguments.into_iter().zip(&context.assumptions.layouts) {
        program[array].aligned = matches!(layout, Layout::Aligned | Layout::AlignedRows);
        if matches!(layout, Layout::Strided | Layout::AlignedRows) {
            program[array].strides =
                (1..program[array].rank()).map(|_| program.new_var(Type::U64)).collect();
        }
    }
    with_body(program, |program, body| flatten(body, program));
    Ok(())
}

fn flatten(block: &mut Block, program: &Program) {
    for stmt in block.iter_mut().filter(|stmt| !is_sealed(&stmt.kind)) {
        stmt.blocks_mut().for_each(|inner| flatten(inner, program));
        if let Some(access) = access_of_mut(stmt) {
            *access = element_at(access.array, offset(access, program), program);
        }
    }
}
