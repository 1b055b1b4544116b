//! The kernels that are timed, in textbook loops with no mapping attributes.
//!
//! Where a kernel has two element types, it stores `T` and computes in `A`.

pub mod narrow;
pub mod products;
pub mod swapped;
pub mod wide;

use nestrel::prelude::*;

pub const BINS: usize = 256;

gpu_kernel! {
    pub fn copy<T: Float, N>(x: &[T; N], y: &mut [T; N]) {
        for i in 0..N {
            y[i] = x[i];
        }
    }

    pub fn saxpy<T: Float, N>(a: T, x: &[T; N], y: &mut [T; N]) {
        for i in 0..N {
            y[i] += a * x[i];
        }
    }

    pub fn threshold<T: Float, C, H, W>(x: &[T; [C, H, W]], level: &[T; 1], y: &mut [T; [C, H, W]]) {
        for c in 0..C {
            for i in 0..H {
                for j in 0..W {
                    let v = x[[c, i, j]];
                    y[[c, i, j]] = if v > level[0] { v } else { 0.0 };
                }
            }
        }
    }

    pub fn gelu<T: Float>(x: T) -> T {
        0.5 * x * (1.0 + (0.797_884_560_802_865_4 * (x + 0.044_715 * x * x * x)).tanh())
    }

    pub fn bias_gelu<T: Float, A: Float, M, N>(x: &[T; [M, N]], bias: &[T; N], y: &mut [T; [M, N]]) {
        for i in 0..M {
            for j in 0..N {
                y[[i, j]] = gelu(x[[i, j]] as A + bias[j] as A) as T;
            }
        }
    }

    pub fn transpose<T: Float, M, N>(x: &[T; [M, N]], y: &mut [T; [N, M]]) {
        for i in 0..M {
            for j in 0..N {
                y[[j, i]] = x[[i, j]];
            }
        }
    }

    pub fn sum<T: Float, N>(x: &[T; N], y: &mut [T; 1]) {
        let mut total = 0.0;
        for i in 0..N {
            total += x[i];
        }
        y[0] = total;
    }

    pub fn column_sum<T: Float, M, N>(x: &[T; [M, N]], y: &mut [T; N]) {
        for j in 0..N {
            let mut total = 0.0;
            for i in 0..M {
                total += x[[i, j]];
            }
            y[j] = total;
        }
    }

    pub fn softmax<T: Float, M, N>(x: &[T; [M, N]], y: &mut [T; [M, N]]) {
        for i in 0..M {
            let mut largest = T::NEG_INFINITY;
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

    pub fn layernorm<T: Float, A: Float, M, N>(
        x: &[T; [M, N]],
        weight: &[T; N],
        bias: &[T; N],
        y: &mut [T; [M, N]],
    ) {
        for i in 0..M {
            let mut total = A::ZERO;
            for j in 0..N {
                total += x[[i, j]] as A;
            }
            let mean = total / N as A;
            let mut squares = A::ZERO;
            for j in 0..N {
                let d = x[[i, j]] as A - mean;
                squares += d * d;
            }
            let scale = (squares / N as A + 1e-5).rsqrt();
            for j in 0..N {
                y[[i, j]] = ((x[[i, j]] as A - mean) * scale * weight[j] as A + bias[j] as A) as T;
            }
        }
    }

    /// One five-point step. The edge of `y` keeps its values.
    pub fn jacobi<T: Float, M, N>(x: &[T; [M, N]], y: &mut [T; [M, N]]) {
        for i in 1..M - 1 {
            for j in 1..N - 1 {
                y[[i, j]] = 0.25 * (x[[i - 1, j]] + x[[i + 1, j]] + x[[i, j - 1]] + x[[i, j + 1]]);
            }
        }
    }

    pub fn jacobi_interior<T: Float, M, N>(x: &[T; [M, N]], y: &mut [T; [M - 2, N - 2]]) {
        for i in 1..M - 1 {
            for j in 1..N - 1 {
                y[[i - 1, j - 1]] = 0.25 * (x[[i - 1, j]] + x[[i + 1, j]] + x[[i, j - 1]] + x[[i, j + 1]]);
            }
        }
    }

    pub fn jacobi_steps<T: Float, M, N>(steps: usize, x: &[T; [M, N]], y: &mut [T; [M, N]]) {
        y.copy_from(x);
        let mut next = *x;
        for _ in 0..steps {
            jacobi(y, &mut next);
            std::mem::swap(y, &mut next);
        }
    }

    /// A 3×3 box, along the rows and then along the columns.
    pub fn blur<T: Float, M, N>(x: &[T; [M, N]], y: &mut [T; [M - 2, N - 2]]) {
        let mut across = [T::ZERO; [M, N - 2]];
        for i in 0..M {
            for j in 0..N - 2 {
                across[[i, j]] = (x[[i, j]] + x[[i, j + 1]] + x[[i, j + 2]]) / 3.0;
            }
        }
        for i in 0..M - 2 {
            for j in 0..N - 2 {
                y[[i, j]] = (across[[i, j]] + across[[i + 1, j]] + across[[i + 2, j]]) / 3.0;
            }
        }
    }

    /// The softened acceleration that body `j` gives to body `i`.
    pub fn pull<T: Float, N>(at: &[T; [3, N]], mass: &[T; N], i: usize, j: usize) -> (T, T, T) {
        let dx = at[[0, j]] - at[[0, i]];
        let dy = at[[1, j]] - at[[1, i]];
        let dz = at[[2, j]] - at[[2, i]];
        let inverse = (dx * dx + dy * dy + dz * dz + 0.01).rsqrt();
        let strength = mass[j] * inverse * inverse * inverse;
        (dx * strength, dy * strength, dz * strength)
    }

    #[fast_math]
    pub fn nbody<T: Float, N>(at: &[T; [3, N]], mass: &[T; N], acceleration: &mut [T; [3, N]]) {
        for i in 0..N {
            let (mut ax, mut ay, mut az) = (T::ZERO, T::ZERO, T::ZERO);
            for j in 0..N {
                let (x, y, z) = pull(at, mass, i, j);
                ax += x;
                ay += y;
                az += z;
            }
            acceleration[[0, i]] = ax;
            acceleration[[1, i]] = ay;
            acceleration[[2, i]] = az;
        }
    }

    pub fn prefix_sum<T: Float, N>(x: &[T; N], y: &mut [T; N]) {
        let mut total = 0.0;
        for i in 0..N {
            total += x[i];
            y[i] = total;
        }
    }

    /// Counts the values in even bins over -1..1.
    pub fn histogram<T: Float, N>(x: &[T; N], counts: &mut [u32; BINS]) {
        counts.fill(0);
        for i in 0..N {
            let bin = ((x[i] + 1.0) * (BINS / 2) as T) as usize;
            counts[bin.min(BINS - 1)] += 1;
        }
    }

    /// Moves the positive values to the front of `y`, in order.
    pub fn compaction<T: Float, N>(x: &[T; N], y: &mut [T; N], count: &mut [usize; 1]) {
        let mut kept = 0;
        for i in 0..N {
            if x[i] > 0.0 {
                y[kept] = x[i];
                kept += 1;
            }
        }
        count[0] = kept;
    }
}
