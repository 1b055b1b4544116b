//! Contractions, under each of their schedules, against sums in `f64`. The inputs are small whole
//! numbers, so every order of summation gives the same bits.

use nestrel::Arg;
use nestrel::ndarray::{ArrayD, Dimension, Ix2, IxDyn, s};
use nestrel::prelude::*;

use super::{numbers, on_gpu};
use crate::harness::Outcome;

gpu_kernel! {
    pub fn plain<T: Number, M, K, N>(a: &[T; [M, K]], b: &[T; [K, N]], c: &mut [T; [M, N]]) {
        for i in 0..M { for j in 0..N {
            let mut sum = T::ZERO;
            for k in 0..K { sum += a[[i, k]] * b[[k, j]]; }
            c[[i, j]] = sum;
        } }
    }

    fn both_transposed<T: Number, M, K, N>(a: &[T; [K, M]], b: &[T; [N, K]], c: &mut [T; [M, N]]) {
        for j in 0..N { for i in 0..M {
            let mut sum = T::ZERO;
            for k in 0..K { sum += b[[j, k]] * a[[k, i]]; }
            c[[i, j]] = sum;
        } }
    }

    fn flat<A, B, C>(m: usize, n: usize, k: usize, stride: usize, a: &[f32; A], b: &[f32; B], c: &mut [f32; C]) {
        for i in 0..m { for j in 0..n {
            let mut sum = 0.0;
            for p in 0..k { sum += a[i * stride + p] * b[p * n + j]; }
            c[i * n + j] = sum;
        } }
    }

    #[tf32]
    fn in_tf32<M, K, N>(a: &[f32; [M, K]], b: &[f32; [K, N]], c: &mut [f32; [M, N]]) {
        for i in 0..M { for j in 0..N {
            let mut sum = 0.0;
            for k in 0..K { sum += a[[i, k]] * b[[k, j]]; }
            c[[i, j]] = sum;
        } }
    }

    #[tf32]
    pub fn in_tf32_by_rows<M, K, N>(a: &[f32; [M, K]], b: &[f32; [N, K]], c: &mut [f32; [M, N]]) {
        for i in 0..M { for j in 0..N {
            let mut sum = 0.0;
            for k in 0..K { sum += a[[i, k]] * b[[j, k]]; }
            c[[i, j]] = sum;
        } }
    }

    fn scaled_into_output<T: Float, M, K, N>(alpha: T, a: &[T; [M, K]], b: &[T; [K, N]], c: &mut [T; [M, N]]) {
        for i in 0..M { for k in 0..K { for j in 0..N {
            c[[i, j]] -= alpha * a[[i, k]] * b[[k, j]];
        } } }
    }

    /// Bytes times halves for each head, with a bias, a ReLU and a transposed result.
    fn heads<B, H, M, K, N>(a: &[i8; [B, M, H, K]], b: &[f16; [H, K, N]], bias: &[f32; N], c: &mut [f32; [B, H, N, M]]) {
        for n in 0..B { for h in 0..H { for i in 0..M { for j in 0..N {
            let mut sum = bias[j];
            for k in 0..K { sum += a[[n, i, h, k]] as f32 * b[[h, k, j]] as f32; }
            c[[n, h, j, i]] = sum.max(0.0);
        } } } }
    }

    fn triangles<T: Float, M, N>(a: &[T; [M, M]], b: &[T; [M, N]], c: &mut [T; [M, M]], d: &mut [T; [M, N]]) {
        for i in 0..M { for j in 0..=i {
            let mut sum = T::ZERO;
            for k in 0..N { sum += b[[i, k]] * b[[j, k]]; }
            c[[i, j]] = sum;
        } }
        for i in 0..M { for j in 0..N {
            let mut sum = T::ZERO;
            for k in 0..=i { sum += a[[i, k]] * b[[k, j]]; }
            d[[i, j]] = sum;
        } }
    }

    fn channels_last<T: Float, const STRIDE: usize, const DILATION: usize, N, H, W, C, F, P, Q>(
        x: &[T; [N, H, W, C]], w: &[T; [F, 3, 3, C]], y: &mut [T; [N, P, Q, F]],
    ) {
        for n in 0..N { for i in 0..P { for j in 0..Q { for f in 0..F {
            let mut sum = T::ZERO;
            for p in 0..3 { for q in 0..3 {
                let (r, s) = (i * STRIDE + p * DILATION, j * STRIDE + q * DILATION);
                if r >= 1 && r <= H && s >= 1 && s <= W {
                    for c in 0..C { sum += x[[n, r - 1, s - 1, c]] * w[[f, p, q, c]]; }
                }
            } }
            y[[n, i, j, f]] = sum;
        } } } }
    }

    fn first_images<N>(x: &[bf16; [N, 64, 28, 28]], w: &[bf16; [96, 64, 3, 3]], y: &mut [bf16; [64, 96, 28, 28]]) {
        channels_first::<bf16, 1, 1>(&x[..64], w, y);
    }

    fn channels_first<T: Float, const STRIDE: usize, const DILATION: usize, N, H, W, C, F, P, Q>(
        x: &[T; [N, C, H, W]], w: &[T; [F, C, 3, 3]], y: &mut [T; [N, F, P, Q]],
    ) {
        for n in 0..N { for f in 0..F { for i in 0..P { for j in 0..Q {
            let mut sum = T::ZERO;
            for c in 0..C { for p in 0..3 { for q in 0..3 {
                let (r, s) = (i * STRIDE + p * DILATION, j * STRIDE + q * DILATION);
                if r >= 1 && r <= H && s >= 1 && s <= W { sum += x[[n, c, r - 1, s - 1]] * w[[f, c, p, q]]; }
            } } }
            y[[n, f, i, j]] = sum;
        } } } }
    }
}

pub trait Real: Number + PartialEq + std::fmt::Debug {
    fn of(value: f64) -> Self;
}

macro_rules! real {
    ($($ty:ty: $convert:expr),*) => {$(
        impl Real for $ty {
            fn of(value: f64) -> Self { $convert(value) }
        }
    )*};
}

real!(f16: f16::from_f64, bf16: bf16::from_f64, f32: |x| x as f32, f64: |x| x, i8: |x| x as i8, u8: |x| x as u8, e4m3: e4m3::from_f64, e5m2: e5m2::from_f64, i32: |x| x as i32);

pub fn random(shape: &[usize], seed: usize) -> ArrayD<f64> {
    let values = numbers(shape.iter().product(), seed).into_iter().map(f64::from).collect();
    ArrayD::from_shape_vec(shape, values).expect("one value for each element")
}

pub fn tabulate(shape: &[usize], element: impl Fn(&[usize]) -> f64) -> ArrayD<f64> {
    ArrayD::from_shape_fn(shape, |at: IxDyn| element(at.slice()))
}

pub fn product(a: &ArrayD<f64>, b: &ArrayD<f64>) -> ArrayD<f64> {
    let [a, b] = [a, b].map(|factor| factor.view().into_dimensionality::<Ix2>().expect("a matrix"));
    a.dot(&b).as_standard_layout().into_owned().into_dyn()
}

/// Calls a kernel of two inputs and an output.
pub fn gives<T: Real>(
    device: &Device,
    kernel: &Kernel,
    inputs: [&ArrayD<f64>; 2],
    expected: &ArrayD<f64>,
) -> Outcome {
    let ([a, b], mut c) = (inputs.map(|input| input.mapv(T::of)), expected.mapv(|_| T::of(77.0)));
    kernel
        .call(device, &mut [Arg::array_dyn(&a), Arg::array_dyn(&b), Arg::array_dyn_mut(&mut c)])?;
    let wrong = c.indexed_iter().find(|(at, found)| **found != T::of(expected[at]));
    assert!(wrong.is_none(), "{kernel:?} of {:?} and {:?} gives {wrong:?}", a.shape(), b.shape());
    Ok(())
}

/// The kernel as a product under each plan that it has at these sizes.
pub fn plans(kernel: &Kernel, sizes: &[(&str, usize)]) -> nestrel::Result<Vec<Kernel>> {
    let (mut all, mut last) = (Vec::new(), String::new());
    loop {
        let next = kernel.with_picks(&[1, all.len()]);
        let explanation = on_gpu(&next, sizes)?.to_string();
        assert!(explanation.contains("a matrix product"), "{explanation}");
        if std::mem::replace(&mut last, explanation.clone()) == explanation {
            return Ok(all);
        }
        all.push(next);
    }
}

fn under_every_plan<T: Real>(
    device: &Device,
    kernel: &Kernel,
    transposed: bool,
    [m, k, n]: [usize; 3],
) -> Outcome {
    let (mut a, mut b) = (random(&[m, k], 1), random(&[k, n], 2));
    let expected = product(&a, &b);
    if transposed {
        (a, b) = (a.reversed_axes(), b.reversed_axes());
    }
    let plans = plans(kernel, &[("M", m), ("K", k), ("N", n)])?;
    assert!(plans.len() > 1);
    plans.iter().try_for_each(|plan| gives::<T>(device, plan, [&a, &b], &expected))
}

/// Under the plan that the model likes best, whether or not it pays at this size.
pub fn as_product(kernel: Kernel, sizes: &[(&str, usize)]) -> nestrel::Result<Kernel> {
    let kernel = kernel.with_picks(&[1]);
    let explanation = on_gpu(&kernel, sizes)?.to_string();
    assert!(explanation.contains("a matrix product"), "{explanation}");
    Ok(kernel)
}

fn convolves<T: Real + Float, const STRIDE: usize, const DILATION: usize>(
    device: &Device,
    [n, h, w, c, f]: [usize; 5],
) -> Outcome {
    let [p, q] = [h, w].map(|extent| (extent + 1 - 2 * DILATION) / STRIDE + 1);
    let (x, weights) = (random(&[n, h, w, c], 1), random(&[f, 3, 3, c], 2));
    let expected = tabulate(&[n, p, q, f], |at| {
        let tap = |tap: usize| {
            let [r, s] = [(at[1], tap / c / 3), (at[2], tap / c % 3)]
                .map(|(i, p)| (i * STRIDE + p * DILATION).wrapping_sub(1));
            x.get([at[0], r, s, tap % c])
                .map_or(0.0, |x| x * weights[[at[3], tap / c / 3, tap / c % 3, tap % c]])
        };
        (0..9 * c).map(tap).sum()
    });
    let sizes = [("N", n), ("H", h), ("W", w), ("C", c), ("F", f), ("P", p), ("Q", q)];
    gives::<T>(
        device,
        &as_product(channels_last::kernel::<T, STRIDE, DILATION>(), &sizes)?,
        [&x, &weights],
        &expected,
    )?;
    let [x, weights, expected] =
        [x, weights, expected].map(|array| array.permuted_axes(vec![0, 3, 1, 2]));
    let kernel = channels_first::kernel::<T, STRIDE, DILATION>();
    if size_of::<T>() > 2 || c % 8 != 0 {
        return gives::<T>(device, &as_product(kernel, &sizes)?, [&x, &weights], &expected);
    }
    // As the arrays lie, and from two copies with the channels last.
    for picks in [&[0, 1][..], &[1, 0, 0, 1]] {
        let kernel = kernel.with_picks(picks);
        let explanation = on_gpu(&kernel, &sizes)?.to_string();
        assert!(explanation.contains("a matrix product"), "{explanation}");
        gives::<T>(device, &kernel, [&x, &weights], &expected)?;
    }
    Ok(())
}

fn scales<T: Real + Float>(device: &Device) -> Outcome {
    let [m, k, n] = [70, 40, 72];
    let (a, b, start) = (random(&[m, k], 1), random(&[k, n], 2), random(&[m, n], 3));
    let expected = (&start - 0.5 * product(&a, &b)).mapv(T::of);
    let [a, b, mut c] = [a, b, start].map(|array| array.mapv(T::of));
    let mut args = [
        Arg::scalar(T::of(0.5)),
        Arg::array_dyn(&a),
        Arg::array_dyn(&b),
        Arg::array_dyn_mut(&mut c),
    ];
    as_product(scaled_into_output::kernel::<T>(), &[("M", m), ("K", k), ("N", n)])?
        .call(device, &mut args)?;
    assert!(c == expected);
    Ok(())
}

/// The last row of `b` is infinite, and must spoil no row of `d` but the last.
fn keeps_to_triangles<T: Real + Float>(device: &Device) -> Outcome {
    let [m, n] = [72, 40];
    let (a, mut b) = (random(&[m, m], 1), random(&[m, n], 2));
    b.slice_mut(s![m - 1, ..]).fill(f64::INFINITY);
    let square = product(&b, &b.t().to_owned());
    let expected = [
        tabulate(&[m, m], |at| if at[1] <= at[0] { square[at] } else { 77.0 }),
        tabulate(&[m, n], |at| (0..=at[0]).map(|k| a[[at[0], k]] * b[[k, at[1]]]).sum()),
    ];
    let [a, b] = [a, b].map(|array| array.mapv(T::of));
    let [mut c, mut d] = expected.each_ref().map(|array| array.mapv(|_| T::of(77.0)));
    let kernel = triangles::kernel::<T>().with_picks(&[1, 1]);
    let explanation = on_gpu(&kernel, &[("M", m), ("N", n)])?.to_string();
    assert_eq!(explanation.matches("a matrix product").count(), 2, "{explanation}");
    kernel.call(
        device,
        &mut [
            Arg::array_dyn(&a),
            Arg::array_dyn(&b),
            Arg::array_dyn_mut(&mut c),
            Arg::array_dyn_mut(&mut d),
        ],
    )?;
    for (found, expected) in [c, d].iter().zip(expected) {
        assert!(found.slice(s![..m - 1, ..]) == expected.slice(s![..m - 1, ..]).mapv(T::of));
    }
    Ok(())
}

device_tests! {
    ["sim", "cuda"]

    fn every_plan_for_halves(device) {
        under_every_plan::<bf16>(device, &plain::kernel::<bf16>(), false, [131, 456, 136])?;
    }

    fn every_plan_for_transposed_halves(device) {
        under_every_plan::<f16>(device, &both_transposed::kernel::<f16>(), true, [264, 72, 72])?;
    }

    fn every_plan_for_words(device) {
        under_every_plan::<f32>(device, &plain::kernel::<f32>(), false, [131, 68, 132])?;
        under_every_plan::<f32>(device, &in_tf32::kernel(), false, [67, 37, 132])?;
    }

    fn every_plan_for_doubles(device) {
        under_every_plan::<f64>(device, &both_transposed::kernel::<f64>(), true, [66, 69, 35])?;
    }

    fn odd_sizes_of_every_type(device) {
        let [m, k, n] = [67, 65, 63];
        let (a, b, sizes) = (random(&[m, k], 1), random(&[k, n], 2), [("M", m), ("K", k), ("N", n)]);
        let expected = product(&a, &b);
        gives::<bf16>(device, &as_product(plain::kernel::<bf16>(), &sizes)?, [&a, &b], &expected)?;
        gives::<f32>(device, &as_product(plain::kernel::<f32>(), &sizes)?, [&a, &b], &expected)?;
        gives::<f64>(device, &as_product(plain::kernel::<f64>(), &sizes)?, [&a, &b], &expected)?;
        gives::<i32>(device, &as_product(plain::kernel::<i32>(), &sizes)?, [&a, &b], &expected)?;
    }

    fn a_long_sum_is_split(device) {
        let [m, k, n] = [9, 2056, 24];
        let (a, b, sizes) = (random(&[m, k], 1), random(&[k, n], 2), [("M", m), ("K", k), ("N", n)]);
        for (kernel, is_half) in [(plain::kernel::<bf16>(), true), (plain::kernel::<f32>(), false)] {
            let kernel = as_product(kernel, &sizes)?;
            assert!(on_gpu(&kernel, &sizes)?.to_string().contains(" parts"));
            let check = if is_half { gives::<bf16> } else { gives::<f32> };
            check(device, &kernel, [&a, &b], &product(&a, &b))?;
        }
    }

    fn a_block_stays_for_several_tiles(device) {
        let [m, k, n] = [64 * 270, 8, 8];
        let (a, b) = (random(&[m, k], 1), random(&[k, n], 2));
        let sizes = [("M", m), ("K", k), ("N", n)];
        let stays = |plan: &Kernel| on_gpu(plan, &sizes).is_ok_and(|text| text.to_string().contains("engine: tiles of 64 by 64"));
        let plan = plans(&plain::kernel::<bf16>(), &sizes)?.into_iter().find(stays).ok_or("no such plan")?;
        gives::<bf16>(device, &plan, [&a, &b], &product(&a, &b))?;
    }

    fn a_scaled_sum_in_the_output(device) {
        scales::<bf16>(device)?;
        scales::<f64>(device)?;
    }

    fn batches_with_casts_and_an_epilogue(device) {
        let [images, h, m, k, n] = [2, 3, 40, 24, 40];
        let (a, b, bias) = (random(&[images, m, h, k], 1), random(&[h, k, n], 2), numbers(n, 3));
        let expected = tabulate(&[images, h, n, m], |at| {
            let sum: f64 = (0..k).map(|k| a[[at[0], at[3], at[1], k]] * b[[at[1], k, at[2]]]).sum();
            (sum + f64::from(bias[at[2]])).max(0.0)
        });
        let (a, b, mut c) = (a.mapv(i8::of), b.mapv(f16::of), expected.mapv(|_| f32::NAN));
        let kernel = as_product(heads::kernel(), &[("B", images), ("H", h), ("M", m), ("K", k), ("N", n)])?;
        kernel.call(device, &mut [Arg::array_dyn(&a), Arg::array_dyn(&b), Arg::array(&bias), Arg::array_dyn_mut(&mut c)])?;
        assert!(c == expected.mapv(f32::of));
    }

    fn skipped_terms_stay_skipped(device) {
        keeps_to_triangles::<bf16>(device)?;
        keeps_to_triangles::<f32>(device)?;
    }

    fn convolutions(device) {
        convolves::<bf16, 1, 1>(device, [2, 9, 8, 16, 24])?;
        convolves::<f16, 2, 2>(device, [3, 11, 10, 5, 7])?;
        convolves::<f16, 2, 2>(device, [3, 11, 10, 8, 7])?;
        convolves::<f32, 2, 1>(device, [2, 9, 11, 8, 12])?;
    }

    fn misaligned_and_strided_views(device) {
        let [m, k, n] = [40, 48, 56];
        let (a, b) = (random(&[m, k + 3], 1), random(&[k + 1, n], 2));
        let expected = product(&a.slice(s![.., 3..]).to_owned().into_dyn(), &b.slice(s![1.., ..]).to_owned().into_dyn());
        let (a, b) = (device.upload::<_, 2>(&a.mapv(bf16::of))?, device.upload::<_, 2>(&b.mapv(bf16::of))?);
        let mut c = device.zeros::<bf16, 2>([m, n + 1])?;
        let (a, b, mut view) = (a.slice(1, 3..)?, b.slice(0, 1..)?, c.slice_mut(1, 1..)?);
        plain::kernel::<bf16>().with_picks(&[1]).call(device, &mut [Arg::array(&a), Arg::array(&b), Arg::array_mut(&mut view)])?;
        let padded = tabulate(&[m, n + 1], |at| if at[1] == 0 { 0.0 } else { expected[[at[0], at[1] - 1]] });
        assert!(c.to_vec()?.into_iter().eq(padded.into_iter().map(bf16::of)));
    }
}

/// Each size in turn goes round the edges of the tiles, while the others stay small.
fn round_the_edges<T: Real>(device: &Device) -> Outcome {
    let kernel = plain::kernel::<T>().with_picks(&[1]);
    let edges: &[usize] =
        if device.cudarc_stream().is_some() { &[16, 64, 128, 256] } else { &[64] };
    for size in edges.iter().flat_map(|edge| [edge - 1, *edge, edge + 1]) {
        for [m, k, n] in [[size, 24, 24], [24, size, 24], [24, 24, size]] {
            let (a, b) = (random(&[m, k], 1), random(&[k, n], 2));
            gives::<T>(device, &kernel, [&a, &b], &product(&a, &b))?;
        }
    }
    Ok(())
}

device_tests! {
    ["sim", "cuda"]

    fn halves_round_the_edges(device) { round_the_edges::<bf16>(device)?; }
    fn singles_round_the_edges(device) { round_the_edges::<f32>(device)?; }
    fn doubles_round_the_edges(device) { round_the_edges::<f64>(device)?; }

    /// After so many shapes, the code serves wide ranges of sizes, some of which include zero.
    fn empty_after_many_shapes(device) {
        let kernel = plain::kernel::<bf16>().with_picks(&[1]);
        let shapes = (0..36).map(|at| [2 << (at % 4 * 2), 3 << (at / 4 % 3), 5 << (at / 12)]);
        for [m, k, n] in shapes.chain([[72, 29, 0], [0, 29, 9], [72, 0, 9], [72, 29, 9]]) {
            let (a, b) = (random(&[m, k], 1), random(&[k, n], 2));
            gives::<bf16>(device, &kernel, [&a, &b], &product(&a, &b))?;
        }
    }
}

host_tests! {
    fn large_products_take_the_fastest_unit() {
        let large = [("M", 4096), ("K", 4096), ("N", 4096)];
        let cases = [
            (plain::kernel::<bf16>(), "fed by the copy engine"),
            (scaled_into_output::kernel::<f16>(), "fed by the copy engine"),
            (in_tf32_by_rows::kernel(), "fed by the copy engine"),
            (plain::kernel::<f64>(), "tensor cores by warps"),
            (plain::kernel::<f32>(), "product in registers"),
        ];
        for (kernel, words) in cases {
            let explanation = on_gpu(&kernel, &large)?;
            assert!(explanation.launches().len() == 1 && explanation.to_string().contains(words), "{explanation}");
        }
        let sizes = [("m", 4096), ("n", 4096), ("k", 4096), ("stride", 4096), ("A", 1 << 24), ("B", 1 << 24), ("C", 1 << 24)];
        let from_slices = on_gpu(&flat::kernel(), &sizes)?;
        assert!(from_slices.launches().len() == 1 && from_slices.to_string().contains("a matrix product"), "{from_slices}");
        let sizes = [("N", 64), ("H", 28), ("W", 28), ("C", 64), ("F", 96), ("P", 28), ("Q", 28)];
        let turned = on_gpu(&channels_first::kernel::<f16, 1, 1>(), &sizes)?.to_string();
        assert!(turned.contains("turns in shared memory") && turned.contains("tensor cores"), "{turned}");
        let turned = on_gpu(&in_tf32::kernel(), &large)?.to_string();
        assert!(turned.contains("turns in shared memory") && turned.contains("fed by the copy engine"), "{turned}");
        let of_many = on_gpu(&first_images::kernel(), &[("N", 200_000)])?.to_string();
        assert!(!of_many.contains("turns in shared memory") && of_many.contains("tensor cores"), "{of_many}");
        let small = on_gpu(&plain::kernel::<f32>(), &[("M", 8), ("K", 8), ("N", 8)])?.to_string();
        assert!(!small.contains("a matrix product"), "{small}");
    }
}
