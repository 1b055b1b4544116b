//! Writes the steps of an elimination, a stretch at a time.

use std::cmp::Ordering::{Equal, Greater, Less};
use std::collections::{BTreeMap, BTreeSet};

use nestrel_dsl::ir::*;

use super::pieces::Nest;
use super::steps::{Line, Sides, Steps, Update, compared};
use crate::analysis::effects::access_of_mut;
use crate::edit::{Renaming, Writer};

const AWAY: [Sides; 4] = [[Less, Less], [Less, Greater], [Greater, Less], [Greater, Greater]];

pub fn write(nest: &Nest, steps: &Steps<'_>, side: i128, out: &mut Writer<'_>) {
    nest.expanded.iter().for_each(|&array| out.push(StmtKind::Alloc(array)));
    let mut lines = BTreeMap::new();
    for &(line, _) in steps.updates.values().flatten().flat_map(|it| it.reads.values()) {
        let shape = vec![side.into(), nest.shape[1 - line.axis].clone()];
        lines.entry(line).or_insert_with(|| like(line.array, shape, Space::Unplaced, out));
    }
    let mut stretch = Stretch { nest, steps, side, lines, first: Index::ZERO };
    if !steps.first.is_empty() || !nest.expanded.is_empty() {
        out.sweep(&nest.shape, Vec::new(), &|out, index| {
            for &array in &nest.expanded {
                let zero = Scalar::zero(out.program[array].ty);
                out.store(Access { array, index: index.clone() }, zero.into());
            }
            let point = [index[0].clone(), index[1].clone(), (-1).into()];
            steps.first.iter().for_each(|it| stretch.update(it, &it.guards, &point, None, out));
        });
    }
    out.repeat("pivots", steps.count.ceil_div(&side.into()), Mapping::Serial, |out, number| {
        stretch.first = number * side;
        stretch.write(out)
    });
}

fn like(array: ArrayId, shape: Vec<Index>, space: Space, out: &mut Writer<'_>) -> ArrayId {
    let Array { name, ty, .. } = out.program[array].clone();
    out.alloc(Array::temporary(name, ty, shape, space))
}

fn only_if(all: Vec<Index>, out: &mut Writer<'_>, fill: impl FnOnce(&mut Writer<'_>)) {
    let (holds, then) = (out.all_non_negative(all), out.nested(fill));
    out.guard(holds, then);
}

fn spread(
    count: Index,
    mapping: Mapping,
    out: &mut Writer<'_>,
    fill: impl FnOnce(&mut Writer<'_>, Index),
) {
    out.repeat(
        if mapping == Mapping::Blocks { "tile" } else { "element" },
        count,
        Mapping::Parallel,
        fill,
    );
    out.ask(Hints { mapping: Some(mapping), ..Hints::default() });
}

struct Stretch<'a> {
    nest: &'a Nest,
    steps: &'a Steps<'a>,
    side: i128,
    /// Where each line is kept for every step of the stretch.
    lines: BTreeMap<Line, ArrayId>,
    first: Index,
}

/// A tile in shared memory.
struct Tile {
    corner: [Index; 2],
    /// Whether it has the rows of the stretch, and its columns.
    holds: [bool; 2],
    arrays: BTreeMap<ArrayId, ArrayId>,
    /// Its parts of the lines of the current step.
    lines: BTreeMap<Line, ArrayId>,
}

impl Tile {
    fn cell(&self, array: ArrayId, point: &[Index]) -> Access {
        let index = (0..2).map(|axis| &point[axis] - &self.corner[axis]).collect();
        Access { array: self.arrays[&array], index }
    }
}

impl Stretch<'_> {
    fn length(&self) -> Index {
        (&self.steps.count - &self.first).minimum(&self.side.into())
    }

    fn write(&self, out: &mut Writer<'_>) {
        let corner = [self.first.clone(), self.first.clone()];
        spread(Index::ONE, Mapping::Blocks, out, |out, _| {
            self.tile(corner.clone(), [true; 2], out)
        });
        let [down, across] = [0, 1].map(|axis| self.nest.shape[axis].ceil_div(&self.side.into()));
        spread(down.maximum(&across) * 2, Mapping::Blocks, out, |out, number| {
            let start = Index::from(out.index(Type::U64, number.floor_div(&2.into()))) * self.side;
            let on_diagonal = out.bind(Type::Bool, Rvalue::IsZero(&start - &self.first));
            let is_apart = out.not(on_diagonal.into());
            for axis in (0..2).filter(|&axis| self.is_needed(axis)) {
                let mut corner = corner.clone();
                corner[1 - axis] = start.clone();
                let is_own = out
                    .bind(Type::Bool, Rvalue::IsZero(number.floor_mod(&2.into()) - axis as i128));
                let runs = out.and(is_apart, is_own.into());
                let tile = out.nested(|out| self.tile(corner, [axis == 0, axis == 1], out));
                out.guard(runs, tile);
            }
        });
        for sides in AWAY {
            self.steps.updates[&sides].iter().for_each(|update| self.rest(update, sides, out));
        }
    }

    /// Whether the tiles that hold the stretch along `axis` have anything to do.
    fn is_needed(&self, axis: usize) -> bool {
        let changes = |(sides, all): (&Sides, &Vec<_>)| sides[1 - axis] != Equal && !all.is_empty();
        self.steps.updates.iter().any(changes) || self.lines.keys().any(|it| it.axis == axis)
    }

    /// Takes the elements on these sides of the stretch through it.
    fn rest(&self, update: &Update<'_>, sides: Sides, out: &mut Writer<'_>) {
        let end = &self.first + self.side;
        let starts = sides.map(|it| if it == Less { Index::ZERO } else { end.clone() });
        let counts = [0, 1].map(|axis| match sides[axis] {
            Less => self.first.minimum(&self.nest.shape[axis]),
            _ => &self.nest.shape[axis] - &end,
        });
        let (moving, fixed): (Vec<_>, Vec<_>) =
            update.guards.iter().cloned().partition(|it| it.mentions(self.nest.cube[2]));
        out.sweep(&counts, Vec::new(), &|out, index| {
            let at = |step| [&starts[0] + &index[0], &starts[1] + &index[1], &self.first + step];
            only_if(self.at(&fixed, &at(Index::ZERO)), out, |out| {
                out.repeat("pivot", self.length(), Mapping::Serial, |out, step| {
                    self.update(update, &moving, &at(step), None, out)
                })
            })
        });
    }

    fn at(&self, indices: &[Index], point: &[Index; 3]) -> Vec<Index> {
        let value = |var| Some(point[self.nest.cube.iter().position(|&it| it == var)?].clone());
        indices.iter().map(|it| it.substitute(&value)).collect()
    }

    fn inside(&self, point: &[Index]) -> Vec<Index> {
        self.nest.shape.iter().zip(point).map(|(extent, at)| extent - 1 - at).collect()
    }

    fn tile(&self, corner: [Index; 2], holds: [bool; 2], out: &mut Writer<'_>) {
        let (side, shared) = (Index::from(self.side), Space::Shared);
        let arrays = self.nest.arrays.iter();
        let arrays =
            arrays.map(|&it| (it, like(it, vec![side.clone(), &side + 1], shared, out))).collect();
        let lines = self.lines.keys().filter(|it| holds[it.axis]);
        let lines =
            lines.map(|&it| (it, like(it.array, vec![side.clone()], shared, out))).collect();
        let tile = Tile { corner, holds, arrays, lines };
        let each_element = |out: &mut Writer<'_>, visit: &dyn Fn(&mut Writer<'_>, Vec<Index>)| {
            spread(&side * &side, Mapping::Threads, out, |out, number| {
                let [row, column] = &tile.corner;
                let element = vec![row + number.floor_div(&side), column + number.floor_mod(&side)];
                only_if(self.inside(&element), out, |out| visit(out, element))
            })
        };
        let copy = |is_back: bool, out: &mut Writer<'_>| {
            each_element(out, &|out, index| {
                for &array in &self.nest.arrays {
                    let mut ends =
                        [Access { array, index: index.clone() }, tile.cell(array, &index)];
                    ends.rotate_left(is_back.into());
                    let value = out.load(ends[0].clone());
                    out.store(ends[1].clone(), value);
                }
            })
        };
        copy(false, out);
        out.repeat("pivot", self.length(), Mapping::Serial, |out, step| {
            let k = &self.first + step;
            let line = |axis: usize, kinds: &[Sides], place: Index, out: &mut Writer<'_>| {
                let mut point = [k.clone(), k.clone(), k.clone()];
                point[1 - axis] = place;
                only_if(self.inside(&point), out, |out| self.element(&tile, kinds, &point, out))
            };
            if holds == [true; 2] {
                spread(Index::ONE, Mapping::Threads, out, |out, _| {
                    line(0, &[[Equal; 2]], k.clone(), out)
                });
            }
            let axes = Vec::from_iter((0..2).filter(|&axis| holds[axis]));
            spread(&side * axes.len() as i128, Mapping::Threads, out, |out, number| {
                for (turn, &axis) in (0..).zip(&axes) {
                    let kinds =
                        [Less, Greater].map(|it| if axis == 0 { [Equal, it] } else { [it, Equal] });
                    let place = &tile.corner[1 - axis] + number.floor_mod(&side);
                    let is_own =
                        compared(&number.floor_div(&side), Equal, &Index::from(turn as i128));
                    only_if(is_own, out, |out| line(axis, &kinds, place, out));
                }
            });
            each_element(out, &|out, element| {
                self.element(
                    &tile,
                    &AWAY,
                    &[element[0].clone(), element[1].clone(), k.clone()],
                    out,
                )
            });
        });
        copy(true, out);
    }

    /// Takes an element of a tile through one step if it is of one of these `kinds`, and keeps it for
    /// the lines on which it lies.
    fn element(&self, tile: &Tile, kinds: &[Sides], point: &[Index; 3], out: &mut Writer<'_>) {
        for sides in kinds {
            let own: BTreeSet<_> = tile.lines.keys().filter(|it| sides[it.axis] == Equal).collect();
            let keep = |is_new: bool, out: &mut Writer<'_>| {
                for &line in own.iter().filter(|it| it.is_new == is_new) {
                    let (value, along) = (out.load(tile.cell(line.array, point)), 1 - line.axis);
                    out.store(self.kept(line, along, point, None), value);
                    let index = vec![&point[along] - &tile.corner[along]];
                    out.store(Access { array: tile.lines[line], index }, value);
                }
            };
            let updates = &self.steps.updates[sides];
            if !own.is_empty() || !updates.is_empty() {
                let is_so = (0..2).flat_map(|axis| compared(&point[axis], sides[axis], &point[2]));
                only_if(is_so.collect(), out, |out| {
                    keep(false, out);
                    updates
                        .iter()
                        .for_each(|it| self.update(it, &it.guards, point, Some(tile), out));
                    keep(true, out);
                });
            }
        }
    }

    /// Where `line` has its element at one of the coordinates of `point`.
    fn kept(&self, line: &Line, along: usize, point: &[Index; 3], tile: Option<&Tile>) -> Access {
        let across = 1 - line.axis;
        match tile.filter(|it| it.holds[line.axis] && (along == across || it.holds[across])) {
            Some(tile) => Access {
                array: tile.lines[line],
                index: vec![&point[along] - &tile.corner[across]],
            },
            None => Access {
                array: self.lines[line],
                index: vec![&point[2] - &self.first, point[along].clone()],
            },
        }
    }

    fn update(
        &self,
        update: &Update<'_>,
        guards: &[Index],
        point: &[Index; 3],
        tile: Option<&Tile>,
        out: &mut Writer<'_>,
    ) {
        let (mut code, mut renaming) = (update.piece.code.clone(), Renaming::default());
        walk_mut(&mut code, &mut |stmt| {
            let read = if let StmtKind::Load { var, .. } = stmt.kind {
                update.reads.get(&var)
            } else {
                None
            };
            if let Some(access) =
                access_of_mut(stmt).filter(|it| self.nest.arrays.contains(&it.array))
            {
                *access = match (read, tile) {
                    (Some((line, along)), _) => self.kept(line, *along, point, tile),
                    (None, Some(tile)) => tile.cell(access.array, point),
                    (None, None) => Access { array: access.array, index: point[..2].to_vec() },
                };
            }
        });
        for (var, counter) in &update.piece.counters {
            renaming.set(*var, self.at(std::slice::from_ref(counter), point).remove(0));
        }
        only_if(self.at(guards, point), out, |out| renaming.copy(&code, out.program, out.block));
    }
}
