//! Attention, and products with weights of four bits.

use ndarray::{Array, Array1, Array2, Array4, ArrayView1, ArrayView2, Axis, s};
use nestrel::bf16;
use rand::Rng;

use super::kernels::quantised::GROUP;
use super::kernels::{attention, quantised};
use super::{BF16_TOLERANCE, Inputs, close, wide};

pub fn attend(q: ArrayView1<f64>, k: ArrayView2<f64>, v: ArrayView2<f64>) -> Array1<f64> {
    let weights = (k.dot(&q) / (q.len() as f64).sqrt()).exp();
    weights.dot(&v) / weights.sum()
}

/// The queries, the keys and the values, and what attention makes of them.
fn prefill(shape: [usize; 4], is_causal: bool) -> ([Array4<bf16>; 3], Array4<f64>) {
    let mut inputs = Inputs::new();
    let qkv = [(); 3].map(|()| inputs.halves(2.0, shape));
    let [q, k, v] = qkv.each_ref().map(wide);
    let mut wanted = Array::zeros(shape);
    for (b, h, i) in ndarray::indices([shape[0], shape[1], shape[2]]) {
        let (query, seen) =
            (s![b, h, i, ..], s![b, h, ..if is_causal { i + 1 } else { shape[2] }, ..]);
        wanted.slice_mut(query).assign(&attend(q.slice(query), k.slice(seen), v.slice(seen)));
    }
    (qkv, wanted)
}

/// Packed weights, their scales, and the matrix that they stand for.
pub fn int4_weights(
    inputs: &mut Inputs,
    n: usize,
    k: usize,
) -> (Array2<u8>, Array2<bf16>, Array2<f64>) {
    let levels = inputs.of([n, k], |rng| rng.random_range(0..16u8));
    let scales = inputs.halves(0.1, [n, k / GROUP]);
    let packed = &levels.slice(s![.., ..;2]) + &levels.slice(s![.., 1..;2]) * 16;
    let matrix = Array::from_shape_fn([n, k], |(n, k)| {
        (f64::from(levels[[n, k]]) - 8.0) * f64::from(scales[[n, k / GROUP]])
    });
    (packed, scales, matrix)
}

device_tests! {
    fn attention_causal(device) {
        let ([q, k, v], wanted) = prefill([2, 3, 37, 16], true);
        for_each!(kernel in [
            attention::by_rows::<true>, attention::online::<true>, attention::in_nests::<true>
        ] {
            let mut out = Array::from_elem(q.dim(), bf16::NAN);
            kernel(device, &q, &k, &v, &mut out)?;
            close(&out, &wanted, BF16_TOLERANCE)
        });
    }

    fn attention_full(device) {
        let ([q, k, v], wanted) = prefill([1, 2, 40, 12], false);
        for_each!(kernel in [attention::by_rows::<false>, attention::online::<false>] {
            let mut out = Array::from_elem(q.dim(), bf16::NAN);
            kernel(device, &q, &k, &v, &mut out)?;
            close(&out, &wanted, BF16_TOLERANCE)
        });
    }

    fn attention_d64(device) {
        let ([q, k, v], wanted) = prefill([1, 2, 19, 64], true);
        for_each!(kernel in [attention::by_rows::<true>, attention::online::<true>] {
            let mut out = Array::from_elem(q.dim(), bf16::NAN);
            kernel(device, &q, &k, &v, &mut out)?;
            close(&out, &wanted, BF16_TOLERANCE)
        });
    }

    /// The places of the cache that are not filled hold NaN.
    fn attention_decode(device) {
        let (mut inputs, seen) = (Inputs::new(), 41);
        let q = inputs.halves(2.0, [3, 6, 16]);
        let [mut k, mut v] = [(); 2].map(|()| inputs.halves(2.0, [3, 2, 48, 16]));
        for cache in [&mut k, &mut v] {
            cache.slice_axis_mut(Axis(2), (seen..).into()).fill(bf16::NAN);
        }
        let (queries, keys, values) = (wide(&q), wide(&k), wide(&v));
        let mut wanted = Array::zeros(q.dim());
        for (b, h) in ndarray::indices([3, 6]) {
            let (query, filled) = (s![b, h, ..], s![b, h / 3, ..seen, ..]);
            let mixed = attend(queries.slice(query), keys.slice(filled), values.slice(filled));
            wanted.slice_mut(query).assign(&mixed);
        }
        for_each!(kernel in [attention::decode, attention::decode_online] {
            let mut out = Array::from_elem(q.dim(), bf16::NAN);
            kernel(device, &q, &k, &v, seen, &mut out)?;
            close(&out, &wanted, BF16_TOLERANCE)
        });
    }

    fn gemv_int4(device) {
        let (mut inputs, n, k) = (Inputs::new(), 37, 3 * GROUP);
        let (x, (w, scales, matrix)) = (inputs.halves(1.0, k), int4_weights(&mut inputs, n, k));
        for_each!(kernel in [quantised::gemv, quantised::gemv_by_groups] {
            let mut y = Array::from_elem(n, bf16::NAN);
            kernel(device, &x, &w, &scales, &mut y)?;
            close(&y, &matrix.dot(&wide(&x)), BF16_TOLERANCE)
        });
    }
}
