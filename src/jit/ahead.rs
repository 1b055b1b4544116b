//! Compiles a kernel ahead of time.

use nestrel_codegen::{Compilation, Specialiser};
use nestrel_runtime::glue;

use super::on_compiler_thread;
use crate::{Kernel, Precompiled, Result, Target};

impl Kernel {
    /// Compiles code that serves every call of the kernel on `target`, and as PTX on later GPUs.
    /// It needs no GPU, so a `build.rs` can call it.
    pub fn compile(&self, target: &Target) -> Result<Precompiled> {
        let shared = self.shared()?;
        let variants = on_compiler_thread(|| {
            let assumptions = Specialiser::new(&shared.program).for_any_call();
            let variants = assumptions.iter().map(|assumptions| {
                let mut compilation = Compilation::new(&shared.program, target, assumptions)?;
                compilation.lower()?;
                shared.variants.warn(&compilation.warnings);
                Ok(compilation.executable)
            });
            variants.collect()
        })?;
        Ok(glue::precompiled(shared.digest(), variants))
    }
}
