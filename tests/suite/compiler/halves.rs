//! Sums of halves that accumulate in their output, as linalg's do.

use nestrel::prelude::*;

gpu_kernel! {
    fn row_sums<M, N>(x: &[bf16; [M, N]], sums: &mut [bf16; M]) {
        for i in 0..M {
            for j in 0..N { sums[i] += x[[i, j]]; }
        }
    }

    #[strict]
    fn strict_row_sums<M, N>(x: &[bf16; [M, N]], sums: &mut [bf16; M]) {
        for i in 0..M {
            for j in 0..N { sums[i] += x[[i, j]]; }
        }
    }

    fn running_sums<N>(x: &mut [bf16; N], sum: &mut [bf16; 1]) {
        for j in 0..N {
            sum[0] += x[j];
            x[j] = sum[0];
        }
    }
}

// Rounded at every step, a sum of ones stops at 256.
device_tests! {
    fn a_sum_is_rounded_once_unless_it_is_strict(device) {
        let ones = vec![bf16::ONE; 3 * 1000];
        let [mut wide, mut narrow] = [[bf16::from_f32(24.0); 3]; 2];
        row_sums(device, &ones.shaped([3, 1000])?, &mut wide)?;
        strict_row_sums(device, &ones.shaped([3, 1000])?, &mut narrow)?;
        assert_eq!([wide, narrow].map(|sums| sums.map(bf16::to_f32)), [[1024.0; 3], [256.0; 3]]);
    }

    fn a_sum_that_is_stored_on_the_way_keeps_its_steps(device) {
        let (mut x, mut sum) = (vec![bf16::ONE; 200], [bf16::ZERO]);
        running_sums(device, &mut x, &mut sum)?;
        assert!(x.iter().zip(1..).all(|(found, step)| found.to_f32() == step as f32));
        assert_eq!(sum[0].to_f32(), 200.0);
    }
}
