//! GPU images and an offload runtime.
