//! The directives and routines.

mod chain;
mod data;
mod dependences;
pub mod interop;
pub(crate) mod launch_environment;
pub(crate) mod launch_plan;
mod motion;
mod parameters;
mod region;
mod region_plan;
pub mod routines;
mod suspension;
mod work;

pub use data::{Motion, data};
pub use dependences::{new_target_task, start_task};
pub use region::target;
pub use suspension::poll;
