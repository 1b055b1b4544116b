//! Everything that needs the compiler.

#![forbid(unsafe_code)]

mod ahead;
mod cache;
mod inspect;
mod tune;
mod variants;

pub use cache::folder as cache_folder;
use nestrel_codegen::{CpuCode, STACK_BYTES};
use nestrel_dsl::ir::Program;
use nestrel_runtime::glue::{CpuEntry, CpuModule};
pub use tune::Tuned;
pub use variants::Variants;

use crate::{Error, ErrorKind, Result};

/// Runs the compiler on a thread of its own, where a panic becomes an error.
fn on_compiler_thread<T: Send>(work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    let fail = |message: String| Error::new(ErrorKind::Compile, message);
    std::thread::scope(|scope| {
        let builder = std::thread::Builder::new().name("nestrel-compiler".into());
        let thread = (builder.stack_size(STACK_BYTES).spawn_scoped(scope, work))
            .map_err(|error| fail(format!("could not start the compiler's thread: {error}")))?;
        thread.join().unwrap_or_else(|panic| {
            let text = panic.downcast_ref::<String>().map(String::as_str);
            let cause = text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("a panic");
            Err(fail(format!("the compiler failed, which is a bug in Nestrel: {cause}")))
        })
    })
}

pub fn derive_gradients(source: &Program) -> Result<Program> {
    on_compiler_thread(|| nestrel_codegen::derive_gradients(source))
}

struct CpuGlue(CpuCode);

impl CpuModule for CpuGlue {
    fn entry(&self, name: &str) -> Option<CpuEntry> {
        self.0.entry(name)
    }
}

pub fn load_cpu(module: &str) -> Result<Box<dyn CpuModule>> {
    Ok(Box::new(CpuGlue(on_compiler_thread(|| CpuCode::load(module))?)))
}
