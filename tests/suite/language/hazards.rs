//! Kinds of fault that users have met in other GPU compilers.

use ndarray::Array2;
use nestrel::ErrorKind;
use nestrel::prelude::*;

use super::fails;

gpu_kernel! {
    fn sum_from<M, N>(start: f32, x: &[f32; [M, N]], from: usize, to: usize) -> f32 {
        let mut sum = start;
        for i in 0..M {
            for j in 0..N {
                sum += x[[i, j]];
            }
        }
        for i in (from..to).rev() {
            sum += x[[i, 0]];
        }
        sum
    }

    fn copy_tail<N>(x: &[f32; N], y: &mut [f32; N - 1]) {
        y.copy_from(&x[1..]);
    }

    fn set_one<N>(y: &mut [i32; N], at: usize) {
        y[at] = 42;
    }

    fn hidden_dependences<N>(y: &mut [i32; N], a: usize, b: usize) {
        for i in 0..N {
            y[0] += i as i32;
        }
        let later = &mut y[1..];
        for i in 0..N - 1 {
            later[i] += y[i] % 7;
        }
        for i in 0..N / 4 {
            y[i * a * b] = y[i] + 1;
        }
    }

    fn overwrite_the_input<M, N>(x: &mut [i32; [M, N]]) {
        let mut t = [0; [M, N]];
        for i in 0..M {
            for j in 1..N - 1 {
                t[[i, j]] = x[[i, j - 1]] + x[[i, j + 1]];
            }
        }
        x.copy_from(&t);
        for i in 1..M {
            for j in 0..N - 1 {
                x[[i, j]] += x[[i - 1, j + 1]] / 2;
            }
        }
    }

    fn argmin<N>(x: &[f32; N]) -> (f32, usize) {
        let (mut least, mut at) = (f32::INFINITY, usize::MAX);
        for i in 0..N {
            if x[i] < least {
                (least, at) = (x[i], i);
            }
        }
        (least, at)
    }

    fn maxima<N>(x: &[f32; N]) -> (f32, f32, f32) {
        let (mut by_method, mut if_greater, mut unless_less) = (x[0], x[0], x[0]);
        for i in 1..N {
            by_method = by_method.max(x[i]);
            if_greater = if x[i] > if_greater { x[i] } else { if_greater };
            unless_less = if x[i] < unless_less { unless_less } else { x[i] };
        }
        (by_method, if_greater, unless_less)
    }

    fn signs(a: i32, b: i32, byte: u8, x: &[f32; 3]) -> (i32, i32, i32, f64, u32, i32, i32) {
        (a / b, a % b, a.rem_euclid(b), byte as f64, x[0] as u32, x[1] as i32, x[2] as i32)
    }

    fn half_sum<N>(x: &[f16; N]) -> f16 {
        let mut sum = 0.0;
        for i in 0..N {
            sum += x[i];
        }
        sum
    }

    fn guarded<N, M>(x: &[i32; N], y: &mut [i32; M], none: usize) {
        for i in 0..M {
            if i < N {
                y[i] = x[i];
            }
            if i + 1 < N && x[i + 1] > 0 {
                y[i] += 10;
            }
            for _ in 0..none {
                y[i] += x[N + 1_000_000_000] / none as i32;
            }
        }
    }

    fn endless<N>(a: &mut [i32; N]) {
        let mut i = 0;
        loop {
            a[i] = 1;
            i += 1;
        }
    }

    fn first_zero<N>(a: &[i32; N]) -> usize {
        let mut i = 0;
        while a[i] != 0 {
            i += 1;
        }
        i
    }
}

device_tests! {
    fn empty_work(device) {
        for shape in [[0, 0], [0, 5], [5, 0]] {
            assert_eq!(sum_from(device, 1.5, &Array2::zeros(shape), 9, 2)?, 1.5);
        }
    }

    fn misaligned_view(device) {
        let (x, mut y) = ((0..1002u16).map(f32::from).collect::<Vec<_>>(), vec![0.0; 1001]);
        copy_tail(device, &x, &mut y)?;
        assert_eq!(y, x[1..]);
    }

    fn partial_write(device) {
        let mut y = [7; 8];
        set_one(device, &mut y, 3)?;
        assert_eq!(y, [7, 7, 7, 42, 7, 7, 7, 7]);
    }

    fn hidden_dependence(device) {
        for (a, b) in [(0, 3), (1, 2), (2, 2)] {
            let (mut y, mut expected) = (vec![1; 2000], vec![1; 2000]);
            hidden_dependences(device, &mut y, a, b)?;
            expected[0] += (0..2000).sum::<i32>();
            (0..1999).for_each(|i| expected[i + 1] += expected[i] % 7);
            (0..500).for_each(|i| expected[i * a * b] = expected[i] + 1);
            assert_eq!(y, expected);
        }
    }

    fn unsafe_fusion_and_tiling(device) {
        let old = Array2::from_shape_fn([37, 70], |(i, j)| (i * j % 11) as i32);
        let mut expected = Array2::from_shape_fn([37, 70], |(i, j)| match j {
            1..69 => old[[i, j - 1]] + old[[i, j + 1]],
            _ => 0,
        });
        for i in 1..37 {
            for j in 0..69 {
                expected[[i, j]] += expected[[i - 1, j + 1]] / 2;
            }
        }
        let mut x = old;
        overwrite_the_input(device, &mut x)?;
        assert_eq!(x, expected);
    }

    fn conditional_update_keeps_the_first_tie(device) {
        let x: Vec<_> = (0..10_000).map(|i| ((i * 37 + 11) % 1500) as f32).collect();
        let first = x.iter().position(|&value| value == 0.0);
        assert_eq!(Some(argmin(device, &x)?), first.map(|at| (0.0, at)));
    }

    fn nan_and_infinity(device) {
        let nan = f32::NAN;
        for x in [[1.0, nan, 3.0], [3.0, nan, 1.0], [nan, 1.0, 3.0], [1.0, f32::INFINITY, nan]] {
            let fold = |step: fn(f32, f32) -> f32| x.into_iter().reduce(step).unwrap_or(0.0);
            let expected = (
                fold(f32::max),
                fold(|best, x| if x > best { x } else { best }),
                fold(|best, x| if x < best { best } else { x }),
            );
            assert_eq!(format!("{:?}", maxima(device, &x)?), format!("{expected:?}"));
        }
    }

    fn signs_and_saturation(device) {
        let found = signs(device, -36, 5, 200, &[3e9, f32::NAN, 1e20])?;
        assert_eq!(found, (-7, -1, 4, 200.0, 3_000_000_000, 0, i32::MAX));
    }

    fn half_precision_is_carried_in_f32(device) {
        let x = [[32000.0; 4], [-32000.0; 4]].as_flattened().iter().map(|&x| f16::from_f32(x)).collect::<Vec<_>>();
        assert_eq!(half_sum(device, &x)?, f16::ZERO);
    }

    fn no_speculation(device) {
        let mut y = [0; 300];
        guarded(device, &[1, 2, 0], &mut y, 0)?;
        assert_eq!(y[..3], [11, 2, 0]);
        assert_eq!(y[3..], [0; 297]);
    }

    fn runaway_search(device) {
        assert_eq!(first_zero(device, &[4, 2, 0, 1])?, 2);
fails(endless(device, &mut [0; 9]), ErrorKind::OutOfBounds, "index 9 is out of range");
        fails(first_zero(device, &[1; 100]), ErrorKind::OutOfBounds, "index 100 is out of range");
    }
}
