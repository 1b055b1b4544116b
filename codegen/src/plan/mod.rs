//! Decides where each loop runs, and writes that into the program as loops.
//!
//! Afterwards a *kernel* is a loop among the host's statements that is marked `Parallel`, with one
//! thread for each point of its band, or `Blocks`, with one block for each.

pub mod counts;
pub mod extents;
pub mod flatten;
pub mod fold;
pub mod gather;
pub mod layers;
pub mod layouts;
pub mod map;
pub mod product;
pub mod tile;
pub mod weighted;
