//! NVIDIA GPUs, through the driver API. Needs a driver for CUDA 11 or later, and no toolkit.
//!
//! | Ours | CUDA's |
//! |---|---|
//! | device | the primary context, which code built with the CUDA runtime shares; made current on each call |
//! | stream | a non-blocking stream |
//! | pinned memory | portable, mapped host memory |
//! | module | a module, from a cubin or PTX that we take out of its container |
//!
//! Tested on an H100 and an H200 with driver 580. Copies between two GPUs have not run on hardware.

mod api;
mod device;
mod module;
mod stream;

use std::ffi::{CStr, c_int};
use std::sync::Arc;

use cudarc::driver::sys::{CUdevice, CUdevice_attribute as Attribute};

use self::api::{Api, call};
use super::{DeviceInfo, Limits, Plugin, RawDevice, Result};
use crate::image::{Sm, Target, Variant, Version};

pub(crate) const NAME: &str = "cuda";

struct Cuda(&'static Api);

pub(crate) fn start() -> Result<Box<dyn Plugin>> {
    Ok(Box::new(Cuda(Api::get()?)))
}

impl Cuda {
    fn handle(&self, ordinal: usize) -> Result<CUdevice> {
        let mut device = 0;
        // SAFETY: the driver writes one handle.
        unsafe { call!(self.0, cuDeviceGet(&mut device, ordinal as c_int))? };
        Ok(device)
    }

    fn describe(&self, ordinal: usize) -> Result<DeviceInfo> {
        let device = self.handle(ordinal)?;
        let get = |attribute| {
            let mut value = 0;
            // SAFETY: the driver writes one integer.
            unsafe {
                call!(self.0, cuDeviceGetAttribute(&mut value, attribute, device)).map(|()| value as u32)
            }
        };
        let (mut name, mut memory, mut version) = ([0u8; 256], 0, 0);
        // SAFETY: each call writes one value, or at most the given number of bytes.
        unsafe {
            call!(self.0, cuDeviceGetName(name.as_mut_ptr().cast(), name.len() as c_int, device))?;
            call!(self.0, cuDeviceTotalMem_v2(&mut memory, device))?;
            call!(self.0, cuDriverGetVersion(&mut version))?;
        }
        let number = get(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)? * 10
            + get(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?;
        let limits = Limits {
            compute_units: get(Attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?,
            warp_size: get(Attribute::CU_DEVICE_ATTRIBUTE_WARP_SIZE)?,
            max_threads: get(Attribute::CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK)?,
            max_block: [
                get(Attribute::CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X)?,
                get(Attribute::CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y)?,
                get(Attribute::CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z)?,
            ],
            max_grid: [
                get(Attribute::CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X)?,
                get(Attribute::CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y)?,
                get(Attribute::CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z)?,
            ],
            max_shared: get(Attribute::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)?
                .max(get(Attribute::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK)?)
                .into(),
            registers_per_block: Some(get(Attribute::CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_BLOCK)?),
        };
        let name = CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into_owned();
        Ok(DeviceInfo {
            driver: Some(Version::new(version as u32 / 1000, version as u32 % 1000 / 10)),
            memory: Some(memory as u64),
            limits: Some(limits),
            ..DeviceInfo::new(format!("{NAME}:{ordinal}"), name, Target::Sm(Sm::new(number, Variant::Plain)))
        })
    }
}

impl Plugin for Cuda {
    fn devices(&self) -> Result<Vec<DeviceInfo>> {
        let mut count = 0;
        // SAFETY: the driver writes one integer.
        unsafe { call!(self.0, cuDeviceGetCount(&mut count))? };
        (0..count as usize).map(|ordinal| self.describe(ordinal)).collect()
    }

    fn open(&self, ordinal: usize) -> Result<Arc<dyn RawDevice>> {
        Ok(Arc::new(device::Device::open(self.0, self.handle(ordinal)?)?))
    }
}
