//! Running independent pieces of code side by side, so that their loops become one.

use nestrel_dsl::ir::*;
use rustc_hash::FxHashMap;

use super::{Renaming, Writer};
use crate::analysis::effects::{Effects, access_of};

/// Appends a copy of `block` for each of the independent `lanes`, statement by statement. Lanes
/// share each loop, branch, value and load on which they agree.
pub fn lockstep(block: &[Stmt], lanes: &mut [Renaming], program: &mut Program, out: &mut Block) {
    for stmt in block {
        match &stmt.kind {
            StmtKind::For(each)
                if lanes
                    .iter()
                    .all(|lane| lane.index(&each.count) == lanes[0].index(&each.count)) =>
            {
                let count = lanes[0].index(&each.count);
                Writer::new(program, out, stmt.at).repeat(
                    &each.name,
                    count,
                    each.mapping,
                    |out, counter| {
                        lanes.iter_mut().for_each(|lane| lane.set(each.var, counter.clone()));
                        lockstep(&each.body, lanes, out.program, out.block);
                    },
                );
                Writer::new(program, out, stmt.at)
                    .ask(Hints { seldom: each.hints.seldom, ..Hints::default() });
            }
            StmtKind::If { condition, then, otherwise } => {
                let mut out = Writer::new(program, out, stmt.at);
                let conditions: Vec<_> =
                    lanes.iter().map(|lane| lane.value(*condition, &mut out)).collect();
                let mut first = 0;
                for agreeing in conditions.chunk_by(|a, b| a == b) {
                    let lanes = &mut lanes[first..first + agreeing.len()];
                    let [then, otherwise] = [then, otherwise].map(|branch| {
                        out.nested(|out| lockstep(branch, lanes, out.program, out.block))
                    });
                    out.push(StmtKind::If { condition: agreeing[0], then, otherwise });
                    first += agreeing.len();
                }
            }
            StmtKind::Store { .. } => {
                // No two lanes store to one element, so neighbours can be brought together.
                let mut stores = Block::new();
                lanes
                    .iter_mut()
                    .for_each(|lane| lane.copy(std::slice::from_ref(stmt), program, &mut stores));
                stores.sort_by_cached_key(|stmt| {
                    access_of(stmt).map(|(to, _)| (to.array, to.index.clone()))
                });
                out.append(&mut stores);
            }
            StmtKind::Let { var, .. } | StmtKind::Load { var, .. } => {
                let mut made = FxHashMap::default();
                for lane in lanes.iter_mut() {
                    lane.copy(std::slice::from_ref(stmt), program, out);
                    let (key, fresh) = match out.last().map(|copy| &copy.kind) {
                        Some(StmtKind::Let { var, value }) => (Ok(value.clone()), *var),
                        Some(StmtKind::Load { var, from, mask }) => {
                            (Err((from.clone(), *mask)), *var)
                        }
                        _ => continue,
                    };
                    let shared = *made.entry(key).or_insert(fresh);
                    if shared != fresh {
                        out.pop();
                        lane.set(*var, shared.into());
                    }
                }
            }
            _ => lanes
                .iter_mut()
                .for_each(|lane| lane.copy(std::slice::from_ref(stmt), program, out)),
        }
    }
}

/// Merges the loops of `block` that have equal counts and nothing to do with each other, at every
/// depth.
pub fn merge_siblings(block: &mut Block, program: &mut Program) {
    let mut rest = std::mem::take(block);
    while let Some(position) = rest.iter().position(|stmt| matches!(stmt.kind, StmtKind::For(_))) {
        let mut later = rest.split_off(position).into_iter();
        block.append(&mut rest);
        let Some(mut first) = later.next() else { break };
        let mut held = Effects::of_stmt(&first, program);
        for stmt in later {
            let effects = Effects::of_stmt(&stmt, program);
            match (&mut first.kind, stmt.kind) {
                (StmtKind::For(first), StmtKind::For(next))
                    if next.count == first.count && !effects.depends_on(&held) =>
                {
                    first
                        .body
                        .extend(Renaming::of(next.var, first.var.into()).apply(next.body, program));
                }
                (_, kind) if matches!(kind, StmtKind::For(_)) || effects.depends_on(&held) => {
                    rest.push(kind.at(stmt.at))
                }
                (_, kind) => {
                    block.push(kind.at(stmt.at));
                    continue;
                }
            }
            held.merge(effects);
        }
        first.blocks_mut().for_each(|inner| merge_siblings(inner, program));
        block.push(first);
    }
    block.append(&mut rest);
}
