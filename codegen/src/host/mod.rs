//! Writes what the host does around the launches: transfers, faults and arguments.

pub mod arguments;
pub mod faults;
pub mod overlap;
pub mod printing;
pub mod transfers;
