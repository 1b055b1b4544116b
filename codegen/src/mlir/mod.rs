//! MLIR: writing a program as a module, and lowering that with MLIR's own passes.

pub mod cpu;
pub mod emit;
mod mend;
pub mod nvptx;
pub mod session;
pub mod toolkit;
