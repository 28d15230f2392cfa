//! The thread on which a stream does the host's part of its work.
//!
//! ROCr's own signal handlers all run on one thread, which also serves faults and must not be kept busy.

use std::sync::mpsc;
use std::thread::{self, JoinHandle};

use super::signal::{self, Signal};
use crate::plugins::{Error, ErrorKind, Result, system};

pub(super) struct Job {
    pub after: Vec<Signal>,
    pub run: Box<dyn FnOnce() + Send>,
    pub done: Signal,
}

/// Dropping it waits until it has finished its jobs, or given them up after a fault.
pub(super) struct Worker(Option<(mpsc::Sender<Job>, JoinHandle<()>)>);

impl Worker {
    pub fn start() -> Result<Self> {
        let (jobs, queue) = mpsc::channel::<Job>();
        let serve = move || {
            for job in queue {
                if signal::wait_for_all(&job.after, None).is_ok() {
                    (job.run)();
                    job.done.complete();
                }
            }
        };
        Ok(Self(Some((jobs, system::spawn(thread::Builder::new(), "amdgpu", serve)?))))
    }

    pub fn send(&self, job: Job) -> Result<()> {
        let sent = self.0.as_ref().and_then(|(jobs, _)| jobs.send(job).ok());
        sent.ok_or_else(|| Error::new(ErrorKind::Driver, "the stream's thread has ended"))
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        if let Some((jobs, thread)) = self.0.take() {
            drop(jobs);
            let _ = thread.join();
        }
    }
}
