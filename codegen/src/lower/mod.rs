//! Turns each kernel into a launch, whose body is what one thread does.

pub mod flags;
pub mod folds;
pub mod launch;
pub mod prefetch;
pub mod product;
pub mod vectorise;
