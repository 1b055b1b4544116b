//! From the states of rows to their results.

use nestrel_dsl::ir::*;

use super::Kernel;
use super::rows::{Row, Tile};
use super::weights::{State, arithmetic, base, float, weight};
use crate::edit::Writer;
use crate::lower::tiles::sums::Pattern;
use crate::raise::contraction::piece::{Axes, points};
use crate::raise::formula::Substitution;
use crate::raise::formula::write::Scope;
use crate::raise::weighted::Output;

/// Up to this exponent, a rough one is good to a hundredth.
const MAX_ROUGH: f64 = 65_536.0;

impl Kernel<'_> {
    /// Leaves the results of a thread's rows and columns, or their states if there are parts.
    pub fn leave(
        &self,
        tile: &Tile,
        patterns: &[Pattern; 2],
        rows: &[Row],
        states: &[State<Value>],
        out: &mut Writer<'_>,
    ) {
        let Some([tops, sums]) = self.partials else {
            return self.finish(tile, patterns, rows, states, out);
        };
        for (row, state) in rows.iter().zip(states) {
            let (place, first) = (
                &row.number * self.plan.parts + &tile.part,
                &tile.first_column + &patterns[1].start,
            );
            let stores = out.nested(|out| {
                self.by_runs(tile, &patterns[1], out, &mut |run, out| {
                    for (at, column) in run {
                        let index = vec![&place * self.form.column.1 + column];
                        out.store(Access { array: sums, index }, state.mixed[*at]);
                    }
                });
                let stores = out.nested(|out| {
                    for (at, &value) in (0..).zip([&state.top].into_iter().chain(&state.totals)) {
                        let index = vec![&place * (1 + state.totals.len() as i128) + at];
                        out.store(Access { array: tops, index }, value);
                    }
                });
                let leads = out.non_negative(-first);
                out.guard(leads, stores);
            });
            out.guard(row.is_real, stores);
        }
    }

    /// Writes code for each run of a thread's columns, given their numbers and places, where they exist.
    fn by_runs(
        &self,
        tile: &Tile,
        columns: &Pattern,
        out: &mut Writer<'_>,
        write: &mut impl FnMut(&[(usize, Index)], &mut Writer<'_>),
    ) {
        let all: Vec<_> =
            columns.all().into_iter().map(|it| it + &tile.first_column).enumerate().collect();
        for run in all.chunks(gcd(columns.digits[1].0, self.form.column.1) as usize) {
            let code = out.nested(|out| write(run, out));
            let inside = if self.fills_columns() {
                Value::TRUE
            } else {
                out.non_negative(-&run[0].1 + self.form.column.1 - 1)
            };
            out.guard(inside, code);
        }
    }

    fn finish(
        &self,
        tile: &Tile,
        patterns: &[Pattern; 2],
        rows: &[Row],
        states: &[State<Value>],
        out: &mut Writer<'_>,
    ) {
        let (form, mut scope) = (self.form, self.form.scope());
        let (rate, scale) = (
            self.rate(&mut scope, out),
            scope.value(form.scale, &mut Substitution::default(), out),
        );
        let is_clear = self.flag.clone().map_or(Value::TRUE, |flag| {
            let word = out.load(flag);
            out.bind(Type::Bool, Rvalue::IsZero(word.into())).into()
        });
        let mut doubted = Index::ZERO;
        for (number, (row, state)) in rows.iter().zip(states).enumerate() {
            let mut at = row.at.clone();
            at.values.insert(form.top, arithmetic(Op::Mul, &[state.top, scale], out));
            at.values.extend(form.totals.iter().map(|it| it.0).zip(state.totals.iter().copied()));
            let is_trusted =
                self.is_trusted(tile, &patterns[1], state, rate, (&mut scope, &mut at), out);
            let is_trusted = out.and(is_clear, is_trusted);
            let stores = out.nested(|out| {
                let mut scope = scope.clone();
                self.by_runs(tile, &patterns[1], out, &mut |run, out| {
                    let mut points: Vec<_> = run
                        .iter()
                        .map(|(number, column)| {
                            let mut at = at.clone();
                            at.indices.insert(form.column.0, column.clone());
                            at.values.insert(form.mixed.0, state.mixed[*number]);
                            at
                        })
                        .collect();
                    let mut inner = scope.clone();
                    for output in form.outputs.iter().filter(|it| it.has_column) {
                        store(output, output.value, &mut inner, &mut points, out);
                    }
                    if self.fills_columns() {
                        scope = inner;
                    }
                });
                self.store_once(
                    &tile.first_column + &patterns[1].start,
                    |it| it.value,
                    &scope,
                    &at,
                    out,
                );
            });
            let (stands, is_doubted) = (out.and(row.is_real, is_trusted), out.not(is_trusted));
            out.guard(stands, stores);
            let is_doubted = out.and(row.is_real, is_doubted);
            doubted =
                doubted + Index::from(out.op(Type::U8, Op::Cast, &[is_doubted])) * (1 << number);
        }
        self.as_written(tile, patterns, out.index(Type::U32, doubted), out);
    }

    /// Whether every column of every thread exists.
    fn fills_columns(&self) -> bool {
        self.form.column.1 % self.covered_columns() == 0
    }

    fn is_trusted(
        &self,
        tile: &Tile,
        columns: &Pattern,
        state: &State<Value>,
        rate: Value,
        (scope, at): (&mut Scope<'_>, &mut Substitution),
        out: &mut Writer<'_>,
    ) -> Value {
        let form = self.form;
        let mut values = [&state.mixed[..], &state.totals, &[at.values[&form.top], rate]].concat();
        for &scale in &form.scales {
            if !form.formulas.depends(scale, form.column.0) {
                values.push(scope.value(scale, at, out));
                continue;
            }
            for column in columns.all() {
                let mut at = at.clone();
                at.indices.insert(
                    form.column.0,
                    (column + &tile.first_column).minimum(&(form.column.1 - 1).into()),
                );
                values.push(scope.value(scale, &mut at, out));
            }
        }
        let probe = values
            .iter()
            .fold(float(0.0), |probe, &it| arithmetic(Op::Fma, &[it, float(0.0), probe], out));
        let mut is_trusted = out.op(Type::Bool, Op::Eq, &[probe, float(0.0)]);
        if self.is_rough() {
            let exponent = arithmetic(Op::Mul, &[state.top, rate], out);
            let size = arithmetic(Op::Abs, &[exponent], out);
            let is_small = out.op(Type::Bool, Op::Lt, &[size, float(MAX_ROUGH)]);
            is_trusted = out.and(is_trusted, is_small);
        }
        form.doubts.iter().fold(is_trusted, |all, &doubt| {
            let doubt = scope.value(doubt, at, out);
            let is_clear = out.not(doubt);
            out.and(all, is_clear)
        })
    }

    /// Stores what a row has one of, if the thread's `first` column is the row's.
    fn store_once(
        &self,
        first: Index,
        value: fn(&Output) -> Value,
        scope: &Scope<'_>,
        at: &Substitution,
        out: &mut Writer<'_>,
    ) {
        for output in self.form.outputs.iter().filter(|it| !it.has_column) {
            let stores = out.nested(|out| {
                store(output, value(output), &mut scope.clone(), &mut [at.clone()], out)
            });
            let leads = out.non_negative(-&first);
            out.guard(leads, stores);
        }
    }

    /// Computes the thread's results afresh, from the formulas, for each row whose bit is set in `doubted`.
    fn as_written(
        &self,
        tile: &Tile,
        [rows, columns]: &[Pattern; 2],
        doubted: Value,
        out: &mut Writer<'_>,
    ) {
        let (form, count) = (self.form, Index::from(doubted).minimum(&Index::ONE) * rows.len());
        out.repeat("row", count, Mapping::Serial, |out, number| {
            let distance = out.index(Type::U32, number.clone());
            let bits = out.op(Type::U32, Op::Shr, &[doubted, distance]);
            let is_doubted = out.non_negative(Index::from(bits).floor_mod(&2.into()) - 1);
            let again = out.nested(|out| {
                let mut scope = form.scope();
                let mut at = self.row(tile, rows.at(&number), &mut scope, out).at;
                let roots: Vec<_> = form.outputs.iter().map(|it| it.as_written).collect();
                scope.hoist(&roots, form.column.0, &mut at, out);
                self.store_once(
                    &tile.first_column + &columns.start,
                    |it| it.as_written,
                    &scope,
                    &at,
                    out,
                );
                out.repeat("column", columns.len().into(), Mapping::Serial, |out, number| {
                    let column = &tile.first_column + columns.at(&number);
                    let inside = out.non_negative(-&column + form.column.1 - 1);
                    at.indices.insert(form.column.0, column);
                    let (stores, at) = (form.outputs.iter().filter(|it| it.has_column), &mut [at]);
                    let stores = out.nested(|out| {
                        stores.for_each(|it| store(it, it.as_written, &mut scope, at, out))
                    });
                    out.guard(inside, stores);
                });
            });
            out.guard(is_doubted, again);
        });
        out.ask(Hints { seldom: true, ..Hints::default() });
    }

    /// The nest that merges the parts of each result, in a fixed order.
    pub fn merge(&self, [tops, sums]: [ArrayId; 2], host: &mut Writer<'_>) -> (Axes, Block) {
        let (form, parts) = (self.form, self.plan.parts);
        let counts = [points(&form.batch), points(&form.rows), form.column.1.into()];
        let axes: Axes =
            counts.into_iter().map(|count| (host.program.new_var(Type::U64), count)).collect();
        let [batch, first_row, first_column] = [0, 1, 2].map(|at| Index::from(axes[at].0));
        let body = host.nested(|out| {
            let layer =
                batch * (self.layers().exact_div(&points(&form.batch)).unwrap_or(Index::ONE));
            let tile = Tile { first_row, first_column, ..self.tile(layer, Index::ZERO, out) };
            let mut scope = form.scope();
            let (row, rate) =
                (self.row(&tile, Index::ZERO, &mut scope, out), self.rate(&mut scope, out));
            let merged = out.nested(|out| {
                let width = 1 + form.totals.len() as i128;
                let load = |part: i128| {
                    let place = &row.number * parts + part;
                    let mut own: Vec<_> = (0..width)
                        .map(|at| {
                            out.load(Access { array: tops, index: vec![&place * width + at] })
                        })
                        .collect();
                    own.push(out.load(Access {
                        array: sums,
                        index: vec![place * form.column.1 + &tile.first_column],
                    }));
                    own
                };
                let all: Vec<_> = (0..parts).map(load).collect();
                let top = all[1..]
                    .iter()
                    .fold(all[0][0], |top, part| arithmetic(Op::Max, &[top, part[0]], out));
                let (base, mut totals) = (base(top, out), vec![float(0.0); width as usize]);
                for part in &all {
                    let weight = weight(part[0], base, rate, out);
                    totals.iter_mut().zip(&part[1..]).for_each(|(sum, &it)| {
                        *sum = arithmetic(Op::Fma, &[it, weight, *sum], out)
                    });
                }
                let state = State { top, mixed: totals.split_off(width as usize - 1), totals };
                let one = Pattern { start: Index::ZERO, digits: [(1, 1); 2] };
                self.finish(&tile, &[one.clone(), one], std::slice::from_ref(&row), &[state], out);
            });
            out.guard(row.is_real, merged);
        });
        (axes, body)
    }
}

/// Stores `value` at each of some neighbouring `points`, once all are computed.
fn store(
    output: &Output,
    value: Value,
    scope: &mut Scope<'_>,
    points: &mut [Substitution],
    out: &mut Writer<'_>,
) {
    let mut stores = Vec::new();
    for at in points {
        let [when, value] = [output.when, value].map(|it| scope.value(it, at, out));
        stores.push((
            when,
            StmtKind::Store { to: scope.element(&output.to, at, out), value }.at(out.at),
        ));
    }
    for run in stores.chunk_by(|a, b| a.0 == b.0) {
        out.guard(run[0].0, run.iter().map(|it| it.1.clone()).collect());
    }
}
