//! The way back that weighted means are given, and means that just miss it, against central differences in `f64`.

use ndarray::Axis;
use nestrel::prelude::*;

use crate::compiler::programs::kernels::gradients::attention;
use crate::compiler::{on_gpu, products_in};
use crate::language::ordinary::made;

gpu_kernel! {
    /// Each `KIND` differs from causal attention in one way.
    #[gradient(q, k, v)]
    fn mean<T: Float, const KIND: usize, H, S, D>(
        q: &[T; [H, S, D]],
        k: &[T; [H, S, D]],
        v: &[T; [H, S, D]],
        out: &mut [T; [H, S, D]],
    ) {
        for h in 0..H {
            for i in 0..S {
                let (g, mut x, mut top) = (if KIND == 1 { h / 2 } else { h }, [T::ZERO; S], T::NEG_INFINITY);
                let first = if KIND == 2 { i.saturating_sub(3) } else { 0 };
                let end = if KIND == 3 { S } else { i + 1 };
                for j in first..end {
                    let mut dot = T::ZERO;
                    for d in 0..D {
                        dot += q[[h, i, d]] * k[[g, j, d]];
                    }
                    x[j] = match KIND {
                        4 => dot / 3.0 - (i - j) as T * 0.25,
                        5 => dot.tanh(),
                        6 => dot + k[[h, j, 0]],
                        _ => dot * 0.5,
                    };
                    top = top.max(x[j]);
                }
                let mut total = if KIND == 7 { T::ONE } else { T::ZERO };
                for j in first..end {
                    x[j] = if KIND == 8 { (x[j] - top).exp2() } else { (x[j] - top).exp() };
                    total += x[j];
                }
                for d in 0..D {
                    let mut sum = T::ZERO;
                    for j in first..end {
                        sum += x[j] * v[[g, j, d]];
                    }
                    out[[h, i, d]] = if KIND == 9 { sum } else { sum / total };
                }
            }
        }
    }
}

/// The kind of the benchmark's `attention`.
const SCALED: usize = 10;

type Arrays = [ndarray::Array3<f64>; 4];

/// `q`, `k`, `v` and the arriving gradient, which `bf16` holds exactly.
fn inputs(shape: [usize; 3]) -> Arrays {
    [1, 2, 3, 4].map(|seed| {
        let values =
            made(seed, shape.iter().product(), |random| f64::from(random.below(129)) / 64.0 - 1.0);
        ndarray::Array3::from_shape_vec(shape, values).expect("the length fits the shape")
    })
}

/// The sum of the outputs of `mean` that depend on the arrays of `head`, each times its arriving gradient.
fn loss(kind: usize, head: usize, [q, k, v, arriving]: &Arrays) -> f64 {
    let (heads, rows, width) = q.dim();
    let of_head = |h: usize| {
        let g = if kind == 1 { h / 2 } else { h };
        let [dots, flows] = [(q, k), (arriving, v)]
            .map(|(a, b)| a.index_axis(Axis(0), h).dot(&b.index_axis(Axis(0), g).t()));
        let row = |i: usize| {
            let keys = if kind == 2 { i.saturating_sub(3) } else { 0 }..if kind == 3 {
                rows
            } else {
                i + 1
            };
            let [dots, flows] = [&dots, &flows].map(|it| it.row(i).to_vec());
            let exponent = |j: usize| match kind {
                4 => dots[j] / 3.0 - (i - j) as f64 * 0.25,
                5 => dots[j].tanh(),
                6 => dots[j] + k[[h, j, 0]],
                SCALED => dots[j] / (width as f64).sqrt(),
                _ => dots[j] * 0.5,
            };
            let x = Vec::from_iter(keys.clone().map(exponent));
            let top = x.iter().copied().fold(f64::NEG_INFINITY, f64::max);
            let weights = Vec::from_iter(
                x.iter().map(|x| if kind == 8 { (x - top).exp2() } else { (x - top).exp() }),
            );
            let total =
                if kind == 9 { 1.0 } else { weights.iter().sum::<f64>() + f64::from(kind == 7) };
            weights.iter().zip(keys).map(|(weight, j)| weight * flows[j]).sum::<f64>() / total
        };
        (0..rows).map(row).sum::<f64>()
    };
    (0..heads).filter(|&h| h == head || kind == 1).map(of_head).sum()
}

/// Holds some elements of each gradient against the slope of `loss`.
fn check(kind: usize, given: &Arrays, found: [ndarray::Array3<f64>; 3], tolerance: f64) {
    for (which, found) in found.iter().enumerate() {
        for (at, &found) in found.indexed_iter().step_by(found.len() / 5 + 1) {
            let [up, down] = [1e-6, -1e-6].map(|step| {
                let mut moved = given.clone();
                moved[which][at] += step;
                loss(kind, at.0, &moved)
            });
            let wanted = (up - down) / 2e-6;
            let is_near = (found - wanted).abs() <= tolerance * wanted.abs().max(0.2);
            assert!(is_near, "kind {kind}, array {which} at {at:?}: {found} is not {wanted}");
        }
    }
}

macro_rules! each_kind {
    ($device:ident: $($kind:literal $products:literal,)*) => {$(
        let explanation = on_gpu(&mean::gradient_kernel::<f32, $kind>(), &[("H", 8), ("S", 1024), ("D", 64)])?;
        assert_eq!(explanation.to_string().contains("`slopes`"), $products, "kind {}: {explanation}", $kind);
        let given = inputs([4, 19, 5]);
        let [q, k, v, arriving] = given.each_ref().map(|it| it.mapv(|x| x as f32));
        let [mut out, mut dq, mut dk, mut dv] = [(); 4].map(|()| q.mapv(|_| f32::NAN));
        mean::gradient::<f32, $kind>($device, &q, &k, &v, &mut out, &arriving, &mut dq, &mut dk, &mut dv)?;
        check($kind, &given, [dq, dk, dv].map(|it| it.mapv(f64::from)), 1e-4);
    )*};
}

/// The gradients of `attention`, with one point in its batch.
fn in_halves(device: &Device, given: &Arrays) -> nestrel::Result<[ndarray::Array3<f64>; 3]> {
    let [q, k, v, arriving] =
        given.each_ref().map(|it| it.mapv(bf16::from_f64).insert_axis(Axis(0)));
    let [mut out, mut dq, mut dk, mut dv] = [(); 4].map(|()| q.mapv(|_| bf16::NAN));
    attention::gradient(device, &q, &k, &v, &mut out, &arriving, &mut dq, &mut dk, &mut dv)?;
    Ok([dq, dk, dv].map(|it| it.mapv(f64::from).remove_axis(Axis(0))))
}

host_tests! {
    fn the_way_back_is_five_products() {
        for [b, h, s, d] in [[4, 16, 4096, 128], [2, 8, 1024, 64], [1, 1, 2048, 128]] {
            let explanation = on_gpu(&attention::gradient_kernel(), &[("B", b), ("H", h), ("S", s), ("D", d)])?;
            assert_eq!(products_in(&explanation), 5, "{explanation}");
            assert!(explanation.serial_loops().iter().all(|it| it.counter.contains("chunk")), "{explanation}");
        }
    }
}

device_tests! {
    fn means_of_every_kind(device) {
        each_kind!(device: 0 true, 1 true, 2 true, 3 true, 4 true, 5 false, 6 false, 7 false, 8 true, 9 false,);
    }

    fn several_blocks_in_halves(device) {
        let is_large = device.cudarc_stream().is_some();
        for shape in [[2, 0, 4], [2, 1, 4], [3, 40, 16], [1, 512, 16]].into_iter().chain([[2, 777, 64], [2, 1024, 64]].into_iter().filter(|_| is_large)) {
            let given = inputs(shape);
            check(SCALED, &given, in_halves(device, &given)?, 0.04);
        }
    }

    fn what_is_not_finite_reaches_only_the_rows_that_see_it(device) {
        let mut given = inputs([1, 24, 16]);
        let before = in_halves(device, &given)?;
        (given[1][[0, 23, 0]], given[2][[0, 23, 1]]) = (f64::NAN, f64::INFINITY);
        let [dq, ..] = in_halves(device, &given)?;
        for (at @ (_, row, _), &found) in dq.indexed_iter() {
            assert!(if row < 23 { (found - before[0][at]).abs() < 0.01 } else { found.is_nan() }, "{at:?}: {found}");
        }
    }
}
