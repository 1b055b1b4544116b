//! Cuts two serial loops into tiles, and runs those as wavefronts with a block for each. A block goes
//! through the fronts of its tile with what it reads in shared memory.
//!
//! ```text
//! for i in 1..M {                                  for front, for each tile of it {           block
//!     for j in 1..N {                      =>          let t = the tile of a, with its edges;
//!         a[[i, j]] = a[[i - 1, j]] + ..;              for step, for each point of it { t[..] = ..; }
//!                                                  the tile of a = t;
//! }   }                                            }
//! ```
//!
//! It is right if every array that the loops write is touched only at constant distances from one
//! place that follows both counters, and no distance goes forwards in one loop and backwards in the other.

use nestrel_dsl::ir::*;

use crate::analysis::band::band;
use crate::analysis::effects::{Effects, access_of, access_of_mut, contains, is_loop};
use crate::analysis::facts::Facts;
use crate::edit::{Renaming, Writer, unroll};

const SIDE: i128 = 64;
/// How far apart the accesses to an array may lie, and the most bytes of all arrays for one point.
const MAX_REACH: i128 = 4;
const MAX_BYTES: usize = 12;

/// The accesses to one array: each to where `first` is at a point that lies some steps further on.
struct Window {
    first: Access,
    follows: [bool; 2],
    /// For each subscript, the loop that moves it and by how much.
    slopes: Vec<Option<(usize, i128)>>,
    reads: Vec<[i128; 2]>,
    written: Option<[i128; 2]>,
    /// Whether every point stores.
    is_filled: bool,
}

impl Window {
    fn of(array: ArrayId, loops: [&Loop; 2], inner: &Effects) -> Option<Self> {
        let (body, mut accesses) = (&loops[1].body, Vec::new());
        walk(body, &mut |stmt| {
            accesses.extend(access_of(stmt).filter(|it| it.0.array == array).map(|it| (stmt, it)))
        });
        let first = accesses[0].1.0.clone();
        let slope = |index: &Index| {
            let [down, across] = loops.map(|each| index.linear_in(each.var)?.0.as_constant());
            (!index.any_var(&|var| inner.defines.contains(&var))).then_some(())?;
            match (down?, across?) {
                (0, 0) => Some(None),
                (slope @ (1 | -1), 0) => Some(Some((0, slope))),
                (0, slope @ (1 | -1)) => Some(Some((1, slope))),
                _ => None,
            }
        };
        let slopes: Vec<_> = first.index.iter().map(slope).collect::<Option<_>>()?;
        let moved = [0, 1].map(|level| slopes.iter().flatten().filter(|it| it.0 == level).count());
        (moved != [0, 0] && moved.iter().all(|&it| it <= 1)).then_some(())?;
        let mut window = Self {
            first,
            follows: moved.map(|it| it == 1),
            slopes,
            reads: Vec::new(),
            written: None,
            is_filled: false,
        };
        for (stmt, (access, writes)) in accesses {
            let steps = window.steps_to(access)?;
            match stmt.kind {
                StmtKind::Load { .. } if !window.reads.contains(&steps) => window.reads.push(steps),
                StmtKind::Load { .. } => {}
                StmtKind::Store { .. } if *window.written.get_or_insert(steps) == steps => {}
                _ => return None,
            }
            window.is_filled |= writes && body.iter().any(|top| std::ptr::eq(top, stmt));
        }
        Some(window)
    }

    fn steps_to(&self, access: &Access) -> Option<[i128; 2]> {
        let mut steps = [0, 0];
        for ((own, first), slope) in access.index.iter().zip(&self.first.index).zip(&self.slopes) {
            let gap = (own - first).as_constant().filter(|gap| gap.abs() <= MAX_REACH)?;
            match slope {
                Some((level, slope)) => steps[*level] = gap * slope,
                None => (gap == 0).then_some(())?,
            }
        }
        Some(steps)
    }

    fn can_be_tiled(&self) -> bool {
        let Some([down, across]) = self.written else { return true };
        self.follows == [true; 2] && self.reads.iter().all(|[i, j]| (i - down) * (j - across) >= 0)
    }

    /// The least steps of any access, and the extents of the tile.
    fn extent(&self) -> ([i128; 2], [i128; 2]) {
        let all = |level: usize| self.reads.iter().chain(&self.written).map(move |it| it[level]);
        let least = [0, 1].map(|level| all(level).min().unwrap_or(0));
        let extent = |level: usize| {
            if self.follows[level] {
                SIDE + all(level).max().unwrap_or(0) - least[level]
            } else {
                1
            }
        };
        // With an even pitch, the cells of a front lie in different banks.
        (least, [extent(0), extent(1) + i128::from(self.follows == [true; 2]) * (extent(1) % 2)])
    }

    fn cell(&self, tile: ArrayId, point: &[Index; 2], steps: [i128; 2]) -> Access {
        let place = |level: usize| {
            if self.follows[level] {
                &point[level] + (steps[level] - self.extent().0[level])
            } else {
                Index::ZERO
            }
        };
        Access { array: tile, index: vec![place(0), place(1)] }
    }

    /// The boxes of places, each from its first and with its extents, whose elements a tile reads
    /// before it writes them.
    fn needed(&self) -> Vec<([i128; 2], [i128; 2])> {
        let mut boxes = Vec::new();
        for &steps in &self.reads {
            let back = self
                .written
                .filter(|_| self.is_filled)
                .map(|written| [written[0] - steps[0], written[1] - steps[1]]);
            match back.filter(|it| it[0] > 0 || it[1] > 0) {
                Some([down, across]) => {
                    boxes.extend([(steps, [down, SIDE]), (steps, [SIDE, across])])
                }
                None => boxes.push((steps, self.follows.map(|it| if it { SIDE } else { 1 }))),
            }
        }
        boxes.retain(|it| !it.1.contains(&0));
        boxes
    }
}

/// The wavefronts of tiles for the nest `stmt`, if it is large and can have them.
pub fn write(stmt: &Stmt, program: &mut Program, facts: &Facts) -> Option<Block> {
    let is_held = |each: &Loop, _: &[&Loop]| {
        each.mapping == Mapping::Serial && each.hints == Hints::default()
    };
    let [outer, inner] = band(stmt, is_held)[..] else { return None };
    let effects = Effects::of(&inner.body, program);
    let is_array = |kind: &StmtKind| matches!(kind, StmtKind::Alloc(it) if program[*it].rank() > 0 || program[*it].space != Space::Unplaced);
    let is_large = [outer, inner]
        .iter()
        .all(|each| facts.estimate(&each.count) >= 2.0 * SIDE as f64 && facts.proves(&each.count));
    let is_plain =
        !contains(&inner.body, &|kind| is_loop(kind) || is_array(kind)) && !effects.waits;
    (is_large && is_plain && !inner.count.mentions(outer.var) && !effects.writes.is_empty())
        .then_some(())?;
    let (mut windows, mut bytes) = (Vec::new(), 0);
    for &array in effects.writes.iter().chain(effects.reads.difference(&effects.writes)) {
        let window = Window::of(array, [outer, inner], &effects).filter(Window::can_be_tiled);
        (window.is_some() || !effects.writes.contains(&array)).then_some(())?;
        if let Some(window) = window.filter(|it| !it.reads.is_empty()) {
            let own = if window.follows == [true; 2] { program[array].ty.bytes() } else { 0 };
            bytes += own;
            windows.extend((own == 0 || bytes <= MAX_BYTES).then_some(window));
        }
    }

    let [rows, columns] = [outer, inner].map(|each| each.count.ceil_div(&SIDE.into()));
    let mut nest = Block::new();
    Writer::new(program, &mut nest, stmt.at).repeat(
        "wavefront",
        &rows + &columns - 1,
        Mapping::Serial,
        |out, front| {
            let first = (&front - &columns + 1).maximum(&Index::ZERO);
            out.repeat(
                &outer.name,
                rows.minimum(&(&front + 1)) - &first,
                Mapping::Parallel,
                |out, tile| {
                    let row = out.index(
                        Type::U64,
                        (first + tile).minimum(&facts.counter_range(&rows).max.into()),
                    );
                    let column = (front - Index::from(row)).maximum(&Index::ZERO);
                    let corner =
                        [row, out.index(Type::U64, column)].map(|it| Index::from(it) * SIDE);
                    let loops = [outer, inner];
                    let extents = [0, 1].map(|level| {
                        let left = &loops[level].count - &corner[level];
                        let extent = left.minimum(&SIDE.into()).maximum(&Index::ZERO);
                        Index::from(out.index(Type::U32, extent))
                    });
                    Tile { loops, corner, extents }.write(&windows, out);
                },
            );
            out.ask(Hints { mapping: Some(Mapping::Blocks), ..Hints::default() });
        },
    );
    Some(nest)
}

struct Tile<'a> {
    loops: [&'a Loop; 2],
    corner: [Index; 2],
    extents: [Index; 2],
}

impl Tile<'_> {
    /// The counters at a point of the tile, and what is at least zero if the loops reach it.
    fn counters(&self, point: &[Index; 2], steps: [i128; 2]) -> (Renaming, [Index; 2]) {
        let mut renaming = Renaming::default();
        (0..2).for_each(|level| {
            renaming.set(self.loops[level].var, &self.corner[level] + &point[level] + steps[level])
        });
        (renaming, [0, 1].map(|level| &self.extents[level] - 1 - &point[level]))
    }

    /// The point with this `number` in a box of these `extents`. Neighbours follow the array's last axis.
    fn point(window: &Window, extents: [i128; 2], number: &Index) -> [Index; 2] {
        let fast = window.slopes.last().copied().flatten().map_or(1, |it| it.0);
        let mut point =
            [number.floor_div(&extents[fast].into()), number.floor_mod(&extents[fast].into())];
        point.rotate_left(1 - fast);
        point
    }

    /// The element that lies so many `steps` from a point of a box, and whether both exist.
    fn element(
        &self,
        window: &Window,
        (steps, extents): ([i128; 2], [i128; 2]),
        point: &[Index; 2],
        out: &mut Writer<'_>,
    ) -> (Access, Value) {
        let ((renaming, reached), array) = (self.counters(point, steps), window.first.array);
        let index: Vec<_> = window.first.index.iter().map(|it| renaming.index(it)).collect();
        let extents = extents.map(Index::from);
        let bounds = index.iter().zip(&out.program[array].shape).chain(point.iter().zip(&extents));
        let bounds = bounds.flat_map(|(index, extent)| [index.clone(), extent - 1 - index]);
        let bounds = Vec::from_iter(bounds.chain(reached));
        (Access { array, index }, out.all_non_negative(bounds))
    }

    fn write(&self, windows: &[Window], out: &mut Writer<'_>) {
        let (mut tiles, mut boxes) = (Vec::new(), Vec::new());
        for window in windows {
            let Array { name, ty, .. } = out.program[window.first.array].clone();
            let shape = window.extent().1.map(Index::from).into();
            let tile = out.alloc(Array::temporary(name, ty, shape, Space::Shared));
            boxes.extend(
                window.needed().into_iter().map(|it| (it.1[0] * it.1[1], window, tile, it)),
            );
            tiles.push(tile);
        }
        // Boxes of one size are read together, so that their loads wait at the same time. Where they
        // overlap, the first has the element.
        boxes.sort_by_key(|it| it.0);
        for alike in boxes.chunk_by(|a, b| a.0 == b.0) {
            out.repeat("element", alike[0].0.into(), Mapping::Parallel, |out, number| {
                let mut stores = Block::new();
                for (at, &(_, window, tile, place)) in alike.iter().enumerate() {
                    let point = Self::point(window, place.1, &number);
                    let (from, mut mask) = self.element(window, place, &point, out);
                    for &(.., other) in alike[..at].iter().filter(|it| it.2 == tile) {
                        let there =
                            [0, 1].map(|level| &point[level] + (place.0[level] - other.0[level]));
                        let is_read = self.element(window, other, &there, out).1;
                        let is_new = out.not(is_read);
                        mask = out.and(mask, is_new);
                    }
                    let var = out.program.new_var(out.program[tile].ty);
                    out.push(StmtKind::Load { var, from, mask });
                    let keep =
                        out.nested(|out| out.store(window.cell(tile, &point, place.0), var.into()));
                    stores.extend(out.nested(|out| out.guard(mask, keep)));
                }
                out.block.extend(stores);
            });
        }
        out.repeat("wavefront", (2 * SIDE).into(), Mapping::Serial, |out, step| {
            out.repeat(&self.loops[0].name, SIDE.into(), Mapping::Parallel, |out, row| {
                let point = [row.clone(), step - row];
                let (mut renaming, reached) = self.counters(&point, [0, 0]);
                let runs = out.all_non_negative([point[1].clone()].into_iter().chain(reached));
                let mut body = self.loops[1].body.clone();
                redirect(&mut body, &|access| {
                    let (window, &tile) =
                        windows.iter().zip(&tiles).find(|it| it.0.first.array == access.array)?;
                    Some((window.cell(tile, &point, window.steps_to(access)?), window.is_filled))
                });
                let body = out.nested(|out| renaming.copy(&body, out.program, out.block));
                out.guard(runs, body);
            });
            out.ask(Hints { mapping: Some(Mapping::Threads), ..Hints::default() });
        });
        // The steps' places in the tile then differ by constants.
        if let Some(Stmt { kind: StmtKind::For(steps), .. }) = out.block.pop() {
            unroll::by(&steps, SIDE / 2, out);
        }
        for (window, &tile) in windows.iter().zip(&tiles) {
            let Some(steps) = window.written.filter(|_| window.is_filled) else { continue };
            out.repeat("element", (SIDE * SIDE).into(), Mapping::Parallel, |out, number| {
                let point = Self::point(window, [SIDE; 2], &number);
                let (element, exists) = self.element(window, (steps, [SIDE; 2]), &point, out);
                let store = out.nested(|out| {
                    let value = out.load(window.cell(tile, &point, steps));
                    out.store(element, value);
                });
                out.guard(exists, store);
            });
        }
    }
}

/// Makes each access use its `cell`. A store goes to the array too, unless that is copied back.
fn redirect(block: &mut Block, cell: &dyn Fn(&Access) -> Option<(Access, bool)>) {
    for mut stmt in std::mem::take(block) {
        stmt.blocks_mut().for_each(|inner| redirect(inner, cell));
        if let Some(((cell, is_copied), writes)) =
            access_of(&stmt).and_then(|(access, writes)| Some((cell(access)?, writes)))
        {
            block.extend((writes && !is_copied).then(|| stmt.clone()));
            access_of_mut(&mut stmt).into_iter().for_each(|access| *access = cell.clone());
        }
        block.push(stmt);
    }
}

#[cfg(test)]
mod tests {
    use crate::loops::skew;
    use crate::testing::only_where_right;

    #[test]
    fn no_distance_goes_both_ways() {
        let text = "
            fn f<N>(a: [i32; N, N])
              for i < N - 2
                for j < N - 2
                  above = a[i, j + 1]
                  left = a[i + 1, j]
                  both: i32 = Xor(above, left)
                  a[i + 1, j + 1] = both";
        let misses = [("a[i, j + 1]", "a[i, j + 2]"), ("a[i + 1, j]\n", "a[j, i]\n")];
        only_where_right(text, &[skew::run], "Shared", &misses);
    }
}
