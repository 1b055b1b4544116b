//! Marks each loop whose iterations are independent, and refuses an attribute that asks for
//! parallelism where they are not. A loop that arrives marked is taken at its word.

use nestrel_dsl::ir::*;
use nestrel_dsl::{Error, ErrorKind, Result};

use crate::analysis::dependence::conflict;
use crate::analysis::effects::Effects;
use crate::analysis::facts::Facts;
use crate::context::Context;
use crate::edit::{rewrite_downwards, with_body};

pub fn run(program: &mut Program, context: &mut Context) -> Result<()> {
    let mut facts = context.facts(program);
    with_body(program, |program, body| block(body, program, &mut facts));
    Ok(())
}

/// As [`run`], for a block at whose start `facts` hold.
pub fn block(body: &mut Block, program: &Program, facts: &mut Facts) {
    let mark = facts.mark();
    rewrite_downwards(body, facts, &mut |mut stmt, facts, out| {
        let free = matches!(&stmt.kind, StmtKind::For(each) if each.mapping == Mapping::Serial)
            && obstacle(&stmt, program, facts).is_none();
        if let (StmtKind::For(each), true) = (&mut stmt.kind, free) {
            each.mapping = Mapping::Parallel;
        }
        out.push(stmt);
    });
    facts.leave(mark);
}

/// Why the iterations of a loop have to run in order.
pub fn obstacle(stmt: &Stmt, program: &Program, facts: &mut Facts) -> Option<String> {
    match &stmt.kind {
        StmtKind::For(each) if each.hints.mapping == Some(Mapping::Serial) => {
            Some("it is marked `#[serial]`".into())
        }
        _ if Effects::of_stmt(stmt, program).waits => Some("it has effects on the host".into()),
        StmtKind::For(each) => {
            conflict(stmt, each.var, program, facts).map(|found| found.describe(program))
        }
        _ => Some("it can end early".into()),
    }
}

/// Fails at the first loop that is still serial although an attribute needs it parallel.
pub fn honour_attributes(program: &mut Program, context: &mut Context) -> Result<()> {
    let mut refusal = None;
    crate::analysis::facts::inspect(
        &program.body,
        &mut context.facts(program),
        &mut |stmt, facts| {
            let StmtKind::For(each @ Loop { mapping: Mapping::Serial, .. }) = &stmt.kind else {
                return;
            };
            let attribute = match each.hints.mapping {
                Some(Mapping::Parallel) => "parallel",
                Some(Mapping::Blocks) => "blocks",
                Some(Mapping::Threads) => "threads",
                _ if !each.hints.tile.is_empty() => "tile",
                _ => return,
            };
            let why = obstacle(stmt, program, facts).unwrap_or_default();
            let message = format!(
                "`#[{attribute}]` needs the iterations of the loop over `{}` to be independent, but {why}",
                each.name
            );
            refusal.get_or_insert(Error::new(ErrorKind::Compile, message).at(&program[stmt.at]));
        },
    );
    refusal.map_or(Ok(()), Err)
}
