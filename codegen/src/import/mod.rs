//! Imports MLIR that other compilers wrote, as an in-order [`Program`].
//!
//! [`read`] has MLIR parse the file and lower what is not yet loops, and copies the result into a
//! plain [`tree`]. The [`importer`] then walks the entry function, with one file for each group of
//! operations. It proves and optimises nothing: the passes do that, as they do for the DSL.

mod affine;
mod barriers;
mod carried;
mod control;
mod entry;
mod float;
mod globals;
mod gpu;
mod importer;
mod integer;
mod masks;
mod memory;
mod print;
mod producers;
#[cfg(feature = "mlir")]
mod read;
mod tree;
mod value;
mod varying;
mod vector;
mod view;

use nestrel_dsl::ir::{Level, Program, Site};
use nestrel_dsl::{Error, ErrorKind, Result};

/// The size of the largest file that is imported.
pub const MAX_MLIR_BYTES: usize = 1 << 30;

/// How to import an MLIR file.
#[derive(Clone, Debug)]
pub struct MlirOptions {
    file: String,
    entry: Option<String>,
    strict: bool,
}

impl Default for MlirOptions {
    fn default() -> Self {
        Self { file: "<mlir>".into(), entry: None, strict: false }
    }
}

impl MlirOptions {
    /// Names the file in errors and explanations.
    #[must_use]
    pub fn file(self, name: impl Into<String>) -> Self {
        Self { file: name.into(), ..self }
    }

    /// Chooses the function to run, in place of `main` or the only public function.
    #[must_use]
    pub fn entry(self, name: impl Into<String>) -> Self {
        Self { entry: Some(name.into()), ..self }
    }

    /// Whether to forbid reordered float reductions and fused multiply-adds, as `#[strict]` does.
    #[must_use]
    pub fn strict(self, strict: bool) -> Self {
        Self { strict, ..self }
    }

    /// An error about the file as a whole, or about a line that is in no known function.
    fn refuse(&self, line: Option<u32>, message: impl std::fmt::Display) -> Error {
        match line {
            Some(line) => {
                refusal(message).at(&Site { file: (*self.file).into(), line, ..Site::default() })
            }
            None => {
                Error::new(ErrorKind::Compile, format!("{}: {}", self.file, explained(message)))
            }
        }
    }
}

/// Imports MLIR text or bytecode.
pub fn import(source: &[u8], options: &MlirOptions) -> Result<Program> {
    let work = || {
        #[cfg(feature = "mlir")]
        let module = read::read(source, options)?;
        #[cfg(not(feature = "mlir"))]
        let module = crate::mlir::missing()?;
        let program = entry::import(&module, options)?;
        program.verify(Level::InOrder).map(|()| program)
    };
    std::thread::scope(|scope| {
        let thread =
            std::thread::Builder::new().stack_size(crate::STACK_BYTES).spawn_scoped(scope, work);
        let thread =
            thread.map_err(|error| Error::new(ErrorKind::OutOfMemory, error.to_string()))?;
        thread
            .join()
            .unwrap_or_else(|_| Err(options.refuse(None, "the importer failed on this file")))
    })
}

fn refusal(message: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Compile, explained(message))
}

fn explained(message: impl std::fmt::Display) -> String {
    let message = message.to_string();
    producers::foreign(&message).unwrap_or(message)
}
