//! Folds, crews, staged rows and small arrays, against the same text as plain Rust.

use nestrel::prelude::*;

use super::{numbers, on_gpu};

both! {
    pub fn hash(x: &[u32], y: &mut [u32]) -> u32 {
        let mut h = 17u32;
        for i in 0..x.len() {
            h = h.wrapping_mul(31).wrapping_add(x[i]);
            y[i] = h;
        }
        h
    }

    pub fn smooth(a: &[f32], x: &[f32], y: &mut [f32]) {
        let mut h = 0.0;
        for i in 0..x.len() {
            h = a[i] * h + x[i];
            y[i] = h;
        }
    }

    pub fn restarting(x: &[i32], y: &mut [i32]) {
        let mut sum = 0i32;
        for i in 0..x.len() {
            if x[i] == 8 {
                sum = 0;
            }
            sum = sum.wrapping_add(x[i]);
            y[i] = sum;
        }
    }

    pub fn position_of_largest(x: &[f32]) -> usize {
        let mut at = 0;
        for i in 0..x.len() {
            if x[i] > x[at] {
                at = i;
            }
        }
        at
    }

    pub fn log_sum_exp(x: &[f32]) -> f32 {
        let (mut top, mut sum) = (f32::NEG_INFINITY, 0.0f32);
        for i in 0..x.len() {
            let new = top.max(x[i]);
            sum = sum * (top - new).exp() + (x[i] - new).exp();
            top = new;
        }
        top + sum.ln()
    }

    /// `last` is carried from column to column, and `before` follows it within each.
    pub fn delayed(x: &[[f32; 6]], y: &mut [[f32; 6]]) {
        let mut last = 0.0;
        for j in 0..6 {
            let (mut before, mut h) = (0.0, 0.0);
            for i in 0..x.len() {
                h = last + before - h;
                y[i][j] = h;
                (before, last) = (last, x[i][j]);
            }
        }
    }

    pub fn bounding_box(points: &[[f32; 3]], corners: &mut [[f32; 3]; 2]) {
        let (mut low, mut high) = ([f32::INFINITY; 3], [f32::NEG_INFINITY; 3]);
        for i in 0..points.len() {
            for axis in 0..3 {
                low[axis] = low[axis].min(points[i][axis]);
                high[axis] = high[axis].max(points[i][axis]);
            }
        }
        for axis in 0..3 {
            corners[0][axis] = low[axis];
            corners[1][axis] = high[axis];
        }
    }

    pub fn best_eight(x: &[[f32; 40]], y: &mut [[f32; 8]]) {
        for i in 0..x.len() {
            let mut best = [f32::NEG_INFINITY; 8];
            for j in 0..40 {
                if x[i][j] > best[7] {
                    let mut k = 7;
                    while k > 0 && best[k - 1] < x[i][j] {
                        best[k] = best[k - 1];
                        k -= 1;
                    }
                    best[k] = x[i][j];
                }
            }
            for k in 0..8 {
                y[i][k] = best[k];
            }
        }
    }

    pub fn median_of_positions(x: &[[usize; 15]], y: &mut [usize]) {
        for i in 0..x.len() {
            let mut w = [0; 15];
            for k in 0..15 {
                w[k] = x[i][k];
            }
            for pass in 0..14 {
                for k in 0..14 - pass {
                    let (a, b) = (w[k], w[k + 1]);
                    w[k] = a.min(b);
                    w[k + 1] = a.max(b);
                }
            }
            y[i] = w[7];
        }
    }

    pub fn middles_by_insertion(x: &[[f32; 9]], y: &mut [f32]) {
        for i in 0..x.len() {
            let mut w = [0.0f32; 9];
            for k in 0..9 {
                let mut at = k;
                while at > 0 && w[at - 1] > x[i][k] {
                    w[at] = w[at - 1];
                    at -= 1;
                }
                w[at] = x[i][k];
            }
            y[i] = w[3] + w[4] + w[5];
        }
    }

    pub fn clamped_walks(x: &[[f32; 100]], y: &mut [[f32; 100]]) {
        for i in 0..x.len() {
            let mut level = 0.0f32;
            for j in 0..100 {
                level = (level + x[i][j]).abs().min(20.0);
                y[i][j] = level;
            }
        }
    }

    pub fn centred_rows(x: &[[f32; 40_001]], y: &mut [[f32; 40_001]]) {
        for i in 0..x.len() {
            let mut sum = 0.0f32;
            for j in 0..40_001 {
                sum += x[i][j];
            }
            let mut top = 0.0f32;
            for j in 0..40_001 {
                top = top.max(x[i][j] * sum);
            }
            for j in 0..40_001 {
                y[i][j] = x[i][j] - top;
            }
        }
    }

    pub fn layer_norm(x: &[f32; 768], y: &mut [f32; 768]) {
        let mut sum = 0.0;
        for i in 0..768 {
            sum += x[i];
        }
        let mean = sum / 768.0;
        let mut squares = 0.0f32;
        for i in 0..768 {
            squares += (x[i] - mean) * (x[i] - mean);
        }
        for i in 0..768 {
            y[i] = (x[i] - mean) / (squares / 768.0).sqrt();
        }
    }

    pub fn roll(x: &[f32], y: &mut [f32]) {
        let n = x.len() as i64;
        for i in 0..n {
            y[(i - 1).rem_euclid(n) as usize] = x[i as usize];
        }
    }

    pub fn relax_red(u: &mut [[f32; 34]]) {
        for i in 1..u.len() - 1 {
            for j in (1 + i % 2..33).step_by(2) {
                u[i][j] = u[i - 1][j] + u[i + 1][j] + u[i][j - 1] + u[i][j + 1];
            }
        }
    }
}

/// The kernels that the net mutates.
pub fn all() -> Vec<Kernel> {
    macro_rules! kernels {
        ($($name:ident),+) => { vec![$($name::kernel()),+] };
    }
    kernels![
        hash,
        smooth,
        restarting,
        position_of_largest,
        log_sum_exp,
        bounding_box,
        best_eight,
        middles_by_insertion,
        clamped_walks,
        roll,
        relax_red
    ]
}

const LONG: usize = 70_001;

fn rows<const N: usize>(count: usize) -> Vec<[f32; N]> {
    numbers(count * N, 1).as_chunks().0.to_vec()
}

/// Calls a kernel and its twin, each on a copy of the last argument, and compares both outcomes.
macro_rules! same {
    ($device:ident, $name:ident($($arg:expr),*; $output:expr)) => {{
        let (mut found, mut expected) = ($output, $output);
        let results = ($name($device, $($arg,)* &mut found)?, plain::$name($($arg,)* &mut expected));
        assert!(results.0 == results.1 && found == expected, stringify!($name));
    }};
}

device_tests! {
    fn recurrences(device) {
        for length in [0, 1, 1000, LONG] {
            let x = numbers(length, 1);
            same!(device, hash(&Vec::from_iter(x.iter().map(|it| it.to_bits())); vec![0; length]));
            same!(device, restarting(&Vec::from_iter(x.iter().map(|&it| it as i32)); vec![0; length]));
            same!(device, smooth(&Vec::from_iter(numbers(length, 2).iter().map(|it| it % 2.0)), &x; vec![0.0; length]));
        }
    }

    fn a_recurrence_that_is_finite_in_order_stays_finite(device) {
        let (a, mut x) = (vec![2.0; LONG], vec![0.0; LONG]);
        x[LONG - 9] = 1.0;
        same!(device, smooth(&a, &x; vec![0.0; LONG]));
    }

    fn a_search_by_position_keeps_the_first_and_a_leading_nan(device) {
        let mut x = numbers(LONG, 3);
        for (at, value) in [(40_000, 9.0), (60_000, 9.0), (50, f32::NAN), (0, f32::NAN)] {
            x[at] = value;
            assert_eq!(position_of_largest(device, &x)?, plain::position_of_largest(&x));
        }
    }

    fn a_state_that_an_outer_loop_folds_too(device) {
        same!(device, delayed(&rows::<6>(20_000); vec![[0.0; 6]; 20_000]));
    }

    fn online_softmax(device) {
        for (at, value) in [(5, 30.0), (60_000, 500.0), (9, f32::NEG_INFINITY), (0, f32::NEG_INFINITY), (777, f32::INFINITY), (777, f32::NAN)] {
            let mut x = numbers(LONG, 4);
            x[at] = value;
            let (found, expected) = (log_sum_exp(device, &x)?, plain::log_sum_exp(&x));
            assert!((found - expected).abs() < 1e-3 || found.is_nan() && expected.is_nan(), "{found} for {expected}");
        }
    }

    fn small_arrays(device) {
        same!(device, bounding_box(&rows::<3>(LONG); [[0.0; 3]; 2]));
        same!(device, best_eight(&rows::<40>(2000); vec![[0.0; 8]; 2000]));
        same!(device, middles_by_insertion(&rows::<9>(500); vec![0.0; 500]));
        let positions = Vec::from_iter(rows::<15>(300).iter().map(|row| row.map(|it| it.abs() as usize)));
        same!(device, median_of_positions(&positions; vec![0; 300]));
    }

    fn rows_of_threads_and_of_crews(device) {
        same!(device, clamped_walks(&rows::<100>(17_001); vec![[0.0; 100]; 17_001]));
        same!(device, centred_rows(&rows::<40_001>(3); vec![[0.0; 40_001]; 3]));
    }

    fn shifts_and_colours(device) {
        for length in [1, 2, 5000] {
            same!(device, roll(&numbers(length, 5); vec![0.0; length]));
            same!(device, relax_red(; rows::<34>(length)));
        }
    }

    fn a_layer_norm_of_one_row_is_one_launch(device) {
        let (x, mut found, mut expected) = (rows::<768>(1)[0], [0.0; 768], [0.0; 768]);
        layer_norm(device, &x, &mut found)?;
        plain::layer_norm(&x, &mut expected);
        assert!(found.iter().zip(expected).all(|(a, b)| (a - b).abs() < 1e-4));
        assert_eq!(on_gpu(&layer_norm::kernel(), &[])?.launches().len(), 1);
    }
}

host_tests! {
    fn each_form_is_taken() {
        let long = 1 << 24;
        for (kernel, length, words) in [
            (hash::kernel(), long, "in one pass"),
            (smooth::kernel(), long, "in one pass"),
            (restarting::kernel(), long, "in one pass"),
            (position_of_largest::kernel(), long, "serial loops: none"),
            (log_sum_exp::kernel(), long, "serial loops: none"),
            (bounding_box::kernel(), long, "serial loops: none"),
            (roll::kernel(), long, "serial loops: none"),
            (relax_red::kernel(), 1 << 20, "serial loops: none"),
            (clamped_walks::kernel(), 90_001, "pass through shared memory"),
            (centred_rows::kernel(), 3, "over several blocks"),
        ] {
            let names = kernel.program()?.signature.integers().map(|it| (it.0, length));
            let explanation = on_gpu(&kernel, &Vec::from_iter(names))?;
            assert!(explanation.to_string().contains(words) && explanation.parallel_share() > 0.9, "{explanation}");
        }
    }

    fn small_arrays_take_no_local_memory() {
        for kernel in [best_eight::kernel(), median_of_positions::kernel(), middles_by_insertion::kernel()] {
            let sizes = Vec::from_iter(kernel.program()?.signature.integers().map(|it| (it.0, 1 << 20)));
            let ptx = String::from_utf8(kernel.emit(&Target::sm_90(), &sizes, nestrel::Stage::Ptx)?)?;
            assert!(!ptx.contains(".local"), "{ptx}");
        }
    }
}
