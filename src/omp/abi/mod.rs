//! The structures that clang hands over, and all that differs between LLVM versions.
//!
//! | LLVM | Entry | Kernel arguments | A mapped pointer |
//! |---|---|---|---|
//! | 19 | 32 bytes | version 3 | `PTR_AND_OBJ` |
//! | 20, 21 | 56 bytes, version 1 | version 3 | `PTR_AND_OBJ` |
//! | 22 | 56 bytes, version 1 | version 3 | also `ATTACH` |
//! | 23 | 56 bytes, version 1 | version 5 | also `ATTACH` |
//!
//! The layouts are told apart by content, because the libraries of one process may come from several versions
//! and all bind to whichever `libomptarget` was loaded first.

mod arguments;
mod clauses;
mod construct;
mod descriptor;
pub(super) mod device_settings;
mod item;
pub(super) mod libomp;
mod shape;
mod source;
mod strided;
mod version;

pub(super) use arguments::Convention;
pub use arguments::KernelArguments;
pub use clauses::{Clauses, push_component};
pub(super) use construct::{Construct, Directive};
pub use descriptor::Descriptor;
pub(super) use descriptor::Entry;
pub(super) use item::{Item, MapType, POINTER_SIZE, describe};
pub use libomp::{Dependence, Dependences, Task, TaskEntry};
pub(super) use shape::Shape;
pub use source::Ident;
pub(crate) use source::SourceText;
pub(super) use source::file_holding;
pub(in crate::omp) use version::of_program as version_of_program;
#[cfg(feature = "cli")]
pub(crate) use version::unsupported;
pub use version::{LLVM_VERSIONS, soname};
