//! Runs a loop of folds in parts: shared among the threads of a block ([`team`]) or among a few
//! blocks ([`crew`]), as chunks in two or three kernels ([`chunks`]), or as chunks of a scan in one
//! ([`chain`]). None of them knows which monoids it serves.

pub mod bins;
pub mod chain;
pub mod chunks;
mod compaction;
pub mod crew;
mod links;
pub mod part;
pub mod rows;
pub mod team;
