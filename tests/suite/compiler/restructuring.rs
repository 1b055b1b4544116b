//! Each pass that rearranges a nest, where it applies and where it must not. The results are those
//! of the same kernel run in order.

use nestrel::prelude::*;
use nestrel::{Arg, ndarray::Array2};

use super::on_gpu;
use crate::harness::Outcome;

fn agrees(kernel: &Kernel, device: &Device) -> Outcome {
    for n in [2, 21] {
        let run = |call: &dyn Fn(&mut [Arg<'_>]) -> nestrel::Result<nestrel::Results>| {
            let mut a = Array2::from_shape_fn([n, n], |(i, j)| (i * 37 + j * j) as i32 % 19 - 9);
            let [mut x, mut y] =
                [3, 5].map(|by| Vec::from_iter((0..n as i32).map(|i| i * by % 7 - 2)));
            call(&mut [Arg::array_mut(&mut a), Arg::array_mut(&mut x), Arg::array_mut(&mut y)])
                .map(|_| (a, x, y))
        };
        assert_eq!(
            run(&|args| kernel.call(device, args))?,
            run(&|args| kernel.call_in_order(args))?
        );
    }
    Ok(())
}

fn serial_counters(kernel: &Kernel) -> nestrel::Result<Vec<String>> {
    let explanation = on_gpu(kernel, &[("N", 1000)])?;
    Ok(explanation.serial_loops().iter().map(|each| each.counter.clone()).collect())
}

/// Declares a kernel and a test for each body, which is followed by the loops that stay in order.
macro_rules! cases {
    (<$n:ident>($a:ident, $x:ident, $y:ident) $(fn $name:ident $body:block => $serial:expr;)*) => {
        #[allow(unused_variables)]
        mod kernels {
            nestrel::gpu_kernel! {$(
                pub fn $name<$n>($a: &mut [i32; [$n, $n]], $x: &mut [i32; $n], $y: &mut [i32; $n]) $body
            )*}
        }

        device_tests! {$(
            fn $name(device) {
                agrees(&kernels::$name::kernel(), device)?;
            }
        )*}

        host_tests! {
            fn only_these_loops_stay_in_order() {
                let mut wrong = Vec::new();
                $(
                    let (found, expected) = (serial_counters(&kernels::$name::kernel())?, $serial);
                    if found.join(" ") != expected {
                        wrong.push((stringify!($name), found));
                    }
                )*
                assert!(wrong.is_empty(), "{wrong:?}");
            }
        }
    };
}

cases! {
    <N>(a, x, y)

    fn a_scalar_passes_between_distributed_loops {
        for i in 0..N {
            let mut dot = 0;
            for j in 0..N { dot += a[[i, j]] * x[j]; }
            for j in 0..N { y[j] += a[[i, j]] * dot; }
        }
    } => "";

    fn statements_in_a_cycle_stay_in_one_loop {
        for i in 0..N {
            let mut dot = 0;
            for j in 0..N { dot += a[[i, j]] * y[j]; }
            for j in 0..N { y[j] += a[[i, j]] * dot; }
        }
    } => "i";

    fn distribution_puts_a_later_statement_first {
        for i in 0..N {
            for k in 0..i { x[k] += a[[i, k]]; }
            x[i] = y[i];
        }
    } => "";

    fn a_load_is_not_repeated_after_its_element_has_changed {
        for i in 0..N {
            for j in 0..N {
                let old = a[[i, j]];
                a[[i, j]] = old + 1;
                y[j] += old;
                x[i] += old;
            }
        }
    } => "";

    fn a_triangle_is_interchanged {
        for i in 0..N {
            for j in i + 1..N { y[j] += a[[i, j]] * x[i]; }
        }
    } => "";

    fn a_sum_of_counters_becomes_the_parallel_loop {
        for i in 0..N {
            for j in 0..N - i { y[i + j] += x[i] * a[[0, j]]; }
        }
    } => "";

    fn a_triangle_that_feeds_itself_is_not_interchanged {
        for i in 0..N {
            for j in i + 1..N { y[j] += a[[i, j]] * y[i]; }
        }
    } => "i";

    fn elements_that_are_overwritten_later_are_read_from_a_copy {
        for i in 0..N - 1 { x[i] = x[i] * 3 + x[i + 1]; }
    } => "";

    fn elements_that_were_overwritten_earlier_are_not {
        for i in 0..N { x[i] = x[i] * 3 + x[N - 1 - i]; }
    } => "i";

    fn nor_is_a_load_that_also_sees_its_own_iteration {
        for i in 0..N {
            x[i] *= 3;
            for k in i..N { y[i] += x[k] * a[[i, k]]; }
            x[i] += y[i];
        }
    } => "i";

    fn a_scratch_argument_keeps_its_last_values {
        for i in 0..N {
            for j in 0..N { x[j] = a[[i, j]] * y[j]; }
            for j in 0..N { a[[i, j]] = x[N - 1 - j]; }
        }
    } => "";

    fn a_scratch_argument_that_is_filled_in_part_is_shared {
        for i in 0..N {
            for j in i..N { x[j] = a[[i, j]] * y[j]; }
            for j in 0..N { a[[i, j]] = x[N - 1 - j]; }
        }
    } => "i";

    fn neighbouring_nests_are_joined {
        for i in 0..N { x[i] *= 3; }
        for i in 0..N {
            for k in 0..N { x[i] += a[[i, k]] * y[k]; }
        }
    } => "";

    fn a_nest_that_reads_all_of_the_last_is_not {
        for i in 0..N { x[i] *= 3; }
        for i in 0..N {
            y[i] = x[i];
            for k in 0..N { y[i] += a[[i, k]] * x[k]; }
        }
    } => "";

    fn pivots_are_taken_many_at_a_time {
        for k in 0..N {
            for i in 0..N {
                for j in 0..N { a[[i, j]] += a[[i, k]] * a[[k, j]]; }
            }
        }
    } => "pivots pivot";

    fn a_range_is_split_at_the_row_that_all_read {
        for k in 0..N {
            for i in 0..N {
                for j in 0..N { a[[i, j]] += a[[i, k]] * a[[k, j]]; }
            }
            x[k] = a[[0, 0]];
        }
    } => "k";

    fn the_row_may_lie_outside_the_range {
        for k in 0..N {
            for i in 3..N / 2 { x[i] += x[k] + 1; }
        }
    } => "k";

    fn a_range_that_two_iterations_hold_is_not_split {
        for i in 0..N { x[i] += x[N / 2] * x[N / 3]; }
    } => "i";

    fn a_table_is_filled_by_wavefronts {
        for i in 1..N {
            for j in 1..N - 1 { a[[i, j]] += a[[i, j - 1]] * a[[i - 1, j + 1]]; }
        }
    } => "wavefront";

    fn a_row_that_starts_from_the_end_of_the_last_has_no_wavefronts {
        for i in 1..N {
            for j in 1..N { a[[i, j]] ^= a[[i, j - 1]] * a[[i - 1, N - 1]]; }
        }
    } => "i j";

    fn an_element_that_another_subscript_reaches_stays_in_memory {
        for i in 0..N {
            for j in 0..i + 1 { x[i] += a[[i, j]] * x[j]; }
        }
    } => "wavefront";
}
