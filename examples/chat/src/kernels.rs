//! The whole model. Activations and the cache have the type `A`; weights are `bf16`.

use nestrel::prelude::*;

gpu_kernel! {
    fn rms_norm<A: Float, C>(x: &[f32; C], gain: &[bf16; C], epsilon: f32, y: &mut [A; C]) {
        let mut squares = 0.0;
        for c in 0..C {
            squares += x[c] * x[c];
        }
        let scale = 1.0 / (squares / C as f32 + epsilon).sqrt();
        for c in 0..C {
            y[c] = (x[c] * scale * gain[c] as f32) as A;
        }
    }

    fn dot<A: Float, W: Float, K>(x: &[A; K], w: &[W; K]) -> f32 {
        let mut sum = 0.0;
        for k in 0..K {
            sum += x[k] as f32 * w[k] as f32;
        }
        sum
    }

    /// Element `d` of a head, once each element of its first half has been turned with one of its second.
    fn rotated<D>(x: &[f32; D], d: usize, position: usize, frequencies: &[f32; D / 2]) -> f32 {
        let (sin, cos) = (position as f32 * frequencies[d % (D / 2)]).sin_cos();
        let other = x[(d + D / 2) % D];
        x[d] * cos + if d < D / 2 { -other * sin } else { other * sin }
    }

    /// Mixes the values from `first` up to `end` by the softmax of their keys' products with `q`.
    fn attend<A: Float, S, D>(q: &[A; D], k: &[A; [S, D]], v: &[A; [S, D]], first: usize, end: usize, out: &mut [A; D]) {
        let (mut scores, mut top) = ([0.0f32; S], f32::NEG_INFINITY);
        for j in first..end {
            scores[j] = dot(q, &k[j]) / (D as f32).sqrt();
            top = top.max(scores[j]);
        }
        let mut total = 0.0;
        for j in first..end {
            scores[j] = (scores[j] - top).exp();
            total += scores[j];
        }
        for d in 0..D {
            let mut sum = 0.0;
            for j in first..end {
                sum += scores[j] * v[[j, d]] as f32;
            }
            out[d] = (sum / total) as A;
        }
    }

    /// Takes the `tokens` from position `start` on into the cache, and gives the likeliest next one.
    /// H heads of queries share G of keys and values, and each sees the last `window` tokens.
    pub fn forward<A: Float, T, V, C, L, H, G, S, D, F>(
        tokens: &[u32; T],
        start: usize,
        window: usize,
        epsilon: f32,
        frequencies: &[f32; D / 2],
        embedding: &[bf16; [V, C]],
        gains: &[bf16; [2 * L + 1, C]],
        w_qkv: &[bf16; [L, H + 2 * G, D, C]],
        b_qkv: &[bf16; [L, H + 2 * G, D]],
        w_out: &[bf16; [L, C, H, D]],
        w_gate: &[bf16; [L, F, C]],
        w_up: &[bf16; [L, F, C]],
        w_down: &[bf16; [L, C, F]],
        w_words: &[bf16; [V, C]],
        cache: &mut [A; [L, 2, G, S, D]],
        logits: &mut [f32; V],
    ) -> u32 {
        assert!(T > 0 && start + T <= S, "the tokens do not fit in the cache");
        let mut x = [0.0f32; [T, C]];
        for t in 0..T {
            for c in 0..C {
                x[[t, c]] = embedding[[tokens[t] as usize, c]] as f32;
            }
        }
        for l in 0..L {
            let (mut normed, mut qkv) = ([0.0 as A; [T, C]], [0.0f32; [T, H + 2 * G, D]]);
            for t in 0..T {
                rms_norm(&x[t], &gains[2 * l], epsilon, &mut normed[t]);
                for h in 0..H + 2 * G {
                    for d in 0..D {
                        qkv[[t, h, d]] = dot(&normed[t], &w_qkv[[l, h, d]]) + b_qkv[[l, h, d]] as f32;
                    }
                }
            }
            let (mut q, mut mixed) = ([0.0 as A; [T, H, D]], [0.0 as A; [T, H, D]]);
            for t in 0..T {
                for h in 0..H {
                    for d in 0..D {
                        q[[t, h, d]] = rotated(&qkv[[t, h]], d, start + t, frequencies) as A;
                        if h < G {
                            cache[[l, 0, h, start + t, d]] = rotated(&qkv[[t, H + h]], d, start + t, frequencies) as A;
                            cache[[l, 1, h, start + t, d]] = qkv[[t, H + G + h, d]] as A;
                        }
                    }
                }
            }
            for t in 0..T {
                for h in 0..H {
                    let (g, end) = (h / (H / G), start + t + 1);
                    attend(&q[[t, h]], &cache[[l, 0, g]], &cache[[l, 1, g]], end.saturating_sub(window), end, &mut mixed[[t, h]]);
                }
            }
            let mut hidden = [0.0 as A; [T, F]];
            for t in 0..T {
                for c in 0..C {
                    x[[t, c]] += dot(&mixed[t].reshape([H * D]), &w_out[[l, c]].reshape([H * D]));
                }
                rms_norm(&x[t], &gains[2 * l + 1], epsilon, &mut normed[t]);
                for f in 0..F {
                    let (gate, up) = (dot(&normed[t], &w_gate[[l, f]]), dot(&normed[t], &w_up[[l, f]]));
                    hidden[[t, f]] = (gate / (1.0 + (-gate).exp()) * up) as A;
                }
                for c in 0..C {
                    x[[t, c]] += dot(&hidden[t], &w_down[[l, c]]);
                }
            }
        }
        let mut last = [0.0 as A; C];
        rms_norm(&x[T - 1], &gains[2 * L], epsilon, &mut last);
        for v in 0..V {
            logits[v] = dot(&last, &w_words[v]);
        }
        let (mut best, mut next) = (f32::NEG_INFINITY, 0);
        for v in 0..V {
            if logits[v] > best {
                (best, next) = (logits[v], v as u32);
            }
        }
        next
    }
}
