//! Questions about a program. Nothing here changes one, and every answer errs on the safe side.

pub mod band;
pub mod counters;
pub mod coverage;
pub mod definitions;
pub mod dependence;
pub mod effects;
pub mod facts;
pub mod folds;
pub mod going_on;
pub mod injective;
pub mod interval;
pub mod layout;
pub mod printing;
mod prover;
pub mod region;
pub mod running;
pub mod slices;
mod solver;
pub mod strides;
#[cfg(test)]
mod tests;
pub mod transitions;
pub mod work;
