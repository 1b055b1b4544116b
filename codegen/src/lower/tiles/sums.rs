//! The sums of a tile that one thread holds.

use nestrel_dsl::ir::*;

use crate::edit::Writer;

/// Positions along one side of a tile: the start plus a multiple of each stride.
#[derive(Clone)]
pub struct Pattern {
    pub start: Index,
    /// A count and a stride each, the fastest last.
    pub digits: [(i128, i128); 2],
}

/// What one thread holds for each of its rows and columns.
#[derive(Clone)]
pub struct Sums<T> {
    pub patterns: [Pattern; 2],
    pub cells: Vec<Vec<T>>,
}

impl Pattern {
    pub fn len(&self) -> i128 {
        self.digits[0].0 * self.digits[1].0
    }

    pub fn at(&self, number: &Index) -> Index {
        let [(_, far), (count, near)] = self.digits;
        &self.start + number.floor_div(&count.into()) * far + number.floor_mod(&count.into()) * near
    }

    pub fn all(&self) -> Vec<Index> {
        (0..self.len()).map(|number| self.at(&number.into())).collect()
    }
}

impl<T> Sums<T> {
    pub fn map<U>(&self, mut change: impl FnMut(&T) -> U) -> Sums<U> {
        let cells = self.cells.iter().map(|row| row.iter().map(&mut change).collect()).collect();
        Sums { patterns: self.patterns.clone(), cells }
    }
}

impl Sums<Access> {
    /// Loads the sums, and stores what `work` makes of them.
    pub fn change(
        &self,
        out: &mut Writer<'_>,
        work: impl FnOnce(&mut Sums<Value>, &mut Writer<'_>),
    ) {
        let mut values = self.map(|cell| out.load(cell.clone()));
        work(&mut values, out);
        for (cell, &value) in self.cells.iter().flatten().zip(values.cells.iter().flatten()) {
            out.store(cell.clone(), value);
        }
    }
}

/// Appends `op` with the sums after its other values, and makes its results the sums.
pub fn update(mut tile: TileStmt, sums: Vec<&mut Value>, out: &mut Writer<'_>) {
    for sum in sums {
        let result = out.program.new_var(sum.ty());
        tile.values.push(std::mem::replace(sum, result.into()));
        tile.results.push(result);
    }
    out.push(StmtKind::Tile(tile.into()));
}

/// The sums of 16 rows in fours, in the order of the tensor cores.
pub fn quads(rows: &mut [Vec<Value>]) -> impl Iterator<Item = Vec<&mut Value>> {
    let (upper, lower) = rows.split_at_mut(1);
    let pairs = upper[0].chunks_mut(2).zip(lower[0].chunks_mut(2));
    pairs.map(|(upper, lower)| upper.iter_mut().chain(lower).collect())
}

impl Sums<Value> {
    /// Swaps sums between pairs of lanes, so that each has runs of columns twice as long.
    pub fn exchange(&mut self, lane_bits: &[Index; 2], out: &mut Writer<'_>) {
        let pattern = &mut self.patterns[1];
        let [(count, far), (run, _)] = pattern.digits;
        let bit = lane_bits[run as usize / 4].clone();
        pattern.start = &pattern.start + &bit * (far - run);
        pattern.digits = [(count / 2, 2 * far), (2 * run, 1)];
        let (is_second, ty) = (out.non_negative(bit - 1), self.cells[0][0].ty());
        for pair in self.cells.iter_mut().flat_map(|row| row.chunks_mut(2 * run as usize)) {
            let (first, second) = pair.split_at_mut(run as usize);
            for (a, b) in first.iter_mut().zip(second) {
                let (var, value) =
                    (out.program.new_var(ty), out.op(ty, Op::Select, &[is_second, *a, *b]));
                out.push(StmtKind::Shuffle {
                    var,
                    mode: ShuffleMode::Xor,
                    value,
                    lane: (run / 2).into(),
                });
                *a = out.op(ty, Op::Select, &[is_second, var.into(), *a]);
                *b = out.op(ty, Op::Select, &[is_second, *b, var.into()]);
            }
        }
    }
}
