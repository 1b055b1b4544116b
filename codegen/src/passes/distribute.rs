//! Splits a parallel loop around several nests, if one of them is a product of matrices or the
//! like, which runs far faster as a band of its own.
//!
//! ```text
//! for i in 0..M {                            for i in 0..M { for j in 0..N { c[[i, j]] *= s; } }
//!     for j in 0..N { c[[i, j]] *= s; }  =>  for i in 0..M { for j in 0..N { for k .. } }
//!     for j in 0..N { for k .. }
//! }
//! ```

use nestrel_dsl::Result;
use nestrel_dsl::ir::*;

use crate::analysis::band::{free_band, is_free};
use crate::analysis::effects::{contains, is_loop};
use crate::analysis::facts::{Facts, rewrite_upwards};
use crate::pipeline::Context;
use crate::rewrite::{Renaming, Writer, with_body};

pub fn run(program: &mut Program, _: &mut Context) -> Result<()> {
    with_body(program, |program, body| {
        rewrite_upwards(body, &mut Facts::default(), &mut |stmt, _, out| match &stmt.kind {
            StmtKind::For(each) if is_free(each) && is_worth_splitting(&each.body) => {
                let mut out = Writer::new(program, out, stmt.at);
                for nest in each.body.chunks(1) {
                    out.repeat(
                        &each.name,
                        each.count.clone(),
                        Mapping::Parallel,
                        |out, counter| {
                            Renaming::of(each.var, counter).copy(nest, out.program, out.block);
                        },
                    );
                }
            }
            _ => out.push(stmt),
        });
    });
    Ok(())
}

/// Whether `body` has only parallel nests, so that no value passes between them, and a deep one.
fn is_worth_splitting(body: &[Stmt]) -> bool {
    let innermost: Option<Vec<_>> = body.iter().map(|stmt| free_band(stmt).pop()).collect();
    body.len() > 1
        && innermost.is_some_and(|loops| loops.iter().any(|each| contains(&each.body, &is_loop)))
}
