//! Every method of the language. Those that Rust has are compiled as plain Rust too.

use nestrel::prelude::*;

both! {
    pub fn numbers(a: i32, b: i32, y: &mut [i32; 24]) {
        *y = [
            a.min(b), a.max(b), a.clamp(-5, 5), a.midpoint(b), a.div_euclid(b), a.rem_euclid(b),
            a.abs(), a.signum(), (0..b).contains(&a) as i32, i32::MIN, i32::MAX, i32::max(a, b),
            std::cmp::min(a, b), std::cmp::max(a, b), a + b, a - b, a * b, a / b, a % b, -a,
            !a & b | a ^ b, a << 3, a >> 1, i32::from(b as i8),
        ];
    }

    pub fn integers(a: i32, u: u32, y: &mut [u32; 26]) {
        *y = [
            a.pow(3) as u32, u.isqrt(), u.ilog2(), u.ilog10(), a.abs_diff(9), a.unsigned_abs(),
            u.div_ceil(7), u.next_multiple_of(6), u.is_multiple_of(5) as u32,
            u.is_power_of_two() as u32, u.next_power_of_two(), a.is_positive() as u32,
            a.is_negative() as u32, u.cast_signed() as u32, a.cast_unsigned(), u32::BITS,
            u.count_ones(), u.count_zeros(), u.leading_zeros(), a.leading_ones(),
            u.trailing_zeros(), u.trailing_ones(), u.rotate_left(27), u.rotate_right(5),
            u.swap_bytes(), u.reverse_bits(),
        ];
    }

    pub fn overflows(a: i8, b: i8, u: u8, y: &mut [i8; 23]) {
        let (sum, carry) = a.overflowing_add(b);
        let (difference, borrow) = a.overflowing_sub(b);
        let (product, lost) = a.overflowing_mul(b);
        *y = [
            a.wrapping_add(b), a.wrapping_sub(b), a.wrapping_mul(b), a.wrapping_div(b),
            a.wrapping_rem(b), a.wrapping_neg(), a.wrapping_abs(), a.wrapping_pow(3),
            a.wrapping_shl(9), a.wrapping_shr(10), u.wrapping_add_signed(a) as i8,
            a.saturating_add(b), a.saturating_sub(b), a.saturating_mul(b), a.saturating_neg(),
            a.saturating_abs(), u.saturating_add_signed(a) as i8, sum, carry as i8, difference,
            borrow as i8, product, lost as i8,
        ];
    }

    pub fn indices(n: usize, k: isize, y: &mut [usize; 12]) {
        *y = [
            n + 1, n - 1, n * 3, n / 4, n % 4, n.min(9), n.max(9), n.saturating_sub(50),
            n.div_ceil(8), n << 2, n.wrapping_add_signed(k), (k * 2 - 1).unsigned_abs(),
        ];
    }

    pub fn exact_floats(x: f32, z: f32, y: &mut [f32; 32]) {
        let wide: f64 = x.into();
        *y = [
            x.floor(), x.ceil(), x.trunc(), x.round(), x.round_ties_even(), x.fract(), z.sqrt(),
            z.recip(), x.mul_add(z, 1.0), z.copysign(x), f32::from_bits(x.to_bits() + 1),
            x.is_nan() as u8 as f32, x.is_infinite() as u8 as f32, x.is_finite() as u8 as f32,
            x.is_normal() as u8 as f32, x.is_subnormal() as u8 as f32,
            x.is_sign_negative() as u8 as f32, x.is_sign_positive() as u8 as f32, x.abs(),
            x.signum(), x.min(z), x.max(z), x.clamp(-1.0, 1.0), x.midpoint(z), x.div_euclid(z),
            x.rem_euclid(z), x % z, f32::EPSILON, f32::MIN_POSITIVE, f32::MAX, wide as f32,
            x as i64 as f32,
        ];
    }

    pub fn approximate_floats(x: f64, y: &mut [f64; 28]) {
        let (sine, cosine) = x.sin_cos();
        *y = [
            x.exp(), x.exp2(), x.exp_m1(), x.ln(), x.log(3.0), x.log2(), x.log10(), x.ln_1p(),
            x.sin(), x.cos(), sine, cosine, x.tan(), x.asin(), x.acos(), x.atan(), x.atan2(2.0),
            x.sinh(), x.cosh(), x.tanh(), x.asinh(), (x + 1.0).acosh(), x.atanh(), x.cbrt(),
            x.hypot(2.0), x.powf(1.5), x.powi(5), x.to_degrees() + x.to_radians(),
        ];
    }

    pub fn jumps(x: &[i32; 8], n: i32) -> (i32, i32, bool) {
        let (mut sum, mut steps) = (0, 0);
        'rows: for i in (0..8).rev() {
            for j in (0..=i).step_by(2) {
                if x[j] == 5 {
                    continue 'rows;
                } else if x[i] > 80 && j > 0 || x[j] < -80 {
                    break 'rows;
                }
                sum += x[i] * x[j];
            }
        }
        while steps * steps < n {
            steps += 1;
        }
        for k in 3.. {
            if k * k > n {
                break;
            }
            sum -= k;
        }
        let found = loop {
            steps *= 2;
            if steps > 20 {
                break steps;
            }
        };
        let kind = 'kind: {
            if n < 0 {
                break 'kind -1;
            }
            n % 3
        };
        if kind == 2 {
            return (0, 0, false);
        }
        (sum, found, (sum, kind) < (found, 1))
    }

    pub fn choices(n: u8, pair: (i32, i32)) -> i32 {
        const LIMIT: u8 = 100;
        static STEPS: [[i32; 2]; 2] = [[1, 2], [3, 4]];
        type Count = i32;
        fn twice(x: i32) -> i32 {
            2 * x
        }
        let late: Count;
        let mut both = pair;
        let [low, high] = [both.0.min(both.1), both.0.max(both.1)];
        if low < 0 { late = low } else { late = high }
        (both.0, both.1) = (both.1, both.0);
        both.1 <<= 1;
        both.1 >>= 1;
        both.0 |= 8;
        both.0 &= 63;
        both.0 ^= 1;
        both.0 /= 2;
        both.0 %= 11;
        let class = match n {
            0 | 1 => 10,
            LIMIT => 20,
            small @ 2..=9 if small % 2 == 0 => small as i32,
            _ => 30,
        };
        let sign = match both {
            (0, _) => 0,
            (_, ..0) => -1,
            _ => 1,
        };
        assert!(n != 200, "n is {}", n);
        assert_eq!(low.min(high), low);
        assert_ne!(n, 201, "not that one");
        match n {
            250 => panic!("too large: {n}"),
            251 => unreachable!(),
            252 => todo!(),
            253 => unimplemented!(),
            _ => {}
        }
        let flags = matches!(n, 3..=5) as i32 + cfg!(target_pointer_width = "64") as i32;
        twice(class) + sign + late + flags + both.0 + STEPS[1][n as usize % 2] + const { 2 + 3 }
    }
}

gpu_kernel! {
    pub fn generic_constants<T: Float>(x: T, y: &mut [f32; 12]) {
        let values = [
            T::ZERO, T::ONE, T::INFINITY, T::NEG_INFINITY, T::PI, T::E, T::from_f32(0.5),
            T::from_f64(0.25), x.rsqrt(), x.erf(), T::sqrt(x), x.to_f64() as T,
        ];
        for i in 0..12 {
            y[i] = values[i].to_f32();
        }
    }

    pub fn halves(x: f16, z: bf16, y: &mut [bf16; 2]) -> (f16, u16) {
        y[0] = z * z + 1.0;
        y[1] = x as bf16;
        (x + z as f16, x.to_bits())
    }
}
