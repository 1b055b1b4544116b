//! Marks each loop whose iterations are independent, and refuses an attribute that asks for
//! parallelism where they are not. A loop that arrives marked is taken at its word.

use nestrel_dsl::ir::*;
use nestrel_dsl::{Error, ErrorKind, Result};

use crate::analysis::definitions::is_picked;
use crate::analysis::dependence::conflict;
use crate::analysis::effects::{Effects, contains, is_sealed, is_unordered};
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

/// Why the iterations of a loop have to run in order, and what the user can do about it.
pub fn obstacle(
    stmt: &Stmt,
    program: &Program,
    facts: &mut Facts,
) -> Option<(String, &'static str)> {
    Some(match &stmt.kind {
        StmtKind::For(each) if each.hints.mapping == Some(Mapping::Serial) => {
            ("it is marked `#[serial]`".into(), "remove the attribute")
        }
        _ if contains(std::slice::from_ref(stmt), &is_unordered) => {
            ("it holds an `#[unordered]` loop".into(), "mark it `#[unordered]` too")
        }
        StmtKind::For(each) if contains(&each.body, &is_sealed) => {
            let found = conflict(stmt, each.var, program, facts).map(|it| it.describe(program));
            (
                found.unwrap_or("it holds a fused sum".into()),
                "give each iteration arrays of its own",
            )
        }
        _ if Effects::of_stmt(stmt, program).waits => {
            ("it has effects on the host".into(), "move them out of the loop")
        }
        StmtKind::For(each) => {
            let found = conflict(stmt, each.var, program, facts)?;
            let mend = match found.is_of_element(program) {
                _ if is_picked(found.array, stmt) && is_keyed(each, found.array) => {
                    "mark it `#[unordered]` if its iterations may interleave"
                }
                false => {
                    "declare it inside the loop, or update it only by a sum, an extreme or a linear step"
                }
                true => {
                    "give each iteration elements of its own, and read from another array than the one written"
                }
            };
            (found.describe(program), mend)
        }
        _ => ("it can end early".into(), "give it a fixed count, or put a parallel loop around it"),
    })
}

/// Whether the loop stores to `array` at a place that it works out from its counter, as from a key, and
/// not only at one that it searches for.
fn is_keyed(each: &Loop, array: ArrayId) -> bool {
    let (mut vars, mut scalars, mut found) = (vec![each.var], Vec::new(), false);
    walk(&each.body, &mut |stmt| {
        let mut follows = false;
        stmt.parts(|part| match part {
            Part::Index(index) => follows |= index.any_var(&|var| vars.contains(&var)),
            Part::Value(Value::Var(var)) => follows |= vars.contains(var),
            Part::Reads(read) => follows |= scalars.contains(read),
            _ => {}
        });
        match &stmt.kind {
            StmtKind::Let { var, .. } | StmtKind::Load { var, .. }
                if follows && var.ty != Type::Bool =>
            {
                vars.push(*var)
            }
            StmtKind::Store { to, .. } if follows && to.index.is_empty() => scalars.push(to.array),
            StmtKind::Store { to, .. } if to.array == array => {
                found |= to.index.iter().any(|it| it.any_var(&|var| vars.contains(&var)))
            }
            _ => {}
        }
    });
    found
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
            let (why, _) = obstacle(stmt, program, facts).unwrap_or_default();
            let message = format!(
                "`#[{attribute}]` needs the iterations of the loop over `{}` to be independent, but {why}",
                each.name
            );
            refusal.get_or_insert(Error::new(ErrorKind::Compile, message).at(&program[stmt.at]));
        },
    );
    refusal.map_or(Ok(()), Err)
}

#[cfg(test)]
mod tests {
    use crate::testing::after;

    #[test]
    fn only_a_loop_by_key_is_advised_to_be_unordered() {
        let advice = |source: &str| {
            let text = format!(
                "fn f<N>(key: [u32; N], a: [u32; N])
                   for i < N
                     k = {source}
                     old = a[1]
                     a[k] = old"
            );
            let program: super::Program = text.parse().unwrap();
            super::obstacle(&program.body[0], &program, &mut Default::default()).unwrap().1
        };
        assert!(advice("key[i]").contains("#[unordered]"));
        assert!(!advice("a[0]").contains("#[unordered]"));
    }

    #[test]
    fn a_periodic_shift_is_one_to_one() {
        let text = "
            fn f<N>(x: [i32; N], y: [i32; N])
              for i < N
                value = x[i]
                y[i + 1 - N * ((i + 1) / N)] = value";
        assert!(after(text, &[]).contains("Parallel"));
        for miss in
            [text.replace("i + 1", "2 * i"), text.replace("N * ((i + 1) / N)", "5 * ((i + 1) / 5)")]
        {
            assert!(!after(&miss, &[]).contains("Parallel"), "{miss}");
        }
    }
}
