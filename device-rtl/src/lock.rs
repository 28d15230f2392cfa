//! Locks and `critical`, which exclude across the whole device. A lock is one word: 0, or its holder.

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU64, fence};

use crate::settings::Failure;
use crate::{Opaque, arch, report};

/// Above the holder, a nested lock counts how often it was set again.
const ONCE_MORE: u64 = 1 << 49;
/// Pauses in nanoseconds. The longest keeps a GPU full of waiting warps from crowding out the holder.
const FIRST_PAUSE: u32 = 64;
const LONGEST_PAUSE: u32 = 16 << 10;

fn this_thread() -> u64 {
    let place = arch::block_id() << 10 | arch::thread_id();
    1 << 48 | u64::from(arch::launch_id() as u16) << 32 | u64::from(place)
}

/// Takes the lock, or tells who holds it.
fn attempt(lock: &AtomicU64) -> Result<(), u64> {
    match lock.load(Relaxed) {
        0 => lock.compare_exchange(0, this_thread(), Relaxed, Relaxed).map(drop),
        holder => Err(holder),
    }
    .map_err(|holder| holder % ONCE_MORE)
}

/// Of the lanes that want the first one's lock, only that one tries.
fn attempt_as_lane(lock: &AtomicU64) -> bool {
    let (lanes, address) = (arch::active_lanes(), lock.as_ptr().addr() as u32);
    let first = lanes.trailing_zeros();
    let wanted_by_first = arch::shuffle(lanes, address, first);
    (arch::lane_id() == first || address != wanted_by_first) && attempt(lock).is_ok()
}

/// All lanes get their locks or none does, since a lane could not go on to unset its own while another waits.
fn attempt_as_warp(lock: &AtomicU64) -> bool {
    let (lanes, outcome) = (arch::active_lanes(), attempt(lock));
    if outcome.is_err_and(|holder| holder ^ this_thread() < arch::warp_size().into()) {
        report::fail(Failure::LanesContend);
    }
    let must_retry = arch::any_lane(lanes, outcome.is_err());
    if must_retry && outcome.is_ok() {
        lock.store(0, Relaxed);
    }
    !must_retry
}

#[inline(never)]
pub fn set(lock: &AtomicU64) {
    let mut pause = FIRST_PAUSE;
    while !if arch::lanes_are_independent() { attempt_as_lane(lock) } else { attempt_as_warp(lock) } {
        // Warps that pause alike would meet again.
        let warp = arch::block_id().wrapping_mul(37).wrapping_add(arch::warp_of(arch::thread_id()));
        arch::pause(pause + pause / 16 * (warp % 16));
        pause = LONGEST_PAUSE.min(2 * pause);
    }
    fence(Acquire);
}

pub fn unset(lock: &AtomicU64) {
    fence(Release);
    lock.store(0, Relaxed);
}

/// clang lets the lanes of a warp in one at a time.
#[unsafe(no_mangle)]
pub extern "C" fn __kmpc_critical(_: Opaque, _: i32, name: &AtomicU64) {
    set(name);
}

#[unsafe(no_mangle)]
extern "C" fn __kmpc_critical_with_hint(_: Opaque, _: i32, name: &AtomicU64, _hint: u32) {
    set(name);
}

#[unsafe(no_mangle)]
pub extern "C" fn __kmpc_end_critical(_: Opaque, _: i32, name: &AtomicU64) {
    unset(name);
}

#[unsafe(no_mangle)]
extern "C" fn __kmpc_warp_active_thread_mask() -> u64 {
    arch::active_lanes()
}

#[unsafe(no_mangle)]
extern "C" fn __kmpc_syncwarp(lanes: u64) {
    arch::sync_lanes(lanes);
}

macro_rules! initialisers {
    ($($name:ident($($hint:ty)?)),*) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $name(lock: &AtomicU64 $(, _: $hint)?) {
            lock.store(0, Relaxed);
        }
    )*};
}
initialisers!(omp_init_lock(), omp_init_lock_with_hint(u32), omp_destroy_lock());
initialisers!(omp_init_nest_lock(), omp_init_nest_lock_with_hint(u32), omp_destroy_nest_lock());

#[unsafe(no_mangle)]
pub extern "C" fn omp_set_lock(lock: &AtomicU64) {
    if lock.load(Relaxed) == this_thread() {
        report::fail(Failure::LockHeld);
    }
    set(lock);
}

#[unsafe(no_mangle)]
pub extern "C" fn omp_unset_lock(lock: &AtomicU64) {
    unset(lock);
}

#[unsafe(no_mangle)]
pub extern "C" fn omp_test_lock(lock: &AtomicU64) -> i32 {
    attempt(lock).map(|()| fence(Acquire)).is_ok().into()
}

/// The new depth, if this thread holds the lock.
fn set_again(lock: &AtomicU64) -> Option<i32> {
    let word = lock.load(Relaxed);
    (word % ONCE_MORE == this_thread()).then(|| {
        let word = word.checked_add(ONCE_MORE).unwrap_or_else(|| report::fail(Failure::LockTooDeep));
        lock.store(word, Relaxed);
        (word / ONCE_MORE) as i32 + 1
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn omp_set_nest_lock(lock: &AtomicU64) {
    if set_again(lock).is_none() {
        set(lock);
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn omp_unset_nest_lock(lock: &AtomicU64) {
    match lock.load(Relaxed).checked_sub(ONCE_MORE) {
        Some(word) => lock.store(word, Relaxed),
        None => unset(lock),
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn omp_test_nest_lock(lock: &AtomicU64) -> i32 {
    set_again(lock).unwrap_or_else(|| omp_test_lock(lock))
}
