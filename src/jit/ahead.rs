//! Compiles a kernel ahead of time.

use nestrel_codegen::{Choices, Compilation, Specialiser};
use nestrel_runtime::glue;

use super::inspect::assume;
use super::on_compiler_thread;
use crate::{Kernel, Precompiled, Result, Target};

impl Kernel {
    /// Compiles code that serves every call of the kernel on `target`, and as PTX on later GPUs.
    /// It needs no GPU, so a `build.rs` can call it.
    pub fn compile(&self, target: &Target) -> Result<Precompiled> {
        self.compile_for(target, &[])
    }

    /// As [`Kernel::compile`], with the code that a first call would get for each of the `expected` lists
    /// of sizes. A list is as in [`Kernel::explain`], and its code serves calls of about those sizes.
    ///
    /// # Errors
    ///
    /// A list names a size that the kernel lacks, or one twice.
    pub fn compile_for(
        &self,
        target: &Target,
        expected: &[&[(&str, usize)]],
    ) -> Result<Precompiled> {
        let shared = self.shared()?;
        let variants = on_compiler_thread(|| {
            let mut particular = shared.variants.tuned(target);
            for sizes in expected {
                let (sizes, assumptions) = assume(&shared.program, sizes)?;
                if particular.iter().all(|(known, _)| *known != assumptions) {
                    particular.push((assumptions, Choices { sizes, ..shared.variants.choices() }));
                }
            }
            let general = Specialiser::new(&shared.program).for_any_call();
            let general =
                general.into_iter().map(|assumptions| (assumptions, shared.variants.choices()));
            let mut variants = Vec::new();
            for (assumptions, choices) in particular.into_iter().chain(general) {
                let compile = |target: &Target, choices| {
                    let mut compilation = Compilation::new(
                        &shared.program,
                        target,
                        &assumptions,
                        Choices { on_any_card: true, ..choices },
                    )?;
                    compilation.lower().map(|()| compilation)
                };
                let portable = Choices { sizes: choices.sizes.clone(), ..Choices::portable() };
                let own = compile(target, choices)?;
                shared.warn(&own.warnings);
                let later = target.least_of_later_cards();
                // What the user has put in shared memory may not fit there.
                let portable = (!own.runs_on(&later)).then(|| {
                    compile(&later, portable.clone()).or_else(|_| compile(target, portable))
                });
                variants.push(own.executable);
                variants.extend(portable.transpose()?.map(|portable| portable.executable));
            }
            Ok(variants)
        })?;
        Ok(glue::precompiled(shared.keys()[0], variants))
    }
}
