//! Shares a long sum among several tiles, where the results alone are too few to fill the card.

use nestrel_dsl::ir::*;

use super::Host;
use super::epilogue::are_finite;
use crate::edit::jam::lockstep;
use crate::edit::{Renaming, Writer};
use crate::plan::product::factor::value;
use crate::raise::contraction::Product;
use crate::raise::contraction::piece::{Axes, Piece, points, position};

/// The parts that a thread loads at once.
const TOGETHER: i128 = 6;

impl Host<'_> {
    /// Makes the part of the depth the first axis of the batch. Gives the nest that joins the parts, in
    /// a fixed order, and runs the epilogue.
    pub(super) fn split(&mut self, product: &mut Product, parts: &Index) -> (Axes, Block) {
        let ([rows, columns, _], sum) = (product.extents(), product.sums[0]);
        let pitch = columns.ceil_div(&4.into()) * 4;
        let each = points(&product.batch) * &rows * &pitch;
        let array = self.scratch("parts", sum.ty, &each * parts);
        let element = |batch: &Axes, [rows, columns]: &[Axes; 2]| {
            position(&[&batch[..], rows].concat()) * &pitch + position(columns)
        };
        let mut axes = [&product.batch[..], &product.epilogue.axes.concat()].concat();
        let body = self.out.nested(|out| {
            let at = element(&product.batch, &product.epilogue.axes);
            let of_part = |part: Index| Access { array, index: vec![&each * part + &at] };
            let join = out.nested(|out| {
                let total = total(product.fold(), parts, &of_part, out);
                out.push(StmtKind::Let { var: sum, value: Rvalue::Op(Op::Cast, vec![total]) });
            });
            match (product.in_order.take(), axes.last_mut()) {
                (Some(nest), Some(last)) => finish_or_repeat(product, join, &nest, last, out),
                _ => {
                    out.block.extend(join.into_iter().chain(product.epilogue.code.iter().cloned()))
                }
            }
        });
        product.scale = None;
        let [part, row, column] = [parts.clone(), rows, columns]
            .map(|count| (self.out.program.new_var(Type::U64), count));
        product.batch.insert(0, part);
        let own = [vec![row], vec![column]];
        let code = self.out.nested(|out| {
            out.store(Access { array, index: vec![element(&product.batch, &own)] }, sum.into())
        });
        product.epilogue = Piece { axes: own, code };
        (axes, body)
    }
}

/// Folds the `parts` in their order. Where their number is not known, the first few are loaded at once.
fn total(
    fold: Op,
    parts: &Index,
    of_part: &dyn Fn(Index) -> Access,
    out: &mut Writer<'_>,
) -> Value {
    let first = out.load(of_part(Index::ZERO));
    let (ty, known) = (first.ty(), parts.as_constant());
    let load = |part: i128| {
        let (mask, var) = (out.non_negative(parts - 1 - part), out.program.new_var(ty));
        out.push(StmtKind::Load { var, from: of_part(part.into()), mask });
        (mask, var)
    };
    let loaded = Vec::from_iter((1..known.unwrap_or(TOGETHER)).map(load));
    let early = loaded.into_iter().fold(first, |total, (exists, next)| {
        let more = out.op(ty, fold, &[total, next.into()]);
        if exists == Value::TRUE { more } else { out.op(ty, Op::Select, &[exists, more, total]) }
    });
    if known.is_some() {
        return early;
    }
    let total = out.scalar("total", ty, Space::Private);
    out.store(total.clone(), early);
    out.repeat("part", parts - TOGETHER, Mapping::Serial, |out, part| {
        let both = [out.load(total.clone()), out.load(of_part(part + TOGETHER))];
        let more = out.op(ty, fold, &both);
        out.store(total.clone(), more)
    });
    out.ask(Hints { seldom: true, ..Hints::default() });
    out.load(total)
}

/// Runs the epilogue after `join`, or the `nest` as written where a sum is not finite. A thread takes
/// several points of the `last` axis, which no later pass would do around a loop.
fn finish_or_repeat(
    product: &Product,
    mut join: Block,
    nest: &Piece,
    last: &mut (Var, Index),
    out: &mut Writer<'_>,
) {
    let (epilogue, mut values) = (&product.epilogue, vec![product.sums[0].into()]);
    if let Some(scale) = &product.scale {
        let (mut renaming, (code, scale)) = (moved(scale, epilogue), value(&scale.code));
        renaming.copy(code, out.program, &mut join);
        values.push(renaming.value(scale, &mut Writer::new(out.program, &mut join, out.at)));
    }
    let (run, count) = last.1.exact_div(&4.into()).map_or((1, last.1.clone()), |count| (4, count));
    let (column, _) = std::mem::replace(last, (out.program.new_var(Type::U64), count));
    let first = Index::from(last.0) * run;
    let mut lanes: Vec<_> = (0..run).map(|step| Renaming::of(column, &first + step)).collect();
    lockstep(&join, &mut lanes, out.program, out.block);
    let values: Vec<_> = lanes
        .iter()
        .flat_map(|lane| values.iter().map(move |it| (lane, *it)))
        .map(|(lane, it)| lane.value(it, out))
        .collect();
    let condition = are_finite(&values, out);
    let then = out.nested(|out| lockstep(&epilogue.code, &mut lanes, out.program, out.block));
    let otherwise = out.nested(|out| {
        out.repeat("again", run.into(), Mapping::Serial, |out, step| {
            let code =
                out.nested(|out| moved(nest, epilogue).copy(&nest.code, out.program, out.block));
            Renaming::of(column, first + step).copy(&code, out.program, out.block)
        });
        out.ask(Hints { seldom: true, ..Hints::default() });
    });
    out.push(StmtKind::If { condition, then, otherwise });
}

/// Sets the counters of `piece` to the point at which those of `other` stand.
fn moved(piece: &Piece, other: &Piece) -> Renaming {
    let mut renaming = Renaming::default();
    for (own, other) in piece.axes.iter().zip(&other.axes) {
        let mut rest = position(other);
        for (var, count) in own[1..].iter().rev() {
            renaming.set(*var, rest.floor_mod(count));
            rest = rest.floor_div(count);
        }
        renaming.set(own[0].0, rest);
    }
    renaming
}
