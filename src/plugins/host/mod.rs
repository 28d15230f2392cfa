//! The CPU as a device, so that programs and tests run without a GPU.
//!
//! | Ours | Here |
//! |---|---|
//! | device memory | private pages with a guard page after them |
//! | stream | a thread with a queue, so that a missing wait shows as it would on a GPU |
//! | module | a shared library loaded from memory, a separate copy for each load |
//! | kernel | an exported function, called once through libffi |

pub(crate) mod faults;
mod module;
mod stream;

use std::sync::Arc;
use std::{io, ptr};

use super::{
    Address, DeviceInfo, Error, ErrorKind, MemoryKind, Plugin, RawDevice, RawEvent, RawModule, RawStream,
    Result,
};
use crate::image::{Kind, Target};

pub(crate) const NAME: &str = "host";
/// What GPUs align their allocations to, and kernels rely on.
const ALIGNMENT: usize = 256;

struct Host {
    devices: usize,
}

pub(crate) fn start(devices: usize) -> Result<Box<dyn Plugin>> {
    Ok(Box::new(Host { devices }))
}

impl Plugin for Host {
    fn devices(&self) -> Result<Vec<DeviceInfo>> {
        let describe =
            |ordinal| DeviceInfo::new(format!("{NAME}:{ordinal}"), NAME.into(), Target::this_host());
        Ok((0..self.devices).map(describe).collect())
    }

    fn open(&self, _ordinal: usize) -> Result<Arc<dyn RawDevice>> {
        Ok(Arc::new(Device))
    }
}

struct Device;

/// A block lies at the end of its pages, so that running past it meets the guard page.
struct Mapping {
    padding: usize,
    accessible: usize,
    whole: usize,
}

impl Mapping {
    fn for_block(len: usize) -> Option<Self> {
        // SAFETY: `sysconf` only reads a constant.
        let page = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
        let accessible = len.checked_next_multiple_of(page)?;
        Some(Self {
            padding: accessible - len.next_multiple_of(ALIGNMENT),
            accessible,
            whole: accessible.checked_add(page)?,
        })
    }
}

impl RawDevice for Device {
    fn alloc(&self, _kind: MemoryKind, len: usize) -> Result<Address> {
        let exhausted = |error: io::Error| Error::new(ErrorKind::OutOfMemory, error.to_string());
        let mapping = Mapping::for_block(len).ok_or_else(|| exhausted(io::ErrorKind::OutOfMemory.into()))?;
        let (access, flags) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
        // SAFETY: this maps new pages, and then protects the last of them.
        unsafe {
            let start = libc::mmap(ptr::null_mut(), mapping.whole, access, flags, -1, 0);
            if start == libc::MAP_FAILED {
                return Err(exhausted(io::Error::last_os_error()));
            }
            // This fails only past the kernel's limit on mappings, and the block works without its guard.
            libc::mprotect(
                start.byte_add(mapping.accessible),
                mapping.whole - mapping.accessible,
                libc::PROT_NONE,
            );
            Ok(start.byte_add(mapping.padding) as Address)
        }
    }

    unsafe fn free(&self, _kind: MemoryKind, address: Address, len: usize) -> Result<()> {
        let mapping = Mapping::for_block(len).ok_or_else(|| Error::invalid("no block has that size"))?;
        // SAFETY: the caller promises that `alloc` mapped these pages and that they are unused.
        match unsafe { libc::munmap((address as usize - mapping.padding) as *mut _, mapping.whole) } {
            0 => Ok(()),
            _ => Err(Error::new(ErrorKind::Driver, io::Error::last_os_error().to_string())),
        }
    }

    unsafe fn lock(&self, host: Address, _len: usize) -> Result<super::Locked> {
        Ok(super::Locked { address: host, for_kernels: host, _guard: Box::new(()) })
    }

    unsafe fn load(&self, _kind: Kind, image: &[u8]) -> Result<Box<dyn RawModule>> {
        // SAFETY: the caller trusts the image.
        Ok(Box::new(unsafe { module::Module::load(image)? }))
    }

    fn stream(&self) -> Result<Box<dyn RawStream>> {
        Ok(Box::new(stream::Stream::new()?))
    }

    fn event(&self, _timed: bool) -> Result<Box<dyn RawEvent>> {
        Ok(Box::<stream::Event>::default())
    }

    fn inline_stream(&self) -> Option<Box<dyn RawStream>> {
        Some(Box::new(stream::Stream::inline()))
    }

    fn reaches_pageable_memory(&self) -> bool {
        true
    }
}
