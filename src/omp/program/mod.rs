//! The registered programs and libraries, their devices, and the start and end of the process.

mod background;
mod bitcode;
mod calls;
mod device;
mod device_failure;
mod device_output;
mod device_runtime;
mod entry_point;
mod host_image;
mod library;
mod process;
mod queued;
mod registration;

pub(super) use device::{Allocation, Device};
#[cfg(feature = "cli")]
pub(super) use device_runtime::has_our_runtime;
pub use entry_point::{or_abort, or_return};
pub(super) use library::Region;
pub(super) use process::{DEFAULT_DEVICE, PROCESS};
pub use registration::{
    add_requirements, device_count, finish, offer_all_devices, register, start, unregister,
};
