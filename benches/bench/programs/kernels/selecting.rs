//! The largest few of each row. Of equal values, the first comes first.

use nestrel::prelude::*;

gpu_kernel! {
    pub fn top_k<M, N, K>(x: &[f32; [M, N]], value: &mut [f32; [M, K]], index: &mut [u32; [M, K]]) {
        for i in 0..M {
            value[i].fill(f32::NEG_INFINITY);
            for j in 0..N {
                let v = x[[i, j]];
                if v > value[[i, K - 1]] {
                    let mut at = K - 1;
                    while at > 0 && value[[i, at - 1]] < v {
                        value[[i, at]] = value[[i, at - 1]];
                        index[[i, at]] = index[[i, at - 1]];
                        at -= 1;
                    }
                    value[[i, at]] = v;
                    index[[i, at]] = j as u32;
                }
            }
        }
    }

    /// Puts a value in the last place if it belongs there, and swaps it upwards.
    fn insert<K>(best: &mut [f32; K], places: &mut [u32; K], value: f32, place: usize) {
        if value <= best[K - 1] {
            return;
        }
        best[K - 1] = value;
        places[K - 1] = place as u32;
        for k in (1..K).rev() {
            if best[k] <= best[k - 1] {
                break;
            }
            best.swap(k, k - 1);
            places.swap(k, k - 1);
        }
    }

    /// Keeps the best in arrays of its own.
    pub fn top_k_by_swaps<M, N, K>(
        x: &[f32; [M, N]],
        value: &mut [f32; [M, K]],
        index: &mut [u32; [M, K]],
    ) {
        for i in 0..M {
            let mut best = [f32::NEG_INFINITY; K];
            let mut places = [0u32; K];
            for j in 0..N {
                insert(&mut best, &mut places, x[[i, j]], j);
            }
            value[i].copy_from(&best);
            index[i].copy_from(&places);
        }
    }

    /// Of values whose largest is the first.
    fn softmax<K>(x: &mut [f32; K]) {
        let (largest, mut total) = (x[0], 0.0);
        for k in 0..K {
            x[k] = (x[k] - largest).exp();
            total += x[k];
        }
        for k in 0..K {
            x[k] /= total;
        }
    }

    /// Gives each token its best K experts with their shares, and each expert its tokens in order.
    pub fn route<N, C, E, K>(
        x: &[bf16; [N, C]],
        w: &[bf16; [E, C]],
        expert: &mut [u32; [N, K]],
        share: &mut [f32; [N, K]],
        count: &mut [u32; E],
        tokens: &mut [u32; [E, N]],
    ) {
        count.fill(0);
        for t in 0..N {
            let mut scores = [0.0f32; E];
            for e in 0..E {
                for c in 0..C {
                    scores[e] += x[[t, c]] as f32 * w[[e, c]] as f32;
                }
            }
            for k in 0..K {
                let mut best = 0;
                for e in 1..E {
                    if scores[e] > scores[best] {
                        best = e;
                    }
                }
                expert[[t, k]] = best as u32;
                share[[t, k]] = scores[best];
                scores[best] = f32::NEG_INFINITY;
            }
            softmax(&mut share[t]);
        }
        for t in 0..N {
            for k in 0..K {
                let e = expert[[t, k]] as usize;
                tokens[[e, count[e] as usize]] = t as u32;
                count[e] += 1;
            }
        }
    }

    /// Makes all the scores first and chooses by insertion. Then each expert looks for its tokens.
    pub fn route_in_stages<N, C, E, K>(
        x: &[bf16; [N, C]],
        w: &[bf16; [E, C]],
        expert: &mut [u32; [N, K]],
        share: &mut [f32; [N, K]],
        count: &mut [u32; E],
        tokens: &mut [u32; [E, N]],
    ) {
        let mut scores = [0.0f32; [N, E]];
        for t in 0..N {
            for e in 0..E {
                let mut sum = 0.0;
                for c in 0..C {
                    sum += x[[t, c]] as f32 * w[[e, c]] as f32;
                }
                scores[[t, e]] = sum;
            }
        }
        top_k(&scores, share, expert);
        for t in 0..N {
            softmax(&mut share[t]);
        }
        for e in 0..E {
            let mut found = 0;
            for t in 0..N {
                for k in 0..K {
                    if expert[[t, k]] as usize == e {
                        tokens[[e, found]] = t as u32;
                        found += 1;
                    }
                }
            }
            count[e] = found as u32;
        }
    }
}
