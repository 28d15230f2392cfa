//! Work on bare addresses. OpenMP programs own their memory and use this as it is; `copies` makes it safe.

use std::ops::Range;

use super::address::{DeviceAddress, HostAddress, parts_outside};
use super::alloc::Block;
use super::device::Device;
use super::driver::Handle;
use super::observe::{Content, Extent, Operation};
use super::stream::Stream;
use super::transfer::{Direction, Route};
use crate::plugins::{Locked, MemoryKind, Result, Side, StreamKind};

/// Host memory that is copied without staging until this is dropped.
pub(crate) struct PinnedRange {
    device: Device,
    pub host: HostAddress,
    /// Where kernels see it.
    pub address: DeviceAddress,
    _pin: Pin,
}

enum Pin {
    Allocated { _block: Block },
    Locked { _lock: Handle<Locked> },
}

impl Drop for PinnedRange {
    fn drop(&mut self) {
        self.device.engine().pinned_ranges.write().remove(&self.host);
    }
}

impl Device {
    pub(crate) fn alloc_pinned_range(&self, len: usize) -> Result<PinnedRange> {
        let block = self.alloc_aligned(MemoryKind::Pinned, len)?;
        let (host, address) = (block.host_address(), block.address());
        self.engine().pinned_ranges.write().insert(host, (len, host.0));
        Ok(PinnedRange { device: self.clone(), host, address, _pin: Pin::Allocated { _block: block } })
    }

    /// # Safety
    /// The range is writable, is not empty, and stays valid until the result is dropped.
    pub(crate) unsafe fn pin_range(&self, host: HostAddress, len: usize) -> Result<PinnedRange> {
        // SAFETY: the lock lasts as long as the result, and the caller keeps the range for that long.
        let lock = unsafe { self.driver().raw()?.lock(host.0, len)? };
        self.engine().pinned_ranges.write().insert(host, (len, lock.address));
        let (address, _lock) = (DeviceAddress(lock.for_kernels), self.driver().handle(lock));
        Ok(PinnedRange { device: self.clone(), host, address, _pin: Pin::Locked { _lock } })
    }
}

impl Stream {
    /// Does some bookkeeping on the host, which observers see as `operation`.
    #[inline]
    pub(crate) fn report<T>(&mut self, operation: Operation, work: impl FnOnce() -> Result<T>) -> Result<T> {
        self.queue().run(|| vec![operation], |_, _| work())
    }

    /// Allocates `len` bytes of device memory. Observers see an allocation for each of `parts`, whose device
    /// addresses are offsets into it.
    pub(crate) fn allocate(&mut self, len: usize, parts: impl Iterator<Item = Extent>) -> Result<Block> {
        let block = self.queue().run(
            || parts.map(Operation::Allocate).collect(),
            |queue, operations| {
                let block = queue.engine.resources.allocate(MemoryKind::Device, len)?;
                for operation in operations {
                    if let Operation::Allocate(part) = operation {
                        part.device = block.address() + part.device.0;
                    }
                }
                Ok(block)
            },
        );
        block.map_err(|error| self.device.cannot_allocate(error, len))
    }

    /// Whether its copies run on the calling thread, where there is nothing to gain by staging or packing them.
    pub(crate) fn copies_inline(&mut self) -> bool {
        self.queue().kind != StreamKind::Asynchronous
    }

    /// Whether a receive has its last part, on the host, still to come in `sync`.
    pub(crate) fn has_deliveries(&mut self) -> bool {
        self.queue().has_deliveries()
    }

    pub(super) fn route(&mut self, extent: Extent) -> Route {
        if self.copies_inline() {
            Route::Direct(Side::Pinned(extent.host.0))
        } else {
            self.queue().engine.route(extent)
        }
    }

    /// # Safety
    /// Both ranges stay valid, and no other thread changes the host's, for as long as `route` says.
    pub(super) unsafe fn copy_by(
        &mut self,
        route: Route,
        direction: Direction,
        extent: Extent,
        content: Content,
    ) -> Result<()> {
        let queue = self.queue();
        let describe = || match direction {
            Direction::ToDevice => vec![Operation::Send(extent, content)],
            Direction::ToHost => vec![Operation::Receive(extent, content)],
        };
        // SAFETY: each call needs the ranges for just as long as its route says, which the caller has promised.
        unsafe {
            match (route, direction) {
                _ if extent.len == 0 => Ok(()),
                (Route::Direct(host), _) => queue.submit(describe, |engine, stream, staged| {
                    engine.copy(stream, staged, direction.sides(extent.device, host), extent.len)
                }),
                (Route::Buffered, Direction::ToDevice) => queue.submit(describe, |engine, stream, staged| {
                    engine.send_buffered(stream, staged, std::iter::once(extent))
                }),
                (Route::Buffered, Direction::ToHost) => queue.submit(describe, |engine, stream, staged| {
                    engine.receive_buffered(stream, staged, extent, &[], false)
                }),
                (Route::Chunked, _) => {
                    queue.sync(None)?;
                    queue.run(describe, |queue, _| queue.engine.copy_chunked(direction, extent))
                }
            }
        }
    }

    /// Queues a copy to the device.
    ///
    /// # Safety
    /// Both ranges stay valid, and no thread changes the host's, until the stream has been synchronised.
    pub(crate) unsafe fn send(&mut self, extent: Extent, content: Content) -> Result<()> {
        let route = self.route(extent);
        // SAFETY: no route needs the ranges after the stream has been synchronised.
        unsafe { self.copy_by(route, Direction::ToDevice, extent, content) }
    }

    /// Queues a copy of bytes that may go away as soon as this returns.
    ///
    /// # Safety
    /// The device's range stays valid until the stream has been synchronised.
    pub(crate) unsafe fn send_bytes(
        &mut self,
        to: DeviceAddress,
        bytes: &[u8],
        content: Content,
    ) -> Result<()> {
        let extent = Extent { host: HostAddress::of(bytes), device: to, len: bytes.len() };
        let route = self.route(extent);
        // SAFETY: only the direct route uses the bytes after the call, and that is waited for even if it failed.
        let queued = unsafe { self.copy_by(route, Direction::ToDevice, extent, content) };
        if matches!(route, Route::Direct(_)) && !self.copies_inline() {
            self.sync().and(queued)
        } else {
            queued
        }
    }

    /// Queues one copy for several extents that lie close together on the device, as each call of a driver costs
    /// as much as copying tens of kilobytes. What is between them there is overwritten.
    ///
    /// # Safety
    /// As for [`Self::send`], and the device's whole range is the caller's.
    pub(crate) unsafe fn send_together(&mut self, parts: &[(Extent, Content)]) -> Result<()> {
        if parts.is_empty() {
            return Ok(());
        }
        self.queue().submit(
            || parts.iter().map(|(extent, content)| Operation::Send(*extent, content.clone())).collect(),
            // SAFETY: the caller keeps all ranges valid for longer than this needs them.
            |engine, stream, staged| unsafe {
                engine.send_buffered(stream, staged, parts.iter().map(|part| part.0))
            },
        )
    }

    /// Queues a copy to the host, which has arrived once the stream has been synchronised. It never writes the
    /// `skipped` ranges, which are in ascending order. `is_alone` says that no other copy follows before that, and
    /// that no other stream of the device is at work.
    ///
    /// # Safety
    /// Both ranges stay valid, and no thread uses the host's, until the stream has been synchronised.
    pub(crate) unsafe fn receive(
        &mut self,
        extent: Extent,
        content: Content,
        skipped: &[Range<HostAddress>],
        is_alone: bool,
    ) -> Result<()> {
        let (route, is_inline) = (self.route(extent), self.copies_inline());
        let is_only_result = is_alone && matches!(route, Route::Buffered) && self.queue().has_kernel_queued();
        // SAFETY: the caller keeps both ranges until the stream has been synchronised, which makes the deliveries.
        unsafe {
            if skipped.is_empty() && !is_only_result {
                return self.copy_by(route, Direction::ToHost, extent, content);
            }
            self.queue().submit(
                || vec![Operation::Receive(extent, content)],
                |engine, stream, staged| {
                    if !is_inline {
                        return engine.receive_buffered(stream, staged, extent, skipped, is_only_result);
                    }
                    parts_outside(extent.host.range(extent.len as u64), skipped).try_for_each(|part| {
                        let from = Side::Device((extent.device + (part.start - extent.host)).0);
                        stream.copy(Side::Pinned(part.start.0), from, (part.end - part.start) as usize)
                    })
                },
            )
        }
    }

    /// Queues a copy between two devices, of which one or both are this stream's. The ranges may overlap. A copy
    /// between different plugins goes through the host, and is waited for.
    ///
    /// # Safety
    /// Both ranges stay valid until the stream has been synchronised.
    pub(crate) unsafe fn copy_between(
        &mut self,
        (to_device, to): (&Device, DeviceAddress),
        (from_device, from): (&Device, DeviceAddress),
        len: usize,
    ) -> Result<()> {
        let is_between_devices = !to_device.is(from_device);
        let describe = || vec![Operation::Copy { to, from, len, is_between_devices }];
        if len == 0 {
            return Ok(());
        }
        if !to_device.shares_plugin_with(from_device) {
            self.sync()?;
            // SAFETY: the caller keeps both ranges valid, and the copy has completed when this returns.
            let copy = || unsafe { copy_through_host((to_device, to), (from_device, from), len) };
            return self.queue().run(describe, |_, _| copy());
        }
        if !is_between_devices && to.0.abs_diff(from.0) < len as u64 {
            // SAFETY: the caller keeps both ranges valid.
            return unsafe { self.move_within(to, from, len, describe) };
        }
        if is_between_devices {
            to_device.connect(from_device)?;
        }
        let side = |device, address| self.side(device, address);
        let sides = (side(to_device, to)?, side(from_device, from)?);
        // SAFETY: the caller keeps both ranges valid until the copy has completed.
        self.queue()
            .submit(describe, |engine, stream, staged| unsafe { engine.copy(stream, staged, sides, len) })
    }

    fn side<'a>(&self, device: &'a Device, address: DeviceAddress) -> Result<Side<'a>> {
        Ok(if device.is(&self.device) {
            Side::Device(address.0)
        } else {
            Side::Peer(address.0, device.driver().raw()?)
        })
    }

    /// Copy engines leave the result of an overlap undefined, so it goes through a block of its own.
    ///
    /// # Safety
    /// Both ranges stay valid until the stream has been synchronised.
    unsafe fn move_within(
        &mut self,
        to: DeviceAddress,
        from: DeviceAddress,
        len: usize,
        describe: impl FnOnce() -> Vec<Operation>,
    ) -> Result<()> {
        if to == from {
            return self.queue().run(describe, |_, _| Ok(()));
        }
        let spare = self.device.alloc(len)?;
        let [to, between, from] = [to, spare.start, from].map(|address| Side::Device(address.0));
        self.queue().hold(spare.owner);
        // SAFETY: the stream holds the spare block, and the caller keeps the other two ranges.
        self.queue().submit(describe, |_, stream, _| unsafe {
            stream.copy(between, from, len).and_then(|()| stream.copy(to, between, len))
        })
    }

    /// # Safety
    /// The range stays valid until the stream has been synchronised.
    pub(crate) unsafe fn fill_at(&mut self, to: DeviceAddress, value: u8, len: usize) -> Result<()> {
        if len == 0 {
            return Ok(());
        }
        // SAFETY: the caller keeps the range valid until the fill has completed.
        self.queue()
            .submit(|| vec![Operation::Fill { len }], |_, stream, _| unsafe { stream.fill(to.0, value, len) })
    }
}

/// # Safety
/// Both ranges are valid during the call.
unsafe fn copy_through_host(
    (to_device, to): (&Device, DeviceAddress),
    (from_device, from): (&Device, DeviceAddress),
    len: usize,
) -> Result<()> {
    const PIECE: usize = 64 << 20;
    let mut bytes = vec![0u8; len.min(PIECE)];
    let (host, mut source, mut sink) =
        (HostAddress::of(bytes.as_mut_ptr()), from_device.stream()?, to_device.stream()?);
    for offset in (0..len).step_by(PIECE) {
        let at = |device: DeviceAddress| Extent {
            host,
            device: device + offset as u64,
            len: PIECE.min(len - offset),
        };
        // SAFETY: each copy is waited for, at the latest when its stream is dropped, which is before the bytes are.
        unsafe {
            source.receive(at(from), Content::Other, &[], false).and_then(|()| source.sync())?;
            sink.send(at(to), Content::Other).and_then(|()| sink.sync())?;
        }
    }
    Ok(())
}
