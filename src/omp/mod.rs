//! The OpenMP offload runtime behind `libomptarget.so`. It is no part of the promised API.
//!
//! | Module | Job |
//! |---|---|
//! | `abi`, `libomp` | clang's structures and what differs between LLVM versions; calls into libomp |
//! | `process`, `library`, `host_image`, `device` | registered programs, device numbers, and loading images |
//! | `loaded`, `device_output` | what the device runtime in an image needs, and `printf` on AMD |
//! | `item`, `table`, `mapping` | map clauses, the present table, and what each construct does to it |
//! | `construct`, `routines`, `interop`, `launch_plan` | the directives and the `omp_target_*` routines |
//! | `job`, `lane`, `crew`, `courier`, `heap` | device work, its stream, its copies, and its memory |
//! | `ompt`, `profile`, `report` | tools, `exec --profile`, and messages |
//!
//! Addresses are plain numbers here. The public functions are `unsafe`, and their callers promise that every
//! address is what OpenMP requires of a program; `host_memory`, `lane` and `job` then act on that promise.
//!
//! Every construct blocks its thread, on a stream of its own. libomp runs `nowait` constructs on its helper
//! threads and resolves `depend`, which is how they overlap.

pub mod abi;
pub mod construct;
mod courier;
mod crew;
mod device;
mod device_output;
mod heap;
mod host_image;
mod host_memory;
pub mod interop;
mod item;
mod job;
mod lane;
pub(crate) mod launch_plan;
mod libomp;
mod library;
mod loaded;
mod mapping;
mod ompt;
pub mod process;
mod profile;
pub mod report;
pub mod routines;
mod settings;
mod source;
mod table;

#[cfg(feature = "cli")]
pub(crate) use settings::{PROFILE_VARIABLE, TRACE_VARIABLE};
