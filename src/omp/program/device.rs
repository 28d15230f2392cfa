//! A device as a program knows it, by its number.

use std::collections::HashMap;
use std::ffi::CString;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, AtomicUsize};

use super::device_failure::FailureWord;
use crate::omp::map::Table;
use crate::omp::settings::Settings;
use crate::omp::tools::ompt::Tracer;
use crate::runtime::address::{DeviceAddress, HostAddress};
use crate::runtime::{self, Block, DeviceInfo, PinnedRange, Result, Runtime};
use crate::sync::Mutex;

/// Memory that the program allocated by a routine.
pub(in crate::omp) enum Allocation {
    Device { _block: Block },
    Pinned { _range: PinnedRange, len: usize },
    Managed { _block: Block, len: usize },
}

pub(in crate::omp) struct Device {
    pub number: i32,
    pub info: &'static DeviceInfo,
    /// Its UUID, or else its id.
    pub uid: CString,
    pub table: Table,
    pub allocations: Mutex<HashMap<DeviceAddress, Allocation>>,
    /// The program's own memory that it has pinned.
    pub locked: Mutex<HashMap<HostAddress, PinnedRange>>,
    /// Launch environments that our device runtime has left fit for the next kernel.
    pub idle_environments: Mutex<Vec<Block>>,
    /// The constructs and routines that are at work on it.
    pub users: AtomicUsize,
    pub tracer: Tracer,
    /// Whether host memory is used in place even without `requires unified_shared_memory`.
    pub is_zero_copy: bool,
    /// On the CPU, its `omp_get_device_num`.
    pub(super) number_function: OnceLock<HostAddress>,
    /// The count of registrations up to which it has loaded every library.
    pub(super) loaded_generation: AtomicU64,
    pub(super) failure: OnceLock<Result<FailureWord>>,
    pub(super) settings: &'static Settings,
    runtime: &'static Runtime,
    open: OnceLock<Result<runtime::Device>>,
}

impl Device {
    pub(super) fn new(
        number: i32,
        info: &'static DeviceInfo,
        runtime: &'static Runtime,
        settings: &'static Settings,
    ) -> Self {
        let capabilities = info.capabilities;
        Self {
            number,
            info,
            uid: CString::new(info.uuid.as_deref().unwrap_or(&info.id)).unwrap_or_default(),
            table: Table::default(),
            allocations: Mutex::default(),
            locked: Mutex::default(),
            idle_environments: Mutex::default(),
            users: AtomicUsize::new(0),
            tracer: Tracer::new(number, info),
            is_zero_copy: capabilities.reaches_pageable_memory
                && settings.zero_copy.unwrap_or(capabilities.is_integrated),
            number_function: OnceLock::new(),
            loaded_generation: AtomicU64::new(0),
            failure: OnceLock::new(),
            settings,
            runtime,
            open: OnceLock::new(),
        }
    }

    /// Opens it on first use.
    pub fn open(&self) -> Result<&runtime::Device> {
        let open = || {
            let device = self.runtime.open(&self.info.id)?;
            let reserved = device.reserve(self.settings.stack_size, self.settings.heap_size);
            reserved.map_err(|error| {
                error.context("cannot set LIBOMPTARGET_STACK_SIZE or LIBOMPTARGET_HEAP_SIZE")
            })?;
            Ok(device)
        };
        self.open.get_or_init(open).as_ref().map_err(Clone::clone)
    }
}
