//! Kernels of the DSL give the same results after a trip through the affine stage. Here and in the
//! tests of the language and of random programs, what comes back is scheduled and run on each device.

use nestrel::ndarray::{ArrayD, IxDyn};
use nestrel::prelude::*;
use nestrel::{Arg, Result, Stage};

pub fn reimported(kernel: &Kernel) -> Result<Kernel> {
    Kernel::from_mlir(kernel.emit(&Target::sm_90(), &[], Stage::Affine)?)
}

static TAPS: [f32; 3] = [0.25, 0.5, 0.25];

gpu_kernel! {
    fn softmax<M, N>(x: &[f32; [M, N]], y: &mut [f32; [M, N]]) -> f32 {
        let mut last = 0.0;
        for i in 0..M {
            let mut most = f32::NEG_INFINITY;
            for j in 0..N {
                most = most.max(x[[i, j]]);
            }
            let mut sum = 0.0;
            for j in 0..N {
                sum += (x[[i, j]] - most).exp();
            }
            for j in 0..N {
                y[[i, j]] = (x[[i, j]] - most).exp() / sum;
            }
            last = sum;
        }
        last
    }

    fn blur<M, N>(x: &[f32; [M, N]], y: &mut [f32; [M, N]]) -> f32 {
        let mut rows = [0.0f32; [M, N]];
        for i in 0..M {
            for j in 0..N {
                for k in 0..3 {
                    rows[[i, j]] += TAPS[k] * x[[i, (j + k + N - 1) % N]];
                }
            }
        }
        y.reshape([N * M]).copy_from(&rows.reshape([M * N]));
        rows[[M / 2, N - 1]]
    }

    fn narrow<M, N>(x: &[f32; [M, N]], y: &mut [f32; [M, N]]) -> f32 {
        for i in (0..M).rev() {
            for j in (0..N).step_by(2) {
                let half = x[[i, j]] as f16 * 3.0;
                let hash = (i as u64 + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (j % 61);
                y[[i, j]] = half as f32 + (x[[i, j]] * 90.0) as u8 as f32 + (hash % 1000) as f32;
            }
        }
        (M * N * N / 3) as f32
    }

    fn staged<M, N>(x: &[f32; [M, N]], y: &mut [f32; [M, N]]) -> f32 {
        #[blocks]
        for i in 0..M {
            #[shared]
            let mut row = [0.0f32; 64];
            #[threads]
            for j in 0..N {
                row[j] = x[[i, j]];
            }
            #[threads]
            for j in 0..N {
                y[[i, j]] = row[N - 1 - j];
            }
        }
        0.0
    }
}

device_tests! {
    fn results_and_faults_are_the_same(device) {
        for kernel in [softmax::kernel(), blur::kernel(), narrow::kernel(), staged::kernel()] {
            let imported = reimported(&kernel)?;
            for shape in [[5, 7], [40, 64], [2, 65], [0, 3]] {
                let x = ArrayD::from_shape_fn(IxDyn(&shape), |at| ((at[0] * 7 + at[1] * 3) % 11) as f32 * 0.37 - 1.0);
                let outcomes = [&kernel, &imported].map(|kernel| {
                    let mut y = x.clone();
                    let result = kernel.call(device, &mut [Arg::array_dyn(&x), Arg::array_dyn_mut(&mut y)]);
                    result.and_then(|result| Ok(y.into_iter().chain([result.scalar::<f32>(0)?]).collect::<Vec<_>>()))
                });
                match outcomes {
                    [Ok(a), Ok(b)] => assert!(a.iter().zip(&b).all(|(a, b)| (a - b).abs() <= 1e-5 * a.abs().max(1.0)), "{kernel:?} at {shape:?}"),
                    [a, b] => assert!(a.is_err() && b.is_err(), "{kernel:?} at {shape:?}: {:?}, {:?}", a.err(), b.err()),
                }
            }
        }
    }
}
