//! `NESTREL_DUMP` writes every stage, and stock MLIR takes each of them.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};

use rayon::prelude::*;
use tempfile::tempdir;

use crate::harness::Outcome;
use crate::import::every_call;
use crate::runtime::{child, passed};

const MLIR_OPT: &str = "mlir-opt-22";
const TO_PTX: &str = "--gpu-lower-to-nvvm-pipeline=cubin-chip=sm_90 cubin-features=+ptx80 cubin-format=isa opt-level=0";
const ONE_KERNEL: &str = "compiler::basics::a_recurrence_stays_in_order";

fn has_mlir_opt() -> bool {
    Command::new(MLIR_OPT).arg("--version").output().is_ok()
}

/// The different texts among the files of `folder` whose names end in `suffix`.
fn texts(folder: &Path, suffix: &str) -> std::io::Result<BTreeSet<String>> {
    let paths = fs::read_dir(folder)?.map(|entry| Ok(entry?.path()));
    let paths = paths.collect::<std::io::Result<Vec<_>>>()?;
    let wanted = paths.iter().filter(|path| path.to_string_lossy().ends_with(suffix));
    wanted.map(fs::read_to_string).collect()
}

/// Runs `mlir-opt` on all the modules of one stage, many at a time.
fn stock_mlir_takes(folder: &Path, stage: &str, passes: &[&str]) -> Outcome {
    let modules = Vec::from_iter(texts(folder, &format!(".{stage}.mlir"))?);
    assert!(modules.len() > 100, "only {} modules of the {stage} stage", modules.len());
    let run = |modules: &[String]| {
        let all = tempfile::NamedTempFile::new_in(folder)?;
        fs::write(&all, modules.join("\n// -----\n"))?;
        let mut command = Command::new(MLIR_OPT);
        command
            .arg(all.path())
            .args(["--split-input-file", "--mlir-diagnostic-verbosity-level=errors"]);
        let output = command.args(passes).stdout(Stdio::null()).output()?;
        assert!(output.status.success(), "{stage}: {}", String::from_utf8_lossy(&output.stderr));
        std::io::Result::Ok(())
    };
    Ok(modules.par_chunks(64).try_for_each(run)?)
}

host_tests! {
    fn a_dump_holds_every_stage() {
        let folder = tempdir()?;
        let dump = folder.path().join("not/made/yet");
        passed(child(&format!("{ONE_KERNEL}::sim")).env("NESTREL_DUMP", &dump).output());
        passed(child(&format!("{ONE_KERNEL}::cpu")).env("NESTREL_DUMP", &dump).output());
        let stages = [
            (".txt", "launches:"),
            (".affine.mlir", "affine.for"),
            (".tiled.mlir", "nestrel.mapping"),
            (".gpu.mlir", "gpu.launch_func"),
            (".nvvm.mlir", "nvvm.kernel"),
            (".ptx", ".entry recurrence_0"),
            (".cpu.mlir", "func.func @recurrence_0"),
        ];
        for (suffix, words) in stages {
            let texts = texts(&dump, suffix)?;
            let is_right = |text: &String| text.contains(words) && text.contains("basics.rs");
            assert!(!texts.is_empty() && texts.iter().all(is_right), "{suffix}: {texts:#?}");
        }
    }

    fn a_dump_that_cannot_be_written_only_warns() {
        let file = tempfile::NamedTempFile::new()?;
        let output = passed(child(&format!("{ONE_KERNEL}::sim")).env("NESTREL_DUMP", file.path()).output());
        assert!(output.contains("warning: cannot write to NESTREL_DUMP"), "{output}");
    }

    /// Runs the simulator's tests again, with a dump and the round trip. Generated kernels are made
    /// fewer and shorter.
    fn every_kernel_of_the_suite_lowers_and_passes_stock_mlir() if has_mlir_opt {
        let (dump, no_toolkit) = (tempdir()?, tempdir()?);
        let output = Command::new(std::env::current_exe()?)
            .args(["::sim", "--test-threads", "2"])
            .envs([("NESTREL_DUMP", dump.path()), ("NESTREL_CUDA_TOOLKIT", no_toolkit.path())])
            .envs([("NESTREL_SEEDS", "0..19"), ("NESTREL_STATEMENTS", "20"), ("NESTREL_ROUND_TRIP", "1")])
            .output()?;
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stdout));
        assert!(String::from_utf8_lossy(&output.stderr).matches(every_call::MARK).count() > 150);
        let mut errors = texts(dump.path(), ".error")?;
        errors.retain(|error| !error.contains("install the CUDA toolkit"));
        assert_eq!(errors, BTreeSet::new());
        for stage in ["affine", "tiled", "nvvm"] {
            stock_mlir_takes(dump.path(), stage, &[])?;
        }
        stock_mlir_takes(dump.path(), "gpu", &[TO_PTX])?;
    }
}
