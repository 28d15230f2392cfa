//! A GPU's context and memory.

use std::ptr;
use std::sync::Arc;

use cudarc::driver::sys::{self, CUcontext, CUdevice, CUresult};

use super::api::{Api, call};
use super::module::Module;
use super::stream::{Event, Stream};
use crate::image::Kind;
use crate::plugins::{Address, Locked, MemoryKind, RawDevice, RawEvent, RawModule, RawStream, Result, own};

/// One of the driver's opaque pointers.
#[derive(Clone, Copy)]
pub(super) struct Handle<T>(pub T);

// SAFETY: the driver API is thread-safe, and a handle is only ever passed back to it.
unsafe impl<T> Send for Handle<*mut T> {}
// SAFETY: as for `Send`.
unsafe impl<T> Sync for Handle<*mut T> {}

/// A reference to a primary context, held by everything that was made in it.
pub(super) struct Context {
    api: &'static Api,
    device: CUdevice,
    pub handle: Handle<CUcontext>,
}

impl Context {
    /// Makes the context current. Other code on this thread may have changed that since the last call.
    #[inline]
    pub fn enter(&self) -> Result<&'static Api> {
        // SAFETY: we hold a reference to the context.
        unsafe { call!(self.api, cuCtxSetCurrent(self.handle.0))? };
        Ok(self.api)
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: this gives back the reference that `Device::open` took.
        let _ = unsafe { (self.api.cuDevicePrimaryCtxRelease_v2)(self.device) };
    }
}

/// Host memory that is registered with the driver.
struct Registration(Arc<Context>, Address);

impl Drop for Registration {
    fn drop(&mut self) {
        // SAFETY: it was registered by this address, and nothing uses it any more.
        let _ = self.0.enter().map(|api| unsafe { (api.cuMemHostUnregister)(self.1 as *mut _) });
    }
}

pub(super) struct Device(pub Arc<Context>);

impl Device {
    pub fn open(api: &'static Api, device: CUdevice) -> Result<Self> {
        let mut handle = ptr::null_mut();
        // SAFETY: the driver writes one handle.
        unsafe { call!(api, cuDevicePrimaryCtxRetain(&mut handle, device))? };
        Ok(Self(Arc::new(Context { api, device, handle: Handle(handle) })))
    }
}

impl RawDevice for Device {
    fn alloc(&self, kind: MemoryKind, len: usize) -> Result<Address> {
        let api = self.0.enter()?;
        let (mut on_device, mut on_host) = (0, ptr::null_mut());
        let flags = sys::CU_MEMHOSTALLOC_PORTABLE | sys::CU_MEMHOSTALLOC_DEVICEMAP;
        // SAFETY: the driver writes one address.
        unsafe {
            match kind {
                MemoryKind::Device => call!(api, cuMemAlloc_v2(&mut on_device, len)).map(|()| on_device),
                MemoryKind::Pinned => {
                    call!(api, cuMemHostAlloc(&mut on_host, len, flags)).map(|()| on_host as Address)
                }
            }
        }
    }

    unsafe fn free(&self, kind: MemoryKind, address: Address, _len: usize) -> Result<()> {
        let api = self.0.enter()?;
        // SAFETY: the caller promises that the block is ours, of this kind, and unused.
        unsafe {
            match kind {
                MemoryKind::Device => call!(api, cuMemFree_v2(address)),
                MemoryKind::Pinned => call!(api, cuMemFreeHost(address as *mut _)),
            }
        }
    }

    unsafe fn lock(&self, host: Address, len: usize) -> Result<Locked> {
        let (api, mut address) = (self.0.enter()?, 0);
        let flags = sys::CU_MEMHOSTREGISTER_PORTABLE | sys::CU_MEMHOSTREGISTER_DEVICEMAP;
        // SAFETY: the caller keeps the range valid, and the driver writes one address.
        unsafe {
            call!(api, cuMemHostRegister_v2(host as *mut _, len, flags))?;
            let registration = Box::new(Registration(self.0.clone(), host));
            call!(api, cuMemHostGetDevicePointer_v2(&mut address, host as *mut _, 0))?;
            Ok(Locked { address: host, for_kernels: address, _guard: registration })
        }
    }

    unsafe fn load(&self, kind: Kind, image: &[u8]) -> Result<Box<dyn RawModule>> {
        // SAFETY: the caller trusts the image.
        Ok(Box::new(unsafe { Module::load(self.0.clone(), kind, image)? }))
    }

    fn stream(&self) -> Result<Box<dyn RawStream>> {
        Ok(Box::new(Stream::new(self.0.clone())?))
    }

    fn event(&self, timed: bool) -> Result<Box<dyn RawEvent>> {
        Ok(Box::new(Event::new(self.0.clone(), timed)?))
    }

    fn connect(&self, peer: &dyn RawDevice) -> Result<()> {
        let (api, peer) = (self.0.enter()?, &own::<Self>(peer)?.0);
        let mut is_reachable = 0;
        // SAFETY: the driver writes one integer, and both contexts are alive.
        let status = unsafe {
            call!(api, cuDeviceCanAccessPeer(&mut is_reachable, self.0.device, peer.device))?;
            if is_reachable == 0 {
                return Ok(());
            }
            (api.cuCtxEnablePeerAccess)(peer.handle.0, 0)
        };
        // Without a direct path the driver copies through the host.
        let is_harmless = status.is(CUresult::CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED)
            || status.is(CUresult::CUDA_ERROR_TOO_MANY_PEERS);
        if is_harmless { Ok(()) } else { api.check(status, "cuCtxEnablePeerAccess") }
    }

    fn interleaves_copies(&self) -> bool {
        true
    }

    fn alloc_managed(&self, len: usize) -> Option<Result<Address>> {
        let (mut address, flags) = (0, sys::CUmemAttach_flags::CU_MEM_ATTACH_GLOBAL as u32);
        // SAFETY: the driver writes one address.
        let alloc = |api: &Api| unsafe { call!(api, cuMemAllocManaged(&mut address, len, flags)) };
        Some(self.0.enter().and_then(alloc).map(|()| address))
    }

    fn reaches_pageable_memory(&self) -> bool {
        let (mut answer, question) = (0, sys::CUdevice_attribute::CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS);
        // SAFETY: the driver writes one integer, or fails and leaves it 0.
        let _ = unsafe { (self.0.api.cuDeviceGetAttribute)(&mut answer, question, self.0.device) };
        answer != 0
    }

    fn reserve(&self, stack: Option<usize>, heap: Option<usize>) -> Result<()> {
        let api = self.0.enter()?;
        let limits =
            [(sys::CUlimit::CU_LIMIT_STACK_SIZE, stack), (sys::CUlimit::CU_LIMIT_MALLOC_HEAP_SIZE, heap)];
        // SAFETY: the call takes plain numbers.
        let set = |limit, bytes| unsafe { call!(api, cuCtxSetLimit(limit, bytes)) };
        limits.into_iter().try_for_each(|(limit, bytes)| bytes.map_or(Ok(()), |bytes| set(limit, bytes)))
    }

    fn native(&self) -> [Option<usize>; 2] {
        [Some(self.0.device as usize), Some(self.0.handle.0 as usize)]
    }
}
