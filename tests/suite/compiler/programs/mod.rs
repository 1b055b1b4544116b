//! The benchmark's group `programs`, in every spelling, against references in plain Rust.

/// Runs the block once for each spelling, under the name that is given first.
macro_rules! for_each {
    ($kernel:ident in [$($spelling:path),+] $body:block) => {$({
        let $kernel = $spelling;
        let outcome: $crate::harness::Outcome = $body;
        outcome.map_err(|error| format!("{}: {error}", stringify!($spelling)))?;
    })+};
}

mod attention;
mod dependent;
mod irregular;
#[path = "../../../../benches/bench/programs/kernels/mod.rs"]
pub mod kernels;
mod models;
mod products;
mod regular;

use std::fmt::Debug;

use ndarray::{Array, Dimension, IntoDimension};
use nestrel::bf16;
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

use crate::harness::Outcome;

const BF16_TOLERANCE: f64 = 1e-2;

/// Gives the same inputs on every run.
struct Inputs(SmallRng);

impl Inputs {
    fn new() -> Self {
        Self(SmallRng::seed_from_u64(1))
    }

    fn of<T, S: IntoDimension>(
        &mut self,
        shape: S,
        mut draw: impl FnMut(&mut SmallRng) -> T,
    ) -> Array<T, S::Dim> {
        Array::from_shape_simple_fn(shape, || draw(&mut self.0))
    }

    /// At most `spread` from `middle`.
    fn around<S: IntoDimension>(
        &mut self,
        middle: f32,
        spread: f32,
        shape: S,
    ) -> Array<f32, S::Dim> {
        self.of(shape, |rng| middle + spread * rng.random_range(-1.0f32..1.0))
    }

    fn floats<S: IntoDimension>(&mut self, shape: S) -> Array<f32, S::Dim> {
        self.around(0.0, 1.0, shape)
    }

    fn halves<S: IntoDimension>(&mut self, spread: f32, shape: S) -> Array<bf16, S::Dim> {
        self.around(0.0, spread, shape).mapv(bf16::from_f32)
    }
}

fn wide<T: Copy + Into<f64>, D: Dimension>(array: &Array<T, D>) -> Array<f64, D> {
    array.mapv(Into::into)
}

/// The tolerance is relative to the largest value that is wanted.
fn close<T: Copy + Into<f64>, D: Dimension>(
    found: &Array<T, D>,
    wanted: &Array<f64, D>,
    tolerance: f64,
) -> Outcome {
    let allowed = tolerance * wanted.fold(0.0, |largest, each| each.abs().max(largest));
    agree(&wide(found), wanted, |found, wanted| (found - wanted).abs() <= allowed)
}

fn same<T: PartialEq + Debug, D: Dimension>(found: &Array<T, D>, wanted: &Array<T, D>) -> Outcome {
    agree(found, wanted, T::eq)
}

fn agree<T: Debug, D: Dimension>(
    found: &Array<T, D>,
    wanted: &Array<T, D>,
    is_right: impl Fn(&T, &T) -> bool,
) -> Outcome {
    assert_eq!(found.shape(), wanted.shape());
    match found.indexed_iter().zip(wanted).find(|((_, found), wanted)| !is_right(found, wanted)) {
        Some(((at, found), wanted)) => Err(format!("{found:?} at {at:?}, not {wanted:?}").into()),
        None => Ok(()),
    }
}
