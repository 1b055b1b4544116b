//! Passes on the in-order program. Each keeps its meaning; `pipeline.rs` gives their order.

pub mod accumulate;
pub mod activations;
pub mod carry;
pub mod dead_code;
pub mod distribute;
pub mod fuse;
pub mod hoist_checks;
pub mod interchange;
pub mod parallelise;
pub mod ping_pong;
pub mod privatise;
pub mod promote;
pub mod scatter;
pub mod simplify;
pub mod sink;
pub mod skew;
pub mod snapshot;
pub mod specialise;
pub mod split_range;
pub mod split_views;
pub mod square;
pub mod untile;
pub mod widen;
