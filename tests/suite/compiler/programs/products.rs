//! Matrix products and convolutions.

use ndarray::{Array, Array2, Array4, s};
use nestrel::{bf16, e4m3};
use rand::Rng;

use super::attention::int4_weights;
use super::kernels::quantised::GROUP;
use super::kernels::{convolutions, dense, quantised};
use super::{BF16_TOLERANCE, Inputs, close, same, wide};

const M: usize = 70;
const K: usize = 40;
const N: usize = 67;

const IMAGES: [usize; 4] = [3, 7, 5, 16];
const FILTERS: usize = 24;

/// A row for each pixel, with the channels of the 3×3 pixels around it.
fn patches(x: &Array4<bf16>) -> Array2<f64> {
    let [n, h, w, c] = IMAGES;
    Array::from_shape_fn([n * h * w, 9 * c], |(pixel, term)| {
        let (i, j) = (pixel / w % h + term / c / 3, pixel % w + term / c % 3);
        let at = [pixel / w / h, i.wrapping_sub(1), j.wrapping_sub(1), term % c];
        x.get(at).map_or(0.0, |&value| value.into())
    })
}

device_tests! {
    fn linear_512(device) {
        let mut inputs = Inputs::new();
        let (x, w, bias) =
            (inputs.halves(1.0, [M, K]), inputs.halves(1.0, [N, K]), inputs.halves(1.0, N));
        let wanted = wide(&x).dot(&wide(&w).t()) + wide(&bias);
        for_each!(kernel in [dense::linear, dense::linear_by_dots] {
            let mut y = Array::from_elem([M, N], bf16::NAN);
            kernel(device, &x, &w, &bias, &mut y)?;
            close(&y, &wanted, BF16_TOLERANCE)
        });
    }

    fn linear_vocabulary(device) {
        let mut inputs = Inputs::new();
        let (x, w) = (inputs.halves(1.0, [24, K]), inputs.halves(1.0, [523, K]));
        let wanted = wide(&x).dot(&wide(&w).t());
        for_each!(kernel in [dense::project, dense::project_by_rows] {
            let mut y = Array::from_elem(wanted.dim(), bf16::NAN);
            kernel(device, &x, &w, &mut y)?;
            close(&y, &wanted, BF16_TOLERANCE)
        });
    }

    fn f32_512(device) {
        let mut inputs = Inputs::new();
        let (x, w, bias) = (inputs.floats([M, K]), inputs.floats([N, K]), inputs.floats(N));
        let wanted = wide(&x).dot(&wide(&w).t()) + wide(&bias);
        for_each!(kernel in [dense::linear, dense::linear_in_output] {
            let mut y = Array::from_elem([M, N], f32::NAN);
            kernel(device, &x, &w, &bias, &mut y)?;
            close(&y, &wanted, 1e-5)
        });
    }

    fn tf32(device) {
        let mut inputs = Inputs::new();
        let (a, b) = (inputs.floats([M, K]), inputs.floats([K, N]));
        for_each!(kernel in [dense::tf32, dense::tf32_by_outer_products] {
            let mut c = Array::from_elem([M, N], f32::NAN);
            kernel(device, &a, &b, &mut c)?;
            close(&c, &wide(&a).dot(&wide(&b)), 3e-3)
        });
    }

    fn conv_7(device) {
        let (mut inputs, [n, h, w, c]) = (Inputs::new(), IMAGES);
        let (x, weight) = (inputs.halves(1.0, IMAGES), inputs.halves(1.0, [FILTERS, 3, 3, c]));
        let flat = patches(&x).dot(&wide(&weight).into_shape_with_order([FILTERS, 9 * c])?.t());
        let wanted = flat.to_shape([n, h, w, FILTERS])?.to_owned();
        for_each!(kernel in [convolutions::forward, convolutions::forward_padded] {
            let mut y = Array::from_elem(wanted.dim(), bf16::NAN);
            kernel(device, &x, &weight, &mut y)?;
            close(&y, &wanted, BF16_TOLERANCE)
        });
    }

    fn weight_gradient(device) {
        let (mut inputs, [n, h, w, c]) = (Inputs::new(), IMAGES);
        let (x, dy) = (inputs.halves(1.0, IMAGES), inputs.halves(1.0, [n, h, w, FILTERS]));
        let flat = wide(&dy).into_shape_with_order([n * h * w, FILTERS])?.t().dot(&patches(&x));
        let wanted = flat.to_shape([FILTERS, 3, 3, c])?.to_owned();
        for_each!(kernel in [convolutions::weight_gradient, convolutions::weight_gradient_by_pixels] {
            let mut dw = Array::from_elem(wanted.dim(), bf16::NAN);
            kernel(device, &x, &dy, &mut dw)?;
            close(&dw, &wanted, BF16_TOLERANCE)
        });
    }

    fn swiglu(device) {
        let mut inputs = Inputs::new();
        let [x, gate, up, down] =
            [[M, K], [N, K], [N, K], [K, N]].map(|shape| inputs.halves(0.75, shape));
        let opened = wide(&x).dot(&wide(&gate).t()).mapv(|g| g / (1.0 + (-g).exp()));
        let wanted = (opened * wide(&x).dot(&wide(&up).t())).dot(&wide(&down).t());
        for_each!(kernel in [dense::swiglu, dense::swiglu_by_tokens] {
            let mut y = Array::from_elem([M, K], bf16::NAN);
            kernel(device, &x, &gate, &up, &down, &mut y)?;
            close(&y, &wanted, BF16_TOLERANCE)
        });
    }

    fn gemm_i8(device) {
        let mut inputs = Inputs::new();
        let [x, w] = [M, N].map(|rows| inputs.of([rows, K], |rng| rng.random::<i8>()));
        let wanted = x.mapv(i32::from).dot(&w.mapv(i32::from).t());
        for_each!(kernel in [dense::gemm_i8, dense::gemm_i8_in_output] {
            let mut y = Array::from_elem([M, N], i32::MAX);
            kernel(device, &x, &w, &mut y)?;
            same(&y, &wanted)
        });
    }

    fn gemm_fp8(device) {
        let mut inputs = Inputs::new();
        let [x, w] = [M, N].map(|rows| inputs.floats([rows, K]).mapv(e4m3::from_f32));
        let wanted = 0.25 * wide(&x).dot(&wide(&w).t());
        for_each!(kernel in [dense::gemm_fp8, dense::gemm_fp8_by_terms] {
            let mut y = Array::from_elem([M, N], bf16::NAN);
            kernel(device, 0.25, &x, &w, &mut y)?;
            close(&y, &wanted, BF16_TOLERANCE)
        });
    }

    fn gemm_int4(device) {
        let (mut inputs, m, k) = (Inputs::new(), 16, 2 * GROUP);
        let (x, (w, scales, matrix)) =
            (inputs.halves(1.0, [m, k]), int4_weights(&mut inputs, N, k));
        for_each!(kernel in [quantised::gemm, quantised::gemm_unpacked] {
            let mut y = Array::from_elem([m, N], bf16::NAN);
            kernel(device, &x, &w, &scales, &mut y)?;
            close(&y, &wide(&x).dot(&matrix.t()), BF16_TOLERANCE)
        });
    }

    /// One expert has no token, and one has a single one.
    fn experts(device) {
        let (mut inputs, start) = (Inputs::new(), [0, 5, 5, 6, M as u32]);
        let (x, w) = (inputs.halves(1.0, [M, K]), inputs.halves(1.0, [4, N, K]));
        let mut wanted = Array2::zeros([M, N]);
        for (e, weights) in wide(&w).outer_iter().enumerate() {
            let tokens = s![start[e] as usize..start[e + 1] as usize, ..];
            wanted.slice_mut(tokens).assign(&wide(&x).slice(tokens).dot(&weights.t()));
        }
        for_each!(kernel in [dense::experts, dense::experts_by_views] {
            let mut y = Array::from_elem([M, N], bf16::NAN);
            kernel(device, &start, &x, &w, &mut y)?;
            close(&y, &wanted, BF16_TOLERANCE)
        });
    }
}
