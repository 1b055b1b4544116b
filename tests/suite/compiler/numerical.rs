//! Loop nests as numerical codes have them, against the same tokens as plain Rust.

use ndarray::Array2;

use super::numbers;

/// Declares each kernel, and a module `plain` that runs it on `ndarray` arrays and slices.
macro_rules! both {
    ($(fn $name:ident<$($size:ident),+>($($kernel:tt)*) = ($($plain:tt)*) $body:block)*) => {
        nestrel::gpu_kernel! { $(#[strict] fn $name<$($size),+>($($kernel)*) $body)* }

        #[allow(non_snake_case, clippy::all)]
        mod plain {
            type Matrix = ndarray::Array2<f32>;
            $(pub fn $name($($size: usize,)+ $($plain)*) $body)*
        }
    };
}

both! {
    fn lu<N>(a: &mut [f32; [N, N]]) = (a: &mut Matrix) {
        for k in 0..N {
            for i in k + 1..N {
                a[[i, k]] /= a[[k, k]];
                for j in k + 1..N {
                    a[[i, j]] -= a[[i, k]] * a[[k, j]];
                }
            }
        }
    }

    fn pivoted_lu<N>(a: &mut [f32; [N, N]]) = (a: &mut Matrix) {
        for k in 0..N {
            a[[(k * 5 + 2) % N, k]] += 3000.0;
            let mut pivot = k;
            for i in k + 1..N {
                if a[[i, k]].abs() > a[[pivot, k]].abs() {
                    pivot = i;
                }
            }
            for j in 0..N {
                (a[[k, j]], a[[pivot, j]]) = (a[[pivot, j]], a[[k, j]]);
            }
            for i in k + 1..N {
                let factor = a[[i, k]] / a[[k, k]];
                for j in k..N {
                    a[[i, j]] -= factor * a[[k, j]];
                }
            }
        }
    }

    fn cholesky<N>(a: &mut [f32; [N, N]]) = (a: &mut Matrix) {
        for j in 0..N {
            for k in 0..j {
                a[[j, j]] -= a[[j, k]] * a[[j, k]];
            }
            a[[j, j]] = a[[j, j]].sqrt();
            for i in j + 1..N {
                for k in 0..j {
                    a[[i, j]] -= a[[i, k]] * a[[j, k]];
                }
                a[[i, j]] /= a[[j, j]];
            }
        }
    }

    fn floyd_warshall<N>(a: &mut [f32; [N, N]]) = (a: &mut Matrix) {
        for k in 0..N {
            for i in 0..N {
                for j in 0..N {
                    let through = a[[i, k]].abs() + a[[k, j]].abs();
                    if through < a[[i, j]] {
                        a[[i, j]] = through;
                    }
                }
            }
        }
    }

    fn back_substitution<N>(a: &mut [f32; [N, N]]) = (a: &mut Matrix) {
        for i in (1..N).rev() {
            a[[i, 0]] /= a[[i, i]];
            for j in 1..i {
                a[[j, 0]] -= a[[j, i]] * a[[i, 0]];
            }
        }
    }

    fn red_black<N>(a: &mut [f32; [N, N]]) = (a: &mut Matrix) {
        for sweep in 0..4 {
            for i in 1..N - 1 {
                for j in (1 + (i + sweep) % 2..N - 1).step_by(2) {
                    a[[i, j]] = 0.25 * (a[[i - 1, j]] + a[[i + 1, j]] + a[[i, j - 1]] + a[[i, j + 1]]);
                }
            }
        }
    }

    fn transpose_in_place<N>(a: &mut [f32; [N, N]]) = (a: &mut Matrix) {
        for i in 0..N {
            for j in 0..i {
                (a[[i, j]], a[[j, i]]) = (a[[j, i]], a[[i, j]]);
            }
        }
    }

    fn atax<M, N>(a: &[f32; [M, N]], x: &[f32; N], t: &mut [f32; M], y: &mut [f32; N])
        = (a: &Matrix, x: &[f32], t: &mut [f32], y: &mut [f32]) {
        for j in 0..N {
            y[j] = 0.0;
        }
        for i in 0..M {
            t[i] = 0.0;
            for j in 0..N {
                t[i] += a[[i, j]] * x[j];
            }
            for j in 0..N {
                y[j] += a[[i, j]] * t[i];
            }
        }
    }

    fn csr<M, Z>(starts: &[usize; M + 1], columns: &[u32; Z], values: &[f32; Z], x: &[f32; M], y: &mut [f32; M])
        = (starts: &[usize], columns: &[u32], values: &[f32], x: &[f32], y: &mut [f32]) {
        assert!(starts[M] == Z);
        for i in 0..M {
            for at in starts[i]..starts[i + 1] {
                y[i] += values[at] * x[columns[at] as usize];
            }
        }
    }

    fn diffuse<N>(steps: usize, u: &mut [f32; N], v: &mut [f32; N])
        = (steps: usize, u: &mut Vec<f32>, v: &mut Vec<f32>) {
        for _ in 0..steps {
            for i in 1..N - 1 {
                v[i] = 0.5 * u[i] + 0.25 * (u[i - 1] + u[i + 1]);
            }
            std::mem::swap(u, v);
        }
    }
}

fn matrix(m: usize, n: usize) -> Array2<f32> {
    Array2::from_shape_vec([m, n], numbers(m * n, 1)).expect("the length fits the shape")
}

/// Declares a test of each kernel that updates one square matrix, whose diagonal dominates.
macro_rules! in_place {
    ($($name:ident)*) => {
        mod square {
            device_tests! {$(
                fn $name(device) {
                    for n in [1, 7, 66] {
                        let mut found = super::matrix(n, n) + ndarray::Array2::<f32>::eye(n) * 1000.0;
                        let mut expected = found.clone();
                        super::$name(device, &mut found)?;
                        super::plain::$name(n, &mut expected);
                        assert_eq!(found, expected);
                    }
                }
            )*}
        }
    };
}

in_place!(lu pivoted_lu cholesky floyd_warshall back_substitution red_black transpose_in_place);

device_tests! {
    fn a_transposed_product_of_a_product(device) {
        for (m, n) in [(1, 1), (37, 70), (5, 3000)] {
            let (a, x, mut found) = (matrix(m, n), numbers(n, 2), (numbers(m, 3), numbers(n, 4)));
            let mut expected = found.clone();
            atax(device, &a, &x, &mut found.0, &mut found.1)?;
            plain::atax(m, n, &a, &x, &mut expected.0, &mut expected.1);
            assert_eq!(found, expected);
        }
    }

    fn a_sparse_product_with_empty_rows(device) {
        let (m, mut starts) = (3000, vec![0]);
        (0..m).for_each(|i| starts.push(starts[i] + i * i % 7));
        let columns: Vec<_> = (0..starts[m]).map(|at| (at * 31 % m) as u32).collect();
        let (values, x, mut found) = (numbers(starts[m], 1), numbers(m, 2), numbers(m, 3));
        let mut expected = found.clone();
        csr(device, &starts, &columns, &values, &x, &mut found)?;
        plain::csr(m, starts[m], &starts, &columns, &values, &x, &mut expected);
        assert_eq!(found, expected);
    }

    fn a_time_loop_that_swaps_its_arrays(device) {
        for (n, steps) in [(2, 3), (50, 0), (50, 5), (30_001, 4), (30_001, 3)] {
            let mut found = (numbers(n, 1), numbers(n, 2));
            let mut expected = found.clone();
            diffuse(device, steps, &mut found.0, &mut found.1)?;
            plain::diffuse(n, steps, &mut expected.0, &mut expected.1);
            assert!(found == expected, "{steps} steps over {n}");
        }
    }
}
