//! Writes out a loop over stages whose number is known, so that each has constant strides and counts.
//!
//! ```text
//! while len <= 8 {                                         for start in (0..8).step_by(2) { .. }
//!     for start in (0..8).step_by(len) { .. }       =>     for start in (0..8).step_by(4) { .. }
//!     len *= 2;                                            for start in (0..8).step_by(8) { .. }
//! }
//! ```

use nestrel_dsl::Result;
use nestrel_dsl::ir::*;

use crate::analysis::strides::of_stages;
use crate::analysis::work::size;
use crate::context::Context;
use crate::edit::registers::Unroller;
use crate::edit::with_body;
use crate::prove::simplify;

/// The most statements that a loop becomes.
const MAX_STATEMENTS: usize = 3000;

pub fn run(program: &mut Program, context: &mut Context) -> Result<()> {
    let mut is_changed = false;
    with_body(program, |program, body| block(body, &mut is_changed, program));
    if is_changed { simplify::run(program, context) } else { Ok(()) }
}

fn block(code: &mut Block, is_changed: &mut bool, program: &mut Program) {
    let is_asked =
        |stmt: &&Stmt| matches!(&stmt.kind, StmtKind::For(each) if each.hints != Hints::default());
    let loops: Vec<_> =
        code.iter().filter(|it| !is_asked(it)).filter_map(|it| of_stages(it, program)).collect();
    if !loops.is_empty()
        && let Some(written) = Unroller::stages(code, &loops, MAX_STATEMENTS + size(code), program)
    {
        (*code, *is_changed) = (written, true);
    }
    code.iter_mut().flat_map(Stmt::blocks_mut).for_each(|inner| block(inner, is_changed, program));
}

#[cfg(test)]
mod tests {
    use crate::testing::only_where_right;

    #[test]
    fn the_number_of_stages_has_to_be_known() {
        let text = "
            fn f<N>(x: [i32; N, 64])
              for stage < 3
                width: u64 = Shl(2, stage)
                for i < 4
                  value = x[0, i * width + 1]
                  x[1, i * width] = value";
        let misses = [("stage < 3", "stage < N / 4"), ("i * width", "i + width")];
        only_where_right(text, &[super::run], "8 * v", &misses);
    }
}
