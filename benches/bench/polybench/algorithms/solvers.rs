//! Factorisations, and solvers of linear systems.

/// Noise with a diagonal that dominates it, so that no pivot is small.
fn dominant(size: usize) -> impl Fn([usize; 2], f64) -> f64 {
    move |[i, j], noise| if i == j { noise + 4.0 * (size as f64).sqrt() } else { noise }
}

algorithms! {
    /// Replaces the lower half of a positive definite `a` with l, where l lᵀ = a
    fn cholesky<N = 2000>(a: &mut [f64; [N, N]] = dominant(N)) {
        for i in 0..N {
            for j in 0..i {
                for k in 0..j {
                    a[[i, j]] -= a[[i, k]] * a[[j, k]];
                }
                a[[i, j]] /= a[[j, j]];
            }
            for k in 0..i {
                a[[i, i]] -= a[[i, k]] * a[[i, k]];
            }
            a[[i, i]] = a[[i, i]].sqrt();
        }
    }

    /// Replaces `a` with its triangular factors, without pivoting
    fn lu<N = 2000>(a: &mut [f64; [N, N]] = dominant(N)) {
        for i in 0..N {
            for j in 0..i {
                for k in 0..j {
                    a[[i, j]] -= a[[i, k]] * a[[k, j]];
                }
                a[[i, j]] /= a[[j, j]];
            }
            for j in i..N {
                for k in 0..i {
                    a[[i, j]] -= a[[i, k]] * a[[k, j]];
                }
            }
        }
    }

    /// Solves a x = b by factoring `a`, and substituting forwards and backwards
    fn ludcmp<N = 2000>(
        a: &mut [f64; [N, N]] = dominant(N), b: &[f64; N], x: &mut [f64; N], y: &mut [f64; N],
    ) {
        let mut w = 0.0;
        for i in 0..N {
            for j in 0..i {
                w = a[[i, j]];
                for k in 0..j {
                    w -= a[[i, k]] * a[[k, j]];
                }
                a[[i, j]] = w / a[[j, j]];
            }
            for j in i..N {
                w = a[[i, j]];
                for k in 0..i {
                    w -= a[[i, k]] * a[[k, j]];
                }
                a[[i, j]] = w;
            }
        }
        for i in 0..N {
            w = b[i];
            for j in 0..i {
                w -= a[[i, j]] * y[j];
            }
            y[i] = w;
        }
        for i in (0..N).rev() {
            w = y[i];
            for j in i + 1..N {
                w -= a[[i, j]] * x[j];
            }
            x[i] = w / a[[i, i]];
        }
    }

    /// Solves l x = b for a lower triangular `l`
    fn trisolv<N = 2000>(x: &mut [f64; N], l: &[f64; [N, N]] = dominant(N), b: &[f64; N]) {
        for i in 0..N {
            x[i] = b[i];
            for j in 0..i {
                x[i] -= l[[i, j]] * x[j];
            }
            x[i] /= l[[i, i]];
        }
    }

    /// Solves the Yule-Walker equations for the autocorrelations `r`
    fn durbin<N = 2000>(
        y: &mut [f64; N], r: &[f64; N] = |[i], _| 1.0 / (i + 2) as f64, z: &mut [f64; N],
    ) {
        y[0] = -r[0];
        let mut beta = 1.0;
        let mut alpha = -r[0];
        let mut sum = 0.0;
        for k in 1..N {
            beta = (1.0 - alpha * alpha) * beta;
            sum = 0.0;
            for i in 0..k {
                sum += r[k - i - 1] * y[i];
            }
            alpha = -(r[k] + sum) / beta;
            for i in 0..k {
                z[i] = y[i] + alpha * y[k - i - 1];
            }
            for i in 0..k {
                y[i] = z[i];
            }
            y[k] = alpha;
        }
    }

    /// Factors `a` as q r by modified Gram-Schmidt. At most M columns are independent, so the rest
    /// of `q` is made of rounding errors.
    fn gramschmidt<M = 1000, N = 1200>(
        a: &mut [f64; [M, N]] = dominant(M),
        r: &mut [f64; [N, N]],
        q: &mut [f64; [M, N]] => |[_, j]| j < M,
    ) {
        let mut norm = 0.0f64;
        for k in 0..N {
            norm = 0.0;
            for i in 0..M {
                norm += a[[i, k]] * a[[i, k]];
            }
            r[[k, k]] = norm.sqrt();
            for i in 0..M {
                q[[i, k]] = a[[i, k]] / r[[k, k]];
            }
            for j in k + 1..N {
                r[[k, j]] = 0.0;
                for i in 0..M {
                    r[[k, j]] += q[[i, k]] * a[[i, j]];
                }
                for i in 0..M {
                    a[[i, j]] -= q[[i, k]] * r[[k, j]];
                }
            }
        }
    }
}
