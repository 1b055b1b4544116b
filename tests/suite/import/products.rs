//! Linalg's contractions become matrix products.

use nestrel::Arg;
use nestrel::prelude::*;

use super::{entry, numbers, on_gpu, product};
use crate::compiler::products_in;

const SOURCE: &str = include_str!("kernels/products.mlir");

device_tests! {
    fn a_matmul_adds_to_its_output(device) {
        let sizes @ [m, l, n] = [130, 600, 67];
        let floats = |values: &[i32]| Vec::from_iter(values.iter().map(|&value| value as f32));
        let (a, b, mut c) = (floats(&numbers(m * l)), floats(&numbers(l * n)), vec![1.0f32; m * n]);
        entry(SOURCE, "matmul")?.call(device, &mut [Arg::array(&a.shaped([m, l])?), Arg::array(&b.shaped([l, n])?), Arg::array_mut(&mut c.shaped_mut([m, n])?)])?;
        let expected = floats(&product(&numbers(m * l), &numbers(l * n), sizes));
        assert!(c.iter().zip(expected).all(|(found, product)| *found == product + 1.0));
    }
}

host_tests! {
    fn each_is_one_product() {
        let square = ["arg0_0", "arg0_1", "arg1_0", "arg1_1", "arg2_0", "arg2_1"].map(|size| (size, 2048));
        let cases = [
            ("matmul", &square[..], "in registers"),
            ("halves", &[], "tensor cores"),
            ("batches", &[], "tensor cores"),
            ("channels_first", &[], "in registers"),
            ("channels_last", &[], "tensor cores"),
        ];
        for (name, sizes, unit) in cases {
            let explanation = on_gpu(&entry(SOURCE, name)?, sizes)?;
            let is_alone = explanation.parallel_loops().len() == 1;
            assert!(is_alone && products_in(&explanation) == 1 && explanation.to_string().contains(unit), "{explanation}");
        }
    }
}
