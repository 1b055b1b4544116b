//! Ways through a block that change it. Each leaves the facts as it found them.

use nestrel_dsl::ir::*;

use crate::analysis::facts::Facts;

/// Replaces each statement with what `rewrite` appends, innermost first, given the facts there.
pub fn rewrite_upwards(
    block: &mut Block,
    facts: &mut Facts,
    rewrite: &mut impl FnMut(Stmt, &mut Facts, &mut Block),
) {
    let mark = facts.mark();
    for mut stmt in std::mem::take(block) {
        for_each_nested(&mut stmt, facts, |inner, facts| rewrite_upwards(inner, facts, rewrite));
        let start = block.len();
        rewrite(stmt, facts, block);
        block[start.min(block.len())..].iter().for_each(|stmt| facts.pass(stmt));
    }
    facts.leave(mark);
}

/// Replaces each statement with what `rewrite` appends, and then goes into those new statements.
pub fn rewrite_downwards(
    block: &mut Block,
    facts: &mut Facts,
    rewrite: &mut impl FnMut(Stmt, &mut Facts, &mut Block),
) {
    let mark = facts.mark();
    for stmt in std::mem::take(block) {
        let start = block.len();
        rewrite(stmt, facts, block);
        for stmt in &mut block[start..] {
            for_each_nested(stmt, facts, |inner, facts| rewrite_downwards(inner, facts, rewrite));
            facts.pass(stmt);
        }
    }
    facts.leave(mark);
}

/// Visits each block nested directly in `stmt`, given the facts at its start.
pub fn for_each_nested(
    stmt: &mut Stmt,
    facts: &mut Facts,
    mut visit: impl FnMut(&mut Block, &mut Facts),
) {
    for branch in 0..stmt.blocks().count() {
        let mark = facts.enter(stmt, branch);
        if let Some(inner) = stmt.blocks_mut().nth(branch) {
            visit(inner, facts);
        }
        facts.leave(mark);
    }
}

/// Offers `rewrite` each serial loop without attributes, outermost first, unless the parallel loops
/// around it have `ample` iterations. What it gives takes the loop's place and is offered in turn,
/// so each serial loop in that has to hold less than the old one.
pub fn rewrite_serial_loops(
    block: &mut Block,
    ample: f64,
    facts: &mut Facts,
    rewrite: &mut impl FnMut(&Stmt, &mut Facts) -> Option<Block>,
) {
    let is_plain = |each: &Loop| each.mapping == Mapping::Serial && each.hints == Hints::default();
    let mut left: Block = std::mem::take(block).into_iter().rev().collect();
    let mark = facts.mark();
    while let Some(mut stmt) = left.pop() {
        let mut ample = ample;
        match &stmt.kind {
            StmtKind::For(each) if is_plain(each) => {
                if let Some(new) = rewrite(&stmt, facts) {
                    left.extend(new.into_iter().rev());
                    continue;
                }
            }
            StmtKind::For(each) if each.mapping != Mapping::Serial => {
                ample /= facts.estimate(&each.count).max(2.0);
            }
            _ => {}
        }
        if ample >= 1.0 {
            for_each_nested(&mut stmt, facts, |inner, facts| {
                rewrite_serial_loops(inner, ample, facts, rewrite)
            });
        }
        facts.pass(&stmt);
        block.push(stmt);
    }
    facts.leave(mark);
}

/// Runs `change` on the program's body, while the tables stay free to grow.
pub fn with_body<T>(
    program: &mut Program,
    change: impl FnOnce(&mut Program, &mut Block) -> T,
) -> T {
    let mut body = std::mem::take(&mut program.body);
    let result = change(program, &mut body);
    program.body = body;
    result
}

/// Visits every launch of a host program.
pub fn for_each_launch(block: &mut [Stmt], visit: &mut impl FnMut(&mut Launch, SiteId)) {
    for stmt in block {
        match &mut stmt.kind {
            StmtKind::Launch(launch) => visit(launch, stmt.at),
            _ => stmt.blocks_mut().for_each(|inner| for_each_launch(inner, visit)),
        }
    }
}

/// Makes every loop in `block` serial.
pub fn serialise(block: &mut [Stmt]) {
    walk_mut(block, &mut |stmt| {
        if let StmtKind::For(each) = &mut stmt.kind {
            (each.mapping, each.hints) =
                (Mapping::Serial, Hints { seldom: each.hints.seldom, ..Hints::default() });
        }
    });
}
