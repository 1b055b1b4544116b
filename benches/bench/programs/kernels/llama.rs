//! One token through Llama, to its logits and the likeliest next token.
//!
//! Each layer has two rows of `gains`, and the last row is for the final norm. The cache has each
//! layer's keys and then its values, for G heads that the C / D heads of the queries share.

use nestrel::prelude::*;

use super::attention::{attend, attend_online};
use super::gpt2::{argmax, dot};

const ROTARY_BASE: f32 = 500_000.0;

gpu_kernel! {
    fn rms_norm<C>(x: &[f32; C], gain: &[bf16; C], y: &mut [f32; C]) {
        let mut squares = 0.0;
        for c in 0..C {
            squares += x[c] * x[c];
        }
        let scale = 1.0 / (squares / C as f32 + 1e-5).sqrt();
        for c in 0..C {
            y[c] = x[c] * scale * gain[c] as f32;
        }
    }

    fn project<N, K>(x: &[f32; K], w: &[bf16; [N, K]], y: &mut [f32; N]) {
        for n in 0..N {
            let mut sum = 0.0;
            for k in 0..K {
                sum += w[[n, k]] as f32 * x[k];
            }
            y[n] = sum;
        }
    }

    /// Turns each pair of neighbours in heads of `width`, by an angle that grows with the position.
    fn rotate<N>(x: &mut [f32; N], width: usize, position: usize) {
        for i in (0..N).step_by(2) {
            let angle = position as f32 / ROTARY_BASE.powf((i % width) as f32 / width as f32);
            let (sin, cos) = angle.sin_cos();
            let (a, b) = (x[i], x[i + 1]);
            x[i] = a * cos - b * sin;
            x[i + 1] = a * sin + b * cos;
        }
    }

    pub fn silu(x: f32) -> f32 {
        x / (1.0 + (-x).exp())
    }

    /// A helper for each operation, over arrays that all layers reuse.
    pub fn step<V, C, L, G, S, D, F>(
        token: usize,
        position: usize,
        embedding: &[bf16; [V, C]],
        gains: &[bf16; [2 * L + 1, C]],
        w_q: &[bf16; [L, C, C]],
        w_k: &[bf16; [L, G * D, C]],
        w_v: &[bf16; [L, G * D, C]],
        w_out: &[bf16; [L, C, C]],
        w_gate: &[bf16; [L, F, C]],
        w_up: &[bf16; [L, F, C]],
        w_down: &[bf16; [L, C, F]],
        cache: &mut [bf16; [L, 2, G, S, D]],
        logits: &mut [f32; V],
        next: &mut [u32; 1],
    ) {
        let heads = C / D;
        let mut x = [0.0f32; C];
        let mut normed = [0.0f32; C];
        let mut q = [0.0f32; C];
        let mut k = [0.0f32; G * D];
        let mut v = [0.0f32; G * D];
        let mut mixed = [0.0f32; C];
        let mut gate = [0.0f32; F];
        let mut up = [0.0f32; F];
        let mut change = [0.0f32; C];
        for c in 0..C {
            x[c] = embedding[[token, c]] as f32;
        }
        for l in 0..L {
            rms_norm(&x, &gains[2 * l], &mut normed);
            project(&normed, &w_q[l], &mut q);
            project(&normed, &w_k[l], &mut k);
            project(&normed, &w_v[l], &mut v);
            rotate(&mut q, D, position);
            rotate(&mut k, D, position);
            for g in 0..G {
                for d in 0..D {
                    cache[[l, 0, g, position, d]] = k[g * D + d] as bf16;
                    cache[[l, 1, g, position, d]] = v[g * D + d] as bf16;
                }
            }
            for h in 0..heads {
                let (g, from, to) = (h / (heads / G), h * D, (h + 1) * D);
                attend(
                    &q[from..to],
                    &cache[[l, 0, g]],
                    &cache[[l, 1, g]],
                    position + 1,
                    &mut mixed[from..to],
                );
            }
            project(&mixed, &w_out[l], &mut change);
            for c in 0..C {
                x[c] += change[c];
            }

            rms_norm(&x, &gains[2 * l + 1], &mut normed);
            project(&normed, &w_gate[l], &mut gate);
            project(&normed, &w_up[l], &mut up);
            for f in 0..F {
                gate[f] = silu(gate[f]) * up[f];
            }
            project(&gate, &w_down[l], &mut change);
            for c in 0..C {
                x[c] += change[c];
            }
        }
        rms_norm(&x, &gains[2 * L], &mut normed);
        project(&normed, embedding, logits);
        next[0] = argmax(logits);
    }

    /// Goes head by head with an online softmax, and uses each dot product where it is made.
    pub fn step_by_heads<V, C, L, G, S, D, F>(
        token: usize,
        position: usize,
        embedding: &[bf16; [V, C]],
        gains: &[bf16; [2 * L + 1, C]],
        w_q: &[bf16; [L, C, C]],
        w_k: &[bf16; [L, G * D, C]],
        w_v: &[bf16; [L, G * D, C]],
        w_out: &[bf16; [L, C, C]],
        w_gate: &[bf16; [L, F, C]],
        w_up: &[bf16; [L, F, C]],
        w_down: &[bf16; [L, C, F]],
        cache: &mut [bf16; [L, 2, G, S, D]],
        logits: &mut [f32; V],
        next: &mut [u32; 1],
    ) {
        let sharing = C / D / G;
        let mut x = [0.0f32; C];
        for c in 0..C {
            x[c] = embedding[[token, c]] as f32;
        }
        for l in 0..L {
            let mut normed = [0.0f32; C];
            rms_norm(&x, &gains[2 * l], &mut normed);
            for g in 0..G {
                let mut k = [0.0f32; D];
                project(&normed, &w_k[[l, g * D..(g + 1) * D]], &mut k);
                rotate(&mut k, D, position);
                for d in 0..D {
                    cache[[l, 0, g, position, d]] = k[d] as bf16;
                    cache[[l, 1, g, position, d]] = dot(&w_v[[l, g * D + d]], &normed) as bf16;
                }
            }
            let mut mixed = [0.0f32; [C / D, D]];
            for h in 0..C / D {
                let mut q = [0.0f32; D];
                project(&normed, &w_q[[l, h * D..(h + 1) * D]], &mut q);
                rotate(&mut q, D, position);
                let g = h / sharing;
                attend_online(
                    &q,
                    &cache[[l, 0, g]],
                    &cache[[l, 1, g]],
                    position + 1,
                    &mut mixed[h],
                );
            }
            for c in 0..C {
                x[c] += dot(&w_out[[l, c]], &mixed.reshape([C]));
            }

            rms_norm(&x, &gains[2 * l + 1], &mut normed);
            let mut hidden = [0.0f32; F];
            for f in 0..F {
                hidden[f] = silu(dot(&w_gate[[l, f]], &normed)) * dot(&w_up[[l, f]], &normed);
            }
            for c in 0..C {
                x[c] += dot(&w_down[[l, c]], &hidden);
            }
        }
        let mut last = [0.0f32; C];
        rms_norm(&x, &gains[2 * L], &mut last);
        for v in 0..V {
            logits[v] = dot(&embedding[v], &last);
        }
        next[0] = argmax(logits);
    }
}
