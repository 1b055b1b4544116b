//! One layer of a network, written in several ways.

use nestrel::prelude::*;

use super::{numbers, on_gpu};

gpu_kernel! {
    fn accumulate_in_output<N, C, H, W, F>(x: &[f32; [N, C, H, W]], w: &[f32; [F, C, 3, 3]], t: &mut [f32; [N, F, H, W]]) {
        for n in 0..N { for f in 0..F { for c in 0..C { for i in 0..H { for j in 0..W {
            for p in 0..3 { for q in 0..3 {
                let (r, s) = (i as i32 + p as i32 - 1, j as i32 + q as i32 - 1);
                if r >= 0 && r < H as i32 && s >= 0 && s < W as i32 {
                    t[[n, f, i, j]] += x[[n, c, r as usize, s as usize]] * w[[f, c, p, q]];
                }
            } }
        } } } } }
    }

    pub fn add_bias<N, F, H, W>(bias: &[f32; F], t: &mut [f32; [N, F, H, W]]) {
        for n in 0..N { for f in 0..F {
            let b = bias[f];
            for i in 0..H { for j in 0..W { t[[n, f, i, j]] += b; } }
        } }
    }

    pub fn relu<N>(x: &mut [f32; N]) {
        for i in 0..N {
            if x[i] < 0.0 { x[i] = 0.0; }
        }
    }

    pub fn pool_written_out<N, F, H, W>(t: &[f32; [N, F, H, W]], y: &mut [f32; [N, F, H / 2, W / 2]]) {
        for n in 0..N { for f in 0..F { for i in 0..H / 2 { for j in 0..W / 2 {
            let top = t[[n, f, 2 * i, 2 * j]].max(t[[n, f, 2 * i, 2 * j + 1]]);
            y[[n, f, i, j]] = top.max(t[[n, f, 2 * i + 1, 2 * j]]).max(t[[n, f, 2 * i + 1, 2 * j + 1]]);
        } } } }
    }

    fn in_four_steps<N, C, H, W, F>(x: &[f32; [N, C, H, W]], w: &[f32; [F, C, 3, 3]], bias: &[f32; F], y: &mut [f32; [N, F, H / 2, W / 2]]) {
        let mut t = [0.0f32; [N, F, H, W]];
        accumulate_in_output(x, w, &mut t);
        add_bias(bias, &mut t);
        relu(&mut t.reshape([N * F * H * W]));
        pool_written_out(&t, y);
    }

    fn image_by_image<N, C, H, W, F>(x: &[f32; [N, C, H, W]], w: &[f32; [F, C, 3, 3]], bias: &[f32; F], y: &mut [f32; [N, F, H / 2, W / 2]]) {
        for n in 0..N {
            let mut padded = [0.0f32; [C, H + 2, W + 2]];
            padded[[.., 1..H + 1, 1..W + 1]].copy_from(&x[n]);
            let mut t = [0.0f32; [F, H, W]];
            for f in 0..F { for i in 0..H { for j in 0..W {
                let mut sum = bias[f];
                for c in 0..C { for p in 0..3 { for q in 0..3 {
                    sum += padded[[c, i + p, j + q]] * w[[f, c, p, q]];
                } } }
                t[[f, i, j]] = sum.max(0.0);
            } } }
            pool_written_out(&t.reshape([1, F, H, W]), &mut y[n..n + 1]);
        }
    }
}

fn plain(x: &[f32], weights: &[f32], bias: &[f32], [images, c, h, w, f]: [usize; 5]) -> Vec<f32> {
    let convolved = |n: usize, filter: usize, i: usize, j: usize| {
        let taps = (0..c * 9).map(|tap| (tap, i + tap / 3 % 3, j + tap % 3));
        let inside = taps.filter(|&(_, r, s)| (1..=h).contains(&r) && (1..=w).contains(&s));
        bias[filter]
            + inside
                .map(|(tap, r, s)| {
                    x[((n * c + tap / 9) * h + r - 1) * w + s - 1] * weights[filter * c * 9 + tap]
                })
                .sum::<f32>()
    };
    let pooled = |at: usize| {
        let (plane, i, j) = (at / (h / 2 * (w / 2)), at / (w / 2) % (h / 2), at % (w / 2));
        (0..4)
            .map(|k| convolved(plane / f, plane % f, 2 * i + k / 2, 2 * j + k % 2))
            .fold(0.0, f32::max)
    };
    (0..images * f * (h / 2) * (w / 2)).map(pooled).collect()
}

device_tests! {
    fn every_spelling_gives_the_same(device) {
        for sizes @ [n, c, h, w, f] in [[1, 1, 2, 2, 1], [3, 2, 7, 9, 5], [70, 3, 12, 12, 8]] {
            let (x, weights, bias) = (numbers(n * c * h * w, 1), numbers(f * c * 9, 2), numbers(f, 3));
            let (expected, shape) = (plain(&x, &weights, &bias, sizes), [n, f, h / 2, w / 2]);
            let (x, weights) = (x.shaped([n, c, h, w])?, weights.shaped([f, c, 3, 3])?);
            let [mut first, mut second] = [(); 2].map(|()| vec![f32::NAN; expected.len()]);
            in_four_steps(device, &x, &weights, &bias, &mut first.shaped_mut(shape)?)?;
            image_by_image(device, &x, &weights, &bias, &mut second.shaped_mut(shape)?)?;
            assert!(first == expected && second == expected, "{sizes:?}");
        }
    }
}

host_tests! {
    fn every_spelling_is_one_launch() {
        for kernel in [in_four_steps::kernel(), image_by_image::kernel()] {
            let explanation = on_gpu(&kernel, &[("N", 1000), ("C", 3), ("H", 32), ("W", 32), ("F", 8)])?;
            assert_eq!(explanation.launches().len(), 1, "{explanation}");
        }
    }
}
