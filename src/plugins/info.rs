//! Plain descriptions of devices and launches.

use serde::Serialize;

use crate::compat::Platform;
use crate::image::{Target, Version};

/// What a device is. `None` means that its driver does not say.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct DeviceInfo {
    /// Its plugin and its number there: `cuda:0`, `host:0`.
    pub id: String,
    /// Its product name.
    pub name: String,
    /// The target that it reports.
    pub target: Target,
    /// The CUDA version of its driver, or its ROCm version.
    pub driver: Option<Version>,
    /// Bytes of device memory.
    pub memory: Option<u64>,
    /// What a launch may ask for; `None` on the host, where a kernel is a plain call.
    pub limits: Option<Limits>,
    /// On AMD, its target before any override.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub real_target: Option<Target>,
    /// On AMD, its node in the kernel driver's topology.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kfd_node: Option<u32>,
}

impl DeviceInfo {
    pub(crate) fn new(id: String, name: String, target: Target) -> Self {
        Self { id, name, target, driver: None, memory: None, limits: None, real_target: None, kfd_node: None }
    }

    /// The device as [`compat::choose`](crate::compat::choose) takes it.
    pub fn platform(&self) -> Platform {
        let real_target = self.real_target.clone();
        Platform {
            driver: self.driver,
            real_target,
            kfd_node: self.kfd_node,
            ..Platform::new(self.target.clone())
        }
    }

    pub(crate) fn plugin(&self) -> &str {
        self.id.split(':').next().unwrap_or_default()
    }
}

/// The limits of a GPU.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Limits {
    /// Multiprocessors or compute units.
    pub compute_units: u32,
    /// Threads in a warp or wavefront.
    pub warp_size: u32,
    /// Threads in a block.
    pub max_threads: u32,
    /// Threads along each axis of a block.
    pub max_block: [u32; 3],
    /// Blocks along each axis of a grid.
    pub max_grid: [u32; 3],
    /// Bytes of shared memory for a block, static and dynamic together.
    pub max_shared: u64,
    /// On NVIDIA, the registers that the threads of a block share.
    pub registers_per_block: Option<u32>,
}

/// The shape of a launch. The default is one block of one thread.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Dims {
    /// Blocks along each axis.
    pub grid: [u32; 3],
    /// Threads of a block along each axis.
    pub block: [u32; 3],
    /// Bytes of dynamic shared memory for each block.
    pub shared: u32,
}

impl Dims {
    /// A grid of blocks, with no dynamic shared memory.
    pub fn new(grid: [u32; 3], block: [u32; 3]) -> Self {
        Self { grid, block, shared: 0 }
    }

    /// `blocks` blocks of `threads` threads, along one axis.
    pub fn linear(blocks: u32, threads: u32) -> Self {
        Self::new([blocks, 1, 1], [threads, 1, 1])
    }

    pub(crate) fn threads(&self) -> u64 {
        self.block.iter().fold(1, |product, &extent| product.saturating_mul(extent.into()))
    }
}

impl Default for Dims {
    fn default() -> Self {
        Self::linear(1, 1)
    }
}
