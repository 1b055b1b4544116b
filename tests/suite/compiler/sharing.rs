//! Steps that need no copy of their state, and sums that share loads or factors, against plain Rust.

use ndarray::{Array2, Array3};
use nestrel::prelude::*;
use nestrel_codegen::Choices;

use super::{numbers, on_gpu};

gpu_kernel! {
    fn spread<H, W>(plate: &mut [i32; [H, W]], old: &mut [i32; [H, W]], steps: usize) {
        for t in 0..steps {
            *old = *plate;
            for i in 1..H { for j in 2..W - 1 {
                plate[[i, j]] ^= old[[i - 1, j]].wrapping_add(old[[i, j + 1]]).wrapping_add(t as i32);
            } }
            plate[[0, 0]] = old[[H - 1, 2]];
        }
    }

    fn spread_by_columns<H, W>(plate: &mut [i32; [H, W]], old: &mut [i32; [H, W]], steps: usize) {
        for t in 0..steps {
            *old = *plate;
            for j in 2..W - 1 { for i in 1..H {
                plate[[i, j]] ^= old[[i - 1, j]].wrapping_add(old[[i, j + 1]]).wrapping_add(t as i32);
            } }
            plate[[0, 0]] = old[[H - 1, 2]];
        }
    }

    fn twice_weighted<N, I, J>(a: &[f32; [N, I]], b: &[f32; [I, J]], y: &mut [f32; J]) {
        for j in 0..J { for n in 0..N { for i in 0..I {
            y[j] += b[[i, j]] * a[[n, i]] * b[[i, j]];
        } } }
    }

    fn filter_gradient<N>(x: &[f32; [N, 7, 6]], dy: &[f32; [N, 2, 42]], dw: &mut [f32; [2, 3, 3]]) {
        for c in 0..2 { for p in 0..3 { for q in 0..3 {
            for n in 0..N { for i in 0..7 { for j in 0..6 {
                if i + p >= 1 && i + p <= 7 && j + q >= 1 && j + q <= 6 {
                    dw[[c, p, q]] += dy[[n, c, 6 * i + j]] * x[[n, i + p - 1, j + q - 1]];
                }
            } } }
        } } }
    }

    fn weighted_totals<N, I, J>(a: &[f32; [N, I]], b: &[f32; [I, J]], y: &mut [f32; J]) {
        for j in 0..J { for n in 0..N { for i in 0..I {
            if i != j { y[j] -= a[[n, i]] * b[[i, j]]; }
        } } }
    }
}

pub fn kernels() -> [nestrel::Kernel; 3] {
    [spread::kernel(), filter_gradient::kernel(), weighted_totals::kernel()]
}

host_tests! {
    fn a_step_is_one_pass_over_the_state() {
        let sizes = |steps| [("H", 4096), ("W", 4096), ("steps", steps)];
        let copy = std::time::Duration::from_secs_f64(2.0 * 4096.0 * 4096.0 * 4.0 / 3e12);
        for kernel in [spread::kernel(), spread_by_columns::kernel()] {
            let [few, many] = [100, 200].map(|steps| on_gpu(&kernel, &sizes(steps)).map(|it| it.estimated_time()));
            let step = (many?.expect("the sizes are known") - few?.expect("the sizes are known")) / 100;
            assert!(step < copy * 3 / 2, "{kernel:?}: {step:?}");
        }
    }

    fn the_taps_of_a_small_filter_are_summed_together() {
        let explanation = on_gpu(&filter_gradient::kernel(), &[("N", 50_000)])?;
        assert!(explanation.to_string().contains("together"), "{explanation}");
    }
}

device_tests! {
    fn both_arrays_end_as_in_order(device) {
        let (h, w) = (37, 41);
        for steps in [0, 1, 4, 7] {
            let start = Array2::from_shape_fn([h, w], |(i, j)| (i * 977 + j * j) as i32);
            let (mut plate, mut old) = (start.clone(), -&start);
            let mut wanted = (plate.clone(), old.clone());
            for t in 0..steps {
                wanted.1.assign(&wanted.0);
                for (i, j) in (1..h).flat_map(|i| (2..w - 1).map(move |j| (i, j))) {
                    wanted.0[[i, j]] ^= wanted.1[[i - 1, j]].wrapping_add(wanted.1[[i, j + 1]]).wrapping_add(t as i32);
                }
                wanted.0[[0, 0]] = wanted.1[[h - 1, 2]];
            }
            let mut by_columns = (plate.clone(), old.clone());
            spread(device, &mut plate, &mut old, steps)?;
            assert_eq!((plate, old), wanted, "{steps} steps");
            spread_by_columns(device, &mut by_columns.0, &mut by_columns.1, steps)?;
            assert_eq!(by_columns, wanted, "{steps} steps");
        }
    }

    fn small_factors_around_a_summed_one_do_not_underflow(device) {
        let (n, i, j) = (41, 17, 19);
        let a = Array2::from_shape_vec([n, i], numbers(n * i, 1))? * 2f32.powi(90);
        let b = Array2::from_shape_vec([i, j], numbers(i * j, 2))? * 2f32.powi(-90);
        let kernel = twice_weighted::kernel().with_choices(Choices { exaggeration: 5, ..Choices::default() });
        assert!(on_gpu(&kernel, &[("N", n), ("I", i), ("J", j)])?.to_string().contains("`term`"));
        let total = |j| ndarray::indices((n, i)).into_iter().map(|(n, i)| b[[i, j]] * a[[n, i]] * b[[i, j]]).sum::<f32>();
        let mut y = vec![0.0f32; j];
        kernel.call(device, &mut [nestrel::Arg::array(&a), nestrel::Arg::array(&b), nestrel::Arg::array_mut(&mut y)])?;
        assert_eq!(y, Vec::from_iter((0..j).map(total)));
    }

    fn a_factor_is_summed_first_unless_that_is_not_finite(device) {
        let (n, i, j) = (40, 17, 19);
        let (mut a, mut b) = (Array2::from_shape_vec([n, i], numbers(n * i, 1))?, Array2::from_shape_vec([i, j], numbers(i * j, 2))?);
        let kernel = weighted_totals::kernel().with_choices(Choices { exaggeration: 5, ..Choices::default() });
        assert!(on_gpu(&kernel, &[("N", n), ("I", i), ("J", j)])?.to_string().contains("`term`"));
        for round in 0..3 {
            match round {
                1 => b[[3, 4]] = f32::INFINITY,
                2 => {
                    a.column_mut(5).fill(f32::MAX);
                    b.row_mut(5).fill(0.0);
                }
                _ => {}
            }
            let terms = |at: usize| ndarray::indices((n, i)).into_iter().filter(move |it| it.1 != at);
            let wanted = Vec::from_iter((0..j).map(|at| terms(at).fold(1.0, |y, (n, i)| y - a[[n, i]] * b[[i, at]])));
            let mut y = vec![1.0f32; j];
            kernel.call(device, &mut [nestrel::Arg::array(&a), nestrel::Arg::array(&b), nestrel::Arg::array_mut(&mut y)])?;
            assert_eq!(format!("{y:?}"), format!("{wanted:?}"));
        }
    }

    fn sums_that_share_loads_keep_their_own_terms(device) {
        let (n, exaggeration) = if device.cudarc_stream().is_some() { (50_000, 0) } else { (53, 10) };
        let x = Array3::from_shape_vec([n, 7, 6], numbers(n * 42, 1))?.mapv(f32::signum);
        let dy = Array3::from_shape_vec([n, 2, 42], numbers(n * 84, 2))?.mapv(f32::signum);
        let wanted = Array3::from_shape_fn([2, 3, 3], |(c, p, q)| {
            let term = |(n, i, j): (usize, usize, usize)| Some(dy[[n, c, 6 * i + j]] * x.get([n, (i + p).checked_sub(1)?, (j + q).checked_sub(1)?])?);
            1.0 + ndarray::indices((n, 7, 6)).into_iter().filter_map(term).sum::<f32>()
        });
        let (mut dw, kernel) = (Array3::<f32>::ones([2, 3, 3]), filter_gradient::kernel().with_choices(Choices { exaggeration, ..Choices::default() }));
        kernel.call(device, &mut [nestrel::Arg::array(&x), nestrel::Arg::array(&dy), nestrel::Arg::array_mut(&mut dw)])?;
        assert_eq!(dw, wanted);
    }
}
