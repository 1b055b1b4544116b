//! Plain Rust loops, compiled to fast NVIDIA GPU programs through MLIR.
//!
//! A kernel means what the same Rust means, run in order. Nestrel proves which loops are parallel,
//! tiles them to the card's limits, inserts the transfers and launches them.
//!
//! ```
//! use nestrel::prelude::*;
//!
//! gpu_kernel! {
//!     fn dot<N>(x: &[f32; N], y: &[f32; N]) -> f32 {
//!         let mut sum = 0.0;
//!         for i in 0..N {
//!             sum += x[i] * y[i];
//!         }
//!         sum
//!     }
//! }
//!
//! let device = Device::best()?;
//! let x = device.upload(&[1.0, 2.0, 3.0])?;
//! assert_eq!(dot(&device, &x, &[4.0, 5.0, 6.0])?, 32.0);
//! # Ok::<(), nestrel::Error>(())
//! ```
//!
//! | To | See |
//! |---|---|
//! | write a kernel | [`gpu_kernel!`] and [`macro@kernel`], or the [`builder`] at run time |
//! | take its gradient | `#[gradient(..)]` in [`gpu_kernel!`], [`constant()`], [`Kernel::gradient`] |
//! | choose where it runs | [`Device`] |
//! | pass arrays, or keep them on the device | [`ArrayArg`], [`DeviceBuffer`] |
//! | explain it, tune it, import it from MLIR, or compile it ahead of time | [`Kernel`] |
//!
//! | Feature | Adds |
//! |---|---|
//! | `jit`, by default | the compiler, which links MLIR. Without it, kernels come from [`Device::load`] |
//! | `glam`, `num-complex` | the types of those crates in kernels |
//! | `cli` | the `nestrel` command |
//!
//! The manual is in the package's `docs` folder, and starts at `tutorial.md`.

#![warn(missing_docs, missing_debug_implementations)]

extern crate self as nestrel;

#[doc(hidden)]
#[path = "expansion.rs"]
pub mod __private;
pub mod builder;
mod gradient;
#[cfg(feature = "__compiler")]
mod import;
#[cfg(feature = "__compiler")]
mod jit;
mod kernel;
pub mod random;
mod testing;
mod verify;

pub use cudarc;
#[cfg(feature = "glam")]
pub use glam;
pub use gradient::constant;
pub use half::{bf16, f16};
#[cfg(feature = "__compiler")]
pub use jit::Tuned;
#[cfg(feature = "__compiler")]
#[doc(hidden)]
pub use jit::cache_folder;
pub use kernel::Kernel;
pub use ndarray;
#[cfg(feature = "__compiler")]
pub use nestrel_codegen::{Explanation, MlirOptions, SerialLoop, Stage};
pub use nestrel_dsl::builder::{Bitwise, Float, Integer, Number, Signed};
pub use nestrel_dsl::{Data, Element, Error, ErrorKind, Item, Result, Target};
pub use nestrel_dsl::{e4m3, e5m2};
pub use nestrel_language::shadow::Row;
pub use nestrel_macros::{gpu_kernel, helper, kernel};
pub use nestrel_runtime::{
    Arg, ArrayArg, ArrayArgMut, Counters, CudarcMut, CudarcRef, Device, DeviceBuffer, DeviceView,
    DeviceViewMut, Flat, FlatHost, Graph, LaunchTime, ManagedBuffer, MemoryUse, PinnedBuffer,
    Precompiled, Profile, Results, Shaped,
};
#[cfg(feature = "num-complex")]
pub use num_complex;

/// What most programs need: `use nestrel::prelude::*;`.
pub mod prelude {
    pub use crate::{Device, DeviceBuffer, ErrorKind, Flat as _, FlatHost as _, Kernel, Target};
    pub use crate::{Element, Float, Integer, Number, Signed, bf16, e4m3, e5m2, f16, gpu_kernel};
}

#[cfg(doctest)]
#[doc = include_str!("../docs/tutorial.md")]
#[doc = include_str!("../docs/language.md")]
#[doc = include_str!("../docs/rust.md")]
#[doc = include_str!("../docs/gradients.md")]
#[doc = include_str!("../docs/memory.md")]
#[doc = include_str!("../docs/deployment.md")]
#[doc = include_str!("../docs/builder.md")]
#[doc = include_str!("../docs/tuning.md")]
#[doc = include_str!("../README.md")]
struct Manual;
