//! A device as a program knows it, by its number.

use std::collections::HashMap;
use std::ffi::CString;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};

use parking_lot::{Mutex, RwLock};

use super::courier::Courier;
use super::heap::Heap;
use super::lane::{Lane, PinnedRanges};
use super::library::Region;
use super::ompt::Tracer;
use super::process::PROCESS;
use super::routines::Allocation;
use super::table::Table;
use crate::plugins::Address;
use crate::runtime::{self, DeviceInfo, Error, ErrorKind, Result};

pub(super) struct Device {
    pub number: i32,
    pub info: DeviceInfo,
    /// Its id, for C.
    pub uid: CString,
    pub table: Table,
    /// By the address that stands for a region on the host. Libraries share it for an inline function.
    pub regions: RwLock<HashMap<Address, Vec<Arc<Region>>>>,
    /// What the program allocated by routines.
    pub allocations: Mutex<HashMap<Address, Allocation>>,
    pub pinned: PinnedRanges,
    pub tracer: Tracer,
    /// On the CPU, its `omp_get_device_num`.
    pub number_function: OnceLock<Address>,
    open: OnceLock<Result<Open>>,
    loaded_generation: AtomicU64,
}

/// What a device has once it is first used.
pub(super) struct Open {
    pub runtime: runtime::Device,
    pub heap: Heap,
    pub courier: Option<Courier>,
    idle_lanes: Mutex<Vec<Lane>>,
    lanes_in_use: AtomicUsize,
}

impl Device {
    pub fn new(number: i32, info: DeviceInfo) -> Self {
        Self {
            number,
            uid: CString::new(info.id.as_str()).unwrap_or_default(),
            info,
            table: Table::default(),
            regions: RwLock::default(),
            allocations: Mutex::default(),
            pinned: PinnedRanges::default(),
            tracer: Tracer::new(number),
            number_function: OnceLock::new(),
            open: OnceLock::new(),
            loaded_generation: AtomicU64::new(0),
        }
    }

    pub fn open(&self) -> Result<&Open> {
        let open = || {
            let runtime = PROCESS.runtime.open(&self.info.id)?;
            let reserved = runtime.raw().reserve(PROCESS.settings.stack_size, PROCESS.settings.heap_size);
            reserved.map_err(|error| {
                error.context("cannot set LIBOMPTARGET_STACK_SIZE or LIBOMPTARGET_HEAP_SIZE")
            })?;
            let (idle_lanes, lanes_in_use) = Default::default();
            Ok(Open {
                heap: Heap::new(runtime.clone()),
                courier: Courier::load(&runtime),
                runtime,
                idle_lanes,
                lanes_in_use,
            })
        };
        self.open.get_or_init(open).as_ref().map_err(Clone::clone)
    }

    /// Loads every library that fits, since any construct may name one's variables.
    pub fn load_libraries(&'static self) -> Result<()> {
        let generation = PROCESS.generation.load(SeqCst);
        if self.loaded_generation.load(SeqCst) != generation {
            for library in PROCESS.libraries() {
                match library.load(self) {
                    // That matters only once one of its regions is to run here.
                    Err(error) if error.kind() == ErrorKind::Incompatible => {}
                    other => other?,
                }
            }
            self.loaded_generation.store(generation, SeqCst);
        }
        Ok(())
    }

    pub fn region(&'static self, id: Address) -> Result<Arc<Region>> {
        if let Some(region) = self.regions.read().get(&id).and_then(|regions| regions.first()) {
            return Ok(region.clone());
        }
        let owner = PROCESS.libraries().into_iter().find(|library| library.has_region(id));
        let refusal = owner.and_then(|library| library.load(self).err()).map(|error| match error.kind() {
            ErrorKind::Incompatible => {
                let fix = "if another device fits this library, choose it with OMP_DEFAULT_DEVICE or a `device` clause";
                Error::new(error.kind(), format!("{error}\nfix: {fix}"))
            }
            _ => error,
        });
        Err(refusal.unwrap_or_else(|| {
            Error::invalid("no registered image has this region; link with the offload flags")
        }))
    }
}

impl Open {
    pub fn take_lane(&self, wants_inline: bool) -> Result<Lane> {
        self.lanes_in_use.fetch_add(1, SeqCst);
        let wants_inline = wants_inline && self.runtime.info().limits.is_none();
        let mut idle = self.idle_lanes.lock();
        let reused =
            idle.iter().rposition(|lane| lane.is_inline == wants_inline).map(|index| idle.remove(index));
        drop(idle);
        reused.map_or_else(|| Lane::new(&self.runtime, wants_inline), Ok)
    }

    pub fn return_lane(&self, lane: Lane) {
        self.idle_lanes.lock().push(lane);
        self.lanes_in_use.fetch_sub(1, SeqCst);
    }

    /// Whether the caller's is the only lane in use.
    pub fn has_one_user(&self) -> bool {
        self.lanes_in_use.load(SeqCst) == 1
    }
}
