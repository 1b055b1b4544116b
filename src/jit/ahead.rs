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
                let compile = |target: &Target, choices| {
                    let mut compilation = Compilation::new(
                        &shared.program,
                        target,
                        &assumptions,
                        Choices { on_any_card: true, ..choices },
                    )?;
                    compilation.lower().map(|()| compilation)
                };
                let own = compile(target, choices)?;
                shared.warn(&own.warnings);
                let later = target.least_of_later_cards();
                // What the user has put in shared memory may not fit there.
                let portable = (!own.runs_on(&later)).then(|| {
                    compile(&later, Choices::portable())
                        .or_else(|_| compile(target, Choices::portable()))
                });
                variants.push(own.executable);
                variants.extend(portable.transpose()?.map(|portable| portable.executable));
            }
            Ok(variants)
        })?;
        Ok(glue::precompiled(shared.keys()[0], variants))
    }
}
