//! Shares a long sum among several tiles, where the results alone are too few to fill the card.

use nestrel_dsl::ir::*;

use super::Host;
use super::epilogue::are_finite;
use crate::edit::{Renaming, Writer};
use crate::plan::product::factor::value;
use crate::raise::contraction::Product;
use crate::raise::contraction::piece::{Axes, Piece, points, position};

impl Host<'_> {
    /// Makes the part of the depth the first axis of the batch. Gives the nest that joins the parts, in
    /// a fixed order, and runs the epilogue.
    pub(super) fn split(&mut self, product: &mut Product, parts: i128) -> (Axes, Block) {
        let ([rows, columns, _], sum) = (product.extents(), product.sums[0]);
        let pitch = columns.ceil_div(&4.into()) * 4;
        let each = points(&product.batch) * &rows * &pitch;
        let array = self.scratch("parts", sum.ty, &each * parts);
        let element = |batch: &Axes, [rows, columns]: &[Axes; 2]| {
            position(&[&batch[..], rows].concat()) * &pitch + position(columns)
        };
        let body = self.out.nested(|out| {
            let at = element(&product.batch, &product.epilogue.axes);
            let loaded: Vec<_> = (0..parts)
                .map(|part| out.load(Access { array, index: vec![&each * part + &at] }))
                .collect();
            let total = loaded[1..]
                .iter()
                .fold(loaded[0], |total, &next| out.op(sum.ty, product.fold(), &[total, next]));
            out.push(StmtKind::Let { var: sum, value: Rvalue::Op(Op::Cast, vec![total]) });
            let then = std::mem::take(&mut product.epilogue.code);
            let Some(nest) = product.in_order.take() else { return out.block.extend(then) };
            let mut values = vec![total];
            if let Some(scale) = product.scale.take() {
                let (mut renaming, (code, scale)) =
                    (moved(&scale, &product.epilogue), value(&scale.code));
                renaming.copy(code, out.program, out.block);
                values.push(renaming.value(scale, out));
            }
            let condition = are_finite(&values, out);
            let again = |out: &mut Writer<'_>, _| {
                moved(&nest, &product.epilogue).copy(&nest.code, out.program, out.block)
            };
            let count = Index::from(out.op(Type::U32, Op::Cast, &[condition]));
            out.guard(condition, then);
            out.repeat("again", (-count + 1).minimum(&Index::ONE), Mapping::Serial, again);
            out.ask(Hints { seldom: true, ..Hints::default() });
        });
        let axes = [&product.batch[..], &product.epilogue.axes.concat()].concat();
        let [part, row, column] =
            [parts.into(), rows, columns].map(|count| (self.out.program.new_var(Type::U64), count));
        product.batch.insert(0, part);
        let own = [vec![row], vec![column]];
        let code = self.out.nested(|out| {
            out.store(Access { array, index: vec![element(&product.batch, &own)] }, sum.into())
        });
        product.epilogue = Piece { axes: own, code };
        (axes, body)
    }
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
