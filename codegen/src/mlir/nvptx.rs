//! From a `gpu.module` to NVVM, PTX and a cubin.

use std::process::Command;

use melior::ir::Module;
use nestrel_dsl::{Error, ErrorKind, Gpu, Result};

use super::session::Session;
use super::toolkit::Toolkit;

/// The newest architecture that this LLVM is known to serve. Later cards compile its PTX.
const NEWEST_ARCH: u32 = 90;

fn chip(gpu: &Gpu) -> String {
    format!("sm_{}", gpu.arch.min(NEWEST_ARCH))
}

fn to_nvvm<'a>(session: &'a Session, device_module: &str, gpu: &Gpu) -> Result<Module<'a>> {
    let mut module = session.parse(device_module)?;
    let passes = format!(
        "nvvm-attach-target{{chip={} features=+ptx80 O=3}},
         gpu.module(convert-scf-to-cf, convert-gpu-to-nvvm{{use-bare-ptr-memref-call-conv=1}},
                    convert-vector-to-llvm, convert-nvvm-to-llvm, reconcile-unrealized-casts),
         ensure-debug-info-scope-on-llvm-func{{emission-kind=DebugDirectivesOnly}}",
        chip(gpu)
    );
    session.run(&mut module, &passes)?;
    Ok(module)
}

pub fn nvvm(device_module: &str, gpu: &Gpu) -> Result<String> {
    let session = Session::new();
    session.print(&to_nvvm(&session, device_module, gpu)?)
}

pub fn ptx(device_module: &str, gpu: &Gpu) -> Result<String> {
    let session = Session::new();
    let mut module = to_nvvm(&session, device_module, gpu)?;
    // The path goes into the text of a pass option, so one that could be read as more is left out.
    let plain = |path: &&str| !path.contains(['"', '\'', '{', '}', ',', '\\']);
    let libdevice = Toolkit::get().libdevice.as_ref().and_then(|path| path.to_str()).filter(plain);
    let link = libdevice.map(|path| format!("l=\"{path}\"")).unwrap_or_default();
    session.run(&mut module, &format!("gpu-module-to-binary{{format=isa {link}}}"))?;
    let ptx =
        assembly(&module.as_operation().to_string()).ok_or_else(|| session.failure("make PTX"))?;
    let missing = ptx
        .lines()
        .filter(|line| line.starts_with(".extern .func"))
        .find_map(|line| line.split_once("__nv_"));
    match missing {
        None => Ok(ptx),
        Some((_, function)) => {
            let message = format!(
                "the kernel uses `{}`, which needs NVIDIA's libdevice; {}",
                function.trim(),
                Toolkit::ADVICE
            );
            Err(Error::new(ErrorKind::Compile, message))
        }
    }
}

/// The text in the `assembly` field of a printed `gpu.binary`.
fn assembly(module: &str) -> Option<String> {
    let (mut rest, mut bytes) = (module.split_once("assembly = \"")?.1.as_bytes(), Vec::new());
    loop {
        let (byte, used) = match rest {
            [b'"', ..] => return String::from_utf8(bytes).ok(),
            [b'\\', b'\\', ..] => (b'\\', 2),
            [b'\\', digits @ ..] => {
                (u8::from_str_radix(str::from_utf8(digits.get(..2)?).ok()?, 16).ok()?, 3)
            }
            _ => (*rest.first()?, 1),
        };
        bytes.extend((byte != 0).then_some(byte));
        rest = &rest[used..];
    }
}

pub fn cubin(ptx: &str, gpu: &Gpu) -> Result<Vec<u8>> {
    let failure = |why: String| Error::new(ErrorKind::Compile, why);
    let ptxas = Toolkit::get()
        .ptxas
        .as_ref()
        .ok_or_else(|| failure(format!("a cubin needs `ptxas`; {}", Toolkit::ADVICE)))?;
    let run = || -> std::io::Result<_> {
        let folder = tempfile::tempdir()?;
        std::fs::write(folder.path().join("kernel.ptx"), ptx)?;
        let arch = format!("-arch=sm_{}", gpu.arch);
        let mut command = Command::new(std::path::absolute(ptxas)?);
        let output = command
            .args([&arch, "-O3", "-lineinfo", "kernel.ptx", "-o", "kernel.cubin"])
            .current_dir(&folder)
            .output()?;
        if !output.status.success() {
            let said = String::from_utf8_lossy(&output.stderr).trim().to_owned();
            let why = if said.is_empty() { output.status.to_string() } else { said };
            return Err(std::io::Error::other(why));
        }
        std::fs::read(folder.path().join("kernel.cubin"))
    };
    run().map_err(|error| failure(format!("{} failed: {error}", ptxas.display())))
}
