//! What the macros' output calls. Nothing here is meant to be named by hand.

use std::any::TypeId;
use std::sync::{PoisonError, RwLock};

pub use nestrel_dsl::data::*;
pub use nestrel_language::builder::inline;
pub use nestrel_language::shadow::*;
pub use nestrel_runtime::glue::{
    ByValue, Passes, PassesMut, RawArray, alone, alone_mut, by_value, returned,
};

use crate::Kernel;

/// A kernel that returns an `R`. It keeps the error of its build, if there is one, for each use.
#[track_caller]
pub fn build<R: Data, T: Twin>(twin: T) -> Kernel {
    Kernel::from_program(nestrel_language::builder::whole::<R, T>(twin))
}

/// The kernels of one generic function, whose instantiations all share a `static`.
#[derive(Debug, Default)]
pub struct Instances(RwLock<Vec<(TypeId, &'static Kernel)>>);

impl Instances {
    pub const fn new() -> Self {
        Self(RwLock::new(Vec::new()))
    }

    /// The type of the closure tells the instantiations apart.
    pub fn get_or_init<F: FnOnce() -> Kernel + 'static>(&self, build: F) -> &'static Kernel {
        let key = TypeId::of::<F>();
        let find = |all: &[(TypeId, &'static Kernel)]| {
            all.iter().find(|(other, _)| *other == key).map(|&(_, kernel)| kernel)
        };
        if let Some(kernel) = find(&self.0.read().unwrap_or_else(PoisonError::into_inner)) {
            return kernel;
        }
        let mut all = self.0.write().unwrap_or_else(PoisonError::into_inner);
        find(&all).unwrap_or_else(|| {
            let kernel = &*Box::leak(Box::new(build()));
            all.push((key, kernel));
            kernel
        })
    }
}
