//! Tables whose entries are made from other entries.

use nestrel::prelude::*;

const MATCH: i32 = 2;
const MISMATCH: i32 = -1;
const GAP: i32 = -1;

gpu_kernel! {
    /// The best score of aligning each start of `a` with each start of `b`.
    pub fn needleman<M, N>(a: &[u8; M], b: &[u8; N], score: &mut [i32; [M + 1, N + 1]]) {
        for i in 0..=M {
            score[[i, 0]] = GAP * i as i32;
        }
        for j in 0..=N {
            score[[0, j]] = GAP * j as i32;
        }
        for i in 1..=M {
            for j in 1..=N {
                let paired =
                    score[[i - 1, j - 1]] + if a[i - 1] == b[j - 1] { MATCH } else { MISMATCH };
                score[[i, j]] = paired.max(score[[i - 1, j]] + GAP).max(score[[i, j - 1]] + GAP);
            }
        }
    }

    /// Goes by columns, and chooses with branches.
    pub fn needleman_by_columns<M, N>(a: &[u8; M], b: &[u8; N], score: &mut [i32; [M + 1, N + 1]]) {
        for i in 0..M + 1 {
            score[i][0] = GAP * i as i32;
        }
        for j in 0..N {
            score[0][j + 1] = GAP * (j + 1) as i32;
            for i in 0..M {
                let mut best = score[i][j] + MISMATCH;
                if a[i] == b[j] {
                    best = score[i][j] + MATCH;
                }
                if score[i][j + 1] + GAP > best {
                    best = score[i][j + 1] + GAP;
                }
                if score[i + 1][j] + GAP > best {
                    best = score[i + 1][j] + GAP;
                }
                score[i + 1][j + 1] = best;
            }
        }
    }

    /// The summed-area table.
    pub fn sat<H, W>(image: &[u8; [H, W]], sums: &mut [u32; [H, W]]) {
        for y in 0..H {
            for x in 0..W {
                let above = if y > 0 { sums[[y - 1, x]] } else { 0 };
                let left = if x > 0 { sums[[y, x - 1]] } else { 0 };
                let corner = if y > 0 && x > 0 { sums[[y - 1, x - 1]] } else { 0 };
                sums[[y, x]] = image[[y, x]] as u32 + above + left - corner;
            }
        }
    }

    /// Fills the first row and column, and then the rest by columns.
    pub fn sat_edges_first<H, W>(image: &[u8; [H, W]], sums: &mut [u32; [H, W]]) {
        sums[[0, 0]] = image[[0, 0]] as u32;
        for x in 1..W {
            sums[[0, x]] = sums[[0, x - 1]] + image[[0, x]] as u32;
        }
        for y in 1..H {
            sums[[y, 0]] = sums[[y - 1, 0]] + image[[y, 0]] as u32;
        }
        for x in 1..W {
            for y in 1..H {
                sums[[y, x]] =
                    sums[[y, x - 1]] - sums[[y - 1, x - 1]] + sums[[y - 1, x]] + image[[y, x]] as u32;
            }
        }
    }

    /// The lengths of the shortest paths between all pairs.
    pub fn floyd<N>(edge: &[f32; [N, N]], distance: &mut [f32; [N, N]]) {
        distance.copy_from(edge);
        for i in 0..N {
            distance[[i, i]] = 0.0;
        }
        for k in 0..N {
            for i in 0..N {
                for j in 0..N {
                    let through = distance[[i, k]] + distance[[k, j]];
                    if through < distance[[i, j]] {
                        distance[[i, j]] = through;
                    }
                }
            }
        }
    }

    /// Reads the way to `k` once for each row, and always stores.
    pub fn floyd_with_min<N>(edge: &[f32; [N, N]], distance: &mut [f32; [N, N]]) {
        for i in 0..N {
            for j in 0..N {
                distance[i][j] = if i == j { 0.0 } else { edge[i][j] };
            }
        }
        for k in 0..N {
            for i in 0..N {
                let first_leg = distance[i][k];
                for j in 0..N {
                    distance[i][j] = distance[i][j].min(first_leg + distance[k][j]);
                }
            }
        }
    }
}
