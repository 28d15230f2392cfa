//! The C surface of `libomptarget.so`: each function passes its arguments to `omptgt::omp`.
//!
//! Every `unsafe` function here has one contract: its arguments are what clang generates, or what the OpenMP
//! specification requires of a program.

mod constructs;
mod interop;
mod legacy;
mod lifetime;
mod routines;
mod tasks;
