//! Large copies of pageable memory, through pinned chunks on several threads.
//!
//! A driver stages such a copy on one thread, whose `memcpy` is several times slower than the bus.

mod affinity;
mod memcpy;

use std::fmt;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};

use parking_lot::Mutex;

use self::affinity::Affinity;
use super::pool::{Block, Pool};
use super::{Error, Result};
use crate::plugins::{Address, RawDevice, RawStream, Side, system};

/// More threads than this gain nothing, as the bus is full.
const MOST_THREADS: usize = 12;
/// The size of a pinned slot. Shorter copies use a part of it, so that every thread gets work.
const LARGEST_CHUNK: usize = 4 << 20;
const SMALLEST_CHUNK: usize = 512 << 10;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Direction {
    ToDevice,
    ToHost,
}

impl Direction {
    /// The destination and the source.
    pub fn sides(self, device: Address, host: Side) -> (Side, Side) {
        if self == Self::ToDevice { (Side::Device(device), host) } else { (host, Side::Device(device)) }
    }
}

impl fmt::Display for Direction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Self::ToDevice { "to the device" } else { "to the host" })
    }
}

/// One copy, whose chunks go to whichever thread is free.
struct Job {
    direction: Direction,
    device: Address,
    host: Address,
    len: usize,
    chunk: usize,
    next: AtomicUsize,
}

impl Job {
    /// The offset and size of a chunk that nobody has taken.
    fn claim(&self) -> Option<(u64, usize)> {
        let offset = self.next.fetch_add(self.chunk, Ordering::Relaxed);
        (offset < self.len).then(|| (offset as u64, self.chunk.min(self.len - offset)))
    }
}

type Request = (Arc<Job>, mpsc::Sender<Result<()>>);

pub(super) struct Staging {
    device: Arc<dyn RawDevice>,
    pinned: Arc<Pool>,
    affinity: Affinity,
    threads: usize,
    workers: Mutex<Vec<(mpsc::Sender<Request>, JoinHandle<()>)>>,
}

impl Staging {
    /// Starts no thread yet. `None` if staging is switched off.
    pub fn new(device: &Arc<dyn RawDevice>, pinned: &Arc<Pool>, threads: Option<usize>) -> Option<Self> {
        let affinity = Affinity::of_process();
        let threads = threads.unwrap_or(affinity.cpus().min(MOST_THREADS));
        (threads > 0).then(|| Self {
            device: device.clone(),
            pinned: pinned.clone(),
            affinity,
            threads,
            workers: Mutex::default(),
        })
    }

    /// Copies, and returns when no thread uses either range any more.
    ///
    /// # Safety
    /// Both ranges are valid for `len` bytes, and nothing else uses them during the call.
    pub unsafe fn copy(
        &self,
        direction: Direction,
        device: Address,
        host: Address,
        len: usize,
    ) -> Result<()> {
        let chunk = (len / (2 * self.threads)).next_power_of_two().clamp(SMALLEST_CHUNK, LARGEST_CHUNK);

        let job = Arc::new(Job { direction, device, host, len, chunk, next: AtomicUsize::new(0) });
        let (report, results) = mpsc::channel();
        let wanted = self.threads.min(len.div_ceil(chunk));
        {
            let mut workers = self.workers.lock();
            while workers.len() < wanted {
                workers.push(self.start_worker()?);
            }
            for (requests, _) in workers.iter().take(wanted) {
                requests
                    .send((job.clone(), report.clone()))
                    .expect("a worker lives until its channel closes");
            }
        }
        drop(report);
        // Collecting first waits for every worker, also after one has failed.
        results.iter().collect::<Vec<_>>().into_iter().collect()
    }

    fn start_worker(&self) -> Result<(mpsc::Sender<Request>, JoinHandle<()>)> {
        let slot = || {
            Ok::<_, Error>(Slot {
                stream: self.device.stream()?,
                block: self.pinned.take(LARGEST_CHUNK)?,
                owed: None,
            })
        };
        let mut slots = [slot()?, slot()?];
        let (requests, queue) = mpsc::channel::<Request>();
        let affinity = self.affinity;
        let work = move || {
            affinity.apply();
            for (job, report) in queue {
                // SAFETY: `copy` keeps the job's ranges valid until every worker has reported.
                let _ = report.send(unsafe { work_on(&job, &mut slots) });
            }
        };
        Ok((requests, system::spawn(thread::Builder::new(), "staging", work)?))
    }
}

impl Drop for Staging {
    fn drop(&mut self) {
        for (requests, thread) in self.workers.get_mut().drain(..) {
            drop(requests);
            let _ = thread.join();
        }
    }
}

/// A pinned chunk with its own stream. A worker has two, and copies into one while the bus moves the other.
struct Slot {
    stream: Box<dyn RawStream>,
    block: Block,
    /// The part of the job that is on the bus.
    owed: Option<(u64, usize)>,
}

impl Slot {
    /// # Safety
    /// As for [`work_on`].
    unsafe fn start(&mut self, job: &Job, (offset, len): (u64, usize)) -> Result<()> {
        let (to, from) = job.direction.sides(job.device + offset, Side::Pinned(self.block.address));
        // SAFETY: the chunk lies within the job's ranges and fits the block, which is idle.
        unsafe {
            if job.direction == Direction::ToDevice {
                memcpy::past_cache(self.block.address as *mut u8, (job.host + offset) as *const u8, len);
            }
            self.stream.copy(to, from, len)?;
        }
        self.owed = Some((offset, len));
        Ok(())
    }

    /// # Safety
    /// As for [`work_on`].
    unsafe fn finish(&mut self, job: &Job) -> Result<()> {
        let Some((offset, len)) = self.owed.take() else { return Ok(()) };
        self.stream.sync(None)?;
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
unsafe fn work_on(job: &Job, [first, second]: &mut [Slot; 2]) -> Result<()> {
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
