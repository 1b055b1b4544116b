//! Files as people have them, and those that are refused.

use nestrel::{ErrorKind, Kernel, MlirOptions};

use super::{cases, entry, expected};

pub const OLD: [&str; 2] = [include_str!("old/spellings.mlir"), include_str!("old/onnx.mlir")];

pub fn refusal(source: impl AsRef<[u8]>) -> String {
    let error = Kernel::from_mlir_with(source, &MlirOptions::default().file("f.mlir")).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Compile);
    error.to_string()
}

/// A `main` whose body starts on line 2.
fn main_of(body: &str) -> String {
    format!("func.func @main(%n: index, %x: f32, %m: memref<4xindex>) {{\n{body}\nreturn\n}}\n")
}

device_tests! {
    fn old_spellings_and_onnx_operations(device) {
        for source in OLD {
            let value: i32 = Kernel::from_mlir(source)?.call(device, &mut [])?.scalar(0)?;
            assert_eq!(i64::from(value), expected(source));
        }
    }
}

host_tests! {
    fn encodings_and_line_endings() {
        let source = cases::GLOBALS;
        let utf16 = |unit: fn(u16) -> [u8; 2]| format!("\u{feff}{source}").encode_utf16().flat_map(unit).collect();
        for file in [
            format!("\u{feff}{}", source.replace('\n', "\r\n")).into_bytes(),
            source.replace('\n', "\r").into_bytes(),
            [b"// caf\xe9 \"\n", source.trim_end().as_bytes()].concat(),
            utf16(u16::to_le_bytes),
            utf16(u16::to_be_bytes),
        ] {
            assert_eq!(Kernel::from_mlir(file)?.call_in_order(&mut [])?.scalar::<i64>(0)?, expected(source));
        }
    }

    fn the_entry_is_main_or_the_only_public_function() {
        let function = |header: &str, value| format!("func.func {header}() -> i32 {{ %v = arith.constant {value} : i32 return %v : i32 }}\n");
        let value = |kernel: Kernel| kernel.call_in_order(&mut [])?.scalar::<i32>(0);
        let (a, b, main) = (function("@a", 1), function("private @b", 2), function("@main", 3));
        assert_eq!(value(Kernel::from_mlir(format!("{a}{b}"))?)?, 1);
        assert_eq!(value(Kernel::from_mlir(format!("module {{ {a}{main} }} module {{ }}"))?)?, 3);
        assert_eq!(value(entry(&format!("{b}{main}"), "b")?)?, 2);
        assert!(refusal(format!("{a}{}", function("@c", 4))).contains("from `a`, `c`"));
        assert!(entry(&a, "z").unwrap_err().to_string().contains("`z`; the file has `a`"));
        assert!(refusal("").contains("f.mlir: there is no `func.func`"));
    }

    fn refusals_give_the_name_and_the_line() {
        let global = "%g = memref.get_global @g : memref<2xf32>";
        let write = format!("{global} affine.store %x, %g[0] : memref<2xf32>");
        for (body, rest, words) in [
            ("\"acme.frob\"(%x) : (f32) -> () loc(\"model.py\":70:1)", "", "`acme.frob` is not supported"),
            ("acme.frob %x : f32", "", "acme.frob"),
            ("%y = math.erfc %x : f32", "", "`math.erfc` is not supported"),
            ("%y = complex.create %x, %x : complex<f32>", "", "`complex<f32>`"),
            ("%y = arith.index_cast %n : index to i4", "", "`i4`"),
            ("%y = arith.truncf %x downward : f32 to f16", "", "rounding mode"),
            ("%y = arith.addf %x, %z : f32", "", "undeclared"),
            ("%a = memref.extract_aligned_pointer_as_index %m : memref<4xindex> -> index %b = index.casts %a : index to i64 %p = llvm.inttoptr %b : i64 to !llvm.ptr", "", "`llvm.inttoptr`"),
            ("%t = tensor.splat %x : tensor<2xf32> %y = tosa.custom %t {operator_name = \"f\", domain_name = \"d\", implementation_attrs = \"\"} : (tensor<2xf32>) -> tensor<2xf32> call @printMemrefF32(%y) : (tensor<2xf32>) -> ()", "func.func private @printMemrefF32(tensor<2xf32>)", "`tosa.custom` is not supported"),
            ("%y = memref.alloc() : memref<1x1x1x1x1x1x1x1x1xf32>", "", "the limit is 8"),
            ("%y = gpu.thread_id x", "", "outside a launch"),
            ("gpu.printf \"%s\", %n : index", "", "`%s`"),
            ("call @puts() : () -> ()", "func.func private @puts()", "`@puts` has no body"),
            ("call @main(%n, %x, %m) : (index, f32, memref<4xindex>) -> ()", "", "`@main` is recursive"),
            (global, "memref.global constant @g : memref<2xf32> = dense_resource<__elided__>", "`@g` are elided"),
            (global, "memref.global @g : memref<2xf32>", "does not hold the elements of `@g`"),
            (&write, "memref.global constant @g : memref<2xf32> = dense<[1.0, 2.0]>", "`@g` is constant"),
            ("%g = \"krnl.global\"() {name = \"w\", value = dense<[1, 2]> : tensor<2xi8>} : () -> memref<9xi8>", "", "do not fit"),
            ("\"krnl.memcpy\"(%x) : (f32) -> ()", "", "`krnl.memcpy`"),
            ("\0", "", "binary data"),
            ("\x1b[1m", "", "colour codes"),
            (&"(".repeat(100_000), "", "more than 256 deep"),
            (&("scf.execute_region {".repeat(200) + &"scf.yield }".repeat(200)), "", "more than 128 deep"),
        ] {
            let message = refusal(main_of(body) + rest);
            assert!(message.contains("f.mlir:2: ") && message.contains(words), "{message:?} for {words:?}");
        }
    }

    fn a_result_whose_shape_depends_on_data_is_refused() {
        let source = "func.func @main(%m: memref<index>) -> memref<?xf32> {
            %n = memref.load %m[] : memref<index>
            %y = memref.alloc(%n) : memref<?xf32>
            return %y : memref<?xf32>
        }";
        assert!(refusal(source).contains("f.mlir:4: the shape of `result0`"));
    }

    fn calls_that_multiply_are_refused() {
        let level = |at: usize| format!("func.func private @f{at}() {{ {} return }}\n", format!("call @f{}() : () -> () ", at + 1).repeat(2));
        let source = main_of("call @f0() : () -> ()") + &(0..60).map(level).collect::<String>() + "func.func private @f60() { return }";
        assert!(refusal(source).contains("more than 1000000 operations"));
    }

    fn no_damaged_file_makes_the_importer_fail() {
        for source in OLD {
            let lines: Vec<_> = source.lines().collect();
            for dropped in 0..lines.len() {
                let damaged = [&lines[..dropped], &lines[dropped + 1..]].concat().join("\n");
                let message = Kernel::from_mlir(damaged).err().map(|error| error.to_string());
                assert!(!message.is_some_and(|message| message.contains("importer failed")), "without line {dropped}");
            }
        }
    }
}
