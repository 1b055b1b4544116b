//! The rules for ranks, references and mutability, where a class tells enough to apply them.

use super::classes::{Shape, tuple};
use super::{Class, Classes, Code, Form, Spot};

fn describe(rank: usize) -> String {
    if rank == 0 { "a scalar".into() } else { format!("an array of rank {rank}") }
}

impl Classes {
    pub fn expect_scalar(&mut self, class: &Class, spot: Spot) {
        match class {
            Class::Tuple(fields) => {
                self.fail(spot, format!("expected a scalar, found {}", tuple(fields)))
            }
            Class::Array(_, Shape { rank: rank @ 1.., .. }) => {
                let advice = "give a subscript for each axis, in a loop if need be";
                self.fail(spot, format!("expected a scalar, found {}; {advice}", describe(*rank)));
            }
            _ => {}
        }
    }

    /// The value of a branch, a `break` or a function.
    pub fn expect_choosable(&mut self, class: &Class, spot: Spot) {
        match class {
            Class::Tuple(fields) => {
                fields.iter().for_each(|field| self.expect_choosable(field, spot))
            }
            Class::Array(..) => self.fail(
                spot,
                "an array or a reference can be neither chosen at run time nor returned; \
                 use its elements in each branch, or fill a `&mut` array",
            ),
            Class::One(_) => {}
        }
    }

    pub fn expect_writable(&mut self, class: &Class, spot: Spot) {
        match class.shape() {
            Some(Shape { writable: true, .. }) | None => {}
            Some(_) => self.fail(
                spot,
                "cannot write to this, as it is not mutable; declare a parameter or a view \
                 with `&mut`, and a temporary with `let mut`",
            ),
        }
    }

    /// The class of `array[..]`, where `dropped` of the `count` subscripts are indices.
    pub fn subscripted(&mut self, array: &Code, count: usize, dropped: usize, spot: Spot) -> Class {
        if let Some(rank) = rank(array).filter(|&rank| rank < count) {
            let message =
                format!("{count} subscript(s) for {}; give one for each axis", describe(rank));
            self.fail(spot, message);
        }
        array.class.reshaped(|shape| Shape {
            rank: shape.rank.saturating_sub(dropped),
            reference: false,
            ..shape
        })
    }

    /// Checks a value against a parameter, a declared type or the place that it is assigned to.
    pub fn expect_like(&mut self, expected: &Class, found: &Code, spot: Spot) {
        let reference = found.class.shape().map(|shape| shape.reference);
        let reference = reference.or((found.form == Form::Scalar).then_some(false));
        match (expected.shape(), rank(found)) {
            (Some(wanted), Some(rank)) if wanted.rank != rank => {
                let (wanted, found) = (describe(wanted.rank), describe(rank));
                let advice = "subscripts drop axes, and `reshape` regroups them";
                self.fail(spot, format!("expected {wanted}, found {found}; {advice}"));
            }
            (Some(wanted), _) if wanted.reference && reference == Some(false) => {
                let sign = if wanted.writable { "&mut" } else { "&" };
                self.fail(spot, format!("expected a reference; put `{sign}` before this"));
            }
            (Some(wanted), _) if !wanted.reference && reference == Some(true) => {
                self.fail(spot, "this is a reference; put `*` before it to copy what it refers to");
            }
            (Some(wanted), _) if wanted.reference && wanted.writable => {
                self.expect_writable(&found.class, spot);
            }
            _ => {}
        }
        self.unify(expected, &found.class, spot);
    }
}

fn rank(code: &Code) -> Option<usize> {
    code.class.shape().map(|shape| shape.rank).or((code.form == Form::Scalar).then_some(0))
}
