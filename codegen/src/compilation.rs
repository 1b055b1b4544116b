//! One run of the pipeline, and the forms in which its result can be had.

use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};

use nestrel_dsl::ir::{Level, Program, StmtKind};
use nestrel_dsl::{Assumptions, Error, ErrorKind, Executable, Gpu, Image, Part, Result, Target};

use crate::analysis::effects::contains;
use crate::analysis::facts::{Facts, inspect};
use crate::context::Context;
use crate::mlir::session::Session;
use crate::mlir::{emit, nvptx};
use crate::pipeline::{Phase, TO_AFFINE, TO_ATOMIC, TO_GPU, TO_TILED};
use crate::timing::timed;
use crate::{Choices, Explanation, Specialiser, parts};

const ALL: [&[Phase]; 4] = [TO_ATOMIC, TO_AFFINE, TO_TILED, TO_GPU];

/// A point in the compiler at which a kernel can be written out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Stage {
    /// MLIR of the loops as written, for any sizes, with the checks that could not be proved.
    Affine,
    /// MLIR of the loops once they are fused, tiled and mapped, with arrays in their memory spaces.
    Tiled,
    /// MLIR of the kernels, and of the host's allocations, copies and launches.
    Gpu,
    /// The kernels in MLIR's LLVM and NVVM dialects.
    Nvvm,
    /// PTX assembly.
    Ptx,
    /// Machine code.
    Cubin,
}

/// A program that has been through every pass.
pub struct Compilation {
    /// Has no images until [`Compilation::lower`] has run; the simulator needs none.
    pub executable: Executable,
    pub explanation: Explanation,
    /// One line for each large nest that stays on one thread.
    pub warnings: Vec<String>,
    pub choices: Choices,
    source: Program,
}

impl Compilation {
    /// Schedules `program`, and writes every stage to `NESTREL_DUMP` if that is set.
    pub fn new(
        source: &Program,
        target: &Target,
        assumptions: &Assumptions,
        choices: Choices,
    ) -> Result<Self> {
        source.verify(Level::InOrder)?;
        let mut program = source.clone();
        let mut context = Context { choices, ..Context::new(target, assumptions) };
        ALL.into_iter().try_for_each(|passes| context.run(passes, &mut program))?;
        let Context { target, assumptions, notes, choices, .. } = context;
        let executable = Executable { program, assumptions, target, images: Vec::new() };
        let compilation = Self {
            executable,
            explanation: notes.explanation,
            warnings: notes.warnings,
            choices,
            source: source.clone(),
        };
        if let Some(folder) = std::env::var_os("NESTREL_DUMP").filter(|folder| !folder.is_empty())
            && let Err(error) = compilation.dump(folder.as_ref())
        {
            eprintln!("warning: cannot write to NESTREL_DUMP, {}: {error}", folder.display());
        }
        Ok(compilation)
    }

    /// Whether it uses instructions that no later card has.
    fn needs_hopper(&self) -> bool {
        let is_special =
            |kind: &StmtKind| matches!(kind, StmtKind::Tile(tile) if tile.op.needs_hopper());
        contains(&self.executable.program.body, &is_special)
    }

    /// Whether a later card with the limits of `target` could run it.
    pub fn runs_on(&self, target: &Target) -> bool {
        let (room, mut fits) = (target.gpu().map_or(0, |gpu| gpu.shared_bytes_per_block), true);
        inspect(&self.executable.program.body, &mut self.facts(), &mut |stmt, facts| {
            if let StmtKind::Launch(launch) = &stmt.kind {
                fits &= facts.range(&launch.shared_bytes).max <= room.into();
            }
        });
        fits && !self.needs_hopper()
    }

    fn facts(&self) -> Facts {
        let Executable { program, target, assumptions, .. } = &self.executable;
        Context::new(target, assumptions).facts(program)
    }

    /// Makes the images. Each part of a GPU's code gets a cubin, if a `ptxas` can make it, and PTX.
    pub fn lower(&mut self) -> Result<()> {
        let Executable { program, target, .. } = &self.executable;
        if !contains(&program.body, &|kind| matches!(kind, StmtKind::Launch(_))) {
            return Ok(());
        }
        self.executable.images = match target.gpu() {
            None => vec![Image::Cpu(emit::cpu_module(program, &mut self.facts()))],
            Some(gpu) => {
                let lower = |entries: &Vec<String>| self.lower_part(entries, gpu);
                let parts = parts::at_once(&parts::divide(program), lower);
                match <[Part; 1]>::try_from(parts.into_iter().collect::<Result<Vec<_>>>()?) {
                    Ok([whole]) => whole.images,
                    Err(parts) => vec![Image::Parts(parts)],
                }
            }
        };
        Ok(())
    }

    fn lower_part(&self, entries: &[String], gpu: &Gpu) -> Result<Part> {
        let program = &self.executable.program;
        let wanted = |name: &str| entries.iter().any(|entry| entry == name);
        let module = timed("emit", || emit::device_module(program, &mut self.facts(), &wanted));
        let ptx = nvptx::ptx(&module, gpu).map_err(|error| error.at(&program.sites[0]))?;
        let cubin = nvptx::cubin(&ptx, gpu)
            .inspect_err(|error| tracing::warn!("the driver will compile PTX: {error}"));
        let images = cubin.ok().map(Image::Cubin).into_iter().chain([Image::Ptx(ptx)]);
        Ok(Part { entries: entries.into(), images: images.collect() })
    }

    /// One stage, as text for all but [`Stage::Cubin`].
    pub fn emit(&self, stage: Stage) -> Result<Vec<u8>> {
        let Executable { program, target, assumptions, .. } = &self.executable;
        let device_module =
            || timed("emit", || emit::device_module(program, &mut self.facts(), &|_| true));
        let module = match (stage, target.gpu()) {
            (Stage::Affine, _) => return Self::affine(&self.source, target),
            (Stage::Tiled, _) => {
                let choices = Choices::starting(&self.choices.picks);
                let context = Context { choices, ..Context::new(target, assumptions) };
                module_after(&self.source, context, &ALL[..3], true)?
            }
            (_, None) => {
                return Err(Error::new(
                    ErrorKind::Compile,
                    format!("the {stage:?} stage needs a GPU target, such as `Target::sm_90()`"),
                ));
            }
            // Stock MLIR has no way to pass a tensor map that it can also run.
            (Stage::Gpu, _) if self.needs_hopper() => {
                let context =
                    Context { choices: Choices::portable(), ..Context::new(target, assumptions) };
                module_after(&self.source, context, &ALL, true)?
            }
            (Stage::Gpu, _) => emit::finished_module(program, &mut self.facts()),
            (Stage::Nvvm, Some(gpu)) => return Ok(nvptx::nvvm(&device_module(), gpu)?.into()),
            (Stage::Ptx, Some(gpu)) => return Ok(nvptx::ptx(&device_module(), gpu)?.into()),
            (Stage::Cubin, Some(gpu)) => {
                return nvptx::cubin(&nvptx::ptx(&device_module(), gpu)?, gpu);
            }
        };
        printed(&module)
    }

    /// [`Stage::Affine`], which needs no schedule.
    pub fn affine(source: &Program, target: &Target) -> Result<Vec<u8>> {
        let context = Context::new(target, &Specialiser::new(source).general());
        printed(&module_after(source, context, &[TO_AFFINE], false)?)
    }

    /// Writes `NAME-PROCESS-NUMBER.EXTENSION` for each stage. One that fails gets the error.
    fn dump(&self, folder: &Path) -> std::io::Result<()> {
        static COMPILATIONS: AtomicUsize = AtomicUsize::new(0);
        let Executable { program, target, .. } = &self.executable;
        let name = crate::lower::launch::identifier(&program.signature.name);
        let stem = format!(
            "{name}-{}-{}",
            std::process::id(),
            COMPILATIONS.fetch_add(1, Ordering::Relaxed)
        );
        std::fs::create_dir_all(folder)?;
        let write = |extension: &str, bytes: &[u8]| {
            std::fs::write(folder.join(format!("{stem}.{extension}")), bytes)
        };
        write("txt", format!("{}\n\n{program}", self.explanation).as_bytes())?;
        let stages = [
            (Stage::Affine, "affine.mlir"),
            (Stage::Tiled, "tiled.mlir"),
            (Stage::Gpu, "gpu.mlir"),
            (Stage::Nvvm, "nvvm.mlir"),
            (Stage::Ptx, "ptx"),
            (Stage::Cubin, "cubin"),
        ];
        if target.gpu().is_none() {
            write("cpu.mlir", emit::cpu_module(program, &mut self.facts()).as_bytes())?;
        }
        stages[..if target.gpu().is_some() { 6 } else { 2 }].iter().try_for_each(
            |&(stage, extension)| match self.emit(stage) {
                Ok(bytes) => write(extension, &bytes),
                Err(error) => write(&format!("{extension}.error"), error.to_string().as_bytes()),
            },
        )
    }
}

/// The module for `source` after `passes`.
fn module_after(
    source: &Program,
    mut context: Context,
    passes: &[&[Phase]],
    flat: bool,
) -> Result<String> {
    let mut program = source.clone();
    passes.iter().try_for_each(|passes| context.run(passes, &mut program))?;
    crate::lower::folds::run(&mut program, &mut context)?;
    Ok(emit::whole_module(&program, &mut context.facts(&program), flat))
}

/// A module as MLIR prints it, once verified.
fn printed(module: &str) -> Result<Vec<u8>> {
    let session = Session::new();
    Ok(session.print(&session.parse(module)?)?.into())
}
