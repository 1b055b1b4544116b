//! Matrix products as the layers of a model have them. Weights have a row for each output.

use nestrel::prelude::*;

use super::llama::silu;

gpu_kernel! {
    pub fn linear<T: Float, M, K, N>(
        x: &[T; [M, K]],
        w: &[T; [N, K]],
        bias: &[T; N],
        y: &mut [T; [M, N]],
    ) {
        for i in 0..M {
            for j in 0..N {
                let mut sum = bias[j] as f32;
                for k in 0..K {
                    sum += x[[i, k]] as f32 * w[[j, k]] as f32;
                }
                y[[i, j]] = sum as T;
            }
        }
    }

    fn dot<T: Float, K>(a: &[T; K], b: &[T; K]) -> f32 {
        let mut sum = 0.0;
        for k in 0..K {
            sum += a[k] as f32 * b[k] as f32;
        }
        sum
    }

    /// With the outputs outermost.
    pub fn linear_by_dots<M, K, N>(
        x: &[bf16; [M, K]],
        w: &[bf16; [N, K]],
        bias: &[bf16; N],
        y: &mut [bf16; [M, N]],
    ) {
        for j in 0..N {
            for i in 0..M {
                y[i][j] = (dot(&x[i], &w[j]) + bias[j] as f32) as bf16;
            }
        }
    }

    pub fn linear_in_output<M, K, N>(
        x: &[f32; [M, K]],
        w: &[f32; [N, K]],
        bias: &[f32; N],
        y: &mut [f32; [M, N]],
    ) {
        for i in 0..M {
            y[i].copy_from(bias);
            for k in 0..K {
                for j in 0..N {
                    y[[i, j]] += x[[i, k]] * w[[j, k]];
                }
            }
        }
    }

    /// A linear layer with no bias.
    pub fn project<M, K, N>(x: &[bf16; [M, K]], w: &[bf16; [N, K]], y: &mut [bf16; [M, N]]) {
        for i in 0..M {
            for j in 0..N {
                let mut sum = 0.0;
                for k in 0..K {
                    sum += x[[i, k]] * w[[j, k]];
                }
                y[[i, j]] = sum;
            }
        }
    }

    /// Keeps the sums of a whole row in an array.
    pub fn project_by_rows<M, K, N>(
        x: &[bf16; [M, K]],
        w: &[bf16; [N, K]],
        y: &mut [bf16; [M, N]],
    ) {
        for i in 0..M {
            let mut sums = [0.0f32; N];
            for k in 0..K {
                for j in 0..N {
                    sums[j] += x[[i, k]] as f32 * w[[j, k]] as f32;
                }
            }
            for j in 0..N {
                y[[i, j]] = sums[j] as bf16;
            }
        }
    }

    #[tf32]
    pub fn tf32<M, K, N>(a: &[f32; [M, K]], b: &[f32; [K, N]], c: &mut [f32; [M, N]]) {
        for i in 0..M {
            for j in 0..N {
                let mut sum = 0.0;
                for k in 0..K {
                    sum += a[[i, k]] * b[[k, j]];
                }
                c[[i, j]] = sum;
            }
        }
    }

    #[tf32]
    pub fn tf32_by_outer_products<M, K, N>(
        a: &[f32; [M, K]],
        b: &[f32; [K, N]],
        c: &mut [f32; [M, N]],
    ) {
        c.fill(0.0);
        for k in 0..K {
            for i in 0..M {
                for j in 0..N {
                    c[[i, j]] += a[[i, k]] * b[[k, j]];
                }
            }
        }
    }

    pub fn swiglu<M, C, F>(
        x: &[bf16; [M, C]],
        w_gate: &[bf16; [F, C]],
        w_up: &[bf16; [F, C]],
        w_down: &[bf16; [C, F]],
        y: &mut [bf16; [M, C]],
    ) {
        let mut hidden = [bf16::ZERO; [M, F]];
        for i in 0..M {
            for f in 0..F {
                let (mut gate, mut up) = (0.0f32, 0.0f32);
                for c in 0..C {
                    gate += x[[i, c]] as f32 * w_gate[[f, c]] as f32;
                    up += x[[i, c]] as f32 * w_up[[f, c]] as f32;
                }
                hidden[[i, f]] = (silu(gate) * up) as bf16;
            }
        }
        project(&hidden, w_down, y);
    }

    /// Takes one token at a time through both layers.
    pub fn swiglu_by_tokens<M, C, F>(
        x: &[bf16; [M, C]],
        w_gate: &[bf16; [F, C]],
        w_up: &[bf16; [F, C]],
        w_down: &[bf16; [C, F]],
        y: &mut [bf16; [M, C]],
    ) {
        for i in 0..M {
            let mut hidden = [bf16::ZERO; F];
            for f in 0..F {
                hidden[f] = (silu(dot(&x[i], &w_gate[f])) * dot(&x[i], &w_up[f])) as bf16;
            }
            for c in 0..C {
                y[[i, c]] = dot(&hidden, &w_down[c]) as bf16;
            }
        }
    }

    pub fn gemm_i8<M, K, N>(x: &[i8; [M, K]], w: &[i8; [N, K]], y: &mut [i32; [M, N]]) {
        for i in 0..M {
            for j in 0..N {
                let mut sum = 0;
                for k in 0..K {
                    sum += x[[i, k]] as i32 * w[[j, k]] as i32;
                }
                y[[i, j]] = sum;
            }
        }
    }

    pub fn gemm_i8_in_output<M, K, N>(x: &[i8; [M, K]], w: &[i8; [N, K]], y: &mut [i32; [M, N]]) {
        y.fill(0);
        for i in 0..M {
            for k in 0..K {
                let factor = i32::from(x[[i, k]]);
                for j in 0..N {
                    y[[i, j]] += factor * i32::from(w[[j, k]]);
                }
            }
        }
    }

    pub fn gemm_fp8<M, K, N>(scale: f32, x: &[e4m3; [M, K]], w: &[e4m3; [N, K]], y: &mut [bf16; [M, N]]) {
        for i in 0..M {
            for j in 0..N {
                let mut sum = 0.0;
                for k in 0..K {
                    sum += x[[i, k]] as f32 * w[[j, k]] as f32;
                }
                y[[i, j]] = (sum * scale) as bf16;
            }
        }
    }

    /// Scales each term, and has the outputs outermost.
    pub fn gemm_fp8_by_terms<M, K, N>(scale: f32, x: &[e4m3; [M, K]], w: &[e4m3; [N, K]], y: &mut [bf16; [M, N]]) {
        for j in 0..N {
            for i in 0..M {
                let terms = x[i].iter().zip(w[j].iter()).map(|(&a, &b)| scale * a as f32 * b as f32);
                y[[i, j]] = terms.sum::<f32>() as bf16;
            }
        }
    }

    /// The tokens `start[e]..start[e + 1]` go through the weights of expert `e`.
    pub fn experts<M, K, N, E>(
        start: &[u32; E + 1],
        x: &[bf16; [M, K]],
        w: &[bf16; [E, N, K]],
        y: &mut [bf16; [M, N]],
    ) {
        for e in 0..E {
            for t in start[e] as usize..start[e + 1] as usize {
                for j in 0..N {
                    let mut sum = 0.0;
                    for k in 0..K {
                        sum += x[[t, k]] * w[[e, j, k]];
                    }
                    y[[t, j]] = sum;
                }
            }
        }
    }

    /// Hands a view of each expert's tokens to a plain product.
    pub fn experts_by_views<M, K, N, E>(
        start: &[u32; E + 1],
        x: &[bf16; [M, K]],
        w: &[bf16; [E, N, K]],
        y: &mut [bf16; [M, N]],
    ) {
        for e in 0..E {
            let (from, to) = (start[e] as usize, start[e + 1] as usize);
            project(&x[from..to], &w[e], &mut y[from..to]);
        }
    }
}
