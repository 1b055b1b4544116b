//! What becomes of the work inside serial loops: how many launches it takes, and where it is kept.

use nestrel::ndarray::{Array2, Array3};
use nestrel::prelude::*;

use super::on_gpu;

gpu_kernel! {
    fn small_steps<M, N>(small: &mut [i32; M], large: &mut [i32; N]) {
        for _ in 0..3 {
            let mut sum = 0;
            for i in 0..M { sum += small[i]; }
            let shift = sum % 7;
            for i in 0..M { small[i] += shift; }
            for i in 0..N { large[i] += large[i] / 2 + small[i % M]; }
            small[0] = large[N - 1];
        }
    }

    fn value_leaves_the_steps<M, N>(small: &mut [i32; M], large: &mut [i32; N]) {
        for _ in 0..3 {
            let mut sum = 0;
            for i in 0..M { sum += small[i]; }
            let shift = sum % 7;
            for i in 0..M { small[i] += shift; }
            for i in 0..N { large[i] += large[i] / 2 + shift; }
            small[0] = large[N - 1];
        }
    }

    fn spread<N>(x: &mut [i32; N], y: &mut [i32; N]) {
        for _ in 0..50 {
            for i in 1..N { y[i] = x[i - 1] + x[i]; }
            for i in 1..N { x[i] = y[i - 1] ^ y[i]; }
        }
    }

    fn along_rows<M, N>(a: &mut [i32; [M, N]]) {
        for i in 0..M {
            for j in 1..N { a[[i, j]] += a[[i, j - 1]] * 3; }
        }
    }

    fn short_sums<F, N>(x: &[i32; [N, 9, 10]], sums: &mut [i32; F]) {
        for f in 0..F {
            let mut sum = 0;
            for n in 0..N {
                for i in 0..9 {
                    for j in 0..10 { sum += x[[n, i, j]] * (i + f) as i32; }
                }
            }
            sums[f] = sum;
        }
    }

    fn sums_of_planes<N, F>(x: &[i32; [N, F, 10, 10]], sums: &mut [i32; F]) {
        for f in 0..F {
            let mut sum = 0;
            for n in 0..N {
                for i in 0..10 {
                    for j in 0..10 { sum += x[[n, f, i, j]]; }
                }
            }
            sums[f] = sum;
        }
    }

    fn norm<N>(x: &[f32; N]) -> f32 {
        let mut sum = 0.0f32;
        for i in 0..N { sum += x[i] * x[i]; }
        sum.sqrt()
    }

    fn count_changes<N>(old: &[i32; N], new: &[i32; N]) -> usize {
        let mut changed = 0;
        for i in 0..N { changed += (old[i] != new[i]) as usize; }
        changed
    }

    fn swap_with_a_temporary<N>(steps: usize, x: &mut [i32; N]) {
        let mut next = [0; N];
        for _ in 0..steps {
            for i in 0..N { next[i] = x[i] + x[N - 1 - i] * 2; }
            std::mem::swap(x, &mut next);
        }
    }
}

fn numbers(length: usize) -> Vec<i32> {
    (0..length as i32).map(|i| i * 7 % 23 - 11).collect()
}

device_tests! {
    fn small_steps_keep_their_order(device) {
        for kernel in [small_steps::kernel(), value_leaves_the_steps::kernel()] {
            let mut both = [(); 2].map(|()| (numbers(301), numbers(70_001)));
            let [found, expected] = both.each_mut().map(|(small, large)| {
                [nestrel::Arg::array_mut(small), nestrel::Arg::array_mut(large)]
            });
            kernel.call(device, &mut { found })?;
            kernel.call_in_order(&mut { expected })?;
            assert!(both[0] == both[1]);
        }
    }

    fn a_long_recurrence_runs_in_batches_and_a_rest(device) {
        let mut found = Array2::from_shape_vec([70, 1003], numbers(70 * 1003))?;
        let mut expected = found.clone();
        along_rows(device, &mut found)?;
        expected.accumulate_axis_inplace(nestrel::ndarray::Axis(1), |last, own| {
            *own = own.wrapping_add(last.wrapping_mul(3))
        });
        assert!(found == expected);
    }

    fn short_sums_are_joined_in_order(device) {
        let (x, mut sums) = (Array3::from_shape_vec([13, 9, 10], numbers(1170))?, [0; 5]);
        short_sums(device, &x, &mut sums)?;
        let sum = |f| x.indexed_iter().map(|((_, i, _), x)| x * (i + f) as i32).sum::<i32>();
        assert_eq!(sums, [0, 1, 2, 3, 4].map(sum));
    }

    fn an_array_trades_places_with_a_temporary(device) {
        for steps in 0..4 {
            let (mut found, mut expected) = (numbers(33), numbers(33));
            swap_with_a_temporary(device, steps, &mut found)?;
            for _ in 0..steps {
                expected = expected.iter().zip(expected.iter().rev()).map(|(a, b)| a + b * 2).collect();
            }
            assert_eq!(found, expected);
        }
    }
}

host_tests! {
    fn small_steps_share_a_launch() {
        let explanation = on_gpu(&small_steps::kernel(), &[("M", 1000), ("N", 1 << 22)])?;
        assert_eq!(explanation.launches().len(), 3, "{explanation}");
    }

    fn small_arrays_stay_on_chip_and_large_ones_do_not() {
        for (n, on_chip) in [(1000, true), (1 << 20, false)] {
            let explanation = on_gpu(&spread::kernel(), &[("N", n)])?;
            assert_eq!(explanation.launches()[0].contains("`x` in shared"), on_chip, "{explanation}");
        }
    }

    fn short_sums_are_shared_as_one() {
        let explanation = on_gpu(&short_sums::kernel(), &[("F", 16), ("N", 50)])?;
        let shares_all = |line: &String| line.contains("`n`: along a row");
        assert!(explanation.parallel_loops().iter().any(shares_all), "{explanation}");
    }

    fn short_planes_are_shared_as_one() {
        let explanation = on_gpu(&sums_of_planes::kernel(), &[("F", 16), ("N", 50)])?;
        assert!(explanation.to_string().contains("`n`: along a row"), "{explanation}");
    }

    fn the_start_and_end_of_a_sum_take_no_launch() {
        for kernel in [norm::kernel(), count_changes::kernel()] {
            for (n, launches) in [(1000, 1), (1 << 22, 2)] {
                let explanation = on_gpu(&kernel, &[("N", n)])?;
                assert_eq!(explanation.launches().len(), launches, "{explanation}");
            }
        }
    }

    fn a_count_of_flags_cannot_overflow() {
        let explanation = on_gpu(&count_changes::kernel(), &[("N", 1 << 20)])?;
        assert!(explanation.checks_in_kernels().is_empty(), "{explanation}");
    }

    fn only_an_odd_step_copies_a_swapped_temporary() {
        let explanation = on_gpu(&swap_with_a_temporary::kernel(), &[("N", 1 << 20), ("steps", 10)])?;
        let copies = explanation.parallel_loops().iter().filter(|it| it.contains("`axis0`"));
        assert_eq!(copies.count(), 1, "{explanation}");
    }
}
