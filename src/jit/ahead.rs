//! Compiles a kernel ahead of time.

use nestrel_codegen::{Choices, Compilation, Specialiser};
use nestrel_runtime::glue;

use super::on_compiler_thread;
use crate::{Kernel, Precompiled, Result, Target};

impl Kernel {
    /// Compiles code that serves every call of the kernel on `target`, and as PTX on later GPUs.
    /// It needs no GPU, so a `build.rs` can call it.
    pub fn compile(&self, target: &Target) -> Result<Precompiled> {
        let shared = self.shared()?;
        let variants = on_compiler_thread(|| {
            let general = Specialiser::new(&shared.program).for_any_call();
            let general =
                general.into_iter().map(|assumptions| (assumptions, shared.variants.choices()));
            let mut variants = Vec::new();
            for (assumptions, choices) in shared.variants.tuned(target).into_iter().chain(general) {
                let mut next = Some(choices);
                while let Some(choices) = next {
                    let mut compilation =
                        Compilation::new(&shared.program, target, &assumptions, choices)?;
                    compilation.lower()?;
                    shared.variants.warn(&compilation.warnings);
                    next = compilation.needs_hopper().then(Choices::portable);
                    variants.push(compilation.executable);
                }
            }
            Ok(variants)
        })?;
        Ok(glue::precompiled(shared.digest(), variants))
    }
}
