//! Gradients agree with central differences of the same function in plain Rust.

mod attention;
mod calls;
mod edges;
mod layers;
mod memory;
mod schedules;

use nestrel::prelude::*;
use nestrel::{Arg, Kernel};

use crate::harness::Outcome;
use crate::language::ordinary::made;

/// Each function takes `x`, indices into it, and `y`, all of one length.
macro_rules! functions {
    ($($name:ident($x:ident, $at:ident, $y:ident) $body:block)*) => {
        $(#[allow(unused_variables, clippy::all)] mod $name {
            nestrel::gpu_kernel! { pub fn kernel($x: &[f64], $at: &[u32], $y: &mut [f64]) -> f64 $body }
            pub fn plain($x: &[f64], $at: &[u32], $y: &mut [f64]) -> f64 $body
        })*

        device_tests! {$(
            fn $name(device) {
                agrees(device, &$name::kernel::kernel(), $name::plain)?;
            }
        )*}
    };
}

type Plain = fn(&[f64], &[u32], &mut [f64]) -> f64;

fn agrees(device: &Device, kernel: &Kernel, plain: Plain) -> Outcome {
    let kernel = kernel.gradient(&["x", "y"])?;
    for n in [0, 1, 37] {
        let [x, y, weights] =
            [1, 2, 3].map(|seed| made(seed, n, |random| random.next_f64() * 1.8 - 0.9));
        let at = made(4, n, |random| random.below(n as u32));
        let (mut found, mut dx, mut dy) = (y.clone(), vec![7.0; n], vec![7.0; n]);
        let arguments = &mut [
            Arg::array(&x),
            Arg::array(&at),
            Arg::array_mut(&mut found),
            Arg::array(&weights),
            Arg::array_mut(&mut dx),
            Arg::array_mut(&mut dy),
        ];
        let value = kernel.call(device, arguments)?.scalar::<f64>(0)?;
        let loss = |x: &[f64], y: &[f64]| {
            let mut y = y.to_vec();
            plain(x, &at, &mut y) + y.iter().zip(&weights).map(|(y, w)| y * w).sum::<f64>()
        };
        let near = |found: f64, expected: f64, what: &str| {
            assert!(
                (found - expected).abs() <= 2e-6 * expected.abs().max(1.0),
                "{what} of {n}: {found} is not {expected}"
            );
        };
        let mut expected = y.clone();
        near(value, plain(&x, &at, &mut expected), "the result");
        for i in 0..n {
            near(found[i], expected[i], "the output");
            let moved = |all: &[f64], by| {
                Vec::from_iter(
                    all.iter().enumerate().map(|(k, v)| v + if k == i { by } else { 0.0 }),
                )
            };
            near(
                dx[i],
                (loss(&moved(&x, 1e-6), &y) - loss(&moved(&x, -1e-6), &y)) / 2e-6,
                &format!("dx[{i}]"),
            );
            near(
                dy[i],
                (loss(&x, &moved(&y, 1e-6)) - loss(&x, &moved(&y, -1e-6))) / 2e-6,
                &format!("dy[{i}]"),
            );
        }
    }
    Ok(())
}

functions! {
    every_function(x, at, y) {
        for (y, &x) in y.iter_mut().zip(x) {
            let (p, q) = (x + 2.0, *y + 1.5);
            let round = x.sin() + x.cos() * x.tan() + x.asin() - 2.0 * x.acos() + x.atan() + x.atan2(q);
            let growing = x.exp() + x.exp2() + x.exp_m1() + x.sinh() * x.cosh() + x.tanh() + p.powf(q) + q.powi(3);
            let slow = p.ln() + p.log2() + q.log10() + x.ln_1p() + x.asinh() + p.acosh() + x.atanh() + p.sqrt() + x.cbrt();
            let kinked = x.abs() + x.min(*y) + 3.0 * x.max(0.1) + (9.0 * p) % q + (5.0 * x).fract() + q.copysign(x) + x.hypot(q);
            *y = round + growing / q + slow.mul_add(x, -kinked) + (4.0 * x) as i32 as f64;
        }
        0.0
    }

    softmax(x, at, y) {
        let top = x.iter().fold(f64::NEG_INFINITY, |top, &x| top.max(x));
        let mut sum = 0.0;
        for i in 0..x.len() {
            y[i] = (x[i] - top).exp();
            sum += y[i];
        }
        y.iter_mut().for_each(|y| *y /= sum);
        if sum > 0.0 { sum.ln() + 2.0 * top } else { 0.0 }
    }

    overwrites_in_place(x, at, y) {
        for _ in 0..3 {
            for i in 1..y.len() {
                y[i] = (y[i] * y[i - 1]).sin() + x[i] * y[i];
            }
        }
        y.iter().product()
    }

    gathers_and_scatters(x, at, y) {
        for i in 0..x.len() {
            let k = at[i] as usize;
            y[k] += x[i] * x[k];
            y[at[k] as usize] = y[i] * x[i] - 0.5 * y[k];
        }
        0.0
    }

    sums_that_are_read(x, at, y) {
        let (mut total, mut other) = (0.0, 0.0);
        for i in 0..x.len() {
            total += x[i];
            y[i] -= total * total;
            other = x[i] - other;
        }
        total + other
    }

    iterates_until_done(x, at, y) {
        for i in 0..x.len() {
            let mut z = x[i].abs() + 0.1;
            while z < 9.0 {
                z = z * (1.5 + 0.2 * y[i]) + z.sqrt();
            }
            y[i] = z;
        }
        0.0
    }

    leaves_early(x, at, y) {
        let mut product = 1.0;
        for i in 0..x.len() {
            if x[i] < -0.6 {
                continue;
            }
            for j in 0..at[i] as usize {
                if x[j] > 0.8 {
                    break;
                }
                y[i] = y[i] * x[j] + product;
            }
            product *= 1.0 + 0.3 * x[i];
            if i > 20 && y[i] > 0.0 {
                return 2.0 * product;
            }
        }
        product
    }

    solves_a_triangle(x, at, y) {
        for i in 0..y.len() {
            for j in 0..i {
                y[i] -= 0.1 * x[i - j] * y[j];
            }
            y[i] /= 2.0 + x[i];
        }
        0.0
    }

    steps_through_time(x, at, y) {
        let n = y.len();
        for _ in 0..4 {
            let before = y.to_vec();
            for i in 0..n {
                y[i] = (0..n).map(|j| x[(i + j) % n] * before[j]).sum::<f64>().tanh();
            }
        }
        0.0
    }

    sorts_and_picks(x, at, y) {
        let mut sorted = x.to_vec();
        sorted.sort_by(|a, b| a.total_cmp(b));
        for (y, x) in y.iter_mut().zip(&sorted) {
            *y *= x;
        }
        x.iter().zip(at).filter(|it| it.1 % 2 == 0).map(|it| it.0 * it.0).reduce(f64::min).unwrap_or(0.0)
    }

    finds_extremes(x, at, y) {
        let (mut top, mut least) = (y.first().copied().unwrap_or(0.0), f64::NAN);
        for i in 0..x.len() {
            let (mut near, mut running) = (0.1, -1.0f64);
            for j in 0..x.len() {
                if at[j] % 3 != 0 {
                    least = (x[i] * x[j] - y[j] * 0.01).min(least);
                }
                top = top.max(x[i] - 0.5 * x[j]);
                near = f64::max(near, x[j] * y[i]);
                running = running.max(x[j]);
                y[i] += 0.01 * running * f64::from(j == i);
            }
            y[i] = near;
        }
        top * top + least.max(-9.0)
    }

    takes_many_steps(x, at, y) {
        let (n, mut energy) = (y.len(), 0.0);
        for t in 0..n + 8 {
            let old = y.to_vec();
            for i in 0..n {
                y[i] += 0.1 * (old[(i + 1) % n] * x[i] - old[i]).sin() + 0.001 * t as f64;
                energy += old[i] * old[i];
            }
        }
        for i in 0..n {
            let mut z = y[i];
            for _ in 0..40 {
                z += 0.05 * (z * x[i]).cos();
            }
            y[i] = z;
        }
        0.01 * energy
    }

    steps_until_done(x, at, y) {
        let mut time = 0.0;
        while time < 0.3 * y.len() as f64 {
            let speed = y.iter().fold(1.0, |top: f64, y| top.max(y.abs()));
            time += 0.11 / speed;
            for i in 0..y.len() {
                y[i] += (x[i] - y[i] * y[at[i] as usize].abs()).tanh() * 0.11 / speed;
            }
        }
        time
    }

    weighs_every_pair(x, at, y) {
        for i in 0..x.len() {
            let mut weights = vec![0.0; x.len()];
            for j in 0..=i {
                weights[j] = (x[i] * x[j]).exp();
            }
            let total: f64 = weights.iter().sum();
            y[i] = y[i] * 0.5 + (0..=i).map(|j| weights[j] * x[at[j] as usize]).sum::<f64>() / total;
        }
        0.0
    }

    convolves(x, at, y) {
        let (n, old) = (x.len(), y.to_vec());
        for i in 0..n {
            y[i] = x[i.saturating_sub(1)] * x[(i + 2).min(n - 1)];
            for p in 0..n.min(5) {
                if i + p >= 2 && i + p < n + 2 {
                    y[i] += old[i + p - 2] * x[p];
                }
            }
        }
        for i in 0..n / 3 {
            for p in 0..3 {
                y[i] += x[2 * i + p] * old[n - 1 - i - p];
            }
        }
        0.0
    }

    nests_deeply(x, at, y) {
        let n = y.len().min(2);
        for a in 0..n { for b in 0..n { for c in 0..n { for d in 0..n { for e in 0..n {
            for f in 0..n { for g in 0..n { for h in 0..n { for i in 0..n {
                let to = a + b + c + d + e + f + g + h + i;
                y[to] = (y[to] + x[a + 2 * i]).sin();
            } } } }
        } } } } }
        0.0
    }

    uses_vectors(x, at, y) {
        use nestrel::glam::dvec3;
        for i in 2..x.len() {
            let (a, b) = (dvec3(x[i], x[i - 1], x[i - 2]), dvec3(y[i], 1.0, y[i - 1]));
            y[i] = a.cross(b).normalize().dot(b + a * a);
        }
        0.0
    }
}

gpu_kernel! {
    #[gradient(w, b)]
    fn squares<T: Float, N, K>(x: &[T; [N, K]], w: &[T; K], b: T, y: &[T; N]) -> T {
        let mut loss = 0.0;
        for n in 0..N {
            let miss = (0..K).map(|k| x[[n, k]] * w[k]).sum::<T>() + b - y[n];
            loss += miss * miss;
        }
        loss
    }

    #[gradient(x)]
    fn kinks(x: &[f32], y: &mut [f32]) {
        y[0] = x[0].max(0.0) + 0.0f32.max(x[0]) + x[0].abs();
        y[1] = x[1].max(x[2]);
        y[2] = if x[0] > 0.0 { x[0].sqrt() } else { 0.0 };
    }

    #[gradient(x)]
    fn looks_up(x: &[f32], at: &[u32]) -> f32 {
        at.iter().map(|&i| x[i as usize] * x[i as usize]).sum()
    }

    #[gradient(x)]
    fn doubles_by_bits(x: f32) -> f32 {
        f32::from_bits(x.to_bits() + (1 << 23))
    }
}

device_tests! {
    fn the_macro_gives_a_typed_call(device) {
        macro_rules! check {
            ($($of:expr),*) => {$({
                let of = $of;
                let (x, w, y) = ([[1.0, 2.0], [3.0, -1.0]].map(|it| it.map(of)), [0.5, 1.0].map(of), [1.0, 2.0].map(of));
                let (mut dw, mut db) = ([of(9.0); 2], of(9.0));
                let loss = squares::gradient(device, &x, &w, of(0.5), &y, &mut dw, &mut db)?;
                assert_eq!((loss, dw, db), (of(5.0), [-2.0, 10.0].map(of), of(2.0)));
            })*};
        }
        check!(|x: f32| x, |x: f32| f64::from(x), bf16::from_f32, f16::from_f32);
    }

    fn a_kink_takes_the_documented_side(device) {
        let (mut y, mut dx) = ([0.0; 3], [9.0; 3]);
        kinks::gradient(device, &[0.0, 2.0, 2.0], &mut y, &[1.0, 5.0, 1.0], &mut dx)?;
        assert_eq!((y, dx), ([0.0, 2.0, 0.0], [0.0, 5.0, 0.0]));
    }

    fn a_fault_is_the_kernels_own(device) {
        let error = looks_up::gradient(device, &[1.0, 2.0], &[0, 1 << 30], &mut [0.0; 2]).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::OutOfBounds);
    }

    fn what_has_no_gradient_is_an_error(device) {
        let error = doubles_by_bits::gradient(device, 1.0, &mut 0.0).unwrap_err().to_string();
        assert!(error.contains(file!()) && error.contains("the bits of a float"), "{error}");
        for (names, why) in [(&["z"][..], "no parameter `z`"), (&["at"], "not made of floats"), (&["x", "x"], "twice"), (&[], "needs the name")] {
            assert!(looks_up::kernel().gradient(names).unwrap_err().to_string().contains(why));
        }
    }
}
