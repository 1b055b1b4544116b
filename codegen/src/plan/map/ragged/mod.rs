//! Shares out the work of a band whose points have loops of lengths that data sets. A thread runs a
//! short row itself, and puts any other on a list, from which a warp or a block takes it. A long row
//! goes there in pieces, whose results are combined afterwards.
//!
//! ```text
//! for i in 0..M {                              for i in 0..M {                        thread
//!     for e in start[i]..start[i + 1] { .. }       if the row is short { .. } else { list.push(i); }
//! }                                    =>      }
//!                                              for i in list { .. }                   block
//! ```
//!
//! What comes before the length is known runs twice, so it must write nothing.

mod row;

use std::slice::from_ref;

use nestrel_dsl::Result;
use nestrel_dsl::ir::*;

use self::row::Row;
use super::Mapper;
use crate::analysis::facts::Facts;
use crate::edit::band::Band;
use crate::edit::{Renaming, Writer};
use crate::machine::{LAUNCH, MAX_THREADS, STAYING_THREADS, WARP};
use crate::plan::fold::part::{self, Part};
use crate::plan::fold::team::Team;

/// The longest row of a thread.
const SHORT: i128 = 48;
/// The most iterations that a warp takes at once, or a quarter of it where that gives more warps work.
const PIECE: i128 = 2048;
/// The lists are shared among so many times the warps that fill the card.
const WAVES: i128 = 4;
/// Stands in a list for no point.
const NONE: i128 = u32::MAX as i128;

fn at(array: ArrayId, position: impl Into<Index>) -> Access {
    Access { array, index: vec![position.into()] }
}

/// Points that wait for a team.
#[derive(Clone)]
struct List {
    length: Access,
    points: ArrayId,
    room: Index,
}

impl List {
    /// Takes so many places, and gives the first.
    fn reserve(&self, places: Index, out: &mut Writer<'_>) -> Index {
        let ty = out.program[self.length.array].ty;
        let (old, value) = (out.program.new_var(ty), out.index(ty, places));
        out.push(StmtKind::Atomic {
            old,
            op: AtomicOp::Apply(Op::Add),
            to: self.length.clone(),
            value,
        });
        old.into()
    }

    fn push(&self, point: &Index, out: &mut Writer<'_>) {
        let (place, point) = (self.reserve(Index::ONE, out), out.index(Type::U32, point.clone()));
        out.store(at(self.points, place.minimum(&(&self.room - 1))), point);
    }

    /// Appends a loop over every `step`-th place from `first` on. `fill` gets each with its point.
    fn for_each(
        &self,
        first: Index,
        step: i128,
        out: &mut Writer<'_>,
        fill: impl FnOnce(&mut Writer<'_>, Index, Index),
    ) {
        let length = Index::from(out.load(self.length.clone())).minimum(&self.room);
        out.repeat(
            "row",
            (length - &first).ceil_div(&step.into()),
            Mapping::Serial,
            |out, turn| {
                let place = first + turn * step;
                let point = out.load(at(self.points, place.clone()));
                fill(out, place, point.into())
            },
        );
        // The rows of threads stand for all the work in estimates.
        out.ask(Hints { seldom: true, ..Hints::default() });
    }
}

/// Appends a fresh copy of `body` for the point of `band` that has this `number`.
fn at_point(band: &Band, mut number: Index, body: &[Stmt], facts: &Facts, out: &mut Writer<'_>) {
    let mut renaming = Renaming::default();
    for (position, axis) in band.axes.iter().enumerate().rev() {
        let digit = if position > 0 {
            number.floor_mod(&axis.count)
        } else {
            number.minimum(&facts.counter_range(&axis.count).max.into())
        };
        renaming.set(axis.var, out.index(Type::U64, digit).into());
        number = number.floor_div(&axis.count);
    }
    renaming.copy(body, out.program, out.block);
}

/// A band with ragged rows.
struct Rows {
    band: Band,
    row: Row,
    /// The number of the present point, and how many there are.
    point: Index,
    points: Index,
}

/// The long rows, their pieces, and where each row's first piece is.
struct Pieces {
    part: Part,
    size: i128,
    rows: List,
    pieces: List,
    firsts: ArrayId,
    results: part::State<ArrayId>,
}

impl Pieces {
    /// Lists the pieces of a row. Only rows that overlap can find no room, and those stay `whole`.
    fn push(&self, rows: &Rows, whole: &List, out: &mut Writer<'_>) {
        let room = &self.pieces.room;
        let count = rows
            .row
            .each
            .count
            .ceil_div(&self.size.into())
            .minimum(&(room + 1))
            .maximum(&Index::ZERO);
        let count = Index::from(out.index(Type::U64, count));
        let first = self.pieces.reserve(count.clone(), out);
        let (condition, point) =
            (out.non_negative(room - &first - &count), out.index(Type::U32, rows.point.clone()));
        let owner =
            out.op(Type::U32, Op::Select, &[condition, point, Scalar::int(Type::U32, NONE).into()]);
        out.repeat("piece", count.minimum(&(room - &first)), Mapping::Serial, |out, piece| {
            out.store(at(self.pieces.points, &first + piece), owner)
        });
        let then = out.nested(|out| {
            let first = out.index(Type::U64, first.minimum(room));
            out.store(at(self.firsts, rows.point.clone()), first);
            self.rows.push(&rows.point, out);
        });
        let otherwise = out.nested(|out| whole.push(&rows.point, out));
        out.push(StmtKind::If { condition, then, otherwise });
    }

    /// The body for the piece at a `place` of the list.
    fn run(
        &self,
        Rows { band, row, point, .. }: &Rows,
        place: &Index,
        out: &mut Writer<'_>,
    ) -> Block {
        let code = out.nested(|out| {
            let piece = (place - Index::from(out.load(at(self.firsts, point.clone()))))
                .maximum(&Index::ZERO);
            let start =
                Index::from(out.index(Type::U64, piece.minimum(&self.pieces.room) * self.size));
            let (totals, mut renaming) = self.part.accumulators(out);
            out.repeat(
                &row.each.name,
                (&row.each.count - &start).minimum(&self.size.into()),
                row.each.mapping,
                |out, step| {
                    renaming.set(row.each.var, start + step);
                    renaming.copy(&self.part.partial, out.program, out.block);
                },
            );
            out.ask(Hints { mapping: Some(Mapping::Threads), ..Hints::default() });
            part::store(&part::at(&self.results, place), &part::load(&totals, out), out);
        });
        row.replaced(&band.body, true, code)
    }

    /// The body for a row whose pieces have run.
    fn finish(&self, Rows { band, row, point, .. }: &Rows, out: &mut Writer<'_>) -> Block {
        let code = out.nested(|out| {
            let first = Index::from(out.load(at(self.firsts, point.clone())));
            let count =
                row.each.count.ceil_div(&self.size.into()).minimum(&(&self.pieces.room - &first));
            out.repeat(&row.each.name, count, Mapping::Folding, |out, piece| {
                let results = part::load(&part::at(&self.results, &(&first + piece)), out);
                self.part.append(&self.part.own(), &results, out);
            });
            out.ask(Hints { mapping: Some(Mapping::Threads), ..Hints::default() });
        });
        row.replaced(&band.body, false, if self.part.is_empty() { Block::new() } else { code })
    }
}

impl Mapper<'_> {
    /// Appends the first `depth` loops of `stmt` as such kernels, and gives whether its rows are ragged.
    pub(super) fn shares_rows(
        &mut self,
        stmt: &Stmt,
        depth: usize,
        out: &mut Block,
    ) -> Result<bool> {
        let band = Band::take(stmt, depth, self.program, self.facts);
        let points = band.axes.iter().fold(Index::ONE, |all, axis| all * &axis.count);
        let point = band
            .axes
            .iter()
            .fold(Index::ZERO, |point, axis| point * &axis.count + Index::from(axis.var));
        let is_counted = band.axes.iter().all(|axis| self.facts.proves(&(&axis.count - 1)))
            && self.facts.range(&points).fits(Type::I32);
        let mark = band.enter(self.facts);
        let row = is_counted.then(|| Row::of(&band.body, self.program, self.facts)).flatten();
        self.facts.leave(mark);
        let (Some(row), Some(machine)) = (row, self.context.machine.clone()) else {
            return Ok(false);
        };
        let entries = self.facts.estimate(&row.entries(self.program, self.facts));
        let is_large = machine.streaming(8.0 * entries) > 4.0 * LAUNCH
            || entries > band.points(self.facts) * SHORT as f64;
        let (rows, warps) = (
            Rows { band, row, point, points },
            WAVES * machine.ample_threads() as i128 / i128::from(WARP),
        );
        match self.context.choices.pick(3, 1 + usize::from(is_large)) {
            0 => return Ok(false),
            1 => self.with_lists_in_blocks(&rows, out)?,
            _ => self.with_lists_of_the_grid(&rows, warps, out)?,
        }
        let how = format!(
            "a thread for each short row of `{}`, and many for each long one",
            rows.row.each.name
        );
        self.context.notes.mapped(&rows.band.names(), &self.program[stmt.at], &how);
        Ok(true)
    }

    fn with_lists_in_blocks(
        &mut self,
        Rows { band, row, point, points }: &Rows,
        out: &mut Block,
    ) -> Result<()> {
        let threads = i128::from(if self.is_staying { STAYING_THREADS } else { MAX_THREADS / 2 });
        let (facts, mut kernel) = (&*self.facts, Block::new());
        Writer::new(self.program, &mut kernel, band.at).repeat(
            "rows",
            points.ceil_div(&threads.into()),
            Mapping::Parallel,
            |out, group| {
                let [length, listed] = [1, threads].map(|room| {
                    out.alloc(Array::temporary(
                        "long rows",
                        Type::U32,
                        vec![room.into()],
                        Space::Shared,
                    ))
                });
                let list = List { length: at(length, 0), points: listed, room: threads.into() };
                out.store(list.length.clone(), Scalar::zero(Type::U32).into());
                let short =
                    row.for_thread(&band.body, (facts.in_true_scale(SHORT), false), out, &|out| {
                        list.push(point, out)
                    });
                let count = (points - &group * threads).minimum(&threads.into());
                out.repeat("row", count, Mapping::Threads, |out, own| {
                    at_point(band, &group * threads + own, &short, facts, out)
                });
                list.for_each(Index::ZERO, 1, out, |out, _, point| {
                    at_point(band, point, &row.for_team(&band.body), facts, out)
                });
            },
        );
        self.in_teams(&kernel[0], threads, out)
    }

    fn with_lists_of_the_grid(&mut self, rows: &Rows, warps: i128, out: &mut Block) -> Result<()> {
        let (Rows { band, row, point, points }, mut set_up) = (rows, Block::new());
        let entries = row.entries(self.program, self.facts);
        let is_little = self.facts.estimate(&entries) < (warps / WAVES * PIECE) as f64;
        let size = self.facts.in_true_scale(if is_little { PIECE / 4 } else { PIECE });
        let part =
            row.part(&band.body, self.program, self.facts).filter(|_| entries != Index::ZERO);
        let (facts, mut writer) = (&*self.facts, Writer::new(self.program, &mut set_up, band.at));
        let table = |ty, length: &Index, out: &mut Writer<'_>| {
            out.alloc(Array::temporary("long rows", ty, vec![length.clone()], Space::Unplaced))
        };
        let lengths = table(Type::U64, &3.into(), &mut writer);
        writer.sweep(&[3.into()], Vec::new(), &|out, index| {
            out.store(Access { array: lengths, index }, Scalar::zero(Type::U64).into())
        });
        let list = |number: i128, room: &Index, out: &mut Writer<'_>| List {
            length: at(lengths, number),
            points: table(Type::U32, room, out),
            room: room.clone(),
        };
        let whole = list(0, points, &mut writer);
        let pieces = part.map(|part| {
            let (room, out) =
                ((entries * 2).floor_div(&size.into()).maximum(&Index::ONE), &mut writer);
            let (firsts, results) = (table(Type::U64, points, out), part.arrays(&room, out));
            Pieces {
                part,
                size,
                rows: list(1, points, out),
                pieces: list(2, &room, out),
                firsts,
                results,
            }
        });
        let short =
            row.for_thread(&band.body, (facts.in_true_scale(SHORT), true), &mut writer, &|out| {
                let Some(pieces) = &pieces else { return whole.push(point, out) };
                let (condition, then) = (
                    out.non_negative(-&row.each.count + size),
                    out.nested(|out| whole.push(point, out)),
                );
                let otherwise = out.nested(|out| pieces.push(rows, &whole, out));
                out.push(StmtKind::If { condition, then, otherwise });
            });

        let (warps, mut kernels) = (warps.min(facts.range(points).max.max(8)), Block::new());
        let mut writer = Writer::new(self.program, &mut kernels, band.at);
        writer.repeat("rows", warps.into(), Mapping::Parallel, |out, warp| {
            if let Some(pieces) = &pieces {
                pieces.pieces.for_each(warp.clone(), warps, out, |out, place, point| {
                    let (body, exists) =
                        (pieces.run(rows, &place, out), out.non_negative(-&point + (NONE - 1)));
                    let run = out.nested(|out| at_point(band, point, &body, facts, out));
                    out.guard(exists, run);
                });
            }
            whole.for_each(warp, warps, out, |out, _, point| {
                at_point(band, point, &row.for_team(&band.body), facts, out)
            });
        });
        if let Some(pieces) = &pieces {
            // Rows in pieces are few, and a block that finds none still has to start.
            let (body, warps) = (pieces.finish(rows, &mut writer), (warps / (4 * WAVES)).max(1));
            writer.repeat("rows", warps.into(), Mapping::Parallel, |out, warp| {
                pieces.rows.for_each(warp, warps, out, |out, _, point| {
                    at_point(band, point, &body, facts, out)
                })
            });
        }
        self.host(&mut set_up)?;
        out.extend(set_up);
        let threads = Band { axes: band.axes.clone(), body: short, at: band.at }.plain();
        Renaming::default().copy(from_ref(&threads), self.program, out);
        kernels.iter().try_for_each(|kernel| self.in_teams(kernel, WARP.into(), out))
    }

    /// Appends a parallel loop with a block of so many `threads` for each iteration.
    fn in_teams(&mut self, stmt: &Stmt, threads: i128, out: &mut Block) -> Result<()> {
        let mut band = Band::take(stmt, 1, self.program, self.facts);
        let mark = band.enter(self.facts);
        self.team = Some(Team { threads, lanes: 1 });
        self.in_block(&mut band.body)?;
        self.facts.leave(mark);
        out.push(band.into_nest(Mapping::Blocks));
        Ok(())
    }
}
