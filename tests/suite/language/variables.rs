//! Bindings, assignments, literals and constants.

struct Settings {
    scale: i32,
    taps: [i32; 3],
}

const SETTINGS: Settings = Settings { scale: 3, taps: [1, -2, 1] };
const CORNER: (usize, i32) = (5, -4);
static PRIMES: [u8; 8] = [2, 3, 5, 7, 11, 13, 17, 19];
const SOBEL: [[i32; 3]; 3] = [[-1, 0, 1], [-2, 0, 2], [-1, 0, 1]];
const DIGITS: &[u8] = b"0123456789abcdef";
/// Has the name of a size in other kernels, and must not be mistaken for it.
const N: usize = 4;

twins! {
    pub fn shadowing(x: &[i32; 24], y: &mut [i32; 24]) -> f64 {
        let a = x[0];
        let a = a * 2;
        {
            let a = a as f32 + 0.5;
            y[0] = a as i32;
        }
        let mut x = x[1] + a;
        let before = x;
        x += 1;
        y[1] = x - before + {
            x *= 2;
            x
        };
        x as f64
    }

    pub fn tuple_comparisons(x: &[i32; 24], y: &mut [i32; 24]) -> (i32, usize) {
        let mut best = (i32::MAX, 0);
        for i in 0..22 {
            let (p, q) = ((x[i] % 2, (x[i + 1] as f32).sqrt().floor()), (x[i + 2] % 2, 1.0));
            let tests = [p == q, p != q, p < q, p <= q, p > q, p >= q, (p, i) < (q, 9)];
            y[i] = ((i, x[i]) != CORNER && (i % 3, x[i] > 0) != (1, true)) as i32;
            for k in 0..7 {
                y[i] = 2 * y[i] + tests[k] as i32;
            }
            if (x[i], 22 - i) < best {
                best = (x[i], 22 - i);
            }
        }
        best
    }

    pub fn tuples(x: &[i32; 24], y: &mut [i32; 24]) -> (i32, (usize, bool)) {
        let (mut a, mut b) = (0, 1);
        let mut best = (i32::MIN, 0);
        for i in 0..24 {
            (a, b) = (b, (a + b + x[i]) % 1000);
            if x[i] > best.0 {
                best = (x[i], i);
            }
        }
        best.0 += a;
        let mut at = 0;
        y[at] = 5;
        (at, y[at], _) = (3, b, 0.5);
        (y[0], y[3]) = (y[3], y[0]);
        let (first, .., (_, last)) = (best.1, 1u8, 2.0, (0, at == 3));
        (best.0, (first, last))
    }

    pub fn compound_assignment(x: &[i32; 24], y: &mut [i32; 24]) -> bool {
        let mut any = false;
        for i in 0..24 {
            y[i] += x[i];
            y[i] *= 5;
            y[i] -= y[23 - i];
            y[i] /= 2;
            y[i] %= 37;
            y[i] <<= 3u8;
            y[i] ^= 0b1010;
            y[i] |= 0x100;
            y[i] &= !1;
            y[i] >>= i % 2;
            any |= x[i] == 12;
        }
        any
    }

    pub fn deferred_and_typed(x: &[i32; 24], y: &mut [i32; 24]) -> u64 {
        let sign;
        let size: u64;
        if x[2] < 0 {
            sign = -1;
            size = 1 << 40;
        } else {
            sign = 1;
            size = 3_000_000_000;
        }
        let pair: (i8, f32) = (-128, 1e-3);
        y[0] = sign * pair.0 as i32 + (pair.1 * 5000.0) as i32;
        y[1] = i32::from(pair.0) + i32::from(x[0] > 0);
        let wide: i64 = x[3].into();
        size + 0xFFFF_FFFF as u64 + wide.unsigned_abs()
    }

    pub fn literals(x: &[i32; 24], y: &mut [i32; 24]) -> (f32, f64, f32) {
        let (tenth, mut narrow) = (0.1, 0.1);
        narrow += x[0] as f32;
        y[0] = (7 / 2) as f32 as i32 + (-7.9) as i32 + 300.0 as u8 as i32;
        y[1] = std::cmp::max(x[0], 2) + i32::pow(x[1], 2) + f32::max(x[2] as f32, 1.5) as i32;
        (narrow, (tenth * 3.0) as f64, std::f32::consts::PI * 2.0f32.powi(3))
    }

    pub fn outer_constants(x: &[i32; 24], y: &mut [i32; 24]) -> usize {
        use std::f64::consts::SQRT_2;
        const LOCAL: [i32; N] = [4, 3, 2, 1];
        type Sum = i64;
        for i in 0..24 {
            let at = x[i].unsigned_abs() as usize;
            let mut sum: Sum = PRIMES[at % PRIMES.len()] as Sum + DIGITS[at % 16] as Sum;
            for k in 0..3 {
                sum += (SOBEL[at % 3][k] * SETTINGS.taps[k] * SETTINGS.scale + SOBEL[k][2]) as Sum;
            }
            y[i] = sum as i32 + LOCAL[i % N] + (SQRT_2 * 10.0) as i32;
        }
        y[CORNER.0] = CORNER.1;
        const { size_of::<u32>() * N }
    }

    pub fn conditional_code(x: &[i32; 24], y: &mut [i32; 24]) -> i32 {
        let a = x[0];
        #[cfg(not(test))]
        let a = 0;
        #[cfg(not(test))]
        return 0;
        #[cfg(test)]
        for i in 0..3 {
            y[i] = a;
        }
        #[allow(unused_variables)]
        let unused = 1;
        debug_assert!(a > -100);
        match a {
            #[cfg(not(test))]
            0 => 5,
            _ if cfg!(test) => 6,
            _ => 7,
        }
    }
}

twins_agree! {
    shadowing tuples tuple_comparisons compound_assignment deferred_and_typed literals outer_constants
    conditional_code
}

nestrel::gpu_kernel! {
    fn length<N>(x: &[u8; N]) -> usize {
        N
    }
}

device_tests! {
    fn a_size_hides_an_outer_constant(device) {
        assert_eq!(length(device, &[0; 7])?, 7);
    }
}

/// A body that the macro cuts into sections, and a sum too long to nest.
mod long {
    macro_rules! long_twins {
        ($($n:literal)*) => {
            twins! {
                pub fn long_body(x: &[i32; 24], y: &mut [i32; 24]) -> (f32, i64) {
                    let (mut count, mut fraction, shadowed) = (0, 0.1, x[0]);
                    $(
                        let (shadowed, at) = (shadowed / 2 + x[$n % 24] + LATE, $n % 24);
                        if shadowed > 3 {
                            count += $n;
                            fraction += 0.25;
                        }
                        y[at] += shadowed;
                    )*
                    const LATE: i32 = 1;
                    y[0] = 0 $(+ x[$n % 24] - x[$n % 7] * 2 + $n - y[$n % 5] + 1 - 2)*;
                    (fraction as f32, count as i64)
                }
            }
        };
    }

    long_twins! {
        0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25 26 27 28 29 30 31 32
        33 34 35 36 37 38 39
    }

    twins_agree!(long_body);
}
