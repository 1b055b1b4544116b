//! Random programs give the same results scheduled as they do in order.
//!
//! `NESTREL_SEEDS=FIRST..END` runs other seeds than the usual ones.

mod generator;
mod nests;

use std::ops::Range;

use nestrel::prelude::*;
use nestrel::{Arg, Results};
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use rayon::prelude::*;

use self::generator::{LINEAR_SEEDS, MATRICES, VECTORS, generate, padding};

type Outcome = Result<(Vec<Vec<i32>>, [i32; 2]), nestrel::Error>;
/// What becomes of a kernel before the device runs it.
type Form = fn(&Kernel) -> nestrel::Result<Kernel>;

const AS_BUILT: Form = |kernel| Ok(kernel.clone());

/// A program of either kind that is told its true sizes.
pub fn any_program(seed: u32) -> nestrel::Result<(Kernel, [usize; 3])> {
    let seed = u64::from(seed);
    generate(seed / 4 % (LINEAR_SEEDS / 4) * 4 + if seed % 4 == 0 { LINEAR_SEEDS } else { 0 })
}

fn run(
    seed: u64,
    sizes: [usize; 3],
    call: impl FnOnce(&mut [Arg<'_>]) -> nestrel::Result<Results>,
) -> Outcome {
    let mut random = SmallRng::seed_from_u64(seed);
    let mut fill =
        |length: usize| (0..length).map(|_| random.random_range(-8..9)).collect::<Vec<i32>>();
    let mut matrices = MATRICES.map(|[m, n]| fill(sizes[m] * sizes[n]));
    let mut vectors = VECTORS.map(|n| fill(sizes[n]));
    let shaped = matrices
        .iter_mut()
        .zip(MATRICES)
        .map(|(data, shape)| data.shaped_mut(shape.map(|k| sizes[k])));
    let mut shaped = shaped.collect::<Result<Vec<_>, _>>()?;
    let [a, b, c] = sizes.map(|size| size + padding(seed));
    let padded = [0i8; 0].shaped([0, a, b, c])?;
    let mut args = vec![Arg::array(&padded)];
    args.extend(
        shaped.iter_mut().map(Arg::array_mut).chain(vectors.iter_mut().map(Arg::array_mut)),
    );
    let results = call(&mut args)?;
    drop(args);
    drop(shaped);
    Ok((matrices.into_iter().chain(vectors).collect(), [results.scalar(0)?, results.scalar(1)?]))
}

/// Whether the program ran without a fault, or how the device disagreed.
fn compare(device: &Device, seed: u64, form: Form) -> Result<bool, String> {
    let (kernel, sizes) = generate(seed).map_err(|error| format!("seed {seed}: {error}"))?;
    let expected = run(seed, sizes, |args| kernel.call_in_order(args));
    let kernel = form(&kernel).map_err(|error| format!("seed {seed}: {error}"))?;
    // MLIR has one kind of assertion for all faults.
    let is_fault = |error: &nestrel::Error| {
        matches!(
            error.kind(),
            ErrorKind::OutOfBounds | ErrorKind::Arithmetic | ErrorKind::Assertion
        )
    };
    match (expected, run(seed, sizes, |args| kernel.call(device, args))) {
        (Ok(expected), Ok(found)) if expected == found => Ok(true),
        (Err(expected), Err(found)) if is_fault(&expected) && is_fault(&found) => Ok(false),
        (Ok(_), Ok(_)) => Err(format!("seed {seed} at {sizes:?}: the results differ")),
        (expected, found) => Err(format!(
            "seed {seed} at {sizes:?}: {:?} in order, but {:?}",
            expected.err(),
            found.err()
        )),
    }
}

fn agree(device: &Device, usual: Range<u64>, form: Form) {
    let seeds = crate::harness::seeds("NESTREL_SEEDS", usual);
    let outcomes: Vec<_> = seeds.into_par_iter().map(|seed| compare(device, seed, form)).collect();
    let wrong: Vec<_> = outcomes.iter().filter_map(|outcome| outcome.clone().err()).collect();
    assert!(
        wrong.is_empty(),
        "{} of {} disagree:\n{}",
        wrong.len(),
        outcomes.len(),
        wrong.join("\n")
    );
    let clean = outcomes.iter().filter(|outcome| **outcome == Ok(true)).count();
    assert!(outcomes.len() < 20 || clean * 2 > outcomes.len(), "only {clean} ran without a fault");
}

device_tests! {
    ["sim"]
    fn many_programs_agree(device) {
        agree(device, 0..600, AS_BUILT);
    }

    /// Atomic updates of arrays that are not read again, and lone warps that take several turns.
    fn rare_programs_agree(device) {
        for seed in [600, 3847, 3883, 4132, 5027, 5945] {
            compare(device, seed, AS_BUILT)?;
        }
    }

    fn linear_nests_agree(device) {
        agree(device, LINEAR_SEEDS..LINEAR_SEEDS + 100, AS_BUILT);
    }

    fn imported_programs_agree(device) {
        agree(device, 0..24, crate::import::reimported);
    }
}

host_tests! {
    /// Seed 333 has long chains of equal blocks, which MLIR gives up on if it is left to merge them.
    fn programs_lower_to_ptx() {
        for seed in 328..340 {
            let (kernel, [a, b, c]) = generate(seed)?;
            let sizes = [("A", a), ("B", b), ("C", c)].map(|(name, size)| (name, size + padding(seed)));
            let ptx = kernel.emit(&Target::sm_90(), &sizes, nestrel::Stage::Ptx)?;
            assert!(String::from_utf8(ptx)?.contains(".target sm_90"), "seed {seed}");
        }
    }
}

device_tests! {
    ["cpu", "cuda"]
    fn compiled_programs_agree(device) {
        agree(device, 600..720, AS_BUILT);
    }

    fn compiled_linear_nests_agree(device) {
        agree(device, LINEAR_SEEDS + 100..LINEAR_SEEDS + 116, AS_BUILT);
    }
}
