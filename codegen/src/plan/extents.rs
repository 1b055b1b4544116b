//! Gives a temporary whose extent is data the greatest extent that it can have, so that the host
//! can make room for it without asking the device. Its accesses have been flattened, and stay.
//!
//! ```text
//! check p < T                        check p < T
//! let mut row: [f32; p + 1];    =>   let mut row: [f32; T];
//! ```

use nestrel_dsl::Result;
use nestrel_dsl::ir::*;
use rustc_hash::FxHashSet;

use crate::analysis::facts::inspect;
use crate::context::Context;

pub fn run(program: &mut Program, context: &mut Context) -> Result<()> {
    let (mut known, mut shapes) = (FxHashSet::from_iter(program.signature.vars()), Vec::new());
    inspect(&program.body, &mut context.facts(program), &mut |stmt, facts| match &stmt.kind {
        StmtKind::For(Loop { var, count: index, .. })
        | StmtKind::Let { var, value: Rvalue::Index(index) }
            if !index.any_var(&|var| !known.contains(&var)) =>
        {
            known.insert(*var);
        }
        StmtKind::Alloc(array) => {
            let bound = |extent| facts.upper_bound(extent, &|var| known.contains(&var));
            let shape: Option<Vec<_>> = program[*array].shape.iter().map(bound).collect();
            shapes.extend(shape.map(|shape| (*array, shape)));
        }
        _ => {}
    });
    shapes.into_iter().for_each(|(array, shape)| program[array].shape = shape);
    Ok(())
}
