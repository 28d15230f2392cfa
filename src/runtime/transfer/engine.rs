//! Chooses the route of a copy, and queues it.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use super::affinity::Affinity;
use super::chunked::Slots;
use super::direction::Direction;
use super::memcpy::SharedCopy;
use super::relay;
use super::workers::Workers;
use crate::plugins::{Address, MemoryKind, RawStream, Result, Side};
use crate::runtime::address::{HostAddress, parts_outside};
use crate::runtime::alloc::Block;
use crate::runtime::observe::Extent;
use crate::runtime::options::Options;
use crate::runtime::resources::Resources;
use crate::sync::RwLock;

const LARGEST_BUFFERED: usize = 1 << 20;
/// Below this size, asking the driver whether memory is pinned costs a good part of what it can save.
const SMALLEST_ASKED_ABOUT: usize = 64 << 10;
/// From this size on, helpers repay the cost of waking them. Without helpers, a send goes in pieces of this size,
/// and the bus moves each while the next is being copied.
const PIECE: usize = 256 << 10;
/// More threads than this gain nothing, as the bus is full.
const MOST_THREADS: usize = 12;
/// One core needs three times as long for a buffered copy as the bus does.
const MOST_BUFFER_HELPERS: usize = 3;
/// A stream waits rather than hold more than this in pinned memory for its receives.
const MOST_UNDELIVERED_BYTES: usize = 8 << 20;
const MOST_UNDELIVERED_BLOCKS: usize = 1 << 14;

#[derive(Clone, Copy)]
pub(in crate::runtime) enum Route {
    /// The host's side is in use until the copy has completed.
    Direct(Side<'static>),
    /// A send has read the host's side when the call returns. A receive writes it when the stream is synchronised.
    Buffered,
    /// The stream has to be idle, and the copy has completed when the call returns.
    Chunked,
}

/// The pinned memory that one stream's unfinished copies use.
#[derive(Default)]
pub(in crate::runtime) struct Staged {
    pub sent: Vec<Block>,
    pub sent_bytes: usize,
    received: Vec<Block>,
    received_bytes: usize,
    /// The destination, source and length of each copy out of `received`.
    deliveries: Vec<(HostAddress, HostAddress, usize)>,
    relay: Option<Block>,
}

impl Staged {
    pub fn has_deliveries(&self) -> bool {
        !self.deliveries.is_empty()
    }

    /// After a failure nothing has arrived, and the destinations may go away.
    pub fn cancel_deliveries(&mut self) {
        self.deliveries.clear();
    }
}

pub(in crate::runtime) struct Engine {
    /// First, so that its threads end before what they use.
    workers: Workers,
    pub resources: Arc<Resources>,
    /// `None` if staging is switched off.
    slots: Option<Arc<Slots>>,
    buffer_helpers: usize,
    /// From this size on, pageable memory that the driver does not take is pinned in place.
    lock_threshold: usize,
    /// Host memory that is known to be pinned: its length, and its address for copies.
    pub pinned_ranges: RwLock<BTreeMap<HostAddress, (usize, Address)>>,
}

impl Engine {
    pub fn new(resources: Arc<Resources>, options: &Options) -> Arc<Self> {
        let affinity = Affinity::of_process();
        let threads = options.staging_threads.unwrap_or(affinity.cpus().min(MOST_THREADS));
        // These helpers poll, so they leave most CPUs alone, also under a quota.
        let cpus = std::thread::available_parallelism().map_or(1, usize::from);
        Arc::new(Self {
            workers: Workers::new(affinity),
            slots: (threads > 0).then(|| Slots::new(resources.clone(), threads)),
            buffer_helpers: (cpus / 4).min(MOST_BUFFER_HELPERS).min(threads.saturating_sub(1)),
            lock_threshold: options.amd.staging_threshold,
            pinned_ranges: RwLock::default(),
            resources,
        })
    }

    pub fn pin_ahead(&self, goes_on: impl Fn() -> bool) {
        self.slots.iter().for_each(|slots| slots.pin_ahead(&goes_on));
    }

    fn find_pinned(&self, host: HostAddress, len: usize) -> Option<Address> {
        let own =
            self.pinned_ranges.read().range(..=host).next_back().and_then(|(&start, &(size, address))| {
                ((host - start).saturating_add(len as u64) <= size as u64).then(|| address + (host - start))
            });
        // The program may unpin its own at any time, so the driver's answer is not kept.
        let ask_driver = || self.resources.driver.raw().ok()?.find_pinned(host.0, len);
        own.or_else(|| (len >= SMALLEST_ASKED_ABOUT).then(ask_driver)?)
    }

    pub fn route(&self, Extent { host, len, .. }: Extent) -> Route {
        match self.find_pinned(host, len) {
            Some(address) => Route::Direct(Side::Pinned(address)),
            None if self.slots.is_none() => Route::Direct(Side::Pageable(host.0)),
            None if len <= LARGEST_BUFFERED => Route::Buffered,
            None => Route::Chunked,
        }
    }

    /// # Safety
    /// As for [`HostAddress::copy_from`].
    unsafe fn copy_on_host(&self, to: HostAddress, from: HostAddress, len: usize) {
        // SAFETY: the caller vouches for both ranges, and neither call returns before the copy is whole.
        unsafe {
            if len < PIECE || self.buffer_helpers == 0 {
                to.copy_from(from, len);
            } else {
                self.workers.run(Arc::new(SharedCopy::new(to, from, len)), self.buffer_helpers, true);
            }
        }
    }

    /// Queues a copy between any two sides.
    ///
    /// # Safety
    /// As for [`RawStream::copy`], and `staged` belongs to `stream`.
    pub unsafe fn copy(
        &self,
        stream: &mut dyn RawStream,
        staged: &mut Staged,
        (to, from): (Side, Side),
        len: usize,
    ) -> Result<()> {
        // SAFETY: the caller keeps both ranges valid, and the relay block is the stream's own.
        unsafe {
            if stream.can_copy(to, from)? {
                stream.copy(to, from, len)
            } else if len >= self.lock_threshold
                && relay::copy_in_place(&self.resources, stream, (to, from), len)?
            {
                Ok(())
            } else {
                relay::copy_through(&self.resources, &mut staged.relay, stream, (to, from), len)
            }
        }
    }

    /// # Safety
    /// Both ranges are valid during the call, and no other thread changes the host's.
    pub unsafe fn copy_chunked(&self, direction: Direction, extent: Extent) -> Result<()> {
        let slots = self.slots.as_ref().expect("the route is chosen only with staging on");
        // SAFETY: the contracts are the same.
        unsafe { slots.copy(&self.workers, direction, extent) }
    }

    /// Queues one send for several extents that lie close together on the device. What is between them there is
    /// overwritten.
    ///
    /// # Safety
    /// The hosts' sides are readable during the call. The device's range is valid until the copy has completed.
    pub unsafe fn send_buffered(
        &self,
        stream: &mut dyn RawStream,
        staged: &mut Staged,
        extents: impl Iterator<Item = Extent> + Clone,
    ) -> Result<()> {
        let starts = extents.clone().map(|extent| extent.device);
        let ends = extents.clone().map(|extent| extent.device + extent.len as u64);
        let Some((start, end)) = starts.min().zip(ends.max()) else { return Ok(()) };
        let len = (end - start) as usize;
        let block = self.resources.allocate(MemoryKind::Pinned, len)?;
        let buffer = block.host_address();
        staged.sent.push(block);
        staged.sent_bytes += len;
        let piece_size = if self.buffer_helpers == 0 { PIECE } else { len };
        for offset in (0..len as u64).step_by(piece_size) {
            let piece = start + offset..end.min(start + offset + piece_size as u64);
            for extent in extents.clone() {
                let part = extent.device.max(piece.start)..(extent.device + extent.len as u64).min(piece.end);
                if !part.is_empty() {
                    let (to, from) =
                        (buffer + (part.start - start), extent.host + (part.start - extent.device));
                    // SAFETY: the part lies within the extent and the block, which nobody else has.
                    unsafe { self.copy_on_host(to, from, (part.end - part.start) as usize) };
                }
            }
            let (to, from) = Direction::ToDevice.sides(piece.start, Side::Pinned(buffer.0 + offset));
            // SAFETY: `staged` keeps the block until the copy has completed, and the caller the device's range.
            unsafe { stream.copy(to, from, (piece.end - piece.start) as usize)? };
        }
        Ok(())
    }

    /// Queues a receive of any size, which never writes the `skipped` ranges of the host's side.
    ///
    /// # Safety
    /// Both ranges stay valid until the deliveries of `staged` have been made or cancelled.
    pub unsafe fn receive_buffered(
        &self,
        stream: &mut dyn RawStream,
        staged: &mut Staged,
        extent: Extent,
        skipped: &[Range<HostAddress>],
        is_only_result: bool,
    ) -> Result<()> {
        for offset in (0..extent.len).step_by(LARGEST_BUFFERED) {
            if staged.received_bytes >= MOST_UNDELIVERED_BYTES
                || staged.received.len() >= MOST_UNDELIVERED_BLOCKS
            {
                stream.sync(None)?;
                // SAFETY: the stream is idle.
                unsafe { self.finish(staged) };
            }
            let (host, device) = (extent.host + offset as u64, extent.device + offset as u64);
            let len = LARGEST_BUFFERED.min(extent.len - offset);
            let block = self.resources.allocate(MemoryKind::Pinned, len)?;
            let buffer = block.host_address();
            staged.received.push(block);
            staged.received_bytes += len;
            // SAFETY: `staged` keeps the block until the copy has completed, and the caller the device's range.
            unsafe {
                if is_only_result {
                    stream.fetch_result(buffer.0, device.0, len)?;
                } else {
                    stream.copy(Side::Pinned(buffer.0), Side::Device(device.0), len)?;
                }
            }
            let delivery = |part: Range<HostAddress>| {
                (part.start, buffer + (part.start - host), (part.end - part.start) as usize)
            };
            staged.deliveries.extend(parts_outside(host.range(len as u64), skipped).map(delivery));
        }
        Ok(())
    }

    /// Delivers what was received, and frees the pinned blocks.
    ///
    /// # Safety
    /// The stream of `staged` is idle.
    #[inline]
    pub unsafe fn finish(&self, staged: &mut Staged) {
        for (to, from, len) in staged.deliveries.drain(..) {
            // SAFETY: the device has filled the block, and whoever queued the receive keeps its destination valid.
            unsafe { self.copy_on_host(to, from, len) };
        }
        staged.received.clear();
        staged.sent.clear();
        (staged.received_bytes, staged.sent_bytes) = (0, 0);
    }
}
