//! Gives an outermost parallel loop whose count is data the greatest count that it can have, so that
//! the host can launch it without asking the device.
//!
//! ```text
//! check n <= N                       check n <= N
//! for i in 0..n { .. }        =>     for i in 0..N { if i < n { .. } }
//! ```

use nestrel_dsl::Result;
use nestrel_dsl::ir::*;

use crate::analysis::effects::{contains, is_loop};
use crate::analysis::facts::Facts;
use crate::context::Context;
use crate::edit::{Writer, for_each_nested, with_body};
use crate::machine::{Machine, STEP, WAIT};

pub fn run(program: &mut Program, context: &mut Context) -> Result<()> {
    let (mut facts, mut known) = (context.facts(program), Vec::from_iter(program.signature.vars()));
    // The same calls can be recorded on every device.
    if let Some(machine) =
        context.machine.clone().or_else(|| Machine::of(&nestrel_dsl::Target::sm_90()))
    {
        // As many threads as end in the time of a few waits, if they have nothing to do.
        let most = WAIT * machine.cores() / STEP;
        with_body(program, |program, body| block(body, &mut known, most, program, &mut facts));
    }
    Ok(())
}

fn block(
    code: &mut Block,
    known: &mut Vec<Var>,
    most: f64,
    program: &mut Program,
    facts: &mut Facts,
) {
    for stmt in code {
        let is_known = |index: &Index, known: &[Var]| !index.any_var(&|var| !known.contains(&var));
        match &mut stmt.kind {
            StmtKind::Let { var, value: Rvalue::Index(index) } if is_known(index, known) => {
                known.push(*var)
            }
            StmtKind::For(each) if each.mapping != Mapping::Serial => {
                let is_plain = !is_known(&each.count, known)
                    && !contains(&each.body, &is_loop)
                    && each.hints == Hints::default();
                let bound = is_plain
                    .then(|| facts.upper_bound(&each.count, &|var| known.contains(&var)))
                    .flatten();
                if let Some(bound) = bound
                    .filter(|it| facts.estimate(it) <= most && each.mapping == Mapping::Parallel)
                {
                    let (count, body) =
                        (std::mem::replace(&mut each.count, bound), std::mem::take(&mut each.body));
                    let mut out = Writer::new(program, &mut each.body, stmt.at);
                    let runs = out.non_negative(count - Index::from(each.var) - 1);
                    out.guard(runs, body);
                }
            }
            kind => {
                known.extend(if let StmtKind::For(each) = kind {
                    is_known(&each.count, known).then_some(each.var)
                } else {
                    None
                });
                for_each_nested(stmt, facts, |inner, facts| {
                    block(inner, known, most, program, facts)
                });
            }
        }
        facts.pass(stmt);
    }
}
