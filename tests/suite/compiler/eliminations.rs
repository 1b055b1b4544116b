//! Nests that take many pivots at a time, and some that just may not, against the same tokens as plain Rust.

use ndarray::Array2;

use super::{numbers, on_gpu};

/// Declares kernels that change two matrices, a module `plain` that runs them on `ndarray` arrays, and tests.
macro_rules! eliminations {
    ($($is_tiled:literal fn $name:ident<$n:ident>($a:ident, $b:ident) $body:block)*) => {
        nestrel::gpu_kernel! {
            $(#[strict] #[allow(unused_variables)] pub fn $name<$n>($a: &mut [f64; [$n, $n]], $b: &mut [f64; [$n, $n]]) $body)*
        }

        #[allow(non_snake_case, unused_variables, clippy::all)]
        mod plain {
            $(pub fn $name($n: usize, $a: &mut ndarray::Array2<f64>, $b: &mut ndarray::Array2<f64>) $body)*
        }

        pub fn kernels() -> Vec<nestrel::Kernel> {
            vec![$($name::kernel()),*]
        }

        mod exact {
            device_tests! {$(
                fn $name(device) {
                    let explanation = super::on_gpu(&super::$name::kernel(), &[("N", 2000)])?;
                    let is_tiled = explanation.to_string().contains("`pivots`");
                    assert_eq!(is_tiled, $is_tiled, "{explanation}");
                    let n = if $is_tiled { 139 } else { 40 };
                    let (mut a, mut b) = (super::matrix(n, 1), super::matrix(n, 2));
                    let mut wanted = (a.clone(), b.clone());
                    super::$name(device, &mut a, &mut b)?;
                    super::plain::$name(n, &mut wanted.0, &mut wanted.1);
                    assert!(wanted.0.iter().chain(&wanted.1).all(|it| !it.is_nan()));
                    assert!((a, b) == wanted);
                }
            )*}
        }
    };
}

/// Its diagonal dominates, and a few of its cycles are negative.
fn matrix(n: usize, seed: usize) -> Array2<f64> {
    let values = numbers(n * n, seed);
    Array2::from_shape_fn([n, n], |(i, j)| {
        f64::from(values[i * n + j]) + if i == j { 3000.0 } else { 7.5 }
    })
}

eliminations! {
    true fn lu_by_pivots<N>(a, b) {
        for k in 0..N {
            for i in k + 1..N {
                let factor = a[[i, k]] / a[[k, k]];
                a[[i, k]] = factor;
                for j in k + 1..N {
                    a[[i, j]] -= factor * a[[k, j]];
                }
            }
        }
    }

    true fn lu_by_rows<N>(a, b) {
        for i in 0..N {
            for k in 0..i {
                a[[i, k]] /= a[[k, k]];
                for j in k + 1..N {
                    a[[i, j]] -= a[[i, k]] * a[[k, j]];
                }
            }
        }
    }

    true fn lu_by_elements<N>(a, b) {
        for i in 0..N {
            for j in 0..N {
                let mut rest = a[[i, j]];
                for k in 0..i.min(j) {
                    rest -= a[[i, k]] * a[[k, j]];
                }
                a[[i, j]] = if j < i { rest / a[[j, j]] } else { rest };
            }
        }
    }

    true fn cholesky_by_rows<N>(a, l) {
        for i in 0..N {
            for j in 0..=i {
                let mut sum = 0.0;
                for k in 0..j {
                    sum += l[[i, k]] * l[[j, k]];
                }
                if i == j {
                    l[[i, j]] = (a[[i, i]] - sum).sqrt();
                } else {
                    l[[i, j]] = (a[[i, j]] - sum) / l[[j, j]];
                }
            }
        }
    }

    true fn cholesky_by_pivots<N>(a, b) {
        for k in 0..N {
            a[[k, k]] = a[[k, k]].sqrt();
            for i in k + 1..N {
                a[[i, k]] /= a[[k, k]];
            }
            for i in k + 1..N {
                for j in k + 1..=i {
                    a[[i, j]] -= a[[i, k]] * a[[j, k]];
                }
            }
        }
    }

    true fn forward_substitution<N>(l, x) {
        for i in 0..N {
            for j in 0..N {
                for k in 0..i {
                    x[[i, j]] -= l[[i, k]] * x[[k, j]];
                }
                x[[i, j]] /= l[[i, i]];
            }
        }
    }

    true fn paths_with_their_last_stop<N>(length, stop) {
        for k in 0..N {
            for i in 0..N {
                for j in 0..N {
                    if length[[i, k]] + length[[k, j]] < length[[i, j]] {
                        length[[i, j]] = length[[i, k]] + length[[k, j]];
                        stop[[i, j]] = k as f64;
                    }
                }
            }
        }
    }

    true fn paths_that_skip_rows<N>(length, b) {
        for k in 0..N {
            for i in 0..N {
                let first = length[[i, k]];
                if first < 12.0 {
                    for j in 0..N {
                        length[[i, j]] = length[[i, j]].min(first + length[[k, j]]);
                    }
                }
            }
        }
    }

    false fn paths_with_the_stops_inside<N>(length, b) {
        for i in 0..N {
            for j in 0..N {
                for k in 0..N {
                    length[[i, j]] = length[[i, j]].min(length[[i, k]] + length[[k, j]]);
                }
            }
        }
    }

    false fn sums_that_go_backwards<N>(a, b) {
        for i in 0..N {
            for j in 0..i {
                for k in (0..j).rev() {
                    a[[i, j]] -= a[[i, k]] * a[[k, j]];
                }
                a[[i, j]] /= a[[j, j]];
            }
        }
    }

    false fn a_pivot_that_is_read_too_early<N>(a, b) {
        for i in 0..N {
            for j in 0..N {
                for k in 0..i.min(j) {
                    a[[i, j]] -= a[[i, k]] * a[[k, j]];
                }
                a[[i, j]] /= a[[j, j]];
            }
        }
    }
}
