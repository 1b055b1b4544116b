//! Gradients.

use crate::{Kernel, Result};

/// Gives `value`, which a gradient takes for a constant.
#[crate::helper]
#[no_gradient]
pub fn constant<T>(value: T) -> T {
    value
}

impl Kernel {
    /// The kernel that does all that this one does, and gives its gradient for the parameters `names`.
    ///
    /// After this kernel's arguments it takes the gradient that arrives at each mutable array of floats,
    /// and then a mutable array for each name, which it overwrites. That for a scalar has rank 0. A
    /// returned float counts with weight 1.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Compile`](crate::ErrorKind::Compile), for a name that is no parameter of floats, or with
    /// the line of what cannot be differentiated.
    pub fn gradient(&self, names: &[&str]) -> Result<Self> {
        let kernel = Self::from_program(self.shared()?.source().with_gradient(names));
        kernel.shared()?;
        Ok(kernel)
    }
}
