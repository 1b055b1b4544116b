//! The regular nests.

use ndarray::{Array, Array1, Array2, Array3, Axis, s};
use rand::Rng;

use super::kernels::{grids, normalising, recurrences};
use super::{Inputs, close, same, wide};

fn lattice_step(omega: f64, f: &Array3<f64>) -> Array3<f64> {
    const STEPS: [(isize, isize); 9] =
        [(0, 0), (1, 0), (0, 1), (-1, 0), (0, -1), (1, 1), (-1, 1), (-1, -1), (1, -1)];

    let (_, height, width) = f.dim();
    Array::from_shape_fn(f.dim(), |(q, y, x)| {
        let (ex, ey) = STEPS[q];
        let from = |at: usize, step: isize, extent: usize| {
            (at + extent).wrapping_add_signed(-step) % extent
        };
        let cell = f.slice(s![.., from(y, ey, height), from(x, ex, width)]);
        let density = cell.sum();
        let ux = (0..9).map(|q| cell[q] * STEPS[q].0 as f64).sum::<f64>() / density;
        let uy = (0..9).map(|q| cell[q] * STEPS[q].1 as f64).sum::<f64>() / density;
        let weight = 4.0 / 9.0 / 4f64.powi((ex * ex + ey * ey) as i32);
        let along = ex as f64 * ux + ey as f64 * uy;
        let share = 1.0 + 3.0 * along + 4.5 * along * along - 1.5 * (ux * ux + uy * uy);
        cell[q] + omega * (weight * density * share - cell[q])
    })
}

device_tests! {
    fn softmax_vocabulary(device) {
        for shape in [[5, 37], [2, 9001]] {
            let x = Inputs::new().around(0.0, 4.0, shape);
            let powers = wide(&x).exp();
            let wanted = &powers / &powers.sum_axis(Axis(1)).insert_axis(Axis(1));
            for_each!(kernel in [normalising::softmax, normalising::softmax_in_output] {
                let mut y = Array2::from_elem(shape, f32::NAN);
                kernel(device, &x, &mut y)?;
                close(&y, &wanted, 2e-5)
            });
        }
    }

    fn batch_norm(device) {
        let (mut inputs, shape) = (Inputs::new(), [6, 5, 7, 12]);
        let (x, weight, bias) =
            (inputs.around(0.25, 1.0, shape), inputs.floats(5), inputs.floats(5));
        let mut wanted = wide(&x);
        for (c, mut channel) in wanted.axis_iter_mut(Axis(1)).enumerate() {
            let (mean, variance) = (channel.sum() / channel.len() as f64, channel.var(0.0));
            let scale = f64::from(weight[c]) / (variance + 1e-5).sqrt();
            channel.mapv_inplace(|v| (v - mean) * scale + f64::from(bias[c]));
        }
        for_each!(kernel in [normalising::batch_norm, normalising::batch_norm_by_moments] {
            let mut y = Array::from_elem(shape, f32::NAN);
            kernel(device, &x, &weight, &bias, &mut y)?;
            close(&y, &wanted, 1e-5)
        });
    }

    fn recurrence(device) {
        for n in [7, 20_011] {
            let mut inputs = Inputs::new();
            let (a, x) = (inputs.around(0.99, 0.01, n), inputs.floats(n));
            let steps = a.iter().zip(&x).scan(0.0, |h, (&a, &x)| {
                *h = f64::from(a) * *h + f64::from(x);
                Some(*h)
            });
            let wanted: Array1<f64> = steps.collect();
            for_each!(kernel in [recurrences::linear, recurrences::linear_in_output] {
                let mut y = Array::from_elem(n, f32::NAN);
                kernel(device, &a, &x, &mut y)?;
                close(&y, &wanted, 2e-5)
            });
        }
    }

    fn lbm_push(device) {
        let f = Inputs::new().around(0.1, 0.05, [9, 12, 37]);
        let wanted = lattice_step(1.25, &wide(&f));
        for_each!(kernel in [grids::lbm_push, grids::lbm_push_with_helpers] {
            let mut g = Array::from_elem(f.dim(), f32::NAN);
            kernel(device, 1.25, &f, &mut g)?;
            close(&g, &wanted, 1e-5)
        });
    }

    /// The right sides are made from the solutions.
    fn thomas(device) {
        let (mut inputs, shape @ [_, n]) = (Inputs::new(), [131, 20]);
        let (a, b, c) =
            (inputs.floats(shape), inputs.around(4.0, 1.0, shape), inputs.floats(shape));
        let wanted = inputs.floats(shape);
        let d = Array::from_shape_fn(shape, |(s, i)| {
            let before = if i > 0 { a[[s, i]] * wanted[[s, i - 1]] } else { 0.0 };
            let after = if i + 1 < n { c[[s, i]] * wanted[[s, i + 1]] } else { 0.0 };
            before + b[[s, i]] * wanted[[s, i]] + after
        });
        for_each!(kernel in [recurrences::thomas, recurrences::thomas_in_step] {
            let mut x = Array::from_elem(shape, f32::NAN);
            kernel(device, &a, &b, &c, &d, &mut x)?;
            close(&x, &wide(&wanted), 1e-5)
        });
    }

    fn median(device) {
        let image = Inputs::new().of([13, 40], |rng| rng.random::<u8>());
        let wanted = Array::from_shape_fn([9, 36], |(y, x)| {
            let mut window: Vec<_> = image.slice(s![y..y + 5, x..x + 5]).iter().copied().collect();
            window.sort_unstable();
            window[12]
        });
        for_each!(kernel in [grids::median, grids::median_by_bubbling] {
            let mut out = Array2::<u8>::zeros(wanted.dim());
            kernel(device, &image, &mut out)?;
            same(&out, &wanted)
        });
    }
}
