//! Kernels that just miss the conditions under which the way back is rearranged.

use nestrel::constant;
use nestrel::prelude::*;

use crate::language::ordinary::made;

gpu_kernel! {
    #[gradient(x, c)]
    fn beside_a_square<B, N>(x: &[f64; [B, N]], c: &[f64; B], y: &mut [f64; [B, N]], z: &mut [f64; B]) {
        for b in 0..B {
            z[b] = c[b] * c[b];
            for i in 0..N {
                let w: Vec<f64> = (0..N).map(|j| (x[[b, j]] * x[[b, i]]).exp()).collect();
                y[[b, i]] = (0..N).map(|j| w[j] * x[[b, j]]).sum::<f64>() / w.iter().sum::<f64>();
            }
        }
    }

    #[gradient(c)]
    fn largest<N>(a: &[f32; N], b: &[f32; N], c: &[f32; N], y: &mut [f32; N]) -> f32 {
        let mut top = f32::NEG_INFINITY;
        for i in 0..N {
            let product = a[i] * b[i];
            y[i] = product;
            top = top.max(product + c[i]);
        }
        top
    }

    #[no_gradient]
    fn nudge(sum: &mut f64) {
        *sum += 0.5;
    }

    #[gradient(x)]
    fn nudged(x: &[f64]) -> f64 {
        let mut sum = 0.0;
        for &x in x {
            nudge(&mut sum);
            sum += x;
        }
        sum
    }

    #[gradient(x)]
    fn decays(x: &[f64], length: &[u32; 1]) -> f64 {
        let mut u = vec![0.0; length[0] as usize];
        (0..u.len()).for_each(|i| u[i] = x[i]);
        for _ in 0..40 {
            u.iter_mut().for_each(|u| *u = u.sin());
        }
        u.iter().sum()
    }

    #[gradient(x)]
    fn half_held(x: &[f64]) -> f64 {
        x.iter().map(|&x| x * constant(x) + square(x)).sum()
    }

    #[gradient(x, by = square_back)]
    fn square(x: f64) -> f64 {
        x * x
    }

    fn square_back(x: f64, _y: f64, dy: f64, dx: &mut f64) {
        *dx = dy * (x + constant(x));
    }

    #[gradient(x)]
    fn slopes_of_half_held<N>(x: &[f64; N]) -> f64 {
        let mut slopes = [0.0; N];
        half_held::gradient(x, &mut slopes);
        slopes.iter().sum()
    }
}

device_tests! {
    fn what_stands_beside_a_loop_in_chunks_runs_once(device) {
        for n in [0, 3, 1025].into_iter().filter(|&n| n < 1000 || !nestrel_runtime::glue::is_simulator(device)) {
            let x = nestrel::ndarray::Array2::zeros([1, n]);
            let (mut y, dy, mut dx, mut dc) = (x.clone(), &x + 1.0, x.clone(), [9.0]);
            beside_a_square::gradient(device, &x, &[3.0], &mut y, &mut [0.0], &dy, &[1.0], &mut dx, &mut dc)?;
            assert_eq!(dc, [6.0], "{n}");
            assert!(dx.iter().all(|it| (it - 1.0).abs() < 1e-9), "{n}: {dx}");
        }
    }

    fn a_maximum_has_a_winner_however_its_terms_round(device) {
        for seed in 0..40 {
            let [a, b, c] = [0, 1, 2].map(|k| made(3 * seed + k, 9, |random| random.next_f64() as f32));
            let mut dc = [9.0; 9];
            largest::gradient(device, &a, &b, &c, &mut [0.0; 9], &[0.0; 9], &mut dc)?;
            let term = |i: usize| a[i] * b[i] + c[i];
            let winner = (0..9).max_by(|&i, &j| term(i).total_cmp(&term(j)));
            assert_eq!(dc, std::array::from_fn(|i| f32::from(Some(i) == winner)), "{seed}");
        }
    }

    fn an_addition_without_a_gradient_orders_its_loop(device) {
        let mut dx = [9.0; 4];
        assert_eq!(nudged::gradient(device, &[1.0; 4], &mut dx)?, 6.0);
        assert_eq!(dx, [0.0, 0.0, 0.0, 1.0]);
    }

    fn the_state_of_a_time_loop_can_have_a_length_from_data(device) {
        let mut dx = vec![9.0; 700];
        decays::gradient(device, &vec![0.0; 700], &[600], &mut dx)?;
        assert_eq!(dx, [vec![1.0; 600], vec![0.0; 100]].concat());
    }

    fn a_second_derivative_holds_constants(device) {
        let mut dx = [9.0; 3];
        assert_eq!(slopes_of_half_held::gradient(device, &[1.0, 2.0, 3.0], &mut dx)?, 18.0);
        assert_eq!(dx, [1.0; 3]);
    }
}
