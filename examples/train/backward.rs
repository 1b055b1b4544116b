//! The gradient of LeNet-5's loss. `dx` is the derivative of the loss with respect to `x`.

use nestrel::prelude::*;

use super::network::{conv2d, dense, max_pool, relu};

// Where each weight and bias starts in the one array that holds them all.
const B1: usize = 6 * 25;
const W2: usize = B1 + 6;
const B2: usize = W2 + 16 * 6 * 25;
const W3: usize = B2 + 16;
const B3: usize = W3 + 120 * 400;
const W4: usize = B3 + 120;
const B4: usize = W4 + 84 * 120;
const W5: usize = B4 + 84;
const B5: usize = W5 + 10 * 84;
pub const PARAMETERS: usize = B5 + 10;
/// The start of each layer's weight, the start of its bias, and its end.
pub const LAYERS: [[usize; 3]; 5] =
    [[0, B1, W2], [W2, B2, W3], [W3, B3, W4], [W4, B4, W5], [W5, B5, PARAMETERS]];

gpu_kernel! {
    /// The mean cross entropy of the softmax of `x`.
    fn cross_entropy<N, M>(x: &[f32; [N, M]], labels: &[u8; N], dx: &mut [f32; [N, M]]) -> f32 {
        let mut loss = 0.0;
        for n in 0..N {
            let (mut largest, mut sum) = (f32::NEG_INFINITY, 0.0);
            for m in 0..M {
                largest = largest.max(x[[n, m]]);
            }
            for m in 0..M {
                sum += (x[[n, m]] - largest).exp();
            }
            for m in 0..M {
                let truth = if m == labels[n] as usize { 1.0 } else { 0.0 };
                let log_chance = x[[n, m]] - largest - sum.ln();
                dx[[n, m]] = (log_chance.exp() - truth) / N as f32;
                loss -= truth * log_chance;
            }
        }
        loss / N as f32
    }

    /// Goes back through `dense`, and through the ReLU that gave its `x`.
    fn dense_backward<N, K, M>(
        x: &[f32; [N, K]],
        weight: &[f32; [M, K]],
        dy: &[f32; [N, M]],
        dx: &mut [f32; [N, K]],
        dweight: &mut [f32; [M, K]],
        dbias: &mut [f32; M],
    ) {
        for n in 0..N {
            for k in 0..K {
                let mut sum = 0.0;
                for m in 0..M {
                    sum += dy[[n, m]] * weight[[m, k]];
                }
                dx[[n, k]] = if x[[n, k]] > 0.0 { sum } else { 0.0 };
            }
        }
        for m in 0..M {
            for k in 0..K {
                let mut sum = 0.0;
                for n in 0..N {
                    sum += dy[[n, m]] * x[[n, k]];
                }
                dweight[[m, k]] = sum;
            }
        }
        for m in 0..M {
            let mut sum = 0.0;
            for n in 0..N {
                sum += dy[[n, m]];
            }
            dbias[m] = sum;
        }
    }

    /// Goes back through `max_pool` and the ReLU before it. Of equal values, the first counts.
    fn pool_backward<N, C, H, W>(
        x: &[f32; [N, C, 2 * H, 2 * W]],
        dy: &[f32; [N, C, H, W]],
        dx: &mut [f32; [N, C, 2 * H, 2 * W]],
    ) {
        for n in 0..N {
            for c in 0..C {
                for i in 0..H {
                    for j in 0..W {
                        let (mut largest, mut winner) = (0.0, 4);
                        for t in 0..4 {
                            let value = x[[n, c, 2 * i + t / 2, 2 * j + t % 2]];
                            if value > largest {
                                (largest, winner) = (value, t);
                            }
                        }
                        for t in 0..4 {
                            let share = if t == winner { dy[[n, c, i, j]] } else { 0.0 };
                            dx[[n, c, 2 * i + t / 2, 2 * j + t % 2]] = share;
                        }
                    }
                }
            }
        }
    }

    /// Goes back through `conv2d` to its weight and bias.
    fn conv_backward_to_filters<N, C, H, W, F, K, R, S, const PAD: usize>(
        x: &[f32; [N, C, H, W]],
        dy: &[f32; [N, F, R, S]],
        dweight: &mut [f32; [F, C, K, K]],
        dbias: &mut [f32; F],
    ) {
        for f in 0..F {
            for c in 0..C {
                for p in 0..K {
                    for q in 0..K {
                        let mut sum = 0.0;
                        for n in 0..N {
                            for i in 0..R {
                                for j in 0..S {
                                    let (r, s) = (i + p, j + q);
                                    if r >= PAD && r < H + PAD && s >= PAD && s < W + PAD {
                                        sum += dy[[n, f, i, j]] * x[[n, c, r - PAD, s - PAD]];
                                    }
                                }
                            }
                        }
                        dweight[[f, c, p, q]] = sum;
                    }
                }
            }
        }
        for f in 0..F {
            let mut sum = 0.0;
            for n in 0..N {
                for i in 0..R {
                    for j in 0..S {
                        sum += dy[[n, f, i, j]];
                    }
                }
            }
            dbias[f] = sum;
        }
    }

    /// Goes back through `conv2d` with no padding to its input.
    fn conv_backward_to_input<N, C, H, W, F, K, R, S>(
        weight: &[f32; [F, C, K, K]],
        dy: &[f32; [N, F, R, S]],
        dx: &mut [f32; [N, C, H, W]],
    ) {
        for n in 0..N {
            for c in 0..C {
                for r in 0..H {
                    for s in 0..W {
                        let mut sum = 0.0;
                        for f in 0..F {
                            for p in 0..K {
                                for q in 0..K {
                                    if r >= p && r < R + p && s >= q && s < S + q {
                                        sum += dy[[n, f, r - p, s - q]] * weight[[f, c, p, q]];
                                    }
                                }
                            }
                        }
                        dx[[n, c, r, s]] = sum;
                    }
                }
            }
        }
    }

    /// The loss on a batch, with its gradient `dp` with respect to the parameters `p`.
    pub fn loss_and_gradient<N>(
        images: &[f32; [N, 1, 28, 28]],
        labels: &[u8; N],
        p: &[f32; PARAMETERS],
        dp: &mut [f32; PARAMETERS],
    ) -> f32 {
        let w1 = &p[..B1].reshape([6, 1, 5, 5]);
        let w2 = &p[W2..B2].reshape([16, 6, 5, 5]);
        let w3 = &p[W3..B3].reshape([120, 400]);
        let w4 = &p[W4..B4].reshape([84, 120]);
        let w5 = &p[W5..B5].reshape([10, 84]);

        let (mut maps1, mut pooled1) = ([0.0f32; [N, 6, 28, 28]], [0.0f32; [N, 6, 14, 14]]);
        conv2d::<2>(images, w1, &p[B1..W2], &mut maps1);
        relu(&mut maps1);
        max_pool(&maps1, &mut pooled1);
        let (mut maps2, mut pooled2) = ([0.0f32; [N, 16, 10, 10]], [0.0f32; [N, 400]]);
        conv2d::<0>(&pooled1, w2, &p[B2..W3], &mut maps2);
        relu(&mut maps2);
        max_pool(&maps2, &mut pooled2.reshape([N, 16, 5, 5]));
        let (mut hidden1, mut hidden2) = ([0.0f32; [N, 120]], [0.0f32; [N, 84]]);
        dense(&pooled2, w3, &p[B3..W4], &mut hidden1);
        relu(&mut hidden1.reshape([N, 120, 1, 1]));
        dense(&hidden1, w4, &p[B4..W5], &mut hidden2);
        relu(&mut hidden2.reshape([N, 84, 1, 1]));
        let (mut logits, mut dlogits) = ([0.0f32; [N, 10]], [0.0f32; [N, 10]]);
        dense(&hidden2, w5, &p[B5..], &mut logits);
        let loss = cross_entropy(&logits, labels, &mut dlogits);

        let dw1 = &mut dp[..B1].reshape([6, 1, 5, 5]);
        let dw2 = &mut dp[W2..B2].reshape([16, 6, 5, 5]);
        let dw3 = &mut dp[W3..B3].reshape([120, 400]);
        let dw4 = &mut dp[W4..B4].reshape([84, 120]);
        let dw5 = &mut dp[W5..B5].reshape([10, 84]);

        let (mut dhidden2, mut dhidden1) = ([0.0f32; [N, 84]], [0.0f32; [N, 120]]);
        dense_backward(&hidden2, w5, &dlogits, &mut dhidden2, dw5, &mut dp[B5..]);
        dense_backward(&hidden1, w4, &dhidden2, &mut dhidden1, dw4, &mut dp[B4..W5]);
        let (mut dpooled2, mut dmaps2) = ([0.0f32; [N, 400]], [0.0f32; [N, 16, 10, 10]]);
        dense_backward(&pooled2, w3, &dhidden1, &mut dpooled2, dw3, &mut dp[B3..W4]);
        pool_backward(&maps2, &dpooled2.reshape([N, 16, 5, 5]), &mut dmaps2);
        conv_backward_to_filters::<0>(&pooled1, &dmaps2, dw2, &mut dp[B2..W3]);
        let (mut dpooled1, mut dmaps1) = ([0.0f32; [N, 6, 14, 14]], [0.0f32; [N, 6, 28, 28]]);
        conv_backward_to_input(w2, &dmaps2, &mut dpooled1);
        pool_backward(&maps1, &dpooled1, &mut dmaps1);
        conv_backward_to_filters::<2>(images, &dmaps1, dw1, &mut dp[B1..W2]);
        loss
    }
}
