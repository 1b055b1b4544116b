//! Kernels from MLIR that other compilers wrote.

use crate::{Kernel, MlirOptions, Result};

impl Kernel {
    /// Imports MLIR text or bytecode. The kernel is `main`, or else the only public function.
    ///
    /// A signless integer is the signed Rust type of its width, `index` is `i64`, and a memref or
    /// a tensor is an array. What cannot be imported exactly is refused with its name and line.
    ///
    /// MLIR's own parser can abort the process on some malformed files. For files that you do not
    /// trust, use the `nestrel` command, which parses in a child process.
    ///
    /// ```
    /// use nestrel::{Arg, Device, Kernel};
    ///
    /// let kernel = Kernel::from_mlir(
    ///     "func.func @double(%x: memref<3xf32>) {
    ///        affine.for %i = 0 to 3 {
    ///          %v = affine.load %x[%i] : memref<3xf32>
    ///          %w = arith.addf %v, %v : f32
    ///          affine.store %w, %x[%i] : memref<3xf32>
    ///        }
    ///        return
    ///      }",
    /// )?;
    /// let mut x = [1.0f32, 2.0, 3.0];
    /// kernel.call(&Device::best()?, &mut [Arg::array_mut::<f32, 1>(&mut x)])?;
    /// assert_eq!(x, [2.0, 4.0, 6.0]);
    /// # Ok::<(), nestrel::Error>(())
    /// ```
    pub fn from_mlir(source: impl AsRef<[u8]>) -> Result<Self> {
        Self::from_mlir_with(source, &MlirOptions::default())
    }

    /// As [`Kernel::from_mlir`], with a file name for errors, another entry or strict floats.
    pub fn from_mlir_with(source: impl AsRef<[u8]>, options: &MlirOptions) -> Result<Self> {
        let kernel = Self::from_program(nestrel_codegen::import(source.as_ref(), options));
        kernel.shared()?;
        Ok(kernel)
    }
}
