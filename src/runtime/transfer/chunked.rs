//! Large copies of pageable memory. Each thread fills one pinned chunk while the bus moves its other one.
//!
//! A driver stages such a copy on one thread, whose `memcpy` is several times slower than the bus.

use std::sync::{Arc, OnceLock};

use super::direction::Direction;
use super::memcpy;
use super::workers::{Chunks, Job, Workers};
use crate::plugins::{Error, MemoryKind, Result, Side, StreamKind};
use crate::runtime::alloc::Block;
use crate::runtime::driver::PooledEvent;
use crate::runtime::observe::Extent;
use crate::runtime::resources::{Resources, StreamHandle};
use crate::sync::Mutex;

/// The size of a slot. Shorter copies use a part of it, so that every thread gets work.
const LARGEST_CHUNK: usize = 2 << 20;
const SMALLEST_CHUNK: usize = 512 << 10;
/// A longer copy is bound by the host's memory, which it spares if the device reads the chunks from the cache.
/// A shorter one is faster with streaming stores.
const LONG_COPY: usize = 64 << 20;

/// The streams that move a slot's chunks, one for each [`Direction`].
type Streams = [Arc<Mutex<StreamHandle>>; 2];

/// The pinned chunks and streams of one device.
pub(super) struct Slots {
    resources: Arc<Resources>,
    threads: usize,
    idle: Mutex<Vec<[Slot; 2]>>,
    shared_streams: Mutex<Option<Streams>>,
}

impl Slots {
    pub fn new(resources: Arc<Resources>, threads: usize) -> Arc<Self> {
        Arc::new(Self { resources, threads, idle: Mutex::default(), shared_streams: Mutex::default() })
    }

    /// Copies, and returns when no thread uses either range any more.
    ///
    /// # Safety
    /// Both ranges are valid during the call, and no other thread changes the host's.
    pub unsafe fn copy(
        self: &Arc<Self>,
        workers: &Workers,
        direction: Direction,
        extent: Extent,
    ) -> Result<()> {
        let size = (extent.len / (2 * self.threads)).next_power_of_two().clamp(SMALLEST_CHUNK, LARGEST_CHUNK);
        let (chunks, failure) = (Chunks::new(extent.len, size), OnceLock::new());
        let first_pair = Mutex::new(Some(self.take_pair()?));
        let job =
            Arc::new(ChunkedCopy { slots: self.clone(), direction, extent, chunks, first_pair, failure });
        // SAFETY: the caller keeps both ranges valid during this call.
        unsafe { workers.run(job.clone(), self.threads - 1, false) };
        job.failure.get().cloned().map_or(Ok(()), Err)
    }

    /// Fills the pool with the blocks that the threads will take, for as long as `goes_on`.
    pub fn pin_ahead(&self, goes_on: impl Fn() -> bool) {
        let block = |_| goes_on().then(|| self.resources.allocate(MemoryKind::Pinned, LARGEST_CHUNK).ok())?;
        drop((0..2 * self.threads).map_while(block).collect::<Vec<_>>());
    }

    fn streams(&self) -> Result<Streams> {
        let stream = || self.resources.stream(StreamKind::Asynchronous).map(Mutex::new).map(Arc::new);
        if !self.resources.driver.info.capabilities.interleaves_copies {
            return stream().map(|own| [own.clone(), own]);
        }
        // All slots share a stream for each direction, so that chunks complete in order.
        let mut shared = self.shared_streams.lock();
        let streams = shared.take().map_or_else(|| Ok([stream()?, stream()?]), Ok::<_, Error>)?;
        Ok(shared.insert(streams).clone())
    }

    fn take_pair(&self) -> Result<[Slot; 2]> {
        let slot = || {
            let block = self.resources.allocate(MemoryKind::Pinned, LARGEST_CHUNK)?;
            Result::Ok(Slot {
                streams: self.streams()?,
                moved: self.resources.event(false)?,
                block,
                moving: None,
            })
        };
        let idle = self.idle.lock().pop();
        idle.map_or_else(|| Ok([slot()?, slot()?]), Ok)
    }

    /// Each caller adds a thread of its own, so there can have been more pairs than are worth keeping.
    fn return_pair(&self, pair: [Slot; 2]) {
        let mut idle = self.idle.lock();
        if idle.len() <= self.threads {
            idle.push(pair);
        }
    }
}

struct ChunkedCopy {
    slots: Arc<Slots>,
    direction: Direction,
    extent: Extent,
    chunks: Chunks,
    /// With this, one thread can do the whole copy even if no other finds memory for its slots.
    first_pair: Mutex<Option<[Slot; 2]>>,
    failure: OnceLock<Error>,
}

impl ChunkedCopy {
    /// Even after an error, nothing is in flight when it returns.
    ///
    /// # Safety
    /// The copy's memory is valid during the call.
    unsafe fn copy_chunks(
        &self,
        mut pair: [Slot; 2],
        mut chunks: impl Iterator<Item = (u64, usize)>,
    ) -> Result<()> {
        let [mut current, mut other] = pair.each_mut();
        // SAFETY: the memory is valid during this call, within which each started chunk is also finished.
        let result = unsafe {
            let started = chunks.try_for_each(|chunk| {
                std::mem::swap(&mut current, &mut other);
                current.finish(self).and_then(|()| current.start(self, chunk))
            });
            started.and(other.finish(self)).and(current.finish(self))
        };
        self.slots.return_pair(pair);
        result
    }
}

impl Job for ChunkedCopy {
    fn chunks(&self) -> &Chunks {
        &self.chunks
    }

    unsafe fn work(&self) {
        let first = self.first_pair.lock().take();
        let Some(pair) =
            first.or_else(|| self.chunks.has_unclaimed().then(|| self.slots.take_pair().ok())?)
        else {
            return;
        };
        let mut claimed = 0;
        let mut own = std::iter::from_fn(|| self.chunks.claim()).inspect(|&(_, len)| claimed += len);
        // SAFETY: the memory stays valid until all chunks are finished, and these are finished only below.
        if let Err(error) = unsafe { self.copy_chunks(pair, &mut own) } {
            let _ = self.failure.set(error);
        }
        // After a failure, the chunks that are left count as finished.
        own.for_each(drop);
        self.chunks.finish(claimed);
    }
}

struct Slot {
    streams: Streams,
    moved: PooledEvent,
    block: Block,
    /// The offset and size of the chunk that is on the bus.
    moving: Option<(u64, usize)>,
}

impl Slot {
    /// # Safety
    /// The copy's memory stays valid until [`Self::finish`] has returned.
    unsafe fn start(&mut self, copy: &ChunkedCopy, (offset, len): (u64, usize)) -> Result<()> {
        let (block, host) = (self.block.host_address(), copy.extent.host + offset);
        if copy.direction == Direction::ToDevice {
            // SAFETY: the chunk lies within the host's range and fits the block, which is idle.
            unsafe {
                if copy.extent.len > LONG_COPY {
                    block.copy_from(host, len);
                } else {
                    memcpy::past_cache(block.0 as *mut u8, host.0 as *const u8, len);
                }
            }
        }
        let (to, from) = copy.direction.sides(copy.extent.device + offset, Side::Pinned(block.0));
        let (mut stream, moved) = (self.streams[copy.direction as usize].lock(), self.moved.raw()?);
        let stream = stream.get_mut()?;
        // SAFETY: the chunk lies within the device's range, and either `finish` or the error waits for it.
        unsafe { stream.copy(to, from, len)? };
        stream.record(moved).inspect_err(|_| drop(stream.sync(None)))?;
        self.moving = Some((offset, len));
        Ok(())
    }

    /// # Safety
    /// `copy` is the one that was given to [`Self::start`], and its memory is still valid.
    unsafe fn finish(&mut self, copy: &ChunkedCopy) -> Result<()> {
        let Some((offset, len)) = self.moving.take() else { return Ok(()) };
        self.moved.raw()?.sync(None)?;
        if copy.direction == Direction::ToHost {
            let (host, block) = (copy.extent.host + offset, self.block.host_address());
            // SAFETY: the chunk lies within the host's range, and the device has filled the block.
            unsafe { memcpy::past_cache(host.0 as *mut u8, block.0 as *const u8, len) };
        }
        Ok(())
    }
}
