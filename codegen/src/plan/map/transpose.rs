//! Turns square tiles in shared memory, for a band that reads along one axis and writes along
//! another.
//!
//! ```text
//! for i in 0..M { for j in 0..N {          for each tile {                           block
//!     y[[j, i]] = x[[i, j]];         =>        for i { for j { tile[[i, j]] = x[[i, j]]; } }
//! } }                                          for j { for i { y[[j, i]] = tile[[i, j]]; } }
//!                                          }
//! ```

use nestrel_dsl::ir::*;

use super::Mapper;
use crate::analysis::band::band;
use crate::analysis::effects::{Effects, contains, is_loop};
use crate::analysis::layout::offset;
use crate::analysis::work::size;
use crate::edit::jam::lockstep;
use crate::edit::{Renaming, Writer, for_loop, serialise};
use crate::machine::MAX_THREADS;

const SIDE: i128 = 64;
const THREADS: i128 = MAX_THREADS as i128;
/// The most bytes of one point that pass through shared memory, and the most statements for it.
const MAX_BYTES: usize = 16;
const MAX_STATEMENTS: usize = 100;
/// With fewer points than this, the caches make up for scattered accesses.
const MIN_POINTS: f64 = 262_144.0;

/// A band, with the loops along which it reads and writes.
struct Turn<'a> {
    loops: Vec<&'a Loop>,
    read: &'a Loop,
    written: &'a Loop,
    /// The positions in the body of the loads that are turned.
    loads: Vec<usize>,
}

impl<'a> Turn<'a> {
    fn of(stmt: &'a Stmt, depth: usize, program: &Program) -> Option<Self> {
        let loops = band(stmt, |_, outer| outer.len() < depth);
        let body = &loops.last()?.body;
        let StmtKind::Store { to, .. } = &body.last()?.kind else { return None };
        let effects = Effects::of(body, program);
        let is_box = loops.iter().all(|each| !loops.iter().any(|it| each.count.mentions(it.var)));
        if !is_box
            || contains(body, &is_loop)
            || effects.is_ordered()
            || size(body) > MAX_STATEMENTS
        {
            return None;
        }
        let slope = |access, each: &Loop| Some(offset(access, program).linear_in(each.var)?.0);
        let along =
            |access| loops.iter().copied().find(|each| slope(access, each) == Some(Index::ONE));
        let written = along(to)?;
        let crosses = |from| {
            let is_far = |step: Index| step.as_constant().is_none_or(|step| step.abs() > 1);
            let is_known = !offset(from, program).any_var(&|var| effects.defines.contains(&var));
            let is_input = is_known && !effects.writes.contains(&from.array);
            along(from).filter(|_| is_input && slope(from, written).is_some_and(is_far))
        };
        let mut crossing =
            body.iter().enumerate().filter_map(|(position, stmt)| match &stmt.kind {
                StmtKind::Load { from, mask: Value::TRUE, .. } => Some((position, crosses(from)?)),
                _ => None,
            });
        let (first, read) = crossing.next()?;
        let others =
            crossing.filter(|(_, each)| each.var == read.var).map(|(position, _)| position);
        let loads = [first].into_iter().chain(others).collect();
        Some(Self { loops, read, written, loads })
    }

    fn body(&self) -> &'a Block {
        &self.loops[self.loops.len() - 1].body
    }

    fn loaded(&self) -> impl Iterator<Item = Var> {
        self.loads.iter().filter_map(|&position| match self.body()[position].kind {
            StmtKind::Load { var, .. } => Some(var),
            _ => None,
        })
    }

    /// Has the threads run `code` over a tile, with neighbours along the first of the `sides`. Each
    /// side is a loop, where the tile starts along it, and a variable for the position in the tile.
    fn sweep(code: &[Stmt], sides: [&(&Loop, Index, Var); 2], out: &mut Writer<'_>) {
        out.repeat(&sides[0].0.name, THREADS.into(), Mapping::Threads, |out, thread| {
            let places = |turn: Index| {
                [
                    thread.floor_mod(&SIDE.into()),
                    thread.floor_div(&SIDE.into()) + turn * (THREADS / SIDE),
                ]
            };
            let lane = |turn: Index| {
                let mut lane = Renaming::default();
                for ((each, start, within), place) in sides.into_iter().zip(places(turn)) {
                    lane.set(each.var, start + &place);
                    lane.set(*within, place);
                }
                lane
            };
            let turns = SIDE * SIDE / THREADS;
            let room = |[first, second]: [Index; 2]| {
                [(sides[0], first), (sides[1], second)]
                    .map(|((each, start, _), place)| &each.count - 1 - start - place)
            };
            let condition = out.all_non_negative(room([SIDE - 1; 2].map(Index::from)));
            let mut lanes: Vec<_> = (0..turns).map(|turn| lane(turn.into())).collect();
            let then = out.nested(|out| lockstep(code, &mut lanes, out.program, out.block));
            let otherwise = out.nested(|out| {
                out.repeat("turn", turns.into(), Mapping::Serial, |out, turn| {
                    let exists = out.all_non_negative(room(places(turn.clone())));
                    let point = out.nested(|out| lane(turn).copy(code, out.program, out.block));
                    out.guard(exists, point);
                })
            });
            out.push(StmtKind::If { condition, then, otherwise });
        });
    }

    fn write(&self, out: &mut Writer<'_>) {
        let numbers = [(); 2].map(|()| out.program.new_var(Type::U64));
        let [read, written] =
            [(self.read, numbers[0]), (self.written, numbers[1])].map(|(each, number)| {
                (each, Index::from(number) * SIDE, out.program.new_var(Type::U64))
            });
        let body = out.nested(|out| {
            let (mut fetch, mut rest) = (Block::new(), self.body().clone());
            serialise(&mut rest);
            for (&position, var) in self.loads.iter().zip(self.loaded()) {
                // An odd pitch puts a column into all the banks.
                let pitch = SIDE + (4 / var.ty.bytes() as i128).max(1);
                let array = out.alloc(Array::temporary(
                    "tile",
                    var.ty,
                    vec![(SIDE * pitch).into()],
                    Space::Shared,
                ));
                let element = Access {
                    array,
                    index: vec![Index::from(written.2) * pitch + Index::from(read.2)],
                };
                let at = rest[position].at;
                let turned =
                    StmtKind::Load { var, from: element.clone(), mask: Value::TRUE }.at(at);
                fetch.push(std::mem::replace(&mut rest[position], turned));
                fetch.push(StmtKind::Store { to: element, value: var.into() }.at(at));
            }
            Self::sweep(&fetch, [&read, &written], out);
            Self::sweep(&rest, [&written, &read], out);
        });
        let others =
            self.loops.iter().filter(|each| ![self.read.var, self.written.var].contains(&each.var));
        let tiles = [self.read, self.written].into_iter().zip(numbers);
        let axes: Vec<_> = (others.map(|&each| (each, each.var, each.count.clone())))
            .chain(tiles.map(|(each, number)| (each, number, each.count.ceil_div(&SIDE.into()))))
            .collect();
        let at = out.at;
        out.block.extend(axes.into_iter().rev().fold(body, |body, (each, var, count)| {
            vec![for_loop(var, &each.name, count, Mapping::Blocks, body).at(at)]
        }));
    }
}

impl Mapper<'_> {
    /// Appends the first `depth` loops of `stmt` as such a kernel, if that pays.
    pub(super) fn transposes(&mut self, stmt: &Stmt, depth: usize, out: &mut Block) -> bool {
        let Some(turn) = Turn::of(stmt, depth, self.program) else { return false };
        let length = |each: &Loop| self.facts.estimate(&each.count);
        let fits = turn.loaded().map(|var| var.ty.bytes()).sum::<usize>() <= MAX_BYTES
            && [turn.read, turn.written].into_iter().all(|each| length(each) >= SIDE as f64)
            && turn.loops.iter().map(|each| length(each)).product::<f64>() >= MIN_POINTS;
        if !fits || self.context.choices.pick(2, 0) == 1 {
            return false;
        }
        turn.write(&mut Writer::new(self.program, out, stmt.at));
        let names: Vec<_> = turn.loops.iter().map(|each| each.name.clone()).collect();
        let how =
            format!("a block for each tile of {SIDE} by {SIDE}, which it turns in shared memory");
        self.context.notes.mapped(&names, &self.program[stmt.at], &how);
        true
    }
}
