//! What would panic is an error that names its line.

use nestrel::ErrorKind::{self, Arithmetic, Assertion, OutOfBounds, OutOfMemory, Shape};
use nestrel::prelude::*;

use super::fails;

gpu_kernel! {
    fn gather<N, M>(table: &[f32; M], at: &[usize; N], out: &mut [f32; N]) {
        for i in 0..N {
            out[i] = table[at[i]];
        }
    }

    fn moved<N>(at: &[usize; N], ahead: &[u8; N], back: &[u8; N], out: &mut [bool; N]) {
        for i in 0..N {
            out[i] = (at[i] + ahead[i] as usize - back[i] as usize) < 300;
        }
    }
}

const LINE_OF_THE_LOOKUP: u32 = line!() - 11;

/// Declares a kernel with one arm for each fault, which `harmless` passes and `harmful` trips.
macro_rules! faults {
    ($($test:ident($x:ident, $n:ident) {
        $($case:literal: $body:expr, $harmless:expr, $harmful:expr => $kind:ident $words:literal;)*
    })*) => {$(
        mod $test {
            nestrel::gpu_kernel! {
                #[allow(unused_variables)]
                pub fn run($x: &mut [usize; [2, 3]], case: u8, $n: usize) -> usize {
                    match case {
                        $($case => $body,)*
                        _ => 0,
                    }
                }
            }
        }

        device_tests! {
            fn $test(device) {
                let cases: &[(u8, usize, usize, ErrorKind, &str)] =
                    &[$(($case, $harmless, $harmful, $kind, $words)),*];
                for &(case, harmless, harmful, kind, words) in cases {
                    let mut x = ndarray::Array2::zeros([2, 3]);
                    $test::run(device, &mut x, case, harmless)?;
                    fails($test::run(device, &mut x, case, harmful), kind, words);
                }
            }
        }
    )*};
}

faults! {
    bounds(x, n) {
        0: x[[0, n]], 2, 3 => OutOfBounds "index 3 is out of range for `x` of shape [2, 3]";
        1: x[0][1..][n], 1, 2 => OutOfBounds "index 2 is out of range for a view of `x` of shape [2]";
        2: x[n].len(), 1, usize::MAX => OutOfBounds "index 18446744073709551615";
        3: x[n..].len(), 2, 3 => OutOfBounds "the range 3..2 does not lie in `x`";
        4: x[..n].len(), 2, 3 => OutOfBounds "the range 0..3 does not lie in `x`";
        5: x.reshape([n, 2]).len(), 3, 4 => Shape "cannot reshape `x` of shape [2, 3] to [4, 2]";
        6: x[..0].reshape([n, n, n]).len(), 0, 1 << 63 => Shape "cannot reshape";
        7: { x[0].copy_from(&x[1][..n]); 0 }, 3, 2 => Shape "does not match";
        8: [0u8; [n, n, n]].len(), 2, 1 << 43 => OutOfMemory "temporary";
    }

    arithmetic(x, n) {
        0: n + 5, usize::MAX - 5, usize::MAX - 4 => Arithmetic "add with overflow of `usize`";
        1: n - 5 + 5, 5, 4 => Arithmetic "subtract with overflow";
        2: n * n, u32::MAX as usize, 1 << 32 => Arithmetic "multiply with overflow";
        3: n * n, 0, usize::MAX => Arithmetic "multiply with overflow";
        4: 7 / n, 1, 0 => Arithmetic "divide by zero";
        5: (7 % n as u8) as usize, 1, 256 => Arithmetic "remainder";
        6: (i32::MIN / n as i32) as usize, 1, usize::MAX => Arithmetic "divide with overflow of `i32`";
        7: 1 << n, 63, 64 => Arithmetic "shift left with overflow";
        8: (-(n as isize)) as usize, 1, 1 << 63 => Arithmetic "negate with overflow of `isize`";
        9: (n as isize * -2) as usize, 1 << 62, (1 << 62) + 1 => Arithmetic "multiply";
        10: 3usize.pow(n as u32), 40, 41 => Arithmetic "multiply with overflow";
        11: n.next_power_of_two(), 1 << 63, (1 << 63) + 1 => Arithmetic "overflow";
        12: n.ilog2() as usize, 1, 0 => Arithmetic "`ilog2`";
        13: 9usize.div_ceil(n), 2, 0 => Arithmetic "divide by zero";
        14: { for k in 250u8.. { if k as usize == n { break; } } 0 }, 255, 0 => Arithmetic "`u8`";
    }

    assertions(x, n) {
        0: { assert!(n < 3 && x[[0, n]] == 0); 0 }, 2, 3 => Assertion "failed: n < 3 && x[[0, n]] == 0";
        1: { assert!(n > 1, "{n} is under {}, {{sadly}}", 1 + 1); 0 }, 2, 1 => Assertion "1 is under 2, {sadly}";
        2: { assert_eq!(n % 4, 0, "ragged"); 0 }, 8, 7 => Assertion "ragged (left: 3, right: 0)";
        3: { assert_ne!(n as f32, 1.0); 0 }, 0, 1 => Assertion "n as f32 != 1.0";
        4: { assert!(n > 2, "saw {}", x[[0, n]]); 0 }, 9, 1 => Assertion "saw 0";
        5: if n == 0 { panic!("none of {count}", count = n + 6) } else { n }, 1, 0 => Assertion "none of 6";
        6: match n { 0 => 1, _ => unreachable!() }, 0, 1 => Assertion "unreachable";
        7: { for i in (0..2).step_by(n) { x[[i, 0]] = 1; } 0 }, usize::MAX, 0 => Assertion "`step_by`";
        8: 5usize.clamp(n, 6), 6, 7 => Assertion "`clamp`";
    }
}

device_tests! {
    fn a_full_word_and_a_small_number_overflow_just_where_they_should(device) {
        for at in [0, 1, 297, 299, 302, 1 << 32, 1 << 63, usize::MAX - 3, usize::MAX - 2, usize::MAX] {
            for (ahead, back) in [(0, 0), (3, 0), (0, 2), (3, 3), (1, 2)] {
                let (mut out, wanted) = ([false], at.checked_add(ahead.into()).and_then(|it| it.checked_sub(back.into())));
                let found = moved(device, &[at], &[ahead], &[back], &mut out).map(|()| out[0]).map_err(|it| it.kind());
                assert_eq!(found, wanted.map(|it| it < 300).ok_or(Arithmetic), "{at} + {ahead} - {back}");
            }
        }
    }

    fn an_error_names_kernel_line_index_and_array(device) {
        let error = gather(device, &[0.0; 1000], &[5, 1000, 7], &mut [0.0; 3]).unwrap_err();
        let what = "index 1000 is out of range for `table` of shape [1000]";
        assert_eq!(error.to_string(), format!("`gather`, {}:{LINE_OF_THE_LOOKUP}: {what}", file!()));
    }
}
