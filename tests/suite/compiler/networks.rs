//! LeNet as other people would write it, which should become the same kernels as the example.

use nestrel::Arg;
use nestrel::prelude::*;

use super::layers::{add_bias, pool_written_out, relu};
use super::lenet::network::{DeviceWeights, lenet};
use super::lenet::weights::{Weights, reference_logits};
use super::lenet::{idx, plain};
use super::on_gpu;

gpu_kernel! {
    fn conv_in_output<N, C, H, W, F, R, S, const PAD: usize>(x: &[f32; [N, C, H, W]], w: &[f32; [F, C, 5, 5]], t: &mut [f32; [N, F, R, S]]) {
        for n in 0..N { for f in 0..F { for c in 0..C { for i in 0..R { for j in 0..S {
            for p in 0..5 { for q in 0..5 {
                let (r, s) = (i as i32 + p as i32 - PAD as i32, j as i32 + q as i32 - PAD as i32);
                if r >= 0 && r < H as i32 && s >= 0 && s < W as i32 {
                    t[[n, f, i, j]] += x[[n, c, r as usize, s as usize]] * w[[f, c, p, q]];
                }
            } }
        } } } } }
    }

    fn dense_in_output<N, K, M>(x: &[f32; [N, K]], w: &[f32; [M, K]], b: &[f32; M], y: &mut [f32; [N, M]]) {
        for n in 0..N { for m in 0..M {
            y[[n, m]] = b[m];
            for k in 0..K { y[[n, m]] += x[[n, k]] * w[[m, k]]; }
        } }
    }

    fn dense_ikj<N, K, M>(x: &[f32; [N, K]], w: &[f32; [M, K]], b: &[f32; M], y: &mut [f32; [N, M]]) {
        for n in 0..N {
            for m in 0..M { y[[n, m]] = 0.0; }
            for k in 0..K { for m in 0..M { y[[n, m]] += x[[n, k]] * w[[m, k]]; } }
            for m in 0..M { y[[n, m]] += b[m]; }
        }
    }

    fn conv_one<C, H, W, F>(x: &[f32; [C, H, W]], w: &[f32; [F, C, 5, 5]], b: &[f32; F], t: &mut [f32; [F, H - 4, W - 4]]) {
        for f in 0..F { for i in 0..H - 4 { for j in 0..W - 4 {
            let mut sum = 0.0;
            for c in 0..C { for p in 0..5 { for q in 0..5 { sum += x[[c, i + p, j + q]] * w[[f, c, p, q]]; } } }
            sum += b[f];
            t[[f, i, j]] = if sum > 0.0 { sum } else { 0.0 };
        } } }
    }

    fn pool_one<F, H, W>(t: &[f32; [F, H, W]], y: &mut [f32; [F, H / 2, W / 2]]) {
        for f in 0..F { for i in 0..H / 2 { for j in 0..W / 2 {
            let mut best = t[[f, 2 * i, 2 * j]];
            for p in 0..2 { for q in 0..2 {
                if t[[f, 2 * i + p, 2 * j + q]] > best { best = t[[f, 2 * i + p, 2 * j + q]]; }
            } }
            y[[f, i, j]] = best;
        } } }
    }

    fn dense_one<K, M, const RELU: bool>(x: &[f32; K], w: &[f32; [M, K]], b: &[f32; M], y: &mut [f32; M]) {
        for m in 0..M {
            let mut sum = b[m];
            for k in 0..K { sum += w[[m, k]] * x[k]; }
            y[m] = if RELU { sum.max(0.0) } else { sum };
        }
    }

    fn conv_by_taps<N, C, H, W, F>(x: &[f32; [N, C, H, W]], w: &[f32; [F, C, 5, 5]], b: &[f32; F], t: &mut [f32; [N, F, H - 4, W - 4]]) {
        for n in 0..N { for f in 0..F {
            t[[n, f, .., ..]].fill(b[f]);
            for c in 0..C { for p in 0..5 { for q in 0..5 {
                let tap = w[[f, c, p, q]];
                for i in 0..H - 4 { for j in 0..W - 4 { t[[n, f, i, j]] += tap * x[[n, c, i + p, j + q]]; } }
            } } }
        } }
    }

    fn pool_in_output<N, F, H, W>(t: &[f32; [N, F, H, W]], y: &mut [f32; [N, F, H / 2, W / 2]]) {
        for n in 0..N { for f in 0..F { for i in (0..H).step_by(2) { for j in (0..W).step_by(2) {
            y[[n, f, i / 2, j / 2]] = f32::MIN;
            for p in i..i + 2 { for q in j..j + 2 { y[[n, f, i / 2, j / 2]] = y[[n, f, i / 2, j / 2]].max(t[[n, f, p, q]]); } }
        } } } }
    }

    fn relu_into<N>(x: &[f32; N], y: &mut [f32; N]) {
        for i in 0..N { if x[i] > 0.0 { y[i] = x[i]; } else { y[i] = 0.0; } }
    }

    fn conv_flat<N, X, Y, C, F, const H: usize, const PAD: usize>(x: &[f32; [N, X]], w: &[f32; [F, C, 5, 5]], b: &[f32; F], y: &mut [f32; [N, Y]]) {
        let side = H + 2 * PAD - 4;
        for n in 0..N { for f in 0..F { for i in 0..side { for j in 0..side {
            let mut sum = b[f];
            for c in 0..C { for p in 0..5 {
                if i + p < PAD || i + p >= H + PAD { continue; }
                for q in 0..5 {
                    if j + q < PAD || j + q >= H + PAD { continue; }
                    sum += x[[n, (c * H + i + p - PAD) * H + j + q - PAD]] * w[[f, c, p, q]];
                }
            } }
            y[[n, (f * side + i) * side + j]] = sum.max(0.0);
        } } } }
    }

    fn pool_flat<N, X, Y, const F: usize, const H: usize>(x: &[f32; [N, X]], y: &mut [f32; [N, Y]]) {
        for n in 0..N { for f in 0..F { for i in 0..H / 2 { for j in 0..H / 2 {
            let at = (f * H + 2 * i) * H + 2 * j;
            let (top, bottom) = (x[[n, at]].max(x[[n, at + 1]]), x[[n, at + H]].max(x[[n, at + H + 1]]));
            y[[n, (f * (H / 2) + i) * (H / 2) + j]] = top.max(bottom);
        } } } }
    }
}

/// Declares a kernel with LeNet's parameters for each body.
macro_rules! networks {
    (
        <$n:ident>($images:ident, [$($layer:ident),+], $logits:ident)
        $($(#[$doc:meta])* fn $name:ident $body:block)*
    ) => {
        networks!(@each $n $images [$($layer)+] $logits $($name $body)*);

        fn all() -> Vec<Kernel> {
            vec![$($name::kernel()),*]
        }
    };
    (
        @each $n:ident $images:ident
        [$w1:ident $b1:ident $w2:ident $b2:ident $w3:ident $b3:ident $w4:ident $b4:ident $w5:ident $b5:ident]
        $logits:ident $($name:ident $body:block)*
    ) => {
        gpu_kernel! {$(
            fn $name<$n>(
                $images: &[f32; [$n, 1, 28, 28]],
                $w1: &[f32; [6, 1, 5, 5]], $b1: &[f32; 6], $w2: &[f32; [16, 6, 5, 5]], $b2: &[f32; 16],
                $w3: &[f32; [120, 400]], $b3: &[f32; 120], $w4: &[f32; [84, 120]], $b4: &[f32; 84],
                $w5: &[f32; [10, 84]], $b5: &[f32; 10], $logits: &mut [f32; [$n, 10]],
            ) $body
        )*}
    };
}

networks! {
    <N>(images, [w1, b1, w2, b2, w3, b3, w4, b4, w5, b5], logits)

    /// Each step updates the output of the last in place.
    fn step_by_step {
        let (mut maps1, mut pooled1) = ([0.0f32; [N, 6, 28, 28]], [0.0f32; [N, 6, 14, 14]]);
        let (mut maps2, mut pooled2) = ([0.0f32; [N, 16, 10, 10]], [0.0f32; [N, 16, 5, 5]]);
        let (mut hidden1, mut hidden2) = ([0.0f32; [N, 120]], [0.0f32; [N, 84]]);
        conv_in_output::<2>(images, w1, &mut maps1);
        add_bias(b1, &mut maps1);
        relu(&mut maps1.reshape([N * 4704]));
        pool_written_out(&maps1, &mut pooled1);
        conv_in_output::<0>(&pooled1, w2, &mut maps2);
        add_bias(b2, &mut maps2);
        relu(&mut maps2.reshape([N * 1600]));
        pool_written_out(&maps2, &mut pooled2);
        dense_in_output(&pooled2.reshape([N, 400]), w3, b3, &mut hidden1);
        relu(&mut hidden1.reshape([N * 120]));
        dense_ikj(&hidden1, w4, b4, &mut hidden2);
        relu(&mut hidden2.reshape([N * 84]));
        dense_in_output(&hidden2, w5, b5, logits);
    }

    /// One loop over the images, around all layers.
    fn image_by_image {
        for n in 0..N {
            let mut padded = [0.0f32; [1, 32, 32]];
            padded[[.., 2..30, 2..30]].copy_from(&images[n]);
            let (mut maps1, mut pooled1) = ([0.0f32; [6, 28, 28]], [0.0f32; [6, 14, 14]]);
            conv_one(&padded, w1, b1, &mut maps1);
            pool_one(&maps1, &mut pooled1);
            let (mut maps2, mut pooled2) = ([0.0f32; [16, 10, 10]], [0.0f32; [16, 5, 5]]);
            conv_one(&pooled1, w2, b2, &mut maps2);
            pool_one(&maps2, &mut pooled2);
            let (mut hidden1, mut hidden2) = ([0.0f32; 120], [0.0f32; 84]);
            dense_one::<true>(&pooled2.reshape([400]), w3, b3, &mut hidden1);
            dense_one::<true>(&hidden1, w4, b4, &mut hidden2);
            dense_one::<false>(&hidden2, w5, b5, &mut logits[n]);
        }
    }

    /// Padding, activations and flattening are copies.
    fn with_copies {
        let mut padded = [0.0f32; [N, 1, 32, 32]];
        for n in 0..N { for i in 0..28 { for j in 0..28 { padded[[n, 0, i + 2, j + 2]] = images[[n, 0, i, j]]; } } }
        let (mut maps1, mut active1, mut pooled1) = ([0.0f32; [N, 6, 28, 28]], [0.0f32; [N, 6, 28, 28]], [0.0f32; [N, 6, 14, 14]]);
        conv_by_taps(&padded, w1, b1, &mut maps1);
        relu_into(&maps1.reshape([N * 4704]), &mut active1.reshape([N * 4704]));
        pool_in_output(&active1, &mut pooled1);
        let (mut maps2, mut pooled2) = ([0.0f32; [N, 16, 10, 10]], [0.0f32; [N, 16, 5, 5]]);
        conv_by_taps(&pooled1, w2, b2, &mut maps2);
        pool_in_output(&maps2, &mut pooled2);
        relu(&mut pooled2.reshape([N * 400]));
        let mut flat = [0.0f32; [N, 400]];
        for n in 0..N { for c in 0..16 { for i in 0..5 { for j in 0..5 { flat[[n, c * 25 + i * 5 + j]] = pooled2[[n, c, i, j]]; } } } }
        let (mut hidden1, mut hidden2) = ([0.0f32; [N, 120]], [0.0f32; [N, 84]]);
        dense_ikj(&flat, w3, b3, &mut hidden1);
        relu(&mut hidden1.reshape([N * 120]));
        dense_ikj(&hidden1, w4, b4, &mut hidden2);
        relu(&mut hidden2.reshape([N * 84]));
        dense_ikj(&hidden2, w5, b5, logits);
    }

    /// Each image is one row, with subscripts worked out by hand.
    fn in_flat_rows {
        let (mut maps1, mut pooled1) = ([0.0f32; [N, 4704]], [0.0f32; [N, 1176]]);
        let (mut maps2, mut pooled2) = ([0.0f32; [N, 1600]], [0.0f32; [N, 400]]);
        let (mut hidden1, mut hidden2) = ([0.0f32; [N, 120]], [0.0f32; [N, 84]]);
        conv_flat::<28, 2>(&images.reshape([N, 784]), w1, b1, &mut maps1);
        pool_flat::<6, 28>(&maps1, &mut pooled1);
        conv_flat::<14, 0>(&pooled1, w2, b2, &mut maps2);
        pool_flat::<16, 10>(&maps2, &mut pooled2);
        for n in 0..N { dense_one::<true>(&pooled2[n], w3, b3, &mut hidden1[n]); }
        for n in 0..N { dense_one::<true>(&hidden1[n], w4, b4, &mut hidden2[n]); }
        for n in 0..N { dense_one::<false>(&hidden2[n], w5, b5, &mut logits[n]); }
    }
}

device_tests! {
    fn every_style_matches_pytorch(device) {
        let (count, weights) = (5, DeviceWeights::upload(device, &Weights::trained())?);
        let pixels = idx::to_input(&idx::test_set().0[..count * idx::PIXELS]);
        let images = pixels.shaped([count, 1, 28, 28])?;
        for kernel in all() {
            let mut logits = vec![f32::NAN; count * 10];
            let mut shaped = logits.shaped_mut([count, 10])?;
            let mut args = vec![Arg::array(&images)];
            args.extend(weights.args());
            args.push(Arg::array_mut(&mut shaped));
            kernel.call(device, &mut args)?;
            drop(args);
            let error = plain::relative_error(logits.as_chunks().0, &reference_logits()[..count]);
            assert!(error < 1e-4, "{error} for {kernel:?}");
        }
    }
}

host_tests! {
    fn every_style_has_the_launches_of_the_example() {
        let sizes = [("N", 10_000)];
        let expected = on_gpu(&lenet::kernel(), &sizes)?.launches().len();
        for kernel in all() {
            let explanation = on_gpu(&kernel, &sizes)?;
            assert!(explanation.launches().len() == expected && explanation.serial_loops().is_empty(), "{explanation}");
        }
    }
}
