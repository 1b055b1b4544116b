//! Keeps a row that a block goes over more than once on chip.
//!
//! ```text
//! for j in 0..N { top = top.max(x[[i, j]]); }        let row = x[i];
//! for j in 0..N { y[[i, j]] = x[[i, j]] - top; }  => for j in 0..N { top = top.max(row[j]); }
//!                                                    for j in 0..N { y[[i, j]] = row[j] - top; }
//! ```
//!
//! Since a thread takes the same elements in each loop, the copy ends up in its registers.

use std::collections::BTreeMap;

use nestrel_dsl::ir::*;

use super::team::Team;
use crate::analysis::effects::{Effects, access_of, access_of_mut, contains, is_loop};
use crate::analysis::facts::Facts;
use crate::analysis::layout::{element_at, offset};
use crate::edit::Writer;

/// How the loops of a block go over one row of an array.
struct Row {
    start: Index,
    length: Index,
    turns: i128,
    /// The position of each loop, and whether it stores every element.
    loops: Vec<(usize, bool)>,
    read_first: bool,
}

impl Team {
    /// Whether this is a loop over a row that the team can take in a few turns.
    pub fn holds(self, kind: &StmtKind, facts: &Facts) -> bool {
        matches!(kind, StmtKind::For(each)
            if each.mapping != Mapping::Serial && !contains(&each.body, &is_loop) && self.turns(each, facts).is_some())
    }

    pub fn keep_rows(self, block: &mut Block, program: &mut Program, facts: &Facts) {
        let effects = Effects::of(block, program);
        if effects.is_ordered() {
            return;
        }
        let mut fetches = BTreeMap::<usize, Block>::new();
        for &array in effects.reads.union(&effects.writes) {
            let Some(row) = self.row_of(array, block, program, facts) else { continue };
            let (first, _) = row.loops[0];
            // Even for one loop, asking for everything at once beats asking turn by turn.
            let opens = row.read_first && !block[..first].iter().any(|stmt| is_loop(&stmt.kind));
            if row.loops.len() > 1 || opens {
                let copy = self.fetch(
                    array,
                    &row,
                    &mut Writer::new(program, fetches.entry(first).or_default(), block[first].at),
                );
                let last_overwrite = row
                    .loops
                    .iter()
                    .rfind(|&&(_, stores)| stores)
                    .map_or(0, |&(position, _)| position);
                for &(position, _) in &row.loops {
                    if let StmtKind::For(each) = &mut block[position].kind {
                        let element = Access { array: copy, index: vec![each.var.into()] };
                        redirect(&mut each.body, array, &element, position >= last_overwrite);
                    }
                }
            }
        }
        for (position, fetch) in fetches.into_iter().rev() {
            block.splice(position..position, fetch);
        }
    }

    fn row_of(
        self,
        array: ArrayId,
        block: &[Stmt],
        program: &Program,
        facts: &Facts,
    ) -> Option<Row> {
        let mut row = None::<Row>;
        for (position, stmt) in block.iter().enumerate() {
            let effects = Effects::of_stmt(stmt, program);
            if !effects.touches(array) {
                continue;
            }
            let (StmtKind::For(each), true) = (&stmt.kind, self.holds(&stmt.kind, facts)) else {
                return None;
            };
            let mut accesses = Vec::new();
            walk(&each.body, &mut |stmt| {
                accesses.extend(
                    access_of(stmt).filter(|(at, _)| at.array == array).map(|(at, _)| (stmt, at)),
                )
            });
            let certain = |stmt: &Stmt| {
                let plain = matches!(
                    stmt.kind,
                    StmtKind::Load { mask: Value::TRUE, .. } | StmtKind::Store { .. }
                );
                plain && each.body.iter().any(|top| std::ptr::eq(top, stmt))
            };
            let &(first, element) = accesses.first()?;
            let start = offset(element, program) - Index::from(each.var);
            let fixed = !start.any_var(&|var| effects.defines.contains(&var));
            let alike = accesses.iter().all(|&(stmt, other)| {
                other == element && !matches!(stmt.kind, StmtKind::Atomic { .. })
            });
            if !fixed || !alike || row.is_none() && !certain(first) {
                return None;
            }
            let (turns, read_first) =
                (self.turns(each, facts)?, matches!(first.kind, StmtKind::Load { .. }));
            let row = row.get_or_insert(Row {
                start: start.clone(),
                length: each.count.clone(),
                turns,
                loops: Vec::new(),
                read_first,
            });
            if (&row.start, &row.length) != (&start, &each.count) {
                return None;
            }
            let stores = accesses
                .iter()
                .any(|&(stmt, _)| certain(stmt) && matches!(stmt.kind, StmtKind::Store { .. }));
            row.loops.push((position, stores));
        }
        row
    }

    /// Makes the copy of a row, and fills it if the row is read before it is written.
    fn fetch(self, array: ArrayId, row: &Row, out: &mut Writer<'_>) -> ArrayId {
        let Array { name, ty, .. } = out.program[array].clone();
        let copy = out.alloc(Array::temporary(
            &*name,
            ty,
            vec![(row.turns * self.stride()).into()],
            Space::Unplaced,
        ));
        let together =
            if row.length.exact_div(&self.lanes.into()).is_some() { self.lanes } else { 1 };
        self.each_thread(&name, Mapping::Threads, out, |out, thread| {
            for group in
                (0..row.turns * self.lanes).step_by(together as usize).filter(|_| row.read_first)
            {
                let first = &thread * self.lanes
                    + (group / self.lanes * self.stride() + group % self.lanes);
                let mask = out.non_negative(&row.length - 1 - &first);
                for position in (0..together).map(|lane| &first + lane) {
                    let (var, from) = (
                        out.program.new_var(ty),
                        element_at(array, &row.start + &position, out.program),
                    );
                    out.push(StmtKind::Load { var, from, mask });
                    out.store(Access { array: copy, index: vec![position] }, var.into());
                }
            }
        });
        copy
    }
}

/// Makes `block` use `element` in place of `array`, to which it still stores if `write_through`.
fn redirect(block: &mut Block, array: ArrayId, element: &Access, write_through: bool) {
    for mut stmt in std::mem::take(block) {
        stmt.blocks_mut().for_each(|inner| redirect(inner, array, element, write_through));
        if write_through && access_of(&stmt).is_some_and(|(to, writes)| writes && to.array == array)
        {
            block.push(stmt.clone());
        }
        if let Some(access) = access_of_mut(&mut stmt).filter(|access| access.array == array) {
            *access = element.clone();
        }
        block.push(stmt);
    }
}
