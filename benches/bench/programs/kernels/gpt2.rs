//! One token through GPT-2, to its logits and the likeliest next token.
//!
//! Each layer has two rows of `gains` and `shifts`, and the last row is for the final norm. The
//! cache has each layer's keys and then its values.

use nestrel::prelude::*;

use super::attention::{attend, attend_online};

gpu_kernel! {
    fn layer_norm<C>(x: &[f32; C], gain: &[bf16; C], shift: &[bf16; C], y: &mut [f32; C]) {
        let mut total = 0.0;
        for c in 0..C {
            total += x[c];
        }
        let mean = total / C as f32;
        let mut squares = 0.0;
        for c in 0..C {
            squares += (x[c] - mean) * (x[c] - mean);
        }
        let scale = 1.0 / (squares / C as f32 + 1e-5).sqrt();
        for c in 0..C {
            y[c] = (x[c] - mean) * scale * gain[c] as f32 + shift[c] as f32;
        }
    }

    fn linear<N, K>(x: &[f32; K], w: &[bf16; [N, K]], bias: &[bf16; N], y: &mut [f32; N]) {
        for n in 0..N {
            let mut sum = bias[n] as f32;
            for k in 0..K {
                sum += w[[n, k]] as f32 * x[k];
            }
            y[n] = sum;
        }
    }

    fn gelu(x: f32) -> f32 {
        0.5 * x * (1.0 + (0.797_884_6 * (x + 0.044_715 * x * x * x)).tanh())
    }

    pub fn dot<K>(w: &[bf16; K], x: &[f32; K]) -> f32 {
        let mut sum = 0.0;
        for k in 0..K {
            sum += w[k] as f32 * x[k];
        }
        sum
    }

    pub fn argmax<N>(x: &[f32; N]) -> u32 {
        let (mut best, mut at) = (f32::NEG_INFINITY, 0);
        for i in 0..N {
            if x[i] > best {
                best = x[i];
                at = i;
            }
        }
        at as u32
    }

    /// A helper for each operation, over arrays that all layers reuse.
    pub fn step<V, C, L, H, S, D>(
        token: usize,
        position: usize,
        embedding: &[bf16; [V, C]],
        places: &[bf16; [S, C]],
        gains: &[bf16; [2 * L + 1, C]],
        shifts: &[bf16; [2 * L + 1, C]],
        w_qkv: &[bf16; [L, 3 * C, C]],
        b_qkv: &[bf16; [L, 3 * C]],
        w_out: &[bf16; [L, C, C]],
        b_out: &[bf16; [L, C]],
        w_up: &[bf16; [L, 4 * C, C]],
        b_up: &[bf16; [L, 4 * C]],
        w_down: &[bf16; [L, C, 4 * C]],
        b_down: &[bf16; [L, C]],
        cache: &mut [bf16; [L, 2, H, S, D]],
        logits: &mut [f32; V],
        next: &mut [u32; 1],
    ) {
        let mut x = [0.0f32; C];
        let mut normed = [0.0f32; C];
        let mut qkv = [0.0f32; 3 * C];
        let mut mixed = [0.0f32; C];
        let mut hidden = [0.0f32; 4 * C];
        let mut change = [0.0f32; C];
        for c in 0..C {
            x[c] = embedding[[token, c]] as f32 + places[[position, c]] as f32;
        }
        for l in 0..L {
            layer_norm(&x, &gains[2 * l], &shifts[2 * l], &mut normed);
            linear(&normed, &w_qkv[l], &b_qkv[l], &mut qkv);
            for h in 0..H {
                for d in 0..D {
                    cache[[l, 0, h, position, d]] = qkv[C + h * D + d] as bf16;
                    cache[[l, 1, h, position, d]] = qkv[2 * C + h * D + d] as bf16;
                }
            }
            for h in 0..H {
                let (from, to) = (h * D, (h + 1) * D);
                attend(
                    &qkv[from..to],
                    &cache[[l, 0, h]],
                    &cache[[l, 1, h]],
                    position + 1,
                    &mut mixed[from..to],
                );
            }
            linear(&mixed, &w_out[l], &b_out[l], &mut change);
            for c in 0..C {
                x[c] += change[c];
            }

            layer_norm(&x, &gains[2 * l + 1], &shifts[2 * l + 1], &mut normed);
            linear(&normed, &w_up[l], &b_up[l], &mut hidden);
            for f in 0..4 * C {
                hidden[f] = gelu(hidden[f]);
            }
            linear(&hidden, &w_down[l], &b_down[l], &mut change);
            for c in 0..C {
                x[c] += change[c];
            }
        }
        layer_norm(&x, &gains[2 * L], &shifts[2 * L], &mut normed);
        for v in 0..V {
            logits[v] = dot(&embedding[v], &normed);
        }
        next[0] = argmax(logits);
    }

    /// Goes head by head with an online softmax, and uses each dot product where it is made.
    pub fn step_by_heads<V, C, L, H, S, D>(
        token: usize,
        position: usize,
        embedding: &[bf16; [V, C]],
        places: &[bf16; [S, C]],
        gains: &[bf16; [2 * L + 1, C]],
        shifts: &[bf16; [2 * L + 1, C]],
        w_qkv: &[bf16; [L, 3 * C, C]],
        b_qkv: &[bf16; [L, 3 * C]],
        w_out: &[bf16; [L, C, C]],
        b_out: &[bf16; [L, C]],
        w_up: &[bf16; [L, 4 * C, C]],
        b_up: &[bf16; [L, 4 * C]],
        w_down: &[bf16; [L, C, 4 * C]],
        b_down: &[bf16; [L, C]],
        cache: &mut [bf16; [L, 2, H, S, D]],
        logits: &mut [f32; V],
        next: &mut [u32; 1],
    ) {
        let mut x = [0.0f32; C];
        for c in 0..C {
            x[c] = embedding[[token, c]] as f32 + places[[position, c]] as f32;
        }
        for l in 0..L {
            let mut normed = [0.0f32; C];
            layer_norm(&x, &gains[2 * l], &shifts[2 * l], &mut normed);
            let (w, bias) = (w_qkv[l].reshape([3, H, D, C]), b_qkv[l].reshape([3, H, D]));
            let mut mixed = [0.0f32; [H, D]];
            for h in 0..H {
                let mut q = [0.0f32; D];
                for d in 0..D {
                    q[d] = dot(&w[[0, h, d]], &normed) + bias[[0, h, d]] as f32;
                    cache[[l, 0, h, position, d]] =
                        (dot(&w[[1, h, d]], &normed) + bias[[1, h, d]] as f32) as bf16;
                    cache[[l, 1, h, position, d]] =
                        (dot(&w[[2, h, d]], &normed) + bias[[2, h, d]] as f32) as bf16;
                }
                attend_online(
                    &q,
                    &cache[[l, 0, h]],
                    &cache[[l, 1, h]],
                    position + 1,
                    &mut mixed[h],
                );
            }
            for c in 0..C {
                x[c] += dot(&w_out[[l, c]], &mixed.reshape([C])) + b_out[[l, c]] as f32;
            }

            layer_norm(&x, &gains[2 * l + 1], &shifts[2 * l + 1], &mut normed);
            let mut hidden = [0.0f32; 4 * C];
            for f in 0..4 * C {
                hidden[f] = gelu(dot(&w_up[[l, f]], &normed) + b_up[[l, f]] as f32);
            }
            for c in 0..C {
                x[c] += dot(&w_down[[l, c]], &hidden) + b_down[[l, c]] as f32;
            }
        }
        let mut last = [0.0f32; C];
        layer_norm(&x, &gains[2 * L], &shifts[2 * L], &mut last);
        let mut best = f32::NEG_INFINITY;
        for v in 0..V {
            logits[v] = dot(&embedding[v], &last);
            if logits[v] > best {
                best = logits[v];
                next[0] = v as u32;
            }
        }
    }
}
