//! The barrier of a parallel region, and `flush`.
//!
//! The hardware's barriers serve the whole block, and on NVIDIA any number of whole warps. Other teams, and those
//! that threads may leave by cancelling, count their arrivals in shared memory.

use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicU32, fence};

use crate::thread::{LEAVING, Thread, WHOLE_BLOCK};
use crate::{Opaque, arch, cancel};

per_team! {
    /// Who has arrived, who has left the region, and how often the barrier has opened.
    static COUNTS: AtomicU32;
}

const ARRIVED: u32 = 1;
const DEPARTED: u32 = 1 << 11;
const OPENED: u32 = 1 << 22;

/// Before a region starts.
pub fn reset() {
    // SAFETY: a barrier follows. A plain store lets the optimiser drop the variable where nothing reads it.
    unsafe { COUNTS.as_ptr().write(0) };
    cancel::reset();
}

pub fn wait() {
    let thread = Thread::get();
    if !thread.is_in_team() || thread.has(LEAVING) {
        return;
    }
    let size = thread.outermost_size();
    if cancel::threads_may_leave(thread) {
        count(ARRIVED, size);
    } else if thread.has(WHOLE_BLOCK) {
        arch::sync_block();
    } else if !(arch::lane_of(size) == 0 && arch::try_sync_warps(size)) {
        count(ARRIVED, size);
    }
    // The optimiser forgets shared memory at a barrier.
    thread.set();
}

/// At the end of a region, so that the others do not wait for this thread again.
pub fn depart(thread: Thread) {
    if thread.is_in_team() && cancel::threads_may_leave(thread) {
        count(DEPARTED, thread.outermost_size());
    }
}

fn count(step: u32, size: u32) {
    // Lanes that cannot wait for each other come and go as one.
    let (lanes, members) = match arch::lanes_are_independent() {
        true => (1 << arch::lane_id(), size),
        false => (arch::active_lanes(), arch::warps_for(size)),
    };
    arch::fence_team();
    if arch::lane_id() == lanes.trailing_zeros() {
        let counts = COUNTS.fetch_add(step, Relaxed) + step;
        let (arrived, departed) = (counts % DEPARTED, counts % OPENED / DEPARTED);
        if arrived + departed == members {
            cancel::end_loop();
            arch::fence_team();
            COUNTS.fetch_add(OPENED - arrived, Relaxed);
        }
        while step == ARRIVED && COUNTS.load(Relaxed) / OPENED == counts / OPENED {
            arch::pause(32);
        }
    }
    if !arch::lanes_are_independent() {
        arch::sync_lanes(lanes);
    }
    arch::fence_team();
}

#[unsafe(no_mangle)]
pub extern "C" fn __kmpc_barrier(_: Opaque, _: i32) {
    wait();
}

#[unsafe(no_mangle)]
extern "C" fn __kmpc_cancel_barrier(place: Opaque, thread: i32) -> i32 {
    wait();
    cancel::__kmpc_cancellationpoint(place, thread, cancel::PARALLEL)
}

/// The body of `__kmpc_barrier_simple_spmd`, which the optimiser also inserts into kernels that it makes SPMD.
#[cfg(feature = "gpu")]
#[unsafe(no_mangle)]
extern "C" fn omptgt_aligned_barrier() {
    let thread = Thread::get();
    arch::bare_aligned_barrier();
    thread.set();
}

#[unsafe(no_mangle)]
extern "C" fn __kmpc_flush(_: Opaque) {
    fence(SeqCst);
}
