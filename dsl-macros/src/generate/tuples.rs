//! Comparisons of tuples, which go field by field as Rust's do.

use quote::quote;
use syn::{Expr, ExprBinary, Result};

use super::{Class, Code, Form, Spot, Translator};
use crate::parse::{bare, name_of};

impl Translator {
    /// Whether the expression is written as a tuple, or names a variable that is known to be one.
    pub(super) fn is_tuple(&self, expr: &Expr) -> bool {
        let local = name_of(bare(expr)).and_then(|name| self.local(name));
        matches!(bare(expr), Expr::Tuple(_))
            || local.is_some_and(|local| matches!(local.class, Class::Tuple(_)))
    }

    /// Compares two tuples with `eq`, `lt` or the like. The first fields that differ decide.
    pub(super) fn compare_tuples(&mut self, name: &str, sides: &ExprBinary) -> Result<Code> {
        let (left, right) = (self.value(&sides.left)?, self.value(&sides.right)?);
        let spot = Spot::expr(&sides.right);
        self.classes.unify(&left.class, &right.class, spot);
        let (a, b) = (self.temporary(spot), self.temporary(spot));
        let mut pairs = self.pair_up(left.named(&a), right.named(&b), spot);
        let Some((x, y)) = pairs.pop() else { bail!(sides, "there is nothing to compare in `()`") };

        let mut test = self.compare(name, &x, &y, spot).tokens;
        for (x, y) in pairs.iter().rev() {
            let mut ask = |name| self.compare(name, x, y, spot);
            let same = ask("eq");
            test = spot.call("and", quote!(#same, #test));
            let decided = match name {
                "eq" => continue,
                "ne" => ask("ne"),
                "lt" | "le" => ask("lt"),
                _ => ask("gt"),
            };
            test = spot.call("or", quote!(#decided, #test));
        }
        Ok(self.primitive("bool", spot.block(quote!(let (#a, #b) = (#left, #right); #test))))
    }

    /// The scalars of two values of one type, side by side.
    fn pair_up(&mut self, left: Code, right: Code, spot: Spot) -> Vec<(Code, Code)> {
        let ((Class::Tuple(fields), _) | (_, Class::Tuple(fields))) = (&left.class, &right.class)
        else {
            return vec![(self.read_scalar(left, spot), self.read_scalar(right, spot))];
        };
        let pairs = (0..fields.len()).flat_map(|position| {
            let [left, right] = [&left, &right].map(|side| {
                let (class, field) =
                    (self.classes.field(&side.class, position), syn::Index::from(position));
                Code::new(Form::Place, class, quote!((#side).#field))
            });
            self.pair_up(left, right, spot)
        });
        pairs.collect()
    }
}
