//! Every operator and method of every float type, against rustc on edge values.

use nestrel::prelude::*;

pub fn edges() -> impl Iterator<Item = f64> {
    let ordinary = [0.0, 1e-310, 1e-40, 1e-7, 0.1, 0.499_999_97, 0.5, 1.0, 1.5, 2.5, 3.0, 7.25];
    let large = [100.0, 65504.0, 8_388_609.0, 3e38, 1e300, f64::MAX, f64::INFINITY];
    ordinary.into_iter().chain(large).flat_map(|x| [x, -x]).chain([f64::NAN])
}

/// The functions that std lacks, or computes less exactly than a kernel.
trait Reference {
    fn by_libm(self, function: fn(f64) -> f64) -> Self;
}

impl Reference for f32 {
    fn by_libm(self, function: fn(f64) -> f64) -> Self {
        function(self.into()) as f32
    }
}

impl Reference for f64 {
    fn by_libm(self, function: fn(f64) -> f64) -> Self {
        function(self)
    }
}

/// Whether two values are the same to within `units` in the last place.
fn close<T: Float>(found: T, expected: T, units: f64, widen: fn(T) -> f64) -> bool {
    let (found, expected) = (widen(found), widen(expected));
    let tolerance = units * widen(T::EPSILON) * expected.abs().max(widen(T::MIN_POSITIVE));
    found.to_bits() == expected.to_bits()
        || (found.is_nan() && expected.is_nan())
        || (units > 0.0 && expected.is_finite() && (found - expected).abs() <= tolerance)
}

/// Declares a kernel of many expressions of `a` and `b`, and a test of it for each type. Half
/// precision is held to the result in `f32`, rounded. `=>` gives another spelling for plain Rust.
macro_rules! agree {
    ($group:ident, $units:literal, $cases:tt) => {
        mod $group {
            use super::*;

            agree!(@kernel $cases);
            agree!(@test single f32 f32, $units, |x| x as f32, $cases);
            agree!(@test double f64 f64, $units, |x| x, $cases);
            agree!(@test half f16 f32, $units, |x| f16::from_f32(x as f32), $cases);
            agree!(@test brain bf16 f32, $units, |x| bf16::from_f32(x as f32), $cases);
        }
    };
    (@kernel { |$a:ident, $b:ident| $($case:expr $(=> $_plain:expr)?;)* }) => {
        gpu_kernel! {
            fn run<T: Float, N, K>(x: &[T; N], y: &[T; N], out: &mut [T; [N, K]]) {
                for i in 0..N {
                    let ($a, $b, row) = (x[i], y[i], &mut out[i]);
                    let k = 0;
                    $(row[k] = ($case) as T; let k = k + 1;)*
                    assert!(k == K);
                }
            }
        }
    };
    (@test $name:ident $ty:ident $carrier:ident, $units:literal, $narrow:expr,
        { |$a:ident, $b:ident| $($case:expr $(=> $plain:expr)?;)* }
    ) => {
        device_tests! {
            #[allow(clippy::all)]
            fn $name(device) {
                let narrow: fn(f64) -> $ty = $narrow;
                let pairs = edges().flat_map(|a| edges().map(move |b| (narrow(a), narrow(b))));
                let (x, y): (Vec<_>, Vec<_>) = pairs.unzip();
                let names = [$(stringify!($case)),*];
                let mut out = ndarray::Array2::default([x.len(), names.len()]);
                run(device, &x, &y, &mut out)?;
                for i in 0..x.len() {
                    let ($a, $b) = ($carrier::from(x[i]), $carrier::from(y[i]));
                    let expected = [$(narrow(f64::from(agree!(@last $case $(, $plain)?)))),*];
                    for (k, name) in names.iter().enumerate() {
                        let (found, expected) = (out[[i, k]], expected[k]);
                        assert!(
                            close(found, expected, $units, f64::from),
                            "{name} for {:?} and {:?} is {found:?}, not {expected:?}", $a, $b
                        );
                    }
                }
            }
        }
    };
    (@last $only:expr) => { $only };
    (@last $first:expr, $second:expr) => { $second };
}

agree!(exact, 0.0, {
    |a, b| a + b;
    a - b;
    a * b;
    a / b;
    a % b;
    -a;
    a + 0.0;
    a * 0.0;
    a * 1.0;
    0.0 - a;
    a / 3.0;
    a - a;
    a == b;
    a != b;
    a < b;
    a <= b;
    a > b;
    a >= b;
    !(a < b);
    // Either zero may win a tie.
    if a == b {
        a
    } else {
        a.min(b)
    };
    if a == b {
        a
    } else {
        a.max(b)
    };
    a.clamp(-1.5, 3.0);
    a.abs();
    a.signum();
    a.copysign(b);
    a.recip();
    a.sqrt();
    a.floor();
    a.ceil();
    a.trunc();
    a.round();
    a.round_ties_even();
    a.fract();
    a.mul_add(b, 0.25);
    a.rem_euclid(b);
    a.div_euclid(b);
    a.powi(2);
    a.powi(0);
    a.is_nan();
    a.is_infinite();
    a.is_finite();
    a.is_sign_negative();
    a.is_sign_positive();
});

agree!(approximate, 4.0, { |a, b|
    a.exp(); a.exp2(); a.exp_m1(); a.ln(); a.log2(); a.log10(); a.ln_1p(); a.log(b);
    a.sin(); a.cos(); a.tan(); a.asin(); a.acos(); a.atan(); a.atan2(b); a.sin_cos().1;
    a.sinh(); a.cosh(); a.tanh(); a.cbrt(); a.powf(b); a.hypot(b); a.midpoint(b);
    a.powi(5); a.powi(-3); a.powi(b as i32 % 8); a.to_degrees(); a.to_radians();
    a.rsqrt() => a.sqrt().recip();
    a.erf() => a.by_libm(libm::erf);
    a.asinh() => a.by_libm(libm::asinh);
    a.acosh() => if a < 1.0 { a.acosh() } else { a.by_libm(libm::acosh) };
    a.atanh() => a.by_libm(libm::atanh);
});

gpu_kernel! {
    fn representation<T: Float, N>(x: &[T; N], bits: &mut [u64; N], next: &mut [T; N], class: &mut [u8; N]) {
        for i in 0..N {
            bits[i] = x[i].to_bits() as u64;
            next[i] = T::from_bits(x[i].to_bits() ^ 1);
            class[i] = x[i].is_normal() as u8 + 2 * x[i].is_subnormal() as u8;
        }
    }
}

macro_rules! check_representation {
    ($device:ident, $($ty:ident: $narrow:expr),*) => {$(
        let x: Vec<$ty> = edges().map($narrow).filter(|x: &$ty| x.is_finite()).collect();
        let (mut bits, mut next, mut class) = (vec![0; x.len()], x.clone(), vec![0; x.len()]);
        representation($device, &x, &mut bits, &mut next, &mut class)?;
        for (i, x) in x.into_iter().enumerate() {
            let subnormal = x.classify() == std::num::FpCategory::Subnormal;
            assert_eq!(bits[i], u64::from(x.to_bits()), "{x}");
            assert_eq!(next[i].to_bits(), x.to_bits() ^ 1, "{x}");
            assert_eq!(class[i], u8::from(x.is_normal()) + 2 * u8::from(subnormal), "{x}");
        }
    )*};
}

device_tests! {
    #[allow(clippy::useless_conversion)]
    fn bits_and_classes(device) {
        check_representation!(device, f32: |x| x as f32, f64: |x| x, f16: f16::from_f64, bf16: bf16::from_f64);
    }
}
