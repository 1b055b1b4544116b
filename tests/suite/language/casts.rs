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

gpu_kernel! {
    fn low_bits<N>(x: &[u32; N], all: &mut [u64; N], words: &mut [u32; N], shorts: &mut [u16; N], bytes: &mut [u8; [3, N]]) {
        for i in 0..N {
            let (double, single) = ((x[i] as f64 / 7.0).to_bits(), (x[i] as f32).to_bits());
            all[i] = (x[i] as f64).to_bits();
            words[i] = double as u32;
            shorts[i] = single as u16;
            bytes[[0, i]] = double as u8;
            bytes[[1, i]] = single as u8;
            bytes[[2, i]] = ((x[i] % 2000) as f16).to_bits() as u8;
        }
    }
}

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
    fn the_low_bits_of_a_float_are_stored_as_bits(device) {
        let x = [3, 1001, 524_301, 16_777_215, u32::MAX];
        let (mut all, mut words, mut shorts, mut bytes) = ([0; 5], [0; 5], [0; 5], Array2::zeros([3, 5]));
        low_bits(device, &x, &mut all, &mut words, &mut shorts, &mut bytes)?;
        for (i, x) in x.into_iter().enumerate() {
            let (double, single) = ((f64::from(x) / 7.0).to_bits(), (x as f32).to_bits());
            let half = f16::from_f32((x % 2000) as f32).to_bits();
            assert_eq!((all[i], words[i], shorts[i]), (f64::from(x).to_bits(), double as u32, single as u16));
            assert_eq!(bytes.column(i).to_vec(), [double as u8, single as u8, half as u8]);
        }
    }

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
