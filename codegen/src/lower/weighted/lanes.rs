//! The loop over the keys without tensor cores. A few lanes share each key, with a run of its elements
//! each, and hold the same run of every row. Each such crew of lanes keeps states of its own, which
//! are merged at the end.

use nestrel_dsl::ir::*;

use super::weights::{State, arithmetic, base, float, shrink, weight};
use super::{Kernel, Seat};
use crate::edit::Writer;
use crate::lower::tiles::sums::Pattern;
use crate::lower::tiles::{Shape, across};
use crate::machine::WARP;
use crate::plan::weighted::{Plan, RUN, Unit};
use crate::raise::contraction::piece::divide;
use crate::raise::formula::Substitution;
use crate::raise::formula::write::Scope;

/// The most warps of a block. Neighbours have the same keys, which the first cache then serves.
const WARPS: i128 = 4;

impl Kernel<'_> {
    /// The columns that the threads of a tile have between them.
    pub fn covered_columns(&self) -> i128 {
        if self.plan.unit == Unit::Lanes {
            RUN * Plan::sharers(self.form)
        } else {
            self.plan.columns
        }
    }

    /// The elements of a factor at these `places` along its line, or zero for those beyond its end.
    /// `covered` is the end of the places of all threads.
    pub fn elements(
        &self,
        side: usize,
        at: &Substitution,
        places: &Pattern,
        covered: i128,
        scope: &mut Scope<'_>,
        out: &mut Writer<'_>,
    ) -> Vec<Value> {
        let (var, count) = if side == 2 { self.form.column } else { self.form.depth };
        let (run, mut values) = (gcd(places.digits[1].0, count), Vec::new());
        for first in places.all().into_iter().step_by(run as usize) {
            let (mut inside, mut start) = (Value::TRUE, first.clone());
            if covered > count {
                inside = out.non_negative(-&first + count - 1);
                let runs = first.floor_div(&run.into()).minimum(&(count / run - 1).into());
                start = Index::from(out.index(Type::U32, runs)) * run;
            }
            for step in 0..run {
                let mut at = at.clone();
                at.indices.insert(var, &start + step);
                let value = scope.value(self.form.factors[side], &mut at, out);
                values.push(if covered > count {
                    arithmetic(Op::Select, &[inside, value, float(0.0)], out)
                } else {
                    value
                });
            }
        }
        values
    }

    pub fn by_lanes(&self, seat: &Seat, out: &mut Writer<'_>) -> Shape {
        let tiles = self.layers() * self.row_tiles();
        let warps = if self.facts.estimate(&tiles) > 1024.0 { WARPS } else { 1 };
        let number = &seat.block * warps + &seat.warp;
        let has_work = out.non_negative(&tiles - 1 - &number);
        let work = out.nested(|out| self.one_warp(number, &seat.lane, out));
        out.guard(has_work, work);
        let (blocks, threads) = (tiles.ceil_div(&warps.into()), warps as u32 * WARP);
        Shape { blocks, threads, resident: 0, shared: Vec::new(), maps: Vec::new() }
    }

    fn one_warp(&self, number: Index, lane: &Index, out: &mut Writer<'_>) {
        let (form, sharers, covered) =
            (self.form, Plan::sharers(self.form), self.covered_columns());
        let (crews, tile, mut scope) =
            (i128::from(WARP) / sharers, self.numbered_tile(number, out), form.scope());
        let [crew, member] = divide(lane.clone(), sharers.into(), Type::U32, out);
        // Each load of a crew is of neighbouring elements.
        let [depths, columns] = [1, 2].map(|side| {
            let run = if form.is_wide(side) { RUN / 2 } else { RUN };
            Pattern { start: &member * run, digits: [(RUN / run, run * sharers), (run, 1)] }
        });
        let rows: Vec<_> =
            (0..self.plan.rows).map(|at| self.row(&tile, at.into(), &mut scope, out)).collect();
        let left: Vec<_> = rows
            .iter()
            .map(|row| self.elements(0, &row.at, &depths, covered, &mut scope, out))
            .collect();
        let keys =
            Pattern { start: crew.clone(), digits: [(self.plan.keys / crews, crews), (1, 1)] };
        let all = self.start(rows, RUN, self.span(&tile, lane, out), keys, scope, out);
        out.repeat("step", all.span.steps.clone(), Mapping::Serial, |out, step| {
            let (first, mut scope) = (self.first_key(&all.span, &step, out), all.scope.clone());
            let point = |offset: &Index| {
                let mut at = tile.at.clone();
                at.indices.insert(form.key, self.safe_key(&all.span, &first, offset, out));
                at
            };
            let points: Vec<_> = all.keys.all().iter().map(point).collect();
            let [right, values] = [(1, &depths), (2, &columns)].map(|(side, places)| -> Vec<_> {
                points
                    .iter()
                    .map(|at| self.elements(side, at, places, covered, &mut scope, out))
                    .collect()
            });
            let mut dot = |left: &[Value], right: &[Value]| {
                let first = arithmetic(Op::Mul, &[left[0], right[0]], out);
                let own = left
                    .iter()
                    .zip(right)
                    .skip(1)
                    .fold(first, |sum, (&a, &b)| arithmetic(Op::Fma, &[a, b, sum], out));
                across(Op::Add, own, 0..sharers.ilog2(), out)
            };
            let dots: Vec<Vec<_>> = left
                .iter()
                .map(|left| right.iter().map(|right| dot(left, right)).collect())
                .collect();
            let ((weights, shrinks), mut mixed) =
                (self.weigh(&all, &first, &dots, out), all.mixed(out));
            shrink(&mut mixed, &shrinks, out);
            for (sums, weights) in mixed.iter_mut().zip(&weights) {
                for (&weight, values) in weights.iter().zip(&values) {
                    sums.iter_mut().zip(values).for_each(|(sum, &it)| {
                        *sum = arithmetic(Op::Fma, &[weight, it, *sum], out)
                    });
                }
            }
            all.keep(&mixed, out);
        });
        let others = sharers.ilog2()..WARP.ilog2();
        let merged = |state: &State<Access>| {
            let own = state.map(|cell| out.load(cell.clone()));
            let top = across(Op::Max, own.top, others.clone(), out);
            let share = weight(own.top, base(top, out), all.rate, out);
            let sums = own.map(|&sum| {
                across(
                    Op::Add,
                    arithmetic(Op::Mul, &[sum, share], out),
                    if sum == own.top { 0..0 } else { others.clone() },
                    out,
                )
            });
            State { top, ..sums }
        };
        let states: Vec<_> = all.states.iter().map(merged).collect();
        let patterns =
            [Pattern { start: Index::ZERO, digits: [(self.plan.rows, 1), (1, 1)] }, columns];
        let (leads, results) = (
            out.non_negative(-crew),
            out.nested(|out| self.leave(&tile, &patterns, &all.rows, &states, out)),
        );
        out.guard(leads, results);
    }
}
