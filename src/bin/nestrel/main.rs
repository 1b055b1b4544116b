//! The `nestrel` command: runs, compiles and explains MLIR that other compilers wrote.

#![forbid(unsafe_code)]

mod arguments;
mod doctor;
mod npy;
mod run;
mod source;

use std::ffi::OsString;
use std::io::{IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use clap::{Args, Parser, ValueEnum};
use nestrel::{Device, Kernel, Stage, Target};

use source::Source;

/// Runs other compilers' MLIR on NVIDIA GPUs, with the transfers and the tiles chosen for you.
#[derive(Parser)]
#[command(name = "nestrel", version)]
enum Command {
    /// Compile a file, run it, and print each scalar result on a line
    Run(run::Run),
    /// Write a file out at one stage of the compiler
    Emit {
        #[command(flatten)]
        compilation: Compilation,
        /// The stage to stop at
        #[arg(long)]
        stage: StageName,
        /// Write here, and not to standard output
        #[arg(short, long, value_name = "FILE")]
        output: Option<PathBuf>,
    },
    /// Show each loop's mapping, each transfer and each check left in
    Explain(Compilation),
    /// Report the driver, the cards, the CUDA tools and the cache, and what to install
    Doctor,
    /// The child process that imports what is on its standard input.
    #[command(name = source::CHILD, hide = true)]
    Import(Source),
}

#[derive(Args)]
struct Compilation {
    #[command(flatten)]
    source: Source,
    /// The GPU to compile for: sm_75, sm_80, sm_86, sm_89 or sm_90
    #[arg(long, default_value = "sm_90")]
    arch: Target,
    /// Compile for this value of an integer argument (arg2=64) or a dynamic extent (arg0_1=512)
    #[arg(long = "size", value_name = "NAME=VALUE", value_parser = size)]
    sizes: Vec<(String, usize)>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum StageName {
    /// The loops, with the checks that could not be proved
    Affine,
    /// The loops, fused, tiled and mapped
    Tiled,
    /// Kernels, launches and transfers, for `mlir-opt --gpu-lower-to-nvvm-pipeline`
    Gpu,
    /// The kernels in the LLVM and NVVM dialects
    Nvvm,
    /// PTX assembly
    Ptx,
    /// Machine code
    Cubin,
}

fn size(text: &str) -> Result<(String, usize)> {
    let (name, value) = text.split_once('=').context("write NAME=VALUE")?;
    Ok((name.into(), value.parse()?))
}

impl Compilation {
    fn kernel(&self) -> Result<Kernel> {
        Ok(Kernel::from_program(Ok(self.source.import()?)))
    }

    fn sizes(&self) -> Vec<(&str, usize)> {
        self.sizes.iter().map(|(name, value)| (&**name, *value)).collect()
    }
}

fn main() -> ExitCode {
    let command = Command::parse_from(std::env::args_os().map(shield_number));
    // A panic has printed its own message.
    let Ok(outcome) = std::panic::catch_unwind(|| perform(command)) else {
        return ExitCode::FAILURE;
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            let _ = writeln!(std::io::stderr(), "error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

/// Keeps a number such as `-1e-3` or `-inf` from being read as an option.
fn shield_number(argument: OsString) -> OsString {
    match argument.to_str() {
        Some(text) if text.starts_with('-') && text.parse::<f64>().is_ok() => {
            format!(" {text}").into()
        }
        _ => argument,
    }
}

fn perform(command: Command) -> Result<()> {
    match command {
        Command::Run(run) => run.perform(),
        Command::Emit { compilation, stage, output } => {
            emit(&compilation, stage, output.as_deref())
        }
        Command::Explain(compilation) => {
            let device = Device::simulator_of(&compilation.arch)?;
            let explanation = compilation.kernel()?.explain(&device, &compilation.sizes())?;
            print(format!("{}\n", explanation.to_string().trim_end()))
        }
        Command::Doctor => print(doctor::report()),
        Command::Import(source) => source.import_as_child(),
    }
}

fn emit(compilation: &Compilation, name: StageName, output: Option<&Path>) -> Result<()> {
    let output = output.filter(|path| *path != Path::new("-"));
    let would_garble =
        name == StageName::Cubin && output.is_none() && std::io::stdout().is_terminal();
    ensure!(!would_garble, "a cubin is binary; name a file for it with `-o`");
    let stage = match name {
        StageName::Affine => Stage::Affine,
        StageName::Tiled => Stage::Tiled,
        StageName::Gpu => Stage::Gpu,
        StageName::Nvvm => Stage::Nvvm,
        StageName::Ptx => Stage::Ptx,
        StageName::Cubin => Stage::Cubin,
    };
    let bytes = compilation.kernel()?.emit(&compilation.arch, &compilation.sizes(), stage)?;
    match output {
        Some(path) => {
            std::fs::write(path, bytes).with_context(|| format!("cannot write {}", path.display()))
        }
        None => print(bytes),
    }
}

/// Writes to standard output. A reader that has gone, such as `head`, is no error.
fn print(bytes: impl AsRef<[u8]>) -> Result<()> {
    let mut stdout = std::io::stdout().lock();
    match stdout.write_all(bytes.as_ref()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == std::io::ErrorKind::BrokenPipe => Ok(()),
        outcome => outcome.context("cannot write to standard output"),
    }
}
