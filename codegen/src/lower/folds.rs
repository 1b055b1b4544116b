//! Writes out the steps of every fold, now that no plan needs to see them.

use nestrel_dsl::Result;
use nestrel_dsl::ir::Program;

use crate::context::Context;
use crate::edit::{expand_folds, with_body};

pub fn run(program: &mut Program, _: &mut Context) -> Result<()> {
    with_body(program, |program, body| expand_folds(body, program));
    Ok(())
}
