//! The `nestrel` command, which is built with the feature `cli`.

use std::ffi::OsStr;
use std::fs;
use std::path::Path;
use std::process::{Command, Output};

use super::{cases, expected};

const COMMAND: Option<&str> = option_env!("CARGO_BIN_EXE_nestrel");

const SCALE: &str =
    "func.func @scale(%x: memref<2x?xi16>, %by: i16, %f: f32) -> (memref<2x?xi16>, f32, i16) {
  %c1 = arith.constant 1 : index
  %n = memref.dim %x, %c1 : memref<2x?xi16>
  %old = memref.alloc(%n) : memref<2x?xi16>
  memref.copy %x, %old : memref<2x?xi16> to memref<2x?xi16>
  affine.parallel (%i, %j) = (0, 0) to (2, %n) {
    %v = affine.load %x[%i, %j] : memref<2x?xi16>
    %w = arith.muli %v, %by : i16
    affine.store %w, %x[%i, %j] : memref<2x?xi16>
  }
  return %old, %f, %by : memref<2x?xi16>, f32, i16
}";

pub fn has_command() -> bool {
    cfg!(feature = "cli") && COMMAND.is_some_and(|path| Path::new(path).is_file())
}

/// A `.npy` file as NumPy writes it.
pub fn npy(code: &str, is_column_major: bool, shape: &[usize], data: &[u8]) -> Vec<u8> {
    let order = if is_column_major { "True" } else { "False" };
    let shape = format!("{shape:?}")
        .replace('[', "(")
        .replace(']', if shape.len() == 1 { ",)" } else { ")" });
    let header = format!("{{'descr': '{code}', 'fortran_order': {order}, 'shape': {shape}, }}");
    [b"\x93NUMPY\x01\0\x76\0", format!("{header:117}\n").as_bytes(), data].concat()
}

/// Where the command runs. Its file `stdin` is the standard input.
pub struct Folder(tempfile::TempDir);

impl Folder {
    pub fn new() -> Self {
        let folder = Self(tempfile::tempdir().expect("a temporary folder"));
        folder.write("stdin", "");
        folder
    }

    pub fn write(&self, name: &str, bytes: impl AsRef<[u8]>) -> String {
        fs::write(self.0.path().join(name), bytes).expect("the folder can be written");
        name.into()
    }

    /// The data of a row-major file, whose header must be NumPy's for this type and shape.
    pub fn npy_data(&self, name: &str, code: &str, shape: &[usize]) -> Vec<u8> {
        let file = fs::read(self.0.path().join(name)).expect("the file was written");
        let expected = npy(code, false, shape, &[]);
        let (header, data) = file.split_at(expected.len());
        // Python reads the same with or without these.
        let bare =
            |header: &[u8]| String::from_utf8_lossy(header).replace(", }", "}").replace(' ', "");
        assert_eq!(bare(header), bare(&expected));
        data.to_vec()
    }

    fn run(&self, args: &[impl AsRef<OsStr>]) -> Output {
        let stdin = fs::File::open(self.0.path().join("stdin")).expect("it was written");
        let mut command = Command::new(COMMAND.unwrap_or_default());
        command.args(args).current_dir(&self.0).stdin(stdin).env("NESTREL_CACHE", "off");
        command.output().expect("the command starts")
    }

    pub fn succeeds(&self, args: &[impl AsRef<OsStr>]) -> String {
        let output = self.run(args);
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8_lossy(&output.stdout).into_owned()
    }

    fn fails(&self, line: &str, status: i32, words: &str) {
        let output = self.run(&line.split_whitespace().collect::<Vec<_>>());
        let said = String::from_utf8_lossy(&output.stderr);
        assert_eq!(
            (output.status.code(), &output.stdout[..]),
            (Some(status), &[][..]),
            "{line}: {said}"
        );
        assert!(said.contains(words), "{line}: {said}");
    }
}

fn shorts(values: [i16; 6], bytes: fn(i16) -> [u8; 2]) -> Vec<u8> {
    values.into_iter().flat_map(bytes).collect()
}

host_tests! {
    fn runs_a_file_or_standard_input() if has_command {
        let folder = Folder::new();
        folder.write("stdin", cases::GLOBALS);
        for (file, device) in [("stdin", "cpu"), ("-", "sim")] {
            assert_eq!(folder.succeeds(&["run", file, "--device", device]), format!("{}\n", expected(cases::GLOBALS)));
        }
    }

    fn arrays_come_in_either_order_and_byte_order() if has_command {
        let (folder, rows, columns) = (Folder::new(), [1, 2, 3, 4, 5, 6], [1, 4, 2, 5, 3, 6]);
        folder.write("scale.mlir", SCALE);
        for (file, code) in [
            (npy("<i2", false, &[2, 3], &shorts(rows, i16::to_le_bytes)), "<i2"),
            (npy(">i2", true, &[2, 3], &shorts(columns, i16::to_be_bytes)), "<i2"),
            (npy("<u2", true, &[2, 3], &shorts(columns, i16::to_le_bytes)), "<u2"),
        ] {
            folder.write("x.npy", file);
            assert_eq!(folder.succeeds(&["run", "scale.mlir", "x.npy", "-300", "-1e-3", "--out", "a/b"]), "-0.001\n-300\n");
            assert_eq!(folder.npy_data("a/b/arg0.npy", code, &[2, 3]), shorts(rows.map(|x| x * -300), i16::to_le_bytes));
            assert_eq!(folder.npy_data("a/b/result0.npy", "<i2", &[2, 3]), shorts(rows, i16::to_le_bytes));
        }
    }

    fn wrong_arguments_are_named_against_the_signature() if has_command {
        let (folder, signature) = (Folder::new(), "@scale(arg0: 2x?xi16, arg1: i16, arg2: f32)");
        folder.write("f.mlir", SCALE);
        for (file, words) in [
            (npy("<f4", false, &[2, 1], &[0; 8]), &*format!("arg0 of {signature}: x.npy holds 2x1xf32, not 2x?xi16")),
            (npy("<i2", false, &[3, 1], &[0; 6]), "holds 3x1xi16"),
            (npy("<i2", false, &[2], &[0; 4]), "holds 2xi16"),
            (npy("<i2", false, &[2, 3], &[0; 11]), "11 bytes of data"),
            (npy("<i2", false, &[2, usize::MAX], &[]), "0 bytes of data"),
            (npy("|O", false, &[2, 3], &[]), "`|O`"),
            (npy("<i2", false, &[2, 0], &[])[..20].to_vec(), "cut short"),
            (npy(&"[(".repeat(25), false, &[2], &[]), "not records"),
            (npy("'", false, &[2], &[]), "malformed"),
            (b"1,2,3".to_vec(), "not a `.npy` file"),
        ] {
            folder.write("x.npy", file);
            folder.fails("run f.mlir x.npy 1 1", 1, words);
        }
        folder.write("x.npy", npy("<i2", false, &[2, 0], &[]));
        folder.fails("run f.mlir x.npy", 1, &format!("{signature} takes 3 arguments, not 1"));
        folder.fails("run f.mlir x.npy 70000 1", 1, "`70000` is not a value of type i16");
        folder.fails("run f.mlir x.npy 1.5 1", 1, "`1.5` is not a value of type i16");
        folder.fails("run f.mlir 1 1 1", 1, "`1` is a number");
        folder.fails("run f.mlir y.npy 1 1", 1, "cannot read y.npy");
    }

    fn usage_and_failure_have_their_statuses() if has_command {
        let folder = Folder::new();
        folder.write("f.mlir", SCALE);
        for line in ["", "run", "run f.mlir --device tpu", "emit f.mlir", "explain f.mlir --arch sm_10"] {
            folder.fails(line, 2, "help");
        }
        folder.fails("run none.mlir", 1, "cannot read none.mlir");
        folder.fails("explain f.mlir --entry other", 1, "`other`");
        folder.fails("explain f.mlir --size N=1", 1, "arg0_1");
        fs::File::create(folder.0.path().join("huge.mlir"))?.set_len(2 << 30)?;
        folder.fails("run huge.mlir", 1, "limit of 1024 MiB");
    }

    fn a_crash_of_the_parser_is_an_error() if has_command {
        let folder = Folder::new();
        folder.write("deep.mlir", format!("#map = affine_map<(d) -> ({}d)>", "- ".repeat(20_000_000)));
        folder.fails("run deep.mlir", 1, "deep.mlir: MLIR crashed on this file");
    }

    fn emits_and_explains() if has_command {
        let folder = Folder::new();
        folder.write("f.mlir", cases::GLOBALS);
        for (stage, words) in [("affine", "affine.for"), ("tiled", "func.func"), ("gpu", "gpu.memcpy async"), ("nvvm", "llvm.func"), ("ptx", ".target sm_80")] {
            assert!(folder.succeeds(&["emit", "f.mlir", "--stage", stage, "--arch", "sm_80"]).contains(words), "{stage}");
        }
        folder.succeeds(&["emit", "f.mlir", "--stage", "affine", "-o", "again.mlir"]);
        assert_eq!(folder.succeeds(&["run", "again.mlir"]).trim(), expected(cases::GLOBALS).to_string());
        assert!(folder.succeeds(&["explain", "f.mlir"]).contains("uploads:\n  @weights\n"));
    }

    fn doctor_reports_each_part() if has_command {
        let report = Folder::new().succeeds(&["doctor"]);
        for part in ["driver", "gpu", "ptxas", "libdevice", "cache      off"] {
            assert!(report.lines().any(|line| line.starts_with(part)), "{report}");
        }
    }
}
