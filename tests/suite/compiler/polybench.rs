//! PolyBench, against the same text as plain Rust.

#[allow(dead_code, unused_imports, reason = "the benchmark uses the rest")]
#[path = "../../../benches/bench/polybench/algorithms/mod.rs"]
pub mod algorithms;

use nestrel::Device;

use self::algorithms::Algorithm;
use crate::harness::Outcome;

fn agrees(algorithm: &Algorithm, sizes: &[usize], device: &Device) -> Outcome {
    let mut resident = (algorithm.upload)(device, sizes)?;
    resident.call(device)?;
    let (error, right) = algorithms::compare(&resident.outputs()?, &(algorithm.plain)(sizes).0);
    assert!(right, "{} at {sizes:?} is {error:e} from plain Rust", algorithm.name);
    Ok(())
}

macro_rules! each_algorithm {
    ($($name:ident)*) => {
        const NAMES: &[&str] = &[$(stringify!($name)),*];

        device_tests! {$(
            fn $name(device) {
                let algorithm = named(stringify!($name))?;
                for least in [3, 37] {
                    agrees(algorithm, &algorithm.small(least), device)?;
                }
            }
        )*}
    };
}

each_algorithm! {
    gemm two_mm three_mm symm syrk syr2k trmm doitgen atax bicg mvt gesummv gemver covariance
    correlation cholesky lu ludcmp trisolv durbin gramschmidt jacobi_1d jacobi_2d heat_3d seidel_2d
    fdtd_2d adi deriche floyd_warshall nussinov
}

/// The algorithms that are made of matrix products, with how many each has.
const PRODUCTS: [(&str, usize); 10] = [
    ("gemm", 1),
    ("two_mm", 2),
    ("three_mm", 3),
    ("symm", 2),
    ("syrk", 1),
    ("syr2k", 2),
    ("trmm", 1),
    ("doitgen", 1),
    ("covariance", 1),
    ("correlation", 1),
];

fn named(name: &str) -> Result<&'static Algorithm, &'static str> {
    algorithms::all().find(|each| each.name == name).ok_or("there is no such algorithm")
}

device_tests! {
    ["sim", "cuda"]
    fn triangular_products(device) {
        for name in ["symm", "syr2k", "trmm", "covariance", "correlation"] {
            agrees(named(name)?, &named(name)?.small(141), device)?;
        }
    }
}

host_tests! {
    fn products_are_found() {
        for (name, count) in PRODUCTS {
            let explanation = super::on_gpu(&(named(name)?.kernel)(), named(name)?.sizes)?;
            assert_eq!(super::products_in(&explanation), count, "{explanation}");
        }
    }

    fn steps_are_joined_only_where_the_border_is_far() {
        for (name, n, is_joined) in [("jacobi_2d", 1300, true), ("heat_3d", 120, false), ("heat_3d", 400, true)] {
            let explanation = super::on_gpu(&(named(name)?.kernel)(), &[("N", n), ("steps", 500)])?;
            assert_eq!(explanation.launches().len() > 2, is_joined, "{explanation}");
        }
    }

    fn all_thirty_are_tested() {
        assert_eq!(algorithms::all().map(|each| each.name).collect::<Vec<_>>(), NAMES);
        assert_eq!(NAMES.len(), 30);
    }

    fn the_heaviest_nest_of_each_is_parallel() {
        for algorithm in algorithms::all() {
            let share = algorithm.parallel_share(&Device::simulator())?;
            assert!(share > 0.95, "only {share:.2} of {} is parallel", algorithm.name);
        }
    }
}
