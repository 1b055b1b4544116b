//! Marks each serial loop that carries nothing but accumulators: reductions, searches for the best
//! element, running sums, and compaction, whose cursor is a running sum.

use nestrel_dsl::Result;
use nestrel_dsl::ir::*;

use crate::analysis::dependence::conflicts;
use crate::analysis::effects::{Effects, access_of};
use crate::analysis::facts::Facts;
use crate::analysis::folds::{Definitions, Fold, Folds, folds};
use crate::context::Context;
use crate::edit::{rewrite_downwards, with_body};
use crate::plan::fold::totals_only;

pub fn run(program: &mut Program, context: &mut Context) -> Result<()> {
    let mut facts = context.facts(program);
    with_body(program, |program, body| {
        rewrite_downwards(body, &mut facts, &mut |mut stmt, facts, out| {
            let accumulates =
                other_conflicts(&stmt, program, facts).is_some_and(|arrays| arrays.is_empty());
            if let (StmtKind::For(each), true) = (&mut stmt.kind, accumulates) {
                each.mapping = Mapping::Folding;
                // Blocks that accumulate together need a second kernel, which the scheduler lays out.
                each.hints.mapping.take_if(|mapping| *mapping == Mapping::Blocks);
                each.hints.tile.clear();
            }
            out.push(stmt);
        });
    });
    Ok(())
}

/// The arrays that hold a serial loop in order, if all its scalars are accumulators.
pub fn other_conflicts(
    stmt: &Stmt,
    program: &mut Program,
    facts: &mut Facts,
) -> Option<Vec<ArrayId>> {
    let StmtKind::For(each @ Loop { mapping: Mapping::Serial, .. }) = &stmt.kind else {
        return None;
    };
    let effects = Effects::of_stmt(stmt, program);
    if each.hints.mapping == Some(Mapping::Serial) || effects.waits {
        return None;
    }
    let found = folds(&each.body, program)?;
    if found.observed {
        totals_only(&each.body, &found, program)?;
    }
    let arrays = conflicts(stmt, each.var, program, facts).map(|conflict| conflict.array);
    let appends = |array| found.observed && is_appended_to(array, each, &found, &effects);
    Some(arrays.filter(|&array| program[array].rank() > 0 && !appends(array)).collect())
}

/// Whether the only access to `array` is a store at a cursor that moves on whenever it is reached.
fn is_appended_to(array: ArrayId, each: &Loop, found: &Folds, effects: &Effects) -> bool {
    let definitions = Definitions::of(&each.body);
    let (mut blocks, mut accesses) = (vec![&each.body], Vec::new());
    walk(&each.body, &mut |stmt| {
        blocks.extend(stmt.blocks());
        accesses.extend(access_of(stmt).filter(|(access, _)| access.array == array));
    });
    let [(target, true)] = accesses[..] else { return false };
    let follows = |cursor: ArrayId| {
        let steps = blocks.iter().flat_map(|block| block.iter().map(move |stmt| (block, stmt)));
        let steps: Vec<_> = steps
            .filter(|(_, stmt)| {
                access_of(stmt).is_some_and(|(at, writes)| writes && at.array == cursor)
            })
            .collect();
        let [(block, Stmt { kind: StmtKind::Store { value, .. }, .. })] = steps[..] else {
            return false;
        };
        // An index never wraps, so the cursor never comes back.
        let next = definitions.index(*value);
        let Some(old) = next.without_constant().as_var().filter(|_| next.constant_part() != 0)
        else {
            return false;
        };
        let at_cursor = |index: &Index| {
            index.linear_in(old).is_some_and(|(slope, rest)| {
                slope.as_constant().is_some_and(|slope| slope != 0)
                    && !rest.any_var(&|var| effects.defines.contains(&var))
            })
        };
        let holds = |wanted: &dyn Fn(&Stmt) -> bool| block.iter().any(wanted);
        definitions.loads(old.into(), cursor)
            && target.index.iter().any(at_cursor)
            && holds(&|stmt| {
                access_of(stmt).is_some_and(|(access, _)| std::ptr::eq(access, target))
            })
            && is_fresh(block, definitions.stmt(old.into()), each)
    };
    found
        .folds
        .iter()
        .any(|fold| matches!(*fold, Fold::Combine { total, op: Op::Add } if follows(total)))
}

/// Whether `load` runs anew each time that `block` does: no loop lies between the two.
fn is_fresh(block: &Block, load: Option<&Stmt>, each: &Loop) -> bool {
    fn reaches(from: &Block, block: &Block) -> bool {
        let branches = from.iter().filter(|stmt| matches!(stmt.kind, StmtKind::If { .. }));
        std::ptr::eq(from, block)
            || branches.flat_map(Stmt::blocks).any(|inner| reaches(inner, block))
    }
    let mut blocks = vec![&each.body];
    walk(&each.body, &mut |stmt| blocks.extend(stmt.blocks()));
    let holds_load =
        |from: &Block| from.iter().any(|stmt| load.is_some_and(|load| std::ptr::eq(load, stmt)));
    blocks.into_iter().any(|from| holds_load(from) && reaches(from, block))
}
