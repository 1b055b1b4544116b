//! Nestrel's analyses, passes and MLIR lowering. Use it through the `nestrel` crate.
//!
//! Start reading at `pipeline.rs`, which lists every pass.

#![deny(unsafe_code)]
#![cfg_attr(not(feature = "mlir"), allow(unused))]

mod analysis;
mod choices;
mod compilation;
mod context;
mod edit;
mod explain;
mod gradient;
mod host;
mod import;
mod loops;
mod lower;
mod machine;
mod mlir;
mod notes;
mod parts;
mod pipeline;
mod plan;
mod prove;
mod raise;
mod scoped;
mod specialiser;
#[cfg(test)]
mod testing;
mod timing;

use std::sync::OnceLock;

pub use choices::Choices;
pub use compilation::{Compilation, Stage};
pub use gradient::derive_gradients;
pub use import::{MAX_MLIR_BYTES, MlirOptions, import};
pub use mlir::cpu::{CpuCode, CpuEntry};
pub use mlir::toolkit::Toolkit;
pub use notes::{Explanation, SerialLoop};
pub use specialiser::Specialiser;

/// The stack for a thread that compiles: MLIR and our passes recurse over the program. Only the
/// pages that they touch cost anything.
pub const STACK_BYTES: usize = 256 << 20;

/// Identifies the compiler and the tools that it found, for cache keys.
pub fn fingerprint() -> &'static str {
    static FINGERPRINT: OnceLock<String> = OnceLock::new();
    FINGERPRINT.get_or_init(|| {
        let Toolkit { assemblers, libdevice } = Toolkit::get();
        let files = assemblers.iter().map(|ptxas| &ptxas.path).chain(libdevice);
        let stamps =
            files.map(|path| path.metadata().ok().map(|file| (file.len(), file.modified().ok())));
        format!("{} {:?}", env!("NESTREL_SOURCE_HASH"), stamps.collect::<Vec<_>>())
    })
}
