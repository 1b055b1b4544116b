//! Attention over whole sequences, and for one new token of each.

use nestrel::prelude::*;

gpu_kernel! {
    /// Three loops over each query's row of scores.
    pub fn by_rows<const CAUSAL: bool, B, H, S, D>(
        q: &[bf16; [B, H, S, D]],
        k: &[bf16; [B, H, S, D]],
        v: &[bf16; [B, H, S, D]],
        out: &mut [bf16; [B, H, S, D]],
    ) {
        let scale = 1.0 / (D as f32).sqrt();
        for b in 0..B {
            for h in 0..H {
                for i in 0..S {
                    let seen = if CAUSAL { i + 1 } else { S };
                    let mut scores = [0.0f32; S];
                    let mut largest = f32::NEG_INFINITY;
                    for j in 0..seen {
                        let mut dot = 0.0;
                        for d in 0..D {
                            dot += q[[b, h, i, d]] as f32 * k[[b, h, j, d]] as f32;
                        }
                        scores[j] = dot * scale;
                        largest = largest.max(scores[j]);
                    }
                    let mut total = 0.0;
                    for j in 0..seen {
                        scores[j] = (scores[j] - largest).exp();
                        total += scores[j];
                    }
                    for d in 0..D {
                        let mut sum = 0.0;
                        for j in 0..seen {
                            sum += scores[j] * v[[b, h, j, d]] as f32;
                        }
                        out[[b, h, i, d]] = (sum / total) as bf16;
                    }
                }
            }
        }
    }

    /// One query against the first `seen` keys, in one pass that rescales its sums as it goes.
    pub fn attend_online<T: Float, S, D>(
        q: &[T; D],
        k: &[bf16; [S, D]],
        v: &[bf16; [S, D]],
        seen: usize,
        out: &mut [T; D],
    ) {
        let (mut largest, mut total) = (f32::NEG_INFINITY, 0.0f32);
        let mut sums = [0.0f32; D];
        for j in 0..seen {
            let mut score = 0.0f32;
            for d in 0..D {
                score += q[d] as f32 * k[[j, d]] as f32;
            }
            score /= (D as f32).sqrt();
            let next = largest.max(score);
            let (shrink, weight) = ((largest - next).exp(), (score - next).exp());
            total = total * shrink + weight;
            for d in 0..D {
                sums[d] = sums[d] * shrink + weight * v[[j, d]] as f32;
            }
            largest = next;
        }
        for d in 0..D {
            out[d] = (sums[d] / total) as T;
        }
    }

    pub fn online<const CAUSAL: bool, B, H, S, D>(
        q: &[bf16; [B, H, S, D]],
        k: &[bf16; [B, H, S, D]],
        v: &[bf16; [B, H, S, D]],
        out: &mut [bf16; [B, H, S, D]],
    ) {
        for b in 0..B {
            for h in 0..H {
                for i in 0..S {
                    let seen = if CAUSAL { i + 1 } else { S };
                    attend_online(&q[[b, h, i]], &k[[b, h]], &v[[b, h]], seen, &mut out[[b, h, i]]);
                }
            }
        }
    }

    /// All the scores under a mask, then their softmax, then its product with the values.
    pub fn in_nests<const CAUSAL: bool, B, H, S, D>(
        q: &[bf16; [B, H, S, D]],
        k: &[bf16; [B, H, S, D]],
        v: &[bf16; [B, H, S, D]],
        out: &mut [bf16; [B, H, S, D]],
    ) {
        let scale = 1.0 / (D as f32).sqrt();
        let mut scores = [0.0f32; [B, H, S, S]];
        for b in 0..B {
            for h in 0..H {
                for i in 0..S {
                    for j in 0..S {
                        let mut dot = 0.0;
                        for d in 0..D {
                            dot += q[[b, h, i, d]] as f32 * k[[b, h, j, d]] as f32;
                        }
                        scores[[b, h, i, j]] =
                            if CAUSAL && j > i { f32::NEG_INFINITY } else { dot * scale };
                    }
                }
            }
        }
        let mut weights = [bf16::ZERO; [B, H, S, S]];
        for b in 0..B {
            for h in 0..H {
                for i in 0..S {
                    let mut largest = f32::NEG_INFINITY;
                    for j in 0..S {
                        largest = largest.max(scores[[b, h, i, j]]);
                    }
                    let mut total = 0.0;
                    for j in 0..S {
                        total += (scores[[b, h, i, j]] - largest).exp();
                    }
                    for j in 0..S {
                        weights[[b, h, i, j]] =
                            ((scores[[b, h, i, j]] - largest).exp() / total) as bf16;
                    }
                }
            }
        }
        for b in 0..B {
            for h in 0..H {
                for i in 0..S {
                    for d in 0..D {
                        let mut sum = 0.0;
                        for j in 0..S {
                            sum += weights[[b, h, i, j]] as f32 * v[[b, h, j, d]] as f32;
                        }
                        out[[b, h, i, d]] = sum as bf16;
                    }
                }
            }
        }
    }

    /// One query against the first `seen` keys, in three loops over its scores.
    pub fn attend<T: Float, S, D>(
        q: &[T; D],
        k: &[bf16; [S, D]],
        v: &[bf16; [S, D]],
        seen: usize,
        out: &mut [T; D],
    ) {
        let mut scores = [0.0f32; S];
        let mut largest = f32::NEG_INFINITY;
        for j in 0..seen {
            let mut dot = 0.0;
            for d in 0..D {
                dot += q[d] as f32 * k[[j, d]] as f32;
            }
            scores[j] = dot / (D as f32).sqrt();
            largest = largest.max(scores[j]);
        }
        let mut total = 0.0;
        for j in 0..seen {
            scores[j] = (scores[j] - largest).exp();
            total += scores[j];
        }
        for d in 0..D {
            let mut sum = 0.0;
            for j in 0..seen {
                sum += scores[j] * v[[j, d]] as f32;
            }
            out[d] = (sum / total) as T;
        }
    }

    /// H heads share the G heads of a cache, whose first `seen` places are filled.
    pub fn decode<B, H, G, S, D>(
        q: &[bf16; [B, H, D]],
        k: &[bf16; [B, G, S, D]],
        v: &[bf16; [B, G, S, D]],
        seen: usize,
        out: &mut [bf16; [B, H, D]],
    ) {
        for b in 0..B {
            for h in 0..H {
                let g = h / (H / G);
                attend(&q[[b, h]], &k[[b, g]], &v[[b, g]], seen, &mut out[[b, h]]);
            }
        }
    }

    /// Goes by the heads of the cache.
    pub fn decode_online<B, H, G, S, D>(
        q: &[bf16; [B, H, D]],
        k: &[bf16; [B, G, S, D]],
        v: &[bf16; [B, G, S, D]],
        seen: usize,
        out: &mut [bf16; [B, H, D]],
    ) {
        let sharing = H / G;
        for b in 0..B {
            for g in 0..G {
                for member in 0..sharing {
                    let h = g * sharing + member;
                    attend_online(&q[[b, h]], &k[[b, g]], &v[[b, g]], seen, &mut out[[b, h]]);
                }
            }
        }
    }
}
