//! The passes that take notes of what the others have decided.

mod estimate;
mod sample;
mod timing;

use std::collections::BTreeSet;
use std::sync::Arc;

use nestrel_dsl::Result;
use nestrel_dsl::ir::*;
use rustc_hash::FxHashMap;

pub use self::timing::{least_time, parallel_share, times};
use crate::analysis::effects::{contains, is_interleaved};
use crate::analysis::facts::inspect;
use crate::context::Context;
use crate::loops::parallelise::obstacle;
use crate::notes::{Explanation, SerialLoop, counter, push_new};

/// Records why each loop that is still serial has to be.
pub fn serial_loops(program: &mut Program, context: &mut Context) -> Result<()> {
    let mut skipped = Vec::new();
    inspect(&program.body, &mut context.facts(program), &mut |stmt, facts| {
        let is_unordered = matches!(&stmt.kind, StmtKind::For(each) if each.mapping == Mapping::Parallel && contains(&each.body, &is_interleaved));
        let ranks = stmt
            .blocks()
            .flatten()
            .any(|it| matches!(&it.kind, StmtKind::For(each) if each.hints.in_turns));
        if sample::is_seldom(stmt)
            || ranks
            || is_unordered
            || crate::analysis::effects::is_sealed(&stmt.kind)
        {
            walk(std::slice::from_ref(stmt), &mut |inner| {
                skipped.extend(counter(&inner.kind).map(|it| it.0))
            });
        }
        let parallel = matches!(&stmt.kind, StmtKind::For(each) if each.mapping != Mapping::Serial);
        if let Some((var, name, _)) =
            counter(&stmt.kind).filter(|it| !parallel && !skipped.contains(&it.0))
            && let Some((dependence, mend)) = obstacle(stmt, program, facts)
        {
            let Site { file, line, .. } = &program[stmt.at];
            let found = SerialLoop {
                counter: name.into(),
                file: file.to_string(),
                line: *line,
                dependence,
            };
            let position = push_new(&mut context.notes.explanation.serial_loops, found);
            context.notes.serial.insert(var, position);
            context.notes.mends.insert(position, mend);
        }
    });
    Ok(())
}

/// Records the launches, the copies and the checks that are left.
pub fn transfers_and_checks(program: &mut Program, context: &mut Context) -> Result<()> {
    fn visit(
        block: &[Stmt],
        in_kernel: bool,
        program: &Program,
        names: &mut FxHashMap<Var, String>,
        (grids, plans): (&FxHashMap<Arc<str>, i128>, &[Var]),
        found: &mut Explanation,
    ) {
        for stmt in block {
            let show =
                |index: &Index| index.render(&|var| names.get(&var).cloned().unwrap_or("_".into()));
            match &stmt.kind {
                StmtKind::Let { var, value: Rvalue::Index(index) }
                    if !in_kernel && index.size() < 16 =>
                {
                    let text = show(index);
                    names.insert(*var, if text.contains(' ') { format!("({text})") } else { text });
                }
                StmtKind::Launch(launch) => {
                    let shared: BTreeSet<_> =
                        launch.shared.iter().map(|(array, _)| &program[*array].name).collect();
                    let shared = shared.iter().map(|name| format!(", `{name}` in shared memory"));
                    let shape = format!(
                        "{} blocks of {} threads{}",
                        grids
                            .get(&launch.name)
                            .map_or_else(|| show(&launch.blocks), i128::to_string),
                        launch.threads,
                        shared.collect::<String>()
                    );
                    found
                        .launches
                        .push(format!("{}: `{}`: {shape}", program[stmt.at], launch.name));
                }
                StmtKind::Copy { from, to } if program[*to].space == Space::Global => {
                    found.uploads.push(program[*from].name.to_string())
                }
                StmtKind::Copy { to, .. } => {
                    _ = push_new(&mut found.downloads, program[*to].name.to_string())
                }
                StmtKind::Check(check) => {
                    let list = if in_kernel {
                        &mut found.checks_in_kernels
                    } else {
                        &mut found.checks_before_launch
                    };
                    push_new(list, format!("{}: {}", program[stmt.at], check.fault.text.join("_")));
                }
                _ => {}
            }
            let in_kernel = in_kernel || matches!(stmt.kind, StmtKind::Launch(_));
            // Of two plans between which the sizes decide, only one runs.
            let runs = |block: &Block| {
                contains(
                    block,
                    &|it| matches!(it, StmtKind::Launch(it) if grids.contains_key(&it.name)),
                )
            };
            let is_decided = !in_kernel
                && matches!(stmt.kind, StmtKind::If { condition, .. } if condition.as_var().is_some_and(|it| plans.contains(&it)));
            let is_decided = is_decided && stmt.blocks().any(runs);
            for inner in stmt.blocks().filter(|inner| !is_decided || runs(inner)) {
                visit(inner, in_kernel, program, names, (grids, plans), found);
            }
        }
    }
    let mut names =
        program.signature.integers().map(|(name, var)| (var, name.to_owned())).collect();
    context.notes.explanation.title =
        format!("`{}` for {}", program.signature.name, context.target);
    visit(
        &program.body,
        false,
        program,
        &mut names,
        (&context.notes.grids, &context.notes.plans),
        &mut context.notes.explanation,
    );
    Ok(())
}
