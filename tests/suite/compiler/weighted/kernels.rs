//! Attention in many spellings and varieties. H heads of S queries share the G heads of N keys.

use nestrel::prelude::*;

/// Each takes the same arrays, and `data` that it may ignore.
macro_rules! varieties {
    ([$q:ident, $k:ident, $v:ident, $data:ident, $out:ident, $H:ident, $S:ident, $D:ident, $G:ident, $N:ident, $E:ident, $T:ident, $U:ident]
     $($(#[$meta:meta])* fn $name:ident { $($body:tt)* })*) => {
        gpu_kernel! {$(
            $(#[$meta])*
            #[allow(unused_variables)]
            pub fn $name<$T: Float, $U: Float, $H, $S, $D, $G, $N, $E>(
                $q: &[$T; [$H, $S, $D]],
                $k: &[$T; [$G, $N, $D]],
                $v: &[$T; [$G, $N, $E]],
                $data: &[u32; $N],
                $out: &mut [$U; [$H, $S, $E]],
            ) { $($body)* }
        )*}
    };
}

gpu_kernel! {
    pub fn dot<T: Float, D>(a: &[T; D], b: &[T; D]) -> f32 {
        let mut sum = 0.0;
        for d in 0..D {
            sum += a[d] as f32 * b[d] as f32;
        }
        sum / (D as f32).sqrt()
    }

    /// The softmax of the first `count` scores, times the values.
    pub fn mix<T: Float, U: Float, N, E>(scores: &mut [f32; N], count: usize, v: &[T; [N, E]], out: &mut [U; E]) {
        let mut top = f32::NEG_INFINITY;
        for j in 0..count {
            top = top.max(scores[j]);
        }
        let mut total = 0.0;
        for j in 0..count {
            scores[j] = (scores[j] - top).exp();
            total += scores[j];
        }
        let mut sums = [0.0f32; E];
        for j in 0..count {
            for e in 0..E {
                sums[e] += scores[j] / total * v[[j, e]] as f32;
            }
        }
        for e in 0..E {
            out[e] = sums[e] as U;
        }
    }
}

varieties! {
    [q, k, v, data, out, H, S, D, G, N, E, T, U]

    fn causal {
        for h in 0..H {
            for i in 0..S {
                let (g, mut scores) = (h / (H / G), [0.0f32; N]);
                for j in 0..(i + 1).min(N) {
                    scores[j] = dot(&q[[h, i]], &k[[g, j]]);
                }
                mix(&mut scores, (i + 1).min(N), &v[g], &mut out[[h, i]]);
            }
        }
    }

    /// As C programs have it: from the first score, by comparisons, and with one row for all.
    fn from_the_first {
        let mut scores = [0.0f32; N];
        for i in 0..S {
            for h in 0..H {
                for j in 0..N {
                    scores[j] = dot(&q[[h, i]], &k[[h % G, j]]);
                }
                let mut top = scores[0];
                for j in 1..N {
                    if scores[j] > top {
                        top = scores[j];
                    }
                }
                let mut total = 0.0;
                for j in 0..N {
                    total += (scores[j] - top).exp();
                }
                let share = 1.0 / total;
                for e in 0..E {
                    let mut sum = 0.0;
                    for j in 0..N {
                        sum += (scores[j] - top).exp() * share * v[[h % G, j, e]] as f32;
                    }
                    out[[h, i, e]] = sum as U;
                }
            }
        }
    }

    /// The 50 keys up to each query's, in one pass that rescales only when it has to.
    fn window {
        for h in 0..H {
            for i in 0..S {
                let (mut top, mut total, mut sums) = (f32::NEG_INFINITY, 0.0f32, [0.0f32; E]);
                for j in i.saturating_sub(49)..(i + 1).min(N) {
                    let x = dot(&q[[h, i]], &k[[h / (H / G), j]]);
                    if x > top {
                        let shrink = (top - x).exp();
                        total *= shrink;
                        for e in 0..E {
                            sums[e] *= shrink;
                        }
                        top = x;
                    }
                    let weight = (x - top).exp();
                    total += weight;
                    for e in 0..E {
                        sums[e] += weight * v[[h / (H / G), j, e]] as f32;
                    }
                }
                for e in 0..E {
                    out[[h, i, e]] = (sums[e] / total) as U;
                }
            }
        }
    }

    /// The same keys, by a condition.
    fn skipping {
        for h in 0..H {
            for i in 0..S {
                let (mut top, mut total, mut sums) = (-1e30f32, 0.0f32, [0.0f32; E]);
                for j in 0..N {
                    if j > i || j + 49 < i {
                        continue;
                    }
                    let x = dot(&q[[h, i]], &k[[h / (H / G), j]]);
                    let next = top.max(x);
                    total = total * (top - next).exp() + (x - next).exp();
                    for e in 0..E {
                        sums[e] = sums[e] * (top - next).exp() + (x - next).exp() * v[[h / (H / G), j, e]] as f32;
                    }
                    top = next;
                }
                for e in 0..E {
                    out[[h, i, e]] = (sums[e] / total) as U;
                }
            }
        }
    }

    /// A soft cap, a bias that falls with the distance, and a mask of a large number, for a whole head.
    fn capped {
        for h in 0..H {
            let mut scores = [0.0f32; [S, N]];
            for i in 0..S {
                for j in 0..N {
                    if j <= i || j < 9 {
                        let x = 3.0 * (dot(&q[[h, i]], &k[[h / (H / G), j]]) / 3.0).tanh();
                        scores[[i, j]] = x - (i as f32 - j as f32) * 0.01 * h as f32;
                    } else {
                        scores[[i, j]] = -1e9;
                    }
                }
            }
            for i in 0..S {
                mix(&mut scores[i], N, &v[h / (H / G)], &mut out[[h, i]]);
            }
        }
    }

    /// Each head has as many keys as `data` says.
    fn lengths {
        for h in 0..H {
            for i in 0..S {
                let (g, mut scores) = (h / (H / G), [0.0f32; N]);
                let count = data[g + 1] as usize;
                for j in 0..count {
                    scores[j] = dot(&q[[h, i]], &k[[g, j]]);
                }
                mix(&mut scores, count, &v[g], &mut out[[h, i]]);
            }
        }
    }

    /// Keys whose `data` is odd are masked, and the others get it as a bias.
    fn padded {
        for h in 0..H {
            for i in 0..S {
                let (g, mut scores) = (h / (H / G), [0.0f32; N]);
                for j in 0..N {
                    let x = dot(&q[[h, i]], &k[[g, j]]) + data[j] as f32 / 64.0;
                    scores[j] = if data[j] % 2 == 1 { f32::NEG_INFINITY } else { x };
                }
                mix(&mut scores, N, &v[g], &mut out[[h, i]]);
            }
        }
    }

    /// Each mean is divided by one more than its size.
    fn softsign {
        for h in 0..H {
            for i in 0..S {
                let (g, mut scores, mut means) = (h / (H / G), [0.0f32; N], [0.0f32; E]);
                for j in 0..N {
                    scores[j] = dot(&q[[h, i]], &k[[g, j]]);
                }
                mix(&mut scores, N, &v[g], &mut means);
                for e in 0..E {
                    out[[h, i, e]] = (means[e] / (1.0 + means[e].abs())) as U;
                }
            }
        }
    }

    /// Key `j` lies where `data` says.
    fn paged {
        for h in 0..H {
            for i in 0..S {
                let (g, mut scores) = (h / (H / G), [0.0f32; N]);
                let mut top = f32::MIN;
                for j in 0..N {
                    scores[j] = dot(&q[[h, i]], &k[[g, data[j] as usize]]);
                    top = top.max(scores[j]);
                }
                let mut total = 0.0;
                for j in 0..N {
                    total += (scores[j] - top).exp();
                }
                for e in 0..E {
                    let mut sum = 0.0;
                    for j in 0..N {
                        sum += (scores[j] - top).exp() * v[[g, data[j] as usize, e]] as f32;
                    }
                    out[[h, i, e]] = (sum / total) as U;
                }
            }
        }
    }

    /// One more key, with a score of 2 and no value, after the queries have been brought to one length.
    fn sink {
        for h in 0..H {
            for i in 0..S {
                let (g, mut scores) = (h / (H / G), [0.0f32; N]);
                let length = dot(&q[[h, i]], &q[[h, i]]).sqrt();
                let mut top = 2.0f32;
                for j in 0..N {
                    scores[j] = dot(&q[[h, i]], &k[[g, j]]) / length;
                    top = top.max(scores[j]);
                }
                let mut total = (2.0 - top).exp();
                for j in 0..N {
                    total += (scores[j] - top).exp();
                }
                for e in 0..E {
                    let mut sum = 0.0;
                    for j in 0..N {
                        sum += (scores[j] - top).exp() * v[[g, j, e]] as f32;
                    }
                    out[[h, i, e]] = (sum / total) as U;
                }
            }
        }
    }
}

gpu_kernel! {
    /// Heads inside tokens, in one array for all three, with the logarithm of each total.
    pub fn packed<B, S, C>(qkv: &[bf16; [B, S, 3 * C]], heads: usize, lengths: &[u32; B], out: &mut [bf16; [B, S, C]], logs: &mut [f32; [B, S, heads]]) {
        let width = C / heads;
        for b in 0..B {
            for i in 0..lengths[b] as usize {
                for h in 0..heads {
                    let (mut scores, mut top) = ([0.0f32; S], f32::NEG_INFINITY);
                    for j in 0..=i {
                        for d in 0..width {
                            scores[j] += qkv[[b, i, h * width + d]] as f32 * 0.25 * qkv[[b, j, C + h * width + d]] as f32;
                        }
                        top = top.max(scores[j]);
                    }
                    let mut total = 0.0;
                    for j in 0..=i {
                        total += (scores[j] - top).exp();
                    }
                    logs[[b, i, h]] = top + total.ln();
                    for d in 0..width {
                        let mut sum = 0.0;
                        for j in 0..=i {
                            sum += (scores[j] - top).exp() * qkv[[b, j, 2 * C + h * width + d]] as f32;
                        }
                        out[[b, i, h * width + d]] = (sum / total) as bf16;
                    }
                }
            }
        }
    }
}
