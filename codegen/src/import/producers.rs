//! Says what a file of another compiler is, and how to lower it.

use std::sync::LazyLock;

use regex_lite::Regex;

const STABLEHLO: &str = "this is StableHLO, as JAX and XLA write it; lower it to linalg first, with \
    `stablehlo-opt --stablehlo-legalize-to-linalg`";
const TORCH: &str = "this is torch-mlir's own dialect; export with `output_type=\"linalg-on-tensors\"`, or \
    run `torch-mlir-opt --torch-backend-to-linalg-on-tensors-backend-pipeline`";
const IREE: &str = "this is a stage of IREE's compiler; take the linalg or TOSA that went into it, with a \
    `func.func` on tensors";
const ONNX: &str =
    "this is ONNX in onnx-mlir's dialect; lower it to loops with `onnx-mlir --EmitMLIR`";

/// What to say of a file in place of `message`, if that is about one of these dialects.
pub fn foreign(message: &str) -> Option<String> {
    static NAME: LazyLock<Regex> = LazyLock::new(|| {
        let dialects =
            r"stablehlo|[mcv]hlo|torch|torch_c|tm_tensor|flow|hal|stream|util|vm|iree\w*|onnx";
        Regex::new(&format!(r"(?:^`|op '|op `|type `|dialect ')(!?({dialects})(?:\.[\w.]+|'))"))
            .expect("it is valid")
    });
    let found = NAME.captures(message)?;
    let advice = match &found[2] {
        name if name.ends_with("hlo") => STABLEHLO,
        "torch" | "torch_c" | "tm_tensor" => TORCH,
        "onnx" => ONNX,
        _ => IREE,
    };
    Some(format!("`{}` is not supported: {advice}", found[1].trim_end_matches('\'')))
}

/// What to say of a file that MLIR rejects at `line`, if that is in a form which MLIR has dropped.
pub fn outdated(line: &str) -> Option<String> {
    static FORM: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"!llvm\.ptr<\s*[^\d\s]|\btosa\.\w+").expect("it is valid"));
    Some(match FORM.find(line)?.as_str() {
        name if name.starts_with("tosa") => format!(
            "this `{name}` is not of TOSA 1.0, so the file is probably of an older TOSA; export it again \
             with a newer tool, or lower it with `--tosa-to-linalg-pipeline --tosa-to-arith --tosa-to-tensor` \
             of the `mlir-opt` that goes with it"
        ),
        _ => "this file has typed pointers, which ended with MLIR 17, and the `llvm` dialect is too low to \
              schedule; take the file from before its lowering, and print with `vector.print` or `gpu.printf`"
            .into(),
    })
}
