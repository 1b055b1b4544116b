//! Hand-written `gpu` kernels, against plain Rust.

use nestrel::prelude::*;
use nestrel::{Arg, ErrorKind};

use super::{entry, line_of, numbers, on_gpu, printed, product, serial_counters};

pub const SOURCE: &str = include_str!("kernels/launches.mlir");

device_tests! {
    fn a_tree_in_workgroup_memory_with_async_copies(device) {
        let kernel = entry(SOURCE, "row_sums")?;
        for rows in [0, 1, 9] {
            let x = numbers(rows * 128);
            let sums = kernel.call(device, &mut [Arg::array(&x.shaped([rows, 128])?)])?.array::<i32>(0)?;
            let expected: Vec<i32> = x.chunks(128).map(|row| row.iter().sum()).collect();
            assert_eq!(sums.as_slice(), Some(&expected[..]));
        }
    }

    fn dynamic_shared_memory_for_any_block_size(device) {
        let kernel = entry(SOURCE, "mirror")?;
        for n in [0, 33, 3000] {
            let mut x = numbers(n);
            let expected: Vec<_> = x.iter().zip(x.iter().rev()).map(|(own, other)| own + 2 * other).collect();
            kernel.call(device, &mut [Arg::array_mut(&mut x)])?;
            assert_eq!(x, expected);
        }
    }

    fn values_live_across_barriers(device) {
        let (a, b, mut c) = (numbers(32 * 48), numbers(48 * 32 + 5).split_off(5), vec![0; 32 * 32]);
        entry(SOURCE, "product")?.call(
            device,
            &mut [Arg::array(&a.shaped([32, 48])?), Arg::array(&b.shaped([48, 32])?), Arg::array_mut(&mut c.shaped_mut([32, 32])?)],
        )?;
        assert_eq!(c, product(&a, &b, [32, 48, 32]));
    }

    fn shuffles_and_reductions(device) {
        let (x, mut out) = (numbers(64), vec![0i32; 640]);
        entry(SOURCE, "exchanges")?.call(device, &mut [Arg::array(&x), Arg::array_mut(&mut out.shaped_mut([10, 64])?)])?;
        for t in 0..64 {
            let (lane, warp) = (t % 32, &x[t / 32 * 32..][..32]);
            let expected = [
                x[t ^ 5],
                x[if lane >= 5 { t - 5 } else { t }],
                x[if lane + 5 < 32 { t + 5 } else { t }],
                warp[5],
                (lane + 5 < 32).into(),
                x.iter().sum(),
                *x.iter().min().unwrap(),
                *warp.iter().max().unwrap(),
                (0..4).map(|member| x[t & !6 | member << 1]).sum(),
                x[t ^ (t / 32)],
            ];
            assert_eq!(std::array::from_fn(|row| out[row * 64 + t]), expected, "thread {t}");
        }
    }

    fn oversized_launches_are_remapped(device) {
        let (mut wide, mut tall) = (numbers(2 * 4096), vec![0; 70_000]);
        let mut expected = wide.clone();
        expected.chunks_mut(4096).for_each(|row| row[1] = row.iter().sum());
        entry(SOURCE, "oversized")?.call(device, &mut [Arg::array_mut(&mut wide.shaped_mut([2, 4096])?), Arg::array_mut(&mut tall)])?;
        assert_eq!(wide, expected);
        assert!(tall.into_iter().eq(0..70_000));
    }

    fn atomics_count_every_thread(device) {
        let (kernel, mut counts) = (entry(SOURCE, "histogram")?, [0i32; 5]);
        let mut keys: Vec<i32> = (0..96).map(|i| i % 5).collect();
        kernel.call(device, &mut [Arg::array(&keys), Arg::array_mut(&mut counts)])?;
        assert_eq!(counts, [20, 19, 19, 19, 19]);
        keys[70] = 5;
        let outcome = kernel.call(device, &mut [Arg::array(&keys), Arg::array_mut(&mut counts)]);
        assert_eq!(outcome.unwrap_err().kind(), ErrorKind::OutOfBounds);
    }

    fn branches_and_async_regions(device) {
        let mut x = [10, 11, 12, 13, 14, 15];
        Kernel::from_mlir(include_str!("kernels/branches.mlir"))?.call(device, &mut [Arg::array_mut(&mut x)])?;
        assert_eq!(x, [14, 0, -2, -2, 10, 11]);
    }

    fn threads_print_in_order(device) {
        let kernel = entry(SOURCE, "greet")?;
        let text = printed(|| kernel.call(device, &mut [Arg::array(&[0.5f32, -2.0])]))?;
        assert_eq!(text, "thread 0 of 002: 0.50%\nthread 1 of 002: -2.00%\n");
    }
}

host_tests! {
    fn blocks_and_threads_stay_parallel() {
        for name in ["product", "row_sums", "mirror"] {
            let explanation = on_gpu(&entry(SOURCE, name)?, &[])?;
            let is_of_the_launch = |counter: &&str| counter.starts_with("block") || counter.starts_with("thread");
            assert!(!serial_counters(&explanation).iter().any(is_of_the_launch), "{explanation}");
        }
    }

    fn a_barrier_that_not_all_threads_reach_is_refused() {
        let error = entry(SOURCE, "divergent").unwrap_err();
        assert_eq!(error.location(), Some(("test.mlir", line_of(SOURCE, "divergent"))), "{error}");
    }
}
