//! Loads images, moves memory and launches kernels, in the same way on every kind of device.
//!
//! A [`Runtime`] opens a [`Device`], which hands out [`Buffer`]s, [`Module`]s and [`Stream`]s. Work on a
//! stream runs in order and, unless a method says otherwise, after the call that queued it has returned. A
//! stream keeps what its work uses alive, so anything may be dropped at any time.
//!
//! ```
#![doc = include_str!("../../examples/saxpy.rs")]
//! ```

mod args;
mod device;
mod event;
pub(crate) mod limits;
mod memory;
mod module;
mod options;
mod pool;
mod raw;
mod registry;
mod staging;
mod stream;
mod trace;
mod transfer;

pub use args::Arg;
pub use device::Device;
pub use event::Event;
pub use memory::{Buffer, PinnedBuffer};
pub use module::{Kernel, Module};
pub use options::Options;
pub use registry::{Runtime, Unavailable};
pub use stream::Stream;
pub use trace::Trace;

pub use crate::plugins::amdgpu::AmdOptions;
pub use crate::plugins::{DeviceInfo, Dims, Error, ErrorKind, Limits, Result};
#[cfg(feature = "cli")]
pub(crate) use {
    crate::plugins::host::faults::{catch as catch_host_faults, has_faulted as host_has_faulted},
    args::mismatch,
};
