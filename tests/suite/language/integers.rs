//! Every operator and method of every integer type, against rustc on edge values.

use nestrel::prelude::*;

/// The edges of every width, wrapped to the type under test.
pub fn edges() -> impl Iterator<Item = i128> {
    let around =
        [7, 8, 15, 31, 32, 63].into_iter().flat_map(|bit| [-1, 0, 1].map(|d| (1 << bit) + d));
    around.chain([0, 1, 2, 3, 5, 10, 33, 64, 100, -1, -2, -36, 0x0123_4567_89ab_cdef])
}

/// Declares a kernel of many expressions of `a` and `b`, and a test of it for each type. Where
/// plain Rust would panic in a debug build, `=>` gives what a release build computes.
macro_rules! agree {
    ($group:ident, $bound:tt, [$($ty:ident)*], $cases:tt) => {
        mod $group {
            use super::*;

            agree!(@kernel $bound $cases);
            $(agree!(@test $ty $cases);)*
        }
    };
    (@kernel [$($bound:tt)*] { |$a:ident, $b:ident, $T:ident| $($case:expr $(=> $_plain:expr)?;)* }) => {
        gpu_kernel! {
            fn run<$T: $($bound)*, N, K>(x: &[$T; N], y: &[$T; N], out: &mut [u64; [N, K]]) {
                for i in 0..N {
                    let ($a, $b, row) = (x[i], y[i], &mut out[i]);
                    let k = 0;
                    $(row[k] = ($case) as u64; let k = k + 1;)*
                    assert!(k == K);
                }
            }
        }
    };
    (@test $ty:ident { |$a:ident, $b:ident, $T:ident| $($case:expr $(=> $plain:expr)?;)* }) => {
        device_tests! {
            #[allow(clippy::all, unused_comparisons)]
            fn $ty(device) {
                #[allow(dead_code)]
                type $T = $ty;
                let mut values: Vec<_> = edges().map(|value| value as $ty).collect();
                values.sort_unstable();
                values.dedup();
                let pairs = values.iter().flat_map(|&a| values.iter().map(move |&b| (a, b)));
                let (x, y): (Vec<_>, Vec<_>) = pairs.unzip();
                let names = [$(stringify!($case)),*];
                let mut out = ndarray::Array2::zeros([x.len(), names.len()]);
                run(device, &x, &y, &mut out)?;
                for (i, (&$a, &$b)) in x.iter().zip(&y).enumerate() {
                    let expected = [$(agree!(@last $case $(, $plain)?) as u64),*];
                    for (k, name) in names.iter().enumerate() {
                        assert_eq!(out[[i, k]], expected[k], "{name} for {} and {}", $a, $b);
                    }
                }
            }
        }
    };
    (@last $only:expr) => { $only };
    (@last $first:expr, $second:expr) => { $second };
}

agree!(all, [Integer], [i8 i16 i32 i64 isize u8 u16 u32 u64 usize], { |a, b, T|
    a == b; a != b; a < b; a <= b; a > b; a >= b;
    a & b; a | b; a ^ b; !a;
    if a.overflowing_add(b).1 { 0 } else { a + b };
    if a.overflowing_sub(b).1 { 0 } else { a - b };
    if a.overflowing_mul(b).1 { 0 } else { a * b };
    if b == 0 || (a == T::MIN && b == !0) { 0 } else { a / b };
    if b == 0 || (a == T::MIN && b == !0) { 0 } else { a % b };
    if b == 0 || (a == T::MIN && b == !0) { 0 } else { a.div_euclid(b) };
    if b == 0 || (a == T::MIN && b == !0) { 0 } else { a.rem_euclid(b) };
    if b == 0 { 0 } else { a.wrapping_div(b) ^ a.wrapping_rem(b) };
    a / 7; a % 7; a / 8; a % 8; a.rem_euclid(8); a >> 3; a << 3; a & 15;
    a << (b as u32 % T::BITS); a >> (b as u8 & 7);
    a.min(b); a.max(b); a.clamp(b.min(5), b.max(5)); a.midpoint(b); a.abs_diff(b);
    a.wrapping_add(b); a.wrapping_sub(b); a.wrapping_mul(b); a.wrapping_neg();
    a.wrapping_shl(b as u32); a.wrapping_shr(b as u32);
    a.wrapping_pow(b as u32); a.wrapping_pow(5); (a % 5).pow(3); (a % 3).pow(b as u32 % 7);
    a.saturating_add(b); a.saturating_sub(b); a.saturating_mul(b);
    a.overflowing_add(b).0; a.overflowing_sub(b).0; a.overflowing_mul(b).0;
    a.count_ones(); a.count_zeros(); a.leading_zeros(); a.leading_ones();
    a.trailing_zeros(); a.trailing_ones(); a.swap_bytes(); a.reverse_bits();
    a.rotate_left(b as u32); a.rotate_right(b as u32);
    a.max(1).ilog2(); a.max(1).ilog10(); a.max(0).isqrt();
    if a.overflowing_mul(a).1 || a == 0 { 0 } else { (a * a - 1).isqrt() };
    if a.overflowing_mul(a).1 { 0 } else { (a * a).isqrt() };
});

agree!(wrapping, [Integer], [i8 i16 i32 i64 u8 u16 u32 u64], { |a, b, T|
    a + b => a.wrapping_add(b);
    a - b => a.wrapping_sub(b);
    a * b => a.wrapping_mul(b);
    a << b => a.wrapping_shl(b as u32);
    a >> b => a.wrapping_shr(b as u32);
    a.pow(b as u32) => a.wrapping_pow(b as u32);
    a + 1 > a => a.wrapping_add(1) > a;
    (a * 2) / 2 => a.wrapping_mul(2) / 2;
});

agree!(signed, [Integer + Signed], [i8 i16 i32 i64 isize], { |a, b, T|
    if a == T::MIN && T::BITS == 64 { a } else { -a } => a.wrapping_neg();
    if a == T::MIN && T::BITS == 64 { a } else { a.abs() } => a.wrapping_abs();
    a.signum(); a.unsigned_abs(); a.wrapping_abs(); a.saturating_neg(); a.saturating_abs();
    a.is_positive(); b.is_negative(); a.cast_unsigned(); a / -3; a % -4;
});

agree!(unsigned, [Integer], [u8 u16 u32 u64 usize], { |a, b, T|
    a.div_ceil(b.max(1)); a.div_ceil(8); (a / 2).next_multiple_of(b / 2 + 1);
    a.is_multiple_of(b); a.is_multiple_of(3); a.is_power_of_two(); (a / 2).next_power_of_two();
    a.cast_signed(); a.wrapping_add_signed(b.cast_signed()); a.saturating_add_signed(b.cast_signed());
});

twins! {
    pub fn booleans(x: &[i32; 24], y: &mut [i32; 24]) -> bool {
        for i in 0..23 {
            let (a, b) = (x[i] > 0, x[i + 1] > 0);
            let all = [a & b, a | b, a ^ b, !a, a && b, a || b, a == b, a != b, a < b, a <= b, a > b, a >= b];
            y[i] = 0;
            for k in 0..12 {
                y[i] |= (all[k] as i32) << k;
            }
        }
        y[0] > y[1]
    }
}

twins_agree!(booleans);
