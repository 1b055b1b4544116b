//! Attributes, which leave the meaning alone, and the attribute form of a kernel.

use ndarray::Array2;
use nestrel::ErrorKind;
use nestrel::prelude::*;

use super::fails;

const TILE: usize = 32;

/// Transposes through shared memory.
#[nestrel::kernel]
#[parallel]
fn transpose<M, N>(a: &[f32; [M, N]], b: &mut [f32; [N, M]]) {
    #[blocks]
    for bi in (0..M).step_by(TILE) {
        #[blocks]
        for bj in (0..N).step_by(TILE) {
            #[shared]
            let mut tile = [0.0f32; [TILE, TILE + 1]];
            #[threads]
            for i in 0..TILE {
                #[threads]
                for j in 0..TILE {
                    if bi + i < M && bj + j < N {
                        tile[[i, j]] = a[[bi + i, bj + j]];
                    }
                }
            }
            #[threads]
            for j in 0..TILE {
                #[threads]
                for i in 0..TILE {
                    if bi + i < M && bj + j < N {
                        b[[bj + j, bi + i]] = tile[[i, j]];
                    }
                }
            }
        }
    }
}

#[nestrel::kernel]
#[deterministic]
#[fast_math]
#[tf32]
fn hinted<M, N>(y: &mut [u32; [M, N]]) {
    #[global]
    let mut steps = [3; N];
    #[serial]
    for j in 1..N {
        steps[j] += steps[j - 1];
    }
    #[parallel]
    #[tile(4, TILE)]
    for i in 0..M {
        for j in 0..N {
            #[private]
            let mut digits = [0; 4];
            #[unroll]
            for k in 0..4 {
                if k > i {
                    break;
                }
                digits[k] = steps[j];
            }
            y[[i, j]] = digits[0] + digits[1] + digits[2] + digits[3];
        }
    }
}

gpu_kernel! {
    fn sum<T: Float, N>(x: &[T; N]) -> T {
        let mut sum = 0.0;
        for i in 0..N {
            sum += x[i] * x[i] - x[i];
        }
        sum
    }

    #[strict]
    fn strict_sum<T: Float, N>(x: &[T; N]) -> T {
        sum(x)
    }

    fn parallel_search<N>(x: &[i32; N]) -> usize {
        #[parallel]
        for i in 0..N {
            if x[i] == 0 {
                return i;
            }
        }
        N
    }
}

fn check_strict<T: Float>(device: &Device, from: fn(f32) -> T) -> nestrel::Result<()> {
    let x: Vec<_> = (0..3000).map(|i| from((i * 7 % 113) as f32 / 37.0)).collect();
    assert_eq!(strict_sum(device, &x)?, x.iter().fold(T::ZERO, |sum, &x| sum + (x * x - x)));
    Ok(())
}

device_tests! {
    fn shared_tiles_with_an_odd_tail(device) {
        let a = Array2::from_shape_fn([45, 71], |(i, j)| (i * 100 + j) as f32);
        let mut b = Array2::zeros([71, 45]);
        transpose(device, &a, &mut b)?;
        assert_eq!(b, a.t());
    }

    fn hints_keep_the_meaning(device) {
        let mut y = Array2::zeros([9, 50]);
        hinted(device, &mut y)?;
        assert_eq!(y, Array2::from_shape_fn([9, 50], |(i, j)| (3 * (j + 1) * (i + 1).min(4)) as u32));
    }

    fn strict_rounds_every_operation_in_callees_too(device) {
        check_strict(device, |x| x)?;
        check_strict(device, f16::from_f32)?;
        check_strict(device, bf16::from_f32)?;
    }

    fn a_loop_with_an_exit_cannot_be_parallel(device) {
        fails(parallel_search(device, &[1, 0]), ErrorKind::Compile, "cannot be parallel");
    }
}
