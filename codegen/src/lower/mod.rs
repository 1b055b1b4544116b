//! Turns each kernel into a launch, whose body is what one thread does.

pub mod branches;
pub mod flags;
pub mod folds;
pub mod launch;
pub mod prefetch;
pub mod product;
pub mod side_by_side;
mod tiles;
pub mod vectorise;
pub mod weighted;
