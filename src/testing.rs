//! What the test suite needs of a kernel, and users do not.

use std::sync::OnceLock;

use nestrel_dsl::ir::Program;
use nestrel_dsl::{Assumptions, Executable};
use nestrel_runtime::glue::Caller;

use crate::kernel::{Shared, load};
use crate::{Arg, Device, Kernel, Result, Results};

type Watcher = fn(&Kernel, &Program, &Device, &[Arg<'_>]);

pub static WATCHER: OnceLock<Watcher> = OnceLock::new();

#[doc(hidden)]
impl Kernel {
    /// Shows every later call of any kernel to `watcher` before it runs.
    pub fn watch_calls(watcher: Watcher) {
        WATCHER.get_or_init(|| watcher);
    }

    /// Interprets the program as written, statement by statement, on host memory.
    pub fn call_in_order(&self, args: &mut [Arg<'_>]) -> Result<Results> {
        let Shared { program, in_order, .. } = self.shared()?;
        #[cfg(not(feature = "__compiler"))]
        if program.has_regions() {
            return Err(crate::kernel::no_compiler(
                "a gradient runs in order only with the compiler; unset NESTREL_VERIFY",
            ));
        }
        let (caller, host) = in_order.get_or_init(|| (Caller::new(program), Device::cpu()));
        caller.call(host, args, &|_, _| {
            let executable = Executable {
                program: program.clone(),
                assumptions: Assumptions::default(),
                target: host.target().clone(),
                images: Vec::new(),
            };
            load(host, &executable)
        })
    }

    /// The program as written.
    pub fn program(&self) -> Result<&Program> {
        Ok(&self.shared()?.program)
    }

    /// The same kernel, scheduled with these first picks.
    #[cfg(feature = "__compiler")]
    pub fn with_picks(&self, picks: &[usize]) -> Self {
        self.with_choices(nestrel_codegen::Choices::starting(picks))
    }

    /// The same kernel, of which every compilation starts from `choices`.
    #[cfg(feature = "__compiler")]
    pub fn with_choices(&self, choices: nestrel_codegen::Choices) -> Self {
        let kernel = Self::from_program(self.program().cloned());
        if let Ok(shared) = kernel.shared() {
            shared.variants.forced.get_or_init(|| choices);
        }
        kernel
    }
}
