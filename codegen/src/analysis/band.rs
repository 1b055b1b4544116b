//! Bands: loops nested directly in one another, with nothing in between.

use nestrel_dsl::ir::*;

/// The loops from `stmt` inwards for as long as each is alone in the last and passes `test`.
pub fn band(mut stmt: &Stmt, mut test: impl FnMut(&Loop, &[&Loop]) -> bool) -> Vec<&Loop> {
    let mut loops = Vec::new();
    while let StmtKind::For(each) = &stmt.kind
        && test(each, &loops)
    {
        loops.push(each);
        let [only] = &each.body[..] else { break };
        stmt = only;
    }
    loops
}

/// The parallel loops from `stmt` inwards on which the user has asked for nothing in particular.
pub fn free_band(stmt: &Stmt) -> Vec<&Loop> {
    band(stmt, |each, _| is_free(each))
}

pub fn is_free(each: &Loop) -> bool {
    each.mapping == Mapping::Parallel
        && each.hints.tile.is_empty()
        && matches!(each.hints.mapping, None | Some(Mapping::Parallel))
}

/// Whether a loop of the host is a launch to be, once the program has been planned.
pub fn is_kernel(kind: &StmtKind) -> bool {
    matches!(kind, StmtKind::For(Loop { mapping: Mapping::Parallel | Mapping::Blocks, .. }))
}

pub fn is_threads(kind: &StmtKind) -> bool {
    matches!(kind, StmtKind::For(Loop { mapping: Mapping::Threads, .. }))
}
