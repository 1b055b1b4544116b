//! Agreement with stock MLIR. Beside each program lies what `mlir-runner` prints for it.

use std::io::Write;
use std::process::{Command, Stdio};

use nestrel::{Device, Kernel, Stage, Target};

use super::{cases, entry, launches, lenet, printed};

/// What lowers the programs for `mlir-runner`.
const TO_LLVM: &str = "--pass-pipeline=builtin.module(convert-elementwise-to-linalg,\
    one-shot-bufferize{bufferize-function-boundaries allow-return-allocs-from-loops},\
    convert-linalg-to-loops,scf-forall-to-for,expand-realloc,memref-expand,affine-expand-index-ops,\
    func.func(lower-vector-mask,lower-vector-multi-reduction),\
    convert-vector-to-scf,expand-strided-metadata,lower-affine,convert-vector-to-scf,\
    convert-scf-to-cf,arith-expand,convert-math-to-funcs,convert-math-to-llvm,convert-math-to-libm,\
    convert-func-to-llvm,convert-vector-to-llvm,convert-to-llvm,reconcile-unrealized-casts)";

pub fn has_tools() -> bool {
    let runs = |tool| Command::new(tool).arg("--version").output().is_ok();
    ["mlir-opt-22", "mlir-runner-22", "llvm-config-22"].into_iter().all(runs)
}

/// What a stock tool writes for `input`.
pub fn tool(name: &str, args: &[&str], input: &[u8]) -> Vec<u8> {
    let mut command = Command::new(name);
    command.args(args).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().expect("the tool starts");
    child.stdin.take().expect("its input is piped").write_all(input).expect("it reads its input");
    let output = child.wait_with_output().expect("it ends");
    assert!(output.status.success(), "{name}: {}", String::from_utf8_lossy(&output.stderr));
    output.stdout
}

fn run_in_stock(source: &str) -> String {
    let folder =
        String::from_utf8_lossy(&tool("llvm-config-22", &["--libdir"], b"")).trim().to_owned();
    let libraries = format!(
        "--shared-libs={folder}/libmlir_runner_utils.so,{folder}/libmlir_c_runner_utils.so"
    );
    let lowered = tool("mlir-opt-22", &[TO_LLVM], source.as_bytes());
    let output = tool("mlir-runner-22", &["--entry-point-result=void", &libraries], &lowered);
    String::from_utf8_lossy(&output).into_owned()
}

/// Compares text exactly, but for addresses and, if `rounds`, the last digits of floats.
fn assert_agrees(found: &str, expected: &str, rounds: bool) {
    let close =
        |a: f64, b: f64| a == b || (a - b).abs() <= 1e-4 * b.abs() || (a.is_nan() && b.is_nan());
    let number = |word: &str| word.trim_end_matches(',').parse().ok().filter(|_| rounds);
    let agree = |(a, b): (&str, &str)| {
        a == b
            || (a.starts_with("0x") && b.starts_with("0x"))
            || number(a).zip(number(b)).is_some_and(|(a, b)| close(a, b))
    };
    assert_eq!(found.lines().count(), expected.lines().count(), "{found}");
    for (line, (found, expected)) in (1..).zip(found.lines().zip(expected.lines())) {
        let (a, b) = (found.split(' '), expected.split(' '));
        assert!(
            a.clone().count() == b.clone().count() && a.zip(b).all(agree),
            "line {line}:\n{found}\n{expected}"
        );
    }
}

macro_rules! programs {
    ($($name:ident)*) => {
        /// Each program's name, source and output.
        const PROGRAMS: &[(&str, &str, &str)] = &[$((
            stringify!($name),
            include_str!(concat!("programs/", stringify!($name), ".mlir")),
            include_str!(concat!("programs/", stringify!($name), ".out")),
        )),*];

        device_tests! {$(
            fn $name(device) {
                let (name, source, output) = PROGRAMS.iter().find(|row| row.0 == stringify!($name)).expect("it is listed");
                let kernel = Kernel::from_mlir(source)?;
                assert_agrees(&printed(|| kernel.call(device, &mut []))?, output, *name == "floats");
            }
        )*}
    };
}

programs!(carried_memrefs floats integers loops masks printing tensors views);

host_tests! {
    fn the_outputs_are_those_of_mlir_runner() if has_tools {
        for (name, source, output) in PROGRAMS {
            assert_agrees(&run_in_stock(source), output, *name == "floats");
        }
    }

    fn bytecode_and_the_generic_form_mean_the_same() if has_tools {
        for (name, source, output) in PROGRAMS {
            for form in [&["--emit-bytecode"][..], &["--mlir-print-op-generic", "--mlir-print-debuginfo"]] {
                let kernel = Kernel::from_mlir(tool("mlir-opt-22", form, source.as_bytes()))?;
                assert_agrees(&printed(|| kernel.call_in_order(&mut []))?, output, *name == "floats");
            }
        }
    }

    /// The code that frees buffers compares their addresses.
    fn deallocation_changes_nothing() if has_tools {
        let source = include_bytes!("programs/carried_memrefs.mlir");
        let freeing = String::from_utf8(tool("mlir-opt-22", &["--buffer-deallocation-pipeline"], source))?;
        assert!(freeing.contains("extract_aligned_pointer_as_index"));
        let kernel = Kernel::from_mlir(freeing)?;
        let output = printed(|| kernel.call(&Device::simulator(), &mut []))?;
        assert_agrees(&output, include_str!("programs/carried_memrefs.out"), false);
    }

    fn the_gpu_stage_goes_through_the_stock_pipeline() if has_tools {
        // The stock pipeline cannot lower `arith.remf` in a kernel.
        let programs = PROGRAMS.iter().filter(|row| !row.1.contains("arith.remf"));
        let files = cases::ALL.into_iter().chain([lenet::SOURCE]).chain(programs.map(|row| row.1));
        let kernels = ["row_sums", "product", "exchanges"].map(|name| entry(launches::SOURCE, name));
        for kernel in files.map(Kernel::from_mlir).chain(kernels) {
            let module = kernel?.emit(&Target::sm_90(), &[], Stage::Gpu)?;
            let pipeline = "--gpu-lower-to-nvvm-pipeline=cubin-chip=sm_90 cubin-features=+ptx80 cubin-format=isa";
            let lowered = String::from_utf8(tool("mlir-opt-22", &[pipeline], &module))?;
            let launches = String::from_utf8(module)?.contains("gpu.launch_func");
            assert_eq!(lowered.contains("gpu.binary"), launches);
            assert!(!lowered.contains("unrealized_conversion_cast") && !lowered.contains(" memref."));
        }
    }
}
