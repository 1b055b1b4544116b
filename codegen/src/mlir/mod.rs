//! MLIR: writing a program as a module, and lowering that with MLIR's and LLVM's own passes.

pub mod cpu;
pub mod emit;
#[allow(unsafe_code)]
mod llvm;
mod mend;
pub mod nvptx;
pub mod session;
pub mod toolkit;
