//! Files that a release saved. Each holds the kernels below for the CPU, `sm_80` and `sm_90`.
//! Neither the files nor the kernels may ever change.

use nestrel::ErrorKind::OutOfBounds;
use nestrel::prelude::*;

use super::refused;

const VERSION_1: &[u8] = include_bytes!("version-1.nestrel");

static SQUARES: [i32; 4] = [0, 1, 4, 9];

gpu_kernel! {
    fn sum_of_squares<N>(roots: &[u32; N]) -> i32 {
        let mut sum = 0;
        for i in 0..N {
            sum += SQUARES[roots[i] as usize];
        }
        sum
    }

    fn gram(x: &[f16; [512, 512]], y: &mut [f32; [512, 512]]) {
        for i in 0..512 {
            for j in 0..512 {
                let mut sum = 0.0;
                for k in 0..512 {
                    sum += x[[i, k]] as f32 * x[[j, k]] as f32;
                }
                y[[i, j]] = sum;
            }
        }
    }
}

device_tests! {
    ["cpu", "cuda"]

    fn version_1_runs_without_compiling(device) {
        let device = device.new_stream()?;
        device.load_bytes(VERSION_1)?;
        assert_eq!(sum_of_squares(&device, &[3, 1, 2].repeat(10_000))?, 140_000);
        refused(sum_of_squares(&device, &[1, 4]), OutOfBounds, &["index 4"]);

        let x: Vec<_> = (0..512 * 512).map(|at| f16::from((at / 512 % 5) as u8)).collect();
        let mut y = vec![0.0; x.len()];
        gram(&device, &x.shaped([512, 512])?, &mut y.shaped_mut([512, 512])?)?;
        assert!(y.iter().enumerate().all(|(at, &y)| y == (at / 512 % 5 * (at % 512 % 5) * 512) as f32));
        assert_eq!(device.counters().compilations + device.counters().cache_hits, 0);
    }
}
