//! The `omp_target_*` routines and the allocators. A device number may also be the host's.

use std::ffi::CStr;

use super::device::Device;
use super::heap::Memory;
use super::item::{Item, Strided};
use super::job::{Bytes, Job, Operation};
use super::lane::Pinned;
use super::libomp::{self, Dependence};
use super::process::PROCESS;
use super::source::Origin;
use super::table::{Mapping, Owner, Reference};
use super::{construct, host_memory, report};
use crate::plugins::{Address, MemoryKind};
use crate::runtime::{self, Error, PinnedBuffer, Result};
use crate::text;

const HOST_UID: &CStr = c"HOST";

/// Where an allocation lives.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Space {
    /// On the device.
    Device,
    /// On the host, pinned, so that copies need no staging and kernels can use it.
    Host,
    /// Wherever it is used.
    Shared,
}

pub(super) enum Allocation {
    Device(Memory),
    Pinned(PinnedBuffer),
    Managed(usize),
}

fn address_of(place: Address, offset: usize) -> Result<Address> {
    let address = place.checked_add(offset as u64).filter(|_| place != 0);
    address.ok_or_else(|| Error::invalid("an address is null, or its offset is too large"))
}

/// A device whose variables are in its table.
fn loaded(number: i32) -> Result<Option<&'static Device>> {
    PROCESS.for_routine(number)?.map(|device| device.load_libraries().map(|()| device)).transpose()
}

/// Allocates memory, or gives null for 0 bytes.
pub fn allocate(space: Space, len: usize, device: i32) -> Result<Address> {
    let device = PROCESS.for_routine(device)?;
    let Some(device) = device.filter(|_| len > 0) else {
        // SAFETY: `malloc` takes any size.
        return Ok(if len == 0 { 0 } else { (unsafe { libc::malloc(len) }) as Address });
    };
    let runtime = &device.open()?.runtime;
    let managed = if space == Space::Shared { runtime.alloc_managed(len)? } else { None };
    let (address, allocation) = match managed {
        Some(address) => (address, Allocation::Managed(len)),
        None if space == Space::Device => {
            let memory = Job::start(device, None, None)?.allocate(0, len)?;
            (memory.address, Allocation::Device(memory))
        }
        None => {
            let pinned = runtime.alloc_pinned(len)?;
            device.pinned.write().insert(pinned.address(), Pinned { len, lock: None });
            (pinned.address(), Allocation::Pinned(pinned))
        }
    };
    device.allocations.lock().insert(address, allocation);
    Ok(address)
}

/// Frees what [`allocate`] gave.
///
/// # Safety
/// Nothing uses the memory any more, and for the host it came from [`allocate`].
pub unsafe fn free(address: Address, device: i32) -> Result<()> {
    let Some(named) = PROCESS.for_routine(device)?.filter(|_| address != 0) else {
        // SAFETY: by the caller's promise.
        unsafe { libc::free(address as *mut _) };
        return Ok(());
    };
    // libomp frees on the default device, which may have changed since it allocated.
    let take =
        |device: &'static Device| device.allocations.lock().remove(&address).map(|found| (device, found));
    let Some((device, allocation)) = take(named).or_else(|| PROCESS.devices().into_iter().find_map(take))
    else {
        return Err(Error::invalid(format!("{address:#x} is not an allocation of device {device}")));
    };
    match allocation {
        Allocation::Device(memory) => Job::start(device, None, None)?.report_free(memory.address),
        Allocation::Pinned(pinned) => {
            device.pinned.write().remove(&pinned.address());
            Ok(())
        }
        // SAFETY: by the caller's promise.
        Allocation::Managed(len) => unsafe {
            device.open()?.runtime.raw().free(MemoryKind::Device, address, len)
        },
    }
}

/// Pins the program's own memory, and gives the address at which the device sees it.
///
/// # Safety
/// The range stays valid until it is unpinned.
pub unsafe fn pin(address: Address, len: usize, device: i32) -> Result<Address> {
    let Some(device) = PROCESS.for_routine(device)?.filter(|_| len > 0) else { return Ok(address) };
    // SAFETY: by the caller's promise.
    let lock = unsafe { device.open()?.runtime.raw().lock(address_of(address, 0)?, len)? };
    let seen_at = lock.for_kernels;
    device.pinned.write().insert(address, Pinned { len, lock: Some(lock) });
    Ok(seen_at)
}

/// Undoes [`pin`].
pub fn unpin(address: Address, device: i32) -> Result<()> {
    let pinned = PROCESS.for_routine(device)?.and_then(|device| device.pinned.write().remove(&address));
    drop(pinned);
    Ok(())
}

/// The device address of host storage, if it is mapped.
pub fn mapped_address(host: Address, device: i32) -> Result<Option<Address>> {
    let Some(device) = loaded(device)? else { return Ok((host != 0).then_some(host)) };
    let mut table = device.table.lock();
    let entry =
        table.find(&(host..host)).filter(|entry| entry.is_live() && entry.mapping.memory.get().is_some());
    Ok(entry.map(|entry| entry.mapping.translate(host)))
}

/// Whether kernels of a device can use this host memory where it is.
pub fn is_accessible(host: Address, len: usize, device: i32) -> Result<bool> {
    let Some(device) = PROCESS.for_routine(device)?.filter(|_| host != 0) else { return Ok(host != 0) };
    let holds = |(&start, allocation): (&Address, &Allocation)| {
        let size = match allocation {
            Allocation::Device(_) => return false,
            Allocation::Pinned(pinned) => pinned.len(),
            Allocation::Managed(len) => *len,
        };
        start <= host && host.saturating_add(len as u64) <= start + size as u64
    };
    Ok(device.open()?.runtime.reaches_pageable_memory() || device.allocations.lock().iter().any(holds))
}

/// Makes the program's own device memory the copy of a host range.
///
/// # Safety
/// Both ranges stay valid until they are disassociated.
pub unsafe fn associate(
    host: Address,
    on_device: Address,
    offset: usize,
    len: usize,
    device: i32,
) -> Result<()> {
    let device = loaded(device)?.ok_or_else(|| Error::invalid("the host has no mappings"))?;
    let (range, on_device) = (host..address_of(host, len.max(1))?, address_of(on_device, offset)?);
    let item = Item::new(host, host, len as i64, 0, Origin::default());
    Job::start(device, None, None)?.run(Operation::Associate(Bytes::new(host, on_device, len)), |_, _| {
        let mut table = device.table.lock_for(&[item], None);
        match table.find(&range).map(|entry| &entry.mapping) {
            Some(mapping) if mapping.host == range && mapping.translate(host) == on_device => {}
            Some(mapping) => {
                return Err(Error::invalid(format!("{item} overlaps {mapping}, which is mapped")));
            }
            None => {
                let mapping = Mapping::resident(range, None, Memory::borrowed(on_device));
                table.insert(mapping, Some(Owner::Program), 0);
            }
        }
        Ok(())
    })
}

/// Undoes [`associate`].
pub fn disassociate(host: Address, device: i32) -> Result<()> {
    let device = loaded(device)?.ok_or_else(|| Error::invalid("the host has no mappings"))?;
    let on_device = mapped_address(host, device.number)?.unwrap_or(0);
    Job::start(device, None, None)?.run(Operation::Disassociate(Bytes::new(host, on_device, 0)), |_, _| {
        let mut table = device.table.lock_for(&[Item::new(host, host, 0, 0, Origin::default())], None);
        let entry = table.find(&(host..host)).filter(|entry| entry.owner == Some(Owner::Program));
        let entry = entry.filter(|entry| entry.mapping.host.start == host);
        let entry = entry.ok_or_else(|| Error::invalid(format!("{host:#x} has not been associated")))?;
        if entry.count(Reference::Hold) > 0 {
            return Err(Error::invalid(format!("{} is held by `ompx_hold`", entry.mapping)));
        }
        let mapping = entry.mapping.clone();
        table.remove(&mapping);
        Ok(())
    })
}

/// One side of a copy.
#[derive(Clone)]
pub struct Side {
    device: Option<&'static Device>,
    shape: Strided,
}

impl Side {
    /// Contiguous bytes.
    pub fn linear(address: Address, offset: usize, len: usize, device: i32) -> Result<Self> {
        let start = if len == 0 { 0 } else { address_of(address, offset)? };
        Ok(Self {
            device: PROCESS.for_routine(device)?,
            shape: Strided { start, element: len as u64, steps: Vec::new() },
        })
    }

    /// A block of `volume` elements at `offsets`, in an array of `dimensions`.
    pub fn block(
        address: Address,
        element: usize,
        [volume, offsets, dimensions]: [&[usize]; 3],
        device: i32,
    ) -> Result<Self> {
        if volume.is_empty() || offsets.is_empty() || dimensions.is_empty() {
            return Err(Error::invalid("a block needs a volume, offsets and dimensions, of rank 1 or more"));
        }
        let (mut side, mut stride) = (Self::linear(address, 0, element, device)?, element as u64);
        for ((&count, &offset), &extent) in volume.iter().zip(offsets).zip(dimensions).rev() {
            let whole = stride.checked_mul(extent as u64).filter(|_| offset.saturating_add(count) <= extent);
            let outside = || {
                Error::invalid(format!("{count} elements from {offset} do not fit a dimension of {extent}"))
            };
            let whole = whole.ok_or_else(outside)?;
            side.shape.start = side.shape.start.wrapping_add(offset as u64 * stride);
            side.shape.steps.insert(0, (count as u64, stride));
            stride = whole;
        }
        Ok(side)
    }
}

/// Copies between any two places of the same shape.
///
/// # Safety
/// Both sides are valid memory of their devices.
pub unsafe fn copy(to: Side, from: Side) -> Result<()> {
    let [to_shape, from_shape] = Strided::widen([to.shape, from.shape]);
    let len = to_shape.element as usize;
    let mut runs = to_shape.elements().zip(from_shape.elements()).map(|(to, from)| (to.start, from.start));
    let Some(device) = to.device.or(from.device) else {
        runs.for_each(|(to, from)| host_memory::copy(to, from, len));
        return Ok(());
    };
    let mut job = Job::start(device, None, None)?;
    runs.try_for_each(|(to_address, from_address)| match (to.device, from.device) {
        (_, None) => job.send(Bytes::new(from_address, to_address, len)),
        (None, _) => job.receive(Bytes::new(to_address, from_address, len)),
        (Some(to), Some(from)) => {
            // SAFETY: by the caller's promise, and the copy is waited for.
            let view = |device: &runtime::Device, address| unsafe { device.view(address, len) };
            let (target, source) =
                (view(&to.open()?.runtime, to_address), view(&from.open()?.runtime, from_address));
            let operation =
                Operation::Forward { bytes: Bytes::new(from_address, to_address, len), source: from.number };
            job.run(operation, |lane, _| lane.stream.copy(&target, &source))
        }
    })?;
    job.finish()
}

/// Sets every byte of a contiguous side.
///
/// # Safety
/// It is valid memory of its device.
pub unsafe fn fill(side: Side, value: u8) -> Result<()> {
    let (address, len) = (side.shape.start, side.shape.element as usize);
    let Some(device) = side.device else {
        host_memory::with_bytes_mut(address, len, |bytes| bytes.fill(value));
        return Ok(());
    };
    let mut job = Job::start(device, None, None)?;
    // SAFETY: by the caller's promise, and the fill is waited for.
    let view = unsafe { job.open.runtime.view(address, len) };
    job.lane().stream.fill(&view, value)?;
    job.finish()
}

/// An `omp_depend_t`.
pub type DependObject = *const Dependence;

/// Runs `work` as a task that depends on `objects`.
///
/// # Safety
/// The objects are initialised.
pub unsafe fn defer(
    objects: &[DependObject],
    work: impl FnOnce() -> Result<()> + Send + 'static,
) -> Result<()> {
    // SAFETY: by the caller's promise.
    unsafe { libomp::defer(objects, Box::new(work)) }
}

/// The name of a device that `omptgt devices` also uses.
pub fn uid(device: i32) -> Result<&'static CStr> {
    Ok(PROCESS.for_routine(device)?.map_or(HOST_UID, |device| &device.uid))
}

/// The number of the device with this [`uid`].
pub fn device_with_uid(name: &CStr) -> Option<i32> {
    (0..=PROCESS.host_number()).find(|&number| uid(number).is_ok_and(|uid| uid == name))
}

/// Prints what a device is.
pub fn print_device(device: i32) -> Result<()> {
    let info = &PROCESS.for_routine(device)?.ok_or_else(|| Error::invalid("the host is no device"))?.info;
    let memory = info.memory.map_or_else(String::new, |bytes| format!(", {}", text::bytes(bytes)));
    report::print(format_args!("device {device} is {} ({}, {}{memory})", info.id, info.name, info.target));
    Ok(())
}

/// Prints the present table of every device.
pub fn print_tables() {
    PROCESS.devices().into_iter().for_each(construct::dump_table);
}
