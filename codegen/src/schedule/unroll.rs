//! Unrolling, as a step of other passes and for loops marked `#[unroll]`.

use nestrel_dsl::ir::*;
use nestrel_dsl::{Error, ErrorKind, Result};

use crate::analysis::facts::{Facts, rewrite_upwards};
use crate::analysis::work::size;
use crate::pipeline::Context;
use crate::rewrite::{Renaming, Writer, with_body};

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

/// Appends `count` iterations of `each`, from `first` on.
pub fn copies(each: &Loop, first: Index, count: i128, out: &mut Writer<'_>) {
    for step in 0..count {
        Renaming::of(each.var, &first + step).copy(&each.body, out.program, out.block);
    }
}

/// Appends `each` as a loop that runs `factor` iterations at a time, and one for the rest.
pub fn by(each: &Loop, factor: i128, out: &mut Writer<'_>) {
    let whole = each.count.floor_div(&factor.into());
    out.repeat(&each.name, whole.clone(), each.mapping, |out, step| {
        copies(each, step * factor, factor, out)
    });
    if each.count.exact_div(&factor.into()).is_none() {
        let done = whole.maximum(&Index::ZERO) * factor;
        out.repeat(&each.name, &each.count - &done, Mapping::Serial, |out, step| {
            copies(each, done + step, 1, out)
        });
    }
}
