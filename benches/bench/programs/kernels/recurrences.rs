//! Loops in which each step needs the one before.

use nestrel::prelude::*;

gpu_kernel! {
    pub fn linear<N>(a: &[f32; N], x: &[f32; N], y: &mut [f32; N]) {
        let mut h = 0.0;
        for t in 0..N {
            h = a[t] * h + x[t];
            y[t] = h;
        }
    }

    pub fn linear_in_output<N>(a: &[f32; N], x: &[f32; N], y: &mut [f32; N]) {
        y[0] = x[0];
        for t in 1..N {
            y[t] = x[t] + a[t] * y[t - 1];
        }
    }

    /// Solves M systems with `a` below the diagonal `b`, `c` above it, and `d` on the right.
    pub fn thomas<M, N>(
        a: &[f32; [M, N]],
        b: &[f32; [M, N]],
        c: &[f32; [M, N]],
        d: &[f32; [M, N]],
        x: &mut [f32; [M, N]],
    ) {
        for s in 0..M {
            let mut upper = [0.0f32; N];
            let mut right = [0.0f32; N];
            upper[0] = c[[s, 0]] / b[[s, 0]];
            right[0] = d[[s, 0]] / b[[s, 0]];
            for i in 1..N {
                let pivot = b[[s, i]] - a[[s, i]] * upper[i - 1];
                upper[i] = c[[s, i]] / pivot;
                right[i] = (d[[s, i]] - a[[s, i]] * right[i - 1]) / pivot;
            }
            x[[s, N - 1]] = right[N - 1];
            for i in (0..N - 1).rev() {
                x[[s, i]] = right[i] - upper[i] * x[[s, i + 1]];
            }
        }
    }

    /// Takes each step in all the systems at once, and keeps the right side in `x`.
    pub fn thomas_in_step<M, N>(
        a: &[f32; [M, N]],
        b: &[f32; [M, N]],
        c: &[f32; [M, N]],
        d: &[f32; [M, N]],
        x: &mut [f32; [M, N]],
    ) {
        let mut diagonal = *b;
        x.copy_from(d);
        for i in 1..N {
            for s in 0..M {
                let factor = a[[s, i]] / diagonal[[s, i - 1]];
                diagonal[[s, i]] -= factor * c[[s, i - 1]];
                x[[s, i]] -= factor * x[[s, i - 1]];
            }
        }
        for s in 0..M {
            x[[s, N - 1]] /= diagonal[[s, N - 1]];
        }
        for i in (0..N - 1).rev() {
            for s in 0..M {
                x[[s, i]] = (x[[s, i]] - c[[s, i]] * x[[s, i + 1]]) / diagonal[[s, i]];
            }
        }
    }
}
