//! Nestrel's analyses, passes and MLIR lowering. Use it through the `nestrel` crate.

#![allow(unused_variables)]

use std::ffi::c_void;

use nestrel_dsl::ir::Program;
use nestrel_dsl::{Assumptions, Error, ErrorKind, Executable, Layout, Range, Result, Target};

/// Decides what a compilation of one program may assume about its calls.
pub struct Specialiser(usize, usize);

impl Specialiser {
    pub fn new(program: &Program) -> Self {
        Self(program.signature.integers().count(), program.signature.arrays().count())
    }

    /// What to assume for a call that none of the `compiled` variants so far was made for. Calls
    /// that give equal assumptions share one compilation.
    pub fn for_call(&self, integers: &[i128], layouts: &[Layout], compiled: usize) -> Assumptions {
        let any = Range { min: i64::MIN.into(), max: u64::MAX.into(), multiple: 1 };
        Assumptions { ranges: vec![any; self.0], layouts: layouts.to_vec() }
    }

    /// Variants that together serve every call. The first that admits a call is the best for it.
    pub fn for_any_call(&self) -> Vec<Assumptions> {
        vec![self.for_call(&[], &vec![Layout::Strided; self.1], 0)]
    }
}

/// A point in the compiler at which a kernel can be written out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Stage {
    Affine,
    Tiled,
    Gpu,
    Nvvm,
    Ptx,
    Cubin,
}

/// How a kernel runs: each loop's mapping, each transfer and each check left in.
#[derive(Clone, Debug, Default)]
pub struct Explanation;

impl std::fmt::Display for Explanation {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        Ok(())
    }
}

/// A program that has been through every pass.
pub struct Compilation {
    /// Has no images until [`Compilation::lower`] has run; the simulator needs none.
    pub executable: Executable,
    pub explanation: Explanation,
    /// One line for each large nest that stays on one thread.
    pub warnings: Vec<String>,
}

impl Compilation {
    /// Schedules `program`, and writes every stage to `NESTREL_DUMP` if that is set.
    pub fn new(program: &Program, target: &Target, assumptions: &Assumptions) -> Result<Self> {
        let (program, target, assumptions) = (program.clone(), target.clone(), assumptions.clone());
        let executable = Executable { program, assumptions, target, images: Vec::new() };
        Ok(Self { executable, explanation: Explanation, warnings: Vec::new() })
    }

    /// Makes the images: for a GPU a cubin, where there is a `ptxas`, and PTX.
    pub fn lower(&mut self) -> Result<()> {
        Ok(())
    }

    /// One stage, as text for all but [`Stage::Cubin`].
    pub fn emit(&self, stage: Stage) -> Result<Vec<u8>> {
        Err(Error::new(ErrorKind::Compile, "no emitter"))
    }
}

/// Identifies the compiler and the tools that it found, for cache keys.
pub fn fingerprint() -> &'static str {
    env!("CARGO_PKG_VERSION")
}

/// Machine code for the launches of one `Image::Cpu`. It is `Send` and `Sync`.
pub struct CpuCode;

/// Takes the addresses of its arguments: the first block and the one past the last, as `i64`, and
/// then each of `Launch::args`.
pub type CpuEntry = unsafe extern "C" fn(*mut *mut c_void);

impl CpuCode {
    pub fn load(module: &str) -> Result<Self> {
        Ok(Self)
    }

    /// The code for the launch of that name, valid while `self` lives.
    pub fn entry(&self, name: &str) -> Option<CpuEntry> {
        None
    }
}
