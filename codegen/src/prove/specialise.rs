//! Writes the assumptions of this compilation into the program.
//!
//! ```text
//! for k in 0..K { a[[i, k]] .. }    =>    for k in 0..5 { .. }              K is 5
//! for j in 0..N { b[[k, j]] .. }          for j in 0..4 * (N / 4) { .. }    4 divides N
//! ```

use nestrel_dsl::Result;
use nestrel_dsl::ir::*;

use crate::context::Context;
use crate::edit::Renaming;

pub fn run(program: &mut Program, context: &mut Context) -> Result<()> {
    context.is_on_chip =
        program.arrays.iter().any(|it| matches!(it.space, Space::Shared | Space::Private));
    let mut renaming = Renaming::default();
    for ((_, var), range) in program.signature.integers().zip(&context.assumptions.ranges) {
        let multiple = Index::from(i128::from(range.multiple));
        if range.min == range.max {
            renaming.set(var, range.min.into());
        } else if range.multiple > 1 {
            renaming.set(var, Index::from(var).floor_div(&multiple) * multiple);
        }
    }
    for array in program.arrays.iter_mut().filter(|array| array.origin != Origin::Temporary) {
        array.shape = array.shape.iter().map(|extent| renaming.index(extent)).collect();
    }
    program.body = renaming.apply(std::mem::take(&mut program.body), program);
    Ok(())
}
