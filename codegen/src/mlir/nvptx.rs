//! From a `gpu.module` to NVVM, PTX and a cubin.

use std::process::Command;

use melior::ir::operation::{OperationLike, OperationMutLike};
use melior::ir::{BlockLike, Module, RegionLike};
use nestrel_dsl::{Error, ErrorKind, Gpu, Image, Result};

use super::emit::MAP_ALIGNMENT;
use super::mend::mend;
use super::session::Session;
use super::toolkit::Toolkit;

/// The newest architecture that this LLVM is known to serve. Later cards compile its PTX.
const NEWEST_ARCH: u32 = 90;

fn to_nvvm<'a>(session: &'a Session, device_module: &str, gpu: &Gpu) -> Result<Module<'a>> {
    let hopper_only = device_module.contains("= nvvm.wgmma.");
    let (chip, version) = match hopper_only {
        true => (Image::HOPPER_ONLY.into(), 86),
        false => (format!("sm_{}", gpu.arch.min(NEWEST_ARCH)), 80),
    };
    let lower = |merging: &str| {
        let mut module = session.parse(device_module)?;
        let passes = format!(
            "nvvm-attach-target{{chip={chip} features=+ptx{version} O=3}},
             gpu.module(convert-scf-to-cf, {merging}
                        convert-gpu-to-nvvm{{use-bare-ptr-memref-call-conv=1}},
                        convert-vector-to-llvm, convert-nvvm-to-llvm, reconcile-unrealized-casts),
             ensure-debug-info-scope-on-llvm-func{{emission-kind=DebugDirectivesOnly}}"
        );
        session.run(&mut module, &passes).map(|()| module)
    };
    // `convert-gpu-to-nvvm` merges equal blocks, and fails without a word after ten rounds of that.
    let module = lower("")
        .or_else(|_| lower("canonicalize{region-simplify=aggressive max-iterations=10000},"))?;
    if hopper_only {
        pass_maps_by_value(session, &module);
    }
    Ok(module)
}

/// A `gpu.func` cannot say this of its parameters, so it is said once they are lowered.
fn pass_maps_by_value<'a>(session: &'a Session, module: &Module<'a>) {
    let by_value =
        format!("{MAP_ALIGNMENT}, llvm.byval = !llvm.array<128 x i8>, nvvm.grid_constant");
    let kernels = module.body().first_operation().and_then(|kernels| kernels.region(0).ok());
    let mut next = kernels.and_then(|kernels| kernels.first_block()?.first_operation_mut());
    while let Some(mut function) = next {
        if let Ok(attributes) = function.attribute("arg_attrs") {
            let text = attributes.to_string().replace(MAP_ALIGNMENT, &by_value);
            function.set_attribute("arg_attrs", session.attribute(&text).unwrap_or(attributes));
        }
        next = function.next_in_block_mut();
    }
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
        None => Ok(mend(&ptx)),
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
        let arch = match Image::is_for_hopper(ptx) {
            true => format!("-arch={}", Image::HOPPER_ONLY),
            false => format!("-arch=sm_{}", gpu.arch),
        };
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
