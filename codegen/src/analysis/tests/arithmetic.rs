//! The solver, the prover and ranges, over every point of a small box.

use nestrel_dsl::ir::{Index, Type, Var};
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

use super::{Score, polynomial};
use crate::analysis::facts::Facts;
use crate::analysis::interval::Interval;
use crate::analysis::solver::{Row, infeasible};

const RANGES: [Interval; 3] =
    [Interval { min: 0, max: 5 }, Interval { min: -3, max: 3 }, Interval { min: 1, max: 6 }];

fn points() -> impl Iterator<Item = [i128; 3]> {
    let along = |axis: usize| RANGES[axis].min..=RANGES[axis].max;
    along(0).flat_map(move |x| along(1).flat_map(move |y| along(2).map(move |z| [x, y, z])))
}

fn at(index: &Index, point: [i128; 3]) -> i128 {
    index.eval(&|var| point[var.id as usize])
}

/// The variables of the box, a few facts about them, and the points at which those hold.
fn situation(random: &mut SmallRng) -> ([Var; 3], Facts, Vec<[i128; 3]>) {
    let (vars, mut facts) = ([0, 1, 2].map(|id| Var { id, ty: Type::I64 }), Facts::default());
    vars.into_iter().zip(RANGES).for_each(|(var, range)| facts.set_range(var, range));
    let mut inside: Vec<_> = points().collect();
    for _ in 0..random.random_range(0..4) {
        let fact = polynomial(random, &vars);
        if inside.iter().any(|&point| at(&fact, point) >= 0) {
            inside.retain(|&point| at(&fact, point) >= 0);
            facts.assume(fact);
        }
    }
    (vars, facts, inside)
}

/// Scores the solver on systems whose coefficients are near multiples of `scale`.
fn solve_systems(scale: i128) -> Score {
    let mut score = Score::default();
    for seed in 0..4000 {
        let mut random = SmallRng::seed_from_u64(seed);
        let mut number = || random.random_range(-4..=4) * scale + random.random_range(-1..=1);
        let forms: Vec<[i128; 4]> = (0..2 + seed % 4).map(|_| [(); 4].map(|()| number())).collect();
        let (zeros, others) = forms.split_at(seed as usize % 3);
        let solves = |[x, y, z]: [i128; 3]| {
            let value = |[a, b, c, d]: &[i128; 4]| a * x + b * y + c * z + d;
            zeros.iter().all(|form| value(form) == 0) && others.iter().all(|form| value(form) >= 0)
        };
        let row = |form: &[i128; 4]| Row::new(form[..3].iter().copied().enumerate(), form[3]);
        let walls = RANGES.into_iter().enumerate().flat_map(|(axis, Interval { min, max })| {
            [Row::new([(axis, 1)], -min), Row::new([(axis, -1)], max)]
        });
        let (equal, rest) = (zeros.iter().map(row), others.iter().map(row).chain(walls));
        score.record(seed, !points().any(solves), infeasible(3, equal.collect(), rest.collect()));
    }
    score
}

#[test]
fn the_solver_agrees_with_enumeration() {
    solve_systems(1).expect_percent(95);
}

#[test]
fn overflow_in_the_solver_proves_nothing_false() {
    solve_systems(1 << 62).expect_percent(10);
    solve_systems(1 << 119).expect_percent(10);
}

#[test]
fn the_prover_agrees_with_enumeration() {
    let (mut bounds, mut roots) = (Score::default(), Score::default());
    for seed in 0..4000 {
        let mut random = SmallRng::seed_from_u64(seed);
        let (vars, facts, inside) = situation(&mut random);
        let index = polynomial(&mut random, &vars);
        let values: Vec<_> = inside.iter().map(|&point| at(&index, point)).collect();
        let least = *values.iter().min().unwrap();
        bounds.record(seed, true, facts.proves(&(&index - least)));
        bounds.record(seed, false, facts.proves(&(&index - least - 1)));
        roots.record(seed, !values.contains(&0), facts.refutes(&[index]));
    }
    bounds.expect_percent(75);
    roots.expect_percent(75);
}

#[test]
fn ranges_and_slopes_agree_with_enumeration() {
    for seed in 0..4000 {
        let mut random = SmallRng::seed_from_u64(seed);
        let (vars, facts, inside) = situation(&mut random);
        let index = polynomial(&mut random, &vars);
        let (range, rises) = (facts.range(&index), facts.rises_with(&index, vars[0]));
        for &point @ [x, y, z] in &inside {
            let (value, next) = (at(&index, point), [x + 1, y, z]);
            assert!((range.min..=range.max).contains(&value), "seed {seed}: {index} at {point:?}");
            if let Some(rises) = rises.filter(|_| inside.contains(&next)) {
                let step = at(&index, next) - value;
                assert!(step == 0 || rises == (step > 0), "seed {seed}: {index} at {point:?}");
            }
        }
    }
}
