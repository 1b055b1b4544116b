//! Loops that carry something from one iteration to the next, and run in parallel even so.

use nestrel::prelude::*;

use super::{numbers, on_gpu};

gpu_kernel! {
    fn statistics<N>(x: &[f32; N]) -> (f32, f32, usize, bool) {
        let (mut sum, mut top, mut positive, mut any_seven) = (0.5, f32::NEG_INFINITY, 0, false);
        for i in 0..N {
            sum += x[i];
            top = top.max(x[i]);
            if x[i] > 0.0 {
                positive += 1;
            }
            if x[i] == 7.0 {
                any_seven = true;
            }
        }
        (sum, top, positive, any_seven)
    }

    fn extremes<N>(x: &[f32; N]) -> (usize, usize, usize) {
        let (mut low, mut first, mut high, mut last, mut zero) = (f32::INFINITY, 0, f32::NEG_INFINITY, 0, N);
        for i in 0..N {
            if x[i] < low {
                low = x[i];
                first = i;
            }
            if x[i] >= high {
                high = x[i];
                last = i;
            }
            if x[i] == 0.0 {
                zero = i;
            }
        }
        (first, last, zero)
    }

    fn sums<M, N>(x: &[f32; [M, N]], rows: &mut [f32; M], columns: &mut [f32; N]) -> f32 {
        for i in 0..M {
            for j in 0..N {
                rows[i] += x[[i, j]];
            }
        }
        for i in 0..M {
            for j in 0..N {
                columns[j] += x[[i, j]];
            }
        }
        let mut total = 0.0;
        for i in 0..M {
            for j in 0..N {
                total += x[[i, j]];
            }
        }
        total
    }

    fn column_moments<M, N>(x: &[f32; [M, N]], sums: &mut [f32; N], squares: &mut [f32; N]) {
        for i in 0..M {
            for j in 0..N {
                sums[j] += x[[i, j]];
                squares[j] += x[[i, j]] * x[[i, j]];
            }
        }
    }

    fn softmax<M, N>(x: &[f32; [M, N]], y: &mut [f32; [M, N]]) {
        for i in 0..M {
            let mut top = f32::NEG_INFINITY;
            for j in 0..N {
                top = top.max(x[[i, j]]);
            }
            let mut sum = 0.0;
            for j in 0..N {
                y[[i, j]] = (x[[i, j]] - top).exp();
                sum += y[[i, j]];
            }
            for j in 0..N {
                y[[i, j]] /= sum;
            }
        }
    }

    fn running_sum<N>(x: &[f32; N], y: &mut [f32; N]) {
        let mut sum = 0.0;
        for i in 0..N {
            sum += x[i];
            y[i] = sum;
        }
    }

    fn running_sum_in_place<N>(x: &mut [f32; N]) {
        for i in 1..N {
            x[i] += x[i - 1];
        }
    }

    fn keep_positive<N, M>(x: &[f32; N], y: &mut [f32; M]) -> usize {
        let mut kept = 0;
        for i in 0..N {
            if x[i] > 0.0 {
                y[kept] = x[i];
                kept += 1;
            }
        }
        kept
    }

    fn histogram<N, B>(keys: &[u32; N], counts: &mut [u32; B], wide: &mut [usize; B]) {
        for i in 0..N {
            counts[keys[i] as usize] += 1;
        }
        for i in 0..N {
            wide[keys[i] as usize] += 1;
        }
    }

    fn scatter<N, B>(keys: &[u32; N], y: &mut [u32; B]) {
        for i in 0..N {
            y[keys[i] as usize] = i as u32;
        }
    }

    fn smooth<M, N>(x: &[f32; [M, N]], y: &mut [f32; [M, N]]) {
        for i in 1..M - 1 {
            for j in 1..N - 1 {
                y[[i, j]] = x[[i - 1, j]] + x[[i + 1, j]] + x[[i, j - 1]] + x[[i, j + 1]];
            }
        }
    }

    #[strict]
    fn strict_sum<N>(x: &[f32; N]) -> f32 {
        let mut sum = 0.0;
        for i in 0..N {
            sum += x[i];
        }
        sum
    }
}

const LENGTHS: [usize; 6] = [0, 1, 37, 1000, 20_011, 300_004];
const SHAPES: [[usize; 2]; 8] =
    [[1, 1], [3000, 10], [2500, 100], [70, 1024], [9, 4099], [3, 100_000], [700, 516], [0, 5]];

fn keys(length: usize, bins: usize) -> Vec<u32> {
    (0..length).map(|at| (at * at % 7919 % bins) as u32).collect()
}

device_tests! {
    fn several_reductions_in_one_loop(device) {
        for x in LENGTHS.map(|n| numbers(n, 1)) {
            let top = x.iter().copied().fold(f32::NEG_INFINITY, f32::max);
            let expected = (0.5 + x.iter().sum::<f32>(), top, x.iter().filter(|&&x| x > 0.0).count(), x.contains(&7.0));
            assert_eq!(statistics(device, &x)?, expected, "{}", x.len());
        }
    }

    fn ties_go_as_they_do_in_order(device) {
        for mut x in LENGTHS.map(|n| numbers(n, 2)) {
            x.iter_mut().step_by(101).skip(1).for_each(|x| *x = f32::NAN);
            let [low, high] = [f32::min, f32::max].map(|best| x.iter().copied().reduce(best));
            let first = x.iter().position(|&x| Some(x) == low).unwrap_or(0);
            let last = x.iter().rposition(|&x| Some(x) == high).unwrap_or(0);
            let zero = x.iter().rposition(|&x| x == 0.0).unwrap_or(x.len());
            assert_eq!(extremes(device, &x)?, (first, last, zero), "{}", x.len());
        }
    }

    fn sums_along_any_axes(device) {
        for shape @ [m, n] in SHAPES {
            let (x, mut rows, mut columns) = (numbers(m * n, 3), vec![1.0; m], vec![1.0; n]);
            let total = sums(device, &x.shaped(shape)?, &mut rows, &mut columns)?;
            assert_eq!(total, x.iter().sum::<f32>(), "{shape:?}");
            assert!((0..m).all(|i| rows[i] == 1.0 + x[i * n..][..n].iter().sum::<f32>()), "{shape:?}");
            assert!((0..n).all(|j| columns[j] == 1.0 + x.iter().skip(j).step_by(n).sum::<f32>()), "{shape:?}");
        }
    }

    fn softmax_of_short_and_long_rows(device) {
        for shape @ [m, n] in SHAPES {
            let (x, mut y) = (numbers(m * n, 4), vec![f32::NAN; m * n]);
            softmax(device, &x.shaped(shape)?, &mut y.shaped_mut(shape)?)?;
            for (x, y) in x.chunks(n).zip(y.chunks(n)) {
                let sum: f64 = x.iter().map(|&x| f64::from(x).exp()).sum();
                assert!(x.iter().zip(y).all(|(&x, &y)| (f64::from(y) * sum / f64::from(x).exp() - 1.0).abs() < 1e-3), "{shape:?}");
            }
        }
    }

    fn running_sums(device) {
        for mut x in LENGTHS.map(|n| numbers(n, 5)) {
            let expected: Vec<_> = x.iter().scan(0.0, |sum, x| { *sum += x; Some(*sum) }).collect();
            let mut y = vec![f32::NAN; x.len()];
            running_sum(device, &x, &mut y)?;
            running_sum_in_place(device, &mut x)?;
            assert!(y == expected && x == expected, "{}", x.len());
        }
    }

    fn compaction_keeps_the_order(device) {
        for x in LENGTHS.map(|n| numbers(n, 6)) {
            let mut expected: Vec<_> = x.iter().copied().filter(|&x| x > 0.0).collect();
            let (count, mut y) = (expected.len(), vec![-1.0; x.len()]);
            expected.resize(x.len(), -1.0);
            assert!(keep_positive(device, &x, &mut y)? == count && y == expected, "{}", x.len());
            if count > 0 {
                assert_eq!(keep_positive(device, &x, &mut y[1..count]).unwrap_err().kind(), ErrorKind::OutOfBounds);
            }
        }
    }

    fn indexed_updates_and_stores(device) {
        for (n, bins) in [(0, 3), (1000, 7), (400_003, 256), (50_000, 20_000)] {
            let (keys, mut counts, mut wide, mut last) = (keys(n, bins), vec![2; bins], vec![2; bins], vec![u32::MAX; bins]);
            let (mut expected_counts, mut expected_last) = (counts.clone(), last.clone());
            for (&key, at) in keys.iter().zip(0..) {
                expected_counts[key as usize] += 1;
                expected_last[key as usize] = at;
            }
            histogram(device, &keys, &mut counts, &mut wide)?;
            scatter(device, &keys, &mut last)?;
            assert!(counts == expected_counts && last == expected_last, "{n} into {bins}");
            assert!(wide.into_iter().eq(counts.into_iter().map(|count| count as usize)));
        }
    }

    fn a_stencil_leaves_the_border(device) {
        for shape @ [m, n] in [[2, 2], [3, 4], [65, 1024], [600, 516], [130, 1031]] {
            let (x, mut y) = (numbers(m * n, 7), vec![99.0; m * n]);
            smooth(device, &x.shaped(shape)?, &mut y.shaped_mut(shape)?)?;
            let inside = |at: usize| (1..m - 1).contains(&(at / n)) && (1..n - 1).contains(&(at % n));
            assert!((0..m * n).all(|at| y[at] == if inside(at) { x[at - n] + x[at + n] + x[at - 1] + x[at + 1] } else { 99.0 }), "{shape:?}");
        }
    }

    fn a_strict_sum_keeps_its_order(device) {
        let x: Vec<_> = (1..100_000).map(|at| 1.0 / at as f32).collect();
        assert_eq!(strict_sum(device, &x)?, x.iter().fold(0.0, |sum, x| sum + x));
    }
}

host_tests! {
    fn each_pattern_is_parallel() {
        let (long, square) = ([("N", 1 << 24)], [("M", 4096), ("N", 4096)]);
        let binned = [("N", 1 << 24), ("B", 256)];
        let cases = [
            (statistics::kernel(), &long[..]),
            (extremes::kernel(), &long),
            (sums::kernel(), &square),
            (softmax::kernel(), &square),
            (running_sum::kernel(), &long),
            (running_sum_in_place::kernel(), &long),
            (keep_positive::kernel(), &long),
            (histogram::kernel(), &binned),
            (scatter::kernel(), &binned),
        ];
        for (kernel, sizes) in cases {
            let explanation = on_gpu(&kernel, sizes)?;
            let wide = explanation.launches().iter().any(|launch| !launch.contains(": 1 blocks"));
            assert!(explanation.serial_loops().is_empty() && wide, "{explanation}");
        }
        assert_eq!(on_gpu(&strict_sum::kernel(), &long)?.serial_loops().len(), 1);
    }

    /// Whole chunks and the last one end in the same code, on registers of their own.
    fn partial_results_stay_in_registers() {
        let (long, wide) = ([("N", 1 << 28)], [("M", 16384), ("N", 16384)]);
        for (kernel, sizes) in [(statistics::kernel(), &long[..]), (extremes::kernel(), &long), (sums::kernel(), &wide)] {
            let ptx = String::from_utf8(kernel.emit(&Target::sm_90(), sizes, nestrel::Stage::Ptx)?)?;
            assert!(!ptx.contains(".local"), "{ptx}");
        }
    }

    fn wide_columns_are_read_in_vectors() {
        for sizes in [[("M", 16384), ("N", 16384)], [("M", 32771), ("N", 4100)]] {
            let ptx = column_moments::kernel().emit(&Target::sm_90(), &sizes, nestrel::Stage::Ptx)?;
            let ptx = String::from_utf8(ptx)?;
            let first_kernel = ptx.split(".entry").nth(1).unwrap_or_default();
            assert!(first_kernel.contains("ld.global.nc.v"), "{ptx}");
        }
    }

    fn a_row_is_read_once() {
        let ptx = softmax::kernel().emit(&Target::sm_90(), &[("M", 4096), ("N", 4096)], nestrel::Stage::Ptx)?;
        let ptx = String::from_utf8(ptx)?;
        assert_eq!(["ld.global", "st.global", ".local"].map(|word| ptx.matches(word).count()), [4, 4, 0], "{ptx}");
    }
}
