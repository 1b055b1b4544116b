//! From a `gpu.module` to NVVM, PTX and a cubin.

use std::process::Command;

use melior::ir::operation::{OperationLike, OperationMutLike};
use melior::ir::{BlockLike, Module, RegionLike};
use nestrel_dsl::{Error, ErrorKind, Gpu, Image, Result};

use super::emit::MAP_ALIGNMENT;
use super::llvm::Kernels;
use super::mend::mend;
use super::session::Session;
use super::toolkit::Toolkit;
use crate::timing::timed;

/// The newest architecture that this LLVM is known to serve. Later cards compile its PTX.
const NEWEST_ARCH: u32 = 90;
/// That of CUDA 12.0, the oldest driver that Nestrel takes.
const PTX_VERSION: u32 = 80;
/// The swizzle of a tile repeats after so many bytes, and the hardware takes it from the address.
const TILE_ALIGNMENT: &str = "1024 : i64";

fn is_hopper_only(device_module: &str) -> bool {
    device_module.contains(" nvvm.wgmma.")
}

/// What LLVM compiles for.
fn chip(device_module: &str, gpu: &Gpu) -> String {
    match is_hopper_only(device_module) {
        true => Image::HOPPER_ONLY.into(),
        false => format!("sm_{}", gpu.arch.min(NEWEST_ARCH)),
    }
}

fn to_nvvm<'a>(session: &'a Session, device_module: &str, gpu: &Gpu) -> Result<Module<'a>> {
    let chip = chip(device_module, gpu);
    let mut module = timed("parse", || session.parse(device_module))?;
    // Loops and branches are lowered last. The first two passes would merge blocks that differ only
    // in their arrays, which moves those from registers to memory.
    let passes = format!(
        "nvvm-attach-target{{chip={chip} features=+ptx{PTX_VERSION} O=3}},
         gpu.module(convert-gpu-to-nvvm{{use-bare-ptr-memref-call-conv=1}}, convert-vector-to-llvm,
                    convert-nvvm-to-llvm, convert-scf-to-cf{{allow-pattern-rollback=false}},
                    convert-arith-to-llvm),
         convert-cf-to-llvm, reconcile-unrealized-casts,
         ensure-debug-info-scope-on-llvm-func{{emission-kind=DebugDirectivesOnly}}"
    );
    timed("nvvm", || session.run(&mut module, &passes))?;
    if is_hopper_only(device_module) {
        suit_the_copy_engine(session, &module);
    }
    Ok(module)
}

/// Passes tensor maps by value, and aligns shared memory for swizzled tiles. The `gpu` dialect can
/// say neither, so they are said once it is lowered.
fn suit_the_copy_engine<'a>(session: &'a Session, module: &Module<'a>) {
    let by_value =
        format!("{MAP_ALIGNMENT}, llvm.byval = !llvm.array<128 x i8>, nvvm.grid_constant");
    let kernels = module.body().first_operation().and_then(|kernels| kernels.region(0).ok());
    let mut next = kernels.and_then(|kernels| kernels.first_block()?.first_operation_mut());
    while let Some(mut function) = next {
        if let Ok(attributes) = function.attribute("arg_attrs") {
            let text = attributes.to_string().replace(MAP_ALIGNMENT, &by_value);
            function.set_attribute("arg_attrs", session.attribute(&text).unwrap_or(attributes));
        } else if function.attribute("addr_space").is_ok_and(|space| space.to_string() == "3 : i32")
            && let Some(alignment) = session.attribute(TILE_ALIGNMENT)
        {
            function.set_attribute("alignment", alignment);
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
    let module = to_nvvm(&session, device_module, gpu)?;
    let failure = |why: String| session.failure(&format!("make PTX ({why})"));
    let chip = chip(device_module, gpu);
    let translate = || {
        let kernels = module.body().first_operation().ok_or("there are no kernels")?;
        Kernels::new(kernels, &chip, PTX_VERSION)
    };
    let mut kernels = timed("translate", translate).map_err(failure)?;
    timed("link", || link_libdevice(&mut kernels))?;
    timed("optimise", || kernels.optimise(device_module.matches("scf.if").count()))
        .map_err(failure)?;
    timed("select", || kernels.into_ptx()).map(|ptx| mend(&ptx)).map_err(failure)
}

fn link_libdevice(kernels: &mut Kernels) -> Result<()> {
    let missing = |kernels: &Kernels| {
        kernels.imports().iter().find_map(|name| name.strip_prefix("__nv_").map(String::from))
    };
    let Some(function) = missing(kernels) else { return Ok(()) };
    let problem = match &Toolkit::get().libdevice {
        None => format!("the kernel uses `{function}`, which needs NVIDIA's libdevice"),
        Some(path) => match kernels.link(path).map(|()| missing(kernels)) {
            Ok(None) => return Ok(()),
            Ok(Some(function)) => format!("{} has no `{function}`", path.display()),
            Err(why) => format!("cannot read {}: {why}", path.display()),
        },
    };
    Err(Error::new(ErrorKind::Compile, format!("{problem}; {}", Toolkit::ADVICE)))
}

pub fn cubin(ptx: &str, gpu: &Gpu) -> Result<Vec<u8>> {
    let failure = |why: String| Error::new(ErrorKind::Compile, why);
    let toolkit = Toolkit::get();
    let ptxas = toolkit.ptxas(gpu.arch).ok_or_else(|| {
        let old = toolkit.assemblers.first().and_then(|ptxas| ptxas.shortcoming(gpu.arch));
        let old = old.map(|why| format!(", and {why}")).unwrap_or_default();
        failure(format!("a cubin needs `ptxas`{old}; {}", Toolkit::ADVICE))
    })?;
    let run = || -> std::io::Result<_> {
        let folder = tempfile::tempdir()?;
        std::fs::write(folder.path().join("kernel.ptx"), ptx)?;
        let arch = match Image::is_for_hopper(ptx) {
            true => format!("-arch={}", Image::HOPPER_ONLY),
            false => format!("-arch=sm_{}", gpu.arch),
        };
        let mut command = Command::new(ptxas);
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
    timed("ptxas", run).map_err(|error| failure(format!("{} failed: {error}", ptxas.display())))
}
