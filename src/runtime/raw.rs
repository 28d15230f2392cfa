//! Work on bare addresses, for the OpenMP layer, whose programs own their memory.

use super::staging::Direction;
use super::{Arg, Buffer, Device, Dims, Kernel, Result, Stream, args};
use crate::image::Target;
use crate::plugins::{Address, PackedArgs, RawDevice, Side};

impl Device {
    pub(crate) fn raw(&self) -> &dyn RawDevice {
        &*self.0.raw
    }

    /// Memory that migrates between host and device, where there is such. It is freed as device memory is.
    pub(crate) fn alloc_managed(&self, len: usize) -> Result<Option<Address>> {
        self.0.memory.making_room(|| self.raw().alloc_managed(len).transpose())
    }

    /// Whether kernels can use any address of the process. On AMD that is what xnack is for.
    pub(crate) fn reaches_pageable_memory(&self) -> bool {
        matches!(&self.info().target, Target::Gfx(gfx) if gfx.xnack == Some(true))
            || self.raw().reaches_pageable_memory()
    }

    /// A view of device memory that keeps nothing alive.
    ///
    /// # Safety
    /// The range stays valid until all work on the view has completed.
    pub(crate) unsafe fn view(&self, address: Address, len: usize) -> Buffer {
        Buffer::new(self.clone(), address, len, self.0.clone())
    }

    /// A stream that works on the calling thread, where the device is the CPU.
    ///
    /// Once dropped, it would be handed out as an ordinary stream; so it is kept for as long as the device.
    pub(crate) fn inline_stream(&self) -> Option<Stream> {
        Some(Stream::new(self.clone(), self.0.raw.inline_stream()?))
    }
}

impl Stream {
    /// Queues a copy from host memory that the device can reach.
    ///
    /// # Safety
    /// Both ranges stay valid, and the host's is left alone, until the stream has been synchronised.
    pub(crate) unsafe fn upload_at(&mut self, device: Address, host: Address, len: usize) -> Result<()> {
        // SAFETY: by the caller's promise.
        unsafe { self.copy_at(Direction::ToDevice, device, host, len) }
    }

    /// Queues a copy to host memory that the device can reach.
    ///
    /// # Safety
    /// As for [`Self::upload_at`].
    pub(crate) unsafe fn download_at(&mut self, host: Address, device: Address, len: usize) -> Result<()> {
        // SAFETY: by the caller's promise.
        unsafe { self.copy_at(Direction::ToHost, device, host, len) }
    }

    /// Queues a kernel that copies `len` bytes to the host. A trace shows a copy, and no fault is blamed on it.
    ///
    /// # Safety
    /// As for [`Self::launch`]. The kernel is of this device, and outlives the copy.
    pub(crate) unsafe fn download_by(
        &mut self,
        kernel: &Kernel,
        dims: Dims,
        args: &[Arg],
        len: usize,
    ) -> Result<()> {
        let mut packed = PackedArgs::default();
        args::pack(kernel.info(), args, &mut packed)?;
        // SAFETY: by the caller's promise.
        self.submit(format_args!("copy {len} bytes {}", Direction::ToHost), |raw| unsafe {
            raw.launch(&*kernel.0.raw, &dims, &packed)
        })
    }

    /// Whether a kernel has been queued since the last wait.
    pub(crate) fn has_kernel_queued(&self) -> bool {
        self.last_kernel.is_some()
    }

    /// # Safety
    /// As for [`Self::upload_at`].
    unsafe fn copy_at(
        &mut self,
        direction: Direction,
        device: Address,
        host: Address,
        len: usize,
    ) -> Result<()> {
        let (to, from) = direction.sides(device, Side::Pinned(host));
        // SAFETY: by the caller's promise.
        self.submit(format_args!("copy {len} bytes {direction}"), |raw| unsafe { raw.copy(to, from, len) })
    }

    /// The vendor's own handle. The next `sync` also waits for what others have queued through it.
    pub(crate) fn native(&mut self) -> Option<usize> {
        self.raw().native()
    }
}
