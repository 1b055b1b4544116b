//! The Fourier transform of each row, in place. N is a power of two, and the last axis has the real
//! and the imaginary part.

use std::f32::consts::PI;

use nestrel::prelude::*;

gpu_kernel! {
    pub fn fft<B, N>(x: &mut [f32; [B, N, 2]]) {
        for b in 0..B {
            for i in 0..N {
                let j = i.reverse_bits() >> (usize::BITS - N.trailing_zeros());
                if i < j {
                    for part in 0..2 {
                        (x[[b, i, part]], x[[b, j, part]]) = (x[[b, j, part]], x[[b, i, part]]);
                    }
                }
            }
            let mut len = 2;
            while len <= N {
                for start in (0..N).step_by(len) {
                    for k in 0..len / 2 {
                        let (sin, cos) = (-2.0 * PI * k as f32 / len as f32).sin_cos();
                        let (i, j) = (start + k, start + k + len / 2);
                        let re = x[[b, j, 0]] * cos - x[[b, j, 1]] * sin;
                        let im = x[[b, j, 0]] * sin + x[[b, j, 1]] * cos;
                        x[[b, j, 0]] = x[[b, i, 0]] - re;
                        x[[b, j, 1]] = x[[b, i, 1]] - im;
                        x[[b, i, 0]] += re;
                        x[[b, i, 1]] += im;
                    }
                }
                len *= 2;
            }
        }
    }

    fn times(a: (f32, f32), b: (f32, f32)) -> (f32, f32) {
        (a.0 * b.0 - a.1 * b.1, a.0 * b.1 + a.1 * b.0)
    }

    fn transform<N>(re: &mut [f32; N], im: &mut [f32; N]) {
        let stages = N.ilog2();
        for i in 0..N {
            let j = ((i as u32).reverse_bits() >> (32 - stages)) as usize;
            if j > i {
                re.swap(i, j);
                im.swap(i, j);
            }
        }
        for stage in 0..stages {
            let half = 1usize << stage;
            for k in 0..half {
                let angle = -PI * k as f32 / half as f32;
                let twiddle = (angle.cos(), angle.sin());
                for i in (k..N).step_by(2 * half) {
                    let (even, odd) =
                        ((re[i], im[i]), times(twiddle, (re[i + half], im[i + half])));
                    (re[i], im[i]) = (even.0 + odd.0, even.1 + odd.1);
                    (re[i + half], im[i + half]) = (even.0 - odd.0, even.1 - odd.1);
                }
            }
        }
    }

    /// Counts the stages, and does all the butterflies of one twiddle factor together.
    pub fn fft_by_twiddles<B, N>(x: &mut [f32; [B, N, 2]]) {
        for b in 0..B {
            transform(&mut x[[b, .., 0]], &mut x[[b, .., 1]]);
        }
    }
}
