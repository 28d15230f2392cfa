//! The shape of the simulated machine, shared with the build script that writes its sysfs tree.

/// The driver's name for each GPU. GPU `n` is topology node `n + 1`, after the CPU.
pub const GPU_IDS: [u32; 2] = [1001, 1002];
/// Few, because runtimes size their default grids by this and every wave is interpreted.
pub const COMPUTE_UNITS: u32 = 4;
pub const WAVES_PER_COMPUTE_UNIT: u32 = 32;
pub const LDS_BYTES: u32 = 64 << 10;
pub const VRAM_BYTES: u64 = 8 << 30;
