//! A toolkit that lacks a part or has a broken one. A process looks for it once, so each case runs
//! in its own.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use nestrel::prelude::*;
use nestrel::{ErrorKind, Stage, Target};
use tempfile::tempdir;

use super::basics::saxpy;
use crate::harness::Outcome;
use crate::runtime::{child, passed};

/// Holds what the error of asking for a cubin has to say.
const COMPLAINT: &str = "NESTREL_TEST_COMPLAINT";
const ADVICE: &str = "install the CUDA toolkit";

gpu_kernel! {
    fn sine(x: &mut [f32; 1]) {
        x[0] = x[0].sin();
    }
}

fn is_child() -> bool {
    std::env::var_os(COMPLAINT).is_some()
}

/// Holds what the error of compiling `sine` has to say, if the toolkit has a libdevice.
const ABOUT_LIBDEVICE: &str = "NESTREL_TEST_LIBDEVICE";

fn with_libdevice(contents: &[u8]) -> Outcome {
    let folder = tempdir()?;
    let file = folder.path().join("nvvm/libdevice/libdevice.10.bc");
    fs::create_dir_all(folder.path().join("nvvm/libdevice"))?;
    fs::write(&file, contents)?;
    let mut process = child("compiler::toolkit::one_broken_toolkit");
    process.env("NESTREL_CUDA_TOOLKIT", folder.path()).env(COMPLAINT, ADVICE);
    passed(process.env(ABOUT_LIBDEVICE, format!("cannot read {}: ", file.display())).output());
    Ok(())
}

fn with_toolkit(folder: &Path, complaint: &str) {
    let mut process = child("compiler::toolkit::one_broken_toolkit");
    passed(process.env("NESTREL_CUDA_TOOLKIT", folder).env(COMPLAINT, complaint).output());
}

fn with_ptxas(script: &str, mode: u32, complaint: &str) -> Outcome {
    let folder = tempdir()?;
    let ptxas = folder.path().join("bin/ptxas");
    fs::create_dir(folder.path().join("bin"))?;
    fs::write(&ptxas, format!("#!/bin/sh\n{script}\n"))?;
    fs::set_permissions(ptxas, fs::Permissions::from_mode(mode))?;
    with_toolkit(folder.path(), complaint);
    Ok(())
}

host_tests! {
    /// The tests below run this one. None of their toolkits has a libdevice that works.
    fn one_broken_toolkit() if is_child {
        let target = Target::sm_90();
        let missing = format!("`sinf`, which needs NVIDIA's libdevice; {ADVICE}");
        let refusals = [
            (saxpy::kernel().emit(&target, &[], Stage::Cubin), std::env::var(COMPLAINT)?),
            (sine::kernel().compile(&target).map(|_| Vec::new()), std::env::var(ABOUT_LIBDEVICE).unwrap_or(missing)),
        ];
        for (outcome, words) in refusals {
            let error = outcome.unwrap_err();
            assert!(error.kind() == ErrorKind::Compile && error.to_string().contains(&words), "{error}");
        }

        // The driver compiles the PTX of a kernel that needs no libdevice.
        saxpy::kernel().compile(&target)?;
        for device in [Device::cpu()].into_iter().chain(Device::cuda(0)) {
            let mut y = [1.0, 2.0];
            saxpy(&device, 2.0, &[3.0, 4.0], &mut y)?;
            assert_eq!(y, [7.0, 10.0]);
        }
    }

    fn no_toolkit() {
        with_toolkit(tempdir()?.path(), &format!("a cubin needs `ptxas`; {ADVICE}"));
    }

    fn a_damaged_libdevice() {
        for contents in [&b""[..], b"no bitcode at all", b"BC\xc0\xde\x35\x14\0\0\x05\0\0\0"] {
            with_libdevice(contents)?;
        }
    }

    fn a_ptxas_that_fails() {
        with_ptxas("echo 'Unsupported .version' >&2; exit 1", 0o755, "ptxas failed: Unsupported .version")?;
    }

    fn a_ptxas_that_is_too_old() {
        with_ptxas("echo 'Cuda compilation tools, release 11.4, V11.4.48'", 0o755, "11.4")?;
    }

    fn a_ptxas_that_dies_silently() {
        with_ptxas("exit 3", 0o755, "ptxas failed: exit status: 3")?;
    }

    fn a_ptxas_that_cannot_start() {
        with_ptxas("", 0o644, "ptxas failed: Permission denied")?;
    }
}
