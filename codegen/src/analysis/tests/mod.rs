//! The analyses against enumeration, on seeded random questions that are small enough for it.

mod arithmetic;
mod nests;

use nestrel_dsl::ir::{Index, Var};
use rand::Rng;
use rand::rngs::SmallRng;

/// A sum of some of `vars`, with small coefficients.
fn linear(random: &mut SmallRng, vars: &[Var]) -> Index {
    let constant = Index::from(random.random_range(-3..=3));
    let slopes = [0, 0, 0, 0, 1, 1, 1, -1, 2, -2, 3];
    let term = |&var: &Var| Index::from(var) * slopes[random.random_range(0..slopes.len())];
    vars.iter().map(term).fold(constant, |sum, term| sum + term)
}

/// A linear form, to which a quotient, a remainder, an extreme or a product may be added.
fn polynomial(random: &mut SmallRng, vars: &[Var]) -> Index {
    let [a, b, rest] = [(); 3].map(|()| linear(random, vars));
    let divisor = Index::from(random.random_range(2..=4));
    let [x, y] = [(); 2].map(|()| Index::from(vars[random.random_range(0..vars.len())]));
    match random.random_range(0..12) {
        0 => a.floor_div(&divisor) + rest,
        1 => a.floor_mod(&divisor) + rest,
        2 => a.minimum(&b) + rest,
        3 => a.maximum(&b) + rest,
        4 => x * y + rest,
        5 => a.floor_div(&x.maximum(&Index::ONE)) + rest,
        _ => rest,
    }
}

/// Counts how many true statements an analysis proves, and fails if it proves a false one.
#[derive(Debug, Default)]
struct Score {
    truths: usize,
    falsehoods: usize,
    proofs: usize,
}

impl Score {
    #[track_caller]
    fn record(&mut self, seed: u64, is_true: bool, proved: bool) {
        assert!(is_true || !proved, "seed {seed}: proved what is false");
        self.truths += usize::from(is_true);
        self.falsehoods += usize::from(!is_true);
        self.proofs += usize::from(proved);
    }

    #[track_caller]
    fn expect_percent(&self, percent: usize) {
        println!("{self:?}");
        assert!(self.truths >= 200 && self.falsehoods >= 200, "too one-sided: {self:?}");
        assert!(self.proofs * 100 >= self.truths * percent, "too few proofs: {self:?}");
    }
}
