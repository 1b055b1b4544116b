//! Products of matrices and vectors, and the statistics that are made of them.

algorithms! {
    /// c = alpha a b + beta c
    fn gemm<I = 1000, J = 1100, K = 1200>(
        { alpha: f64 = 1.5, beta: f64 = 1.2 },
        c: &mut [f64; [I, J]], a: &[f64; [I, K]], b: &[f64; [K, J]],
    ) {
        for i in 0..I {
            for j in 0..J {
                c[[i, j]] *= beta;
            }
            for k in 0..K {
                for j in 0..J {
                    c[[i, j]] += alpha * a[[i, k]] * b[[k, j]];
                }
            }
        }
    }

    /// d = alpha a b c + beta d
    fn two_mm<I = 800, J = 900, K = 1100, L = 1200>(
        { alpha: f64 = 1.5, beta: f64 = 1.2 },
        d: &mut [f64; [I, L]], a: &[f64; [I, K]], b: &[f64; [K, J]], c: &[f64; [J, L]],
        ab: &mut [f64; [I, J]],
    ) {
        for i in 0..I {
            for j in 0..J {
                ab[[i, j]] = 0.0;
                for k in 0..K {
                    ab[[i, j]] += alpha * a[[i, k]] * b[[k, j]];
                }
            }
        }
        for i in 0..I {
            for j in 0..L {
                d[[i, j]] *= beta;
                for k in 0..J {
                    d[[i, j]] += ab[[i, k]] * c[[k, j]];
                }
            }
        }
    }

    /// g = (a b) (c d)
    fn three_mm<I = 800, J = 900, K = 1000, L = 1100, M = 1200>(
        g: &mut [f64; [I, L]], a: &[f64; [I, K]], b: &[f64; [K, J]], c: &[f64; [J, M]],
        d: &[f64; [M, L]], ab: &mut [f64; [I, J]], cd: &mut [f64; [J, L]],
    ) {
        for i in 0..I {
            for j in 0..J {
                ab[[i, j]] = 0.0;
                for k in 0..K {
                    ab[[i, j]] += a[[i, k]] * b[[k, j]];
                }
            }
        }
        for i in 0..J {
            for j in 0..L {
                cd[[i, j]] = 0.0;
                for k in 0..M {
                    cd[[i, j]] += c[[i, k]] * d[[k, j]];
                }
            }
        }
        for i in 0..I {
            for j in 0..L {
                g[[i, j]] = 0.0;
                for k in 0..J {
                    g[[i, j]] += ab[[i, k]] * cd[[k, j]];
                }
            }
        }
    }

    /// c = alpha a b + beta c, for a symmetric `a` of which the lower half is stored
    fn symm<M = 1000, N = 1200>(
        { alpha: f64 = 1.5, beta: f64 = 1.2 },
        c: &mut [f64; [M, N]], a: &[f64; [M, M]], b: &[f64; [M, N]],
    ) {
        let mut below = 0.0;
        for i in 0..M {
            for j in 0..N {
                below = 0.0;
                for k in 0..i {
                    c[[k, j]] += alpha * b[[i, j]] * a[[i, k]];
                    below += b[[k, j]] * a[[i, k]];
                }
                c[[i, j]] = beta * c[[i, j]] + alpha * b[[i, j]] * a[[i, i]] + alpha * below;
            }
        }
    }

    /// The lower half of c = alpha a aᵀ + beta c
    fn syrk<M = 1000, N = 1200>(
        { alpha: f64 = 1.5, beta: f64 = 1.2 },
        c: &mut [f64; [N, N]], a: &[f64; [N, M]],
    ) {
        for i in 0..N {
            for j in 0..i + 1 {
                c[[i, j]] *= beta;
            }
            for k in 0..M {
                for j in 0..i + 1 {
                    c[[i, j]] += alpha * a[[i, k]] * a[[j, k]];
                }
            }
        }
    }

    /// The lower half of c = alpha (a bᵀ + b aᵀ) + beta c
    fn syr2k<M = 1000, N = 1200>(
        { alpha: f64 = 1.5, beta: f64 = 1.2 },
        c: &mut [f64; [N, N]], a: &[f64; [N, M]], b: &[f64; [N, M]],
    ) {
        for i in 0..N {
            for j in 0..i + 1 {
                c[[i, j]] *= beta;
            }
            for k in 0..M {
                for j in 0..i + 1 {
                    c[[i, j]] += a[[j, k]] * alpha * b[[i, k]] + b[[j, k]] * alpha * a[[i, k]];
                }
            }
        }
    }

    /// b = alpha aᵀ b, for a lower triangular `a` with ones on its diagonal
    fn trmm<M = 1000, N = 1200>({ alpha: f64 = 1.5 }, b: &mut [f64; [M, N]], a: &[f64; [M, M]]) {
        for i in 0..M {
            for j in 0..N {
                for k in i + 1..M {
                    b[[i, j]] += a[[k, i]] * b[[k, j]];
                }
                b[[i, j]] = alpha * b[[i, j]];
            }
        }
    }

    /// Multiplies each innermost row of `a` by `c`, in place
    fn doitgen<R = 150, Q = 140, P = 160>(
        a: &mut [f64; [R, Q, P]], c: &[f64; [P, P]], sum: &mut [f64; P],
    ) {
        for r in 0..R {
            for q in 0..Q {
                for p in 0..P {
                    sum[p] = 0.0;
                    for s in 0..P {
                        sum[p] += a[[r, q, s]] * c[[s, p]];
                    }
                }
                for p in 0..P {
                    a[[r, q, p]] = sum[p];
                }
            }
        }
    }

    /// y = aᵀ a x
    fn atax<M = 1900, N = 2100>(
        y: &mut [f64; N], a: &[f64; [M, N]], x: &[f64; N], ax: &mut [f64; M],
    ) {
        for j in 0..N {
            y[j] = 0.0;
        }
        for i in 0..M {
            ax[i] = 0.0;
            for j in 0..N {
                ax[i] += a[[i, j]] * x[j];
            }
            for j in 0..N {
                y[j] += a[[i, j]] * ax[i];
            }
        }
    }

    /// s = aᵀ r and q = a p
    fn bicg<M = 1900, N = 2100>(
        s: &mut [f64; M], q: &mut [f64; N], a: &[f64; [N, M]], p: &[f64; M], r: &[f64; N],
    ) {
        for j in 0..M {
            s[j] = 0.0;
        }
        for i in 0..N {
            q[i] = 0.0;
            for j in 0..M {
                s[j] += r[i] * a[[i, j]];
                q[i] += a[[i, j]] * p[j];
            }
        }
    }

    /// x1 += a y1 and x2 += aᵀ y2
    fn mvt<N = 2000>(
        x1: &mut [f64; N], x2: &mut [f64; N], a: &[f64; [N, N]], y1: &[f64; N], y2: &[f64; N],
    ) {
        for i in 0..N {
            for j in 0..N {
                x1[i] += a[[i, j]] * y1[j];
            }
        }
        for i in 0..N {
            for j in 0..N {
                x2[i] += a[[j, i]] * y2[j];
            }
        }
    }

    /// y = alpha a x + beta b x
    fn gesummv<N = 1300>(
        { alpha: f64 = 1.5, beta: f64 = 1.2 },
        y: &mut [f64; N], a: &[f64; [N, N]], b: &[f64; [N, N]], x: &[f64; N], ax: &mut [f64; N],
    ) {
        for i in 0..N {
            ax[i] = 0.0;
            y[i] = 0.0;
            for j in 0..N {
                ax[i] += a[[i, j]] * x[j];
                y[i] += b[[i, j]] * x[j];
            }
            y[i] = alpha * ax[i] + beta * y[i];
        }
    }

    /// An update of `a` of rank two, x += beta aᵀ y + z, and w += alpha a x
    fn gemver<N = 2000>(
        { alpha: f64 = 1.5, beta: f64 = 1.2 },
        a: &mut [f64; [N, N]], u1: &[f64; N], v1: &[f64; N], u2: &[f64; N], v2: &[f64; N],
        w: &mut [f64; N], x: &mut [f64; N], y: &[f64; N], z: &[f64; N],
    ) {
        for i in 0..N {
            for j in 0..N {
                a[[i, j]] = a[[i, j]] + u1[i] * v1[j] + u2[i] * v2[j];
            }
        }
        for i in 0..N {
            for j in 0..N {
                x[i] += beta * a[[j, i]] * y[j];
            }
        }
        for i in 0..N {
            x[i] += z[i];
        }
        for i in 0..N {
            for j in 0..N {
                w[i] += alpha * a[[i, j]] * x[j];
            }
        }
    }

    /// The covariances of the columns of `data`, which is left centred
    fn covariance<M = 1200, N = 1400>(
        cov: &mut [f64; [M, M]], data: &mut [f64; [N, M]], mean: &mut [f64; M],
    ) {
        let samples = N as f64;
        for j in 0..M {
            mean[j] = 0.0;
            for i in 0..N {
                mean[j] += data[[i, j]];
            }
            mean[j] /= samples;
        }
        for i in 0..N {
            for j in 0..M {
                data[[i, j]] -= mean[j];
            }
        }
        for i in 0..M {
            for j in i..M {
                cov[[i, j]] = 0.0;
                for k in 0..N {
                    cov[[i, j]] += data[[k, i]] * data[[k, j]];
                }
                cov[[i, j]] /= samples - 1.0;
                cov[[j, i]] = cov[[i, j]];
            }
        }
    }

    /// The correlations of the columns of `data`, which is left centred and scaled
    fn correlation<M = 1200, N = 1400>(
        corr: &mut [f64; [M, M]], data: &mut [f64; [N, M]], mean: &mut [f64; M],
        spread: &mut [f64; M],
    ) {
        let samples = N as f64;
        for j in 0..M {
            mean[j] = 0.0;
            for i in 0..N {
                mean[j] += data[[i, j]];
            }
            mean[j] /= samples;
        }
        for j in 0..M {
            spread[j] = 0.0;
            for i in 0..N {
                spread[j] += (data[[i, j]] - mean[j]) * (data[[i, j]] - mean[j]);
            }
            spread[j] /= samples;
            spread[j] = spread[j].sqrt();
            spread[j] = if spread[j] <= 0.1 { 1.0 } else { spread[j] };
        }
        for i in 0..N {
            for j in 0..M {
                data[[i, j]] -= mean[j];
                data[[i, j]] /= samples.sqrt() * spread[j];
            }
        }
        for i in 0..M - 1 {
            corr[[i, i]] = 1.0;
            for j in i + 1..M {
                corr[[i, j]] = 0.0;
                for k in 0..N {
                    corr[[i, j]] += data[[k, i]] * data[[k, j]];
                }
                corr[[j, i]] = corr[[i, j]];
            }
        }
        corr[[M - 1, M - 1]] = 1.0;
    }
}
