//! Stencils in time loops, and filters that run along lines.

algorithms! {
    /// Averages each point with its two neighbours, there and back
    fn jacobi_1d<N = 2000; steps = 500>(a: &mut [f64; N], b: &mut [f64; N]) {
        for _t in 0..steps {
            for i in 1..N - 1 {
                b[i] = 0.33333 * (a[i - 1] + a[i] + a[i + 1]);
            }
            for i in 1..N - 1 {
                a[i] = 0.33333 * (b[i - 1] + b[i] + b[i + 1]);
            }
        }
    }

    /// Averages each point with its four neighbours, there and back
    fn jacobi_2d<N = 1300; steps = 500>(a: &mut [f64; [N, N]], b: &mut [f64; [N, N]]) {
        for _t in 0..steps {
            for i in 1..N - 1 {
                for j in 1..N - 1 {
                    b[[i, j]] = 0.2
                        * (a[[i, j]] + a[[i, j - 1]] + a[[i, j + 1]] + a[[i + 1, j]] + a[[i - 1, j]]);
                }
            }
            for i in 1..N - 1 {
                for j in 1..N - 1 {
                    a[[i, j]] = 0.2
                        * (b[[i, j]] + b[[i, j - 1]] + b[[i, j + 1]] + b[[i + 1, j]] + b[[i - 1, j]]);
                }
            }
        }
    }

    /// Lets heat spread through a cube, there and back
    fn heat_3d<N = 120; steps = 500>(a: &mut [f64; [N, N, N]], b: &mut [f64; [N, N, N]]) {
        for _t in 0..steps {
            for i in 1..N - 1 {
                for j in 1..N - 1 {
                    for k in 1..N - 1 {
                        let here = a[[i, j, k]];
                        b[[i, j, k]] = 0.125 * (a[[i + 1, j, k]] - 2.0 * here + a[[i - 1, j, k]])
                            + 0.125 * (a[[i, j + 1, k]] - 2.0 * here + a[[i, j - 1, k]])
                            + 0.125 * (a[[i, j, k + 1]] - 2.0 * here + a[[i, j, k - 1]])
                            + here;
                    }
                }
            }
            for i in 1..N - 1 {
                for j in 1..N - 1 {
                    for k in 1..N - 1 {
                        let here = b[[i, j, k]];
                        a[[i, j, k]] = 0.125 * (b[[i + 1, j, k]] - 2.0 * here + b[[i - 1, j, k]])
                            + 0.125 * (b[[i, j + 1, k]] - 2.0 * here + b[[i, j - 1, k]])
                            + 0.125 * (b[[i, j, k + 1]] - 2.0 * here + b[[i, j, k - 1]])
                            + here;
                    }
                }
            }
        }
    }

    /// Averages each point with its eight neighbours, in place
    fn seidel_2d<N = 2000; steps = 500>(a: &mut [f64; [N, N]]) {
        for _t in 0..steps {
            for i in 1..N - 1 {
                for j in 1..N - 1 {
                    a[[i, j]] = (a[[i - 1, j - 1]] + a[[i - 1, j]] + a[[i - 1, j + 1]]
                        + a[[i, j - 1]] + a[[i, j]] + a[[i, j + 1]]
                        + a[[i + 1, j - 1]] + a[[i + 1, j]] + a[[i + 1, j + 1]])
                        / 9.0;
                }
            }
        }
    }

    /// Steps an electric and a magnetic field in turn, driven along one edge
    fn fdtd_2d<T = 500, X = 1000, Y = 1200>(
        ex: &mut [f64; [X, Y]], ey: &mut [f64; [X, Y]], hz: &mut [f64; [X, Y]], source: &[f64; T],
    ) {
        for t in 0..T {
            for j in 0..Y {
                ey[[0, j]] = source[t];
            }
            for i in 1..X {
                for j in 0..Y {
                    ey[[i, j]] -= 0.5 * (hz[[i, j]] - hz[[i - 1, j]]);
                }
            }
            for i in 0..X {
                for j in 1..Y {
                    ex[[i, j]] -= 0.5 * (hz[[i, j]] - hz[[i, j - 1]]);
                }
            }
            for i in 0..X - 1 {
                for j in 0..Y - 1 {
                    hz[[i, j]] -= 0.7 * (ex[[i, j + 1]] - ex[[i, j]] + ey[[i + 1, j]] - ey[[i, j]]);
                }
            }
        }
    }

    /// Diffusion by alternating directions: a tridiagonal solve along each column, then each row
    fn adi<N = 1000; steps = 500>(
        u: &mut [f64; [N, N]], v: &mut [f64; [N, N]], p: &mut [f64; [N, N]], q: &mut [f64; [N, N]],
    ) {
        let (dx, dt) = (1.0 / N as f64, 1.0 / steps as f64);
        let (down, across) = (2.0 * dt / (dx * dx), dt / (dx * dx));
        let (a, b, c) = (-down / 2.0, 1.0 + down, -down / 2.0);
        let (d, e, f) = (-across / 2.0, 1.0 + across, -across / 2.0);
        for _t in 0..steps {
            for i in 1..N - 1 {
                v[[0, i]] = 1.0;
                p[[i, 0]] = 0.0;
                q[[i, 0]] = v[[0, i]];
                for j in 1..N - 1 {
                    p[[i, j]] = -c / (a * p[[i, j - 1]] + b);
                    q[[i, j]] = (-d * u[[j, i - 1]] + (1.0 + 2.0 * d) * u[[j, i]]
                        - f * u[[j, i + 1]] - a * q[[i, j - 1]])
                        / (a * p[[i, j - 1]] + b);
                }
                v[[N - 1, i]] = 1.0;
                for j in (1..N - 1).rev() {
                    v[[j, i]] = p[[i, j]] * v[[j + 1, i]] + q[[i, j]];
                }
            }
            for i in 1..N - 1 {
                u[[i, 0]] = 1.0;
                p[[i, 0]] = 0.0;
                q[[i, 0]] = u[[i, 0]];
                for j in 1..N - 1 {
                    p[[i, j]] = -f / (d * p[[i, j - 1]] + e);
                    q[[i, j]] = (-a * v[[i - 1, j]] + (1.0 + 2.0 * a) * v[[i, j]]
                        - c * v[[i + 1, j]] - d * q[[i, j - 1]])
                        / (d * p[[i, j - 1]] + e);
                }
                u[[i, N - 1]] = 1.0;
                for j in (1..N - 1).rev() {
                    u[[i, j]] = p[[i, j]] * u[[i, j + 1]] + q[[i, j]];
                }
            }
        }
    }

    /// Smooths a picture with recursive filters, run both ways along its rows and its columns
    fn deriche<W = 4096, H = 2160>(
        { alpha: f32 = 0.25 },
        smooth: &mut [f32; [W, H]], picture: &[f32; [W, H]],
        forth: &mut [f32; [W, H]], back: &mut [f32; [W, H]],
    ) {
        let (decay, twice) = ((-alpha).exp(), (-2.0 * alpha).exp());
        let gain = (1.0 - decay) * (1.0 - decay) / (1.0 + 2.0 * alpha * decay - (2.0 * alpha).exp());
        let (a1, a2) = (gain, gain * decay * (alpha - 1.0));
        let (a3, a4) = (gain * decay * (alpha + 1.0), -gain * twice);
        let (b1, b2) = (2.0f32.powf(-alpha), -twice);
        let (mut x1, mut x2, mut y1, mut y2) = (0.0f32, 0.0f32, 0.0f32, 0.0f32);
        for i in 0..W {
            (x1, y1, y2) = (0.0, 0.0, 0.0);
            for j in 0..H {
                forth[[i, j]] = a1 * picture[[i, j]] + a2 * x1 + b1 * y1 + b2 * y2;
                (x1, y1, y2) = (picture[[i, j]], forth[[i, j]], y1);
            }
        }
        for i in 0..W {
            (x1, x2, y1, y2) = (0.0, 0.0, 0.0, 0.0);
            for j in (0..H).rev() {
                back[[i, j]] = a3 * x1 + a4 * x2 + b1 * y1 + b2 * y2;
                (x1, x2, y1, y2) = (picture[[i, j]], x1, back[[i, j]], y1);
            }
        }
        for i in 0..W {
            for j in 0..H {
                smooth[[i, j]] = forth[[i, j]] + back[[i, j]];
            }
        }
        for j in 0..H {
            (x1, y1, y2) = (0.0, 0.0, 0.0);
            for i in 0..W {
                forth[[i, j]] = a1 * smooth[[i, j]] + a2 * x1 + b1 * y1 + b2 * y2;
                (x1, y1, y2) = (smooth[[i, j]], forth[[i, j]], y1);
            }
        }
        for j in 0..H {
            (x1, x2, y1, y2) = (0.0, 0.0, 0.0, 0.0);
            for i in (0..W).rev() {
                back[[i, j]] = a3 * x1 + a4 * x2 + b1 * y1 + b2 * y2;
                (x1, x2, y1, y2) = (smooth[[i, j]], x1, back[[i, j]], y1);
            }
        }
        for i in 0..W {
            for j in 0..H {
                smooth[[i, j]] = forth[[i, j]] + back[[i, j]];
            }
        }
    }
}
