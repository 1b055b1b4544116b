//! Writes out a factor whose elements are costly to fetch.

use nestrel_dsl::ir::*;

use super::Host;
use crate::edit::Renaming;
use crate::plan::product::factor::{batch_of, value};
use crate::raise::contraction::piece::{Axes, Piece, points, position};
use crate::raise::contraction::{Factor, Product};

impl Host<'_> {
    /// Appends a kernel that writes a factor out as a plain matrix with aligned lines, and gives
    /// the factor that reads it.
    pub(super) fn pack(&mut self, product: &Product, which: usize, along: usize) -> Piece {
        let (Factor { piece: factor, ty, .. }, batch) =
            (&product.factors[which], batch_of(product, which, self.out.program));
        let pitch = points(&factor.axes[along]).ceil_div(&line(*ty).into()) * line(*ty);
        let lines = |axes: &[Axes; 2]| [&batch[..], &axes[1 - along]].concat();
        let array = self.scratch("packed", *ty, points(&lines(&factor.axes)) * &pitch);
        let element = |axes: &[Axes; 2]| Access {
            array,
            index: vec![position(&lines(axes)) * &pitch + position(&axes[along])],
        };
        let (code, value) = value(&factor.code);
        let body = self.out.nested(|out| {
            let mut renaming = Renaming::default();
            renaming.copy(code, out.program, out.block);
            let value = renaming.value(value, out);
            out.store(element(&factor.axes), value);
        });
        self.spread([lines(&factor.axes), factor.axes[along].clone()].concat(), body);

        let axes = factor
            .axes
            .each_ref()
            .map(|axes| vec![(self.out.program.new_var(Type::U64), points(axes))]);
        let code = self.out.nested(|out| {
            let value = out.load(element(&axes));
            let cell =
                out.program.new_array(Array::temporary("factor", *ty, Vec::new(), Space::Private));
            out.store(Access::scalar(cell), value);
        });
        Piece { axes, code }
    }
}
