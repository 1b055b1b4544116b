//! Tiles, accumulators, results and faults, against plain Rust.

use nestrel::prelude::*;
use nestrel::{Arg, MlirOptions};

use super::{entry, line_of, numbers, on_gpu, product, serial_counters};

pub const SOURCE: &str = include_str!("kernels/loops.mlir");

device_tests! {
    fn tiles_with_ragged_edges(device) {
        let kernel = entry(SOURCE, "tiled")?;
        for sizes @ [m, l, n] in [[1, 1, 1], [7, 5, 3], [23, 11, 2050], [0, 4, 4], [3, 0, 2]] {
            let (a, b, mut c) = (numbers(m * l), numbers(l * n), vec![0; m * n]);
            kernel.call(device, &mut [Arg::array(&a.shaped([m, l])?), Arg::array(&b.shaped([l, n])?), Arg::array_mut(&mut c.shaped_mut([m, n])?)])?;
            assert_eq!(c, product(&a, &b, sizes), "{sizes:?}");
        }
    }

    fn tiles_keep_an_order_that_matters(device) {
        let mut hash = [0i32];
        entry(SOURCE, "ordered_tiles")?.call(device, &mut [Arg::array_mut(&mut hash.shaped_mut([])?)])?;
        let points = (0..64).map(|step| (step / 32 * 4 + step / 4 % 4) * 8 + step / 16 % 2 * 4 + step % 4);
        assert_eq!(hash[0], points.fold(0i32, |hash, point| hash.wrapping_mul(31).wrapping_add(point)));
    }

    fn one_accumulator_for_all_rows(device) {
        let x = numbers(300 * 7);
        let sums = entry(SOURCE, "shared_accumulator")?.call(device, &mut [Arg::array(&x.shaped([300, 7])?)])?;
        assert!(sums.array::<i32>(0)?.into_iter().eq((0..300).map(|at| x[(at % 30 * 10 + at / 30) * 7..][..7].iter().sum::<i32>())));
    }

    fn results_may_be_fresh_repeated_or_views(device) {
        let results = entry(SOURCE, "results")?.call(device, &mut [Arg::array(&[5, 6, 7, 8]), Arg::scalar(3i64)])?;
        for (position, expected) in [&[0, 0, 0][..], &[0, 0, 0], &[6, 8]].into_iter().enumerate() {
            assert_eq!(results.array::<i32>(position)?.as_slice(), Some(expected));
        }
        assert_eq!(results.scalar::<i64>(3)?, 3);
    }

    fn faults_name_their_lines(device) {
        let kernel = entry(SOURCE, "faults")?;
        let call = |at: i64, divisor: i32| kernel.call(device, &mut [Arg::array(&[9, 8, 7, 6]), Arg::scalar(at), Arg::scalar(divisor)]);
        assert_eq!(call(3, -2)?.scalar::<i32>(0)?, -3);
        for (at, divisor, kind, mark, words) in [
            (4, 1, ErrorKind::OutOfBounds, "load", "index 4 is out of bounds on axis 0 of `arg0`, whose extent is 4"),
            (-1, 1, ErrorKind::OutOfBounds, "load", "below zero"),
            (0, 0, ErrorKind::Arithmetic, "division", "division by zero"),
            (0, 3, ErrorKind::Assertion, "assertion", "no {} square"),
        ] {
            let error = call(at, divisor).unwrap_err();
            assert_eq!((error.kind(), error.location()), (kind, Some(("test.mlir", line_of(SOURCE, mark)))));
            assert!(error.to_string().contains(words), "{error}");
        }
    }

    fn corners_of_floats(device) {
        let kernel = entry(SOURCE, "corners")?;
        for (a, b, least, most) in [(0.5f32, 2.0f32, 0.5f32, 2.0f32), (-0.0, 0.0, -0.0, 0.0), (0.0, -0.0, -0.0, 0.0), (f32::INFINITY, 1.0, 1.0, f32::INFINITY), (1e-40, 1.0, 1e-40, 1.0)] {
            let results = kernel.call(device, &mut [Arg::scalar(a), Arg::scalar(b)])?;
            for (position, expected) in [a.clamp(0.25, 1.0), least, most].into_iter().enumerate() {
                assert_eq!(results.scalar::<f32>(position)?.to_bits(), expected.to_bits(), "{position} of {a}, {b}");
            }
            assert_eq!((results.scalar(3)?, results.scalar(4)?), (a.is_infinite(), a.is_normal()));
        }
    }

    fn softmax_leaves_its_tensor_alone(device) {
        let x = [1.0f32, 200.0, -3.0, 2.0, 200.0, 0.5];
        let y = entry(SOURCE, "softmax")?.call(device, &mut [Arg::array(&x.shaped([2, 3])?)])?.array::<f32>(0)?;
        for (at, share) in y.into_iter().enumerate() {
            assert!((share - 1.0 / (1.0 + (x[(at + 3) % 6] - x[at]).exp())).abs() < 1e-6, "{share} at {at}");
        }
    }

    fn strict_floats_round_each_operation(device) {
        let source = "func.func @main(%a: f32, %b: f32) -> f32 {
            %square = arith.mulf %a, %a : f32
            %rest = arith.subf %square, %b : f32
            return %rest : f32
        }";
        let (kernel, a) = (Kernel::from_mlir_with(source, &MlirOptions::default().strict(true))?, 1.000_123f32);
        assert_eq!(kernel.call(device, &mut [Arg::scalar(a), Arg::scalar(a * a)])?.scalar::<f32>(0)?, 0.0);
    }
}

host_tests! {
    fn tiles_are_joined_and_mapped_afresh() {
        let explanation = on_gpu(&entry(SOURCE, "tiled")?, &[])?;
        assert!(explanation.to_string().contains("`%it`, `%jt`: a matrix product"), "{explanation}");
        assert!(!serial_counters(&explanation).contains(&"%k"), "{explanation}");
        assert!(explanation.checks_in_kernels().is_empty(), "{explanation}");
    }

    fn a_shared_accumulator_is_privatised() {
        let explanation = on_gpu(&entry(SOURCE, "shared_accumulator")?, &[])?;
        assert!(serial_counters(&explanation).iter().all(|counter| *counter == "%column"), "{explanation}");
    }
}
