//! Runs the host side of an executable.

mod caller;
mod frame;
mod loaded;
mod memory;
mod plan;
mod print;
mod results;
mod run;
mod spec;

pub use caller::Caller;
pub use frame::{Frame, Slot};
pub use loaded::Loaded;
pub use plan::{LaunchPlan, MapPlan, Plan, host_memory};
pub use print::capture_output;
pub use results::{Results, elements_in, returned};
