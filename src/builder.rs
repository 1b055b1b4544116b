//! Builds kernels at run time, from ordinary Rust.
//!
//! [`Kernel::build`] calls a closure once. Operations on its [`Value`]s and [`View`]s are recorded,
//! and run when the kernel is called; everything else in it runs at once. `gpu_kernel!` records
//! the same operations, so they mean the same.
//!
//! ```
//! use nestrel::{Arg, Device, Kernel};
//!
//! let coefficients = [2.0f32, 0.0, 1.0];
//! let polynomial = Kernel::build("polynomial", |b| {
//!     let n = b.size("N");
//!     let x = b.array::<f32, 1>("x", [n]);
//!     let y = b.array_mut::<f32, 1>("y", [n]);
//!     b.range(0, n).for_each("i", |i| {
//!         let x = x.get([i]);
//!         y.set([i], coefficients.iter().fold(b.constant(0.0), |sum, &c| sum * x + c));
//!     });
//! })?;
//!
//! let (x, mut y) = ([1.0f32, 2.0, 3.0], [0.0f32; 3]);
//! polynomial.call(&Device::best()?, &mut [Arg::array(&x), Arg::array_mut(&mut y)])?;
//! assert_eq!(y, [3.0, 9.0, 19.0]);
//! # Ok::<(), nestrel::Error>(())
//! ```

use nestrel_dsl::builder::program;
pub use nestrel_dsl::builder::{
    Attributes, Axis, Builder, Label, Memory, Mutable, Operand, Range, ReadOnly, Value, Values,
    View,
};
pub use nestrel_language::builder::{Argument, Fields, Items, Records};

use crate::{Kernel, Result};

impl Kernel {
    /// Makes a kernel of what `body` records. What `body` gives, the kernel returns.
    ///
    /// # Errors
    ///
    /// The first misuse of the builder, with its line; or a kernel past the limits of size.
    #[track_caller]
    pub fn build<V: Values>(name: &str, body: impl FnOnce(&Builder) -> V) -> Result<Self> {
        Self::build_with(name, Attributes::default(), body)
    }

    /// As [`Kernel::build`], with the attributes of a function.
    ///
    /// # Errors
    ///
    /// As [`Kernel::build`].
    #[track_caller]
    pub fn build_with<V: Values>(
        name: &str,
        attributes: Attributes,
        body: impl FnOnce(&Builder) -> V,
    ) -> Result<Self> {
        program(name, attributes, body).map(|program| Self::from_program(Ok(program)))
    }
}
