//! The one error type of every Nestrel crate.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::ir::Site;

/// The result of anything in Nestrel that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The class of an [`Error`]. The device stays usable after all but [`ErrorKind::Driver`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub enum ErrorKind {
    /// An argument does not have the shape or type that the kernel declares.
    Shape,
    /// An `assert!` in a kernel failed.
    Assertion,
    /// An index or a range lies outside its array.
    OutOfBounds,
    /// A division by zero, or an overflow of `usize` or `isize`.
    Arithmetic,
    /// An allocation failed.
    OutOfMemory,
    /// The device that was asked for is missing or cannot be opened.
    NoDevice,
    /// A buffer or an executable belongs to another device.
    WrongDevice,
    /// A kernel cannot be built or compiled.
    Compile,
    /// The CUDA driver failed, or the simulator caught what would break a real GPU.
    Driver,
    /// With `NESTREL_VERIFY` set, a call did not give what running in order gives.
    Mismatch,
}

/// What went wrong, with the kernel and source line where there is one.
#[derive(Clone, PartialEq, Eq)]
pub struct Error(Box<Details>);

#[derive(Clone, PartialEq, Eq)]
struct Details {
    kind: ErrorKind,
    message: String,
    site: Option<Site>,
}

impl Error {
    #[doc(hidden)]
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self(Box::new(Details { kind, message: message.into(), site: None }))
    }

    /// Places the error in the user's code, unless it has a place already.
    #[doc(hidden)]
    #[must_use]
    pub fn at(mut self, site: &Site) -> Self {
        self.0.site.get_or_insert_with(|| site.clone());
        self
    }

    /// The class of the error.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The name of the kernel in which the error arose.
    pub fn kernel(&self) -> Option<&str> {
        self.0.site.as_ref().map(|site| &*site.kernel)
    }

    /// The source file and line at which the error arose.
    pub fn location(&self) -> Option<(&str, u32)> {
        self.0.site.as_ref().map(|site| (&*site.file, site.line))
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0.site {
            Some(site) if site.kernel.is_empty() => write!(f, "{site}: ")?,
            Some(site) => write!(f, "`{}`, {site}: ", site.kernel)?,
            None => {}
        }
        f.write_str(&self.0.message)
    }
}

/// Reads as a sentence, since `unwrap` and a `main` that returns an error print this form.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {self}", self.0.kind)
    }
}

impl std::error::Error for Error {}
