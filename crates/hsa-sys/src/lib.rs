//! The parts of AMD's HSA runtime (ROCr) that omptgt uses, loaded at run time.
//!
//! Every name is that of `hsa.h` or `hsa_ext_amd.h`, which document them. C's enums are integer newtypes
//! here, because a newer runtime may return values that this crate does not know.

#![allow(non_camel_case_types, non_snake_case)]
#![allow(missing_docs, reason = "the C headers document each item")]

mod api;
mod constants;
#[cfg(test)]
mod header_tests;
mod types;

pub use api::Api;
pub use constants::*;
pub use types::*;
