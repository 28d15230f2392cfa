//! Large copies of pageable memory, through pinned chunks on several threads.
//!
//! A driver stages such a copy on one thread, whose `memcpy` is several times slower than the bus.

mod affinity;
mod memcpy;
mod slot;

use std::fmt;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};

use parking_lot::Mutex;

use self::affinity::Affinity;
use self::slot::{Queues, Slot};
use super::Result;
use super::pool::Pool;
use crate::plugins::{Address, RawDevice, Side, system};

/// More threads than this gain nothing, as the bus is full.
const MOST_THREADS: usize = 12;
/// The size of a pinned slot. Shorter copies use a part of it, so that every thread gets work.
const LARGEST_CHUNK: usize = 2 << 20;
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
    shared_queues: Mutex<Option<Queues>>,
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
            shared_queues: Mutex::default(),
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

    fn queues(&self) -> Result<Queues> {
        let device = &*self.device;
        if !device.interleaves_copies() {
            return Queues::private(device);
        }
        let mut shared = self.shared_queues.lock();
        let queues = shared.take().map_or_else(|| Queues::for_sharing(device), Ok)?;
        Ok(shared.insert(queues).clone())
    }

    fn start_worker(&self) -> Result<(mpsc::Sender<Request>, JoinHandle<()>)> {
        let slot = || Slot::new(&*self.device, self.queues()?, self.pinned.take(LARGEST_CHUNK)?);
        let mut slots = [slot()?, slot()?];
        let (requests, queue) = mpsc::channel::<Request>();
        let affinity = self.affinity;
        let work = move || {
            affinity.apply();
            for (job, report) in queue {
                // SAFETY: `copy` keeps the job's ranges valid until every worker has reported.
                let _ = report.send(unsafe { slot::work_on(&job, &mut slots) });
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
