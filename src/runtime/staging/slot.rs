//! What a staging thread does: it copies into one pinned chunk while the bus moves the other.

use std::sync::Arc;

use parking_lot::Mutex;

use super::{Direction, Job, memcpy};
use crate::plugins::{RawDevice, RawEvent, RawStream, Side};
use crate::runtime::Result;
use crate::runtime::pool::Block;

/// A longer copy is bound by the host's memory, which it spares if the device reads the chunks from the cache.
/// A shorter one is faster with streaming stores.
const LONG_COPY: usize = 64 << 20;

/// The streams that move a slot's chunks.
#[derive(Clone)]
pub(super) struct Queues {
    to_device: Arc<Mutex<Box<dyn RawStream>>>,
    to_host: Arc<Mutex<Box<dyn RawStream>>>,
}

impl Queues {
    pub fn private(device: &dyn RawDevice) -> Result<Self> {
        let stream = Arc::new(Mutex::new(device.stream()?));
        Ok(Self { to_device: stream.clone(), to_host: stream })
    }

    /// Copies in opposite directions can still overlap.
    pub fn for_sharing(device: &dyn RawDevice) -> Result<Self> {
        Ok(Self { to_host: Arc::new(Mutex::new(device.stream()?)), ..Self::private(device)? })
    }
}

pub(super) struct Slot {
    queues: Queues,
    moved: Box<dyn RawEvent>,
    block: Block,
    /// The part of the job that is on the bus.
    owed: Option<(u64, usize)>,
}

impl Slot {
    pub fn new(device: &dyn RawDevice, queues: Queues, block: Block) -> Result<Self> {
        Ok(Self { queues, moved: device.event(false)?, block, owed: None })
    }

    /// # Safety
    /// As for [`work_on`].
    unsafe fn start(&mut self, job: &Job, (offset, len): (u64, usize)) -> Result<()> {
        let (block, host) = (self.block.address as *mut u8, (job.host + offset) as *const u8);
        let queue = if job.direction == Direction::ToDevice {
            // SAFETY: the chunk lies within the job's host range and fits the block, which is idle.
            unsafe {
                if job.len > LONG_COPY {
                    block.copy_from_nonoverlapping(host, len);
                } else {
                    memcpy::past_cache(block, host, len);
                }
            }
            &self.queues.to_device
        } else {
            &self.queues.to_host
        };
        let (to, from) = job.direction.sides(job.device + offset, Side::Pinned(self.block.address));
        let mut stream = queue.lock();
        // SAFETY: the chunk lies within the job's device range, and either `finish` or the error waits for it.
        unsafe { stream.copy(to, from, len)? };
        stream.record(&*self.moved).inspect_err(|_| drop(stream.sync(None)))?;
        self.owed = Some((offset, len));
        Ok(())
    }

    /// # Safety
    /// As for [`work_on`].
    unsafe fn finish(&mut self, job: &Job) -> Result<()> {
        let Some((offset, len)) = self.owed.take() else { return Ok(()) };
        self.moved.sync(None)?;
        if job.direction == Direction::ToHost {
            // SAFETY: the chunk lies within the job's host range, and the device has filled the block.
            unsafe {
                memcpy::past_cache((job.host + offset) as *mut u8, self.block.address as *const u8, len)
            };
        }
        Ok(())
    }
}

/// Copies chunks until none is left. Even after an error, nothing is in flight when it returns.
///
/// # Safety
/// The job's ranges are valid, and used by nothing but the job's workers.
pub(super) unsafe fn work_on(job: &Job, [first, second]: &mut [Slot; 2]) -> Result<()> {
    let (mut current, mut other) = (first, second);
    let mut result = Ok(());
    // SAFETY: by the caller's promise.
    unsafe {
        while let Some(chunk) = result.is_ok().then(|| job.claim()).flatten() {
            result = current.finish(job).and_then(|()| current.start(job, chunk));
            (current, other) = (other, current);
        }
        result.and(current.finish(job)).and(other.finish(job))
    }
}
