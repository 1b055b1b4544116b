//! Runs the rest of the nest for each of a thread's sums.

use nestrel_dsl::ir::*;

use super::kernel::{Corner, Kernel};
use super::staging::Staging;
use crate::analysis::effects::Effects;
use crate::edit::jam::lockstep;
use crate::edit::{Renaming, Writer};
use crate::lower::tiles::sums::Sums;
use crate::plan::product::factor;
use crate::plan::product::tiling::Unit;
use crate::raise::contraction::piece::{Piece, Point, divide, locate, masked, points, renaming};

/// So many results load what they need before the first of them is stored.
const BATCH: usize = 32;
/// The bytes of one row that a thread should store together, which fill a sector with three others.
const STORE_BYTES: usize = 8;

/// Zero times any of them is zero.
pub fn are_finite(values: &[Value], out: &mut Writer<'_>) -> Value {
    let (ty, zero) = (values[0].ty(), Value::from(Scalar::zero(values[0].ty())));
    let mut probe = |some: &[Value]| {
        some.iter().fold(zero, |probe, &value| out.op(ty, Op::Fma, &[value, zero, probe]))
    };
    let probes: Vec<_> = values.chunks(values.len().div_ceil(4)).map(&mut probe).collect();
    let all = probe(&probes);
    out.op(Type::Bool, Op::Eq, &[all, zero])
}

impl Kernel<'_> {
    pub fn epilogue(
        &self,
        mut sums: Sums<Value>,
        corner: &Corner,
        staging: Option<&Staging<'_>>,
        out: &mut Writer<'_>,
    ) {
        // All lanes take part in a shuffle, so it cannot follow a test of one thread's sums.
        if self.product.in_order.is_some() && staging.is_none() {
            self.lengthen_runs(&mut sums, out);
        }
        let usual = out.nested(|out| match staging {
            Some(staging) => self.staged(staging, &sums, corner, out),
            None => self.direct(&sums, corner, out),
        });
        let Some(nest) = &self.product.in_order else { return out.block.extend(usual) };
        let scales = self.scales(&sums, corner, out);
        let mut condition = are_finite(&[sums.cells.concat(), scales].concat(), out);
        if staging.is_some() {
            let (var, value) = (out.program.new_var(Type::U32), out.not(condition));
            let value = out.op(Type::U32, Op::Cast, &[value]);
            out.push(StmtKind::Shuffle {
                var,
                mode: ShuffleMode::Ballot,
                value,
                lane: Index::ZERO,
            });
            condition = out.non_negative(-Index::from(var));
        }
        let otherwise = out.nested(|out| self.in_order(nest, &sums, corner, out));
        out.push(StmtKind::If { condition, then: usual, otherwise });
    }

    /// Each thread stores its own results.
    fn direct(&self, sums: &Sums<Value>, corner: &Corner, out: &mut Writer<'_>) {
        // Behind its own branch, each result would be computed alone, with nothing to hide latency.
        let room = [0, 1]
            .map(|side| &self.product.extents()[side] - &corner.start[side] - self.plan.tile[side]);
        let condition = out.all_non_negative(room);
        let [then, otherwise] = [true, false]
            .map(|is_whole| out.nested(|out| self.results(sums.clone(), corner, is_whole, out)));
        out.push(StmtKind::If { condition, then, otherwise });
    }

    /// The distinct scales of the thread's sums.
    fn scales(&self, sums: &Sums<Value>, corner: &Corner, out: &mut Writer<'_>) -> Vec<Value> {
        let Some(Piece { axes, code }) = &self.product.scale else { return Vec::new() };
        let (code, scale) = factor::value(code);
        // A position past the edge repeats the last, so that a scale of one side is loaded once.
        let [rows, columns] = [0, 1].map(|side| -> Vec<_> {
            let last = points(&axes[side]) - 1;
            let positions =
                sums.patterns[side].all().into_iter().map(|at| &corner.start[side] + at);
            positions.map(|at| self.place(&axes[side], at.minimum(&last), 1, out).0).collect()
        });
        let pairs = rows.iter().flat_map(|row| columns.iter().map(move |column| (row, column)));
        let mut lanes: Vec<_> =
            pairs.map(|(row, column)| renaming([&corner.batch, row, column])).collect();
        lockstep(code, &mut lanes, out.program, out.block);
        let mut scales: Vec<_> = lanes.iter().map(|lane| lane.value(scale, out)).collect();
        scales.sort();
        scales.dedup();
        scales
    }

    /// Gives each thread neighbouring columns to store together, and says how many.
    fn lengthen_runs(&self, sums: &mut Sums<Value>, out: &mut Writer<'_>) -> i128 {
        let divides =
            |run: i128| self.product.epilogue.last_axis(1).1.exact_div(&run.into()).is_some();
        let writes = Effects::of(&self.product.epilogue.code, out.program).writes;
        let narrowest =
            writes.iter().map(|&array| out.program[array].ty.bytes()).min().unwrap_or(4);
        let wanted = STORE_BYTES / narrowest;
        while let run @ ..8 = sums.patterns[1].digits[1].0
            && self.plan.unit != Unit::Thread
            && run < wanted as i128
            && divides(2 * run)
            && sums.patterns[1].digits[0].0 % 2 == 0
        {
            sums.exchange(&self.lane_bits, out);
        }
        Some(sums.patterns[1].digits[1].0).filter(|&run| divides(run)).unwrap_or(1)
    }

    /// Finishes the sums. Unless the tile `is_whole`, some lie outside.
    fn results(
        &self,
        mut sums: Sums<Value>,
        corner: &Corner,
        is_whole: bool,
        out: &mut Writer<'_>,
    ) {
        let run = self.lengthen_runs(&mut sums, out);
        let Piece { axes, code } = &self.product.epilogue;
        let writes = Effects::of(code, out.program).writes;
        let straight = code.iter().take_while(|stmt| {
            stmt.blocks().next().is_none()
                && Effects::of_stmt(stmt, out.program).writes.is_disjoint(&writes)
        });
        let (head, tail) = code.split_at(straight.count());
        let (head, inside) = masked(head, out.program);
        let [rows, columns] = [(0, 1), (1, run)].map(|(side, run)| -> Vec<_> {
            let positions = sums.patterns[side].all().into_iter().step_by(run as usize);
            positions
                .map(|at| self.place(&axes[side], &corner.start[side] + at, run, out))
                .collect()
        });
        let mut runs = Vec::new();
        for (number, column) in columns.iter().enumerate() {
            for (row, values) in rows.iter().zip(&sums.cells) {
                runs.push((row, column, &values[number * run as usize..][..run as usize]));
            }
        }
        for batch in runs.chunks(BATCH / run as usize) {
            let mut stores = Vec::new();
            for &((row, in_rows), (column, in_columns), values) in batch {
                let exists = if is_whole { Value::TRUE } else { out.and(*in_rows, *in_columns) };
                let lane = |(step, &value): (i128, &Value)| {
                    let (mut lane, (var, at)) =
                        (renaming([&corner.batch, row, column]), &column[column.len() - 1]);
                    lane.set(*var, at + step);
                    lane.set(inside, exists.into());
                    value
                        .as_var()
                        .into_iter()
                        .for_each(|value| lane.set(self.product.sums[0], value.into()));
                    lane
                };
                let mut lanes: Vec<Renaming> = (0..).zip(values).map(lane).collect();
                lockstep(&head, &mut lanes, out.program, out.block);
                stores.push((
                    exists,
                    out.nested(|out| lockstep(tail, &mut lanes, out.program, out.block)),
                ));
            }
            stores.into_iter().for_each(|(exists, stores)| out.guard(exists, stores));
        }
    }

    /// The point with this number, and whether there is one.
    fn place(
        &self,
        axes: &[(Var, Index)],
        number: Index,
        run: i128,
        out: &mut Writer<'_>,
    ) -> (Point, Value) {
        (locate(axes, &number, run, self.facts, out), out.non_negative(points(axes) - 1 - number))
    }

    /// Computes each of the thread's results afresh, as the nest was written.
    fn in_order(&self, nest: &Piece, sums: &Sums<Value>, corner: &Corner, out: &mut Writer<'_>) {
        let [rows, columns] = &sums.patterns;
        out.repeat(
            "result",
            (rows.len() * columns.len()).into(),
            Mapping::Serial,
            |out, number| {
                let numbers = divide(number, columns.len().into(), Type::U32, out);
                let [(row, in_rows), (column, in_columns)] = [0, 1].map(|side| {
                    self.place(
                        &nest.axes[side],
                        &corner.start[side] + sums.patterns[side].at(&numbers[side]),
                        1,
                        out,
                    )
                });
                let exists = out.and(in_rows, in_columns);
                let mut renaming = renaming([&corner.batch, &row, &column]);
                let result = out.nested(|out| renaming.copy(&nest.code, out.program, out.block));
                out.guard(exists, result);
            },
        );
        if let Some(Stmt { kind: StmtKind::For(each), .. }) = out.block.last_mut() {
            each.hints.seldom = true;
        }
    }
}
