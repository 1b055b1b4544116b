//! What other compilers write today.

use nestrel::ndarray::{Array2, Array3, Array5, ArrayD, Axis};
use nestrel::{Arg, ErrorKind, Kernel};

use super::files::refusal;
use super::{entry, numbers};

const SOURCE: &str = include_str!("kernels/producers.mlir");

fn flat<T: Copy>(array: ArrayD<T>) -> Vec<T> {
    array.iter().copied().collect()
}

device_tests! {
    fn tosa_runs(device) {
        let x = ArrayD::from_shape_vec(&[1, 5, 5, 1][..], numbers(25))?.mapv(|it| it as f32);
        let results = entry(SOURCE, "tosa")?.call(device, &mut [Arg::array_dyn(&x)])?;
        let at = |i: usize, j: usize| x[[0, i, j, 0]];
        let map = |i, j| (0.5 + at(i, j) - 2.0 * at(i, j + 1) + 3.0 * at(i + 1, j) + at(i + 1, j + 1)).clamp(0.0, 150.0);
        let pooled = Array2::from_shape_fn([2, 2], |(i, j)| (0..4).map(|t| map(2 * i + t / 2, 2 * j + t % 2)).fold(0.0, f32::max));
        let product = pooled.dot(&pooled.t());
        assert_eq!(flat(results.array::<f32>(1)?), product.sum_axis(Axis(1)).to_vec());
        assert_eq!(flat(results.array::<f32>(0)?), flat(product.into_dyn()));

        let y = entry(SOURCE, "quantised")?.call(device, &mut [Arg::array(&[-7, 0, 5, 8, 1000])])?;
        assert_eq!(flat(y.array::<i8>(0)?), [0, 3, 6, 7, 127]);
    }

    fn tensors_are_packed_and_unpacked(device) {
        let x = Array3::from_shape_vec([5, 3, 7], numbers(105))?;
        let results = entry(SOURCE, "packed")?.call(device, &mut [Arg::array(&x)])?;
        let packed = Array5::from_shape_fn([2, 3, 3, 4, 2], |(k, i, j, p, q)| *x.get([2 * i + q, j, 4 * k + p]).unwrap_or(&99));
        assert_eq!(results.array::<i32>(0)?, packed.into_dyn());
        assert_eq!(results.array::<i32>(1)?, (&x * 2).into_dyn());

        let (kernel, x) = (entry(SOURCE, "packed_as_asked")?, numbers(12));
        let pack = |tiles: i64| kernel.call(device, &mut [Arg::array(&x), Arg::scalar(tiles), Arg::scalar(4i64)]);
        assert_eq!(flat(pack(3)?.array::<i32>(0)?), x);
        assert_eq!(pack(4).unwrap_err().kind(), ErrorKind::OutOfBounds);
    }

    fn unsigned_tensors_are_cast(device) {
        let kernel = Kernel::from_mlir(include_str!("cases/unsigned_tensor_cast.mlir"))?;
        assert_eq!(flat(kernel.call(device, &mut [Arg::array(&[1u8, 100, 128, 255])])?.array::<u8>(0)?), [2, 200, 0, 254]);
    }

    fn the_functions_of_onnx_mlir(device) {
        let (x, atan) = (2.5f32, Kernel::from_mlir(include_str!("cases/onnx_scalar_math.mlir"))?);
        assert!((atan.call(device, &mut [Arg::scalar(x)])?.scalar::<f32>(0)? - x.atan()).abs() < 1e-6);
        let results = entry(SOURCE, "onnx")?.call(device, &mut [Arg::scalar(x)])?;
        for (position, expected) in [x.asinh(), x.tan(), 2.0].into_iter().enumerate() {
            assert!((results.scalar::<f32>(position)? - expected).abs() < 1e-6, "{position}");
        }
        assert!(!results.scalar::<bool>(3)?);
    }
}

host_tests! {
    fn a_foreign_file_is_told_what_it_is() {
        let function = |ty: &str, op: &str| format!("func.func @main(%x: {ty}) -> {ty} {{\n%y = {op}\nreturn %y : {ty}\n}}");
        let (tensor, torch) = ("tensor<4xf32>", "!torch.vtensor<[4],f32>");
        let generic = |ty, name| function(ty, &format!("\"{name}\"(%x) : ({ty}) -> {ty}"));
        for (source, words) in [
            (function(tensor, "stablehlo.add %x, %x : tensor<4xf32>"), "f.mlir:2: `stablehlo.add` is not supported: this is StableHLO"),
            (generic(tensor, "stablehlo.tanh"), "f.mlir:2: `stablehlo.tanh` is not supported: this is StableHLO"),
            (generic(tensor, "mhlo.tanh"), "--stablehlo-legalize-to-linalg"),
            (function(torch, &format!("torch.aten.relu %x : {torch} -> {torch}")), "linalg-on-tensors"),
            (generic(torch, "torch.aten.relu"), "linalg-on-tensors"),
            (generic(tensor, "onnx.Relu"), "--EmitMLIR"),
            ("util.func public @main() { util.return }".into(), "f.mlir:1: `util.func` is not supported: this is a stage of IREE"),
            (function(tensor, "flow.tensor.clone %x : tensor<4xf32>"), "IREE"),
            (include_str!("cases/old_tosa.mlir").into(), "f.mlir:2: this `tosa.const` is not of TOSA 1.0"),
            (function(tensor, "tosa.reshape %x {new_shape = array<i64: 4>} : (tensor<4xf32>) -> tensor<4xf32>"), "older TOSA"),
            (include_str!("cases/typed_pointer_printf.mlir").into(), "f.mlir:1: this file has typed pointers"),
        ] {
            let message = refusal(&source);
            assert!(message.contains(words), "{message:?} for {words:?}");
        }
        let mistaken = "module attributes {mhlo.num_replicas = 1 : i32, torch.debug_module_name = \"net\"} { func.func @main() { %y = arith.addf %z, %z : f32 return } }";
        assert!(refusal(mistaken).contains("undeclared"));
    }
}
