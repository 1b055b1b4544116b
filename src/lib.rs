//! Plain Rust loops, compiled to fast NVIDIA GPU programs through MLIR.

#![warn(missing_docs)]

#[doc(hidden)]
#[path = "expansion.rs"]
pub mod __private;
pub mod builder;
#[cfg(feature = "jit")]
mod import;
#[cfg(feature = "jit")]
mod jit;
mod kernel;

pub use cudarc;
pub use half::{bf16, f16};
#[cfg(feature = "jit")]
#[doc(hidden)]
pub use jit::cache_folder;
pub use kernel::Kernel;
pub use ndarray;
#[cfg(feature = "jit")]
pub use nestrel_codegen::{Explanation, MlirOptions, SerialLoop, Stage};
pub use nestrel_dsl::builder::{Bitwise, Float, Integer, Number, Signed};
pub use nestrel_dsl::{Element, Error, ErrorKind, Result, Target};
pub use nestrel_macros::{gpu_kernel, kernel};
pub use nestrel_runtime::{
    Arg, ArrayArg, ArrayArgMut, Counters, CudarcMut, CudarcRef, Device, DeviceBuffer, DeviceView,
    DeviceViewMut, Flat, FlatHost, Graph, LaunchTime, ManagedBuffer, MemoryUse, PinnedBuffer,
    Precompiled, Profile, Results, Shaped,
};

/// What most programs need: `use nestrel::prelude::*;`.
pub mod prelude {
    pub use crate::{Device, DeviceBuffer, ErrorKind, Flat as _, FlatHost as _, Kernel, Target};
    pub use crate::{Element, Float, Integer, Number, Signed, bf16, f16, gpu_kernel};
}

#[cfg(doctest)]
#[doc = include_str!("../docs/language.md")]
#[doc = include_str!("../docs/builder.md")]
#[doc = include_str!("../docs/tuning.md")]
#[doc = include_str!("../README.md")]
struct Manual;
