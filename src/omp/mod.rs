//! The OpenMP offload runtime behind `libomptarget.so`. It is no part of the promised API.
//!
//! Each module uses only those below it.
//!
//! | Module | Job |
//! |---|---|
//! | `exec` | the directives and routines: what they plan, submit to a stream, and complete |
//! | `program` | registered programs, device numbers, loading images, `fork` and exit |
//! | `tools` | the observers of streams: OMPT, the profile and `LIBOMPTARGET_INFO` |
//! | `map` | the present table, and what each construct does to it. It touches neither memory nor a device |
//! | `abi` | clang's structures, what differs between LLVM versions, and calls into libomp |
//! | `report`, `settings`, `exit` | messages, environment variables, and whether the process is ending |
//!
//! Every construct has a stream of its own. libomp resolves `depend`, and starts `nowait` constructs on its helper
//! threads; their tasks give those back while the device works. `exec/dependences.rs` queues kernels ahead of that.

pub mod abi;
pub mod exec;
mod exit;
mod map;
pub mod program;
pub mod report;
mod settings;
mod tools;

#[cfg(feature = "cli")]
pub(crate) use {
    exec::{launch_environment::launch_environment, launch_plan},
    settings::{PROFILE_VARIABLE, TRACE_VARIABLE},
};

pub use crate::runtime::address::{DeviceAddress, HostAddress};
