//! Programs that look as if a transformation applied to them, where it does not.

use ndarray::Array2;
use nestrel::prelude::*;

gpu_kernel! {
    fn fill_upper<N>(a: &mut [i32; [N, N]]) {
        for i in 0..N {
            for j in 0..N {
                if i <= j { a[[i, j]] = 1; } else { a[[j, i]] = 2; }
            }
        }
    }

    fn fill_interior<N>(m: usize, n: usize, y: &mut [i32; (m - 2) * (n - 2)], _other: &[i32; N]) {
        for i in 2..m {
            for j in 2..n {
                y[(i - 2) * (n - 2) + j - 2] = 1;
            }
        }
    }

    fn window_at<N>(x: &[i32; [N, 3]], y: &mut [i32; N], at: usize) -> i32 {
        let mut sum = 5;
        for i in 0..N {
            y[i] = x[[i, 0]];
            if i == at {
                for r in 0..3 {
                    sum += x[[i, r]];
                }
            }
        }
        sum
    }

    fn one_writer<N>(x: &mut [i32; N], total: &mut [i32; 1], at: usize) {
        for _ in 0..3 {
            let before = total[0];
            for j in 0..N {
                x[j] += before;
                if j == at {
                    total[0] = before + 1;
                }
            }
        }
    }

    fn repeat_prefix<N>(y: &mut [i32; N], steps: usize, length: usize) {
        for step in 0..steps {
            for j in 0..length {
                y[j] = y[j] * 3 + step as i32;
            }
        }
        y[0] += 1;
    }

    fn raise_peaks<N>(keys: &[u32; N], x: &[i16; N], peaks: &mut [u32; 8]) {
        for i in 0..N {
            let key = keys[i] as usize;
            peaks[key] = (peaks[key] as i64).max(x[i] as i64) as u32;
        }
    }
}

device_tests! {
    fn two_branches_that_store_different_elements_overwrite_nothing(device) {
        let mut a = Array2::from_elem([9, 9], 7);
        fill_upper(device, &mut a)?;
        assert_eq!(a, Array2::from_shape_fn([9, 9], |(i, j)| [2, 1, 7][(i.cmp(&j) as i8 + 1) as usize]));
    }

    fn two_empty_loops_overwrite_nothing(device) {
        let mut y = [7; 4];
        fill_interior(device, 0, 0, &mut y, &[0])?;
        assert_eq!(y, [7; 4]);
    }

    fn a_scalar_that_one_iteration_writes_is_left_to_it(device) {
        let (x, mut y) = (Array2::from_shape_fn([50_000, 3], |(i, r)| (i + r) as i32), vec![0; 50_000]);
        assert_eq!(window_at(device, &x, &mut y, 777)?, 5 + x.row(777).sum());
        assert_eq!(y, x.column(0).to_vec());
    }

    fn an_element_that_one_iteration_writes_is_left_to_it(device) {
        let (mut x, mut total) = (vec![0; 50_000], [10]);
        one_writer(device, &mut x, &mut total, 777)?;
        assert_eq!((x, total), (vec![10 + 11 + 12; 50_000], [13]));
    }

    fn a_long_loop_inside_an_empty_one_never_starts(device) {
        let mut y = [7; 4];
        repeat_prefix(device, &mut y, 0, usize::MAX)?;
        assert_eq!(y, [8, 7, 7, 7]);
    }

    fn an_update_with_an_operand_that_does_not_fit_the_element(device) {
        let (keys, x): (Vec<u32>, Vec<i16>) = (0..20_000).map(|i| (i as u32 % 8, i % 101 - 90)).unzip();
        let (mut peaks, mut expected) = ([3; 8], [3; 8]);
        raise_peaks(device, &keys, &x, &mut peaks)?;
        for (&key, &x) in keys.iter().zip(&x) {
            expected[key as usize] = expected[key as usize].max(x.max(0) as u32);
        }
        assert_eq!(peaks, expected);
    }
}
