//! Unrolls the loops that are marked `#[unroll]`.

use nestrel_dsl::ir::*;
use nestrel_dsl::{Error, ErrorKind, Result};

use crate::analysis::facts::Facts;
use crate::analysis::work::size;
use crate::context::Context;
use crate::edit::unroll::{by, copies};
use crate::edit::{Writer, rewrite_upwards, with_body};

/// The most statements that `#[unroll]` may make of one loop.
const MAX_UNROLLED: i128 = 50_000;
/// How far `#[unroll]` unrolls a loop whose count is not known.
const PARTIAL: i128 = 4;

pub fn run(program: &mut Program, _: &mut Context) -> Result<()> {
    let mut outcome = Ok(());
    with_body(program, |program, body| {
        rewrite_upwards(body, &mut Facts::default(), &mut |stmt, _, out| match &stmt.kind {
            StmtKind::For(each) if each.hints.unroll => {
                let mut out = Writer::new(program, out, stmt.at);
                let count = each.count.as_constant();
                if count.unwrap_or(PARTIAL).saturating_mul(size(&each.body).max(1) as i128)
                    > MAX_UNROLLED
                {
                    let name = &each.name;
                    let why = format!(
                        "`#[unroll]` would make more than {MAX_UNROLLED} operations of the loop over `{name}`"
                    );
                    outcome = Err(Error::new(ErrorKind::Compile, why).at(&out.program[stmt.at]));
                } else if let Some(count) = count {
                    copies(each, Index::ZERO, count, &mut out);
                } else {
                    by(each, PARTIAL, &mut out);
                }
            }
            _ => out.push(stmt),
        });
    });
    outcome
}
