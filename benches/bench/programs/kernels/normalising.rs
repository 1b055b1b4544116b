//! Statistics of a row or a channel, and then its scaling.

use nestrel::prelude::*;

gpu_kernel! {
    pub fn softmax<M, N>(x: &[f32; [M, N]], y: &mut [f32; [M, N]]) {
        for i in 0..M {
            let mut largest = f32::NEG_INFINITY;
            for j in 0..N {
                largest = largest.max(x[[i, j]]);
            }
            let mut total = 0.0;
            for j in 0..N {
                total += (x[[i, j]] - largest).exp();
            }
            for j in 0..N {
                y[[i, j]] = (x[[i, j]] - largest).exp() / total;
            }
        }
    }

    fn softmax_of_row<N>(x: &[f32; N], y: &mut [f32; N]) {
        let mut largest = x[0];
        for j in 1..N {
            if x[j] > largest {
                largest = x[j];
            }
        }
        let mut total = 0.0;
        for j in 0..N {
            y[j] = (x[j] - largest).exp();
            total += y[j];
        }
        for j in 0..N {
            y[j] /= total;
        }
    }

    /// Keeps the exponentials in `y`, and divides them there.
    pub fn softmax_in_output<M, N>(x: &[f32; [M, N]], y: &mut [f32; [M, N]]) {
        for i in 0..M {
            softmax_of_row(&x[i], &mut y[i]);
        }
    }

    pub fn batch_norm<N, C, H, W>(
        x: &[f32; [N, C, H, W]],
        weight: &[f32; C],
        bias: &[f32; C],
        y: &mut [f32; [N, C, H, W]],
    ) {
        let count = (N * H * W) as f32;
        for c in 0..C {
            let mut total = 0.0;
            for n in 0..N {
                for i in 0..H {
                    for j in 0..W {
                        total += x[[n, c, i, j]];
                    }
                }
            }
            let mean = total / count;
            let mut squares = 0.0;
            for n in 0..N {
                for i in 0..H {
                    for j in 0..W {
                        let d = x[[n, c, i, j]] - mean;
                        squares += d * d;
                    }
                }
            }
            let scale = weight[c] / (squares / count + 1e-5).sqrt();
            for n in 0..N {
                for i in 0..H {
                    for j in 0..W {
                        y[[n, c, i, j]] = (x[[n, c, i, j]] - mean) * scale + bias[c];
                    }
                }
            }
        }
    }

    /// Goes through memory in order, with the sums of every channel in arrays.
    pub fn batch_norm_by_moments<N, C, H, W>(
        x: &[f32; [N, C, H, W]],
        weight: &[f32; C],
        bias: &[f32; C],
        y: &mut [f32; [N, C, H, W]],
    ) {
        let mut total = [0.0f32; C];
        let mut squares = [0.0f32; C];
        for n in 0..N {
            for c in 0..C {
                for i in 0..H {
                    for j in 0..W {
                        let v = x[[n, c, i, j]];
                        total[c] += v;
                        squares[c] += v * v;
                    }
                }
            }
        }
        let count = (N * H * W) as f32;
        for n in 0..N {
            for c in 0..C {
                let mean = total[c] / count;
                let deviation = (squares[c] / count - mean * mean + 1e-5).sqrt();
                for i in 0..H {
                    for j in 0..W {
                        y[[n, c, i, j]] =
                            weight[c] * (x[[n, c, i, j]] - mean) / deviation + bias[c];
                    }
                }
            }
        }
    }
}
