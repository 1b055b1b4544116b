//! Where each thread walks rows of its own, has the block bring a stretch of all its rows through
//! shared memory at a time, so that memory is read and written in whole lines.
//!
//! ```text
//! for j in 0..N {                       for each 32 of j {
//!     s = f(s, x[[i, j]]);        =>        together: tile = those columns of the block's rows of x
//!     y[[i, j]] = s;                        for j in them { s = f(s, tile[[i, j]]); out[[i, j]] = s; }
//! }                                         together: those columns of y = out
//!                                       }
//! ```
//!
//! Every thread of a block has to get to each barrier, so one that has no point is only masked.

use nestrel_dsl::ir::*;

use super::share::Axes;
use crate::analysis::effects::access_of_mut;
use crate::analysis::layout::{element_at, offset};
use crate::edit::{Renaming, Writer, unroll};
use crate::plan::map::walks::{THREADS, Walk, walks};

/// The points of a launch, and which of them the present block and thread have.
pub struct Rows<'a> {
    pub axes: &'a Axes,
    pub total: &'a Index,
    /// The number of the block's first point.
    pub first: Index,
    pub thread: Index,
}

impl Rows<'_> {
    /// The counters of the point of the block's thread `row`, or of the last point.
    fn counters(&self, row: &Index) -> Renaming {
        let (mut renaming, mut rest) =
            (Renaming::default(), (&self.first + row).minimum(&(self.total - 1)));
        for (var, count) in self.axes.iter().skip(1).rev() {
            renaming.set(*var, rest.floor_mod(count));
            rest = rest.floor_div(count);
        }
        renaming.set(self.axes[0].0, rest);
        renaming
    }

    /// Appends `body` for a thread that has a point or not. `tiles` gets the arrays in shared memory.
    pub fn write(&self, body: Block, tiles: &mut Vec<ArrayId>, out: &mut Writer<'_>) {
        let exists = out.non_negative(self.total - 1 - &self.first - &self.thread);
        let own = self.counters(&self.thread);
        for (var, _) in self.axes {
            out.push(StmtKind::Let { var: *var, value: Rvalue::Index(own.index(&(*var).into())) });
        }
        let counters: Vec<_> = self.axes.iter().map(|axis| axis.0).collect();
        let found: Vec<_> =
            body.iter().map(|stmt| walks(stmt, &body, &counters, out.program)).collect();
        for (mut stmt, walks) in body.into_iter().zip(found) {
            match &mut stmt.kind {
                StmtKind::For(each) if !walks.is_empty() => self.stage(
                    each,
                    &walks,
                    exists,
                    tiles,
                    &mut Writer::new(out.program, out.block, stmt.at),
                ),
                StmtKind::Let { .. } | StmtKind::Alloc(_) => out.block.push(stmt),
                StmtKind::Load { mask, .. } => {
                    *mask = out.and(*mask, exists);
                    out.block.push(stmt);
                }
                _ => out.guard(exists, vec![stmt]),
            }
        }
    }

    fn stage(
        &self,
        each: &Loop,
        walks: &[Walk],
        exists: Value,
        tiles: &mut Vec<ArrayId>,
        out: &mut Writer<'_>,
    ) {
        let mut free = tiles.clone();
        let mut take = |walk: &Walk| {
            let Array { name, ty, .. } = out.program[walk.array].clone();
            let shape = vec![(THREADS * walk.pitch(ty)).into()];
            let fits =
                |tile: &ArrayId| (out.program[*tile].ty, &out.program[*tile].shape) == (ty, &shape);
            free.iter().position(fits).map(|at| free.remove(at)).unwrap_or_else(|| {
                tiles.push(out.program.new_array(Array::temporary(name, ty, shape, Space::Shared)));
                tiles[tiles.len() - 1]
            })
        };
        let own: Vec<_> = walks.iter().map(&mut take).collect();
        // Stretches start where the first array's do, as if its rows were aligned.
        let (lead, length) = (walks[0].lead(), walks[0].steps);
        let stretches = (&each.count + lead).ceil_div(&length.into());
        out.push(StmtKind::Barrier);
        out.repeat(&each.name, stretches, Mapping::Serial, |out, stretch| {
            let start = stretch * length - lead;
            let (from, to) = (start.maximum(&Index::ZERO), each.count.minimum(&(&start + length)));
            let mut stores = Block::new();
            for (walk, &tile) in walks.iter().zip(&own).filter(|it| it.0.is_read) {
                self.together(
                    walk,
                    tile,
                    [&start, &from, &to],
                    walk.reach.clone(),
                    out,
                    &mut |out, element, cell, mask| {
                        let var = out.program.new_var(out.program[tile].ty);
                        out.push(StmtKind::Load { var, from: element, mask });
                        stores.push(StmtKind::Store { to: cell, value: var.into() }.at(out.at));
                    },
                );
            }
            out.block.append(&mut stores);
            out.push(StmtKind::Barrier);

            let mut steps = each.clone();
            walk_mut(&mut steps.body, &mut |stmt| {
                let staged = |array| walks.iter().zip(&own).find(|it| it.0.array == array);
                if let Some(access) = access_of_mut(stmt)
                    && let Some((walk, &tile)) = staged(access.array)
                {
                    let column = walk.column(&(offset(access, out.program) - &walk.row), &start);
                    *access = Access {
                        array: tile,
                        index: vec![&self.thread * walk.pitch(out.program[tile].ty) + column],
                    };
                }
            });
            let condition = out.non_negative(&to - &from - length);
            let then = out.nested(|out| unroll::copies(&steps, start.clone(), length, out));
            let otherwise = out.nested(|out| {
                out.repeat(&each.name, &to - &from, Mapping::Serial, |out, step| {
                    unroll::copies(&steps, &from + step, 1, out)
                })
            });
            out.guard(exists, vec![StmtKind::If { condition, then, otherwise }.at(out.at)]);
            out.push(StmtKind::Barrier);

            for (walk, &tile) in walks.iter().zip(&own) {
                let Some(written) = walk.written else { continue };
                self.together(
                    walk,
                    tile,
                    [&start, &from, &to],
                    written..=written,
                    out,
                    &mut |out, element, cell, mask| {
                        let store = out.nested(|out| {
                            let value = out.load(cell);
                            out.store(element, value);
                        });
                        out.guard(mask, store);
                    },
                );
            }
            if walks.iter().any(|walk| walk.written.is_some()) {
                out.push(StmtKind::Barrier);
            }
        });
    }

    /// Shares out among the threads the elements that the steps `from..to` of a stretch from `start`
    /// touch at these `shifts`. `visit` gets each with its cell in the tile, and whether it exists.
    fn together(
        &self,
        walk: &Walk,
        tile: ArrayId,
        [start, from, to]: [&Index; 3],
        shifts: std::ops::RangeInclusive<i128>,
        out: &mut Writer<'_>,
        visit: &mut dyn FnMut(&mut Writer<'_>, Access, Access, Value),
    ) {
        let (pitch, width) =
            (walk.pitch(out.program[tile].ty), walk.steps + shifts.end() - shifts.start());
        let (lowest, highest) =
            if walk.direction > 0 { (from.clone(), to - 1) } else { (-to + 1, -from) };
        let first = if walk.direction > 0 { start.clone() } else { -start - (walk.steps - 1) }
            + *shifts.start();
        let mut element = |out: &mut Writer<'_>, row: Index, place: Index| {
            let at = self.counters(&row).index(&walk.row) + &place;
            let mut bounds = vec![
                &place - &lowest - *shifts.start(),
                &highest + *shifts.end() - &place,
                self.total - 1 - &self.first - &row,
            ];
            bounds.extend(
                walk.may_stray
                    .then(|| [at.clone(), out.program[walk.array].element_count() - 1 - &at])
                    .into_iter()
                    .flatten(),
            );
            let (mask, cell) =
                (out.all_non_negative(bounds), row * pitch + walk.column(&place, start));
            visit(
                out,
                element_at(walk.array, at, out.program),
                Access { array: tile, index: vec![cell] },
                mask,
            );
        };
        // Whole stretches go by neighbouring threads, and what hangs over by each row's own.
        let (row, column) =
            (self.thread.floor_div(&walk.steps.into()), self.thread.floor_mod(&walk.steps.into()));
        let aligned =
            if walk.aligned_shift(&shifts) == *shifts.start() { 0 } else { width - walk.steps };
        (0..walk.steps).for_each(|turn| {
            element(out, &row + turn * (THREADS / walk.steps), &first + aligned + &column)
        });
        let overhang = (0..width).filter(|at| !(aligned..aligned + walk.steps).contains(at));
        overhang.for_each(|at| element(out, self.thread.clone(), &first + at));
    }
}
