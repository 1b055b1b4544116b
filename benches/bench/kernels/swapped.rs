//! The first group with its loops in the other order. A kernel of one loop gets a matrix to walk
//! by columns.

use nestrel::prelude::*;

use super::{gelu, pull};

gpu_kernel! {
    pub fn copy<T: Float, M, N>(x: &[T; [M, N]], y: &mut [T; [M, N]]) {
        for j in 0..N {
            for i in 0..M {
                y[[i, j]] = x[[i, j]];
            }
        }
    }

    pub fn saxpy<T: Float, M, N>(a: T, x: &[T; [M, N]], y: &mut [T; [M, N]]) {
        for j in 0..N {
            for i in 0..M {
                y[[i, j]] += a * x[[i, j]];
            }
        }
    }

    pub fn threshold<T: Float, C, H, W>(x: &[T; [C, H, W]], level: &[T; 1], y: &mut [T; [C, H, W]]) {
        for j in 0..W {
            for i in 0..H {
                for c in 0..C {
                    let v = x[[c, i, j]];
                    y[[c, i, j]] = if v > level[0] { v } else { 0.0 };
                }
            }
        }
    }

    pub fn bias_gelu<T: Float, A: Float, M, N>(x: &[T; [M, N]], bias: &[T; N], y: &mut [T; [M, N]]) {
        for j in 0..N {
            for i in 0..M {
                y[[i, j]] = gelu(x[[i, j]] as A + bias[j] as A) as T;
            }
        }
    }

    pub fn transpose<T: Float, M, N>(x: &[T; [M, N]], y: &mut [T; [N, M]]) {
        for j in 0..N {
            for i in 0..M {
                y[[j, i]] = x[[i, j]];
            }
        }
    }

    pub fn sum<T: Float, M, N>(x: &[T; [M, N]], y: &mut [T; 1]) {
        let mut total = 0.0;
        for j in 0..N {
            for i in 0..M {
                total += x[[i, j]];
            }
        }
        y[0] = total;
    }

    pub fn column_sum<T: Float, M, N>(x: &[T; [M, N]], y: &mut [T; N]) {
        y.fill(0.0);
        for i in 0..M {
            for j in 0..N {
                y[j] += x[[i, j]];
            }
        }
    }

    pub fn softmax<T: Float, M, N>(x: &[T; [M, N]], y: &mut [T; [M, N]]) {
        let mut largest = [T::NEG_INFINITY; M];
        for j in 0..N {
            for i in 0..M {
                largest[i] = largest[i].max(x[[i, j]]);
            }
        }
        let mut total = [T::ZERO; M];
        for j in 0..N {
            for i in 0..M {
                total[i] += (x[[i, j]] - largest[i]).exp();
            }
        }
        for j in 0..N {
            for i in 0..M {
                y[[i, j]] = (x[[i, j]] - largest[i]).exp() / total[i];
            }
        }
    }

    pub fn layernorm<T: Float, A: Float, M, N>(
        x: &[T; [M, N]],
        weight: &[T; N],
        bias: &[T; N],
        y: &mut [T; [M, N]],
    ) {
        let mut total = [A::ZERO; M];
        for j in 0..N {
            for i in 0..M {
                total[i] += x[[i, j]] as A;
            }
        }
        let mut squares = [A::ZERO; M];
        for j in 0..N {
            for i in 0..M {
                let d = x[[i, j]] as A - total[i] / N as A;
                squares[i] += d * d;
            }
        }
        for j in 0..N {
            for i in 0..M {
                let d = x[[i, j]] as A - total[i] / N as A;
                let scale = (squares[i] / N as A + 1e-5).rsqrt();
                y[[i, j]] = (d * scale * weight[j] as A + bias[j] as A) as T;
            }
        }
    }

    pub fn jacobi<T: Float, M, N>(x: &[T; [M, N]], y: &mut [T; [M, N]]) {
        for j in 1..N - 1 {
            for i in 1..M - 1 {
                y[[i, j]] = 0.25 * (x[[i - 1, j]] + x[[i + 1, j]] + x[[i, j - 1]] + x[[i, j + 1]]);
            }
        }
    }

    pub fn blur<T: Float, M, N>(x: &[T; [M, N]], y: &mut [T; [M - 2, N - 2]]) {
        let mut across = [T::ZERO; [M, N - 2]];
        for j in 0..N - 2 {
            for i in 0..M {
                across[[i, j]] = (x[[i, j]] + x[[i, j + 1]] + x[[i, j + 2]]) / 3.0;
            }
        }
        for j in 0..N - 2 {
            for i in 0..M - 2 {
                y[[i, j]] = (across[[i, j]] + across[[i + 1, j]] + across[[i + 2, j]]) / 3.0;
            }
        }
    }

    #[fast_math]
    pub fn nbody<T: Float, N>(at: &[T; [3, N]], mass: &[T; N], acceleration: &mut [T; [3, N]]) {
        acceleration.fill(0.0);
        for j in 0..N {
            for i in 0..N {
                let (x, y, z) = pull(at, mass, i, j);
                acceleration[[0, i]] += x;
                acceleration[[1, i]] += y;
                acceleration[[2, i]] += z;
            }
        }
    }
}
