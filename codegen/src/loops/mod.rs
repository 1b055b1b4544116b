//! Finds the parallel loops, and rearranges loops so that more are. Each pass keeps the meaning.

pub mod activations;
pub mod carry;
pub mod distribute;
pub mod early_checks;
pub mod fuse;
pub mod interchange;
pub mod own_rows;
pub mod parallelise;
pub mod ping_pong;
pub mod privatise;
pub mod promote;
pub mod registers;
pub mod roots;
pub mod segments;
pub mod shadow;
pub mod sink;
pub mod skew;
pub mod skip_ahead;
pub mod snapshot;
pub mod split_range;
pub mod split_views;
pub mod square;
pub mod swaps;
mod tile_fronts;
pub mod unordered;
pub mod unroll;
pub mod widen;
