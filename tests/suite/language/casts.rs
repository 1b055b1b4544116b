//! `as` between every two element types, against rustc on edge values.

use ndarray::Array2;
use nestrel::prelude::*;

use super::{floats, integers};

macro_rules! casts {
    ($($target:ident)*) => {
        gpu_kernel! {
            fn cast_all<S: Element, N, K>(x: &[S; N], whole: &mut [u64; [N, K]], real: &mut [f64; [N, 4]]) {
                for i in 0..N {
                    let a = x[i];
                    whole[i] = [$(a as $target as u64),*];
                    real[i] = [a as f64, a as f32 as f64, (a as f16).to_f64(), f64::from(a as bf16)];
                }
            }
        }

        /// Checks the casts of `$values`, which plain Rust can make from `$primitive`.
        macro_rules! check {
            ($device:ident, $values:expr, $primitive:ty) => {
                let x: Vec<_> = $values.collect();
                let mut whole = Array2::zeros([x.len(), [$(stringify!($target)),*].len()]);
                let mut real = Array2::zeros([x.len(), 4]);
                cast_all($device, &x, &mut whole, &mut real)?;
                for (i, &source) in x.iter().enumerate() {
                    let a = <$primitive>::from(source);
                    assert_eq!(whole.row(i).to_vec(), [$(a as $target as u64),*], "from {source:?}");
                    let (half, brain) = (f16::from_f32(a as f32), bf16::from_f32(a as f32));
                    let expected = [a as f64, a as f32 as f64, half.to_f64(), brain.to_f64()];
                    let found = real.row(i).to_vec();
                    assert_eq!(format!("{found:?}"), format!("{expected:?}"), "from {source:?}");
                }
            }
        }
    };
}

casts!(i8 i16 i32 i64 isize u8 u16 u32 u64 usize);

/// Floats at and around the ends of each integer type.
fn reals() -> impl Iterator<Item = f64> {
    let ends = integers::edges().flat_map(|end| [end as f64, -end as f64 - 0.5, end as f64 * 2.0]);
    floats::edges().chain(ends)
}

macro_rules! from_integers {
    ($device:ident, $($ty:ident)*) => {$(
        check!($device, integers::edges().map(|value| value as $ty), $ty);
    )*};
}

device_tests! {
    #[allow(clippy::all)]
    fn from_signed(device) {
        from_integers!(device, i8 i16 i32 i64 isize);
    }

    #[allow(clippy::all)]
    fn from_unsigned(device) {
        from_integers!(device, u8 u16 u32 u64 usize);
        check!(device, [false, true].into_iter(), u8);
    }

    #[allow(clippy::all)]
    fn from_floats(device) {
        check!(device, reals(), f64);
        check!(device, reals().map(|x| x as f32), f32);
        check!(device, reals().map(f16::from_f64), f32);
        check!(device, reals().map(bf16::from_f64), f32);
    }
}
