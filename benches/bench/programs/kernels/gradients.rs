//! Programs whose gradients are derived.

use nestrel::prelude::*;

use super::attention::by_rows;

gpu_kernel! {
    #[gradient(q, k, v)]
    pub fn attention<B, H, S, D>(
        q: &[bf16; [B, H, S, D]],
        k: &[bf16; [B, H, S, D]],
        v: &[bf16; [B, H, S, D]],
        out: &mut [bf16; [B, H, S, D]],
    ) {
        by_rows::<true>(q, k, v, out);
    }

    #[gradient(x)]
    pub fn softmax<T: Float, M, N>(x: &[T; [M, N]], y: &mut [T; [M, N]]) {
        for i in 0..M {
            let (mut largest, mut total) = (T::NEG_INFINITY, T::ZERO);
            for j in 0..N {
                largest = largest.max(x[[i, j]]);
            }
            for j in 0..N {
                total += (x[[i, j]] - largest).exp();
            }
            for j in 0..N {
                y[[i, j]] = (x[[i, j]] - largest).exp() / total;
            }
        }
    }

    #[gradient(x, weight, bias)]
    pub fn layernorm<T: Float, M, N>(x: &[T; [M, N]], weight: &[T; N], bias: &[T; N], y: &mut [T; [M, N]]) {
        for i in 0..M {
            let mean = x[i].iter().sum::<T>() / N as T;
            let variance = x[i].iter().map(|&x| (x - mean) * (x - mean)).sum::<T>() / N as T;
            let scale = (variance + 1e-5).rsqrt();
            for j in 0..N {
                y[[i, j]] = (x[[i, j]] - mean) * scale * weight[j] + bias[j];
            }
        }
    }

    /// 3 by 3, with one cell of padding.
    #[gradient(x, w)]
    pub fn convolution<T: Float, N, C, H, W, F>(x: &[T; [N, C, H, W]], w: &[T; [F, C, 3, 3]], y: &mut [T; [N, F, H, W]]) {
        for n in 0..N {
            for f in 0..F {
                for i in 0..H {
                    for j in 0..W {
                        let mut sum = T::ZERO;
                        for c in 0..C {
                            for p in 0..3 {
                                for q in 0..3 {
                                    if i + p >= 1 && i + p <= H && j + q >= 1 && j + q <= W {
                                        sum += x[[n, c, i + p - 1, j + q - 1]] * w[[f, c, p, q]];
                                    }
                                }
                            }
                        }
                        y[[n, f, i, j]] = sum;
                    }
                }
            }
        }
    }

    #[gradient(at, mass)]
    pub fn nbody<T: Float, N>(at: &[T; [N, 3]], mass: &[T; N], pull: &mut [T; [N, 3]]) {
        for i in 0..N {
            let mut sum = [T::ZERO; 3];
            for j in 0..N {
                let apart = [0, 1, 2].map(|axis| at[[j, axis]] - at[[i, axis]]);
                let near = (apart.iter().map(|&d| d * d).sum::<T>() + 0.01).rsqrt();
                for axis in 0..3 {
                    sum[axis] += apart[axis] * mass[j] * near * near * near;
                }
            }
            pull[i] = sum;
        }
    }

    /// The edge keeps its heat.
    #[gradient(start, rate)]
    pub fn heat<T: Float, H, W>(start: &[T; [H, W]], rate: &[T; [H, W]], steps: usize, plate: &mut [T; [H, W]]) {
        *plate = *start;
        for _ in 0..steps {
            let old = *plate;
            for i in 1..H - 1 {
                for j in 1..W - 1 {
                    let around = old[[i - 1, j]] + old[[i + 1, j]] + old[[i, j - 1]] + old[[i, j + 1]];
                    plate[[i, j]] = old[[i, j]] + rate[[i, j]] * (around - 4.0 * old[[i, j]]);
                }
            }
        }
    }

    /// The logarithm of each point's likelihood in a mixture of Gaussians, up to a constant. A component's
    /// factor of its precision has `exp(logs)` on its diagonal, and `lower` below it.
    #[gradient(weights, means, logs, lower)]
    pub fn mixture<T: Float, N, K, D>(
        weights: &[T; K],
        means: &[T; [K, D]],
        logs: &[T; [K, D]],
        lower: &[T; [K, D, D]],
        points: &[T; [N, D]],
        likelihood: &mut [T; N],
    ) {
        let normaliser = log_sum_exp(weights);
        for n in 0..N {
            let mut terms = [T::ZERO; K];
            for k in 0..K {
                let mut square = T::ZERO;
                for i in 0..D {
                    let mut row = logs[[k, i]].exp() * (points[[n, i]] - means[[k, i]]);
                    for j in 0..i {
                        row += lower[[k, i, j]] * (points[[n, j]] - means[[k, j]]);
                    }
                    square += row * row;
                }
                terms[k] = weights[k] + logs[k].iter().sum::<T>() - 0.5 * square;
            }
            likelihood[n] = log_sum_exp(&terms) - normaliser;
        }
    }

    fn log_sum_exp<T: Float, K>(x: &[T; K]) -> T {
        let largest = x.iter().fold(T::NEG_INFINITY, |top, &x| top.max(x));
        largest + x.iter().map(|&x| (x - largest).exp()).sum::<T>().ln()
    }
}
