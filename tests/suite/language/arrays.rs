//! Temporaries, views and operations on whole arrays.

use ndarray::{Array, Array2, Array3, arr0, s};
use nestrel::prelude::*;

twins! {
    pub fn temporaries(x: &[i32; 24], y: &mut [i32; 24]) -> i32 {
        let mut grid = [[0; 4]; 6];
        for i in 0..grid.len() {
            let mut row: [i32; 4] = [1; 4];
            for j in 0..row.len() {
                row[j] += x[i * 4 + j];
            }
            grid[i] = row;
        }
        let weights = [[1, x[0]], [x[1], -1]];
        for i in 0..24 {
            y[i] = grid[i % 6][i / 6] * weights[i % 2][i / 12];
        }
        let [a, _, b, c] = grid[2];
        a + b * c
    }

    pub fn arrays_are_copied(x: &[i32; 24], y: &mut [i32; 24]) -> i32 {
        let mut state = *x;
        for _ in 0..3 {
            let old = state;
            for i in 0..24 {
                state[i] = old[(i + 1) % 24] - old[(i + 23) % 24];
            }
        }
        let mut pairs = [[state[0], state[1]], [0, 0]];
        let first = pairs[0];
        pairs[0][0] = 77;
        pairs[1] = [pairs[0][1], pairs[1][0]];
        *y = state.clone();
        first[0] + pairs[1][0]
    }

    pub fn references(x: &[i32; 24], y: &mut [i32; 24]) -> usize {
        let start = x[0].unsigned_abs() as usize % 8;
        let window = &x[start..start + 10];
        let out = &mut y[4..];
        for i in 0..window.len() {
            let cell = &mut out[i];
            *cell = window[i];
            *cell += &window[1..=3][i % 3] * 2;
        }
        y[..2].fill(9);
        y[20..].copy_from_slice(&x[..4]);
        let mut count = 0;
        let counter = &mut count;
        *counter += window.len() + x[24..].is_empty() as usize;
        count
    }

    pub fn swaps(x: &[i32; 24], y: &mut [i32; 24]) -> i32 {
        let (mut now, mut next) = (*x, [0; 24]);
        for _ in 0..3 {
            for i in 0..24 {
                next[i] = now[i] + now[23 - i] / 2;
            }
            std::mem::swap(&mut now, &mut next);
        }
        std::mem::swap(y, &mut now);
        for i in 1..24 {
            let mut j = i;
            while j > 0 && y[j - 1] > y[j] {
                y.swap(j - 1, j);
                j -= 1;
            }
        }
        let (mut a, mut b) = (now[0], next[0]);
        std::mem::swap(&mut a, &mut b);
        a - b
    }
}

twins_agree!(temporaries arrays_are_copied references swaps);

gpu_kernel! {
    fn middle_plane<A, B, C>(x: &[i32; [A, B, C]], at: usize, y: &mut [i32; [A, C - 1]]) {
        y.copy_from(&x[[.., at, 1..]]);
    }

    fn split_heads<S, E>(x: &[i32; [S, E]], heads: usize, y: &mut [i32; [heads, S, E / heads]]) {
        let x = x.reshape([S, heads, E / heads]);
        for h in 0..heads {
            y[h].copy_from(&x[[.., h, ..]]);
        }
    }

    fn flatten_interior<A, B, C>(x: &[i32; [A, B, C]], y: &mut [i32; A * (B - 2) * (C - 1)]) {
        let flat = x[[.., 1..B - 1, ..C - 1]].reshape([y.len()]);
        for i in 0..flat.len() {
            y[i] = flat[i];
        }
    }

    fn mark_through_views<M, N>(y: &mut [i32; [M, N]]) {
        let turned = &mut y.reshape([N, M]);
        turned[[1.., 0]].reshape([1, N - 1, 1])[0].fill(-1);
    }

    fn shift_right<N>(y: &mut [i32; N]) {
        y[1..].copy_from(&y[..N - 1]);
    }

    fn sum_of_rank_8<A>(x: &[i32; [A, 1, 2, 1, 2, 1, 2, 1]], total: &mut [i32; []]) {
        for i in 0..A {
            *total += x[[i, 0, 1, 0, 0, 0, 1, 0]] + x[i][0][0][0][1][0][1][0];
        }
    }

    fn triangle<N>(x: &[i32; N], y: &mut [i32; N]) {
        for i in 0..N {
            let mut prefix = [0; i + 1];
            prefix.copy_from(&x[..=i]);
            y[i] = prefix[i / 2] + prefix.len() as i32;
        }
    }

    fn slices_and_nested_types<N>(points: &[[f32; 3]; N], weights: &[f32]) -> f32 {
        let mut sum = 0.0;
        for i in 0..N {
            sum += points[i][2] * weights[i % weights.len()];
        }
        sum
    }
}

fn counting(shape: [usize; 3]) -> Array3<i32> {
    Array::from_shape_fn(shape, |(a, b, c)| (a * 100 + b * 10 + c) as i32)
}

device_tests! {
    fn a_view_drops_and_narrows_axes(device) {
        let (x, mut y) = (counting([3, 4, 5]), Array2::zeros([3, 4]));
        middle_plane(device, &x, 2, &mut y)?;
        assert_eq!(y, x.slice(s![.., 2, 1..]));
    }

    fn reshape_splits_an_axis(device) {
        let (x, mut y) = (counting([5, 3, 4]), Array3::zeros([3, 5, 4]));
        split_heads(device, &x.to_shape([5, 12])?.to_owned(), 3, &mut y)?;
        assert_eq!(y, x.permuted_axes([1, 0, 2]));
    }

    fn reshape_of_a_view_with_gaps(device) {
        let (x, mut y) = (counting([3, 5, 4]), vec![0; 27]);
        flatten_interior(device, &x, &mut y)?;
        assert_eq!(y, x.slice(s![.., 1..4, ..3]).iter().copied().collect::<Vec<_>>());
    }

    fn writes_go_through_views(device) {
        let mut y = Array2::zeros([3, 4]);
        mark_through_views(device, &mut y)?;
        let expected: Vec<_> = (0..12).map(|i| -i32::from(i > 0 && i % 3 == 0)).collect();
        assert_eq!(y.as_slice(), Some(&expected[..]));
    }

    fn an_overlapping_copy_reads_first(device) {
        let mut y: Vec<i32> = (0..300).collect();
        let mut expected = y.clone();
        expected.copy_within(..299, 1);
        shift_right(device, &mut y)?;
        assert_eq!(y, expected);
    }

    fn ranks_0_and_8(device) {
        let (x, mut total) = ((0..24).collect::<Vec<i32>>(), arr0(1000));
        sum_of_rank_8(device, &x.shaped([3, 1, 2, 1, 2, 1, 2, 1])?, &mut total)?;
        assert_eq!(total[()], 1000 + x.chunks(8).map(|cube| cube[5] + cube[3]).sum::<i32>());
    }

    fn a_temporary_can_grow_with_a_counter(device) {
        let (x, mut y) = ((0..9).map(|i| i * i).collect::<Vec<i32>>(), vec![0; 9]);
        triangle(device, &x, &mut y)?;
        assert_eq!(y, (0..9).map(|i| x[i / 2] + i as i32 + 1).collect::<Vec<_>>());
    }

    fn rust_spellings_of_array_types(device) {
        let points: Vec<f32> = (0..12u8).map(f32::from).collect();
        let sum = slices_and_nested_types(device, &points.shaped([4, 3])?, &[1.0, 10.0])?;
        assert_eq!(sum, 2.0 + 50.0 + 8.0 + 110.0);
    }
}
