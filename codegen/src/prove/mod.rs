//! Writes in what is known of a call, simplifies, and removes or hoists checks.

pub mod dead_code;
pub mod hoist_checks;
pub mod simplify;
pub mod specialise;
pub mod untile;
