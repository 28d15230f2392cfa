//! The one job that runs beside the start of a program, to have a GPU ready for its first construct.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;
use std::time::{Duration, Instant};

use crate::plugins::thread::{LARGE_STACK, Thread};

/// The job may need the dynamic loader's lock, and whoever waits for it may hold that.
const LONGEST_WAIT: Duration = Duration::from_secs(1);
const POLL: Duration = Duration::from_micros(20);

static IS_RUNNING: AtomicBool = AtomicBool::new(false);
static IS_STOPPED: AtomicBool = AtomicBool::new(false);

/// Nothing may depend on the job, which does not run if there is no thread for it.
pub(super) fn start(job: impl FnOnce() + Send + 'static) {
    IS_RUNNING.store(true, SeqCst);
    let run = || {
        let _ = std::panic::catch_unwind(std::panic::AssertUnwindSafe(job));
        IS_RUNNING.store(false, SeqCst);
    };
    if Thread::spawn("start", LARGE_STACK, run).is_err() {
        IS_RUNNING.store(false, SeqCst);
    }
}

/// The job asks this between its steps.
pub(super) fn goes_on() -> bool {
    !IS_STOPPED.load(SeqCst)
}

/// Ends the job after its present step. It takes no lock, so it can come before a fork.
pub(super) fn stop() {
    if goes_on() && IS_RUNNING.load(SeqCst) && !IS_STOPPED.swap(true, SeqCst) {
        let start = Instant::now();
        while IS_RUNNING.load(SeqCst) && start.elapsed() < LONGEST_WAIT {
            thread::sleep(POLL);
        }
    }
}
