//! Schedules that keep data on chip between two steps: scans in one pass, compactions,
//! transpositions, short rows, and nests that share their rows.

use nestrel::Arg;
use nestrel::prelude::*;

use super::{numbers, on_gpu};

gpu_kernel! {
    fn running<M, N>(x: &[f32; [M, N]], sums: &mut [f64; [M, N]], marks: &mut [i16; [M, N]], last: &mut [f64; M]) {
        for i in 0..M {
            let (mut sum, mut top, mut seen) = (i as f64, -5i16, false);
            for j in 0..N {
                sum += x[[i, j]] as f64;
                top = top.max((x[[i, j]] as i16) * (j / 1000) as i16);
                seen |= j == 5000;
                sums[[i, j]] = sum;
                marks[[i, j]] = if seen { top } else { -1 };
            }
            last[i] = sum;
        }
    }

    fn running_sum<N>(x: &[f32; N], y: &mut [f32; N]) {
        let mut sum = 0.0;
        for i in 0..N {
            sum += x[i];
            y[i] = sum;
        }
    }

    fn looked_up_sum<N, T>(keys: &[u32; N], table: &[i32; T], y: &mut [i32; N]) {
        let mut sum = 0;
        for i in 0..N {
            sum += table[keys[i] as usize];
            y[i] = sum;
        }
    }

    fn select<N, M>(x: &[f32; N], start: usize, values: &mut [f32; M], places: &mut [u32; M]) -> usize {
        let mut kept = start;
        for i in 0..N {
            if x[i] > 2.0 {
                values[kept] = x[i];
                places[kept] = i as u32;
                kept += 1;
            }
        }
        kept
    }

    fn add_transposed<T: Float, B, M, N>(x: &[T; [B, M, N]], y: &mut [T; [B, N, M]]) {
        for b in 0..B {
            for i in 0..M {
                for j in 0..N {
                    y[[b, j, i]] += x[[b, i, j]];
                }
            }
        }
    }

    fn centre<M, N>(x: &[f32; [M, N]], y: &mut [f32; [M, N]]) {
        for i in 0..M {
            let mut sum = 0.0;
            for j in 0..N {
                sum += x[[i, j]];
            }
            for j in 0..N {
                y[[i, j]] = x[[i, j]] - sum;
            }
        }
    }

    fn centre_by_columns<M, N>(x: &[f32; [M, N]], y: &mut [f32; [M, N]]) {
        let mut sums = [0.0f32; M];
        for j in 0..N {
            for i in 0..M {
                sums[i] += x[[i, j]];
            }
        }
        for j in 0..N {
            for i in 0..M {
                y[[i, j]] = x[[i, j]] - sums[i];
            }
        }
    }

    fn one_plus_tanh<N>(x: &[f32; N], y: &mut [f32; N]) {
        for i in 0..N {
            y[i] = 1.0 + x[i].tanh();
        }
    }

    fn scaled_tanh_sums<N>(x: &[f32; N], y: &mut [f32; [4, N]]) {
        for i in 0..N {
            let (x, sum) = (x[i], (x[i] * 0.75).tanh() + 1.0);
            y[[0, i]] = 0.5 * x * sum;
            y[[1, i]] = x * (sum * 0.5);
            y[[2, i]] = 0.25 * x * sum;
            y[[3, i]] = 1.0 + (3e38 * x).tanh();
        }
    }
}

/// The shape of block with the smallest groups of chunks, which the simulator can fill.
const SMALL_GROUPS: usize = 4;

/// Each shape of block with a length that spans several chunks, and one that spans several groups.
fn chains(device: &Device) -> Vec<(usize, usize)> {
    let long = if device.cudarc_stream().is_some() { 9_000_001 } else { 69_632 };
    (0..5).map(|shape| (shape, long + shape)).chain([(SMALL_GROUPS, 530_001)]).collect()
}

fn transposes<T: Float + Into<f64>>(device: &Device, of: fn(f32) -> T) -> crate::harness::Outcome {
    for shape @ [b, m, n] in [[1, 515, 641], [20, 65, 257]] {
        let (x, old) = (numbers(b * m * n, 1), numbers(b * m * n, 2));
        let [input, mut y] = [&x, &old].map(|all| all.iter().copied().map(of).collect::<Vec<_>>());
        add_transposed(device, &input.shaped(shape)?, &mut y.shaped_mut([b, n, m])?)?;
        let expected = |at: usize| old[at] + x[at / (m * n) * m * n + at % m * n + at / m % n];
        assert!((0..y.len()).all(|at| y[at].into() == f64::from(expected(at))), "{shape:?}");
    }
    Ok(())
}

device_tests! {
    fn a_scan_under_every_shape_of_block(device) {
        for (shape, n) in chains(device) {
            let (x, mut y) = (numbers(n, 3), vec![f32::NAN; n]);
            running_sum::kernel().with_picks(&[shape]).call(device, &mut [Arg::array(&x), Arg::array_mut(&mut y)])?;
            assert!(y.into_iter().eq(x.iter().scan(0.0, |sum, x| { *sum += x; Some(*sum) })), "{n}");
        }
    }

    fn a_float_scan_gives_the_same_bits_again(device) {
        let n = if device.cudarc_stream().is_some() { 9_000_000 } else { 70_000 };
        let x: Vec<_> = (1..=n).map(|at| 1.0 / at as f32).collect();
        let [mut first, mut second] = [vec![0.0; n], vec![0.0; n]];
        running_sum(device, &x, &mut first)?;
        running_sum(device, &x, &mut second)?;
        assert!(first == second);
    }

    fn scans_of_several_types_along_a_few_rows(device) {
        let shape @ [m, n] = [3, 70_001];
        let (x, mut sums, mut marks, mut last) = (numbers(m * n, 4), vec![0.0; m * n], vec![0; m * n], vec![0.0; m]);
        running(device, &x.shaped(shape)?, &mut sums.shaped_mut(shape)?, &mut marks.shaped_mut(shape)?, &mut last)?;
        for (i, &last) in last.iter().enumerate() {
            let (mut sum, mut top) = (i as f64, -5);
            for (j, at) in (i * n..(i + 1) * n).enumerate() {
                (sum, top) = (sum + f64::from(x[at]), top.max(x[at] as i16 * (j / 1000) as i16));
                assert_eq!((sums[at], marks[at]), (sum, if j >= 5000 { top } else { -1 }), "{i}, {j}");
            }
            assert_eq!(last, sum);
        }
    }

    fn a_fault_in_one_chunk_ends_the_wait_of_the_others(device) {
        let n = if device.cudarc_stream().is_some() { 9_000_000 } else { 70_000 };
        for at in [0, 4096, n - 1] {
            let (mut keys, mut y) = (vec![1; n], vec![0; n]);
            looked_up_sum(device, &keys, &[5, 2], &mut y)?;
            assert_eq!(y[n - 1], 2 * n as i32);
            keys[at] = 2;
            assert_eq!(looked_up_sum(device, &keys, &[5, 2], &mut y).unwrap_err().kind(), ErrorKind::OutOfBounds);
        }
    }

    fn a_compaction_into_two_arrays(device) {
        for (shape, n) in chains(device) {
            let (x, mut values, mut places) = (numbers(n, 5), vec![-1.0f32; n], vec![7u32; n]);
            let mut args = [Arg::array(&x), Arg::scalar(3usize), Arg::array_mut(&mut values), Arg::array_mut(&mut places)];
            let end: usize = select::kernel().with_picks(&[shape]).call(device, &mut args)?.scalar(0)?;
            let mut expected = vec![(-1.0, 7); 3];
            expected.extend(x.iter().copied().zip(0..).filter(|&(x, _)| x > 2.0));
            assert_eq!(end, expected.len());
            expected.resize(n, (-1.0, 7));
            assert!(values.into_iter().zip(places).eq(expected), "{n}");
        }
    }

    fn transpositions_of_odd_sizes(device) {
        transposes(device, |x| x)?;
        transposes(device, f64::from)?;
        transposes(device, bf16::from_f32)?;
    }

    fn short_rows_and_rows_that_two_nests_share(device) {
        for shape @ [m, n] in [[70_001, 10], [66_000, 5], [600, 700]] {
            let x = numbers(m * n, 6);
            let expected: Vec<_> = x.chunks(n).flat_map(|row| { let sum: f32 = row.iter().sum(); row.iter().map(move |x| x - sum) }).collect();
            let [mut y, mut z] = [vec![f32::NAN; m * n], vec![f32::NAN; m * n]];
            centre(device, &x.shaped(shape)?, &mut y.shaped_mut(shape)?)?;
            centre_by_columns(device, &x.shaped(shape)?, &mut z.shaped_mut(shape)?)?;
            assert!(y == expected && z == expected, "{shape:?}");
        }
    }

    fn scales_around_one_plus_tanh_are_kept(device) {
        let x: Vec<_> = (-500..500).map(|at| at as f32 / 64.0).collect();
        let mut y = vec![0.0; 4 * x.len()];
        scaled_tanh_sums(device, &x, &mut y.shaped_mut([4, x.len()])?)?;
        for (at, &found) in y.iter().enumerate() {
            let value = f64::from(x[at % x.len()]);
            let sum = value * (1.0 + (0.75 * value).tanh());
            let expected = [sum / 2.0, sum / 2.0, sum / 4.0, 1.0 + (3e38 * value).tanh()][at / x.len()];
            let bound = 4.0 * f64::from(f32::EPSILON) * value.abs().max(1.0);
            assert!((f64::from(found) - expected).abs() <= bound, "{at}: {found}, not {expected}");
        }
    }

    fn one_plus_tanh_is_within_its_bound(device) {
        let special = [f32::INFINITY, f32::NEG_INFINITY, f32::MAX, f32::MIN, 1e-30, -0.0, f32::NAN];
        let x: Vec<_> = (-20_000..20_000).map(|at| at as f32 / 1999.0).chain(special).collect();
        let mut y = vec![0.0; x.len()];
        one_plus_tanh(device, &x, &mut y)?;
        for (&x, &y) in x.iter().zip(&y) {
            let error = (f64::from(y) - 1.0 - f64::from(x).tanh()).abs();
            assert!(if x.is_nan() { y.is_nan() } else { error <= 3.0 * f64::from(f32::EPSILON) }, "{x}: {y}");
        }
    }
}

host_tests! {
    fn each_takes_its_schedule() {
        let cases = [
            (running::kernel(), &[("M", 3), ("N", 70_001)][..], "in one pass"),
            (running_sum::kernel(), &[("N", 69_632)], "in one pass"),
            (looked_up_sum::kernel(), &[("N", 70_000), ("T", 2)], "in one pass"),
            (select::kernel(), &[("N", 69_632), ("M", 69_632)], "`kept` in shared memory"),
            (add_transposed::kernel::<f32>(), &[("B", 20), ("M", 65), ("N", 257)], "turns in shared memory"),
            (centre::kernel(), &[("M", 70_001), ("N", 10)], "`y` in shared memory"),
        ];
        for (kernel, sizes, expected) in cases {
            let explanation = on_gpu(&kernel, sizes)?.to_string();
            assert!(explanation.contains(expected), "{explanation}");
        }
        let shared_rows = on_gpu(&centre_by_columns::kernel(), &[("M", 600), ("N", 700)])?;
        assert_eq!(shared_rows.launches().len(), 1, "{shared_rows}");
    }
}
