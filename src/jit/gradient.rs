//! Gradients.

use super::on_compiler_thread;
use crate::{Kernel, Result};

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
        let source = &self.shared()?.program;
        on_compiler_thread(|| {
            let kernel = Self::from_program(nestrel_codegen::gradient(source, names));
            kernel.shared()?;
            Ok(kernel)
        })
    }
}
