//! Which rows and which keys a tile has.

use nestrel_dsl::ir::*;

use super::Kernel;
use crate::edit::Writer;
use crate::lower::tiles::{across, shuffle};
use crate::machine::WARP;
use crate::raise::contraction::piece::{counter_type, divide, locate, points};
use crate::raise::formula::Substitution;
use crate::raise::formula::write::Scope;
use crate::raise::weighted::MAX_KEYS;

pub struct Tile {
    /// The number of its point of the batch, and that point.
    pub batch: Index,
    pub at: Substitution,
    pub part: Index,
    pub first_row: Index,
    pub first_column: Index,
}

/// One past the end of the rows repeats the last.
#[derive(Clone)]
pub struct Row {
    pub at: Substitution,
    /// Among those of the whole batch.
    pub number: Index,
    pub is_real: Value,
    pub range: [Index; 2],
}

/// The keys that a tile goes over.
pub struct Span {
    pub start: Index,
    pub end: Index,
    pub steps: Index,
    /// Those that every row has.
    pub common: [Index; 2],
}

impl Kernel<'_> {
    pub fn all_rows(&self) -> Index {
        points(&self.form.batch) * points(&self.form.rows)
    }

    pub fn row_tiles(&self) -> Index {
        points(&self.form.rows).ceil_div(&self.plan.rows.into())
    }

    fn column_tiles(&self) -> i128 {
        (self.form.column.1 + self.plan.columns - 1) / self.plan.columns
    }

    /// How many tiles have the same rows of their points of the batch.
    pub fn layers(&self) -> Index {
        points(&self.form.batch) * (self.column_tiles() * self.plan.parts)
    }

    pub fn rows_differ(&self) -> bool {
        let (form, formulas) = (self.form, &self.form.formulas);
        let moves = |var| {
            form.range.iter().any(|it| formulas.follows(it, var))
                || formulas.depends(form.exists, var)
        };
        form.rows.iter().any(|axis| moves(axis.0))
    }

    /// `number`, which is below `count`, as a quotient and a remainder.
    pub fn digits(
        &self,
        number: Index,
        count: &Index,
        by: Index,
        out: &mut Writer<'_>,
    ) -> [Index; 2] {
        divide(number, by, counter_type(count, self.facts), out)
    }

    /// The tile with this number. Later rows tend to have more keys, and so come first.
    pub fn numbered_tile(&self, number: Index, out: &mut Writer<'_>) -> Tile {
        let [layer, back] =
            self.digits(number, &(self.layers() * self.row_tiles()), self.row_tiles(), out);
        self.tile(layer, self.row_tiles() - 1 - back, out)
    }

    pub fn tile(&self, layer: Index, row_tile: Index, out: &mut Writer<'_>) -> Tile {
        let [rest, column_tile] =
            self.digits(layer, &self.layers(), self.column_tiles().into(), out);
        let [batch, part] = self.digits(rest, &self.layers(), self.plan.parts.into(), out);
        let [batch, row_tile] = [(batch, points(&self.form.batch)), (row_tile, self.row_tiles())]
            .map(|(it, count)| self.below(it, &count, out));
        let at = Substitution::of(locate(&self.form.batch, &batch, 1, self.facts, out));
        Tile {
            batch,
            at,
            part,
            first_row: row_tile * self.plan.rows,
            first_column: column_tile * self.plan.columns,
        }
    }

    /// The nearest number in `0..count`, which also tells the emitter how wide it is.
    fn below(&self, number: Index, count: &Index, out: &mut Writer<'_>) -> Index {
        out.index(Type::U64, number.minimum(&(count - 1)).maximum(&Index::ZERO)).into()
    }

    /// What every key lies between.
    fn limits(&self) -> [Index; 2] {
        let most =
            self.form.most_keys.as_ref().map(|it| self.facts.range(it).max.clamp(0, MAX_KEYS));
        most.map_or([-MAX_KEYS, MAX_KEYS], |most| [0, most]).map(Index::from)
    }

    fn key(&self, key: Index, out: &mut Writer<'_>) -> Index {
        let [least, most] = self.limits();
        out.index(Type::I32, key.maximum(&least).minimum(&most)).into()
    }

    pub fn row(
        &self,
        tile: &Tile,
        offset: Index,
        scope: &mut Scope<'_>,
        out: &mut Writer<'_>,
    ) -> Row {
        let (form, mut at) = (self.form, tile.at.clone());
        let (wanted, count) = (&tile.first_row + offset, points(&form.rows));
        let number = self.below(wanted.clone(), &count, out);
        at.indices.extend(locate(&form.rows, &number, 1, self.facts, out));
        let (exists, inside) =
            (scope.value(form.exists, &mut at, out), out.non_negative(&count - 1 - wanted));
        let [first, mut end] = form.range.each_ref().map(|it| {
            let end = scope.index(it, &mut at, out);
            self.key(end, out)
        });
        if exists != Value::TRUE {
            let ends = [end, first.clone()].map(|it| out.index(Type::I32, it));
            end = out.op(Type::I32, Op::Select, &[exists, ends[0], ends[1]]).into();
        }
        Row {
            at,
            number: &tile.batch * count + number,
            is_real: out.and(exists, inside),
            range: [first, end],
        }
    }

    /// Each warp works it out for itself, a row for each lane.
    pub fn span(&self, tile: &Tile, lane: &Index, out: &mut Writer<'_>) -> Span {
        let (rows, keys) = (self.plan.rows, Index::from(self.plan.keys));
        let (differ, mut scope) = (self.rows_differ() && rows > 1, self.form.scope());
        let offsets = (0..if differ { rows } else { 1 }).step_by(WARP as usize);
        let (operations, limits) = ([Op::Min, Op::Max, Op::Max, Op::Min], self.limits());
        let ends = offsets.map(|first| {
            let offset =
                if differ { (lane + first).minimum(&(rows - 1).into()) } else { Index::ZERO };
            let [first, end] = self.row(tile, offset, &mut scope, out).range;
            let has_keys = out.non_negative(&end - &first - 1);
            let [first, end] = [(first, &limits[1]), (end, &limits[0])].map(|(own, none)| {
                let choices = [own, none.clone()].map(|it| out.index(Type::I32, it));
                out.op(Type::I32, Op::Select, &[has_keys, choices[0], choices[1]])
            });
            [first, end, first, end]
        });
        let ends = ends.collect::<Vec<_>>();
        let [start, end, first, last] = std::array::from_fn(|at| {
            let own = ends[1..]
                .iter()
                .fold(ends[0][at], |all, next| out.op(Type::I32, operations[at], &[all, next[at]]));
            let bits = if differ { WARP.ilog2() } else { 0 };
            let all = across(operations[at], own, 0..bits, out);
            // From one lane, `ptxas` knows it to be the same in all.
            let all = shuffle(ShuffleMode::Lane, all, 0, out);
            self.key(all.into(), out)
        });
        let steps =
            |start: &Index, end: &Index| (end - start).maximum(&Index::ZERO).ceil_div(&keys);
        let (mut start, mut end) = (start, end);
        if self.plan.parts > 1 {
            let share = Index::from(
                out.index(Type::I32, steps(&start, &end).ceil_div(&self.plan.parts.into())),
            ) * &keys;
            start = self.key(start + &share * &tile.part, out);
            end = self.key(end.minimum(&(&start + share)), out);
        }
        let common = [first + i128::from(self.form.minds_the_first), last];
        Span { steps: out.index(Type::I32, steps(&start, &end)).into(), start, end, common }
    }

    /// The first key of a step.
    pub fn first_key(&self, span: &Span, step: &Index, out: &mut Writer<'_>) -> Index {
        self.key(&span.start + step * self.plan.keys, out)
    }

    /// A key of the span that can stand for the one at `offset` from `first`, which may lie beyond it.
    pub fn safe_key(
        &self,
        span: &Span,
        first: &Index,
        offset: &Index,
        out: &mut Writer<'_>,
    ) -> Index {
        out.index(Type::I32, (first + offset).minimum(&(&span.end - 1))).into()
    }
}
