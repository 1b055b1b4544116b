//! MLIR: writing a program as a module, and lowering that with MLIR's and LLVM's own passes.

#[cfg(not(feature = "mlir"))]
mod absent;
#[cfg(feature = "mlir")]
pub mod cpu;
pub mod emit;
#[cfg(feature = "mlir")]
#[allow(unsafe_code)]
mod llvm;
mod mend;
#[cfg(feature = "mlir")]
pub mod nvptx;
#[cfg(feature = "mlir")]
pub mod session;
pub mod toolkit;

#[cfg(not(feature = "mlir"))]
pub use absent::*;
