//! Keeps `fork()` from copying the runtime while another thread is half-way through a call.
//!
//! The child would inherit that thread's locks and claims, and wait for them for ever.

use std::cell::Cell;
use std::sync::Once;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::thread;
use std::time::{Duration, Instant};

use super::background;
use crate::runtime::{Error, ErrorKind, Result};

/// A kernel may run for hours, or wait for the thread that forks.
const LONGEST_DELAY: Duration = Duration::from_secs(1);
const POLL: Duration = Duration::from_micros(50);

static THREADS_IN_CALLS: AtomicUsize = AtomicUsize::new(0);
static FORKS_WAITING: AtomicUsize = AtomicUsize::new(0);
static IS_DELAY_USEFUL: AtomicBool = AtomicBool::new(false);
static IS_INCONSISTENT: AtomicBool = AtomicBool::new(false);

thread_local! {
    /// Tools and kernels on the CPU call back in.
    static DEPTH: Cell<u32> = const { Cell::new(0) };
    static FORKED_DURING_CALLS: Cell<bool> = const { Cell::new(false) };
}

/// A call into the runtime, which lasts until this is dropped.
pub(super) struct Call(());

impl Call {
    #[inline]
    pub fn begin() -> Result<Self> {
        if IS_INCONSISTENT.load(SeqCst) {
            let reason = "this process was forked while another thread was using a device, so it cannot use one \
                itself; fork while no region is running, or start the child with exec";
            return Err(Error::new(ErrorKind::Unavailable, reason));
        }
        if DEPTH.replace(DEPTH.get() + 1) == 0 {
            THREADS_IN_CALLS.fetch_add(1, SeqCst);
            while FORKS_WAITING.load(SeqCst) > 0 {
                THREADS_IN_CALLS.fetch_sub(1, SeqCst);
                while FORKS_WAITING.load(SeqCst) > 0 {
                    thread::sleep(POLL);
                }
                THREADS_IN_CALLS.fetch_add(1, SeqCst);
            }
        }
        Ok(Self(()))
    }
}

impl Drop for Call {
    #[inline]
    fn drop(&mut self) {
        if DEPTH.replace(DEPTH.get() - 1) == 1 {
            THREADS_IN_CALLS.fetch_sub(1, SeqCst);
        }
    }
}

fn own_calls() -> usize {
    (DEPTH.get() > 0).into()
}

extern "C" fn before_fork() {
    background::stop();
    FORKS_WAITING.fetch_add(1, SeqCst);
    let start = Instant::now();
    let is_busy = loop {
        let is_busy = THREADS_IN_CALLS.load(SeqCst) > own_calls();
        if !is_busy || !IS_DELAY_USEFUL.load(SeqCst) || start.elapsed() > LONGEST_DELAY {
            break is_busy;
        }
        thread::sleep(POLL);
    };
    FORKED_DURING_CALLS.set(is_busy);
}

extern "C" fn in_parent() {
    FORKS_WAITING.fetch_sub(1, SeqCst);
}

extern "C" fn in_child() {
    FORKS_WAITING.store(0, SeqCst);
    THREADS_IN_CALLS.store(own_calls(), SeqCst);
    IS_INCONSISTENT.fetch_or(FORKED_DURING_CALLS.get(), SeqCst);
}

/// libomp has to be started first: the handlers before a fork run in reverse, and its own stops running kernels.
/// A fork waits for calls only if a child could run regions, on a device or on the host.
pub(super) fn watch_forks(child_can_run_regions: bool) {
    static WATCHING: Once = Once::new();
    IS_DELAY_USEFUL.fetch_or(child_can_run_regions, SeqCst);
    WATCHING.call_once(|| {
        // SAFETY: the handlers use only atomics, a clock and sleep, and this library is never unloaded.
        unsafe { libc::pthread_atfork(Some(before_fork), Some(in_parent), Some(in_child)) };
    });
}

/// Whether this is a forked child that must leave the runtime's state alone.
pub(super) fn is_inconsistent() -> bool {
    IS_INCONSISTENT.load(SeqCst)
}
