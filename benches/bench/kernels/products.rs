//! Matrix products and a convolution, which arithmetic bounds rather than memory.

use nestrel::prelude::*;

use super::gelu;

gpu_kernel! {
    pub fn gemm<T: Float, M, K, N>(a: &[T; [M, K]], b: &[T; [K, N]], c: &mut [T; [M, N]]) {
        for i in 0..M {
            for j in 0..N {
                let mut acc = 0.0;
                for k in 0..K {
                    acc += a[[i, k]] * b[[k, j]];
                }
                c[[i, j]] = acc;
            }
        }
    }

    pub fn gemm_left_transposed<T: Float, M, K, N>(a: &[T; [K, M]], b: &[T; [K, N]], c: &mut [T; [M, N]]) {
        for i in 0..M {
            for j in 0..N {
                let mut acc = 0.0;
                for k in 0..K {
                    acc += a[[k, i]] * b[[k, j]];
                }
                c[[i, j]] = acc;
            }
        }
    }

    pub fn gemm_right_transposed<T: Float, M, K, N>(a: &[T; [M, K]], b: &[T; [N, K]], c: &mut [T; [M, N]]) {
        for i in 0..M {
            for j in 0..N {
                let mut acc = 0.0;
                for k in 0..K {
                    acc += a[[i, k]] * b[[j, k]];
                }
                c[[i, j]] = acc;
            }
        }
    }

    pub fn gemm_batched<T: Float, B, M, K, N>(a: &[T; [B, M, K]], b: &[T; [B, K, N]], c: &mut [T; [B, M, N]]) {
        for n in 0..B {
            gemm(&a[n], &b[n], &mut c[n]);
        }
    }

    pub fn gemv<T: Float, M, K>(a: &[T; [M, K]], x: &[T; K], y: &mut [T; M]) {
        for i in 0..M {
            let mut acc = 0.0;
            for k in 0..K {
                acc += a[[i, k]] * x[k];
            }
            y[i] = acc;
        }
    }

    pub fn gemm_gelu<T: Float, M, K, N>(
        a: &[T; [M, K]],
        b: &[T; [K, N]],
        bias: &[T; N],
        c: &mut [T; [M, N]],
    ) {
        for i in 0..M {
            for j in 0..N {
                let mut acc = 0.0;
                for k in 0..K {
                    acc += a[[i, k]] * b[[k, j]];
                }
                c[[i, j]] = gelu((acc + bias[j]) as f32) as T;
            }
        }
    }

    /// F filters of 3×3 over images that are padded with one zero, then ReLU. Channels come last.
    pub fn conv3x3<T: Float, N, H, W, C, F>(
        x: &[T; [N, H, W, C]],
        weight: &[T; [F, 3, 3, C]],
        y: &mut [T; [N, H, W, F]],
    ) {
        for n in 0..N {
            for i in 0..H {
                for j in 0..W {
                    for f in 0..F {
                        let mut acc = T::ZERO;
                        for p in 0..3 {
                            for q in 0..3 {
                                let (r, s) = (i + p, j + q);
                                if r >= 1 && r <= H && s >= 1 && s <= W {
                                    for c in 0..C {
                                        acc += x[[n, r - 1, s - 1, c]] * weight[[f, p, q, c]];
                                    }
                                }
                            }
                        }
                        y[[n, i, j, f]] = acc.max(0.0);
                    }
                }
            }
        }
    }

    /// The same with channels first.
    pub fn conv3x3_nchw<T: Float, N, C, H, W, F>(
        x: &[T; [N, C, H, W]],
        weight: &[T; [F, C, 3, 3]],
        y: &mut [T; [N, F, H, W]],
    ) {
        for n in 0..N {
            for f in 0..F {
                for i in 0..H {
                    for j in 0..W {
                        let mut acc = T::ZERO;
                        for c in 0..C {
                            for p in 0..3 {
                                for q in 0..3 {
                                    let (r, s) = (i + p, j + q);
                                    if r >= 1 && r <= H && s >= 1 && s <= W {
                                        acc += x[[n, c, r - 1, s - 1]] * weight[[f, c, p, q]];
                                    }
                                }
                            }
                        }
                        y[[n, f, i, j]] = acc.max(0.0);
                    }
                }
            }
        }
    }
}
